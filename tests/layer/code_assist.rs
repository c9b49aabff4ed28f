//! Gemini requests and replies in the envelope of Code Assist.

use rstest::rstest;
use serde_json::{Value, json};
use tower_toolgate::settings::Mode;
use tower_toolgate::{Settings, ToolGateLayer};

use crate::harness::*;
use crate::reference::google_reply::filter_reply;

const BUFFERED_PATH: &str = "/v1internal:generateContent";
const STREAM_PATH: &str = "/v1internal:streamGenerateContent?alt=sse";

fn build_body(tool_names: &[&str]) -> Value {
    let declare = |name| json!({"name": name, "parametersJsonSchema": {"type": "object"}});
    let functions: Vec<_> = tool_names.iter().map(declare).collect();
    let request = json!({
        "contents": [{"role": "user", "parts": [{"text": "Begin."}]}],
        "tools": [{"functionDeclarations": functions}],
        "session_id": "s1",
    });
    json!({"model": "gemini-2.5-pro", "project": "p1", "request": request})
}

fn build_call(name: &str, arguments: Value) -> Value {
    json!({"functionCall": {"name": name, "args": arguments}})
}

/// Encodes a reply for `path`. In a stream, each of `parts` is one chunk.
fn encode_reply(path: &str, parts: &[Value], finish_reason: &str) -> String {
    let build_chunk = |parts: &[Value]| {
        let candidate = json!({"content": {"role": "model", "parts": parts}});
        json!({"response": {"candidates": [candidate]}, "traceId": "t1"})
    };
    let chunk_size = if path == STREAM_PATH { 1 } else { parts.len() };
    let mut chunks: Vec<_> = parts.chunks(chunk_size).map(build_chunk).collect();
    let last_response = &mut chunks.last_mut().unwrap()["response"];
    last_response["candidates"][0]["finishReason"] = finish_reason.into();
    last_response["usageMetadata"] = json!({"promptTokenCount": 7, "candidatesTokenCount": 3});
    if path == STREAM_PATH { encode_events(chunks) } else { chunks[0].to_string() }
}

/// Returns the `response` of each envelope that the client received.
fn decode_responses(exchange: &RecordedExchange) -> Vec<Value> {
    assert_eq!(exchange.status, 200, "{exchange:?}");
    let mut envelopes = decode_events(&exchange.body);
    envelopes.extend(serde_json::from_str(&exchange.body).ok());
    envelopes.iter().map(|envelope| envelope.get("response").unwrap().clone()).collect()
}

fn decode_parts(exchange: &RecordedExchange) -> Vec<Value> {
    let get_parts =
        |response: &Value| response["candidates"][0]["content"]["parts"].as_array().cloned();
    let responses = decode_responses(exchange);
    responses.iter().filter_map(get_parts).flatten().filter(|part| part["text"] != "").collect()
}

#[rstest]
fn denied_definition_is_removed_and_the_envelope_is_kept(
    #[values(BUFFERED_PATH, STREAM_PATH, "/v1internal:countTokens")] path: &str,
) {
    let exchange = post_json(&deny_secret_layer(), path, build_body(&["read", "secret"]));
    assert_eq!(exchange.upstream_json(), build_body(&["read"]));
}

#[rstest]
#[case::tools_outside_request(json!({"request": {}, "tools": [{}]}), "inside `request`")]
#[case::no_request(json!({"model": "m"}), "`request` is missing")]
fn invalid_envelope_is_refused(#[case] body: Value, #[case] cause: &str) {
    post_json(&deny_secret_layer(), BUFFERED_PATH, body).assert_refused(400, cause);
}

#[rstest]
fn exchange_without_denials_is_unchanged(#[values(BUFFERED_PATH, STREAM_PATH)] path: &str) {
    let parts = [json!({"text": "a"}), json!({"text": "b"}), build_call("read", json!({}))];
    let reply = encode_reply(path, &parts, "STOP");
    let body = format!("{:#}", build_body(&["read"]));
    let exchange = send_with_replies(&deny_secret_layer(), build_request(path, &body), &[&reply]);
    assert_eq!(exchange.upstream_body(), body);
    assert_eq!(exchange.body, reply);
}

#[rstest]
fn denied_call_is_answered_in_a_hidden_round(#[values(BUFFERED_PATH, STREAM_PATH)] path: &str) {
    let texts = [json!({"text": "a"}), json!({"text": "b"})];
    let first = encode_reply(path, &[texts[0].clone(), build_call("secret", json!({}))], "STOP");
    let second = encode_reply(path, &texts[1..], "MAX_TOKENS");
    let exchange = post_with_replies(path, build_body(&["read"]), &[&first, &second]);
    assert_eq!(decode_parts(&exchange), texts);

    let last_response = decode_responses(&exchange).pop().unwrap();
    assert_eq!(last_response["candidates"][0]["finishReason"], "MAX_TOKENS");
    assert_eq!(last_response["usageMetadata"]["candidatesTokenCount"], 6);
    let retry = exchange.get_upstream_json(1);
    assert_eq!(retry["project"], "p1");
    assert_eq!(retry["request"]["contents"][2]["parts"][0]["functionResponse"]["name"], "secret");
}

#[test]
fn chunk_with_text_and_calls_is_split_at_any_chunk_size() {
    let granted_call = build_call("read", json!({}));
    let parts = [json!({"text": "a"}), build_call("secret", json!({})), granted_call.clone()];
    let reply = format!("data: {}\n\n", encode_reply(BUFFERED_PATH, &parts, "STOP"));
    let exchange = post_with_replies(STREAM_PATH, build_body(&["read"]), &[&reply]);
    assert_eq!(decode_parts(&exchange), [json!({"text": "a"}), granted_call]);
    for chunk_size in [1, 2, 7, 61] {
        let request = build_request(STREAM_PATH, build_body(&["read"]));
        let output = filter_reply(&deny_secret_layer(), request, reply.as_bytes(), chunk_size);
        assert_eq!(output, exchange.body, "chunk size {chunk_size}");
    }
}

#[rstest]
fn call_outside_the_envelope_is_withheld(#[values(BUFFERED_PATH, STREAM_PATH)] path: &str) {
    let candidates = json!([{"content": {"parts": [build_call("secret", json!({}))]}}]);
    for mut data in [json!({}), json!({"response": {"candidates": []}})] {
        data["candidates"] = candidates.clone();
        let reply = if path == STREAM_PATH { encode_events([data]) } else { data.to_string() };
        let exchange = post_with_replies(path, build_body(&[]), &[&reply]);
        assert!(exchange.body.contains("\"error\""), "{exchange:?}");
        assert!(!exchange.body.contains("secret"), "{exchange:?}");
    }
}

#[test]
fn error_chunk_is_forwarded() {
    let reply = encode_events([json!({"error": {"code": 429, "message": "Quota exceeded."}})]);
    assert_eq!(post_with_replies(STREAM_PATH, build_body(&[]), &[&reply]).body, reply);
}

#[rstest]
fn search_is_hidden_and_the_next_request_is_append_only(
    #[values(BUFFERED_PATH, STREAM_PATH)] path: &str,
) {
    let settings =
        Settings { mode: Mode::Deferred, on_demand: vec!["archive".into()], ..Settings::default() };
    let layer = ToolGateLayer::new(deny_secret_policy()).with_settings(settings);
    let mut body = build_body(&["read", "archive"]);
    let search = build_call("ToolSearch", json!({"query": "select:archive"}));
    let call = build_call("archive", json!({}));
    let replies = [search, call.clone()].map(|part| encode_reply(path, &[part], "STOP"));
    let first = send_with_replies(&layer, build_request(path, &body), &[&replies[0], &replies[1]]);
    assert_eq!(decode_parts(&first), std::slice::from_ref(&call));

    let result = json!({"functionResponse": {"name": "archive", "response": {"output": "1"}}});
    let new_items =
        [json!({"role": "model", "parts": [call]}), json!({"role": "user", "parts": [result]})];
    body["request"]["contents"].as_array_mut().unwrap().extend(new_items.clone());
    let mut expected = first.get_upstream_json(1);
    expected["request"]["contents"].as_array_mut().unwrap().extend(new_items);
    assert_eq!(post_json(&layer, path, body).upstream_json(), expected);
}

#[test]
fn only_known_account_methods_pass_under_a_restrictive_policy() {
    let layer = deny_secret_layer();
    for method in ["loadCodeAssist", "onboardUser", "retrieveUserQuota", "listExperiments"] {
        let exchange = post_json(&layer, &format!("/v1internal:{method}"), "{}");
        assert_eq!(exchange.upstream_body(), "{}");
    }
    post_json(&layer, "/v1internal:generateChat", "{}").assert_refused(403, "PERMISSION_DENIED");
}
