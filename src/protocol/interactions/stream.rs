//! Parsing of the events of a streamed interaction.

use super::partial_step::add_delta;
use super::step::{parse_reply_step, parse_stop_reason, reject_calls_outside_steps};
use super::usage::parse_usage;
use crate::codec::Frame;
use crate::json::{Object, Result, build_object, malformed, quote};
use crate::protocol::event::resolve_event_type;
use crate::protocol::reply_shape::{mark_recognized, read_unknown_frame, reject_calls};
use crate::protocol::types::{
    BlockContent, BlockKey, FrameKind, PartKind, Progress, ProtocolSpec, StreamInputState,
};

type EventReader = fn(&Frame<'_>, &Object<'_>, &mut StreamInputState) -> Result<FrameKind>;

pub(super) fn read_frame(frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
    if frame.data == ProtocolSpec::COMMON.end_marker {
        if state.progress == Progress::Running {
            return malformed("the stream ended before the reply did");
        }
        return Ok(state.add_terminal_frame(frame, Progress::Ended));
    }
    let data = Object::parse(&frame.data)?;
    let read_event: EventReader = match &*resolve_event_type(frame, data.get_string("event_type")?)?
    {
        "step.delta" => read_step_delta,
        "step.start" => read_step_start,
        "step.stop" => read_step_stop,
        "interaction.created" => read_created,
        "interaction.status_update" => read_status_update,
        "interaction.completed" => read_completed,
        "error" => read_error,
        "" if data.has("error") => read_error,
        _ if data.has("index") => return malformed("an event of an unknown type changes a step"),
        _ => return read_unknown_frame(frame, &data, state),
    };
    match mark_recognized(frame, state) {
        Some(replay) => Ok(replay),
        None => read_event(frame, &data, state),
    }
}

/// Builds a frame that has `event_type` as its name and in its data.
pub(super) fn build_event(event_type: &str, members: &[(&str, &str)]) -> Frame<'static> {
    let data = build_object(&[members, &[("event_type", &*quote(event_type))]].concat());
    Frame::new(event_type, data)
}

fn read_created(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    reject_calls(&frame.data)?;
    state.id = data.get_object("interaction")?.get_string("id")?.into();
    Ok(FrameKind::Start)
}

fn read_status_update(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    reject_calls(&frame.data)?;
    if state.id.is_empty() {
        state.id = data.get_string("interaction_id")?.into();
    }
    if matches!(&*data.get_string("status")?, "" | "in_progress" | "queued") {
        return Ok(if state.blocks.is_empty() { FrameKind::Start } else { FrameKind::Ignorable });
    }
    end_round(data, state)?;
    Ok(state.add_terminal_frame(frame, Progress::Stopped))
}

fn read_completed(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    let interaction = data.get_object("interaction")?;
    reject_calls(&data.without_member("interaction"))?;
    reject_calls_outside_steps(&interaction)?;
    let steps = interaction.get_objects("steps")?;
    if state.blocks.is_empty() && !steps.is_empty() {
        // No event had these steps, so events are built for them.
        let mut frames = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let index = ("index", &*index.to_string());
            frames.push(build_event("step.start", &[index, ("step", step.raw())]));
            frames.push(build_event("step.stop", &[index]));
        }
        frames.push(frame.to_static());
        return Ok(FrameKind::Split(frames));
    }
    // This copy of a call can differ from the one that is authorized.
    state.needs_reencoding |= steps.iter().any(|step| reject_calls(step.raw()).is_err());
    let id = interaction.get_string("id")?;
    if !id.is_empty() {
        state.id = id.into();
    }
    end_round(&interaction, state)?;
    Ok(state.add_terminal_frame(frame, Progress::Ended))
}

/// Records the `status` and the `usage` of `parent`.
fn end_round(parent: &Object<'_>, state: &mut StreamInputState) -> Result<()> {
    if parent.has("usage") {
        state.usage = parse_usage(parent)?;
    }
    state.set_stop_reason(parse_stop_reason(parent)?);
    Ok(())
}

fn read_error(
    frame: &Frame<'_>,
    _: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    reject_calls(&frame.data)?;
    Ok(state.read_error_frame(frame))
}

fn read_step_start(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    let key = parse_block_key(data)?;
    if state.find_block(key).is_some() {
        return Ok(state.reuse_block_key(key, frame));
    }
    reject_calls(&data.without_member("step"))?;
    let step = data.get_object("step")?;
    let content = parse_reply_step(&step)?;
    // Clients differ in whether later deltas replace these arguments or extend them.
    state.needs_reencoding |=
        matches!(&content, BlockContent::Call(call) if !matches!(&*call.arguments, "" | "{}"));
    Ok(FrameKind::Delta(state.open_block(key, content.kind(), step.raw())))
}

fn read_step_delta(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    if data.has("step") {
        return malformed("a `step.delta` event has a `step`");
    }
    // A resumed stream can start in the middle of a step.
    let index = state.find_or_open_block(parse_block_key(data)?, PartKind::Content);
    add_delta(frame, data, index, state)?;
    Ok(FrameKind::Delta(index))
}

fn read_step_stop(
    frame: &Frame<'_>,
    data: &Object<'_>,
    state: &mut StreamInputState,
) -> Result<FrameKind> {
    reject_calls(&frame.data)?;
    if data.has("usage") {
        state.usage = parse_usage(data)?;
    }
    let index = state.find_or_open_block(parse_block_key(data)?, PartKind::Content);
    if let Some(block) = state.blocks.get_mut(index) {
        block.is_complete = true;
    }
    Ok(FrameKind::Delta(index))
}

fn parse_block_key(data: &Object<'_>) -> Result<BlockKey> {
    match data.get_u64("index") {
        Some(index) => Ok(BlockKey::new(index)),
        None => malformed("the `index` of a step is not an unsigned integer"),
    }
}
