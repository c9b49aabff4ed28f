//! Borrowed views of JSON text, and edits that preserve all other bytes.
//!
//! `serde_json` finds and validates each value; this module only parses the delimiters between
//! values, so that a caller can skip bytes that it has already validated.

mod canonical;
mod cursor;
mod object;
mod rope;
mod scan;

use std::borrow::Cow;

pub(crate) use canonical::write_canonical;
pub(crate) use cursor::Cursor;
pub(crate) use object::{Object, is_same_key};
pub(crate) use rope::{MIN_SHARED_BYTES, Rope};
pub(crate) use scan::{
    NestingScanner, exceeds_depth, exceeds_value_count, iter_nested_members, read_scalar,
};

/// The input is not valid JSON, or does not have the structure that the protocol requires.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct MalformedJson(pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, MalformedJson>;

pub(crate) fn malformed<T>(message: impl Into<String>) -> Result<T> {
    Err(MalformedJson(message.into()))
}

/// Validates `bytes` as UTF-8.
pub(crate) fn decode_utf8(bytes: &[u8]) -> Result<&str> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| {
        MalformedJson(format!("invalid UTF-8 at byte {}; send JSON text", error.valid_up_to()))
    })
}

/// Maximum number of members in an object, objects in a list, and tools in a request. A parsed
/// entry uses about a hundred times the memory of its shortest text.
const MAX_ENTRIES: usize = 100_000;

/// Fails if `count` exceeds [`MAX_ENTRIES`].
pub(crate) fn check_entry_count(count: usize) -> Result<()> {
    if count > MAX_ENTRIES {
        return malformed(format!(
            "a list is over the gateway's fixed limit of {MAX_ENTRIES} entries; send fewer"
        ));
    }
    Ok(())
}

/// Returns the text of each element of the array `raw`.
pub(crate) fn parse_array(raw: &str) -> Result<Vec<&str>> {
    let mut cursor = Cursor::new(raw);
    let mut elements = Vec::new();
    cursor.enter_container(b'[')?;
    while cursor.has_next(b']')? {
        elements.push(cursor.read_value()?);
    }
    cursor.expect_end()?;
    Ok(elements)
}

/// Decodes the string literal `raw`.
pub(crate) fn parse_string(raw: &str) -> Result<Cow<'_, str>> {
    match strip_quotes(raw)? {
        text if memchr::memchr(b'\\', text.as_bytes()).is_none() => Ok(Cow::Borrowed(text)),
        _ => serde_json::from_str(raw)
            .map(Cow::Owned)
            .map_err(|error| MalformedJson(format!("a string cannot be decoded: {error}"))),
    }
}

/// Returns the escaped content of the string literal `raw`. Such contents can be concatenated
/// without decoding them.
pub(crate) fn strip_quotes(raw: &str) -> Result<&str> {
    match raw.strip_circumfix('"', '"') {
        Some(inner) => Ok(inner),
        None => malformed(format!("expected a string, found {}", describe_type(raw))),
    }
}

/// Encodes `text` as a string literal.
pub(crate) fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// Builds an array from serialized JSON `values`.
pub(crate) fn build_array<T: AsRef<str>>(values: impl IntoIterator<Item = T>) -> String {
    let values: smallvec::SmallVec<T, 8> = values.into_iter().collect();
    let mut output = String::with_capacity(
        values.iter().map(|value| value.as_ref().len() + 1).sum::<usize>() + 2,
    );
    output.push('[');
    for value in values {
        if output.len() > 1 {
            output.push(',');
        }
        output.push_str(value.as_ref());
    }
    output.push(']');
    output
}

/// Builds an object from keys that need no escaping and serialized JSON values.
pub(crate) fn build_object(members: &[(&str, &str)]) -> String {
    let mut output =
        String::with_capacity(members.iter().map(|(key, value)| key.len() + value.len() + 5).sum());
    output.push('{');
    for (key, value) in members {
        output.extend([if output.len() > 1 { ",\"" } else { "\"" }, key, "\":", value]);
    }
    output.push('}');
    output
}

/// Parses `raw` as an object and returns the result of `edit` on it.
pub(crate) fn edit_object(
    raw: &str,
    edit: impl FnOnce(Object<'_>) -> Result<String>,
) -> Result<String> {
    edit(Object::parse(raw)?)
}

/// Returns the object `raw` with the member `key` set to the serialized `value`.
pub(crate) fn set_member(raw: &str, key: &str, value: &str) -> Result<String> {
    Ok(Object::parse(raw)?.with_member(key, value))
}

/// Replaces `inner`, a subslice of `outer`, with `replacement`.
pub(crate) fn splice(outer: &str, inner: &str, replacement: &str) -> String {
    let span = get_span(outer, inner);
    let prefix = outer.get(..span.start).unwrap_or_default();
    let suffix = outer.get(span.end..).unwrap_or_default();
    [prefix, replacement, suffix].concat()
}

/// Returns the byte range of the subslice `inner` in `outer`.
pub(crate) fn get_span(outer: &str, inner: &str) -> std::ops::Range<usize> {
    let start = inner.as_ptr().addr().saturating_sub(outer.as_ptr().addr());
    start..start.saturating_add(inner.len())
}

/// Validates that `raw` is exactly one JSON value, and returns it without surrounding whitespace.
pub(crate) fn parse_value(raw: &str) -> Result<&str> {
    let mut cursor = Cursor::new(raw);
    let value = cursor.read_value()?;
    cursor.expect_end().map(|()| value)
}

/// Returns the JSON type of `raw`, for an error message.
pub(crate) fn describe_type(raw: &str) -> &'static str {
    match raw.as_bytes().first() {
        None => "the end of the text",
        Some(b'{') => "an object",
        Some(b'[') => "a list",
        Some(b'"') => "a string",
        Some(b't' | b'f') => "a boolean",
        Some(b'n') => "null",
        Some(b'-' | b'0'..=b'9') => "a number",
        Some(_) => "invalid JSON",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_arrays_are_rejected() {
        assert_eq!(parse_array(r#" [1 , "a]", [2] ] "#).unwrap(), ["1", r#""a]""#, "[2]"]);
        for invalid in ["[1,]", "[,1]", "[1 2]", "[1] x", "[1", "{}", "[01]", "[1x]"] {
            assert!(parse_array(invalid).is_err(), "{invalid}");
        }
    }
}
