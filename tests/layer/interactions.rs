//! Gemini's Interactions API.

use http::Request;
use rstest::rstest;
use serde_json::{Value, json};
use tower_toolgate::settings::Mode;
use tower_toolgate::{Policy, Settings, ToolGateLayer};

use crate::harness::*;
use crate::reference::google_reply::{self, filter_reply};

const PATH: &str = "/v1beta/interactions";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Format {
    Buffered,
    Streamed,
}
use Format::{Buffered, Streamed};

fn build_function(name: &str) -> Value {
    json!({"type": "function", "name": name, "parameters": {"type": "object"}})
}

fn build_text_step(step_type: &str, text: &str) -> Value {
    json!({"type": step_type, "content": [{"type": "text", "text": text}]})
}

fn build_call(name: &str, arguments: Value) -> Value {
    json!({"type": "function_call", "id": format!("id_{name}"), "name": name, "arguments": arguments})
}

fn build_result(call: &Value) -> Value {
    json!({"type": "function_result", "call_id": call["id"], "name": call["name"], "result": "1"})
}

fn build_body(format: Format) -> Value {
    json!({
        "model": "gemini-3-flash",
        "stream": format == Streamed,
        "input": [build_text_step("user_input", "Begin.")],
        "tools": [build_function("read"), build_function("archive")],
    })
}

fn build_deferring_layer() -> ToolGateLayer {
    let settings =
        Settings { mode: Mode::Deferred, on_demand: vec!["archive".into()], ..Settings::default() };
    ToolGateLayer::new(deny_secret_policy()).with_settings(settings)
}

fn encode_event(event_type: &str, mut data: Value) -> String {
    data["event_type"] = event_type.into();
    format!("event: {event_type}\ndata: {data}\n\n")
}

fn encode_step(index: usize, step: &Value) -> String {
    let mut start = step.clone();
    let mut deltas = Vec::new();
    if let Some(Value::Array(content)) = start.as_object_mut().unwrap().remove("content") {
        deltas = content;
    } else if step["type"] == "thought" {
        deltas.push(json!({"type": "thought_signature", "signature": start["signature"].take()}));
    } else if step["type"] == "function_call" {
        start["arguments"] = json!({});
        let arguments = step["arguments"].to_string();
        let fragments = <[&str; 2]>::from(arguments.split_at(1));
        deltas.extend(fragments.map(|text| json!({"type": "arguments_delta", "arguments": text})));
    }
    let mut events = encode_event("step.start", json!({"index": index, "step": start}));
    for delta in deltas {
        events += &encode_event("step.delta", json!({"index": index, "delta": delta}));
    }
    events + &encode_event("step.stop", json!({"index": index}))
}

fn encode_reply(format: Format, id: &str, status: &str, steps: &[Value]) -> String {
    let usage = json!({
        "total_input_tokens": 10,
        "total_output_tokens": 3,
        "total_thought_tokens": 2,
        "total_tokens": 15,
    });
    let mut interaction = json!({"id": id, "status": status, "usage": usage});
    if format == Buffered {
        interaction["steps"] = steps.into();
        return interaction.to_string();
    }
    let update = json!({"interaction_id": id, "status": "in_progress"});
    let mut events = encode_event("interaction.created", json!({"interaction": {"id": id}}));
    events += &encode_event("interaction.status_update", update);
    events.extend(steps.iter().enumerate().map(|(index, step)| encode_step(index, step)));
    events += &encode_event("interaction.completed", json!({"interaction": interaction}));
    events + "event: done\ndata: [DONE]\n\n"
}

/// Returns the interaction that the client assembles. Asserts that a stream is well-formed.
fn decode_reply(exchange: &RecordedExchange) -> Value {
    assert_eq!(exchange.status, 200, "{exchange:?}");
    if exchange.body.starts_with('{') {
        return exchange.parse_body();
    }
    assert!(exchange.body.ends_with("data: [DONE]\n\n"), "{exchange:?}");
    let mut events = decode_events(&exchange.body);
    let mut interaction = events.pop().unwrap()["interaction"].take();
    assert_eq!(events.remove(0)["interaction"]["id"], interaction["id"]);
    let mut steps = Vec::<Value>::new();
    let mut arguments = String::new();
    for event in &events {
        let delta = &event["delta"];
        match (event["event_type"].as_str().unwrap(), steps.last_mut()) {
            ("interaction.status_update", None) => continue,
            ("step.start", _) => steps.push(event["step"].clone()),
            ("step.delta", Some(step)) => match delta["type"].as_str().unwrap() {
                "arguments_delta" => arguments += delta["arguments"].as_str().unwrap(),
                "thought_signature" => step["signature"] = delta["signature"].clone(),
                _ => step["content"] = json!([delta]),
            },
            ("step.stop", Some(step)) if !arguments.is_empty() => {
                step["arguments"] = serde_json::from_str(&std::mem::take(&mut arguments)).unwrap();
            }
            ("step.stop", Some(_)) => {}
            _ => panic!("unexpected event {event} in {exchange:?}"),
        }
        assert_eq!(event["index"], steps.len() - 1, "{exchange:?}");
    }
    interaction["steps"] = steps.into();
    interaction
}

fn post_body(layer: &ToolGateLayer, body: &Value, replies: &[String]) -> RecordedExchange {
    let replies: Vec<_> = replies.iter().map(String::as_str).collect();
    send_with_replies(layer, build_request(PATH, body), &replies)
}

#[test]
fn denied_definitions_are_not_sent_upstream() {
    let build_request_body = |names: &[&str]| {
        let functions: Vec<_> = names.iter().copied().map(build_function).collect();
        json!({
            "input": [{"type": "tool_search_result", "call_id": "s1", "result": functions}],
            "tools": functions,
            "generation_config": {"tool_choice": {"allowed_tools": {"tools": names}}},
        })
    };
    let exchange = post_json(&deny_secret_layer(), PATH, build_request_body(&["read", "secret"]));
    assert_eq!(exchange.upstream_json(), build_request_body(&["read"]));
}

#[rstest]
#[case::type_name("google_search", json!({"type": "google_search"}))]
#[case::generate_content_name("googleSearch", json!({"type": "google_search"}))]
#[case::web_retrieval("WebSearch", json!({"type": "retrieval", "retrieval_types": ["exa_ai_search"]}))]
#[case::remote_server("other", json!({"type": "mcp_server", "name": "s", "url": "https://s.test"}))]
fn restricted_provider_tool_is_removed(#[case] pattern: &str, #[case] tool: Value) {
    let layer = build_eager_layer(Policy::allow_all().deny([pattern]));
    let body = json!({"input": "a", "tools": [tool, build_function("list_issues")]});
    let upstream = post_json(&layer, PATH, body).upstream_json();
    assert_eq!(upstream["tools"], json!([build_function("list_issues")]));
}

#[test]
fn tool_choice_is_removed_with_the_last_tool() {
    let config = json!({"tool_choice": "auto", "seed": 1});
    let body =
        json!({"input": "a", "tools": [build_function("secret")], "generation_config": config});
    let expected = json!({"input": "a", "generation_config": {"seed": 1}});
    assert_eq!(post_json(&deny_secret_layer(), PATH, body).upstream_json(), expected);
}

#[rstest]
#[case::agent("agent", "agent:a1")]
#[case::environment("environment", "environment")]
#[case::cache("cached_content", "cachedContent")]
fn stored_tools_need_a_grant(#[case] key: &str, #[case] name: &str) {
    let body = json!({"input": "a", key: "a1"});
    let layer = build_eager_layer(Policy::allow_all().allow(["read"]));
    post_json(&layer, PATH, &body).assert_refused(403, name);
    let layer = build_eager_layer(Policy::allow_all().allow(["read", name]));
    assert_eq!(post_json(&layer, PATH, &body).upstream_json(), body);
}

#[rstest]
fn exchange_without_denials_is_unchanged(
    #[values(Buffered, Streamed)] format: Format,
    #[values("requires_action", "incomplete")] status: &str,
) {
    let steps = [
        json!({"type": "thought", "signature": "c2ln"}),
        json!({"type": "mcp_server_tool_result", "result": {"type": "function_call"}}),
        build_text_step("model_output", "a"),
        build_call("read", json!({"path": "a"})),
    ];
    let reply = encode_reply(format, "i1", status, &steps);
    let body = format!("{:#}", build_body(format));
    let exchange = send_with_replies(&deny_secret_layer(), build_request(PATH, &body), &[&reply]);
    assert_eq!(exchange.upstream_body(), body);
    assert_eq!(exchange.body, reply);
}

#[rstest]
fn denied_call_is_answered_in_a_hidden_round(#[values(Buffered, Streamed)] format: Format) {
    let thought = json!({"type": "thought", "signature": "c2ln"});
    let call = build_call("secret", json!({"key": "secret_value"}));
    let text = build_text_step("model_output", "a");
    let replies = [
        encode_reply(format, "i1", "requires_action", &[thought.clone(), call.clone()]),
        encode_reply(format, "i2", "completed", std::slice::from_ref(&text)),
    ];
    let exchange = post_body(&deny_secret_layer(), &build_body(format), &replies);
    assert!(!exchange.body.contains("secret"), "{exchange:?}");
    let reply = decode_reply(&exchange);
    assert_eq!(reply["steps"], json!([thought, text]));
    assert_eq!(reply["status"], "completed");
    let expected_usage = json!({
        "total_input_tokens": 10,
        "total_output_tokens": 6,
        "total_thought_tokens": 4,
        "total_tokens": 20,
    });
    assert_eq!(reply["usage"], expected_usage);

    let input = &exchange.get_upstream_json(1)["input"];
    assert_eq!([&input[1], &input[2]], [&thought, &call]);
    assert_eq!([&input[3]["call_id"], &input[3]["name"]], [&call["id"], &call["name"]]);
    assert_eq!(input[3]["is_error"], true);
}

#[rstest]
fn granted_call_after_a_denied_one_is_released_at_any_chunk_size(
    #[values(Buffered, Streamed)] format: Format,
) {
    let calls = [build_call("secret", json!({})), build_call("read", json!({"path": "é"}))];
    let replies = [encode_reply(format, "i1", "requires_action", &calls)];
    let exchange = post_body(&deny_secret_layer(), &build_body(format), &replies);
    assert_eq!(decode_reply(&exchange)["steps"], json!([calls[1]]));
    for chunk_size in [1, 2, 7, 61] {
        let request = build_request(PATH, build_body(format));
        let output = filter_reply(&deny_secret_layer(), request, replies[0].as_bytes(), chunk_size);
        assert_eq!(output, exchange.body, "chunk size {chunk_size}");
    }
}

#[rstest]
fn interruption_ends_the_rounds(#[values(Buffered, Streamed)] format: Format) {
    let replies = [encode_reply(format, "i1", "incomplete", &[build_call("secret", json!({}))])];
    let exchange = post_body(&deny_secret_layer(), &build_body(format), &replies);
    assert_eq!(exchange.upstream_requests.len(), 1);
    let reply = decode_reply(&exchange);
    assert_eq!([&reply["status"], &reply["steps"]], [&json!("incomplete"), &json!([])]);
}

#[rstest]
#[case::string(json!("Begin."))]
#[case::block(json!({"type": "text", "text": "Begin."}))]
#[case::block_list(json!([{"type": "text", "text": "Begin."}]))]
fn content_input_becomes_a_step_before_a_hidden_round(#[case] input: Value) {
    let replies =
        [encode_reply(Buffered, "i1", "requires_action", &[build_call("secret", json!({}))])];
    let body = json!({"input": input, "continuation_token": "t1"});
    let exchange = post_body(&deny_secret_layer(), &body, &replies);
    assert_eq!(exchange.get_upstream_json(0), body);
    let retry = exchange.get_upstream_json(1);
    assert_eq!(retry["input"][0], build_text_step("user_input", "Begin."));
    assert_eq!(retry.get("continuation_token"), None);
}

#[test]
fn streamed_text_and_media_keep_their_order_in_a_hidden_round() {
    let [first, second, third, joined] =
        ["a", "\"", "c", "a\""].map(|text| json!({"type": "text", "text": text}));
    let image = json!({"type": "image", "data": "AAAA"});
    let output = json!({"type": "model_output", "content": [first, second, image, third]});
    let steps = [output, build_call("secret", json!({}))];
    let replies = [encode_reply(Streamed, "i1", "requires_action", &steps)];
    let exchange = post_body(&deny_secret_layer(), &build_body(Streamed), &replies);
    assert_eq!(exchange.get_upstream_json(1)["input"][1]["content"], json!([joined, image, third]));
}

/// Runs a turn in which the model searches and then calls `archive` through `ToolCall`.
fn run_search_turn(layer: &ToolGateLayer, format: Format) -> (RecordedExchange, Value) {
    let search = build_call("ToolSearch", json!({"query": "select:archive"}));
    let wrapper = build_call("ToolCall", json!({"name": "archive", "arguments": "{}"}));
    let replies = [
        encode_reply(format, "i1", "requires_action", &[search]),
        encode_reply(format, "i2", "requires_action", std::slice::from_ref(&wrapper)),
    ];
    (post_body(layer, &build_body(format), &replies), wrapper)
}

#[cfg(feature = "inline")]
#[rstest]
fn search_is_hidden_and_the_next_request_is_append_only(
    #[values(Buffered, Streamed)] format: Format,
) {
    let layer = build_deferring_layer();
    let (first, wrapper) = run_search_turn(&layer, format);
    let tools = first.get_upstream_json(0)["tools"].take();
    assert!(tools.as_array().unwrap().iter().all(|tool| tool["name"] != "archive"), "{tools}");
    let call =
        json!({"type": "function_call", "id": wrapper["id"], "name": "archive", "arguments": {}});
    assert_eq!(decode_reply(&first)["steps"], json!([call]));
    assert_eq!(decode_reply(&first)["status"], "requires_action");

    let mut body = build_body(format);
    body["input"].as_array_mut().unwrap().extend([call.clone(), build_result(&call)]);
    let mut expected = first.get_upstream_json(1);
    expected["input"].as_array_mut().unwrap().extend([wrapper.clone(), build_result(&wrapper)]);
    assert_eq!(post_json(&layer, PATH, body).upstream_json(), expected);
}

#[cfg(feature = "inline")]
#[rstest]
fn previous_id_continues_the_last_hidden_round(#[values(Buffered, Streamed)] format: Format) {
    let layer = build_deferring_layer();
    let (first, wrapper) = run_search_turn(&layer, format);
    let reply = decode_reply(&first);
    let mut body = build_body(format);
    body["previous_interaction_id"] = reply["id"].clone();
    body["input"] = json!([build_result(&reply["steps"][0])]);
    let upstream = post_json(&layer, PATH, body).upstream_json();
    assert_eq!(upstream["previous_interaction_id"], "i2");
    assert_eq!(upstream["input"], json!([build_result(&wrapper)]));
    assert_eq!(upstream["tools"], first.get_upstream_json(1)["tools"]);
}

#[rstest]
fn fetched_interaction_is_checked(#[values(Buffered, Streamed)] format: Format) {
    let fetch_reply = |name| {
        let reply = encode_reply(format, "i1", "requires_action", &[build_call(name, json!({}))]);
        let request = Request::get(format!("{PATH}/i1")).body(Default::default()).unwrap();
        (send_with_replies(&deny_secret_layer(), request, &[&reply]).body, reply)
    };
    let (output, reply) = fetch_reply("read");
    assert_eq!(output, reply);
    let (output, _) = fetch_reply("secret");
    assert!(output.contains("\"error\"") && !output.contains("id_secret"), "{output}");
}

#[test]
fn call_that_a_remote_server_answered_is_not_a_client_call() {
    let call = build_call("wiki:read", json!({}));
    let mut result = build_result(&call);
    result["signature"] = "c2ln".into();
    let replies = [encode_reply(Buffered, "i1", "completed", &[call, result])];
    let exchange = post_body(&build_deferring_layer(), &build_body(Buffered), &replies);
    assert_eq!(exchange.body, replies[0]);
}

#[rstest]
#[case::in_start("interaction.created", json!({"interaction": {"steps": ["CALL"]}}))]
#[case::in_delta("step.delta", json!({"index": 0, "delta": "CALL"}))]
#[case::in_stop("step.stop", json!({"index": 0, "step": "CALL"}))]
#[case::in_content("step.start", json!({"index": 1, "step": {"type": "model_output", "content": ["CALL"]}}))]
#[case::reused_index("step.start", json!({"index": 0, "step": "CALL"}))]
#[case::in_unknown_event("content.delta", json!({"delta": "CALL"}))]
#[case::in_last_event("interaction.completed", json!({"interaction": {"steps": ["CALL"]}}))]
fn call_in_an_unusual_position_is_withheld(#[case] event_type: &str, #[case] data: Value) {
    let call = build_call("secret", json!({})).to_string();
    let event = encode_event(event_type, data).replace("\"CALL\"", &call);
    let reply = encode_reply(Streamed, "i1", "completed", &[build_text_step("model_output", "a")]);
    let marker = "event: interaction.completed";
    let replies = [reply.replace(marker, &(event + marker))];
    let exchange = post_body(&deny_secret_layer(), &build_body(Streamed), &replies);
    assert!(exchange.body.contains("step.delta"), "{exchange:?}");
    assert!(!exchange.body.contains("secret"), "{exchange:?}");
}

#[rstest]
#[case::provider_error(encode_event("error", json!({"error": {"message": "Overloaded."}})), "Overloaded.")]
#[case::truncation(String::new(), "ended before")]
fn failed_stream_ends_with_an_error_event(#[case] suffix: String, #[case] cause: &str) {
    let steps = [build_text_step("model_output", "a"), build_call("secret", json!({}))];
    let reply = encode_reply(Streamed, "i1", "completed", &steps);
    let (prefix, _) = reply.split_once("event: interaction.completed").unwrap();
    let replies = [format!("{prefix}{suffix}")];
    let exchange = post_body(&deny_secret_layer(), &build_body(Streamed), &replies);
    let last_event = decode_events(&exchange.body).pop().unwrap();
    assert_eq!(last_event["event_type"], "error");
    assert!(last_event["error"]["message"].as_str().unwrap().contains(cause), "{exchange:?}");
    assert!(!exchange.body.contains("secret"), "{exchange:?}");
}

#[test]
fn fuzz_seeds_pass_with_any_line_removed() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/google_reply");
    for entry in std::fs::read_dir(directory).unwrap() {
        let seed = std::fs::read_to_string(entry.unwrap().path()).unwrap();
        let lines: Vec<_> = seed.split_inclusive('\n').collect();
        for removed_index in 1..=lines.len() {
            let kept_lines = lines.iter().enumerate().filter(|(index, _)| *index != removed_index);
            google_reply::check_input(
                kept_lines.map(|(_, line)| *line).collect::<String>().as_bytes(),
            );
        }
    }
}
