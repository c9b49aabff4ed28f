//! Buffered Gemini replies, and the chunks that the gateway writes.

use super::part::{build_candidates, parse_reply_part, parse_stop_reason};
use super::usage::{add_earlier_usage, parse_usage};
use super::{Gemini, rounds, stream};
use crate::Refusal;
use crate::codec::Frame;
use crate::json::{self, Object, Result, build_object, quote};
use crate::protocol::ReplyAdapter;
use crate::protocol::content::parse_blocks;
use crate::protocol::reply_shape::check_body;
use crate::protocol::types::{
    Block, BufferedReply, Call, FrameKind, OutputPosition, Part, PartialBlock, ReplySummary,
    StreamInputState, StreamOutputState,
};

impl ReplyAdapter for Gemini {
    fn parse_reply(&self, body: &Object<'_>) -> Result<BufferedReply> {
        check_body(body, "candidates", &["promptFeedback", "usageMetadata", "error"])?;
        let mut reply = BufferedReply { usage: parse_usage(body)?, ..BufferedReply::default() };
        for (choice_index, candidate) in (0..).zip(body.get_objects("candidates")?) {
            reply.stop_reason = parse_stop_reason(&candidate)?;
            let parts = candidate.get_object("content")?.get_objects("parts")?;
            let visible_parts = parts.iter().filter(|part| !part.has("functionCall"));
            reply.round_metadata = rounds::extract_metadata(&candidate, visible_parts.count());
            for block in parse_blocks(&parts, parse_reply_part)? {
                reply.parts.push(Part { choice_index, ..block.into() });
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
        let body = match body.get_objects("candidates")?.first() {
            Some(candidate) => {
                let parts = Part::to_json_array(summary.parts);
                body.with_member("candidates", &build_candidates(candidate, &parts))
            }
            None => body.to_json(),
        };
        let body = rounds::merge_response(&Object::parse(&body)?, summary.earlier_rounds)?;
        add_earlier_usage(&Object::parse(&body)?, summary.earlier_usage)
    }

    fn read_frame(&self, frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
        stream::read_frame(frame, state)
    }

    fn assemble_part(&self, block: &PartialBlock) -> Result<Part> {
        let raw = block.to_json("")?;
        Ok(Block { raw: &raw, content: parse_reply_part(&Object::parse(&raw)?)? }.into())
    }

    fn renumber_event(
        &self,
        data: &Object<'_>,
        _: Option<OutputPosition>,
        output: &StreamOutputState,
    ) -> Result<String> {
        if output.start_data.is_empty() || data.has("error") {
            return Ok(data.to_json());
        }
        let first_chunk = Object::parse(&output.start_data)?;
        let members = ["responseId", "modelVersion"].map(|key| (key, first_chunk.get(key)));
        Ok(data.edit_members(&members))
    }

    fn encode_call(&self, part: &Part, _: &Call, _: OutputPosition) -> Result<Vec<Frame<'static>>> {
        let candidate = build_object(&[("index", &part.choice_index.to_string())]);
        let parts = json::build_array([&part.raw]);
        let candidates = build_candidates(&Object::parse(&candidate)?, &parts);
        Ok(vec![Frame::new("", build_object(&[("candidates", &candidates)]))])
    }

    fn rewrite_final_event(
        &self,
        data: &Object<'_>,
        _: &StreamInputState,
        summary: &ReplySummary<'_>,
    ) -> Result<String> {
        let data = rounds::merge_response(data, summary.earlier_rounds)?;
        add_earlier_usage(&Object::parse(&data)?, summary.earlier_usage)
    }

    fn build_empty_reply(&self, id: &str, model: &str) -> (String, Vec<Frame<'static>>) {
        let build_response = |parts: &str| {
            let content = build_object(&[("role", "\"model\""), ("parts", parts)]);
            let members = [("content", &*content), ("finishReason", "\"STOP\""), ("index", "0")];
            let usage = r#"{"promptTokenCount":0,"candidatesTokenCount":0,"totalTokenCount":0}"#;
            build_object(&[
                ("candidates", &json::build_array([build_object(&members)])),
                ("usageMetadata", usage),
                ("modelVersion", &quote(model)),
                ("responseId", &quote(id)),
            ])
        };
        (build_response("[]"), vec![Frame::new("", build_response(r#"[{"text":""}]"#))])
    }

    fn serialize_error(&self, refusal: &Refusal) -> String {
        let status_name = match refusal.status().as_u16() {
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            429 => "RESOURCE_EXHAUSTED",
            500.. => "UNAVAILABLE",
            _ => "INVALID_ARGUMENT",
        };
        let error = build_object(&[
            ("code", refusal.status().as_str()),
            ("message", &quote(refusal.message())),
            ("status", &quote(status_name)),
        ]);
        build_object(&[("error", &error)])
    }
}
