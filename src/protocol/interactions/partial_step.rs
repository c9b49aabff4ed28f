//! Accumulation of the deltas of a streamed step, and assembly of the complete step.

use super::step::{has_tool_data, parse_reply_step};
use crate::codec::Frame;
use crate::json::{self, Object, Result, build_object, malformed};
use crate::protocol::content::coerce_to_object;
use crate::protocol::event::build_typed_object;
use crate::protocol::reply_shape::reject_calls;
use crate::protocol::types::{Block, Part, PartKind, PartialBlock, StreamInputState};

/// The field of a [`PartialBlock`] that lists its blocks other than text. Each element has the
/// block as `content`, and the length of the escaped text before it as `offset`.
const MEDIA_FIELD: &str = "media";

/// Bounds the cost of merging a delta, which is the product of the two member counts.
const MAX_MERGED_MEMBERS: usize = 64;

/// Adds the delta of the `step.delta` event `frame`, parsed as `data`, to the block `index`.
pub(super) fn add_delta(
    frame: &Frame<'_>,
    data: &Object<'_>,
    index: usize,
    state: &mut StreamInputState,
) -> Result<()> {
    let delta = data.get_object("delta")?;
    if state.get_open_block(index)?.kind == PartKind::Call {
        return add_call_delta(&delta, index, state);
    }
    let delta_type = delta.get_string("type")?;
    if !has_tool_data(&delta_type) {
        reject_calls(&frame.data)?;
    }
    let content = match &*delta_type {
        "arguments_delta" => return malformed("an `arguments_delta` belongs to no function call"),
        "text_annotation_delta" => {
            let annotations = json::build_array(delta.get_array("annotations")?);
            return state.append_delta(index, "annotations", &annotations);
        }
        "thought_summary" => delta.get_object("content")?,
        "text" | "image" | "audio" | "video" | "document" => delta.clone(),
        _ => return merge_members(&delta, index, state),
    };
    if let Some(text) = content.get("text").filter(|text| text.starts_with('"')) {
        return state.append_text_delta(index, "text", frame, text, &[data.get("event_id")]);
    }
    let offset = state.get_open_block(index)?.get_escaped("text").len().to_string();
    let element = build_object(&[("offset", &offset), ("content", content.raw())]);
    state.append_delta(index, MEDIA_FIELD, &json::build_array([element]))
}

fn add_call_delta(delta: &Object<'_>, index: usize, state: &mut StreamInputState) -> Result<()> {
    let has_only_key = |expected: &str| delta.keys().all(|key| key == "type" || key == expected);
    match &*delta.get_string("type")? {
        "arguments_delta" if has_only_key("arguments") => {
            let fragment = delta.get("arguments").unwrap_or("\"\"");
            json::strip_quotes(fragment)?;
            state.append_delta(index, "arguments", fragment)
        }
        _ if has_only_key("signature") => merge_members(delta, index, state),
        _ => malformed("a delta changes a function call in a way that the API does not define"),
    }
}

/// Sets the members of `delta`, other than its type, in the block `index`.
fn merge_members(delta: &Object<'_>, index: usize, state: &mut StreamInputState) -> Result<()> {
    let members = delta.members().filter(|(key, _)| !json::is_same_key(key, "type"));
    let edits: Vec<_> = members.map(|(key, value)| (key, Some(value))).collect();
    if edits.len() > MAX_MERGED_MEMBERS {
        return malformed(format!("a delta has more than {MAX_MERGED_MEMBERS} members"));
    }
    let merged = state.get_open_block(index)?.parse_base()?.edit_members(&edits);
    state.set_base_json(index, merged)
}

/// Converts `block` to the step that a buffered reply would have.
pub(super) fn assemble_step(block: &PartialBlock) -> Result<Part> {
    let base = block.parse_base()?;
    if block.kind != PartKind::Call {
        return Ok(Part::new(assemble_content(block, &base)?, block.kind));
    }
    let mut part = Part::from(Block { raw: base.raw(), content: parse_reply_step(&base)? });
    let arguments = block.get_text("arguments")?;
    if let Some(call) = &mut part.call
        && !arguments.is_empty()
    {
        part.raw = base.with_member("arguments", coerce_to_object(&arguments));
        call.arguments = arguments;
    }
    Ok(part)
}

/// Returns `base` with the text and the media of `block`, in the order in which they arrived.
fn assemble_content(block: &PartialBlock, base: &Object<'_>) -> Result<String> {
    let key = if block.kind == PartKind::Reasoning { "summary" } else { "content" };
    let text = block.get_escaped("text");
    let media_json = block.get_list(MEDIA_FIELD);
    let media = Object::parse_list(&media_json)?;
    if text.is_empty() && media.is_empty() {
        return Ok(base.to_json());
    }
    let mut content: Vec<_> = base.get_array(key)?.into_iter().map(str::to_owned).collect();
    let mut annotations = Some(block.get_list("annotations")).filter(|list| list != "[]");
    let mut text_start = 0;
    for element in media.iter().map(Some).chain([None]) {
        let offset = element.and_then(|element| element.get_u64("offset")?.try_into().ok());
        let text_end = offset.unwrap_or(text.len());
        let segment = text.get(text_start..text_end).unwrap_or_default();
        if !segment.is_empty() {
            content.push(build_text_block(segment, annotations.take().as_deref()));
        }
        content.extend(element.and_then(|element| element.get("content")).map(str::to_owned));
        text_start = text_end;
    }
    Ok(base.with_member(key, &json::build_array(content)))
}

fn build_text_block(escaped_text: &str, annotations: Option<&str>) -> String {
    let literal = ["\"", escaped_text, "\""].concat();
    let mut members = vec![("text", &*literal)];
    members.extend(annotations.map(|list| ("annotations", list)));
    build_typed_object("text", &members)
}
