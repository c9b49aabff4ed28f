//! Builds a plan from an authorized catalog.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::catalog::{Catalog, CatalogEntry};
use super::grouping::Grouping;
use super::injected_tools::{InjectedTools, InjectedToolsBuilder};
use super::namespaces::NamespaceBuilder;
use super::placement::{Placement, PlacementReason, PlacementRules};
use super::prompt::PromptVersion;
use super::shared_tools::SharedTools;
use super::style::{PlanInputs, get_supported_mode};
use super::tool_plan::ToolPlan;
use crate::access::ExecutionClass;
use crate::audit::{Bypass, Style, ToolCounts};
use crate::digest::{Digest, hash_parts};
use crate::engine::record::ConversationSettings;
use crate::protocol::get_protocol;
use crate::protocol::types::{Namespace, ProtocolSpec, Tool, ToolKind};
use crate::settings::{Api, Limits, Mode, Threshold};
use crate::{ErrorCode, Refusal};

/// Whether the conversation has earlier turns with stored settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ConversationState {
    New,
    /// The conversation stays on the side of the threshold on which it started.
    Resumed,
}

/// The inputs of a [`ToolPlan`].
pub(super) struct PlanBuilder<'a> {
    pub(super) key: Digest,
    pub(super) shared_tools: Arc<SharedTools>,
    pub(super) catalog: Catalog,
    pub(super) catalog_digest: Digest,
    pub(super) grouping: Grouping,
    pub(super) conversation: ConversationSettings,
    pub(super) state: ConversationState,
    pub(super) inputs: PlanInputs,
    pub(super) limits: &'a Limits,
}

impl PlanBuilder<'_> {
    pub(super) fn build(mut self) -> Result<ToolPlan, Refusal> {
        let mut placements = self.classify_tools();
        self.conversation.is_over_threshold = self.is_over_threshold(&placements);
        self.mark_deferral_candidates(&mut placements);

        let selection = self.select_style(&placements);
        let style = selection.unwrap_or(Style::Eager);
        self.apply_style(style, &mut placements);

        let injected = self.build_injected_tools(style, &placements);
        if let Some(text) = injected.get_listing_text() {
            self.conversation.description.clone_from(text);
        }
        let counts = self.count_tools(&placements, &injected);
        let mut plan = ToolPlan {
            remaining_tool_capacity: self.get_remaining_capacity(&counts, &injected)?,
            has_open_ended_tools: self.has_open_ended_tools(),
            namespaces: self.assign_namespaces(style, &placements),
            index_key: self.compute_index_key(),
            key: self.key,
            shared_tools: self.shared_tools,
            encoded_settings: self.conversation.encode(),
            conversation_settings: self.conversation,
            catalog: self.catalog,
            grouping: self.grouping,
            placements,
            style,
            bypass: selection.err(),
            injected,
            counts,
            api: self.inputs.api,
            base_tool_list: None,
            charged_plan_count: AtomicUsize::new(0),
        };
        if style != Style::Eager || counts.denied > 0 || plan.catalog.has_duplicates() {
            let tool_list = plan.serialize_tool_list(&[])?;
            plan.base_tool_list = Some(plan.shared_tools.text_pool.deduplicate_text(tool_list));
        }
        Ok(plan)
    }

    fn compute_index_key(&self) -> Digest {
        let entries = self.catalog.iter();
        let grant_flags: Vec<u8> = entries.map(|entry| u8::from(entry.granted.is_some())).collect();
        hash_parts([&self.catalog_digest[..], &grant_flags])
    }

    fn classify_tools(&self) -> Vec<Placement> {
        let rules =
            PlacementRules::new(&self.conversation.deferral, &self.grouping, self.get_version());
        let classify = |entry: CatalogEntry<'_>| match entry.granted {
            Some(tool) => rules.classify_tool(tool),
            // A denied tool is neither counted nor deferred.
            None => PlacementReason::Builtin,
        };
        self.catalog.iter().map(classify).map(Placement::new).collect()
    }

    fn is_over_threshold(&self, placements: &[Placement]) -> bool {
        let settings = &self.conversation.deferral;
        if get_supported_mode(settings) == Mode::Code
            || self.catalog.iter_granted().count() > self.get_max_tools()
        {
            return true;
        }
        if self.state == ConversationState::Resumed {
            return self.conversation.is_over_threshold;
        }
        let threshold = match settings.threshold {
            Threshold::Count(count) => count.get(),
            Threshold::SearchLimit => settings.search_limit.get(),
        };
        placements.iter().filter(|placement| is_counted(placement)).count() > threshold
    }

    fn mark_deferral_candidates(&self, placements: &mut [Placement]) {
        for placement in placements {
            placement.deferred = placement.reason == PlacementReason::OnDemand
                || (is_counted(placement) && self.conversation.is_over_threshold);
        }
    }

    fn select_style(&self, placements: &[Placement]) -> Result<Style, Bypass> {
        let settings = &self.conversation.deferral;
        let has_candidates = placements.iter().any(|placement| placement.deferred);
        let always_offers_search =
            settings.threshold == Threshold::SearchLimit && placements.iter().any(is_counted);
        if get_supported_mode(settings) == Mode::Eager || !(has_candidates || always_offers_search)
        {
            return Ok(Style::Eager);
        }
        let mut inputs = self.inputs;
        inputs.client_defers |= self.catalog.iter().any(|entry| entry.tool.shows_deferral());
        let namespace_bytes = self
            .get_namespace_builder()
            .map_or(0, |builder| builder.measure_descriptions(placements));
        match inputs.select_style(settings, namespace_bytes) {
            Ok(Style::Hosted) | Err(_) if !has_candidates => Ok(Style::Eager),
            selection => selection,
        }
    }

    /// Keeps only the candidates that `style` can load.
    fn apply_style(&self, style: Style, placements: &mut [Placement]) {
        for (placement, entry) in placements.iter_mut().zip(self.catalog.iter()) {
            if style == Style::Eager {
                placement.deferred = false;
            } else if placement.deferred && !self.can_load(style, entry.tool) {
                *placement = Placement::new(PlacementReason::Fixed);
            }
        }
    }

    fn assign_namespaces(
        &self,
        style: Style,
        placements: &[Placement],
    ) -> Vec<Option<Arc<Namespace>>> {
        match self.get_namespace_builder() {
            Some(builder) if style == Style::Hosted => builder.assign_namespaces(placements),
            _ => Vec::new(),
        }
    }

    fn can_load(&self, style: Style, tool: &Tool) -> bool {
        match style {
            Style::Code => tool.kind == ToolKind::Function,
            // An unwrappable tool would have to be declared, which invalidates bound reasoning.
            Style::Inline if self.inputs.capabilities.binds_reasoning => match self.get_version() {
                PromptVersion::V1 => tool.kind == ToolKind::Function && !tool.is_strict,
                PromptVersion::V2 => tool.is_wrappable(),
            },
            _ => true,
        }
    }

    /// Returns `None` on an API on which hosted search needs no namespaces.
    fn get_namespace_builder(&self) -> Option<NamespaceBuilder<'_>> {
        let spec = self.get_spec();
        (spec.supports_tool_search && !spec.loads_by_name).then(|| NamespaceBuilder {
            catalog: &self.catalog,
            grouping: &self.grouping,
            version: self.get_version(),
        })
    }

    fn build_injected_tools(&self, style: Style, placements: &[Placement]) -> InjectedTools {
        let builder = InjectedToolsBuilder {
            spec: &self.get_spec(),
            catalog: &self.catalog,
            grouping: &self.grouping,
            placements,
            conversation: &self.conversation,
        };
        builder.build(style)
    }

    fn count_tools(&self, placements: &[Placement], injected: &InjectedTools) -> ToolCounts {
        let mut counts =
            ToolCounts { added_bytes: injected.count_bytes(), ..ToolCounts::default() };
        for (entry, placement) in self.catalog.iter().zip(placements) {
            if entry.granted.is_none() {
                counts.denied += 1;
            } else if placement.deferred {
                counts.deferred += 1;
                counts.deferred_bytes += entry.tool.raw.len();
            } else {
                counts.sent += 1;
            }
        }
        counts
    }

    fn get_remaining_capacity(
        &self,
        counts: &ToolCounts,
        injected: &InjectedTools,
    ) -> Result<usize, Refusal> {
        let tool_count = counts.sent + injected.iter().count();
        let max_tools = self.get_max_tools();
        max_tools
            .checked_sub(tool_count)
            .ok_or_else(|| refuse_too_many_tools(tool_count, max_tools, self.inputs.api))
    }

    fn has_open_ended_tools(&self) -> bool {
        self.catalog.iter_granted().any(|(_, tool)| {
            tool.kind == ToolKind::OpenEnded || tool.identity.class == ExecutionClass::Unknown
        })
    }

    fn get_max_tools(&self) -> usize {
        self.get_spec().tool_limit.map_or(usize::MAX, |limit| (limit.get_value)(self.limits))
    }

    fn get_spec(&self) -> ProtocolSpec {
        get_protocol(self.inputs.api).spec()
    }

    fn get_version(&self) -> PromptVersion {
        PromptVersion::from_settings(&self.conversation)
    }
}

fn is_counted(placement: &Placement) -> bool {
    placement.reason == PlacementReason::Counted
}

pub(crate) fn refuse_too_many_tools(tool_count: usize, max_tools: usize, api: Api) -> Refusal {
    let field_name = get_protocol(api).spec().tool_limit.map_or("tools", |limit| limit.field_name);
    let message = format!(
        "the upstream request would have {tool_count} tools, and this API accepts at most \
         {max_tools}; send fewer, let the gateway defer them, or raise `limits.{field_name}` if \
         your server accepts more"
    );
    Refusal::new(ErrorCode::TooManyTools, message)
}
