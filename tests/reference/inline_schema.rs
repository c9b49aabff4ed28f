//! Checks the definition that a search result gives for a tool with an arbitrary schema.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tower::Layer;
use tower_toolgate::settings::Delivery;
use tower_toolgate::{Body, Policy, Settings, ToolGateLayer};

use super::block_on;
use crate::support::client::Transport;

const MAX_SAFE_INTEGER: i64 = (1 << 53) - 1;
const DEFINITION_PREFIX: &str = r#"{"name":"target","parameters":"#;

/// `input` is a JSON object. The inline definition must be valid JSON, and must equal `input`
/// except for keywords that neither constrain nor describe a value.
pub fn check_input(input: &[u8]) {
    let Ok(schema) = serde_json::from_slice::<&RawValue>(input) else {
        return;
    };
    let schema = schema.get();
    let Some(result) = schema.starts_with('{').then(|| search_for_tool(schema)).flatten() else {
        return;
    };
    let inline_schema = result
        .split('\n')
        .find_map(|line| line.strip_prefix(DEFINITION_PREFIX)?.strip_suffix('}'))
        .unwrap_or_else(|| panic!("no definition in {result}"));
    assert!(serde_json::from_str::<&RawValue>(inline_schema).is_ok(), "invalid: {inline_schema}");

    // `Value` cannot represent every number, and keeps only the last of duplicate keys.
    let Ok(original) = schema.parse::<Value>() else {
        return;
    };
    let count_colons = |text: &str| text.matches(':').count();
    if schema.contains("\\u") || count_colons(schema) != count_colons(&original.to_string()) {
        return;
    }
    let actual: Value = inline_schema.parse().unwrap();
    assert_equivalent_schema(&original, &actual);
    assert!(actual.get("$schema").is_none() || schema.contains("draft-04"), "{actual}");
}

/// Returns the search result that defines a tool with `schema`, or `None` if the layer refuses the
/// request.
fn search_for_tool(schema: &str) -> Option<String> {
    let settings = Settings {
        delivery: Delivery::Inline,
        on_demand: vec!["target".into()],
        ..Settings::default()
    };
    let layer = ToolGateLayer::new(Policy::allow_all()).with_settings(settings);
    let requests = Arc::new(Mutex::new(Vec::new()));
    let received = Arc::clone(&requests);
    let upstream = tower::service_fn(move |request: Request<Body>| {
        let received = Arc::clone(&received);
        async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let mut received = received.lock().unwrap();
            let search = json!({"type": "tool_use", "id": "1", "name": "ToolSearch",
                "input": {"query": "select:target"}});
            let content = if received.is_empty() { json!([search]) } else { json!([]) };
            received.push(body);
            let reply = Full::new(Bytes::from(json!({"content": content}).to_string()));
            let response = Response::builder().header("content-type", "application/json");
            Ok::<_, Infallible>(response.body(reply).unwrap())
        }
    });
    let body =
        format!(r#"{{"messages":[],"tools":[{{"name":"target","input_schema":{schema}}}]}}"#);
    let request = Request::post("/v1/messages").body(body.into()).unwrap();
    let response = block_on(layer.layer(upstream).round_trip(request)).unwrap();
    let requests = requests.lock().unwrap();
    if requests.is_empty() && response.status().is_client_error() {
        return None;
    }
    let second_request: Value = serde_json::from_slice(&requests[1]).unwrap();
    Some(second_request["messages"][1]["content"][0]["content"].as_str().unwrap().to_owned())
}

fn assert_equivalent_schema(original: &Value, actual: &Value) {
    match (original, actual) {
        (Value::Array(original), Value::Array(actual)) if original.len() == actual.len() => {
            for (original, actual) in original.iter().zip(actual) {
                assert_equivalent_schema(original, actual);
            }
        }
        (Value::Object(original), Value::Object(actual)) => {
            assert!(actual.keys().all(|keyword| original.contains_key(keyword)), "{actual:?}");
            for (keyword, operand) in original {
                match actual.get(keyword) {
                    Some(actual) => assert_equivalent_operand(keyword, operand, actual),
                    None => assert!(is_removable(keyword, operand), "lost {keyword}: {operand}"),
                }
            }
        }
        _ => assert_eq!(original, actual),
    }
}

fn assert_equivalent_operand(keyword: &str, original: &Value, actual: &Value) {
    match (keyword, original, actual) {
        (
            "properties" | "$defs" | "definitions",
            Value::Object(original),
            Value::Object(actual),
        ) => {
            assert!(original.keys().eq(actual.keys()), "names changed: {actual:?}");
            for (original, actual) in original.values().zip(actual.values()) {
                assert_equivalent_schema(original, actual);
            }
        }
        ("items" | "prefixItems" | "additionalProperties" | "allOf" | "anyOf" | "oneOf", ..) => {
            assert_equivalent_schema(original, actual);
        }
        _ => assert_eq!(original, actual, "{keyword} changed"),
    }
}

fn is_removable(keyword: &str, operand: &Value) -> bool {
    match keyword {
        "$schema" | "title" | "description" => true,
        "required" => *operand == json!([]),
        "minimum" => *operand == -MAX_SAFE_INTEGER,
        "maximum" => *operand == MAX_SAFE_INTEGER,
        _ => false,
    }
}
