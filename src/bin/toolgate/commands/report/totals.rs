//! Sums over a set of audit records.

use std::collections::BTreeMap;

use serde::Serialize;

use super::record::{Event, Record, RequestEvent};
use super::savings::{Prices, Savings};

/// The field names are the keys of `report --json`.
#[derive(Default, Serialize)]
pub(super) struct Totals {
    /// The earliest timestamp.
    pub(super) from: Option<String>,
    /// The latest timestamp.
    pub(super) to: Option<String>,
    pub(super) requests: u64,
    pub(super) outcomes: BTreeMap<String, u64>,
    pub(super) refusals: BTreeMap<String, u64>,
    pub(super) bypasses: BTreeMap<String, u64>,
    pub(super) dry_runs: u64,
    /// Requests with at least one deferred tool.
    pub(super) deferring: u64,
    /// Requests that loaded at least one tool.
    pub(super) loading: u64,
    pub(super) hidden_rounds: u64,
    pub(super) searches: u64,
    pub(super) empty_searches: u64,
    pub(super) journal_misses: u64,
    pub(super) store_failures: u64,
    pub(super) calls: u64,
    pub(super) denied_calls: u64,
    /// Calls that a rule set with `enforce = false` would have denied.
    pub(super) would_deny_calls: u64,
    pub(super) input_tokens: u64,
    pub(super) output_tokens: u64,
    /// Rounds for which the provider reported no usage. They count as zero tokens.
    pub(super) rounds_without_usage: u64,
    pub(super) savings: Savings,
}

impl Totals {
    pub(super) fn add_record(&mut self, record: &Record, prices: &Prices) {
        // RFC 3339 timestamps in UTC sort lexicographically.
        if self.from.as_ref().is_none_or(|from| record.time < *from) {
            self.from = Some(record.time.clone());
        }
        if self.to.as_ref().is_none_or(|to| record.time > *to) {
            self.to = Some(record.time.clone());
        }
        match &record.event {
            Event::Call(call) => {
                self.calls += 1;
                self.denied_calls += u64::from(!call.allowed);
                self.would_deny_calls += u64::from(call.would_deny.is_some());
            }
            Event::Request(request) => self.add_request(request, prices),
            Event::Unknown => {}
        }
    }

    fn add_request(&mut self, request: &RequestEvent, prices: &Prices) {
        self.requests += 1;
        *self.outcomes.entry(request.outcome.clone()).or_default() += 1;
        if let Some(refusal) = &request.refusal {
            *self.refusals.entry(refusal.code.clone()).or_default() += 1;
        }
        if let Some(bypass) = &request.bypass {
            *self.bypasses.entry(bypass.clone()).or_default() += 1;
        }
        self.dry_runs += u64::from(request.dry_run);
        self.deferring += u64::from(request.deferred_tools > 0);
        self.loading += u64::from(!request.loaded.is_empty());
        self.hidden_rounds += request.rounds.len().saturating_sub(1) as u64;
        self.searches = self.searches.saturating_add(request.searches);
        self.empty_searches = self.empty_searches.saturating_add(request.empty_searches);
        self.journal_misses += u64::from(request.journal_miss);
        self.store_failures += u64::from(request.store_failed);
        for round in &request.rounds {
            self.input_tokens = self.input_tokens.saturating_add(round.input);
            self.output_tokens = self.output_tokens.saturating_add(round.output);
            self.rounds_without_usage += u64::from(round.usage_unknown);
        }
        self.savings.add_request(request, prices);
    }
}
