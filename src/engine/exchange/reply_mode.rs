//! Sets up the decoder and the encoder for one upstream response.

use super::action::UpstreamHead;
use super::turn::generate_hex_digits;
use crate::Refusal;
use crate::audit::{Outcome, Style};
use crate::codec::Framing;
use crate::engine::context::RequestContext;
use crate::engine::reply::{
    DecodeOptions, Enforcement, HeadTiming, HostedSearchVisibility, ReplyDecoder, ReplyEncoder,
    ReplyHead, StreamGate,
};
use crate::json::{self, Object};
use crate::protocol::route::Operation;
use crate::protocol::types::StreamOutputState;

/// The properties of an upstream request that decide how its reply is handled.
pub(super) struct ReplyMode<'a> {
    pub(super) context: &'a RequestContext,
    pub(super) style: Style,
    pub(super) enforcement: Enforcement,
    /// The reply echoes a request that differs from the client's.
    pub(super) has_foreign_echo: bool,
    /// The request has the provider's search tool, and the server is not known to support it.
    pub(super) checks_search_support: bool,
    /// The gateway asked for usage, and the client did not.
    pub(super) hides_usage: bool,
    pub(super) has_earlier_rounds: bool,
}

pub(super) enum ReplyHandling {
    Decode(ReplyDecoder),
    /// The reply cannot contain a call that needs a check, so the client receives it unread.
    Forward(Outcome),
}

impl ReplyMode<'_> {
    /// Decides how the response with `head` is read, and starts the client's stream in `encoder`
    /// if it is the first streamed round.
    pub(super) fn open_reply(
        &self,
        head: &UpstreamHead<'_>,
        encoder: &mut ReplyEncoder,
    ) -> Result<ReplyHandling, Refusal> {
        let endpoint = &self.context.request.endpoint;
        let options = self.build_decode_options();
        let is_restricted =
            self.enforcement == Enforcement::Enforce && self.context.caller.access.is_restrictive();
        if head.status.is_redirection() && is_restricted {
            return Err(Refusal::bad_reply(
                "it redirects, and a client that followed would bypass the policy; \
                 correct the upstream's URL or the request's path",
            ));
        }
        if !head.status.is_success() {
            return Ok(ReplyHandling::Decode(ReplyDecoder::for_error(options, head.status)));
        }
        if matches!(endpoint.operation, Operation::Count | Operation::Cache) {
            return Ok(ReplyHandling::Forward(Outcome::Completed));
        }
        if head.is_compressed && self.enforcement == Enforcement::Observe {
            return Ok(ReplyHandling::Forward(Outcome::NotInspected));
        }
        if head.is_compressed {
            return Err(Refusal::bad_reply(
                "it is compressed; have the host decode replies below this layer",
            ));
        }

        let framing = endpoint.detect_framing(head.content_type, self.get_requested_framing());
        // Some servers report an error to a streamed request as JSON, with a success status.
        if framing.is_none() && encoder.framing().is_some() {
            return Ok(ReplyHandling::Decode(ReplyDecoder::for_error(options, head.status)));
        }
        let has_earlier_reply =
            encoder.framing().is_some() || encoder.iter_visible_parts().next().is_some();
        if has_earlier_reply && framing != encoder.framing() {
            return Err(Refusal::bad_reply("one round was streamed and another was not"));
        }
        if let Some(framing) = framing
            && !has_earlier_reply
        {
            self.start_stream(framing, encoder);
        }
        if self.hides_usage
            && let Some(gate) = encoder.gate_mut()
        {
            gate.hide_usage();
        }
        Ok(ReplyHandling::Decode(ReplyDecoder::new(options, framing)))
    }

    /// Returns a decoder that holds an empty reply in place of the provider's. That reply carries
    /// the next calls of a resumed script.
    pub(super) fn open_synthetic_reply(&self, encoder: &mut ReplyEncoder) -> ReplyDecoder {
        let request = &self.context.request;
        let framing = self.get_requested_framing();
        if let Some(framing) = framing {
            let mut gate = self.build_gate(framing);
            gate.mark_modified();
            encoder.start_stream(
                gate,
                ReplyHead::Synthetic(framing.content_type()),
                HeadTiming::Immediate,
            );
        }
        let (body, frames) =
            request.protocol.build_empty_reply(&generate_hex_digits(), &request.options.model);
        let mut decoder = ReplyDecoder::new(self.build_decode_options(), framing);
        decoder.push_synthetic_reply(&body, frames);
        decoder
    }

    /// The initial output state, with the client's own members for a reply that echoes them.
    pub(super) fn build_output_state(&self) -> StreamOutputState {
        let request = &self.context.request;
        let mut output = StreamOutputState::default();
        if self.has_foreign_echo
            && let Ok(params) = Object::parse(&request.params_json)
        {
            let tools = request
                .raw_sections
                .tools
                .as_deref()
                .and_then(|tools| json::decode_utf8(tools).ok());
            output.echoed_members =
                request.protocol.collect_echoed_members(&params, tools.unwrap_or("[]"));
        }
        output
    }

    fn start_stream(&self, framing: Framing, encoder: &mut ReplyEncoder) {
        let timing = if self.enforcement == Enforcement::Observe || self.style == Style::Eager {
            HeadTiming::Immediate
        } else if self.style != Style::Hosted && self.context.request.options.has_structured_output
        {
            HeadTiming::WithLastRound
        } else {
            HeadTiming::WithContent
        };
        let mut gate = self.build_gate(framing);
        // Text frames of an unmodified stream would bypass the gate's buffer, and its terminal
        // frames would lack the usage of earlier rounds.
        if timing == HeadTiming::WithLastRound || self.has_earlier_rounds {
            gate.mark_modified();
        }
        encoder.start_stream(gate, ReplyHead::UpstreamSuccess, timing);
    }

    fn build_gate(&self, framing: Framing) -> StreamGate {
        let hosted_search = match self.style {
            Style::Hosted => HostedSearchVisibility::Hidden,
            _ => HostedSearchVisibility::Visible,
        };
        StreamGate::new(
            self.context.request.protocol,
            framing,
            self.build_output_state(),
            hosted_search,
        )
    }

    fn build_decode_options(&self) -> DecodeOptions {
        DecodeOptions {
            protocol: self.context.request.protocol,
            enforcement: self.enforcement,
            strips_echoed_tools: self.has_foreign_echo,
            checks_search_support: self.checks_search_support,
        }
    }

    fn get_requested_framing(&self) -> Option<Framing> {
        let request = &self.context.request;
        request.options.is_streaming.then(|| request.endpoint.get_stream_framing())
    }
}
