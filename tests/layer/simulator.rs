//! Tests of the simulator without the layer: it accepts what providers accept and rejects the rest.

use serde_json::{Value, json};

use crate::support::client::Transport;
use crate::support::{
    Client, ClientError, Endpoint, HistoryMode, Json, Simulator, StreamEnd, Tool, catalog,
};

const GET_ISSUE: &str = "mcp__tracker__get_issue";
const CALL_GET: &str = r#"sim: call mcp__tracker__get_issue {"id":"7"}"#;

async fn run_one_call(endpoint: Endpoint) -> (Simulator, Client) {
    let simulator = Simulator::new();
    let mut client = Client::new(endpoint, false, catalog::with_core(9));
    client.run_turn(&simulator, CALL_GET).await.unwrap();
    client.add_user_message("Go on.");
    (simulator, client)
}

async fn assert_refused(simulator: &Simulator, mut client: Client, expected_message: &str) {
    match client.send(simulator).await {
        Err(ClientError::Http(400, body)) => {
            assert!(body.contains(expected_message), "{:?}: {body}", client.endpoint)
        }
        other => {
            panic!("{:?}: expected a 400 with '{expected_message}', got {other:?}", client.endpoint)
        }
    }
}

#[tokio::test]
async fn every_endpoint_runs_a_conversation_and_caches_it() {
    for (endpoint, stream) in
        Endpoint::ALL.into_iter().flat_map(|endpoint| [(endpoint, false), (endpoint, true)])
    {
        for model in [endpoint.newest_model(), endpoint.legacy_model()] {
            let simulator = Simulator::new();
            let mut client = Client::new(endpoint, stream, catalog::with_core(20));
            client.model = model.into();
            let prompt =
                format!("sim: say Één… {CALL_GET} sim+ call Read sim: call Bash sim: report");
            let turn = client.run_turn(&simulator, &prompt).await.unwrap();
            assert_eq!(turn.call_names(), [GET_ISSUE, "Read", "Bash"], "{endpoint:?}");
            assert_eq!(turn.calls()[0].arguments, json!({"id": "7"}));
            assert_eq!(turn.text(), format!("Één…Results:\nran {GET_ISSUE}\nran Read\nran Bash"));
            for pair in simulator.requests().windows(2) {
                assert_eq!(pair[1].usage.read, pair[0].usage.input(), "{endpoint:?}");
            }
            if let Some(request) =
                client.build_count_request().filter(|_| model == endpoint.legacy_model())
            {
                assert_eq!(simulator.clone().round_trip(request).await.unwrap().status(), 200);
            }
        }
    }
}

#[tokio::test]
async fn every_responses_history_mode_works() {
    for memory in [
        HistoryMode::Items,
        HistoryMode::ItemsWithoutIds,
        HistoryMode::References,
        HistoryMode::PreviousId,
    ] {
        let simulator = Simulator::new();
        let mut client = Client::new(Endpoint::Responses, true, catalog::with_core(9));
        client.behavior.history_mode = memory;
        for _ in 0..2 {
            assert_eq!(
                client.run_turn(&simulator, CALL_GET).await.unwrap().call_names(),
                [GET_ISSUE]
            );
        }
        assert_eq!(simulator.last_request().prompt.history.len(), 7);
    }
}

#[tokio::test]
async fn a_call_without_its_result_is_refused() {
    for endpoint in Endpoint::ALL {
        let (simulator, mut client) = run_one_call(endpoint).await;
        client.history.retain(|message| !message.to_string().contains("ran mcp"));
        assert_refused(&simulator, client, "").await;
    }
}

#[tokio::test]
async fn tool_limits_are_enforced() {
    for (endpoint, max_count) in [(Endpoint::Chat, 128), (Endpoint::Gemini, 512)] {
        let (simulator, mut client) = run_one_call(endpoint).await;
        client.tools = catalog::generate(max_count);
        client.clone().send(&simulator).await.unwrap();
        client.tools.extend(catalog::core_tools().pop());
        assert_refused(&simulator, client, "array too long").await;
    }
}

#[tokio::test]
async fn a_changed_tool_list_invalidates_the_cache_and_bound_reasoning() {
    for endpoint in Endpoint::EACH_API {
        let (simulator, mut client) = run_one_call(endpoint).await;
        client.tools[0].description.push('!');
        if matches!(endpoint, Endpoint::Messages | Endpoint::Converse) {
            assert_refused(&simulator, client.clone(), "bound to a different conversation").await;
            let fields = json!({"thinking": {"type": "adaptive",
                "block_binding": {"prefix_mismatch_behavior": "drop_block"}}});
            let beta = "thinking-binding-controls-2026-08-01";
            client.extra_fields = json!({"additionalModelRequestFields": fields});
            client.extra_fields["additionalModelRequestFields"]["anthropic_beta"] = json!([beta]);
            if endpoint == Endpoint::Messages {
                client.extra_fields = fields;
                assert_refused(&simulator, client.clone(), "block_binding").await;
                client.headers.insert("anthropic-beta", beta.parse().unwrap());
            }
        }
        client.send(&simulator).await.unwrap();
        let binds = !matches!(endpoint, Endpoint::Chat | Endpoint::Gemini);
        assert_eq!(
            simulator.last_request().dropped_reasoning,
            if binds { 2 } else { 0 },
            "{endpoint:?}"
        );
        assert_eq!(simulator.last_request().usage.read, 0);
    }
}

#[tokio::test]
async fn thinking_may_be_omitted_at_either_end_but_not_in_the_middle() {
    let (simulator, mut client) = run_one_call(Endpoint::Messages).await;
    client.send(&simulator).await.unwrap();
    client.add_user_message("And on.");
    for (message, is_accepted) in [(1, true), (3, false), (5, true)] {
        let mut client = client.clone();
        client.history[message]["content"].as_array_mut().unwrap().remove(0);
        assert_eq!(client.send(&simulator).await.is_ok(), is_accepted, "message {message}");
    }
}

#[tokio::test]
async fn a_breakpoint_looks_back_twenty_positions() {
    for (added, is_cache_hit) in [(17, true), (18, false)] {
        let (simulator, mut client) = run_one_call(Endpoint::Messages).await;
        let before = simulator.last_request().usage.input();
        for _ in 1..added {
            client.add_user_message("More.");
        }
        client.send(&simulator).await.unwrap();
        assert_eq!(simulator.last_request().usage.read == before, is_cache_hit);
    }
}

fn build_deferring_client(endpoint: Endpoint, stream: bool) -> Client {
    let deferred =
        catalog::generate(9).into_iter().map(|tool| tool.with_field("defer_loading", true));
    let mut client = Client::new(endpoint, stream, deferred.collect());
    client.raw_tools.push(match endpoint {
        Endpoint::Responses => json!({"type": "tool_search"}),
        _ => json!({"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}),
    });
    client.behavior.drop_unknown = false;
    client
}

#[tokio::test]
async fn hosted_search_loads_a_tool_and_its_blocks_must_be_resent() {
    for (endpoint, expected_message) in
        [(Endpoint::Messages, "is bound to"), (Endpoint::Responses, "Missing namespace")]
    {
        for stream in [false, true] {
            let simulator = Simulator::new();
            let mut client = build_deferring_client(endpoint, stream);
            client.tools.push(Tool::new("Read", "Reads."));
            let mixed = format!("sim: search comment sim+ call Read {CALL_GET} sim: call absent");
            assert_eq!(
                client.clone().run_turn(&simulator, &mixed).await.unwrap().call_names(),
                ["Read", GET_ISSUE]
            );
            client.behavior.drop_unknown = true;
            client.behavior.history_mode = HistoryMode::ItemsWithoutIds;
            client.add_user_message(CALL_GET);
            let reply = client.send(&simulator).await.unwrap();
            client.add_tool_results(&reply, |_| "ok".into());
            assert_refused(&simulator, client, expected_message).await;
        }
        let mut client = build_deferring_client(endpoint, false);
        client.model = endpoint.legacy_model().into();
        client.add_user_message("Hello.");
        assert_refused(&Simulator::new(), client, "").await;
    }
}

#[tokio::test]
async fn a_reference_to_an_absent_tool_is_refused() {
    let simulator = Simulator::new();
    let mut client = build_deferring_client(Endpoint::Messages, false);
    client.run_turn(&simulator, CALL_GET).await.unwrap();
    client.tools.remove(0);
    client.add_user_message("Go on.");
    assert_refused(&simulator, client, "not found in available tools").await;
}

#[tokio::test]
async fn required_reasoning_must_be_resent() {
    let (simulator, mut client) = run_one_call(Endpoint::Responses).await;
    client.history.retain(|item| item.get_type() != "reasoning");
    assert_refused(&simulator, client, "without its required 'reasoning' item").await;

    let (simulator, mut client) = run_one_call(Endpoint::Gemini).await;
    client.history[1]["parts"][0].remove("thoughtSignature");
    client.clone().send(&simulator).await.unwrap();
    client.history.truncate(3);
    assert_refused(&simulator, client, "missing a thought_signature").await;

    let (simulator, mut client) = run_one_call(Endpoint::Chat).await;
    client.history[1]["reasoning_content"] = Value::Null;
    assert_refused(&simulator, client, "reasoning_content").await;
}

#[tokio::test]
async fn every_client_rejects_a_truncated_or_duplicated_stream() {
    for endpoint in Endpoint::ALL {
        let mut client = Client::new(endpoint, true, catalog::core_tools());
        client.add_user_message("sim: say Reading. sim: call Read");
        let simulator = Simulator::new();
        let length = client.clone().send(&simulator).await.unwrap().raw.len();
        for kept_length in (0..length - 2).step_by(61) {
            simulator.set_response_hook(move |_, response| {
                response.truncate(kept_length, StreamEnd::Clean)
            });
            assert!(
                client.clone().send(&simulator).await.is_err(),
                "{endpoint:?} cut at {kept_length}"
            );
        }
        simulator.set_response_hook(|_, response| response.chunks.extend_from_within(..));
        assert!(matches!(client.clone().send(&simulator).await, Err(ClientError::Malformed(_))));
        simulator
            .set_response_hook(move |_, response| response.fail_after(endpoint, 2, "overloaded"));
        assert!(
            matches!(client.send(&simulator).await, Err(ClientError::Stream(_))),
            "{endpoint:?}"
        );
    }
}
