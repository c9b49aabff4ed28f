//! `[authorizer]`, against a mock of Open Policy Agent's data API.

use std::sync::{Arc, Mutex};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tower::BoxError;

use crate::harness::*;
use crate::support::Endpoint;

/// A mock that responds with the `status` and `body` arguments of the call that it is asked about.
/// Without them, it never responds.
struct MockAuthorizer {
    config: String,
    requests: Arc<Mutex<Vec<Request<Value>>>>,
}

impl MockAuthorizer {
    async fn start() -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let server_requests = requests.clone();
        let service = tower::service_fn(move |request: Request<Incoming>| {
            let requests = server_requests.clone();
            async move {
                let (head, body) = request.into_parts();
                let body: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
                let arguments = body["input"]["arguments"].clone();
                requests.lock().unwrap().push(Request::from_parts(head, body));
                let Some(status) = arguments["status"].as_u64() else {
                    return std::future::pending().await;
                };
                let response = Response::builder().status(u16::try_from(status)?);
                Ok::<_, BoxError>(response.body(arguments["body"].to_string())?)
            }
        });
        let url = start_server(service).await;
        Self { config: format!("[authorizer]\nurl = '{url}/v1/data/toolgate'\n"), requests }
    }

    fn take_requests(&self) -> Vec<Request<Value>> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn build_arguments(status: u16, body: Value) -> Value {
    json!({"id": "7", "status": status, "body": body})
}

async fn is_released(gateway: &Gateway, endpoint: Endpoint, tool: &str, arguments: &Value) -> bool {
    let prompt = format!("sim: call_unloaded {tool} {arguments}");
    let turn = create_streaming_client(endpoint).run_turn(&gateway.base_url(), &prompt).await;
    turn.unwrap().call_names() == [tool]
}

const EAGER: &str = "[loading]\nmode = 'eager'\n";

#[tokio::test]
async fn only_an_explicit_allow_releases_a_call() {
    let authorizer = MockAuthorizer::start().await;
    let (_, upstream) = start_simulator().await;
    let config = upstream + EAGER + &authorizer.config;
    let gateway = TestDirectory::new().start_gateway(&config, "").await;
    for (status, body, expected) in [
        (200, json!({"result": true}), true),
        (200, json!({"result": {"allow": true}, "decision_id": "1"}), true),
        (200, json!({"result": false}), false),
        (200, json!({"result": {"allow": "true"}}), false),
        (200, json!({"result": {}}), false),
        (200, json!([true]), false),
        (200, json!({}), false),
        (200, json!("text"), false),
        (500, json!({"result": true}), false),
    ] {
        let arguments = build_arguments(status, body);
        let actual = is_released(&gateway, Endpoint::Chat, GET_ISSUE, &arguments).await;
        assert_eq!(actual, expected, "{arguments}");
        assert_eq!(authorizer.take_requests().len(), 1);
    }
}

#[tokio::test]
async fn the_model_reads_the_denial_and_policy_denials_are_not_sent() {
    let authorizer = MockAuthorizer::start().await;
    let (provider, upstream) = start_simulator().await;
    let gateway =
        TestDirectory::new().start_gateway(&(upstream + DENY + &authorizer.config), "").await;
    let denial = build_arguments(200, json!({"result": {"allow": false, "message": "Frozen."}}));
    let approval = build_arguments(200, json!({"result": true}));
    for endpoint in Endpoint::EACH_API {
        assert!(!is_released(&gateway, endpoint, "Read", &denial).await, "{endpoint:?}");
        assert_eq!(authorizer.take_requests().len(), 1);
        let prompt = &provider.last_request().prompt;
        assert_contains(prompt.input_texts().next_back().unwrap(), &["Frozen."]);
        assert!(!is_released(&gateway, endpoint, DELETE_ISSUE, &approval).await, "{endpoint:?}");
        assert!(authorizer.take_requests().is_empty());
    }
}

#[tokio::test]
async fn the_input_names_the_caller_and_the_request() {
    let authorizer = MockAuthorizer::start().await;
    let (_, upstream) = start_simulator().await;
    let rest = "token_env = 'TOKEN'\n[accounts.front]\nkey_env = 'KEY'\n\
                account_header = 'x-user'\ngroups_header = 'x-groups'";
    let directory = TestDirectory::new().with_env("KEY", "dummy-key").with_env("TOKEN", "token");
    let gateway =
        directory.start_gateway(&(upstream + EAGER + &authorizer.config + rest), "").await;
    let arguments = build_arguments(200, json!({"result": true}));
    let mut client = create_client(Endpoint::Messages);
    client.headers.insert("x-user", "alice".parse().unwrap());
    client.headers.insert("x-groups", "a, b".parse().unwrap());
    client.add_user_message(&format!("sim: call {GET_ISSUE} {arguments}"));
    let response = gateway.send(client.build_request()).await;

    let request = authorizer.take_requests().pop().unwrap();
    assert_eq!(request.uri(), "/v1/data/toolgate");
    assert_eq!(request.headers()["authorization"], "Bearer token");
    let request_id = response.headers()["x-toolgate-request-id"].to_str().unwrap();
    let expected = json!({"request_id": request_id, "account": "alice", "groups": ["a", "b"],
        "forwarded_by": "front", "tool": GET_ISSUE, "arguments": arguments});
    assert_eq!(request.body()["input"], expected);
}

#[tokio::test]
async fn a_reload_adds_and_removes_an_authorizer_whose_timeout_denies() {
    let authorizer = MockAuthorizer::start().await;
    let (_, upstream) = start_simulator().await;
    let base_config = upstream + EAGER + "[limits]\nauthorizer_timeout = '1s'\n";
    let gateway = TestDirectory::new().start_gateway(&base_config, "").await;
    let arguments = json!({"id": "7"});
    gateway.reconfigure(&format!("{base_config}{}", authorizer.config)).await;
    assert!(!is_released(&gateway, Endpoint::Chat, GET_ISSUE, &arguments).await);
    gateway.reconfigure(&base_config).await;
    assert!(is_released(&gateway, Endpoint::Chat, GET_ISSUE, &arguments).await);
}
