//! The properties of a tool that a verdict may depend on.

use super::client_tools::{self, ClientToolKind, DeclaredParameters};
use crate::json::Object;

/// Prefixes that models add to a tool's name and that some clients remove before they run it.
const CALL_PREFIXES: [&str; 6] =
    ["functions.", "functions:", "functions/", "default_api.", "default_api:", "tools."];

/// Identifies a tool to the access check. It holds no load state.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ToolIdentity {
    pub(crate) name: String,
    pub(crate) class: ExecutionClass,
    /// A provider's tool type with its date suffix. Every rule treats it like `name`.
    pub(crate) versioned_type: Option<String>,
    /// Other names under which the tool runs. Denials apply to them, and allow patterns do not.
    pub(crate) aliases: Vec<String>,
    /// The common prefix of tools that this one can reach and that the request does not list.
    pub(crate) wildcard_prefix: Option<String>,
    /// The schema's parameters. Only parsed for a name in the built-in client tool table.
    pub(crate) parameters: Option<Box<DeclaredParameters>>,
    /// The request declares a tool with exactly this name, so no client repairs its spelling.
    pub(crate) is_declared: bool,
    /// For a script tool, the runtime, if the layer can check the calls in its scripts.
    pub(crate) script_runtime: Option<ScriptRuntime>,
    /// For a call to a toolset, the member that is called. A denial names it, not the toolset.
    pub(crate) called_member: Option<Box<str>>,
}

/// The JavaScript environment of a client's script tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScriptRuntime {
    /// Codex's `exec`: a V8 module with the globals `tools` and `ALL_TOOLS`.
    Codex,
    /// opencode 2's `execute`: a function body with the globals `tools`, `search` and `fetch`.
    Opencode,
}

impl ScriptRuntime {
    /// Recognises the runtime of the script tool `name` from its description. Always returns
    /// `None` without the feature `agent-rules`, which has the parser.
    pub(crate) fn from_declaration(name: &str, description: &str) -> Option<Self> {
        let (runtime, markers) = match name {
            _ if !cfg!(feature = "agent-rules") => return None,
            "exec" => (Self::Codex, ["V8 isolate", "ALL_TOOLS"]),
            "execute" => (Self::Opencode, ["Code Mode", "`tools`"]),
            _ => return None,
        };
        markers.iter().all(|marker| description.contains(marker)).then_some(runtime)
    }
}

/// Where and how a tool runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ExecutionClass {
    /// The client runs it, after the call has passed through the layer.
    #[default]
    Ordinary,
    /// It finds other tools, and needs no grant of its own.
    Search,
    /// It runs a script, whose tool calls the layer can check only if it knows the runtime.
    Script,
    /// The provider runs it, before the reply can be checked.
    Provider,
    /// Its type is unknown to the layer.
    Unknown,
}

impl ToolIdentity {
    pub(crate) fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Creates the identity of a client-run tool that is declared with the JSON Schema `schema`.
    pub(crate) fn from_declaration(name: &str, schema: Option<&str>) -> Self {
        let mut identity = Self { is_declared: true, ..Self::new(name) };
        if client_tools::iter_builtin_rows(name).next().is_none() {
            return identity;
        }
        identity.parameters = schema.and_then(DeclaredParameters::parse).map(Box::new);
        let is_script = identity.parameters.is_some()
            && client_tools::find_declared_rows(name, identity.parameters.as_deref())
                .iter()
                .any(|row| row.kind == ClientToolKind::Script);
        if is_script {
            identity.class = ExecutionClass::Script;
        }
        identity
    }

    /// Creates the identity of a tool whose declaration is unavailable, from one of its calls.
    /// A script tool is recognised under every spelling that a client might run.
    pub(crate) fn from_call(name: &str, arguments: &str) -> Self {
        let is_script = match guess_script_runtime(name) {
            Some(ScriptRuntime::Codex) => arguments.trim_start().starts_with('"'),
            // A client can repair malformed arguments, so those count as a script too.
            Some(ScriptRuntime::Opencode) => Object::parse_allowing_duplicates(arguments)
                .map_or(true, |arguments| arguments.has("code")),
            None => false,
        };
        let class = if is_script { ExecutionClass::Script } else { ExecutionClass::Ordinary };
        Self { class, ..Self::new(name) }
    }

    /// Iterates over the names, such as `Bash`, under which a core list can refer to this tool.
    pub(crate) fn iter_core_names(&self) -> impl Iterator<Item = &'static str> {
        let name = self.name.strip_prefix("functions__").unwrap_or(&self.name);
        client_tools::find_declared_rows(name, self.parameters.as_deref())
            .into_iter()
            .filter(|row| !row.is_auxiliary)
            .flat_map(|row| row.standard_names.iter().copied())
    }

    /// Iterates over the names that allow patterns are compared with.
    pub(super) fn iter_exact_names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.name).chain(self.versioned_type.as_deref())
    }
}

/// Returns the runtime of the client whose script tool is called `name`.
pub(super) fn guess_script_runtime(name: &str) -> Option<ScriptRuntime> {
    let name = strip_call_prefixes(name).unwrap_or(name).trim();
    let name = name.strip_prefix("functions__").unwrap_or(name);
    if name.eq_ignore_ascii_case("exec") {
        return Some(ScriptRuntime::Codex);
    }
    name.eq_ignore_ascii_case("execute").then_some(ScriptRuntime::Opencode)
}

/// Returns `name` without its leading [`CALL_PREFIXES`], or `None` if it has none.
pub(super) fn strip_call_prefixes(name: &str) -> Option<&str> {
    let mut remainder = name.trim_start();
    while let Some(rest) = CALL_PREFIXES.iter().find_map(|prefix| {
        let (start, rest) = remainder.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(rest)
    }) {
        remainder = rest;
    }
    (remainder.len() < name.len()).then_some(remainder)
}
