//! Signs for Amazon Bedrock below the layer, so that each round is signed after its last change.
//!
//! ```text
//! cargo run --example sigv4
//! ```
//!
//! A SigV4 signature covers the body. The layer rewrites the body and sends further rounds, so it
//! cannot keep a client's signature. This runs offline: the credentials are made up, and a scripted
//! provider checks each signature against the request that it received.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
use tower_toolgate::{Body, Policy, ToolGateLayer};

const REGION: &str = "us-east-1";

/// The signing time, which `mock_provider` needs to verify the signature.
#[derive(Clone, Copy)]
struct SignedAt(SystemTime);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    // A gateway uses an HTTPS client in place of `mock_provider`.
    let provider = service_fn(mock_provider);
    let signer = service_fn(move |request: Request<Body>| async move {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let request = sign_request(request, SystemTime::now())?;
        provider.oneshot(request.map(Full::new)).await
    });
    let gateway = ServiceBuilder::new()
        .layer(ToolGateLayer::new(Policy::allow_all().deny(["*_delete_*"])))
        .service(signer);

    let reply = gateway.clone().oneshot(build_request()?.map(Full::new)).await?;
    let reply: Value = serde_json::from_slice(&reply.into_body().collect().await?.to_bytes())?;
    let call = &reply["output"]["message"]["content"][0]["toolUse"];
    println!("the client got a call to {}", call["name"]);
    assert_eq!(call["name"], "tracker_get_issue");

    let reply = gateway.oneshot(sign_request(build_request()?, SystemTime::now())?.map(Full::new));
    let reply = reply.await?;
    let status = reply.status();
    let message = reply.into_body().collect().await?.to_bytes();
    println!("a client that signs for itself gets {status}:");
    println!("{}", String::from_utf8_lossy(&message));
    assert_eq!(status, 403);
    Ok(())
}

/// Signs the method, the URI, the content type and the body. Other headers stay unsigned, so that
/// the HTTP client below is free to change them.
fn sign_request(mut request: Request<Bytes>, time: SystemTime) -> Result<Request<Bytes>, BoxError> {
    // A gateway takes these from aws-config's provider chain, which also renews them.
    let identity = Credentials::new("EXAMPLEKEY", "example-secret", None, None, "example").into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(REGION)
        .name("bedrock")
        .time(time)
        .settings(SigningSettings::default())
        .build()?;
    let content_type = request.headers().get(CONTENT_TYPE);
    let content_type = content_type.map(|value| value.to_str()).transpose()?;
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.uri().to_string(),
        content_type.map(|value| ("content-type", value)).into_iter(),
        SignableBody::Bytes(request.body()),
    )?;
    let (instructions, _) = sign(signable, &params.into())?.into_parts();
    instructions.apply_to_request_http1x(&mut request);
    request.extensions_mut().insert(SignedAt(time));
    Ok(request)
}

/// An unsigned Converse request with enough tools to be deferred.
fn build_request() -> Result<Request<Bytes>, BoxError> {
    let mut tools = Vec::new();
    for verb in ["get", "create", "update", "delete"] {
        for noun in ["issue", "comment", "label", "board"] {
            tools.push(json!({"toolSpec": {
                "name": format!("tracker_{verb}_{noun}"),
                "inputSchema": {"json": {"type": "object"}},
            }}));
        }
    }
    let body = json!({
        "messages": [{"role": "user", "content": [{"text": "What is in the newest issue?"}]}],
        "toolConfig": {"tools": tools},
    });
    let host = format!("bedrock-runtime.{REGION}.amazonaws.com");
    let request = Request::post(format!("https://{host}/model/amazon.nova-pro-v1%3A0/converse"));
    let request = request.header(CONTENT_TYPE, "application/json");
    Ok(request.body(body.to_string().into())?)
}

/// Verifies the signature, then replies with a `ToolSearch` call in the first round and a tool call
/// in the second.
async fn mock_provider(request: Request<Full<Bytes>>) -> Result<Response<Full<Bytes>>, BoxError> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    let SignedAt(time) = *request.extensions().get().ok_or("the request is not signed")?;
    let signature = request.headers()[AUTHORIZATION].to_str()?;
    if sign_request(request.clone(), time)?.headers()[AUTHORIZATION] != signature {
        return Err("the signature does not match the request".into());
    }
    let bytes = request.body().len();
    let signature_suffix = &signature[signature.len() - 8..];
    println!(
        "the provider got {bytes} bytes, with a valid signature that ends in {signature_suffix}"
    );

    let body: Value = serde_json::from_slice(request.body())?;
    let call = if body["messages"][1].is_null() {
        json!({"toolUseId": "t1", "name": "ToolSearch", "input": {"query": "get issue"}})
    } else {
        json!({"toolUseId": "t2", "name": "tracker_get_issue", "input": {}})
    };
    let reply = json!({
        "output": {"message": {"role": "assistant", "content": [{"toolUse": call}]}},
        "stopReason": "tool_use",
    });
    let response = Response::builder().header(CONTENT_TYPE, "application/json");
    Ok(response.body(reply.to_string().into())?)
}
