//! Checks the layer on arbitrary bytes as the reply of the Interactions API or of Code Assist.

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tower::Layer;
use tower_toolgate::{Body, Policy, ToolGateLayer};

use super::{assert_chunk_independence, block_on, split_options};
use crate::support::client::Transport;
use crate::support::framing::decode_sse;

/// The first line of `input` selects the API by its first byte (`I` for Interactions) and a chunk
/// size. The remainder is the reply, which is an event stream unless it starts with `{`.
pub fn check_input(input: &[u8]) {
    let (mut options, reply) = split_options(input);
    let (path, body) = match options.arbitrary().unwrap() {
        b'I' => ("/v1beta/interactions", json!({"input": "Begin.", "store": false})),
        _ => ("/v1internal:streamGenerateContent?alt=sse", json!({"request": {"contents": []}})),
    };
    let layer = ToolGateLayer::new(Policy::allow_all().allow(["ok*"]));
    let build_request = || Request::post(path).body(body.to_string().into()).unwrap();
    let run_with_chunk_size = |size| filter_reply(&layer, build_request(), reply, size);
    let chunk_size = options.int_in_range(1..=64).unwrap();
    for output in assert_chunk_independence(run_with_chunk_size, chunk_size) {
        for name in extract_call_names(&output) {
            assert!(name.starts_with("ok"), "P3: {name} in {}", String::from_utf8_lossy(&output));
        }
    }
}

/// Returns the body that the client receives if the upstream answers every request with `reply`,
/// in chunks of `chunk_size` bytes.
pub fn filter_reply(
    layer: &ToolGateLayer,
    request: Request<Bytes>,
    reply: &[u8],
    chunk_size: usize,
) -> Bytes {
    let content_type =
        if reply.starts_with(b"{") { "application/json" } else { "text/event-stream" };
    let chunks: Vec<_> = reply.chunks(chunk_size).map(Bytes::copy_from_slice).collect();
    let upstream = tower::service_fn(move |_: Request<Body>| {
        let frames = chunks.clone().into_iter().map(Frame::data).map(Ok::<_, http::Error>);
        let body = StreamBody::new(futures_util::stream::iter(frames));
        std::future::ready(Response::builder().header("content-type", content_type).body(body))
    });
    block_on(layer.layer(upstream).round_trip(request)).unwrap().into_body()
}

/// Returns the name of each call in the body or the event stream `raw` that a client would run.
fn extract_call_names(raw: &[u8]) -> Vec<String> {
    let frames = decode_sse(&[raw, b"\n\n"].concat());
    let events = frames.iter().map(|frame| serde_json::from_str::<Value>(&frame.data));
    let mut names = Vec::new();
    for value in events.chain([serde_json::from_slice(raw)]).flatten() {
        let steps: Vec<_> = iter_elements(&value["steps"])
            .chain(iter_elements(&value["interaction"]["steps"]))
            .chain([&value["step"], &value["delta"]])
            .collect();
        // The provider has run a call to a remote MCP server if the reply has its signed result.
        let is_remote = |call: &Value| {
            let is_result =
                |step: &&Value| step["call_id"] == call["id"] && step.get("signature").is_some();
            call["name"].as_str().is_some_and(|name| name.contains(':'))
                && steps.iter().any(is_result)
        };
        let step_calls = steps
            .iter()
            .copied()
            .filter(|step| step["type"] == "function_call" && !is_remote(step));
        let part_calls = iter_elements(&value["response"]["candidates"])
            .flat_map(|candidate| iter_elements(&candidate["content"]["parts"]))
            .map(|part| &part["functionCall"]);
        let call_names = step_calls.chain(part_calls).filter_map(|call| call["name"].as_str());
        names.extend(call_names.map(String::from));
    }
    names
}

fn iter_elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
