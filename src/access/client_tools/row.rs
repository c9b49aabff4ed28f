//! One row of the client tool table.

use std::borrow::Cow;

use crate::access::pointer::{Pointer, SelectedValue, Selection};
use crate::json::{self, Object};

/// Lines of a patch that name a file.
const PATCH_HEADERS: [&str; 4] =
    ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

/// What a client's tool does, which determines the rules that apply to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ClientToolKind {
    /// Runs a shell script, given as a string, or a program, given as a list of words.
    Shell,
    /// Reads the files at its paths.
    Read,
    /// Lists or searches the directories at its paths, or else the working directory.
    Search,
    /// Creates, changes or deletes the files at its paths.
    Write,
    /// Requests its URLs.
    Fetch,
    /// Searches the web.
    WebSearch,
    /// Runs a script that can call other tools.
    Script,
    /// Has no operand that a file, shell or web rule applies to.
    Other,
}

/// How a tool encodes its operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::access) enum OperandFormat {
    /// One path or URL per value. For a shell tool, a script or a list of words.
    Plain,
    /// A list of shell scripts.
    ScriptList,
    /// Characters that are typed into a running process.
    TerminalInput,
    /// A script in a language other than the POSIX shell's.
    ForeignScript,
    /// A patch whose headers name the files.
    Patch,
    /// A path that is only read if the `command` argument is `view`.
    EditorPath,
    /// Free text that contains URLs.
    FreeText,
    /// A URL, or an object with the member `url`.
    Endpoint,
}

#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "agent-rules"), expect(dead_code, reason = "shell rules read the rest"))]
pub(in crate::access) struct ToolRow {
    pub(in crate::access) kind: ClientToolKind,
    /// The equivalent tools' names, such as `Bash`. Denials and argument rules for them apply.
    pub(in crate::access) standard_names: &'static [&'static str],
    /// The commands, paths or URLs. The first pointer identifies the row in a schema.
    pub(in crate::access) operands: Vec<Pointer>,
    pub(in crate::access) format: OperandFormat,
    /// Glob patterns that are relative to the operand.
    pub(in crate::access) globs: Vec<Pointer>,
    /// A shell tool's working directory.
    pub(in crate::access) directory: Option<Pointer>,
    /// The program that interprets a shell tool's script.
    pub(in crate::access) interpreter: Option<Pointer>,
    /// An object of environment variables for a shell tool.
    pub(in crate::access) environment: Option<Pointer>,
    /// A call without the operand performs no action of this kind.
    pub(in crate::access) is_optional: bool,
    /// A core list that contains the standard name does not keep this tool in the prompt.
    pub(in crate::access) is_auxiliary: bool,
    /// The tool belongs to an MCP server, so clients prefix its name.
    pub(in crate::access) is_mcp_tool: bool,
    /// The operator added the row.
    pub(in crate::access) is_custom: bool,
}

impl ClientToolKind {
    pub(in crate::access) fn has_operands(self) -> bool {
        !matches!(self, Self::WebSearch | Self::Script | Self::Other)
    }
}

impl ToolRow {
    pub(super) fn new(
        kind: ClientToolKind,
        standard_names: &'static [&'static str],
        operands: &[&str],
    ) -> Self {
        Self {
            kind,
            standard_names,
            operands: operands.iter().copied().map(Pointer::new).collect(),
            format: OperandFormat::Plain,
            globs: Vec::new(),
            directory: None,
            interpreter: None,
            environment: None,
            is_optional: false,
            is_auxiliary: false,
            is_mcp_tool: false,
            is_custom: false,
        }
    }

    /// Returns whether `arguments` contain the operand that identifies this row.
    pub(super) fn is_used_by(&self, arguments: &str) -> bool {
        match self.operands.first().map(Pointer::get_parameter) {
            None => true,
            Some(None) => arguments.trim_start().starts_with('"'),
            Some(Some(parameter)) => Object::parse_allowing_duplicates(arguments)
                .is_ok_and(|object| object.keys().any(|key| key == parameter)),
        }
    }

    /// Iterates over the pointers to the operands, the globs and the working directory.
    pub(in crate::access) fn iter_pointers(&self) -> impl Iterator<Item = &Pointer> {
        self.operands.iter().chain(&self.globs).chain(&self.directory)
    }

    /// Returns whether the tool lists or reads the resources of the MCP server at `/server`.
    pub(in crate::access) fn is_resource_tool(&self) -> bool {
        matches!(self.standard_names, ["ListMcpResources" | "ReadMcpResource"])
    }

    /// Returns this tool's equivalents of `pointer`, if it names the standard tool's operand.
    pub(in crate::access) fn translate_pointer(&self, pointer: &Pointer) -> Option<&[Pointer]> {
        self.standard_names.iter().find_map(|name| match (*name, pointer.as_str()) {
            ("Bash", "/command")
            | ("Read" | "Edit" | "Write", "/file_path")
            | ("Grep" | "Glob", "/path")
            | ("WebFetch", "/url") => Some(self.operands.as_slice()),
            ("Grep", "/glob") => self.globs.get(..1),
            _ => None,
        })
    }

    /// Selects the commands, paths or URLs at `pointer`, decoded according to the row's format.
    pub(in crate::access) fn select_operands<'a>(
        &self,
        pointer: &Pointer,
        arguments: &'a str,
    ) -> json::Result<Selection<'a>> {
        let mut selection = match pointer.select_values(arguments) {
            Err(_) if self.format == OperandFormat::Endpoint => {
                return Pointer::new(&format!("{}/url", pointer.as_str())).select_values(arguments);
            }
            selection => selection?,
        };
        selection.has_missing_value &= !self.is_optional;
        let texts = || selection.iter_scalars();
        let extracted: Vec<&str> = match self.format {
            OperandFormat::Patch => texts().flat_map(|patch| iter_patch_paths(patch)).collect(),
            OperandFormat::FreeText => texts().flat_map(|text| iter_urls(text)).collect(),
            // Empty input polls the process, and Ctrl-C or Ctrl-D stops it.
            OperandFormat::TerminalInput => texts()
                .map(|text| &**text)
                .filter(|text| !matches!(*text, "" | "\x03" | "\x04"))
                .collect(),
            _ => return Ok(selection),
        };
        let to_value = |text: &&str| SelectedValue::Scalar(Cow::Owned((*text).to_owned()));
        Ok(Selection {
            values: extracted.iter().map(to_value).collect(),
            has_missing_value: extracted.is_empty() && !self.is_optional,
        })
    }
}

/// Iterates over the paths that a patch in the `apply_patch` format creates, changes or deletes.
pub(in crate::access) fn iter_patch_paths(patch: &str) -> impl Iterator<Item = &str> {
    patch.lines().filter_map(|line| {
        let line = line.trim();
        PATCH_HEADERS.iter().find_map(|header| line.strip_prefix(header)).map(str::trim)
    })
}

/// Iterates over the words of `text` that contain `://`, without surrounding punctuation.
fn iter_urls(text: &str) -> impl Iterator<Item = &str> {
    // Gemini CLI splits on JavaScript's `\s`, which differs from Unicode's white space.
    let is_separator = |character: char| {
        character == '\u{feff}' || (character.is_whitespace() && character != '\u{85}')
    };
    text.split(is_separator).filter(|word| word.contains("://")).map(|word| {
        word.trim_start_matches(['(', '<', '[', '"', '\'', '`'])
            .trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '>', '"', '\'', '`'])
    })
}
