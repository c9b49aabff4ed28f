//! Classification of Messages content blocks and stop reasons.

use crate::access::ExecutionClass;
use crate::json::{Object, Result};
use crate::protocol::content::{is_programmatic_call, parse_text_block};
use crate::protocol::reply_shape::reject_calls;
use crate::protocol::types::{BlockContent, Call, StopReason, ToolResult};

/// The start of the name and of the type of each hosted search tool.
pub(super) const HOSTED_SEARCH_PREFIX: &str = "tool_search_tool";

const INTERRUPTIONS: [&str; 7] = [
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
    "schema_enforcement_failed",
    "pause_turn",
    "compaction",
    "server_timeout",
];

pub(super) fn parse_block<'a>(block: &Object<'a>) -> Result<BlockContent<'a>> {
    Ok(match &*block.get_string("type")? {
        "text" => parse_text_block(block)?,
        "thinking" | "redacted_thinking" => BlockContent::Reasoning,
        "tool_search_tool_result" => BlockContent::HostedSearch,
        "server_tool_use" if block.get_string("name")?.starts_with(HOSTED_SEARCH_PREFIX) => {
            BlockContent::HostedSearch
        }
        "server_tool_use" | "mcp_tool_use" => BlockContent::Other,
        "tool_result" => BlockContent::Result(ToolResult {
            id: block.get_string("tool_use_id")?,
            body: block.get("content").unwrap_or_default(),
            is_error: block.is_true("is_error"),
            ..ToolResult::default()
        }),
        "tool_use" => BlockContent::Call(parse_call(block)?),
        block_type
            if block_type.ends_with("tool_use") || (block.has("name") && block.has("input")) =>
        {
            let call = parse_call(block)?;
            BlockContent::Call(Call {
                class: ExecutionClass::Unknown,
                is_unanswerable: true,
                ..call
            })
        }
        _ => BlockContent::Other,
    })
}

/// As [`parse_block`], and rejects a call in a block without `type`, which is another API's.
pub(super) fn parse_reply_block<'a>(block: &Object<'a>) -> Result<BlockContent<'a>> {
    if !block.has("type") {
        reject_calls(block.raw())?;
    }
    parse_block(block)
}

/// Returns whether `block` marks a switch to a fallback model. The calls before it are abandoned:
/// the provider accepts neither them nor their results in a later request.
pub(super) fn is_fallback(block: &Object<'_>) -> bool {
    block.get("type") == Some("\"fallback\"")
}

/// Parses the member `stop_reason` of a message or of a message delta.
pub(super) fn parse_stop_reason(message: &Object<'_>) -> Result<StopReason> {
    Ok(StopReason::from_list(&message.get_string("stop_reason")?, &INTERRUPTIONS))
}

fn parse_call(block: &Object<'_>) -> Result<Call> {
    Ok(Call {
        id: block.get_string("id")?.into(),
        name: block.require_string("name")?.into(),
        namespace: block.get_string("toolset_name")?.into(),
        arguments: block.get("input").unwrap_or("{}").into(),
        is_unanswerable: is_programmatic_call(block)?,
        ..Call::default()
    })
}
