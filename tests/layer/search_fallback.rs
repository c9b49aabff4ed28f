//! Servers that answer under the name of a model with hosted search, but do not implement it.

use rstest::rstest;
use serde_json::{Value, json};
use tower::Layer;
use tower_toolgate::{Policy, ToolGateLayer};

use crate::harness::*;
use crate::reference::block_on;
use crate::support::client::Transport;
use crate::support::{Endpoint, ProviderResponse, Simulator};

fn build_tools() -> Vec<Value> {
    let build_tool =
        |index| json!({"name": format!("tool_{index}"), "parameters": {}, "input_schema": {}});
    (0..12).map(build_tool).collect()
}

/// A Responses reply with no output, which echoes `tools`.
fn build_reply(id: &str, tools: &Value, is_streamed: bool) -> String {
    let response = json!({"id": id, "output": [], "tools": tools});
    if !is_streamed {
        return response.to_string();
    }
    let events = ["response.created", "response.completed"];
    events.map(|kind| format!("data: {}\n\n", json!({"type": kind, "response": response}))).concat()
}

#[rstest]
fn a_reply_that_does_not_echo_the_search_tool_is_discarded(
    #[values(false, true)] is_streamed: bool,
) {
    let layer = ToolGateLayer::new(Policy::allow_all());
    let body =
        json!({"model": "gpt-5.4", "input": "Hi.", "stream": is_streamed, "tools": build_tools()});
    let replies =
        ["resp_ignored", "resp_kept"].map(|id| build_reply(id, &Value::Null, is_streamed));
    let exchange = send_with_replies(
        &layer,
        build_request(RESPONSES_PATH, &body),
        &[&replies[0], &replies[1]],
    );
    assert!(
        exchange.body.contains("resp_kept") && !exchange.body.contains("resp_ignored"),
        "{exchange:?}"
    );
    assert!(exchange.upstream_requests[1].1.contains(r#""name":"ToolSearch""#));

    let next = send_with_replies(&layer, build_request(RESPONSES_PATH, &body), &[&replies[1]]);
    assert!(next.upstream_body().contains(r#""name":"ToolSearch""#));
}

#[rstest]
fn a_reply_that_echoes_the_search_tool_is_kept(#[values(false, true)] is_streamed: bool) {
    let body =
        json!({"model": "gpt-5.4", "input": "Hi.", "stream": is_streamed, "tools": build_tools()});
    let reply = build_reply("resp_kept", &json!([{"type": "tool_search"}]), is_streamed);
    let layer = ToolGateLayer::new(Policy::allow_all());
    let exchange = send_with_replies(&layer, build_request(RESPONSES_PATH, body), &[&reply]);
    assert!(
        exchange.upstream_body().contains("defer_loading") && exchange.body.contains("resp_kept")
    );
}

#[test]
fn a_client_call_to_the_hosted_search_tool_starts_the_gateways_search() {
    let body = json!({"model": "claude-sonnet-4-6", "messages": [], "tools": build_tools()});
    let call =
        json!({"type": "tool_use", "id": "t1", "name": "tool_search_tool_bm25", "input": {}});
    let reply = json!({"content": [call]}).to_string();
    let layer = ToolGateLayer::new(Policy::allow_all());
    let exchange = send_with_replies(&layer, build_request(MESSAGES_PATH, body), &[&reply]);
    assert!(exchange.upstream_requests[1].1.contains(r#""name":"ToolSearch""#), "{exchange:?}");
}

#[test]
fn a_rejected_token_count_does_not_disable_hosted_search() {
    let layer = ToolGateLayer::new(Policy::allow_all());
    let body = json!({"model": "claude-sonnet-4-6", "messages": [], "tools": build_tools()});
    let simulator = Simulator::new();
    simulator.set_response_hook(|request, response| {
        *response = match request.index {
            0 => ProviderResponse::error(
                Endpoint::Messages,
                400,
                "Server tools are not supported in the count_tokens endpoint: tool_search_tool_bm25_20251119",
            ),
            _ => ProviderResponse::json(&json!({"input_tokens": 1})),
        };
    });
    let service = layer.layer(simulator.clone());
    let request = build_request("/v1/messages/count_tokens", &body);
    let response = block_on(service.round_trip(request));
    assert_eq!((response.unwrap().status().as_u16(), simulator.requests().len()), (200, 2));
    assert!(post_json(&layer, MESSAGES_PATH, body).upstream_body().contains("defer_loading"));
}

#[cfg(feature = "inline")]
matrix_test!(
    #[cases([messages, responses], &[Strategy::Hosted])]
    async fn under_hosted_search_an_unloaded_call_is_released_only_if_it_fits_its_schema(
        mut fixture: Fixture,
    ) {
        let turn =
            fixture.run_turn(&format!(r#"sim: call_unloaded {GET_ISSUE} {{"id":"7"}}"#)).await;
        assert_eq!(
            (turn.call_names(), fixture.simulator.take_requests().len()),
            (vec![GET_ISSUE], 2)
        );
        fixture.run_turn(&format!(r#"sim: call_unloaded {LIST_LABEL} {{"id":[]}}"#)).await;
        fixture.assert_tool_results_contain("was not run");
    }
);

#[rstest]
#[tokio::test]
async fn a_server_that_skips_the_search_tool_still_reaches_deferred_tools(
    #[values(false, true)] stream: bool,
) {
    let mut fixture =
        Fixture::new(Case { endpoint: Endpoint::Responses, strategy: Strategy::Hosted, stream });
    fixture.simulator = Simulator::new().skipping_search_tools();
    assert_eq!(fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await.call_names(), [GET_ISSUE]);
}
