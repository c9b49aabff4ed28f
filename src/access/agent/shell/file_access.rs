//! Applies `files.deny` and `files.read_only` to the words and redirections of a script.

use std::collections::BTreeSet;

use super::analysis::{Analysis, Command};
use super::rules::get_short_flags;
use super::subcommands::find_leaf_subcommand;
use super::word::{Expansion, UNKNOWN, Word};
use crate::access::agent::Violation;
use crate::access::agent::file_check::{FileChecker, MAX_PATH_BYTES, PathSyntax, expand_braces};
use crate::access::agent::file_rules::PLACEHOLDER;
use crate::access::path::{NormalPath, Separators};
use crate::escape::quote_escaped;

/// Programs whose purpose is to change files.
const WRITING_PROGRAMS: [&str; 18] = [
    "apply_patch",
    "applypatch",
    "chgrp",
    "chmod",
    "chown",
    "cp",
    "dd",
    "install",
    "ln",
    "mkdir",
    "mv",
    "patch",
    "rm",
    "rmdir",
    "shred",
    "touch",
    "truncate",
    "unlink",
];

/// Redirection targets that store nothing.
const DEVICES: [&str; 4] = ["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty"];

/// The largest number of directories that a script's relative paths are resolved against.
const MAX_DIRECTORIES: usize = 32;

/// The largest number of pairs of a path and a directory that one script may need checked.
const MAX_PATH_CHECKS: usize = 20_000;

/// Fails if files are read-only and the script writes to one.
pub(super) fn check_writes<'a>(
    files: FileChecker<'a>,
    analysis: &Analysis,
) -> Result<(), Violation<'a>> {
    if let Some(target) = analysis.written_files.iter().find(|target| !is_device(target)) {
        files.check_write(&format!("the redirection to {}", quote_escaped(&target.to_string())))?;
    }
    match analysis.commands.iter().find(|command| is_writing(command)) {
        Some(command) => files.check_write(&quote_escaped(&command.program)),
        None => Ok(()),
    }
}

fn is_device(word: &Word) -> bool {
    word.as_literal().is_some_and(|path| DEVICES.contains(&path))
}

fn is_writing(command: &Command) -> bool {
    let mut arguments = command.words.iter().skip(1);
    match command.program.as_str() {
        "sed" => arguments.any(|word| {
            get_short_flags(&word.text).contains('i') || word.text.starts_with("--in-place")
        }),
        "find" => arguments.any(|word| word.text == "-delete"),
        "tee" => arguments.any(|word| !word.text.starts_with('-') && !is_device(word)),
        program => WRITING_PROGRAMS.contains(&program),
    }
}

/// Lists the directories that the script could be in: the initial one, and each target of `cd` or
/// of an option such as `git -C`. Returns `None` if there are too many.
pub(super) fn list_directories(
    files: FileChecker<'_>,
    initial_directory: Option<&str>,
    analysis: &Analysis,
) -> Option<Vec<NormalPath>> {
    let root = files.working_directory.cloned().or_else(|| resolve_word("~", None))?;
    let mut current = resolve_word(initial_directory.unwrap_or("."), Some(&root))?;
    let mut directories = vec![current.clone()];
    for command in &analysis.commands {
        if matches!(&*command.program, "cd" | "pushd") {
            let target = command.words.iter().skip(1).find(|word| !word.text.starts_with('-'));
            let target = target.map_or("~", |word| &word.text);
            current = add_directory(&mut directories, &current, target)?;
        }
        let options: &[&str] = match command.program.as_str() {
            "git" => &["-C", "--work-tree"],
            "env" => &["-C", "--chdir"],
            "sudo" => &["-D", "--chdir"],
            "make" | "tar" => &["-C", "--directory"],
            _ => continue,
        };
        let mut command_directory = current.clone();
        for target in list_option_values(command, options) {
            command_directory = add_directory(&mut directories, &command_directory, target)?;
        }
    }
    Some(directories)
}

/// Adds `target` to `directories`, and returns it resolved against `current`. Returns `None` if
/// the list or the path becomes too long.
fn add_directory(
    directories: &mut Vec<NormalPath>,
    current: &NormalPath,
    target: &str,
) -> Option<NormalPath> {
    // An earlier `cd` may have failed, or may have run in a subshell.
    let from_initial = resolve_word(target, directories.first())?;
    let from_current = resolve_word(target, Some(current))?;
    for directory in [from_initial, from_current.clone()] {
        if !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    (directories.len() <= MAX_DIRECTORIES && from_current.to_string().len() <= MAX_PATH_BYTES)
        .then_some(from_current)
}

/// Lists the values of `options` in the forms `-o value`, `-ovalue` and `--option=value`. An option
/// that `find` negates is skipped.
fn list_option_values<'c>(command: &'c Command, options: &[&str]) -> Vec<&'c str> {
    let mut values = Vec::new();
    for (index, [previous, word]) in command.words.array_windows().enumerate() {
        if command.program == "find" && matches!(&*previous.text, "!" | "-not") {
            continue;
        }
        for option in options {
            values.extend(match word.text.strip_prefix(option) {
                Some("") => command.words.get(index + 2).map(|value| value.text.as_str()),
                Some(attached) if option.len() == 2 => Some(attached),
                Some(rest) => rest.strip_prefix('='),
                None => None,
            });
        }
    }
    values
}

/// Lists the globs that `command` itself matches against file names.
fn list_search_globs(command: &Command) -> Vec<&str> {
    let options: &[&str] = match command.program.as_str() {
        "find" => &["-name", "-iname", "-path", "-ipath", "-wholename", "-iwholename"],
        "rg" => &["-g", "--glob", "--iglob"],
        _ => &["--include"],
    };
    let mut globs = list_option_values(command, options);
    globs.retain(|glob| !glob.starts_with('!') && glob.len() <= MAX_PATH_BYTES);
    globs
}

/// Iterates over the words of `command` except a known subcommand, such as the `log` of `git log`.
fn iter_path_words(command: &Command) -> impl Iterator<Item = &Word> {
    let subcommand_index = find_leaf_subcommand(command).map(|(index, _)| index);
    let words = command.words.iter().enumerate();
    words.filter(move |(index, _)| Some(*index) != subcommand_index).map(|(_, word)| word)
}

/// Lists the distinct paths that a script and its patch could name. Returns `None` if checking each
/// of them in `directory_count` directories would exceed [`MAX_PATH_CHECKS`].
pub(super) fn list_paths(
    analysis: &Analysis,
    patch_paths: &[Word],
    directory_count: usize,
) -> Option<BTreeSet<(String, PathSyntax)>> {
    let mut paths = BTreeSet::new();
    for glob in analysis.commands.iter().flat_map(list_search_globs) {
        paths.extend(expand_braces(glob)?.into_iter().map(|path| (path, PathSyntax::SearchGlob)));
        if paths.len() * directory_count > MAX_PATH_CHECKS {
            return None;
        }
    }
    let command_words = analysis.commands.iter().flat_map(iter_path_words);
    for word in command_words.chain(&analysis.other_words).chain(patch_paths) {
        let is_pattern = word.expansion >= Expansion::Pattern;
        let syntax = if is_pattern { PathSyntax::Glob } else { PathSyntax::Literal };
        let has_braces = is_pattern && word.text.contains('{');
        let alternatives = if has_braces { expand_braces(&word.text)? } else { Vec::new() };
        for text in alternatives.iter().chain([&word.text]) {
            paths.extend(iter_embedded_paths(text).map(|path| (path.to_owned(), syntax)));
        }
        if paths.len() * directory_count > MAX_PATH_CHECKS {
            return None;
        }
    }
    Some(paths)
}

/// Checks `path` against the deny lists, relative to each of `directories`.
pub(super) fn check_path<'a>(
    files: FileChecker<'a>,
    directories: &[NormalPath],
    path: &str,
    syntax: PathSyntax,
) -> Result<(), Violation<'a>> {
    let written = path.replace(UNKNOWN, "$…");
    for base in directories {
        if let Some(resolved) = resolve_word(path, Some(base)) {
            files.check_deny_lists(&resolved, &written, syntax)?;
        }
        // The parent of an unknown directory is unknown too.
        if let Some((start, rest)) = path.rsplit_once("../")
            && (start.contains(['~', UNKNOWN]) || base.to_string().contains(PLACEHOLDER))
            && let Some(resolved) = resolve_word(&format!("~/{rest}"), None)
        {
            files.check_deny_lists(&resolved, &written, syntax)?;
        }
    }
    Ok(())
}

/// Checks a patch's `path` against the `under` lists, relative to each of `directories`.
pub(super) fn check_patch_path<'a>(
    files: FileChecker<'a>,
    directories: &[NormalPath],
    path: &str,
) -> Result<(), Violation<'a>> {
    let mut resolutions = directories.iter().filter_map(|base| resolve_word(path, Some(base)));
    resolutions.try_for_each(|resolved| files.check_under_lists(&resolved, path))
}

/// Iterates over `text` and the paths in forms such as `--file=path`, `HEAD:path`, `@path` and
/// `src=path,dst=path`.
fn iter_embedded_paths(text: &str) -> impl Iterator<Item = &str> {
    let separators = ['=', ':', '@', ',', ';', '}'];
    let has_parts = text.contains(separators) && !text.contains(char::is_whitespace);
    let parts = has_parts.then(|| text.split(separators)).into_iter().flatten();
    // The value of a short option can be attached to it, as in `-f.env`.
    let attached_value = if get_short_flags(text).is_empty() { None } else { text.get(2..) };
    let paths = std::iter::once(text).chain(parts).chain(attached_value);
    paths.filter(|path| !path.is_empty() && path.len() <= MAX_PATH_BYTES)
}

/// Resolves a word to an absolute path, with [`PLACEHOLDER`] for what is unknown.
fn resolve_word(text: &str, base: Option<&NormalPath>) -> Option<NormalPath> {
    let path = if text.starts_with('~') || text.starts_with("\0/") {
        format!("/home/{PLACEHOLDER}/{}", text.split_once('/').unwrap_or_default().1)
    } else {
        text.to_owned()
    };
    NormalPath::parse(&path.replace(UNKNOWN, PLACEHOLDER), base, Separators::SlashAndBackslash)
}
