//! Grants inside the script tools of Codex and opencode 2.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tower_toolgate::access::{Grants, Policy, Verdict};
use tower_toolgate::{Approval, PendingCall};

use crate::harness::{Strategy::*, *};
use crate::support::catalog::Tool;

/// An identifier that only the wrapper contains.
const WRAPPER_MARKER: &str = "bindArguments";
const CODEX_DESCRIPTION: &str = "Runs JavaScript in a V8 isolate. `ALL_TOOLS` lists the tools.";
const OPENCODE_DESCRIPTION: &str = "Runs JavaScript in Code Mode, which has `tools`.";

fn declare_exec(fixture: &mut Fixture) {
    let tools = json!([{"type": "custom", "name": "exec", "description": CODEX_DESCRIPTION}]);
    let item = json!({"type": "additional_tools", "role": "developer", "tools": tools});
    fixture.client.tools.clear();
    fixture.client.history.push(item);
}

fn declare_execute(fixture: &mut Fixture, description: &str) {
    let schema = json!({"type": "object", "properties": {"code": {"type": "string"}}});
    fixture.client.tools = vec![Tool { schema, ..Tool::new("execute", description) }];
}

fn format_execute_directive(code: &str) -> String {
    format!("sim: call execute {}\n", json!({"code": code}))
}

/// Returns the tool, whether it was allowed and whether it was released, for each audited call.
fn list_audited_calls(fixture: &Fixture) -> Vec<(String, bool, bool)> {
    let calls = fixture.observer.calls.lock().unwrap();
    calls.iter().map(|call| (call.tool.clone(), call.verdict.is_allowed(), call.released)).collect()
}

matrix_test!(
    #[cases(each_api, &[Auto])]
    async fn client_gets_the_wrapper_and_provider_keeps_the_original(mut fixture: Fixture) {
        declare_execute(&mut fixture, OPENCODE_DESCRIPTION);
        let denied = format_execute_directive("await tools.tracker.delete_issue({ id: 1 })");
        let allowed = format_execute_directive("await tools.tracker.get_issue({ id: 1 })");
        let turn = fixture.run_turn(&format!("{denied}{allowed}")).await;
        fixture.run_turn("Next turn.").await;

        let [call] = turn.calls()[..] else { panic!("expected one call: {:?}", turn.calls()) };
        let code = call.arguments["code"].as_str().unwrap();
        assert!(code.contains(WRAPPER_MARKER) && code.contains("get_issue({ id: 1 })"), "{code}");
        fixture.assert_tool_results_contain("`tracker_delete_issue` was not run");
        assert_never_sent(&fixture.simulator.requests(), WRAPPER_MARKER);
        assert_append_only(&fixture.simulator.requests());
        let expected = [
            ("execute", true, false),
            ("tracker_delete_issue", false, false),
            ("execute", true, true),
            ("tracker_get_issue", true, true),
        ];
        let expected = expected.map(|(tool, allowed, released)| (tool.into(), allowed, released));
        assert_eq!(list_audited_calls(&fixture), expected);
    }
);

matrix_test!(
    #[cases([responses], &[Auto])]
    async fn codex_script_is_checked_even_under_an_exact_grant(mut fixture: Fixture) {
        declare_exec(&mut fixture);
        fixture.set_policy(default_policy().allow(["*", "exec"]));
        let prompt = format!(
            "sim: script tools.{DELETE_ISSUE}() sim: script tools[name]() \
             sim: script tools.{GET_ISSUE}()"
        );
        let turn = fixture.run_turn(&prompt).await;

        let [call] = turn.calls()[..] else { panic!("expected one call: {:?}", turn.calls()) };
        let script = call.arguments.as_str().unwrap();
        assert!(script.contains(WRAPPER_MARKER) && script.contains(GET_ISSUE), "{script}");
        fixture.assert_tool_results_contain("denies this tool");
        fixture.assert_tool_results_contain("literal name");
        assert_never_sent(&fixture.simulator.requests(), WRAPPER_MARKER);
    }
);

matrix_test!(
    #[cases([responses], &[Auto])]
    async fn script_is_unchanged_without_enforced_rules(mut fixture: Fixture) {
        declare_exec(&mut fixture);
        let trial = Grants::all().deny([DELETE_ISSUE]).enforce(false);
        fixture.set_policy(Policy::allow_all().group("trial", trial).groups(["trial"]));
        let script = format!("tools.{DELETE_ISSUE}()");
        let turn = fixture.run_turn(&format!("sim: script {script}")).await;

        assert_eq!(turn.calls()[0].arguments, script);
        let calls = fixture.observer.calls.lock().unwrap();
        let would_deny = calls.iter().filter(|call| call.would_deny.is_some());
        assert_eq!(Vec::from_iter(would_deny.map(|call| &*call.tool)), [DELETE_ISSUE]);
    }
);

matrix_test!(
    #[cases([responses], &[Auto])]
    async fn authorizer_sees_and_can_deny_each_nested_call(mut fixture: Fixture) {
        declare_exec(&mut fixture);
        let questions = Arc::new(Mutex::new(Vec::new()));
        let recorded_questions = Arc::clone(&questions);
        fixture.layer =
            fixture.layer.clone().with_authorizer(move |call: PendingCall| {
                let is_denied = call.tool() == CREATE_ISSUE;
                recorded_questions.lock().unwrap().push(format!(
                    "{} {}",
                    call.tool(),
                    call.arguments()
                ));
                async move {
                    Ok(if is_denied { Approval::Deny("Ask.".into()) } else { Approval::Allow })
                }
            });
        let script = format!("tools.{GET_ISSUE}({{ id: 'a' }}); tools.{CREATE_ISSUE}()");
        let turn = fixture.run_turn(&format!("sim: script {script}")).await;

        assert!(turn.calls().is_empty());
        let expected = [format!(r#"{GET_ISSUE} {{"id":"a"}}"#), format!("{CREATE_ISSUE} {{}}")];
        assert_eq!(questions.lock().unwrap()[1..], expected);
        let last_call = fixture.observer.calls.lock().unwrap().pop().unwrap();
        assert_eq!((&*last_call.tool, last_call.verdict), (CREATE_ISSUE, Verdict::Authorizer));
    }
);

matrix_test!(
    #[cases([messages], &[Auto], buffered)]
    async fn unknown_runtime_needs_an_exact_grant(mut fixture: Fixture) {
        declare_execute(&mut fixture, "Runs code.");
        let directive = format_execute_directive("anything");
        let error = assert_error(fixture.send_message(&directive).await);
        assert!(error.contains("cannot check"), "{error}");

        fixture.reset_conversation();
        fixture.set_policy(default_policy().allow(["*", "execute"]));
        let turn = fixture.run_turn(&directive).await;
        assert_eq!(turn.calls()[0].arguments, json!({"code": "anything"}));
    }
);

matrix_test!(
    #[cases([messages], &[Auto], buffered)]
    async fn allow_list_without_the_script_tool_is_refused_with_the_fix(mut fixture: Fixture) {
        declare_execute(&mut fixture, OPENCODE_DESCRIPTION);
        fixture.set_policy(Policy::allow_all().allow(["tracker_*"]));
        let error = assert_error(fixture.send_message("Hello.").await);
        assert!(error.contains("add `execute` to `allow`"), "{error}");
        assert!(!error.contains("unchecked"), "{error}");
    }
);

matrix_test!(
    #[cases([chat], &[Auto], buffered)]
    async fn other_spellings_of_the_script_tool_are_withheld(mut fixture: Fixture) {
        declare_execute(&mut fixture, OPENCODE_DESCRIPTION);
        let arguments = json!({"code": "tools.tracker.delete_issue()"});
        for name in ["functions.execute", "Execute", "default_api:execute"] {
            let turn = fixture.run_turn(&format!("sim: call_unloaded {name} {arguments}")).await;
            assert!(turn.calls().is_empty(), "{name}");
            assert_eq!(list_audited_calls(&fixture).pop(), Some((name.into(), false, false)));
        }
    }
);
