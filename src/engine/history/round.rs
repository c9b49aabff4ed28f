//! Serializes a recorded round as history items, under the caller's current grants.

use super::context::{HistoryContext, filter_map_items};
use super::pending_turn::serialize_results;
use crate::audit::Style;
use crate::engine::record::{LoadMethod, PendingTurn, Round};
use crate::engine::tools::loaded_tools::LoadedTools;
use crate::json::Result;
use crate::protocol::StripReason;
use crate::protocol::types::{Part, PartKind, ToolReference};

/// Serializes rounds, and adds the tools that they load to `loaded`.
pub(super) struct RoundSerializer<'a> {
    pub(super) context: HistoryContext<'a>,
    pub(super) loaded: &'a mut LoadedTools,
    /// Why the rounds go upstream without their reasoning, if they do.
    pub(super) strip_reason: Option<StripReason>,
    /// The previous round was serialized with a pending hosted search.
    pub(super) has_pending_search: &'a mut bool,
}

/// What happens to a hosted search that a round left pending beside a call. The provider runs it
/// at the start of the next round, and requires that only tool results come in between.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PendingSearch {
    Keep,
    Drop,
}

impl PendingSearch {
    /// The choice for a round that `next_round` followed: `Keep` if that has the search's result.
    pub(super) fn before_round(context: HistoryContext<'_>, next_round: &Round) -> Self {
        let protocol = context.request.protocol;
        let is_late = |part| protocol.is_late_search_result(part, &next_round.parts);
        if next_round.parts.iter().any(is_late) { Self::Keep } else { Self::Drop }
    }
}

impl RoundSerializer<'_> {
    /// The model's output in `round`, followed by the gateway's results for its calls.
    pub(super) fn serialize_hidden_round(
        &mut self,
        round: &Round,
        pending_search: PendingSearch,
    ) -> Result<Vec<String>> {
        let mut items = self.serialize_output(round, pending_search, None)?;
        let no_client_results = PendingTurn::default();
        items.extend(serialize_results(
            self.context,
            round,
            &no_client_results,
            None,
            self.loaded,
        )?);
        Ok(items)
    }

    /// The model's output in `round`, with `cache_control` on its last eligible block.
    pub(super) fn serialize_output(
        &mut self,
        round: &Round,
        pending_search: PendingSearch,
        cache_control: Option<&str>,
    ) -> Result<Vec<String>> {
        let parts: Vec<_> = round
            .parts
            .iter()
            .filter(|part| self.keeps_part(part, round, pending_search))
            .collect();
        let protocol = self.context.request.protocol;
        *self.has_pending_search =
            parts.iter().any(|part| protocol.is_pending_search(part, &round.parts));
        let items = self.context.request.protocol.serialize_turn(&parts, cache_control)?;
        let mut items = self.remove_revoked_tools(&items)?;
        if let Some(reason) = self.strip_reason {
            items = self.context.strip_reasoning(&items, reason)?;
        }
        self.record_loads(round);
        Ok(items)
    }

    fn keeps_part(&self, part: &Part, round: &Round, pending_search: PendingSearch) -> bool {
        let protocol = self.context.request.protocol;
        match part.kind {
            PartKind::Reasoning => self.strip_reason.is_none(),
            PartKind::HostedSearch if self.context.resolver.plan.style == Style::Hosted => {
                if protocol.is_pending_search(part, &round.parts) {
                    return round.slots.is_empty() || pending_search == PendingSearch::Keep;
                }
                *self.has_pending_search || !protocol.is_late_search_result(part, &round.parts)
            }
            _ => true,
        }
    }

    /// Removes the tools that the provider found or listed and that are no longer granted.
    fn remove_revoked_tools(&self, items: &[String]) -> Result<Vec<String>> {
        let HistoryContext { request, resolver } = self.context;
        let mut keeps = |reference| match reference {
            ToolReference::Definition(tool) if resolver.plan.style == Style::Hosted => resolver
                .resolve_name(tool.namespace(), &tool.wire_name)
                .is_some_and(|resolved| resolved.entry.granted.is_some()),
            other => resolver.keeps_reference(&other),
        };
        filter_map_items(items, |item| {
            if request.protocol.parse_item(item)?.has_tool_references {
                request.protocol.filter_item(item, &mut keeps)
            } else {
                Ok(Some(item.raw().to_owned()))
            }
        })
    }

    fn record_loads(&mut self, round: &Round) {
        let HistoryContext { request, resolver } = self.context;
        let plan = &resolver.plan;
        for name in &round.hosted_loads {
            self.loaded.add_by_name(plan, name, LoadMethod::Native);
        }
        // A call without a namespace is valid only if its tool is declared outside any namespace.
        if matches!(plan.style, Style::Hosted | Style::Native) && !request.spec.loads_by_name {
            for slot in round.slots.iter().filter(|slot| slot.call.namespace.is_empty()) {
                self.loaded.add_by_name(plan, &slot.call.name, LoadMethod::Declared);
            }
        }
    }
}
