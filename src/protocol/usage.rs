//! Addition of earlier rounds' output tokens to the usage that the client receives.
//!
//! Input tokens stay those of the last round, because clients infer the context size from them.

use crate::audit::Usage;
use crate::json::{self, Object, Result};

/// The keys of the output counters in an API's usage object.
pub(super) struct OutputKeys {
    /// The counters that include all output tokens.
    pub(super) totals: &'static [&'static str],
    /// The nested object that holds `reasoning`.
    pub(super) details: &'static str,
    pub(super) reasoning: &'static str,
}

/// Returns `usage` with the output tokens of `earlier` added to the counters that it has.
pub(super) fn add_output_tokens(
    usage: &Object<'_>,
    keys: &OutputKeys,
    earlier: Usage,
) -> Result<String> {
    let amounts: Vec<_> = keys.totals.iter().map(|key| (*key, earlier.output)).collect();
    let sum = usage.add_to_counters(&amounts);
    if !usage.has(keys.details) {
        return Ok(sum);
    }
    json::edit_object(&sum, |usage| {
        usage.map_member(keys.details, |details| {
            Ok(details.add_to_counters(&[(keys.reasoning, earlier.reasoning)]))
        })
    })
}

/// As [`add_output_tokens`], for the member `usage` of `parent`, if it has one.
pub(super) fn add_output_tokens_to_member(
    parent: &Object<'_>,
    keys: &OutputKeys,
    earlier: Usage,
) -> Result<String> {
    edit_usage(parent, "usage", |usage| add_output_tokens(&usage, keys, earlier))
}

/// Returns `parent` with the result of `edit` in place of its member `key`, if it has one.
pub(super) fn edit_usage<'a>(
    parent: &Object<'a>,
    key: &str,
    edit: impl FnOnce(Object<'a>) -> Result<String>,
) -> Result<String> {
    if !parent.has(key) {
        return Ok(parent.to_json());
    }
    parent.map_member(key, edit)
}

/// The keys of a usage object whose output counter excludes reasoning tokens.
pub(super) struct SeparateReasoningKeys {
    /// The member that holds the usage object.
    pub(super) usage: &'static str,
    pub(super) output: &'static str,
    pub(super) reasoning: &'static str,
    pub(super) total: &'static str,
}

/// Returns `parent` with the output tokens of `earlier` added to its usage, if it has any.
pub(super) fn add_separate_output_tokens(
    parent: &Object<'_>,
    keys: &SeparateReasoningKeys,
    earlier: Usage,
) -> Result<String> {
    edit_usage(parent, keys.usage, |usage| {
        // Without a counter of their own, earlier reasoning tokens count as output tokens.
        let reasoning = if usage.has(keys.reasoning) { earlier.reasoning } else { 0 };
        Ok(usage.add_to_counters(&[
            (keys.output, earlier.output.saturating_sub(reasoning)),
            (keys.reasoning, reasoning),
            (keys.total, earlier.output),
        ]))
    })
}
