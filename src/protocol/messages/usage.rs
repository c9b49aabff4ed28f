//! Token usage in Messages replies.

use crate::audit::Usage;
use crate::json::{Object, Result};
use crate::protocol::usage::OutputKeys;

pub(super) const OUTPUT_KEYS: OutputKeys = OutputKeys {
    totals: &["output_tokens"],
    details: "output_tokens_details",
    reasoning: "thinking_tokens",
};

/// Parses the member `usage` of `parent`. Counters that it lacks keep their value in `previous`.
pub(super) fn parse_usage(parent: &Object<'_>, previous: Usage) -> Result<Usage> {
    let usage = parent.get_object("usage")?;
    let previous_uncached =
        previous.input.saturating_sub(previous.cache_read).saturating_sub(previous.cache_write);
    let uncached = usage.get_u64("input_tokens").unwrap_or(previous_uncached);
    let cache_read = usage.get_u64("cache_read_input_tokens").unwrap_or(previous.cache_read);
    let cache_write = usage.get_u64("cache_creation_input_tokens").unwrap_or(previous.cache_write);
    Ok(Usage {
        input: uncached.saturating_add(cache_read).saturating_add(cache_write),
        cache_read,
        cache_write,
        output: usage.get_u64("output_tokens").unwrap_or(previous.output),
        reasoning: usage.get_object("output_tokens_details")?.get_count("thinking_tokens"),
    })
}

/// Returns the `message_delta` event `data` with the input counters of the `message_start` event
/// `start_data`. They overwrite those of the first round, which the client has received.
pub(super) fn copy_input_tokens(data: &Object<'_>, start_data: &str) -> Result<String> {
    let start = Object::parse(start_data).unwrap_or_else(|_| Object::empty());
    let start_usage = start.get_object("message")?.get_object("usage")?;
    data.map_member("usage", |usage| {
        let keys = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
        Ok(usage.edit_members(&keys.map(|key| (key, usage.get(key).or(start_usage.get(key))))))
    })
}
