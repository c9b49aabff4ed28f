//! Content blocks, call arguments and tool results, where several APIs share their format.

use std::borrow::Cow;

use crate::json::{self, Object, Result};
use crate::protocol::types::{Block, BlockContent, Part};

/// Parses the member `content` of `message`, which is a string or a list of blocks.
pub(super) fn parse_content<'a>(
    message: &Object<'a>,
    parse_block: impl FnMut(&Object<'a>) -> Result<BlockContent<'a>>,
) -> Result<Vec<Block<'a>>> {
    match message.get("content") {
        Some(raw) if raw.starts_with('"') => {
            Ok(vec![Block { raw, content: BlockContent::Text(raw) }])
        }
        _ => parse_blocks(&message.get_objects("content")?, parse_block),
    }
}

pub(super) fn parse_blocks<'a>(
    blocks: &[Object<'a>],
    mut parse_block: impl FnMut(&Object<'a>) -> Result<BlockContent<'a>>,
) -> Result<Vec<Block<'a>>> {
    blocks
        .iter()
        .map(|block| Ok(Block { raw: block.raw(), content: parse_block(block)? }))
        .collect()
}

/// Classifies `block` as text if it has the member `text`.
pub(super) fn parse_text_block<'a>(block: &Object<'a>) -> Result<BlockContent<'a>> {
    Ok(block.get("text").map_or(BlockContent::Other, BlockContent::Text))
}

/// Removes the text blocks that Claude generates but rejects as input: empty ones, and those of
/// only whitespace in a turn that has no other text.
pub(super) fn remove_blank_text<'a>(parts: &[&'a Part]) -> Vec<&'a Part> {
    let texts: Vec<_> = (parts.iter())
        .map(|part| json::parse_string(Object::parse(&part.raw).ok()?.get("text")?).ok())
        .collect();
    let has_visible_text = texts.iter().flatten().any(|text| !text.trim().is_empty());
    let is_accepted = |text: &Option<Cow<'_, str>>| {
        text.as_ref().is_none_or(|text| has_visible_text && !text.is_empty())
    };
    parts.iter().zip(&texts).filter(|(_, text)| is_accepted(text)).map(|(part, _)| *part).collect()
}

/// Builds a user message with `blocks` under `key`. Other members are copied from `template`.
pub(super) fn build_user_message(
    key: &str,
    blocks: &[String],
    template: Option<&str>,
) -> Result<Vec<String>> {
    let message = Object::parse(template.unwrap_or(r#"{"role":"user"}"#))?;
    Ok(vec![message.with_member(key, &json::build_array(blocks))])
}

/// Returns `arguments` if it is a JSON object, and `{}` otherwise.
pub(super) fn coerce_to_object(arguments: &str) -> &str {
    json::parse_value(arguments).ok().filter(|value| value.starts_with('{')).unwrap_or("{}")
}

/// Decodes arguments that should be JSON inside a string. Some servers send an object instead.
pub(super) fn decode_arguments(raw: Option<&str>) -> Cow<'_, str> {
    raw.map_or("".into(), |raw| json::parse_string(raw).unwrap_or(raw.into()))
}

/// Returns whether the provider's code, not the model, made `call`.
pub(super) fn is_programmatic_call(call: &Object<'_>) -> Result<bool> {
    Ok(!matches!(&*call.get_object("caller")?.get_string("type")?, "" | "direct"))
}

/// Returns the text of a tool result's `body`: a string, the text of its blocks, or its JSON.
pub(crate) fn get_result_text(body: &str) -> String {
    let decode = |raw: &str| json::parse_string(raw).unwrap_or(raw.into()).into_owned();
    let blocks = if body.starts_with('[') { Object::parse_list(body).ok() } else { None };
    let texts: Option<Vec<_>> = (blocks.iter().flatten())
        .map(|block| block.get("text").or(block.get("json")).map(decode))
        .collect();
    let text = match texts {
        Some(texts) if !texts.is_empty() => texts.join("\n"),
        _ => decode(body),
    };
    let output = strip_timing_header(&text).or_else(|| strip_untrusted_tags(&text));
    output.map(str::to_owned).unwrap_or(text)
}

/// Gemini CLI encloses an MCP result in tags. They are removed from JSON, and plain text keeps them.
fn strip_untrusted_tags(text: &str) -> Option<&str> {
    let output =
        text.strip_prefix("<untrusted_context>\n")?.strip_suffix("\n</untrusted_context>")?;
    (output.starts_with(['{', '[']) && crate::json::parse_value(output).is_ok()).then_some(output)
}

/// Codex starts an MCP result with its duration, which would keep a script from parsing it as JSON.
fn strip_timing_header(text: &str) -> Option<&str> {
    let (seconds, output) = text.strip_prefix("Wall time: ")?.split_once(" seconds\nOutput:\n")?;
    seconds.parse::<f64>().is_ok().then_some(output)
}

/// Formats 24 or more hexadecimal `digits` as the id of a call that the gateway makes.
///
/// Mistral accepts only ids of 9 characters, so that length is used if one of `provider_ids` has it.
pub(crate) fn format_call_id<'a>(
    digits: &str,
    mut provider_ids: impl Iterator<Item = &'a str>,
) -> String {
    if provider_ids.any(|id| id.len() == 9) {
        format!("{digits:.9}")
    } else {
        format!("call_{digits:.24}")
    }
}
