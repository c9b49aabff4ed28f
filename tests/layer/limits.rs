//! Input that exceeds a limit, and input that could exhaust CPU time or memory.

mod blocking_threads;
#[cfg(feature = "inline")]
mod schema_validation;

use serde_json::{Value, json};
use tower_toolgate::settings::Limits;
use tower_toolgate::{Settings, ToolGateLayer};

use crate::call_filtering::{build_block_events, build_tool_use, encode_message_stream};
use crate::harness::*;
use crate::support::run_with_resource_limits;

fn build_limited_layer(change: impl FnOnce(&mut Limits)) -> ToolGateLayer {
    let mut settings = Settings { on_demand: vec!["later".into()], ..Settings::default() };
    change(&mut settings.limits);
    ToolGateLayer::new(deny_secret_policy()).with_settings(settings)
}

fn join_entries(count: usize, entry: impl Fn(usize) -> String) -> String {
    (0..count).map(entry).collect::<Vec<_>>().join(",")
}

fn repeat_entry(count: usize, entry: &str) -> String {
    format!("{entry},").repeat(count - 1) + entry
}

#[test]
fn a_large_body_gets_413() {
    run_with_resource_limits(|| {
        let body = " ".repeat((128 << 20) + 1);
        post_json(&deny_secret_layer(), MESSAGES_PATH, body)
            .assert_refused(413, "limits.request_bytes");
    });
}

#[test]
fn too_many_buffered_bytes_get_503_and_are_released() {
    let layer = build_limited_layer(|limits| limits.buffered_bytes = 4000);
    post_json(&layer, MESSAGES_PATH, format!("{:4001}", "{}"))
        .assert_refused(503, "limits.buffered_bytes");
    for _ in 0..10 {
        assert_eq!(post_json(&layer, MESSAGES_PATH, format!("{:2000}", "{}")).status, 200);
    }
}

#[test]
fn each_tool_limit_applies_at_its_exact_value() {
    let build_function =
        |name: String| format!(r#"{{"name":"{name}","function":{{"name":"{name}"}}}}"#);
    let build_tools = |count| join_entries(count, |index| build_function(format!("t{index}")));
    type Body<'a> = &'a dyn Fn(usize) -> String;
    let rows: [(_, _, _, Body<'_>); 5] = [
        (MESSAGES_PATH, "limits.tools", 20_000, &|count| {
            format!(r#"{{"tools":[{}]}}"#, build_tools(count))
        }),
        (CHAT_PATH, "limits.chat_tools", 128, &|count| {
            format!(r#"{{"tools":[{}]}}"#, build_tools(count))
        }),
        (GEMINI_PATH, "limits.gemini_tools", 512, &|count| {
            format!(r#"{{"tools":[{{"functionDeclarations":[{}]}}]}}"#, build_tools(count))
        }),
        (MESSAGES_PATH, "limits.name_bytes", 1024, &|bytes| {
            format!(r#"{{"tools":[{}]}}"#, build_function("a".repeat(bytes)))
        }),
        (MESSAGES_PATH, "limits.depth", 512, &|depth| {
            format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
        }),
    ];
    for (path, key, limit, body) in rows {
        assert_eq!(post_json(&deny_secret_layer(), path, body(limit)).status, 200, "{key}");
        post_json(&deny_secret_layer(), path, body(limit + 1)).assert_refused(400, key);
    }
}

#[test]
fn millions_of_tools_are_refused_before_they_fill_memory() {
    run_with_resource_limits(|| {
        let group = format!(
            r#"{{"type":"namespace","name":"n","tools":[{}]}}"#,
            repeat_entry(1000, r#"{"name":"a"}"#)
        );
        let tools = repeat_entry(1_800_000, r#"{"name":"a"}"#);
        let groups = repeat_entry(1800, &group);
        for (path, body, entries) in [
            (MESSAGES_PATH, r#"{"tools":[@]}"#, &tools),
            (GEMINI_PATH, r#"{"tools":[{"functionDeclarations":[@]}]}"#, &tools),
            (RESPONSES_PATH, r#"{"tools":[{"type":"namespace","name":"n","tools":[@]}]}"#, &groups),
            (RESPONSES_PATH, r#"{"input":[@]}"#, &groups.replace("namespace", "additional_tools")),
        ] {
            post_json(&deny_secret_layer(), path, body.replace('@', entries))
                .assert_refused(400, "limit");
        }
    });
}

#[test]
fn millions_of_empty_values_are_refused_before_they_fill_memory() {
    run_with_resource_limits(|| {
        for (body, count) in
            [(r#"{"messages":[@]}"#, 10_000_000), (r#"{"messages":[{"content":[@]}]}"#, 2_000_000)]
        {
            let body = body.replace('@', &repeat_entry(count, "{}"));
            post_json(&deny_secret_layer(), MESSAGES_PATH, body).assert_refused(400, "limit");
        }
        let commas = json!({"a": ",".repeat(3_000_000)});
        assert_eq!(post_json(&deny_secret_layer(), MESSAGES_PATH, commas).status, 200);
    });
}

#[test]
fn a_long_label_is_not_copied_for_each_remote_tool() {
    run_with_resource_limits(|| {
        let label = "a".repeat(1 << 20);
        let names = vec!["b"; 1000];
        let server = json!({"type": "mcp", "server_label": label, "server_url": "u", "allowed_tools": names});
        post_json(&deny_secret_layer(), RESPONSES_PATH, json!({"tools": [server]}))
            .assert_refused(403, "only tools that the provider runs");
    });
}

#[test]
fn deep_nesting_is_refused_wherever_it_is() {
    run_with_resource_limits(|| {
        let deep = "[".repeat(200_000) + &"]".repeat(200_000);
        let namespaces =
            r#"{"type":"namespace","name":"n","tools":["#.repeat(100) + &"]}".repeat(100);
        for (path, body, cause) in [
            (MESSAGES_PATH, r#"{"a":@}"#, "depth"),
            (MESSAGES_PATH, r#"{"system":@}"#, "depth"),
            (MESSAGES_PATH, r#"{"tools":[{"name":"a","input_schema":@}]}"#, "depth"),
            (CHAT_PATH, r#"{"messages":[{"content":[{"a":@}]}]}"#, "depth"),
            (RESPONSES_PATH, &format!(r#"{{"tools":[{namespaces}]}}"#), "nest"),
        ] {
            post_json(&deny_secret_layer(), path, body.replace('@', &deep))
                .assert_refused(400, cause);
        }
        // `limits.depth` does not apply to arguments inside a string, or to a reply.
        let call = json!({"id": "1", "function": {"name": "a", "arguments": deep}});
        let assistant_message = json!({"role": "assistant", "tool_calls": [call]});
        let reply = json!({"choices": [{"message": assistant_message}]}).to_string();
        let exchange = send_with_replies(
            &deny_secret_layer(),
            build_request(CHAT_PATH, json!({"messages": [assistant_message]})),
            &[&reply],
        );
        assert_eq!(exchange.body, reply);
    });
}

fn build_call_reply(name: &str, input: Value) -> String {
    json!({"content": [build_tool_use(name, input)]}).to_string()
}

#[test]
fn hidden_rounds_end_at_the_limit() {
    let denied = build_call_reply("secret", json!({}));
    let body = build_request(MESSAGES_PATH, r#"{"tools":[{"name":"ok"}]}"#);
    let exchange = send_with_replies(&deny_secret_layer(), body, &[denied.as_str(); 20]);
    assert!(exchange.status == 422 && exchange.body.contains("limits.rounds"), "{}", exchange.body);
    assert_eq!(exchange.upstream_requests.len(), 11);
    assert!(exchange.upstream_requests[10].1.contains(r#""tool_choice":{"type":"none"}"#));
}

#[test]
fn a_long_query_is_corrected() {
    let search = build_call_reply("ToolSearch", json!({"query": "a".repeat(4097)}));
    let exchange = send_with_replies(
        &build_limited_layer(|_| ()),
        build_request(MESSAGES_PATH, r#"{"tools":[{"name":"later"}]}"#),
        &[&search],
    );
    assert!(exchange.upstream_requests[1].1.contains("longer than 4096 bytes"));
}

#[test]
fn a_reply_over_the_limit_is_an_error_and_releases_nothing() {
    let build_delta = |text| json!({"type": "input_json_delta", "partial_json": text});
    let mut unfinished_block =
        build_block_events(0, build_tool_use("ok", json!({})), &vec![build_delta("    "); 100]);
    unfinished_block.pop();
    let large = build_call_reply("ok", json!({"id": "a".repeat(5000)}));
    for reply in [
        large.clone(),
        format!("data: {large}"),
        crate::call_filtering::encode_sse(&unfinished_block),
    ] {
        let layer = build_limited_layer(|limits| limits.reply_bytes = 4096);
        let exchange = send_with_replies(&layer, build_request(MESSAGES_PATH, "{}"), &[&reply]);
        assert!(
            exchange.body.contains("limits.reply_bytes") && !exchange.body.contains("tool_use"),
            "{exchange:?}"
        );
    }
    let small =
        encode_message_stream(&[build_block_events(0, build_tool_use("ok", json!({})), &[])]);
    let layer = build_limited_layer(|limits| limits.reply_bytes = 4096);
    assert_eq!(
        send_with_replies(&layer, build_request(MESSAGES_PATH, "{}"), &[&small]).body,
        small
    );
}
