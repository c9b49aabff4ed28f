//! Synthetic tools with the shape and size of MCP tools, about 1 KB each.

use serde_json::{Map, Value, json};

use super::endpoint::Api;
use super::json::Json;

#[derive(Debug, Clone, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Value,
    /// Additional members of the definition, such as `strict`.
    pub extra: Map<String, Value>,
}

impl Tool {
    /// Creates a tool with one optional string parameter, `id`.
    pub fn new(name: &str, description: &str) -> Self {
        let schema = json!({"type": "object", "properties": {"id": {"type": "string"}}});
        Self { name: name.into(), description: description.into(), schema, extra: Map::new() }
    }

    pub fn with_field(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.extra.insert(key.into(), value.into());
        self
    }

    /// Returns the element of `tools` (`functionDeclarations` on Gemini) that declares this tool.
    pub fn to_json(&self, api: Api) -> Value {
        let mut tool = Value::Object(self.extra.clone());
        tool["name"] = self.name.as_str().into();
        tool["description"] = self.description.as_str().into();
        let schema = self.schema.clone();
        match api {
            Api::Messages => tool["input_schema"] = schema,
            Api::Gemini => tool["parametersJsonSchema"] = schema,
            Api::Converse => tool["inputSchema"] = json!({"json": schema}),
            Api::Chat | Api::Responses => tool["parameters"] = schema,
        }
        match api {
            Api::Chat => tool = json!({"type": "function", "function": tool}),
            Api::Converse => tool = json!({"toolSpec": tool}),
            Api::Responses => tool["type"] = "function".into(),
            Api::Messages | Api::Gemini => {}
        }
        tool
    }
}

/// Returns `Bash`, `Read`, `Edit`, `Grep` and `Write`.
pub fn core_tools() -> Vec<Tool> {
    let tools = [
        ("Bash", "Runs a shell command and returns what it printed.", "command"),
        ("Read", "Returns the lines of a local file.", "file_path"),
        ("Edit", "Replaces one passage of a local file.", "file_path"),
        ("Grep", "Finds the lines that match a pattern.", "pattern"),
        ("Write", "Saves text as a local file.", "file_path"),
    ];
    let build_tool = |(name, description, parameter): (&str, &str, &str)| Tool {
        schema: json!({"type": "object", "properties": {parameter: {"type": "string"}}}),
        ..Tool::new(name, description)
    };
    tools.map(build_tool).into()
}

/// Returns the core tools followed by `count` generated tools.
pub fn with_core(count: usize) -> Vec<Tool> {
    [core_tools(), generate(count)].concat()
}

const SERVERS: [(&str, &str, [&str; 4]); 10] = [
    ("tracker", "issue tracker", ["issue", "comment", "milestone", "label"]),
    ("calendar", "shared calendar", ["event", "room", "reminder", "invitation"]),
    ("billing", "billing system", ["invoice", "refund", "subscription", "coupon"]),
    ("wiki", "team wiki", ["page", "attachment", "template", "glossary"]),
    ("cluster", "container cluster", ["deployment", "volume", "secret", "ingress"]),
    ("mail", "mail service", ["draft", "folder", "signature", "alias"]),
    ("warehouse", "data warehouse", ["table", "view", "snapshot", "pipeline"]),
    ("crm", "sales database", ["contact", "deal", "company", "quote"]),
    ("monitor", "monitoring service", ["alert", "dashboard", "probe", "incident"]),
    ("shipping", "parcel service", ["shipment", "pickup", "manifest", "address"]),
];

const VERBS: [(&str, &str); 5] = [
    ("get", "Fetch one {} with all of its fields"),
    ("create", "Create a new {} and return its identifier"),
    ("list", "List each {} that matches the filters, newest first"),
    ("update", "Change some fields of an existing {}, leaving the others as they are"),
    ("delete", "Delete one {} for good"),
];

const DESCRIPTION_SUFFIXES: [&str; 4] = [
    "The caller needs a role in the workspace; without one the server answers with an error.",
    "Timestamps are in UTC. Large answers are cut into chunks, each with a cursor for the next.",
    "Changes appear in the audit trail within a minute, under the name of the token's owner.",
    "At most sixty such requests a minute are served, so prefer one wide request to many small.",
];

/// Generates `count` deterministic tools named `mcp__<server>__<verb>_<noun>`, 20 for each server.
///
/// The first is `mcp__tracker__get_issue`, then come `create`, `list`, `update` and `delete`.
/// Each takes `{"id": "…"}`; only `create` tools have a required parameter, the string `title`.
pub fn generate(count: usize) -> Vec<Tool> {
    (0..count).map(generate_tool).collect()
}

fn generate_tool(index: usize) -> Tool {
    let (verb, template) = VERBS[index % 5];
    let (server, product, nouns) = SERVERS[index / 20 % 10];
    let noun = nouns[index / 5 % 4];
    let instance_suffix = if index < 200 { String::new() } else { (index / 200 + 1).to_string() };
    let mut rng = fastrand::Rng::with_seed(index as u64);
    let mut description =
        format!("{} in the {product}{instance_suffix}.", template.replace("{}", noun));
    for suffix in DESCRIPTION_SUFFIXES.iter().filter(|_| rng.bool()) {
        description = format!("{description} {suffix}");
    }
    let build_property = |kind: &str, text: &str| json!({"type": kind, "description": text});
    let mut schema = json!({"type": "object", "properties": {
        "id": build_property("string", &format!("The identifier of the {noun}, as the server gave it.")),
    }});
    if verb == "create" {
        schema["properties"]["title"] =
            build_property("string", &format!("A title for the {noun}."));
        schema["required"] = json!(["title"]);
    }
    let optional = [
        (
            "workspace",
            build_property("string", "The workspace to act in. The token's own by default."),
        ),
        (
            "cursor",
            build_property("string", "Where to go on from, as the previous answer gave it."),
        ),
        (
            "dry_run",
            build_property("boolean", "Check the request and report its effect, but stop there."),
        ),
        ("since", build_property("string", "Leave out whatever is older than this RFC 3339 time.")),
        ("per_chunk", json!({"type": "integer", "minimum": 1, "maximum": 100, "default": 30})),
        ("detail", json!({"type": "string", "enum": ["brief", "normal", "full"]})),
        (
            "tags",
            json!({"type": "array", "items": {"type": "string"},
                "description": "Free-form tags. Letter case is kept but not compared."}),
        ),
        (
            "owner",
            json!({"type": "object", "description": "Who is responsible.", "properties": {
                "login": build_property("string", "The login of a member of the workspace."),
                "notify": build_property("boolean", "Whether to tell them at once.")}}),
        ),
    ];
    for (name, parameter) in optional.into_iter().filter(|_| rng.u8(..4) > 0) {
        schema["properties"][name] = parameter;
    }
    Tool {
        schema,
        ..Tool::new(&format!("mcp__{server}{instance_suffix}__{verb}_{noun}"), &description)
    }
}

/// Parses a JSON array of `{"name", "description", "input_schema"}` objects.
pub fn parse(json: &str) -> serde_json::Result<Vec<Tool>> {
    let build_tool = |tool: &Value| Tool {
        schema: tool["input_schema"].clone(),
        ..Tool::new(tool.get_str("name"), tool.get_str("description"))
    };
    Ok(serde_json::from_str::<Vec<Value>>(json)?.iter().map(build_tool).collect())
}
