//! Buffered Messages replies, and the events that the gateway writes.

use super::block::{is_fallback, parse_block, parse_reply_block, parse_stop_reason};
use super::usage::{OUTPUT_KEYS, copy_input_tokens, parse_usage};
use super::{Messages, rounds, stream};
use crate::Refusal;
use crate::audit::Usage;
use crate::codec::Frame;
use crate::json::{self, Object, Result, build_object, quote};
use crate::protocol::ReplyAdapter;
use crate::protocol::content::{coerce_to_object, parse_blocks};
use crate::protocol::event::{build_event, build_typed_object};
use crate::protocol::json_filter::retain_elements_or_remove;
use crate::protocol::reply_shape::check_body;
use crate::protocol::types::{
    Block, BufferedReply, Call, FrameKind, OutputPosition, Part, PartKind, PartialBlock,
    ReplySummary, StreamInputState, StreamOutputState,
};
use crate::protocol::usage::{add_output_tokens, edit_usage};

impl ReplyAdapter for Messages {
    fn parse_reply(&self, body: &Object<'_>) -> Result<BufferedReply> {
        check_body(body, "content", &["error"])?;
        let content = body.get_objects("content")?;
        let fallback_index = content.iter().rposition(is_fallback).unwrap_or(0);
        let withdrawn = parse_blocks(&body.get_objects("incomplete_content")?, parse_reply_block)?;
        let mut reply = BufferedReply {
            stop_reason: parse_stop_reason(body)?,
            parts: Vec::new(),
            round_metadata: rounds::extract_metadata(body, body)?,
            usage: parse_usage(body, Usage::default())?,
            id: body.get_string("id")?.into(),
            needs_reencoding: withdrawn.iter().any(|block| block.content.kind() == PartKind::Call),
        };
        for (index, block) in parse_blocks(&content, parse_reply_block)?.into_iter().enumerate() {
            if index < fallback_index && block.content.kind() == PartKind::Call {
                reply.needs_reencoding = true;
            } else {
                reply.parts.push(block.into());
            }
        }
        Ok(reply)
    }

    fn rewrite_reply(
        &self,
        body: &Object<'_>,
        summary: &ReplySummary<'_>,
        _: &StreamOutputState,
    ) -> Result<String> {
        if !body.has("content") {
            return Ok(body.to_json());
        }
        let body = retain_elements_or_remove(body, "incomplete_content", |block| {
            Ok(parse_block(block)?.kind() != PartKind::Call)
        })?;
        let body =
            Object::parse(&body)?.with_member("content", &Part::to_json_array(summary.parts));
        if summary.earlier_rounds.is_empty() {
            return Ok(body);
        }
        let body = rounds::merge_message(&Object::parse(&body)?, summary.earlier_rounds)?;
        add_earlier_usage(&body, summary)
    }

    fn read_frame(&self, frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
        stream::read_frame(frame, state)
    }

    fn assemble_part(&self, block: &PartialBlock) -> Result<Part> {
        let mut raw = block.to_json("partial_json")?;
        let input = block.get_text("partial_json")?;
        if !input.is_empty() {
            raw = json::edit_object(&raw, |block| {
                Ok(block.with_member("input", coerce_to_object(&input)))
            })?;
        }
        let mut part =
            Part::from(Block { raw: &raw, content: parse_block(&Object::parse(&raw)?)? });
        if let Some(call) = &mut part.call
            && !input.is_empty()
        {
            call.arguments = input;
        }
        Ok(part)
    }

    fn renumber_event(
        &self,
        data: &Object<'_>,
        position: Option<OutputPosition>,
        _: &StreamOutputState,
    ) -> Result<String> {
        Ok(match position {
            Some(position) => data.with_member("index", &position.index.to_string()),
            None => data.to_json(),
        })
    }

    fn encode_call(
        &self,
        part: &Part,
        call: &Call,
        position: OutputPosition,
    ) -> Result<Vec<Frame<'static>>> {
        let index = ("index", &*position.index.to_string());
        let block = Object::parse(&part.raw)?.with_member("input", "{}");
        let delta =
            build_typed_object("input_json_delta", &[("partial_json", &quote(&call.arguments))]);
        Ok(vec![
            build_event("content_block_start", &[index, ("content_block", &block)]),
            build_event("content_block_delta", &[index, ("delta", &delta)]),
            build_event("content_block_stop", &[index]),
        ])
    }

    fn rewrite_final_event(
        &self,
        data: &Object<'_>,
        last_round: &StreamInputState,
        summary: &ReplySummary<'_>,
    ) -> Result<String> {
        if !data.has("delta") || summary.earlier_rounds.is_empty() {
            return Ok(data.to_json());
        }
        let merged = data
            .map_member("delta", |delta| rounds::merge_message(&delta, summary.earlier_rounds))?;
        if !data.has("usage") {
            return Ok(merged);
        }
        add_earlier_usage(
            &copy_input_tokens(&Object::parse(&merged)?, &last_round.start_data)?,
            summary,
        )
    }

    fn build_empty_reply(&self, id: &str, model: &str) -> (String, Vec<Frame<'static>>) {
        let usage = ("usage", r#"{"input_tokens":0,"output_tokens":0}"#);
        let build_message = |stop_reason| {
            build_typed_object(
                "message",
                &[
                    ("id", &quote(&format!("msg_{id}"))),
                    ("role", "\"assistant\""),
                    ("model", &quote(model)),
                    ("content", "[]"),
                    ("stop_reason", stop_reason),
                    ("stop_sequence", "null"),
                    usage,
                ],
            )
        };
        let delta = ("delta", r#"{"stop_reason":"tool_use","stop_sequence":null}"#);
        let frames = vec![
            build_event("message_start", &[("message", &build_message("null"))]),
            build_event("message_delta", &[delta, usage]),
            build_event("message_stop", &[]),
        ];
        (build_message("\"tool_use\""), frames)
    }

    fn serialize_error(&self, refusal: &Refusal) -> String {
        let error_type = match refusal.status().as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let message = quote(refusal.message());
        let details = build_object(&[("error_code", &quote(refusal.code()))]);
        let error = build_typed_object(error_type, &[("message", &message), ("details", &details)]);
        build_typed_object("error", &[("error", &error)])
    }

    fn encode_error(
        &self,
        body: String,
        _: &Refusal,
        _: &StreamOutputState,
    ) -> Vec<Frame<'static>> {
        vec![Frame::new("error", body)]
    }

    fn build_keep_alive(&self, _: &StreamOutputState) -> Option<Frame<'static>> {
        Some(build_event("ping", &[]))
    }
}

/// Returns the object `json` with the usage of the hidden rounds added to its `usage`.
fn add_earlier_usage(json: &str, summary: &ReplySummary<'_>) -> Result<String> {
    edit_usage(&Object::parse(json)?, "usage", |usage| {
        let usage = rounds::merge_server_tool_use(&usage, summary.earlier_rounds)?;
        add_output_tokens(&Object::parse(&usage)?, &OUTPUT_KEYS, summary.earlier_usage)
    })
}
