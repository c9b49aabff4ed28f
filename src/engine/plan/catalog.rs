//! A request's tools, each with its access verdict.

use std::sync::Arc;

use super::declarations::{Declaration, Declarations};
use crate::Refusal;
use crate::access::{Access, Granted, ToolIdentity, Verdict};
use crate::engine::cache::HeapSize;
use crate::protocol::types::{Tool, ToolKind};
use crate::settings::Limits;

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    declarations: Arc<Declarations>,
    /// One for each declaration, and `None` for a denied tool.
    grants: Vec<Option<Granted<Arc<Tool>>>>,
    /// In the order of the declarations.
    denials: Vec<Denial>,
}

#[derive(Debug)]
struct Denial {
    index: usize,
    /// Consecutive denials share an equal verdict.
    verdict: Arc<Verdict>,
}

/// A view of one tool of a [`Catalog`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct CatalogEntry<'a> {
    pub(crate) tool: &'a Arc<Tool>,
    /// `None` if the tool is denied.
    pub(crate) granted: Option<&'a Granted<Arc<Tool>>>,
    pub(super) cache_control: Option<&'a str>,
}

impl Catalog {
    /// Authorizes a tool list. `remote_servers` are declared in the request's parameters.
    pub(super) fn new(
        declarations: Arc<Declarations>,
        remote_servers: &[Arc<Tool>],
        access: &Access,
        limits: &Limits,
    ) -> Result<Self, Refusal> {
        let mut catalog = Self {
            grants: Vec::with_capacity(declarations.entries.len()),
            denials: Vec::new(),
            declarations: Arc::clone(&declarations),
        };
        for Declaration { tool, .. } in &declarations.entries {
            let merged_identity =
                remote_servers.iter().find_map(|server| merge_server_identity(server, tool));
            let identity = merged_identity.as_ref().unwrap_or(&tool.identity);
            catalog.authorize_next_tool(tool, identity, access, limits)?;
        }
        catalog.denials.shrink_to_fit();
        Ok(catalog)
    }

    /// Authorizes `tool` as `identity`, and returns whether it is granted. In lookups by name it
    /// replaces any earlier tool with the same name.
    pub(crate) fn add_tool(
        &mut self,
        tool: &Arc<Tool>,
        identity: &ToolIdentity,
        access: &Access,
        limits: &Limits,
    ) -> Result<bool, Refusal> {
        let is_granted = self.authorize_next_tool(tool, identity, access, limits)?;
        Arc::make_mut(&mut self.declarations).push(tool);
        Ok(is_granted)
    }

    fn authorize_next_tool(
        &mut self,
        tool: &Arc<Tool>,
        identity: &ToolIdentity,
        access: &Access,
        limits: &Limits,
    ) -> Result<bool, Refusal> {
        if tool.name().len() > limits.name_bytes {
            return Err(Refusal::limit_exceeded("a tool's name", limits.name_bytes, "name_bytes"));
        }
        let (verdict, granted) = access.authorize_tool(identity, Arc::clone(tool));
        let is_granted = granted.is_some();
        if !is_granted {
            let verdict = match self.denials.last() {
                Some(previous) if *previous.verdict == verdict => Arc::clone(&previous.verdict),
                _ => Arc::new(verdict),
            };
            self.denials.push(Denial { index: self.grants.len(), verdict });
        }
        self.grants.push(granted);
        Ok(is_granted)
    }

    pub(crate) fn len(&self) -> usize {
        self.grants.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.grants.is_empty()
    }

    pub(crate) fn count_denials(&self) -> usize {
        self.denials.len()
    }

    pub(super) fn has_duplicates(&self) -> bool {
        self.declarations.has_duplicates
    }

    pub(crate) fn get(&self, index: usize) -> Option<CatalogEntry<'_>> {
        Some(CatalogEntry::new(self.declarations.entries.get(index)?, self.grants.get(index)?))
    }

    pub(crate) fn get_by_name(&self, name: &str) -> Option<(usize, CatalogEntry<'_>)> {
        let index = self.declarations.find_by_name(name)?;
        Some((index, self.get(index)?))
    }

    /// Returns the tools that have `wire_name` on the wire and a different name in access rules.
    pub(crate) fn get_by_wire_name(
        &self,
        wire_name: &str,
    ) -> impl Iterator<Item = (usize, CatalogEntry<'_>)> {
        let indexes = self.declarations.find_by_wire_name(wire_name).iter();
        indexes.filter_map(|index| Some((*index, self.get(*index)?)))
    }

    /// Returns the verdict on the tool at `index`, if that tool is denied.
    pub(crate) fn get_denial(&self, index: usize) -> Option<&Verdict> {
        let position = self.denials.binary_search_by_key(&index, |denial| denial.index).ok()?;
        Some(&self.denials.get(position)?.verdict)
    }

    /// Returns the tools in declaration order. A tool's position is its catalog index.
    pub(crate) fn iter(&self) -> impl Iterator<Item = CatalogEntry<'_>> {
        let pairs = self.declarations.entries.iter().zip(&self.grants);
        pairs.map(|(declaration, grant)| CatalogEntry::new(declaration, grant))
    }

    /// Returns the granted tools with their catalog indexes.
    pub(super) fn iter_granted(&self) -> impl Iterator<Item = (usize, &Granted<Arc<Tool>>)> {
        let grants = self.grants.iter().enumerate();
        grants.filter_map(|(index, grant)| Some((index, grant.as_ref()?)))
    }

    /// Returns each denied tool with its verdict.
    pub(crate) fn iter_denials(&self) -> impl Iterator<Item = (&Tool, &Verdict)> {
        self.denials.iter().filter_map(|denial| {
            Some((&*self.declarations.entries.get(denial.index)?.tool, &*denial.verdict))
        })
    }

    /// Returns the name and the verdict of each denied tool, as in an audit record.
    pub(crate) fn iter_named_denials(&self) -> impl Iterator<Item = (String, Verdict)> {
        self.iter_denials().map(|(tool, verdict)| (tool.name().to_owned(), verdict.clone()))
    }
}

impl HeapSize for Catalog {
    /// Excludes the declarations, which catalogs share.
    fn heap_size(&self) -> usize {
        /// A verdict's allocation, with a pattern of typical length.
        const VERDICT_BYTES: usize = size_of::<Verdict>() + 64;

        let runs = self.denials.chunk_by(|left, right| Arc::ptr_eq(&left.verdict, &right.verdict));
        size_of_val(&*self.grants) + size_of_val(&*self.denials) + runs.count() * VERDICT_BYTES
    }
}

impl<'a> CatalogEntry<'a> {
    fn new(declaration: &'a Declaration, grant: &'a Option<Granted<Arc<Tool>>>) -> Self {
        Self {
            tool: &declaration.tool,
            granted: grant.as_ref(),
            cache_control: declaration.cache_control.as_deref(),
        }
    }
}

/// Combines a remote server's address with the tools that `toolset` enables on it, so that both
/// declarations get the same verdict. Returns `None` unless they are such a pair.
pub(crate) fn merge_server_identity(server: &Tool, toolset: &Tool) -> Option<ToolIdentity> {
    let is_pair = server.kind == ToolKind::Server
        && toolset.kind == ToolKind::ServerTools
        && server.wire_name == toolset.wire_name;
    is_pair.then(|| ToolIdentity { name: server.name().to_owned(), ..toolset.identity.clone() })
}
