//! Wildcard patterns for tool names.

use std::fmt;

use wildmatch::WildMatch;

/// A tool name in which `*` matches any text and `?` matches one character.
#[derive(Debug, Clone)]
pub struct Pattern {
    text: String,
    exact: WildMatch,
    folded: FoldedPattern,
    /// For `mcp__S__T`, the same pattern in Gemini CLI's and opencode's spelling.
    flat_spellings: Vec<FoldedPattern>,
    /// For `mcp__S`, which is Claude Code's name for a whole server, `mcp__S__*`.
    server_tools: Option<Box<Self>>,
}

/// A name with letter case and separators folded. Some clients run `Get-Issue` as `get_issue`.
#[derive(Debug, Clone)]
pub(super) struct FoldedName {
    /// Lower case, with `_` for every separator.
    separated: String,
    /// `separated` without separators, so that `getIssue` equals `get_issue`.
    joined: String,
    /// The name can be an MCP tool's `mcp_S_T` or `S_T`.
    may_be_flat_mcp_name: bool,
}

#[derive(Debug, Clone)]
struct FoldedPattern {
    name: FoldedName,
    wildcard: WildMatch,
}

impl Pattern {
    /// Creates a pattern. Any text is valid.
    pub fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        let is_server_name = text
            .strip_prefix("mcp__")
            .is_some_and(|name| !name.contains("__") && !name.contains(['*', '?']));
        Self {
            exact: WildMatch::new(&text),
            folded: FoldedPattern::new(&text),
            flat_spellings: build_flat_spellings(&text),
            server_tools: is_server_name.then(|| Box::new(Self::new(format!("{text}__*")))),
            text,
        }
    }

    /// Returns whether `name` matches character for character, as an allow rule requires.
    pub fn matches(&self, name: &str) -> bool {
        self.exact.matches(name)
    }

    /// Returns whether `name` matches with letter case and separators folded.
    pub fn matches_folded(&self, name: &str) -> bool {
        self.folded.matches(&FoldedName::new(name))
    }

    /// Returns whether the pattern has no wildcard.
    pub fn is_exact(&self) -> bool {
        !self.text.contains(['*', '?'])
    }

    /// Returns the pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the pattern in lower case, with `_` for every separator.
    #[cfg(feature = "agent-rules")]
    pub(super) fn get_folded_text(&self) -> &str {
        &self.folded.name.separated
    }

    /// Returns whether this pattern, in a denial or an argument rule, applies to `name`.
    pub(super) fn covers_name(&self, name: &FoldedName) -> bool {
        self.folded.matches(name)
            || self.server_tools.as_ref().is_some_and(|pattern| pattern.covers_name(name))
            || (name.may_be_flat_mcp_name
                && self.flat_spellings.iter().any(|spelling| spelling.matches_separated(name)))
    }

    /// Returns whether some name that starts with `prefix` could match.
    pub(super) fn may_cover_prefix(&self, prefix: &FoldedName) -> bool {
        let literal_start = self.folded.name.separated.split(['*', '?']).next().unwrap_or_default();
        literal_start.starts_with(&prefix.separated)
            || (!self.is_exact() && prefix.separated.starts_with(literal_start))
            || self.server_tools.as_ref().is_some_and(|pattern| pattern.may_cover_prefix(prefix))
    }

    /// Returns whether the pattern consists of `*` alone.
    pub(super) fn matches_everything(&self) -> bool {
        !self.text.is_empty() && self.text.bytes().all(|byte| byte == b'*')
    }
}

fn build_flat_spellings(text: &str) -> Vec<FoldedPattern> {
    let Some(qualified_name) = text.strip_prefix("mcp__") else {
        return Vec::new();
    };
    let flat_name = qualified_name.replacen("__", "_", 1);
    let mut spellings = vec![FoldedPattern::new(&format!("mcp_{flat_name}"))];
    // Without a literal part, as in `mcp__*__*`, the unprefixed spelling would match every tool.
    if flat_name.contains(char::is_alphanumeric) {
        spellings.push(FoldedPattern::new(&flat_name));
    }
    spellings
}

impl FoldedPattern {
    fn new(text: &str) -> Self {
        let name = FoldedName::new(text);
        Self { wildcard: WildMatch::new(&name.separated), name }
    }

    fn matches(&self, name: &FoldedName) -> bool {
        self.name.joined == name.joined || self.matches_separated(name)
    }

    fn matches_separated(&self, name: &FoldedName) -> bool {
        let trimmed = name.separated.trim_matches('_');
        self.wildcard.matches(&name.separated)
            || (trimmed.len() < name.separated.len() && self.wildcard.matches(trimmed))
    }
}

impl FoldedName {
    pub(super) fn new(name: &str) -> Self {
        // Each character folds to one character, so an exact match is also a folded match.
        let fold = |character: char| match character {
            'a'..='z' | '_' => character,
            '-' | '.' | '/' | ':' => '_',
            _ if character.is_whitespace() => '_',
            _ => character.to_lowercase().next().unwrap_or(character),
        };
        let mut separated = String::with_capacity(name.len());
        separated.extend(name.chars().map(fold));
        Self { joined: separated.replace('_', ""), separated, may_be_flat_mcp_name: false }
    }

    /// Folds the name of a client-run tool that is not one of a client's built-in tools.
    pub(super) fn for_custom_tool(name: &str) -> Self {
        Self { may_be_flat_mcp_name: !name.starts_with("mcp__"), ..Self::new(name) }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
