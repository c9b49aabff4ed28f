//! Classification of steps and of an interaction's status.

use crate::json::{Object, Result, malformed};
use crate::protocol::content::decode_arguments;
use crate::protocol::reply_shape::reject_calls;
use crate::protocol::types::{BlockContent, Call, StopReason, ToolResult};

/// The statuses with which the provider stops the model before the end of its turn.
const INTERRUPTIONS: [&str; 5] =
    ["failed", "cancelled", "incomplete", "budget_exceeded", "requires_continuation"];

pub(super) fn parse_step<'a>(step: &Object<'a>) -> Result<BlockContent<'a>> {
    Ok(match &*step.get_string("type")? {
        "function_call" => BlockContent::Call(Call {
            id: step.get_string("id")?.into(),
            name: step.get_string("name")?.into(),
            arguments: decode_arguments(step.get("arguments").or(Some("{}"))).into(),
            ..Call::default()
        }),
        "function_result" if !is_remote_result(step)? => BlockContent::Result(ToolResult {
            id: step.get_string("call_id")?,
            name: step.get_string("name")?,
            body: step.get("result").unwrap_or_default(),
            is_error: step.is_true("is_error"),
        }),
        "thought" => BlockContent::Reasoning,
        _ => BlockContent::Other,
    })
}

/// As [`parse_step`], and fails if `step` holds a call in a form that the API does not define.
pub(super) fn parse_reply_step<'a>(step: &Object<'a>) -> Result<BlockContent<'a>> {
    let step_type = step.get_string("type")?;
    let content = parse_step(step)?;
    match &content {
        BlockContent::Call(call) if call.name.is_empty() => {
            return malformed("a `function_call` step has no `name`");
        }
        BlockContent::Call(_) => {}
        _ if has_tool_data(&step_type) => {}
        _ => reject_calls(step.raw())?,
    }
    Ok(content)
}

/// Returns whether a step or a delta of `step_type` holds the input or the output of a tool that the
/// provider runs. That is arbitrary JSON, which can have the shape of a call.
pub(super) fn has_tool_data(step_type: &str) -> bool {
    step_type.ends_with("_result") || step_type == "mcp_server_tool_call"
}

/// Returns whether `step` is a `function_result` of a remote MCP server.
///
/// The provider sometimes reports such a tool as a function named `server:tool`, and signs its result.
pub(super) fn is_remote_result(step: &Object<'_>) -> Result<bool> {
    Ok(step.has("signature")
        && step.get_string("type")? == "function_result"
        && step.get_string("name")?.contains(':'))
}

/// Parses the member `status` of `parent`.
pub(super) fn parse_stop_reason(parent: &Object<'_>) -> Result<StopReason> {
    Ok(StopReason::from_list(&parent.get_string("status")?, &INTERRUPTIONS))
}

/// Fails if `interaction` has a call outside `steps`: in its stored input, or in `outputs`, which
/// an earlier revision of the API used.
pub(super) fn reject_calls_outside_steps(interaction: &Object<'_>) -> Result<()> {
    ["input", "outputs"].iter().filter_map(|key| interaction.get(key)).try_for_each(reject_calls)
}
