//! The threads that serve connections.
//!
//! Each has its own runtime and upstream connections, and a client connection stays on one thread.
//! A work-stealing scheduler's cross-thread wake-ups would cost as much CPU as the layer does.
//! Code that runs here must therefore never block: it uses `spawn_blocking` or a queue.

use std::io;
use std::net::TcpStream;
use std::num::NonZero;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};

use super::connection::serve_connection;
use super::gateway::Gateway;
use super::load_counter::LoadCounter;
use super::state::ServerState;

const TICK_INTERVAL: Duration = Duration::from_millis(500);
const TICKS_PER_COLLECTION: usize = 20;

pub(super) struct WorkerPool {
    workers: Vec<Worker>,
    /// Each connection holds a receiver. A message starts its graceful shutdown.
    shutdown_sender: watch::Sender<()>,
}

struct Worker {
    gateway: Arc<Gateway>,
    connection_count: LoadCounter,
    runtime: Handle,
    /// Dropping this stops the runtime.
    stop_sender: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl WorkerPool {
    /// Starts `thread_count` workers, or one for each core.
    pub(super) fn start(state: &Arc<ServerState>, thread_count: Option<usize>) -> io::Result<Self> {
        let thread_count =
            thread_count.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get));
        let workers =
            (0..thread_count).map(|_| Worker::start(state.clone())).collect::<io::Result<_>>()?;
        Ok(Self { workers, shutdown_sender: watch::Sender::new(()) })
    }

    /// Assigns `stream` to the worker with the fewest connections.
    pub(super) fn dispatch_connection(&self, stream: TcpStream) {
        let Some(worker) = self.workers.iter().min_by_key(|worker| worker.connection_count.get())
        else {
            return;
        };
        let load_guard = worker.connection_count.increment();
        let gateway = worker.gateway.clone();
        let shutdown_receiver = self.shutdown_sender.subscribe();
        worker.runtime.spawn(async move {
            if let Err(error) = serve_connection(stream, &gateway, shutdown_receiver).await {
                tracing::debug!(%error, "a connection failed");
            }
            drop(load_guard);
        });
    }

    /// Waits for running requests to finish, unless `force_shutdown` resolves first.
    pub(super) async fn shut_down(self, force_shutdown: impl Future<Output = ()>) {
        self.shutdown_sender.send_replace(());
        tokio::select! {
            () = self.shutdown_sender.closed() => {}
            () = force_shutdown => tracing::warn!("aborting the requests that are still running"),
        }
        for worker in self.workers {
            drop(worker.stop_sender);
            // Dropping the runtime emits the audit records of the aborted requests.
            _ = worker.thread.join();
        }
    }
}

impl Worker {
    fn start(state: Arc<ServerState>) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        runtime.spawn(run_upkeep());
        let handle = runtime.handle().clone();
        let (stop_sender, stop_receiver) = oneshot::channel();
        let thread = thread::Builder::new().name("toolgate-worker".into()).spawn(move || {
            _ = runtime.block_on(stop_receiver);
            runtime.shutdown_background();
        })?;
        Ok(Self {
            gateway: Arc::new(Gateway::new(state)),
            connection_count: LoadCounter::default(),
            runtime: handle,
            stop_sender,
            thread,
        })
    }
}

async fn run_upkeep() {
    loop {
        // Tokio makes a system call whenever a new timer is the earliest one. This timer always
        // expires first, so registering a request's timeouts needs no system call.
        for _ in 0..TICKS_PER_COLLECTION {
            tokio::time::sleep(TICK_INTERVAL).await;
        }
        // mimalloc returns pages only during allocation, so an idle worker would keep its peak.
        mimalloc::collect(true);
    }
}
