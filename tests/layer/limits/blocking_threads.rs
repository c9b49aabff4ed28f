//! Expensive work leaves the async worker, and ordinary work does not.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};
use tower_toolgate::search::WordMatch;
use tower_toolgate::{Body, ToolGateLayer};

use crate::harness::*;

/// Sends `body` on a new runtime, and returns whether that runtime started a blocking thread. The
/// model answers with the blocks `content` in the first round.
fn uses_blocking_thread(layer: &ToolGateLayer, body: &Value, content: Vec<Value>) -> bool {
    let has_started_thread = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_started_thread);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .on_thread_start(move || flag.store(true, Ordering::SeqCst))
        .build()
        .unwrap();
    let reply = json!({"role": "assistant", "content": content}).to_string();
    let mut first_reply = Some(reply);
    let upstream = tower::service_fn(move |_| {
        let reply = first_reply.take().unwrap_or_else(|| r#"{"content":[]}"#.to_owned());
        std::future::ready(Ok::<_, Infallible>(Response::new(Body::from(reply))))
    });
    let request = Request::post(MESSAGES_PATH).body(Body::from(body.to_string())).unwrap();
    let response = runtime.block_on(layer.layer(upstream).oneshot(request)).unwrap();
    assert_eq!(response.status(), 200);
    has_started_thread.load(Ordering::SeqCst)
}

fn build_body(tool_count: usize, schema: &Value, message_count: usize) -> Value {
    let build_tool = |index| {
        let description = format!("{index} word ").repeat(100);
        json!({"name": format!("tool_{index}"), "description": description, "input_schema": schema})
    };
    let mut tools: Vec<_> = (0..tool_count).map(build_tool).collect();
    tools.push(json!({"name": "Read", "input_schema": {}}));
    let messages = vec![json!({"role": "user", "content": "Begin."}); message_count];
    json!({"model": "claude-sonnet-4-6", "tools": tools, "messages": messages})
}

fn build_calls(name: &str, call_count: usize) -> Vec<Value> {
    let build_call = |index| json!({"type": "tool_use", "id": format!("call_{index}"), "name": name, "input": {}});
    (0..call_count).map(build_call).collect()
}

#[test]
fn a_large_tool_list_uses_a_blocking_thread_only_until_it_is_cached() {
    let layer = ToolGateLayer::new(deny_secret_policy());
    let body = build_body(1000, &json!({}), 1);
    assert!(uses_blocking_thread(&layer, &body, Vec::new()));
    assert!(!uses_blocking_thread(&layer, &body, Vec::new()));
}

#[test]
fn a_history_of_many_items_uses_a_blocking_thread_even_if_it_is_cached() {
    let layer = ToolGateLayer::new(deny_secret_policy());
    let body = build_body(20, &json!({}), 10_000);
    assert!(uses_blocking_thread(&layer, &body, Vec::new()));
    assert!(uses_blocking_thread(&layer, &body, Vec::new()));
}

fn build_search(tool_count: usize) -> (Value, Vec<Value>) {
    let mut body = build_body(tool_count, &json!({}), 1);
    body["model"] = "a-model-without-hosted-search".into();
    let mut calls = build_calls("ToolSearch", 1);
    calls[0]["input"]["query"] = "word".into();
    (body, calls)
}

#[test]
fn a_search_uses_a_blocking_thread_only_to_build_its_index() {
    let layer = ToolGateLayer::new(deny_secret_policy());
    let (body, calls) = build_search(200);
    assert!(uses_blocking_thread(&layer, &body, calls.clone()));
    assert!(!uses_blocking_thread(&layer, &body, calls));
}

#[test]
fn a_hosts_ranker_never_runs_on_the_async_worker() {
    let layer = ToolGateLayer::new(deny_secret_policy());
    let (body, calls) = build_search(12);
    assert!(!uses_blocking_thread(&layer, &body, calls.clone()));
    assert!(uses_blocking_thread(&layer.with_ranker(WordMatch), &body, calls));
}

#[tokio::test]
async fn other_tasks_run_while_a_large_body_is_read() {
    let frames =
        (0..100).map(|_| Ok::<_, Infallible>(Frame::data(Bytes::from(vec![b' '; 1 << 16]))));
    let other_task = tokio::spawn(async {});
    let last_frame = std::iter::once_with(move || {
        assert!(other_task.is_finished());
        Ok(Frame::data(Bytes::from_static(b"{}")))
    });
    let body = StreamBody::new(futures_util::stream::iter(frames.chain(last_frame)));
    let upstream = tower::service_fn(async |_| {
        Ok::<_, Infallible>(Response::new(Body::from(r#"{"content":[]}"#.to_owned())))
    });
    let service = ToolGateLayer::new(deny_secret_policy()).layer(upstream);
    let response = service.oneshot(Request::post(MESSAGES_PATH).body(body).unwrap()).await;
    assert_eq!(response.unwrap().status(), 200);
}

#[cfg(feature = "inline")]
#[rstest::rstest]
#[case::one_call(json!({}), build_calls("Read", 1), false)]
#[case::many_calls(json!({}), build_calls("Read", 300), true)]
#[case::plain_schema(json!({"type": "object"}), build_calls("tool_0", 1), false)]
#[case::schema_with_pattern(json!({"pattern": "a"}), build_calls("tool_0", 1), true)]
fn calls_use_a_blocking_thread_according_to_their_total_work(
    #[case] schema: Value,
    #[case] calls: Vec<Value>,
    #[case] expected: bool,
) {
    let body = build_body(20, &schema, 1);
    assert_eq!(
        uses_blocking_thread(&ToolGateLayer::new(deny_secret_policy()), &body, calls),
        expected
    );
}
