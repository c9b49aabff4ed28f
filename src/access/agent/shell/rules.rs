//! The `shell` table of a rule set, and how its entries match a command.

use std::fmt;

use super::analysis::Command;
use super::programs;
use super::subcommands::{find_leaf_subcommand, normalize_arguments};
use super::word::{Expansion, Word};
use crate::access::error::InvalidRule;
use crate::access::grants::RuleEntry;

/// The most letters that a deny entry's `-abc` can have to be read as separate flags. A longer
/// word, such as `-delete`, is one option.
const MAX_BUNDLE_LETTERS: usize = 4;

/// Rules for the commands that clients' shell tools run.
///
/// A script is parsed as Bash, and every command in it is checked: in lists, pipelines,
/// substitutions, loops and functions, and behind wrappers such as `env`, `sudo`, `xargs`,
/// `find -exec` and `sh -c`. A script whose commands cannot be determined is denied. An allowed
/// program, such as `cargo` or `python`, can still run anything.
///
/// ```
/// use tower_toolgate::access::{Access, Policy, ShellRules};
///
/// let shell = ShellRules::new().allow(["cd", "git"])?.deny(["git push --force"])?;
/// let access = Access::new(Policy::allow_all().shell(shell), None)?;
///
/// assert!(access.call("Bash", r#"{"command":"cd app && git push"}"#).is_allowed());
/// assert!(!access.call("Bash", r#"{"command":"git -C app push --force"}"#).is_allowed());
/// assert!(!access.call("exec_command", r#"{"cmd":"git push $FLAGS"}"#).is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct ShellRules {
    pub(super) allow: Option<Vec<AllowEntry>>,
    pub(super) deny: Vec<DenyEntry>,
    pub(in crate::access::agent) message: Option<String>,
}

/// The words that a command must start with.
#[derive(Debug, Clone)]
pub(super) struct AllowEntry(Vec<String>);

/// A program, and arguments that match in any position.
#[derive(Debug, Clone)]
pub(super) struct DenyEntry {
    text: String,
    program: String,
    short_flags: Vec<char>,
    other_words: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DenyMatch {
    Certain,
    /// The command matches for some values of its expansions.
    Possible,
}

impl ShellRules {
    /// Creates rules that allow every command.
    pub fn new() -> Self {
        Self::default()
    }

    /// Extends the list of allowed commands. An entry is a prefix of a command's words, such as
    /// `npm test`. Once the list exists, every other command is denied.
    ///
    /// # Errors
    /// Fails if an entry is empty or contains shell syntax.
    pub fn allow<T: AsRef<str>>(
        mut self,
        entries: impl IntoIterator<Item = T>,
    ) -> Result<Self, InvalidRule> {
        let list = self.allow.get_or_insert_default();
        for entry in entries {
            list.push(AllowEntry(split_entry(entry.as_ref())?));
        }
        Ok(self)
    }

    /// Denies commands. An entry matches the program's base name, and its other words in any
    /// position. Short flags are unbundled, so `rm -rf` also matches `rm -f -r`.
    ///
    /// # Errors
    /// Fails if an entry is empty or contains shell syntax.
    pub fn deny<T: AsRef<str>>(
        mut self,
        entries: impl IntoIterator<Item = T>,
    ) -> Result<Self, InvalidRule> {
        for entry in entries {
            self.deny.push(DenyEntry::parse(entry.as_ref())?);
        }
        Ok(self)
    }

    /// Sets a text that the model receives when these rules deny a call.
    #[must_use]
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = Some(message.into());
        self
    }

    pub(in crate::access) fn has_rules(&self) -> bool {
        self.allow.is_some() || !self.deny.is_empty()
    }

    pub(in crate::access) fn list_entries(&self) -> impl Iterator<Item = RuleEntry> {
        let allow = self.allow.as_ref().map(|list| RuleEntry::new("shell.allow", list));
        allow.into_iter().chain(RuleEntry::from_nonempty("shell.deny", &self.deny))
    }
}

impl AllowEntry {
    pub(super) fn matches(&self, command: &Command) -> bool {
        let prefix = command.words.iter().take(self.0.len()).map(Word::as_literal);
        prefix.eq(self.0.iter().map(|word| Some(word.as_str())))
    }
}

impl DenyEntry {
    fn parse(text: &str) -> Result<Self, InvalidRule> {
        let mut words = split_entry(text)?.into_iter();
        let program = programs::get_base_name(&Word::literal(&words.next().unwrap_or_default()))
            .map_err(|_| InvalidRule::Command(text.to_owned()))?;
        let mut entry = Self {
            text: text.to_owned(),
            program,
            short_flags: Vec::new(),
            other_words: Vec::new(),
        };
        for word in words {
            let letters = get_short_flags(&word);
            let is_bundle = (1..=MAX_BUNDLE_LETTERS).contains(&letters.len())
                && letters.len() + 1 == word.len()
                && entry.program != "find";
            if is_bundle {
                entry.short_flags.extend(letters.chars());
            } else {
                entry.other_words.push(word);
            }
        }
        Ok(entry)
    }

    pub(super) fn match_command(&self, command: &Command) -> Option<DenyMatch> {
        if command.program != self.program {
            return None;
        }
        let arguments = normalize_arguments(command);
        let has_flag =
            |flag: char| arguments.iter().any(|word| get_short_flags(&word.text).contains(flag));
        let lacks_flags = !self.short_flags.iter().copied().all(has_flag);
        let is_absent =
            |expected: &&String| !arguments.iter().any(|word| is_same_argument(word, expected));
        let absent_words: Vec<_> = self.other_words.iter().filter(is_absent).collect();
        if !lacks_flags && absent_words.is_empty() {
            return Some(DenyMatch::Certain);
        }

        // No expansion turns `git diff` into `git push`.
        if let Some(subcommand) = self.text.split_whitespace().nth(1)
            && !subcommand.starts_with('-')
            && absent_words.iter().any(|word| *word == subcommand)
            && find_leaf_subcommand(command).is_some()
        {
            return None;
        }

        // Each absent word needs an unknown word of its own. One can hold all of the short flags.
        let unknown_words = || arguments.iter().filter(|word| word.expansion != Expansion::Literal);
        let could_supply = |word: &&Word| {
            (lacks_flags && could_hold_short_flags(word))
                || absent_words.iter().any(|expected| word.could_equal(expected))
        };
        let has_enough_words =
            unknown_words().filter(could_supply).any(|word| word.expansion > Expansion::Single)
                || unknown_words().filter(could_supply).count()
                    >= absent_words.len() + usize::from(lacks_flags);
        let is_possible = has_enough_words
            && (!lacks_flags || unknown_words().any(could_hold_short_flags))
            && absent_words
                .iter()
                .all(|expected| unknown_words().any(|word| word.could_equal(expected)));
        is_possible.then_some(DenyMatch::Possible)
    }
}

/// Splits an entry into words. One with shell syntax would never match, so it is an error.
fn split_entry(text: &str) -> Result<Vec<String>, InvalidRule> {
    let is_syntax = |character: char| {
        character.is_control() || "*?$`\"'\\|&;<>()\u{200b}\u{feff}".contains(character)
    };
    let words: Vec<_> = text.split_whitespace().map(str::to_owned).collect();
    if text.contains(is_syntax) || words.first().is_none_or(|program| program.contains([',', '=']))
    {
        return Err(InvalidRule::Command(text.to_owned()));
    }
    Ok(words)
}

/// Returns the letters of `-abc` or `-abc=value`, and no letters for any other word.
pub(super) fn get_short_flags(word: &str) -> &str {
    let bundle = word.strip_prefix('-').unwrap_or_default();
    bundle.split(|character: char| !character.is_ascii_alphanumeric()).next().unwrap_or_default()
}

/// Returns whether `word` is `expected`, or is the option `expected` with an attached value.
fn is_same_argument(word: &Word, expected: &str) -> bool {
    word.text
        .strip_prefix(expected)
        .is_some_and(|rest| rest.is_empty() || (expected.starts_with('-') && rest.starts_with('=')))
}

fn could_hold_short_flags(word: &Word) -> bool {
    // A glob such as `*.o` could match a file named `-rf.o`, which programs reject as an option.
    let is_file_glob = word.expansion == Expansion::Pattern
        && !word.text.contains(['{', super::word::UNKNOWN])
        && word.get_known_suffix().contains(['.', '/']);
    word.could_be_flag() && !word.get_known_prefix().starts_with("--") && !is_file_glob
}

impl fmt::Display for AllowEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}

impl fmt::Display for DenyEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
