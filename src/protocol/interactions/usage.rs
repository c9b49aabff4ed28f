//! Token usage in an interaction.

use crate::audit::Usage;
use crate::json::{Object, Result};
use crate::protocol::usage::{SeparateReasoningKeys, add_separate_output_tokens};

const OUTPUT_KEYS: SeparateReasoningKeys = SeparateReasoningKeys {
    usage: "usage",
    output: "total_output_tokens",
    reasoning: "total_thought_tokens",
    total: "total_tokens",
};

/// Parses the member `usage` of `parent`.
pub(super) fn parse_usage(parent: &Object<'_>) -> Result<Usage> {
    let usage = parent.get_object(OUTPUT_KEYS.usage)?;
    let reasoning = usage.get_count(OUTPUT_KEYS.reasoning);
    Ok(Usage {
        input: usage.get_count("total_input_tokens"),
        cache_read: usage.get_count("total_cached_tokens"),
        cache_write: 0,
        output: usage.get_count(OUTPUT_KEYS.output).saturating_add(reasoning),
        reasoning,
    })
}

/// Returns `parent` with the output tokens of `earlier` added to its usage, if it has any.
pub(super) fn add_earlier_usage(parent: &Object<'_>, earlier: Usage) -> Result<String> {
    add_separate_output_tokens(parent, &OUTPUT_KEYS, earlier)
}
