//! A tool list without duplicates, indexed by name. It holds no verdict, so callers with different
//! grants share it.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;

use crate::escape::quote_escaped;
use crate::protocol::types::{Tool, ToolKind};
use crate::{ErrorCode, Refusal};

#[derive(Debug, Default, Clone)]
pub(super) struct Declarations {
    /// In declaration order. A tool's position here is its catalog index.
    pub(super) entries: Vec<Declaration>,
    /// The client repeated an identical declaration, and `entries` has it once.
    pub(super) has_duplicates: bool,
    indexes_by_name: HashMap<NameKey, usize>,
    /// Holds only remote servers and tools whose wire name differs from their name.
    indexes_by_wire_name: HashMap<String, Vec<usize>>,
}

#[derive(Debug, Clone)]
pub(super) struct Declaration {
    pub(super) tool: Arc<Tool>,
    pub(super) cache_control: Option<String>,
}

impl Declarations {
    pub(super) fn new<'a>(tools: impl Iterator<Item = &'a Arc<Tool>>) -> Result<Self, Refusal> {
        let mut declarations = Self::default();
        for tool in tools {
            if tool.kind == ToolKind::CacheControl {
                if let Some(previous_entry) = declarations.entries.last_mut() {
                    previous_entry.cache_control = Some(tool.raw.clone());
                }
            } else if let Some((first, _)) = declarations.indexes_by_name.get_key_value(tool.name())
            {
                require_identical(&first.0, tool)?;
                declarations.has_duplicates = true;
            } else {
                declarations.push(tool);
            }
        }
        declarations.entries.shrink_to_fit();
        Ok(declarations)
    }

    /// Appends `tool`. In lookups by name it replaces any earlier tool with the same name.
    pub(super) fn push(&mut self, tool: &Arc<Tool>) {
        let index = self.entries.len();
        // A remote server's name is its address, which can be declared under several labels.
        let needs_wire_name = if matches!(tool.kind, ToolKind::Server | ToolKind::ServerTools) {
            true
        } else {
            let replaced_index = self.indexes_by_name.insert(NameKey(Arc::clone(tool)), index);
            replaced_index.is_none() && tool.wire_name != tool.name()
        };
        if needs_wire_name {
            self.indexes_by_wire_name.entry(tool.wire_name.clone()).or_default().push(index);
        }
        let cache_control = tool.cache_control.clone();
        self.entries.push(Declaration { tool: Arc::clone(tool), cache_control });
    }

    pub(super) fn find_by_name(&self, name: &str) -> Option<usize> {
        self.indexes_by_name.get(name).copied()
    }

    pub(super) fn find_by_wire_name(&self, wire_name: &str) -> &[usize] {
        self.indexes_by_wire_name.get(wire_name).map_or(&[], Vec::as_slice)
    }

    /// Returns the size of the index, and of this list's proportion of each tool.
    pub(super) fn estimate_size(&self) -> usize {
        /// An entry and a slot in the name map.
        const ENTRY_BYTES: usize = size_of::<Declaration>() + 32;
        /// An entry, a name key and the grant of one plan.
        const REFERENCES_PER_LIST: usize = 3;

        let estimate_entry_size = |Declaration { tool, .. }: &Declaration| {
            let list_count = (Arc::strong_count(tool) / REFERENCES_PER_LIST).max(1);
            ENTRY_BYTES + (size_of::<Tool>() + tool.raw.len()) / list_count
        };
        self.entries.iter().map(estimate_entry_size).sum()
    }
}

fn require_identical(first: &Tool, second: &Tool) -> Result<(), Refusal> {
    if first.raw == second.raw && first.namespace() == second.namespace() {
        return Ok(());
    }
    let name = quote_escaped(first.name());
    let message = format!("two different tools are named {name}; give each its own name");
    Err(Refusal::new(ErrorCode::DuplicateTool, message))
}

/// A map key that borrows a tool's name, instead of copying it.
#[derive(Debug, Clone)]
struct NameKey(Arc<Tool>);

impl Borrow<str> for NameKey {
    fn borrow(&self) -> &str {
        self.0.name()
    }
}

impl Hash for NameKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.name().hash(hasher);
    }
}

impl PartialEq for NameKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.name() == other.0.name()
    }
}

impl Eq for NameKey {}
