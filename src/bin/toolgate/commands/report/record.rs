//! The fields of an audit log line that the report uses.
//!
//! Fields that were added after the first release of version 1 must have defaults.

use serde::Deserialize;
use tower_toolgate::audit::Style;

#[derive(Deserialize)]
pub(super) struct Record {
    #[serde(rename = "v")]
    pub(super) version: u32,
    pub(super) time: String,
    pub(super) account: Option<String>,
    #[serde(flatten)]
    pub(super) event: Event,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Event {
    Call(CallEvent),
    Request(Box<RequestEvent>),
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
pub(super) struct CallEvent {
    pub(super) tool: String,
    pub(super) allowed: bool,
    pub(super) rule: String,
    pub(super) released: bool,
    pub(super) would_deny: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct RequestEvent {
    pub(super) outcome: String,
    pub(super) refusal: Option<Refusal>,
    pub(super) dry_run: bool,
    pub(super) style: Style,
    pub(super) bypass: Option<String>,
    pub(super) request_bytes: u64,
    pub(super) deferred_tools: u64,
    pub(super) deferred_bytes: u64,
    pub(super) added_bytes: u64,
    pub(super) denied: Vec<DeniedDefinition>,
    pub(super) rounds: Vec<Round>,
    pub(super) searches: u64,
    pub(super) empty_searches: u64,
    pub(super) loaded: Vec<String>,
    pub(super) declared: bool,
    pub(super) journal_miss: bool,
    pub(super) store_failed: bool,
}

#[derive(Deserialize)]
pub(super) struct Refusal {
    pub(super) code: String,
}

#[derive(Deserialize)]
pub(super) struct DeniedDefinition {
    pub(super) tool: String,
    pub(super) rule: String,
    /// The number of definitions that a summary entry stands for. Absent for a single definition.
    pub(super) count: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct Round {
    pub(super) request_bytes: u64,
    pub(super) status: u16,
    pub(super) input: u64,
    pub(super) cache_read: u64,
    pub(super) cache_write: u64,
    pub(super) output: u64,
    #[serde(default)]
    pub(super) usage_unknown: bool,
}
