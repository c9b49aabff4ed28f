//! Computes the verdict on a tool, and on a call to it, under one arrangement of rule sets.

use super::grants::Grants;
use super::identity::{ExecutionClass, ToolIdentity};
use super::pattern::Pattern;
use super::pointer::Pointer;
use super::policy::Policy;
use super::provider_tools;
use super::rule_sets::{RuleSet, RuleSets, RuleSource};
use super::subject::Subject;
use super::verdict::{Denial, Verdict};

#[derive(Debug, Clone, Copy)]
pub(super) struct Checker<'a> {
    pub(super) policy: &'a Policy,
    pub(super) rule_sets: &'a RuleSets,
    /// The host's authorizer must see every call, so it could apply to any provider-run tool.
    pub(super) has_authorizer: bool,
}

impl<'a> Checker<'a> {
    /// Checks the denials first, since they take precedence, and then the allow lists.
    pub(super) fn check_tool(self, subject: &Subject<'_>) -> Result<Verdict, Denial<'a>> {
        self.check_denials(subject)?;
        self.check_allow_lists(subject)
    }

    /// Checks the tool, then the argument rules, then the file, shell and web rules.
    pub(super) fn check_call(
        self,
        subject: &Subject<'_>,
        arguments: &str,
    ) -> Result<Verdict, Denial<'a>> {
        let verdict = self.check_tool(subject)?;
        if self.has_resource_rules(subject) {
            self.check_resource_server(arguments)?;
        }
        for set in self.rule_sets.iter() {
            for rule in set.grants.arguments.iter().filter(|rule| rule.covers_subject(subject)) {
                rule.check_call(subject, arguments).map_err(|denial| Denial {
                    message: denial.message.or(set.get_message()),
                    ..denial
                })?;
            }
        }
        #[cfg(feature = "agent-rules")]
        super::agent::check_call(self.rule_sets, subject, arguments)?;
        Ok(verdict)
    }

    /// Returns whether the verdict on a call to `subject` can depend on its arguments.
    pub(super) fn has_call_rules(self, subject: &Subject<'_>) -> bool {
        #[cfg(feature = "agent-rules")]
        if subject.rows.iter().any(|row| super::agent::has_rules_for(self.rule_sets, row)) {
            return true;
        }
        let mut rules = self.rule_sets.iter().flat_map(|set| &set.grants.arguments);
        self.has_resource_rules(subject) || rules.any(|rule| rule.covers_subject(subject))
    }

    /// Returns whether `subject` accesses MCP resources, and some server could be denied.
    fn has_resource_rules(self, subject: &Subject<'_>) -> bool {
        let mut denials = self.rule_sets.iter().flat_map(|set| &set.grants.deny);
        subject.rows.iter().any(|row| row.is_resource_tool())
            && (!self.policy.disabled_servers.is_empty()
                || denials.any(|pattern| pattern.as_str().starts_with("mcp__")))
    }

    /// Fails if the argument `server` names a server whose tools are all denied.
    fn check_resource_server(self, arguments: &str) -> Result<(), Denial<'a>> {
        let pointer = Pointer::new("/server");
        let selection = pointer.select_values(arguments).map_err(|error| {
            let verdict = Verdict::Arguments("\"/server\" must be readable".to_owned());
            let reason = format!("the value cannot be read: {error}");
            Denial::for_argument(verdict, &pointer.format_description(), &reason, None)
        })?;
        for server in selection.iter_scalars() {
            // Only a pattern for every tool of the server matches this name.
            let identity = ToolIdentity::new(format!("mcp__{server}__*"));
            self.check_denials(&Subject::for_definition(&identity, &[]))?;
        }
        Ok(())
    }

    fn check_denials(self, subject: &Subject<'_>) -> Result<(), Denial<'a>> {
        let covers_subject = |pattern: &Pattern| subject.is_covered_by(pattern);
        let mut servers = self.policy.disabled_servers.iter();
        if let Some(server) = servers.find(|server| server.patterns.iter().any(covers_subject)) {
            return Err(Denial::for_tool(Verdict::ServerOff(server.name.clone()), None));
        }
        for set in self.rule_sets.iter() {
            if let Some(pattern) = set.grants.deny.iter().find(|pattern| covers_subject(pattern)) {
                return Err(Denial::for_tool(build_deny_verdict(set, pattern), set.get_message()));
            }
        }
        // The arguments of a provider-run tool are visible only after it has run.
        if subject.identity.class == ExecutionClass::Provider {
            let mut rules = self.rule_sets.iter().flat_map(|set| &set.grants.arguments);
            if let Some(rule) = rules.find(|rule| rule.covers_subject(subject)) {
                let verdict = Verdict::Arguments(rule.to_string());
                return Err(Denial::for_tool(verdict, rule.message.as_deref()));
            }
        }
        Ok(())
    }

    /// Requires a match in every tier, and a specific pattern for a tool whose actions are unchecked.
    fn check_allow_lists(self, subject: &Subject<'_>) -> Result<Verdict, Denial<'a>> {
        let class = subject.get_class();
        if class == ExecutionClass::Search {
            return Ok(Verdict::Search);
        }
        let matches_subject = |pattern: &Pattern| {
            subject.identity.iter_exact_names().any(|name| pattern.matches(name))
        };
        let allows_subject =
            |grants: &Grants| grants.allow.as_ref().map(|list| list.iter().any(matches_subject));
        if let Some(set) = self.rule_sets.find_rejecting_set(allows_subject) {
            return Err(Denial::for_tool(Verdict::NoGrant, set.get_message()));
        }

        let patterns =
            self.rule_sets.iter().rev().flat_map(|set| set.grants.allow.iter().flatten());
        let mut matching = patterns.filter(|pattern| matches_subject(pattern));
        let needs_grant_by_type = class == ExecutionClass::Unknown
            || (class == ExecutionClass::Provider
                && (self.has_authorizer
                    || provider_tools::is_closed(self.policy, self.rule_sets, subject.identity)));
        let is_unchecked_script =
            class == ExecutionClass::Script && subject.identity.script_runtime.is_none();
        let grant = if is_unchecked_script {
            matching.find(|pattern| pattern.is_exact()).ok_or(Verdict::NeedsExactGrant)
        } else if needs_grant_by_type {
            matching.find(|pattern| !pattern.matches_everything()).ok_or(Verdict::NeedsGrantByType)
        } else {
            let allow = |pattern: &Pattern| Verdict::Allow(pattern.to_string());
            return Ok(matching.next().map_or(Verdict::NotDenied, allow));
        };
        match grant {
            Ok(pattern) => Ok(Verdict::Allow(pattern.to_string())),
            Err(verdict) => Err(Denial::for_tool(verdict, None)),
        }
    }
}

fn build_deny_verdict(set: &RuleSet, pattern: &Pattern) -> Verdict {
    let pattern = pattern.to_string();
    match &set.source {
        RuleSource::Policy => Verdict::PolicyDeny(pattern),
        RuleSource::Group(group) => Verdict::GroupDeny { group: group.to_string(), pattern },
        RuleSource::Account(_) | RuleSource::Host => Verdict::AccountDeny(pattern),
    }
}
