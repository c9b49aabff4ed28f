//! Checks the layer on arbitrary bytes as the upstream's reply, in each framing.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};
use tower::Layer;
use tower_toolgate::settings::Mode;
use tower_toolgate::{Policy, Settings, ToolGateLayer};

use super::case::build_tool;
use super::{assert_chunk_independence, block_on, split_options};
use crate::support::client::Transport;
use crate::support::framing::{decode_aws_stream, decode_sse, encode_aws_event};
use crate::support::{Api, Client, Endpoint, Json, Simulator};

/// The event name that stands for a non-streamed response body.
const BODY_EVENT: &str = "whole";

/// The first line of `input` selects the endpoint, the mode and a chunk size. The remainder is the
/// reply. For the AWS event stream, each line `NAME JSON` is encoded as an event with checksums.
pub fn check_input(input: &[u8]) {
    let (mut options, reply) = split_options(input);
    let endpoint = *options.choose(&Endpoint::ALL).unwrap();
    let stream = options.arbitrary().unwrap();
    let mode = *options.choose(&[Mode::Eager, Mode::Deferred]).unwrap();
    let mut reply = reply.to_vec();
    if stream && matches!(endpoint, Endpoint::Bedrock | Endpoint::Converse) {
        reply = reply
            .split(|byte| *byte == b'\n')
            .flat_map(|line| encode_event_line(endpoint, line))
            .collect();
    }
    let policy = Policy::allow_all().allow(["ok*"]);
    let run_with_chunk_size = |chunk_size| {
        filter_reply(endpoint, stream, (mode, policy.clone()), reply.clone().into(), chunk_size)
    };
    let chunk_size = options.int_in_range(1..=64).unwrap();
    for output in assert_chunk_independence(run_with_chunk_size, chunk_size) {
        for call in extract_call_names(endpoint, &output) {
            assert!(call.starts_with("ok"), "P3: {call} in {}", String::from_utf8_lossy(&output));
        }
    }
}

fn encode_event_line(endpoint: Endpoint, line: &[u8]) -> Bytes {
    let text = str::from_utf8(line).ok().filter(|text| text.len() < 60_000);
    let Some((name, data)) = text.and_then(|text| text.split_once(' ')) else {
        return Bytes::copy_from_slice(line);
    };
    match (endpoint, serde_json::from_str(data)) {
        (Endpoint::Bedrock, _) => {
            encode_aws_event(name, &json!({"bytes": BASE64_STANDARD.encode(data)}))
        }
        (_, Ok(data)) => encode_aws_event(name, &data),
        (_, Err(_)) => Bytes::copy_from_slice(line),
    }
}

/// Returns the body that the client receives if the first upstream response is `reply`. The request
/// declares the tools `ok`, `ok_later` and `secret`.
pub fn filter_reply(
    endpoint: Endpoint,
    stream: bool,
    (mode, policy): (Mode, Policy),
    reply: Bytes,
    chunk_size: usize,
) -> Bytes {
    let provider = Simulator::new();
    provider.set_response_hook(move |request, response| {
        if request.index == 0 {
            response.headers.remove("content-length");
            response.chunks =
                reply.chunks(chunk_size).map(|chunk| reply.slice_ref(chunk)).collect();
        }
    });
    let settings = Settings { mode, on_demand: vec!["ok_later".into()], ..Settings::default() };
    let layer = ToolGateLayer::new(policy).with_settings(settings);
    let mut client =
        Client::new(endpoint, stream, ["ok", "ok_later", "secret"].map(build_tool).into());
    client.add_user_message("Begin.");
    block_on(layer.layer(provider).round_trip(client.build_request())).unwrap().into_body()
}

/// Returns the name of every call that any client could parse from `raw`. Unlike the test client,
/// this tolerates malformed replies.
pub fn extract_call_names(endpoint: Endpoint, raw: &[u8]) -> Vec<String> {
    let mut events: Vec<(String, Value)> = Vec::new();
    let frames =
        decode_aws_stream(raw).unwrap_or_default().into_iter().filter(|frame| !frame.is_exception);
    for frame in frames.chain(decode_sse(&[raw, b"\n\n"].concat())) {
        let data: Value = serde_json::from_str(&frame.data).unwrap_or_default();
        events.push(match BASE64_STANDARD.decode(data.get_str("bytes")) {
            Ok(inner) if endpoint == Endpoint::Bedrock => {
                (String::new(), serde_json::from_slice(&inner).unwrap_or_default())
            }
            _ => (frame.name, data),
        });
    }
    match serde_json::from_slice(raw).unwrap_or_default() {
        Value::Array(list) => events.extend(list.into_iter().map(|data| (String::new(), data))),
        body => events.push((BODY_EVENT.into(), body)),
    }
    let found =
        events.iter().flat_map(|(name, data)| extract_event_call_names(endpoint.api(), name, data));
    found.filter(|name| !name.is_empty()).collect()
}

fn extract_event_call_names(api: Api, name: &str, data: &Value) -> Vec<String> {
    let kind = if data.has_key("type") { data.get_type() } else { name };
    let get_name = |call: &Value| call.get_str("name").to_owned();
    let is_body = name == BODY_EVENT;
    let get_body_items = |keys: &[&str]| -> Vec<&Value> {
        if is_body { keys.iter().flat_map(|key| data.get_array(key)).collect() } else { Vec::new() }
    };
    match api {
        Api::Messages => {
            let mut blocks = get_body_items(&["content", "incomplete_content"]);
            match kind {
                "content_block_start" if !is_body => blocks.push(&data["content_block"]),
                "message_start" if !is_body => blocks.extend(data["message"].get_array("content")),
                _ => {}
            }
            blocks
                .into_iter()
                .filter(|block| block.get_type() == "tool_use")
                .map(get_name)
                .collect()
        }
        Api::Chat => {
            let messages = data
                .get_array("choices")
                .iter()
                .flat_map(|choice| [&choice["delta"], &choice["message"]]);
            let calls = messages.flat_map(|message| {
                let entries = message.get_array("tool_calls").iter();
                entries
                    .flat_map(|entry| [&entry["function"], &entry["custom"]])
                    .chain([&message["function_call"]])
            });
            calls.map(get_name).collect()
        }
        Api::Responses => {
            let mut items = get_body_items(&["output"]);
            if !is_body {
                items.extend(data["response"].get_array("output").iter().chain([&data["item"]]));
            }
            let get_item_name = |item: &Value| match item.get_type() {
                "function_call" | "custom_tool_call"
                    if item.get_str("namespace").starts_with("ok") =>
                {
                    String::new()
                }
                "function_call" | "custom_tool_call" => get_name(item),
                kind @ ("shell_call" | "local_shell_call" | "apply_patch_call"
                | "computer_call") => kind.into(),
                _ => String::new(),
            };
            items.into_iter().map(get_item_name).collect()
        }
        Api::Gemini => {
            let parts = data
                .get_array("candidates")
                .iter()
                .flat_map(|candidate| candidate["content"].get_array("parts"));
            parts
                .flat_map(|part| [&part["functionCall"], &part["function_call"]])
                .map(get_name)
                .collect()
        }
        Api::Converse => {
            let blocks = match name {
                BODY_EVENT => data["output"]["message"].get_array("content"),
                "contentBlockStart" => std::slice::from_ref(&data["start"]),
                _ => &[],
            };
            let tool_uses = blocks.iter().map(|block| &block["toolUse"]);
            tool_uses.filter(|call| call.get_type() != "server_tool_use").map(get_name).collect()
        }
    }
}
