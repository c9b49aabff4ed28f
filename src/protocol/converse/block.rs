//! Classification of Converse content blocks and stop reasons.

use crate::json::{Object, Result};
use crate::protocol::content::parse_text_block;
use crate::protocol::reply_shape::reject_calls;
use crate::protocol::types::{BlockContent, Call, StopReason, ToolResult};

const INTERRUPTIONS: [&str; 7] = [
    "max_tokens",
    "model_context_window_exceeded",
    "guardrail_intervened",
    "content_filtered",
    "refusal",
    "malformed_model_output",
    "malformed_tool_use",
];

pub(super) fn parse_block<'a>(block: &Object<'a>) -> Result<BlockContent<'a>> {
    let call = block.get_object("toolUse")?;
    let result = block.get_object("toolResult")?;
    Ok(if block.has("toolUse") && call.get_string("type")? != "server_tool_use" {
        BlockContent::Call(Call {
            id: call.get_string("toolUseId")?.into(),
            name: call.require_string("name")?.into(),
            arguments: call.get("input").unwrap_or("{}").into(),
            ..Call::default()
        })
    } else if block.has("toolResult") {
        BlockContent::Result(ToolResult {
            id: result.get_string("toolUseId")?,
            body: result.get("content").unwrap_or_default(),
            is_error: result.get_string("status")? == "error",
            ..ToolResult::default()
        })
    } else if block.has("reasoningContent") {
        BlockContent::Reasoning
    } else if block.has("cachePoint") {
        BlockContent::CacheControl
    } else {
        parse_text_block(block)?
    })
}

/// As [`parse_block`], and rejects a call in a block with `type`, which is another API's.
pub(super) fn parse_reply_block<'a>(block: &Object<'a>) -> Result<BlockContent<'a>> {
    if block.has("type") {
        reject_calls(block.raw())?;
    }
    parse_block(block)
}

/// Parses the member `stopReason` of a reply or of a `messageStop` event.
pub(super) fn parse_stop_reason(parent: &Object<'_>) -> Result<StopReason> {
    Ok(StopReason::from_list(&parent.get_string("stopReason")?, &INTERRUPTIONS))
}
