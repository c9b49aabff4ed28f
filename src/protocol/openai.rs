//! Formats that Chat Completions and Responses share.

use crate::Refusal;
use crate::json::{Object, build_object, quote};
use crate::protocol::event::build_typed_object;
use crate::protocol::types::RequestEdits;

/// Concatenates the members of `params` that identify an end user or a session.
pub(super) fn get_user_hint(params: &Object<'_>) -> String {
    let keys = ["user", "safety_identifier", "prompt_cache_key"];
    keys.iter().filter_map(|key| params.get(key)).collect()
}

/// Returns whether the member `key` of `parent` is an output format that requires JSON.
pub(super) fn has_json_format(parent: &Object<'_>, key: &str) -> bool {
    let format_type = parent.get_object(key).and_then(|format| format.get_string("type"));
    format_type.is_ok_and(|format_type| format_type.starts_with("json"))
}

pub(super) fn edit_params(params: &Object<'_>, edits: &RequestEdits<'_>) -> String {
    let mut members = Vec::new();
    if edits.remove_tools {
        members.extend(["tools", "tool_choice", "parallel_tool_calls"].map(|key| (key, None)));
    } else if edits.disable_tools {
        members.push(("tool_choice", Some("\"none\"")));
    }
    let previous_id = edits.previous_response_id.map(quote);
    if let Some(id) = &previous_id {
        members.push(("previous_response_id", Some(id)));
    }
    params.edit_members(&members)
}

pub(super) fn serialize_error(refusal: &Refusal) -> String {
    let error_type = match refusal.status().as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    };
    let message = quote(refusal.message());
    let code = quote(refusal.code());
    let members = [("message", &*message), ("param", "null"), ("code", &code)];
    build_object(&[("error", &build_typed_object(error_type, &members))])
}
