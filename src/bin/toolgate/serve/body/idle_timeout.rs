//! An idle timeout for a body, with an optional minimum transfer rate.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};
use tower::BoxError;

/// How long a body may be waited for.
///
/// The body has a time budget of `duration`, which waiting consumes. Each received byte restores
/// `1 / min_bytes_per_second` seconds, up to `duration`. A fast start therefore does not pay for a
/// slow end.
#[derive(Clone, Copy)]
pub(in crate::serve) struct IdleTimeout {
    pub(in crate::serve) duration: Duration,
    /// If 0, any frame restores the whole budget.
    pub(in crate::serve) min_bytes_per_second: usize,
    /// The configuration key of `duration`, for the error message.
    pub(in crate::serve) config_key: &'static str,
}

/// Fails when its [`IdleTimeout`] expires. Unlike tower-http's `TimeoutBody`, it forwards
/// `size_hint` and reuses one timer.
pub(in crate::serve) struct IdleTimeoutBody<B> {
    inner: B,
    timeout: IdleTimeout,
    budget: Duration,
    timer: Option<Pin<Box<Sleep>>>,
    /// Set while `inner` is pending. Time in which the reader does not poll is not counted.
    deadline: Option<Instant>,
}

impl<B> IdleTimeoutBody<B> {
    pub(in crate::serve) fn new(inner: B, timeout: IdleTimeout) -> Self {
        Self { inner, timeout, budget: timeout.duration, timer: None, deadline: None }
    }

    fn restore_budget(&mut self, byte_count: usize) {
        let deadline = self.deadline.take();
        if self.timeout.min_bytes_per_second == 0 {
            return;
        }
        if let Some(deadline) = deadline {
            self.budget = deadline.saturating_duration_since(Instant::now());
        }
        let seconds = byte_count as f64 / self.timeout.min_bytes_per_second as f64;
        self.budget = (self.budget + Duration::from_secs_f64(seconds)).min(self.timeout.duration);
    }

    fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + self.budget);
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(cx)
    }

    fn build_error(&self) -> BoxError {
        let IdleTimeout { duration, min_bytes_per_second, config_key } = self.timeout;
        if self.budget == duration {
            return format!("no data received for {duration:?} (`{config_key}`)").into();
        }
        format!("received under {min_bytes_per_second} bytes/s (`timeouts.min_upload_rate`)").into()
    }
}

impl<B> Body for IdleTimeoutBody<B>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        match Pin::new(&mut this.inner).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => {
                this.restore_budget(frame.data_ref().map_or(0, Bytes::len));
                Poll::Ready(Some(Ok(frame)))
            }
            Poll::Ready(end) => Poll::Ready(end.map(|result| result.map_err(Into::into))),
            Poll::Pending => {
                ready!(this.poll_deadline(cx));
                Poll::Ready(Some(Err(this.build_error())))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt, stream};
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    /// Reads one frame of each size, a second apart, with a timeout of 10 s. Returns the error.
    async fn read_frames(frame_sizes: Vec<usize>, min_bytes_per_second: usize) -> Option<String> {
        let frames = stream::iter(frame_sizes).then(async |size| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok::<_, BoxError>(Frame::data(Bytes::from(vec![0; size])))
        });
        let duration = Duration::from_secs(10);
        let timeout = IdleTimeout { duration, min_bytes_per_second, config_key: "timeouts.client" };
        let body = IdleTimeoutBody::new(StreamBody::new(Box::pin(frames)), timeout);
        body.collect().await.err().map(|error| error.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_at_the_minimum_rate_outlasts_the_timeout() {
        assert_eq!(read_frames(vec![100; 60], 100).await, None);
        assert_eq!(read_frames(vec![1; 60], 0).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_first_frame_does_not_extend_a_slow_upload() {
        let frame_sizes = [vec![1 << 20], vec![1; 12]].concat();
        assert!(read_frames(frame_sizes, 100).await.unwrap().contains("min_upload_rate"));
    }
}
