//! File, shell and web rules, which apply to clients' tools by kind.

mod file_check;
mod file_rules;
mod shell;
mod web;

pub use file_rules::FileRules;
pub use shell::ShellRules;
pub use web::WebRules;

use super::client_tools::{ClientToolKind, ToolRow};
use super::pointer::{Pointer, Selection};
use super::rule_sets::{RuleSet, RuleSets, RuleSource};
use super::subject::Subject;
use super::verdict::{Denial, Verdict};
use crate::escape::quote_escaped;
use file_check::FileChecker;

/// The number of allow list entries that a denial shows to the model.
const MAX_LISTED_ENTRIES: usize = 30;

#[derive(Debug, Clone, Copy)]
enum RuleTable {
    Files,
    Shell,
    Web,
}

/// A failed file, shell or web rule.
#[derive(Debug)]
struct Violation<'a> {
    set: &'a RuleSet,
    table: RuleTable,
    /// The rule within the table, for the audit log. It contains no argument value.
    rule: String,
    /// The cause, for the model.
    reason: String,
}

/// Checks the operands of a call against the rules for the kinds of `subject`.
pub(super) fn check_call<'a>(
    rule_sets: &'a RuleSets,
    subject: &Subject<'_>,
    arguments: &str,
) -> Result<(), Denial<'a>> {
    for row in &subject.rows {
        let binding_table = find_binding_table(rule_sets, row)
            .or_else(|| find_patch_table(rule_sets, row, arguments));
        let Some((set, table)) = binding_table else {
            continue;
        };
        let call = ToolCall { rule_sets, row, arguments, set, table };
        for pointer in &row.operands {
            match row.kind {
                ClientToolKind::Shell => shell::check_operand(&call, pointer)?,
                ClientToolKind::Fetch => web::check_operand(&call, pointer)?,
                _ => FileChecker::new(rule_sets).check_operand(&call, pointer)?,
            }
        }
    }
    Ok(())
}

/// Returns whether a file, shell or web rule applies to the tool that `row` describes.
pub(super) fn has_rules_for(rule_sets: &RuleSets, row: &ToolRow) -> bool {
    find_binding_table(rule_sets, row).is_some()
}

fn find_binding_table<'a>(
    rule_sets: &'a RuleSets,
    row: &ToolRow,
) -> Option<(&'a RuleSet, RuleTable)> {
    rule_sets.iter().find_map(|set| {
        let grants = &set.grants;
        let table = match row.kind {
            ClientToolKind::Shell if grants.shell.has_rules() => RuleTable::Shell,
            ClientToolKind::Shell if grants.files.binds_shell() => RuleTable::Files,
            ClientToolKind::Read | ClientToolKind::Search if grants.files.restricts_paths() => {
                RuleTable::Files
            }
            ClientToolKind::Write if grants.files.has_rules() => RuleTable::Files,
            ClientToolKind::Fetch if grants.web.has_rules() => RuleTable::Web,
            _ => return None,
        };
        Some((set, table))
    })
}

/// Finds an `under` list if a shell call could apply a patch. It binds no other command.
fn find_patch_table<'a>(
    rule_sets: &'a RuleSets,
    row: &ToolRow,
    arguments: &str,
) -> Option<(&'a RuleSet, RuleTable)> {
    let set = rule_sets.iter().find(|set| set.grants.files.under.is_some())?;
    let could_apply_patch = row.kind == ClientToolKind::Shell
        && shell::PATCH_PROGRAMS.iter().any(|program| arguments.contains(program));
    could_apply_patch.then_some((set, RuleTable::Files))
}

/// A call to a tool that at least one rule table applies to.
struct ToolCall<'a, 'c> {
    rule_sets: &'a RuleSets,
    row: &'c ToolRow,
    arguments: &'c str,
    /// The first rule set and table that apply. Operands that cannot be analysed violate it.
    set: &'a RuleSet,
    table: RuleTable,
}

impl<'a, 'c> ToolCall<'a, 'c> {
    /// Selects the operands at `pointer`, which must be readable.
    fn select_optional(&self, pointer: &Pointer) -> Result<Selection<'c>, Denial<'a>> {
        self.row.select_operands(pointer, self.arguments).map_err(|error| {
            self.deny_unanalyzable(pointer, format!("the value cannot be read: {error}"))
        })
    }

    /// Selects the operands at `pointer`, which must be readable and present.
    fn select_required(&self, pointer: &Pointer) -> Result<Selection<'c>, Denial<'a>> {
        let selection = self.select_optional(pointer)?;
        if selection.has_missing_value {
            let expected = match self.row.kind {
                ClientToolKind::Shell => "a command",
                ClientToolKind::Fetch => "a complete http or https URL",
                _ => "a file path",
            };
            return Err(self.deny_unanalyzable(pointer, format!("{expected} is required")));
        }
        Ok(selection)
    }

    fn deny_unanalyzable(&self, pointer: &Pointer, reason: String) -> Denial<'a> {
        let rule = ": the argument cannot be analysed".to_owned();
        Violation { set: self.set, table: self.table, rule, reason }.into_denial(pointer)
    }
}

impl<'a> Violation<'a> {
    fn into_denial(self, pointer: &Pointer) -> Denial<'a> {
        let grants = &self.set.grants;
        let (build_verdict, table, message): (fn(String) -> Verdict, _, _) = match self.table {
            RuleTable::Files => (Verdict::Files, "files", &grants.files.message),
            RuleTable::Shell => (Verdict::Shell, "shell", &grants.shell.message),
            RuleTable::Web => (Verdict::Web, "web", &grants.web.message),
        };
        let source = match &self.set.source {
            RuleSource::Policy => "policy".to_owned(),
            RuleSource::Group(name) => format!("group {name}"),
            RuleSource::Account(_) | RuleSource::Host => "account".to_owned(),
        };
        let verdict = build_verdict(format!("{source} {table}{}", self.rule));
        let message = message.as_deref().or(self.set.get_message());
        Denial::for_argument(verdict, &pointer.format_description(), &self.reason, message)
    }
}

/// Formats an allow list for the model.
fn format_allow_list<T: ToString>(entries: Option<&Vec<T>>) -> String {
    let entries = entries.map_or(&[][..], Vec::as_slice);
    let quote = |entry: &T| quote_escaped(&entry.to_string());
    let mut listed: Vec<_> = entries.iter().take(MAX_LISTED_ENTRIES).map(quote).collect();
    if entries.is_empty() {
        listed.push("none".to_owned());
    } else if entries.len() > MAX_LISTED_ENTRIES {
        listed.push("and others".to_owned());
    }
    listed.join(", ")
}
