//! Shell words, evaluated as far as the script's text determines them.

use std::fmt;

use super::error::AnalysisError;
use super::tree::Node;
use super::validation::is_quoted_heredoc;

/// Stands for text that is only known at run time. Scripts cannot contain it.
pub(super) const UNKNOWN: char = '\0';

/// How much of a word is unknown, in increasing order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Expansion {
    #[default]
    Literal,
    /// One word with unknown parts, such as `"$name.txt"`.
    Single,
    /// Any number of words that fit a glob or a brace list, such as `*.rs`.
    Pattern,
    /// Any number of arbitrary words, such as `$FLAGS`.
    Split,
}

/// A word after quote removal.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Word {
    /// The value, with [`UNKNOWN`] for each expansion. Glob characters are kept.
    pub(super) text: String,
    pub(super) expansion: Expansion,
    /// The word is a path or a number, so it does not start with `-`.
    pub(super) is_never_flag: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Unquoted,
    DoubleQuoted,
}

#[derive(Default)]
struct WordBuilder {
    word: Word,
    has_open_bracket: bool,
    has_open_brace: bool,
    has_brace_list: bool,
}

impl Word {
    pub(super) fn literal(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    pub(super) fn unknown(expansion: Expansion) -> Self {
        Self { text: UNKNOWN.to_string(), expansion, is_never_flag: false }
    }

    /// Evaluates adjacent `nodes` as one word.
    pub(super) fn from_nodes(nodes: &[Node<'_>]) -> Result<Self, AnalysisError> {
        let mut builder = WordBuilder::default();
        for node in nodes {
            builder.append_node(*node, Quoting::Unquoted)?;
        }
        Ok(builder.word)
    }

    pub(super) fn as_literal(&self) -> Option<&str> {
        (self.expansion == Expansion::Literal).then_some(&self.text)
    }

    /// Returns the text that every resulting word starts with.
    pub(super) fn get_known_prefix(&self) -> &str {
        match self.expansion {
            Expansion::Literal => &self.text,
            Expansion::Single => self.text.split(UNKNOWN).next().unwrap_or_default(),
            Expansion::Pattern => {
                self.text.split([UNKNOWN, '*', '?', '[', '{']).next().unwrap_or_default()
            }
            Expansion::Split => "",
        }
    }

    /// Returns the text that every resulting word ends with.
    pub(super) fn get_known_suffix(&self) -> &str {
        match self.expansion {
            Expansion::Literal => &self.text,
            Expansion::Single => self.text.rsplit(UNKNOWN).next().unwrap_or_default(),
            Expansion::Pattern => {
                self.text.rsplit([UNKNOWN, '*', '?', ']', '}']).next().unwrap_or_default()
            }
            Expansion::Split => "",
        }
    }

    /// Returns whether a resulting word could be `expected`.
    pub(super) fn could_equal(&self, expected: &str) -> bool {
        if self.expansion == Expansion::Literal {
            return self.text == expected;
        }
        expected.starts_with(self.get_known_prefix())
            && expected.ends_with(self.get_known_suffix())
            && !(self.is_never_flag && expected.starts_with('-'))
    }

    /// Returns whether a resulting word could start with `-`.
    pub(super) fn could_be_flag(&self) -> bool {
        let prefix = self.get_known_prefix();
        !self.is_never_flag
            && (prefix.starts_with('-')
                || (prefix.is_empty() && self.expansion != Expansion::Literal))
    }
}

impl WordBuilder {
    fn append_node(&mut self, node: Node<'_>, quoting: Quoting) -> Result<(), AnalysisError> {
        let text = node.text().trim_start_matches([' ', '\t', '\n']);
        match node.kind() {
            "concatenation" | "command_name" => {
                for child in node.children() {
                    self.append_node(child, quoting)?;
                }
            }
            "string" => self.append_string(node)?,
            "raw_string" => self.word.text.push_str(strip_delimiters(text, 1)),
            "ansi_c_string" => {
                let decoded = decode_ansi_c(strip_delimiters(text, 2));
                let error = || AnalysisError::AmbiguousSyntax(text.to_owned());
                self.word.text.push_str(&decoded.ok_or_else(error)?);
            }
            "word" | "number" | "regex" | "variable_name" | "==" | "=~" if node.is_leaf() => {
                self.append_unquoted(text);
            }
            "command_substitution" if quoting == Quoting::DoubleQuoted => {
                match get_heredoc_output(node) {
                    Some(output) => self.word.text.push_str(output),
                    None => self.append_unknown(Expansion::Single),
                }
            }
            "process_substitution" => {
                self.word.text.push_str("/dev/fd/");
                self.append_unknown(Expansion::Single);
            }
            "simple_expansion" if matches!(text, "$?" | "$$" | "$#" | "$!") => {
                self.word.is_never_flag |= self.word.text.is_empty() && text != "$!";
                self.append_unknown(Expansion::Single);
            }
            // `"$@"`, `"${list[@]}"` and `"${!name}"` can expand to several words.
            _ if quoting == Quoting::DoubleQuoted
                && !text.contains('@')
                && !text.contains("${!") =>
            {
                self.append_unknown(Expansion::Single);
            }
            _ => self.append_unknown(Expansion::Split),
        }
        Ok(())
    }

    fn append_string(&mut self, string: Node<'_>) -> Result<(), AnalysisError> {
        let tree = string.tree();
        let mut offset = string.end() - string.text().trim_start().len() + 1;
        for child in string.children().filter(|child| child.is_word() && child.is_named()) {
            // The parser includes preceding blanks in an expansion's first token.
            let start = child.end() - child.text().trim_start().len();
            self.append_double_quoted(tree.get_text(offset..start));
            self.append_node(child, Quoting::DoubleQuoted)?;
            offset = child.end();
        }
        self.append_double_quoted(tree.get_text(offset..string.end().saturating_sub(1)));
        Ok(())
    }

    fn append_double_quoted(&mut self, text: &str) {
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            match (character, characters.peek().copied()) {
                ('\\', Some('\n')) => {
                    characters.next();
                }
                ('\\', Some('$' | '`' | '"' | '\\')) => self.word.text.extend(characters.next()),
                // An expansion that the parser took for text.
                ('$', Some(next)) if next.is_alphanumeric() || "_{@*".contains(next) => {
                    self.append_unknown(Expansion::Split);
                }
                _ => self.word.text.push(character),
            }
        }
    }

    fn append_unquoted(&mut self, text: &str) {
        self.word.text.reserve(text.len());
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            match character {
                '\\' => {
                    self.word.text.extend(characters.next().filter(|escaped| *escaped != '\n'));
                    continue;
                }
                '$' => self.raise_expansion(Expansion::Split),
                '*' | '?' => self.raise_expansion(Expansion::Pattern),
                '[' => self.has_open_bracket = true,
                ']' if self.has_open_bracket => self.raise_expansion(Expansion::Pattern),
                '{' => self.has_open_brace = true,
                ',' => self.has_brace_list |= self.has_open_brace,
                '.' => self.has_brace_list |= self.has_open_brace && self.word.text.ends_with('.'),
                '}' if self.has_brace_list => self.raise_expansion(Expansion::Pattern),
                _ => {}
            }
            self.word.text.push(character);
        }
    }

    fn append_unknown(&mut self, expansion: Expansion) {
        self.word.text.push(UNKNOWN);
        self.raise_expansion(expansion);
    }

    fn raise_expansion(&mut self, expansion: Expansion) {
        self.word.expansion = self.word.expansion.max(expansion);
        self.word.is_never_flag &= expansion != Expansion::Split;
    }
}

/// Removes `opening_length` bytes at the start of a quoted string, and the closing quote.
fn strip_delimiters(text: &str, opening_length: usize) -> &str {
    text.get(opening_length..text.len().saturating_sub(1)).unwrap_or_default()
}

/// Decodes the content of `$'…'`. Returns `None` for numeric and other rare escapes.
fn decode_ansi_c(content: &str) -> Option<String> {
    let mut decoded = String::new();
    let mut characters = content.chars();
    while let Some(character) = characters.next() {
        decoded.push(match character {
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'e' => '\x1b',
                escaped @ ('\\' | '\'' | '"') => escaped,
                _ => return None,
            },
            _ => character,
        });
    }
    Some(decoded)
}

/// Returns the output of `$(cat <<'EOF' … EOF)`, which agents use for multi-line arguments.
fn get_heredoc_output(substitution: Node<'_>) -> Option<&str> {
    let statements: Vec<_> = substitution.children().filter(|child| child.is_named()).collect();
    let [statement] = statements.as_slice() else {
        return None;
    };
    let parts: Vec<_> = statement.children().collect();
    let [command, redirect] = parts.as_slice() else {
        return None;
    };
    let kinds = redirect.children().map(Node::kind);
    if statement.kind() != "redirected_statement"
        || command.text() != "cat"
        || !kinds.eq(["<<", "heredoc_start", "heredoc_body", "heredoc_end"])
    {
        return None;
    }
    let (_, content) = redirect.text().split_once('\n')?;
    let output = content.rsplit_once('\n').map_or("", |(body, _)| body).trim_end_matches('\n');
    (is_quoted_heredoc(*redirect) || !output.contains(['$', '`', '\\'])).then_some(output)
}

/// Writes the word with `$…` for its unknown parts.
impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text.replace(UNKNOWN, "$…"))
    }
}
