//! Buffered Responses replies, and the events that the gateway writes.

use super::item::{is_approval_request, parse_reply_item, parse_stop_reason};
use super::usage::{OUTPUT_KEYS, parse_usage};
use super::{Responses, stream};
use crate::Refusal;
use crate::codec::Frame;
use crate::json::{self, Cursor, MalformedJson, Object, Result, build_object, quote};
use crate::protocol::content::parse_blocks;
use crate::protocol::event::build_event;
use crate::protocol::reply_shape::check_body;
use crate::protocol::types::{
    Block, BufferedReply, Call, FrameKind, OutputPosition, Part, PartialBlock, ReplySummary,
    StopReason, StreamInputState, StreamOutputState,
};
use crate::protocol::usage::add_output_tokens_to_member;
use crate::protocol::{ReplyAdapter, openai};

const ZERO_USAGE: &str = concat!(
    r#"{"input_tokens":0,"input_tokens_details":{"cached_tokens":0},"output_tokens":0,"#,
    r#""output_tokens_details":{"reasoning_tokens":0},"total_tokens":0}"#,
);

impl ReplyAdapter for Responses {
    fn parse_reply(&self, body: &Object<'_>) -> Result<BufferedReply> {
        // A queued background response may have no `output`.
        check_body(body, "output", &["status", "error"])?;
        let output = body.get_objects("output")?;
        let stop_reason = if output.iter().any(is_approval_request) {
            StopReason::Interrupted
        } else {
            parse_stop_reason(body)?
        };
        Ok(BufferedReply {
            stop_reason,
            parts: parse_blocks(&output, parse_reply_item)?.into_iter().map(Part::from).collect(),
            usage: parse_usage(body)?,
            id: body.get_string("id")?.into(),
            ..BufferedReply::default()
        })
    }

    fn rewrite_reply(
        &self,
        body: &Object<'_>,
        summary: &ReplySummary<'_>,
        output: &StreamOutputState,
    ) -> Result<String> {
        if !body.has("id") && body.has("error") {
            return Ok(body.to_json());
        }
        let response = apply_summary(body, summary)?;
        Ok(restore_echoed_members(&Object::parse(&response)?, output, None))
    }

    fn strip_echoed_tools(&self, json: &str) -> Option<String> {
        let mut nested_tools = None;
        let outer = Object::read_with::<MalformedJson>(&mut Cursor::new(json), |key, cursor| {
            if key == "response" && cursor.peek_remaining().starts_with('{') {
                nested_tools = Object::read_next(cursor)?.get("tools");
            } else {
                cursor.read_value()?;
            }
            Ok(())
        });
        Some(json::splice(json, outer.ok()?.get("tools").or(nested_tools)?, "[]"))
    }

    fn collect_echoed_members(
        &self,
        params: &Object<'_>,
        tools: &str,
    ) -> Vec<(&'static str, String)> {
        let get_member = |key, default| (key, params.get(key).unwrap_or(default).to_owned());
        vec![
            ("tools", tools.to_owned()),
            get_member("tool_choice", "\"auto\""),
            get_member("previous_response_id", "null"),
        ]
    }

    fn shows_ignored_search(&self, json: &str) -> bool {
        let Ok(outer) = Object::parse(json) else {
            return false;
        };
        let nested = outer.get("response").and_then(|raw| Object::parse(raw).ok());
        let response = nested.unwrap_or(outer);
        // A server with tool search echoes that tool, or else shows its use in the output.
        let contains = |key, literal: &str| {
            let list = response.get(key).unwrap_or_default();
            memchr::memmem::rfind(list.as_bytes(), literal.as_bytes()).is_some()
        };
        response.has("id")
            && !response.has("error")
            && !contains("tools", "\"tool_search\"")
            && !contains("output", "\"tool_search_call\"")
            && !contains("output", "\"namespace\"")
    }

    fn read_frame(&self, frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
        stream::read_frame(frame, state)
    }

    fn assemble_part(&self, block: &PartialBlock) -> Result<Part> {
        Ok(Block { raw: &block.base_json, content: parse_reply_item(&block.parse_base()?)? }.into())
    }

    fn renumber_event(
        &self,
        data: &Object<'_>,
        position: Option<OutputPosition>,
        output: &StreamOutputState,
    ) -> Result<String> {
        let sequence_number =
            output.event_count.saturating_add(output.first_sequence_number).to_string();
        let output_index = position.map(|position| position.index.to_string());
        // SDKs raise an error if the response id changes, so later rounds use that of the first.
        let id = (output.round_count > 0 && !output.id.is_empty()).then(|| quote(&output.id));
        let response = data.get("response").map(Object::parse).transpose()?;
        let response =
            response.map(|response| restore_echoed_members(&response, output, id.as_deref()));
        let mut edits = vec![
            ("sequence_number", Some(&*sequence_number)),
            ("output_index", output_index.as_deref()),
            ("response", response.as_deref()),
        ];
        edits.retain(|(_, value)| value.is_some());
        Ok(data.edit_members(&edits))
    }

    fn encode_call(
        &self,
        part: &Part,
        call: &Call,
        _: OutputPosition,
    ) -> Result<Vec<Frame<'static>>> {
        let build_added = |item| build_event("response.output_item.added", &[("item", item)]);
        let done = build_event("response.output_item.done", &[("item", &part.raw)]);
        let (arguments_key, event_prefix) = match &*call.wire_type {
            "" => ("arguments", "response.function_call_arguments"),
            "custom_tool_call" => ("input", "response.custom_tool_call_input"),
            _ => return Ok(vec![build_added(&part.raw), done]),
        };
        let item = Object::parse(&part.raw)?;
        let empty_item = item
            .edit_members(&[(arguments_key, Some("\"\"")), ("status", Some("\"in_progress\""))]);
        let item_id = ("item_id", item.get("id").unwrap_or("\"\""));
        let name = ("name", &*quote(&call.name));
        let arguments = quote(&call.arguments);
        Ok(vec![
            build_added(&empty_item),
            build_event(&format!("{event_prefix}.delta"), &[item_id, ("delta", &arguments)]),
            build_event(
                &format!("{event_prefix}.done"),
                &[item_id, name, (arguments_key, &arguments)],
            ),
            done,
        ])
    }

    fn rewrite_final_event(
        &self,
        data: &Object<'_>,
        _: &StreamInputState,
        summary: &ReplySummary<'_>,
    ) -> Result<String> {
        data.map_member("response", |response| apply_summary(&response, summary))
    }

    fn build_empty_reply(&self, id: &str, model: &str) -> (String, Vec<Frame<'static>>) {
        let build_response = |status: &str| {
            build_object(&[
                ("id", &quote(&format!("resp_{id}"))),
                ("object", "\"response\""),
                ("created_at", "0"),
                ("status", &quote(status)),
                ("model", &quote(model)),
                ("output", "[]"),
                ("parallel_tool_calls", "true"),
                ("tool_choice", "\"auto\""),
                ("tools", "[]"),
                ("usage", ZERO_USAGE),
            ])
        };
        let frames = vec![
            build_event("response.created", &[("response", &build_response("in_progress"))]),
            build_event("response.completed", &[("response", &build_response("completed"))]),
        ];
        (build_response("completed"), frames)
    }

    fn serialize_error(&self, refusal: &Refusal) -> String {
        openai::serialize_error(refusal)
    }

    fn encode_error(
        &self,
        body: String,
        refusal: &Refusal,
        output: &StreamOutputState,
    ) -> Vec<Frame<'static>> {
        // SDKs raise on an event with a nested `error`, and agents read `response.failed`.
        let nested = Object::parse(&body).ok().and_then(|body| body.get("error")).unwrap_or("{}");
        let code = ("code", select_error_code(nested, refusal));
        let message = ("message", &*quote(refusal.message()));
        let mut frames =
            vec![build_event("error", &[code, message, ("param", "null"), ("error", nested)])];
        let start = Object::parse(&output.start_data);
        if let Ok(response) = start.and_then(|start| start.get_object("response")) {
            let error = build_object(&[code, message]);
            let response =
                response.edit_members(&[("status", Some("\"failed\"")), ("error", Some(&error))]);
            frames.push(build_event("response.failed", &[("response", &response)]));
        }
        frames
    }

    fn build_keep_alive(&self, output: &StreamOutputState) -> Option<Frame<'static>> {
        // Codex does not count comments as activity, and typed SDKs skip only this event type.
        // OpenAI's stream helper fails on any event before `response.created`.
        (output.event_count > 0).then(|| build_event("keepalive", &[]))
    }
}

/// Returns `response` with the output and the usage of all rounds.
fn apply_summary(response: &Object<'_>, summary: &ReplySummary<'_>) -> Result<String> {
    let response = add_output_tokens_to_member(response, &OUTPUT_KEYS, summary.earlier_usage)?;
    Ok(Object::parse(&response)?.with_member("output", &Part::to_json_array(summary.parts)))
}

/// Returns `response` with the client's values in the members that echo the request, and with `id`.
fn restore_echoed_members(
    response: &Object<'_>,
    output: &StreamOutputState,
    id: Option<&str>,
) -> String {
    let echoed = output.echoed_members.iter().map(|(key, value)| (*key, Some(&**value)));
    let edits = echoed.chain(id.map(|id| ("id", Some(id)))).filter(|(key, _)| response.has(key));
    response.edit_members(&edits.collect::<Vec<_>>())
}

/// Returns the `code` for a failed response, as a string literal.
///
/// Agents retry on any code that they do not know. So the code of the provider's `error` is kept
/// where agents act on it, and other permanent errors become `invalid_prompt`.
fn select_error_code<'a>(error: &'a str, refusal: &Refusal) -> &'a str {
    let own_code = quote(refusal.code());
    let code = Object::parse(error).ok().and_then(|error| error.get("code"));
    let provider_code = code.filter(|code| code.starts_with('"') && *code != own_code);
    match (refusal.status().as_u16(), provider_code) {
        (402 | 429 | 500.., Some(code)) | (_, Some(code @ "\"context_length_exceeded\"")) => code,
        (429, _) => "\"rate_limit_exceeded\"",
        (500.., _) => "\"server_error\"",
        _ => "\"invalid_prompt\"",
    }
}
