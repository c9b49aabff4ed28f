//! Buffered interactions, and the events that the gateway writes.

use std::collections::HashSet;

use super::Interactions;
use super::partial_step::assemble_step;
use super::step::{
    is_remote_result, parse_reply_step, parse_stop_reason, reject_calls_outside_steps,
};
use super::stream::{self, build_event};
use super::usage::{add_earlier_usage, parse_usage};
use crate::Refusal;
use crate::codec::Frame;
use crate::json::{Object, Result, build_object, quote};
use crate::protocol::ReplyAdapter;
use crate::protocol::content::parse_blocks;
use crate::protocol::reply_shape::check_body;
use crate::protocol::types::{
    BlockContent, BufferedReply, Call, FrameKind, OutputPosition, Part, PartKind, PartialBlock,
    ReplySummary, StreamInputState, StreamOutputState,
};

const ZERO_USAGE: &str = r#"{"total_tokens":0,"total_input_tokens":0,"total_output_tokens":0}"#;

impl ReplyAdapter for Interactions {
    fn parse_reply(&self, body: &Object<'_>) -> Result<BufferedReply> {
        // An interaction that runs in the background has no `steps` at first.
        check_body(body, "steps", &["status", "error"])?;
        reject_calls_outside_steps(body)?;
        Ok(BufferedReply {
            stop_reason: parse_stop_reason(body)?,
            parts: parse_steps(&body.get_objects("steps")?)?,
            usage: parse_usage(body)?,
            id: body.get_string("id")?.into(),
            ..BufferedReply::default()
        })
    }

    fn rewrite_reply(
        &self,
        body: &Object<'_>,
        summary: &ReplySummary<'_>,
        _: &StreamOutputState,
    ) -> Result<String> {
        if !body.has("status") && !body.has("steps") {
            return Ok(body.to_json());
        }
        let interaction = body.with_member("steps", "[]");
        apply_summary(&Object::parse(&interaction)?, summary)
    }

    fn read_frame(&self, frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind> {
        stream::read_frame(frame, state)
    }

    fn assemble_part(&self, block: &PartialBlock) -> Result<Part> {
        assemble_step(block)
    }

    fn renumber_event(
        &self,
        data: &Object<'_>,
        position: Option<OutputPosition>,
        output: &StreamOutputState,
    ) -> Result<String> {
        let index = position.map(|position| position.index.to_string());
        let id = quote(&output.id);
        let mut interaction = None;
        let mut edits = Vec::new();
        if output.round_count > 0 {
            // The client knows only the first round's interaction, which these cannot resume.
            edits.extend([("event_id", None), ("continuation_token", None)]);
        }
        if output.round_count > 0 && !output.id.is_empty() {
            if data.has("interaction") {
                interaction = Some(data.get_object("interaction")?.with_member("id", &id));
            }
            if data.has("interaction_id") {
                edits.push(("interaction_id", Some(&*id)));
            }
        }
        edits.extend(interaction.as_deref().map(|json| ("interaction", Some(json))));
        edits.extend(index.as_deref().map(|json| ("index", Some(json))));
        Ok(data.edit_members(&edits))
    }

    fn encode_call(
        &self,
        part: &Part,
        call: &Call,
        position: OutputPosition,
    ) -> Result<Vec<Frame<'static>>> {
        let index = ("index", &*position.index.to_string());
        let step = Object::parse(&part.raw)?.with_member("arguments", "{}");
        let arguments = quote(&call.arguments);
        let delta = build_object(&[("arguments", &arguments), ("type", "\"arguments_delta\"")]);
        Ok(vec![
            build_event("step.start", &[index, ("step", &step)]),
            build_event("step.delta", &[index, ("delta", &delta)]),
            build_event("step.stop", &[index]),
        ])
    }

    fn rewrite_final_event(
        &self,
        data: &Object<'_>,
        _: &StreamInputState,
        summary: &ReplySummary<'_>,
    ) -> Result<String> {
        if !data.has("interaction") {
            return apply_summary(data, summary);
        }
        data.map_member("interaction", |interaction| apply_summary(&interaction, summary))
    }

    fn build_empty_reply(&self, id: &str, model: &str) -> (String, Vec<Frame<'static>>) {
        let build_interaction = |status: &str| {
            build_object(&[
                ("id", &quote(id)),
                ("object", "\"interaction\""),
                ("model", &quote(model)),
                ("status", &quote(status)),
                ("usage", ZERO_USAGE),
            ])
        };
        let interaction = build_interaction("requires_action");
        let frames = vec![
            build_event(
                "interaction.created",
                &[("interaction", &build_interaction("in_progress"))],
            ),
            build_event("interaction.completed", &[("interaction", &interaction)]),
        ];
        (interaction, frames)
    }

    fn serialize_error(&self, refusal: &Refusal) -> String {
        build_object(&[("error", &build_error(refusal))])
    }

    fn encode_error(
        &self,
        body: String,
        refusal: &Refusal,
        _: &StreamOutputState,
    ) -> Vec<Frame<'static>> {
        let nested = Object::parse(&body).ok().and_then(|body| body.get("error"));
        let error = nested.map_or_else(|| build_error(refusal), str::to_owned);
        vec![build_event("error", &[("error", &error)])]
    }
}

/// Parses the `steps` of a reply. A call that a remote server has answered is not the client's.
fn parse_steps(steps: &[Object<'_>]) -> Result<Vec<Part>> {
    let mut remote_calls = HashSet::new();
    for step in steps {
        if is_remote_result(step)? {
            remote_calls.insert((step.get_string("call_id")?, step.get_string("name")?));
        }
    }
    let blocks = parse_blocks(steps, |step| {
        Ok(match parse_reply_step(step)? {
            BlockContent::Call(_)
                if remote_calls.contains(&(step.get_string("id")?, step.get_string("name")?)) =>
            {
                BlockContent::Other
            }
            content => content,
        })
    })?;
    Ok(blocks.into_iter().map(Part::from).collect())
}

/// Returns `interaction` with the status and the usage of all rounds, and with their steps if it
/// lists steps.
fn apply_summary(interaction: &Object<'_>, summary: &ReplySummary<'_>) -> Result<String> {
    let mut edits = Vec::new();
    let steps = interaction.has("steps").then(|| Part::to_json_array(summary.parts));
    edits.extend(steps.as_deref().map(|steps| ("steps", Some(steps))));
    let has_calls = summary.parts.iter().any(|part| part.kind == PartKind::Call);
    let has_hidden_rounds = !summary.earlier_rounds.is_empty();
    let status = match &*interaction.get_string("status")? {
        "completed" if has_calls => Some("\"requires_action\""),
        "requires_action" if !has_calls => Some("\"completed\""),
        "requires_continuation" if has_hidden_rounds => Some("\"incomplete\""),
        _ => None,
    };
    edits.extend(status.map(|status| ("status", Some(status))));
    if has_hidden_rounds {
        // The client cannot repeat the request that the token was issued for.
        edits.push(("continuation_token", None));
    }
    add_earlier_usage(&Object::parse(&interaction.edit_members(&edits))?, summary.earlier_usage)
}

fn build_error(refusal: &Refusal) -> String {
    build_object(&[("message", &quote(refusal.message())), ("code", &quote(refusal.code()))])
}
