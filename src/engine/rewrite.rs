//! The rewrite of one request, with an empty journal and no upstream.

use std::collections::HashSet;

use bytes::Bytes;

use super::context::RequestContext;
use super::journal::JournalState;
use super::plan::PlacementReason;
use super::plan::ToolPlan;
use super::plan::catalog::CatalogEntry;
use super::record::RetryOverrides;
use super::upstream_request::{RoundOptions, UpstreamRequestBuilder};
use crate::Refusal;
use crate::access::{ExecutionClass, Verdict};
use crate::audit::{Bypass, Style};
use crate::json::Rope;
use crate::settings::Mode;

/// What [`ToolGateLayer::rewrite`](crate::ToolGateLayer::rewrite) made of a request.
pub struct Rewrite {
    body: Rope,
    /// `None` on a route that is not inspected.
    builder: Option<UpstreamRequestBuilder>,
}

/// What became of one tool.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolFate {
    /// The tool's name, as rules match it.
    pub name: String,
    /// The size of its definition.
    pub bytes: usize,
    /// Whether it is sent, deferred or denied.
    pub fate: Fate,
    /// The rule or the reason behind `fate`, as text.
    pub rule: String,
    /// Whether it is a client's script tool, which can call other tools.
    pub is_script: bool,
}

/// Whether a tool is sent, deferred or denied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Its definition is in the prompt.
    Sent,
    /// Its definition stays out of the prompt until it is loaded.
    Deferred,
    /// Its definition is removed from the request.
    Denied,
}

impl Rewrite {
    pub(crate) fn new(context: &RequestContext) -> Result<Self, Refusal> {
        let mut builder = build_without_journal(context)?;
        builder.check_requirements(&context.request)?;
        let body = builder.build_request(&context.request, RoundOptions::default())?.body;
        Ok(Self { body, builder: Some(builder) })
    }

    pub(crate) fn unmodified(body: Bytes) -> Self {
        Self { body: body.into(), builder: None }
    }

    /// The body that would go upstream.
    pub fn body(&self) -> Bytes {
        self.body.clone().into_chunks().concat().into()
    }

    /// How the tools are offered.
    pub fn style(&self) -> Style {
        self.builder.as_ref().map_or(Style::Eager, |builder| builder.resolver.plan.style)
    }

    /// Why all granted tools are sent although some should be deferred.
    pub fn bypass(&self) -> Option<Bypass> {
        self.builder.as_ref()?.resolver.plan.bypass
    }

    /// Every tool that the request defines: those in its tool list, then those elsewhere.
    pub fn tools(&self) -> Vec<ToolFate> {
        self.builder.as_ref().map_or_default(collect_tool_fates)
    }
}

impl std::fmt::Debug for Rewrite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rewrite")
            .field("style", &self.style())
            .field("bytes", &self.body.len())
            .finish_non_exhaustive()
    }
}

/// The fate of each tool, even if the request would be refused for the loss of one.
pub(crate) fn list_tool_fates(context: &RequestContext) -> Result<Vec<ToolFate>, Refusal> {
    Ok(collect_tool_fates(&build_without_journal(context)?))
}

fn build_without_journal(context: &RequestContext) -> Result<UpstreamRequestBuilder, Refusal> {
    let mut builder =
        UpstreamRequestBuilder::new(context, &JournalState::default(), RetryOverrides::default())?;
    builder.complete_history(&context.request, None)?;
    Ok(builder)
}

fn collect_tool_fates(builder: &UpstreamRequestBuilder) -> Vec<ToolFate> {
    let plan = &builder.resolver.plan;
    let declared_indexes: HashSet<_> = builder.history.loaded.declared.iter().collect();
    let mut fates = Vec::new();
    for (index, (entry, placement)) in plan.catalog.iter().zip(&plan.placements).enumerate() {
        let (fate, rule) = if declared_indexes.contains(&index) {
            (Fate::Sent, "the history or tool_choice names it")
        } else {
            let fate = if plan.is_deferred(index) { Fate::Deferred } else { Fate::Sent };
            (fate, describe_placement(plan, placement.reason, fate))
        };
        fates.push(build_tool_fate(entry, plan.catalog.get_denial(index), fate, rule));
    }
    let out_of_band_tools = &builder.resolver.out_of_band_tools;
    for (index, entry) in out_of_band_tools.iter().enumerate() {
        let denial = out_of_band_tools.get_denial(index);
        fates.push(build_tool_fate(entry, denial, Fate::Sent, "defined outside the tool list"));
    }
    fates
}

fn describe_placement(plan: &ToolPlan, reason: PlacementReason, fate: Fate) -> &'static str {
    match (reason, plan.bypass) {
        (PlacementReason::Core, _) => "core tool",
        (PlacementReason::Builtin, _) => "this kind of tool is never deferred",
        (PlacementReason::Immediate, _) => "immediate",
        (PlacementReason::Fixed, _) => "it cannot be called through a wrapper",
        (_, Some(Bypass::ClientDefers)) => "the client defers for itself",
        (_, Some(Bypass::SingleRound)) => "the request allows no hidden round",
        (_, Some(Bypass::Signed)) => "the request is signed",
        (_, Some(Bypass::BoundReasoning)) => "the model's reasoning is bound to its tools",
        _ if plan.conversation_settings.deferral.mode == Mode::Eager => "eager mode",
        (PlacementReason::OnDemand, _) => "on demand",
        _ if plan.style == Style::Code => "code mode",
        _ if fate == Fate::Deferred => "over the threshold",
        _ => "within the threshold",
    }
}

/// `granted_fate` and `granted_reason` apply unless there is a `denial`.
fn build_tool_fate(
    entry: CatalogEntry<'_>,
    denial: Option<&Verdict>,
    granted_fate: Fate,
    granted_reason: &str,
) -> ToolFate {
    ToolFate {
        name: entry.tool.name().to_owned(),
        bytes: entry.tool.raw.len(),
        fate: if denial.is_none() { granted_fate } else { Fate::Denied },
        rule: denial.map_or_else(|| granted_reason.to_owned(), Verdict::to_string),
        is_script: entry.tool.identity.class == ExecutionClass::Script,
    }
}
