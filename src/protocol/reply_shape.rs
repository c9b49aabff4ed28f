//! Checks that a reply has the shape of the route's API.
//!
//! An adapter finds calls only where its API defines them, so it must not pass a reply of another
//! shape. Unknown events inside a recognized stream do pass, unless they contain a call.

use crate::codec::Frame;
use crate::json::{self, Object, Result, is_same_key, malformed};
use crate::protocol::types::{FrameKind, StreamInputState};

/// Maximum number of unknown events before the first event that the API defines.
const MAX_LEADING_FRAMES: usize = 8;

/// The top-level members under which the APIs and their envelopes return content.
const CONTENT_KEYS: [&str; 7] =
    ["content", "choices", "output", "candidates", "steps", "response", "message"];

/// The keys under which the APIs nest a call.
const CALL_KEYS: [&str; 4] = ["functionCall", "toolUse", "toolCall", "toolCalls"];

/// The keys under which a nested call has its name or its arguments.
const CALL_FIELD_KEYS: [&str; 6] = ["name", "toolName", "function", "arguments", "args", "input"];

/// The values of `type` that identify a call that a client runs.
const CALL_TYPES: [&str; 8] = [
    "tool_use",
    "tool_call",
    "function_call",
    "custom_tool_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
    "computer_call",
];

/// Fails if the JSON `raw` contains a call in the format of any API, at any depth.
pub(super) fn reject_calls(raw: &str) -> Result<()> {
    // A call key alone is not a call: moderation metadata has a `tool_call` member too.
    let mut follows_call_key = false;
    for (key, value) in json::iter_nested_members(raw) {
        let key = json::parse_string(key).unwrap_or_default();
        let is_one_of = |keys: &[&str]| keys.iter().any(|listed| is_same_key(listed, &key));
        let is_call_field = follows_call_key && is_one_of(&CALL_FIELD_KEYS);
        if is_call_field || (key == "type" && is_call_type(value)) {
            return malformed(
                "it contains a tool call in a format that the route's API does not define",
            );
        }
        follows_call_key |= starts_with_object(value) && is_one_of(&CALL_KEYS);
    }
    Ok(())
}

/// Checks a buffered reply whose content belongs under `content_key`.
///
/// A reply without that member is accepted only if it has one of `fallback_keys`, and no call.
pub(super) fn check_body(
    body: &Object<'_>,
    content_key: &str,
    fallback_keys: &[&str],
) -> Result<()> {
    if !body.has(content_key) {
        if !fallback_keys.iter().any(|key| body.has(key)) {
            return malformed(format!("it has no `{content_key}`"));
        }
        return reject_calls(body.raw());
    }
    let foreign_keys = CONTENT_KEYS.iter().filter(|key| **key != content_key);
    foreign_keys.filter_map(|key| body.get(key)).try_for_each(reject_calls)
}

/// Handles a `frame` whose type the API does not define.
///
/// Until [`mark_recognized`] is called, such frames are buffered and none reaches the client.
pub(super) fn read_unknown_frame(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    reject_calls(&frame.data)?;
    let event_type = data.get_string("type").unwrap_or_default();
    let is_keep_alive = [&*event_type, &*frame.name]
        .iter()
        .any(|name| matches!(*name, "ping" | "keepalive" | "heartbeat"));
    if state.is_recognized || is_keep_alive {
        return Ok(FrameKind::Ignorable);
    }
    if state.leading_frames.len() == MAX_LEADING_FRAMES {
        return malformed("the stream's events do not have the format of the route's API");
    }
    state.buffered_bytes += frame.len();
    state.leading_frames.push(frame.to_static());
    Ok(FrameKind::DROP)
}

/// Records that the API defines `frame`. If unknown frames were buffered before it, returns them
/// and `frame` for the engine to process again.
pub(super) fn mark_recognized(
    frame: &Frame<'_>,
    state: &mut StreamInputState,
) -> Option<FrameKind> {
    state.is_recognized = true;
    if state.leading_frames.is_empty() {
        return None;
    }
    let mut frames = std::mem::take(&mut state.leading_frames);
    frames.push(frame.to_static());
    Some(FrameKind::Split(frames))
}

/// `value` starts with the value of a `type` member.
fn is_call_type(value: &str) -> bool {
    let type_name = json::read_scalar(value.as_bytes()).map(json::parse_string);
    type_name.is_some_and(|name| name.is_ok_and(|name| CALL_TYPES.contains(&&*name)))
}

/// Whether `value` starts with an object, or with an array whose first element is one.
fn starts_with_object(value: &str) -> bool {
    value.trim_prefix('[').trim_ascii_start().starts_with('{')
}
