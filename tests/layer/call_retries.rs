//! Granted calls that get a corrective result because the tool was not loaded or was called
//! incorrectly.
#![cfg(feature = "inline")]

use serde_json::{Value, json};
use tower_toolgate::settings::{Delivery, Mode};
use tower_toolgate::{Policy, Settings, ToolGateLayer};

use crate::harness::*;

const VALID_ARGUMENTS: &str = r#"{"id":"7"}"#;

/// `Read` and `Edit` are core tools, and `Edit` is strict. Each tool requires an `id`.
fn build_body() -> Value {
    let build_tool = |name: &str| {
        let schema = json!({"type": "object", "required": ["id"]});
        let function = json!({"name": name, "strict": name == "Edit", "parameters": schema});
        json!({"type": "function", "function": function})
    };
    let numbered = (0..40).map(|index| build_tool(&format!("lookup{index}")));
    let tools: Vec<_> = ["Read", "Edit"].map(build_tool).into_iter().chain(numbered).collect();
    json!({"model": "gpt-4.1", "messages": [{"role": "user", "content": "Go."}], "tools": tools})
}

fn wrap_arguments(name: &str, arguments: &str) -> String {
    format!(r#"{{"name":"{name}","arguments":{arguments}}}"#)
}

/// Runs one round for each of `calls`. Returns the layer's tool result for the last call, or `None`
/// if that call was released.
fn get_corrective_result(mode: Mode, body: &Value, calls: &[(&str, &str)]) -> Option<String> {
    let settings = Settings { mode, delivery: Delivery::Inline, ..Settings::default() };
    let layer = ToolGateLayer::new(Policy::allow_all()).with_settings(settings);
    let build_reply = |(index, (name, arguments)): (usize, &(&str, &str))| {
        let function = json!({"name": name, "arguments": arguments});
        let call = json!({"id": format!("call_{index}"), "type": "function", "function": function});
        let message = json!({"role": "assistant", "tool_calls": [call]});
        json!({"choices": [{"message": message, "finish_reason": "tool_calls"}]}).to_string()
    };
    let replies: Vec<_> = calls.iter().enumerate().map(build_reply).collect();
    let replies: Vec<_> = replies.iter().map(String::as_str).collect();
    let exchange = send_with_replies(&layer, build_request(CHAT_PATH, body), &replies);
    let is_released = exchange.body.contains(&format!("call_{}", calls.len() - 1));
    assert_eq!(
        exchange.upstream_requests.len(),
        calls.len() + usize::from(!is_released),
        "{}",
        exchange.body
    );
    let upstream_body: Value =
        serde_json::from_str(&exchange.upstream_requests.get(calls.len())?.1).unwrap();
    Some(upstream_body["messages"].as_array().unwrap().last().unwrap()["content"].to_string())
}

#[track_caller]
fn assert_result_contains(result: Option<String>, expected: &str) {
    assert!(result.as_ref().is_some_and(|result| result.contains(expected)), "{result:?}");
}

#[test]
fn a_call_to_an_unloaded_tool_gets_a_corrective_result() {
    let unloaded_call = [("lookup1", VALID_ARGUMENTS)];
    assert_result_contains(
        get_corrective_result(Mode::Deferred, &build_body(), &unloaded_call),
        "you had not seen its definition",
    );
    #[cfg(feature = "code-mode")]
    assert_result_contains(
        get_corrective_result(Mode::Code, &build_body(), &unloaded_call),
        "call it from ToolScript",
    );
    assert_eq!(
        get_corrective_result(Mode::Deferred, &build_body(), &[unloaded_call[0], unloaded_call[0]]),
        None
    );
}

#[test]
fn arguments_are_validated_only_if_the_provider_had_no_schema() {
    let run_calls = |calls: &[_]| get_corrective_result(Mode::Deferred, &build_body(), calls);
    let load = ("ToolSearch", r#"{"query":"select:lookup1"}"#);
    let invalid_call = wrap_arguments("Read", "{}");
    let valid_call = wrap_arguments("Read", VALID_ARGUMENTS);
    assert_result_contains(run_calls(&[load, ("lookup1", "{}")]), "do not fit its schema");
    assert_result_contains(run_calls(&[("ToolCall", &invalid_call)]), "do not fit its schema");
    assert_eq!(run_calls(&[("ToolCall", &valid_call)]), None);
    assert_eq!(run_calls(&[("Read", "{}")]), None);
}

#[test]
fn a_strict_tool_is_not_called_through_the_wrapper() {
    let call = wrap_arguments("Edit", VALID_ARGUMENTS);
    assert_result_contains(
        get_corrective_result(Mode::Deferred, &build_body(), &[("ToolCall", &call)]),
        "call it directly",
    );
    assert_eq!(
        get_corrective_result(Mode::Deferred, &build_body(), &[("Edit", VALID_ARGUMENTS)]),
        None
    );
}

#[test]
fn client_tool_choice_applies_to_deferred_and_wrapped_calls() {
    let mut body = build_body();
    let allowed_tools =
        ["lookup2", "lookup3"].map(|name| json!({"type": "function", "function": {"name": name}}));
    body["tool_choice"] =
        json!({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": allowed_tools}});
    let call = wrap_arguments("Read", VALID_ARGUMENTS);
    assert_result_contains(
        get_corrective_result(Mode::Deferred, &body, &[("lookup1", VALID_ARGUMENTS)]),
        "not available now",
    );
    assert_result_contains(
        get_corrective_result(Mode::Deferred, &body, &[("ToolCall", &call)]),
        "not available now",
    );
}

#[test]
fn an_undeclared_name_is_released_only_if_a_tool_of_unknown_type_is_declared() {
    let mut body = build_body();
    let call = wrap_arguments("other", VALID_ARGUMENTS);
    assert_result_contains(
        get_corrective_result(Mode::Deferred, &body, &[("other", VALID_ARGUMENTS)]),
        "no tool named `other`",
    );
    body["tools"].as_array_mut().unwrap().push(json!({"type": "next_years_tool"}));
    assert_eq!(get_corrective_result(Mode::Deferred, &body, &[("other", VALID_ARGUMENTS)]), None);
    assert_result_contains(
        get_corrective_result(Mode::Deferred, &body, &[("ToolCall", &call)]),
        "no tool named `other`",
    );
}
