//! `ToolScript`: the model writes a script, and the client runs its calls.

use std::time::Duration;

use serde_json::json;
use tower_toolgate::access::ArgumentRule;

use crate::harness::{Strategy::Code, *};
use crate::support::{Call, Reply};

fn get_call_names(reply: &Reply) -> Vec<&str> {
    reply.calls.iter().map(|call| call.name.as_str()).collect()
}

const THREE_CALLS: &str = r#"sim: script
const found = ALL_TOOLS.find(tool => /^Fetch one incident.*service4/.test(tool.description));
const [a, b] = await Promise.all([tools[found.name]({id: "1"}), tools.Read({file_path: "2"})]);
const made = await tools.mcp__tracker__create_issue({title: `${a}+${b}`});
text(`${found.name} led to ${made.length} characters`);"#;

matrix_test!(
    #[cases(all_endpoints, &[Code])]
    async fn a_script_finds_a_tool_among_a_thousand_and_calls_three_across_a_restart(
        mut fixture: Fixture,
    ) {
        fixture.client.tools = build_tools(1000);
        let run_tool = |call: &Call| match call.name.as_str() {
            CREATE_ISSUE => "x".repeat(100_000),
            "Read" => "file".into(),
            _ => "incident".into(),
        };
        let first = fixture.send_message(THREE_CALLS).await.unwrap();
        assert_eq!(get_call_names(&first), ["mcp__monitor4__get_incident", "Read"]);
        fixture.client.add_tool_results(&first, run_tool);
        fixture.restart_layer();
        let second = fixture.send_history().await.unwrap();
        assert_eq!(get_call_names(&second), [CREATE_ISSUE]);
        assert_eq!(second.calls[0].arguments, json!({"title": "incident+file"}));
        assert_eq!(
            fixture.simulator.requests().len(),
            1,
            "a script's calls need no upstream round"
        );
        fixture.client.add_tool_results(&second, run_tool);
        assert_eq!(fixture.finish_turn().await.text(), "Done.");
        assert!(
            fixture
                .get_tool_results()
                .contains("mcp__monitor4__get_incident led to 100000 characters")
        );

        fixture.run_turn("Go on.").await;
        assert_eq!(
            fixture.get_last_prompt().visible_tools(),
            [&CORE_TOOLS[..], &["ToolScript"]].concat()
        );
        assert_never_sent(&fixture.simulator.requests(), "xxxx");
        assert_append_only(&fixture.simulator.requests());
    }
);

matrix_test!(
    #[cases(each_api, &[Code])]
    async fn a_script_sees_and_describes_granted_tools_only(mut fixture: Fixture) {
        let code = format!(
            "text(ALL_TOOLS.map(tool => tool.name).join()); text(Object.keys(tools).join()); \
             text(describe('{CREATE_ISSUE}')); try {{ text(describe('{DELETE_ISSUE}')) }} catch {{}}"
        );
        assert_eq!(fixture.run_turn(&format!("sim: script {code}")).await.call_names(), [""; 0]);
        let results = fixture.get_tool_results();
        assert!(results.contains(GET_EVENT) && results.contains("title: string"), "{results}");
        assert!(!results.contains("delete_label") && !results.contains("Delete one"), "{results}");
    }
);

matrix_test!(
    #[cases(each_api, &[Code])]
    async fn a_denied_or_invalid_call_throws_a_catchable_error(mut fixture: Fixture) {
        fixture.set_policy(
            default_policy()
                .argument_rule(ArgumentRule::deny(GET_ISSUE, "/id", "^secret").unwrap()),
        );
        let code = format!(
            "let caught = 0;
             for (const [name, given] of [['mcp__tracker__del' + 'ete_issue', {{}}], ['{CREATE_ISSUE}', {{}}],
                 ['{GET_ISSUE}', {{id: 'secret'}}], ['{GET_ISSUE}', {{id: 'open'}}]]) {{
               try {{ await tools[name](given) }} catch {{ caught++ }}
             }}
             text('caught ' + caught)"
        );
        let turn = fixture.run_turn(&format!("sim: script {code}")).await;
        assert_eq!(
            (turn.call_names(), &turn.calls()[0].arguments),
            (vec![GET_ISSUE], &json!({"id": "open"}))
        );
        fixture.assert_tool_results_contain("caught 3");
    }
);

fn build_two_call_script() -> String {
    format!(
        "sim: script text(await tools.{GET_ISSUE}({{}}));
         try {{ text(await tools.{LIST_LABEL}({{}})) }} catch {{ text('refused') }}"
    )
}

matrix_test!(
    #[cases(each_api, &[Code])]
    async fn a_revocation_in_the_middle_of_a_script_stops_its_next_call(mut fixture: Fixture) {
        let reply = fixture.send_message(&build_two_call_script()).await.unwrap();
        fixture.add_tool_results(&reply);
        fixture.revoke_tool(LIST_LABEL);
        assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [""; 0]);
        assert!(
            fixture.get_tool_results().contains("refused")
                && fixture.get_tool_results().contains("ran "),
            "{}",
            fixture.get_tool_results()
        );
    }
);

matrix_test!(
    #[cases(each_api, &[Code])]
    async fn a_retried_request_repeats_the_same_calls(mut fixture: Fixture) {
        let first = fixture.send_message(&build_two_call_script()).await.unwrap();
        fixture.add_tool_results(&first);
        let retried = fixture.client.clone().send(&fixture.build_service()).await.unwrap();
        let second = fixture.send_history().await.unwrap();
        assert_eq!([get_call_names(&second), get_call_names(&retried)], [[LIST_LABEL]; 2]);
        assert_eq!(second.calls[0].arguments, retried.calls[0].arguments);
        assert!(second.calls[0].id.is_empty() || second.calls[0].id != first.calls[0].id);
        fixture.add_tool_results(&second);
        assert_eq!(fixture.finish_turn().await.text(), "Done.");
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Code])]
    async fn after_a_journal_miss_the_model_receives_the_results_of_completed_calls(
        mut fixture: Fixture,
    ) {
        let mut reply = fixture
            .send_message(&format!("sim: call {GET_ISSUE} sim+ call {LIST_LABEL}"))
            .await
            .unwrap();
        assert_eq!(get_call_names(&reply), [GET_ISSUE, LIST_LABEL]);
        fixture.add_tool_results(&reply);
        fixture.clear_journal();
        reply = fixture.send_history().await.unwrap();
        assert_eq!(get_call_names(&reply), [""; 0]);
        assert!(
            fixture.get_tool_results().contains(&format!("ran {GET_ISSUE}"))
                && fixture.get_tool_results().contains(&format!("ran {LIST_LABEL}"))
        );
    }
);

matrix_test!(
    #[cases(each_api, &[Code])]
    async fn parallel_scripts_and_a_direct_call_all_get_results(mut fixture: Fixture) {
        let other = format!("script text('got ' + await tools.{GET_EVENT}({{}}))");
        let turn = fixture
            .run_turn(&format!("{} sim+ call Read sim+ {other}", build_two_call_script()))
            .await;
        let mut called = turn.call_names();
        called.sort_unstable();
        assert_eq!(called, ["Read", GET_ISSUE, LIST_LABEL]);
        // Only one script makes calls at a time. The other gets a result that asks the model to
        // resend it.
        for expected in [format!("ran {LIST_LABEL}"), "ran Read".into(), "Send it again".into()] {
            fixture.assert_tool_results_contain(&expected);
        }
        fixture.run_turn("Go on.").await;
        assert_append_only(&fixture.simulator.requests());
    }
);

matrix_test!(
    #[cases(each_api, &[Code])]
    async fn a_user_message_interrupts_a_script(mut fixture: Fixture) {
        let reply = fixture.send_message(&build_two_call_script()).await.unwrap();
        fixture.add_tool_results(&reply);
        assert!(fixture.run_turn("sim: say Stopping.").await.text().contains("Stopping."));
        fixture.run_turn("Go on.").await;
    }
);

matrix_test!(
    #[cases(each_api, &[Code], buffered)]
    async fn script_errors_and_exceeded_limits_become_tool_results(mut fixture: Fixture) {
        fixture.update_settings(|settings| {
            settings.limits.script_memory_bytes = 8 << 20;
            settings.limits.script_output_bytes = 1000;
        });
        let scripts = [
            ("const all = []; for (;;) all.push('x'.repeat(1e5) + all.length)", "memory"),
            ("const down = () => 1 + down(); down()", "stack"),
            ("text('fine');\nnull.field", "line 2"),
            ("text('y'.repeat(1e5))", "yyy"),
            ("for (;;) {}", "time"),
        ];
        for (code, expected_error) in scripts {
            if expected_error == "time" {
                fixture.update_settings(|settings| {
                    settings.limits.script_time = Duration::from_millis(50)
                });
            }
            assert_eq!(fixture.run_turn(&format!("sim: script {code}")).await.text(), "Done.");
            let results = fixture.get_tool_results().to_lowercase();
            assert!(results.contains(expected_error) && results.len() < 1500, "{code}: {results}");
        }
    }
);

matrix_test!(
    #[cases([chat], &[Code])]
    async fn an_infinite_loop_does_not_block_other_requests(mut fixture: Fixture) {
        fixture
            .update_settings(|settings| settings.limits.script_time = Duration::from_millis(500));
        let service = fixture.build_service();
        let mut looping_client = fixture.client.clone();
        let mut looping_turn =
            std::pin::pin!(looping_client.run_turn(&service, "sim: script for (;;) {}"));
        // Both futures run on this thread, so a script that blocked it would finish first.
        tokio::select! {
            biased;
            _ = &mut looping_turn => panic!("the script blocked the runtime"),
            turn = fixture.client.run_turn(&service, "sim: say Here.") => assert_eq!(turn.unwrap().text(), "Here."),
        }
        assert_eq!(looping_turn.await.unwrap().text(), "Done.");
    }
);
