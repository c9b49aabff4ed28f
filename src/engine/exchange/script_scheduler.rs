//! Runs the scripts of a turn one after another, and releases the calls of at most one of them.

use std::sync::Arc;

use super::action::ApprovalDenial;
use super::audit::CallStatus;
use super::round_resolver::{RoundContext, describe_approval_denial};
use super::turn::{generate_hex_digits, generate_script_call_id, is_script_call_id};
use crate::access::Granted;
use crate::engine::calls::CallDecision;
use crate::engine::code_mode::{RequestedCall, ScriptJob, ScriptOutcome, ScriptResult};
use crate::engine::record::{CallSlot, ResultSource, Round, ScriptCall, SyntheticResult};
use crate::engine::reply::RoundPart;
use crate::engine::request::ParsedRequest;
use crate::engine::upstream_request::UpstreamRequestBuilder;
use crate::json::{self, Object};
use crate::protocol::format_call_id;
use crate::protocol::types::{BlockContent, Call, Part, PartKind, StopReason};
use crate::{ErrorCode, Refusal};

#[derive(Default)]
pub(super) struct ScriptScheduler {
    /// The index of the slot whose script ran last, or `None` before the round's first script.
    slot_index: Option<usize>,
    /// The calls of the script that is waiting for the client, and their verdicts.
    calls: Vec<Granted<Call>>,
    decisions: Vec<CallDecision>,
}

/// The state of the script that ran last.
pub(super) enum ScriptStatus {
    /// It has a result.
    Finished,
    /// The host's authorizer must approve these calls.
    NeedsApproval(Vec<CallDecision>),
    /// Its calls are ready for [`ScriptScheduler::release_calls`].
    WaitingForClient,
}

impl ScriptScheduler {
    /// Whether the script that ran last belongs to the client's history, and not to a new round.
    pub(super) fn is_resuming(&self) -> bool {
        self.slot_index.is_none()
    }

    /// The job for the current round's next script.
    pub(super) fn next_job(&mut self, round: &mut RoundContext<'_>) -> Option<ScriptJob> {
        let start_index = self.slot_index.map_or(0, |index| index + 1);
        let is_interrupted = round.turn.response.stop_reason == StopReason::Interrupted;
        for (index, slot) in round.turn.current_round.slots.iter_mut().enumerate().skip(start_index)
        {
            let ResultSource::Script(code) = &slot.source else {
                continue;
            };
            if is_interrupted {
                let message = "The script did not run, because the reply was cut short.";
                slot.source = ResultSource::Gateway(SyntheticResult::error(message));
                continue;
            }
            self.slot_index = Some(index);
            let resolver = Arc::clone(&round.builder.resolver);
            return Some(ScriptJob::new(code.clone(), resolver, *round.context.limits()));
        }
        None
    }

    pub(super) fn handle_result(
        &mut self,
        round: &mut RoundContext<'_>,
        result: ScriptResult,
    ) -> Result<ScriptStatus, Refusal> {
        round.audit.record_calls(result.denials, CallStatus::Withheld);
        let requested_calls = match result.outcome {
            ScriptOutcome::Finished(result) => return Ok(self.finish_script(round, result)),
            ScriptOutcome::PendingCalls(_) if !self.calls.is_empty() => {
                let message = "None of this script's calls ran, since another script is making calls. Send it again.";
                return Ok(self.finish_script(round, SyntheticResult::error(message)));
            }
            ScriptOutcome::PendingCalls(calls) => calls,
        };
        for call in requested_calls {
            self.authorize_call(round, call)?;
        }
        if round.context.caller.access.has_authorizer() {
            return Ok(ScriptStatus::NeedsApproval(self.decisions.clone()));
        }
        Ok(ScriptStatus::WaitingForClient)
    }

    /// A denial by the authorizer ends the script, and none of its pending calls is released.
    pub(super) fn handle_approval(
        &mut self,
        round: &mut RoundContext<'_>,
        denial: Option<ApprovalDenial>,
    ) -> ScriptStatus {
        let Some(denial) = denial else {
            return ScriptStatus::WaitingForClient;
        };
        let cause = describe_approval_denial(&self.decisions, &denial).text;
        round.audit.record_approval_denial(std::mem::take(&mut self.decisions), &denial);
        self.calls.clear();
        let message =
            format!("The script was stopped at this step; its earlier steps ran. {cause}");
        self.finish_script(round, SyntheticResult::error(message))
    }

    /// Adds the calls of the script that is waiting for the client to the client's reply.
    pub(super) fn release_calls(&mut self, round: &mut RoundContext<'_>) -> Result<(), Refusal> {
        for (call, decision) in self.calls.drain(..).zip(&self.decisions) {
            round.turn.script_calls.push(ScriptCall {
                id: call.id.clone(),
                name: decision.tool.clone(),
                wire_name: call.name.clone(),
                arguments: call.arguments.clone(),
            });
            let part = Part::new(
                round.context.request.protocol.serialize_call(&call, None)?,
                PartKind::Call,
            );
            round.encoder.add_call(call, RoundPart { part, block_index: None });
            round.turn.is_modified = true;
        }
        round.audit.record_calls(std::mem::take(&mut self.decisions), CallStatus::Authorized);
        Ok(())
    }

    /// Authorizes a call outside the sandbox, whose own check is not trusted.
    fn authorize_call(
        &mut self,
        round: &mut RoundContext<'_>,
        requested: RequestedCall,
    ) -> Result<(), Refusal> {
        let refuse = || {
            Refusal::new(
                ErrorCode::ToolDenied,
                "a script made a call that the gateway's policy denies",
            )
        };
        let resolver = &round.builder.resolver;
        let (_, tool) = resolver.get_usable_by_name(&requested.name).ok_or_else(refuse)?;
        let script_round = round
            .builder
            .history
            .pending_turn()
            .map_or(&round.turn.current_round, |turn| &turn.round);
        let call = Call {
            id: generate_script_call_id(script_round),
            name: tool.wire_name.clone(),
            namespace: tool.namespace().into(),
            arguments: requested.arguments.clone(),
            ..Call::default()
        };
        let authorization =
            resolver.access.authorize_call(&tool.identity, &requested.arguments, call);
        let decision = CallDecision {
            tool: requested.name,
            arguments: requested.arguments,
            verdict: authorization.verdict,
            would_deny: authorization.would_deny,
        };
        let Ok(call) = authorization.result else {
            round.audit.record_calls(vec![decision], CallStatus::Withheld);
            return Err(refuse());
        };
        self.calls.push(call);
        self.decisions.push(decision);
        Ok(())
    }

    fn finish_script(&self, round: &mut RoundContext<'_>, result: SyntheticResult) -> ScriptStatus {
        match self.slot_index.and_then(|index| round.turn.current_round.slots.get_mut(index)) {
            Some(slot) => slot.source = ResultSource::Gateway(result),
            None => round.turn.script_result = Some(result),
        }
        ScriptStatus::Finished
    }
}

/// A hidden round that tells the model that its script was lost, if the history ends with a
/// script's calls whose journal entry is missing or no longer matches.
pub(super) fn build_lost_script_notice(
    request: &ParsedRequest,
    builder: &UpstreamRequestBuilder,
) -> json::Result<Option<Round>> {
    let resolver = &builder.resolver;
    let (Some(script_tool), Some(span)) =
        (&resolver.plan.injected.script, builder.history.last_unreplaced_turn())
    else {
        return Ok(None);
    };
    // Some clients drop call ids, but only a script can call a tool that was never declared.
    let is_from_script = |call: &Call| {
        let index = resolver.resolve_name(&call.namespace, &call.name).and_then(|tool| tool.index);
        let is_undeclared = |index| {
            resolver.plan.is_deferred(index) && builder.history.loaded.get_method(index).is_none()
        };
        is_script_call_id(&call.id)
            || (request.spec.has_optional_call_ids && index.is_some_and(is_undeclared))
    };
    let mut script_call = None;
    for item in request.split_history_items(span)? {
        for block in request.protocol.parse_item(&Object::parse(item)?)?.blocks {
            if let BlockContent::Call(call) = block.content
                && is_from_script(&call)
            {
                script_call = Some(call);
            }
        }
    }
    let Some(script_call) = script_call else {
        return Ok(None);
    };
    let call = Call {
        id: format_call_id(&generate_hex_digits(), [script_call.id.as_str()].into_iter()),
        name: script_tool.name.clone(),
        arguments: json::build_object(&[(
            "code",
            r#""// Continue the script that made the calls above.""#,
        )]),
        ..Call::default()
    };
    let result = SyntheticResult::error(
        "The script was interrupted after the calls above, and the rest of it did not run. \
         Send a new script for any remaining steps.",
    );
    Ok(Some(Round {
        parts: vec![Part::new(request.protocol.serialize_call(&call, None)?, PartKind::Call)],
        hosted_loads: Vec::new(),
        slots: vec![CallSlot { call, source: ResultSource::Gateway(result) }],
    }))
}
