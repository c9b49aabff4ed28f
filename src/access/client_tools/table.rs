//! The built-in rows: the tools of Claude Code, Codex, Gemini CLI and opencode, the providers'
//! client-run tools, and the reference MCP filesystem server.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::row::ClientToolKind::{
    self, Fetch, Other, Read, Script, Search, Shell, WebSearch, Write,
};
use super::row::{OperandFormat, ToolRow};
use crate::access::pointer::Pointer;

/// Every parameter that a tool of the reference MCP filesystem server requires.
pub(super) const FILESYSTEM_PARAMETERS: [&str; 7] =
    ["path", "paths", "source", "destination", "content", "edits", "pattern"];

type RowsByName = HashMap<&'static str, Vec<ToolRow>, foldhash::fast::RandomState>;

static CLIENT_ROWS: LazyLock<RowsByName> = LazyLock::new(|| {
    let sections = [list_shell_rows(), list_read_rows(), list_write_rows(), list_other_rows()];
    let mut rows = RowsByName::default();
    for (names, row) in sections.into_iter().flatten() {
        for name in names.split(' ') {
            rows.entry(name).or_default().push(row.clone());
        }
    }
    rows
});

static FILESYSTEM_ROWS: LazyLock<Vec<(&str, ToolRow)>> = LazyLock::new(|| {
    let tools: [(&str, ClientToolKind, &[&str]); 13] = [
        ("read_file", Read, &["/path"]),
        ("read_text_file", Read, &["/path"]),
        ("read_media_file", Read, &["/path"]),
        ("read_multiple_files", Read, &["/paths"]),
        ("get_file_info", Read, &["/path"]),
        ("list_directory", Search, &["/path"]),
        ("list_directory_with_sizes", Search, &["/path"]),
        ("directory_tree", Search, &["/path"]),
        ("search_files", Search, &["/path"]),
        ("write_file", Write, &["/path"]),
        ("edit_file", Write, &["/path"]),
        ("create_directory", Write, &["/path"]),
        ("move_file", Write, &["/source", "/destination"]),
    ];
    let build_row =
        |kind, operands| ToolRow { is_mcp_tool: true, ..ToolRow::new(kind, &[], operands) };
    tools.into_iter().map(|(name, kind, operands)| (name, build_row(kind, operands))).collect()
});

/// Iterates over the rows for tools named `name`, whatever their schema.
pub(in crate::access) fn iter_builtin_rows(name: &str) -> impl Iterator<Item = &'static ToolRow> {
    let filesystem_rows = FILESYSTEM_ROWS.iter().filter(move |(own_name, _)| {
        name.strip_suffix(own_name)
            .is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(['_', '.', '-', '/', ':']))
    });
    CLIENT_ROWS.get(name).into_iter().flatten().chain(filesystem_rows.map(|(_, row)| row))
}

/// Lists the built-in names, other than `name`, that a client could run a call to `name` as.
/// Lower-case names come first.
pub(in crate::access) fn list_repaired_names(name: &str) -> Vec<String> {
    let mut names = Vec::new();
    if CLIENT_ROWS.contains_key(name) {
        names.push(name.to_lowercase());
    } else {
        let is_equivalent = |own_name: &&&str| {
            strip_folded_suffix(name, own_name).is_some_and(|rest| rest.chars().all(is_separator))
        };
        names.extend(CLIENT_ROWS.keys().filter(is_equivalent).map(|name| (*name).to_owned()));
        names.sort_unstable_by(|left, right| right.cmp(left));
        for (own_name, _) in FILESYSTEM_ROWS.iter() {
            if let Some(prefix) = strip_folded_suffix(name, own_name)
                && (prefix.is_empty() || prefix.ends_with(is_separator))
            {
                names.push([prefix.trim(), own_name].concat());
            }
        }
    }
    names.retain(|repaired| repaired != name);
    names
}

/// Removes `suffix` from `name`, ignoring letter case and separators.
fn strip_folded_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let mut letters = suffix.chars().rev().filter(|character| !is_separator(*character));
    letters.try_fold(name, |rest, expected| {
        rest.trim_end_matches(is_separator).strip_suffix(|actual: char| {
            actual.to_lowercase().next() == Some(expected.to_ascii_lowercase())
        })
    })
}

fn is_separator(character: char) -> bool {
    matches!(character, '_' | '-' | '.' | '/' | ':') || character.is_whitespace()
}

/// Iterates over the names of the clients' tools of one kind.
pub(in crate::access) fn iter_builtin_names(
    kind: ClientToolKind,
) -> impl Iterator<Item = &'static str> {
    let has_kind =
        move |rows: &[ToolRow]| rows.iter().any(|row| row.kind == kind && !row.is_auxiliary);
    CLIENT_ROWS.iter().filter(move |(_, rows)| has_kind(rows)).map(|(name, _)| *name)
}

/// Iterates over the names of all the clients' tools, in no fixed order.
#[cfg(feature = "agent-rules")]
pub(in crate::access) fn iter_all_builtin_names() -> impl Iterator<Item = &'static str> {
    CLIENT_ROWS.keys().copied()
}

/// Space-separated tool names, and the row that they share.
type Section = Vec<(&'static str, ToolRow)>;

fn list_shell_rows() -> Section {
    let shell = |operand| ToolRow::new(Shell, &["Bash"], &[operand]);
    let shell_in =
        |operand, directory| ToolRow { directory: Some(Pointer::new(directory)), ..shell(operand) };
    vec![
        ("Bash", shell("/command")),
        ("Monitor", ToolRow { is_optional: true, is_auxiliary: true, ..shell("/command") }),
        ("PowerShell", shell("/command").with_format(OperandFormat::ForeignScript)),
        (
            "exec_command",
            ToolRow { interpreter: Some(Pointer::new("/shell")), ..shell_in("/cmd", "/workdir") },
        ),
        (
            "write_stdin",
            ToolRow { is_optional: true, ..shell("/chars") }
                .with_format(OperandFormat::TerminalInput),
        ),
        ("run_shell_command", shell_in("/command", "/dir_path")),
        ("bash shell shell_command", shell_in("/command", "/workdir")),
        ("shell", shell("/commands").with_format(OperandFormat::ScriptList)),
        (
            "local_shell",
            ToolRow {
                environment: Some(Pointer::new("/env")),
                ..shell_in("/command", "/working_directory")
            },
        ),
    ]
}

fn list_read_rows() -> Section {
    let read = |operand| ToolRow::new(Read, &["Read"], &[operand]);
    let search = |standard_names, operand, globs: &[&str]| ToolRow {
        globs: globs.iter().copied().map(Pointer::new).collect(),
        ..ToolRow::new(Search, standard_names, &[operand])
    };
    vec![
        ("Read read read_file", read("/file_path")),
        ("read", read("/filePath")),
        ("Read read view_image", read("/path")),
        (
            "experimental_image_generate",
            ToolRow { is_optional: true, ..ToolRow::new(Read, &[], &["/images"]) },
        ),
        ("Glob glob", search(&["Glob"], "/path", &["/pattern"])),
        ("glob", search(&["Glob"], "/dir_path", &["/pattern"])),
        ("Grep", search(&["Grep"], "/path", &["/glob"])),
        ("grep", search(&["Grep"], "/path", &["/include"])),
        (
            "grep_search search_file_content",
            search(&["Grep"], "/dir_path", &["/include_pattern", "/include"]),
        ),
        ("list_directory", search(&[], "/dir_path", &[])),
        (
            "read_many_files",
            ToolRow { is_auxiliary: true, ..search(&["Read"], "/dir_path", &["/include"]) },
        ),
    ]
}

fn list_write_rows() -> Section {
    let write = |operand| ToolRow::new(Write, &["Write"], &[operand]);
    let edit = |operand| ToolRow::new(Write, &["Edit"], &[operand]);
    let patch = |operand| ToolRow::new(Write, &["Edit", "Write"], &[operand]);
    vec![
        ("Write write write_file", write("/file_path")),
        ("write", write("/filePath")),
        ("Write write", write("/path")),
        ("Edit edit MultiEdit replace", edit("/file_path")),
        ("edit", edit("/filePath")),
        ("Edit edit", edit("/path")),
        ("NotebookEdit", ToolRow { is_auxiliary: true, ..edit("/notebook_path") }),
        ("apply_patch", patch("").with_format(OperandFormat::Patch)),
        ("apply_patch", patch("/input").with_format(OperandFormat::Patch)),
        ("apply_patch patch", patch("/patchText").with_format(OperandFormat::Patch)),
        ("apply_patch", patch("/path")),
        (
            "experimental_image_generate",
            ToolRow { is_optional: true, ..ToolRow::new(Write, &[], &["/path"]) },
        ),
        (
            "str_replace_based_edit_tool str_replace_editor",
            ToolRow::new(Write, &["Read", "Edit", "Write"], &["/path"])
                .with_format(OperandFormat::EditorPath),
        ),
    ]
}

fn list_other_rows() -> Section {
    let fetch = |operand| ToolRow::new(Fetch, &["WebFetch"], &[operand]);
    let socket =
        ToolRow { is_optional: true, is_auxiliary: true, ..ToolRow::new(Fetch, &[], &["/ws"]) };
    vec![
        ("WebFetch webfetch web_fetch", fetch("/url")),
        ("web_fetch", fetch("/prompt").with_format(OperandFormat::FreeText)),
        ("Monitor", socket.with_format(OperandFormat::Endpoint)),
        ("WebSearch websearch google_web_search", ToolRow::new(WebSearch, &["WebSearch"], &[])),
        ("execute", ToolRow::new(Script, &[], &["/code"])),
        (
            "ListMcpResourcesTool list_mcp_resources list_mcp_resource_templates \
             opencode_list_mcp_resources",
            ToolRow::new(Other, &["ListMcpResources"], &[]),
        ),
        (
            "ReadMcpResourceTool read_mcp_resource opencode_read_mcp_resource",
            ToolRow::new(Other, &["ReadMcpResource"], &[]),
        ),
    ]
}

impl ToolRow {
    fn with_format(self, format: OperandFormat) -> Self {
        Self { format, ..self }
    }
}
