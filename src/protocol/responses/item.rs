//! Classification of Responses items other than messages.

use crate::access::ExecutionClass;
use crate::json::{Object, Result};
use crate::protocol::content::{decode_arguments, is_programmatic_call};
use crate::protocol::reply_shape::reject_calls;
use crate::protocol::types::{BlockContent, Call, CallKind, StopReason, ToolKind, ToolResult};

pub(super) const REASONING_ID_PREFIX: &str = "rs_";

/// The calls that the provider has already run when a reply shows them.
const PROVIDER_CALL_TYPES: [&str; 7] = [
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "clock_call",
    "multi_agent_call",
];

pub(super) fn parse_item<'a>(item: &Object<'a>) -> Result<BlockContent<'a>> {
    let item_type = item.get_string("type")?;
    let execution = item.get_string("execution")?;
    Ok(match &*item_type {
        "" | "item_reference" if !(item_type.is_empty() && item.has("role")) => {
            BlockContent::ItemReference(item.get_string("id")?)
        }
        "reasoning" => BlockContent::Reasoning,
        "tool_search_call" | "tool_search_output"
            if execution == "server" || (execution != "client" && !item.has("call_id")) =>
        {
            BlockContent::HostedSearch
        }
        "tool_search_call" | "function_call" | "custom_tool_call" | "shell_call"
        | "local_shell_call" | "apply_patch_call" | "computer_call" => {
            BlockContent::Call(parse_call(item, &item_type)?)
        }
        _ if PROVIDER_CALL_TYPES.contains(&&*item_type) || execution == "server" => {
            BlockContent::Other
        }
        _ if item_type.ends_with("_call") => BlockContent::Call(parse_call(item, &item_type)?),
        "program_output" => BlockContent::Other,
        _ if item_type.ends_with("_output") || item_type == "mcp_approval_response" => {
            BlockContent::Result(ToolResult {
                id: item.get_string(if item.has("call_id") { "call_id" } else { "id" })?,
                body: item.get("output").unwrap_or_default(),
                ..ToolResult::default()
            })
        }
        _ => BlockContent::Other,
    })
}

/// As [`parse_item`], for a reply. There, a shell call in the provider's container needs no result
/// from the client. In a history it still counts as a call, because journal keys depend on that.
pub(super) fn parse_reply_item<'a>(item: &Object<'a>) -> Result<BlockContent<'a>> {
    match &*item.get_string("type")? {
        "shell_call" if runs_in_container(item)? => return Ok(BlockContent::Other),
        "" | "tool_use" => reject_calls(item.raw())?,
        _ => {}
    }
    parse_item(item)
}

/// Returns whether the shell tool or the shell call `object` runs in the provider's container.
pub(super) fn runs_in_container(object: &Object<'_>) -> Result<bool> {
    Ok(object.get_object("environment")?.get_string("type")?.starts_with("container"))
}

/// Returns whether `item` asks for an approval, without which no further request is accepted.
pub(super) fn is_approval_request(item: &Object<'_>) -> bool {
    item.get("type") == Some("\"mcp_approval_request\"")
}

/// Parses the `status` of `response`.
pub(super) fn parse_stop_reason(response: &Object<'_>) -> Result<StopReason> {
    let interruptions = ["incomplete", "failed", "cancelled"];
    Ok(StopReason::from_list(&response.get_string("status")?, &interruptions))
}

fn parse_call(item: &Object<'_>, item_type: &str) -> Result<Call> {
    let mut call = Call {
        kind: CallKind::Builtin,
        id: item.get_string("call_id")?.into(),
        name: item_type.trim_end_matches("_call").into(),
        namespace: item.get_string("namespace")?.into(),
        wire_type: item_type.into(),
        is_unanswerable: is_programmatic_call(item)?,
        ..Call::default()
    };
    match item_type {
        "function_call" => {
            call.kind = CallKind::Function;
            call.name = item.get_string("name")?.into();
            call.wire_type.clear();
            call.arguments = decode_arguments(item.get("arguments")).into();
        }
        "custom_tool_call" => {
            call.kind = CallKind::Freeform;
            call.name = item.get_string("name")?.into();
            call.class = ToolKind::Freeform.get_execution_class(&call.name);
            call.arguments = decode_arguments(item.get("input")).into();
        }
        "tool_search_call" => {
            call.class = ExecutionClass::Search;
            call.arguments = decode_arguments(item.get("arguments")).into();
        }
        "shell_call" | "local_shell_call" | "apply_patch_call" | "computer_call" => {
            let action = ["action", "operation", "actions"].iter().find_map(|key| item.get(key));
            call.arguments = action.unwrap_or_default().into();
            // The result of a computer call must be a screenshot.
            call.is_unanswerable |= item_type == "computer_call";
        }
        _ => {
            if item_type == "video_metadata_call" {
                call.name = "video_read".into();
            }
            call.class = ExecutionClass::Unknown;
            call.arguments = item.to_json();
            call.is_unanswerable = true;
        }
    }
    Ok(call)
}
