//! The client tool table: which tools run commands, access files or fetch URLs.
//!
//! A built-in row is recognised by the tool's name and declared schema. If no schema is available,
//! the arguments of the call select the row.

mod row;
mod table;

use std::fmt;

pub use row::ClientToolKind;
pub(super) use row::ToolRow;
#[cfg(feature = "agent-rules")]
pub(super) use row::{OperandFormat, iter_patch_paths};
#[cfg(feature = "agent-rules")]
pub(super) use table::iter_all_builtin_names;
pub(super) use table::{iter_builtin_names, iter_builtin_rows, list_repaired_names};

use super::error::InvalidRule;
use super::pattern::Pattern;
use super::pointer::Pointer;
use crate::json::Object;

/// An operator's row in the client tool table. File, shell and web rules apply to the tool by its
/// kind, as do denials and argument rules for the standard tool of that kind, such as `Bash`.
///
/// ```
/// use tower_toolgate::access::{Access, ClientTool, ClientToolKind, Policy};
///
/// let terminal = ClientTool::new("run_terminal", ClientToolKind::Shell, ["/line"])?;
/// let policy = Policy::allow_all().client_tool(terminal).deny(["Bash"]);
///
/// assert!(!Access::new(policy, None)?.tool("run_terminal").is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct ClientTool {
    pub(super) pattern: Pattern,
    pub(super) row: ToolRow,
}

/// The top-level parameters of a tool's JSON Schema.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DeclaredParameters {
    pub(super) names: Vec<String>,
    required: Vec<String>,
}

impl ClientTool {
    /// Describes the tools that match the pattern `tool`. `pointers` are JSON pointers to the
    /// arguments that hold commands, paths or URLs, depending on `kind`. A tool can have several
    /// rows, such as one for the path that it reads and one for the path that it writes.
    ///
    /// # Errors
    /// Fails if a pointer is invalid, or if `kind` has operands and `pointers` is empty.
    pub fn new<T: AsRef<str>>(
        tool: &str,
        kind: ClientToolKind,
        pointers: impl IntoIterator<Item = T>,
    ) -> Result<Self, InvalidRule> {
        let operands = pointers.into_iter().map(|pointer| Pointer::parse(pointer.as_ref()));
        let operands: Vec<_> = operands.collect::<Result<_, _>>()?;
        let standard_names: &[&str] = match kind {
            ClientToolKind::Shell => &["Bash"],
            ClientToolKind::Read => &["Read"],
            ClientToolKind::Search => &["Grep"],
            ClientToolKind::Write => &["Edit", "Write"],
            ClientToolKind::Fetch => &["WebFetch"],
            ClientToolKind::WebSearch => &["WebSearch"],
            ClientToolKind::Script | ClientToolKind::Other => &[],
        };
        if operands.is_empty() && kind.has_operands() {
            return Err(InvalidRule::MissingPointer(tool.to_owned()));
        }
        let row = ToolRow { operands, is_custom: true, ..ToolRow::new(kind, standard_names, &[]) };
        Ok(Self { pattern: Pattern::new(tool), row })
    }
}

impl fmt::Display for ClientTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pointers: Vec<_> = self.row.operands.iter().map(Pointer::as_str).collect();
        write!(f, "{}: {:?} {pointers:?}", self.pattern, self.row.kind)
    }
}

impl DeclaredParameters {
    /// Returns `None` if `schema` lists no properties, since it then accepts any parameter.
    pub(super) fn parse(schema: &str) -> Option<Self> {
        let schema = Object::parse_allowing_duplicates(schema).ok()?;
        let properties = Object::parse_allowing_duplicates(schema.get("properties")?).ok()?;
        let names: Vec<_> = properties.keys().map(str::to_owned).collect();
        let required = schema.get_strings("required").unwrap_or_default();
        (!names.is_empty()).then_some(Self { names, required })
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.names.iter().any(|declared| declared == name)
    }

    /// Returns whether an MCP tool with these parameters cannot be the filesystem server's. One
    /// that also requires a repository or a bucket does not access the client's files.
    fn excludes_filesystem_server(&self) -> bool {
        self.required.iter().any(|name| !table::FILESYSTEM_PARAMETERS.contains(&name.as_str()))
    }
}

/// Returns the built-in rows that match a declaration. Without `parameters`, the name suffices.
pub(super) fn find_declared_rows(
    name: &str,
    parameters: Option<&DeclaredParameters>,
) -> Vec<&'static ToolRow> {
    let Some(parameters) = parameters else {
        return iter_builtin_rows(name).collect();
    };
    let candidates = || iter_candidate_rows(name, Some(parameters));
    let is_declared = |pointer: &Pointer| {
        pointer.get_parameter().is_some_and(|parameter| parameters.contains(parameter))
    };
    let mut rows: Vec<_> =
        candidates().filter(|row| row.operands.first().is_none_or(is_declared)).collect();
    if rows.is_empty() {
        // A search tool without a directory parameter searches the working directory.
        rows.extend(candidates().find(|row| row.globs.iter().any(is_declared)));
    }
    rows
}

/// Returns the built-in rows that apply to a call with `arguments`.
pub(super) fn find_called_rows(
    name: &str,
    parameters: Option<&DeclaredParameters>,
    arguments: &str,
) -> Vec<&'static ToolRow> {
    let mut declared_rows = find_declared_rows(name, parameters);
    if parameters.is_some() && !declared_rows.is_empty() {
        return declared_rows;
    }
    let called_rows: Vec<_> =
        iter_candidate_rows(name, parameters).filter(|row| row.is_used_by(arguments)).collect();
    if !called_rows.is_empty() {
        return called_rows;
    }
    // The first row reports the missing or unreadable argument.
    declared_rows.truncate(1);
    declared_rows
}

fn iter_candidate_rows(
    name: &str,
    parameters: Option<&DeclaredParameters>,
) -> impl Iterator<Item = &'static ToolRow> {
    let is_excluded = parameters.is_some_and(DeclaredParameters::excludes_filesystem_server);
    iter_builtin_rows(name).filter(move |row| !(row.is_mcp_tool && is_excluded))
}
