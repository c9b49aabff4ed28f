//! Serves one client connection: socket options, the optional TLS handshake, and HTTP/1.1.

use std::io;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::gateway::Gateway;
use super::telemetry::spans::instrument_request;

/// How long input is still read and discarded after the last response.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
/// A body up to this size is read without a copy. A connection holds two such buffers.
const MAX_BUFFER_BYTES: usize = 512 << 10;
const MAX_HEADER_BYTES: usize = 256 << 10;

pub(super) async fn serve_connection(
    stream: std::net::TcpStream,
    gateway: &Gateway,
    mut shutdown_receiver: watch::Receiver<()>,
) -> io::Result<()> {
    let config = gateway.state.config.load();
    let client_timeout = config.timeouts.client.0;
    let tls_acceptor = config.tls_acceptor.clone();
    drop(config);

    let socket = SockRef::from(&stream);
    socket.set_tcp_nodelay(true)?;
    // Closes the connection if the client stops reading its reply.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(client_timeout.min(Duration::from_hours(24))))?;
    let stream = TcpStream::from_std(stream)?;

    let Some(tls_acceptor) = tls_acceptor else {
        return serve_http(stream, gateway, client_timeout, shutdown_receiver).await;
    };
    // Boxed, so that plaintext connections do not allocate space for the TLS state.
    Box::pin(async move {
        let stream = tokio::select! {
            handshake = timeout(client_timeout, tls_acceptor.accept(stream)) => handshake??,
            _ = shutdown_receiver.changed() => return Ok(()),
        };
        serve_http(stream, gateway, client_timeout, shutdown_receiver).await
    })
    .await
}

async fn serve_http(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    gateway: &Gateway,
    client_timeout: Duration,
    mut shutdown_receiver: watch::Receiver<()>,
) -> io::Result<()> {
    let service = service_fn(|request| instrument_request(gateway.handle_request(request)));
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(client_timeout)
        .max_buf_size(MAX_BUFFER_BYTES)
        .max_header_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(&mut stream), service);
    let result = tokio::select! {
        biased;
        result = &mut connection => result,
        _ = shutdown_receiver.changed() => {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await
        }
    };
    drop(connection);
    drop(shutdown_receiver);
    result.map_err(io::Error::other)?;
    // Closing a socket with unread input sends a TCP reset, which can discard an error response.
    timeout(LINGER_TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
    Ok(())
}
