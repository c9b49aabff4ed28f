//! The name, the namespace and the arguments with which a call reaches the client.

use serde_json::json;
use tower_toolgate::Settings;
use tower_toolgate::settings::Search;

use crate::harness::*;

#[test]
fn the_namespace_of_a_tool_that_the_client_loaded_is_kept() {
    let tools = json!([{"type": "function", "name": "get_rate", "defer_loading": true}, {"type": "tool_search"}]);
    let call = json!({"type": "function_call", "call_id": "c", "name": "get_rate", "namespace": "get_rate", "arguments": "{}"});
    let reply = json!({"id": "r", "output": [call]}).to_string();
    let request = build_request(RESPONSES_PATH, json!({"input": "Hi.", "tools": tools}));
    assert_eq!(send_with_replies(&deny_secret_layer(), request, &[&reply]).body, reply);
}

#[cfg(feature = "inline")]
#[rstest::rstest]
#[case::parameters(json!({"name": "tool_1", "parameters": {"dry_run": true}}))]
#[case::sibling(json!({"name": "tool_1", "arguments": {}, "dry_run": true}))]
fn a_wrapper_with_another_member_gets_a_corrective_result(#[case] input: serde_json::Value) {
    let build_reply = |name, input| {
        json!({"content": [{"type": "tool_use", "id": name, "name": name, "input": input}]})
            .to_string()
    };
    let replies = [
        build_reply("ToolSearch", json!({"query": "select:tool_1"})),
        build_reply("ToolCall", input),
    ];
    let layer = tower_toolgate::ToolGateLayer::new(deny_secret_policy());
    let tools: Vec<_> = (0..12).map(|index| json!({"name": format!("tool_{index}")})).collect();
    let exchange = send_with_replies(
        &layer,
        build_request(MESSAGES_PATH, json!({"messages": [], "tools": tools})),
        &[&replies[0], &replies[1]],
    );
    assert!(!exchange.body.contains("tool_1"), "{exchange:?}");
    assert!(exchange.upstream_requests[2].1.contains("inside `arguments`"), "{exchange:?}");
}

#[test]
fn the_namespace_of_a_core_tool_is_kept_while_other_tools_are_deferred() {
    let settings = Settings { search: Search::Gateway, ..Settings::default() };
    let names = (0..12).map(|index| format!("tool_{index}")).chain(["Read".into()]);
    let tools: Vec<_> = names.map(|name| json!({"type": "function", "name": name})).collect();
    let call = json!({"type": "function_call", "call_id": "c", "name": "Read", "namespace": "Read", "arguments": "{}"});
    let reply = json!({"id": "r", "output": [call]}).to_string();
    let request = build_request(RESPONSES_PATH, json!({"input": "Hi.", "tools": tools}));
    let layer = tower_toolgate::ToolGateLayer::new(deny_secret_policy()).with_settings(settings);
    let exchange = send_with_replies(&layer, request, &[&reply]);
    assert!(exchange.upstream_body().contains("ToolSearch"));
    assert_eq!(exchange.parse_body()["output"][0]["namespace"], "Read");
}
