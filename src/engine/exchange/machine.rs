//! The phases of an exchange, and the transitions between them.

use bytes::Bytes;
use http::StatusCode;

use super::action::{Action, ApprovalDenial, Thread, UpstreamHead};
use super::audit::{AuditRecorder, CallStatus};
use super::journal_writer::push_owner_record;
use super::reply_mode::ReplyHandling;
use super::round_resolver::{ResolveStatus, RoundContext, RoundResolver};
use super::script_scheduler::{ScriptScheduler, ScriptStatus, build_lost_script_notice};
use super::turn::{ResponseMetadata, Turn};
use super::upstream_session::{NextRequest, UpstreamSession};
use crate::audit::Outcome;
use crate::engine::code_mode::{ScriptJob, ScriptResult};
use crate::engine::context::RequestContext;
use crate::engine::journal::{JournalKeys, JournalWrite};
use crate::engine::reply::{
    Boundary, CallEncoding, ClientOutput, DecodeEvent, Enforcement, ReplyDecoder, ReplyEncoder,
    ReplyHead, RoundOutput, UnparsedBytes,
};
use crate::protocol::{get_error_message, get_protocol};
use crate::{ErrorCode, Refusal};

/// The driver calls [`Self::poll_action`], performs the action, and reports its result through
/// the method that [`Action`] names.
pub(crate) struct Exchange {
    context: Box<RequestContext>,
    phase: Phase,
    /// The action that the phase waits for, until the driver has polled it.
    pending_action: Option<Action>,
    /// The records that must be stored before the client receives any further output.
    pending_write: Option<JournalWrite>,
    /// The outcome to record when the client has received the rest of the output.
    pending_outcome: Option<Outcome>,
    /// The last chunk had only text frames, so the decoder has nothing new to decode.
    has_forwarded_chunk: bool,
    turn: Turn,
    upstream: UpstreamSession,
    decoder: Option<ReplyDecoder>,
    round_resolver: RoundResolver,
    scripts: ScriptScheduler,
    encoder: ReplyEncoder,
    audit: AuditRecorder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Nothing has been sent upstream yet.
    Starting,
    AwaitingUpstreamHead,
    Decoding,
    /// The parts up to a boundary are being resolved.
    Resolving(Boundary),
    AwaitingCallApproval(Boundary),
    AwaitingScript,
    AwaitingScriptApproval,
    /// The reply is complete, but the upstream's stream is still open.
    Draining,
    /// The reply cannot be decoded and nothing depends on it, so its bytes pass unchanged.
    PassingThrough,
    Finished,
}

impl Exchange {
    /// Plans the request. `records` are the store's answers for `keys`. On success, the exchange
    /// takes the contents of `audit`.
    pub(crate) fn new(
        context: Box<RequestContext>,
        keys: JournalKeys,
        records: &[Option<Bytes>],
        audit: &mut AuditRecorder,
    ) -> Result<Box<Self>, Refusal> {
        let upstream = UpstreamSession::new(&context, keys, records, audit)?;
        let mut exchange = Box::new(Self {
            encoder: ReplyEncoder::new(context.request.protocol),
            context,
            phase: Phase::Starting,
            pending_action: None,
            pending_write: None,
            pending_outcome: None,
            has_forwarded_chunk: false,
            turn: Turn::default(),
            upstream,
            decoder: None,
            round_resolver: RoundResolver::default(),
            scripts: ScriptScheduler::default(),
            audit: std::mem::take(audit),
        });
        exchange.run_step(Self::start_first_round);
        Ok(exchange)
    }

    pub(crate) fn audit_mut(&mut self) -> &mut AuditRecorder {
        &mut self.audit
    }

    /// Advances the state machine, and returns the driver's next action.
    pub(crate) fn poll_action(&mut self) -> Action {
        let mut needs_input = false;
        loop {
            if let Some(action) = self.take_ready_action() {
                return action;
            }
            match self.phase {
                _ if needs_input => return Action::Read,
                Phase::PassingThrough => return Action::Read,
                Phase::Decoding if self.has_forwarded_chunk => {
                    self.has_forwarded_chunk = false;
                    needs_input = self.check_reply_size();
                }
                Phase::Decoding => needs_input = self.decode_input(),
                Phase::Draining => needs_input = self.drain_input(),
                Phase::Resolving(_) => {
                    self.run_step(|this| this.resolve_parts(Thread::AsyncWorker))
                }
                _ => return Action::Finish,
            }
        }
    }

    pub(crate) fn handle_upstream_head(&mut self, head: &UpstreamHead<'_>) {
        self.audit.record_upstream_status(head.status);
        self.run_step(|this| this.open_reply(head));
    }

    pub(crate) fn handle_chunk(&mut self, mut chunk: Bytes) {
        let Some(decoder) = &mut self.decoder else {
            return self.encoder.push_output(ClientOutput::Chunk(chunk));
        };
        if let (Phase::Decoding, Some(gate)) = (self.phase, self.encoder.gate_mut()) {
            // Fast path: under enforcement, only deltas of a text or reasoning block match.
            let text_frames = decoder.split_text_frames(&mut chunk, gate);
            if !text_frames.is_empty() {
                self.encoder.push_output(ClientOutput::Chunk(text_frames));
                self.has_forwarded_chunk = chunk.is_empty();
            }
        }
        decoder.push_chunk(&chunk);
    }

    pub(crate) fn handle_eof(&mut self) {
        match &mut self.decoder {
            Some(decoder) => decoder.set_eof(),
            None => self.phase = Phase::Finished,
        }
    }

    /// The connection to the upstream failed with the error `cause`.
    pub(crate) fn handle_transport_error(&mut self, cause: &str) {
        if self.phase != Phase::Draining {
            self.end_with_error(
                Refusal::bad_reply(format_args!("the connection failed: {cause}")),
                None,
            );
            self.audit.record_outcome(Outcome::UpstreamError);
        }
        self.phase = Phase::Finished;
    }

    /// `denial` is `None` if the authorizer approved every call.
    pub(crate) fn handle_approval(&mut self, denial: Option<ApprovalDenial>) {
        self.run_step(|this| {
            let phase = this.phase;
            let (mut round, round_resolver, scripts) = this.borrow_round();
            if let Phase::AwaitingCallApproval(boundary) = phase {
                round_resolver.handle_approval(&mut round, denial)?;
                this.phase = Phase::Resolving(boundary);
                return Ok(());
            }
            let status = scripts.handle_approval(&mut round, denial);
            this.handle_script_status(status)
        });
    }

    pub(crate) fn handle_script_result(&mut self, result: ScriptResult) {
        self.run_step(|this| {
            let (mut round, _, scripts) = this.borrow_round();
            let status = scripts.handle_result(&mut round, result)?;
            this.handle_script_status(status)
        });
    }

    /// Does the work that [`Action::Offload`] announced.
    pub(crate) fn run_expensive_step(&mut self) {
        self.run_step(|this| this.resolve_parts(Thread::Blocking));
    }

    /// Ends the reply with `refusal`.
    pub(crate) fn refuse_request(&mut self, refusal: Refusal) {
        self.audit.record_refusal(&refusal);
        self.end_with_error(refusal, None);
    }

    /// Whether the reply is a stream in progress to which keep-alives can be added.
    pub(crate) fn needs_keep_alive(&self) -> bool {
        let is_in_progress =
            !matches!(self.phase, Phase::Draining | Phase::PassingThrough | Phase::Finished);
        is_in_progress && self.encoder.framing().is_some() && !self.context.is_dry_run()
    }

    /// Writes a keep-alive. The driver calls this while it waits for the result of an action, when
    /// the client has received nothing for `limits.keep_alive`.
    pub(crate) fn write_keep_alive(&mut self) {
        self.encoder.write_keep_alive(self.get_enforcement());
    }

    /// Takes the output that [`Self::write_keep_alive`] produced.
    pub(crate) fn take_keep_alive_output(&mut self) -> Option<ClientOutput> {
        self.encoder.take_stream_head().or_else(|| self.encoder.take_output())
    }

    /// The bytes of the upstream's reply that are held in memory.
    pub(crate) fn buffered_byte_count(&self) -> usize {
        self.decoder.as_ref().map_or(0, ReplyDecoder::buffered_byte_count)
            + self.encoder.buffered_byte_count()
    }

    /// Whether a connection failure must reach the client as one, and not as an error event.
    pub(crate) fn forwards_transport_errors(&self) -> bool {
        self.phase == Phase::PassingThrough || self.context.is_dry_run()
    }

    /// The order matters: the journal is written before the client can run a call, and the
    /// observer gets a call's record directly before the client gets its bytes.
    fn take_ready_action(&mut self) -> Option<Action> {
        if let Some(write) = self.pending_write.take() {
            return Some(Action::WriteJournal(write));
        }
        if let Some(head) = self.encoder.take_stream_head() {
            return Some(Action::Output(head));
        }
        if let Some(record) = self.audit.take_call() {
            return Some(Action::Audit(record));
        }
        if let Some(outcome) = self.pending_outcome.take() {
            self.audit.record_outcome(outcome);
        }
        self.encoder.take_output().map(Action::Output).or_else(|| self.pending_action.take())
    }

    fn run_step(&mut self, step: impl FnOnce(&mut Self) -> Result<(), Refusal>) {
        if let Err(refusal) = step(self) {
            self.refuse_request(refusal);
        }
    }

    fn wait_for(&mut self, action: Action, phase: Phase) {
        self.pending_action = Some(action);
        self.phase = phase;
    }

    // Sending a request

    fn start_first_round(&mut self) -> Result<(), Refusal> {
        let request = &self.context.request;
        if !self.context.allows_hidden_rounds() {
            return self.send_request(NextRequest::First);
        }
        let resume_script = |turn| {
            ScriptJob::resume(
                turn,
                &request.spec,
                &self.upstream.builder.resolver,
                *self.context.limits(),
            )
        };
        if let Some(job) = self.upstream.builder.history.pending_turn().and_then(resume_script) {
            self.wait_for(Action::RunScript(Box::new(job)), Phase::AwaitingScript);
            return Ok(());
        }
        if let Some(notice) = build_lost_script_notice(request, &self.upstream.builder)? {
            self.turn.hidden_rounds.push(notice);
            self.turn.is_modified = true;
        }
        self.send_request(NextRequest::First)
    }

    fn send_request(&mut self, next: NextRequest) -> Result<(), Refusal> {
        let request =
            self.upstream.build_request(&self.context, &self.turn, next, &mut self.audit)?;
        self.decoder = None;
        self.wait_for(Action::Send(request), Phase::AwaitingUpstreamHead);
        Ok(())
    }

    // Decoding a reply

    fn open_reply(&mut self, head: &UpstreamHead<'_>) -> Result<(), Refusal> {
        if head.status.is_success() {
            self.upstream.handle_success_status(&self.context);
        }
        let mode = self.upstream.get_reply_mode(&self.context, &self.turn);
        match mode.open_reply(head, &mut self.encoder)? {
            ReplyHandling::Decode(decoder) => self.start_decoding(decoder),
            ReplyHandling::Forward(outcome) => {
                self.finish_with(ClientOutput::UpstreamResponse, outcome)
            }
        }
        Ok(())
    }

    fn start_decoding(&mut self, decoder: ReplyDecoder) {
        self.decoder = Some(decoder);
        self.phase = Phase::Decoding;
    }

    /// Decodes the buffered input, and returns whether more is needed.
    fn decode_input(&mut self) -> bool {
        let Some(decoder) = &mut self.decoder else {
            return true;
        };
        let had_stream_id = self.encoder.stream_id().is_some_and(|id| !id.is_empty());
        let event = decoder.decode(self.encoder.gate_mut());
        // A client can cancel or fetch a response as soon as its stream has shown the id.
        if !had_stream_id
            && self.context.records_ownership()
            && let Some(id) = self.encoder.stream_id().filter(|id| !id.is_empty())
        {
            push_owner_record(self.pending_write.get_or_insert_default(), &self.context, id);
        }
        if let Some(usage) = self.encoder.stream_usage() {
            self.audit.record_usage(usage);
        }
        match event {
            Ok(DecodeEvent::NeedInput) => return self.check_reply_size(),
            Ok(DecodeEvent::Parts(output)) => self.queue_parts(output),
            Ok(DecodeEvent::ErrorResponse { status, body }) => {
                self.run_step(|this| this.handle_error_response(status, body))
            }
            Ok(DecodeEvent::ErrorEvent) => self.start_draining(Outcome::UpstreamError),
            Ok(DecodeEvent::UndeclaredTool(name)) => {
                self.run_step(|this| this.handle_undeclared_tool_event(&name));
            }
            Ok(DecodeEvent::SearchIgnored) => self.run_step(Self::fall_back_to_gateway_search),
            Err(cause) => self.handle_undecodable_reply(Refusal::bad_reply(cause)),
        }
        false
    }

    /// Forwards the frames that follow the reply's end, and returns whether more input is needed.
    fn drain_input(&mut self) -> bool {
        let (Some(decoder), Some(gate)) = (&mut self.decoder, self.encoder.gate_mut()) else {
            self.phase = Phase::Finished;
            return false;
        };
        let result = decoder.decode_trailing_frames(gate);
        let is_eof = decoder.is_eof();
        match result {
            Ok(()) if !is_eof => return self.check_reply_size(),
            Err(cause) if self.get_enforcement() == Enforcement::Observe => {
                self.handle_undecodable_reply(Refusal::bad_reply(cause));
            }
            Ok(()) | Err(_) => {
                self.encoder.close_stream();
                self.phase = Phase::Finished;
            }
        }
        false
    }

    /// Returns whether the buffered reply is within `limits.reply_bytes`. Stops decoding if not.
    fn check_reply_size(&mut self) -> bool {
        let limit = self.context.limits().reply_bytes;
        let is_within_limit = self.buffered_byte_count() <= limit;
        if !is_within_limit {
            let refusal = Refusal::limit_exceeded("the upstream's reply", limit, "reply_bytes");
            self.handle_undecodable_reply(refusal.with_status(StatusCode::BAD_GATEWAY));
        }
        is_within_limit
    }

    /// Ends the reply with `refusal`, unless the reply is only observed and can pass as it is.
    fn handle_undecodable_reply(&mut self, refusal: Refusal) {
        let is_eof = self.decoder.as_ref().is_some_and(ReplyDecoder::is_eof);
        // A stream that cannot be decoded at its end was cut, which must not look like success.
        // That cannot be said of a stream in another API's format.
        let is_own_format =
            self.encoder.gate_mut().is_some_and(|gate| !gate.has_only_unknown_events());
        let is_cut_stream = is_eof && is_own_format && !self.context.is_dry_run();
        let can_pass = self.get_enforcement() == Enforcement::Observe && !is_cut_stream;
        let Some(decoder) = self.decoder.take_if(|_| can_pass) else {
            return self.refuse_request(refusal);
        };
        self.pending_outcome = Some(Outcome::NotInspected);
        self.phase = if is_eof { Phase::Finished } else { Phase::PassingThrough };
        match decoder.into_unparsed_bytes() {
            UnparsedBytes::Body(body) if is_eof => {
                self.encoder.push_output(ClientOutput::Response(ReplyHead::Upstream, body))
            }
            unparsed => self.encoder.write_unparsed(unparsed),
        }
    }

    fn handle_error_response(&mut self, status: StatusCode, body: Bytes) -> Result<(), Refusal> {
        let text = String::from_utf8_lossy(&body);
        if let Some(next) = self.upstream.handle_error(&self.context, &self.turn, status, &text)? {
            return self.send_request(next);
        }
        if self.encoder.discard_unsent_stream() {
            self.finish_with(
                ClientOutput::Response(ReplyHead::Upstream, body.clone()),
                Outcome::UpstreamError,
            );
            return Ok(());
        }
        let message = get_error_message(&text);
        let upstream_body = message.as_ref().map(|_| text.trim());
        let message = message
            .unwrap_or_else(|| format!("the upstream answered a later round with status {status}"));
        self.end_with_error(
            Refusal::new(ErrorCode::UpstreamError, message).with_status(status),
            upstream_body,
        );
        self.audit.record_outcome(Outcome::UpstreamError);
        Ok(())
    }

    fn handle_undeclared_tool_event(&mut self, name: &str) -> Result<(), Refusal> {
        if !self.upstream.declare_rejected_tool(&self.context, &self.turn, name) {
            self.start_draining(Outcome::UpstreamError);
            return Ok(());
        }
        if !self.encoder.discard_unsent_stream() {
            self.encoder.start_next_round().map_err(Refusal::bad_reply)?;
        }
        self.send_request(NextRequest::Continued)
    }

    fn fall_back_to_gateway_search(&mut self) -> Result<(), Refusal> {
        self.encoder.discard_unsent_stream();
        self.upstream.disable_tool_search(&self.context);
        self.send_request(NextRequest::Replanned)
    }

    // Resolving a round

    fn queue_parts(&mut self, output: RoundOutput) {
        self.upstream.handle_output(&self.context, &self.turn, &output);
        self.audit.record_usage(output.usage);
        self.turn.is_modified |=
            output.has_unchecked_calls && self.get_enforcement() == Enforcement::Enforce;
        self.turn.response = ResponseMetadata {
            id: output.response_id,
            usage: output.usage,
            stop_reason: output.stop_reason,
            round_metadata: output.round_metadata,
            body: output.body,
        };
        self.round_resolver.push_parts(output.parts, output.boundary);
        self.phase = Phase::Resolving(output.boundary);
    }

    fn resolve_parts(&mut self, thread: Thread) -> Result<(), Refusal> {
        let Phase::Resolving(boundary) = self.phase else {
            return Ok(());
        };
        let (mut round, round_resolver, _) = self.borrow_round();
        match round_resolver.resolve_parts(&mut round, thread)? {
            ResolveStatus::NeedsBlockingThread => self.pending_action = Some(Action::Offload),
            ResolveStatus::NeedsApproval(calls) => {
                self.wait_for(Action::Authorize(calls), Phase::AwaitingCallApproval(boundary))
            }
            ResolveStatus::Complete if boundary == Boundary::EndOfRound => {
                self.run_next_script_or_end_round()?
            }
            ResolveStatus::Complete => {
                if self.encoder.has_unwritten_calls() {
                    self.write_journal(Boundary::MidRound)?;
                }
                self.write_calls()?;
                self.phase = Phase::Decoding;
            }
        }
        Ok(())
    }

    /// Every round ends here, also one without scripts.
    fn run_next_script_or_end_round(&mut self) -> Result<(), Refusal> {
        let (mut round, _, scripts) = self.borrow_round();
        if let Some(job) = scripts.next_job(&mut round) {
            self.wait_for(Action::RunScript(Box::new(job)), Phase::AwaitingScript);
            return Ok(());
        }
        scripts.release_calls(&mut round)?;
        let has_several_choices =
            self.turn.current_round.parts.iter().any(|part| part.choice_index > 0);
        if self.turn.is_modified && has_several_choices {
            return Err(Refusal::bad_reply("it has several choices, and one was asked for"));
        }
        if self.turn.needs_another_round() { self.start_next_round() } else { self.finish_reply() }
    }

    fn handle_script_status(&mut self, status: ScriptStatus) -> Result<(), Refusal> {
        match status {
            ScriptStatus::NeedsApproval(calls) => {
                self.wait_for(Action::Authorize(calls), Phase::AwaitingScriptApproval)
            }
            _ if !self.scripts.is_resuming() => self.run_next_script_or_end_round()?,
            ScriptStatus::Finished => self.send_request(NextRequest::First)?,
            ScriptStatus::WaitingForClient => {
                self.turn.is_synthetic = true;
                let mode = self.upstream.get_reply_mode(&self.context, &self.turn);
                let decoder = mode.open_synthetic_reply(&mut self.encoder);
                self.start_decoding(decoder);
            }
        }
        Ok(())
    }

    fn start_next_round(&mut self) -> Result<(), Refusal> {
        let limit = self.context.limits().rounds;
        if self.turn.hidden_rounds.len() >= limit {
            let message = format!(
                "the model made only tool searches or denied calls for {limit} hidden rounds; \
                 make the request more specific, or raise `limits.rounds`"
            );
            return Err(Refusal::new(ErrorCode::RoundLimit, message));
        }
        if self.context.request.options.has_structured_output {
            self.encoder.discard_unsent_output();
        }
        self.encoder.start_next_round().map_err(Refusal::bad_reply)?;
        self.scripts = ScriptScheduler::default();
        if std::mem::take(&mut self.round_resolver).has_unexecuted_hosted_search() {
            self.turn.start_next_round();
            self.upstream.disable_tool_search(&self.context);
            return self.send_request(NextRequest::Replanned);
        }
        self.upstream
            .builder
            .append_hidden_round(&self.context.request, &self.turn.current_round)
            .map_err(Refusal::bad_reply)?;
        self.turn.start_next_round();
        self.send_request(NextRequest::Continued)
    }

    // Ending the reply

    fn finish_reply(&mut self) -> Result<(), Refusal> {
        self.write_journal(Boundary::EndOfRound)?;
        let earlier_usage = self.turn.earlier_usage;
        let Some(body) = self.turn.response.body.take() else {
            if self.get_enforcement() == Enforcement::Enforce {
                self.write_calls()?;
                self.encoder
                    .finish_stream(earlier_usage, &self.turn.earlier_rounds)
                    .map_err(Refusal::bad_reply)?;
            }
            self.start_draining(Outcome::Completed);
            return Ok(());
        };
        let output = self.upstream.get_reply_mode(&self.context, &self.turn).build_output_state();
        let body = if self.turn.is_modified || !output.echoed_members.is_empty() {
            self.encoder
                .rewrite_body(&body, earlier_usage, &self.turn.earlier_rounds, &output)
                .map_err(Refusal::bad_reply)?
        } else {
            body.into_bytes()
        };
        self.audit.update_authorized_calls(CallStatus::Written);
        let head = if self.turn.is_synthetic {
            ReplyHead::Synthetic("application/json")
        } else {
            ReplyHead::Upstream
        };
        self.finish_with(ClientOutput::Response(head, body), Outcome::Completed);
        Ok(())
    }

    fn write_journal(&mut self, boundary: Boundary) -> Result<(), Refusal> {
        self.pending_write = self.upstream.build_journal_write(
            &self.context,
            &self.turn,
            &self.encoder,
            boundary,
        )?;
        Ok(())
    }

    /// Writes the authorized calls to the client's stream.
    fn write_calls(&mut self) -> Result<(), Refusal> {
        // Clients differ in which deltas they join, so checked arguments are sent in one piece.
        let has_checked_arguments =
            self.encoder.has_unwritten_calls() && self.context.caller.access.reads_arguments();
        let encoding = if self.turn.is_modified || has_checked_arguments {
            CallEncoding::Reencoded
        } else {
            CallEncoding::Original
        };
        self.encoder.write_calls(encoding).map_err(Refusal::bad_reply)?;
        self.audit.update_authorized_calls(CallStatus::Written);
        Ok(())
    }

    fn start_draining(&mut self, outcome: Outcome) {
        self.encoder.send_head_now();
        self.pending_outcome = Some(outcome);
        self.phase = Phase::Draining;
    }

    fn finish_with(&mut self, response: ClientOutput, outcome: Outcome) {
        self.encoder.push_output(response);
        self.pending_outcome = Some(outcome);
        self.phase = Phase::Finished;
    }

    /// `upstream_body` is the provider's own error, if there is one.
    fn end_with_error(&mut self, refusal: Refusal, upstream_body: Option<&str>) {
        let error_protocol = get_protocol(self.context.request.endpoint.get_error_api());
        self.encoder.write_error(error_protocol, refusal, upstream_body);
        self.audit.update_authorized_calls(CallStatus::Withheld);
        self.pending_action = None;
        self.pending_outcome = None;
        self.phase = Phase::Finished;
    }

    fn get_enforcement(&self) -> Enforcement {
        self.upstream.get_enforcement(&self.context)
    }

    /// Borrows the two parts that resolve a round, and what they work on.
    fn borrow_round(&mut self) -> (RoundContext<'_>, &mut RoundResolver, &mut ScriptScheduler) {
        let round = RoundContext {
            enforcement: self.get_enforcement(),
            context: &self.context,
            builder: &mut self.upstream.builder,
            turn: &mut self.turn,
            encoder: &mut self.encoder,
            audit: &mut self.audit,
        };
        (round, &mut self.round_resolver, &mut self.scripts)
    }
}
