//! Buffered Converse replies, and the events that the gateway writes.

use super::block::{parse_reply_block, parse_stop_reason};
use super::usage::{add_earlier_usage, parse_usage};
use super::{Converse, stream};
use crate::Refusal;
use crate::codec::Frame;
use crate::json::{Object, Result, build_object, quote};
use crate::protocol::ReplyAdapter;
use crate::protocol::content::parse_blocks;
use crate::protocol::reply_shape::{check_body, reject_calls};
use crate::protocol::types::{
    BufferedReply, Call, FrameKind, OutputPosition, Part, PartialBlock, ReplySummary,
    StreamInputState, StreamOutputState,
};

impl ReplyAdapter for Converse {
    fn parse_reply(&self, body: &Object<'_>) -> Result<BufferedReply> {
        check_body(body, "output", &["error"])?;
        let output = body.get_object("output")?;
        let message = output.get_object("message")?;
        if !message.has("content") {
            reject_calls(output.raw())?;
        }
        let blocks = parse_blocks(&message.get_objects("content")?, parse_reply_block)?;
        Ok(BufferedReply {
            stop_reason: parse_stop_reason(body)?,
            parts: blocks.into_iter().map(Part::from).collect(),
            usage: parse_usage(body)?,
            ..BufferedReply::default()
        })
    }

    fn rewrite_reply(
        &self,
        body: &Object<'_>,
        summary: &ReplySummary<'_>,
        _: &StreamOutputState,
    ) -> Result<String> {
        if !body.has("output") {
            return Ok(body.to_json());
        }
        let content = Part::to_json_array(summary.parts);
        let body = body.map_member("output", |output| {
            output.map_member("message", |message| Ok(message.with_member("content", &content)))
        })?;
        add_earlier_usage(&Object::parse(&body)?, summary.earlier_usage)
    }

    fn read_frame(&self, frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
        stream::read_frame(frame, state)
    }

    fn assemble_part(&self, block: &PartialBlock) -> Result<Part> {
        stream::assemble_part(block)
    }

    fn renumber_event(
        &self,
        data: &Object<'_>,
        position: Option<OutputPosition>,
        _: &StreamOutputState,
    ) -> Result<String> {
        Ok(match position {
            Some(position) => data.with_member(stream::INDEX_KEY, &position.index.to_string()),
            None => data.to_json(),
        })
    }

    fn encode_call(
        &self,
        part: &Part,
        call: &Call,
        _: OutputPosition,
    ) -> Result<Vec<Frame<'static>>> {
        let start = Object::parse(&part.raw)?
            .map_member("toolUse", |call| Ok(call.without_member("input")))?;
        let input = build_object(&[("input", &quote(&call.arguments))]);
        let delta = build_object(&[("toolUse", &input)]);
        Ok(vec![
            Frame::new("contentBlockStart", build_object(&[("start", &start)])),
            Frame::new("contentBlockDelta", build_object(&[("delta", &delta)])),
            Frame::new("contentBlockStop", "{}"),
        ])
    }

    fn rewrite_final_event(
        &self,
        data: &Object<'_>,
        _: &StreamInputState,
        summary: &ReplySummary<'_>,
    ) -> Result<String> {
        add_earlier_usage(data, summary.earlier_usage)
    }

    fn build_empty_reply(&self, _id: &str, _model: &str) -> (String, Vec<Frame<'static>>) {
        let stop_reason = ("stopReason", "\"tool_use\"");
        let usage = ("usage", r#"{"inputTokens":0,"outputTokens":0,"totalTokens":0}"#);
        let metrics = ("metrics", r#"{"latencyMs":0}"#);
        let output = ("output", r#"{"message":{"role":"assistant","content":[]}}"#);
        let frames = vec![
            Frame::new("messageStart", r#"{"role":"assistant"}"#),
            Frame::new("messageStop", build_object(&[stop_reason])),
            Frame::new("metadata", build_object(&[usage, metrics])),
        ];
        (build_object(&[output, stop_reason, usage, metrics]), frames)
    }

    fn serialize_error(&self, refusal: &Refusal) -> String {
        build_object(&[("message", &quote(refusal.message()))])
    }

    fn get_error_header(&self, refusal: &Refusal) -> Option<(&'static str, &'static str)> {
        let error_type = match refusal.status().as_u16() {
            401 | 403 => "AccessDeniedException",
            429 => "ThrottlingException",
            500.. => "ServiceUnavailableException",
            _ => "ValidationException",
        };
        Some(("x-amzn-errortype", error_type))
    }

    fn encode_error(
        &self,
        body: String,
        refusal: &Refusal,
        _: &StreamOutputState,
    ) -> Vec<Frame<'static>> {
        let exception_type = match refusal.status().as_u16() {
            429 => "throttlingException",
            503 => "serviceUnavailableException",
            408 | 424 | 500.. => "modelStreamErrorException",
            _ => "validationException",
        };
        vec![Frame { is_error: true, ..Frame::new(exception_type, body) }]
    }
}
