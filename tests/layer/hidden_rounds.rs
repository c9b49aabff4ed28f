//! Hidden rounds: the calls that cause them, their limit and their token usage.

use serde_json::json;
use tower_toolgate::audit::Bypass;

use crate::harness::{Strategy::*, *};
use crate::support::{Api, HistoryEntry, ModelOutput, Simulator, ToolChoice};

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn a_call_to_an_unloaded_tool_loads_it_and_is_retried(mut fixture: Fixture) {
        let turn = fixture.run_turn(&format!("sim: call_unloaded {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        let requests = fixture.simulator.requests();
        assert_eq!(requests.len(), 3, "expected the unloaded call, its retry and the final reply");
        assert!(
            requests[1].prompt.is_visible(GET_ISSUE)
                || !requests[1].prompt.inline_tools().is_empty()
        );
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn an_undeclared_name_gets_near_matches_among_granted_tools(mut fixture: Fixture) {
        let turn = fixture.run_turn("sim: call_unloaded mcp__tracker__get_isue").await;
        assert_eq!(turn.call_names(), [""; 0]);
        fixture.assert_tool_results_contain(GET_ISSUE);
        let turn = fixture.run_turn("sim: call_unloaded mcp__tracker__delet_issue").await;
        assert_eq!(turn.call_names(), [""; 0]);
        assert!(
            !fixture.get_tool_results().contains(DELETE_ISSUE),
            "{}",
            fixture.get_tool_results()
        );
    }
);

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn a_denied_call_is_answered_in_a_hidden_round(mut fixture: Fixture) {
        let turn = fixture
            .run_turn(&format!("sim: call_unloaded {DELETE_ISSUE} sim: say I may not."))
            .await;
        assert_eq!((turn.replies.len(), &*turn.text()), (1, "I may not."));
        fixture.assert_tool_results_contain(DELETE_ISSUE);
        let calls = fixture.observer.calls.lock().unwrap();
        assert_eq!(
            (&*calls[0].tool, calls[0].verdict.is_allowed(), calls[0].released),
            (DELETE_ISSUE, false, false)
        );
    }
);

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn injected_results_of_a_mixed_turn_are_merged_into_the_next_request(
        mut fixture: Fixture,
    ) {
        let denied = format!("call_unloaded {DELETE_ISSUE}");
        let search = format!("search select:{GET_ISSUE}");
        for step in [
            [&denied, "call Read", &search, "call Bash"],
            ["call Read", &search, "call Bash", &denied],
        ] {
            fixture.reset_conversation();
            fixture.simulator.take_requests();
            let reply =
                fixture.send_message(&format!("sim: {}", step.join(" sim+ "))).await.unwrap();
            assert_eq!(Vec::from_iter(reply.calls.iter().map(|call| &call.name)), ["Read", "Bash"]);
            assert_eq!(fixture.simulator.requests().len(), 1);
            fixture.add_tool_results(&reply);
            assert_eq!(fixture.finish_turn().await.text(), "Done.");
            assert_eq!(fixture.simulator.requests().len(), 2);
            assert!(
                ["ran Read", "ran Bash", DELETE_ISSUE]
                    .iter()
                    .all(|text| fixture.get_tool_results().contains(text))
            );
            let is_searched = fixture
                .simulator
                .last_request()
                .response_body
                .windows(GET_ISSUE.len())
                .any(|window| window == GET_ISSUE.as_bytes());
            assert!(
                fixture.is_loaded(GET_ISSUE)
                    || fixture.case.strategy == Code
                    || fixture.case.strategy == Hosted && is_searched
            );
        }
    }
);

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn tool_results_are_accepted_in_any_order_and_with_a_user_message(mut fixture: Fixture) {
        let prompt = format!(
            "sim: call Read sim+ search select:{GET_ISSUE} sim+ call_unloaded {DELETE_ISSUE} sim+ call Bash"
        );
        let mut reply = fixture.send_message(&prompt).await.unwrap();
        reply.calls.reverse();
        fixture.add_tool_results(&reply);
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        let turn = fixture.run_turn(&format!("sim: call {LIST_LABEL}")).await;
        assert_eq!(turn.call_names(), [LIST_LABEL]);
    }
);

matrix_test!(
    #[cases([messages, chat, responses, gemini], GATEWAY_SEARCH)]
    async fn the_last_round_at_the_limit_disables_tools(mut fixture: Fixture) {
        assert_eq!(fixture.run_turn("sim: forever search zymurgy").await.text(), "Done.");
        let requests = fixture.simulator.requests();
        let (last, earlier) = requests.split_last().unwrap();
        assert_eq!(requests.len(), 11, "expected the first round and 10 hidden rounds");
        assert!(earlier.iter().all(|request| request.prompt.tool_choice == ToolChoice::Auto));
        assert_eq!(last.prompt.tool_choice, ToolChoice::None);
        assert_eq!(last.prompt.visible_tools(), earlier.last().unwrap().prompt.visible_tools());
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn the_round_limit_is_an_error_if_tools_cannot_be_disabled(mut fixture: Fixture) {
        fixture.update_settings(|settings| settings.limits.rounds = 2);
        if fixture.api() != Api::Converse {
            fixture.force_tool_choice(None);
        }
        let error = assert_error(fixture.send_message("sim: forever search zymurgy").await);
        assert!(error.contains("round"), "{error}");
    }
);

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn calls_beyond_the_round_limit_are_an_error(mut fixture: Fixture) {
        fixture.update_settings(|settings| settings.limits.rounds = 2);
        fixture.simulator = Simulator::with_model(|_| vec![ModelOutput::call(DELETE_ISSUE, "{}")]);
        assert_error(fixture.send_message("Go.").await);
        assert_eq!(fixture.simulator.requests().len(), 3);
    }
);

/// Returns the request fields that make hidden rounds impossible on `api`.
fn get_single_round_fields(api: Api) -> Vec<serde_json::Value> {
    match api {
        Api::Chat => vec![json!({"n": 2})],
        Api::Gemini => vec![json!({"generationConfig": {"candidateCount": 2}})],
        _ => vec![json!({"conversation": "conv_1", "store": true})],
    }
}

matrix_test!(
    #[cases([chat, gemini, responses], DEFERRING)]
    async fn a_single_round_request_uses_hosted_search_or_sends_all_tools(mut fixture: Fixture) {
        for fields in get_single_round_fields(fixture.api()) {
            fixture.client.extra_fields = fields;
            let reply = fixture.send_message(&format!("sim: call {GET_ISSUE}")).await.unwrap();
            assert!(
                !reply.calls.is_empty() && reply.calls.iter().all(|call| call.name == GET_ISSUE)
            );
            assert_eq!(fixture.simulator.requests().len(), 1);
            if !fixture.get_last_prompt().hosted_search {
                assert_eq!(
                    (fixture.get_loaded_tools().len(), fixture.offers_search_or_script()),
                    (25, false)
                );
                assert_eq!(fixture.get_request_record().bypass, Some(Bypass::SingleRound));
            }
        }
    }
);

matrix_test!(
    #[cases([chat, gemini, responses], ALL_STRATEGIES)]
    async fn a_denied_call_in_a_single_round_request_is_a_policy_error(mut fixture: Fixture) {
        for fields in get_single_round_fields(fixture.api()) {
            fixture.client.extra_fields = fields;
            let error = assert_error(
                fixture.send_message(&format!("sim: call_unloaded {DELETE_ISSUE}")).await,
            );
            assert!(error.contains(DELETE_ISSUE), "{error}");
        }
    }
);

matrix_test!(
    #[cases([responses], DEFERRING)]
    async fn a_background_request_gets_no_gateway_search(mut fixture: Fixture) {
        fixture.set_policy(tower_toolgate::Policy::allow_all());
        fixture.client.extra_fields = json!({"background": true, "store": true});
        fixture.send_message("Hello.").await.unwrap();
        assert!(
            fixture.get_last_prompt().hosted_search
                || fixture.get_loaded_tools().len() == 30 && !fixture.offers_search_or_script()
        );
    }
);

matrix_test!(
    #[cases([chat], &[Auto])]
    async fn a_single_round_request_over_the_provider_tool_limit_is_refused(mut fixture: Fixture) {
        fixture.client.tools = build_tools(200);
        fixture.client.extra_fields = json!({"n": 2});
        assert!(assert_error(fixture.send_message("Hello.").await).contains("128"));
        assert_eq!(fixture.simulator.requests().len(), 0);
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn usage_is_merged_for_the_client_and_audited_per_round(mut fixture: Fixture) {
        fixture.client.system = build_long_system_prompt();
        let reply = fixture
            .send_message(&format!(
                "sim: search issue sim: call_unloaded {DELETE_ISSUE} sim: say Over."
            ))
            .await;
        let reply = reply.unwrap();
        let requests = fixture.simulator.requests();
        assert!(requests.len() > 1);
        assert_eq!(reply.input_tokens, fixture.simulator.last_request().usage.input());
        assert_eq!(
            reply.output_tokens,
            requests.iter().map(|request| request.usage.output).sum::<u64>()
        );
        let billed = requests.iter().map(|round| {
            (round.body.len(), round.usage.input(), round.usage.read, round.usage.output)
        });
        let rounds = fixture.get_request_record().rounds.into_iter();
        let audited = rounds.map(|round| {
            (round.request_bytes, round.usage.input, round.usage.cache_read, round.usage.output)
        });
        assert_eq!(Vec::from_iter(audited), Vec::from_iter(billed));
    }
);

matrix_test!(
    #[cases([chat], ALL_STRATEGIES, streamed)]
    async fn a_chat_client_without_include_usage_gets_no_usage_chunk(mut fixture: Fixture) {
        fixture.client.extra_fields = json!({"stream_options": null});
        let turn = fixture
            .run_turn(&format!("sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"))
            .await;
        let mut events = turn.replies.iter().flat_map(|reply| &reply.events);
        assert!(events.all(|event| event["choices"] != json!([])));
    }
);

matrix_test!(
    #[cases([chat, responses], ALL_STRATEGIES)]
    async fn invalid_arguments_of_an_allowed_call_are_forwarded(mut fixture: Fixture) {
        fixture.simulator = Simulator::with_model(|prompt| match prompt.history.last() {
            Some(HistoryEntry::User(_)) => vec![ModelOutput::call("Read", r#"{"file_path": "#)],
            _ => vec![ModelOutput::text("Done.")],
        });
        assert_eq!(fixture.run_turn("Go.").await.calls()[0].arguments, r#"{"file_path": "#);
    }
);
