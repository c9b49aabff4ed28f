//! Finds the access that one configuration grants and an older one did not.
//!
//! The comparison is conservative. A change that cannot be shown to be at least as strict, such as
//! an edited regular expression, is reported as a widening.

mod rules;

use std::collections::HashSet;
use std::fmt;

use anyhow::Result;
use serde::Serialize;
use tower_toolgate::tools::ToolDefinition;

use crate::callers::{Caller, CallerDirectory};
use crate::config::Config;

#[derive(Serialize)]
pub struct Widening {
    /// The caller, or `None` for everyone.
    pub account: Option<String>,
    /// A tool, a pattern of tools, a kind of rule, a route or an authentication key.
    pub subject: String,
    /// What restricted `subject` in the old configuration.
    pub before: String,
}

/// Compares the rules of `old` and `new`, and reports each of `tools` that is affected. The result
/// is empty if no access has widened, for these tools or any other.
pub fn find_widenings(
    old: &Config,
    new: &Config,
    tools: &[ToolDefinition],
) -> Result<Vec<Widening>> {
    let old_directory = CallerDirectory::new(old);
    let new_directory = CallerDirectory::new(new);
    let compare_caller = |caller: &Caller| match new_directory.get_access(caller) {
        Some(new_access) => {
            let old_access = old_directory.get_access(caller);
            rules::compare_access(caller, old_access.as_ref(), &new_access, tools)
        }
        None => Ok(Vec::new()),
    };

    let mut widenings = Vec::new();
    let mut external_subjects = HashSet::new();
    for caller in new_directory.list_callers() {
        let found = compare_caller(&caller)?;
        if matches!(caller, Caller::External { .. }) {
            external_subjects.extend(found.iter().map(|widening| widening.subject.clone()));
        }
        widenings.extend(found);
    }
    if old.accepts_external_callers() && new.accepts_external_callers() {
        // A user whose account was removed can still authenticate, without that account's rules.
        for name in old.accounts.keys().filter(|name| !new.accounts.contains_key(*name)) {
            let caller = Caller::External { name: name.clone(), groups: Vec::new() };
            widenings.extend(compare_caller(&caller)?);
        }
        for caller in list_group_pairs(&old_directory, &new_directory) {
            let found = compare_caller(&caller)?.into_iter();
            widenings.extend(found.filter(|each| external_subjects.insert(each.subject.clone())));
        }
    }
    widenings.extend(compare_gateway_keys(old, new));
    Ok(widenings)
}

/// Lists a user for each pair of groups of which at least one has changed. Allow lists are united
/// across groups, so a member of two groups can gain access although no member of one does.
fn list_group_pairs(old: &CallerDirectory<'_>, new: &CallerDirectory<'_>) -> Vec<Caller> {
    let mut groups = [old.list_groups(), new.list_groups()].concat();
    groups.sort_unstable();
    groups.dedup();
    let has_changed = |group: &&str| {
        let caller = Caller::from_groups(&[group]);
        let list_rules =
            |directory: &CallerDirectory<'_>| directory.get_access(&caller).map(|a| a.list_rules());
        list_rules(old) != list_rules(new)
    };
    let changed_groups: HashSet<&str> = groups.iter().copied().filter(has_changed).collect();
    let mut pairs = Vec::new();
    for (index, first) in groups.iter().enumerate() {
        for second in groups.iter().skip(index + 1) {
            if changed_groups.contains(first) || changed_groups.contains(second) {
                pairs.push(Caller::from_groups(&[first, second]));
            }
        }
    }
    pairs
}

/// Compares the keys that affect access but are not rules of any caller.
fn compare_gateway_keys(old: &Config, new: &Config) -> Vec<Widening> {
    let mut widenings = Vec::new();
    let mut report = |subject: String, before: &str| {
        widenings.push(Widening { account: None, subject, before: before.to_owned() });
    };
    for route in new.policy.exemptions() {
        if !old.policy.exemptions().any(|old_route| old_route == route) {
            report(format!("the route {route}"), "not exempt");
        }
    }
    let old_is_open = old.accounts.is_empty() && old.jwt.is_none();
    if new.jwt.is_some() && new.jwt != old.jwt && !old_is_open {
        report("auth.jwt".into(), if old.jwt.is_some() { "other values" } else { "not set" });
    }
    for (name, account) in &new.accounts {
        if let Some(old_account) = old.accounts.get(name)
            && old_account.identity_headers != account.identity_headers
        {
            report(format!("the identity headers of accounts.{name}"), "other values");
        }
    }
    if let Some(old_authorizer) = &old.authorizer
        && new.authorizer.as_ref().is_none_or(|authorizer| authorizer.url != old_authorizer.url)
    {
        report("authorizer".into(), "each call was checked by the old `url`");
    }
    widenings
}

impl fmt::Display for Widening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let account = self.account.as_deref().unwrap_or("everyone");
        write!(f, "widened for {account}: {} (before: {})", self.subject, self.before)
    }
}
