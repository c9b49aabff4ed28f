//! Serves the tests' provider simulator on loopback, for trying real clients with no API key.
//!
//! ```text
//! cargo run --example simulator -- [PORT] [--no-hosted-search]
//! ```
//!
//! It prints its address, and serves Messages, Chat Completions, Responses, Gemini and Converse.
//! Its model follows directives in the prompt, such as `sim: call get_weather {"city": "Oslo"}`;
//! `tests/support/model.rs` lists them. `GET /_sim/requests` returns every request so far with its
//! rejection message, if any. `DELETE /_sim/requests` returns and clears them.

#[path = "../tests/support/mod.rs"]
mod support;

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::{Router, extract::Request, http::StatusCode, response::IntoResponse, routing};
use serde_json::{Value, json};
use support::{ModelOutput, RecordedRequest, Simulator};
use tower::{BoxError, ServiceExt};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let mut simulator = Simulator::new();
    let mut port = 0;
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--no-hosted-search" => simulator = simulator.without_hosted_search(),
            other => port = other.parse().map_err(|_| "usage: [PORT] [--no-hosted-search]")?,
        }
    }
    let get_simulator = simulator.clone();
    let delete_simulator = simulator.clone();
    let requests = routing::get(async move || list_requests(&get_simulator.requests()))
        .delete(async move || list_requests(&delete_simulator.take_requests()));
    let provider = routing::post(async move |request: Request| {
        let response = simulator.oneshot(request).await;
        response
            .map(|response| response.map(axum::body::Body::new))
            .map_err(|_| StatusCode::BAD_REQUEST)
    });
    let app = Router::new().route("/_sim/requests", requests).fallback_service(provider);
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

fn list_requests(requests: &[Arc<RecordedRequest>]) -> impl IntoResponse + use<> {
    let list: Value = requests.iter().map(|request| to_json(request)).collect();
    ([("content-type", "application/json")], list.to_string())
}

fn to_json(request: &RecordedRequest) -> Value {
    let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().ok()));
    let output_to_json = |output: &ModelOutput| match output {
        ModelOutput::Text(text) => json!({"say": text}),
        ModelOutput::Call { name, namespace, arguments } => {
            json!({"call": name, "namespace": namespace, "arguments": arguments})
        }
        ModelOutput::HostedSearch(query) => json!({"hosted_search": query}),
        ModelOutput::ClientSearch(arguments) => json!({"client_search": arguments}),
    };
    let usage = request.usage;
    json!({
        "path": request.path,
        "headers": Value::from_iter(headers),
        "body": serde_json::from_slice::<Value>(&request.body).ok(),
        "rejection": request.rejection,
        "visible_tools": request.prompt.visible_tools(),
        "prompt_tokens": request.prompt_tokens,
        "acts": Value::from_iter(request.outputs.iter().map(output_to_json)),
        "dropped_reasoning": request.dropped_reasoning,
        "bill": {"uncached": usage.uncached, "written": usage.written, "read": usage.read,
            "output": usage.output},
    })
}
