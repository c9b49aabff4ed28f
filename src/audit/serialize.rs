//! Serializes records with the fields of the audit log, which `docs/operations.md` lists.
//!
//! The format is released: fields and values may be added, but not renamed or removed.

use std::borrow::Cow;

use serde::{Serialize, Serializer};

use super::{Bypass, CallRecord, Outcome, RequestRecord, Round, Style, Usage};
use crate::access::Verdict;
use crate::settings::Api;

/// Tool and model names come from the caller or the model, and can be as long as a body.
const MAX_NAME_BYTES: usize = 256;
/// The number of denied definitions that are listed by name for each rule.
const MAX_NAMES_PER_RULE: usize = 20;

#[derive(Serialize)]
#[serde(tag = "type", rename = "call")]
struct CallFields<'a> {
    request: u64,
    account: Option<&'a str>,
    tool: Cow<'a, str>,
    allowed: bool,
    rule: String,
    released: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    would_deny: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "request")]
struct RequestFields<'a> {
    request: u64,
    account: Option<&'a str>,
    api: Option<Api>,
    model: Cow<'a, str>,
    outcome: &'static str,
    refusal: Option<RefusalFields>,
    dry_run: bool,
    style: Style,
    bypass: Option<&'static str>,
    request_bytes: usize,
    sent_tools: usize,
    deferred_tools: usize,
    deferred_bytes: usize,
    added_bytes: usize,
    denied: Vec<DenialFields<'a>>,
    rounds: &'a [Round],
    searches: usize,
    empty_searches: usize,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    empty_queries: &'a [String],
    loaded: &'a [String],
    declared: bool,
    journal_miss: bool,
    store_failed: bool,
    added_us: u64,
}

#[derive(Serialize)]
struct RefusalFields {
    status: u16,
    code: &'static str,
}

#[derive(Serialize)]
struct DenialFields<'a> {
    tool: Cow<'a, str>,
    rule: String,
    /// Set on the entry that stands for a rule's definitions beyond [`MAX_NAMES_PER_RULE`].
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<usize>,
}

#[derive(Serialize)]
struct RoundFields {
    request_bytes: usize,
    status: u16,
    input: u64,
    cache_read: u64,
    cache_write: u64,
    output: u64,
    reasoning: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    usage_unknown: bool,
}

/// Writes the fields of a `call` line of the audit log, without `v`, `time` and `run`.
impl Serialize for CallRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = CallFields {
            request: self.request,
            account: self.account.as_deref(),
            tool: truncate_name(&self.tool),
            allowed: self.verdict.is_allowed(),
            rule: self.verdict.to_string(),
            released: self.released,
            would_deny: self.would_deny.as_ref().map(Verdict::to_string),
            arguments: self.denied_arguments.as_deref(),
        };
        fields.serialize(serializer)
    }
}

/// Writes the fields of a `request` line of the audit log, without `v`, `time` and `run`.
impl Serialize for RequestRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = RequestFields {
            request: self.id,
            account: self.account.as_deref(),
            api: self.api,
            model: truncate_name(&self.model),
            outcome: self.outcome.as_str(),
            refusal: match self.outcome {
                Outcome::Refused(status, code) => Some(RefusalFields { status, code }),
                _ => None,
            },
            dry_run: self.dry_run,
            style: self.style,
            bypass: self.bypass.map(Bypass::as_str),
            request_bytes: self.request_bytes,
            sent_tools: self.tools.sent,
            deferred_tools: self.tools.deferred,
            deferred_bytes: self.tools.deferred_bytes,
            added_bytes: self.tools.added_bytes,
            denied: summarize_denials(&self.denied),
            rounds: &self.rounds,
            searches: self.searches,
            empty_searches: self.empty_searches,
            empty_queries: &self.empty_queries,
            loaded: &self.loaded,
            declared: self.declared,
            journal_miss: self.journal_miss,
            store_failed: self.store_failed,
            added_us: self.added.as_micros().try_into().unwrap_or(u64::MAX),
        };
        fields.serialize(serializer)
    }
}

impl Serialize for Round {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { request_bytes, status, usage, usage_unknown } = *self;
        let Usage { input, cache_read, cache_write, output, reasoning } = usage;
        let fields = RoundFields {
            request_bytes,
            status,
            input,
            cache_read,
            cache_write,
            output,
            reasoning,
            usage_unknown,
        };
        fields.serialize(serializer)
    }
}

impl Outcome {
    /// The name of the outcome in the audit log and in metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::NotInspected => "not_inspected",
            Self::Refused(..) => "refused",
            Self::UpstreamError => "upstream_error",
            Self::Disconnected => "disconnected",
        }
    }
}

impl Bypass {
    /// The name of the reason in the audit log and in metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ClientDefers => "client_defers",
            Self::SingleRound => "single_round",
            Self::Signed => "signed",
            Self::BoundReasoning => "bound_reasoning",
        }
    }
}

/// Lists the first [`MAX_NAMES_PER_RULE`] definitions of each rule, then one entry named `*` for
/// each rule that has more. The size then depends on the policy, not on the number of tools.
fn summarize_denials(denials: &[(String, Verdict)]) -> Vec<DenialFields<'_>> {
    let mut entries = Vec::new();
    let mut rule_counts: Vec<(&Verdict, usize)> = Vec::new();
    for (tool, verdict) in denials {
        let count = match rule_counts.iter_mut().rfind(|(rule, _)| *rule == verdict) {
            Some((_, count)) => count,
            None => &mut rule_counts.push_mut((verdict, 0)).1,
        };
        *count += 1;
        if *count <= MAX_NAMES_PER_RULE {
            let rule = verdict.to_string();
            entries.push(DenialFields { tool: truncate_name(tool), rule, count: None });
        }
    }
    for (verdict, count) in rule_counts {
        if count > MAX_NAMES_PER_RULE {
            let count = Some(count - MAX_NAMES_PER_RULE);
            entries.push(DenialFields { tool: "*".into(), rule: verdict.to_string(), count });
        }
    }
    entries
}

fn truncate_name(name: &str) -> Cow<'_, str> {
    match name.split_at(name.floor_char_boundary(MAX_NAME_BYTES)) {
        (whole, "") => whole.into(),
        (prefix, _) => format!("{prefix}…").into(),
    }
}
