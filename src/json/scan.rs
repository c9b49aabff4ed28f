//! Linear scans of JSON text that build no tree.

use serde::de::IgnoredAny;

/// Returns the string literal or the unsigned integer at the start of `bytes`.
pub(crate) fn read_scalar(bytes: &[u8]) -> Option<&str> {
    let mut end = 1;
    let mut needs_validation = false;
    match bytes.first()? {
        b'0' => {}
        b'1'..=b'9' => end = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count(),
        b'"' => loop {
            let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ');
            end += bytes.get(end..)?.iter().position(is_special)? + 1;
            if bytes.get(end - 1) == Some(&b'"') {
                break;
            }
            end += 1;
            needs_validation = true;
        },
        _ => return None,
    }
    let scalar = std::str::from_utf8(bytes.get(..end)?).ok()?;
    (!needs_validation || serde_json::from_str::<IgnoredAny>(scalar).is_ok()).then_some(scalar)
}

/// Returns whether the valid JSON `raw` nests more than `limit` levels deep.
pub(crate) fn exceeds_depth(raw: &str, limit: usize) -> bool {
    // Few values contain `limit` brackets in total, and counting them is far cheaper than a scan.
    if raw.len() / 2 <= limit
        || memchr::memchr2_iter(b'[', b'{', raw.as_bytes()).nth(limit).is_none()
    {
        return false;
    }
    let mut depth = 0usize;
    iter_unquoted_bytes(raw.as_bytes()).any(|byte| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > limit
    })
}

/// Returns whether `raw` has more than `limit` commas outside string literals.
pub(crate) fn exceeds_value_count(raw: &[u8], limit: usize) -> bool {
    raw.len() > limit
        && memchr::memchr_iter(b',', raw).count() > limit
        && iter_unquoted_bytes(raw).filter(|byte| *byte == b',').count() > limit
}

/// Iterates over the object members at every depth of the valid JSON `raw`. Each item is the key
/// as a string literal, and the remaining text from the first byte of the value.
pub(crate) fn iter_nested_members(raw: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut remaining = raw;
    std::iter::from_fn(move || {
        loop {
            let start = memchr::memchr(b'"', remaining.as_bytes())?;
            let literal = read_scalar(remaining.as_bytes().get(start..)?)?;
            remaining = remaining.get(start + literal.len()..)?;
            if let Some(value) = remaining.trim_ascii_start().strip_prefix(':') {
                return Some((literal, value.trim_ascii_start()));
            }
        }
    })
}

/// Tracks string literals and nesting depth in JSON text that arrives one byte at a time.
#[derive(Debug, Default)]
pub(crate) struct NestingScanner {
    depth: usize,
    is_in_string: bool,
    is_after_backslash: bool,
    is_object_closed: bool,
}

impl NestingScanner {
    pub(crate) fn push_byte(&mut self, byte: u8) {
        match byte {
            _ if self.is_after_backslash => self.is_after_backslash = false,
            b'\\' => self.is_after_backslash = self.is_in_string,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => {}
            b'{' => self.depth += 1,
            b'}' => {
                self.is_object_closed |= self.depth == 1;
                self.depth = self.depth.saturating_sub(1);
            }
            _ => {}
        }
    }

    /// Returns whether the bytes so far contain a complete top-level object.
    pub(crate) fn has_complete_object(&self) -> bool {
        self.is_object_closed
    }
}

/// Iterates over the bytes of `raw` that are outside string literals.
fn iter_unquoted_bytes(raw: &[u8]) -> impl Iterator<Item = u8> {
    let mut scanner = NestingScanner::default();
    raw.iter().copied().filter(move |byte| {
        scanner.push_byte(*byte);
        !scanner.is_in_string
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalar_is_validated_and_ends_at_its_delimiter() {
        for (text, expected) in [(r#""a\"b\\","c""#, r#""a\"b\\""#), ("120,", "120"), ("01", "0")] {
            assert_eq!(read_scalar(text.as_bytes()), Some(expected));
        }
        for invalid in [&b"\"a"[..], b"\"\\q\"", b"\"a\nb\"", b"\"\xff\"", b"{}", b""] {
            assert_eq!(read_scalar(invalid), None, "{invalid:?}");
        }
    }

    #[test]
    fn depth_ignores_brackets_in_strings() {
        assert!(exceeds_depth("[[[1]]]", 2));
        assert!(!exceeds_depth("[[1],[2],[3]]", 2));
        assert!(!exceeds_depth(r#"["\"[[[[", "\\", "{{{"]"#, 2));
    }

    #[test]
    fn nested_members_exclude_keys_inside_strings() {
        let raw = r#"{"a" : [{"b":"\"c\":1"}], "d":"\ud800", "e":2}"#;
        let keys: Vec<_> = iter_nested_members(raw).map(|(key, _)| key).collect();
        assert_eq!(keys, [r#""a""#, r#""b""#, r#""d""#, r#""e""#]);
    }
}
