//! Parsing of Messages stream events.

use super::block::{is_fallback, parse_reply_block, parse_stop_reason};
use super::rounds::extract_metadata;
use super::usage::parse_usage;
use crate::audit::Usage;
use crate::codec::Frame;
use crate::json::{Object, Result, malformed};
use crate::protocol::event::{build_event, get_event_type};
use crate::protocol::reply_shape::{mark_recognized, read_unknown_frame, reject_calls};
use crate::protocol::types::{BlockKey, FrameKind, PartKind, Progress, StreamInputState};

pub(super) fn read_frame(frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    if frame.data == "[DONE]" {
        return Ok(FrameKind::Ignorable);
    }
    let data = Object::parse(&frame.data)?;
    let event_type = get_event_type(frame, &data)?;
    let read_event = match &*event_type {
        "message_start" => read_message_start,
        "content_block_start" => read_block_start,
        "content_block_delta" => read_block_delta,
        "content_block_stop" => read_block_stop,
        "message_delta" => read_message_delta,
        "message_stop" => |frame: &Frame<'_>, _: &Object<'_>, state: &mut StreamInputState| {
            Ok(state.add_terminal_frame(frame, Progress::Ended))
        },
        "error" => return reject_calls(&frame.data).map(|()| FrameKind::Error),
        _ => {
            let kind = read_unknown_frame(frame, &data, state)?;
            let key = data.get_u64("index").map(BlockKey::new);
            return Ok(key.and_then(|key| state.find_block(key)).map_or(kind, FrameKind::Delta));
        }
    };
    match mark_recognized(frame, state) {
        Some(replay) => Ok(replay),
        None => read_event(frame, &data, state),
    }
}

/// Under programmatic tool calling, this event already contains complete blocks.
fn read_message_start(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    let message = data.get_object("message")?;
    let blocks = message.get_array("content")?;
    if blocks.is_empty() {
        state.usage = parse_usage(&message, Usage::default())?;
        state.round_metadata = extract_metadata(&message, &message)?;
        return Ok(FrameKind::Start);
    }
    let empty_start = data.with_member("message", &message.with_member("content", "[]"));
    let mut frames = vec![frame.with_data(empty_start)];
    for (index, block) in blocks.into_iter().enumerate() {
        let index = ("index", &*index.to_string());
        frames.push(build_event("content_block_start", &[index, ("content_block", block)]));
        frames.push(build_event("content_block_stop", &[index]));
    }
    Ok(FrameKind::Split(frames))
}

fn read_block_start(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    let position = state.blocks.len() as u64;
    let wire_index = data.get_u64("index");
    let key = BlockKey::new(wire_index.unwrap_or(position));
    match state.find_block(key).and_then(|index| state.blocks.get(index)) {
        Some(previous) if !previous.is_complete => {
            return malformed("a block's `index` is used twice");
        }
        Some(previous) if !previous.is_withdrawn => return Ok(state.reuse_block_key(key, frame)),
        _ => {}
    }
    // Clients look a block up by its position in the list, whatever its `index`.
    state.needs_reencoding |= wire_index != Some(position);
    if !data.has("content_block") {
        reject_calls(&frame.data)?;
    }
    let block = data.get_object("content_block")?;
    if is_fallback(&block) {
        for call in state.blocks.iter_mut().filter(|block| block.kind == PartKind::Call) {
            call.is_complete = true;
            call.is_withdrawn = true;
        }
    }
    Ok(FrameKind::Delta(state.open_block(key, parse_reply_block(&block)?.kind(), block.raw())))
}

fn read_block_delta(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    let index = find_event_block(data, state)?;
    let delta = data.get_object("delta")?;
    let block = state.get_open_block(index)?;
    let is_call = block.kind == PartKind::Call;
    if is_call {
        // Clients differ in whether deltas replace or extend an input from the start event.
        let has_initial_input = block.parse_base()?.get("input").is_some_and(|input| input != "{}");
        state.needs_reencoding |=
            has_initial_input || delta.get_string("type")? != "input_json_delta";
    }
    let has_one_field = delta.keys().count() == 2;
    for (key, value) in delta.members() {
        match key {
            "type" | "name" | "id" => {}
            _ if is_call && key != "partial_json" => state.needs_reencoding = true,
            "citation" => state.append_delta(index, "citations", &format!("[{value}]"))?,
            _ if !value.starts_with('"') => state.needs_reencoding |= is_call,
            _ if has_one_field => state.append_text_delta(index, key, frame, value, &[])?,
            _ => state.append_delta(index, key, value)?,
        }
    }
    Ok(FrameKind::Delta(index))
}

fn read_block_stop(
    _: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    let index = find_event_block(data, state)?;
    // A client would run a call once for each stop event.
    let Ok(block) = state.get_open_block(index) else {
        return Ok(FrameKind::DROP);
    };
    block.is_complete = true;
    block.is_withdrawn = data.is_true("incomplete");
    Ok(FrameKind::Delta(index))
}

fn read_message_delta(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    state.usage = parse_usage(data, state.usage)?;
    let delta = data.get_object("delta")?;
    state.set_stop_reason(parse_stop_reason(&delta)?);
    let metadata = extract_metadata(&delta, data)?;
    if !metadata.is_empty() {
        state.round_metadata = metadata;
    }
    Ok(state.add_terminal_frame(frame, Progress::Running))
}

/// Returns the block with the `index` of the event `data`, or the last block if it has no `index`.
fn find_event_block(data: &Object<'_>, state: &mut StreamInputState) -> Result<usize> {
    let index = match data.get_u64("index") {
        Some(wire_index) => state.find_block(BlockKey::new(wire_index)),
        None => {
            state.needs_reencoding = true;
            state.blocks.len().checked_sub(1)
        }
    };
    index.map_or_else(|| malformed("an event belongs to no open block"), Ok)
}
