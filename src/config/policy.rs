//! Builds the [`Policy`] from `[servers]`, `[policy]`, `[groups]`, `[accounts]` and
//! `[[client_tools]]`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::arguments::ClientToolTable;
use super::error::{ConfigError, KeyPath, describe_unknown_name};
use super::rule_set::{AccountTable, GroupTable, PolicyTable, RuleSet};
use super::tool_rule::{RuleKind, ToolRule};
use super::values::{Name, to_strings};
use crate::Policy;

pub(super) struct PolicySections<'a> {
    pub(super) servers: &'a BTreeMap<String, ServerTable>,
    pub(super) policy: &'a PolicyTable,
    pub(super) groups: &'a BTreeMap<String, GroupTable>,
    pub(super) accounts: &'a BTreeMap<String, AccountTable>,
    pub(super) client_tools: &'a [ClientToolTable],
}

#[derive(Debug, Deserialize)]
pub(super) struct ServerTable {
    enabled: Option<bool>,
}

impl PolicySections<'_> {
    pub(super) fn build_policy(&self) -> Result<Policy, ConfigError> {
        for rule_set in self.list_rule_sets() {
            self.check_groups_are_defined(rule_set.groups, &rule_set.path.join_key("groups"))?;
        }
        let mut policy = Policy::new(self.get_policy_rule_set().build_grants()?);
        policy = policy.exempt_routes(to_strings(&self.policy.exempt_routes));
        for name in self.list_disabled_servers() {
            check_table_name("servers", name)?;
            policy = policy.disable_server(name);
        }
        for (name, rule_set) in self.list_group_rule_sets() {
            check_table_name("groups", name)?;
            policy = policy.group(name, rule_set.build_grants()?);
        }
        for (name, rule_set) in self.list_account_rule_sets() {
            policy = policy.account(name, rule_set.build_grants()?);
        }
        for (index, table) in self.client_tools.iter().enumerate() {
            for row in table.build_rows(&KeyPath::from_key("client_tools").join_index(index))? {
                policy = policy.client_tool(row);
            }
        }
        Ok(policy)
    }

    pub(super) fn list_rules(&self) -> Vec<ToolRule> {
        let mut rules = Vec::new();
        for name in self.list_disabled_servers() {
            let path = KeyPath::from_key("servers").join_key(name);
            let key = "servers".to_owned();
            rules.push(ToolRule { path, key, text: name.clone(), kind: RuleKind::Server });
        }
        for rule_set in self.list_rule_sets() {
            rules.extend(rule_set.list_rules());
        }
        for (index, table) in self.client_tools.iter().enumerate() {
            rules.extend(table.list_rules(&KeyPath::from_key("client_tools"), index));
        }
        rules
    }

    /// Checks that `[groups]` defines each of `names`, which is the list at `path`.
    pub(super) fn check_groups_are_defined(
        &self,
        names: &[Name],
        path: &KeyPath,
    ) -> Result<(), ConfigError> {
        for (index, Name(name)) in names.iter().enumerate() {
            if !self.groups.contains_key(name) {
                let defined_names: Vec<&str> = self.groups.keys().map(String::as_str).collect();
                let message = describe_unknown_name("group", name, &defined_names);
                return Err(ConfigError::new(path.join_index(index), message));
            }
        }
        Ok(())
    }

    fn list_disabled_servers(&self) -> impl Iterator<Item = &String> {
        self.servers.iter().filter(|(_, table)| table.enabled == Some(false)).map(|(name, _)| name)
    }

    fn list_rule_sets(&self) -> impl Iterator<Item = RuleSet<'_>> {
        let named_rule_sets = self.list_group_rule_sets().chain(self.list_account_rule_sets());
        std::iter::once(self.get_policy_rule_set())
            .chain(named_rule_sets.map(|(_, rule_set)| rule_set))
    }

    fn get_policy_rule_set(&self) -> RuleSet<'_> {
        self.policy.as_rule_set(KeyPath::from_key("policy"))
    }

    fn list_group_rule_sets(&self) -> impl Iterator<Item = (&String, RuleSet<'_>)> {
        let path = KeyPath::from_key("groups");
        self.groups.iter().map(move |(name, table)| (name, table.as_rule_set(path.join_key(name))))
    }

    fn list_account_rule_sets(&self) -> impl Iterator<Item = (&String, RuleSet<'_>)> {
        let path = KeyPath::from_key("accounts");
        self.accounts
            .iter()
            .map(move |(name, table)| (name, table.as_rule_set(path.join_key(name))))
    }
}

/// Validates the name of the table `[section.name]` as it would be validated in a list.
fn check_table_name(section: &str, name: &str) -> Result<(), ConfigError> {
    let path = KeyPath::from_key(section).join_key(name);
    Name::parse(name).map(drop).map_err(|message| ConfigError::new(path, message))
}
