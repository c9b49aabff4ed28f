//! The access table: the verdict for each caller and tool.

use serde::Serialize;
use tower_toolgate::access::Access;
use tower_toolgate::tools::ToolDefinition;

use crate::callers::Caller;

#[derive(Serialize)]
pub(super) struct AccessCell {
    pub(super) account: Option<String>,
    pub(super) tool: String,
    #[serde(rename = "allowed")]
    pub(super) is_allowed: bool,
    rule: String,
    argument_rules: Vec<String>,
    /// An argument, `files`, `shell` or `web` rule applies to the tool's calls.
    #[serde(rename = "call_rules")]
    has_call_rules: bool,
    #[serde(rename = "script")]
    is_script: bool,
    #[serde(rename = "unchecked_script")]
    pub(super) is_unchecked_script: bool,
    #[serde(rename = "builtin")]
    is_builtin: bool,
}

#[derive(Serialize)]
pub(super) struct RuleRow {
    pub(super) account: Option<String>,
    pub(super) rule: String,
}

impl AccessCell {
    pub(super) fn new(caller: &Caller, access: &Access, tool: &ToolDefinition) -> Self {
        let verdict = tool.authorize(access);
        Self {
            account: caller.format_label(),
            tool: tool.name().to_owned(),
            is_allowed: verdict.is_allowed(),
            rule: verdict.to_string(),
            argument_rules: access.argument_rules(tool.name()).map(ToString::to_string).collect(),
            has_call_rules: tool.has_call_rules(access),
            is_script: tool.is_script(),
            is_unchecked_script: tool.is_unchecked_script(),
            is_builtin: tool.is_builtin(),
        }
    }

    pub(super) fn format_verdict(&self) -> String {
        if !self.is_allowed {
            format!("no: {}", self.rule)
        } else if !self.argument_rules.is_empty() {
            "yes, within argument rules".to_owned()
        } else if self.has_call_rules {
            "yes, within rules on calls".to_owned()
        } else {
            "yes".to_owned()
        }
    }
}
