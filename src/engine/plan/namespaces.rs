//! Groups deferred tools into namespaces for hosted search.
//!
//! On an API with namespaces, the model sees the description of every deferred top-level function,
//! but only the namespace's own description for functions inside one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::catalog::Catalog;
use super::grouping::{GroupedName, Grouping};
use super::placement::Placement;
use super::prompt::{PromptVersion, v1};
use crate::escape::escape_list_item;
use crate::protocol::types::Namespace;

const MAX_STEM_CHARS: usize = 48;
/// Up to this many, another namespace costs fewer tokens than a larger one wastes when it is loaded.
const TARGET_NAMESPACE_COUNT: usize = 32;
/// The name stem for tools that belong to no server.
const DEFAULT_STEM: &str = "tools";

/// Builds the namespaces of one catalog, as the conversation's prompt version defines them.
#[derive(Clone, Copy)]
pub(super) struct NamespaceBuilder<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) grouping: &'a Grouping,
    pub(super) version: PromptVersion,
}

struct Member<'a> {
    index: usize,
    short_name: &'a str,
}

impl<'a> NamespaceBuilder<'a> {
    /// Returns the total size of the descriptions that [`Self::assign_namespaces`] would write.
    pub(super) fn measure_descriptions(self, placements: &[Placement]) -> usize {
        self.iter_members(placements).map(|(_, name)| name.short_name.len() + 1).sum()
    }

    /// Returns one value for each of `placements`: a namespace for each deferred top-level tool.
    pub(super) fn assign_namespaces(self, placements: &[Placement]) -> Vec<Option<Arc<Namespace>>> {
        let mut namespaces = vec![None; placements.len()];
        let mut members_by_server = BTreeMap::<&str, Vec<Member<'_>>>::new();
        for (index, GroupedName { server, short_name }) in self.iter_members(placements) {
            let members = members_by_server.entry(server.unwrap_or(DEFAULT_STEM)).or_default();
            members.push(Member { index, short_name });
        }
        let max_members = self.get_max_members(members_by_server.values().map(Vec::len).sum());
        let mut names = NameAllocator::new(self.catalog);
        for (server, members) in members_by_server {
            let stem = to_identifier(server);
            for (members, ordinal) in members.chunks(max_members).zip(1_usize..) {
                let name = names.allocate_name(format!("{stem}_{ordinal}"));
                let namespace = Arc::new(Namespace::new(&name, &build_description(members)));
                for member in members {
                    if let Some(slot) = namespaces.get_mut(member.index) {
                        *slot = Some(Arc::clone(&namespace));
                    }
                }
            }
        }
        namespaces
    }

    /// Returns the catalog index and the name of each deferred top-level tool.
    fn iter_members(
        self,
        placements: &[Placement],
    ) -> impl Iterator<Item = (usize, GroupedName<'a>)> {
        let entries = self.catalog.iter().zip(placements).enumerate();
        entries
            .filter(|(_, (entry, placement))| {
                placement.deferred && entry.tool.namespaces.is_empty()
            })
            .map(move |(index, (entry, _))| (index, self.split_name(entry.tool.name())))
    }

    /// OpenAI recommends fewer than ten. A search can load a whole namespace, so fewer members mean
    /// fewer unused definitions, but more namespaces in the prompt.
    fn get_max_members(self, tool_count: usize) -> usize {
        match self.version {
            PromptVersion::V1 => 9,
            PromptVersion::V2 => tool_count.div_ceil(TARGET_NAMESPACE_COUNT).clamp(1, 4),
        }
    }

    fn split_name(self, name: &'a str) -> GroupedName<'a> {
        match self.version {
            PromptVersion::V1 => v1::split_name(name),
            PromptVersion::V2 => self.grouping.split_name(name),
        }
    }
}

fn to_identifier(server: &str) -> String {
    let sanitize =
        |character: char| if character.is_ascii_alphanumeric() { character } else { '_' };
    server.chars().take(MAX_STEM_CHARS).map(sanitize).collect()
}

fn build_description(members: &[Member<'_>]) -> String {
    let names: Vec<_> = members.iter().map(|member| escape_list_item(member.short_name)).collect();
    names.join(",")
}

/// Makes namespace names unique, in amortized constant time for each name.
struct NameAllocator {
    used_names: HashSet<String>,
    /// The last numeric suffix that was tried for each base name.
    last_suffixes: HashMap<String, usize>,
}

impl NameAllocator {
    fn new(catalog: &Catalog) -> Self {
        let namespaces = catalog.iter().flat_map(|entry| &entry.tool.namespaces);
        let used_names = namespaces.map(|namespace| namespace.name.clone()).collect();
        Self { used_names, last_suffixes: HashMap::new() }
    }

    /// Returns the first unused name of `base`, `base_2`, `base_3` and so on.
    fn allocate_name(&mut self, base: String) -> String {
        let mut name = base.clone();
        let suffix = self.last_suffixes.entry(base.clone()).or_insert(1);
        while !self.used_names.insert(name.clone()) {
            *suffix += 1;
            name = format!("{base}_{suffix}");
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_resume_after_the_last_collision() {
        let mut names = NameAllocator::new(&Catalog::default());
        let allocated = ["a_1", "a_1_3", "a_1", "a_1"].map(|base| names.allocate_name(base.into()));
        assert_eq!(allocated, ["a_1", "a_1_3", "a_1_2", "a_1_4"]);
        assert_eq!(names.last_suffixes["a_1"], 4);
    }
}
