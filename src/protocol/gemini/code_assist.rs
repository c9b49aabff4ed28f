//! Code Assist replies: each body and each chunk is a Gemini reply under the member `response`.
//!
//! The request is a Gemini request in an [envelope](crate::protocol::envelope).

use super::{CodeAssist, Gemini, stream};
use crate::Refusal;
use crate::codec::Frame;
use crate::json::{Object, Result, build_object, is_same_key};
use crate::protocol::ReplyAdapter;
use crate::protocol::reply_shape::{check_body, read_unknown_frame, reject_calls};
use crate::protocol::types::{
    BufferedReply, Call, FrameKind, OutputPosition, Part, PartialBlock, ReplySummary,
    StreamInputState, StreamOutputState,
};

const RESPONSE_KEY: &str = "response";

impl ReplyAdapter for CodeAssist {
    fn parse_reply(&self, body: &Object<'_>) -> Result<BufferedReply> {
        check_body(body, RESPONSE_KEY, &["error", "traceId"])?;
        if !body.has(RESPONSE_KEY) {
            return Ok(BufferedReply::default());
        }
        Gemini.parse_reply(&body.get_object(RESPONSE_KEY)?)
    }

    fn rewrite_reply(
        &self,
        body: &Object<'_>,
        summary: &ReplySummary<'_>,
        output: &StreamOutputState,
    ) -> Result<String> {
        edit_response(body, |response| Gemini.rewrite_reply(&response, summary, output))
    }

    fn read_frame(&self, frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
        let data = Object::parse(&frame.data)?;
        for (key, value) in data.members() {
            if !is_same_key(key, RESPONSE_KEY) && value.starts_with(['{', '[']) {
                reject_calls(value)?;
            }
        }
        if data.has(RESPONSE_KEY) {
            stream::read_chunk(frame, data.get_object(RESPONSE_KEY)?, state)
        } else if data.has("error") {
            Ok(state.read_error_frame(frame))
        } else {
            read_unknown_frame(frame, &data, state)
        }
    }

    fn assemble_part(&self, block: &PartialBlock) -> Result<Part> {
        Gemini.assemble_part(block)
    }

    fn renumber_event(
        &self,
        data: &Object<'_>,
        position: Option<OutputPosition>,
        output: &StreamOutputState,
    ) -> Result<String> {
        edit_response(data, |response| Gemini.renumber_event(&response, position, output))
    }

    fn encode_call(
        &self,
        part: &Part,
        call: &Call,
        position: OutputPosition,
    ) -> Result<Vec<Frame<'static>>> {
        Ok(wrap_frames(&Gemini.encode_call(part, call, position)?))
    }

    fn rewrite_final_event(
        &self,
        data: &Object<'_>,
        last_round: &StreamInputState,
        summary: &ReplySummary<'_>,
    ) -> Result<String> {
        edit_response(data, |response| Gemini.rewrite_final_event(&response, last_round, summary))
    }

    fn build_empty_reply(&self, id: &str, model: &str) -> (String, Vec<Frame<'static>>) {
        let (body, frames) = Gemini.build_empty_reply(id, model);
        (wrap_response(&body), wrap_frames(&frames))
    }

    fn serialize_error(&self, refusal: &Refusal) -> String {
        Gemini.serialize_error(refusal)
    }
}

/// Applies `edit` to the response in `envelope`. An error has none, and is returned unchanged.
fn edit_response<'a>(
    envelope: &Object<'a>,
    edit: impl FnOnce(Object<'a>) -> Result<String>,
) -> Result<String> {
    if !envelope.has(RESPONSE_KEY) {
        return Ok(envelope.to_json());
    }
    envelope.map_member(RESPONSE_KEY, edit)
}

fn wrap_response(response: &str) -> String {
    build_object(&[(RESPONSE_KEY, response)])
}

fn wrap_frames(frames: &[Frame<'_>]) -> Vec<Frame<'static>> {
    frames.iter().map(|frame| frame.with_data(wrap_response(&frame.data))).collect()
}
