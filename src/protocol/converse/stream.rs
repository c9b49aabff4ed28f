//! Parsing of ConverseStream events, and assembly of their blocks.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::block::{parse_block, parse_reply_block, parse_stop_reason};
use super::usage::parse_usage;
use crate::codec::Frame;
use crate::json::{self, Object, Result, build_object, malformed, quote};
use crate::protocol::content::coerce_to_object;
use crate::protocol::reply_shape::{mark_recognized, read_unknown_frame, reject_calls};
use crate::protocol::types::{
    Block, BlockKey, FrameKind, Part, PartKind, PartialBlock, Progress, StreamInputState,
};

pub(super) const INDEX_KEY: &str = "contentBlockIndex";

const EVENT_TYPES: [&str; 6] = [
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "contentBlockStop",
    "messageStop",
    "metadata",
];

/// The list field that collects a block's Base64 deltas, which cannot be concatenated as text.
const BINARY_FIELD: &str = "bytes";

pub(super) fn read_frame(frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    let data = Object::parse(&frame.data)?;
    if frame.name.ends_with("Exception") {
        return Ok(FrameKind::Error);
    }
    if !EVENT_TYPES.contains(&&*frame.name) {
        if data.has("start") || data.has("delta") {
            return malformed("an unknown event holds content");
        }
        return read_unknown_frame(frame, &data, state);
    }
    if let Some(replay) = mark_recognized(frame, state) {
        return Ok(replay);
    }
    let key = BlockKey::new(data.get_count(INDEX_KEY));
    let found_index = state.find_block(key);
    let is_complete = found_index
        .and_then(|index| state.blocks.get(index))
        .is_some_and(|block| block.is_complete);
    Ok(match &*frame.name {
        "messageStart" => FrameKind::Start,
        "contentBlockStart" | "contentBlockDelta" if is_complete => {
            state.reuse_block_key(key, frame)
        }
        "contentBlockStart" if found_index.is_some() => {
            return malformed("a block's `contentBlockIndex` is used twice");
        }
        "contentBlockStart" => {
            if !data.has("start") {
                reject_calls(&frame.data)?;
            }
            let start = data.get_object("start")?;
            state.needs_reencoding |= start.get_object("toolUse")?.has("input");
            FrameKind::Delta(state.open_block(key, parse_reply_block(&start)?.kind(), start.raw()))
        }
        "contentBlockDelta" => FrameKind::Delta(read_delta(frame, &data, key, state)?),
        // A client would run a call once for each stop event.
        "contentBlockStop" if is_complete => FrameKind::DROP,
        "contentBlockStop" => {
            let index = found_index
                .unwrap_or_else(|| state.open_block(key, PartKind::Content, r#"{"text":""}"#));
            state.get_open_block(index)?.is_complete = true;
            FrameKind::Delta(index)
        }
        "messageStop" => {
            state.set_stop_reason(parse_stop_reason(&data)?);
            state.add_terminal_frame(frame, Progress::Stopped)
        }
        _ => {
            state.usage = parse_usage(&data)?;
            state.add_terminal_frame(frame, Progress::Running)
        }
    })
}

pub(super) fn assemble_part(block: &PartialBlock) -> Result<Part> {
    let base = block.parse_base()?;
    let input = block.get_text("input")?;
    let citations = block.get_list("citations");
    let text = ["\"", block.get_escaped("text"), "\""].concat();
    let raw = if base.has("toolUse") {
        base.map_member("toolUse", |call| Ok(call.with_member("input", coerce_to_object(&input))))?
    } else if base.has("toolResult") {
        let content = block.get_list("content");
        base.map_member("toolResult", |result| Ok(result.with_member("content", &content)))?
    } else if block.kind == PartKind::Reasoning {
        let reasoning = match join_binary_deltas(block)? {
            Some(bytes) => build_object(&[("redactedContent", &bytes)]),
            None => {
                let members = Object::parse(&block.to_json("")?)?.with_member("text", &text);
                build_object(&[("reasoningText", &members)])
            }
        };
        build_object(&[("reasoningContent", &reasoning)])
    } else if let Some(bytes) = join_binary_deltas(block)? {
        let source = build_object(&[("bytes", &bytes)]);
        base.map_member("image", |image| Ok(image.with_member("source", &source)))?
    } else if citations != "[]" {
        let content = json::build_array([build_object(&[("text", &text)])]);
        let members = build_object(&[("content", &content), ("citations", &citations)]);
        build_object(&[("citationsContent", &members)])
    } else if base.keys().next().is_none() {
        Object::parse(&block.to_json("")?)?.with_member("text", &text)
    } else {
        block.to_json("")?
    };
    let mut part = Part::from(Block { raw: &raw, content: parse_block(&Object::parse(&raw)?)? });
    if let Some(call) = &mut part.call
        && !input.is_empty()
    {
        call.arguments = input;
    }
    Ok(part)
}

/// Appends the delta in `data` to the block under `key`, and returns that block's index.
fn read_delta(
    frame: &Frame<'_>,
    data: &Object<'_>,
    key: BlockKey,
    state: &mut StreamInputState,
) -> Result<usize> {
    let delta = data.get_object("delta")?;
    // Text and reasoning blocks have no start event.
    let kind = if delta.has("reasoningContent") { PartKind::Reasoning } else { PartKind::Content };
    let index = state.find_or_open_block(key, kind);
    if delta.has("toolUse") != state.get_open_block(index)?.parse_base()?.has("toolUse") {
        return malformed("a delta's type does not match its block");
    }
    if let Some(content) = delta.get("toolResult") {
        state.append_delta(index, "content", content)?;
    }
    if let Some(citation) = delta.get("citation") {
        state.append_delta(index, "citations", &format!("[{citation}]"))?;
    }
    let image_source = delta.get_object("image")?.get_object("source")?;
    if let Some(bytes) = image_source.get("bytes") {
        state.append_delta(index, BINARY_FIELD, &format!("[{bytes}]"))?;
    } else if image_source.has("s3Location") {
        let base_json = state
            .get_open_block(index)?
            .parse_base()?
            .map_member("image", |image| Ok(image.with_member("source", image_source.raw())))?;
        state.set_base_json(index, base_json)?;
    }

    let nested = delta.get("toolUse").or(delta.get("reasoningContent")).map(Object::parse);
    let nested = nested.transpose()?;
    let fields = nested.as_ref().unwrap_or(&delta);
    state.needs_reencoding |= delta.has("toolUse") && !fields.keys().eq(["input"]);
    let has_one_field = fields.keys().count() == 1 && delta.keys().count() == 1;
    for (key, value) in fields.members().filter(|(_, value)| value.starts_with('"')) {
        if key == "redactedContent" {
            state.append_delta(index, BINARY_FIELD, &format!("[{value}]"))?;
        } else if has_one_field {
            // `p` is random padding.
            state.append_text_delta(index, key, frame, value, &[data.get("p")])?;
        } else {
            state.append_delta(index, key, value)?;
        }
    }
    Ok(index)
}

/// Returns the Base64 deltas of `block` as one string literal, if it has any.
fn join_binary_deltas(block: &PartialBlock) -> Result<Option<String>> {
    let list = block.get_list(BINARY_FIELD);
    let deltas = json::parse_array(&list)?;
    if let [] | [_] = deltas.as_slice() {
        return Ok(deltas.first().map(|delta| (*delta).to_owned()));
    }
    let mut bytes = Vec::new();
    for delta in deltas {
        if BASE64_STANDARD.decode_vec(&*json::parse_string(delta)?, &mut bytes).is_err() {
            return malformed("a binary delta is not Base64");
        }
    }
    Ok(Some(quote(&BASE64_STANDARD.encode(bytes))))
}
