//! Token usage in Converse replies.

use crate::audit::Usage;
use crate::json::{Object, Result};

/// Parses the member `usage` of `parent`.
pub(super) fn parse_usage(parent: &Object<'_>) -> Result<Usage> {
    let usage = parent.get_object("usage")?;
    let cache_read = usage.get_count("cacheReadInputTokens");
    let cache_write = usage.get_count("cacheWriteInputTokens");
    let uncached = usage.get_count("inputTokens");
    Ok(Usage {
        input: uncached.saturating_add(cache_read).saturating_add(cache_write),
        cache_read,
        cache_write,
        output: usage.get_count("outputTokens"),
        reasoning: 0,
    })
}

/// Returns `parent` with the output tokens of `earlier` added to its `usage`, if it has one.
pub(super) fn add_earlier_usage(parent: &Object<'_>, earlier: Usage) -> Result<String> {
    if !parent.has("usage") {
        return Ok(parent.to_json());
    }
    let amounts = [("outputTokens", earlier.output), ("totalTokens", earlier.output)];
    parent.map_member("usage", |usage| Ok(usage.add_to_counters(&amounts)))
}
