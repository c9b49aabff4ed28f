//! Parsing of Chat Completions stream chunks.
//!
//! A chunk that mixes content which the engine routes differently (several choices, or text and a
//! call) is split into simpler chunks.

use super::call::{LEGACY_CALL, get_legacy_call, is_empty_entry, is_provider_call};
use super::message::{REASONING_KEYS, join_values, merge_fragments};
use super::stream_call::{self, REASONING_INDEX, TEXT_INDEX};
use super::usage::{find_nested_usage, parse_stop_reason, parse_usage};
use crate::codec::Frame;
use crate::json::{self, Object, Result, build_object, is_same_key, malformed};
use crate::protocol::reply_shape::{mark_recognized, read_unknown_frame, reject_calls};
use crate::protocol::types::{
    BlockKey, FrameKind, Part, PartKind, PartialBlock, Progress, StopReason, StreamInputState,
};

/// A frame and its parsed data.
struct Chunk<'a> {
    frame: &'a Frame<'a>,
    data: Object<'a>,
}

pub(super) fn read_frame(frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    if frame.data.starts_with("[DONE]") {
        return read_end_marker(frame, state);
    }
    let chunk = Chunk { frame, data: Object::parse(&frame.data)? };
    let data = &chunk.data;
    if !(data.has("choices") || data.has("error") || (state.is_recognized && data.has("usage"))) {
        return read_unknown_frame(frame, data, state);
    }
    if let Some(replay) = mark_recognized(frame, state) {
        return Ok(replay);
    }
    let choices = data.get_objects("choices")?;
    if state.start_data.is_empty() && !choices.is_empty() {
        state.start_data = data.with_member("choices", "[]");
    }
    if data.has("usage") {
        state.usage = parse_usage(data)?;
    }
    match choices.as_slice() {
        [] => read_empty_chunk(&chunk, state),
        _ if data.has("error") => {
            Ok(FrameKind::Split(vec![frame.with_data(data.with_member("choices", "[]"))]))
        }
        [choice] => read_choice(&chunk, choice, state),
        _ => Ok(FrameKind::Split(
            choices.iter().map(|choice| chunk.with_choice(choice.raw())).collect(),
        )),
    }
}

/// Assembles a block of text or reasoning as an object with some of a message's members.
pub(super) fn assemble_text_part(block: &PartialBlock) -> Result<Part> {
    let mut json = block.to_json("")?;
    let details = block.get_list("reasoning_details");
    if details != "[]" {
        let details = merge_fragments(&details)?;
        json = json::set_member(&json, "reasoning_details", &details)?;
    }
    // Mistral streams its thinking as a list of chunks, and then its answer as a string.
    let chunks = block.get_list("content");
    if chunks != "[]" {
        let text = ["\"", block.get_escaped("content"), "\""].concat();
        let content = merge_fragments(&join_values("content", &chunks, &text)?)?;
        json = json::set_member(&json, "content", &content)?;
    }
    Ok(Part::new(json, block.kind))
}

fn read_end_marker(frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    if !state.leading_frames.is_empty() {
        return malformed("the stream's events do not have the format of the route's API");
    }
    // Some servers send no `finish_reason`, so the arguments must show that each call is complete.
    if state.progress == Progress::Running && !state.blocks.iter().all(stream_call::is_finished) {
        return malformed("the stream ended in the middle of a call");
    }
    Ok(state.add_terminal_frame(frame, Progress::Ended))
}

fn read_empty_chunk(chunk: &Chunk<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    reject_calls(&chunk.frame.data)?;
    Ok(if chunk.data.has("error") {
        state.read_error_frame(chunk.frame)
    } else if chunk.data.has("usage") && state.hides_usage {
        FrameKind::DROP
    } else if chunk.data.has("usage") {
        state.add_terminal_frame(chunk.frame, Progress::Running)
    } else {
        FrameKind::Ignorable
    })
}

fn read_choice(
    chunk: &Chunk<'_>,
    choice: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    if let Some(message) = choice.get("message") {
        let delta = choice.get("delta").unwrap_or(message);
        let choice = choice.edit_members(&[("message", None), ("delta", Some(delta))]);
        return Ok(FrameKind::Split(vec![chunk.with_choice(&choice)]));
    }
    let delta = choice.get_object("delta")?;
    let choice_index = choice.get_count("index");
    let entries = delta.get_objects("tool_calls")?;
    let legacy_call = get_legacy_call(&delta)?;
    let has_text = iter_text_members(&delta).any(|(_, value)| value.len() > 2);
    let has_calls = legacy_call.is_some()
        || entries.iter().any(|entry| {
            let key = stream_call::get_block_key(entry, choice_index);
            let continues_call =
                || key.is_ok_and(|key| stream_call::find_call(key, state).is_some());
            !is_provider_call(entry) && (!is_empty_entry(entry) || continues_call())
        });
    let remove_calls = || delta.edit_members(&[("tool_calls", None), (LEGACY_CALL, None)]);
    if has_text && has_calls {
        let calls: Vec<_> = delta.members().filter(|(key, _)| is_call_key(key)).collect();
        return Ok(FrameKind::Split(vec![
            chunk.without_finish_reason(choice, &remove_calls()),
            chunk.with_choice(&choice.with_member("delta", &build_object(&calls))),
        ]));
    }

    let is_finished = choice.get("finish_reason").is_some_and(|reason| reason != "\"\"");
    let is_template = has_text
        && !is_finished
        && entries.is_empty()
        && !chunk.data.has("usage")
        && iter_text_members(&delta).count() == 1;
    let text_index = read_text(&delta, choice_index, is_template.then_some(chunk), state)?;
    let mut block_index = if has_text { text_index } else { None };
    // A later choice can start while a call is buffered, and no other chunk has its role.
    let starts_choice = choice_index > 0 && delta.has("role") && block_index.is_none();
    if starts_choice || entries.iter().any(is_provider_call) {
        let key = BlockKey { choice_index, wire_index: TEXT_INDEX };
        let index = state.find_or_open_block(key, PartKind::Content);
        for entry in entries.iter().filter(|entry| is_provider_call(entry)) {
            stream_call::read_provider_call(entry, choice_index, index, state)?;
        }
        block_index = Some(index);
    }
    if has_calls {
        for entry in entries.iter().filter(|entry| !is_provider_call(entry)) {
            block_index = stream_call::read_entry(entry, choice_index, state)?.or(block_index);
        }
        if let Some(function) = legacy_call {
            block_index = Some(stream_call::read_legacy_call(function, choice_index, state)?);
        }
    }
    let kind = block_index.map_or(FrameKind::Ignorable, FrameKind::Delta);
    if !is_finished {
        return Ok(kind);
    }

    if !chunk.data.has("usage") {
        state.usage = find_nested_usage(&chunk.data, choice).unwrap_or(state.usage);
    }
    if parse_stop_reason(choice) == StopReason::Interrupted {
        state.stop_reason = StopReason::Interrupted;
        stream_call::withdraw_unnamed_calls(choice_index, state);
    }
    if has_text {
        state.trailing_text_frames.push(chunk.without_finish_reason(choice, delta.raw()));
    }
    if !has_calls {
        return Ok(state.add_terminal_frame(chunk.frame, Progress::Stopped));
    }
    let without_calls = chunk.with_choice(&choice.with_member("delta", &remove_calls()));
    state.add_terminal_frame(&without_calls, Progress::Stopped);
    Ok(kind)
}

/// Appends the text and the reasoning in `delta`, and returns the index of the last block that
/// changed. `template` is the chunk, if one text member is its only content.
fn read_text(
    delta: &Object<'_>,
    choice_index: u64,
    template: Option<&Chunk<'_>>,
    state: &mut StreamInputState,
) -> Result<Option<usize>> {
    let mut last_index = None;
    for (key, value) in iter_text_members(delta) {
        let (wire_index, kind) = if REASONING_KEYS.contains(&key) {
            (REASONING_INDEX, PartKind::Reasoning)
        } else {
            (TEXT_INDEX, PartKind::Content)
        };
        let index = state.find_or_open_block(BlockKey { choice_index, wire_index }, kind);
        if !value.starts_with(['"', '[']) {
            let base_json = state.get_open_block(index)?.parse_base()?.with_member(key, value);
            state.set_base_json(index, base_json)?;
        } else if let Some(chunk) = template {
            let ignored_values = [chunk.data.get("obfuscation"), chunk.data.get("created")];
            state.append_text_delta(index, key, chunk.frame, value, &ignored_values)?;
        } else {
            state.append_delta(index, key, value)?;
        }
        last_index = Some(index);
    }
    Ok(last_index)
}

/// Iterates over the members of `delta` that are neither calls nor per-chunk metadata.
fn iter_text_members<'a, 'b>(delta: &'b Object<'a>) -> impl Iterator<Item = (&'b str, &'a str)> {
    delta.members().filter(|(key, value)| {
        *value != "null"
            && !matches!(*key, "role" | "index" | "channel" | "token_id")
            && !is_call_key(key)
    })
}

fn is_call_key(key: &str) -> bool {
    is_same_key(key, "tool_calls") || is_same_key(key, LEGACY_CALL)
}

impl Chunk<'_> {
    /// Returns the frame with `choice` as its only choice.
    fn with_choice(&self, choice: &str) -> Frame<'static> {
        self.frame.with_data(self.data.with_member("choices", &json::build_array([choice])))
    }

    /// Returns the frame with `delta` in `choice`, and with no `finish_reason` and no `usage`.
    fn without_finish_reason(&self, choice: &Object<'_>, delta: &str) -> Frame<'static> {
        let choice =
            choice.edit_members(&[("delta", Some(delta)), ("finish_reason", Some("null"))]);
        let choices = json::build_array([choice]);
        self.frame
            .with_data(self.data.edit_members(&[("choices", Some(&choices)), ("usage", None)]))
    }
}
