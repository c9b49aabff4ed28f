//! Selection of the search provider and of the definition delivery.

use rstest::rstest;
use serde_json::json;
use tower_toolgate::Policy;
use tower_toolgate::audit::Style;
use tower_toolgate::settings::{Capabilities, ModelRule, Search};

use crate::harness::{Strategy::*, *};
use crate::support::{Api, ClientError, Endpoint, HistoryEntry, Json, Simulator};

matrix_test!(
    #[cases(search_endpoints, &[Hosted])]
    async fn hosted_search_takes_one_round_and_injects_no_search_tool(mut fixture: Fixture) {
        assert_eq!(
            fixture.send_message(&format!("sim: call {GET_ISSUE}")).await.unwrap().calls[0].name,
            GET_ISSUE
        );
        let prompt = fixture.get_last_prompt();
        assert!(prompt.hosted_search);
        let mut expected_tools = CORE_TOOLS.to_vec();
        if fixture.api() == Api::Messages {
            expected_tools.push("ToolIndex");
        }
        assert_eq!(prompt.visible_tools(), expected_tools);
        assert_eq!(prompt.tools.iter().filter(|tool| tool.deferred).count(), 20);
        assert_eq!(
            (fixture.simulator.requests().len(), fixture.get_request_record().style),
            (1, Style::Hosted)
        );
        assert_eq!(fixture.get_request_record().searches, 1);
    }
);

matrix_test!(
    #[cases([responses], &[Hosted])]
    async fn hosted_search_on_responses_groups_tools_in_namespaces_of_under_ten(
        mut fixture: Fixture,
    ) {
        fixture.run_turn("Hello.").await;
        let body = fixture.simulator.last_request().json();
        let namespaces =
            body.get_array("tools").iter().filter(|tool| tool.get_type() == "namespace");
        let sizes: Vec<_> =
            namespaces.map(|namespace| namespace.get_array("tools").len()).collect();
        assert!(
            sizes.iter().all(|size| *size < 10) && sizes.iter().sum::<usize>() == 20,
            "{sizes:?}"
        );
    }
);

matrix_test!(
    #[cases([responses, messages], &[Hosted])]
    async fn auto_searches_at_the_gateway_when_namespaces_would_be_too_long_to_list(
        mut fixture: Fixture,
    ) {
        let lists_names = fixture.api() == Api::Responses;
        for (search, is_native) in [(Search::Auto, lists_names), (Search::Provider, false)] {
            fixture.update_settings(|settings| {
                (settings.listing_bytes, settings.search) = (64, search)
            });
            fixture.reset_conversation();
            let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
            assert_eq!(turn.call_names(), [GET_ISSUE]);
            assert_eq!(
                fixture.get_request_record().style,
                if is_native { Style::Native } else { Style::Hosted }
            );
        }
    }
);

matrix_test!(
    #[cases(search_endpoints, &[Hosted])]
    async fn settings_and_a_request_extension_override_the_capability_table(mut fixture: Fixture) {
        let capabilities = Capabilities { tool_search: false, binds_reasoning: true };
        let rule = ModelRule { model: "*".into(), api: None, capabilities };
        fixture.update_settings(|settings| settings.models = vec![rule]);
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        assert_never_sent(&fixture.simulator.requests(), "defer_loading");
        fixture.client.extensions.insert(Capabilities { tool_search: true, ..capabilities });
        fixture.reset_conversation();
        fixture.run_turn("Hello.").await;
        assert!(fixture.get_last_prompt().hosted_search);
    }
);

matrix_test!(
    #[cases(search_endpoints, &[Hosted, Native])]
    async fn a_hosted_search_rejection_is_retried_once_and_cached(mut fixture: Fixture) {
        fixture.simulator = Simulator::new().without_hosted_search();
        fixture.client.add_user_message(&format!("sim: call {GET_ISSUE}"));
        assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [GET_ISSUE]);
        assert_eq!(fixture.simulator.rejections().len(), 1);
        fixture.restart_layer();
        let turn = fixture.run_turn(&format!("sim: call {LIST_LABEL}")).await;
        assert_eq!(turn.call_names(), [LIST_LABEL]);

        fixture.clear_journal();
        for _ in 0..2 {
            fixture.reset_conversation();
            fixture.client.add_user_message("Hello.");
            fixture.finish_turn_with_retries().await;
        }
        assert_eq!(
            fixture.simulator.rejections().len(),
            2,
            "expected one rejection for each layer instance"
        );
    }
);

matrix_test!(
    #[cases([messages], &[Hosted])]
    async fn an_unrelated_rejection_does_not_disable_hosted_search(mut fixture: Fixture) {
        fixture.client.extra_fields = json!({"max_tokens": null});
        assert!(matches!(fixture.send_message("Hello.").await, Err(ClientError::Http(400, _))));
        fixture.client.extra_fields = json!({});
        fixture.finish_turn().await;
        assert!(fixture.get_last_prompt().hosted_search);
    }
);

matrix_test!(
    #[cases(search_endpoints, &[Native])]
    async fn native_loading_returns_provider_tool_references(mut fixture: Fixture) {
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        let prompt = fixture.get_last_prompt();
        let is_load_result = |entry: &HistoryEntry| matches!(entry, HistoryEntry::Result { loaded, .. } if loaded == &[GET_ISSUE]);
        assert!(prompt.history.iter().any(is_load_result) && !prompt.hosted_search);
        assert_eq!(fixture.get_request_record().style, Style::Native);
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Declare])]
    async fn declare_appends_the_definition_to_tools(mut fixture: Fixture) {
        let turn = fixture.run_turn(&format!("sim: call {LIST_LABEL} sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [LIST_LABEL, GET_ISSUE]);
        assert_eq!(
            fixture.get_last_prompt().visible_tools()[CORE_TOOLS.len()..],
            ["ToolSearch", LIST_LABEL, GET_ISSUE]
        );
    }
);

matrix_test!(
    #[cases([messages], DEFERRING)]
    async fn a_cache_marker_on_a_deferred_tool_is_moved_with_its_ttl(mut fixture: Fixture) {
        let marker = json!({"type": "ephemeral", "ttl": "1h"});
        for marked in [GET_EVENT, DELETE_ISSUE] {
            fixture.client.tools = build_tools(25);
            let tool = fixture.client.tools.iter_mut().find(|tool| tool.name == marked).unwrap();
            tool.extra.insert("cache_control".into(), marker.clone());
            fixture.reset_conversation();
            let turn = fixture.run_turn(&format!("sim: call {GET_EVENT}")).await;
            assert_eq!(turn.call_names(), [GET_EVENT]);
            let body = fixture.simulator.last_request().json();
            let markers =
                body.get_array("tools").iter().filter_map(|tool| tool.get("cache_control"));
            assert_eq!(Vec::from_iter(markers), [&marker]);
        }
    }
);

matrix_test!(
    #[cases([chat], &[Auto, Declare])]
    async fn loading_never_exceeds_the_provider_tool_limit(mut fixture: Fixture) {
        fixture.set_policy(Policy::allow_all());
        fixture.update_settings(|settings| settings.declare_below = usize::MAX);
        fixture.client.tools = build_tools(140);
        let names: Vec<_> =
            fixture.client.tools[5..].iter().map(|tool| tool.name.clone()).collect();
        fixture.run_turn(&format!("sim: search select:{}", names[..120].join(","))).await;
        let remaining_prompt =
            format!("sim: search select:{} sim: call {}", names[120..].join(","), names[139]);
        fixture.client.add_user_message(&remaining_prompt);
        let result = fixture.send_history().await;
        assert_eq!(fixture.simulator.rejections(), [""; 0]);
        if fixture.case.strategy == Auto && cfg!(feature = "inline") {
            assert_eq!(result.unwrap().calls[0].name, names[139]);
        }
    }
);

#[rstest]
#[case::claude_haiku_4_5_20251001(Endpoint::Messages, "claude-haiku-4-5-20251001", true)]
#[case::claude_sonnet_4_20250514(Endpoint::Messages, "claude-sonnet-4-20250514", false)]
#[case::claude_3_5_haiku_20241022(Endpoint::Messages, "claude-3-5-haiku-20241022", false)]
#[case::anthropic_claude_sonnet_4_6(Endpoint::Messages, "anthropic/claude-sonnet-4.6", true)]
#[case::claude_opus_5(Endpoint::Messages, "claude-opus-5", true)]
#[case::claude_sonnet_5_6(Endpoint::Messages, "claude-sonnet-5-6", true)]
#[case::claude_mythos_preview(Endpoint::Messages, "claude-mythos-preview", true)]
#[case::kimi_k2(Endpoint::Messages, "kimi-k2", false)]
#[case::claude_sonnet_4_5_20250929(Endpoint::Vertex, "claude-sonnet-4-5@20250929", true)]
#[case::eu_anthropic_claude_sonnet_4_5_20250929_v1_0(
    Endpoint::Bedrock,
    "eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
    true
)]
#[case::gpt_5_4_mini(Endpoint::Responses, "gpt-5.4-mini", true)]
#[case::gpt_5_4_nano(Endpoint::Responses, "gpt-5.4-nano", false)]
#[case::openai_gpt_6_sol(Endpoint::Responses, "openai/gpt-6-sol", true)]
#[case::gpt_5_2025_08_07(Endpoint::Responses, "gpt-5-2025-08-07", false)]
#[case::gpt_4_1(Endpoint::Responses, "gpt-4.1", false)]
#[tokio::test(start_paused = true)]
async fn auto_selects_hosted_search_by_model_name(
    #[case] endpoint: Endpoint,
    #[case] model: &str,
    #[case] is_hosted: bool,
) {
    let mut fixture = Fixture::new(Case { endpoint, stream: false, strategy: Auto });
    fixture.client.model = model.into();
    assert_eq!(fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await.call_names(), [GET_ISSUE]);
    assert_eq!(fixture.get_last_prompt().hosted_search, is_hosted);
}

#[cfg(feature = "inline")]
mod inline {
    use super::*;

    matrix_test!(
        #[cases(all_endpoints, &[Inline])]
        async fn the_client_gets_the_unwrapped_call_and_the_provider_the_wrapped_call(
            mut fixture: Fixture,
        ) {
            let turn = fixture
                .run_turn(&format!(r#"sim: call {CREATE_ISSUE} {{"title":"Disk \"full\""}}"#))
                .await;
            assert_eq!(turn.call_names(), [CREATE_ISSUE]);
            assert_eq!(turn.calls()[0].arguments, json!({"title": "Disk \"full\""}));
            let prompt = fixture.get_last_prompt();
            assert_eq!(prompt.inline_tools()[0]["parameters"], fixture.client.tools[6].schema);
            let is_wrapped_call = |entry: &HistoryEntry| matches!(entry, HistoryEntry::Call { name, .. } if name == "ToolCall");
            assert!(prompt.history.iter().any(is_wrapped_call) && !prompt.is_visible(CREATE_ISSUE));
        }
    );

    matrix_test!(
        #[cases(each_api, &[Inline])]
        async fn arguments_are_checked_against_the_real_schema(mut fixture: Fixture) {
            for arguments in ["{}", r#"{"title":7}"#] {
                let turn = fixture.run_turn(&format!("sim: call {CREATE_ISSUE} {arguments}")).await;
                assert_eq!(turn.call_names(), [""; 0]);
                assert!(
                    fixture.get_last_prompt().input_texts().last().unwrap().contains("title"),
                    "{}",
                    fixture.get_tool_results()
                );
            }
        }
    );

    matrix_test!(
        #[cases(each_api, &[Inline])]
        async fn a_wrapped_call_is_checked_by_its_target_and_rejects_nested_wrappers(
            mut fixture: Fixture,
        ) {
            fixture.run_turn(&format!("sim: search select:{GET_ISSUE}")).await;
            let nested = format!(r#"sim: wrap ToolCall {{"name":"{GET_ISSUE}","arguments":{{}}}}"#);
            for prompt in [
                &nested,
                &format!("sim: wrap {DELETE_ISSUE}"),
                "sim: wrap absent",
                "sim: call_unloaded ToolCall",
            ] {
                assert_eq!(fixture.run_turn(prompt).await.call_names(), [""; 0], "{prompt}");
            }
            assert_eq!(fixture.run_turn("sim: wrap Read").await.call_names(), ["Read"]);
        }
    );

    matrix_test!(
        #[cases([messages, chat, responses, converse], &[Inline])]
        async fn a_strict_tool_is_never_called_inline(mut fixture: Fixture) {
            fixture.client.tools[CORE_TOOLS.len()].extra.insert("strict".into(), true.into());
            let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
            assert_eq!(turn.call_names(), [GET_ISSUE]);
            assert!(
                fixture.get_last_prompt().is_visible(GET_ISSUE)
                    && fixture.get_last_prompt().inline_tools().is_empty()
            );
        }
    );

    matrix_test!(
        #[cases(each_api, &[Auto])]
        async fn auto_declares_in_short_conversations_and_delivers_inline_in_long_ones(
            mut fixture: Fixture,
        ) {
            fixture.update_settings(|settings| settings.declare_below = 20_000);
            fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
            assert!(
                fixture.simulator.requests()[0].prompt.is_visible("ToolCall")
                    && fixture.get_last_prompt().is_visible(GET_ISSUE)
            );
            fixture.simulator.take_requests();
            fixture.run_turn(&"Much to read. ".repeat(1500)).await;
            let turn =
                fixture.run_turn(&format!("sim: call {LIST_LABEL} sim: call {GET_ISSUE}")).await;
            assert_eq!(turn.call_names(), [LIST_LABEL, GET_ISSUE]);
            assert!(
                fixture.is_loaded(LIST_LABEL) && !fixture.get_last_prompt().is_visible(LIST_LABEL)
            );
            assert_append_only(&fixture.simulator.requests());
        }
    );

    matrix_test!(
        #[cases(each_api, &[Auto], buffered)]
        async fn sent_tools_count_toward_declare_below_if_the_cache_needs_markers(
            mut fixture: Fixture,
        ) {
            fixture.update_settings(|settings| settings.declare_below = 20_000);
            let core_tool = fixture.client.tools.iter_mut().find(|tool| tool.name == "Read");
            core_tool.unwrap().description = "Reads a file. ".repeat(1500);
            fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
            let caches_at_markers = matches!(fixture.api(), Api::Messages | Api::Converse);
            assert_eq!(fixture.get_last_prompt().is_visible(GET_ISSUE), !caches_at_markers);
        }
    );

    matrix_test!(
        #[cases([converse], &[AutoReasoning])]
        async fn auto_never_declares_where_reasoning_is_bound(mut fixture: Fixture) {
            let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
            assert_eq!(turn.call_names(), [GET_ISSUE]);
            assert_eq!(fixture.get_request_record().style, Style::Inline);
            assert_append_only(&fixture.simulator.requests());
        }
    );
}
