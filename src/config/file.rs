//! The top level of a configuration document.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::arguments::ClientToolTable;
use super::error::{ConfigError, KeyPath};
use super::policy::{PolicySections, ServerTable};
use super::policy_test::{TestCall, TestTable};
use super::rule_set::{AccountTable, GroupTable, PolicyTable};
use super::settings::{self, LimitsTable, LoadingTable, ModelTable};
use super::strict::deserialize_strict;
use super::tool_rule::ToolRule;
use crate::{Policy, Settings};

/// A deserialized configuration document whose values have the right types.
///
/// Deserialize it and call [`build`](Self::build) to get both the policy and the settings, or to
/// get the location of an error as a [`KeyPath`].
#[derive(Debug)]
pub struct ConfigFile(Sections);

/// A validated configuration.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The access rules.
    pub policy: Policy,
    /// `loading`, `models` and `limits`.
    pub settings: Settings,
    /// Every name or pattern in the document that refers to tools.
    pub rules: Vec<ToolRule>,
    /// The calls of `tests`, all of which had the expected verdict.
    pub tests: Vec<TestCall>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Sections {
    loading: LoadingTable,
    models: Vec<ModelTable>,
    limits: LimitsTable,
    servers: BTreeMap<String, ServerTable>,
    policy: PolicyTable,
    groups: BTreeMap<String, GroupTable>,
    accounts: BTreeMap<String, AccountTable>,
    client_tools: Vec<ClientToolTable>,
    tests: Vec<TestTable>,

    // Read by `toolgate serve` only.
    listen: IgnoredAny,
    admin_listen: IgnoredAny,
    tls: IgnoredAny,
    threads: IgnoredAny,
    upstream: IgnoredAny,
    timeouts: IgnoredAny,
    auth: IgnoredAny,
    authorizer: IgnoredAny,
    store: IgnoredAny,
    audit: IgnoredAny,
}

impl ConfigFile {
    /// Validates the document, builds the policy and the settings, and runs the tests.
    ///
    /// # Errors
    ///
    /// Fails on the first invalid rule or setting, or on the first failing test.
    pub fn build(&self) -> Result<Config, ConfigError> {
        let Sections { servers, policy, groups, accounts, client_tools, .. } = &self.0;
        let sections = PolicySections { servers, policy, groups, accounts, client_tools };
        let settings = self.build_settings()?;
        let policy = Arc::new(sections.build_policy()?);
        let mut tests = Vec::new();
        for (index, table) in self.0.tests.iter().enumerate() {
            let path = KeyPath::from_key("tests").join_index(index);
            tests.push(table.run_test(&policy, &sections, &path)?);
        }
        let mut rules = self.0.loading.list_rules();
        rules.extend(sections.list_rules());
        Ok(Config { policy: Arc::unwrap_or_clone(policy), settings, rules, tests })
    }

    pub(super) fn build_settings(&self) -> Result<Settings, ConfigError> {
        settings::build_settings(&self.0.loading, &self.0.models, &self.0.limits)
    }
}

impl<'de> Deserialize<'de> for ConfigFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_strict(deserializer).map(Self)
    }
}
