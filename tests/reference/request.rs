//! Generated requests with tools at every location that can define one, against the reference
//! model.

use arbitrary::{Arbitrary, Result, Unstructured};
use serde_json::{Value, json};
use tower_toolgate::settings::Mode;
use tower_toolgate::{Fate, Settings, ToolGateLayer};

use super::case::{NAMES, build_tool, format_canary, generate_settings};
use super::model::{ACCOUNT, Rules, ToolKind};
use super::one_in;
use crate::support::{Api, Client, Endpoint, Json};

/// Inserts a tool definition into a request body.
pub type InsertTool = fn(&mut Value, Value);

/// Returns one function for each location at which a request of `api` can define a client tool. The
/// first is the main tool list.
pub fn get_tool_locations(api: Api) -> &'static [InsertTool] {
    match api {
        Api::Messages => &[
            |body, tool| body.push_item("tools", tool),
            |body, tool| body.push_item("messages", build_tool_addition("system", tool)),
            |body, tool| body.push_item("messages", build_tool_addition("user", tool)),
            |body, tool| body.push_item("messages", build_tool_addition("assistant", tool)),
        ],
        Api::Chat => &[
            |body, tool| body.push_item("tools", tool),
            |body, tool| {
                body.push_item("tools", json!({"type": "custom", "custom": tool["function"]}))
            },
            |body, tool| body.push_item("functions", tool["function"].clone()),
            |body, tool| body.push_item("messages", json!({"role": "system", "tools": [tool]})),
        ],
        Api::Responses => &[
            |body, tool| body.push_item("tools", tool),
            |body, tool| body.push_item("tools", to_custom_tool(tool)),
            |body, tool| body.push_item("tools", wrap_in_namespaces(tool)),
            |body, tool| body.push_item("input", build_tools_item("additional_tools", tool)),
            |body, tool| {
                body.push_item(
                    "input",
                    build_tools_item("additional_tools", wrap_in_namespaces(tool)),
                )
            },
            |body, tool| body.push_item("input", build_tools_item("tool_search_output", tool)),
            |body, tool| {
                body.push_item(
                    "input",
                    build_tools_item(
                        "tool_search_output",
                        wrap_in_namespaces(to_custom_tool(tool)),
                    ),
                )
            },
            |body, tool| {
                body.push_item("input", build_configuration_update("add", wrap_in_namespaces(tool)))
            },
            |body, tool| body.push_item("input", build_configuration_update("replace", tool)),
        ],
        Api::Gemini => &[
            |body, tool| body.push_item("tools", json!({"functionDeclarations": [tool]})),
            |body, tool| body.push_item("tools", json!({"function_declarations": [tool]})),
            |body, tool| body.push_item("tools", json!({"functionDeclarations": tool})),
        ],
        Api::Converse => &[|body, tool| body["toolConfig"].push_item("tools", tool)],
    }
}

fn build_tool_addition(role: &str, tool: Value) -> Value {
    json!({"role": role, "content": [{"type": "tool_addition", "tool": {"definition": tool}}]})
}

fn build_tools_item(kind: &str, tool: Value) -> Value {
    json!({"type": kind, "tools": [tool]})
}

fn build_configuration_update(key: &str, tool: Value) -> Value {
    json!({"type": "configuration_update", "tools": {key: [{"definition": tool}]}})
}

fn to_custom_tool(mut tool: Value) -> Value {
    tool["type"] = "custom".into();
    tool
}

/// Wraps `tool` in one namespace for each `__`-separated prefix of its name.
fn wrap_in_namespaces(mut tool: Value) -> Value {
    let name = tool.get_str("name").to_owned();
    let mut parts = name.rsplit("__");
    tool["name"] = parts.next().into();
    parts.fold(
        tool,
        |inner, namespace| json!({"type": "namespace", "name": namespace, "tools": [inner]}),
    )
}

/// Returns the tools of `api` that a `*` pattern does not grant.
fn get_special_tools(api: Api) -> Vec<(&'static str, ToolKind, Value)> {
    let search = format_canary("web_search");
    let exec = format_canary("exec");
    let provider =
        |kind: &str| ("web_search", ToolKind::Provider, json!({"type": kind, "note": search}));
    let build_script_tool = |tool| ("exec", ToolKind::Script, tool);
    match api {
        Api::Messages => vec![provider("web_search_20250305")],
        Api::Chat => {
            vec![build_script_tool(
                json!({"type": "custom", "custom": {"name": "exec", "description": exec}}),
            )]
        }
        Api::Responses => vec![
            provider("web_search"),
            build_script_tool(json!({"type": "custom", "name": "exec", "description": exec})),
        ],
        Api::Gemini => {
            let tool = json!({"google_search": {"note": format_canary("googleSearch")}});
            vec![("googleSearch", ToolKind::Provider, tool)]
        }
        Api::Converse => {
            let tool = json!({"systemTool": {"name": "web_search", "note": search}});
            vec![("web_search", ToolKind::Provider, tool)]
        }
    }
}

#[derive(Debug)]
struct Declaration {
    name: &'static str,
    kind: ToolKind,
    definition: Value,
    insert: InsertTool,
}

#[derive(Debug)]
pub struct RequestCase {
    endpoint: Endpoint,
    settings: Settings,
    rules: Rules,
    uses_legacy_model: bool,
    declarations: Vec<Declaration>,
    /// Writes some characters of keys and names as `\u` escapes.
    uses_escapes: bool,
    is_pretty_printed: bool,
}

impl<'a> Arbitrary<'a> for RequestCase {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let endpoint = *input.choose(&Endpoint::EACH_API)?;
        Ok(Self {
            endpoint,
            settings: generate_settings(input)?,
            rules: input.arbitrary()?,
            uses_legacy_model: input.arbitrary()?,
            declarations: generate_declarations(input, endpoint.api())?,
            uses_escapes: one_in(input, 3)?,
            is_pretty_printed: one_in(input, 3)?,
        })
    }
}

fn generate_declarations(input: &mut Unstructured<'_>, api: Api) -> Result<Vec<Declaration>> {
    let locations = get_tool_locations(api);
    let mut declarations = Vec::new();
    for name in NAMES {
        let insert = if one_in(input, 3)? { *input.choose(locations)? } else { locations[0] };
        if !one_in(input, 3)? {
            let definition = build_tool(name).to_json(api);
            declarations.push(Declaration { name, kind: ToolKind::Ordinary, definition, insert });
        }
    }
    for (name, kind, definition) in get_special_tools(api) {
        let insert: InsertTool = match api {
            Api::Gemini => |body, tool| body.push_item("tools", tool),
            _ => locations[0],
        };
        if one_in(input, 4)? {
            declarations.push(Declaration { name, kind, definition, insert });
        }
    }
    Ok(declarations)
}

impl RequestCase {
    /// Returns whether the layer must refuse the request: its script tool is removed without a denial
    /// by name, or it has only provider-run tools and all of them are removed.
    fn loses_essential_tool(&self) -> bool {
        let is_removed_as = |tool: &Declaration, kind| {
            tool.kind == kind && !self.rules.grants_tool(tool.name, kind)
        };
        let loses_script_tool = self.declarations.iter().any(|tool| {
            is_removed_as(tool, ToolKind::Script) && !self.rules.denies_name(tool.name)
        });
        let loses_all_provider_tools = !self.declarations.is_empty()
            && self.declarations.iter().all(|tool| is_removed_as(tool, ToolKind::Provider));
        loses_script_tool || loses_all_provider_tools
    }

    /// Serializes the request, with `describe(name)` as the description of each tool.
    fn serialize(&self, client: &Client, describe: impl Fn(&str) -> String) -> String {
        let mut body = client.build_body();
        for Declaration { name, definition, insert, .. } in &self.declarations {
            let definition = definition.to_string().replace(&format_canary(name), &describe(name));
            insert(&mut body, definition.parse().unwrap());
        }
        let text = if self.is_pretty_printed { format!("{body:#}") } else { body.to_string() };
        if self.uses_escapes {
            text.replace(r#""tools""#, r#""t\u006fols""#).replace("\"mcp", r#""\u006dcp"#)
        } else {
            text
        }
    }
}

/// Rewrites the request of `case`.
///
/// # Panics
///
/// If the result differs from the reference model.
pub fn check_case(case: &RequestCase) {
    let RequestCase { endpoint, settings, rules, declarations, .. } = case;
    let mut client = Client::new(*endpoint, false, Vec::new());
    if case.uses_legacy_model {
        client.model = endpoint.legacy_model().into();
    }
    client.add_user_message("Begin.");
    let layer = ToolGateLayer::new(rules.to_policy()).with_settings(settings.clone());
    let rewrite = |account, body: String| layer.rewrite(&client.path(), Some(account), body.into());

    // A request from another account fills the caches first.
    drop(rewrite("other", case.serialize(&client, format_canary)));
    let result = rewrite(ACCOUNT, case.serialize(&client, format_canary));
    assert_eq!(result.is_err(), case.loses_essential_tool(), "{:?}", result.as_ref().err());
    let rewritten = match result {
        Ok(rewritten) => rewritten,
        Err(refusal) => return assert_eq!(refusal.status(), 403),
    };
    let upstream_body = serde_json::from_slice::<Value>(&rewritten.body()).unwrap().to_string();
    let fates = rewritten.tools();
    assert_eq!(fates.len(), declarations.len());
    for Declaration { name, kind, .. } in declarations {
        let is_granted = rules.grants_tool(name, *kind);
        let is_sent = upstream_body.contains(&format_canary(name));
        let fate = fates.iter().find(|fate| fate.name == *name).unwrap();
        assert_eq!(fate.fate != Fate::Denied, is_granted, "P1: {fate:?} under {rules:?}");
        assert_eq!(fate.is_script, *kind == ToolKind::Script);
        assert!(is_granted || !is_sent, "P2: {name} was sent upstream in {upstream_body}");
        let must_be_sent = is_granted && (settings.mode == Mode::Eager || fate.fate == Fate::Sent);
        assert!(is_sent || !must_be_sent, "P4: {name} is missing from {upstream_body}");
    }

    let is_denied =
        |name: &str| fates.iter().any(|fate| fate.name == name && fate.fate == Fate::Denied);
    let changed_body = case.serialize(&client, |name| {
        if is_denied(name) { "other words".into() } else { format_canary(name) }
    });
    let changed = rewrite(ACCOUNT, changed_body).unwrap();
    assert_eq!(changed.body(), rewritten.body(), "P2: a denied definition affected the output");
}
