//! The keys that `[policy]`, `[groups.NAME]` and `[accounts.NAME]` have in common.

use super::agent_rules::{AgentRules, FilesTable, ShellTable, WebTable};
use super::arguments::ArgumentTable;
use super::error::{ConfigError, KeyPath};
use super::tool_rule::{RuleKind, ToolRule};
use super::values::{DeniedName, Name, to_strings};
use crate::Grants;

/// Declares a table with the keys of a rule set plus the given fields. `#[serde(flatten)]` is not
/// usable here, because it disables the check for unknown keys and loses error positions.
macro_rules! declare_rule_set_table {
    ($(#[$attribute:meta])* struct $name:ident { $($field:ident: $type:ty,)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Default, serde::Deserialize)]
        #[serde(default)]
        pub(super) struct $name {
            allow: Option<Vec<Name>>,
            deny: Vec<DeniedName>,
            arguments: Vec<ArgumentTable>,
            files: Option<FilesTable>,
            shell: Option<ShellTable>,
            web: Option<WebTable>,
            message: Option<String>,
            groups: Vec<Name>,
            enforce: Option<bool>,
            $(pub(super) $field: $type,)*
        }

        impl $name {
            pub(super) fn as_rule_set(&self, path: KeyPath) -> RuleSet<'_> {
                RuleSet {
                    path,
                    allow: self.allow.as_deref(),
                    deny: self.deny.iter().map(|name| name.0.clone()).collect(),
                    arguments: &self.arguments,
                    agent_rules: AgentRules {
                        files: self.files.as_ref(),
                        shell: self.shell.as_ref(),
                        web: self.web.as_ref(),
                    },
                    message: self.message.as_deref(),
                    groups: &self.groups,
                    is_enforced: self.enforce.unwrap_or(true),
                }
            }
        }
    };
}

declare_rule_set_table! {
    /// `[policy]`.
    struct PolicyTable {
        exempt_routes: Vec<Name>,
    }
}

declare_rule_set_table! {
    /// `[groups.NAME]`.
    struct GroupTable {}
}

declare_rule_set_table! {
    /// `[accounts.NAME]`. The additional keys are read by `toolgate serve` only.
    struct AccountTable {
        key_env: serde::de::IgnoredAny,
        key_sha256: serde::de::IgnoredAny,
        account_header: serde::de::IgnoredAny,
        groups_header: serde::de::IgnoredAny,
    }
}

/// The common keys of the table at `path`.
pub(super) struct RuleSet<'a> {
    pub(super) path: KeyPath,
    allow: Option<&'a [Name]>,
    deny: Vec<Name>,
    arguments: &'a [ArgumentTable],
    agent_rules: AgentRules<'a>,
    message: Option<&'a str>,
    pub(super) groups: &'a [Name],
    is_enforced: bool,
}

impl RuleSet<'_> {
    pub(super) fn build_grants(&self) -> Result<Grants, ConfigError> {
        let mut grants = match self.allow {
            Some(allow) => Grants::allow(to_strings(allow)),
            None => Grants::all(),
        };
        grants = grants.deny(to_strings(&self.deny));
        grants = grants.groups(to_strings(self.groups));
        grants = grants.enforce(self.is_enforced);
        if let Some(message) = self.message {
            grants = grants.message(message);
        }
        for (index, table) in self.arguments.iter().enumerate() {
            let path = self.path.join_key("arguments").join_index(index);
            grants = grants.argument_rule(table.build_rule(&path)?);
        }
        self.agent_rules.add_to_grants(grants, &self.path)
    }

    pub(super) fn list_rules(&self) -> Vec<ToolRule> {
        let allow = self.allow.unwrap_or_default();
        let mut rules = Vec::new();
        rules.extend(ToolRule::from_list(RuleKind::Allow, self.path.join_key("allow"), allow));
        rules.extend(ToolRule::from_list(RuleKind::Deny, self.path.join_key("deny"), &self.deny));
        let arguments_path = self.path.join_key("arguments");
        for (index, table) in self.arguments.iter().enumerate() {
            rules.extend(table.list_rules(&arguments_path, index));
        }
        rules
    }
}
