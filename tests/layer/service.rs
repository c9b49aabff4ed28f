//! The layer as a tower middleware.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_toolgate::Body;
use tower_toolgate::audit::Outcome;

use crate::harness::{Strategy::*, *};
use crate::support::client::{Transport, decode_frames};
use crate::support::provider::ProviderBody;
use crate::support::{ClientError, Endpoint, ProviderResponse, Simulator, StreamEnd};

const THREE_ROUNDS: &str =
    "sim: call_unloaded mcp__tracker__delete_issue sim: call_unloaded mcp__tracker__delete_label";

/// Panics if called before `poll_ready` returns `Ready`. The first poll after each call returns
/// `Pending`.
struct ReadinessCheckService {
    simulator: Simulator,
    poll_count: u8,
}

impl Clone for ReadinessCheckService {
    fn clone(&self) -> Self {
        Self { simulator: self.simulator.clone(), poll_count: 0 }
    }
}

impl Service<Request<Body>> for ReadinessCheckService {
    type Response = Response<ProviderBody>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.poll_count += 1;
        context.waker().wake_by_ref();
        if self.poll_count < 2 { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        assert!(std::mem::take(&mut self.poll_count) >= 2, "called before it was ready");
        self.simulator.call(request)
    }
}

matrix_test!(
    #[cases(each_api, &[Eager, Auto])]
    async fn readiness_is_awaited_for_every_round(mut fixture: Fixture) {
        let service = fixture
            .layer
            .layer(ReadinessCheckService { simulator: fixture.simulator.clone(), poll_count: 0 });
        fixture.client.run_turn(&service, THREE_ROUNDS).await.unwrap();
        assert_eq!(fixture.simulator.requests().len(), 3);
    }
);

matrix_test!(
    #[cases(each_api, &[Eager, Auto])]
    async fn extensions_and_headers_are_sent_in_every_round(mut fixture: Fixture) {
        #[derive(Clone, Debug, PartialEq)]
        struct Backend(u8);

        fixture.client.extensions.insert(Backend(7));
        fixture.client.headers.insert("idempotency-key", "once".parse().unwrap());
        fixture.client.headers.insert("accept-encoding", "gzip, br".parse().unwrap());
        let simulator = fixture.simulator.clone();
        let service = fixture.layer.layer(service_fn(move |request: Request<Body>| {
            assert_eq!(request.extensions().get(), Some(&Backend(7)));
            simulator.clone().call(request)
        }));
        fixture.client.run_turn(&service, THREE_ROUNDS).await.unwrap();
        let mut keys = Vec::new();
        for request in fixture.simulator.requests() {
            assert_eq!(request.headers["authorization"], "Bearer dummy-key");
            assert_eq!(request.headers["accept-encoding"], "identity");
            assert!(!keys.contains(&request.headers["idempotency-key"]), "a key is used twice");
            keys.push(request.headers["idempotency-key"].clone());
        }
        assert_eq!(keys.len(), 3);
    }
);

matrix_test!(
    #[cases(each_api, &[Eager, Auto])]
    async fn dropping_the_response_cancels_the_upstream_request_and_audits_usage(
        mut fixture: Fixture,
    ) {
        fixture.simulator.set_response_hook(|request, response| {
            if request.index == 1 {
                response.truncate(10, StreamEnd::Pending);
            }
        });
        // Each upstream body owns a clone of `alive`, so the strong count shows whether it was
        // dropped.
        let alive = Arc::new(());
        let simulator = fixture.simulator.clone();
        let weak = Arc::downgrade(&alive);
        let service = fixture.layer.layer(service_fn(move |request: Request<Body>| {
            let simulator = simulator.clone();
            let guard = weak.upgrade();
            async move {
                let response = simulator.clone().call(request).await?;
                let keep_guard = move |frame| (frame, &guard).0;
                Ok::<_, BoxError>(response.map(|body| body.map_frame(keep_guard)))
            }
        }));
        fixture.client.add_user_message(THREE_ROUNDS);
        let mut exchange = Box::pin(service.round_trip(fixture.client.build_request()));
        assert!(tokio::time::timeout(Duration::from_secs(1), &mut exchange).await.is_err());
        assert_eq!(Arc::strong_count(&alive), 2);
        drop(exchange);
        assert_eq!(Arc::strong_count(&alive), 1);
        tokio::time::sleep(Duration::from_secs(60)).await;
        let requests = fixture.simulator.requests();
        let audit_record = fixture.get_request_record();
        assert_eq!((requests.len(), audit_record.rounds.len()), (2, 2));
        assert_eq!(audit_record.outcome, Outcome::Disconnected);
        assert_eq!(audit_record.rounds[0].usage.output, requests[0].usage.output);
    }
);

matrix_test!(
    #[cases(each_api, &[Eager, Auto])]
    async fn an_inner_service_error_is_propagated(mut fixture: Fixture) {
        for failing_round in [0, 1] {
            let simulator = Simulator::new();
            let service = fixture.layer.layer(service_fn(move |request: Request<Body>| {
                let simulator = simulator.clone();
                async move {
                    if simulator.requests().len() == failing_round {
                        Err(BoxError::from("no route to the provider"))
                    } else {
                        simulator.clone().call(request).await
                    }
                }
            }));
            fixture.client.add_user_message(THREE_ROUNDS);
            match fixture.client.send(&service).await {
                Err(ClientError::Transport(error)) => assert!(error.contains("no route")),
                result if failing_round == 1 => drop(assert_error(result)),
                result => panic!("{result:?}"),
            }
        }
    }
);

matrix_test!(
    #[cases([chat], &[Auto], buffered)]
    async fn a_tool_free_route_is_streamed_unchanged(fixture: Fixture) {
        let received = Arc::new(Mutex::new(Vec::new()));
        let received_clone = received.clone();
        let service = fixture.layer.layer(service_fn(move |request: Request<Body>| {
            let received_clone = received_clone.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                received_clone
                    .lock()
                    .unwrap()
                    .push((head.headers["accept-encoding"].clone(), body));
                let mut response =
                    ProviderResponse::new("application/octet-stream", vec!["first".into()]);
                response.end = StreamEnd::Pending;
                Ok::<_, BoxError>(Response::<ProviderBody>::from(response))
            }
        }));
        for (method, path, body) in
            [("GET", "/v1/models", ""), ("POST", "/v1/embeddings", "{ \"input\": 1.0 }")]
        {
            let request =
                Request::builder().method(method).uri(path).header("accept-encoding", "br");
            let request = request.body(Full::new(Bytes::from(body))).unwrap();
            let mut response = service.clone().oneshot(request).await.unwrap();
            assert_eq!(read_available(response.body_mut(), Duration::from_secs(1)).await, b"first");
            assert_eq!(received.lock().unwrap().pop(), Some(("br".parse().unwrap(), body.into())));
        }
    }
);

matrix_test!(
    #[cases([messages, chat, responses], &[Auto], streamed)]
    async fn keep_alives_are_sent_during_a_slow_hidden_round(mut fixture: Fixture) {
        let simulator = fixture.simulator.clone();
        let service = fixture.layer.layer(service_fn(move |request: Request<Body>| {
            let simulator = simulator.clone();
            async move {
                tokio::time::sleep(Duration::from_secs(100) * simulator.requests().len() as u32)
                    .await;
                simulator.clone().call(request).await
            }
        }));
        fixture.client.add_user_message("sim: search issue");
        let response =
            service.oneshot(fixture.client.build_request().map(Full::new)).await.unwrap();
        let (head, mut body) = response.into_parts();
        let bytes = read_available(&mut body, Duration::from_secs(11)).await;
        let reply =
            fixture.client.parse_response(&Response::from_parts(head, bytes.into())).unwrap();
        assert_eq!(reply.text, "Done.");
        // Codex ignores comments, so on Responses a keep-alive must be an event.
        if fixture.case.endpoint == Endpoint::Responses {
            let events = decode_frames(Endpoint::Responses, &reply.raw).unwrap();
            let keep_alives: String = (events.iter())
                .filter(|event| !event.name.is_empty() && !event.name.starts_with("response."))
                .map(|event| format!("event: {}\ndata: {}\n\n", event.name, event.data))
                .collect();
            assert!(keep_alives.matches("event: ").count() >= 9);
            assert_async_openai_skips(keep_alives).await;
        }
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn conversations_run_concurrently_on_one_layer(fixture: Fixture) {
        let service = fixture.build_service();
        let run_conversation = async |tool: &str| {
            let mut client = fixture.client.clone();
            for _ in 0..2 {
                let turn = client.run_turn(&service, &format!("sim: call {tool}")).await.unwrap();
                assert_eq!(turn.call_names(), [tool]);
                tokio::task::yield_now().await;
            }
        };
        futures_util::future::join_all([GET_ISSUE, LIST_LABEL, GET_EVENT].map(run_conversation))
            .await;
        assert_eq!(fixture.simulator.rejections(), [""; 0]);
    }
);

/// Asserts that async-openai, which fails on an unknown event type, reads on after `events`.
async fn assert_async_openai_skips(events: String) {
    use async_openai::error::OpenAIError;
    use async_openai::types::responses::{CreateResponse, ResponseStreamEvent};
    use futures_util::StreamExt;

    let last_event = r#"{"type":"response.audio.done","sequence_number":1,"response_id":"r"}"#;
    let stream = format!("{events}data: {last_event}\n\n");
    let client = async_openai::Client::new().with_http_service(service_fn(move |_| {
        let response = Response::builder().header("content-type", "text/event-stream");
        std::future::ready(Ok::<_, OpenAIError>(response.body(stream.clone()).unwrap().into()))
    }));
    let mut events = client.responses().create_stream(CreateResponse::default()).await.unwrap();
    let event: ResponseStreamEvent = events.next().await.unwrap().unwrap();
    assert_eq!(serde_json::to_value(event).unwrap()["type"], "response.audio.done");
}
