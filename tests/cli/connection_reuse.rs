//! Reuse of upstream connections, and the retry after a stale one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tower::{BoxError, ServiceExt};

use crate::harness::*;
use crate::support::{ClientError, Endpoint, Simulator};

/// When the upstream closes a connection instead of responding.
#[derive(Clone, Copy)]
struct CloseRule {
    /// The index of the request on its connection.
    request_index: usize,
    delay: Duration,
}

#[derive(Default)]
struct Counters {
    connection_count: AtomicUsize,
    request_count: AtomicUsize,
}

/// Starts a one-worker gateway in front of a simulator that counts connections and requests.
async fn start_counted_gateway(close_rule: Option<CloseRule>) -> (Gateway, Arc<Counters>) {
    let (listener, address) = bind_listener().await;
    let counters = Arc::new(Counters::default());
    let server_counters = counters.clone();
    tokio::spawn(async move {
        let simulator = Simulator::new();
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            server_counters.connection_count.fetch_add(1, Ordering::Relaxed);
            let counters = server_counters.clone();
            let simulator = simulator.clone();
            let next_index = AtomicUsize::new(0);
            let service = hyper::service::service_fn(move |request| {
                counters.request_count.fetch_add(1, Ordering::Relaxed);
                let index = next_index.fetch_add(1, Ordering::Relaxed);
                let close_rule = close_rule.filter(|rule| rule.request_index == index);
                respond_or_close(simulator.clone(), request, close_rule)
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    let config = format!("threads = 1\n{}{DENY}", format_upstream(&format!("http://{address}")));
    (TestDirectory::new().start_gateway(&config, "").await, counters)
}

async fn respond_or_close(
    simulator: Simulator,
    request: Request<Incoming>,
    close_rule: Option<CloseRule>,
) -> Result<Response<tower_toolgate::Body>, BoxError> {
    if let Some(rule) = close_rule {
        tokio::time::sleep(rule.delay).await;
        return Err("closing the connection".into());
    }
    let (mut head, body) = simulator.oneshot(request).await?.into_parts();
    head.headers.remove("content-length");
    let frame = Ok::<_, BoxError>(Frame::data(body.collect().await?.to_bytes()));
    // The final chunk marker arrives after the last event, in a separate packet.
    let delayed_end = stream::once(tokio::time::sleep(Duration::from_millis(5)));
    let frames = stream::iter([frame]).chain(delayed_end.filter_map(async |()| None));
    Ok(Response::from_parts(head, tower_toolgate::Body::new(StreamBody::new(frames))))
}

async fn run_hidden_round(gateway: &Gateway, endpoint: Endpoint) -> Result<(), ClientError> {
    let mut client = create_streaming_client(endpoint);
    let turn = client.run_turn(&gateway.base_url(), &format_call(GET_ISSUE)).await?;
    assert_eq!(turn.call_names(), [GET_ISSUE]);
    Ok(())
}

#[tokio::test]
async fn streamed_hidden_rounds_reuse_their_connection() {
    for endpoint in Endpoint::EACH_API {
        let (gateway, counters) = start_counted_gateway(None).await;
        for _ in 0..8 {
            run_hidden_round(&gateway, endpoint).await.unwrap();
        }
        let connection_count = counters.connection_count.load(Ordering::Relaxed);
        assert!(connection_count <= 4, "{endpoint:?}: {connection_count} connections");
    }
}

#[tokio::test]
async fn a_request_on_a_stale_connection_is_retried() {
    let close_rule = CloseRule { request_index: 1, delay: Duration::ZERO };
    let (gateway, counters) = start_counted_gateway(Some(close_rule)).await;
    let mut client = create_client(Endpoint::Chat);
    for _ in 0..4 {
        client.run_turn(&gateway.base_url(), "sim: say hello").await.unwrap();
    }
    assert!(counters.request_count.load(Ordering::Relaxed) > 4);
}

#[tokio::test]
async fn a_request_that_the_upstream_may_have_processed_is_not_retried() {
    let mut client = create_client(Endpoint::Chat);
    client.add_user_message("sim: say hello");
    let model_request = client.build_request();
    let upload = Request::post("/v1/files").body("data".into()).unwrap();
    for (request_index, delay, request) in [
        (0, Duration::ZERO, &model_request),
        (1, Duration::from_secs(1), &model_request),
        (1, Duration::ZERO, &upload),
    ] {
        let (gateway, counters) =
            start_counted_gateway(Some(CloseRule { request_index, delay })).await;
        for _ in 0..request_index {
            assert_eq!(gateway.send(model_request.clone()).await.status(), 200);
        }
        assert_eq!(gateway.send(request.clone()).await.status(), 502, "{}", request.uri());
        assert_eq!(counters.request_count.load(Ordering::Relaxed), request_index + 1);
    }
}
