//! The text and the loads that lead a model from a search to a call.

use serde_json::{Value, json};
use tower_toolgate::settings::{Delivery, Search, ToolGroups};
use tower_toolgate::{Policy, Settings, ToolGateLayer};

use crate::harness::{Strategy::*, *};
use crate::support::{HistoryEntry, ModelOutput, Simulator, Tool};

/// Returns a simulator whose model searches for `query` until `tool_name` is loaded.
fn build_looping_simulator(query: &'static str, tool_name: &'static str) -> Simulator {
    Simulator::with_model(move |prompt| {
        let is_inline = prompt.inline_tools().iter().any(|tool| tool["name"] == tool_name);
        let arguments = json!({"query": query});
        vec![if prompt.is_visible(tool_name) || is_inline {
            ModelOutput::text("Done.")
        } else if prompt.client_search.is_some() {
            ModelOutput::ClientSearch(arguments)
        } else {
            ModelOutput::call("ToolSearch", arguments)
        }]
    })
}

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH, buffered)]
    async fn several_queries_take_one_round(mut fixture: Fixture) {
        fixture
            .run_turn(&format!("sim: search {GET_ISSUE} && select:{LIST_LABEL} && get event"))
            .await;
        for name in [GET_ISSUE, LIST_LABEL, GET_EVENT] {
            assert!(fixture.is_loaded(name), "{name}");
        }
        assert_eq!(fixture.simulator.requests().len(), 2);
    }
);

matrix_test!(
    #[cases([chat], GATEWAY_SEARCH, buffered)]
    async fn an_exact_name_loads_only_that_tool(mut fixture: Fixture) {
        fixture.run_turn(&format!("sim: search {GET_ISSUE}")).await;
        assert_eq!(fixture.get_loaded_tools()[CORE_TOOLS.len()..], [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases([chat], GATEWAY_SEARCH, buffered)]
    async fn listed_names_can_be_selected(mut fixture: Fixture) {
        fixture.client.tools.push(Tool::new("create-file-share", "Shares a file."));
        fixture.run_turn(r#"sim: search select:get_issue,calendar: get_event,"Create File Share",delete_issue"#).await;
        let expected = [GET_ISSUE, GET_EVENT, "create-file-share"];
        assert_eq!(fixture.get_request_record().loaded, expected);
        assert_eq!(fixture.find_result_line("Unknown: "), "Unknown: delete_issue (no such tool)");
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH, buffered)]
    async fn a_call_by_listed_name_loads_the_tool(mut fixture: Fixture) {
        fixture.simulator = Simulator::with_model(|prompt| match prompt.history.last() {
            Some(HistoryEntry::User(text)) if text == "Go." => {
                vec![ModelOutput::call("get_issue", "{}")]
            }
            _ => vec![ModelOutput::text("Done.")],
        });
        assert!(fixture.run_turn("Go.").await.call_names().is_empty());
        assert!(fixture.is_loaded(GET_ISSUE));
        fixture.assert_tool_results_contain(&format!("Call `{GET_ISSUE}` instead."));
    }
);

#[cfg(feature = "inline")]
matrix_test!(
    #[cases([chat], &[Inline], buffered)]
    async fn results_say_what_to_do_next(mut fixture: Fixture) {
        let names = format!("{GET_ISSUE},Read,{DELETE_ISSUE},mcp__tracker__get_isue");
        fixture.run_turn(&format!("sim: search {GET_ISSUE} sim: search select:{names}")).await;
        for expected in [
            "Already available: Read (call directly)".to_owned(),
            format!("Already available: {GET_ISSUE} (call through ToolCall)"),
            format!("Refused: {DELETE_ISSUE} (denied by policy; this is final"),
            format!("Instead of `mcp__tracker__get_isue`, try: {GET_ISSUE}"),
        ] {
            fixture.assert_tool_results_contain(&expected);
        }
    }
);

matrix_test!(
    #[cases([chat], &[Declare], buffered)]
    async fn a_single_match_is_named_in_the_instruction(mut fixture: Fixture) {
        fixture.run_turn(&format!("sim: search {GET_ISSUE}")).await;
        assert_eq!(fixture.find_result_line("Now "), format!("Now call {GET_ISSUE}."));
    }
);

matrix_test!(
    #[cases([chat], &[Declare], buffered)]
    async fn a_new_search_is_suggested_only_if_no_query_matches(mut fixture: Fixture) {
        fixture.run_turn(&format!("sim: search {GET_ISSUE} && zymurgy")).await;
        let expected = format!(
            "Loaded: {GET_ISSUE}\nNo match: `zymurgy` (no tool has these words)\nNow call {GET_ISSUE}."
        );
        assert_eq!(fixture.get_tool_results(), expected);

        fixture.reset_conversation();
        fixture.run_turn("sim: search zymurgy && xylem").await;
        let result = fixture.get_tool_results();
        assert!(result.starts_with("No match: `zymurgy`, `xylem` "), "{result}");
        assert_eq!(result.matches("Tools to load:").count(), 1, "{result}");
        assert!(result.ends_with("or tell the user that none does."), "{result}");
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH, buffered)]
    async fn a_search_loop_ends_with_all_granted_tools(mut fixture: Fixture) {
        // The loop ends after three rounds, or earlier if the round limit requires it.
        for (max_rounds, expected_requests) in [(10, 4), (3, 3)] {
            fixture.update_settings(|settings| settings.limits.rounds = max_rounds);
            fixture.simulator = build_looping_simulator("zymurgy", GET_EVENT);
            fixture.reset_conversation();
            assert_eq!(fixture.run_turn("Go.").await.text(), "Done.");
            assert_eq!(fixture.simulator.requests().len(), expected_requests);
            assert_eq!(fixture.get_loaded_tools().len(), CORE_TOOLS.len() + 20);
            assert!(!fixture.is_loaded(DELETE_ISSUE));
            fixture.assert_tool_results_contain("Do not search again.");
        }
    }
);

matrix_test!(
    #[cases([chat], &[Declare], buffered)]
    async fn a_search_loop_loads_nothing_above_the_tool_limit(mut fixture: Fixture) {
        fixture.update_settings(|settings| settings.limits.chat_tools = 12);
        fixture.run_turn("sim: forever search zymurgy").await;
        assert_eq!(fixture.get_loaded_tools(), CORE_TOOLS);
        fixture.assert_tool_results_contain("You already ran this search. Do not repeat it.");
    }
);

#[cfg(feature = "inline")]
matrix_test!(
    #[cases(each_api, &[Inline], buffered)]
    async fn repeated_selection_delivers_a_definition_once_per_request(mut fixture: Fixture) {
        let select = format!("search select:{GET_ISSUE}");
        let directives = format!("sim: {select} sim+ {select} sim+ {select} sim: {select}");
        for expected_count in [1, 2] {
            fixture.run_turn(&directives).await;
            assert_eq!(fixture.get_last_prompt().inline_tools().len(), expected_count);
        }
    }
);

fn build_messages_body() -> Value {
    let tools: Vec<_> = (0..11).map(|index| json!({"name": format!("get_{index}")})).collect();
    json!({"model": "claude-sonnet-4-6", "messages": [], "tools": tools})
}

#[test]
fn hosted_search_leaves_the_system_prompt_unchanged() {
    let layer = ToolGateLayer::new(Policy::allow_all());
    let mut body = build_messages_body();
    body["system"] = json!("Be brief.");
    let upstream = post_json(&layer, MESSAGES_PATH, &body).upstream_json();
    assert!(upstream["tools"].to_string().contains("tool_search_tool"), "{upstream}");
    assert_eq!(upstream["system"], body["system"]);
}

#[test]
fn tool_groups_come_from_a_request_extension() {
    let settings =
        Settings { search: Search::Gateway, delivery: Delivery::Declare, ..Settings::default() };
    let layer = ToolGateLayer::new(Policy::allow_all()).with_settings(settings);
    let mut request = build_request(MESSAGES_PATH, build_messages_body());
    request.extensions_mut().insert(ToolGroups::default().with_group("crm", ["get_1", "get_2"]));
    assert!(send_request(&layer, request).upstream_body().contains("crm: get_1,get_2"));
    assert!(
        !post_json(&layer, MESSAGES_PATH, build_messages_body()).upstream_body().contains("crm")
    );
}

#[cfg(feature = "inline")]
#[test]
fn an_async_tool_is_declared_instead_of_wrapped() {
    let on_demand = vec!["*".into()];
    let settings = Settings { delivery: Delivery::Inline, on_demand, ..Settings::default() };
    let layer = ToolGateLayer::new(Policy::allow_all()).with_settings(settings);
    let tool = json!({"type": "function", "name": "deploy", "async": true});
    let body = json!({"model": "gpt-4.1", "input": "Go.", "tools": [tool], "store": false});
    let call = json!({"type": "function_call", "call_id": "call_1", "name": "ToolSearch", "arguments": r#"{"query":"deploy"}"#});
    let reply = json!({"id": "resp_1", "status": "completed", "output": [call]}).to_string();
    let exchange = send_with_replies(&layer, build_request(RESPONSES_PATH, body), &[&reply]);
    let second_request: Value = serde_json::from_str(&exchange.upstream_requests[1].1).unwrap();
    assert_eq!(second_request["tools"].as_array().unwrap().last(), Some(&tool));
}
