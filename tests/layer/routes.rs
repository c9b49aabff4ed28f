//! Malformed or ambiguous routes, headers and bodies.

use bytes::Bytes;
use http::Request;
use serde_json::json;
use tower_toolgate::{Policy, ToolGateLayer};

use crate::harness::*;
use crate::reference::case::build_tool;
use crate::support::{Client, Endpoint, catalog};

const OK_AND_SECRET: &str = r#"{"tools":[{"name":"ok"},{"name":"secret"}]}"#;
const ONLY_OK: &str = r#"{"tools":[{"name":"ok"}]}"#;

fn build_request_with_headers(headers: &[(&'static str, &str)]) -> Request<Bytes> {
    let mut request = build_request(MESSAGES_PATH, OK_AND_SECRET);
    for (name, value) in headers {
        request.headers_mut().append(*name, value.parse().unwrap());
    }
    request
}

#[test]
fn every_equivalent_path_is_inspected() {
    for path in [
        "/messages",
        "/anthropic/v1/messages/",
        "//v1//MESSAGES?beta=true",
        "/v1/%6dessages",
        "/v1%2Fmessages;v=1",
        "/v1/embeddings/../messages",
    ] {
        assert_eq!(
            post_json(&deny_secret_layer(), path, OK_AND_SECRET).upstream_body(),
            ONLY_OK,
            "{path}"
        );
    }
    let get = Request::get(MESSAGES_PATH).body(OK_AND_SECRET.into()).unwrap();
    assert_eq!(send_request(&deny_secret_layer(), get).upstream_body(), ONLY_OK);
}

/// Some servers end the path at `;`, and a proxy that decodes it first ends it at `?` or `#`.
#[test]
fn an_ambiguous_path_is_refused() {
    let layer = build_eager_layer(deny_secret_policy().exempt_routes(["*/batches"]));
    for path in [
        "/v1/messages;/count_tokens",
        "/v1/messages%3F/count_tokens",
        "/v1/chat/completions%23/../../messages",
        "/v1/messages;/../batches",
    ] {
        post_json(&layer, path, "{}").assert_refused(403, "route");
    }
    let stored = Request::get("/v1/responses/r;/../../models").body(Bytes::new());
    send_request(&layer, stored.unwrap()).assert_refused(403, "route");
}

#[test]
fn routes_that_cannot_be_checked_are_refused_unless_exempt() {
    for route in [
        "POST /v1/messages/batches",
        "GET /v1/messages/batches/b/results",
        "POST /v1/batches",
        "POST /v1beta/models/m:batchGenerateContent",
        "GET /v1beta/interactions",
        "GET /v1/responses/r/input_items",
        "POST /v1/conversations/c/items",
        "GET /v1/chat/completions/c",
        "POST /v1/threads/t/messages",
        "POST /v1/assistants",
        "POST /v1/agents",
        "POST /v1/realtime/calls",
        "POST /model/meta.llama3/invoke",
        "POST /model-invocation-job",
        "POST /api/chat",
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        let body = if method == "GET" { "" } else { OK_AND_SECRET };
        let call = |policy| {
            let request = Request::builder().method(method).uri(path).body(body.into());
            send_request(&build_eager_layer(policy), request.unwrap())
        };
        call(deny_secret_policy().exempt_routes(["/other"])).assert_refused(403, "exempt");
        let exempt = deny_secret_policy().exempt_routes([path.split('?').next().unwrap()]);
        assert_eq!(call(exempt).upstream_body(), body);
        assert_eq!(call(Policy::allow_all()).upstream_body(), body);
    }
    assert_eq!(post_json(&deny_secret_layer(), "/v1/embeddings", "{}").upstream_body(), "{}");
    assert_eq!(
        post_json(
            &build_eager_layer(deny_secret_policy().exempt_routes(["*"])),
            MESSAGES_PATH,
            OK_AND_SECRET
        )
        .upstream_body(),
        ONLY_OK
    );
}

#[test]
fn an_upgrade_gets_426() {
    for path in [RESPONSES_PATH, "/v1/realtime", "/ws/BidiGenerateContent"] {
        let request = Request::get(path).header("Upgrade", "WebSocket").body(Bytes::new());
        send_request(&deny_secret_layer(), request.unwrap()).assert_refused(426, "WebSocket");
    }
}

#[test]
fn the_content_type_does_not_affect_inspection() {
    for content_type in ["Application/JSON; charset=UTF-8", "text/plain", "multipart/form-data"] {
        let exchange = send_request(
            &deny_secret_layer(),
            build_request_with_headers(&[("content-type", content_type)]),
        );
        assert_eq!(exchange.upstream_body(), ONLY_OK);
    }
}

#[test]
fn a_body_that_is_still_encoded_gets_415() {
    let repeated_header = [("content-encoding", "identity"), ("content-encoding", "GZIP")];
    send_request(&deny_secret_layer(), build_request_with_headers(&repeated_header))
        .assert_refused(415, "Content-Encoding");
}

#[test]
fn ambiguous_or_invalid_bodies_get_400() {
    for (path, body, cause) in [
        (MESSAGES_PATH, r#"{"tools":[],"tools":[{"name":"secret"}]}"#, "twice"),
        (MESSAGES_PATH, r#"{"tools":[],"TOOLS":[{"name":"secret"}]}"#, "twice"),
        (MESSAGES_PATH, r#"{"Tools":[{"name":"secret"}]}"#, "must be spelled"),
        (MESSAGES_PATH, r#"{"tools":[{"name":"ok","n\u0061me":"secret"}]}"#, "twice"),
        (CHAT_PATH, r#"{"tools":[{"function":{"name":"ok","Name":"secret"}}]}"#, "twice"),
        (
            CHAT_PATH,
            r#"{"tools":[{"function":{"name":"ok"},"custom":{"name":"secret"}}]}"#,
            "either",
        ),
        (
            GEMINI_PATH,
            r#"{"tools":[{"functionDeclarations":[],"function_declarations":[]}]}"#,
            "two spellings",
        ),
        (CONVERSE_PATH, r#"{"toolConfig":{"tools":[],"Tools":[]}}"#, "twice"),
        (
            MESSAGES_PATH,
            r#"{"tools":[{"name":"a"},{"name":"a","description":"b"}]}"#,
            "its own name",
        ),
        (MESSAGES_PATH, r#"{"tools":[{"name":"secret"},]}"#, "invalid JSON"),
        (MESSAGES_PATH, r#"{} {"tools":[{"name":"secret"}]}"#, "invalid JSON"),
        (MESSAGES_PATH, r#"{"tools":{"name":"secret"}}"#, "expected a list"),
        (MESSAGES_PATH, r#"{"tools":"[]"}"#, "expected a list"),
        (MESSAGES_PATH, r#"{"tools":[{"name":["secret"]}]}"#, "expected a string"),
        (MESSAGES_PATH, "[]", "expected an object"),
    ] {
        post_json(&deny_secret_layer(), path, body).assert_refused(400, cause);
    }
    let utf16 = Request::post(MESSAGES_PATH).body(Bytes::from_static(b"\xff\xfe{\0}\0"));
    send_request(&deny_secret_layer(), utf16.unwrap()).assert_refused(400, "UTF-8");
}

#[test]
fn names_are_decoded_and_folded_before_deny_matching() {
    let layer = build_eager_layer(Policy::allow_all().deny(["drop_table"]));
    for name in [r"\u0064rop_table", "Drop-Table", "drop table", " drop.table ", "dropTable"] {
        let body = format!(r#"{{"t\u006fols":[{{"name":"{name}"}}]}}"#);
        assert_eq!(post_json(&layer, MESSAGES_PATH, body).upstream_body(), "{}", "{name}");
    }
}

#[test]
fn unusual_json_outside_tool_names_is_forwarded_unchanged() {
    let other_members = r#""z":1e999,"messages":[{"role":"user","content":[{"type":"new"},{"type":"text","text":"\ud800"},{"type":"tool_use","id":"1","name":"secret","input":{"a":1,"a":2}}]}]"#;
    let allowed_tool = r#"{"name":"ok","input_schema":{"properties":{"id":{},"ID":{},"id":{"maximum":123456789012345678901234567890}}}}"#;
    let build_body = |tools: &str| format!(r#"{{ {other_members}, "tools":{tools},"a":null }}"#);
    for tools in ["null", "[]", &format!("[{allowed_tool}]")] {
        assert_eq!(
            post_json(&deny_secret_layer(), MESSAGES_PATH, build_body(tools)).upstream_body(),
            build_body(tools)
        );
    }
    let with_duplicates =
        build_body(&format!(r#"[{allowed_tool},{{"name":"secret"}},{allowed_tool}]"#));
    assert_eq!(
        post_json(&deny_secret_layer(), MESSAGES_PATH, with_duplicates).upstream_body(),
        build_body(&format!("[{allowed_tool}]"))
    );
}

fn build_forcing_client(endpoint: Endpoint, name: &str) -> Client {
    let mut client =
        Client::new(endpoint, false, [catalog::generate(20), vec![build_tool(name)]].concat());
    client.extra_fields = match endpoint {
        Endpoint::Messages => json!({"tool_choice": {"type": "tool", "name": name}}),
        Endpoint::Chat => json!({"tool_choice": {"type": "function", "function": {"name": name}}}),
        Endpoint::Responses => json!({"tool_choice": {"type": "function", "name": name}}),
        Endpoint::Converse => json!({"toolConfig": {"toolChoice": {"tool": {"name": name}}}}),
        _ => {
            json!({"toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [name]}}})
        }
    };
    client.model = endpoint.legacy_model().into();
    client
}

#[test]
fn a_forced_tool_is_sent_or_refused_by_name() {
    let layer = ToolGateLayer::new(deny_secret_policy());
    for endpoint in Endpoint::EACH_API {
        assert!(
            send_request(&layer, build_forcing_client(endpoint, "ok").build_request())
                .upstream_body()
                .contains("<ok>")
        );
        send_request(&layer, build_forcing_client(endpoint, "secret").build_request())
            .assert_refused(403, "secret");
    }
    let legacy = json!({"functions": [{"name": "secret"}], "function_call": {"name": "secret"}});
    post_json(&layer, CHAT_PATH, legacy).assert_refused(403, "secret");
}

#[test]
fn tool_options_are_removed_with_the_last_tool_unless_a_call_is_required() {
    let build_body = |choice| json!({"tools": [{"type": "function", "function": {"name": "secret"}}], "tool_choice": choice, "parallel_tool_calls": true});
    assert_eq!(
        post_json(&deny_secret_layer(), CHAT_PATH, build_body("auto")).upstream_body(),
        "{}"
    );
    post_json(&deny_secret_layer(), CHAT_PATH, build_body("required"))
        .assert_refused(403, "denies every tool");
    let legacy = json!({"functions": [{"name": "secret"}], "function_call": "auto"});
    assert_eq!(post_json(&deny_secret_layer(), CHAT_PATH, legacy).upstream_body(), "{}");
}

#[test]
fn a_signed_request_passes_only_unchanged() {
    let build_signed_request = || {
        build_request_with_headers(&[(
            "authorization",
            "AWS4-HMAC-SHA256 Credential=KEY/20270101/x, Signature=0",
        )])
    };
    send_request(&deny_secret_layer(), build_signed_request()).assert_refused(403, "signature");
    assert_eq!(
        send_request(&build_eager_layer(Policy::allow_all().deny(["x"])), build_signed_request())
            .upstream_body(),
        OK_AND_SECRET
    );
}

#[test]
fn each_round_has_its_own_length_and_idempotency_key_and_no_stale_digest() {
    let request = build_request_with_headers(&[
        ("idempotency-key", "k"),
        ("content-digest", "sha-256=:0:"),
        ("content-length", "43"),
    ]);
    let denied = r#"{"content":[{"type":"tool_use","id":"1","name":"secret","input":{}}]}"#;
    let upstream_requests =
        send_with_replies(&deny_secret_layer(), request, &[denied]).upstream_requests;
    assert_ne!(
        upstream_requests[0].0["idempotency-key"],
        upstream_requests[1].0["idempotency-key"]
    );
    for (headers, body) in upstream_requests {
        assert_eq!(headers["content-length"], body.len().to_string());
        assert!(!headers.contains_key("content-digest"));
    }
}
