//! Entries of `tool_calls`, and the legacy `function_call`.

use crate::json::{Object, Result, build_object, malformed};
use crate::protocol::content::decode_arguments;
use crate::protocol::types::{Block, BlockContent, Call, CallKind, ToolKind};

/// The member that holds a message's single legacy call, and that call's `wire_type`.
pub(super) const LEGACY_CALL: &str = "function_call";

/// The `function` or the `custom` member of an entry.
pub(super) struct CallBody<'a> {
    pub(super) kind: CallKind,
    pub(super) members: Object<'a>,
}

impl<'a> CallBody<'a> {
    /// Some servers send both members, with empty strings in the unused one.
    pub(super) fn parse(entry: &Object<'a>) -> Result<Self> {
        let function = entry.get_object("function")?;
        let custom = entry.get_object("custom")?;
        let is_custom = !is_placeholder(&custom) || (entry.has("custom") && !entry.has("function"));
        if !is_custom {
            return Ok(Self { kind: CallKind::Function, members: function });
        }
        if !is_placeholder(&function) {
            return malformed("a call holds both `function` and `custom`");
        }
        Ok(Self { kind: CallKind::Freeform, members: custom })
    }

    /// Returns the JSON value of the arguments, which should be a string.
    pub(super) fn get_arguments(&self) -> Option<&'a str> {
        self.members.get(if self.kind == CallKind::Freeform { "input" } else { "arguments" })
    }

    /// Returns the id of the call in `entry`. Old llama.cpp builds put it in the body.
    pub(super) fn get_id(&self, entry: &Object<'a>) -> Result<String> {
        Ok(if entry.has("id") { entry } else { &self.members }.get_string("id")?.into())
    }
}

/// Returns whether every member of `object` is `null` or an empty string.
pub(super) fn is_placeholder(object: &Object<'_>) -> bool {
    object.members().all(|(_, value)| matches!(value, "null" | "\"\""))
}

/// Returns whether `entry` has no content. Servers that never omit a member send such entries.
pub(super) fn is_empty_entry(entry: &Object<'_>) -> bool {
    entry.members().all(|(key, value)| {
        matches!(key, "index" | "type")
            || matches!(value, "null" | "\"\"")
            || (value.starts_with('{')
                && Object::parse(value).is_ok_and(|body| is_placeholder(&body)))
    })
}

/// Returns whether `entry` reports a call that the provider ran, such as `{"type":"web_search"}`.
/// It has no function for a client to run.
pub(super) fn is_provider_call(entry: &Object<'_>) -> bool {
    let call_type = entry.get_string("type").unwrap_or_default();
    !matches!(&*call_type, "" | "function" | "custom")
        && !["name", "arguments", "input"].iter().any(|key| entry.has(key))
        && CallBody::parse(entry).is_ok_and(|body| is_placeholder(&body.members))
}

/// Returns the legacy call of a message or a delta, unless it is a placeholder.
pub(super) fn get_legacy_call<'a>(message: &Object<'a>) -> Result<Option<&'a str>> {
    let function = message.get_object(LEGACY_CALL)?;
    Ok((!is_placeholder(&function)).then(|| function.raw()))
}

/// Parses `entries`, which are from the `tool_calls` of `message`, and its legacy call.
pub(super) fn parse_calls<'a>(
    message: &Object<'a>,
    entries: &[Object<'a>],
) -> Result<Vec<Block<'a>>> {
    let mut blocks = Vec::new();
    for entry in entries.iter().filter(|entry| !is_empty_entry(entry)) {
        blocks.push(Block { raw: entry.raw(), content: BlockContent::Call(parse_call(entry)?) });
    }
    if let Some(raw) = get_legacy_call(message)? {
        blocks.push(Block { raw, content: BlockContent::Call(parse_legacy_call(raw)?) });
    }
    Ok(blocks)
}

pub(super) fn parse_call(entry: &Object<'_>) -> Result<Call> {
    let body = CallBody::parse(entry)?;
    let mut call = Call {
        kind: body.kind,
        id: body.get_id(entry)?,
        name: body.members.get_string("name")?.into(),
        arguments: decode_arguments(body.get_arguments()).into(),
        ..Call::default()
    };
    if body.kind == CallKind::Freeform {
        call.wire_type = "custom".into();
        call.class = ToolKind::Freeform.get_execution_class(&call.name);
    }
    Ok(call)
}

/// Parses `function`, the value of `function_call`. It has no id, so the gateway cannot answer it.
pub(super) fn parse_legacy_call(function: &str) -> Result<Call> {
    let call = parse_call(&Object::parse(&build_object(&[("function", function)]))?)?;
    Ok(Call { wire_type: LEGACY_CALL.into(), is_unanswerable: true, ..call })
}
