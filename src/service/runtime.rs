//! Timeouts and blocking threads from the Tokio runtime.

use std::future::{Future, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

/// Returns the output of `future`, or `None` after `timeout`. A ready future sets no timer.
pub(super) async fn with_timeout<T>(
    timeout: Duration,
    future: impl Future<Output = T>,
) -> Option<T> {
    let mut future = pin!(future);
    match poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await {
        Poll::Ready(output) => Some(output),
        Poll::Pending => tokio::time::timeout(timeout, future).await.ok(),
    }
}

/// Runs `work` on a blocking thread, so that other requests on this worker are not delayed.
/// Returns `None` if `work` panics or the runtime shuts down.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(work).await.ok(),
        // A host without Tokio can still serve requests that never wait on a timer.
        Err(_) => Some(work()),
    }
}
