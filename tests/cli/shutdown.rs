//! Graceful shutdown, and streams that stall.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::Semaphore;
use tower::{BoxError, ServiceExt};

use crate::harness::*;
use crate::support::{Endpoint, Simulator};

/// Starts a simulator that sends the last chunk of a reply only once a permit is added.
async fn start_stalling_simulator() -> (Arc<Semaphore>, String) {
    let permits = Arc::new(Semaphore::new(0));
    let simulator = Simulator::new();
    let server_permits = permits.clone();
    let service = tower::service_fn(move |request: Request<hyper::body::Incoming>| {
        let simulator = simulator.clone();
        let permits = server_permits.clone();
        async move {
            let (head, body) = simulator.oneshot(request).await?.into_parts();
            let mut body_prefix = body.collect().await?.to_bytes();
            let end = body_prefix.split_off(body_prefix.len() - 10);
            let last_chunk = async move {
                permits.acquire().await.unwrap().forget();
                end
            };
            let chunks = stream::iter([body_prefix]).chain(stream::once(last_chunk));
            let body = StreamBody::new(chunks.map(|chunk| Ok::<_, BoxError>(Frame::data(chunk))));
            Ok::<_, BoxError>(http::Response::from_parts(head, body))
        }
    });
    (permits, format_upstream(&start_server(service).await))
}

#[tokio::test]
async fn shutdown_finishes_streams_and_refuses_new_connections() {
    let (permits, upstream) = start_stalling_simulator().await;
    let mut gateway = TestDirectory::new().start_gateway(&upstream, "--audit-log audit").await;
    assert_eq!(get_body_text(&gateway.get("/healthz", &[]).await), "ok\n");
    let mut client = create_streaming_client(Endpoint::Messages);
    client.add_user_message("sim: say hello");
    let (head, body) =
        gateway.base_url().open_stream(client.build_request()).await.unwrap().into_parts();
    let _idle_connection = tokio::net::TcpStream::connect(gateway.address()).await.unwrap();
    gateway.send_signal("TERM");
    gateway.wait_for_log("stopping", 1).await;
    assert!(gateway.base_url().open_stream(client.build_request()).await.is_err());
    permits.add_permits(1);
    let response = http::Response::from_parts(head, body.collect().await.unwrap().to_bytes());
    assert_contains(&client.parse_response(&response).unwrap().text, &["hello"]);
    assert!(gateway.wait_for_exit().await.success());
    assert_contains(&gateway.directory.read("audit"), &[r#""outcome":"completed""#]);
}

#[tokio::test]
async fn shutdown_timeout_aborts_streams_and_records_them() {
    let (_permits, upstream) = start_stalling_simulator().await;
    let config = upstream + "[timeouts]\nshutdown = \"100ms\"";
    let mut gateway = TestDirectory::new().start_gateway(&config, "--audit-log audit").await;
    let mut client = create_streaming_client(Endpoint::Messages);
    client.add_user_message("sim: say hello");
    let response = gateway.base_url().open_stream(client.build_request()).await.unwrap();
    gateway.send_signal("INT");
    assert!(response.into_body().collect().await.is_err());
    assert!(gateway.wait_for_exit().await.success());
    assert_contains(&gateway.directory.read("audit"), &[r#""outcome":"disconnected""#]);
}

#[tokio::test]
async fn an_upstream_idle_timeout_ends_the_stream_with_an_error() {
    let (_permits, upstream) = start_stalling_simulator().await;
    let gateway =
        TestDirectory::new().start_gateway(&(upstream + "[timeouts]\nupstream = \"1s\""), "").await;
    let outcome = create_streaming_client(Endpoint::Messages)
        .run_turn(&gateway.base_url(), "sim: say hello")
        .await;
    assert_contains(&format!("{:?}", outcome.unwrap_err()), &["Stream(", "timeouts.upstream"]);
}
