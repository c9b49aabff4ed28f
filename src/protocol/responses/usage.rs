//! Token usage in Responses replies.

use crate::audit::Usage;
use crate::json::{Object, Result};
use crate::protocol::usage::OutputKeys;

pub(super) const OUTPUT_KEYS: OutputKeys = OutputKeys {
    totals: &["output_tokens", "total_tokens"],
    details: "output_tokens_details",
    reasoning: "reasoning_tokens",
};

/// Parses the member `usage` of `response`.
pub(super) fn parse_usage(response: &Object<'_>) -> Result<Usage> {
    let usage = response.get_object("usage")?;
    let input_details = usage.get_object("input_tokens_details")?;
    Ok(Usage {
        input: usage.get_count("input_tokens"),
        cache_read: input_details.get_count("cached_tokens"),
        cache_write: input_details.get_count("cache_write_tokens"),
        output: usage.get_count("output_tokens"),
        reasoning: usage.get_object("output_tokens_details")?.get_count("reasoning_tokens"),
    })
}
