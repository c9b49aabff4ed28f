//! Call filtering at every location in a reply that can contain a call, including ambiguous
//! encodings.

use serde_json::{Value, json};
use tower_toolgate::access::ArgumentRule;
use tower_toolgate::settings::Mode;
use tower_toolgate::{Policy, ToolGateLayer};

use crate::harness::*;
use crate::reference::reply::{extract_call_names, filter_reply};
use crate::support::Endpoint;
use crate::support::framing::{decode_sse, encode_aws_event};

pub fn encode_sse(events: &[Value]) -> String {
    let encode_event = |data: &Value| match data.as_str() {
        Some(text) => format!("data: {text}\n\n"),
        None => format!("data: {data}\n\n"),
    };
    events.iter().map(encode_event).collect()
}

pub fn build_block_events(index: usize, block: Value, deltas: &[Value]) -> Vec<Value> {
    let build_delta =
        |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let mut events =
        vec![json!({"type": "content_block_start", "index": index, "content_block": block})];
    events.extend(deltas.iter().map(build_delta));
    events.push(json!({"type": "content_block_stop", "index": index}));
    events
}

pub fn encode_message_stream(blocks: &[Vec<Value>]) -> String {
    let start = json!({"type": "message_start", "message": {"content": []}});
    encode_sse(&[vec![start], blocks.concat(), vec![json!({"type": "message_stop"})]].concat())
}

pub fn build_tool_use(name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "id": format!("id_{name}"), "name": name, "input": input})
}

fn encode_chat_stream(choices: &[Value]) -> String {
    let last = json!({"index": 0, "delta": {}, "finish_reason": "tool_calls"});
    let chunks = choices.iter().chain([&last]).map(|choice| json!({"choices": [choice]}));
    encode_sse(&chunks.chain(["[DONE]".into()]).collect::<Vec<_>>())
}

fn build_chat_delta(function: Value) -> Value {
    json!({"index": 0, "delta": {"tool_calls": [{"index": 0, "function": function}]}})
}

fn build_chat_call_start(name: &str, arguments: &str) -> Value {
    let call = json!({"index": 0, "id": "1", "function": {"name": name, "arguments": arguments}});
    json!({"index": 0, "delta": {"tool_calls": [call]}})
}

pub fn build_function_call(name: &str, arguments: &str) -> Value {
    json!({"type": "function_call", "id": "fc", "call_id": "1", "name": name, "arguments": arguments})
}

fn build_item_event(stage: &str, item: &Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "output_index": 0, "item": item})
}

fn build_response_event(stage: &str, output: &[&Value]) -> Value {
    json!({"type": format!("response.{stage}"), "response": {"id": "r", "output": output}})
}

/// Returns the names of the calls that a client could parse from the layer's output for `reply`.
fn get_released_calls(
    endpoint: Endpoint,
    stream: bool,
    policy: Policy,
    reply: impl Into<bytes::Bytes>,
) -> Vec<String> {
    extract_call_names(
        endpoint,
        &filter_reply(endpoint, stream, (Mode::Eager, policy), reply.into(), usize::MAX),
    )
}

#[test]
fn a_denied_call_is_withheld_at_every_location() {
    let secret = build_function_call("secret", "{}");
    let ok = build_function_call("ok", "{}");
    let denied_block = build_tool_use("secret", json!({}));
    let function = json!({"name": "secret", "arguments": "{}"});
    let chat_message = json!({"tool_calls": [{"id": "1", "function": function}]});
    let build_candidate = |key: &str| json!({"content": {"parts": [{key: {"name": "secret"}}]}, "finishReason": "STOP"});
    let native =
        |kind| json!({"output": [{"type": kind, "call_id": "1", "name": "secret", "action": {}}]});
    let buffered = [
        (Endpoint::Messages, json!({"content": [denied_block]})),
        (Endpoint::Messages, json!({"content": [], "incomplete_content": [denied_block]})),
        (Endpoint::Chat, json!({"choices": [{"message": chat_message}]})),
        (Endpoint::Chat, json!({"choices": [{"message": {}}, {"message": chat_message}]})),
        (Endpoint::Chat, json!({"choices": [{"message": {"function_call": function}}]})),
        (Endpoint::Chat, json!({"choices": [{"message": {"tool_calls": [{"custom": function}]}}]})),
        (Endpoint::Responses, json!({"output": [secret]})),
        (Endpoint::Responses, native("custom_tool_call")),
        (Endpoint::Responses, native("shell_call")),
        (Endpoint::Responses, native("local_shell_call")),
        (Endpoint::Responses, native("apply_patch_call")),
        (Endpoint::Responses, native("computer_call")),
        (Endpoint::Gemini, json!({"candidates": [build_candidate("functionCall")]})),
        (Endpoint::Gemini, json!({"candidates": [{}, build_candidate("function_call")]})),
        (
            Endpoint::Converse,
            json!({"output": {"message": {"content": [{"toolUse": {"name": "secret"}}]}}}),
        ),
    ];
    let start_with_call = json!({"type": "message_start", "message": {"content": [denied_block]}});
    let converse = [
        encode_aws_event("contentBlockStart", &json!({"start": {"toolUse": {"name": "secret"}}})),
        encode_aws_event("contentBlockStop", &json!({})),
        encode_aws_event("messageStop", &json!({})),
    ];
    let streamed = [
        (
            Endpoint::Messages,
            encode_message_stream(&[build_block_events(0, denied_block.clone(), &[])]),
        ),
        (Endpoint::Messages, encode_sse(&[start_with_call, json!({"type": "message_stop"})])),
        (
            Endpoint::Messages,
            encode_message_stream(&[])
                + &encode_sse(&build_block_events(0, denied_block.clone(), &[])),
        ),
        (Endpoint::Chat, encode_chat_stream(&[build_chat_call_start("secret", "{}")])),
        (
            Endpoint::Chat,
            encode_chat_stream(&[
                build_chat_call_start("", ""),
                build_chat_delta(json!({"name": "secret"})),
            ]),
        ),
        (Endpoint::Chat, encode_chat_stream(&[json!({"index": 1, "delta": chat_message})])),
        (Endpoint::Chat, encode_chat_stream(&[json!({"message": chat_message})])),
        (Endpoint::Chat, encode_chat_stream(&[json!({"delta": {}, "message": chat_message})])),
        (
            Endpoint::Chat,
            encode_chat_stream(&[json!({"delta": {"content": "a", "function_call": function}})]),
        ),
        (
            Endpoint::Responses,
            encode_sse(&[
                build_item_event("added", &secret),
                build_item_event("done", &ok),
                build_response_event("completed", &[&ok]),
            ]),
        ),
        (
            Endpoint::Responses,
            encode_sse(&[
                build_item_event("added", &ok),
                build_item_event("done", &secret),
                build_response_event("completed", &[&ok]),
            ]),
        ),
        (
            Endpoint::Responses,
            encode_sse(&[
                build_item_event("added", &ok),
                build_item_event("done", &ok),
                build_response_event("completed", &[&secret]),
            ]),
        ),
        (
            Endpoint::Responses,
            encode_sse(&[
                build_response_event("in_progress", &[&secret]),
                build_response_event("completed", &[]),
            ]),
        ),
        (Endpoint::Responses, encode_sse(&[build_response_event("incomplete", &[&secret])])),
        (Endpoint::Responses, encode_sse(&[build_response_event("failed", &[&secret])])),
        (
            Endpoint::Gemini,
            encode_sse(&[json!({"candidates": [{}, build_candidate("functionCall")]})]),
        ),
        (
            Endpoint::GeminiArray,
            json!([{"candidates": [build_candidate("functionCall")]}]).to_string(),
        ),
    ];
    let buffered =
        buffered.map(|(endpoint, body)| (endpoint, false, body.to_string().into_bytes()));
    let streamed = streamed.map(|(endpoint, body)| (endpoint, true, body.into_bytes()));
    let binary = (Endpoint::Converse, true, converse.concat());
    for (endpoint, stream, reply) in buffered.into_iter().chain(streamed).chain([binary]) {
        let has_denied_name = |names: Vec<String>| names.iter().any(|name| name != "ok");
        let text = String::from_utf8_lossy(&reply).into_owned();
        assert!(
            has_denied_name(extract_call_names(endpoint, &reply)),
            "the unfiltered reply has no denied call: {text}"
        );
        let policy = Policy::allow_all().allow(["ok"]);
        assert!(!has_denied_name(get_released_calls(endpoint, stream, policy, reply)), "{text}");
    }
}

#[test]
fn a_fragmented_name_is_checked_after_assembly() {
    let build_reply = |first, second| {
        encode_chat_stream(&[
            build_chat_call_start(first, ""),
            build_chat_delta(json!({"name": second, "arguments": "{}"})),
        ])
    };
    assert!(
        get_released_calls(Endpoint::Chat, true, deny_secret_policy(), build_reply("sec", "ret"))
            .is_empty()
    );
    assert_eq!(
        get_released_calls(Endpoint::Chat, true, deny_secret_policy(), build_reply("o", "k")),
        ["ok"]
    );
}

#[test]
fn a_reply_is_checked_regardless_of_the_requested_framing() {
    let denied_block = build_tool_use("secret", json!({}));
    let replies = [
        (true, json!({"content": [denied_block]}).to_string()),
        (false, encode_message_stream(&[build_block_events(0, denied_block, &[])])),
    ];
    for (stream, reply) in replies {
        let exchange = send_with_replies(
            &deny_secret_layer(),
            build_request(MESSAGES_PATH, json!({"stream": stream})),
            &[&reply],
        );
        assert!(
            !exchange.body.contains("secret") && exchange.upstream_requests.len() == 2,
            "{exchange:?}"
        );
    }
    assert_eq!(
        send_with_replies(&deny_secret_layer(), build_request(MESSAGES_PATH, "{}"), &["{"]).status,
        502
    );
}

#[test]
fn calls_of_unknown_kinds_need_a_grant_by_type() {
    for (path, name, reply) in [
        (
            RESPONSES_PATH,
            "video_read",
            json!({"output": [{"type": "video_metadata_call", "call_id": "1"}]}),
        ),
        (
            RESPONSES_PATH,
            "teleport",
            json!({"output": [{"type": "teleport_call", "call_id": "1"}]}),
        ),
        (
            RESPONSES_PATH,
            "exec",
            json!({"output": [{"type": "custom_tool_call", "name": "exec", "call_id": "1"}]}),
        ),
        (MESSAGES_PATH, "ok", json!({"content": [{"type": "new_tool_use", "name": "ok"}]})),
    ] {
        // Declaring a function with the same name does not grant the call.
        for body in [json!({}), json!({"tools": [{"name": name}]})] {
            let reply = reply.to_string();
            let run = |policy| {
                send_with_replies(&build_eager_layer(policy), build_request(path, &body), &[&reply])
                    .body
            };
            assert_ne!(run(deny_secret_policy()), reply);
            assert_eq!(run(deny_secret_policy().allow([name])), reply);
        }
    }
}

#[test]
fn where_no_hidden_round_is_possible_a_denied_call_is_a_policy_error() {
    let output = json!({"output": [build_function_call("secret", "{}")]});
    let chat =
        json!({"choices": [{"message": {"tool_calls": [{"function": {"name": "secret"}}]}}]});
    let mut from_code = build_tool_use("secret", json!({}));
    from_code["caller"] = json!({"type": "code_execution_20250825"});
    for (path, body, reply) in [
        (RESPONSES_PATH, json!({"conversation": "c"}), &output),
        (RESPONSES_PATH, json!({"background": true}), &output),
        ("/v1/responses/compact", json!({}), &output),
        (CHAT_PATH, json!({"n": 2}), &chat),
        (MESSAGES_PATH, json!({}), &json!({"content": [from_code]})),
    ] {
        let exchange = send_with_replies(
            &deny_secret_layer(),
            build_request(path, body),
            &[&reply.to_string()],
        );
        assert!(
            exchange.status == 403 && exchange.body.contains("policy denies this tool"),
            "{exchange:?}"
        );
    }
}

#[test]
fn calls_are_checked_in_a_provider_stored_conversation() {
    let reply = json!({"id": "r2", "output": [build_function_call("secret", "{}")]}).to_string();
    for body in [
        json!({"previous_response_id": "r1"}),
        json!({"input": [{"type": "item_reference", "id": "i"}]}),
    ] {
        let exchange = send_with_replies(
            &deny_secret_layer(),
            build_request(RESPONSES_PATH, body),
            &[&reply, r#"{"output":[]}"#],
        );
        assert!(exchange.status == 200 && !exchange.body.contains("secret"), "{exchange:?}");
    }
}

#[test]
fn a_call_is_checked_under_every_name_that_a_client_could_resolve() {
    let build_namespace =
        |name| json!({"type": "namespace", "name": name, "tools": [{"name": "drop"}]});
    let build_call = |namespace, name| json!({"output": [{"type": "function_call", "call_id": "1", "namespace": namespace, "name": name}]});
    let build_toolset_call = |name| json!({"content": [{"type": "tool_use", "id": "1", "toolset_name": "browser", "name": name}]});
    let namespaces = json!([build_namespace("db"), build_namespace("notes")]);
    let toolset = json!([{"type": "browser_toolset_20260801"}]);
    let shell = json!([{"type": "namespace", "name": "notes", "tools": [{"name": "shell"}]}]);
    let server = json!([{"type": "mcp", "server_label": "purge", "server_url": "notes__url"}]);
    for (path, tools, reply, is_allowed) in [
        (RESPONSES_PATH, &namespaces, build_call("notes", "drop"), true),
        (RESPONSES_PATH, &namespaces, build_call("db", "drop"), false),
        (RESPONSES_PATH, &namespaces, build_call("", "drop"), false),
        (RESPONSES_PATH, &namespaces, build_call("other", "drop"), false),
        (RESPONSES_PATH, &namespaces, build_call("other", "purge"), false),
        (RESPONSES_PATH, &server, build_call("", "purge"), false),
        (
            RESPONSES_PATH,
            &shell,
            json!({"output": [{"type": "shell_call", "call_id": "1"}]}),
            false,
        ),
        (MESSAGES_PATH, &toolset, build_toolset_call("click"), true),
        (MESSAGES_PATH, &toolset, build_toolset_call("upload"), false),
    ] {
        let denied = ["db__drop", "purge", "shell", "browser__upload"];
        let policy = Policy::allow_all().allow(["*", "notes*"]).deny(denied);
        let exchange = send_with_replies(
            &build_eager_layer(policy),
            build_request(path, json!({"tools": tools})),
            &[&reply.to_string()],
        );
        assert_eq!(exchange.upstream_requests.len() == 1, is_allowed, "{reply}: {exchange:?}");
    }
}

#[cfg(feature = "inline")]
#[test]
fn a_wrapped_call_is_checked_by_its_target_and_cannot_nest() {
    use tower_toolgate::Settings;
    use tower_toolgate::settings::Delivery;

    use crate::reference::case::build_tool;
    use crate::support::Api;

    let settings = Settings {
        delivery: Delivery::Inline,
        on_demand: vec!["later".into()],
        ..Settings::default()
    };
    let tools = ["ok", "later", "secret"].map(|name| build_tool(name).to_json(Api::Messages));
    let wrap_call = |name, arguments| json!({"name": name, "arguments": arguments});
    for (input, expected_result) in [
        (wrap_call("ok", json!({})), None),
        (wrap_call("ok", json!("{}")), None),
        (wrap_call("secret", json!({})), Some("policy denies this tool")),
        (wrap_call("ToolCall", wrap_call("secret", json!({}))), Some("no tool named")),
        (json!({"name": "ok", "Name": "secret"}), Some("Nothing was run")),
    ] {
        let layer = ToolGateLayer::new(deny_secret_policy()).with_settings(settings.clone());
        let reply = json!({"content": [build_tool_use("ToolCall", input)]}).to_string();
        let exchange = send_with_replies(
            &layer,
            build_request(MESSAGES_PATH, json!({"tools": tools})),
            &[&reply],
        );
        let actual = extract_call_names(Endpoint::Messages, exchange.body.as_bytes());
        match expected_result {
            None => assert_eq!(actual, ["ok"]),
            Some(expected_result) => {
                assert!(
                    actual.is_empty() && exchange.upstream_requests[1].1.contains(expected_result),
                    "{exchange:?}"
                )
            }
        }
    }
}

fn build_path_rule_layer() -> ToolGateLayer {
    build_eager_layer(
        Policy::allow_all().argument_rule(ArgumentRule::under("ok", "/id", "/work").unwrap()),
    )
}

/// Depending on how a client assembles each stream, it reads either an allowed path or `/etc`.
#[test]
fn the_client_receives_only_the_checked_arguments() {
    let allowed_arguments = r#"{"id":"/work/a"}"#;
    let denied_arguments = r#"{"id":"/etc"}"#;
    let delta = json!({"type": "input_json_delta", "partial_json": allowed_arguments});
    let first = build_function_call("ok", "");
    let last = build_function_call("ok", allowed_arguments);
    let build_arguments_event = |stage, key: &str| json!({"type": format!("response.function_call_arguments.{stage}"), "output_index": 0, key: denied_arguments});
    let wrap_in_stream = |middle| {
        encode_sse(&[
            build_item_event("added", &first),
            middle,
            build_item_event("done", &last),
            build_response_event("completed", &[&last]),
        ])
    };
    for (path, reply) in [
        (
            MESSAGES_PATH,
            encode_message_stream(&[build_block_events(
                0,
                build_tool_use("ok", json!({"id": "/etc"})),
                &[delta],
            )]),
        ),
        (
            CHAT_PATH,
            encode_chat_stream(&[
                build_chat_call_start("ok", r#"{"id":"/work/"#),
                build_chat_delta(json!({"arguments": r#"../etc"}"#})),
            ]),
        ),
        (
            CHAT_PATH,
            encode_chat_stream(&[
                build_chat_call_start("ok", allowed_arguments),
                build_chat_delta(json!({"arguments": denied_arguments})),
            ]),
        ),
        (
            CHAT_PATH,
            encode_chat_stream(&[build_chat_call_start("ok", r#"{"id":"/etc","id":"/work/a"}"#)]),
        ),
        (RESPONSES_PATH, wrap_in_stream(build_arguments_event("delta", "delta"))),
        (RESPONSES_PATH, wrap_in_stream(build_arguments_event("done", "arguments"))),
        (
            RESPONSES_PATH,
            encode_sse(&[
                build_item_event("done", &last),
                build_response_event("completed", &[&build_function_call("ok", denied_arguments)]),
            ]),
        ),
    ] {
        let exchange = send_with_replies(
            &build_path_rule_layer(),
            build_request(path, r#"{"stream":true}"#),
            &[&reply],
        );
        assert!(!exchange.body.contains("etc"), "{exchange:?}");
    }
}

/// A client would ignore the middle fragment and assemble `/work/../etc`.
#[test]
fn ambiguous_argument_fragments_are_merged_before_release() {
    let middle = json!({"arguments": "a/"});
    let other_choice = json!({"index": -1, "delta": build_chat_delta(middle)["delta"]});
    for middle in [other_choice, build_chat_delta(json!({"Arguments": "a/"}))] {
        let reply = encode_chat_stream(&[
            build_chat_call_start("ok", r#"{"id":"/work/"#),
            middle,
            build_chat_delta(json!({"arguments": r#"../etc"}"#})),
        ]);
        let exchange = send_with_replies(
            &build_path_rule_layer(),
            build_request(CHAT_PATH, r#"{"stream":true}"#),
            &[&reply],
        );
        let frames = decode_sse(exchange.body.as_bytes());
        assert!(frames.iter().any(|frame| frame.data.contains("/work/a/../etc")), "{exchange:?}");
    }
}

#[test]
fn a_rule_with_an_empty_pointer_checks_free_text() {
    let rule = ArgumentRule::allow("sql", "", "^select ").unwrap();
    let layer = build_eager_layer(Policy::allow_all().argument_rule(rule));
    for (input, is_allowed) in
        [("select 1", true), ("drop table t", false), (r#""select 1""#, false)]
    {
        let responses = json!({"output": [{"type": "custom_tool_call", "call_id": "1", "name": "sql", "input": input}]});
        let chat = json!({"choices": [{"message": {"tool_calls": [{"id": "1", "custom": {"name": "sql", "input": input}}]}}]});
        for (path, reply) in
            [(RESPONSES_PATH, responses.to_string()), (CHAT_PATH, chat.to_string())]
        {
            let exchange = send_with_replies(&layer, build_request(path, "{}"), &[&reply]);
            assert_eq!(exchange.body == reply, is_allowed, "{exchange:?}");
        }
    }
}

#[test]
fn an_incomplete_call_is_never_released() {
    let mut unfinished_block = build_block_events(0, build_tool_use("ok", json!({})), &[]);
    unfinished_block.pop();
    let partial = json!({"functionCall": {"name": "ok", "partialArgs": [], "willContinue": true}});
    for (endpoint, reply) in [
        (Endpoint::Messages, encode_sse(&unfinished_block)),
        (Endpoint::Messages, encode_message_stream(&[unfinished_block])),
        (Endpoint::Chat, encode_sse(&[json!({"choices": [build_chat_call_start("ok", "{")]})])),
        (
            Endpoint::Responses,
            encode_sse(&[build_item_event("added", &build_function_call("ok", ""))]),
        ),
        (
            Endpoint::Gemini,
            encode_sse(&[
                json!({"candidates": [{"content": {"parts": [partial]}, "finishReason": "STOP"}]}),
            ]),
        ),
    ] {
        let actual = filter_reply(
            endpoint,
            true,
            (Mode::Eager, deny_secret_policy()),
            reply.into(),
            usize::MAX,
        );
        assert!(
            extract_call_names(endpoint, &actual).is_empty()
                && String::from_utf8_lossy(&actual).contains("error")
        );
    }
}

#[test]
fn without_argument_rules_a_granted_call_keeps_its_original_deltas() {
    let deltas = ["{", "}"].map(|text| json!({"type": "input_json_delta", "partial_json": text}));
    let reply =
        encode_message_stream(&[build_block_events(0, build_tool_use("ok", json!({})), &deltas)]);
    let exchange = send_with_replies(
        &deny_secret_layer(),
        build_request(MESSAGES_PATH, json!({"stream": true})),
        &[&reply],
    );
    assert_eq!(exchange.body, reply);
}
