//! Token usage and finish reasons in Chat Completions replies.

use crate::audit::Usage;
use crate::json::{Object, Result};
use crate::protocol::types::StopReason;
use crate::protocol::usage::OutputKeys;

pub(super) const OUTPUT_KEYS: OutputKeys = OutputKeys {
    totals: &["completion_tokens", "total_tokens"],
    details: "completion_tokens_details",
    reasoning: "reasoning_tokens",
};

/// OpenAI's finish reasons for an interruption, followed by those of compatible servers.
const INTERRUPTIONS: [&str; 10] = [
    "length",
    "content_filter",
    "error",
    "abort",
    "max_tokens",
    "model_length",
    "model_context_window_exceeded",
    "insufficient_system_resource",
    "network_error",
    "sensitive",
];

/// Parses the member `usage` of `parent`.
pub(super) fn parse_usage(parent: &Object<'_>) -> Result<Usage> {
    let usage = parent.get_object("usage")?;
    let input_details = usage.get_object("prompt_tokens_details")?;
    let cached_tokens = input_details.get_u64("cached_tokens");
    Ok(Usage {
        input: usage.get_count("prompt_tokens"),
        cache_read: cached_tokens.unwrap_or(usage.get_count("prompt_cache_hit_tokens")),
        cache_write: input_details.get_count("cache_write_tokens"),
        output: usage.get_count("completion_tokens"),
        reasoning: usage.get_object("completion_tokens_details")?.get_count("reasoning_tokens"),
    })
}

/// Parses the usage that some servers nest in the last `choice` or in a vendor member of `chunk`,
/// whether or not the request asked for it.
pub(super) fn find_nested_usage(chunk: &Object<'_>, choice: &Object<'_>) -> Option<Usage> {
    let vendor_keys = chunk.keys().filter(|key| key.starts_with("x_"));
    let vendor_members = vendor_keys.filter_map(|key| chunk.get_object(key).ok());
    let parent = vendor_members.chain([choice.clone()]).find(|parent| parent.has("usage"))?;
    parse_usage(&parent).ok()
}

/// Parses the member `finish_reason` of `choice`.
pub(super) fn parse_stop_reason(choice: &Object<'_>) -> StopReason {
    StopReason::from_list(&choice.get_string("finish_reason").unwrap_or_default(), &INTERRUPTIONS)
}
