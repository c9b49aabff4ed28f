//! A TCP listener that survives failures of `accept`.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 4096;
/// Without a free file descriptor, an immediate retry of `accept` would fail too.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Listener(TcpListener);

impl Listener {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG).map(Self)
    }

    pub(super) fn get_address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Returns the next connection, not yet registered with any runtime.
    pub(super) async fn accept(&self) -> TcpStream {
        loop {
            match self.0.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => return stream,
                Err(error) => tracing::warn!(%error, "cannot accept a connection"),
            }
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
        }
    }
}
