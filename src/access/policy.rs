//! The policy: every rule set, as the operator states them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

#[cfg(feature = "agent-rules")]
use super::agent::{FileRules, ShellRules, WebRules};
use super::arguments::ArgumentRule;
use super::caller_rules::CallerRules;
use super::client_tools::ClientTool;
use super::error::InvalidRule;
use super::grants::Grants;
use super::pattern::Pattern;
use crate::digest::{Digest, hash_parts};

/// Server permissions and the rule sets for everyone, for groups and for accounts.
///
/// The denials of every rule set that binds a caller apply. Among the caller's groups, allow lists
/// of one kind are united. That union, the account's list and the list for everyone must all allow
/// a call.
///
/// There is no default: start from [`Policy::allow_all`] and restrict it.
#[derive(Debug, Clone)]
pub struct Policy {
    pub(super) disabled_servers: Vec<DisabledServer>,
    pub(super) everyone: Arc<Grants>,
    pub(super) groups: BTreeMap<Arc<str>, Arc<Grants>>,
    pub(super) accounts: HashMap<Arc<str>, Arc<Grants>>,
    pub(super) client_tools: Vec<ClientTool>,
    pub(super) exempt_routes: Vec<Pattern>,
    cache: OnceLock<Arc<PolicyCache>>,
}

#[derive(Debug, Clone)]
pub(super) struct DisabledServer {
    pub(super) name: String,
    pub(super) patterns: [Pattern; 2],
}

/// Values derived from a policy, computed on first use.
#[derive(Debug)]
pub(super) struct PolicyCache {
    /// Covers the parts of the policy that are outside every rule set.
    pub(super) fingerprint: Digest,
    pub(super) anonymous_rules: OnceLock<Arc<CallerRules>>,
    pub(super) account_rules: HashMap<Arc<str>, OnceLock<Arc<CallerRules>>>,
}

impl Policy {
    /// Creates a policy without restrictions.
    pub fn allow_all() -> Self {
        Self::new(Grants::all())
    }

    /// Creates a policy in which the rule set `everyone` binds every caller.
    pub fn new(everyone: Grants) -> Self {
        Self {
            disabled_servers: Vec::new(),
            everyone: Arc::new(everyone),
            groups: BTreeMap::new(),
            accounts: HashMap::new(),
            client_tools: Vec::new(),
            exempt_routes: Vec::new(),
            cache: OnceLock::new(),
        }
    }

    /// Extends the allow list for everyone. Once the list exists, it denies every other tool.
    #[must_use]
    pub fn allow<T: Into<String>>(self, patterns: impl IntoIterator<Item = T>) -> Self {
        self.update_everyone(|grants| grants.extend_allow_list(patterns))
    }

    /// Denies tools to everyone. See [`Grants::deny`].
    #[must_use]
    pub fn deny<T: Into<String>>(self, patterns: impl IntoIterator<Item = T>) -> Self {
        self.update_everyone(|grants| grants.deny(patterns))
    }

    /// Adds a rule that everyone's calls must pass.
    #[must_use]
    pub fn argument_rule(self, rule: ArgumentRule) -> Self {
        self.update_everyone(|grants| grants.argument_rule(rule))
    }

    /// Sets the file rules for everyone.
    #[cfg(feature = "agent-rules")]
    #[must_use]
    pub fn files(self, rules: FileRules) -> Self {
        self.update_everyone(|grants| grants.files(rules))
    }

    /// Sets the shell rules for everyone.
    #[cfg(feature = "agent-rules")]
    #[must_use]
    pub fn shell(self, rules: ShellRules) -> Self {
        self.update_everyone(|grants| grants.shell(rules))
    }

    /// Sets the web rules for everyone.
    #[cfg(feature = "agent-rules")]
    #[must_use]
    pub fn web(self, rules: WebRules) -> Self {
        self.update_everyone(|grants| grants.web(rules))
    }

    /// Sets the message of the rule set for everyone. See [`Grants::message`].
    #[must_use]
    pub fn message(self, message: impl Into<String>) -> Self {
        self.update_everyone(|grants| grants.message(message))
    }

    /// Makes every caller a member of the named groups.
    #[must_use]
    pub fn groups<T: Into<String>>(self, names: impl IntoIterator<Item = T>) -> Self {
        self.update_everyone(|grants| grants.groups(names))
    }

    /// Sets whether the rule set for everyone is enforced. See [`Grants::enforce`]. Disabled
    /// servers stay disabled.
    #[must_use]
    pub fn enforce(self, is_enforced: bool) -> Self {
        self.update_everyone(|grants| grants.enforce(is_enforced))
    }

    /// Disables the server `S`: `mcp__S__*`, `mcp_S_*`, `S_*`, and the namespaces `S` and `mcp__S`.
    #[must_use]
    pub fn disable_server(self, server: impl Into<String>) -> Self {
        let name = server.into();
        let patterns = [format!("mcp__{name}__*"), format!("{name}_*")].map(Pattern::new);
        self.apply_change(|policy| policy.disabled_servers.push(DisabledServer { name, patterns }))
    }

    /// Defines a group, whose rule set binds its members.
    #[must_use]
    pub fn group(self, name: impl Into<String>, grants: Grants) -> Self {
        self.apply_change(|policy| {
            policy.groups.insert(name.into().into(), Arc::new(grants));
        })
    }

    /// Defines an account. Once there is one, a request that belongs to no account is refused.
    #[must_use]
    pub fn account(self, name: impl Into<String>, grants: Grants) -> Self {
        self.apply_change(|policy| {
            policy.accounts.insert(name.into().into(), Arc::new(grants));
        })
    }

    /// Adds a row to the client tool table.
    #[must_use]
    pub fn client_tool(self, tool: ClientTool) -> Self {
        self.apply_change(|policy| policy.client_tools.push(tool))
    }

    /// Lets routes that the layer cannot inspect, such as `*/batches*`, pass **unchecked**.
    ///
    /// Patterns match the decoded path in lower case. A route that can be inspected always is.
    #[must_use]
    pub fn exempt_routes<T: Into<String>>(mut self, patterns: impl IntoIterator<Item = T>) -> Self {
        let patterns = patterns.into_iter().map(|text| Pattern::new(text.into().to_lowercase()));
        self.exempt_routes.extend(patterns);
        self
    }

    /// Checks that every group that a rule set lists is defined. A caller whose rules list an
    /// undefined group is denied every tool.
    ///
    /// # Errors
    /// Returns [`InvalidRule::UndefinedGroup`] with the first such name in alphabetical order.
    pub fn validate(&self) -> Result<(), InvalidRule> {
        let rule_sets = self.groups.values().chain(self.accounts.values()).chain([&self.everyone]);
        let listed_names = rule_sets.flat_map(|grants| &grants.groups);
        match listed_names.filter(|name| !self.groups.contains_key(name.as_str())).min() {
            Some(name) => Err(InvalidRule::UndefinedGroup(name.clone())),
            None => Ok(()),
        }
    }

    /// Iterates over the names of the accounts, in arbitrary order.
    pub fn accounts(&self) -> impl Iterator<Item = &str> {
        self.accounts.keys().map(|name| &**name)
    }

    /// Iterates over the names of the groups, in alphabetical order.
    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(|name| &**name)
    }

    /// Iterates over the patterns of the routes that pass unchecked.
    pub fn exemptions(&self) -> impl Iterator<Item = &str> {
        self.exempt_routes.iter().map(Pattern::as_str)
    }

    pub(super) fn get_cache(&self) -> &PolicyCache {
        self.cache.get_or_init(|| {
            let servers = hash_parts(self.disabled_servers.iter().map(|server| &server.name));
            let client_tools = hash_parts(self.client_tools.iter().map(ToString::to_string));
            let account_names = self.accounts.keys().cloned();
            Arc::new(PolicyCache {
                fingerprint: hash_parts([servers, client_tools]),
                anonymous_rules: OnceLock::new(),
                account_rules: account_names.map(|name| (name, OnceLock::new())).collect(),
            })
        })
    }

    fn update_everyone(mut self, change: impl FnOnce(Grants) -> Grants) -> Self {
        self.everyone = Arc::new(change(Arc::unwrap_or_clone(self.everyone)));
        self.cache.take();
        self
    }

    fn apply_change(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self.cache.take();
        self
    }
}
