//! The frame type that all framings share.

use std::borrow::Cow;

use crate::json::{Result, malformed};

/// How a stream delimits its events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    /// Server-sent events.
    Sse,
    /// One JSON array, sent incrementally.
    Array,
    /// The AWS binary event stream.
    Aws,
    /// The AWS binary event stream, with each event in Base64 inside a `chunk` event.
    AwsChunks,
}

/// One event of a stream.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    /// The bytes that were received. Empty in a frame that the gateway built.
    pub(crate) raw: Cow<'a, [u8]>,
    pub(crate) name: Cow<'a, str>,
    /// The payload. Empty in a comment.
    pub(crate) data: Cow<'a, str>,
    /// The framing marks the frame as an error, whatever its payload.
    pub(crate) is_error: bool,
}

impl Frame<'_> {
    pub(crate) fn new(name: &str, data: impl Into<String>) -> Frame<'static> {
        Frame { name: name.to_owned().into(), data: data.into().into(), ..Frame::default() }
    }

    /// Returns a frame with the same name and the payload `data`.
    pub(crate) fn with_data(&self, data: String) -> Frame<'static> {
        Frame { is_error: self.is_error, ..Frame::new(&self.name, data) }
    }

    pub(crate) fn to_static(&self) -> Frame<'static> {
        Frame { raw: self.raw.to_vec().into(), ..self.with_data(self.data.to_string()) }
    }

    /// Returns the memory that an owned copy of the frame uses, in bytes.
    pub(crate) fn len(&self) -> usize {
        size_of::<Self>() + self.raw.len() + self.data.len()
    }
}

impl Framing {
    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Sse => "text/event-stream",
            Self::Array => "application/json",
            Self::Aws | Self::AwsChunks => "application/vnd.amazon.eventstream",
        }
    }
}

pub(super) fn decode_text(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).or_else(|_| malformed("an event is not UTF-8"))
}
