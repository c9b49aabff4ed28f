//! Decides for each granted tool whether it is always sent or can be deferred.

use std::cmp::Reverse;

use super::grouping::Grouping;
use super::prompt::PromptVersion;
use crate::access::Pattern;
use crate::engine::record::DeferralSettings;
use crate::protocol::types::{Tool, ToolKind};
use crate::search::split_plugin;

/// How one catalog entry is offered to the model.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) reason: PlacementReason,
    pub(crate) deferred: bool,
}

impl Placement {
    pub(super) fn new(reason: PlacementReason) -> Self {
        Self { reason, deferred: false }
    }
}

/// The rule that decides whether a granted tool is sent or deferred.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PlacementReason {
    /// Sent, because it matches `core`.
    Core,
    /// Sent, because tools of its kind are never deferred.
    Builtin,
    /// Sent, because it matches `immediate`.
    Immediate,
    /// Deferred, because it matches `on_demand`.
    OnDemand,
    /// Deferred if the number of such tools exceeds `threshold`.
    Counted,
    /// Sent, because the selected style could not load it later.
    Fixed,
}

/// The `core`, `immediate` and `on_demand` settings, prepared for matching.
pub(super) struct PlacementRules<'a> {
    core_names: &'a [String],
    /// Exact names first, then patterns from longest to shortest.
    rules: Vec<Rule>,
    grouping: &'a Grouping,
    version: PromptVersion,
}

struct Rule {
    pattern: Pattern,
    reason: PlacementReason,
}

impl<'a> PlacementRules<'a> {
    pub(super) fn new(
        settings: &'a DeferralSettings,
        grouping: &'a Grouping,
        version: PromptVersion,
    ) -> Self {
        let parse_rules = |patterns: &'a [String], reason| {
            patterns.iter().map(move |text| Rule { pattern: Pattern::new(text), reason })
        };
        let mut rules: Vec<_> = parse_rules(&settings.immediate, PlacementReason::Immediate)
            .chain(parse_rules(&settings.on_demand, PlacementReason::OnDemand))
            .collect();
        rules.sort_by_key(|rule| (!rule.pattern.is_exact(), Reverse(rule.pattern.as_str().len())));
        Self { core_names: &settings.core, rules, grouping, version }
    }

    pub(super) fn classify_tool(&self, tool: &Tool) -> PlacementReason {
        if self.is_core_name(tool.get_unqualified_name()) {
            return PlacementReason::Core;
        }
        let is_deferrable = matches!(tool.kind, ToolKind::Function | ToolKind::Freeform)
            && !tool.is_callable_from_code
            && !tool.is_indirect_only;
        if !is_deferrable {
            return PlacementReason::Builtin;
        }
        let name = tool.name();
        self.find_by_exact_text(name)
            .or_else(|| self.find_by_standard_name(tool))
            .or_else(|| self.find_by_name(name))
            .or_else(|| self.find_by_exact_text(self.grouping.get_host_group(name)?))
            .or_else(|| self.find_by_exact_text(split_plugin(name)?.0))
            .unwrap_or(PlacementReason::Counted)
    }

    /// Applies a setting for `Bash`, for example, to another client's `run_shell_command`.
    fn find_by_standard_name(&self, tool: &Tool) -> Option<PlacementReason> {
        if self.version == PromptVersion::V1
            || self
                .grouping
                .split_name(tool.name())
                .server
                .is_some_and(|server| server != tool.namespace())
        {
            return None;
        }
        tool.identity.iter_core_names().find_map(|name| {
            if self.is_core_name(name) {
                Some(PlacementReason::Core)
            } else {
                self.find_by_exact_text(name)
            }
        })
    }

    fn is_core_name(&self, name: &str) -> bool {
        self.core_names.iter().any(|core_name| core_name.eq_ignore_ascii_case(name))
    }

    fn find_by_name(&self, name: &str) -> Option<PlacementReason> {
        self.rules.iter().find(|rule| rule.pattern.matches(name)).map(|rule| rule.reason)
    }

    fn find_by_exact_text(&self, text: &str) -> Option<PlacementReason> {
        self.rules.iter().find(|rule| rule.pattern.as_str() == text).map(|rule| rule.reason)
    }
}
