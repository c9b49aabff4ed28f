//! Enumerates the callers that a configuration distinguishes.

use std::sync::Arc;

use tower_toolgate::access::Access;
use tower_toolgate::{Account, Policy};

use crate::config::Config;

#[derive(Clone, PartialEq, Eq)]
pub enum Caller {
    /// Any caller of a gateway that has no authentication.
    Everyone,
    /// The holder of this account's key.
    Account(String),
    /// A user who is named by a token or by a gateway in front. An empty `name` represents every
    /// user who is not in `[accounts]`.
    External { name: String, groups: Vec<String> },
}

/// A configuration whose policy is shared by the `Access` values of all callers.
pub struct CallerDirectory<'a> {
    pub config: &'a Config,
    pub policy: Arc<Policy>,
}

impl Caller {
    pub fn from_groups(groups: &[&str]) -> Self {
        let groups = groups.iter().map(|&group| group.to_owned()).collect();
        Self::External { name: String::new(), groups }
    }

    /// Returns the caller's name in the output of `verify`, or `None` for [`Caller::Everyone`].
    pub fn format_label(&self) -> Option<String> {
        match self {
            Self::Everyone => None,
            Self::Account(name) => Some(name.clone()),
            Self::External { name, .. } if !name.is_empty() => Some(name.clone()),
            Self::External { groups, .. } if groups.is_empty() => Some("(no group)".to_owned()),
            Self::External { groups, .. } => Some(format!("group:{}", groups.join("+"))),
        }
    }

    pub fn to_account(&self) -> Option<Account> {
        match self {
            Self::Everyone => None,
            Self::Account(name) => Some(Account::new(name.as_str())),
            Self::External { name, groups } => {
                Some(Account::external(name.as_str()).with_groups(groups.clone()))
            }
        }
    }
}

impl<'a> CallerDirectory<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, policy: Arc::new(config.policy.clone()) }
    }

    /// Lists each account and, if external users are accepted, one user in no group and one in
    /// each group.
    pub fn list_callers(&self) -> Vec<Caller> {
        if !self.requires_authentication() {
            return vec![Caller::Everyone];
        }
        let mut callers: Vec<_> =
            self.config.accounts.keys().cloned().map(Caller::Account).collect();
        if self.config.accepts_external_callers() {
            callers.push(Caller::from_groups(&[]));
            callers
                .extend(self.list_groups().into_iter().map(|group| Caller::from_groups(&[group])));
        }
        callers
    }

    pub fn list_groups(&self) -> Vec<&str> {
        let mut groups: Vec<_> = self.policy.group_names().collect();
        groups.sort_unstable();
        groups
    }

    /// Returns the access of `caller`, or `None` if the gateway would not authenticate it.
    pub fn get_access(&self, caller: &Caller) -> Option<Access> {
        let account = match caller {
            _ if !self.requires_authentication() => None,
            Caller::Account(name) if self.config.accounts.contains_key(name) => caller.to_account(),
            Caller::External { .. } if self.config.accepts_external_callers() => {
                caller.to_account()
            }
            _ => return None,
        };
        let policy = Arc::clone(&self.policy);
        match account {
            Some(account) => Access::for_account(policy, &account).ok(),
            None => Access::new(policy, None).ok(),
        }
    }

    fn requires_authentication(&self) -> bool {
        !self.config.accounts.is_empty() || self.config.accepts_external_callers()
    }
}

/// Formats the rules that the verdict on a definition does not show: those on the arguments of
/// calls, and those that are not enforced.
pub fn list_call_rules(access: &Access) -> Vec<String> {
    let mut rules = access.list_rules();
    rules.retain(|rule| !rule.is_enforced || !matches!(rule.key, "servers" | "allow" | "deny"));
    rules.iter().map(ToString::to_string).collect()
}
