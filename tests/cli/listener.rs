//! Client connections: TLS and timeouts.

use std::sync::Arc;
use std::time::Duration;

use rcgen::{CertifiedKey, KeyPair};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::harness::*;

const TLS: &str = "[tls]\ncertificate_file = 'certificate.pem'\nkey_file = 'key.pem'\n";
const MODELS_REQUEST: &[u8] = b"GET /v1/models HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";

async fn read_until_closed(mut stream: impl AsyncRead + Unpin) -> String {
    let mut received = Vec::new();
    let read = stream.read_to_end(&mut received);
    tokio::time::timeout(Duration::from_secs(30), read).await.unwrap().unwrap();
    String::from_utf8_lossy(&received).into()
}

fn write_certificate(directory: &TestDirectory) -> CertifiedKey<KeyPair> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    directory.write("certificate.pem", identity.cert.pem());
    directory.write("key.pem", identity.signing_key.serialize_pem());
    identity
}

/// Requests `/v1/models` with `root` as the only trusted certificate.
async fn get_over_tls(gateway: &Gateway, root: &rcgen::Certificate) -> std::io::Result<String> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(root.der().clone()).unwrap();
    #[allow(deprecated, reason = "it is the provider that the binary is built with")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(config));
    let tcp = TcpStream::connect(gateway.address()).await?;
    let mut stream = connector.connect("localhost".try_into().unwrap(), tcp).await?;
    stream.write_all(MODELS_REQUEST).await?;
    Ok(read_until_closed(stream).await)
}

#[tokio::test]
async fn the_listener_serves_only_tls_and_sighup_replaces_its_certificate() {
    let provider = RecordingUpstream::start().await;
    let directory = TestDirectory::new();
    let old_identity = write_certificate(&directory);
    let gateway = directory.start_gateway(&(format_upstream(&provider.url) + TLS), "").await;
    assert!(gateway.url.starts_with("https://"));

    let mut plaintext = TcpStream::connect(gateway.address()).await.unwrap();
    plaintext.write_all(MODELS_REQUEST).await.unwrap();
    assert!(!read_until_closed(plaintext).await.contains("HTTP/1.1"));
    assert!(provider.take_request().is_none());
    assert_contains(&get_over_tls(&gateway, &old_identity.cert).await.unwrap(), &["200 OK"]);
    assert!(provider.take_request().is_some());

    let new_identity = write_certificate(&directory);
    gateway.send_signal("HUP");
    gateway.wait_for_log("reloaded", 1).await;
    assert!(get_over_tls(&gateway, &old_identity.cert).await.is_err());
    assert_contains(&get_over_tls(&gateway, &new_identity.cert).await.unwrap(), &["200 OK"]);
}

#[tokio::test]
async fn startup_fails_with_unusable_tls_files() {
    let provider = RecordingUpstream::start().await;
    let config = format_upstream(&provider.url) + TLS;
    let other_key = KeyPair::generate().unwrap().serialize_pem();
    for (file, contents, expected) in [
        ("certificate.pem", "text", "certificate.pem has no PEM certificate"),
        ("key.pem", "text", "key.pem has no unencrypted PEM private key"),
        ("key.pem", &other_key, "cannot use the key key.pem with certificate.pem"),
    ] {
        let directory = TestDirectory::new();
        write_certificate(&directory);
        directory.write(file, contents);
        assert_contains(&directory.get_startup_error(&config, "").await, &[expected]);
    }
}

async fn start_with_client_timeout(provider: &RecordingUpstream) -> Gateway {
    let config = format_upstream(&provider.url) + "[timeouts]\nclient = '1s'";
    TestDirectory::new().start_gateway(&config, "").await
}

#[tokio::test]
async fn an_idle_client_is_disconnected() {
    let provider = RecordingUpstream::start().await;
    let gateway = start_with_client_timeout(&provider).await;
    let partial_body = "POST /v1/messages HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n{";
    for (sent, expected) in [("", ""), ("POST /v1/mess", ""), (partial_body, "timeouts.client")] {
        let mut stream = TcpStream::connect(gateway.address()).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        assert_contains(&read_until_closed(stream).await, &[expected]);
    }
    assert!(provider.take_request().is_none());
}

#[tokio::test]
async fn an_upload_below_the_minimum_rate_is_refused() {
    let provider = RecordingUpstream::start().await;
    let gateway = start_with_client_timeout(&provider).await;
    let (reader, mut writer) = TcpStream::connect(gateway.address()).await.unwrap().into_split();
    let head = "POST /v1/messages HTTP/1.1\r\nhost: a\r\ncontent-length: 2000000\r\n\r\n";
    writer.write_all(head.as_bytes()).await.unwrap();
    writer.write_all(&vec![b' '; 1_000_000]).await.unwrap();
    tokio::spawn(async move {
        while writer.write_all(b" ").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    assert_contains(&read_until_closed(reader).await, &["400", "timeouts.min_upload_rate"]);
    assert!(provider.take_request().is_none());
}
