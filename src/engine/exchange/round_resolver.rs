//! Resolves the parts of a round in order, and pauses while a call's decision is pending.

use std::collections::VecDeque;
use std::sync::Arc;

use super::action::{ApprovalDenial, Thread};
use super::audit::{AuditRecorder, CallStatus};
use super::turn::Turn;
use crate::access::Granted;
use crate::audit::Style;
use crate::engine::calls::tool_search::{ToolLoader, ToolSearchHandler};
use crate::engine::calls::{
    CallAction, CallBudget, CallDecision, CallResolver, Resolution, find_missing_namespace,
};
use crate::engine::context::RequestContext;
use crate::engine::record::{CallSlot, LoadMethod, ResultSource, SyntheticResult};
use crate::engine::reply::{Boundary, Enforcement, ReplyEncoder, RoundPart};
use crate::engine::tools::loaded_tools::LoadedTools;
use crate::engine::upstream_request::UpstreamRequestBuilder;
use crate::escape::quote_escaped;
use crate::json::{self, Object};
use crate::protocol::types::{Call, CallKind, Part, PartKind, ToolReference};
use crate::{ErrorCode, Refusal};

/// The state of one round's resolution.
#[derive(Default)]
pub(super) struct RoundResolver {
    queue: VecDeque<RoundPart>,
    budget: CallBudget,
    /// No part of the round follows those in `queue`.
    has_last_parts: bool,
    /// The call whose approval by the host's authorizer is pending.
    unapproved_call: Option<UnapprovedCall>,
    /// The loaded tools including this round's loads, which the model has not seen yet.
    next_loaded: Option<LoadedTools>,
    /// The model called the provider's search as an ordinary tool, so the server did not run it.
    has_unexecuted_hosted_search: bool,
}

/// The parts of the exchange that resolving a round reads and writes.
pub(super) struct RoundContext<'a> {
    pub(super) context: &'a RequestContext,
    pub(super) enforcement: Enforcement,
    pub(super) builder: &'a mut UpstreamRequestBuilder,
    pub(super) turn: &'a mut Turn,
    pub(super) encoder: &'a mut ReplyEncoder,
    pub(super) audit: &'a mut AuditRecorder,
}

pub(super) enum ResolveStatus {
    Complete,
    /// The host's authorizer must approve these calls.
    NeedsApproval(Vec<CallDecision>),
    /// The next call is too expensive to resolve on an async worker.
    NeedsBlockingThread,
}

/// A call as the provider made it.
struct ModelCall {
    call: Call,
    round_part: RoundPart,
}

struct UnapprovedCall {
    model_call: ModelCall,
    granted: Granted<Call>,
    decisions: Vec<CallDecision>,
}

impl RoundResolver {
    pub(super) fn push_parts(&mut self, parts: Vec<RoundPart>, boundary: Boundary) {
        self.queue.extend(parts);
        self.has_last_parts = boundary == Boundary::EndOfRound;
    }

    pub(super) fn has_unexecuted_hosted_search(&self) -> bool {
        self.has_unexecuted_hosted_search
    }

    /// Resolves queued parts until none is left or one must wait.
    pub(super) fn resolve_parts(
        &mut self,
        round: &mut RoundContext<'_>,
        thread: Thread,
    ) -> Result<ResolveStatus, Refusal> {
        while let Some(mut round_part) = self.queue.pop_front() {
            if thread == Thread::AsyncWorker
                && let Some(call) = &round_part.part.call
                && !self.budget.try_charge(
                    call,
                    &round.builder.resolver,
                    &round.context.engine.planner,
                )
            {
                self.queue.push_front(round_part);
                return Ok(ResolveStatus::NeedsBlockingThread);
            }
            match round_part.part.call.take() {
                Some(call) => self.resolve_call(round, ModelCall { call, round_part })?,
                None => round.add_content(round_part).map_err(Refusal::bad_reply)?,
            }
            if let Some(unapproved) = &self.unapproved_call {
                return Ok(ResolveStatus::NeedsApproval(unapproved.decisions.clone()));
            }
        }
        Ok(ResolveStatus::Complete)
    }

    /// Releases or answers the call that was waiting for the authorizer.
    pub(super) fn handle_approval(
        &mut self,
        round: &mut RoundContext<'_>,
        denial: Option<ApprovalDenial>,
    ) -> Result<(), Refusal> {
        let Some(UnapprovedCall { model_call, granted, decisions }) = self.unapproved_call.take()
        else {
            return Ok(());
        };
        let Some(denial) = denial else {
            return round.release_call(model_call, granted, decisions);
        };
        let result = describe_approval_denial(&decisions, &denial);
        round.audit.record_approval_denial(decisions, &denial);
        round.answer_call(model_call, result)
    }

    /// Whether the call being resolved is the only one of its turn.
    fn is_only_call(&self, round: &RoundContext<'_>) -> bool {
        self.has_last_parts
            && round.turn.hidden_rounds.is_empty()
            && round.turn.current_round.slots.is_empty()
            && self.queue.iter().all(|queued| queued.part.call.is_none())
    }

    fn resolve_call(
        &mut self,
        round: &mut RoundContext<'_>,
        mut model_call: ModelCall,
    ) -> Result<(), Refusal> {
        let can_answer = round.can_answer(&model_call.call);
        if can_answer {
            round.add_missing_namespace(&mut model_call)?;
            if model_call.call.id.is_empty()
                && !(self.is_only_call(round) && round.is_plain_call(&model_call.call))
            {
                round.add_missing_id(&mut model_call)?;
            }
            self.has_unexecuted_hosted_search |= round.is_hosted_search_call(&model_call.call);
        }
        let invalidated_bytes = round.count_invalidated_bytes();
        let context = round.context;
        let builder = &*round.builder;
        let loader = ToolLoader {
            resolver: &builder.resolver,
            loaded: self.next_loaded.get_or_insert_with(|| builder.history.loaded.clone()),
            history: &mut round.turn.searches,
            invalidated_bytes,
            loads_by_name: context.request.spec.loads_by_name,
        };
        let search = ToolSearchHandler {
            planner: &context.engine.planner,
            loader,
            limits: context.limits(),
        };
        let mut call_resolver =
            CallResolver { search, shown_tools: &builder.history.loaded, can_answer };
        let Resolution { action, decisions } = call_resolver.resolve_call(&model_call.call);

        if round.enforcement == Enforcement::Observe {
            round.audit.record_calls(decisions, CallStatus::Observed);
            round.observe_call(model_call);
            return Ok(());
        }
        match action {
            CallAction::Release(granted) if context.caller.access.has_authorizer() => {
                self.unapproved_call = Some(UnapprovedCall { model_call, granted, decisions });
                Ok(())
            }
            CallAction::Release(granted) => round.release_call(model_call, granted, decisions),
            CallAction::Answer(result) => {
                round.audit.record_calls(decisions, CallStatus::Withheld);
                round.answer_call(model_call, result)
            }
            CallAction::Search { result, has_matches } => {
                round.audit.record_search();
                if !has_matches {
                    round.audit.record_empty_search(Some(&model_call.call.arguments));
                }
                round.answer_call(model_call, result)
            }
            CallAction::RunScript(code) => {
                round.turn.is_modified = true;
                round.record_call(model_call, ResultSource::Script(code));
                Ok(())
            }
        }
    }
}

impl RoundContext<'_> {
    /// The size of the cached prompt that declaring another tool would invalidate.
    fn count_invalidated_bytes(&self) -> usize {
        let request = &self.context.request;
        let mut byte_count = self.builder.history.byte_count()
            + request.raw_sections.system.as_ref().map_or(0, |system| system.len());
        if request.spec.caches_at_markers {
            byte_count += self.builder.resolver.plan.count_tool_list_bytes();
        }
        byte_count
    }

    /// Whether the gateway can give `call` a result and ask the model again.
    fn can_answer(&self, call: &Call) -> bool {
        self.enforcement == Enforcement::Enforce
            && self.context.allows_hidden_rounds()
            && !call.is_unanswerable
    }

    fn is_hosted_search_call(&self, call: &Call) -> bool {
        let prefix = self.context.request.spec.hosted_search_prefix;
        self.builder.resolver.plan.style == Style::Hosted
            && prefix.is_some_and(|prefix| call.name.starts_with(prefix))
    }

    /// Whether releasing `call` leaves the turn exactly as the provider sent it.
    fn is_plain_call(&self, call: &Call) -> bool {
        if self.turn.is_modified || self.builder.resolver.plan.style == Style::Hosted {
            return false;
        }
        self.builder.resolver.resolve_name(&call.namespace, &call.name).is_some_and(|resolved| {
            let tool = &resolved.entry.tool;
            tool.wire_name == call.name && tool.identity.script_runtime.is_none()
        })
    }

    /// Gives a call without an id a random one. The journal needs it to pair the call with its
    /// result, so only a turn that is not modified can do without.
    fn add_missing_id(&mut self, model_call: &mut ModelCall) -> Result<(), Refusal> {
        let call = &mut model_call.call;
        let is_required =
            call.kind == CallKind::Function && !self.context.request.spec.has_optional_call_ids;
        if !call.id.is_empty() || !is_required {
            return Ok(());
        }
        call.id = self.turn.generate_call_id();
        self.update_part(model_call)
    }

    /// Adds the namespace without which the provider would reject the call in a history.
    fn add_missing_namespace(&mut self, model_call: &mut ModelCall) -> Result<(), Refusal> {
        let Some(namespace) = find_missing_namespace(
            &model_call.call,
            &self.builder.resolver,
            &self.builder.history.loaded,
            &self.context.request.spec,
        ) else {
            return Ok(());
        };
        model_call.call.namespace = namespace;
        self.update_part(model_call)
    }

    /// Serializes the edited call of `model_call` into its part.
    fn update_part(&mut self, model_call: &mut ModelCall) -> Result<(), Refusal> {
        let part = &mut model_call.round_part.part;
        part.raw = self.serialize_call(&model_call.call, part)?;
        self.turn.is_modified = true;
        Ok(())
    }

    fn release_call(
        &mut self,
        model_call: ModelCall,
        granted: Granted<Call>,
        decisions: Vec<CallDecision>,
    ) -> Result<(), Refusal> {
        let mut part = model_call.round_part.part.clone();
        if *granted != model_call.call {
            part.raw = self.serialize_call(&granted, &part)?;
            self.turn.is_modified = true;
        }
        self.record_implicit_load(&granted);
        let source = ResultSource::Client(granted.name.clone());
        self.audit.record_calls(decisions, CallStatus::Authorized);
        self.encoder
            .add_call(granted, RoundPart { part, block_index: model_call.round_part.block_index });
        self.record_call(model_call, source);
        Ok(())
    }

    /// Under hosted search, a call is released without a load if it fits its schema. Recording it
    /// as loaded keeps later requests from declaring the tool, which would change the tool list.
    fn record_implicit_load(&mut self, call: &Call) {
        let resolver = &self.builder.resolver;
        if resolver.plan.style == Style::Hosted
            && let Some(tool) = resolver.resolve_name(&call.namespace, &call.name)
            && let Some(index) = tool.index.filter(|index| resolver.plan.is_deferred(*index))
            && self.builder.history.loaded.get_method(index).is_none()
        {
            self.turn.current_round.hosted_loads.push(tool.entry.tool.name().to_owned());
            self.turn.is_modified = true;
        }
    }

    /// Withholds the call from the client, and records `result` for the model. Fails with
    /// [`ErrorCode::ToolDenied`] if the gateway cannot answer the call.
    fn answer_call(
        &mut self,
        mut model_call: ModelCall,
        result: SyntheticResult,
    ) -> Result<(), Refusal> {
        if !self.can_answer(&model_call.call) {
            return Err(Refusal::new(ErrorCode::ToolDenied, result.text));
        }
        self.add_missing_id(&mut model_call)?;
        let call = &model_call.call;
        // Some servers reject a history with arguments that are not JSON.
        if call.kind == CallKind::Function && json::parse_value(&call.arguments).is_err() {
            let part = &mut model_call.round_part.part;
            part.raw =
                self.serialize_call(&Call { arguments: "{}".into(), ..call.clone() }, part)?;
        }
        self.audit.record_loads(&result);
        self.turn.is_modified = true;
        self.record_call(model_call, ResultSource::Gateway(result));
        Ok(())
    }

    fn observe_call(&mut self, model_call: ModelCall) {
        let RoundPart { part, block_index } = &model_call.round_part;
        self.encoder.add_part(RoundPart { part: part.clone(), block_index: *block_index });
        let source = ResultSource::Client(model_call.call.name.clone());
        self.record_call(model_call, source);
    }

    fn record_call(&mut self, model_call: ModelCall, source: ResultSource) {
        let round = &mut self.turn.current_round;
        round.parts.push(model_call.round_part.part);
        round.slots.push(CallSlot { call: model_call.call, source });
    }

    /// Adds a part that is not a call.
    fn add_content(&mut self, round_part: RoundPart) -> json::Result<()> {
        let is_gateway_search = round_part.part.kind == PartKind::HostedSearch
            && self.builder.resolver.plan.style == Style::Hosted
            && self.enforcement == Enforcement::Enforce;
        if is_gateway_search {
            self.record_hosted_search(&round_part.part)?;
            self.turn.current_round.parts.push(round_part.part);
        } else {
            self.turn.current_round.parts.push(round_part.part.clone());
            self.encoder.add_part(round_part);
        }
        Ok(())
    }

    /// Records the tools that `part`, a call to the provider's search or its result, loads.
    fn record_hosted_search(&mut self, part: &Part) -> json::Result<()> {
        self.turn.is_modified = true;
        let protocol = self.context.request.protocol;
        let resolver = Arc::clone(&self.builder.resolver);
        for item in protocol.serialize_turn(&[part], None)? {
            let item = Object::parse(&item)?;
            // Only a search's result can refer to tools.
            if !protocol.parse_item(&item)?.has_tool_references {
                continue;
            }
            let mut names = Vec::new();
            protocol.filter_item(&item, &mut |reference| {
                let (namespace, name) = match &reference {
                    ToolReference::Definition(tool) => (tool.namespace(), &tool.wire_name),
                    ToolReference::Name(name) => ("", name),
                    _ => return true,
                };
                let tool = resolver.resolve_name(namespace, name);
                names.push(tool.map_or(name.as_str(), |tool| tool.entry.tool.name()).to_owned());
                true
            })?;
            for name in &names {
                self.builder.history.loaded.add_by_name(&resolver.plan, name, LoadMethod::Native);
            }
            self.audit.record_search();
            if names.is_empty() {
                self.audit.record_empty_search(None);
            }
            self.audit.record_hosted_loads(&names);
            self.turn.current_round.hosted_loads.extend(names);
        }
        Ok(())
    }

    /// Serializes `call` in place of `original`, whose other members it keeps.
    fn serialize_call(&self, call: &Call, original: &Part) -> Result<String, Refusal> {
        self.context
            .request
            .protocol
            .serialize_call(call, Some(&original.raw))
            .map_err(Refusal::bad_reply)
    }
}

/// The result that tells the model of the authorizer's `denial` of one of `decisions`.
pub(super) fn describe_approval_denial(
    decisions: &[CallDecision],
    denial: &ApprovalDenial,
) -> SyntheticResult {
    let tool =
        quote_escaped(decisions.get(denial.call_index).map_or("", |decision| &decision.tool));
    SyntheticResult::error(format!("{tool} was not run: {}", denial.message))
}
