//! Turns the body of one upstream response into the parts of a round.
//!
//! A buffered reply and a stream give the same parts, so calls are resolved by the same code.

use bytes::Bytes;
use bytestring::ByteString;
use http::StatusCode;

use super::gate::{Boundary, Enforcement, RoundPart, StreamGate};
use super::stream_reader::{StreamEvent, StreamReader};
use crate::audit::Usage;
use crate::codec::{Frame, Framing};
use crate::json::{Object, Result, malformed};
use crate::protocol::Protocol;
use crate::protocol::types::StopReason;

pub(in crate::engine) struct ReplyDecoder {
    options: DecodeOptions,
    body: BodyState,
    is_eof: bool,
}

#[derive(Clone, Copy)]
pub(in crate::engine) struct DecodeOptions {
    pub(in crate::engine) protocol: &'static dyn Protocol,
    pub(in crate::engine) enforcement: Enforcement,
    /// The reply echoes the gateway's tool list, which the client must not receive.
    pub(in crate::engine) strips_echoed_tools: bool,
    /// The request has the provider's search tool, and the server is not known to support it.
    pub(in crate::engine) checks_search_support: bool,
}

enum BodyState {
    Error { status: StatusCode, body: Vec<u8> },
    Buffered(Vec<u8>),
    Stream(Box<StreamReader>),
}

/// The result of [`ReplyDecoder::decode`].
pub(in crate::engine) enum DecodeEvent {
    NeedInput,
    Parts(RoundOutput),
    /// The upstream answered with an error status.
    ErrorResponse {
        status: StatusCode,
        body: Bytes,
    },
    /// The stream has an error event, which has been forwarded to the client.
    ErrorEvent,
    /// The stream has an error event, not yet forwarded, that rejects a call to this tool.
    UndeclaredTool(String),
    /// The server dropped the request's search tool, so the model cannot reach deferred tools.
    SearchIgnored,
}

/// The model's output up to a boundary.
pub(in crate::engine) struct RoundOutput {
    pub(in crate::engine) boundary: Boundary,
    pub(in crate::engine) parts: Vec<RoundPart>,
    pub(in crate::engine) response_id: String,
    pub(in crate::engine) usage: Usage,
    pub(in crate::engine) stop_reason: StopReason,
    pub(in crate::engine) round_metadata: String,
    /// The body, if the reply is not streamed.
    pub(in crate::engine) body: Option<ByteString>,
    /// `body` has calls outside `parts`, so it must not reach the client unchanged.
    pub(in crate::engine) has_unchecked_calls: bool,
}

/// The input that remains buffered after a decoding error.
pub(in crate::engine) enum UnparsedBytes {
    /// The start of a body that is not a stream.
    Body(Bytes),
    /// The bytes of a stream after its last complete frame.
    StreamTail(Bytes),
}

impl ReplyDecoder {
    /// A decoder for a successful response, which is streamed if it has a `framing`.
    pub(in crate::engine) fn new(options: DecodeOptions, framing: Option<Framing>) -> Self {
        let body = match framing {
            None => BodyState::Buffered(Vec::new()),
            Some(framing) => {
                let mut reader = StreamReader::new(options.protocol, framing, options.enforcement);
                if options.checks_search_support {
                    reader.check_search_support();
                }
                BodyState::Stream(Box::new(reader))
            }
        };
        Self { options, body, is_eof: false }
    }

    pub(in crate::engine) fn for_error(options: DecodeOptions, status: StatusCode) -> Self {
        Self { options, body: BodyState::Error { status, body: Vec::new() }, is_eof: false }
    }

    /// Supplies the complete input of a reply that the gateway made, in both of its forms.
    pub(in crate::engine) fn push_synthetic_reply(
        &mut self,
        body: &str,
        frames: Vec<Frame<'static>>,
    ) {
        match &mut self.body {
            BodyState::Stream(reader) => reader.push_frames(frames),
            BodyState::Buffered(_) | BodyState::Error { .. } => self.push_chunk(body.as_bytes()),
        }
        self.set_eof();
    }

    /// Splits off the text frames at the start of `chunk`, which the client receives as they are.
    /// Most chunks contain only text frames, and are never copied.
    pub(in crate::engine) fn split_text_frames(
        &self,
        chunk: &mut Bytes,
        gate: &mut StreamGate,
    ) -> Bytes {
        match &self.body {
            BodyState::Stream(reader) if reader.buffered_bytes().is_empty() => {
                let byte_count = gate.consume_text_frames(chunk, self.options.enforcement);
                chunk.split_to(byte_count)
            }
            _ => Bytes::new(),
        }
    }

    pub(in crate::engine) fn push_chunk(&mut self, chunk: &[u8]) {
        match &mut self.body {
            BodyState::Error { body, .. } | BodyState::Buffered(body) => {
                body.extend_from_slice(chunk)
            }
            BodyState::Stream(reader) => reader.push_chunk(chunk),
        }
    }

    pub(in crate::engine) fn set_eof(&mut self) {
        self.is_eof = true;
        if let BodyState::Stream(reader) = &mut self.body {
            reader.set_eof();
        }
    }

    pub(in crate::engine) fn is_eof(&self) -> bool {
        self.is_eof
    }

    pub(in crate::engine) fn buffered_byte_count(&self) -> usize {
        match &self.body {
            BodyState::Error { body, .. } | BodyState::Buffered(body) => body.len(),
            BodyState::Stream(reader) => reader.buffered_bytes().len(),
        }
    }

    /// Decodes the buffered input. `gate` is the gate of the client's stream, if there is one.
    pub(in crate::engine) fn decode(
        &mut self,
        gate: Option<&mut StreamGate>,
    ) -> Result<DecodeEvent> {
        match (&mut self.body, gate) {
            (BodyState::Stream(reader), Some(gate)) => decode_stream(reader, gate),
            (BodyState::Stream(_), None) => malformed("one round was streamed and another was not"),
            _ if !self.is_eof => Ok(DecodeEvent::NeedInput),
            (BodyState::Error { status, body }, _) => Ok(DecodeEvent::ErrorResponse {
                status: *status,
                body: std::mem::take(body).into(),
            }),
            (BodyState::Buffered(buffer), _) => {
                let body = Bytes::from(std::mem::take(buffer));
                // The body is restored for `into_unparsed_bytes` if it cannot be decoded.
                decode_buffered_reply(body.clone(), self.options)
                    .inspect_err(|_| *buffer = body.into())
            }
        }
    }

    /// Forwards what may follow the end of a streamed reply.
    pub(in crate::engine) fn decode_trailing_frames(
        &mut self,
        gate: &mut StreamGate,
    ) -> Result<()> {
        match &mut self.body {
            BodyState::Stream(reader) => reader.read_trailing_frames(gate),
            BodyState::Error { .. } | BodyState::Buffered(_) => Ok(()),
        }
    }

    pub(in crate::engine) fn into_unparsed_bytes(self) -> UnparsedBytes {
        match self.body {
            BodyState::Error { body, .. } | BodyState::Buffered(body) => {
                UnparsedBytes::Body(body.into())
            }
            BodyState::Stream(reader) => {
                UnparsedBytes::StreamTail(Bytes::copy_from_slice(reader.buffered_bytes()))
            }
        }
    }
}

fn decode_stream(reader: &mut StreamReader, gate: &mut StreamGate) -> Result<DecodeEvent> {
    let boundary = match reader.read_frames(gate)? {
        StreamEvent::NeedInput => return Ok(DecodeEvent::NeedInput),
        StreamEvent::ProviderError => return Ok(DecodeEvent::ErrorEvent),
        StreamEvent::UndeclaredTool(name) => return Ok(DecodeEvent::UndeclaredTool(name)),
        StreamEvent::SearchIgnored => return Ok(DecodeEvent::SearchIgnored),
        StreamEvent::CallsComplete => Boundary::MidRound,
        StreamEvent::RoundEnded => Boundary::EndOfRound,
    };
    Ok(DecodeEvent::Parts(RoundOutput {
        boundary,
        parts: gate.take_parts(boundary)?,
        response_id: gate.input.id.clone(),
        usage: gate.input.usage,
        stop_reason: gate.input.stop_reason,
        round_metadata: gate.input.round_metadata.clone(),
        body: None,
        has_unchecked_calls: false,
    }))
}

fn decode_buffered_reply(body: Bytes, options: DecodeOptions) -> Result<DecodeEvent> {
    let Ok(mut body) = ByteString::try_from(body) else {
        return malformed("it is not UTF-8");
    };
    let protocol = options.protocol;
    if options.checks_search_support && protocol.shows_ignored_search(&body) {
        return Ok(DecodeEvent::SearchIgnored);
    }
    if options.strips_echoed_tools
        && let Some(stripped) = protocol.strip_echoed_tools(&body)
    {
        body = stripped.into();
    }
    let reply = protocol.parse_reply(&Object::parse(&body)?)?;
    Ok(DecodeEvent::Parts(RoundOutput {
        boundary: Boundary::EndOfRound,
        parts: reply.parts.into_iter().map(|part| RoundPart { part, block_index: None }).collect(),
        response_id: reply.id,
        usage: reply.usage,
        stop_reason: reply.stop_reason,
        round_metadata: reply.round_metadata,
        body: Some(body),
        has_unchecked_calls: reply.needs_reencoding,
    }))
}
