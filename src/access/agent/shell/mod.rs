//! Checks a shell tool's script against the `shell` and `files` rules.
//!
//! [`tree`] parses the script, [`validation`] rejects what Bash could read differently,
//! [`analysis`] lists the commands, and [`rules`] matches them.

mod analysis;
mod error;
mod file_access;
mod programs;
mod redirects;
mod rules;
mod subcommands;
mod tree;
mod validation;
mod word;
mod wrappers;

pub use rules::ShellRules;

use super::file_check::FileChecker;
use super::{RuleTable, ToolCall, Violation, format_allow_list};
use crate::access::client_tools::{OperandFormat, iter_patch_paths};
use crate::access::grants::Grants;
use crate::access::pointer::{Pointer, SelectedValue};
use crate::access::rule_sets::RuleSets;
use crate::access::verdict::Denial;
use crate::escape::quote_escaped;
use crate::json::Object;
use analysis::{Analysis, Command};
use error::AnalysisError;
use rules::DenyMatch;
use word::Word;

/// Codex applies a patch that is passed to one of these commands.
pub(super) const PATCH_PROGRAMS: [&str; 2] = ["apply_patch", "applypatch"];

/// Variables that change which program an allowed command runs.
const PROGRAM_VARIABLES: [&str; 17] = [
    "PATH",
    "EXECIGNORE",
    "HOME",
    "ZDOTDIR",
    "XDG_CONFIG_HOME",
    "SHELL",
    "NODE_OPTIONS",
    "PERL5OPT",
    "RUBYOPT",
    "PYTHONSTARTUP",
    "GIT_SSH",
    "GIT_SSH_COMMAND",
    "GIT_EXEC_PATH",
    "GIT_EXTERNAL_DIFF",
    "GIT_ASKPASS",
    "GIT_PROXY_COMMAND",
    "RUSTC_WRAPPER",
];

/// Prefixes of further variables like [`PROGRAM_VARIABLES`].
const PROGRAM_VARIABLE_PREFIXES: [&str; 3] = ["LD_", "DYLD_", "GIT_CONFIG"];

/// Checks the scripts at `pointer` in a call to a shell tool.
pub(super) fn check_operand<'a>(
    call: &ToolCall<'a, '_>,
    pointer: &Pointer,
) -> Result<(), Denial<'a>> {
    check_interpreter(call)?;
    let format = call.row.format;
    for value in &call.select_required(pointer)?.values {
        match value {
            SelectedValue::List(words) if format == OperandFormat::Plain => {
                let analysis =
                    Analysis::from_words(words.iter().map(|word| Word::literal(word)).collect());
                check_analysis(call, pointer, analysis, &words.join("\n"))?;
            }
            SelectedValue::List(scripts) => {
                for script in scripts {
                    check_analysis(call, pointer, analyze_script(script, format), script)?;
                }
            }
            SelectedValue::Scalar(script) => {
                check_analysis(call, pointer, analyze_script(script, format), script)?;
            }
        }
    }
    Ok(())
}

fn check_interpreter<'a>(call: &ToolCall<'a, '_>) -> Result<(), Denial<'a>> {
    let Some(pointer) = &call.row.interpreter else {
        return Ok(());
    };
    if call.select_optional(pointer)?.iter_scalars().all(|path| programs::is_posix_shell(path)) {
        return Ok(());
    }
    Err(call.deny_unanalyzable(pointer, AnalysisError::ForeignShell.to_string()))
}

fn analyze_script(script: &str, format: OperandFormat) -> Result<Analysis, AnalysisError> {
    // A terminal joins partial lines across calls, and edits the line on control characters.
    let is_complete_input = || {
        script.ends_with('\n')
            && !script.ends_with("\\\n")
            && !script.contains(|character: char| character.is_control() && character != '\n')
    };
    match format {
        OperandFormat::ForeignScript => Err(AnalysisError::ForeignShell),
        OperandFormat::TerminalInput if !is_complete_input() => Err(AnalysisError::PartialInput),
        _ => Analysis::from_script(script),
    }
}

fn check_analysis<'a>(
    call: &ToolCall<'a, '_>,
    pointer: &Pointer,
    analysis: Result<Analysis, AnalysisError>,
    source: &str,
) -> Result<(), Denial<'a>> {
    let deny_unanalyzable =
        |error: AnalysisError| call.deny_unanalyzable(pointer, error.to_string());
    let mut analysis = analysis.map_err(deny_unanalyzable)?;
    add_environment(call, &mut analysis).map_err(deny_unanalyzable)?;
    let into_denial = |violation: Violation<'a>| violation.into_denial(pointer);
    check_commands(call.rule_sets, &analysis).map_err(into_denial)?;

    let files = FileChecker::new(call.rule_sets);
    file_access::check_writes(files, &analysis).map_err(into_denial)?;
    let is_patch = |command: &Command| PATCH_PROGRAMS.contains(&command.program.as_str());
    let patch = if analysis.commands.iter().any(is_patch) { source } else { "" };
    if patch.is_empty() && call.rule_sets.iter().all(|set| set.grants.files.deny.is_empty()) {
        return Ok(());
    }
    let directory =
        call.row.directory.as_ref().map(|each| call.select_optional(each)).transpose()?;
    let directory = directory.as_ref().and_then(|selection| selection.iter_scalars().next());
    let directories =
        file_access::list_directories(files, directory.map(|path| &**path), &analysis)
            .ok_or_else(|| deny_unanalyzable(AnalysisError::TooLarge))?;
    let patch_paths: Vec<_> = iter_patch_paths(patch).map(Word::literal).collect();
    let paths = file_access::list_paths(&analysis, &patch_paths, directories.len())
        .ok_or_else(|| deny_unanalyzable(AnalysisError::TooLarge))?;
    for (path, syntax) in paths {
        file_access::check_path(files, &directories, &path, syntax).map_err(into_denial)?;
    }
    for path in &patch_paths {
        file_access::check_patch_path(files, &directories, &path.text).map_err(into_denial)?;
    }
    Ok(())
}

/// Records the variables of the call's environment argument as assignments.
fn add_environment(call: &ToolCall<'_, '_>, analysis: &mut Analysis) -> Result<(), AnalysisError> {
    let Some(pointer) = &call.row.environment else {
        return Ok(());
    };
    let objects = pointer.select_raw(call.arguments).map_err(|_| AnalysisError::Syntax)?;
    for raw in objects.into_iter().flatten() {
        let variables =
            Object::parse_allowing_duplicates(raw).map_err(|_| AnalysisError::Syntax)?;
        variables.keys().try_for_each(|name| analysis.add_assignment(name))?;
    }
    Ok(())
}

fn check_commands<'a>(rule_sets: &'a RuleSets, analysis: &Analysis) -> Result<(), Violation<'a>> {
    for command in &analysis.commands {
        check_deny_lists(rule_sets, command)?;
    }
    for command in analysis.commands.iter().filter(|command| !command.is_transparent) {
        check_allow_lists(rule_sets, command)?;
    }
    let is_program_variable = |name: &&String| {
        PROGRAM_VARIABLES.contains(&name.as_str())
            || PROGRAM_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    if let Some(name) = analysis.assigned_variables.iter().find(is_program_variable)
        && let Some(set) = rule_sets.iter().find(|set| set.grants.shell.allow.is_some())
    {
        let reason =
            format!("{} must not be set, since it changes which programs run", quote_escaped(name));
        return Err(Violation { set, table: RuleTable::Shell, rule: ".allow".to_owned(), reason });
    }
    Ok(())
}

fn check_deny_lists<'a>(rule_sets: &'a RuleSets, command: &Command) -> Result<(), Violation<'a>> {
    for set in rule_sets.iter() {
        for entry in &set.grants.shell.deny {
            let Some(deny_match) = entry.match_command(command) else {
                continue;
            };
            let denied = quote_escaped(&entry.to_string());
            let reason = match deny_match {
                DenyMatch::Certain => format!("{denied} must not be run"),
                DenyMatch::Possible => format!(
                    "{} could expand to {denied}, which must not be run; write its arguments literally",
                    format_command(command)
                ),
            };
            let rule = format!(".deny {entry}");
            return Err(Violation { set, table: RuleTable::Shell, rule, reason });
        }
    }
    Ok(())
}

fn check_allow_lists<'a>(rule_sets: &'a RuleSets, command: &Command) -> Result<(), Violation<'a>> {
    let allows_command = |grants: &Grants| {
        Some(grants.shell.allow.as_ref()?.iter().any(|each| each.matches(command)))
    };
    let Some(set) = rule_sets.find_rejecting_set(allows_command) else {
        return Ok(());
    };
    let reason = format!(
        "{} does not start with an allowed command ({})",
        format_command(command),
        format_allow_list(set.grants.shell.allow.as_ref())
    );
    Err(Violation { set, table: RuleTable::Shell, rule: ".allow".to_owned(), reason })
}

fn format_command(command: &Command) -> String {
    let words: Vec<_> = command.words.iter().map(Word::to_string).collect();
    quote_escaped(&words.join(" "))
}
