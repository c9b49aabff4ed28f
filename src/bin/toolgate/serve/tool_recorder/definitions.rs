//! Extracts the tool definitions from a request body of any API.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use url::Url;

use tower_toolgate::tools::parse_tools;

/// The members of a remote MCP server that the policy reads. The others may hold secrets.
const MCP_SERVER_KEYS: [&str; 9] = [
    "type",
    "name",
    "url",
    "tool_configuration",
    "server_label",
    "server_url",
    "connector_id",
    "tunnel_id",
    "allowed_tools",
];

/// The members that hold tools, in a request, in Converse's `toolConfig` or in a Responses item.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolContainer<'a> {
    #[serde(borrow)]
    tools: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    functions: Option<Vec<&'a RawValue>>,
    mcp_servers: Option<Vec<Value>>,
    #[serde(borrow, rename = "toolConfig")]
    tool_config: Option<&'a RawValue>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

/// Returns the definitions in `body` that `--tools` can read, without secrets or cache markers.
/// A tool is parsed only if `is_new` accepts its JSON text.
pub(super) fn extract_definitions(body: &[u8], mut is_new: impl FnMut(&str) -> bool) -> Vec<Value> {
    let request: ToolContainer<'_> = serde_json::from_slice(body).unwrap_or_default();
    // Codex declares its tools in an input item.
    let input_items: Vec<&RawValue> = request.input.map_or_default(parse_or_default);
    let nested_containers = input_items.into_iter().chain(request.tool_config);

    let mut tools = request.tools.unwrap_or_default();
    tools.extend(request.functions.unwrap_or_default());
    for container in nested_containers.map(parse_or_default::<ToolContainer<'_>>) {
        tools.extend(container.tools.unwrap_or_default());
    }
    let new_tools = tools.into_iter().filter(|tool| is_new(tool.get()));
    let mut definitions: Vec<Value> = new_tools.map(parse_or_default).collect();
    definitions.iter_mut().for_each(strip_definition);
    for mut server in request.mcp_servers.unwrap_or_default() {
        strip_mcp_server(&mut server);
        definitions.push(json!({"mcp_servers": [server], "tools": []}));
    }
    // One malformed definition would make the whole file unreadable.
    definitions.retain(|definition| parse_tools(&definition.to_string()).is_ok());
    definitions
}

fn parse_or_default<'a, T: Deserialize<'a> + Default>(json: &'a RawValue) -> T {
    serde_json::from_str(json.get()).unwrap_or_default()
}

fn strip_definition(definition: &mut Value) {
    if definition.get("type").is_some_and(|kind| kind == "mcp") {
        strip_mcp_server(definition);
    } else if let Some(members) = definition.as_object_mut() {
        members.remove("cache_control");
    }
}

fn strip_mcp_server(server: &mut Value) {
    let Some(members) = server.as_object_mut() else {
        return;
    };
    members.retain(|key, _| MCP_SERVER_KEYS.contains(&key.as_str()));
    for key in ["url", "server_url"] {
        if let Some(Value::String(url)) = members.get_mut(key) {
            *url = strip_url(url);
        }
    }
}

/// Removes the user, the password, the query and the fragment.
fn strip_url(text: &str) -> String {
    Url::parse(text).map_or_default(|url| url.origin().ascii_serialization() + url.path())
}
