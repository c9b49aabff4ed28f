//! A Redis connection that is replaced after a failover or a timeout.
//!
//! [`ConnectionManager`] reconnects only when the socket fails. It keeps a connection to a primary
//! that was demoted to a replica, and a connection whose peer has stopped responding.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{Client, FromRedisValue, RedisError, RedisResult, ScriptInvocation};
use tokio::runtime::Handle;

use crate::store::interface::StoreError;

/// The timeout for connecting and for each command. A caller's own timeout is usually shorter.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout of the `PING` that follows a cancelled command.
const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    client: Client,
    manager: ArcSwap<ConnectionManager>,
    runtime: Handle,
    is_health_check_running: AtomicBool,
}

impl Connection {
    pub(super) fn new(url: &str) -> Result<Self, StoreError> {
        let runtime = Handle::try_current().map_err(StoreError::new)?;
        let client = Client::open(url).map_err(StoreError::new)?;
        let manager = create_manager(&client).map_err(StoreError::new)?;
        Ok(Self {
            client,
            manager: ArcSwap::from_pointee(manager),
            runtime,
            is_health_check_running: AtomicBool::new(false),
        })
    }

    /// Runs `script`, which must be idempotent, and retries once if a new connection can succeed.
    pub(super) async fn run_script<T: FromRedisValue>(
        self: &Arc<Self>,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        let mut result = self.run_script_once(script).await;
        if result.as_ref().is_err_and(is_retryable) {
            result = self.run_script_once(script).await;
        }
        result.map_err(StoreError::new)
    }

    async fn run_script_once<T: FromRedisValue>(
        self: &Arc<Self>,
        script: &ScriptInvocation<'_>,
    ) -> RedisResult<T> {
        let manager = self.manager.load_full();
        let mut guard = CancellationGuard { connection: self, is_complete: false };
        let result = script.invoke_async(&mut ConnectionManager::clone(&manager)).await;
        guard.is_complete = true;
        if result.as_ref().is_err_and(|error| error.is_timeout() || is_replica_error(error)) {
            self.replace_manager(&manager);
        }
        result
    }

    /// Starts a new connection, unless a concurrent command has already replaced `failed_manager`.
    fn replace_manager(&self, failed_manager: &Arc<ConnectionManager>) {
        let _runtime_context = self.runtime.enter();
        match create_manager(&self.client) {
            Ok(manager) => drop(self.manager.compare_and_swap(failed_manager, Arc::new(manager))),
            Err(error) => tracing::warn!(%error, "cannot create a new Redis connection"),
        }
    }

    /// Replaces the connection if it does not answer `PING` within [`HEALTH_CHECK_TIMEOUT`].
    fn spawn_health_check(self: &Arc<Self>) {
        if self.is_health_check_running.swap(true, Ordering::Relaxed) {
            return;
        }
        let connection = Arc::clone(self);
        self.runtime.spawn(async move {
            let manager = connection.manager.load_full();
            let mut handle = ConnectionManager::clone(&manager);
            let ping = redis::cmd("PING");
            let response = ping.exec_async(&mut handle);
            if tokio::time::timeout(HEALTH_CHECK_TIMEOUT, response).await.is_err() {
                connection.replace_manager(&manager);
            }
            connection.is_health_check_running.store(false, Ordering::Relaxed);
        });
    }
}

/// Starts a health check when a command is cancelled. `limits.store_timeout` cancels commands
/// before [`COMMAND_TIMEOUT`], but so does a client disconnect, so cancellation alone proves no
/// failure.
struct CancellationGuard<'a> {
    connection: &'a Arc<Connection>,
    is_complete: bool,
}

impl Drop for CancellationGuard<'_> {
    fn drop(&mut self) {
        if !self.is_complete {
            self.connection.spawn_health_check();
        }
    }
}

fn create_manager(client: &Client) -> RedisResult<ConnectionManager> {
    // No retries with backoff: a miss costs a request only one round.
    let config = ConnectionManagerConfig::new()
        .set_number_of_retries(0)
        .set_connection_timeout(Some(COMMAND_TIMEOUT))
        .set_response_timeout(Some(COMMAND_TIMEOUT));
    ConnectionManager::new_lazy_with_config(client.clone(), config)
}

/// After an outage, the first command returns the previous I/O error and starts the reconnection.
fn is_retryable(error: &RedisError) -> bool {
    is_replica_error(error) || error.is_io_error() && !error.is_timeout()
}

/// Returns whether the server is a replica. Redis 6 nests the code in a script error's message.
fn is_replica_error(error: &RedisError) -> bool {
    ["READONLY", "MASTERDOWN"].into_iter().any(|code| {
        error.code() == Some(code) || error.detail().is_some_and(|detail| detail.contains(code))
    })
}
