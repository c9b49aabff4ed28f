//! `ToolSearch`: its description, arguments and results.

use serde_json::{Value, json};
use tower_toolgate::Policy;

use crate::harness::*;
use crate::support::{HistoryEntry, ModelOutput, Prompt, Simulator};

/// Returns a simulator whose model searches once with `arguments`.
fn build_searching_simulator(arguments: Value) -> Simulator {
    Simulator::with_model(move |prompt| {
        vec![match (prompt.history.last(), &prompt.client_search) {
            (Some(HistoryEntry::User(text)), Some(_)) if text == "Go." => {
                ModelOutput::ClientSearch(arguments.clone())
            }
            (Some(HistoryEntry::User(text)), None) if text == "Go." => {
                ModelOutput::call("ToolSearch", &arguments)
            }
            _ => ModelOutput::text("Done."),
        }]
    })
}

fn get_search_description(prompt: &Prompt) -> String {
    let definition = prompt.find_tool("ToolSearch").map(|tool| tool.definition.clone());
    definition.or(prompt.client_search.clone()).unwrap()
}

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn a_ranked_search_loads_the_best_matches_and_names_them(mut fixture: Fixture) {
        fixture.run_turn("sim: search create a new issue").await;
        assert!(
            fixture.find_result_line("Loaded: ").starts_with(&format!("Loaded: {CREATE_ISSUE}"))
                || fixture.case.strategy == Strategy::Native
        );
        assert!(fixture.is_loaded(CREATE_ISSUE));
        assert_eq!(fixture.get_request_record().loaded[0], CREATE_ISSUE);
        assert_eq!(fixture.simulator.requests().len(), 2);
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn the_search_limit_has_a_default_and_a_maximum(mut fixture: Fixture) {
        fixture.update_settings(|settings| settings.search_limit = 12.try_into().unwrap());
        let unset_limits = [None, Some(json!(0)), Some(json!(-1)), Some(json!(""))];
        let set_limits = [(Some(json!(3)), 3), (Some(json!(400)), 12)];
        for (limit, loaded) in unset_limits.map(|limit| (limit, 8)).into_iter().chain(set_limits) {
            let mut arguments = json!({"query": "tracker"});
            if let Some(limit) = &limit {
                arguments["limit"] = limit.clone();
            }
            fixture.simulator = build_searching_simulator(arguments);
            fixture.reset_conversation();
            fixture.run_turn("Go.").await;
            assert_eq!(
                fixture.get_loaded_tools().len(),
                CORE_TOOLS.len() + loaded,
                "limit {limit:?}"
            );
        }
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn select_reports_loaded_refused_unknown_and_available_tools(mut fixture: Fixture) {
        let undeclared = "mcp__wiki__delete_page";
        fixture
            .run_turn(&format!(
                "sim: search select:{GET_ISSUE}, {DELETE_ISSUE},{undeclared},Read,{LIST_LABEL}"
            ))
            .await;
        assert_eq!(fixture.get_loaded_tools()[CORE_TOOLS.len()..], [GET_ISSUE, LIST_LABEL]);
        // With native loading, tool references replace the `Loaded:` line.
        assert!(
            fixture.find_result_line("Loaded: ").contains(&format!("{GET_ISSUE}, {LIST_LABEL}"))
                || fixture.case.strategy == Strategy::Native
        );
        assert!(
            fixture.find_result_line("Refused: ").contains(DELETE_ISSUE)
                && !fixture.find_result_line("Refused: ").contains(undeclared)
        );
        assert!(fixture.find_result_line("Unknown: ").contains(undeclared));
        assert!(fixture.find_result_line("Already available: ").contains("Read"));

        fixture.run_turn(&format!("sim: search select:{GET_ISSUE}")).await;
        assert!(
            fixture.find_result_line("Already available: ").contains(GET_ISSUE),
            "{}",
            fixture.get_tool_results()
        );
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn an_empty_search_returns_a_message_and_loads_nothing(mut fixture: Fixture) {
        assert_eq!(fixture.run_turn("sim: search zymurgy").await.text(), "Done.");
        assert_eq!(fixture.get_loaded_tools(), CORE_TOOLS);
        assert!(!fixture.get_tool_results().trim().is_empty());
        assert_eq!(
            (fixture.get_request_record().searches, fixture.get_request_record().empty_searches),
            (1, 1)
        );
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn invalid_search_arguments_get_a_corrective_result(mut fixture: Fixture) {
        let long_query = "issue ".repeat(1000);
        for arguments in [json!({}), json!({"query": 7}), json!({"query": long_query})] {
            fixture.simulator = build_searching_simulator(arguments);
            fixture.reset_conversation();
            assert_eq!(fixture.run_turn("Go.").await.text(), "Done.");
            assert_eq!(fixture.get_loaded_tools(), CORE_TOOLS);
            assert!(
                fixture.get_last_prompt().input_texts().last().unwrap().contains("query"),
                "{}",
                fixture.get_tool_results()
            );
        }
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn the_description_lists_deferred_tools_and_is_stable(mut fixture: Fixture) {
        fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        fixture.run_turn("sim: search event").await;
        let requests = fixture.simulator.requests();
        let first = get_search_description(&requests[0].prompt);
        for expected in ["tracker", "get_issue", "calendar", "update_event", "select:"] {
            assert!(first.contains(expected), "{expected} is not in {first}");
        }
        assert!(requests.iter().all(|request| get_search_description(&request.prompt) == first));
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn above_listing_bytes_the_description_lists_plugins_and_counts(mut fixture: Fixture) {
        fixture.set_policy(Policy::allow_all());
        fixture.client.tools = build_tools(57);
        fixture.update_settings(|settings| settings.listing_bytes = 120);
        fixture.run_turn("Hello.").await;
        let description = get_search_description(&fixture.get_last_prompt());
        for expected in ["tracker", "calendar", "billing", "17"] {
            assert!(description.contains(expected), "{expected} is not in {description}");
        }
        assert!(!description.contains("update_milestone"));
    }
);
