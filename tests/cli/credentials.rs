//! Gateway keys, provider keys and the choice of upstream.

use http::request::Parts;

use crate::harness::*;
use crate::support::{ClientError, Endpoint};

/// `printf %s reader-key | sha256sum`
const ACCOUNTS: &str = r#"
[accounts.ci]
key_env = "CI_KEY"
[accounts.reader]
key_sha256 = "ec4408df15da46b328f6f3246fa723d0aa6cb0f0a0dd9c4626080ab1b02aa3b2"
allow = ["Read"]
"#;
const STORED_KEY: &str = "api_key_env = \"PROVIDER_KEY\"\n";

fn create_directory() -> TestDirectory {
    TestDirectory::new().with_env("CI_KEY", "ci-key\n").with_env("PROVIDER_KEY", "provider-key")
}

/// Returns each header except `host`, as `name: value`.
fn format_headers(request: &Parts) -> Vec<String> {
    let others = request.headers.iter().filter(|(name, _)| *name != "host");
    others.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect()
}

#[tokio::test]
async fn a_gateway_key_is_read_from_any_credential_location_and_never_forwarded() {
    let provider = RecordingUpstream::start().await;
    let gateway =
        create_directory().start_gateway(&(format_upstream(&provider.url) + ACCOUNTS), "").await;
    for (query, sent, forwarded) in [
        ("", &[("authorization", "bearer ci-key")][..], &[][..]),
        ("", &[("x-api-key", "ci-key"), ("authorization", "Bearer reader-key")], &[]),
        ("", &[("x-goog-api-key", "reader-key")], &[]),
        ("", &[("api-key", "ci-key")], &[]),
        ("&key=ci%2Dkey", &[], &[]),
        ("", &[("x-toolgate-key", "ci-key"), ("x-api-key", "own")], &["x-api-key: own"]),
    ] {
        assert_eq!(gateway.get(&format!("/v1/models?a=b{query}"), sent).await.status(), 200);
        let request = provider.take_request().unwrap();
        assert_eq!(request.uri, "/v1/models?a=b");
        assert_eq!(format_headers(&request), forwarded);
    }
    for sent in [&[][..], &[("x-api-key", "")], &[("x-api-key", "ci-ke")], &[("x-other", "ci-key")]]
    {
        assert_eq!(gateway.get("/v1/models", sent).await.status(), 401);
        assert!(provider.take_request().is_none());
    }
    assert_eq!(gateway.get_metric(r#"toolgate_refusals_total{code="unknown_account"}"#).await, 4.0);
    assert!(!gateway.read_log().contains("-key"));
}

#[tokio::test]
async fn each_account_gets_its_own_grants_and_the_provider_its_own_key() {
    let (provider, upstream) = start_simulator().await;
    let gateway = create_directory().start_gateway(&(upstream + STORED_KEY + ACCOUNTS), "").await;
    for (endpoint, header, value) in [
        (Endpoint::Messages, "x-api-key", "provider-key"),
        (Endpoint::Chat, "authorization", "Bearer provider-key"),
        (Endpoint::Gemini, "x-goog-api-key", "provider-key"),
        (Endpoint::Vertex, "authorization", "Bearer provider-key"),
    ] {
        let run_turn = async |key: &str| {
            let mut client = create_client(endpoint);
            client.headers.insert("authorization", format!("Bearer {key}").parse().unwrap());
            client.run_turn(&gateway.base_url(), &format_unloaded_call(GET_ISSUE)).await
        };
        assert_eq!(run_turn("ci-key").await.unwrap().call_names(), [GET_ISSUE]);
        assert!(run_turn("reader-key").await.unwrap().call_names().is_empty());
        assert!(matches!(run_turn("other").await, Err(ClientError::Http(401, _))));
        for record in provider.take_requests() {
            let keys =
                record.headers.iter().filter(|(_, value)| value.to_str().unwrap().contains("-key"));
            assert_eq!(Vec::from_iter(keys), [(&header.parse().unwrap(), &value.parse().unwrap())]);
        }
    }
}

#[tokio::test]
async fn the_longest_prefix_selects_the_upstream_and_its_key() {
    let plain = RecordingUpstream::start().await;
    let keyed = RecordingUpstream::start().await;
    let config = format_upstream(&plain.url)
        + "prefix = \"/a\"\n"
        + &format_upstream(&format!("{}/base/", keyed.url))
        + "prefix = \"/a/b/\"\napi_key_header = \"api-key\"\n"
        + STORED_KEY;
    let gateway = create_directory().start_gateway(&config, "").await;
    let client_headers = [
        ("authorization", "Bearer own"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
        ("proxy-authorization", "p"),
        ("upgrade", "h2c"),
    ];

    gateway.get("/a/b/v1/models?key=own", &client_headers).await;
    let request = keyed.take_request().unwrap();
    assert_eq!(
        (request.uri.to_string(), format_headers(&request)),
        ("/base/v1/models".into(), vec!["api-key: provider-key".into()])
    );
    assert_eq!(request.headers["host"], keyed.url["http://".len()..]);
    gateway.get("/a/bc?key=own", &client_headers).await;
    let request = plain.take_request().unwrap();
    assert_eq!(
        (request.uri.to_string(), format_headers(&request)),
        ("/bc?key=own".into(), vec!["authorization: Bearer own".into()])
    );

    for (path, status) in [("/ab", 404), ("/a/b/../x", 400), ("/a/b/%2e%2E%2fx", 400)] {
        assert_eq!(gateway.get(path, &[]).await.status(), status, "{path}");
    }
    let upgrade = [("connection", "upgrade"), ("upgrade", "WebSocket")];
    for path in ["/a/v1/responses", "/a/v1/realtime"] {
        assert_eq!(gateway.get(path, &upgrade).await.status(), 426);
    }
    let trace = http::Request::trace("/a/b/").body(bytes::Bytes::new()).unwrap();
    assert_eq!(gateway.send(trace).await.status(), 405);
    assert!(plain.take_request().is_none() && keyed.take_request().is_none());
}

#[tokio::test]
async fn a_foreign_origin_cannot_use_a_stored_key() {
    let provider = RecordingUpstream::start().await;
    let gateway =
        create_directory().start_gateway(&(format_upstream(&provider.url) + STORED_KEY), "").await;
    for (header, status) in [
        (("origin", "https://page.example"), 403),
        (("origin", "null"), 403),
        (("host", "rebound.example:8787"), 403),
        (("origin", "http://localhost:3000"), 200),
        (("host", "[::1]:8787"), 200),
    ] {
        assert_eq!(gateway.get("/v1/models", &[header]).await.status(), status, "{header:?}");
        assert_eq!(provider.take_request().is_some(), status == 200);
    }
}

#[tokio::test]
async fn startup_fails_with_exposed_missing_or_duplicate_keys() {
    let provider = RecordingUpstream::start().await;
    let upstream = format_upstream(&provider.url);
    // The upstream occupies this port, so the gateway cannot bind it even if the check fails.
    let exposed = provider.url.replace("http://127.0.0.1", "--listen 0.0.0.0");
    let format_account = |name, rest| format!("[accounts.{name}]\n{rest}\n");
    let empty_digest =
        "key_sha256 = \"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855\"";
    for (rest, flags, message) in [
        (STORED_KEY.into(), exposed.as_str(), "could use the gateway's credentials"),
        ("api_key_env = \"UNSET\"".into(), "", "UNSET is empty or not set"),
        (format_account("a", "key_env = \"UNSET\""), "", "UNSET is empty or not set"),
        (format_account("a", ""), "", "has no key"),
        (format_account("a", empty_digest), "", "an empty key"),
        (
            ACCOUNTS.to_owned() + &format_account("duplicate", "key_env = \"DUPLICATE\""),
            "",
            "the same key",
        ),
    ] {
        let directory = create_directory().with_env("DUPLICATE", "reader-key");
        let log = directory.get_startup_error(&format!("{upstream}{rest}"), flags).await;
        assert_contains(&log, &[message]);
    }
    let url = &provider.url;
    let address = &url["http://".len()..];
    assert_contains(
        &create_directory().run_error(&format!("serve --upstream {url} --listen {address}")),
        &["is this gateway"],
    );
    assert_contains(&create_directory().run_error("serve"), &["--upstream"]);
}

#[tokio::test]
async fn accounts_that_share_a_provider_key_cannot_access_its_stored_data() {
    let provider = RecordingUpstream::start().await;
    let exempt = "[policy]\nexempt_routes = ['/v1/files/*/content']\n";
    let gateway = create_directory()
        .start_gateway(&(format_upstream(&provider.url) + STORED_KEY + exempt + ACCOUNTS), "")
        .await;
    for (method, path, status) in [
        ("GET", "/v1/files", 403),
        ("GET", "/v1/files;/models", 403),
        ("DELETE", "/v1/responses/resp_1", 403),
        ("DELETE", "/v1/models/tuned", 403),
        ("GET", "/v1/models", 200),
        ("GET", "/v1/models/gpt-4.1", 200),
        ("GET", "/v1/files/file_1/content", 200),
    ] {
        let request =
            http::Request::builder().method(method).uri(path).header("x-api-key", "ci-key");
        let response = gateway.send(request.body("".into()).unwrap()).await;
        assert_eq!(
            (response.status().as_u16(), provider.take_request().is_some()),
            (status, status == 200),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_redirect_reaches_only_a_client_with_no_policy_to_bypass_and_no_gateway_key() {
    let redirect = tower::service_fn(|_| {
        std::future::ready(
            http::Response::builder()
                .status(307)
                .header("location", "/elsewhere")
                .body(String::new()),
        )
    });
    let upstream = format_upstream(&start_server(redirect).await);
    for (rules, status) in [("", 307), (DENY, 502), (ACCOUNTS, 502)] {
        let gateway = create_directory().start_gateway(&(upstream.clone() + rules), "").await;
        let request = http::Request::post("/v1/messages/").header("x-api-key", "ci-key");
        let response = gateway.send(request.body("{}".into()).unwrap()).await;
        assert_eq!(response.status(), status, "{rules}");
        assert_eq!(response.headers().contains_key("location"), status == 307);
    }
}

#[tokio::test]
async fn a_stored_key_goes_in_the_header_that_the_api_expects() {
    let provider = RecordingUpstream::start().await;
    let config = format_upstream(&provider.url) + STORED_KEY;
    let gateway = create_directory().start_gateway(&config, "").await;
    for (path, client_header, expected_header) in [
        ("/v1/models/gemini-3:countTokens", "authorization", "x-goog-api-key"),
        ("/v1/models/embedding:batchEmbedContents", "authorization", "x-goog-api-key"),
        ("/v1/models", "x-goog-api-key", "x-goog-api-key"),
        ("/v1/models", "x-goog-api-client", "x-goog-api-key"),
        ("/v1/projects/p/models/gemini-3:countTokens", "x-goog-api-client", "authorization"),
        ("/v1beta/openai/models", "authorization", "authorization"),
        ("/v1/models", "anthropic-version", "x-api-key"),
        ("/v1/models/ft:gpt-4.1:org", "authorization", "authorization"),
        ("/openai/responses?api-version=2025-04-01-preview", "api-key", "api-key"),
        ("/openai/v1/models", "authorization", "authorization"),
    ] {
        gateway.get(path, &[(client_header, "dummy")]).await;
        let headers = format_headers(&provider.take_request().unwrap());
        let key_headers =
            Vec::from_iter(headers.iter().filter(|line| line.contains("provider-key")));
        assert_eq!(key_headers.len(), 1, "{path}");
        assert!(key_headers[0].starts_with(expected_header), "{path}: {key_headers:?}");
    }
}

const AWS_SIGNATURE: &str = "AWS4-HMAC-SHA256 Credential=CLIENT/20260101/us-east-1/bedrock/aws4_request, SignedHeaders=host, Signature=00";

#[tokio::test]
async fn a_client_signature_is_forwarded_only_if_host_and_path_are_unchanged() {
    let provider = RecordingUpstream::start().await;
    let upstream = format_upstream(&provider.url);
    let config = format!("{upstream}{upstream}prefix = '/bedrock'");
    let gateway = create_directory().start_gateway(&config, "").await;
    let provider_host = &provider.url["http://".len()..];
    for (path, host, status) in [
        ("/foundation-models", gateway.address(), 403),
        ("/bedrock/foundation-models", provider_host, 403),
        ("/foundation-models", provider_host, 200),
    ] {
        let response = gateway.get(path, &[("authorization", AWS_SIGNATURE), ("host", host)]).await;
        assert_eq!(response.status(), status, "{path}");
        assert_eq!(get_body_text(&response).contains("aws_region"), status == 403);
        assert_eq!(provider.take_request().is_some(), status == 200);
    }
}

#[tokio::test]
async fn a_signature_that_a_stored_key_replaces_does_not_disable_deferral() {
    let (provider, upstream) = start_simulator().await;
    let gateway = create_directory().start_gateway(&(upstream + STORED_KEY + DENY), "").await;
    let mut client = create_client(Endpoint::Converse);
    client.headers.insert("authorization", AWS_SIGNATURE.parse().unwrap());
    client.headers.insert("x-amz-security-token", "client-token".parse().unwrap());
    let turn = client.run_turn(&gateway.base_url(), &format_call(GET_ISSUE)).await.unwrap();
    assert_eq!(turn.call_names(), [GET_ISSUE]);
    let first_request = &provider.requests()[0];
    assert!(!first_request.prompt.is_visible(GET_ISSUE));
    assert_eq!(first_request.headers["authorization"], "Bearer provider-key");
    assert!(!first_request.headers.contains_key("x-amz-security-token"));
}
