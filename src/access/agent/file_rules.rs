//! The `files` table of a rule set.

use std::fmt;

use globset::{Glob, GlobBuilder, GlobMatcher, GlobSet};
use wildmatch::WildMatch;

use crate::access::error::InvalidRule;
use crate::access::grants::RuleEntry;
use crate::access::path::{NormalPath, Separators};

/// Stands for a directory or a part of a name that is unknown.
pub(super) const PLACEHOLDER: &str = "\u{fffd}";

/// Rules for the paths that clients' tools read, search and write.
///
/// Paths are compared after lexical normalisation, so symbolic links are not followed. `deny` and
/// `read_only` also apply to the literal words and redirections of shell commands; `under` does not.
///
/// ```
/// use tower_toolgate::access::{Access, FileRules, Policy};
///
/// let files = FileRules::new().under(["/workspace"])?.deny(["**/.env"])?;
/// let access = Access::new(Policy::allow_all().files(files), None)?;
///
/// assert!(access.call("Read", r#"{"file_path":"/workspace/README.md"}"#).is_allowed());
/// assert!(!access.call("read", r#"{"filePath":"/workspace/.env"}"#).is_allowed());
/// assert!(!access.call("exec_command", r#"{"cmd":"cat .env"}"#).is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct FileRules {
    pub(super) under: Option<Vec<DirectoryPattern>>,
    pub(super) deny: Vec<PathPattern>,
    except: Vec<PathPattern>,
    pub(super) working_directory: Option<NormalPath>,
    pub(super) is_read_only: bool,
    pub(super) message: Option<String>,
}

/// An absolute directory whose segments can contain `*` and `?`.
#[derive(Debug, Clone)]
pub(super) struct DirectoryPattern(NormalPath);

/// A glob that matches a path and everything inside it.
#[derive(Debug, Clone)]
pub(super) struct PathPattern {
    text: String,
    matcher: GlobMatcher,
    /// For an absolute glob, matches its trailing segments after a [`PLACEHOLDER`].
    suffix_matcher: GlobSet,
    /// The segments that a glob in a call is tested against.
    pub(super) segments: Vec<String>,
    pub(super) is_absolute: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LetterCase {
    Exact,
    Ignored,
}

impl FileRules {
    /// Creates rules that allow every path.
    pub fn new() -> Self {
        Self::default()
    }

    /// Extends the list of directories that paths must be in. `*` matches within one segment, as
    /// in `/home/*/src`. Once the list exists, every other path is denied.
    ///
    /// # Errors
    /// Fails if a directory is not absolute or contains `**`.
    pub fn under<T: AsRef<str>>(
        mut self,
        directories: impl IntoIterator<Item = T>,
    ) -> Result<Self, InvalidRule> {
        let list = self.under.get_or_insert_default();
        for directory in directories {
            let directory = directory.as_ref();
            if directory.contains("**") {
                return Err(InvalidRule::Folder(directory.to_owned()));
            }
            list.push(DirectoryPattern(parse_absolute(directory)?));
        }
        Ok(self)
    }

    /// Denies the paths that match a glob in any letter case, and everything inside them. `**`
    /// matches any number of directories, and a relative glob matches at any depth.
    ///
    /// # Errors
    /// Fails if a glob is invalid.
    pub fn deny<T: AsRef<str>>(
        mut self,
        globs: impl IntoIterator<Item = T>,
    ) -> Result<Self, InvalidRule> {
        for glob in globs {
            self.deny.push(PathPattern::parse(glob.as_ref(), LetterCase::Ignored)?);
        }
        Ok(self)
    }

    /// Adds exceptions to this table's [`deny`](Self::deny) list. They match in exact letter case.
    ///
    /// # Errors
    /// Fails if a glob is invalid.
    pub fn except<T: AsRef<str>>(
        mut self,
        globs: impl IntoIterator<Item = T>,
    ) -> Result<Self, InvalidRule> {
        for glob in globs {
            self.except.push(PathPattern::parse(glob.as_ref(), LetterCase::Exact)?);
        }
        Ok(self)
    }

    /// Sets the directory that relative and omitted paths refer to. Without one, the model is asked
    /// for an absolute path. An account's setting overrides a group's, and a group's the policy's.
    ///
    /// # Errors
    /// Fails if `directory` is not absolute.
    pub fn working_directory(mut self, directory: &str) -> Result<Self, InvalidRule> {
        self.working_directory = Some(parse_absolute(directory)?);
        Ok(self)
    }

    /// Sets whether writing is denied: by file tools, by redirections, and by common programs such
    /// as `rm` and `tee`.
    #[must_use]
    pub fn read_only(mut self, is_read_only: bool) -> Self {
        self.is_read_only = is_read_only;
        self
    }

    /// Sets a text that the model receives when these rules deny a call.
    #[must_use]
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = Some(message.into());
        self
    }

    pub(in crate::access) fn has_rules(&self) -> bool {
        self.restricts_paths() || self.is_read_only
    }

    pub(super) fn restricts_paths(&self) -> bool {
        self.under.is_some() || !self.deny.is_empty()
    }

    pub(super) fn binds_shell(&self) -> bool {
        self.is_read_only || !self.deny.is_empty()
    }

    /// Returns the deny pattern that matches the normalised `path`, unless an exception does too.
    pub(super) fn find_denial(&self, path: &str) -> Option<&PathPattern> {
        let pattern = self.deny.iter().find(|pattern| pattern.could_match(path))?;
        (!self.except.iter().any(|exception| exception.matches(path))).then_some(pattern)
    }

    pub(in crate::access) fn list_entries(&self) -> impl Iterator<Item = RuleEntry> {
        let entries = [
            self.under.as_ref().map(|list| RuleEntry::new("files.under", list)),
            RuleEntry::from_nonempty("files.deny", &self.deny),
            RuleEntry::from_nonempty("files.except", &self.except),
            RuleEntry::from_nonempty("files.working_directory", self.working_directory.as_slice()),
            self.is_read_only.then(|| RuleEntry::new("files.read_only", [true])),
        ];
        entries.into_iter().flatten()
    }
}

impl DirectoryPattern {
    pub(super) fn contains(&self, path: &NormalPath) -> bool {
        path.is_under(&self.0, |expected, actual| {
            expected == actual
                || (expected.contains(['*', '?']) && WildMatch::new(expected).matches(actual))
        })
    }
}

impl PathPattern {
    fn parse(text: &str, letter_case: LetterCase) -> Result<Self, InvalidRule> {
        let build_error =
            |reason: String| InvalidRule::PathPattern { pattern: text.to_owned(), reason };
        // The home directory is unknown, so `~/.ssh` matches `.ssh` at any depth.
        let glob = text.strip_prefix("~/").or(text.strip_prefix("~\\")).unwrap_or(text);
        if glob.starts_with(['$', '%', '!', '~']) {
            let reason = "variables, `~name` and `!` are not supported (use `~/` for any home \
                          directory, `except` for exceptions, and `**/` before a literal name)";
            return Err(build_error(reason.to_owned()));
        }
        let normal = NormalPath::parse(glob, None, Separators::SlashAndBackslash)
            .filter(|path| !path.is_empty() && text.trim() == text)
            .ok_or_else(|| build_error("it is empty, padded or starts with `..`".to_owned()))?;
        let is_absolute = normal.is_absolute();
        let prefix = if is_absolute { "" } else { "**/" };
        let normal = normal.to_string();
        let stem = normal.trim_end_matches("/**").trim_end_matches('/');
        let stem = stem.trim_start_matches("**/");
        let convert_error = |error: globset::Error| build_error(error.kind().to_string());
        let glob = build_glob(&format!("{prefix}{stem}"), letter_case).map_err(convert_error)?;
        let suffixes = if is_absolute { list_suffixes(stem) } else { Vec::new() };
        // A suffix that starts inside braces is not a valid glob.
        let suffix_globs = suffixes.iter().filter_map(|suffix| {
            build_glob(&format!("**/*{PLACEHOLDER}*/{suffix}"), letter_case).ok()
        });
        Ok(Self {
            text: text.to_owned(),
            matcher: glob.compile_matcher(),
            suffix_matcher: GlobSet::new(suffix_globs).map_err(convert_error)?,
            segments: stem.split('/').map(str::to_owned).collect(),
            is_absolute,
        })
    }

    /// Returns whether `path` matches for some value of its unknown directories.
    fn could_match(&self, path: &str) -> bool {
        self.matches(path)
            || (path.contains(PLACEHOLDER) && self.suffix_matcher.is_match([path, "/"].concat()))
    }

    fn matches(&self, path: &str) -> bool {
        self.matcher.is_match([path, "/"].concat())
    }
}

/// Builds a glob for `stem` and its contents. Paths are matched with a trailing slash.
fn build_glob(stem: &str, letter_case: LetterCase) -> Result<Glob, globset::Error> {
    GlobBuilder::new(&format!("{stem}/**"))
        .literal_separator(true)
        .case_insensitive(letter_case == LetterCase::Ignored)
        .build()
}

/// Lists the trailing segments of an absolute glob that name something: `a/b` and `b` for `/a/b`.
/// A top-level directory has none, since `/dev` would otherwise deny the word `dev`.
fn list_suffixes(stem: &str) -> Vec<&str> {
    if stem.matches('/').count() < 2 && stem.starts_with('/') && !stem.contains('.') {
        return Vec::new();
    }
    let suffixes = stem.match_indices('/').filter_map(|(index, _)| stem.get(index + 1..));
    suffixes.filter(|suffix| suffix.contains(char::is_alphanumeric)).collect()
}

pub(super) fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

fn parse_absolute(directory: &str) -> Result<NormalPath, InvalidRule> {
    NormalPath::parse(directory, None, Separators::SlashAndBackslash)
        .filter(NormalPath::is_absolute)
        .ok_or_else(|| InvalidRule::RelativeDirectory(directory.to_owned()))
}

impl fmt::Display for DirectoryPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
