//! Escaping of untrusted text for error messages, prompts and logs.

/// Number of characters after which escaped text is truncated.
const MAX_CHARACTERS: usize = 160;

/// Returns `text` escaped, truncated and enclosed in backticks.
pub(crate) fn quote_escaped(text: &str) -> String {
    format!("`{}`", escape_truncated(text))
}

/// Escapes control characters, backticks and angle brackets in `text`, and truncates it to
/// [`MAX_CHARACTERS`].
pub(crate) fn escape_truncated(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len().min(MAX_CHARACTERS));
    for (index, character) in text.chars().enumerate() {
        if index == MAX_CHARACTERS {
            return escaped + "…";
        }
        match character {
            '`' | '<' | '>' => escaped.extend(character.escape_unicode()),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

/// Escapes a tool `name` so that it is one item of a space- or comma-separated list in a prompt.
pub(crate) fn escape_list_item(name: &str) -> String {
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte)) {
        return name.to_owned();
    }
    escape_truncated(name).replace(' ', "\\u{20}").replace(',', "\\u{2c}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn delimiters_are_escaped_and_long_text_is_truncated() {
        assert_eq!(super::quote_escaped("a`\n\u{1b}<é"), r"`a\u{60}\n\u{1b}\u{3c}é`");
        assert_eq!(super::escape_truncated(&"x".repeat(500)).chars().count(), 161);
    }
}
