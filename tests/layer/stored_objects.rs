//! Responses and conversations that the provider stores.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request};
use rstest::rstest;
use serde_json::{Value, json};
use tower_toolgate::audit::Outcome;
use tower_toolgate::{Account, Grants, Policy, ProviderKey, Settings, ToolGateLayer};

use crate::harness::*;

const STORED_RESPONSE: &str = r#"{"id":"resp_A1","output":[{"type":"message","id":"msg_A1","role":"assistant","content":[]}]}"#;
const STREAM_START: &str =
    "data: {\"type\":\"response.created\",\"response\":{\"id\":\"resp_A1\"}}\n\n";

fn build_layer() -> ToolGateLayer {
    ToolGateLayer::new(
        Policy::allow_all().account("first", Grants::all()).account("second", Grants::all()),
    )
}

fn build_account_request(
    account: &str,
    method: Method,
    path: &str,
    body: Option<&Value>,
) -> Request<Bytes> {
    let request = Request::builder().method(method).uri(path).extension(Account::new(account));
    request.body(body.map_or_default(|body| body.to_string().into())).unwrap()
}

fn create_as_first(layer: &ToolGateLayer, path: &str, reply: &str) {
    let request =
        build_account_request("first", Method::POST, path, Some(&json!({"input": "Hi."})));
    assert_eq!(send_with_replies(layer, request, &[reply]).status, 200);
}

#[rstest]
#[case::get(Method::GET, "/v1/responses/resp_A1", None)]
#[case::delete(Method::DELETE, "/v1/responses/resp_A1", None)]
#[case::cancel(Method::POST, "/v1/responses/resp_A1/cancel", None)]
#[case::input_items(Method::GET, "/v1/responses/resp_A1/input_items", None)]
#[case::previous(Method::POST, RESPONSES_PATH, Some(json!({"previous_response_id": "resp_A1"})))]
#[case::previous_in_background(Method::POST, RESPONSES_PATH, Some(json!({"previous_response_id": "resp_A1", "background": true})))]
#[case::count(Method::POST, "/v1/responses/input_tokens", Some(json!({"previous_response_id": "resp_A1"})))]
#[case::item(Method::POST, RESPONSES_PATH, Some(json!({"input": [{"type": "item_reference", "id": "msg_A1"}]})))]
#[case::item_with_role(Method::POST, RESPONSES_PATH, Some(json!({"input": [{"type": "item_reference", "role": "user", "id": "msg_A1"}]})))]
#[case::item_in_new_conversation(Method::POST, "/v1/conversations", Some(json!({"items": [{"type": "item_reference", "id": "msg_A1"}]})))]
#[case::conversation(Method::POST, RESPONSES_PATH, Some(json!({"conversation": "conv_A1"})))]
#[case::conversation_object(Method::POST, RESPONSES_PATH, Some(json!({"conversation": {"id": "conv_A1"}})))]
#[case::conversation_items(Method::POST, "/v1/conversations/conv_A1/items", Some(json!({})))]
fn only_the_owner_can_use_a_stored_object(
    #[case] method: Method,
    #[case] path: &str,
    #[case] body: Option<Value>,
) {
    let layer = build_layer();
    create_as_first(&layer, RESPONSES_PATH, STORED_RESPONSE);
    create_as_first(&layer, "/v1/conversations", r#"{"id":"conv_A1"}"#);
    let build = |account| build_account_request(account, method.clone(), path, body.as_ref());

    let refused = send_request(&layer, build("second"));
    assert!(
        refused.upstream_requests.is_empty() && refused.body.contains("no record"),
        "{refused:?}"
    );
    assert_eq!(send_request(&layer, build("first")).upstream_requests.len(), 1);

    let mut with_own_key = build("second");
    with_own_key.extensions_mut().insert(ProviderKey::Exclusive);
    assert_eq!(send_request(&layer, with_own_key).upstream_requests.len(), 1);
}

#[test]
fn a_response_can_be_cancelled_before_its_stream_ends() {
    let layer = build_layer();
    create_as_first(&layer, RESPONSES_PATH, STREAM_START);
    let cancel = build_account_request("first", Method::POST, "/v1/responses/resp_A1/cancel", None);
    assert_eq!(send_request(&layer, cancel).upstream_requests.len(), 1);
}

#[test]
fn a_shared_key_closes_storage_routes_without_an_owner() {
    let send = |path| {
        let mut request = build_account_request("first", Method::GET, path, None);
        request.extensions_mut().insert(ProviderKey::Shared);
        send_request(&build_layer(), request)
    };
    send("/v1/files").assert_refused(403, "exempt_routes");
    assert_eq!(send("/v1/models").status, 200);
}

#[rstest]
#[case::granted("read_row", 200)]
#[case::denied("read_secret", 403)]
fn calls_in_a_fetched_response_are_authorized(#[case] name: &str, #[case] expected_status: u16) {
    let call = json!({"type": "function_call", "call_id": "c1", "name": name, "arguments": r#"{"row":"R7"}"#});
    let reply = json!({"id": "resp_A1", "output": [call]}).to_string();
    let request = Request::get("/v1/responses/resp_A1").body(Bytes::new()).unwrap();
    let exchange = send_with_replies(&deny_secret_layer(), request, &[&reply]);
    assert_eq!((exchange.status, exchange.upstream_body()), (expected_status, ""));
    assert_eq!(exchange.body.contains("R7"), expected_status == 200);
}

fn build_dry_run_layer() -> ToolGateLayer {
    let policy =
        deny_secret_policy().account("first", Grants::all()).account("second", Grants::all());
    ToolGateLayer::new(policy).with_settings(Settings { dry_run: true, ..Settings::default() })
}

fn build_shared_key_request(account: &str, path: &str, body: &Value) -> Request<Bytes> {
    let mut request = build_account_request(account, Method::POST, path, Some(body));
    request.extensions_mut().insert(ProviderKey::Shared);
    request
}

#[rstest]
#[case::unchecked_route("second", "/v1/conversations", json!({"items": [{"type": "item_reference", "id": "msg_A1"}]}))]
#[case::unknown_account("third", RESPONSES_PATH, json!({"previous_response_id": "resp_A1"}))]
#[case::unknown_account_by_path("third", "/v1/responses/resp_A1/cancel", json!({}))]
#[case::unknown_account_by_storage_route("third", "/v1/vector_stores/v1/search", json!({}))]
#[case::invalid_body("second", RESPONSES_PATH, json!({"previous_response_id": "resp_A1", "tools": 1}))]
#[case::foreign_body("second", RESPONSES_PATH, json!({"previous_response_id": "resp_A1", "contents": [], "toolConfig": {}}))]
fn a_dry_run_checks_ownership_after_a_refusal_that_it_waives(
    #[case] account: &str,
    #[case] path: &str,
    #[case] body: Value,
) {
    let layer = build_dry_run_layer();
    let create = build_shared_key_request("first", RESPONSES_PATH, &json!({"input": "Hi."}));
    send_with_replies(&layer, create, &[STORED_RESPONSE]);
    let exchange = send_request(&layer, build_shared_key_request(account, path, &body));
    assert!(exchange.status >= 400 && exchange.upstream_requests.is_empty(), "{exchange:?}");
}

#[rstest]
#[case::can_name_an_object(RESPONSES_PATH, 415)]
#[case::cannot_name_an_object(MESSAGES_PATH, 200)]
fn a_dry_run_refuses_a_compressed_body_only_if_ownership_depends_on_it(
    #[case] path: &str,
    #[case] expected_status: u16,
) {
    let mut request = build_shared_key_request("second", path, &json!({}));
    request.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
    assert_eq!(send_request(&build_dry_run_layer(), request).status, expected_status);
}

#[rstest]
#[case::response(
    RESPONSES_PATH,
    json!({"tools": [{"type": "function", "name": "secret"}], "tool_choice": {"type": "function", "name": "secret"}}),
    json!({"previous_response_id": "object_1"}),
    403,
)]
#[case::duplicate_tools(
    RESPONSES_PATH,
    json!({"tools": [{"type": "function", "name": "a"}, {"type": "function", "name": "a", "strict": true}]}),
    json!({"previous_response_id": "object_1"}),
    400,
)]
#[case::long_tool_name(
    RESPONSES_PATH,
    json!({"tools": [{"type": "function", "name": "a".repeat(2000)}]}),
    json!({"previous_response_id": "object_1"}),
    400,
)]
#[case::conversation("/v1/conversations", json!({}), json!({"conversation": "object_1"}), 403)]
fn a_dry_run_records_the_owner_after_a_refusal_that_it_waives(
    #[case] path: &str,
    #[case] body: Value,
    #[case] next_body: Value,
    #[case] waived_status: u16,
) {
    let observer = Arc::new(RecordingObserver::default());
    let layer = build_dry_run_layer().with_observer(Arc::clone(&observer));
    let mut create = build_shared_key_request("first", path, &body);
    create.headers_mut().insert("accept-encoding", "gzip".parse().unwrap());
    let exchange = send_with_replies(&layer, create, &[r#"{"id":"object_1","output":[]}"#]);
    assert_eq!(exchange.upstream_json(), body);
    let encoding = exchange.upstream_requests[0].0.get("accept-encoding");
    assert!(encoding.is_none_or(|encoding| encoding == "identity"), "{encoding:?}");
    let outcomes: Vec<_> =
        observer.requests.lock().unwrap().iter().map(|record| record.outcome).collect();
    assert!(
        matches!(outcomes[..], [Outcome::Refused(status, _)] if status == waived_status),
        "{outcomes:?}"
    );

    for (account, expected_count) in [("first", 1), ("second", 0)] {
        let request = build_shared_key_request(account, RESPONSES_PATH, &next_body);
        assert_eq!(send_request(&layer, request).upstream_requests.len(), expected_count);
    }
}
