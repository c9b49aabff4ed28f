//! Regression tests for client behavior that the suite in tests/clients found.

use serde_json::json;

use crate::harness::{Strategy::*, *};

matrix_test!(
    #[cases([responses], &[Code])]
    async fn client_decorations_are_removed_from_script_call_results(mut fixture: Fixture) {
        let timing = "Wall time: 0.0031 seconds\nOutput:";
        let data = r#"{"n": 7}"#;
        let build_block = |text| json!({"type": "input_text", "text": text});
        let lookalike = format!("Wall time: some seconds\nOutput:\n{data}");
        for (output, expected) in [
            (json!([build_block(timing), build_block(data)]), "object 7"),
            (json!(format!("{timing}\n{data}")), "object 7"),
            (json!(lookalike), "string undefined"),
            (json!(format!("<untrusted_context>\n{data}\n</untrusted_context>")), "object 7"),
        ] {
            let script = format!("const r = await tools.{GET_ISSUE}({{}}); text(typeof r, r.n)");
            let reply = fixture.send_message(&format!("sim: script {script}")).await.unwrap();
            fixture.add_tool_results(&reply);
            fixture.client.history.last_mut().unwrap()["output"] = output;
            fixture.finish_turn().await;
            assert_eq!(fixture.get_tool_results(), expected);
        }
    }
);
