//! Parsing of Gemini stream chunks. Each chunk is a complete response object.

use super::part::{build_candidates, parse_reply_part, parse_stop_reason};
use super::rounds::extract_metadata;
use super::usage::{OUTPUT_COUNTERS, parse_usage};
use crate::codec::Frame;
use crate::json::{self, Object, Result};
use crate::protocol::reply_shape::{mark_recognized, read_unknown_frame, reject_calls};
use crate::protocol::types::{
    BlockKey, FrameKind, PartKind, Progress, StopReason, StreamInputState,
};

/// A chunk has at least one of these members.
const CHUNK_KEYS: [&str; 4] = ["candidates", "usageMetadata", "promptFeedback", "error"];

/// A frame, and the response object in its data.
struct Chunk<'a> {
    frame: &'a Frame<'a>,
    data: Object<'a>,
}

pub(super) fn read_frame(frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    read_chunk(frame, Object::parse(&frame.data)?, state)
}

/// Reads the response object `data`, which is a subslice of `frame.data`.
pub(super) fn read_chunk<'a>(
    frame: &'a Frame<'a>,
    data: Object<'a>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    let chunk = Chunk { frame, data };
    if !CHUNK_KEYS.iter().any(|key| chunk.data.has(key)) {
        return read_unknown_frame(frame, &chunk.data, state);
    }
    if let Some(replay) = mark_recognized(frame, state) {
        return Ok(replay);
    }
    if chunk.data.has("usageMetadata") {
        state.usage = parse_usage(&chunk.data)?;
    }
    if state.start_data.is_empty() {
        state.start_data = chunk.data.without_member("candidates");
    }
    match chunk.data.get_objects("candidates")?.as_slice() {
        [] => read_empty_chunk(&chunk, state),
        [candidate] => read_candidate(&chunk, candidate, state),
        candidates => {
            let lists = candidates.iter().map(|candidate| json::build_array([candidate.raw()]));
            Ok(FrameKind::Split(lists.map(|list| chunk.with_candidates(&list)).collect()))
        }
    }
}

fn read_empty_chunk(chunk: &Chunk<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    reject_calls(&chunk.frame.data)?;
    if chunk.data.has("error") {
        return Ok(state.read_error_frame(chunk.frame));
    }
    if chunk.data.get_object("promptFeedback")?.has("blockReason") {
        state.stop_reason = StopReason::Interrupted;
    } else if state.progress != Progress::Stopped {
        return Ok(FrameKind::Ignorable);
    }
    Ok(state.add_terminal_frame(chunk.frame, Progress::Stopped))
}

fn read_candidate(
    chunk: &Chunk<'_>,
    candidate: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    let parts = candidate.get_object("content")?.get_objects("parts")?;
    let call_count = parts.iter().filter(|part| part.has("functionCall")).count();
    // Text is sent at once and calls are buffered, so they cannot share a frame.
    if (1..parts.len()).contains(&call_count)
        && let Some((last, leading)) = parts.split_last()
    {
        let mut frames = Vec::new();
        for part in leading {
            frames.push(chunk.without_finish_reason(candidate, std::slice::from_ref(part))?);
        }
        let last = build_candidates(candidate, &json::build_array([last.raw()]));
        frames.push(chunk.with_candidates(&last));
        return Ok(FrameKind::Split(frames));
    }

    let key = BlockKey { choice_index: candidate.get_count("index"), wire_index: 0 };
    let is_finished = candidate.has("finishReason");
    let template = (parts.len() == 1 && !is_finished).then_some(chunk);
    let mut block_index = None;
    for part in &parts {
        block_index = read_part(part, key, template, state)?.or(block_index);
    }
    let kind = block_index.map_or(FrameKind::Ignorable, FrameKind::Delta);
    if !is_finished {
        return Ok(kind);
    }
    state.stop_reason = parse_stop_reason(candidate)?;
    // Part indexes do not span the chunks of a stream.
    state.round_metadata = extract_metadata(candidate, 0);
    if call_count > 0 {
        let without_calls = chunk.with_candidates(&build_candidates(candidate, r#"[{"text":""}]"#));
        state.add_terminal_frame(&without_calls, Progress::Stopped);
        return Ok(kind);
    }
    if block_index.is_some() {
        state.trailing_text_frames.push(chunk.without_finish_reason(candidate, &parts)?);
    }
    Ok(state.add_terminal_frame(chunk.frame, Progress::Stopped))
}

/// Adds `part` to `state` and returns its block's index, or `None` if it is empty. `template` is
/// the chunk, if `part` is its only content.
fn read_part(
    part: &Object<'_>,
    key: BlockKey,
    template: Option<&Chunk<'_>>,
    state: &mut StreamInputState,
) -> Result<Option<usize>> {
    let kind = parse_reply_part(part)?.kind();
    // A part with any other member, such as a signature, must not be merged with its neighbours.
    let is_plain_text = part.keys().all(|key| matches!(key, "text" | "thought"));
    let (Some(text), true) = (part.get("text"), is_plain_text) else {
        let index = state.open_block(key, kind, part.raw());
        state.get_open_block(index)?.is_complete = true;
        return Ok(Some(index));
    };
    if text == "\"\"" {
        return Ok(None);
    }
    let open_index = state.find_block(key).filter(|index| {
        state.blocks.get(*index).is_some_and(|block| !block.is_complete && block.kind == kind)
    });
    let base_json = if kind == PartKind::Reasoning { r#"{"thought":true}"# } else { "{}" };
    let index = open_index.unwrap_or_else(|| state.open_block(key, kind, base_json));
    match template {
        // The intermediate counts can be skipped, since the terminal frame has the final ones.
        Some(chunk) => {
            let usage = chunk.data.get_object("usageMetadata")?;
            let counters = OUTPUT_COUNTERS.map(|key| usage.get(key));
            state.append_text_delta(index, "text", chunk.frame, text, &counters)?;
        }
        None => state.append_delta(index, "text", text)?,
    }
    Ok(Some(index))
}

impl Chunk<'_> {
    fn with_candidates(&self, candidates: &str) -> Frame<'static> {
        let response = self.data.with_member("candidates", candidates);
        self.frame.with_data(json::splice(&self.frame.data, self.data.raw(), &response))
    }

    /// Returns the frame with `parts` as the content of `candidate`, without the members
    /// that belong in the last chunk.
    fn without_finish_reason(
        &self,
        candidate: &Object<'_>,
        parts: &[Object<'_>],
    ) -> Result<Frame<'static>> {
        let candidate =
            candidate.edit_members(&[("finishReason", None), ("groundingMetadata", None)]);
        let parts = json::build_array(parts.iter().map(Object::raw));
        Ok(self.with_candidates(&build_candidates(&Object::parse(&candidate)?, &parts)))
    }
}
