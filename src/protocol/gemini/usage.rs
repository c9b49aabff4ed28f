//! Token usage in Gemini replies.

use crate::audit::Usage;
use crate::json::{Object, Result};
use crate::protocol::usage::{SeparateReasoningKeys, add_separate_output_tokens};

const OUTPUT_KEYS: SeparateReasoningKeys = SeparateReasoningKeys {
    usage: "usageMetadata",
    output: "candidatesTokenCount",
    reasoning: "thoughtsTokenCount",
    total: "totalTokenCount",
};

/// The counters that change from one chunk to the next.
pub(super) const OUTPUT_COUNTERS: [&str; 3] =
    [OUTPUT_KEYS.output, OUTPUT_KEYS.total, OUTPUT_KEYS.reasoning];

/// Parses the member `usageMetadata` of `parent`.
pub(super) fn parse_usage(parent: &Object<'_>) -> Result<Usage> {
    let usage = parent.get_object("usageMetadata")?;
    let reasoning = usage.get_count("thoughtsTokenCount");
    Ok(Usage {
        input: usage.get_count("promptTokenCount"),
        cache_read: usage.get_count("cachedContentTokenCount"),
        cache_write: 0,
        output: usage.get_count("candidatesTokenCount").saturating_add(reasoning),
        reasoning,
    })
}

/// Returns `parent` with the output tokens of `earlier` added to its usage, if it has any.
pub(super) fn add_earlier_usage(parent: &Object<'_>, earlier: Usage) -> Result<String> {
    add_separate_output_tokens(parent, &OUTPUT_KEYS, earlier)
}
