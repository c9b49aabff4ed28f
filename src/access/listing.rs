//! Lists the rules that bind a caller, and compares two such lists.

use std::fmt;

use super::grants::RuleEntry;
use super::policy::Policy;
use super::rule_sets::{RuleSet, RuleSets};

/// Keys whose values form one list of alternatives. Under other keys, each value is a rule.
const ALLOW_LIST_KEYS: [&str; 4] = ["allow", "files.under", "shell.allow", "web.allow"];

/// One rule that binds a caller, in the terms of the configuration file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BoundRule {
    /// The table that defines the rule, such as `policy` or `groups.interns`. For the united
    /// allow lists of several groups, their tables joined by ` + `.
    pub source: String,
    /// The key within that table, such as `deny` or `files.under`.
    pub key: &'static str,
    /// All entries of an allow list, or the single value of any other rule.
    pub values: Vec<String>,
    /// For `files.deny`, the patterns in `files.except`.
    pub exceptions: Vec<String>,
    /// `false` if the rule only reports what it would deny.
    pub is_enforced: bool,
}

impl BoundRule {
    fn new(source: String, key: &'static str, values: Vec<String>) -> Self {
        Self { source, key, values, exceptions: Vec::new(), is_enforced: true }
    }

    /// Returns whether this rule denies at least what `other` denies, judged by their text.
    fn implies(&self, other: &Self) -> bool {
        let is_subset = |subset: &[String], superset: &[String]| {
            subset.iter().all(|value| superset.contains(value))
        };
        self.is_enforced
            && self.key == other.key
            && is_subset(&self.values, &other.values)
            && is_subset(&self.exceptions, &other.exceptions)
    }

    fn allows_everything(&self) -> bool {
        self.key == "allow" && self.values.iter().any(|value| value == "*")
    }
}

pub(super) fn list_rules(policy: &Policy, rule_sets: &RuleSets) -> Vec<BoundRule> {
    let servers = policy.disabled_servers.iter().map(|server| ("servers", server.name.clone()));
    let client_tools = policy.client_tools.iter().map(|tool| ("client_tools", tool.to_string()));
    let mut rules: Vec<_> = servers
        .chain(client_tools)
        .map(|(key, value)| BoundRule::new("policy".to_owned(), key, vec![value]))
        .collect();
    for tier in &rule_sets.tiers {
        let mut tier_rules = Vec::new();
        for set in tier {
            append_rules(set, &mut tier_rules);
        }
        tier_rules.retain(|rule| !rules.contains(rule));
        rules.append(&mut tier_rules);
    }
    // Only the most specific working directory is used.
    for is_enforced in [true, false] {
        let is_directory = |rule: &BoundRule| {
            rule.key == "files.working_directory" && rule.is_enforced == is_enforced
        };
        let used_directory = rules.iter().rfind(|rule| is_directory(rule)).cloned();
        rules.retain(|rule| !is_directory(rule) || Some(rule) == used_directory.as_ref());
    }
    rules
}

/// Returns the enforced rules of `old_rules` that no rule of `new_rules` implies.
pub(super) fn find_relaxed_rules(
    mut old_rules: Vec<BoundRule>,
    new_rules: &[BoundRule],
) -> Vec<BoundRule> {
    old_rules.retain(|old| {
        old.is_enforced && !old.allows_everything() && !new_rules.iter().any(|new| new.implies(old))
    });
    old_rules
}

/// Appends the rules of `set` to `tier_rules`, uniting its allow lists with those already there.
fn append_rules(set: &RuleSet, tier_rules: &mut Vec<BoundRule>) {
    let is_enforced = set.grants.is_enforced;
    let build_rule = |key, values| BoundRule {
        is_enforced,
        ..BoundRule::new(set.source.to_string(), key, values)
    };
    let (exceptions, entries): (Vec<_>, Vec<_>) =
        set.grants.list_entries().into_iter().partition(|entry| entry.key == "files.except");
    let exceptions: Vec<_> = exceptions.into_iter().flat_map(|entry| entry.values).collect();
    for RuleEntry { key, values } in entries {
        if !ALLOW_LIST_KEYS.contains(&key) {
            let exceptions = if key == "files.deny" { exceptions.as_slice() } else { &[] };
            tier_rules.extend(values.into_iter().map(|value| BoundRule {
                exceptions: exceptions.to_vec(),
                ..build_rule(key, vec![value])
            }));
        } else if let Some(united) =
            tier_rules.iter_mut().find(|rule| rule.key == key && rule.is_enforced == is_enforced)
        {
            united.source = format!("{} + {}", united.source, set.source);
            united.values.extend(values);
        } else {
            tier_rules.push(build_rule(key, values));
        }
    }
}

impl fmt::Display for BoundRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} = {:?}", self.source, self.key, self.values)?;
        if !self.exceptions.is_empty() {
            write!(f, " except {:?}", self.exceptions)?;
        }
        if !self.is_enforced {
            f.write_str(" (not enforced)")?;
        }
        Ok(())
    }
}
