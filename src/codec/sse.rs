//! Server-sent events.

use std::borrow::Cow;

use memchr::memchr2;

use super::frame::{Frame, decode_text};
use crate::json::{Object, Result, malformed};

/// The progress of the search for the end of an event, so that no byte is scanned twice.
#[derive(Debug, Default)]
pub(super) struct Scanner {
    pub(super) offset: usize,
    line_start: usize,
}

impl Scanner {
    /// Returns the length of the first event in `bytes`, including its blank line, if it is complete.
    pub(super) fn find_frame_length(&mut self, bytes: &[u8]) -> Option<usize> {
        while let Some(distance) = memchr2(b'\n', b'\r', bytes.get(self.offset..)?) {
            let line_end = self.offset + distance;
            self.offset = match bytes.get(line_end..)? {
                [b'\r', b'\n', ..] => line_end + 2,
                // A line feed may follow in the next chunk.
                [b'\r'] => {
                    self.offset = line_end;
                    return None;
                }
                _ => line_end + 1,
            };
            if std::mem::replace(&mut self.line_start, self.offset) == line_end {
                return Some(self.offset);
            }
        }
        self.offset = bytes.len();
        None
    }
}

pub(super) fn decode_frame(raw: &[u8]) -> Result<Frame<'_>> {
    let mut remaining = decode_text(raw)?.trim_start_matches('\u{feff}');
    if is_bare_error(remaining) {
        let data = remaining.trim_ascii().into();
        return Ok(Frame { raw: raw.into(), data, is_error: true, ..Frame::default() });
    }
    let mut name = "";
    let mut data = None::<Cow<'_, str>>;
    while !remaining.is_empty() {
        let line_end = memchr2(b'\n', b'\r', remaining.as_bytes()).unwrap_or(remaining.len());
        let (line, after_line) = remaining.split_at_checked(line_end).unwrap_or_default();
        remaining = after_line.trim_start_matches(['\n', '\r']);
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.trim_prefix(' ');
        match (field, &mut data) {
            ("data", None) => data = Some(value.into()),
            ("data", Some(previous)) => previous.to_mut().extend(["\n", value]),
            ("event", _) => name = value,
            // The standard ignores unknown fields, but some clients parse such a line as JSON.
            _ if !field.is_empty() && line.contains(['{', '[']) && field != "id" => {
                return malformed("an event stream holds JSON outside a `data:` line");
            }
            _ => {}
        }
    }
    let data = data.unwrap_or_default();
    Ok(Frame { raw: raw.into(), name: name.into(), data, is_error: false })
}

/// Decodes the bytes that remain at the end of a stream. Some servers omit the last blank line, so
/// such a frame loses its `raw` bytes and is encoded again. A truncated one fails later, as JSON.
pub(super) fn decode_last_frame(raw: &[u8]) -> Result<Frame<'_>> {
    let frame = decode_frame(raw)?;
    let is_terminated = raw.ends_with(b"\r\r") || raw.ends_with(b"\n\r") || raw == b"\r";
    Ok(if is_terminated || frame.is_error { frame } else { Frame { raw: Cow::default(), ..frame } })
}

pub(super) fn encode_frame(frame: &Frame<'_>, output: &mut Vec<u8>) {
    for (field, value) in [("event: ", &frame.name), ("data: ", &frame.data)] {
        if !value.is_empty() {
            output.extend_from_slice(field.as_bytes());
            // In JSON, a line break can only be whitespace.
            output.extend(
                value.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }),
            );
            output.push(b'\n');
        }
    }
    output.push(b'\n');
}

/// Returns whether `text` is an error object without `data:`, which is how Gemini ends a stream.
fn is_bare_error(text: &str) -> bool {
    text.trim_ascii_start().starts_with('{')
        && Object::parse(text).is_ok_and(|object| object.keys().eq(["error"]))
}
