//! Checks that a request body has the shape of the route's API.
//!
//! One path can serve several formats: Bedrock's `InvokeModel` takes each model's own, and some
//! services wrap a request in an envelope. An adapter would not find the tools in those.

use crate::json::Object;
use crate::protocol::route::Endpoint;
use crate::protocol::types::{ProtocolSpec, RequestShape};

/// The members that hold the history, on each API.
const HISTORY_KEYS: [&str; 3] = ["messages", "input", "contents"];

/// The members of a tool entry that hold its definition, on each API.
const DEFINITION_KEYS: [&str; 3] = ["function", "toolSpec", "functionDeclarations"];

/// The members that hold the input of Bedrock's embedding and image models.
const TOOL_FREE_INPUT_KEYS: [&str; 6] =
    ["inputText", "inputImage", "texts", "images", "inputs", "taskType"];

/// Classifies `body`, which is a request or its params.
pub(crate) fn classify_request(
    body: &Object<'_>,
    spec: &ProtocolSpec,
    endpoint: &Endpoint,
) -> RequestShape {
    let has_history = body.has(spec.history_key);
    let has_foreign_history = !has_history && HISTORY_KEYS.iter().any(|key| body.has(key));
    let has_tool_config = body.has("toolConfig");
    // The ARN of an application inference profile can stand for any model, and only Claude's
    // format has `anthropic_version`.
    if endpoint.has_unknown_format() && !body.has("anthropic_version") {
        let has_tool_free_input = TOOL_FREE_INPUT_KEYS.iter().any(|key| body.has(key));
        let may_have_tools =
            has_history || has_foreign_history || has_tool_config || body.has("tools");
        return if has_tool_free_input && !may_have_tools {
            RequestShape::ToolFree
        } else {
            RequestShape::Foreign
        };
    }
    let reads_tool_config =
        spec.tools_parent_key == Some("toolConfig") || spec.option_keys.contains(&"toolConfig");
    if has_foreign_history
        || (has_tool_config && !reads_tool_config)
        || (!has_history && body.members().any(|(_, value)| is_wrapped_request(value)))
        || has_foreign_tools(body, spec)
    {
        return RequestShape::Foreign;
    }
    RequestShape::Recognized
}

fn is_wrapped_request(value: &str) -> bool {
    value.starts_with('{')
        && Object::parse(value).is_ok_and(|object| HISTORY_KEYS.iter().any(|key| object.has(key)))
}

/// Returns whether an entry of `tools` has another API's format.
fn has_foreign_tools(body: &Object<'_>, spec: &ProtocolSpec) -> bool {
    let own_key = spec.tool_wrapper_keys.first().copied().or(spec.function_list_key);
    let is_foreign = |entry: &Object<'_>| match own_key {
        Some(own_key) if entry.has(own_key) => false,
        Some(_) if entry.has("name") => true,
        _ => !entry.has("name") && DEFINITION_KEYS.iter().any(|key| entry.has(key)),
    };
    body.get_objects(spec.tools_key).is_ok_and(|entries| entries.iter().any(is_foreign))
}
