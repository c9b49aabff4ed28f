//! The rule sets that bind one caller, arranged for evaluation.

use std::fmt;
use std::sync::Arc;

use super::grants::Grants;

/// Rule sets in tiers. Within a tier, allow lists of one kind are united, and every tier must
/// allow a call. The policy and an account each form a tier, and so do a caller's groups together.
#[derive(Debug, Default)]
pub(super) struct RuleSets {
    /// Ordered from the policy to the caller's own account.
    pub(super) tiers: Vec<Vec<RuleSet>>,
}

#[derive(Debug, Clone)]
pub(super) struct RuleSet {
    pub(super) source: RuleSource,
    pub(super) grants: Arc<Grants>,
}

/// Where a rule set is defined.
#[derive(Debug, Clone)]
pub(super) enum RuleSource {
    Policy,
    Group(Arc<str>),
    Account(Arc<str>),
    /// The host's `GrantSource`.
    Host,
}

impl RuleSets {
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &RuleSet> {
        self.tiers.iter().flatten()
    }

    /// Returns the enforced rule sets alone.
    pub(super) fn to_enforced(&self) -> Self {
        let filter_tier = |tier: &Vec<RuleSet>| {
            tier.iter().filter(|set| set.grants.is_enforced).cloned().collect()
        };
        Self { tiers: self.tiers.iter().map(filter_tier).collect() }
    }

    /// Finds a tier that has allow lists of one kind, none of which accepts a value, and returns
    /// its first rule set with such a list. `accepts` returns `None` if a set has no such list.
    pub(super) fn find_rejecting_set(
        &self,
        accepts: impl Fn(&Grants) -> Option<bool>,
    ) -> Option<&RuleSet> {
        self.tiers.iter().find_map(|tier| {
            let mut rejecting_set = None;
            for set in tier {
                match accepts(&set.grants) {
                    Some(true) => return None,
                    Some(false) => rejecting_set = rejecting_set.or(Some(set)),
                    None => {}
                }
            }
            rejecting_set
        })
    }

    /// Returns whether the rule sets can deny anything.
    pub(super) fn is_restrictive(&self) -> bool {
        let allows_everything =
            |grants: &Grants| grants.allow.as_ref().map(|_| grants.get_summary().allows_everything);
        self.iter().any(|set| set.grants.has_denials())
            || self.find_rejecting_set(allows_everything).is_some()
    }
}

impl RuleSet {
    pub(super) fn get_message(&self) -> Option<&str> {
        self.grants.message.as_deref()
    }
}

/// Writes the name of the rule set's table in the configuration file.
impl fmt::Display for RuleSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy => f.write_str("policy"),
            Self::Group(name) => write!(f, "groups.{name}"),
            Self::Account(name) => write!(f, "accounts.{name}"),
            Self::Host => f.write_str("grants"),
        }
    }
}
