//! Classification of Gemini parts and finish reasons.

use crate::json::{self, Object, Result, build_object, malformed};
use crate::protocol::content::parse_text_block;
use crate::protocol::types::{BlockContent, Call, StopReason, ToolResult};

/// The keys under which clients wrap a tool's plain output in `functionResponse.response`.
const OUTPUT_KEYS: [&str; 4] = ["output", "result", "content", "error"];

pub(super) fn parse_part<'a>(part: &Object<'a>) -> Result<BlockContent<'a>> {
    if part.has("functionCall") {
        let call = part.get_object("functionCall")?;
        return Ok(BlockContent::Call(Call {
            id: call.get_string("id")?.into(),
            name: call.get_string("name")?.into(),
            arguments: call.get("args").unwrap_or("{}").into(),
            ..Call::default()
        }));
    }
    if part.has("functionResponse") {
        let result = part.get_object("functionResponse")?;
        let response = Object::parse_allowing_duplicates(result.get("response").unwrap_or("{}"))?;
        let mut body = response.raw();
        if response.keys().count() == 1 {
            body = OUTPUT_KEYS.into_iter().find_map(|key| response.get(key)).unwrap_or(body);
        }
        return Ok(BlockContent::Result(ToolResult {
            id: result.get_string("id")?,
            name: result.get_string("name")?,
            body,
            is_error: response.has("error"),
        }));
    }
    if part.is_true("thought") { Ok(BlockContent::Reasoning) } else { parse_text_block(part) }
}

/// As [`parse_part`], and fails if a call is not complete.
pub(super) fn parse_reply_part<'a>(part: &Object<'a>) -> Result<BlockContent<'a>> {
    if part.has("functionCall") {
        let call = part.get_object("functionCall")?;
        let is_partial = call.has("partialArgs") || call.is_true("willContinue");
        if is_partial || call.get_string("name")?.is_empty() {
            return malformed("a call has partial arguments, which the request did not ask for");
        }
    }
    parse_part(part)
}

/// Parses the member `finishReason` of `candidate`.
pub(super) fn parse_stop_reason(candidate: &Object<'_>) -> Result<StopReason> {
    Ok(match &*candidate.get_string("finishReason")? {
        // The last one accompanies a complete call to a tool that is not declared.
        "" | "FINISH_REASON_UNSPECIFIED" | "STOP" | "UNEXPECTED_TOOL_CALL" => StopReason::Finished,
        _ => StopReason::Interrupted,
    })
}

/// Returns a `candidates` list of only `candidate`, with the JSON array `parts` as its content.
pub(super) fn build_candidates(candidate: &Object<'_>, parts: &str) -> String {
    let content = build_object(&[("role", "\"model\""), ("parts", parts)]);
    json::build_array([candidate.with_member("content", &content)])
}
