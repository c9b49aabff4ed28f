//! Which upstream errors the gateway retries, and which the client can retry.

use rstest::rstest;
use serde_json::{Value, json};
use tower::Layer;
use tower_toolgate::Policy;

use crate::harness::{Strategy::*, *};
use crate::support::client::Transport;
use crate::support::{Client, ClientError, Endpoint, ProviderResponse, Simulator};

matrix_test!(
    #[cases([chat], &[Declare], streamed)]
    async fn an_error_in_a_hidden_round_keeps_its_status_if_nothing_was_shown(
        mut fixture: Fixture,
    ) {
        let endpoint = fixture.case.endpoint;
        fixture.simulator.set_response_hook(move |request, response| {
            if request.index == 1 {
                *response = ProviderResponse::error(endpoint, 429, "Slow down.");
            }
        });
        let result = fixture.send_message(&format!("sim: call {GET_ISSUE}")).await;
        assert!(matches!(result, Err(ClientError::Http(429, _))), "{result:?}");
    }
);

matrix_test!(
    #[cases(each_api, &[Eager], buffered)]
    async fn the_clients_own_reasoning_error_is_not_retried(mut fixture: Fixture) {
        fixture.set_policy(Policy::allow_all());
        fixture.run_turn("sim: call Read").await;
        fixture.clear_journal();
        fixture.simulator.take_requests();
        let endpoint = fixture.case.endpoint;
        fixture.simulator.set_response_hook(move |_, response| {
            *response = ProviderResponse::error(
                endpoint,
                400,
                "Function call is missing a thought_signature",
            );
        });
        assert_error(fixture.send_message("Next.").await);
        assert_eq!(fixture.simulator.requests().len(), 1);
    }
);

/// Sends a history whose reasoning has no journal record, and returns the upstream request count.
async fn count_attempts(tools: Value, thinking: Value) -> usize {
    let simulator = Simulator::new();
    simulator.set_response_hook(|_, response| {
        let message = "messages.1.content.0: The block is bound to a different conversation.";
        *response = ProviderResponse::error(Endpoint::Messages, 400, message);
    });
    let reasoning = json!({"type": "thinking", "thinking": "A plan.", "signature": "c2ln"});
    let body = json!({
        "model": "claude-opus-5-5",
        "max_tokens": 64,
        "thinking": thinking,
        "tools": tools,
        "messages": [
            {"role": "user", "content": "Hi."},
            {"role": "assistant", "content": [reasoning, {"type": "text", "text": "Hello."}]},
            {"role": "user", "content": "Next."},
        ],
    });
    let request =
        Client::new(Endpoint::Messages, false, Vec::new()).build_post(MESSAGES_PATH, &body);
    let service = deny_secret_layer().layer(simulator.clone());
    assert_eq!(service.round_trip(request).await.unwrap().status(), 400);
    simulator.requests().len()
}

/// A model can call an undeclared tool, so a request without tools can have lost a hidden round too.
#[tokio::test]
async fn reasoning_without_a_record_is_retried() {
    let adaptive = json!({"type": "adaptive"});
    assert_eq!(count_attempts(json!([{"name": "deploy"}]), adaptive.clone()).await, 2);
    assert_eq!(count_attempts(json!([]), adaptive).await, 2);
}

#[tokio::test]
async fn a_client_that_asks_for_the_reasoning_error_receives_it() {
    let thinking =
        json!({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}});
    assert_eq!(count_attempts(json!([{"name": "deploy"}]), thinking).await, 1);
}

matrix_test!(
    #[cases([messages, converse], &[Auto], buffered)]
    async fn a_reasoning_error_that_blames_the_system_prompt_is_not_retried(mut fixture: Fixture) {
        fixture.client.model = fixture.case.endpoint.newest_model().into();
        fixture.run_turn("sim: say Hello.").await;
        fixture.simulator.take_requests();
        fixture.client.system += " Today is Friday.";
        let result = fixture.send_message("Next.").await;
        assert!(
            matches!(&result, Err(ClientError::Http(400, body)) if body.contains("prompt differs")),
            "{result:?}"
        );
        assert_eq!(fixture.simulator.requests().len(), 1);
    }
);

matrix_test!(
    #[cases([messages], &[Hosted], buffered)]
    async fn thinking_between_tools_is_retried_without_block_binding(mut fixture: Fixture) {
        let thinking = json!({"type": "between_tools"});
        fixture.client.model = "claude-sonnet-5-5".into();
        fixture.client.extra_fields = json!({"thinking": thinking});
        fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        fixture.clear_journal();
        fixture.simulator.take_requests();
        assert_eq!(fixture.send_message("sim: say Resumed.").await.unwrap().text, "Resumed.");
        assert_eq!(fixture.simulator.rejections().len(), 1);
        assert_eq!(fixture.simulator.last_request().json()["thinking"], thinking);
    }
);

#[rstest]
#[case::rewritten_by_the_client(json!({"role": "assistant", "content": "Edited."}), 1)]
#[case::after_a_lost_round(json!({"role": "assistant", "id": "msg_2", "content": "Hello."}), 2)]
#[tokio::test]
async fn reasoning_without_its_following_item_is_retried_only_if_the_gateway_removed_it(
    #[case] message: Value,
    #[case] expected_request_count: usize,
) {
    let simulator = Simulator::new();
    simulator.set_response_hook(|_, response| {
        let message = "Item 'rs_1' was provided without its required following item.";
        *response = ProviderResponse::error(Endpoint::Responses, 400, message);
    });
    let prompt = json!({"role": "user", "content": "Hi."});
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": []});
    let body = json!({"model": "gpt-5", "input": [prompt, reasoning, message, prompt],
        "tools": [{"type": "function", "name": "secret"}]});
    let service = deny_secret_layer().layer(simulator.clone());
    service.round_trip(build_request(RESPONSES_PATH, body)).await.unwrap();
    assert_eq!(simulator.requests().len(), expected_request_count);
}
