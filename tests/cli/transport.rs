//! Upstream connections: TLS, HTTP/2, proxies and timeouts.

use std::convert::Infallible;
use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Barrier;
use tokio_rustls::TlsAcceptor;
use tower::{BoxError, Service};

use crate::harness::*;
use crate::support::{ClientError, Endpoint, Simulator};

/// Serves only HTTP/2 over TLS, with 100 streams per connection. Returns the address and
/// the certificate.
async fn start_tls_server<S, B>(service: S) -> (String, String)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    #[allow(deprecated, reason = "it is the provider that the binary is built with")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![identity.cert.der().clone()],
            identity.signing_key.serialize_der().try_into().unwrap(),
        )
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let (listener, address) = bind_listener().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(stream).await else {
                continue;
            };
            let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(
                server.max_concurrent_streams(100).serve_connection(TokioIo::new(stream), service),
            );
        }
    });
    (address, identity.cert.pem())
}

fn create_directory_with_root(certificate: &str) -> TestDirectory {
    let directory = TestDirectory::new().with_env("SSL_CERT_FILE", "roots.pem");
    directory.write("roots.pem", certificate);
    directory
}

#[tokio::test]
async fn an_upstream_with_a_trusted_certificate_is_reached_over_http_2() {
    let provider = Simulator::new();
    let (address, certificate) = start_tls_server(provider.clone()).await;
    let config = format_upstream(&format!("https://{address}"));

    let (_, other_certificate) = start_tls_server(provider.clone()).await;
    let gateway = create_directory_with_root(&other_certificate).start_gateway(&config, "").await;
    let result =
        create_streaming_client(Endpoint::Chat).run_turn(&gateway.base_url(), "hello").await;
    assert!(
        matches!(&result, Err(ClientError::Http(502, message)) if message.contains("certificate")),
        "{result:?}"
    );
    assert!(provider.requests().is_empty());

    let gateway = create_directory_with_root(&certificate).start_gateway(&config, "").await;
    let turn = create_streaming_client(Endpoint::Chat)
        .run_turn(&gateway.base_url(), &format_call(GET_ISSUE))
        .await
        .unwrap();
    assert_eq!(turn.call_names(), [GET_ISSUE]);
}

#[tokio::test]
async fn concurrent_streams_can_exceed_the_http_2_stream_limit() {
    let barrier = Arc::new(Barrier::new(150));
    let service = tower::service_fn(move |_| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            Ok::<_, Infallible>(Response::new(String::new()))
        }
    });
    let (address, certificate) = start_tls_server(service).await;
    // The requests start 150 TLS handshakes at once, which is slow in an unoptimized build.
    let config = format!(
        "threads = 1\n{}[timeouts]\nconnect = \"60s\"\nupstream = \"60s\"",
        format_upstream(&format!("https://{address}"))
    );
    let gateway = create_directory_with_root(&certificate).start_gateway(&config, "").await;
    let responses =
        futures_util::future::join_all((0..150).map(|_| gateway.get("/v1/models", &[]))).await;
    for response in responses {
        assert_eq!(response.status(), 200, "{}", get_body_text(&response));
    }
}

#[tokio::test]
async fn an_https_upstream_is_reached_through_a_tunnel() {
    let provider = Simulator::new();
    let (address, certificate) = start_tls_server(provider.clone()).await;
    let (listener, proxy) = bind_listener().await;
    let target = address.clone();
    let tunnel = tokio::spawn(async move {
        let mut downstream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while downstream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        downstream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut upstream = TcpStream::connect(target).await.unwrap();
        tokio::spawn(
            async move { tokio::io::copy_bidirectional(&mut downstream, &mut upstream).await },
        );
        head
    });
    let directory = create_directory_with_root(&certificate)
        .with_env("HTTPS_PROXY", &format!("http://user:secret@{proxy}"));
    let gateway =
        directory.start_gateway(&format_upstream(&format!("https://{address}")), "").await;
    create_client(Endpoint::Chat).send(&gateway.base_url()).await.unwrap();
    assert!(tunnel.is_finished());
    assert_contains(
        &tunnel.await.unwrap(),
        &[&format!("CONNECT {address} "), "Basic dXNlcjpzZWNyZXQ="],
    );
    assert!(!provider.last_request().headers.contains_key("proxy-authorization"));
    assert!(!gateway.read_log().contains("secret"));
}

#[tokio::test]
async fn an_http_upstream_is_reached_through_a_proxy_unless_it_is_exempt() {
    let provider = RecordingUpstream::start().await;
    let proxy = RecordingUpstream::start().await;
    let directory =
        TestDirectory::new().with_env("http_proxy", &proxy.url.replace("//", "//user:secret@"));
    directory.start_gateway(&format_upstream(&provider.url), "").await.get("/v1/models", &[]).await;
    let request = proxy.take_request().unwrap();
    assert_eq!(request.uri.to_string(), format!("{}/v1/models", provider.url));
    assert_eq!(request.headers["proxy-authorization"], "Basic dXNlcjpzZWNyZXQ=");
    assert!(provider.take_request().is_none());

    directory
        .with_env("NO_PROXY", "127.0.0.1")
        .start_gateway(&format_upstream(&provider.url), "")
        .await
        .get("/v1/models", &[])
        .await;
    assert!(proxy.take_request().is_none());
    assert!(!provider.take_request().unwrap().headers.contains_key("proxy-authorization"));
}

#[tokio::test]
async fn an_unreachable_or_unresponsive_upstream_gives_an_error_in_the_format_of_the_api() {
    // This listener never responds, so a TLS handshake with it never completes.
    let (_unresponsive_listener, address) = bind_listener().await;
    let (_, certificate) = start_tls_server(Simulator::new()).await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for (url, timeout, status, cause) in [
        (format!("http://{address}"), "upstream", 504, "timeouts.upstream"),
        (format!("https://{address}"), "connect", 502, "timeouts.connect"),
        (format!("http://{}", closed.local_addr().unwrap()), "shutdown", 502, "connect"),
    ] {
        let config = format!("{}[timeouts]\n{timeout} = \"200ms\"", format_upstream(&url));
        let gateway = create_directory_with_root(&certificate).start_gateway(&config, "").await;
        let response = gateway.send(create_client(Endpoint::Messages).build_request()).await;
        assert_eq!(response.status(), status);
        assert_contains(&get_body_text(&response), &[r#""type":"error""#, cause]);
    }
}
