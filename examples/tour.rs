//! A search, a load and a denied call, against a scripted provider on loopback. It needs no key.
//!
//! ```text
//! cargo run --example tour
//! ```

#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::Arc;

use axum::{Router, extract::Request, http::StatusCode};
use hyper_util::{client::legacy, rt::TokioExecutor};
use support::{Client, Endpoint, ModelOutput, RecordedRequest, Simulator, catalog};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_toolgate::{Body, Policy, ToolGateLayer};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let provider = Simulator::new();
    let address = start_provider(provider.clone()).await?;
    let gateway = ServiceBuilder::new()
        .layer(ToolGateLayer::new(Policy::allow_all().deny(["*_delete_*"])))
        .map_request(move |mut request: http::Request<Body>| {
            *request.uri_mut() =
                format!("{address}{}", request.uri()).parse().expect("a valid address");
            request
        })
        .service(legacy::Client::builder(TokioExecutor::new()).build_http());

    let mut client = Client::new(Endpoint::Chat, true, catalog::with_core(200));
    client.model = "gpt-4.1".into();
    let declared_bytes = client.build_body()["tools"].to_string().len();
    println!("The client declares {} tools. The policy denies *_delete_*.", client.tools.len());

    // The scripted model follows the `sim:` directives in the prompt.
    let mut first_prompt_bytes = None;
    for (title, prompt) in [
        (
            "A search and a load",
            r#"sim: search open a tracker issue sim: call mcp__tracker__create_issue {"title":"Disk full"}"#,
        ),
        (
            "A denied call",
            r#"sim: call_unloaded mcp__tracker__delete_issue {"id":"7"} sim: say I may not delete it."#,
        ),
    ] {
        println!("\n{title}");
        let turn = client.run_turn(&gateway, prompt).await.map_err(|error| format!("{error:?}"))?;
        let rounds = provider.take_requests();
        first_prompt_bytes = first_prompt_bytes
            .or(rounds.first().map(|round| round.json()["tools"].to_string().len()));
        print_rounds(&rounds);
        println!(
            "  The client saw the calls {:?} and the text {:?}.",
            turn.call_names(),
            turn.text()
        );
    }
    let sent_bytes = first_prompt_bytes.unwrap_or_default();
    let percentage = 100.0 * sent_bytes as f64 / declared_bytes as f64;
    println!(
        "\nTool definitions in the first prompt: {declared_bytes} bytes before, {sent_bytes} after ({percentage:.1}%)."
    );
    Ok(())
}

/// Prints each call of the model and its result.
fn print_rounds(rounds: &[Arc<RecordedRequest>]) {
    for (round, next) in rounds.iter().zip(rounds.iter().skip(1)) {
        for output in &round.outputs {
            if let ModelOutput::Call { name, arguments, .. } = output {
                let request = next.json();
                let result = request["messages"]
                    .as_array()
                    .and_then(|messages| messages.last()?["content"].as_str());
                println!("  model  -> {name} {arguments}");
                println!(
                    "  result <- {:.110}",
                    result.unwrap_or_default().lines().next().unwrap_or_default()
                );
            }
        }
    }
}

async fn start_provider(provider: Simulator) -> Result<String, BoxError> {
    let app = Router::new().fallback(async move |request: Request| {
        let response = provider.oneshot(request).await.map_err(|_| StatusCode::BAD_REQUEST);
        response.map(|response| response.map(axum::body::Body::new))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, app).await });
    Ok(address)
}
