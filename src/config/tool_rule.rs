//! The index of the names and patterns in a document that refer to tools.

use super::error::KeyPath;
use super::values::{Name, OneOrMany};

/// One name or pattern that refers to tools, for linting a configuration against a tool list.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolRule {
    /// The location of `text` in the document.
    pub path: KeyPath,
    /// The key of the enclosing list or table, such as `policy.deny`.
    pub key: String,
    /// The name or pattern, as written.
    pub text: String,
    /// What the rule does, which determines how `text` is matched.
    pub kind: RuleKind,
}

/// What a [`ToolRule`] does.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum RuleKind {
    /// An entry of `loading.immediate` or `loading.on_demand`.
    Loading,
    /// An entry of an allow list.
    Allow,
    /// An entry of a deny list.
    Deny,
    /// The name of a disabled server.
    Server,
    /// A `tool` of an argument rule or of a `client_tools` row.
    Argument {
        /// The JSON pointers of the rule or the row.
        pointers: Vec<String>,
    },
}

impl ToolRule {
    /// Returns one rule for each entry of `names`, which is the list at `path`.
    pub(super) fn from_list(
        kind: RuleKind,
        path: KeyPath,
        names: &[Name],
    ) -> impl Iterator<Item = Self> {
        names.iter().enumerate().map(move |(index, name)| Self {
            path: path.join_index(index),
            key: path.to_string(),
            text: name.0.clone(),
            kind: kind.clone(),
        })
    }

    /// Returns one rule for each of `tools`, which is the `tool` key of the table at `table_index`
    /// in the list at `list_path`.
    pub(super) fn from_table(
        list_path: &KeyPath,
        table_index: usize,
        tools: &OneOrMany<Name>,
        pointers: &[String],
    ) -> Vec<Self> {
        let path = list_path.join_index(table_index).join_key("tool");
        let rules = tools.iter().enumerate().map(|(index, name)| Self {
            path: if tools.rest.is_empty() { path.clone() } else { path.join_index(index) },
            key: list_path.to_string(),
            text: name.0.clone(),
            kind: RuleKind::Argument { pointers: pointers.to_vec() },
        });
        rules.collect()
    }
}
