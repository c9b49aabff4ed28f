//! Buffered Chat Completions replies, and the chunks that the gateway writes.

use super::call::{LEGACY_CALL, is_provider_call, parse_calls};
use super::message::{REASONING_KEYS, build_message};
use super::usage::{OUTPUT_KEYS, parse_stop_reason, parse_usage};
use super::{Chat, stream, stream_call};
use crate::Refusal;
use crate::codec::Frame;
use crate::json::{self, Object, Result, build_object, malformed, quote};
use crate::protocol::reply_shape::{check_body, reject_calls};
use crate::protocol::types::{
    BufferedReply, Call, FrameKind, OutputPosition, Part, PartKind, PartialBlock, ReplySummary,
    StreamInputState, StreamOutputState,
};
use crate::protocol::usage::add_output_tokens_to_member;
use crate::protocol::{ReplyAdapter, openai};

impl ReplyAdapter for Chat {
    fn parse_reply(&self, body: &Object<'_>) -> Result<BufferedReply> {
        check_body(body, "choices", &["error"])?;
        let mut reply = BufferedReply {
            usage: parse_usage(body)?,
            id: body.get_string("id")?.into(),
            ..BufferedReply::default()
        };
        for (choice_index, choice) in (0..).zip(body.get_objects("choices")?) {
            let delta = choice.get_object("delta")?;
            if !parse_calls(&delta, &delta.get_objects("tool_calls")?)?.is_empty() {
                return malformed("a buffered reply holds a call in a `delta`");
            }
            if !choice.has("message") {
                reject_calls(choice.raw())?;
            }
            reply.stop_reason = parse_stop_reason(&choice);
            for part in split_message(&choice.get_object("message")?)? {
                reply.parts.push(require_call_name(Part { choice_index, ..part })?);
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
        let choices = body.get_objects("choices")?;
        let choice = match choices.as_slice() {
            [] if body.has("error") => return Ok(body.to_json()),
            [choice] => choice,
            _ => return malformed("it does not have exactly one choice"),
        };
        let message = build_message(&summary.parts.iter().collect::<Vec<_>>())?;
        let choices = json::build_array([choice.with_member("message", &message)]);
        let body = body.with_member("choices", &choices);
        add_output_tokens_to_member(&Object::parse(&body)?, &OUTPUT_KEYS, summary.earlier_usage)
    }

    fn read_frame(&self, frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
        stream::read_frame(frame, state)
    }

    fn assemble_part(&self, block: &PartialBlock) -> Result<Part> {
        if block.kind == PartKind::Call {
            require_call_name(stream_call::assemble_call_part(block)?)
        } else {
            stream::assemble_text_part(block)
        }
    }

    fn renumber_event(
        &self,
        data: &Object<'_>,
        _: Option<OutputPosition>,
        output: &StreamOutputState,
    ) -> Result<String> {
        if output.start_data.is_empty() || data.has("error") || !data.has("choices") {
            return Ok(data.to_json());
        }
        // Clients concatenate the strings of all deltas, so only the first chunk has the role.
        let role = (output.event_count == 0).then_some("\"assistant\"");
        let choices = data.get_objects("choices")?;
        let choices = choices.iter().map(|choice| match choice.get_count("index") {
            0 => choice.map_member("delta", |delta| Ok(delta.edit_members(&[("role", role)]))),
            _ => Ok(choice.to_json()),
        });
        let choices = json::build_array(choices.collect::<Result<Vec<_>>>()?);
        let first_chunk = Object::parse(&output.start_data)?;
        let get_first = |key| (key, first_chunk.get(key).or(data.get(key)));
        Ok(data.edit_members(&[
            get_first("id"),
            ("object", data.get("object").or(first_chunk.get("object"))),
            get_first("created"),
            get_first("model"),
            ("choices", Some(&choices)),
        ]))
    }

    fn encode_call(
        &self,
        part: &Part,
        call: &Call,
        position: OutputPosition,
    ) -> Result<Vec<Frame<'static>>> {
        let delta = if call.wire_type == LEGACY_CALL {
            build_object(&[(LEGACY_CALL, &part.raw)])
        } else {
            let call_index = position.call_index.to_string();
            let entry = Object::parse(&part.raw)?.with_member("index", &call_index);
            build_object(&[("tool_calls", &json::build_array([entry]))])
        };
        let index = part.choice_index.to_string();
        let choice =
            build_object(&[("index", &index), ("delta", &delta), ("finish_reason", "null")]);
        Ok(vec![Frame::new("", build_object(&[("choices", &json::build_array([choice]))]))])
    }

    fn rewrite_final_event(
        &self,
        data: &Object<'_>,
        _: &StreamInputState,
        summary: &ReplySummary<'_>,
    ) -> Result<String> {
        add_output_tokens_to_member(data, &OUTPUT_KEYS, summary.earlier_usage)
    }

    fn build_empty_reply(&self, id: &str, model: &str) -> (String, Vec<Frame<'static>>) {
        let build_completion = |object_type: &str, message_key: &str| {
            let choice = build_object(&[
                ("index", "0"),
                (message_key, r#"{"role":"assistant"}"#),
                ("finish_reason", "\"tool_calls\""),
            ]);
            build_object(&[
                ("id", &quote(&format!("chatcmpl-{id}"))),
                ("object", &quote(object_type)),
                ("created", "0"),
                ("model", &quote(model)),
                ("choices", &json::build_array([choice])),
                ("usage", r#"{"prompt_tokens":0,"completion_tokens":0,"total_tokens":0}"#),
            ])
        };
        let chunk = Frame::new("", build_completion("chat.completion.chunk", "delta"));
        (build_completion("chat.completion", "message"), vec![chunk, Frame::new("", "[DONE]")])
    }

    fn serialize_error(&self, refusal: &Refusal) -> String {
        openai::serialize_error(refusal)
    }
}

/// Splits `message` into its reasoning, its other content, and one part for each client call.
fn split_message(message: &Object<'_>) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    let reasoning: Vec<_> =
        REASONING_KEYS.iter().filter_map(|key| Some((*key, message.get(key)?))).collect();
    if !reasoning.is_empty() {
        parts.push(Part::new(build_object(&reasoning), PartKind::Reasoning));
    }
    let (provider_calls, client_calls): (Vec<_>, Vec<_>) =
        message.get_objects("tool_calls")?.into_iter().partition(is_provider_call);
    let provider_calls = (!provider_calls.is_empty())
        .then(|| json::build_array(provider_calls.iter().map(Object::raw)));
    let mut edits = Vec::from(REASONING_KEYS.map(|key| (key, None)));
    edits.extend([("tool_calls", provider_calls.as_deref()), (LEGACY_CALL, None)]);
    parts.push(Part::new(message.edit_members(&edits), PartKind::Content));
    parts.extend(parse_calls(message, &client_calls)?.into_iter().map(Part::from));
    Ok(parts)
}

/// Rejects a call without a name, since a client might find the name in another member.
fn require_call_name(part: Part) -> Result<Part> {
    match &part.call {
        Some(call) if call.name.is_empty() => malformed("a call has no name"),
        _ => Ok(part),
    }
}
