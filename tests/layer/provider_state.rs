//! Conversation state that the provider stores, and token count routes.

use serde_json::{Value, json};
use tower_toolgate::Policy;

use crate::harness::{Strategy::*, *};
use crate::support::client::Transport;
use crate::support::{ClientError, HistoryMode};

fn use_previous_response_id(fixture: &mut Fixture) {
    fixture.client.behavior.history_mode = HistoryMode::PreviousId;
    fixture.client.system = build_long_system_prompt();
}

matrix_test!(
    #[cases([responses], ALL_STRATEGIES)]
    async fn the_client_response_id_maps_to_the_last_hidden_round(mut fixture: Fixture) {
        use_previous_response_id(&mut fixture);
        let turn = fixture
            .run_turn(&format!("sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"))
            .await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        fixture.restart_layer();
        let mixed = format!(
            "sim: search label sim+ call_unloaded {DELETE_ISSUE} sim+ call Read sim: call {LIST_LABEL}"
        );
        assert_eq!(fixture.run_turn(&mixed).await.call_names(), ["Read", LIST_LABEL]);
        assert_eq!(fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await.replies.len(), 2);
        let requests = fixture.simulator.requests();
        for pair in requests.windows(2) {
            assert!(pair[1].prompt.history.starts_with(&pair[0].prompt.history));
        }
        if !matches!(fixture.case.strategy, Declare | Auto) {
            assert_cache_kept(&requests);
        }
    }
);

matrix_test!(
    #[cases([responses], ALL_STRATEGIES)]
    async fn a_reply_echoes_the_previous_id_that_the_client_sent(mut fixture: Fixture) {
        use_previous_response_id(&mut fixture);
        let first =
            fixture.send_message(&format!("sim: call_unloaded {DELETE_ISSUE}")).await.unwrap();
        let second =
            fixture.send_message(&format!("sim: call_unloaded {DELETE_ISSUE}")).await.unwrap();
        assert_eq!(second.assembled["previous_response_id"], first.id);
    }
);

matrix_test!(
    #[cases([responses], ALL_STRATEGIES)]
    async fn a_response_id_missing_from_the_journal_is_recoverable(mut fixture: Fixture) {
        use_previous_response_id(&mut fixture);
        let reply = fixture
            .send_message(&format!("sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"))
            .await
            .unwrap();
        fixture.add_tool_results(&reply);
        fixture.clear_journal();
        match fixture.send_history().await {
            Ok(reply) => assert_eq!(reply.text, "Done."),
            Err(ClientError::Http(400, body)) if body.contains("previous_response_not_found") => {
                fixture.client.previous_response = None;
                assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [""; 0]);
            }
            Err(other) => panic!("{other:?}"),
        }
        let turn = fixture.run_turn(&format!("sim: call {LIST_LABEL}")).await;
        assert_eq!(turn.call_names(), [LIST_LABEL]);
    }
);

matrix_test!(
    #[cases([responses], ALL_STRATEGIES)]
    async fn a_tool_that_a_stored_response_loaded_can_still_be_revoked(mut fixture: Fixture) {
        use_previous_response_id(&mut fixture);
        fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        fixture.revoke_tool(GET_ISSUE);
        let turn = fixture
            .run_turn(&format!("sim: call {GET_ISSUE} sim: call_unloaded {GET_ISSUE}"))
            .await;
        assert_eq!(turn.call_names(), [""; 0]);
    }
);

fn start_thread(fixture: &mut Fixture) {
    fixture.client.headers.insert("anthropic-beta", "message-threads-2026-08-12".parse().unwrap());
    fixture.client.extra_fields = json!({"thread": {"type": "create"}});
}

matrix_test!(
    #[cases([messages], ALL_STRATEGIES)]
    async fn a_thread_is_refused_so_that_the_client_resends_its_history(mut fixture: Fixture) {
        start_thread(&mut fixture);
        let Err(ClientError::Http(400, body)) =
            fixture.send_message(&format!("sim: call {GET_ISSUE}")).await
        else {
            panic!("the thread was accepted");
        };
        let body: Value = serde_json::from_str(&body).unwrap();
        assert_eq!(body["error"]["details"]["error_code"], "thread_unsupported_request");
        fixture.client.extra_fields = json!({});
        assert_eq!(fixture.finish_turn().await.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases([messages], &[Eager, Hosted])]
    async fn a_thread_is_forwarded_if_nothing_is_deferred_or_denied(mut fixture: Fixture) {
        fixture.set_policy(Policy::allow_all());
        fixture.client.tools = build_tools(3);
        start_thread(&mut fixture);
        let reply =
            fixture.send_message(&format!("sim: call {GET_ISSUE} sim: call Read")).await.unwrap();
        fixture.client.history.clear();
        fixture.add_tool_results(&reply);
        let mut body = fixture.client.build_body();
        body["thread"] = json!({"type": "continue", "previous_message_id": reply.id});
        body.as_object_mut().unwrap().retain(|key, _| key != "tools" && key != "system");
        let response = fixture
            .build_service()
            .round_trip(fixture.client.build_post("/v1/messages", &body))
            .await
            .unwrap();
        assert_eq!(fixture.client.parse_response(&response).unwrap().calls[0].name, "Read");
    }
);

matrix_test!(
    #[cases([messages, vertex, bedrock, responses, gemini, converse], ALL_STRATEGIES, buffered)]
    async fn a_token_count_matches_the_rewritten_request(mut fixture: Fixture) {
        for prompt in
            [format!("sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"), "Go on.".into()]
        {
            fixture.client.add_user_message(&prompt);
            fixture.simulator.take_requests();
            let response = fixture
                .build_service()
                .round_trip(fixture.client.build_count_request().unwrap())
                .await
                .unwrap();
            let count_requests = fixture.simulator.take_requests();
            assert_eq!(
                (count_requests.len(), response.status().as_u16()),
                (1, 200),
                "{response:?}"
            );
            assert_eq!(response.body(), &count_requests[0].response_body);
            assert!(count_requests[0].prompt.find_tool(DELETE_ISSUE).is_none());
            fixture.finish_turn().await;
            assert_eq!(
                count_requests[0].prompt_tokens,
                fixture.simulator.requests()[0].prompt_tokens
            );
        }
    }
);

matrix_test!(
    #[cases([responses], ALL_STRATEGIES, buffered)]
    async fn compaction_receives_the_upstream_history(mut fixture: Fixture) {
        fixture.run_turn(&format!("sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}")).await;
        let before = fixture.get_last_prompt();
        let request =
            fixture.client.build_post("/v1/responses/compact", &fixture.client.build_body());
        let response = fixture.build_service().round_trip(request).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.body()),
            (200, &fixture.simulator.last_request().response_body)
        );
        assert!(fixture.get_last_prompt().history.starts_with(&before.history));
        assert_eq!(fixture.get_last_prompt().visible_tools(), before.visible_tools());

        let compacted: Value = serde_json::from_slice(response.body()).unwrap();
        fixture.client.history = compacted["output"].as_array().unwrap().clone();
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
    }
);
