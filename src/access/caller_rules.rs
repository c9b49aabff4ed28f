//! Resolves a caller to the rule sets that bind it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use super::account::{Account, UnknownAccount};
use super::grants::Grants;
use super::policy::Policy;
use super::rule_sets::{RuleSet, RuleSets, RuleSource};
use crate::digest::{Digest, hash_parts};

/// The rules of one caller. They are cached in the policy unless the request names groups or a
/// forwarder, and resolving them takes time in the number of rule sets, not of rules.
#[derive(Debug)]
pub(super) struct CallerRules {
    pub(super) enforced: RuleSets,
    /// Every rule set, if some are not enforced and together they can deny something.
    pub(super) with_unenforced: Option<RuleSets>,
    /// A group that a rule set of the policy lists and the policy does not define.
    pub(super) undefined_group: Option<String>,
    pub(super) is_restrictive: bool,
    pub(super) reads_arguments: bool,
    pub(super) fingerprint: Digest,
}

struct Resolver<'a> {
    policy: &'a Policy,
    rule_sets: RuleSets,
    undefined_group: Option<String>,
}

impl CallerRules {
    /// Resolves `account`. `host_grants` replace its own rule set.
    pub(super) fn for_caller(
        policy: &Policy,
        account: Option<&Account>,
        host_grants: Option<Arc<Grants>>,
    ) -> Result<Arc<Self>, UnknownAccount> {
        let has_host_grants = host_grants.is_some();
        let own_set = match host_grants {
            Some(grants) => Some(RuleSet { source: RuleSource::Host, grants }),
            None => account.and_then(|account| find_account(policy, account.name())),
        };
        let is_external = account.is_some_and(Account::is_external);
        if own_set.is_none() && !is_external && !policy.accounts.is_empty() {
            return Err(UnknownAccount);
        }
        let forwarder = account.and_then(Account::forwarder);
        let forwarder_set =
            forwarder.map(|name| find_account(policy, name).ok_or(UnknownAccount)).transpose()?;
        let claimed_groups: Vec<&str> = account.into_iter().flat_map(Account::groups).collect();

        let is_cacheable = !has_host_grants && forwarder.is_none() && claimed_groups.is_empty();
        let resolve = || {
            let mut resolver = Resolver::new(policy);
            if forwarder_set.is_some() {
                resolver.add_member(forwarder_set, &[]);
            }
            resolver.add_member(own_set, &claimed_groups);
            Arc::new(resolver.finish())
        };
        if !is_cacheable {
            return Ok(resolve());
        }
        let cache = policy.get_cache();
        let slot = account.and_then(|account| cache.account_rules.get(account.name()));
        Ok(Arc::clone(slot.unwrap_or(&cache.anonymous_rules).get_or_init(resolve)))
    }

    pub(super) fn for_host_grants(policy: &Policy, grants: Arc<Grants>) -> Self {
        let mut resolver = Resolver::new(policy);
        resolver.add_member(Some(RuleSet { source: RuleSource::Host, grants }), &[]);
        resolver.finish()
    }

    /// Returns every rule set, enforced or not.
    pub(super) fn get_all(&self) -> &RuleSets {
        self.with_unenforced.as_ref().unwrap_or(&self.enforced)
    }
}

impl<'a> Resolver<'a> {
    fn new(policy: &'a Policy) -> Self {
        let everyone = RuleSet { source: RuleSource::Policy, grants: Arc::clone(&policy.everyone) };
        Self { policy, rule_sets: RuleSets { tiers: vec![vec![everyone]] }, undefined_group: None }
    }

    /// Adds a tier for the groups of one account, and a tier for its own rule set.
    fn add_member(&mut self, own_set: Option<RuleSet>, claimed_groups: &[&str]) {
        let policy = self.policy;
        let is_defined = |name: &&str| policy.groups.contains_key(*name);
        let mut pending: Vec<&str> = claimed_groups.iter().copied().filter(is_defined).collect();
        pending.extend(policy.everyone.groups.iter().map(String::as_str));
        if let Some(RuleSet { source, grants }) = &own_set {
            // A host's groups come from an identity provider, as a token's do.
            let is_claimed = matches!(source, RuleSource::Host);
            let names = grants.groups.iter().map(String::as_str);
            pending.extend(names.filter(|name| !is_claimed || is_defined(name)));
        }
        let mut groups = BTreeMap::new();
        // The groups that unenforced groups list. They are visited last, so that an enforced
        // membership in the same group takes precedence.
        let mut unenforced_pending = Vec::new();
        loop {
            let is_membership_enforced = !pending.is_empty();
            let Some(name) = pending.pop().or_else(|| unenforced_pending.pop()) else {
                break;
            };
            let Some((name, grants)) = policy.groups.get_key_value(name) else {
                self.undefined_group = Some(name.to_owned());
                continue;
            };
            let Entry::Vacant(entry) = groups.entry(name) else {
                continue;
            };
            let listed_names = grants.groups.iter().map(String::as_str);
            if is_membership_enforced && grants.is_enforced {
                pending.extend(listed_names);
            } else {
                unenforced_pending.extend(listed_names);
            }
            if grants.is_enforced && !is_membership_enforced {
                entry.insert(Arc::new(Grants::clone(grants).enforce(false)));
            } else {
                entry.insert(Arc::clone(grants));
            }
        }
        let group_sets = groups
            .into_iter()
            .map(|(name, grants)| RuleSet { source: RuleSource::Group(Arc::clone(name)), grants });
        self.rule_sets.tiers.push(group_sets.collect());
        self.rule_sets.tiers.push(Vec::from_iter(own_set));
    }

    fn finish(self) -> CallerRules {
        let fingerprint = self.compute_fingerprint();
        let Self { policy, rule_sets, undefined_group } = self;
        let (enforced, with_unenforced) = if rule_sets.iter().all(|set| set.grants.is_enforced) {
            (rule_sets, None)
        } else {
            (rule_sets.to_enforced(), rule_sets.is_restrictive().then_some(rule_sets))
        };
        let reads_arguments = enforced.iter().any(|set| set.grants.reads_arguments());
        CallerRules {
            is_restrictive: enforced.is_restrictive()
                || !policy.disabled_servers.is_empty()
                || undefined_group.is_some(),
            reads_arguments,
            enforced,
            with_unenforced,
            undefined_group,
            fingerprint,
        }
    }

    /// Hashes what a definition's verdict depends on. An account's name is no part of it, so
    /// accounts with equal rules share cached plans.
    fn compute_fingerprint(&self) -> Digest {
        let mut parts: Vec<&[u8]> = vec![&self.policy.get_cache().fingerprint];
        parts.push(self.undefined_group.as_deref().map_or(b"", str::as_bytes));
        parts.push(if self.undefined_group.is_some() { b"undefined" } else { b"" });
        for tier in &self.rule_sets.tiers {
            for set in tier {
                parts.push(&set.grants.get_summary().fingerprint);
                parts.push(match &set.source {
                    RuleSource::Group(name) => name.as_bytes(),
                    _ => b"",
                });
            }
            // An empty part in a fingerprint's position ends the tier.
            parts.push(b"");
        }
        hash_parts(parts)
    }
}

fn find_account(policy: &Policy, name: &str) -> Option<RuleSet> {
    let (name, grants) = policy.accounts.get_key_value(name)?;
    Some(RuleSet { source: RuleSource::Account(Arc::clone(name)), grants: Arc::clone(grants) })
}
