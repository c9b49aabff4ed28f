//! Rules on one argument of a tool's calls.

use std::fmt;

use regex::Regex;

use super::error::InvalidRule;
use super::identity::ToolIdentity;
use super::path::{NormalPath, Separators, is_client_expanded, list_rewritten_paths};
use super::pattern::Pattern;
use super::pointer::{Pointer, SelectedValue, Selection};
use super::subject::Subject;
use super::verdict::{Denial, Verdict};
use crate::escape::quote_escaped;
use crate::json;

/// A condition on one argument of every call to the tools that a pattern matches.
///
/// A JSON pointer names the argument. The step `*` selects every element, and the empty pointer
/// selects the whole input of a free-form tool. A list passes if each of its elements does.
/// Arguments fail every rule if they are not valid JSON, repeat the key, spell it in another
/// letter case, or hold an object at the pointer.
///
/// A rule for `Bash`, `Read`, `Edit`, `Write` or `Grep` also applies to the equivalent tool of
/// every known client, under that client's argument name.
#[derive(Debug, Clone)]
pub struct ArgumentRule {
    pub(super) tools: Vec<Pattern>,
    pointer: Pointer,
    condition: Condition,
    is_optional: bool,
    pub(super) message: Option<String>,
}

#[derive(Debug, Clone)]
enum Condition {
    Allow(Regex),
    Deny(Regex),
    Under(Vec<Directory>),
}

#[derive(Debug, Clone)]
struct Directory {
    text: String,
    path: NormalPath,
}

impl ArgumentRule {
    /// Requires the argument to be present and to contain a match of `regex`. Anchor the
    /// expression with `^` and `$` to match the whole value.
    ///
    /// # Errors
    /// Fails if `pointer` or `regex` is invalid.
    pub fn allow(tool: &str, pointer: &str, regex: &str) -> Result<Self, InvalidRule> {
        Self::new(tool, pointer, Condition::Allow(compile_regex(regex)?))
    }

    /// Requires the argument, if present, to contain no match of `regex`. A list is also tested
    /// with its elements joined by spaces.
    ///
    /// # Errors
    /// Fails if `pointer` or `regex` is invalid.
    pub fn deny(tool: &str, pointer: &str, regex: &str) -> Result<Self, InvalidRule> {
        Self::new(tool, pointer, Condition::Deny(compile_regex(regex)?))
    }

    /// Requires the argument to be `directory` or a path inside it, after `.` and `..` are
    /// resolved. The comparison is lexical, so it does not follow symbolic links.
    ///
    /// # Errors
    /// Fails if `pointer` is invalid, or if `directory` is empty or starts with `..`.
    pub fn under(tool: &str, pointer: &str, directory: &str) -> Result<Self, InvalidRule> {
        Self::new(tool, pointer, Condition::Under(vec![Directory::parse(directory)?]))
    }

    fn new(tool: &str, pointer: &str, condition: Condition) -> Result<Self, InvalidRule> {
        Ok(Self {
            tools: vec![Pattern::new(tool)],
            pointer: Pointer::parse(pointer)?,
            condition,
            is_optional: false,
            message: None,
        })
    }

    /// Applies the rule to the tools that match `tool` as well.
    #[must_use]
    pub fn or_tool(mut self, tool: &str) -> Self {
        self.tools.push(Pattern::new(tool));
        self
    }

    /// Accepts paths in `directory` as well.
    ///
    /// # Errors
    /// Fails if `directory` is invalid, or if the rule was not built with [`Self::under`].
    pub fn or_under(mut self, directory: &str) -> Result<Self, InvalidRule> {
        let Condition::Under(directories) = &mut self.condition else {
            return Err(InvalidRule::UnexpectedDirectory(directory.to_owned()));
        };
        directories.push(Directory::parse(directory)?);
        Ok(self)
    }

    /// Sets whether a call that omits the argument passes.
    #[must_use]
    pub fn optional(mut self, is_optional: bool) -> Self {
        self.is_optional = is_optional;
        self
    }

    /// Sets a text that the model receives when this rule denies a call.
    #[must_use]
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = Some(message.into());
        self
    }

    /// Returns whether the rule applies to calls of the tool `tool_name`.
    pub fn applies_to(&self, tool_name: &str) -> bool {
        self.tools.iter().any(|pattern| pattern.covers_tool(tool_name))
    }

    /// Returns whether the JSON Schema `schema` of the tool `tool_name` declares the argument.
    /// A schema that lists no properties, or is not valid JSON, can hold any argument.
    pub fn is_declared_by(&self, tool_name: &str, schema: &str) -> bool {
        let identity = ToolIdentity::from_declaration(tool_name, Some(schema));
        let subject = Subject::for_definition(&identity, &[]);
        if subject.rows.iter().any(|row| row.translate_pointer(&self.pointer).is_some()) {
            return true;
        }
        let pointer = subject.respell_pointer(&self.pointer);
        serde_json::from_str(schema).map_or(true, |schema| pointer.is_declared_by(&schema))
    }

    pub(super) fn covers_subject(&self, subject: &Subject<'_>) -> bool {
        self.tools.iter().any(|pattern| subject.is_covered_by(pattern))
    }

    /// Checks the `arguments` of a call to `subject`, which this rule covers.
    pub(super) fn check_call(
        &self,
        subject: &Subject<'_>,
        arguments: &str,
    ) -> Result<(), Denial<'_>> {
        let mut is_translated = false;
        for row in &subject.rows {
            for pointer in row.translate_pointer(&self.pointer).unwrap_or_default() {
                is_translated = true;
                self.check_selection(pointer, row.select_operands(pointer, arguments))?;
            }
        }
        if is_translated {
            return Ok(());
        }
        let pointer = subject.respell_pointer(&self.pointer);
        self.check_selection(&pointer, pointer.select_values(arguments))
    }

    fn check_selection(
        &self,
        pointer: &Pointer,
        selection: json::Result<Selection<'_>>,
    ) -> Result<(), Denial<'_>> {
        let is_required = !self.is_optional && !matches!(self.condition, Condition::Deny(_));
        let reason = match selection {
            Err(error) => format!("the value cannot be read: {error}"),
            Ok(selection) if selection.has_missing_value && is_required => {
                format!("a value is required, and it {}", self.condition.format_description())
            }
            Ok(selection) if self.condition.accepts_all(&selection) => return Ok(()),
            Ok(_) => format!("the value {}", self.condition.format_description()),
        };
        let verdict = Verdict::Arguments(self.to_string());
        Err(Denial::for_argument(
            verdict,
            &pointer.format_description(),
            &reason,
            self.message.as_deref(),
        ))
    }
}

impl Condition {
    fn accepts_all(&self, selection: &Selection<'_>) -> bool {
        let accepts_joined = |value: &SelectedValue<'_>| match (self, value) {
            (Self::Deny(_), SelectedValue::List(words)) if words.len() > 1 => {
                self.accepts_text(&words.join(" "))
            }
            _ => true,
        };
        selection.iter_scalars().all(|text| self.accepts_text(text))
            && selection.values.iter().all(accepts_joined)
    }

    fn accepts_text(&self, text: &str) -> bool {
        match self {
            Self::Allow(regex) => regex.is_match(text),
            Self::Deny(regex) => !regex.is_match(text),
            Self::Under(directories) => directories.iter().any(|each| each.contains(text)),
        }
    }

    fn get_verb(&self) -> &'static str {
        match self {
            Self::Allow(_) => "must match",
            Self::Deny(_) => "must not match",
            Self::Under(_) => "must be under",
        }
    }

    fn list_operands(&self) -> Vec<&str> {
        match self {
            Self::Allow(regex) | Self::Deny(regex) => vec![regex.as_str()],
            Self::Under(directories) => directories.iter().map(|each| &*each.text).collect(),
        }
    }

    fn format_description(&self) -> String {
        let operands: Vec<_> = self.list_operands().into_iter().map(quote_escaped).collect();
        format!("{} {}", self.get_verb(), operands.join(" or "))
    }
}

impl Directory {
    fn parse(text: &str) -> Result<Self, InvalidRule> {
        match NormalPath::parse(text, None, Separators::SlashAndBackslash) {
            Some(path) if !path.is_empty() => Ok(Self { text: text.to_owned(), path }),
            _ => Err(InvalidRule::Folder(text.to_owned())),
        }
    }

    /// Returns whether `path` is inside the directory, also after a client has rewritten both.
    fn contains(&self, path: &str) -> bool {
        let contains_rewritten = |rewritten: &String| {
            let directories = list_rewritten_paths(&self.text);
            let mut directories = directories.iter().filter_map(|text| Self::parse(text).ok());
            self.contains_literal(rewritten)
                || directories.any(|directory| directory.contains_literal(rewritten))
        };
        self.contains_literal(path) && list_rewritten_paths(path).iter().all(contains_rewritten)
    }

    fn contains_literal(&self, path: &str) -> bool {
        // A backslash in the directory shows that the client runs on Windows.
        let interpretations = if self.text.contains('\\') {
            &[Separators::SlashAndBackslash]
        } else {
            Separators::list_for(path, None)
        };
        let is_inside = |separators: &Separators| {
            NormalPath::parse(path, None, *separators).is_some_and(|path| {
                path.is_under(&self.path, |expected, actual| expected == actual)
            })
        };
        interpretations.iter().all(is_inside)
            && (self.path.is_absolute()
                || is_client_expanded(path) == is_client_expanded(&self.text))
    }
}

fn compile_regex(regex: &str) -> Result<Regex, InvalidRule> {
    Regex::new(regex).map_err(|error| InvalidRule::Regex(error.to_string()))
}

impl fmt::Display for ArgumentRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tools: Vec<_> = self.tools.iter().map(Pattern::as_str).collect();
        let operands: Vec<_> =
            self.condition.list_operands().iter().map(|operand| format!("{operand:?}")).collect();
        let (pointer, verb) = (self.pointer.as_str(), self.condition.get_verb());
        write!(f, "{}: {pointer:?} {verb} {}", tools.join(", "), operands.join(" or "))?;
        if self.is_optional {
            f.write_str(" if present")?;
        }
        Ok(())
    }
}
