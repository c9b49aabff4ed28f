//! Puts the layer inside an async-openai client, and streams a reply in which one call is denied.
//!
//! ```text
//! cargo run --example simulator -- 9000 &
//! cargo run --example async_openai -- http://127.0.0.1:9000
//! ```

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use async_openai::types::responses::{CreateResponse, OutputItem, ResponseStreamEvent};
use futures_util::TryStreamExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::json;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
use tower_toolgate::{Body, Policy, ToolGateLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let provider = std::env::args()
        .nth(1)
        .ok_or("give the provider's address, such as http://127.0.0.1:9000")?;
    let http_client = reqwest::Client::new();
    let gateway = ServiceBuilder::new()
        .layer(ToolGateLayer::new(Policy::allow_all().deny(["delete_*"])))
        .service_fn(move |request: Request<Body>| {
            let http_client = http_client.clone();
            async move {
                let response = http_client.execute(request.map(wrap_body).try_into()?).await?;
                Ok::<_, reqwest::Error>(Response::from(response))
            }
        });
    // async-openai works with reqwest's types, and the layer with those of the `http` crate.
    let service = service_fn(move |factory: HttpRequestFactory| {
        let gateway = gateway.clone();
        async move {
            let request = Request::<reqwest::Body>::try_from(factory.build().await?)?;
            let response = gateway.oneshot(request).await?;
            Ok::<_, OpenAIError>(reqwest::Response::from(response.map(wrap_body)))
        }
    });
    let config = OpenAIConfig::new().with_api_base(format!("{provider}/v1")).with_api_key("unused");
    let client = Client::with_config(config).with_http_service(service);

    // The input is a directive that makes the simulator's model call both tools.
    let build_tool =
        |name| json!({"type": "function", "name": name, "parameters": {"type": "object"}});
    let request: CreateResponse = serde_json::from_value(json!({
        "model": "gpt-5",
        "input": "sim: call_unloaded delete_issue sim: call close_issue",
        "tools": [build_tool("close_issue"), build_tool("delete_issue")],
    }))?;
    let mut events = client.responses().create_stream(request).await?;
    while let Some(event) = events.try_next().await? {
        if let ResponseStreamEvent::ResponseOutputItemDone(done) = event
            && let OutputItem::FunctionCall(call) = done.item
        {
            println!("the client receives a call to {}", call.name);
        }
    }
    Ok(())
}

fn wrap_body(body: Body) -> reqwest::Body {
    reqwest::Body::wrap_stream(body.into_data_stream())
}
