//! Upstream errors, truncated streams and invalid requests.

use bytes::Bytes;
use rstest::rstest;
use serde_json::{Value, json};
use tower_toolgate::audit::Outcome;

use crate::harness::{Strategy::*, *};
use crate::support::client::Transport;
use crate::support::{Api, ClientError, Endpoint, Json, ProviderResponse, StreamEnd};

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn an_upstream_error_passes_through_unchanged(mut fixture: Fixture) {
        let endpoint = fixture.case.endpoint;
        fixture.client.add_user_message("Hello.");
        for status in [400, 401, 429, 500, 529] {
            let mut error = ProviderResponse::error(endpoint, status, "Not  now.");
            error.headers.insert("retry-after", "7".parse().unwrap());
            let upstream_error = error.clone();
            fixture
                .simulator
                .set_response_hook(move |_, response| *response = upstream_error.clone());
            let response =
                fixture.build_service().round_trip(fixture.client.build_request()).await.unwrap();
            // The host's HTTP server recomputes `content-length`.
            let mut headers = response.headers().clone();
            headers.insert("content-length", response.body().len().into());
            assert_eq!((response.status(), &headers), (error.status, &error.headers));
            assert_eq!(response.body(), &error.body());
            assert_eq!(fixture.simulator.take_requests().len(), 1);
            assert_eq!(fixture.get_request_record().outcome, Outcome::UpstreamError);
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn an_upstream_error_in_a_hidden_round_reaches_the_client_and_a_retry_works(
        mut fixture: Fixture,
    ) {
        let endpoint = fixture.case.endpoint;
        fixture.simulator.set_response_hook(move |request, response| {
            if request.index == 1 {
                *response = ProviderResponse::error(endpoint, 429, "Slow down.");
            }
        });
        match fixture
            .send_message(&format!(
                "sim: say Hm. sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"
            ))
            .await
        {
            Err(ClientError::Http(429, text)) if !fixture.case.stream => {
                assert!(text.contains("Slow down."))
            }
            Err(ClientError::Stream(text)) => assert!(text.contains("Slow down."), "{text}"),
            other => panic!("{other:?}"),
        }
        assert_eq!(fixture.finish_turn().await.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Eager, Hosted, Auto], streamed)]
    async fn an_error_event_ends_the_reply_in_any_round(fixture: Fixture) {
        for round in [0, 1] {
            let mut fixture = Fixture::new(fixture.case);
            let endpoint = fixture.case.endpoint;
            fixture.simulator.set_response_hook(move |request, response| {
                if request.index == round {
                    response.fail_after(endpoint, 2, "Overloaded.");
                }
            });
            let result = fixture
                .send_message(&format!(
                    "sim: say One. sim: call_unloaded {DELETE_ISSUE} sim: say Two two."
                ))
                .await;
            assert!(
                matches!(&result, Err(ClientError::Stream(text)) if text.contains("Overloaded.")),
                "{result:?}"
            );
            assert_eq!(fixture.simulator.requests().len(), round + 1);
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Eager, Hosted, Auto])]
    async fn a_truncated_reply_is_an_error(mut fixture: Fixture) {
        fixture.client.tools.truncate(20);
        fixture.client.add_user_message(&format!(
            r#"sim: say Hm. sim: call_unloaded {DELETE_ISSUE} sim: call Read {{"id":"7"}}"#
        ));
        for (round, tenths) in
            [0, 1].into_iter().flat_map(|round| (0..7).map(move |index| (round, index)))
        {
            let stream_end = if tenths % 2 == 0 { StreamEnd::Clean } else { StreamEnd::Reset };
            let first_index = fixture.simulator.requests().len();
            fixture.simulator.set_response_hook(move |request, response| {
                if request.index == first_index + round {
                    response.truncate(request.response_body.len() * tenths / 10, stream_end);
                }
            });
            assert_error(fixture.send_history().await);
            assert_eq!(fixture.simulator.requests().len(), first_index + round + 1);
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Eager, Auto], streamed)]
    async fn a_stream_without_its_final_events_is_an_error(mut fixture: Fixture) {
        // Number of events from the one with the stop reason to the end of the stream.
        let trailing_count = match fixture.case.endpoint {
            Endpoint::Chat => 3,
            Endpoint::Responses | Endpoint::Gemini => 1,
            _ => 2,
        };
        fixture.simulator.set_response_hook(move |_, response| {
            response.chunks.truncate(response.chunks.len() - trailing_count)
        });
        assert_error(fixture.send_message("sim: say All of this arrives.").await);
    }
);

matrix_test!(
    #[cases([messages, chat, responses], &[Eager, Auto], streamed)]
    async fn a_streaming_request_that_is_answered_with_json_is_still_checked(mut fixture: Fixture) {
        let simulator = crate::support::Simulator::new();
        fixture.simulator.set_response_hook(move |request, response| {
            let mut body = request.json();
            body.remove("stream");
            body.remove("stream_options");
            *response =
                simulator.handle(&request.path, &Default::default(), body.to_string().into());
        });
        fixture
            .client
            .add_user_message(&format!("sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"));
        let response =
            fixture.build_service().round_trip(fixture.client.build_request()).await.unwrap();
        fixture.client.stream = false;
        let calls = fixture.client.parse_response(&response).unwrap().calls;
        assert_eq!((calls.len(), &*calls[0].name), (1, GET_ISSUE));
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Auto])]
    async fn a_bad_request_gets_an_error_in_the_format_of_its_api(mut fixture: Fixture) {
        fixture.update_settings(|settings| settings.limits.request_bytes = 50_000);
        let too_long = format!(r#"{{"model":"{}"}}"#, "m".repeat(50_000));
        for (body, status) in [("{\"tools\": [", 400), ("[]", 400), (&too_long, 413)] {
            let mut request = fixture.client.build_request().map(|_| Bytes::from(body.to_owned()));
            request.headers_mut().remove("content-length");
            let response = fixture.build_service().round_trip(request).await.unwrap();
            assert_eq!(response.status(), status);
            let error: Value = serde_json::from_slice(response.body()).unwrap();
            let is_in_format = match (fixture.case.endpoint, fixture.api()) {
                (Endpoint::Bedrock | Endpoint::Converse, _) => error.has_key("message"),
                (_, Api::Messages) => error.get_type() == "error" && error["error"].has_key("type"),
                (_, Api::Gemini) => {
                    error["error"]["code"] == status && error["error"].has_key("status")
                }
                _ => error["error"].has_key("message") && error["error"].has_key("type"),
            };
            assert!(is_in_format, "{error}");
        }
        assert_eq!(fixture.simulator.requests().len(), 0);
    }
);

/// Agents compact or stop on the first two codes, and retry on a code that they do not know.
#[rstest]
#[case::context_length(400, json!("context_length_exceeded"), "context_length_exceeded")]
#[case::quota(429, json!("insufficient_quota"), "insufficient_quota")]
#[case::rate_limit(429, Value::Null, "rate_limit_exceeded")]
#[case::server_error(503, Value::Null, "server_error")]
#[case::permanent_error(400, json!("unknown_parameter"), "invalid_prompt")]
#[tokio::test]
async fn a_failed_response_keeps_the_retry_meaning_of_a_later_rounds_error(
    #[case] status: u16,
    #[case] code: Value,
    #[case] expected_code: &str,
) {
    let mut fixture =
        Fixture::new(Case { endpoint: Endpoint::Responses, strategy: Eager, stream: true });
    fixture.simulator.set_response_hook(move |request, response| {
        if request.index == 1 {
            *response = ProviderResponse::json(&json!({"error": {"message": "No.", "code": code}}));
            response.status = status.try_into().unwrap();
        }
    });
    fixture.client.add_user_message(&format!("sim: say Hm. sim+ call_unloaded {DELETE_ISSUE}"));
    let response =
        fixture.build_service().round_trip(fixture.client.build_request()).await.unwrap();
    let last_event = decode_events(str::from_utf8(response.body()).unwrap()).pop().unwrap();
    assert_eq!(last_event["type"], "response.failed");
    assert_eq!(last_event["response"]["error"]["code"], expected_code);
}

matrix_test!(
    #[cases([messages, chat], &[Eager], buffered)]
    async fn an_unusable_reply_tells_the_sdk_not_to_retry(mut fixture: Fixture) {
        fixture.simulator.set_response_hook(|_, response| {
            *response = ProviderResponse::json(&json!({"unexpected": true}));
        });
        fixture.client.add_user_message("Hello.");
        let response =
            fixture.build_service().round_trip(fixture.client.build_request()).await.unwrap();
        assert_eq!(response.status(), 502);
        assert_eq!(response.headers()["x-should-retry"], "false");
    }
);
