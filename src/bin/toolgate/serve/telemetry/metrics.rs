//! Prometheus metrics. Every label value is a `&'static str`, so callers cannot create series.

use std::time::Duration;

use anyhow::Result;
use metrics::{
    Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    histogram,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower_toolgate::audit::{CallRecord, Outcome, RequestRecord, Usage};
use tower_toolgate::settings::Api;

/// How often [`Metrics::run_upkeep`] must run. A histogram stores each sample until then.
pub(in crate::serve) const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

const LATENCY_BUCKET_SECONDS: [f64; 12] =
    [5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 0.5, 2.5];

const COUNTER_DESCRIPTIONS: [(&str, &str); 16] = [
    ("toolgate_requests_total", "Requests, by API and outcome"),
    ("toolgate_refusals_total", "Requests that the gateway ended with an error"),
    ("toolgate_bypasses_total", "Requests whose tools could not be deferred"),
    ("toolgate_calls_total", "Tool calls from the model, by verdict"),
    ("toolgate_tools_total", "Tool definitions in requests, by fate"),
    ("toolgate_deferred_bytes_total", "Bytes of the deferred definitions"),
    ("toolgate_rounds_total", "Upstream requests"),
    ("toolgate_searches_total", "Tool searches"),
    ("toolgate_empty_searches_total", "Tool searches that found nothing"),
    ("toolgate_loaded_tools_total", "Tools that were loaded"),
    ("toolgate_journal_misses_total", "Running conversations with no journal record"),
    ("toolgate_store_failures_total", "Requests for which the store failed or was too slow"),
    ("toolgate_tokens_total", "Tokens of all rounds, as the provider reported them"),
    ("toolgate_audit_dropped_total", "Audit records that could not be written"),
    ("toolgate_logs_dropped_total", "Log lines dropped because standard error was blocked"),
    ("toolgate_config_reloads_total", "Attempts to reload the configuration"),
];

pub(in crate::serve) struct Metrics {
    handle: PrometheusHandle,
    request_counters: Vec<RequestCounter>,
    allowed_calls: Counter,
    denied_calls: Counter,
    added_seconds: Histogram,
}

/// A counter that is incremented by a value from each request's record.
struct RequestCounter {
    counter: Counter,
    get_increment: fn(&RequestRecord) -> u64,
}

impl Metrics {
    /// Installs the global metrics recorder.
    pub(super) fn install() -> Result<Self> {
        let handle =
            PrometheusBuilder::new().set_buckets(&LATENCY_BUCKET_SECONDS)?.install_recorder()?;
        for (name, description) in COUNTER_DESCRIPTIONS {
            describe_counter!(name, description);
        }
        describe_histogram!(
            "toolgate_added_seconds",
            "Time from a request's body to its first upstream request"
        );
        describe_gauge!("toolgate_config_current", "1, or 0 while the file cannot be applied");
        describe_gauge!("toolgate_store_fallback", "1 if the journal fell back to memory, else 0");
        // An alert needs its series to exist before the first failure.
        gauge!("toolgate_config_current").set(1);
        gauge!("toolgate_store_fallback").set(0);
        counter!("toolgate_logs_dropped_total").increment(0);
        record_dropped_audit_records(0);
        Ok(Self {
            handle,
            request_counters: register_request_counters(),
            allowed_calls: counter!("toolgate_calls_total", "verdict" => "allowed"),
            denied_calls: counter!("toolgate_calls_total", "verdict" => "denied"),
            added_seconds: histogram!("toolgate_added_seconds"),
        })
    }

    pub(super) fn record_call(&self, record: &CallRecord) {
        if record.verdict.is_allowed() {
            self.allowed_calls.increment(1);
        } else {
            self.denied_calls.increment(1);
        }
    }

    pub(super) fn record_request(&self, record: &RequestRecord) {
        let api = record.api.map_or("other", Api::as_str);
        let outcome = record.outcome.as_str();
        counter!("toolgate_requests_total", "api" => api, "outcome" => outcome).increment(1);
        if let Outcome::Refused(_, code) = record.outcome {
            counter!("toolgate_refusals_total", "code" => code).increment(1);
        }
        if let Some(bypass) = record.bypass {
            counter!("toolgate_bypasses_total", "reason" => bypass.as_str()).increment(1);
        }
        for RequestCounter { counter, get_increment } in &self.request_counters {
            let increment = get_increment(record);
            if increment > 0 {
                counter.increment(increment);
            }
        }
        if record.api.is_some() && !record.rounds.is_empty() {
            self.added_seconds.record(record.added);
        }
    }

    pub(in crate::serve) fn render(&self) -> String {
        self.handle.render()
    }

    pub(in crate::serve) fn run_upkeep(&self) {
        self.handle.run_upkeep();
    }
}

impl RequestCounter {
    fn new(counter: Counter, get_increment: fn(&RequestRecord) -> u64) -> Self {
        Self { counter, get_increment }
    }
}

fn register_request_counters() -> Vec<RequestCounter> {
    let get_tool_counter = |fate| counter!("toolgate_tools_total", "fate" => fate);
    let get_round_counter = |kind| counter!("toolgate_rounds_total", "kind" => kind);
    let token_counter = |kind| counter!("toolgate_tokens_total", "kind" => kind);
    vec![
        RequestCounter::new(get_tool_counter("sent"), |record| record.tools.sent as u64),
        RequestCounter::new(get_tool_counter("deferred"), |record| record.tools.deferred as u64),
        RequestCounter::new(get_tool_counter("denied"), |record| record.tools.denied as u64),
        RequestCounter::new(counter!("toolgate_deferred_bytes_total"), |record| {
            record.tools.deferred_bytes as u64
        }),
        RequestCounter::new(get_round_counter("first"), |record| record.rounds.len().min(1) as u64),
        RequestCounter::new(get_round_counter("extra"), |record| {
            record.rounds.len().saturating_sub(1) as u64
        }),
        RequestCounter::new(counter!("toolgate_searches_total"), |record| record.searches as u64),
        RequestCounter::new(counter!("toolgate_empty_searches_total"), |record| {
            record.empty_searches as u64
        }),
        RequestCounter::new(counter!("toolgate_loaded_tools_total"), |record| {
            record.loaded.len() as u64
        }),
        RequestCounter::new(counter!("toolgate_journal_misses_total"), |record| {
            record.journal_miss.into()
        }),
        RequestCounter::new(counter!("toolgate_store_failures_total"), |record| {
            record.store_failed.into()
        }),
        RequestCounter::new(token_counter("input"), |record| {
            sum_tokens(record, |usage| usage.input)
        }),
        RequestCounter::new(token_counter("cache_read"), |record| {
            sum_tokens(record, |usage| usage.cache_read)
        }),
        RequestCounter::new(token_counter("output"), |record| {
            sum_tokens(record, |usage| usage.output)
        }),
    ]
}

pub(in crate::serve) fn record_applied_reload() {
    gauge!("toolgate_config_current").set(1);
    counter!("toolgate_config_reloads_total", "result" => "applied").increment(1);
}

pub(in crate::serve) fn record_failed_reload() {
    gauge!("toolgate_config_current").set(0);
    counter!("toolgate_config_reloads_total", "result" => "failed").increment(1);
}

pub(in crate::serve) fn record_store_fallback() {
    gauge!("toolgate_store_fallback").set(1);
}

pub(super) fn record_dropped_audit_records(count: u64) {
    counter!("toolgate_audit_dropped_total").increment(count);
}

pub(super) fn record_dropped_log_line() {
    counter!("toolgate_logs_dropped_total").increment(1);
}

/// Sums one kind of token over the rounds of `record`.
pub(super) fn sum_tokens(record: &RequestRecord, get_count: fn(&Usage) -> u64) -> u64 {
    record.rounds.iter().map(|round| get_count(&round.usage)).fold(0, u64::saturating_add)
}
