//! Requests and replies that do not have the format of their route's API, and vendor extensions.

use rstest::rstest;
use serde_json::{Value, json};
use tower_toolgate::Policy;

use crate::harness::*;

const PROFILE_PATH: &str =
    "/model/arn%3Aaws%3Abedrock%3Ar%3A0%3Aapplication-inference-profile%2Fp/invoke";

fn build_chat_tools() -> Value {
    json!([{"type": "function", "function": {"name": "a"}}, {"type": "function", "function": {"name": "secret"}}])
}

#[rstest]
#[case::envelope(CHAT_PATH, json!({"request": {"messages": [], "tools": build_chat_tools()}}))]
#[case::responses_on_chat(CHAT_PATH, json!({"input": [], "tools": [{"type": "function", "name": "secret"}]}))]
#[case::chat_on_messages(MESSAGES_PATH, json!({"messages": [], "tools": build_chat_tools()}))]
#[case::chat_on_gemini(GEMINI_PATH, json!({"messages": [], "tools": build_chat_tools()}))]
#[case::gemini_on_responses(RESPONSES_PATH, json!({"contents": []}))]
#[case::converse_on_messages(MESSAGES_PATH, json!({"messages": [], "toolConfig": {"tools": []}}))]
#[case::chat_on_a_profile(PROFILE_PATH, json!({"messages": [], "tools": build_chat_tools()}))]
fn foreign_request_is_refused_under_a_policy_and_passes_without(
    #[case] path: &str,
    #[case] body: Value,
) {
    let refused = post_with_replies(path, body.clone(), &[]);
    assert!(matches!(refused.status, 400 | 403), "{refused:?}");
    assert!(refused.upstream_requests.is_empty());

    let reply = r#"{"result":{"toolUse":{"name":"secret"}}}"#;
    let passed = send_with_replies(
        &build_eager_layer(Policy::allow_all()),
        build_request(path, &body),
        &[reply],
    );
    assert_eq!(passed.upstream_json(), body);
    assert_eq!(passed.body, reply);
}

#[test]
fn embedding_through_an_inference_profile_passes() {
    let reply = r#"{"embedding":[0.5]}"#;
    assert_eq!(post_with_replies(PROFILE_PATH, json!({"inputText": "a"}), &[reply]).body, reply);
}

#[rstest]
fn foreign_reply_never_reaches_the_client_under_a_policy(
    #[values(MESSAGES_PATH, CHAT_PATH, RESPONSES_PATH, GEMINI_PATH, CONVERSE_PATH)] path: &str,
    #[values(
        json!({"id": "1", "response": {"candidates": [{"content": {"parts": [{"functionCall": {"name": "secret"}}]}}]}}),
        json!({"id": "1", "contentBlockStart": {"start": {"toolUse": {"name": "secret"}}}}),
        json!({"id": "1", "generation": "secret"})
    )]
    reply: Value,
) {
    for reply in [reply.to_string(), encode_events([reply])] {
        let exchange = post_with_replies(path, json!({}), &[&reply]);
        assert!(!exchange.body.contains("secret"), "{exchange:?}");
        assert!(exchange.body.contains("cannot be used"), "{exchange:?}");

        let layer = build_eager_layer(Policy::allow_all());
        assert_eq!(send_with_replies(&layer, build_request(path, "{}"), &[&reply]).body, reply);
    }
}

#[rstest]
#[case::messages(MESSAGES_PATH, build_messages_stream(&[], json!({})))]
#[case::chat(CHAT_PATH, build_chat_stream(&[json!({"content": "a"})], Some("stop")))]
#[case::responses(RESPONSES_PATH, encode_events(["response.created", "response.completed"].map(|name| json!({"type": name, "response": {}}))))]
#[case::gemini(GEMINI_PATH, encode_events([json!({"candidates": [{}]}), json!({"candidates": [{"finishReason": "STOP"}]})]))]
fn unknown_event_passes_unless_it_contains_a_call(#[case] path: &str, #[case] stream: String) {
    let (first_event, other_events) = stream.split_at(stream.find("\n\n").unwrap() + 2);
    let notice = encode_events([json!({"type": "notice", "text": "\"toolUse\":{"})]);
    let with_notice = [first_event, &notice, other_events].concat();
    assert_eq!(post_with_replies(path, json!({}), &[&with_notice]).body, with_notice);
    let leading = post_with_replies(path, json!({}), &[&(notice + &stream)]);
    assert_eq!(decode_events(&leading.body)[0]["type"], "notice");
    assert!(!leading.body.contains("cannot be used"), "{leading:?}");

    let call = encode_events([json!({"type": "notice", "block": build_tool_use("secret")})]);
    let exchange =
        post_with_replies(path, json!({}), &[&[first_event, &call, other_events].concat()]);
    assert!(!exchange.body.contains("secret"), "{exchange:?}");
    assert!(exchange.body.contains("cannot be used"), "{exchange:?}");
}

#[rstest]
#[case(RESPONSES_PATH, "agent_reference", json!({"name": "a"}))]
#[case(CHAT_PATH, "data_sources", json!([{"type": "index"}]))]
#[case(CHAT_PATH, "compound_custom", json!({"tools": {"enabled_tools": ["a"]}}))]
#[case(MESSAGES_PATH, "connectors", json!(["a"]))]
#[case(GEMINI_PATH, "agentConfig", json!({"name": "a"}))]
fn extension_that_adds_tools_needs_a_grant(
    #[case] path: &str,
    #[case] key: &str,
    #[case] value: Value,
) {
    let body = json!({key: value});
    post_with_replies(path, body.clone(), &[]).assert_refused(403, key);
    let layer = build_eager_layer(deny_secret_policy().allow(["*", key]));
    assert_eq!(post_json(&layer, path, &body).upstream_json(), body);
}

#[test]
fn search_extension_is_web_search_and_other_extensions_pass() {
    let layer = build_eager_layer(Policy::allow_all().deny(["web_search"]));
    for body in [json!({"enable_search": true}), json!({"search_parameters": {"mode": "auto"}})] {
        post_json(&layer, CHAT_PATH, body).assert_refused(403, "web_search");
    }
    let body = json!({
        "enable_search": false, "search_parameters": {"mode": "off"}, "tool_stream": true,
        "use_beam_search": true, "metadata": {"tools": "a"}, "user_agent": "a",
        "response_format": {"json_schema": {"properties": {"tools": {}}}},
    });
    assert_eq!(post_json(&layer, CHAT_PATH, &body).upstream_json(), body);
    let body = json!({"resumption": {"type": "disabled"}});
    assert_eq!(post_json(&layer, MESSAGES_PATH, &body).upstream_json(), body);
}

#[test]
fn reference_cannot_enable_a_denied_mcp_method() {
    let layer = build_eager_layer(deny_secret_policy().allow(["*", "https://mcp.example"]));
    let server = json!({"type": "mcp", "server_label": "s", "server_url": "https://mcp.example", "allowed_tools": ["read"]});
    let [read, secret] =
        ["read", "secret"].map(|name| json!({"type": "mcp", "server_label": "s", "name": name}));
    let changes = json!({"add": [{"reference": read}, {"reference": secret}], "remove": [secret]});
    let body =
        json!({"tools": [server], "input": [{"type": "configuration_update", "tools": changes}]});
    let expected = json!({"add": [{"reference": read}], "remove": [secret]});
    assert_eq!(
        post_json(&layer, RESPONSES_PATH, body).upstream_json()["input"][0]["tools"],
        expected
    );
    post_json(&layer, RESPONSES_PATH, json!({"tools": [server], "tool_choice": secret}))
        .assert_refused(403, "secret");
}

#[test]
fn client_restrictions_on_versioned_tools_and_namespaces_are_preserved() {
    let hosted =
        [json!({"type": "computer_use_preview"}), json!({"type": "web_search_2025_08_26"})];
    let namespace =
        json!({"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f"}]});
    let body = json!({
        "tools": [hosted[0], hosted[1], namespace],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [hosted[0], hosted[1], {"type": "namespace", "name": "n"}]},
        "input": [{"type": "configuration_update", "tools": {"remove": hosted}}],
    });
    let layer = build_eager_layer(Policy::allow_all());
    assert_eq!(post_json(&layer, RESPONSES_PATH, &body).upstream_json(), body);
}

#[test]
fn metadata_with_a_call_key_and_no_call_passes() {
    let metadata = json!({"moderation": {"tool_call": {"is_blocked": false}, "tool_response": {}}});
    let stream = encode_events([
        json!({"type": "response.created", "response": {"id": "r", "output": []}}),
        json!({"type": "response.metadata", "metadata": metadata}),
        json!({"type": "response.completed", "response": {"id": "r", "output": []}}),
    ]);
    let request = json!({"input": "Hi.", "stream": true});
    assert_eq!(post_with_replies(RESPONSES_PATH, request, &[&stream]).body, stream);
}
