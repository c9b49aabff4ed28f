//! Builds each request to the provider: filtered parameters, the plan's tool list, and the
//! history with its hidden rounds.

mod requirements;

use std::sync::Arc;

use super::context::RequestContext;
use super::history::{HistoryBuilder, HistoryContext};
use super::journal::JournalState;
use super::plan::planner::PlanRequest;
use super::plan::style::PlanInputs;
use super::plan::{self, injected_tools};
use super::record::{LoadMethod, RetryOverrides, Round, SyntheticResult};
use super::request::{ParsedRequest, ReplacedSections};
use super::tools::resolver::ToolResolver;
use crate::audit::Style;
use crate::json::{self, Object, Rope};
use crate::protocol::types::{
    RequestEdits, RoundSupport, Tool, ToolKind, ToolListEntry, ToolReference,
};
use crate::protocol::{HeaderListValue, StripReason};
use crate::settings::Capabilities;
use crate::{ErrorCode, Refusal};
pub(super) use requirements::check_stored_reply;
use requirements::{check_essential_tools, check_tool_choice, has_only_denied_choices};

/// Far more remote MCP servers than any provider accepts in one request.
const MAX_SERVERS: usize = 256;

pub(super) struct UpstreamRequestBuilder {
    pub(super) resolver: Arc<ToolResolver>,
    pub(super) history: HistoryBuilder,
    pub(super) capabilities: Capabilities,
    /// The deferred tools that `tool_choice` or a rejected call added to the tool list.
    pub(super) forced_tools: Vec<String>,
    /// The client's parameters, without references to denied tools.
    params_json: String,
    /// The provider's id for the response that the client continues, if the client has another.
    previous_response_id: Option<String>,
    uses_drop_block: bool,
    /// Why this turn's hidden rounds go upstream without their reasoning, if they do.
    hidden_round_strip_reason: Option<StripReason>,
}

/// One request to the provider.
pub(crate) struct UpstreamRequest {
    pub(crate) body: Rope,
    /// Whether `body` differs from the client's.
    pub(crate) is_modified: bool,
    pub(crate) added_header: Option<HeaderListValue>,
}

/// The inputs of one request that depend on the exchange's earlier rounds.
#[derive(Clone, Copy, Default)]
pub(super) struct RoundOptions<'a> {
    pub(super) position: RoundPosition,
    pub(super) requests_usage: bool,
    pub(super) earlier_rounds: &'a [String],
}

/// Whether more rounds can follow a request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum RoundPosition {
    #[default]
    BelowLimit,
    /// No more can, so tool use is disabled if the request and the API allow that.
    AtLimit,
}

impl UpstreamRequestBuilder {
    pub(super) fn new(
        context: &RequestContext,
        journal: &JournalState,
        overrides: RetryOverrides,
    ) -> Result<Self, Refusal> {
        let request = &context.request;
        let model = &request.options.model;
        let params = Object::parse(&request.params_json)?;
        let mut references = Vec::new();
        request.protocol.filter_params(&params, model, &mut |reference| {
            references.push(reference);
            true
        })?;
        let capabilities = context.caller.capabilities.unwrap_or_else(|| {
            Capabilities::for_model(&context.settings.values.models, request.endpoint.api, model)
        });
        let inputs = PlanInputs {
            api: request.endpoint.api,
            round_support: request.options.round_support,
            capabilities,
            may_search: request.spec.supports_tool_search && !overrides.tool_search_disabled,
            client_defers: shows_client_deferral(request, &references),
        };
        let resolver = build_resolver(context, journal, inputs, &references)?;

        let mut params_json = request.params_json.clone();
        if !references.iter().all(|reference| resolver.keeps_parsed_reference(reference)) {
            let mut keeps = |reference| resolver.keeps_reference(&reference);
            params_json = request.protocol.filter_params(&params, model, &mut keeps)?;
        }
        let history_context = HistoryContext { request, resolver: &resolver };
        let history = HistoryBuilder::new(history_context, journal, overrides)?;
        let previous_response_id = (journal.previous_response.as_ref())
            .and_then(|entry| entry.continuation.as_ref())
            .map(|continuation| continuation.response_id.clone())
            .filter(|id| {
                !id.is_empty() && Some(id) != request.options.previous_response_id.as_ref()
            });
        Ok(Self {
            resolver: Arc::new(resolver),
            history,
            capabilities,
            forced_tools: Vec::new(),
            params_json,
            previous_response_id,
            uses_drop_block: overrides.drop_block_enabled && capabilities.binds_reasoning,
            hidden_round_strip_reason: overrides.get_strip_reason(journal.turns.len()),
        })
    }

    /// Refuses a request whose purpose the removal of denied tools would change.
    pub(super) fn check_requirements(&self, request: &ParsedRequest) -> Result<(), Refusal> {
        check_tool_choice(&self.resolver, &request.options.tool_choice)?;
        check_essential_tools(&self.resolver)
    }

    /// Whether the tool list has a search tool that the server must implement.
    pub(super) fn offers_provider_search(&self) -> bool {
        let plan = &self.resolver.plan;
        match plan.style {
            Style::Hosted => plan.counts.deferred > self.history.loaded.declared.len(),
            style => style == Style::Native,
        }
    }

    /// Completes the client's part of the history. `script_result` is the result of the script
    /// that its last turn was waiting for, if that script finished.
    pub(super) fn complete_history(
        &mut self,
        request: &ParsedRequest,
        script_result: Option<&SyntheticResult>,
    ) -> Result<(), Refusal> {
        let context = HistoryContext { request, resolver: &self.resolver };
        self.history.close_pending_turn(context, script_result)?;
        self.declare_chosen_tools(request)
    }

    pub(super) fn append_hidden_round(
        &mut self,
        request: &ParsedRequest,
        round: &Round,
    ) -> json::Result<()> {
        let context = HistoryContext { request, resolver: &self.resolver };
        self.history.append_hidden_round(context, round, self.hidden_round_strip_reason)
    }

    pub(super) fn build_request(
        &mut self,
        request: &ParsedRequest,
        round: RoundOptions<'_>,
    ) -> Result<UpstreamRequest, Refusal> {
        let history = self.history.build_array();
        let resolver = &*self.resolver;
        let mut tools =
            resolver.plan.get_tool_list(&self.history.loaded.declared, &resolver.cache)?;
        let mut removes_tools = false;
        if !resolver.has_tools() {
            let is_emptied = tools.is_some();
            let has_calls = history.is_some()
                || request.history.iter_items().any(|(_, entry)| !entry.calls.is_empty());
            if request.spec.requires_tool_for_history
                && has_calls
                && (is_emptied || history.is_some())
            {
                tools = Some(serialize_placeholder_list(request)?);
            } else {
                removes_tools = resolver.out_of_band_tools.count_denials() > 0;
            }
        }
        if tools.take_if(|list| list.len() == "[]".len()).is_some() {
            removes_tools = true;
        }

        let tool_choice = &request.options.tool_choice;
        let can_disable_tools =
            request.spec.can_disable_tools && !tool_choice.is_required && resolver.has_tools();
        let edits = RequestEdits {
            remove_tools: removes_tools,
            requests_usage: round.requests_usage,
            earlier_rounds: round.earlier_rounds,
            disable_tools: has_only_denied_choices(resolver, tool_choice)
                || (round.position == RoundPosition::AtLimit && can_disable_tools),
            previous_response_id: self.previous_response_id.as_deref(),
            buffers_calls: resolver.plan.style != Style::Eager || resolver.access.is_restrictive(),
        };
        let protocol = request.protocol;
        let mut params_json = protocol.edit_params(&Object::parse(&self.params_json)?, &edits)?;
        let mut added_header = None;
        if self.uses_drop_block {
            let params = Object::parse(&params_json)?;
            let edited = protocol.enable_drop_block(&params, &request.endpoint)?;
            drop(params);
            if let Some(edited) = edited {
                params_json = edited.json;
                added_header = edited.added_header;
            }
        }

        if tools.is_none() && history.is_none() && params_json == request.params_json {
            return Ok(UpstreamRequest::unmodified(request));
        }
        if request.options.round_support == RoundSupport::Signed {
            let message = "the gateway must change this request to enforce its policy, which would \
                           break the client's AWS signature; send a bearer token, or have the \
                           gateway sign instead";
            return Err(Refusal::new(ErrorCode::SignedRequest, message));
        }
        let sections = ReplacedSections { tools, history };
        let body = request.assemble_body(&params_json, sections)?;
        Ok(UpstreamRequest { body, is_modified: true, added_header })
    }

    /// Declares the deferred tool `name`, a call to which the provider rejected. Returns `false` if
    /// the tool is not available to the model or is already declared.
    pub(super) fn declare_rejected_tool(&mut self, name: &str) -> bool {
        let resolver = &*self.resolver;
        let Some(tool) = resolver.resolve_name("", name) else {
            return false;
        };
        let name = tool.entry.tool.name();
        let is_declared = resolver.plan.style != Style::Code
            && resolver.get_usable(tool).is_some()
            && tool.index.is_some_and(|index| {
                resolver.plan.is_deferred(index)
                    && self.history.loaded.add_by_index(&resolver.plan, index, LoadMethod::Declared)
            });
        if is_declared {
            self.forced_tools.push(name.to_owned());
        }
        is_declared
    }

    /// Declares the deferred tools that `tool_choice` names, since it can name only declared ones.
    fn declare_chosen_tools(&mut self, request: &ParsedRequest) -> Result<(), Refusal> {
        let plan = &*self.resolver.plan;
        let chosen_tools: Vec<_> = (request.options.tool_choice.allowed_names.iter().flatten())
            .filter_map(|name| self.resolver.resolve_name("", name))
            .filter_map(|tool| Some((tool.index?, tool.entry.tool.name())))
            .filter(|(index, _)| plan.is_deferred(*index))
            .collect();
        if chosen_tools.len() > plan.remaining_tool_capacity {
            let sent_count = plan.counts.sent + plan.injected.iter().count();
            return Err(plan::refuse_too_many_tools(
                sent_count + chosen_tools.len(),
                sent_count + plan.remaining_tool_capacity,
                request.endpoint.api,
            ));
        }
        // Two passes: at the provider's cap, declaring one tool can evict another chosen tool.
        for &(index, name) in chosen_tools.iter().chain(&chosen_tools) {
            if self.history.loaded.add_by_index(plan, index, LoadMethod::Declared) {
                self.forced_tools.push(name.to_owned());
            }
        }
        Ok(())
    }
}

impl UpstreamRequest {
    pub(super) fn unmodified(request: &ParsedRequest) -> Self {
        Self { body: request.original_body.clone().into(), is_modified: false, added_header: None }
    }
}

/// Authorizes every tool of the request. `param_references` are the tools in its parameters.
fn build_resolver(
    context: &RequestContext,
    journal: &JournalState,
    inputs: PlanInputs,
    param_references: &[ToolReference],
) -> Result<ToolResolver, Refusal> {
    let request = &context.request;
    let access = &context.caller.access;
    let servers = collect_servers(param_references)?;
    let planner = &context.engine.planner;
    let plan_request = PlanRequest {
        settings: &context.settings,
        access,
        request,
        inputs,
        servers: &servers,
        tool_groups: context.caller.tool_groups.as_ref(),
        encoded_settings: journal.get_encoded_settings(),
    };
    let plan = planner.get_plan(&plan_request)?;
    if request.options.uses_thread && (plan.style != Style::Eager || access.is_restrictive()) {
        let message =
            "this gateway needs the whole conversation in each request; send it without `thread`";
        return Err(Refusal::new(ErrorCode::ThreadUnsupportedRequest, message));
    }
    ToolResolver::new(plan, &plan_request, param_references, Arc::clone(planner.get_cache()))
}

/// The remote MCP servers among `references`.
fn collect_servers(references: &[ToolReference]) -> Result<Vec<Arc<Tool>>, Refusal> {
    let servers: Vec<_> = references
        .iter()
        .filter_map(|reference| match reference {
            ToolReference::Definition(tool) if tool.kind == ToolKind::Server => {
                Some(Arc::clone(tool))
            }
            _ => None,
        })
        .collect();
    if servers.len() > MAX_SERVERS {
        let message =
            format!("the request names more than {MAX_SERVERS} remote servers; send fewer");
        return Err(Refusal::new(ErrorCode::LimitExceeded, message));
    }
    Ok(servers)
}

/// Whether the parameters or the history show that the client defers tools by itself.
fn shows_client_deferral(request: &ParsedRequest, param_references: &[ToolReference]) -> bool {
    let in_history = request.history.iter_items().flat_map(|(_, entry)| &entry.tool_references);
    param_references.iter().chain(in_history).any(|reference| match reference {
        ToolReference::Definition(tool) => tool.shows_deferral(),
        other => matches!(other, ToolReference::ClientDeferral),
    })
}

/// A tool list for an API that rejects a history with calls unless some tool is declared.
fn serialize_placeholder_list(request: &ParsedRequest) -> json::Result<Rope> {
    let placeholder = injected_tools::build_placeholder_tool();
    let entry = (ToolListEntry::Injected(&placeholder), None);
    request.protocol.serialize_tool_list(&[entry]).map(Rope::from)
}
