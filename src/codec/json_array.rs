//! A streamed JSON array of objects. A frame is one object with the `[` or `,` before it, or the
//! final `]`.

use super::frame::{Frame, decode_text};
use crate::json::{Result, malformed};

/// The progress of the search for the end of an element, so that no byte is scanned twice.
#[derive(Debug, Default)]
pub(super) struct Scanner {
    pub(super) offset: usize,
    depth: usize,
    is_in_string: bool,
}

/// Which of the array's brackets have been written.
#[derive(Debug, Default)]
pub(super) struct Encoder {
    pub(super) is_opened: bool,
    is_closed: bool,
}

impl Scanner {
    /// Returns the length of the first frame in `bytes`, if it is complete.
    pub(super) fn find_frame_length(&mut self, bytes: &[u8]) -> Option<usize> {
        loop {
            let remaining = bytes.get(self.offset..)?;
            let distance = if self.is_in_string {
                memchr::memchr2(b'"', b'\\', remaining)
            } else if self.depth == 0 {
                memchr::memchr2(b'{', b']', remaining)
            } else {
                memchr::memchr3(b'"', b'{', b'}', remaining)
            };
            self.offset += distance.map_or(remaining.len(), |distance| distance + 1);
            match remaining.get(distance?)? {
                b'\\' => self.offset += 1,
                b'"' => self.is_in_string = !self.is_in_string,
                b'{' => self.depth += 1,
                _ if self.depth <= 1 => return Some(self.offset),
                _ => self.depth -= 1,
            }
        }
    }
}

pub(super) fn decode_frame(raw: &[u8]) -> Result<Frame<'_>> {
    let text = decode_text(raw)?;
    let object_start = text.find('{').unwrap_or(text.len());
    let (delimiter, data) = text.split_at_checked(object_start).unwrap_or_default();
    match (delimiter.trim_ascii(), data.is_empty()) {
        ("[" | ",", false) | ("]" | "[]", true) => {
            Ok(Frame { raw: raw.into(), data: data.into(), ..Frame::default() })
        }
        _ => malformed("a streamed reply is not a JSON array of objects"),
    }
}

impl Encoder {
    pub(super) fn encode_frame(&mut self, frame: &Frame<'_>, output: &mut Vec<u8>) {
        // Earlier frames may have been dropped, so the frame's own delimiter may be wrong here.
        let has_valid_delimiter = match frame.raw.trim_ascii_start().first() {
            Some(b'[') => !self.is_opened,
            Some(_) => self.is_opened && !self.is_closed,
            None => !frame.raw.is_empty(),
        };
        if has_valid_delimiter {
            output.extend_from_slice(&frame.raw);
            self.is_closed |= frame.raw.ends_with(b"]");
        } else if !frame.data.is_empty() && !self.is_closed {
            output.extend_from_slice(if self.is_opened { b",\r\n" } else { b"[" });
            output.extend_from_slice(frame.data.as_bytes());
        }
        self.is_opened |= !frame.data.is_empty();
    }

    /// Writes the brackets that are still missing.
    pub(super) fn close(&mut self, output: &mut Vec<u8>) {
        if !self.is_closed {
            output.extend_from_slice(if self.is_opened { b"]" } else { b"[]" });
            self.is_closed = true;
        }
    }
}
