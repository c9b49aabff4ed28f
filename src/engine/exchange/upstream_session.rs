//! The upstream side of an exchange: the request of each round, and what its failure leads to.

use bytes::Bytes;
use http::StatusCode;

use super::audit::AuditRecorder;
use super::journal_writer::JournalWriter;
use super::reply_mode::ReplyMode;
use super::retry::{Attempt, RetryDecision, RetryPolicy};
use super::turn::Turn;
use crate::audit::{Style, Usage};
use crate::engine::backend::SearchSupport;
use crate::engine::context::RequestContext;
use crate::engine::journal::{JournalKeys, JournalState, JournalWrite};
use crate::engine::reply::{Boundary, Enforcement, ReplyEncoder, RoundOutput};
use crate::engine::upstream_request::{
    RoundOptions, RoundPosition, UpstreamRequest, UpstreamRequestBuilder, check_stored_reply,
};
use crate::protocol::{find_undeclared_tool, get_error_message};
use crate::{ErrorCode, Refusal};

pub(super) struct UpstreamSession {
    pub(super) builder: UpstreamRequestBuilder,
    keys: JournalKeys,
    journal: JournalState,
    retry: RetryPolicy,
    /// The latest request differed from the client's.
    is_request_modified: bool,
}

/// How the next upstream request is built.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NextRequest {
    /// From the client's history, followed by the hidden rounds of this turn.
    First,
    /// From the history of the previous request and whatever has been appended to it.
    Continued,
    /// As [`Self::First`], after planning again under new retry overrides.
    Replanned,
}

impl UpstreamSession {
    /// Plans the request. `records` are the store's answers for `keys`.
    pub(super) fn new(
        context: &RequestContext,
        keys: JournalKeys,
        records: &[Option<Bytes>],
        audit: &mut AuditRecorder,
    ) -> Result<Self, Refusal> {
        let request = &context.request;
        audit.record_mut().model.clone_from(&request.options.model);
        let journal = JournalState::new(&context.engine.journal_entries, request, &keys, records);
        let retry = RetryPolicy::new(context, &journal);
        let builder = UpstreamRequestBuilder::new(context, &journal, retry.overrides())?;
        audit.record_plan(&builder.resolver, &context.engine.planner);
        let has_tools = !builder.resolver.plan.catalog.is_empty();
        audit.record_mut().journal_miss =
            has_tools && !keys.as_slice().is_empty() && journal.is_empty();
        builder.check_requirements(request)?;
        if context.is_fetch() {
            check_stored_reply(&journal)?;
        }
        Ok(Self { builder, keys, journal, retry, is_request_modified: false })
    }

    pub(super) fn build_request(
        &mut self,
        context: &RequestContext,
        turn: &Turn,
        next: NextRequest,
        audit: &mut AuditRecorder,
    ) -> Result<UpstreamRequest, Refusal> {
        let request = &context.request;
        if next == NextRequest::Replanned {
            self.builder =
                UpstreamRequestBuilder::new(context, &self.journal, self.retry.overrides())?;
            audit.record_plan(&self.builder.resolver, &context.engine.planner);
        }
        if next != NextRequest::Continued {
            self.builder.complete_history(request, turn.script_result.as_ref())?;
            for round in &turn.hidden_rounds {
                self.builder.append_hidden_round(request, round)?;
            }
        }
        let upstream_request = if context.is_dry_run() || context.is_fetch() {
            UpstreamRequest::unmodified(request)
        } else {
            let is_at_limit = turn.hidden_rounds.len() >= context.limits().rounds.max(1);
            let options = RoundOptions {
                position: if is_at_limit {
                    RoundPosition::AtLimit
                } else {
                    RoundPosition::BelowLimit
                },
                requests_usage: self.retry.requests_usage(context, self.get_enforcement(context)),
                earlier_rounds: &turn.earlier_rounds,
            };
            self.builder.build_request(request, options)?
        };
        audit.record_upstream_request(upstream_request.body.len());
        self.is_request_modified = upstream_request.is_modified;
        Ok(upstream_request)
    }

    pub(super) fn get_enforcement(&self, context: &RequestContext) -> Enforcement {
        let is_deferring = self.builder.resolver.plan.style != Style::Eager;
        if (is_deferring || context.caller.access.is_restrictive()) && !context.is_dry_run() {
            Enforcement::Enforce
        } else {
            Enforcement::Observe
        }
    }

    /// How the reply to the latest request is read and written.
    pub(super) fn get_reply_mode<'a>(
        &self,
        context: &'a RequestContext,
        turn: &Turn,
    ) -> ReplyMode<'a> {
        let enforcement = self.get_enforcement(context);
        let is_enforced = enforcement == Enforcement::Enforce;
        ReplyMode {
            context,
            style: self.builder.resolver.plan.style,
            enforcement,
            has_foreign_echo: is_enforced
                && context.request.spec.echoes_request
                && (self.is_request_modified || turn.is_synthetic),
            checks_search_support: is_enforced
                && self.builder.offers_provider_search()
                && context.allows_hidden_rounds()
                && turn.hidden_rounds.is_empty()
                && !self.retry.is_search_known_to_work(),
            hides_usage: self.retry.requests_usage(context, enforcement),
            has_earlier_rounds: !turn.earlier_rounds.is_empty(),
        }
    }

    pub(super) fn handle_success_status(&mut self, context: &RequestContext) {
        self.retry.handle_success_status(context);
    }

    /// Remembers what `output` shows about the server.
    pub(super) fn handle_output(
        &mut self,
        context: &RequestContext,
        turn: &Turn,
        output: &RoundOutput,
    ) {
        if turn.is_synthetic {
            return;
        }
        if self.get_reply_mode(context, turn).checks_search_support {
            self.retry.record_search_support(context, SearchSupport::Supported);
        }
        if output.boundary == Boundary::EndOfRound && output.usage == Usage::default() {
            self.retry.handle_missing_usage(context);
        }
    }

    /// Returns how to repeat the request that failed with `status` and `body`, or `None` if the
    /// client receives that error.
    pub(super) fn handle_error(
        &mut self,
        context: &RequestContext,
        turn: &Turn,
        status: StatusCode,
        body: &str,
    ) -> Result<Option<NextRequest>, Refusal> {
        if find_undeclared_tool(body)
            .is_some_and(|name| self.declare_rejected_tool(context, turn, &name))
        {
            return Ok(Some(NextRequest::Continued));
        }
        // Such a body has not been checked for calls, so only its message can reach the client.
        if status.is_success() {
            return Err(match get_error_message(body) {
                Some(message) => Refusal::new(ErrorCode::UpstreamError, message),
                None => Refusal::bad_reply("one round was streamed and another was not"),
            });
        }
        let attempt = Attempt {
            context,
            journal: &self.journal,
            builder: &self.builder,
            enforcement: self.get_enforcement(context),
            hidden_round_count: turn.hidden_rounds.len(),
            is_modified: self.is_request_modified,
        };
        match self.retry.handle_upstream_error(status, body, &attempt) {
            RetryDecision::Retry => Ok(Some(NextRequest::Replanned)),
            RetryDecision::Refuse(refusal) => Err(refusal),
            RetryDecision::Forward => Ok(None),
        }
    }

    /// Declares the deferred tool `name`, a call to which the provider rejected, and returns whether
    /// the request can be sent again.
    pub(super) fn declare_rejected_tool(
        &mut self,
        context: &RequestContext,
        turn: &Turn,
        name: &str,
    ) -> bool {
        context.allows_hidden_rounds()
            && !context.is_dry_run()
            && turn.current_round.parts.is_empty()
            && self.builder.forced_tools.len() < context.limits().rounds
            && self.builder.declare_rejected_tool(name)
    }

    /// Switches to the gateway's search, from the next [`NextRequest::Replanned`] on.
    pub(super) fn disable_tool_search(&mut self, context: &RequestContext) {
        self.retry.disable_tool_search(context);
    }

    /// The journal records for the reply up to `boundary`, or `None` if it needs none.
    pub(super) fn build_journal_write(
        &self,
        context: &RequestContext,
        turn: &Turn,
        encoder: &ReplyEncoder,
        boundary: Boundary,
    ) -> Result<Option<JournalWrite>, Refusal> {
        let writer = JournalWriter {
            context,
            keys: &self.keys,
            journal: &self.journal,
            builder: &self.builder,
            overrides: self.retry.overrides(),
            turn,
            encoder,
        };
        let write = writer.build_write(boundary).map_err(Refusal::bad_reply)?;
        Ok((!write.records().is_empty()).then_some(write))
    }
}
