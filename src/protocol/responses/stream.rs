//! Parsing of Responses stream events.
//!
//! A call appears in up to four events, and clients differ in which one they use. If the events
//! disagree, `needs_reencoding` is set, so that the client receives the call that was authorized.

use super::item::{is_approval_request, parse_reply_item, parse_stop_reason};
use super::usage::parse_usage;
use crate::codec::Frame;
use crate::json::{self, Object, Result, malformed};
use crate::protocol::event::{build_event, get_event_type};
use crate::protocol::reply_shape::{mark_recognized, read_unknown_frame, reject_calls};
use crate::protocol::types::{
    BlockContent, BlockKey, Call, FrameKind, PartKind, PartialBlock, Progress, StopReason,
    StreamInputState,
};

const ITEM_ADDED: &str = "response.output_item.added";
const ITEM_DONE: &str = "response.output_item.done";

/// The field of a block that collects the `delta` of each of its events.
const DELTA_FIELD: &str = "";

/// A frame, its parsed data and its type.
struct Event<'a> {
    frame: &'a Frame<'a>,
    data: &'a Object<'a>,
    event_type: &'a str,
}

pub(super) fn read_frame(frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    if frame.data == "[DONE]" {
        return Ok(FrameKind::Ignorable);
    }
    let data = Object::parse(&frame.data)?;
    let event_type = get_event_type(frame, &data)?;
    let is_known = event_type.starts_with("response.");
    let is_error = event_type == "error" || data.has("error");
    if is_error && !(is_known && (data.has("response") || data.has("item"))) {
        return reject_calls(&frame.data).map(|()| FrameKind::Error);
    }
    if !is_known {
        if has_call_arguments(&event_type) {
            return malformed("a call's arguments are in an event of an unknown type");
        }
        return read_unknown_frame(frame, &data, state);
    }
    if let Some(replay) = mark_recognized(frame, state) {
        return Ok(replay);
    }
    let event = Event { frame, data: &data, event_type: &event_type };
    match (data.has("response"), data.has("item")) {
        (true, true) => malformed("an event holds both a response and an item"),
        (true, false) => read_lifecycle_event(&event, state),
        (false, true) => read_item_event(&event, state),
        (false, false) => read_content_event(&event, state),
    }
}

/// Reads an event that adds to an item, such as a text delta.
fn read_content_event(event: &Event<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    let Event { frame, data, event_type } = *event;
    let item_id = data.get_string("item_id").unwrap_or_default();
    let index = find_item_block(data, &[&item_id], state)
        .or_else(|| if data.has("output_index") { None } else { state.find_last_open_block() });
    let block = index.and_then(|index| state.blocks.get(index));
    let is_call = block.is_some_and(|block| block.kind == PartKind::Call);
    let is_arguments_event = has_call_arguments(event_type);
    if is_arguments_event && !is_call {
        return malformed("a call's arguments belong to no call item");
    }
    let text = data.get("delta").filter(|delta| delta.starts_with('"'));
    if !is_call && text.is_none() {
        reject_calls(&frame.data)?;
    }
    let (Some(index), Some(block)) = (index, block) else {
        return Ok(FrameKind::Ignorable);
    };
    let takes_delta = if is_call { is_arguments_event } else { !block.is_complete };
    if is_call {
        state.needs_reencoding |= !is_arguments_event || contradicts_call(data, block)?;
    }
    if takes_delta && let Some(text) = text {
        let ignored_values = [data.get("sequence_number"), data.get("obfuscation")];
        state.append_text_delta(index, DELTA_FIELD, frame, text, &ignored_values)?;
    }
    Ok(FrameKind::Delta(index))
}

/// Returns whether the arguments event `data` disagrees with the earlier events of `block`.
fn contradicts_call(data: &Object<'_>, block: &PartialBlock) -> Result<bool> {
    let item = block.parse_base()?;
    let differs =
        |event_key, item_key| data.has(event_key) && data.get(event_key) != item.get(item_key);
    let arguments = data.get("arguments").or(data.get("input")).map(json::parse_string);
    let differs_from_deltas = arguments
        .transpose()?
        .is_some_and(|arguments| !block.get_text(DELTA_FIELD).is_ok_and(|text| text == arguments));
    Ok(block.is_complete
        || differs("item_id", "id")
        || differs("name", "name")
        || differs_from_deltas
        || data.get("delta").is_some_and(|delta| !delta.starts_with('"')))
}

/// Reads an event that starts or finishes an item.
fn read_item_event(event: &Event<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    let item = event.data.get_object("item")?;
    let content = parse_reply_item(&item)?;
    let ids = [item.get_string("id")?, item.get_string("call_id")?];
    let wire_index = event.data.get_u64("output_index");
    let position = state.blocks.len() as u64;
    let key = BlockKey::new(wire_index.unwrap_or(position));
    let is_done = event.event_type == ITEM_DONE;

    let mut started_index = None;
    if is_done {
        started_index = find_item_block(event.data, &[&ids[0], &ids[1]], state);
        if started_index.is_none() && wire_index.is_none() {
            started_index = find_open_block(content.kind(), state);
        }
    }
    let index = match started_index {
        Some(index) => index,
        None if wire_index.is_some() && state.find_block(key).is_some() => {
            return Ok(state.reuse_block_key(key, event.frame));
        }
        None => {
            state.needs_reencoding |= key.wire_index != position;
            state.open_block(key, content.kind(), item.raw())
        }
    };
    // A client would run a call once for each `done` event.
    let Ok(block) = state.get_open_block(index) else {
        return Ok(FrameKind::DROP);
    };
    match (&content, block.kind) {
        (BlockContent::Call(call), PartKind::Call) => {
            state.needs_reencoding |= is_done && differs_from_block(call, block)?;
        }
        (BlockContent::Call(_), _) => return malformed("an item changed its type to a call"),
        // The provider ran the call itself. Its events are still buffered, so they are replaced.
        (_, PartKind::Call) => {
            block.is_complete = true;
            block.is_withdrawn = true;
            state.needs_reencoding = true;
            let added = event.data.with_member("type", &json::quote(ITEM_ADDED));
            let frames = vec![Frame::new(ITEM_ADDED, added), event.frame.to_static()];
            return Ok(FrameKind::Split(frames));
        }
        _ => {}
    }
    for id in &ids {
        state.add_block_id(id, index);
    }
    if is_approval_request(&item) {
        state.stop_reason = StopReason::Interrupted;
    }
    state.set_base_json(index, item.to_json())?;
    state.get_open_block(index)?.is_complete = is_done;
    Ok(FrameKind::Delta(index))
}

/// Returns whether the finished `call` disagrees with the `added` event and the deltas of `block`.
fn differs_from_block(call: &Call, block: &PartialBlock) -> Result<bool> {
    let initial = parse_block_call(block)?;
    let arguments = [initial.arguments.as_str(), &block.get_text(DELTA_FIELD)?].concat();
    Ok(!(arguments.is_empty() || arguments == call.arguments)
        || Call { arguments: call.arguments.clone(), ..initial } != *call)
}

/// Reads an event that holds the whole response, such as `response.created`.
fn read_lifecycle_event(event: &Event<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    let Event { frame, data, event_type } = *event;
    let response = data.get_object("response")?;
    if !response.has("output") {
        reject_calls(&frame.data)?;
    }
    let output = response.get_objects("output")?;
    if state.id.is_empty() {
        state.id = response.get_string("id")?.into();
        state.first_sequence_number = data.get_count("sequence_number");
    }
    state.usage = parse_usage(&response)?;
    match event_type {
        "response.completed" | "response.incomplete" | "response.done" => {}
        _ if !output.is_empty() => {
            let data = data.with_member("response", &response.with_member("output", "[]"));
            return Ok(FrameKind::Split(vec![frame.with_data(data)]));
        }
        "response.failed" => return Ok(FrameKind::Error),
        _ => return Ok(FrameKind::Start),
    }

    let mut frames = reconcile_output(&output, state)?;
    if !frames.is_empty() {
        frames.push(frame.to_static());
        return Ok(FrameKind::Split(frames));
    }
    if event_type == "response.incomplete"
        || parse_stop_reason(&response)? == StopReason::Interrupted
    {
        state.stop_reason = StopReason::Interrupted;
        // Neither a `done` event nor `output` has these calls, so no client would run them.
        for block in state.blocks.iter_mut().filter(|block| block.kind == PartKind::Call) {
            block.is_withdrawn |= !block.is_complete;
        }
    }
    Ok(state.add_terminal_frame(frame, Progress::Ended))
}

/// Matches the final `output` with the streamed blocks, which it may omit or reorder. Completes
/// unfinished blocks from it, and returns events for the items that were never streamed.
fn reconcile_output(
    output: &[Object<'_>],
    state: &mut StreamInputState,
) -> Result<Vec<Frame<'static>>> {
    let mut is_matched: Vec<_> = state.blocks.iter().map(|block| block.is_withdrawn).collect();
    let mut indexes_by_id = Vec::new();
    for item in output {
        let ids = [item.get_string("id")?, item.get_string("call_id")?];
        let index = ids.iter().find_map(|id| state.find_block_by_id(id));
        let slot = index.and_then(|index| is_matched.get_mut(index));
        let is_first_match = slot.is_some_and(|slot| !std::mem::replace(slot, true));
        indexes_by_id.push(if is_first_match { index } else { None });
    }
    // Some servers change or omit ids, so the other items are paired in order, by kind.
    let kinds = [PartKind::Content, PartKind::Reasoning, PartKind::HostedSearch, PartKind::Call];
    let mut unmatched_by_kind = kinds.map(|kind| {
        let blocks = state.blocks.iter().zip(&is_matched).enumerate();
        let unmatched =
            blocks.filter(|(_, (block, is_matched))| block.kind == kind && !**is_matched);
        (kind, unmatched.map(|(index, _)| index).collect::<Vec<_>>().into_iter())
    });

    let mut frames = Vec::new();
    for (item, index_by_id) in output.iter().zip(indexes_by_id) {
        let content = parse_reply_item(item)?;
        let index = index_by_id.or_else(|| {
            unmatched_by_kind.iter_mut().find(|(kind, _)| *kind == content.kind())?.1.next()
        });
        let Some(block) = index.and_then(|index| state.blocks.get_mut(index)) else {
            let output_index = (state.blocks.len() + frames.len() / 2).to_string();
            let members = [("output_index", &*output_index), ("item", item.raw())];
            frames.extend([ITEM_ADDED, ITEM_DONE].map(|name| build_event(name, &members)));
            continue;
        };
        let is_call = content.kind() == PartKind::Call;
        if is_call != (block.kind == PartKind::Call) {
            state.needs_reencoding = true;
        } else if !block.is_complete {
            block.base_json = item.to_json();
            block.is_complete = true;
            state.needs_reencoding |= is_call;
        } else if let BlockContent::Call(call) = content {
            state.needs_reencoding |= parse_block_call(block)? != call;
        }
    }
    Ok(frames)
}

/// Finds the block of the event `data` by its `output_index`, or else by one of `ids`.
///
/// Some servers omit `output_index`. Others reuse it, which has set `needs_reencoding`.
fn find_item_block(data: &Object<'_>, ids: &[&str], state: &StreamInputState) -> Option<usize> {
    let find_by_id = || ids.iter().find_map(|id| state.find_block_by_id(id));
    let Some(wire_index) = data.get_u64("output_index") else {
        return find_by_id();
    };
    let index = state.find_block(BlockKey::new(wire_index));
    if state.needs_reencoding && index.is_some() { find_by_id().or(index) } else { index }
}

/// Returns the earliest open block of `kind` among the most recent blocks.
fn find_open_block(kind: PartKind, state: &StreamInputState) -> Option<usize> {
    const MAX_LOOKBACK: usize = 256;
    let start = state.blocks.len().saturating_sub(MAX_LOOKBACK);
    let mut blocks = state.blocks.iter().enumerate().skip(start);
    blocks.find(|(_, block)| block.kind == kind && !block.is_complete).map(|(index, _)| index)
}

fn has_call_arguments(event_type: &str) -> bool {
    event_type.contains("function_call") || event_type.contains("custom_tool_call")
}

fn parse_block_call(block: &PartialBlock) -> Result<Call> {
    Ok(match parse_reply_item(&block.parse_base()?)? {
        BlockContent::Call(call) => call,
        _ => Call::default(),
    })
}
