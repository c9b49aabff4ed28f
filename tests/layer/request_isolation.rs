//! State that is cached or journaled by one request grants nothing to a later request.

use serde_json::{Value, json};
use tower_toolgate::ToolGateLayer;

use crate::harness::*;

fn build_function(name: &str) -> Value {
    json!({"type": "function", "name": name, "description": format!("<{name}> {}", "word ".repeat(50))})
}

#[test]
fn a_history_cached_for_one_api_is_filtered_again_on_another() {
    let tools = json!({"type": "additional_tools", "role": "developer", "tools": [build_function("secret")]});
    let user = json!({"role": "user", "content": "Begin."});
    let history = json!([tools, user, user]);
    let layer = deny_secret_layer();
    post_json(&layer, "/v1/messages/count_tokens", json!({"messages": history}));
    let exchange = post_json(&layer, RESPONSES_PATH, json!({"input": history}));
    assert!(!exchange.upstream_body().contains("secret"), "{exchange:?}");
}

#[test]
fn a_change_anywhere_in_a_long_history_is_detected() {
    let layer = deny_secret_layer();
    for (index, name) in
        [0, 30, 300].into_iter().flat_map(|index| [(index, "public"), (index, "secret")])
    {
        let user = json!({"role": "user", "content": "word ".repeat(200)});
        let mut history = vec![user; index + 20];
        history.insert(
            index,
            json!({"type": "additional_tools", "tools": [build_function("first"), build_function(name)]}),
        );
        let exchange = post_json(&layer, RESPONSES_PATH, json!({"input": history}));
        assert_eq!(exchange.upstream_body().contains(name), name == "public");
    }
}

#[test]
fn hidden_rounds_of_one_api_are_not_restored_on_another() {
    let layer = deny_secret_layer();
    let user = json!({"role": "user", "content": "Begin."});
    let build_reply = |message| json!({"choices": [{"message": message}]}).to_string();
    let call =
        json!({"id": "c1", "type": "function", "function": {"name": "secret", "arguments": "{}"}});
    let assistant_message = json!({"role": "assistant", "content": "Which?"});
    let replies = [
        build_reply(json!({"role": "assistant", "tool_calls": [call]})),
        build_reply(assistant_message.clone()),
    ];
    send_with_replies(
        &layer,
        build_request(CHAT_PATH, json!({"messages": [user]})),
        &[&replies[0], &replies[1]],
    );

    let history = json!([user, assistant_message, user]);
    assert!(
        post_json(&layer, CHAT_PATH, json!({"messages": history})).upstream_body().contains("c1")
    );
    for (path, key) in [(RESPONSES_PATH, "input"), (MESSAGES_PATH, "messages")] {
        assert_eq!(post_json(&layer, path, json!({key: history})).upstream_json()[key], history);
    }
}

#[test]
fn revoked_client_search_results_are_removed_from_a_restored_turn() {
    let layer = ToolGateLayer::new(deny_secret_policy());
    let user = json!({"role": "user", "content": "Begin."});
    let mut pay = build_function("pay");
    pay["defer_loading"] = true.into();
    let body =
        |input| json!({"tools": [{"type": "tool_search"}, pay], "store": false, "input": input});
    let search_output =
        json!({"type": "tool_search_output", "execution": "server", "tools": [pay]});
    let denied =
        json!({"type": "function_call", "call_id": "c1", "name": "secret", "arguments": "{}"});
    let assistant_message = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "No."}]});
    let replies =
        [json!({"output": [search_output, denied]}), json!({"output": [assistant_message]})]
            .map(|reply| reply.to_string());
    send_with_replies(
        &layer,
        build_request(RESPONSES_PATH, body(json!([user]))),
        &[&replies[0], &replies[1]],
    );

    layer.handle().set_policy(deny_secret_policy().deny(["pay"]));
    let exchange = post_json(
        &layer,
        RESPONSES_PATH,
        body(json!([user, search_output, assistant_message, user])),
    );
    assert!(
        exchange.upstream_body().contains("c1") && !exchange.upstream_body().contains("<pay>"),
        "{exchange:?}"
    );
}

#[test]
fn a_call_without_a_name_is_accepted_in_history_and_refused_in_a_reply() {
    let call = json!({"id": "c1", "name": "secret", "function": {"name": "", "arguments": "{}"}});
    let assistant_message = json!({"role": "assistant", "tool_calls": [call]});
    let reply = json!({"choices": [{"message": assistant_message}]}).to_string();
    let exchange = send_with_replies(
        &deny_secret_layer(),
        build_request(CHAT_PATH, json!({"messages": [assistant_message]})),
        &[&reply],
    );
    assert_eq!((exchange.upstream_requests.len(), exchange.status), (1, 502), "{exchange:?}");
}
