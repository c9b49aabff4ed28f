//! Chat Completions servers that deviate from OpenAI, and Gemini's snake-case keys.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::harness::{Strategy::*, *};
use crate::support::client::Transport;
use crate::support::{Api, Json};

/// Runs a conversation with `model`, whose prefix selects the simulated server.
async fn run_conversation(mut fixture: Fixture, model: &str) {
    fixture.client.model = model.into();
    fixture.client.behavior.drop_unknown = false;
    let parallel =
        format!(r#"sim: call {GET_ISSUE} {{"id":"1"}} sim+ call {LIST_LABEL} {{"id":"2"}}"#);
    let turn = fixture.run_turn(&format!("sim: say Looking. {parallel}")).await;
    assert_eq!(turn.call_names(), [GET_ISSUE, LIST_LABEL]);
    assert_eq!(turn.calls()[1].arguments, json!({"id": "2"}));
    let mixed = format!(
        "sim: call_unloaded {DELETE_ISSUE} sim+ call Read sim+ search event sim+ call Bash"
    );
    assert_eq!(fixture.run_turn(&mixed).await.call_names(), ["Read", "Bash"]);
    let turn =
        fixture.run_turn(&format!("sim: call_unloaded {DELETE_ISSUE} sim: call {GET_EVENT}")).await;
    assert_eq!(turn.call_names(), [GET_EVENT]);

    let reply = fixture.send_message(&mixed).await.unwrap();
    fixture.add_tool_results(&reply);
    let reply = fixture
        .send_message(&format!("sim: call {CREATE_ISSUE} {{\"title\":\"t\"}}"))
        .await
        .unwrap();
    fixture.add_tool_results(&reply);
    fixture.clear_journal();
    assert_eq!(fixture.finish_turn_with_retries().await.text(), "Done.");
}

macro_rules! server_tests {
    ($($test:ident: $model:literal,)*) => {$(
        matrix_test!(
            #[cases([chat], ALL_STRATEGIES)]
            async fn $test(fixture: Fixture) {
                run_conversation(fixture, $model).await;
            }
        );
    )*};
}

server_tests! {
    gemini_omits_index_and_requires_its_signature: "gemini-3-pro",
    ollama_uses_index_zero_and_finish_reason_stop: "ollama/qwen3",
    vllm_uses_long_ids_and_finishes_in_the_last_delta: "vllm/qwen3",
    llama_cpp_repeats_the_name_in_every_delta: "llama.cpp/qwen3",
    deepseek_requires_reasoning_content: "deepseek-reasoner",
    mistral_requires_nine_character_ids: "mistral-large",
    openrouter_sends_comments_and_reasoning_details: "openrouter/auto",
}

#[cfg(feature = "code-mode")]
matrix_test!(
    #[cases([chat], &[Code])]
    async fn script_calls_get_placeholder_reasoning_after_a_journal_miss(fixture: Fixture) {
        for model in ["deepseek-reasoner", "gemini-3-pro"] {
            let mut fixture = Fixture::new(fixture.case);
            fixture.client.model = model.into();
            fixture.client.behavior.drop_unknown = false;
            let script = format!(
                "sim: script await tools.{GET_ISSUE}({{}}); await tools.{LIST_LABEL}({{}})"
            );
            let first = fixture.send_message(&script).await.unwrap();
            fixture.add_tool_results(&first);
            let second = fixture.send_history().await.unwrap();
            assert_eq!(second.calls[0].name, LIST_LABEL);
            fixture.add_tool_results(&second);
            fixture.clear_journal();
            fixture.finish_turn_with_retries().await;
            fixture.assert_tool_results_contain(&format!("ran {LIST_LABEL}"));
        }
    }
);

fn edit_replies(fixture: &Fixture, edit: impl Fn(&str) -> String + Send + Sync + 'static) {
    fixture.simulator.set_response_hook(move |_, response| {
        response.headers.remove("content-length");
        for chunk in &mut response.chunks {
            *chunk = edit(str::from_utf8(chunk).unwrap()).into();
        }
    });
}

matrix_test!(
    #[cases([chat], &[Eager, Auto], streamed)]
    async fn a_name_split_across_deltas_is_checked_after_assembly(mut fixture: Fixture) {
        fixture.client.tools.push(crate::support::Tool::new("Read_secrets", "Reads secrets."));
        fixture.revoke_tool("Read_secrets");
        edit_replies(&fixture, |chunk| {
            if chunk.contains("Read_secrets") {
                let mut continuation: Value =
                    serde_json::from_str(&chunk["data: ".len()..]).unwrap();
                continuation["choices"][0]["delta"]["tool_calls"] =
                    json!([{"index": 0, "function": {"name": "_secrets"}}]);
                format!("{}data: {continuation}\n\n", chunk.replace("Read_secrets", "Read"))
            } else {
                chunk.into()
            }
        });
        assert_eq!(fixture.run_turn("sim: call_unloaded Read_secrets").await.call_names(), [""; 0]);
        assert!(fixture.get_tool_results().contains("Read_secrets"));
    }
);

matrix_test!(
    #[cases([chat], ALL_STRATEGIES)]
    async fn calls_are_checked_when_finish_reason_is_stop(mut fixture: Fixture) {
        edit_replies(&fixture, |chunk| {
            chunk.replace(r#"_reason":"tool_calls""#, r#"_reason":"stop""#)
        });
        let turn = fixture
            .run_turn(&format!("sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"))
            .await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases([chat], &[Auto])]
    async fn object_and_empty_arguments_are_parsed(mut fixture: Fixture) {
        fixture.client.model = "ollama/qwen3".into();
        let query = json!({"query": format!("select:{GET_ISSUE}")}).to_string();
        edit_replies(&fixture, move |chunk| {
            chunk.replace(&json!(query).to_string(), &query).replace(r#""{}""#, r#""""#)
        });
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases([chat], &[Auto], streamed)]
    async fn a_stream_with_crlf_line_endings_is_parsed(mut fixture: Fixture) {
        edit_replies(&fixture, |chunk| chunk.replace('\n', "\r\n").replace("data: {", "data:{"));
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases([chat], &[Eager, Declare, Auto])]
    async fn legacy_functions_are_subject_to_grants(mut fixture: Fixture) {
        let functions =
            fixture.client.tools.drain(..).map(|tool| tool.to_json(Api::Chat)["function"].take());
        fixture.client.extra_fields = json!({"functions": Value::from_iter(functions)});
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        assert!(
            assert_error(fixture.send_message(&format!("sim: call_unloaded {DELETE_ISSUE}")).await)
                .contains("policy")
        );
        assert_never_sent(&fixture.simulator.requests(), "Delete one");
        assert!(!fixture.simulator.last_request().json().has_key("tools"));
    }
);

matrix_test!(
    #[cases([gemini], ALL_STRATEGIES)]
    async fn gemini_snake_case_keys_are_parsed(mut fixture: Fixture) {
        fixture.client.add_user_message(&format!(
            "sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE} sim: call {LIST_LABEL}"
        ));
        for expected in [&[GET_ISSUE][..], &[LIST_LABEL], &[]] {
            let mut request = fixture.client.build_request();
            request.headers_mut().remove("content-length");
            let mut body = String::from_utf8(request.body().to_vec()).unwrap();
            for key in [
                "function_declarations",
                "parameters_json_schema",
                "system_instruction",
                "function_call",
                "function_response",
                "thought_signature",
            ] {
                let capitalize = |word: &str| word[..1].to_uppercase() + &word[1..];
                let (first, rest) = key.split_once('_').unwrap();
                let camel =
                    format!("{first}{}", String::from_iter(rest.split('_').map(capitalize)));
                body = body.replace(&camel, key);
            }
            let response = fixture
                .build_service()
                .round_trip(request.map(|_| Bytes::from(body)))
                .await
                .unwrap();
            let reply = fixture.client.parse_response(&response).unwrap();
            assert_eq!(Vec::from_iter(reply.calls.iter().map(|call| &call.name)), expected);
            fixture.client.add_reply(&reply);
            fixture.add_tool_results(&reply);
        }
        assert_eq!(fixture.simulator.rejections(), [""; 0]);
        assert_never_sent(&fixture.simulator.requests(), "Delete one");
    }
);

matrix_test!(
    #[cases([chat], &[Auto])]
    async fn groq_rejects_stream_members_and_calls_to_undeclared_tools(mut fixture: Fixture) {
        fixture.client.model = "groq/gpt-oss".into();
        fixture
            .client
            .add_user_message(&format!("sim: search event sim: call_unloaded {GET_ISSUE}"));
        assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases([chat], &[Auto])]
    async fn snowflake_sends_empty_placeholders_for_calls(mut fixture: Fixture) {
        fixture.client.model = "snowflake/claude".into();
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
    }
);
