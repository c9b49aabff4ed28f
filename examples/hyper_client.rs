//! Wraps a hyper client, so that a program's own model calls are deferred and checked.
//!
//! ```text
//! cargo run --example simulator -- 9000 &
//! cargo run --example hyper_client -- http://127.0.0.1:9000
//! ```

use http::Request;
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::json;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_toolgate::{Policy, ToolGateLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let provider = std::env::args()
        .nth(1)
        .ok_or("give the provider's address, such as http://127.0.0.1:9000")?;
    let client = ServiceBuilder::new()
        .layer(ToolGateLayer::new(Policy::allow_all().deny(["*_delete_*"])))
        .service(Client::builder(TokioExecutor::new()).build_http());

    let build_tool = |name| json!({"name": name, "input_schema": {"type": "object"}});
    let body = json!({
        "model": "claude-sonnet-4-6",
        "max_tokens": 1024,
        "messages": [{"role": "user", "content": "Tidy up the tracker."}],
        "tools": [build_tool("tracker_close_issue"), build_tool("tracker_delete_issue")],
    });
    let request = Request::post(format!("{provider}/v1/messages"))
        .header("content-type", "application/json")
        .header("anthropic-version", "2023-06-01")
        .body(body.to_string())?;
    let reply = client.oneshot(request).await?.into_body().collect().await?.to_bytes();
    println!("{}", String::from_utf8_lossy(&reply));
    Ok(())
}
