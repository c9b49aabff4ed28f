//! Decodes a streamed reply into frames, and encodes frames. The result never depends on where the
//! transport splits the stream into chunks.

mod aws_event_stream;
mod frame;
mod frame_template;
mod json_array;
mod sse;

use bytes::Bytes;

pub(crate) use self::frame::{Frame, Framing};
pub(crate) use self::frame_template::FrameTemplate;
use crate::json::{Result, malformed};

/// Buffers chunks and yields complete frames.
#[derive(Debug)]
pub(crate) struct FrameDecoder {
    framing: Framing,
    buffer: Vec<u8>,
    /// The offset of the next frame in `buffer`.
    frame_start: usize,
    sse_scanner: sse::Scanner,
    array_scanner: json_array::Scanner,
    is_eof: bool,
}

/// Buffers the encoded frames for the client.
#[derive(Debug)]
pub(crate) struct FrameEncoder {
    framing: Framing,
    buffer: Vec<u8>,
    array_encoder: json_array::Encoder,
}

impl FrameDecoder {
    pub(crate) fn new(framing: Framing) -> Self {
        Self {
            framing,
            buffer: Vec::new(),
            frame_start: 0,
            sse_scanner: sse::Scanner::default(),
            array_scanner: json_array::Scanner::default(),
            is_eof: false,
        }
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.frame_start));
        self.buffer.extend_from_slice(chunk);
    }

    /// Records that no more chunks will be pushed.
    pub(crate) fn set_eof(&mut self) {
        self.is_eof = true;
    }

    /// Returns the bytes that have not been yielded in a frame.
    pub(crate) fn buffered_bytes(&self) -> &[u8] {
        self.buffer.get(self.frame_start..).unwrap_or_default()
    }

    /// Returns [`Self::buffered_bytes`], or nothing if a scanner has started on them.
    pub(crate) fn unscanned_bytes(&self) -> &[u8] {
        let is_unscanned = self.sse_scanner.offset == 0 && self.array_scanner.offset == 0;
        if is_unscanned { self.buffered_bytes() } else { &[] }
    }

    /// Skips `byte_count` bytes of complete frames that the caller read from
    /// [`Self::unscanned_bytes`].
    pub(crate) fn skip(&mut self, byte_count: usize) {
        self.frame_start += byte_count;
    }

    /// Returns the next frame, or `None` if it has not arrived in full.
    pub(crate) fn next_frame(&mut self) -> Result<Option<Frame<'_>>> {
        let remaining = self.buffer.get(self.frame_start..).unwrap_or_default();
        let length = match self.framing {
            _ if remaining.is_empty() => return Ok(None),
            Framing::Sse => self.sse_scanner.find_frame_length(remaining),
            Framing::Array => self.array_scanner.find_frame_length(remaining),
            Framing::Aws | Framing::AwsChunks => aws_event_stream::read_frame_length(remaining)?,
        };
        let frame = match (length.and_then(|length| remaining.get(..length)), self.framing) {
            (Some(raw), Framing::Sse) => sse::decode_frame(raw)?,
            (Some(raw), Framing::Array) => json_array::decode_frame(raw)?,
            (Some(raw), Framing::Aws) => aws_event_stream::decode_frame(raw)?,
            (Some(raw), Framing::AwsChunks) => aws_event_stream::decode_chunk_frame(raw)?,
            (None, _) if !self.is_eof => return Ok(None),
            (None, Framing::Sse) => sse::decode_last_frame(remaining)?,
            (None, Framing::Array) if remaining.trim_ascii().is_empty() => {
                Frame { raw: remaining.into(), ..Frame::default() }
            }
            (None, _) => return malformed("the stream ended inside an event"),
        };
        self.frame_start += length.unwrap_or(remaining.len());
        self.sse_scanner = sse::Scanner::default();
        self.array_scanner = json_array::Scanner::default();
        Ok(Some(frame))
    }
}

impl FrameEncoder {
    pub(crate) fn new(framing: Framing) -> Self {
        Self { framing, buffer: Vec::new(), array_encoder: json_array::Encoder::default() }
    }

    pub(crate) fn framing(&self) -> Framing {
        self.framing
    }

    /// Writes `frame`, from its `raw` bytes if it has any.
    pub(crate) fn write_frame(&mut self, frame: &Frame<'_>) {
        match self.framing {
            Framing::Array => self.array_encoder.encode_frame(frame, &mut self.buffer),
            _ if !frame.raw.is_empty() => self.write_bytes(&frame.raw),
            _ if frame.data.is_empty() => {}
            Framing::Sse => sse::encode_frame(frame, &mut self.buffer),
            Framing::Aws => aws_event_stream::encode_frame(frame, &mut self.buffer),
            Framing::AwsChunks => aws_event_stream::encode_chunk_frame(frame, &mut self.buffer),
        }
    }

    pub(crate) fn write_bytes(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// Writes a comment or whitespace, if the framing permits either.
    pub(crate) fn write_keep_alive(&mut self) {
        match self.framing {
            Framing::Sse => self.write_bytes(b": keep-alive\n\n"),
            Framing::Array if self.array_encoder.is_opened => self.write_bytes(b"\n"),
            _ => {}
        }
    }

    /// Writes the end of the stream, if the framing marks it.
    pub(crate) fn close(&mut self) {
        if self.framing == Framing::Array {
            self.array_encoder.close(&mut self.buffer);
        }
    }

    pub(crate) fn buffered_byte_count(&self) -> usize {
        self.buffer.len()
    }

    pub(crate) fn take_bytes(&mut self) -> Option<Bytes> {
        (!self.buffer.is_empty()).then(|| std::mem::take(&mut self.buffer).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_frames(
        framing: Framing,
        stream: &[u8],
        chunk_size: usize,
    ) -> Result<Vec<Frame<'static>>> {
        let mut decoder = FrameDecoder::new(framing);
        let mut frames = Vec::new();
        for chunk in stream.chunks(chunk_size).map(Some).chain([None]) {
            match chunk {
                Some(chunk) => decoder.push(chunk),
                None => decoder.set_eof(),
            }
            while let Some(frame) = decoder.next_frame()? {
                frames.push(frame.to_static());
            }
        }
        Ok(frames)
    }

    /// Returns the payloads in `stream`. Asserts that they do not depend on the chunk size, and
    /// that encoding the frames reproduces `stream`.
    fn decode_payloads(framing: Framing, stream: &[u8]) -> Vec<String> {
        let expected = decode_frames(framing, stream, stream.len()).unwrap();
        for size in 1..stream.len() {
            assert_eq!(decode_frames(framing, stream, size).unwrap(), expected, "chunks of {size}");
        }
        let mut encoder = FrameEncoder::new(framing);
        for frame in &expected {
            encoder.write_frame(frame);
        }
        encoder.close();
        assert_eq!(encoder.take_bytes().unwrap(), stream);
        let payloads = expected.iter().map(|frame| frame.data.to_string());
        payloads.filter(|data| !data.is_empty()).collect()
    }

    #[test]
    fn sse_error_without_data_field_is_preserved() {
        let stream = b"data: 1\n\n{\n  \"error\": {\"code\": 429}\n}\n";
        assert_eq!(decode_payloads(Framing::Sse, stream).len(), 2);
        assert!(decode_frames(Framing::Sse, stream, 5).unwrap()[1].is_error);
        assert!(decode_frames(Framing::Sse, br#"{"error":{},"candidates":[]}"#, 5).is_err());
    }

    #[test]
    fn sse_accepts_every_line_ending() {
        let stream = "\u{feff}data:é\r\n\r\n: note\n\nevent: e\rdata: a\rdata:  b\r\r";
        assert_eq!(decode_payloads(Framing::Sse, stream.as_bytes()), ["é", "a\n b"]);
        assert!(decode_frames(Framing::Sse, b"{\"a\":1}\n\n", 9).is_err());
    }

    #[test]
    fn array_scanner_ignores_brackets_in_strings() {
        let stream = br#" [{"a":"}\"\\"} ,
            {"b":[{}]} ]
        "#;
        assert_eq!(decode_payloads(Framing::Array, stream), [r#"{"a":"}\"\\"}"#, r#"{"b":[{}]}"#]);
        assert!(decode_frames(Framing::Array, br#"[{"a":"#, 3).is_err());
    }

    #[test]
    fn aws_frames_round_trip_and_fail_on_a_wrong_checksum() {
        for framing in [Framing::Aws, Framing::AwsChunks] {
            let mut encoder = FrameEncoder::new(framing);
            encoder.write_frame(&Frame::new("messageStart", "{}"));
            encoder
                .write_frame(&Frame { is_error: true, ..Frame::new("throttlingException", "[1]") });
            let mut stream = encoder.take_bytes().unwrap().to_vec();
            assert_eq!(decode_payloads(framing, &stream), ["{}", "[1]"]);
            stream[20] ^= 1;
            assert!(decode_frames(framing, &stream, 7).is_err());
        }
    }
}
