//! Rounds that providers reject if they are sent back as they were received. Each test shows that
//! the simulator rejects the naive form, and accepts the gateway's.

use rstest::rstest;
use serde_json::{Value, json};
use tower::Layer;
use tower_toolgate::{Policy, ToolGateLayer};

use crate::harness::*;
use crate::reference::block_on;
use crate::support::client::Transport;
use crate::support::provider::issue_fallback_credit_token;
use crate::support::{Json, ProviderResponse, Simulator};

#[track_caller]
fn assert_rejected(path: &str, body: &Value, expected_message: &str) {
    let simulator = Simulator::new();
    simulator.handle(path, &Default::default(), body.to_string().into());
    let rejections = simulator.rejections();
    assert!(rejections.concat().contains(expected_message), "{rejections:?}");
}

/// Sends `body` through `layer`, and returns the number of upstream requests, all of which the
/// simulator must accept. `first_reply` replaces the simulator's own.
#[track_caller]
fn count_accepted_requests(
    layer: &ToolGateLayer,
    path: &str,
    body: &Value,
    first_reply: Option<Value>,
) -> usize {
    let simulator = Simulator::new();
    simulator.set_response_hook(move |request, response| {
        if let (0, Some(reply)) = (request.index, &first_reply) {
            *response = ProviderResponse::json(reply);
        }
    });
    let response = block_on(layer.layer(simulator.clone()).round_trip(build_request(path, body)));
    assert_eq!(simulator.rejections(), [""; 0]);
    assert_eq!(response.unwrap().status(), 200);
    simulator.requests().len()
}

fn build_messages_body() -> Value {
    json!({"model": "claude-sonnet-4-6", "max_tokens": 64,
        "messages": [{"role": "user", "content": "Begin."}]})
}

#[rstest]
#[case::blank_text(
    json!([{"type": "text", "text": "\n\n"}, build_tool_use("secret")]), "only whitespace", 2,
)]
#[case::toolset_member(
    json!([{"type": "tool_use", "id": "toolu_secret", "name": "secret", "toolset_name": "browser", "input": {}}]),
    "toolset_name",
    2,
)]
#[case::pending_code_execution(
    json!([{"type": "server_tool_use", "id": "srv_1", "name": "code_execution", "input": {}}, build_tool_use("secret")]),
    "container_id is required",
    2,
)]
#[case::call_before_a_fallback(
    json!([build_tool_use("secret"), {"type": "fallback"}, {"type": "text", "text": "a"}]),
    "cannot precede",
    1,
)]
#[case::token_for_one_body(json!([build_tool_use("secret")]), "fallback_credit_token", 2)]
fn messages_round_is_sent_in_the_form_that_claude_accepts(
    #[case] content: Value,
    #[case] expected_message: &str,
    #[case] expected_request_count: usize,
) {
    let mut body = build_messages_body();
    body["fallback_credit_token"] = issue_fallback_credit_token(&body["messages"]).into();
    let reply = json!({"content": content, "container": {"id": "container_1"}});
    let request_count =
        count_accepted_requests(&deny_secret_layer(), MESSAGES_PATH, &body, Some(reply));
    assert_eq!(request_count, expected_request_count);

    let result = json!({"type": "tool_result", "tool_use_id": "toolu_secret", "content": "No."});
    body.push_item("messages", json!({"role": "assistant", "content": content}));
    body.push_item("messages", json!({"role": "user", "content": [result]}));
    assert_rejected(MESSAGES_PATH, &body, expected_message);
}

#[test]
fn messages_url_source_cannot_name_a_removed_tool() {
    let filter = json!({"type": "only", "tools": [{"name": "secret"}]});
    let mut body = build_messages_body();
    body["tools"] = json!([{"type": "web_fetch_20260209", "name": "web_fetch",
        "url_sources": {"client_tool_results": filter}}]);
    assert_rejected(MESSAGES_PATH, &body, "must name a tool");

    body.push_item("tools", json!({"name": "secret", "input_schema": {"type": "object"}}));
    let layer = build_eager_layer(deny_secret_policy().allow(["*", "web_fetch"]));
    assert_eq!(count_accepted_requests(&layer, MESSAGES_PATH, &body, None), 1);
}

#[test]
fn responses_round_cannot_leave_an_approval_request_unanswered() {
    let approval_request = json!({"type": "mcp_approval_request", "id": "mcpr_1"});
    let call =
        json!({"type": "function_call", "call_id": "1", "name": "secret", "arguments": "{}"});
    let reply = json!({"id": "resp_1", "output": [approval_request, call]});
    let mut body = json!({"model": "gpt-5.5", "input": [{"role": "user", "content": "Begin."}]});
    assert_eq!(
        count_accepted_requests(&deny_secret_layer(), RESPONSES_PATH, &body, Some(reply)),
        1
    );

    body.push_item("input", approval_request);
    assert_rejected(RESPONSES_PATH, &body, "do not have an approval");
}

#[test]
fn chat_signed_reasoning_is_accepted_only_merged() {
    let mut body = json!({"model": "openrouter/anthropic/claude-sonnet-4.6", "stream": true,
        "messages": [{"role": "user", "content": "sim: call_unloaded secret"}]});
    assert_eq!(count_accepted_requests(&deny_secret_layer(), CHAT_PATH, &body, None), 2);

    let response = Simulator::new().handle(CHAT_PATH, &Default::default(), body.to_string().into());
    let events = decode_events(str::from_utf8(&response.body()).unwrap());
    let fragments: Vec<_> = (events.iter())
        .flat_map(|event| event["choices"][0]["delta"].get_array("reasoning_details"))
        .collect();
    let message = json!({"role": "assistant", "content": "a", "reasoning_details": fragments});
    body.push_item("messages", message);
    assert_rejected(CHAT_PATH, &body, "Invalid `signature`");
}

#[test]
fn chat_listing_fits_azures_description_limit() {
    let build_tool = |index| json!({"type": "function", "function": {"name": format!("mcp__tracker__operation_{index}")}});
    let mut body = json!({"model": "azure/gpt-4.1", "tools": Value::from_iter((0..120).map(build_tool)),
        "messages": [{"role": "user", "content": "Begin."}]});
    let layer = ToolGateLayer::new(Policy::allow_all());
    assert_eq!(count_accepted_requests(&layer, CHAT_PATH, &body, None), 1);

    body["tools"][0]["function"]["description"] = "a".repeat(1025).into();
    assert_rejected(CHAT_PATH, &body, "string too long");
}
