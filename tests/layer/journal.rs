//! Restoring hidden rounds from the journal, and recovery from a journal miss.

use std::time::Duration;

use serde_json::json;
use tower_toolgate::Policy;

use crate::harness::{Strategy::*, *};
use crate::support::client::decode_frames;
use crate::support::framing::Frame;
use crate::support::{
    Api, Client, ClientBehavior, ClientError, Endpoint, HistoryEntry, HistoryMode, ModelOutput,
    StreamEnd,
};

const APPEND_ONLY_STRATEGIES: &[Strategy] = &[Eager, Hosted, Native, Inline, Code];

async fn run_three_turns(fixture: &mut Fixture) {
    let first = format!(
        r#"sim: say Looking. sim: call {GET_ISSUE} {{"id":"7","b":[1.5]}} sim: say Found."#
    );
    assert_eq!(fixture.run_turn(&first).await.call_names(), [GET_ISSUE]);
    let turn = fixture.run_turn(&format!("sim: call_unloaded {DELETE_ISSUE} sim+ call Read")).await;
    assert_eq!(turn.call_names(), ["Read"]);
    let turn = fixture.run_turn(&format!("sim: call {GET_EVENT} sim: call {GET_ISSUE}")).await;
    assert_eq!(turn.call_names(), [GET_EVENT, GET_ISSUE]);
}

matrix_test!(
    #[cases(each_api, APPEND_ONLY_STRATEGIES)]
    async fn hidden_rounds_are_restored_for_every_client_behavior(fixture: Fixture) {
        let default_behavior = ClientBehavior::default();
        let behaviors = [
            ClientBehavior { drop_unknown: false, reorder_keys: false, ..default_behavior },
            ClientBehavior {
                collapse_text: true,
                mark_last_tool: true,
                history_mode: HistoryMode::ItemsWithoutIds,
                ..default_behavior
            },
            ClientBehavior {
                cache_markers: false,
                history_mode: HistoryMode::References,
                ..default_behavior
            },
        ];
        for behavior in behaviors {
            let mut fixture = Fixture::new(fixture.case);
            fixture.client.behavior = behavior;
            fixture.client.system = build_long_system_prompt();
            run_three_turns(&mut fixture).await;
            assert_cache_kept(&fixture.simulator.requests());
            let is_denial = |text: &str| text.contains(DELETE_ISSUE) && !text.contains("sim");
            assert!(fixture.get_last_prompt().input_texts().any(is_denial), "{behavior:?}");
        }
    }
);

matrix_test!(
    #[cases([messages, responses, converse], APPEND_ONLY_STRATEGIES)]
    async fn a_turn_whose_reasoning_the_client_dropped_is_restored_without_it(
        mut fixture: Fixture,
    ) {
        fixture.client.behavior.drop_reasoning = true;
        run_three_turns(&mut fixture).await;
        let last = fixture.simulator.last_request();
        assert!(!last.text().contains("signature") && !last.text().contains("encrypted_content"));
        assert!(fixture.is_loaded(GET_ISSUE) || fixture.case.strategy == Code);
    }
);

matrix_test!(
    #[cases([messages, converse], ALL_STRATEGIES)]
    async fn client_cache_markers_are_neither_lost_nor_duplicated(mut fixture: Fixture) {
        fixture.client.behavior.mark_last_tool = true;
        run_three_turns(&mut fixture).await;
        let marker = if fixture.api() == Api::Messages { "cache_control" } else { "cachePoint" };
        for request in fixture.simulator.requests() {
            assert!(
                (3..=4).contains(&request.text().matches(marker).count()),
                "{}",
                request.text()
            );
        }
    }
);

matrix_test!(
    #[cases([messages], ALL_STRATEGIES)]
    async fn a_marker_on_a_replaced_turn_moves_to_its_replacement(mut fixture: Fixture) {
        fixture.client.behavior.cache_markers = false;
        fixture
            .run_turn(&format!(
                "sim: search issue sim: call_unloaded {DELETE_ISSUE} sim: say Over."
            ))
            .await;
        let blocks = fixture.client.history[1]["content"].as_array_mut().unwrap();
        blocks.last_mut().unwrap()["cache_control"] = json!({"type": "ephemeral", "ttl": "1h"});
        fixture.run_turn("sim: say Going on.").await;
        let body = fixture.simulator.last_request().json();
        let replaced = body["messages"].as_array().unwrap().iter().nth_back(1).unwrap();
        let last = replaced["content"].as_array().unwrap().last().unwrap();
        assert_eq!((&last["text"], &last["cache_control"]["ttl"]), (&json!("Over."), &json!("1h")));
        assert_eq!(fixture.simulator.last_request().text().matches("cache_control").count(), 1);
    }
);

matrix_test!(
    #[cases(each_api, APPEND_ONLY_STRATEGIES)]
    async fn another_replica_continues_from_the_store_with_one_lookup(mut fixture: Fixture) {
        let reply = fixture
            .send_message(&format!("sim: call {GET_ISSUE} sim: call {LIST_LABEL}"))
            .await
            .unwrap();
        fixture.restart_layer();
        fixture.add_tool_results(&reply);
        fixture.finish_turn().await;
        fixture.restart_layer();
        *fixture.store.lookup_count.lock().unwrap() = 0;
        fixture.run_turn("sim: say Going on.").await;
        assert_eq!(*fixture.store.lookup_count.lock().unwrap(), 1);
        assert_append_only(&fixture.simulator.requests());
    }
);

matrix_test!(
    #[cases(each_api, SEARCHING)]
    async fn forks_of_a_conversation_are_isolated(mut fixture: Fixture) {
        fixture.run_turn("Hello.").await;
        let initial_client = fixture.client.clone();
        let mut forks: Vec<(Client, _, _)> = Vec::new();
        for (loaded_tool, other_tool) in [(GET_ISSUE, GET_EVENT), (GET_EVENT, GET_ISSUE)] {
            fixture.client = initial_client.clone();
            fixture.run_turn(&format!("sim: search select:{loaded_tool}")).await;
            forks.push((fixture.client.clone(), loaded_tool, other_tool));
        }
        for (client, loaded_tool, other_tool) in forks {
            fixture.client = client;
            fixture.run_turn("sim: say Going on.").await;
            assert!(
                fixture.is_loaded(loaded_tool) && !fixture.is_loaded(other_tool),
                "{:?}",
                fixture.get_loaded_tools()
            );
        }
    }
);

matrix_test!(
    #[cases(each_api, SEARCHING)]
    async fn retries_with_identical_replies_can_each_continue(mut fixture: Fixture) {
        let initial_client = fixture.client.clone();
        let mut attempts = Vec::new();
        for _ in 0..2 {
            fixture.client = initial_client.clone();
            fixture.run_turn("sim: search issue").await;
            attempts.push(fixture.client.clone());
        }
        for client in attempts {
            fixture.client = client;
            fixture.client.add_user_message(&format!("sim: call {GET_ISSUE}"));
            assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [GET_ISSUE]);
        }
    }
);

matrix_test!(
    #[cases([messages, responses, converse], SEARCHING, streamed)]
    async fn the_journal_is_written_before_the_event_that_completes_a_call(mut fixture: Fixture) {
        let endpoint = fixture.case.endpoint;
        // The stream stalls after the call and its following text, before the final events.
        fixture.simulator.set_response_hook(move |request, response| {
            if request.outputs.contains(&ModelOutput::call("Read", "{}")) {
                let trailing_count = if endpoint == Endpoint::Responses { 1 } else { 2 };
                response.chunks.truncate(response.chunks.len() - trailing_count);
                response.end = StreamEnd::Pending;
            }
        });
        // Text after the call makes the layer release the call before the reply ends.
        let prompt = format!("sim: search select:{GET_ISSUE} sim: call Read sim+ say Reading.");
        let mut response = fixture.open_stream(&prompt).await;
        let received = read_available(response.body_mut(), Duration::from_secs(1)).await;
        drop(response);

        // The simulator is deterministic, so a second fixture produces the complete reply.
        let mut reply = Fixture::new(fixture.case).send_message(&prompt).await.unwrap();
        let frames = decode_frames(endpoint, &received).unwrap();
        let contains_call = |frame: &Frame| frame.data.contains(&reply.calls[0].id);
        assert!(reply.raw.starts_with(&received) && received.len() < reply.raw.len());
        assert!(frames.iter().any(contains_call), "the call was not released");

        // The client runs the call as soon as it is complete, and discards the rest of the reply.
        reply.content.pop();
        fixture.client.add_reply(&reply);
        fixture.add_tool_results(&reply);
        assert_eq!(fixture.finish_turn().await.text(), "Reading.");
        assert_eq!(fixture.simulator.last_request().outputs.len(), 1);
        assert!(fixture.is_loaded(GET_ISSUE), "the hidden search round was not restored");
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn a_journal_miss_causes_at_most_one_retry(mut fixture: Fixture) {
        run_three_turns(&mut fixture).await;
        fixture.clear_journal();
        fixture.client.add_user_message(&format!(
            "sim: call {GET_ISSUE} sim: call_unloaded {DELETE_ISSUE} sim: call {LIST_LABEL}"
        ));
        assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [GET_ISSUE, LIST_LABEL]);
        assert!(fixture.simulator.rejections().len() <= 1, "{:?}", fixture.simulator.rejections());
        fixture.restart_layer();
        fixture.simulator.take_requests();
        fixture.run_turn(&format!("sim: call {GET_EVENT}")).await;
        if APPEND_ONLY_STRATEGIES.contains(&fixture.case.strategy) {
            fixture.run_turn("sim: say Going on.").await;
            assert_history_append_only(&fixture);
        }
    }
);

fn assert_history_append_only(fixture: &Fixture) {
    for pair in fixture.simulator.requests().windows(2) {
        assert!(pair[1].prompt.history.starts_with(&pair[0].prompt.history));
        assert_eq!(pair[1].dropped_reasoning, pair[0].dropped_reasoning);
    }
}

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn a_journal_miss_between_a_call_and_its_result_is_recoverable(mut fixture: Fixture) {
        let mixed = format!("sim: call_unloaded {DELETE_ISSUE} sim+ search label sim+ call Read");
        for prompt in [format!("sim: call {GET_ISSUE}"), mixed] {
            let reply = fixture.send_message(&prompt).await.unwrap();
            fixture.add_tool_results(&reply);
            fixture.clear_journal();
            assert_eq!(
                fixture.finish_turn_with_retries().await.call_names(),
                [""; 0],
                "a call ran twice"
            );
            assert!(fixture.get_tool_results().contains(&format!("ran {}", reply.calls[0].name)));
        }
    }
);

matrix_test!(
    #[cases(each_api, &[Declare, Auto])]
    async fn after_a_journal_miss_called_tools_are_declared(mut fixture: Fixture) {
        fixture.run_turn(&format!("sim: search event sim: call {GET_ISSUE}")).await;
        fixture.clear_journal();
        fixture.client.add_user_message("sim: say Going on.");
        fixture.finish_turn_with_retries().await;
        assert_eq!(fixture.get_loaded_tools()[CORE_TOOLS.len()..], [GET_ISSUE]);
        assert!(fixture.get_request_record().journal_miss);
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn compaction_resets_loaded_tools(mut fixture: Fixture) {
        run_three_turns(&mut fixture).await;
        fixture.client.compact("We looked at an issue.");
        fixture.finish_turn().await;
        assert_eq!(fixture.get_loaded_tools(), CORE_TOOLS);
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases(each_api, SEARCHING)]
    async fn a_revocation_unloads_and_unlists_the_tool_and_a_new_grant_restores_it(
        mut fixture: Fixture,
    ) {
        fixture.run_turn(&format!("sim: search select:{GET_EVENT},{LIST_LABEL}")).await;
        fixture.revoke_tool(GET_EVENT);
        fixture.client.add_user_message("sim: say Going on.");
        fixture.finish_turn_with_retries().await;
        let prompt = fixture.get_last_prompt();
        assert!(fixture.is_loaded(LIST_LABEL) && !fixture.is_loaded(GET_EVENT));
        let listings =
            prompt.tools.iter().map(|tool| &tool.definition).chain(&prompt.client_search);
        assert!(listings.into_iter().all(|text| !text.contains("get_event")));
        assert!(
            prompt.history.iter().any(|entry| matches!(
                entry,
                HistoryEntry::Search { .. } | HistoryEntry::Call { .. }
            ))
        );
        fixture.run_turn("sim: say And on.").await;

        fixture.set_policy(default_policy());
        fixture.client.add_user_message(&format!("sim: call {GET_EVENT}"));
        assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [GET_EVENT]);
    }
);

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn a_conversation_continues_after_every_tool_is_revoked(mut fixture: Fixture) {
        run_three_turns(&mut fixture).await;
        fixture.revoke_tool("*");
        fixture.client.add_user_message(&format!("sim: call {GET_ISSUE} sim: call Read"));
        assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [""; 0]);
        assert_eq!(fixture.get_loaded_tools(), [""; 0]);
    }
);

matrix_test!(
    #[cases([messages], APPEND_ONLY_STRATEGIES)]
    async fn the_retry_with_dropped_thinking_keeps_client_betas(mut fixture: Fixture) {
        fixture.client.headers.insert("anthropic-beta", "effort-2025-11-24".parse().unwrap());
        fixture.client.extra_fields =
            json!({"thinking": {"type": "adaptive", "display": "omitted"}});
        run_three_turns(&mut fixture).await;
        fixture.clear_journal();
        fixture.client.add_user_message("sim: say Going on.");
        fixture.finish_turn_with_retries().await;
        let last = fixture.simulator.last_request();
        assert!(last.dropped_reasoning > 0);
        assert!(format!("{:?}", last.headers).contains("effort-2025-11-24"));
        assert_eq!(last.json()["thinking"]["display"], "omitted");
    }
);

matrix_test!(
    #[cases([messages, converse], &[Eager, Hosted, Native, Inline])]
    async fn a_thinking_rejection_caused_by_the_client_is_forwarded(mut fixture: Fixture) {
        run_three_turns(&mut fixture).await;
        fixture.client.tools[0].description.push_str(" Reworded.");
        let Err(ClientError::Http(400, body)) = fixture.send_message("sim: say Going on.").await
        else {
            panic!("expected status 400")
        };
        assert_eq!(body.as_bytes(), fixture.simulator.last_request().response_body);
    }
);

matrix_test!(
    #[cases([messages, converse], &[Eager])]
    async fn a_rejection_caused_by_the_client_is_forwarded_under_allow_all(mut fixture: Fixture) {
        fixture.set_policy(Policy::allow_all());
        fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        fixture.client.tools[0].description.push_str(" Reworded.");
        assert!(matches!(
            fixture.send_message("sim: say Going on.").await,
            Err(ClientError::Http(400, _))
        ));
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Eager])]
    async fn a_journal_miss_with_a_change_of_denials_is_recoverable(fixture: Fixture) {
        for uses_legacy_model in [false, true] {
            let mut fixture = Fixture::new(fixture.case);
            if uses_legacy_model {
                fixture.client.model = fixture.case.endpoint.legacy_model().into();
            }
            fixture
                .run_turn(&format!("sim: call_unloaded {DELETE_ISSUE} sim+ call {GET_ISSUE}"))
                .await;
            fixture
                .run_turn(&format!("sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"))
                .await;
            fixture.clear_journal();
            fixture.set_policy(Policy::allow_all().deny([DELETE_ISSUE]));
            fixture.client.add_user_message(&format!("sim: call {LIST_LABEL}"));
            assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [LIST_LABEL]);
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn a_conversation_continues_after_a_model_change(mut fixture: Fixture) {
        let endpoint = fixture.case.endpoint;
        let newest =
            if endpoint == Endpoint::Chat { "openrouter/auto" } else { endpoint.newest_model() };
        let models = [newest, endpoint.legacy_model(), newest, endpoint.legacy_model()];
        for (model, tool) in models.into_iter().zip([GET_ISSUE, LIST_LABEL, GET_EVENT, GET_ISSUE]) {
            fixture.client.model = model.into();
            fixture
                .client
                .add_user_message(&format!("sim: call {tool} sim: call_unloaded {DELETE_ISSUE}"));
            assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [tool], "{model}");
        }
    }
);
