//! `arguments` and `[[client_tools]]`: the tables that point at the arguments of tools.

use serde::Deserialize;

use super::error::{ConfigError, KeyPath};
use super::tool_rule::ToolRule;
use super::values::{Name, OneOrMany};
use crate::access::{ArgumentRule, ClientTool, ClientToolKind, InvalidRule};

#[derive(Debug, Deserialize)]
pub(super) struct ArgumentTable {
    tool: OneOrMany<Name>,
    pointer: String,
    allow: Option<String>,
    deny: Option<String>,
    under: Option<OneOrMany<String>>,
    #[serde(default)]
    optional: bool,
    message: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct ClientToolTable {
    tool: OneOrMany<Name>,
    kind: ClientToolKind,
    #[serde(default)]
    pointers: Vec<String>,
}

impl ArgumentTable {
    /// Builds the rule of the table at `path`.
    pub(super) fn build_rule(&self, path: &KeyPath) -> Result<ArgumentRule, ConfigError> {
        let Name(tool) = &self.tool.first;
        let pointer = &self.pointer;
        let (operand_key, result) = match (&self.allow, &self.deny, &self.under) {
            (Some(regex), None, None) => ("allow", ArgumentRule::allow(tool, pointer, regex)),
            (None, Some(regex), None) => ("deny", ArgumentRule::deny(tool, pointer, regex)),
            (None, None, Some(directories)) => {
                ("under", build_under_rule(tool, pointer, directories))
            }
            _ => {
                let message = "give the rule exactly one of allow, deny and under";
                return Err(ConfigError::new(path.clone(), message));
            }
        };
        let mut rule = result.map_err(|error| match error {
            InvalidRule::Pointer(_) => ConfigError::new(path.join_key("pointer"), error),
            _ => ConfigError::new(path.join_key(operand_key), error),
        })?;
        for Name(other_tool) in &self.tool.rest {
            rule = rule.or_tool(other_tool);
        }
        if let Some(message) = &self.message {
            rule = rule.message(message);
        }
        Ok(rule.optional(self.optional))
    }

    /// Lists the `tool` patterns of this table, which is at `index` in the list at `list_path`.
    pub(super) fn list_rules(&self, list_path: &KeyPath, index: usize) -> Vec<ToolRule> {
        ToolRule::from_table(list_path, index, &self.tool, std::slice::from_ref(&self.pointer))
    }
}

fn build_under_rule(
    tool: &str,
    pointer: &str,
    directories: &OneOrMany<String>,
) -> Result<ArgumentRule, InvalidRule> {
    let mut rule = ArgumentRule::under(tool, pointer, &directories.first)?;
    for directory in &directories.rest {
        rule = rule.or_under(directory)?;
    }
    Ok(rule)
}

impl ClientToolTable {
    /// Builds one row for each `tool` pattern of the table at `path`.
    pub(super) fn build_rows(&self, path: &KeyPath) -> Result<Vec<ClientTool>, ConfigError> {
        let build_row = |Name(tool): &Name| ClientTool::new(tool, self.kind, &self.pointers);
        let rows: Result<Vec<_>, _> = self.tool.iter().map(build_row).collect();
        rows.map_err(|error| ConfigError::new(path.join_key("pointers"), error))
    }

    /// Lists the `tool` patterns of this table, which is at `index` in the list at `list_path`.
    pub(super) fn list_rules(&self, list_path: &KeyPath, index: usize) -> Vec<ToolRule> {
        ToolRule::from_table(list_path, index, &self.tool, &self.pointers)
    }
}
