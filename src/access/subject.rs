//! A tool's identity, prepared for comparison with rules.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::client_tools::{self, ClientTool, ClientToolKind, ToolRow};
use super::identity::{ExecutionClass, ToolIdentity, strip_call_prefixes};
use super::pattern::{FoldedName, Pattern};
use super::pointer::Pointer;
use crate::json::{Object, is_same_key};

/// Every name under which a tool can run, and its rows in the client tool table.
#[derive(Debug)]
pub(super) struct Subject<'a> {
    pub(super) identity: &'a ToolIdentity,
    pub(super) rows: Vec<&'a ToolRow>,
    /// Computed when the first pattern is compared.
    names: OnceCell<FoldedNames>,
}

#[derive(Debug)]
struct FoldedNames {
    exact: Vec<FoldedName>,
    prefix: Option<FoldedName>,
}

impl<'a> Subject<'a> {
    pub(super) fn for_definition(identity: &'a ToolIdentity, custom: &'a [ClientTool]) -> Self {
        let parameters = identity.parameters.as_deref();
        Self::new(identity, custom, "{}", |name| client_tools::find_declared_rows(name, parameters))
    }

    pub(super) fn for_call(
        identity: &'a ToolIdentity,
        custom: &'a [ClientTool],
        arguments: &str,
    ) -> Self {
        let parameters = identity.parameters.as_deref();
        Self::new(identity, custom, arguments, |name| {
            client_tools::find_called_rows(name, parameters, arguments)
        })
    }

    fn new(
        identity: &'a ToolIdentity,
        custom: &'a [ClientTool],
        arguments: &str,
        find_builtin_rows: impl Fn(&str) -> Vec<&'static ToolRow>,
    ) -> Self {
        let mut rows = Vec::new();
        if is_client_run(identity) {
            let spellings = list_spellings(identity);
            for name in &spellings {
                rows.extend(find_builtin_rows(name));
            }
            // A client can repair an undeclared name: opencode runs `BASH` as `bash`.
            if !identity.is_declared {
                for name in spellings.into_iter().flat_map(client_tools::list_repaired_names) {
                    let mut repaired_rows = find_builtin_rows(&name);
                    repaired_rows.retain(|row| {
                        rows.is_empty() || has_unchecked_argument(row, &rows, arguments)
                    });
                    rows.extend(repaired_rows);
                }
            }
        }
        let mut subject = Self { identity, rows, names: OnceCell::new() };
        for tool in custom {
            if is_client_run(identity) && subject.is_covered_by(&tool.pattern) {
                subject.rows.push(&tool.row);
                subject.names.take();
            }
        }
        subject
    }

    /// Returns whether `pattern`, in a denial or an argument rule, applies to this tool.
    pub(super) fn is_covered_by(&self, pattern: &Pattern) -> bool {
        let names = self.names.get_or_init(|| self.fold_names());
        names.exact.iter().any(|name| pattern.covers_name(name))
            || names.prefix.as_ref().is_some_and(|prefix| pattern.may_cover_prefix(prefix))
    }

    fn fold_names(&self) -> FoldedNames {
        let fold = |name| {
            let is_custom = is_client_run(self.identity)
                && client_tools::iter_builtin_rows(name).all(|row| row.is_mcp_tool);
            if is_custom { FoldedName::for_custom_tool(name) } else { FoldedName::new(name) }
        };
        let own_names = list_spellings(self.identity).into_iter().map(fold);
        let standard_names = self.rows.iter().flat_map(|row| row.standard_names);
        FoldedNames {
            exact: own_names.chain(standard_names.map(|name| FoldedName::new(name))).collect(),
            prefix: self.identity.wildcard_prefix.as_deref().map(FoldedName::new),
        }
    }

    /// Returns the identity's class, or `Script` for a script tool that the operator added.
    pub(super) fn get_class(&self) -> ExecutionClass {
        let is_custom_script = |row: &&ToolRow| row.kind == ClientToolKind::Script && row.is_custom;
        if self.rows.iter().any(is_custom_script) {
            return ExecutionClass::Script;
        }
        self.identity.class
    }

    /// Returns `pointer` with the spelling that a known client declares for its parameter, such
    /// as `oldString` for `old_string`.
    pub(super) fn respell_pointer<'p>(&self, pointer: &'p Pointer) -> Cow<'p, Pointer> {
        if let Some(parameter) = pointer.get_parameter()
            && let Some(declared) = &self.identity.parameters
            && !self.rows.is_empty()
            && !declared.contains(parameter)
            && let Some(name) = declared.names.iter().find(|name| is_same_key(name, parameter))
        {
            return Cow::Owned(pointer.with_parameter(name));
        }
        Cow::Borrowed(pointer)
    }
}

impl Pattern {
    /// Returns whether this pattern, in a denial or an argument rule, applies to the client-run
    /// tool `name`. `Bash` covers `run_shell_command`, and `mcp__db__*` covers `mcp_db_query`.
    pub fn covers_tool(&self, name: &str) -> bool {
        Subject::for_definition(&ToolIdentity::new(name), &[]).is_covered_by(self)
    }
}

/// Returns whether `arguments` have a value that `row` points to and none of `known_rows` does.
fn has_unchecked_argument(row: &ToolRow, known_rows: &[&ToolRow], arguments: &str) -> bool {
    row.iter_pointers().filter_map(Pointer::get_parameter).any(|parameter| {
        let mut known_pointers = known_rows.iter().flat_map(|known| known.iter_pointers());
        !known_pointers.any(|known| known.get_parameter() == Some(parameter))
            && Object::parse_allowing_duplicates(arguments)
                .is_ok_and(|object| object.keys().any(|key| key == parameter))
    })
}

fn is_client_run(identity: &ToolIdentity) -> bool {
    !matches!(identity.class, ExecutionClass::Provider | ExecutionClass::Search)
}

/// Lists the distinct names and aliases of `identity`, with and without call prefixes.
fn list_spellings(identity: &ToolIdentity) -> Vec<&str> {
    let names = identity.iter_exact_names().chain(identity.aliases.iter().map(String::as_str));
    let spellings = names.flat_map(|name| std::iter::once(name).chain(strip_call_prefixes(name)));
    let mut spellings: Vec<_> = spellings.collect();
    spellings.sort_unstable();
    spellings.dedup();
    spellings
}
