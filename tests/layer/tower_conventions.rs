//! Request and response extensions, hooks as closures, handles and trailers.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use rstest::rstest;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};
use tower_toolgate::audit::Event;
use tower_toolgate::settings::{Api, Mode};
use tower_toolgate::{Body, ErrorCode, Grants, Policy, Refusal, Settings, ToolGate, ToolGateLayer};

use crate::harness::*;
use crate::reference::block_on;

fn build_body() -> Value {
    let tools: Vec<_> = (0..12).map(|index| json!({"name": format!("tool_{index}")})).collect();
    json!({"messages": [], "tools": tools})
}

#[test]
fn settings_in_an_extension_apply_to_that_request_only() {
    let layer = ToolGateLayer::new(Policy::allow_all());
    let mut request = build_request(MESSAGES_PATH, build_body());
    request
        .extensions_mut()
        .insert(Arc::new(Settings { mode: Mode::Eager, ..Settings::default() }));
    assert_eq!(send_request(&layer, request).upstream_json(), build_body());
    assert!(post_json(&layer, MESSAGES_PATH, build_body()).upstream_body().contains("ToolSearch"));
}

#[test]
fn an_api_extension_makes_a_custom_path_inspected() {
    let mut request =
        build_request("/llm/run", json!({"messages": [], "tools": [{"name": "secret"}]}));
    request.extensions_mut().insert(Api::Messages);
    assert_eq!(
        send_request(&deny_secret_layer(), request).upstream_json(),
        json!({"messages": []})
    );
}

#[test]
fn a_revocation_reaches_every_derived_layer() {
    let base = ToolGateLayer::new(Policy::allow_all());
    let derived = base.clone().with_settings(Settings { mode: Mode::Eager, ..Settings::default() });
    base.handle().set_policy(Policy::allow_all().deny(["tool_3"]));
    assert!(!post_json(&derived, MESSAGES_PATH, build_body()).upstream_body().contains("tool_3"));
}

#[test]
fn a_request_without_an_account_is_refused_on_a_tool_free_route() {
    let layer = ToolGateLayer::new(Policy::allow_all().account("ci", Grants::all()));
    post_json(&layer, "/v1/embeddings", json!({})).assert_refused(401, "named accounts");
}

#[test]
fn a_grant_source_can_refuse_with_its_own_status() {
    let layer = deny_secret_layer().with_grants(|_: &Parts| async {
        Err(Refusal::from_host(StatusCode::PAYMENT_REQUIRED, "the plan has expired").into())
    });
    post_json(&layer, MESSAGES_PATH, build_body()).assert_refused(402, "the plan has expired");
}

#[test]
fn a_refusal_is_a_response_extension() {
    let upstream =
        service_fn(async |_: Request<Body>| Ok::<_, Infallible>(Response::new(Body::default())));
    let request = build_request("/v1/messages/batches", "{}").map(Full::new);
    let response =
        block_on(ToolGate::new(upstream, deny_secret_policy()).oneshot(request)).unwrap();
    assert_eq!(
        response.extensions().get().map(Refusal::error_code),
        Some(ErrorCode::RouteNotInspected)
    );
}

#[rstest]
#[case::buffered("application/json", r#"{"choices":[]}"#)]
#[case::streamed(
    "text/event-stream",
    "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n"
)]
fn trailers_reach_the_client(#[case] content_type: &'static str, #[case] reply: &'static str) {
    let trailers = HeaderMap::from_iter([("x-cost".parse().unwrap(), 7.into())]);
    let sent_trailers = trailers.clone();
    let upstream = service_fn(move |_: Request<Body>| {
        let body = Full::new(Bytes::from(reply))
            .with_trailers(std::future::ready(Some(Ok(sent_trailers.clone()))));
        async move { Response::builder().header("content-type", content_type).body(body) }
    });
    let request = build_request(CHAT_PATH, json!({"messages": []})).map(Full::new);
    let body = block_on(async {
        let response = deny_secret_layer().layer(upstream).oneshot(request).await.unwrap();
        response.into_body().collect().await.unwrap()
    });
    assert_eq!(body.trailers(), Some(&trailers));
}

/// Sends a Chat request with `n` choices and a host's request id, and returns the audit events.
fn collect_events(reply: &Value) -> Vec<String> {
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&events);
    let layer = deny_secret_layer().with_observer(move |event: Event<'_>| {
        log.lock().unwrap().push(match event {
            Event::Call(call) => {
                format!(
                    "{:?} {} released={}",
                    call.extensions().get::<u32>(),
                    call.tool,
                    call.released
                )
            }
            Event::Request(request) => {
                format!(
                    "{:?} usage_unknown={}",
                    request.extensions().get::<u32>(),
                    request.rounds[0].usage_unknown
                )
            }
            _ => unreachable!(),
        });
    });
    let mut request = build_request(CHAT_PATH, json!({"messages": [], "n": 2}));
    request.extensions_mut().insert(42u32);
    send_with_replies(&layer, request, &[&reply.to_string()]);
    events.lock().unwrap().clone()
}

#[test]
fn an_allowed_call_in_a_refused_reply_is_not_audited_as_released() {
    let build_choice = |name| json!({"message": {"tool_calls": [{"id": "c", "function": {"name": name, "arguments": "{}"}}]}});
    let reply = json!({"choices": [build_choice("read"), build_choice("secret")], "usage": {"prompt_tokens": 1}});
    let expected = [
        "Some(42) read released=false",
        "Some(42) secret released=false",
        "Some(42) usage_unknown=false",
    ];
    assert_eq!(collect_events(&reply), expected);
}

#[test]
fn a_reply_without_usage_is_audited_as_unknown() {
    assert_eq!(collect_events(&json!({"choices": []})), ["Some(42) usage_unknown=true"]);
}
