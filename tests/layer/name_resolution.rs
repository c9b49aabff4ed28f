//! Resolution of a call's name to a declaration, and the resulting output to the client and the
//! model.

use serde_json::{Value, json};
use tower_toolgate::Policy;
use tower_toolgate::access::ArgumentRule;

use crate::call_filtering::{build_function_call, build_tool_use};
use crate::harness::*;

/// Declares `tool` on Responses and replies with a call to `name` that has no namespace.
fn send_with_call(policy: Policy, tool: &Value, name: &str) -> RecordedExchange {
    let body = json!({"model": "gpt-5", "input": "Go.", "tools": [tool]});
    let call = build_function_call(name, r#"{"path":"/etc"}"#);
    send_with_replies(
        &build_eager_layer(policy),
        build_request(RESPONSES_PATH, body),
        &[&json!({"output": [call]}).to_string()],
    )
}

fn parse_response_body(exchange: &RecordedExchange) -> Value {
    serde_json::from_str(&exchange.body).unwrap()
}

#[test]
fn the_client_gets_a_call_as_it_declared_the_tool() {
    let tool = json!({"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]});
    for name in ["find", "crm__find"] {
        let call =
            &parse_response_body(&send_with_call(deny_secret_policy(), &tool, name))["output"][0];
        assert_eq!([&call["namespace"], &call["name"]], ["crm", "find"], "{name}");
    }
}

#[test]
fn a_call_is_never_renamed_to_a_provider_tool() {
    let tools = json!([{"type": "web_search_20250305", "name": "lookup"}]);
    let body = json!({"model": "claude-sonnet-4-5", "messages": [], "tools": tools});
    let reply = json!({"content": [build_tool_use("web_search", json!({}))]}).to_string();
    let layer = build_eager_layer(deny_secret_policy().allow(["*", "web_search"]));
    let exchange = send_with_replies(&layer, build_request(MESSAGES_PATH, body), &[&reply]);
    assert_eq!(parse_response_body(&exchange)["content"][0]["name"], "web_search");
}

#[test]
fn a_script_tool_called_as_a_function_still_needs_a_named_grant() {
    let tool = json!({"type": "custom", "name": "exec"});
    assert!(!send_with_call(deny_secret_policy(), &tool, "exec").body.contains("/etc"));
    assert!(
        send_with_call(deny_secret_policy().allow(["*", "exec"]), &tool, "exec")
            .body
            .contains("/etc")
    );
}

#[test]
fn the_result_states_whether_the_tool_or_the_arguments_were_denied() {
    let get_second_request = |policy, name: &str| {
        let exchange = send_with_call(policy, &json!({"type": "function", "name": "list"}), name);
        exchange.upstream_requests[1].1.clone()
    };
    let rule = ArgumentRule::under("list", "/path", "/srv").unwrap();
    assert!(
        get_second_request(deny_secret_policy().argument_rule(rule), "list")
            .contains("denies these arguments")
    );
    assert!(get_second_request(deny_secret_policy(), "secret").contains("denies this tool"));
}
