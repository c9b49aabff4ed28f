//! Matches frames against the delimiters of an earlier frame, which is faster than decoding them.

use super::aws_event_stream;
use super::frame::{Frame, Framing};

/// The bytes of a frame other than its payload.
#[derive(Debug)]
pub(crate) enum FrameTemplate {
    /// The bytes before and after the payload.
    Text { prefix: Vec<u8>, suffix: Vec<u8> },
    /// The headers of an AWS frame.
    Aws(Vec<u8>),
}

impl FrameTemplate {
    /// Returns the template of `frame`, if it is valid around any other payload.
    pub(crate) fn from_frame(frame: &Frame<'_>, framing: Framing) -> Option<Self> {
        let data = frame.raw.subslice_range(frame.data.as_bytes())?;
        let prefix = frame.raw.get(..data.start)?;
        let suffix = frame.raw.get(data.end..)?;
        match framing {
            Framing::Aws => Some(Self::Aws(prefix.get(aws_event_stream::PRELUDE_BYTES..)?.into())),
            Framing::AwsChunks => None,
            // Only a stream's start has a byte order mark or the array's bracket, and a carriage
            // return may be the first half of a CRLF.
            Framing::Sse | Framing::Array => (prefix.first().is_some_and(u8::is_ascii)
                && !prefix.contains(&b'[')
                && !suffix.ends_with(b"\r")
                && suffix.trim_ascii().is_empty())
            .then(|| Self::Text { prefix: prefix.into(), suffix: suffix.into() }),
        }
    }

    /// Matches a frame at the start of `stream`, and returns the result of `match_payload` and the
    /// remaining bytes. `match_payload` does the same for the payload.
    pub(crate) fn match_frame<'a, T>(
        &self,
        stream: &'a [u8],
        match_payload: impl FnOnce(&'a [u8]) -> Option<(T, &'a [u8])>,
    ) -> Option<(T, &'a [u8])> {
        match self {
            Self::Text { prefix, suffix } => {
                let (matched, remaining) = match_payload(stream.strip_prefix(&**prefix)?)?;
                Some((matched, remaining.strip_prefix(&**suffix)?))
            }
            Self::Aws(headers) => {
                let (raw, remaining) =
                    stream.split_at_checked(aws_event_stream::read_frame_length(stream).ok()??)?;
                let (_, payload) =
                    aws_event_stream::split_frame(raw).filter(|(actual, _)| actual == headers)?;
                let (matched, extra) = match_payload(payload)?;
                extra.is_empty().then_some((matched, remaining))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{FrameDecoder, FrameEncoder};

    fn encode_frame(name: &str, data: &str) -> Vec<u8> {
        let mut encoder = FrameEncoder::new(Framing::Aws);
        encoder.write_frame(&Frame::new(name, data));
        encoder.take_bytes().unwrap().to_vec()
    }

    #[test]
    fn aws_frame_matches_only_if_complete_valid_and_of_the_same_event() {
        let mut decoder = FrameDecoder::new(Framing::Aws);
        decoder.push(&encode_frame("delta", "1"));
        let template =
            FrameTemplate::from_frame(&decoder.next_frame().unwrap().unwrap(), Framing::Aws)
                .unwrap();
        let match_payload = |stream: &[u8]| {
            let matched = template.match_frame(stream, |data| data.split_at_checked(2));
            matched.map(|(data, remaining)| (data.to_vec(), remaining.len()))
        };
        let frame = encode_frame("delta", "22");
        assert_eq!(match_payload(&[&frame[..], b"next"].concat()), Some((b"22".to_vec(), 4)));
        assert_eq!(match_payload(&encode_frame("start", "22")), None);
        assert_eq!(match_payload(&encode_frame("delta", "333")), None);
        for offset in 0..frame.len() {
            let mut corrupted = frame.clone();
            corrupted[offset] ^= 1;
            assert_eq!(
                (match_payload(&corrupted), match_payload(&frame[..offset])),
                (None, None),
                "byte {offset}"
            );
        }
    }
}
