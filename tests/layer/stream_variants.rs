//! Replies as compatible servers send them, and replies that the provider interrupts.

use rstest::rstest;
use serde_json::{Value, json};
use tower_toolgate::{Policy, ToolGateLayer};

use crate::harness::*;

/// Returns the name and the arguments of each call that a Chat Completions client assembles.
fn assemble_chat_calls(stream: &str) -> Vec<(String, String)> {
    let mut calls = Vec::<(String, String)>::new();
    for chunk in decode_events(stream) {
        for entry in chunk["choices"][0]["delta"]["tool_calls"].as_array().into_iter().flatten() {
            let index = entry["index"].as_u64().unwrap() as usize;
            calls.resize(calls.len().max(index + 1), Default::default());
            calls[index].0 += entry["function"]["name"].as_str().unwrap_or_default();
            calls[index].1 += entry["function"]["arguments"].as_str().unwrap_or_default();
        }
    }
    calls
}

fn build_entry(index: Value, name: Option<&str>, arguments: &str) -> Value {
    let id = name.map(|name| format!("call_{name}"));
    json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})
}

#[rstest]
#[case::negative([json!(-1), json!(0)])]
#[case::missing([Value::Null, Value::Null])]
#[case::reused([json!(0), json!(0)])]
fn chat_calls_with_irregular_indexes_are_separated(#[case] indexes: [Value; 2]) {
    let deltas = [
        build_entry(indexes[0].clone(), Some("a"), ""),
        build_entry(indexes[0].clone(), None, r#"{"x":1}"#),
        build_entry(indexes[1].clone(), Some("b"), ""),
        build_entry(indexes[1].clone(), None, "{}"),
    ];
    let exchange =
        post_with_replies(CHAT_PATH, json!({}), &[&build_chat_stream(&deltas, Some("stop"))]);
    let expected =
        [("a", r#"{"x":1}"#), ("b", "{}")].map(|(name, text)| (name.into(), text.into()));
    assert_eq!(assemble_chat_calls(&exchange.body), expected);
}

#[test]
fn chat_name_repeated_in_each_delta_starts_a_call_only_after_complete_arguments() {
    let fragments = [r#"{"x":"}"#, r#"{\"}"#, r#""}"#, "{}"];
    let deltas = fragments.map(
        |text| json!({"tool_calls": [{"index": 0, "function": {"name": "a", "arguments": text}}]}),
    );
    let exchange =
        post_with_replies(CHAT_PATH, json!({}), &[&build_chat_stream(&deltas, Some("stop"))]);
    let arguments: Vec<_> =
        assemble_chat_calls(&exchange.body).into_iter().map(|call| call.1).collect();
    assert_eq!(arguments, [r#"{"x":"}{\"}"}"#, "{}"]);
}

#[test]
fn chat_end_marker_without_finish_reason_requires_complete_arguments() {
    let complete = build_chat_stream(&[build_chat_call("a", "{}")], None);
    assert_eq!(post_with_replies(CHAT_PATH, json!({}), &[&complete]).body, complete);
    let truncated = build_chat_stream(&[build_chat_call("a", r#"{"x":"#)], None);
    assert!(
        post_with_replies(CHAT_PATH, json!({}), &[&truncated]).body.contains("middle of a call")
    );
}

#[rstest]
#[case::legacy_placeholder(json!({"content": "a", "function_call": {"name": "", "arguments": ""}}))]
#[case::entry_placeholder(json!({"content": "a", "tool_calls": [{"index": 0, "id": "", "function": {"name": ""}}]}))]
#[case::custom_placeholder(json!({"tool_calls": [{"index": 0, "id": "1", "function": {"name": "a", "arguments": "{}"}, "custom": {"name": "", "input": ""}}]}))]
#[case::provider_call(json!({"tool_calls": [{"index": 0, "id": "1", "type": "web_search", "web_search": {"query": "a"}}]}))]
fn chat_message_with_a_non_call_passes_unchanged(#[case] message: Value) {
    let buffered = json!({"choices": [{"message": message, "finish_reason": "stop"}]}).to_string();
    for reply in [buffered, build_chat_stream(&[message], Some("stop"))] {
        assert_eq!(post_with_replies(CHAT_PATH, json!({}), &[&reply]).body, reply);
    }
}

#[test]
fn chat_text_in_the_finish_chunk_precedes_a_later_error() {
    let finish =
        json!({"choices": [{"delta": {"content": "last words"}, "finish_reason": "length"}]});
    let stream = encode_events([finish, json!({"error": {"message": "limit"}})]);
    let events = decode_events(&post_with_replies(CHAT_PATH, json!({}), &[&stream]).body);
    assert_eq!(events[0]["choices"][0]["delta"]["content"], "last words");
    assert_eq!(events[0]["choices"][0]["finish_reason"], "length");
    assert_eq!(events[1]["error"]["message"], "limit");
}

#[test]
fn chat_usage_is_requested_after_a_stream_without_it_and_hidden() {
    let layer = build_eager_layer(deny_secret_policy());
    let send = |replies: &[&str]| {
        send_with_replies(&layer, build_request(CHAT_PATH, json!({"stream": true})), replies)
    };
    let without_usage = build_chat_stream(&[json!({"content": "a"})], Some("stop"));
    assert_eq!(send(&[&without_usage]).upstream_json(), json!({"stream": true}));

    let usage = encode_events([json!({"choices": [], "usage": {"prompt_tokens": 7}})]);
    let exchange = send(&[&without_usage.replace("data: [DONE]", &(usage + "data: [DONE]"))]);
    assert_eq!(exchange.upstream_json()["stream_options"], json!({"include_usage": true}));
    assert!(!exchange.body.contains("usage") && exchange.body.contains("[DONE]"), "{exchange:?}");
}

fn build_item_event(stage: &str, output_index: Option<u64>, item: &Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "output_index": output_index, "item": item})
}

fn build_responses_stream(item_events: Vec<Value>, output: Value) -> String {
    let created = json!({"type": "response.created", "response": {"id": "r"}});
    let completed =
        json!({"type": "response.completed", "response": {"id": "r", "output": output}});
    encode_events([vec![created], item_events, vec![completed]].concat())
}

#[rstest]
#[case::missing_index(None)]
#[case::reused_index(Some(0))]
fn responses_items_are_matched_by_id(#[case] output_index: Option<u64>) {
    let reasoning = json!({"type": "reasoning", "id": "rs_1"});
    let [granted, denied] = ["a", "secret"].map(
        |name| json!({"type": "function_call", "call_id": name, "name": name, "arguments": "{}"}),
    );
    let items = [&reasoning, &granted, &denied];
    let events = ["added", "done"]
        .iter()
        .flat_map(|stage| items.map(|item| build_item_event(stage, output_index, item)));
    // The final output omits one item and reorders the others.
    let stream = build_responses_stream(events.collect(), json!([denied, granted]));
    let exchange = post_with_replies(RESPONSES_PATH, json!({}), &[&stream]);
    assert!(!exchange.body.contains("secret"), "{exchange:?}");
    let events = decode_events(&exchange.body);
    assert_eq!(events.last().unwrap()["response"]["output"], json!([reasoning, granted]));
}

#[test]
fn responses_call_that_finishes_as_a_provider_item_is_not_released() {
    let call = json!({"type": "function_call", "id": "1", "name": "lookup", "arguments": "{}"});
    let results = json!({"type": "search_results", "results": []});
    let events = vec![
        build_item_event("added", Some(0), &call),
        build_item_event("done", Some(0), &results),
    ];
    let exchange = post_with_replies(
        RESPONSES_PATH,
        json!({}),
        &[&build_responses_stream(events, json!([results]))],
    );
    assert!(!exchange.body.contains("lookup"), "{exchange:?}");
    assert_eq!(
        decode_events(&exchange.body).last().unwrap()["response"]["output"],
        json!([results])
    );
}

#[test]
fn messages_block_with_a_reused_index_is_renumbered() {
    let text = json!({"type": "text", "text": "b"});
    let stream = build_messages_stream(&[build_tool_use("a"), text], json!({}))
        .replace(r#""index":1"#, r#""index":0"#);
    let events = decode_events(&post_with_replies(MESSAGES_PATH, json!({}), &[&stream]).body);
    let starts = events.iter().filter(|event| event["type"] == "content_block_start");
    assert_eq!(starts.map(|event| event["index"].clone()).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn messages_call_truncated_by_max_tokens_passes_unchanged() {
    let complete =
        build_messages_stream(&[build_tool_use("a")], json!({"stop_reason": "max_tokens"}));
    let events =
        decode_events(&complete).into_iter().filter(|event| event["type"] != "content_block_stop");
    let stream = encode_events(events);
    assert_eq!(post_with_replies(MESSAGES_PATH, json!({}), &[&stream]).body, stream);
}

#[rstest]
#[case(MESSAGES_PATH, "refusal", json!({"content": [build_tool_use("secret")], "stop_reason": "refusal"}).to_string())]
#[case(MESSAGES_PATH, "max_tokens", build_messages_stream(&[build_tool_use("secret")], json!({"stop_reason": "max_tokens"})))]
#[case(CHAT_PATH, "content_filter", json!({"choices": [{"message": build_chat_call("secret", "{}"), "finish_reason": "content_filter"}]}).to_string())]
#[case(CHAT_PATH, "length", build_chat_stream(&[build_chat_call("secret", "{")], Some("length")))]
#[case(RESPONSES_PATH, "incomplete", json!({"status": "incomplete", "output": [{"type": "function_call", "call_id": "1", "name": "secret"}]}).to_string())]
#[case(GEMINI_PATH, "SAFETY", json!({"candidates": [{"content": {"parts": [{"functionCall": {"name": "secret"}}]}, "finishReason": "SAFETY"}]}).to_string())]
#[case(CONVERSE_PATH, "guardrail_intervened", json!({"output": {"message": {"content": [{"toolUse": {"toolUseId": "1", "name": "secret"}}]}}, "stopReason": "guardrail_intervened"}).to_string())]
fn interrupted_round_is_the_last_and_keeps_its_stop_reason(
    #[case] path: &str,
    #[case] stop_reason: &str,
    #[case] reply: String,
) {
    let exchange = post_with_replies(path, json!({}), &[&reply]);
    assert_eq!(exchange.upstream_requests.len(), 1);
    assert!(
        exchange.body.contains(stop_reason) && !exchange.body.contains("secret"),
        "{exchange:?}"
    );
}

#[test]
fn error_in_a_success_body_of_a_later_round_reaches_the_client() {
    let call = build_chat_call("secret", "{}");
    let error = r#"{"error":{"code":429,"message":"Slow down."}}"#;
    let buffered = json!({"choices": [{"message": call}]}).to_string();
    for first_reply in [buffered, build_chat_stream(&[call], Some("tool_calls"))] {
        let exchange = post_with_replies(CHAT_PATH, json!({}), &[&first_reply, error]);
        assert!(exchange.body.contains("Slow down."), "{exchange:?}");
    }
}

#[test]
fn gemini_error_without_a_data_field_passes_unchanged() {
    let stream =
        encode_events([json!({"candidates": [{}]})]) + "{\n  \"error\": {\"code\": 429}\n}\n";
    assert_eq!(post_with_replies(GEMINI_PATH, json!({}), &[&stream]).body, stream);
}

#[rstest]
#[case::deferred("mcp__s__tool_7", 2)]
#[case::denied("mcp__s__secret", 1)]
#[case::unknown("mcp__s__other", 1)]
fn rejected_call_declares_a_deferred_tool(
    #[case] name: &str,
    #[case] expected_request_count: usize,
) {
    let names =
        (0..20).map(|index| format!("mcp__s__tool_{index}")).chain(["mcp__s__secret".into()]);
    let tools: Vec<_> =
        names.map(|name| json!({"type": "function", "function": {"name": name}})).collect();
    let message = format!("attempted to call tool '{name}' which was not in request.tools");
    let rejection = encode_events([json!({"error": {"message": message}})]);
    let call = build_chat_stream(&[build_chat_call(name, "{}")], Some("tool_calls"));
    let layer = ToolGateLayer::new(Policy::allow_all().deny(["*secret*"]));
    let request = build_request(CHAT_PATH, json!({"messages": [], "tools": tools}));
    let exchange = send_with_replies(&layer, request, &[&rejection, &call]);
    assert_eq!(exchange.upstream_requests.len(), expected_request_count);
    assert_eq!(
        exchange.body.contains("request.tools"),
        expected_request_count == 1,
        "{exchange:?}"
    );
    assert_eq!(assemble_chat_calls(&exchange.body).len(), expected_request_count - 1);
}

/// Returns the ids of the calls that the client receives for calls to `names` with empty ids.
fn release_calls_without_ids(names: &[&str]) -> Vec<String> {
    let build_call = |name| json!({"id": "", "function": {"name": name, "arguments": "{}"}});
    let calls: Vec<_> = names.iter().map(build_call).collect();
    let reply = json!({"choices": [{"message": {"tool_calls": calls}}]}).to_string();
    let tools = json!([{"type": "function", "function": {"name": "ok"}}]);
    let exchange = post_with_replies(CHAT_PATH, json!({"messages": [], "tools": tools}), &[&reply]);
    let body = exchange.parse_body();
    let calls = body["choices"][0]["message"]["tool_calls"].as_array().unwrap();
    calls.iter().map(|call| call["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn chat_call_gets_a_missing_id_only_if_the_journal_may_need_it() {
    assert_eq!(release_calls_without_ids(&["ok"]), [""]);
    assert_ne!(release_calls_without_ids(&["ok", "secret"])[0], "");
}

#[test]
fn chat_denied_call_without_an_id_is_paired_with_its_result() {
    let call = json!({"id": "", "function": {"name": "secret", "arguments": "{}"}});
    let reply = json!({"choices": [{"message": {"tool_calls": [call]}}]}).to_string();
    let tools = json!([{"type": "function", "function": {"name": "secret"}}]);
    let exchange = post_with_replies(CHAT_PATH, json!({"messages": [], "tools": tools}), &[&reply]);
    let messages = exchange.get_upstream_json(1)["messages"].take();
    assert_ne!(messages[1]["tool_call_id"], "");
    assert_eq!(messages[1]["tool_call_id"], messages[0]["tool_calls"][0]["id"]);
}

#[test]
fn gemini_partial_arguments_are_disabled_only_if_calls_are_buffered() {
    let config = json!({"mode": "AUTO", "streamFunctionCallArguments": true});
    let body = json!({"contents": [], "toolConfig": {"functionCallingConfig": config}});
    let buffering = post_json(&deny_secret_layer(), GEMINI_PATH, &body).upstream_json();
    assert_eq!(buffering["toolConfig"]["functionCallingConfig"], json!({"mode": "AUTO"}));
    let layer = build_eager_layer(tower_toolgate::Policy::allow_all());
    assert_eq!(post_json(&layer, GEMINI_PATH, &body).upstream_json(), body);
}
