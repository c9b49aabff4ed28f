//! SigV4 signing in the gateway. Credentials come from the environment, and IMDS is disabled.

use crate::harness::*;

#[cfg(not(feature = "aws"))]
#[test]
fn aws_region_names_the_missing_feature() {
    let config = format_upstream("http://127.0.0.1") + "aws_region = 'us-east-1'";
    let error = TestDirectory::new().write("a.toml", config).run_error("check --config a.toml");
    assert_contains(&error, &["a.toml:3:", "--features cli,aws"]);
}

#[cfg(feature = "aws")]
mod signing {
    use std::sync::{Arc, Mutex};

    use aws_credential_types::Credentials;
    use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
    use aws_sigv4::sign::v4::SigningParams;
    use bytes::Bytes;
    use http::Request;
    use http_body_util::{BodyExt, Full};
    use hyper::body::Incoming;
    use tower::ServiceExt;

    use super::*;
    use crate::support::{Endpoint, Simulator};

    const REGION: &str = "aws_region = 'eu-west-1'\n";

    fn create_directory() -> TestDirectory {
        TestDirectory::new().with_env("AWS_EC2_METADATA_DISABLED", "true")
    }

    /// Recomputes the signature from the request as it was received.
    fn assert_valid_signature(request: &Request<Bytes>) {
        let get_header = |name: &str| request.headers()[name].to_str().unwrap();
        let date = get_header("x-amz-date");
        let [year, month, day, hour, minute, second] =
            [0..4, 4..6, 6..8, 9..11, 11..13, 13..15].map(|range| &date[range]);
        let time = format!("{year}-{month}-{day}T{hour}:{minute}:{second}Z");
        let identity = Credentials::new("GATEWAY", "secret", Some("token".into()), None, "").into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region("eu-west-1")
            .name("bedrock")
            .time(humantime::parse_rfc3339(&time).unwrap())
            .settings(SigningSettings::default())
            .build()
            .unwrap();
        let signable = SignableRequest::new(
            request.method().as_str(),
            format!("http://{}{}", get_header("host"), request.uri()),
            [("content-type", get_header("content-type"))].into_iter(),
            SignableBody::Bytes(request.body()),
        );
        let (_, signature) = sign(signable.unwrap(), &params.into()).unwrap().into_parts();
        assert_contains(get_header("authorization"), &["Credential=GATEWAY/", &signature]);
        assert_eq!(get_header("x-amz-security-token"), "token");
    }

    #[tokio::test]
    async fn every_round_is_signed_with_the_credentials_of_the_gateway() {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let server_requests = requests.clone();
        let simulator = Simulator::new();
        let service = tower::service_fn(move |request: Request<Incoming>| {
            let requests = server_requests.clone();
            let simulator = simulator.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await?.to_bytes());
                requests.lock().unwrap().push(request.clone());
                simulator.oneshot(request.map(Full::new)).await
            }
        });
        let config = format_upstream(&start_server(service).await) + REGION + DENY;
        let gateway = create_directory()
            .with_env("AWS_ACCESS_KEY_ID", "GATEWAY")
            .with_env("AWS_SECRET_ACCESS_KEY", "secret")
            .with_env("AWS_SESSION_TOKEN", "token")
            .start_gateway(&config, "")
            .await;

        let mut signing_client = create_streaming_client(Endpoint::Converse);
        let signature = "AWS4-HMAC-SHA256 Credential=CLIENT/, SignedHeaders=host, Signature=00";
        signing_client.headers.insert("authorization", signature.parse().unwrap());
        signing_client.headers.insert("x-amz-security-token", "client".parse().unwrap());
        let mut large_client = create_client(Endpoint::Converse);
        large_client.system = "text ".repeat(40_000);
        for mut client in [signing_client, large_client] {
            let turn = client.run_turn(&gateway.base_url(), &format_call(GET_ISSUE)).await;
            assert_eq!(turn.unwrap().call_names(), [GET_ISSUE]);
        }
        let requests = requests.lock().unwrap();
        // Each turn has a search, a call and a final reply.
        assert_eq!(requests.len(), 6);
        requests.iter().for_each(assert_valid_signature);
    }

    #[tokio::test]
    async fn a_request_is_refused_without_aws_credentials() {
        let provider = RecordingUpstream::start().await;
        let config = format_upstream(&provider.url) + REGION;
        let gateway = create_directory().start_gateway(&config, "").await;
        let response = gateway.send(create_client(Endpoint::Converse).build_request()).await;
        assert_eq!(response.status(), 502);
        assert_contains(&get_body_text(&response), &["no AWS credentials"]);
        assert!(provider.take_request().is_none());
    }
}
