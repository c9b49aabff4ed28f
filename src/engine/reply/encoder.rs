//! Writes the client's reply, which spans all rounds.

use std::collections::VecDeque;

use bytes::Bytes;
use bytestring::ByteString;

use super::decoder::UnparsedBytes;
use super::gate::{CallEncoding, Enforcement, Release, RoundPart, StreamGate};
use crate::Refusal;
use crate::access::Granted;
use crate::audit::Usage;
use crate::codec::Framing;
use crate::json::{Object, Result};
use crate::protocol::Protocol;
use crate::protocol::types::{Call, Part, ReplySummary, StreamOutputState};

pub(in crate::engine) struct ReplyEncoder {
    protocol: &'static dyn Protocol,
    /// Present if the client's reply is a stream.
    gate: Option<Box<StreamGate>>,
    /// The head of the stream, until the client receives it.
    unsent_head: Option<ReplyHead>,
    head_timing: HeadTiming,
    outputs: VecDeque<ClientOutput>,
    /// The parts of the client's reply, in the order of their output indexes.
    visible_parts: Vec<VisiblePart>,
    /// The authorized calls that have not been written yet.
    releases: Vec<Release>,
}

/// One output that the driver sends to the client.
pub(crate) enum ClientOutput {
    /// The head of a streamed response.
    StreamHead(ReplyHead),
    Chunk(Bytes),
    /// A complete response.
    Response(ReplyHead, Bytes),
    /// The latest upstream response, whose body has not been read.
    UpstreamResponse,
    Refusal(Refusal),
}

/// The status and the headers of the client's response.
#[derive(Clone, Copy)]
pub(crate) enum ReplyHead {
    /// Those of the latest upstream response.
    Upstream,
    /// Those of the latest upstream response that had a success status.
    UpstreamSuccess,
    /// Status 200, with this content type.
    Synthetic(&'static str),
}

/// When the client receives the head of a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum HeadTiming {
    Immediate,
    /// With the first content or keep-alive. Until then a round can be repeated, and an upstream
    /// error can still reach the client with its own status.
    WithContent,
    /// At the end of the last round, because the output of a hidden round must be discarded.
    WithLastRound,
}

struct VisiblePart {
    output_index: usize,
    part: Part,
}

impl ReplyEncoder {
    pub(in crate::engine) fn new(protocol: &'static dyn Protocol) -> Self {
        Self {
            protocol,
            gate: None,
            unsent_head: None,
            head_timing: HeadTiming::Immediate,
            outputs: VecDeque::new(),
            visible_parts: Vec::new(),
            releases: Vec::new(),
        }
    }

    pub(in crate::engine) fn start_stream(
        &mut self,
        gate: StreamGate,
        head: ReplyHead,
        timing: HeadTiming,
    ) {
        self.gate = Some(Box::new(gate));
        self.unsent_head = Some(head);
        self.head_timing = timing;
    }

    /// Stops waiting for content before the head of the stream.
    pub(in crate::engine) fn send_head_now(&mut self) {
        self.head_timing = HeadTiming::Immediate;
    }

    /// Discards the stream if the client has received none of it. Returns whether there is no
    /// stream now.
    pub(in crate::engine) fn discard_unsent_stream(&mut self) -> bool {
        if self.unsent_head.take().is_some() {
            self.gate = None;
        }
        self.gate.is_none()
    }

    /// Discards the buffered output, unless the client has received some of it.
    pub(in crate::engine) fn discard_unsent_output(&mut self) {
        if self.discard_unsent_stream() {
            self.visible_parts.clear();
        }
    }

    pub(in crate::engine) fn gate_mut(&mut self) -> Option<&mut StreamGate> {
        self.gate.as_deref_mut()
    }

    /// The framing of the client's stream, if the reply is one.
    pub(in crate::engine) fn framing(&self) -> Option<Framing> {
        Some(self.gate.as_ref()?.encoder.framing())
    }

    /// The response id that the client's stream has.
    pub(in crate::engine) fn stream_id(&self) -> Option<&str> {
        Some(&self.gate.as_ref()?.output.id)
    }

    /// The usage that the current round's stream has reported so far.
    pub(in crate::engine) fn stream_usage(&self) -> Option<Usage> {
        Some(self.gate.as_ref()?.input.usage)
    }

    pub(in crate::engine) fn buffered_byte_count(&self) -> usize {
        let Some(gate) = &self.gate else {
            return 0;
        };
        let unsent_bytes = self.unsent_head.map_or(0, |_| gate.encoder.buffered_byte_count());
        gate.input.buffered_bytes + unsent_bytes
    }

    pub(in crate::engine) fn iter_visible_parts(&self) -> impl Iterator<Item = &Part> {
        self.visible_parts.iter().map(|visible| &visible.part)
    }

    pub(in crate::engine) fn has_unwritten_calls(&self) -> bool {
        !self.releases.is_empty()
    }

    /// Adds a part that needs no authorization to the reply, and returns its output index.
    pub(in crate::engine) fn add_part(
        &mut self,
        RoundPart { part, block_index }: RoundPart,
    ) -> usize {
        let output_index = match &mut self.gate {
            Some(gate) => gate.assign_output_index(block_index),
            None => self.visible_parts.len(),
        };
        let position =
            self.visible_parts.partition_point(|visible| visible.output_index <= output_index);
        self.visible_parts.insert(position, VisiblePart { output_index, part });
        output_index
    }

    /// Adds a call to the reply. This is the only way for a call into a reply that is enforced.
    pub(in crate::engine) fn add_call(&mut self, call: Granted<Call>, round_part: RoundPart) {
        let part = round_part.part.clone();
        let output_index = self.add_part(round_part);
        self.releases.push(Release { call, part, output_index });
    }

    /// Writes the calls that have been added to the client's stream.
    pub(in crate::engine) fn write_calls(&mut self, encoding: CallEncoding) -> Result<()> {
        let releases = std::mem::take(&mut self.releases);
        self.gate.as_mut().map_or(Ok(()), |gate| gate.release_calls(&releases, encoding))
    }

    pub(in crate::engine) fn start_next_round(&mut self) -> Result<()> {
        self.gate.as_mut().map_or(Ok(()), |gate| gate.start_next_round())
    }

    /// Writes the end of the stream. `earlier_usage` is the sum over the hidden rounds.
    pub(in crate::engine) fn finish_stream(
        &mut self,
        earlier_usage: Usage,
        earlier_rounds: &[String],
    ) -> Result<()> {
        let parts = self.take_visible_parts();
        let summary = ReplySummary { parts: &parts, earlier_usage, earlier_rounds };
        self.gate.as_mut().map_or(Ok(()), |gate| gate.finish_stream(&summary))
    }

    /// Rewrites `body`, the last round's reply, so that it has the visible parts of all rounds.
    pub(in crate::engine) fn rewrite_body(
        &mut self,
        body: &ByteString,
        earlier_usage: Usage,
        earlier_rounds: &[String],
        output: &StreamOutputState,
    ) -> Result<Bytes> {
        let parts = self.take_visible_parts();
        let summary = ReplySummary { parts: &parts, earlier_usage, earlier_rounds };
        self.protocol.rewrite_reply(&Object::parse(body)?, &summary, output).map(Bytes::from)
    }

    /// Ends the reply with `refusal`, in the format of `error_protocol`. In a stream,
    /// `upstream_body` replaces the gateway's own error body.
    pub(in crate::engine) fn write_error(
        &mut self,
        error_protocol: &dyn Protocol,
        refusal: Refusal,
        upstream_body: Option<&str>,
    ) {
        let Some(gate) = &mut self.gate else {
            return self.push_output(ClientOutput::Refusal(refusal));
        };
        let body =
            upstream_body.map_or_else(|| error_protocol.serialize_error(&refusal), str::to_owned);
        for frame in error_protocol.encode_error(body, &refusal, &gate.output) {
            if gate.write_synthetic_frame(&frame).is_err() {
                gate.encoder.write_frame(&frame);
            }
        }
        self.close_stream();
    }

    /// Writes whatever the framing needs at the end of a stream.
    pub(in crate::engine) fn close_stream(&mut self) {
        self.send_head_now();
        if let Some(gate) = &mut self.gate {
            gate.encoder.close();
        }
    }

    /// Forwards the input of a reply that could not be decoded and that nothing depends on.
    pub(in crate::engine) fn write_unparsed(&mut self, unparsed: UnparsedBytes) {
        match (unparsed, &mut self.gate) {
            (UnparsedBytes::StreamTail(bytes), Some(gate)) => gate.encoder.write_bytes(&bytes),
            (UnparsedBytes::Body(bytes) | UnparsedBytes::StreamTail(bytes), _) => {
                self.push_output(ClientOutput::StreamHead(ReplyHead::Upstream));
                self.push_output(ClientOutput::Chunk(bytes));
            }
        }
    }

    /// Writes bytes that show the client that its stream is alive: an event of the protocol if
    /// it has one and the reply is enforced, and otherwise bytes that the framing ignores.
    pub(in crate::engine) fn write_keep_alive(&mut self, enforcement: Enforcement) {
        if self.head_timing == HeadTiming::WithLastRound {
            return;
        }
        self.send_head_now();
        let Some(gate) = &mut self.gate else {
            return;
        };
        let event = match enforcement {
            Enforcement::Enforce => self.protocol.build_keep_alive(&gate.output),
            Enforcement::Observe => None,
        };
        if event.is_none_or(|frame| gate.write_synthetic_frame(&frame).is_err()) {
            gate.encoder.write_keep_alive();
        }
    }

    pub(in crate::engine) fn push_output(&mut self, output: ClientOutput) {
        self.outputs.push_back(output);
    }

    /// Takes the head of the stream once it can be sent.
    pub(in crate::engine) fn take_stream_head(&mut self) -> Option<ClientOutput> {
        let has_content = self.gate.as_ref().is_some_and(|gate| gate.has_content());
        let is_due = match self.head_timing {
            HeadTiming::Immediate => true,
            HeadTiming::WithContent => has_content,
            HeadTiming::WithLastRound => false,
        };
        self.unsent_head.take_if(|_| is_due).map(ClientOutput::StreamHead)
    }

    /// Takes the next output that follows the head.
    pub(in crate::engine) fn take_output(&mut self) -> Option<ClientOutput> {
        if self.unsent_head.is_some() {
            return None;
        }
        let take_chunk = || self.gate.as_mut()?.encoder.take_bytes().map(ClientOutput::Chunk);
        self.outputs.pop_front().or_else(take_chunk)
    }

    fn take_visible_parts(&mut self) -> Vec<Part> {
        self.visible_parts.drain(..).map(|visible| visible.part).collect()
    }
}
