//! The form in which a hidden round is sent upstream, and what the client receives from it.

use rstest::rstest;
use serde_json::{Value, json};
use tower_toolgate::{Policy, ToolGateLayer};

use crate::harness::*;

/// Returns the message that is sent upstream for a round of `deltas` and a denied call.
fn replay_chat_deltas(deltas: &[Value]) -> Value {
    let deltas = [deltas, &[build_chat_call("secret", "{}")]].concat();
    let replies =
        [build_chat_stream(&deltas, Some("tool_calls")), build_chat_stream(&[], Some("stop"))];
    let exchange =
        post_with_replies(CHAT_PATH, json!({"messages": []}), &[&replies[0], &replies[1]]);
    exchange.get_upstream_json(1)["messages"][0].take()
}

fn build_function_tools() -> Vec<Value> {
    (0..20).map(|index| json!({"name": format!("mcp__s__tool_{index}"), "input_schema": {"type": "object"}})).collect()
}

#[test]
fn chat_reasoning_fragments_are_merged_up_to_their_signature() {
    let fragments = [("text", "a"), ("text", "b"), ("signature", "s"), ("text", "c")];
    let deltas = fragments.map(|(key, value)| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, key: value}]}));
    let expected = json!([
        {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"},
        {"type": "reasoning.text", "index": 0, "text": "c"},
    ]);
    assert_eq!(replay_chat_deltas(&deltas)["reasoning_details"], expected);
}

#[test]
fn chat_thinking_chunks_are_merged_and_followed_by_the_text() {
    let build_thinking =
        |text| json!({"type": "thinking", "thinking": [{"type": "text", "text": text}]});
    let deltas = [
        json!({"content": [build_thinking("a")]}),
        json!({"content": [build_thinking("b")]}),
        json!({"content": "c"}),
    ];
    let expected = json!([build_thinking("ab"), {"type": "text", "text": "c"}]);
    assert_eq!(replay_chat_deltas(&deltas)["content"], expected);
}

#[test]
fn chat_output_only_members_are_not_sent_upstream() {
    let delta =
        json!({"reasoning": "a", "channel": "analysis", "token_id": 1, "executed_tools": [{}]});
    let message = replay_chat_deltas(&[delta]);
    let mut keys: Vec<_> = message.as_object().unwrap().keys().collect();
    keys.sort();
    assert_eq!(keys, ["content", "reasoning", "role", "tool_calls"]);
}

#[test]
fn structured_output_has_only_the_text_of_the_last_round() {
    let tools = build_function_tools()
        .into_iter()
        .map(|tool| json!({"type": "function", "function": tool}));
    let body = json!({"messages": [], "tools": tools.collect::<Vec<_>>(), "response_format": {"type": "json_object"}});
    let mut first = build_chat_call("ToolSearch", r#"{"query":"tool"}"#);
    first["content"] = "[1]".into();
    let messages = [first, json!({"content": "[2]"})];
    let buffered =
        messages.clone().map(|message| json!({"choices": [{"message": message}]}).to_string());
    let streamed = messages.map(|message| build_chat_stream(&[message], Some("stop")));
    for replies in [buffered, streamed] {
        let layer = ToolGateLayer::new(Policy::allow_all());
        let exchange =
            send_with_replies(&layer, build_request(CHAT_PATH, &body), &[&replies[0], &replies[1]]);
        assert!(
            exchange.body.contains("\"[2]\"") && !exchange.body.contains("[1]"),
            "{exchange:?}"
        );
    }
}

#[test]
fn messages_round_keeps_its_container_and_usage_and_drops_body_tokens() {
    let first = json!({
        "content": [{"type": "text", "text": "\n\n"}, build_tool_use("secret")],
        "container": {"id": "container_1"},
        "usage": {"output_tokens": 1, "server_tool_use": {"web_search_requests": 3}},
    });
    let second = json!({"content": [], "usage": {"output_tokens": 1}, "stop_details": {"fallback_credit_token": "b"}});
    let body = json!({"messages": [], "fallback_credit_token": "a"});
    let exchange =
        post_with_replies(MESSAGES_PATH, body, &[&first.to_string(), &second.to_string()]);
    assert_eq!(exchange.get_upstream_json(0)["fallback_credit_token"], "a");
    let request = exchange.get_upstream_json(1);
    assert_eq!(request["container"], "container_1");
    assert_eq!(request.get("fallback_credit_token"), None);
    assert_eq!(request["messages"][0]["content"], json!([build_tool_use("secret")]));
    let reply = exchange.parse_body();
    assert_eq!(reply["container"], first["container"]);
    assert_eq!(
        reply["usage"],
        json!({"output_tokens": 2, "server_tool_use": {"web_search_requests": 3}})
    );
    assert_eq!(reply["stop_details"]["fallback_credit_token"], Value::Null);
}

#[test]
fn messages_stream_keeps_its_container_and_answers_a_toolset_member() {
    let mut call = build_tool_use("secret");
    call["toolset_name"] = "browser".into();
    let container = json!({"id": "container_1"});
    let replies = [
        build_messages_stream(&[call], json!({"container": container})),
        build_messages_stream(&[], json!({})),
    ];
    let body = json!({"messages": [], "container": {"skills": []}, "tools": [{"type": "browser_toolset_20260801"}]});
    let exchange = post_with_replies(MESSAGES_PATH, body, &[&replies[0], &replies[1]]);
    let request = exchange.get_upstream_json(1);
    assert_eq!(request["container"], json!({"skills": [], "id": "container_1"}));
    assert_eq!(request["messages"][1]["content"][0]["toolset_name"], "browser");
    assert_eq!(decode_events(&exchange.body)[1]["delta"]["container"], container);
}

#[test]
fn messages_call_before_a_fallback_is_abandoned() {
    let blocks = [
        build_tool_use("secret"),
        json!({"type": "fallback"}),
        json!({"type": "text", "text": "answer"}),
    ];
    for reply in [json!({"content": blocks}).to_string(), build_messages_stream(&blocks, json!({}))]
    {
        let exchange = post_with_replies(MESSAGES_PATH, json!({"messages": []}), &[&reply]);
        assert_eq!(exchange.upstream_requests.len(), 1);
        assert!(
            exchange.body.contains("answer") && !exchange.body.contains("secret"),
            "{exchange:?}"
        );
    }
}

#[rstest]
#[case::only_some("only", &["a", "secret"], json!({"type": "only", "tools": [{"name": "a"}]}))]
#[case::only_none("only", &["secret"], json!({"type": "none"}))]
#[case::except_none("except", &["secret"], json!({"type": "all"}))]
fn messages_url_sources_name_only_declared_tools(
    #[case] source_type: &str,
    #[case] names: &[&str],
    #[case] expected: Value,
) {
    let references: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
    let sources = json!({"client_tool_results": {"type": source_type, "tools": references}});
    let fetch = json!({"type": "web_fetch_20260209", "name": "web_fetch", "url_sources": sources});
    let layer = build_eager_layer(deny_secret_policy().allow(["*", "web_fetch"]));
    let exchange = post_json(
        &layer,
        MESSAGES_PATH,
        json!({"tools": [fetch, {"name": "a"}, {"name": "secret"}]}),
    );
    assert_eq!(
        exchange.upstream_json()["tools"][0]["url_sources"]["client_tool_results"],
        expected
    );
}

#[test]
fn messages_pending_search_is_replayed_only_before_tool_results() {
    let layer = ToolGateLayer::new(Policy::allow_all());
    let tools = [build_function_tools(), vec![json!({"name": "Read"})]].concat();
    let send = |messages: Value, content: Value| {
        let body = json!({"model": "claude-sonnet-4-6", "tools": tools, "messages": messages});
        let reply = json!({"content": content}).to_string();
        send_with_replies(&layer, build_request(MESSAGES_PATH, body), &[&reply]).upstream_json()
    };
    let call = build_tool_use("Read");
    let search = json!({"type": "server_tool_use", "id": "srv_1", "name": "tool_search_tool_bm25", "input": {}});
    let search_result = json!({"type": "tool_search_tool_result", "tool_use_id": "srv_1", "content": {"tool_references": []}});
    let result = json!({"type": "tool_result", "tool_use_id": call["id"], "content": "ok"});
    let text = json!({"type": "text", "text": "a"});
    let build_user_message = |content| json!({"role": "user", "content": content});
    let build_assistant_message = |content| json!({"role": "assistant", "content": content});
    let [prompt, turn, results] = [
        build_user_message(json!("go")),
        build_assistant_message(json!([call])),
        build_user_message(json!([result])),
    ];
    send(json!([prompt]), json!([call, search]));

    let with_text =
        send(json!([prompt, turn, build_user_message(json!([result, text]))]), json!([text]));
    assert_eq!(with_text["messages"][1]["content"], json!([call]));
    let with_results = send(json!([prompt, turn, results]), json!([search_result, text]));
    assert_eq!(with_results["messages"][1]["content"], json!([call, search]));
    let later = send(
        json!([prompt, turn, results, build_assistant_message(json!([text])), prompt]),
        json!([]),
    );
    assert_eq!(later["messages"][1]["content"], json!([call, search]));
    assert_eq!(later["messages"][3]["content"], json!([search_result, text]));
}

#[rstest]
#[case::hosted_shell(json!({"type": "shell_call", "call_id": "2", "environment": {"type": "container_reference"}}), 2)]
#[case::approval_request(json!({"type": "mcp_approval_request", "id": "2"}), 1)]
fn responses_round_continues_unless_the_client_must_answer(
    #[case] item: Value,
    #[case] expected_request_count: usize,
) {
    let call =
        json!({"type": "function_call", "call_id": "1", "name": "secret", "arguments": "{}"});
    let first = json!({"id": "r", "output": [item, call]}).to_string();
    let exchange = post_with_replies(
        RESPONSES_PATH,
        json!({"input": []}),
        &[&first, r#"{"id":"s","output":[]}"#],
    );
    assert_eq!(exchange.upstream_requests.len(), expected_request_count);
    assert_eq!(exchange.parse_body()["output"], json!([item]));
}

#[test]
fn gemini_round_keeps_its_grounding_and_drops_continuation_tokens() {
    let build_grounding = |uri| json!({"groundingChunks": [{"web": {"uri": uri}}], "groundingSupports": [{"segment": {}, "groundingChunkIndices": [0]}]});
    let first = json!({"content": {"parts": [{"text": "a"}, {"functionCall": {"name": "secret"}}]}, "groundingMetadata": build_grounding("u1")});
    let second = json!({"content": {"parts": [{"text": "b"}]}, "groundingMetadata": build_grounding("u2"), "finishReason": "CONTINUATION", "continuationToken": "t2"});
    let replies = [first, second].map(|candidate| json!({"candidates": [candidate]}).to_string());
    let body = json!({"contents": [], "continuationToken": "t1"});
    let exchange = post_with_replies(GEMINI_PATH, body, &[&replies[0], &replies[1]]);
    assert_eq!(exchange.get_upstream_json(1).get("continuationToken"), None);
    let candidate = exchange.parse_body()["candidates"][0].take();
    assert_eq!(candidate.get("continuationToken"), None);
    assert_eq!(candidate["finishReason"], "MAX_TOKENS");
    let expected = json!({
        "groundingChunks": [{"web": {"uri": "u1"}}, {"web": {"uri": "u2"}}],
        "groundingSupports": [{"segment": {}, "groundingChunkIndices": [0]}, {"segment": {"partIndex": 1}, "groundingChunkIndices": [1]}],
    });
    assert_eq!(candidate["groundingMetadata"], expected);
}

#[test]
fn converse_binary_deltas_and_citations_are_assembled() {
    let encode = |events: &[(&str, Value)]| -> String {
        events.iter().map(|(name, data)| format!("event: {name}\ndata: {data}\n\n")).collect()
    };
    let delta =
        |index, delta| ("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}));
    let start =
        |index, start| ("contentBlockStart", json!({"contentBlockIndex": index, "start": start}));
    let stop = ("messageStop", json!({}));
    let first = encode(&[
        delta(0, json!({"reasoningContent": {"redactedContent": "YQ=="}})),
        delta(0, json!({"reasoningContent": {"redactedContent": "Yg=="}})),
        delta(1, json!({"citation": {"title": "t"}})),
        delta(1, json!({"text": "a"})),
        start(2, json!({"image": {"format": "png"}})),
        delta(2, json!({"image": {"source": {"bytes": "YQ=="}}})),
        start(3, json!({"toolUse": {"toolUseId": "1", "name": "secret"}})),
        ("contentBlockStop", json!({"contentBlockIndex": 3})),
        stop.clone(),
    ]);
    let exchange =
        post_with_replies(CONVERSE_PATH, json!({"messages": []}), &[&first, &encode(&[stop])]);
    let expected = json!([
        {"reasoningContent": {"redactedContent": "YWI="}},
        {"citationsContent": {"content": [{"text": "a"}], "citations": [{"title": "t"}]}},
        {"image": {"format": "png", "source": {"bytes": "YQ=="}}},
        {"toolUse": {"toolUseId": "1", "name": "secret", "input": {}}},
    ]);
    assert_eq!(exchange.get_upstream_json(1)["messages"][0]["content"], expected);
}

#[test]
fn messages_denial_of_a_toolset_member_names_only_that_member() {
    let mut call = build_tool_use("run_script");
    call["toolset_name"] = "browser".into();
    let reply = json!({"content": [call]}).to_string();
    let body = json!({"messages": [], "tools": [{"type": "browser_toolset_20260801"}]});
    let layer = build_eager_layer(Policy::allow_all().deny(["browser__run_script"]));
    let exchange = send_with_replies(&layer, build_request(MESSAGES_PATH, body), &[&reply]);
    let text = exchange.get_upstream_json(1)["messages"][1]["content"][0]["content"].to_string();
    assert!(text.contains("run_script") && !text.contains("browser"), "{text}");
}

#[test]
fn messages_resumption_token_is_sent_only_in_the_first_round() {
    let reply = json!({"content": [build_tool_use("secret")]}).to_string();
    let body = json!({"messages": [], "resumption": {"type": "enabled", "token": "t"}});
    let layer = build_eager_layer(deny_secret_policy().allow(["*", "resumption"]));
    let exchange = send_with_replies(&layer, build_request(MESSAGES_PATH, &body), &[&reply]);
    assert_eq!(exchange.get_upstream_json(0)["resumption"], body["resumption"]);
    assert_eq!(exchange.get_upstream_json(1)["resumption"], json!({"type": "enabled"}));
}
