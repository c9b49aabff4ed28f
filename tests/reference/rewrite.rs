//! Checks the layer on arbitrary bytes as a request body.

use bytes::Bytes;
use serde_json::Value;
use tower_toolgate::settings::Mode;
use tower_toolgate::{Policy, Settings, ToolGateLayer};

use super::case::generate_settings;
use super::split_options;
use crate::support::{Api, Endpoint, INJECTED_TOOL_NAMES, Json};

/// The first line of `input` selects the API and the settings. The remainder is the request body.
pub fn check_input(input: &[u8]) {
    let (mut options, body) = split_options(input);
    let body = Bytes::copy_from_slice(body);
    let endpoint = *options.choose(&Endpoint::EACH_API).unwrap();
    let path = endpoint.path(endpoint.newest_model(), false);
    let layer = ToolGateLayer::new(Policy::allow_all().allow(["ok*", "Read", "web_search"]));
    let layer = layer.with_settings(generate_settings(&mut options).unwrap());
    let rewrite = || Ok(layer.rewrite(&path, None, body.clone())?.body());

    let first: Result<_, tower_toolgate::Refusal> = rewrite();
    assert_eq!(rewrite(), first, "P7: a warm cache changed the result");
    match first {
        Err(refusal) => assert!(refusal.status().is_client_error(), "{refusal}"),
        Ok(upstream_body) => {
            serde_json::from_slice::<serde::de::IgnoredAny>(&upstream_body)
                .expect("the result is not JSON");
            // `Value` cannot hold lone surrogates, huge numbers or deep nesting.
            let upstream_body = serde_json::from_slice(&upstream_body).unwrap_or_default();
            for name in extract_tool_names(endpoint.api(), &upstream_body) {
                let mut injected_names =
                    INJECTED_TOOL_NAMES.into_iter().chain(["DeferredTool", "NoTool"]);
                let is_granted = name.starts_with("ok") || ["Read", "web_search"].contains(&&*name);
                assert!(
                    is_granted || injected_names.any(|injected| name.contains(injected)),
                    "P2: {name} in {upstream_body}"
                );
            }
        }
    }

    let eager = Settings { mode: Mode::Eager, ..Settings::default() };
    layer.handle().set(eager, Policy::allow_all());
    if let Ok(upstream_body) = rewrite() {
        // The layer removes only duplicate tools and references to undeclared tools.
        let parsed: Value = serde_json::from_slice(&body).unwrap_or_default();
        let forwarded_names = extract_tool_names(
            endpoint.api(),
            &serde_json::from_slice(&upstream_body).unwrap_or_default(),
        );
        for name in extract_tool_names(endpoint.api(), &parsed) {
            assert!(forwarded_names.contains(&name), "P4: {name} is lost under allow-all");
        }
    }
}

/// Returns the names of the client-run tools that a provider would parse from `body`.
fn extract_tool_names(api: Api, body: &Value) -> Vec<String> {
    let mut entries: Vec<&Value> = Vec::new();
    let iter_array = |key| body.get_array(key).iter();
    match api {
        Api::Messages => {
            let blocks = iter_array("messages").flat_map(|message| message.get_array("content"));
            let added = blocks.filter(|block| block.get_type() == "tool_addition");
            entries
                .extend(iter_array("tools").chain(added.map(|block| &block["tool"]["definition"])));
        }
        Api::Chat => {
            let message_tools =
                iter_array("messages").flat_map(|message| message.get_array("tools"));
            let inner = iter_array("tools")
                .chain(message_tools)
                .flat_map(|tool| [&tool["function"], &tool["custom"]]);
            entries.extend(inner.chain(iter_array("functions")));
        }
        Api::Responses => {
            entries.extend(iter_array("tools"));
            for item in iter_array("input") {
                let changes =
                    ["add", "replace"].into_iter().flat_map(|key| item["tools"].get_array(key));
                match item.get_type() {
                    "additional_tools" | "tool_search_output" => {
                        entries.extend(item.get_array("tools"))
                    }
                    "configuration_update" => {
                        entries.extend(changes.map(|change| &change["definition"]))
                    }
                    _ => {}
                }
            }
        }
        Api::Gemini => {
            for key in ["functionDeclarations", "function_declarations"] {
                entries.extend(iter_array("tools").flat_map(|entry| entry.get_array(key)));
            }
        }
        Api::Converse => {
            entries
                .extend(body["toolConfig"].get_array("tools").iter().map(|tool| &tool["toolSpec"]));
        }
    }
    entries.into_iter().flat_map(get_entry_names).collect()
}

fn get_entry_names(entry: &Value) -> Vec<String> {
    let name = entry.get_str("name");
    let folds_to_type = |key: &String| key.replace('_', "").eq_ignore_ascii_case("type");
    let untyped = entry.as_object().is_some_and(|members| !members.keys().any(folds_to_type));
    match entry.get_type() {
        // Namespaces that the layer generates contain tools under their full names.
        "namespace" => (entry.get_array("tools").iter().flat_map(get_entry_names))
            .map(|inner| if inner.starts_with("ok") { inner } else { format!("{name}__{inner}") })
            .collect(),
        kind if !name.is_empty() && (untyped || ["function", "custom"].contains(&kind)) => {
            vec![name.into()]
        }
        _ => Vec::new(),
    }
}
