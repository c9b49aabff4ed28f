//! Tool declarations.

use std::ops::Range;
use std::sync::Arc;

use crate::access::{ExecutionClass, Granted, ScriptRuntime, ToolIdentity};
use crate::json::{Object, Result, build_object, get_span, is_same_key, parse_string, quote};

/// One tool that a request declares.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tool {
    pub(crate) identity: ToolIdentity,
    /// The name in a call or a `tool_choice`, without any namespace.
    pub(crate) wire_name: String,
    /// The client's namespaces that contain the tool, outermost first.
    pub(crate) namespaces: Vec<Arc<Namespace>>,
    /// The JSON of the declaration, as the client sent it.
    pub(crate) raw: String,
    pub(crate) kind: ToolKind,
    pub(crate) is_strict: bool,
    /// Its calls can stay open while the model continues, which the provider marks on each call.
    pub(crate) is_async: bool,
    /// The client set `defer_loading` to true.
    pub(crate) is_deferred: bool,
    /// `raw` is a non-empty object without `defer_loading`, so that member can be appended.
    pub(crate) lacks_defer_loading: bool,
    /// `allowed_callers` includes the provider's code execution.
    pub(crate) is_callable_from_code: bool,
    /// `allowed_callers` excludes direct calls by the model.
    pub(crate) is_indirect_only: bool,
    pub(crate) cache_control: Option<String>,
    /// The byte ranges of the description and the schema in `raw`.
    pub(crate) description: Range<usize>,
    pub(crate) schema: Range<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ToolKind {
    /// A client tool that takes JSON arguments.
    Function,
    /// A client tool that takes free text.
    Freeform,
    /// A tool that the provider defines.
    #[default]
    Builtin,
    /// A family of tools that the provider defines under one name.
    Toolset,
    /// A tool that adds functions which the request does not declare.
    OpenEnded,
    /// The provider's search for deferred tools.
    HostedSearch,
    /// A remote MCP server, with the client's label as its wire name.
    Server,
    /// The tools of the [`ToolKind::Server`] with the same label.
    ServerTools,
    /// Not a tool: the cache breakpoint of the preceding entry.
    CacheControl,
}

/// A namespace in the tool list.
#[derive(Debug)]
pub(crate) struct Namespace {
    pub(crate) name: String,
    /// The JSON of the namespace, with an empty `tools` list.
    pub(crate) base_json: String,
}

impl Namespace {
    /// Creates a namespace that the client did not declare.
    pub(crate) fn new(name: &str, description: &str) -> Self {
        let base_json = build_object(&[
            ("type", "\"namespace\""),
            ("name", &quote(name)),
            ("description", &quote(description)),
            ("tools", "[]"),
        ]);
        Self { name: name.to_owned(), base_json }
    }
}

/// A tool that the gateway adds to a request and answers itself.
#[derive(Debug, Clone)]
pub(crate) struct InjectedTool {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) schema: String,
}

/// An entry of the tool list that is sent upstream.
#[derive(Debug, Clone, Copy)]
pub(crate) enum ToolListEntry<'a> {
    /// A client's tool. `defer` is the value of its `defer_loading`.
    Client {
        tool: &'a Granted<Arc<Tool>>,
        defer: bool,
    },
    /// A deferred tool, in a namespace that the gateway created.
    Namespaced {
        tool: &'a Granted<Arc<Tool>>,
        group: &'a Arc<Namespace>,
    },
    Injected(&'a InjectedTool),
    /// The gateway's search tool, whose results the provider loads natively.
    NativeSearch(&'a InjectedTool),
    HostedSearch,
}

/// An entry and the `cache_control` value that it is serialized with.
pub(crate) type EntryWithCacheControl<'a> = (ToolListEntry<'a>, Option<&'a str>);

/// A definition of a tool, or a reference to one, outside the tool list.
#[derive(Debug, Clone)]
pub(crate) enum ToolReference {
    Definition(Arc<Tool>),
    /// Tools that the provider stores, which cannot be removed from the request.
    ProviderManaged(Arc<Tool>),
    /// A reference that is valid only while the tool is declared.
    Name(String),
    /// As `Name`, where the client makes the tool unavailable to the model.
    Removal(String),
    /// One tool of a remote MCP server, by the server's label and its own name.
    RemoteTool(String, String),
    /// The client manages the model's tool list itself.
    ClientDeferral,
}

/// Returns whether a reference stays in the request.
pub(crate) type ToolFilter<'a> = &'a mut dyn FnMut(ToolReference) -> bool;

impl Tool {
    /// Parses a tool that the client defines. `definition` is `entry`, or the object in it that has
    /// the name. `schema` is a subslice of `entry`.
    pub(crate) fn from_declaration(
        entry: &Object<'_>,
        definition: &Object<'_>,
        kind: ToolKind,
        schema: Option<&str>,
    ) -> Result<Self> {
        let name = definition.require_string("name")?;
        let find_span = |text: Option<&str>| text.map_or(0..0, |text| get_span(entry.raw(), text));
        let callers = definition.get_array("allowed_callers")?;
        let is_direct = |caller: &&str| parse_string(caller).is_ok_and(|name| name == "direct");
        let mut identity = ToolIdentity::from_declaration(&name, schema);
        if identity.class == ExecutionClass::Ordinary {
            identity.class = kind.get_execution_class(&name);
        }
        if identity.class == ExecutionClass::Script {
            let description = definition.get("description").unwrap_or_default();
            identity.script_runtime = ScriptRuntime::from_declaration(&name, description);
        }
        Ok(Self {
            identity,
            wire_name: name.into_owned(),
            raw: entry.to_json(),
            kind,
            is_strict: definition.is_true("strict"),
            is_async: definition.is_true("async"),
            is_deferred: entry.is_true("defer_loading") || definition.is_true("defer_loading"),
            lacks_defer_loading: !entry.keys().any(|key| is_same_key(key, "defer_loading")),
            is_callable_from_code: !callers.iter().all(is_direct),
            is_indirect_only: definition.has("allowed_callers") && !callers.iter().any(is_direct),
            description: find_span(definition.get("description")),
            schema: find_span(schema),
            ..Self::default()
        })
    }

    /// Creates a tool that the provider defines.
    pub(crate) fn new_builtin(raw: &str, name: &str, class: ExecutionClass) -> Self {
        Self {
            identity: ToolIdentity { class, ..ToolIdentity::new(name) },
            wire_name: name.to_owned(),
            raw: raw.to_owned(),
            ..Self::default()
        }
    }

    /// Creates a provider's tool whose `tool_type` may end in a date. Rules match either form.
    pub(crate) fn from_versioned_type(raw: &str, tool_type: &str, class: ExecutionClass) -> Self {
        let family = strip_version(tool_type);
        let mut tool = Self::new_builtin(raw, family, class);
        tool.identity.versioned_type = (family != tool_type).then(|| tool_type.to_owned());
        tool
    }

    /// Creates a remote MCP server. `enabled_names` are its tools, if the request restricts them.
    pub(crate) fn new_server(
        raw: &str,
        label: &str,
        address: &str,
        enabled_names: Option<Vec<String>>,
    ) -> Self {
        let prefix = format!("mcp__{label}__");
        // Each name gets a copy of the label, so a large list is ignored. More denials then apply.
        let enabled_names = enabled_names.filter(|names| label.len() <= 128 && names.len() <= 1024);
        let aliases = (enabled_names.iter().flatten())
            .flat_map(|name| [format!("{prefix}{name}"), format!("{label}__{name}")]);
        let mut tool = Self::new_builtin(raw, address, ExecutionClass::Provider);
        tool.identity.aliases = aliases.chain(["mcp".to_owned()]).collect();
        tool.identity.wildcard_prefix = enabled_names.is_none().then_some(prefix);
        Self { kind: ToolKind::Server, wire_name: label.to_owned(), ..tool }
    }

    /// Returns the tool as a member of `namespaces`.
    pub(crate) fn in_namespaces(mut self, namespaces: &[Arc<Namespace>]) -> Self {
        for namespace in namespaces.iter().rev() {
            // A call may omit the default namespace.
            if namespace.name == "functions" {
                self.identity.aliases.push(self.identity.name.clone());
            } else if self.identity.class == ExecutionClass::Search
                || self.kind == ToolKind::Function
            {
                // A server's own `tool_search` or `execute` function is not the client's.
                self.identity.class = ExecutionClass::Ordinary;
            }
            self.identity.name = qualify_name(&namespace.name, &self.identity.name);
        }
        Self { namespaces: namespaces.to_vec(), ..self }
    }

    /// Returns the tool's name in rules and searches.
    pub(crate) fn name(&self) -> &str {
        &self.identity.name
    }

    /// Returns the name without the prefix of the default namespace.
    pub(crate) fn get_unqualified_name(&self) -> &str {
        self.name().trim_prefix("functions__")
    }

    /// Returns whether the declaration shows that the client has its own search or code mode.
    pub(crate) fn shows_deferral(&self) -> bool {
        self.is_deferred
            || matches!(self.identity.class, ExecutionClass::Search | ExecutionClass::Script)
    }

    /// Returns whether a `ToolCall` can replace a direct call. The provider would not apply
    /// `strict` or `async` to a wrapped call.
    pub(crate) fn is_wrappable(&self) -> bool {
        self.kind == ToolKind::Function && !self.is_strict && !self.is_async
    }

    pub(crate) fn namespace(&self) -> &str {
        self.namespaces.last().map_or("", |namespace| &namespace.name)
    }

    /// Returns the description as a JSON string literal, or an empty string.
    pub(crate) fn description(&self) -> &str {
        self.raw.get(self.description.clone()).unwrap_or_default()
    }

    /// Returns the JSON of the input schema, or an empty string.
    pub(crate) fn schema(&self) -> &str {
        self.raw.get(self.schema.clone()).unwrap_or_default()
    }
}

impl ToolKind {
    /// Returns the execution class of a client's tool of this kind that is called `name`.
    pub(crate) fn get_execution_class(self, name: &str) -> ExecutionClass {
        match name {
            "ToolSearch" | "tool_search" | "DeferredToolPlaceholder" => ExecutionClass::Search,
            _ if self == Self::Freeform && name.eq_ignore_ascii_case("exec") => {
                ExecutionClass::Script
            }
            _ => ExecutionClass::Ordinary,
        }
    }
}

/// Returns `tool_type` without its trailing date, such as `_20250305` or `_2025_08_26`.
pub(crate) fn strip_version(mut tool_type: &str) -> &str {
    while let Some((prefix, suffix)) = tool_type.rsplit_once('_')
        && suffix.bytes().all(|byte| byte.is_ascii_digit())
    {
        tool_type = prefix;
    }
    tool_type
}

/// Returns the name that identifies the tool `name` of `namespace` on every API.
pub(crate) fn qualify_name(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { [namespace, "__", name].concat() }
}
