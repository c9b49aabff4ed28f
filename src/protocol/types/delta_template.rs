//! The fast path for text deltas: a frame that differs from the previous frame only in its text is
//! matched byte by byte, and not parsed.
//!
//! This is safe because every variable span must be one valid JSON scalar, so a matching frame has
//! exactly the structure of the frame that the adapter parsed.

use std::ops::Range;

use smallvec::SmallVec;

use crate::codec::{Frame, FrameTemplate, Framing};
use crate::json;

/// A frame that only added text, as a pattern for later frames.
#[derive(Debug)]
pub(super) struct DeltaTemplate {
    name: String,
    data: String,
    /// The scalars in `data` that may differ, in ascending order.
    variable_spans: SmallVec<VariableSpan, 4>,
    frame_template: Option<FrameTemplate>,
    pub(super) target: DeltaTarget,
}

/// The field that receives the text.
#[derive(Debug, Clone, Copy)]
pub(super) struct DeltaTarget {
    pub(super) block_index: usize,
    pub(super) field_index: usize,
}

#[derive(Debug)]
struct VariableSpan {
    range: Range<usize>,
    is_text: bool,
}

impl DeltaTemplate {
    /// `text` and `ignored_values` are subslices of `frame.data`.
    pub(super) fn new(
        frame: &Frame<'_>,
        text: &str,
        ignored_values: &[Option<&str>],
        target: DeltaTarget,
    ) -> Self {
        let mut variable_spans: SmallVec<_, _> = (ignored_values.iter().flatten())
            .map(|value| VariableSpan { range: json::get_span(&frame.data, value), is_text: false })
            .collect();
        variable_spans
            .push(VariableSpan { range: json::get_span(&frame.data, text), is_text: true });
        variable_spans.sort_by_key(|span| span.range.start);
        Self {
            name: frame.name.to_string(),
            data: frame.data.to_string(),
            variable_spans,
            frame_template: None,
            target,
        }
    }

    /// Returns the escaped text of `frame`, if it matches. A match enables [`Self::match_stream`].
    pub(super) fn match_frame<'a>(
        &mut self,
        frame: &'a Frame<'_>,
        framing: Framing,
    ) -> Option<&'a str> {
        let (text, remaining) = self.match_data(frame.data.as_bytes())?;
        if !remaining.is_empty() || frame.name != self.name || frame.is_error {
            return None;
        }
        if self.frame_template.is_none() {
            self.frame_template = FrameTemplate::from_frame(frame, framing);
        }
        Some(text)
    }

    /// Matches a frame at the start of `stream`. Returns its escaped text and the remaining bytes.
    pub(super) fn match_stream<'a>(&self, stream: &'a [u8]) -> Option<(&'a str, &'a [u8])> {
        self.frame_template.as_ref()?.match_frame(stream, |data| self.match_data(data))
    }

    fn match_data<'a>(&self, mut remaining: &'a [u8]) -> Option<(&'a str, &'a [u8])> {
        let pattern = self.data.as_bytes();
        let mut offset = 0;
        let mut text = "";
        for span in &self.variable_spans {
            remaining = remaining.strip_prefix(pattern.get(offset..span.range.start)?)?;
            let value = json::read_scalar(remaining)?;
            if span.is_text {
                text = value.strip_circumfix('"', '"')?;
            }
            remaining = remaining.get(value.len()..)?;
            offset = span.range.end;
        }
        Some((text, remaining.strip_prefix(pattern.get(offset..)?)?))
    }
}
