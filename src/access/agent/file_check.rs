//! Checks paths against the `files` tables of a caller's rule sets.

use std::borrow::Cow;
use std::collections::BTreeSet;

use globset::GlobBuilder;
use wildmatch::WildMatch;

use super::file_rules::{PathPattern, has_wildcard};
use super::{RuleTable, ToolCall, Violation, format_allow_list};
use crate::access::client_tools::{ClientToolKind, OperandFormat};
use crate::access::grants::Grants;
use crate::access::path::{NormalPath, Separators, is_client_expanded, list_rewritten_paths};
use crate::access::pointer::Pointer;
use crate::access::rule_sets::{RuleSet, RuleSets};
use crate::access::verdict::Denial;
use crate::escape::quote_escaped;

/// The longest path or glob that is checked. It equals Linux's `PATH_MAX`.
pub(super) const MAX_PATH_BYTES: usize = 4096;

/// The largest number of alternatives that the braces of one glob may produce.
const MAX_BRACE_ALTERNATIVES: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(super) struct FileChecker<'a> {
    rule_sets: &'a RuleSets,
    pub(super) working_directory: Option<&'a NormalPath>,
}

/// Whether the wildcards in a path are expanded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PathSyntax {
    Literal,
    /// A shell's glob, in which a wildcard does not match a leading dot.
    Glob,
    /// A search tool's glob, in which it does.
    SearchGlob,
}

impl<'a> FileChecker<'a> {
    pub(super) fn new(rule_sets: &'a RuleSets) -> Self {
        let mut most_specific_first = rule_sets.iter().rev();
        let working_directory =
            most_specific_first.find_map(|set| set.grants.files.working_directory.as_ref());
        Self { rule_sets, working_directory }
    }

    /// Checks the paths at `pointer` in a call to a file tool.
    pub(super) fn check_operand(
        self,
        call: &ToolCall<'a, '_>,
        pointer: &Pointer,
    ) -> Result<(), Denial<'a>> {
        if is_write(call) {
            self.check_write("this call").map_err(|violation| violation.into_denial(pointer))?;
        }
        if !self.rule_sets.iter().any(|set| set.grants.files.restricts_paths()) {
            return Ok(());
        }
        let is_search = call.row.kind == ClientToolKind::Search;
        let selection =
            if is_search { call.select_optional(pointer)? } else { call.select_required(pointer)? };
        if selection.has_missing_value
            && self.working_directory.is_none()
            && has_only_absolute_globs(call)
        {
            return self.check_globs(call, None);
        }
        let default_path = selection.has_missing_value.then_some(".");
        for path in selection.iter_scalars().map(|path| &**path).chain(default_path) {
            let base = self.working_directory;
            let rewritten_paths = list_rewritten_paths(path);
            for path in std::iter::once(path).chain(rewritten_paths.iter().map(String::as_str)) {
                for resolved in self.check_path(call, pointer, path, base, PathSyntax::Literal)? {
                    self.check_globs(call, Some(&resolved))?;
                }
            }
        }
        Ok(())
    }

    /// Checks a search tool's glob patterns, which are relative to `directory`.
    fn check_globs(
        self,
        call: &ToolCall<'a, '_>,
        directory: Option<&NormalPath>,
    ) -> Result<(), Denial<'a>> {
        for pointer in &call.row.globs {
            for glob in call.select_optional(pointer)?.iter_scalars() {
                let build_denial =
                    |reason: &str| call.deny_unanalyzable(pointer, reason.to_owned());
                let alternatives = list_alternatives(call, glob)
                    .ok_or_else(|| build_denial("the pattern is too complex; simplify it"))?;
                for alternative in &alternatives {
                    let mut segments = alternative.split(['/', '\\']);
                    if segments.any(has_wildcard) && segments.any(|segment| segment == "..") {
                        return Err(build_denial("`..` must not follow a wildcard"));
                    }
                    // A leading `!` excludes files from the search.
                    if !alternative.starts_with('!') {
                        let syntax = PathSyntax::SearchGlob;
                        self.check_path(call, pointer, alternative, directory, syntax)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Checks every interpretation of `path` against `deny` and `under`, and returns them.
    fn check_path(
        self,
        call: &ToolCall<'a, '_>,
        pointer: &Pointer,
        path: &str,
        base: Option<&NormalPath>,
        syntax: PathSyntax,
    ) -> Result<Vec<NormalPath>, Denial<'a>> {
        let mut interpretations = Vec::new();
        for separators in Separators::list_for(path, base) {
            let is_plain = path.len() <= MAX_PATH_BYTES && !is_client_expanded(path);
            let resolved = is_plain.then(|| NormalPath::parse(path, base, *separators)).flatten();
            let Some(resolved) = resolved.filter(NormalPath::is_absolute) else {
                let reason = format!(
                    "the path {} cannot be resolved; give an absolute path without `~` or variables",
                    quote_escaped(path)
                );
                return Err(call.deny_unanalyzable(pointer, reason));
            };
            self.check_deny_lists(&resolved, path, syntax)
                .and_then(|()| self.check_under_lists(&resolved, path))
                .map_err(|violation| violation.into_denial(pointer))?;
            interpretations.push(resolved);
        }
        Ok(interpretations)
    }

    /// Fails if a rule set is read-only. `action` names the cause for the model.
    pub(super) fn check_write(self, action: &str) -> Result<(), Violation<'a>> {
        match self.rule_sets.iter().find(|set| set.grants.files.is_read_only) {
            Some(set) => {
                let reason = format!("{action} would write to files, and all files are read-only");
                Err(build_violation(set, ".read_only".to_owned(), reason))
            }
            None => Ok(()),
        }
    }

    /// Checks `path`, which the call spelled as `written`, against every deny list.
    pub(super) fn check_deny_lists(
        self,
        path: &NormalPath,
        written: &str,
        syntax: PathSyntax,
    ) -> Result<(), Violation<'a>> {
        let text = path.to_string();
        let drive_spelling = convert_to_drive_spelling(&text);
        for set in self.rule_sets.iter() {
            let files = &set.grants.files;
            let find_through_glob = || {
                let patterns = if syntax == PathSyntax::Literal { &[] } else { &*files.deny };
                let mut paths = patterns.iter().map(|each| instantiate_glob(&text, syntax, each));
                paths.find_map(|path| files.find_denial(&path))
            };
            let denial = files
                .find_denial(&text)
                .or_else(|| files.find_denial(drive_spelling.as_ref()?))
                .or_else(find_through_glob);
            if let Some(pattern) = denial {
                let reason = format!("the path {} must not be accessed", quote_escaped(written));
                return Err(build_violation(set, format!(".deny {pattern}"), reason));
            }
        }
        Ok(())
    }

    /// Checks `path`, which the call spelled as `written`, against the `under` lists.
    pub(super) fn check_under_lists(
        self,
        path: &NormalPath,
        written: &str,
    ) -> Result<(), Violation<'a>> {
        let contains_path = |grants: &Grants| {
            Some(grants.files.under.as_ref()?.iter().any(|directory| directory.contains(path)))
        };
        let Some(set) = self.rule_sets.find_rejecting_set(contains_path) else {
            return Ok(());
        };
        let reason = format!(
            "the path {} is outside the allowed directories ({})",
            quote_escaped(written),
            format_allow_list(set.grants.files.under.as_ref())
        );
        Err(build_violation(set, ".under".to_owned(), reason))
    }
}

fn build_violation(set: &RuleSet, rule: String, reason: String) -> Violation<'_> {
    Violation { set, table: RuleTable::Files, rule, reason }
}

fn is_write(call: &ToolCall<'_, '_>) -> bool {
    let is_view = || {
        let command = Pointer::new("/command").select_raw(call.arguments);
        command.is_ok_and(|values| values == [Some("\"view\"")])
    };
    call.row.kind == ClientToolKind::Write
        && !(call.row.format == OperandFormat::EditorPath && is_view())
}

/// Returns whether the call lists files by patterns that do not depend on a directory.
fn has_only_absolute_globs(call: &ToolCall<'_, '_>) -> bool {
    let is_absolute = |glob: &str| {
        NormalPath::parse(glob, None, Separators::Slash).is_some_and(|path| path.is_absolute())
    };
    call.row.standard_names.contains(&"Glob")
        && call.row.globs.iter().all(|pointer| {
            call.select_optional(pointer).is_ok_and(|globs| {
                !globs.has_missing_value
                    && globs.iter_scalars().next().is_some()
                    && globs.iter_scalars().all(|glob| is_absolute(glob))
            })
        })
}

/// Lists the patterns that a search tool could read `glob` as. Returns `None` if there are too many.
fn list_alternatives(call: &ToolCall<'_, '_>, glob: &str) -> Option<BTreeSet<String>> {
    let mut alternatives = BTreeSet::new();
    for expanded in expand_braces(glob)? {
        // A content search can take a list of patterns in one string.
        if call.row.standard_names.contains(&"Grep") {
            let parts = expanded.split(',').flat_map(str::split_whitespace);
            alternatives.extend(parts.map(str::to_owned));
        }
        alternatives.insert(expanded);
        if alternatives.len() > 4 * MAX_BRACE_ALTERNATIVES {
            return None;
        }
    }
    Some(alternatives)
}

/// Converts the Git Bash or WSL spelling of a Windows path, `/c/a` or `/mnt/c/a`, to `c:/a`.
fn convert_to_drive_spelling(path: &str) -> Option<String> {
    let (drive, rest) = path.strip_prefix("/mnt/").or(path.strip_prefix('/'))?.split_once('/')?;
    (drive.len() == 1).then(|| format!("{drive}:/{rest}"))
}

/// Replaces each segment of `glob` that matches a literal segment of `pattern` with that segment,
/// so that `.en*` is checked as `.env`.
fn instantiate_glob(glob: &str, syntax: PathSyntax, pattern: &PathPattern) -> String {
    let mut segments = Vec::new();
    for (index, segment) in glob.split('/').enumerate() {
        let name = if !has_wildcard(segment) {
            None
        } else if segment.bytes().all(|byte| byte == b'*') {
            get_parent_segment(pattern, index)
        } else {
            find_selected_segment(pattern, segment, syntax)
        };
        segments.push(name.unwrap_or(segment));
    }
    segments.join("/")
}

/// Returns the segment at `index` of an absolute `pattern`, if a later segment names something.
/// A `*` selects no particular name, but it can lead to one, as in `/*/.env`.
fn get_parent_segment(pattern: &PathPattern, index: usize) -> Option<&str> {
    let (segment, later_segments) = pattern.segments.get(index..)?.split_first()?;
    let leads_to_name = later_segments.iter().any(|later| later.contains(char::is_alphanumeric));
    (pattern.is_absolute && leads_to_name && !has_wildcard(segment)).then_some(segment.as_str())
}

/// Returns the first literal segment of `pattern` that the glob `segment` matches.
fn find_selected_segment<'p>(
    pattern: &'p PathPattern,
    segment: &str,
    syntax: PathSyntax,
) -> Option<&'p str> {
    let widened = replace_character_classes(segment);
    let wildcard = WildMatch::new_case_insensitive(&widened);
    // `*.*` selects no particular name, and `*.[jt]s` matches `.aws` only after it is widened.
    let selects_dot_file = |name: &str| {
        let build_glob = || GlobBuilder::new(segment).case_insensitive(true).build();
        syntax == PathSyntax::SearchGlob
            && widened.contains(char::is_alphanumeric)
            && (widened == segment
                || build_glob().map_or(true, |glob| glob.compile_matcher().is_match(name)))
    };
    pattern.segments.iter().map(String::as_str).find(|name| {
        !name.is_empty()
            && !has_wildcard(name)
            && wildcard.matches(name)
            && (name.starts_with('.') == segment.starts_with('.') || selects_dot_file(name))
    })
}

/// Replaces the text from the first `[` to the last `]` with `*`, which matches at least as much.
fn replace_character_classes(segment: &str) -> Cow<'_, str> {
    match segment.split_once('[').and_then(|(start, rest)| Some((start, rest.rsplit_once(']')?.1)))
    {
        Some((start, end)) => format!("{start}*{end}").into(),
        None => segment.into(),
    }
}

/// Expands `a{b,c}` to `ab` and `ac`. Returns `None` if the result would be too large.
pub(super) fn expand_braces(glob: &str) -> Option<Vec<String>> {
    if glob.len() > MAX_PATH_BYTES {
        return None;
    }
    let mut pending = vec![glob.to_owned()];
    let mut expanded = Vec::new();
    for _ in 0..2 * MAX_BRACE_ALTERNATIVES {
        let Some(text) = pending.pop() else {
            return Some(expanded);
        };
        let innermost_group = text
            .rsplit_once('{')
            .and_then(|(start, rest)| rest.split_once('}').map(|(list, end)| (start, list, end)));
        match innermost_group {
            Some((_, list, _)) if list.split(',').count() > MAX_BRACE_ALTERNATIVES => return None,
            Some((start, list, end)) => {
                pending.extend(list.split(',').map(|choice| [start, choice, end].concat()));
            }
            None => expanded.push(text),
        }
    }
    None
}
