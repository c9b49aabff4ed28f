//! The layer's `tracing` events.

use crate::harness::{Strategy::*, *};

fn filter_lines<'a>(lines: &'a [String], name: &str) -> Vec<&'a String> {
    lines.iter().filter(|line| line.contains(name)).collect()
}

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn each_server_is_logged_once_per_catalog(mut fixture: Fixture) {
        take_log_lines();
        fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        fixture.reset_conversation();
        fixture.run_turn("Hello.").await;
        let lines = take_log_lines();
        let mut names = ["mcp.tools.index.discovered", "mcp.tools.discovered"];
        if fixture.case.strategy == Eager {
            names.reverse();
        }
        let find_server_lines = |server: &str| {
            Vec::from_iter(
                filter_lines(&lines, names[0]).into_iter().filter(|line| line.contains(server)),
            )
        };
        for (server, granted) in [("tracker", "=16"), ("calendar", "=4")] {
            assert!(
                matches!(find_server_lines(server)[..], [line] if line.contains(granted)),
                "{lines:#?}"
            );
        }
        assert!(
            !filter_lines(&lines, names[1]).iter().any(|line| line.contains("tracker")),
            "{lines:#?}"
        );
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn the_index_is_logged_as_advertised_or_search_only(mut fixture: Fixture) {
        let names =
            ["mcp.deferred.index_advertised", "mcp.deferred.index_reachable_through_search_only"];
        for (limit, expected, unexpected) in [(20, names[0], names[1]), (19, names[1], names[0])] {
            fixture.update_settings(|settings| {
                settings.threshold = tower_toolgate::settings::Threshold::SearchLimit;
                settings.search_limit = limit.try_into().unwrap();
            });
            fixture.reset_conversation();
            take_log_lines();
            fixture.run_turn("Hello.").await;
            let lines = take_log_lines();
            let has_counts =
                |line: &&String| line.contains("=20") && line.contains(&format!("limit={limit}"));
            assert!(filter_lines(&lines, expected).iter().any(has_counts), "{lines:#?}");
            assert!(filter_lines(&lines, unexpected).is_empty(), "{lines:#?}");
        }
    }
);

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn logs_and_audit_records_contain_no_prompt_argument_or_key(mut fixture: Fixture) {
        take_log_lines();
        fixture.client.system = "private".into();
        let arguments = r#"{"id":"private"}"#;
        let prompt = format!(
            "private sim: search private sim: call_unloaded {DELETE_ISSUE} {arguments} sim: call {CREATE_ISSUE} {arguments} \
             sim: call {GET_ISSUE} {arguments}"
        );
        fixture.run_turn(&prompt).await;
        fixture.clear_journal();
        fixture.client.add_user_message("private");
        fixture.finish_turn_with_retries().await;
        let lines = take_log_lines();
        assert!(!lines.is_empty());
        let output =
            format!("{lines:?} {:?} {:?}", fixture.observer.requests, fixture.observer.calls);
        assert!(!output.contains("private") && !output.contains("dummy-key"), "{output}");
    }
);
