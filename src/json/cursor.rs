//! Sequential reading of JSON text.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{MalformedJson, Result, describe_type, malformed};

/// Iterates over the members of an object or the elements of an array.
pub(crate) struct Cursor<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }

    /// Byte offset of the first unread byte.
    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    /// Skips whitespace and returns the unread text.
    pub(crate) fn peek_remaining(&mut self) -> &'a str {
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = self.text.as_bytes().get(self.offset) {
            self.offset += 1;
        }
        self.text.get(self.offset..).unwrap_or_default()
    }

    /// Skips `byte_count` bytes that the caller has already validated.
    pub(crate) fn skip(&mut self, byte_count: usize) {
        self.offset += byte_count;
    }

    /// Returns the text from the offset `start` to the current offset.
    pub(crate) fn slice_from(&self, start: usize) -> &'a str {
        self.text.get(start..self.offset).unwrap_or_default()
    }

    /// Validates one value and returns its text.
    pub(crate) fn read_value(&mut self) -> Result<&'a str> {
        // Most keys and values are short strings, for which creating a deserializer dominates.
        let remaining = self.peek_remaining();
        if let Some(content) = remaining.as_bytes().strip_prefix(b"\"")
            && let Some(length) =
                content.iter().take(40).position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))
            && let Some(literal) =
                remaining.get(..length + 2).filter(|literal| literal.ends_with('"'))
        {
            self.offset += literal.len();
            return Ok(literal);
        }
        let mut deserializer = serde_json::Deserializer::from_str(remaining);
        let raw = <&RawValue>::deserialize(&mut deserializer).map_err(|_| self.build_error())?;
        self.offset += raw.get().len();
        Ok(raw.get())
    }

    /// Reads a member's key, as a literal, and the colon after it.
    pub(crate) fn read_key(&mut self) -> Result<&'a str> {
        let key = self.read_value()?;
        if key.starts_with('"') && self.consume_byte(b':') {
            Ok(key)
        } else {
            Err(self.build_error())
        }
    }

    /// Consumes the opening bracket `open` of an object or an array.
    pub(crate) fn enter_container(&mut self, open: u8) -> Result<()> {
        if self.consume_byte(open) {
            return Ok(());
        }
        let expected = if open == b'{' { "an object" } else { "a list" };
        malformed(format!("expected {expected}, found {}", describe_type(self.read_value()?)))
    }

    /// Consumes the comma before the next entry and returns `true`, or consumes the bracket `close`.
    pub(crate) fn has_next(&mut self, close: u8) -> Result<bool> {
        // No value ends in an opening bracket, so one marks the first entry.
        let previous_byte = self.slice_from(0).trim_ascii_end().as_bytes().last();
        let is_first = matches!(previous_byte, None | Some(b'[' | b'{'));
        if self.consume_byte(close) {
            Ok(false)
        } else if is_first || self.consume_byte(b',') {
            Ok(true)
        } else {
            Err(self.build_error())
        }
    }

    /// Fails unless only whitespace remains.
    pub(crate) fn expect_end(&mut self) -> Result<()> {
        if self.peek_remaining().is_empty() { Ok(()) } else { Err(self.build_error()) }
    }

    fn consume_byte(&mut self, byte: u8) -> bool {
        let is_match = self.peek_remaining().as_bytes().first() == Some(&byte);
        self.offset += usize::from(is_match);
        is_match
    }

    /// Parses the text again from offset 0, so that the message has the correct line and column.
    #[cold]
    fn build_error(&self) -> MalformedJson {
        match serde_json::from_str::<serde::de::IgnoredAny>(self.text) {
            Err(error) => MalformedJson(format!("invalid JSON: {error}")),
            Ok(_) => MalformedJson(format!("invalid JSON at byte {}", self.offset)),
        }
    }
}
