//! Collects the audit records of one request. Nothing in the engine reads them back.

use std::collections::VecDeque;

use http::StatusCode;

use super::action::ApprovalDenial;
use crate::Refusal;
use crate::access::Verdict;
use crate::audit::{CallRecord, Outcome, RequestRecord, Round, Usage};
use crate::engine::calls::CallDecision;
use crate::engine::plan::planner::Planner;
use crate::engine::record::{LoadMethod, SyntheticResult};
use crate::engine::tools::resolver::ToolResolver;

#[derive(Clone, Default)]
pub(crate) struct AuditRecorder {
    record: RequestRecord,
    detail: AuditDetail,
    /// The call records that the observer has not received, in the order of the calls.
    calls: VecDeque<QueuedCall>,
}

/// How much the records must contain.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum AuditDetail {
    /// The layer has no observer, so lists that take time to build are left empty.
    #[default]
    Unobserved,
    Standard,
    /// The observer also asked for denied arguments and the queries of empty searches.
    WithContent,
}

/// What became of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CallStatus {
    /// The client does not receive it.
    Withheld,
    /// It is authorized, but the reply can still fail before the client receives it.
    Authorized,
    /// Its bytes are the client's next output.
    Written,
    /// It passes whatever its verdict, because the reply is only observed.
    Observed,
}

#[derive(Clone)]
struct QueuedCall {
    record: CallRecord,
    status: CallStatus,
}

impl AuditRecorder {
    pub(crate) fn new(record: RequestRecord, detail: AuditDetail) -> Self {
        Self { record, detail, calls: VecDeque::new() }
    }

    /// The request's record, for the fields that the service measures.
    pub(crate) fn record_mut(&mut self) -> &mut RequestRecord {
        &mut self.record
    }

    pub(crate) fn record_outcome(&mut self, outcome: Outcome) {
        self.record.outcome = outcome;
    }

    pub(crate) fn record_refusal(&mut self, refusal: &Refusal) {
        self.record_outcome(Outcome::Refused(refusal.status().as_u16(), refusal.code()));
    }

    /// Takes the call records that remain when the request ends. The client did not receive
    /// those calls, unless the reply was only observed.
    pub(crate) fn drain_calls(&mut self) -> impl Iterator<Item = CallRecord> {
        let calls = self.calls.drain(..);
        calls
            .map(|call| CallRecord { released: call.status == CallStatus::Observed, ..call.record })
    }

    /// Takes the next call record, unless it is still unknown whether the client receives it.
    pub(super) fn take_call(&mut self) -> Option<CallRecord> {
        let call = self.calls.pop_front_if(|call| call.status != CallStatus::Authorized)?;
        Some(CallRecord { released: call.status != CallStatus::Withheld, ..call.record })
    }

    pub(super) fn record_plan(&mut self, resolver: &ToolResolver, planner: &Planner) {
        let plan = &resolver.plan;
        let record = &mut self.record;
        record.style = plan.style;
        record.bypass = plan.bypass;
        record.tools = plan.counts;
        record.tools.denied += resolver.out_of_band_tools.count_denials();
        if self.detail == AuditDetail::Unobserved {
            return;
        }
        record.denied = if resolver.out_of_band_tools.count_denials() == 0 {
            planner.get_denial_list(plan)
        } else {
            let out_of_band_denials = resolver.out_of_band_tools.iter_named_denials();
            plan.catalog.iter_named_denials().chain(out_of_band_denials).collect()
        };
    }

    pub(super) fn record_upstream_request(&mut self, request_bytes: usize) {
        self.record.rounds.push(Round { request_bytes, ..Round::default() });
    }

    pub(super) fn record_upstream_status(&mut self, status: StatusCode) {
        if let Some(round) = self.record.rounds.last_mut() {
            round.status = status.as_u16();
            round.usage_unknown = status.is_success();
        }
    }

    pub(super) fn record_usage(&mut self, usage: Usage) {
        if usage != Usage::default()
            && let Some(round) = self.record.rounds.last_mut()
        {
            round.usage = usage;
            round.usage_unknown = false;
        }
    }

    pub(super) fn record_calls(&mut self, decisions: Vec<CallDecision>, status: CallStatus) {
        for CallDecision { tool, arguments, verdict, would_deny } in decisions {
            let is_denied = !verdict.is_allowed() || would_deny.is_some();
            let record = CallRecord {
                request: self.record.id,
                account: self.record.account.clone(),
                tool,
                verdict,
                would_deny,
                released: false,
                denied_arguments: (is_denied && self.detail == AuditDetail::WithContent)
                    .then_some(arguments),
                head: self.record.head.clone(),
            };
            self.calls.push_back(QueuedCall { record, status });
        }
    }

    /// Records calls that are withheld together because the authorizer denied one of them.
    pub(super) fn record_approval_denial(
        &mut self,
        mut decisions: Vec<CallDecision>,
        denial: &ApprovalDenial,
    ) {
        if let Some(decision) = decisions.get_mut(denial.call_index) {
            decision.verdict = Verdict::Authorizer;
        }
        self.record_calls(decisions, CallStatus::Withheld);
    }

    /// Gives every [`CallStatus::Authorized`] call its final `status`.
    pub(super) fn update_authorized_calls(&mut self, status: CallStatus) {
        for call in self.calls.iter_mut().filter(|call| call.status == CallStatus::Authorized) {
            call.status = status;
        }
    }

    pub(super) fn record_search(&mut self) {
        self.record.searches += 1;
    }

    /// Records that a search found nothing. `query` is known for the gateway's own search.
    pub(super) fn record_empty_search(&mut self, query: Option<&str>) {
        self.record.empty_searches += 1;
        if self.detail == AuditDetail::WithContent {
            self.record.empty_queries.extend(query.map(str::to_owned));
        }
    }

    pub(super) fn record_loads(&mut self, result: &SyntheticResult) {
        for (name, method) in &result.loads {
            self.record.loaded.push(name.clone());
            self.record.declared |= *method == LoadMethod::Declared;
        }
    }

    pub(super) fn record_hosted_loads(&mut self, names: &[String]) {
        self.record.loaded.extend_from_slice(names);
    }
}
