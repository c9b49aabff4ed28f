//! Errors in a configuration file, and their line numbers.

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use tower_toolgate::config::{KeyPath, PathSegment};

/// An error with its line number. The line's text is omitted, because it may contain a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ConfigError {
    pub line: usize,
    pub message: String,
}

/// An error at a byte offset in the file.
pub(super) struct SpannedError {
    offset: usize,
    message: String,
}

/// Maps key paths to positions in a TOML document.
pub struct KeyLocator<'a> {
    text: &'a str,
    root: DeValue<'a>,
}

impl SpannedError {
    pub(super) fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { offset: value.span().start, message: message.into() }
    }

    pub(super) fn from_key_path(text: &str, path: &KeyPath, message: String) -> Self {
        Self { offset: KeyLocator::new(text).find_offset(path), message }
    }

    /// Converts the offset in `text` to a line number, and adds hints about pasted text.
    pub(super) fn locate(self, text: &str) -> ConfigError {
        /// Characters that word processors and web pages substitute for quotes and spaces.
        const CONFUSABLES: &str = "“”‘’\u{a0}\u{200b}\u{feff}";

        let line = get_line_number(text, self.offset);
        let mut message = self.message;
        let rest_of_line = text.get(self.offset..).and_then(|rest| rest.lines().next());
        let mut characters = rest_of_line.unwrap_or_default().chars();
        if let Some(character) = characters.find(|&character| CONFUSABLES.contains(character)) {
            let code = u32::from(character);
            message += &format!("; the line contains U+{code:04X}: retype its quotes and spaces");
        }
        if text.lines().nth(line - 1).is_some_and(|line| line.starts_with("```")) {
            message += "; remove the code fence";
        }
        ConfigError { line, message }
    }
}

impl From<toml::de::Error> for SpannedError {
    fn from(error: toml::de::Error) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        Self { offset, message: error.message().trim_end().to_owned() }
    }
}

impl<'a> KeyLocator<'a> {
    pub fn new(text: &'a str) -> Self {
        let (root, _syntax_errors) = DeTable::parse_recoverable(text);
        Self { text, root: DeValue::Table(root.into_inner()) }
    }

    pub fn find_line(&self, path: &KeyPath) -> usize {
        get_line_number(self.text, self.find_offset(path))
    }

    /// Returns the offset of the value at `path`, or of its nearest ancestor that exists.
    fn find_offset(&self, path: &KeyPath) -> usize {
        let mut value = &self.root;
        let mut offset = 0;
        for segment in path.segments() {
            let child = match segment {
                PathSegment::Key(key) => value.get(key.as_str()),
                PathSegment::Index(index) => value.get(*index),
            };
            let Some(child) = child else { break };
            offset = child.span().start;
            value = child.get_ref();
        }
        offset
    }
}

/// Returns the one-based number of the line that contains the byte at `offset`.
pub fn get_line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
