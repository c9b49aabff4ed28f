//! Opens connections to upstreams: TCP, then a proxy if the environment names one, then TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt};

use crate::serve::tls::get_crypto_provider;

const TCP_KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);

/// The HTTP client clones its connector for every request, so this is a single pointer.
#[derive(Clone)]
pub(in crate::serve) struct Connector(Arc<ConnectorState>);

struct ConnectorState {
    tls: HttpsConnector<TcpConnector>,
    proxies: Arc<Matcher>,
    has_root_certificates: bool,
    timeout: Duration,
}

/// Connects to the target, or to its proxy.
#[derive(Clone)]
struct TcpConnector {
    tcp: HttpConnector,
    proxies: Arc<Matcher>,
}

pub(in crate::serve) struct UpstreamStream {
    io: TokioIo<TcpStream>,
    /// Whether the peer is a forward proxy, which requires absolute request URLs.
    is_proxied: bool,
}

/// Set once a connection has delivered a response. It is an extension of each response and error.
#[derive(Clone, Default)]
pub(super) struct ConnectionUsed(pub(super) Arc<AtomicBool>);

impl Connector {
    pub(in crate::serve) fn new(timeout: Duration) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEP_ALIVE_INTERVAL));
        let proxies = Arc::new(Matcher::from_env());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let has_root_certificates = !roots.is_empty();
        // The Redis client uses the default provider, which is unset if the build has two.
        _ = get_crypto_provider().install_default();
        let config = ClientConfig::builder_with_provider(get_crypto_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let tls = HttpsConnectorBuilder::new()
            .with_tls_config(config)
            .https_or_http()
            .enable_all_versions()
            .wrap_connector(TcpConnector { tcp, proxies: proxies.clone() });
        Ok(Self(Arc::new(ConnectorState { tls, proxies, has_root_certificates, timeout })))
    }

    /// Checks the TLS and proxy settings for `target`, and returns the `Proxy-Authorization` value
    /// that each request to it needs, if any.
    pub(in crate::serve) fn prepare_target(&self, target: &Uri) -> Result<Option<HeaderValue>> {
        ensure!(
            self.0.has_root_certificates || !is_https(target),
            "no root certificate was found; install the system's, or set SSL_CERT_FILE"
        );
        let Some(proxy) = self.0.proxies.intercept(target) else {
            return Ok(None);
        };
        ensure!(
            proxy.uri().scheme() == Some(&Scheme::HTTP),
            "the proxy {} is not supported; use an http:// proxy, or list the host in NO_PROXY",
            proxy.uri()
        );
        tracing::info!(host = target.host(), "connecting through the proxy {}", proxy.uri());
        if is_https(target) {
            // The `CONNECT` request carries the credentials.
            return Ok(None);
        }
        Ok(proxy.basic_auth().cloned())
    }
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<UpstreamStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let tls = self.0.tls.clone();
        let timeout = self.0.timeout;
        Box::pin(async move {
            tokio::time::timeout(timeout, tls.oneshot(target))
                .await
                .map_err(|_| format!("no connection within {timeout:?} (`timeouts.connect`)"))?
        })
    }
}

impl Service<Uri> for TcpConnector {
    type Response = UpstreamStream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<UpstreamStream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let tcp = self.tcp.clone();
        let proxy = self.proxies.intercept(&target);
        Box::pin(async move {
            let is_proxied = proxy.is_some() && !is_https(&target);
            let io = match proxy {
                None => tcp.oneshot(target).await?,
                Some(proxy) if is_proxied => tcp.oneshot(proxy.uri().clone()).await?,
                Some(proxy) => {
                    let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                    if let Some(credentials) = proxy.basic_auth() {
                        tunnel = tunnel.with_auth(credentials.clone());
                    }
                    tunnel.oneshot(target).await?
                }
            };
            Ok(UpstreamStream { io, is_proxied })
        })
    }
}

impl Connection for UpstreamStream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxied).extra(ConnectionUsed::default())
    }
}

impl Read for UpstreamStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for UpstreamStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
