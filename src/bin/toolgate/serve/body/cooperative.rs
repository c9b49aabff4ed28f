//! Makes a CPU-bound body yield to the other tasks of its thread.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use tokio::task::coop;

pin_project_lite::pin_project! {
    /// Consumes one unit of Tokio's task budget for each frame.
    ///
    /// A decompressor can produce `limits.request_bytes` from a single read without returning
    /// `Pending`, which would stall every other connection of the worker.
    pub(in crate::serve) struct CooperativeBody<B> {
        #[pin]
        inner: B,
    }
}

impl<B> CooperativeBody<B> {
    pub(in crate::serve) fn new(inner: B) -> Self {
        Self { inner }
    }
}

impl<B: Body> Body for CooperativeBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let budget = ready!(coop::poll_proceed(cx));
        let frame = ready!(self.project().inner.poll_frame(cx));
        budget.made_progress();
        Poll::Ready(frame)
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
    use std::convert::Infallible;

    use bytes::Bytes;
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    #[tokio::test]
    async fn other_tasks_run_while_an_always_ready_body_is_read() {
        let frames = (0..1000).map(|_| Ok::<_, Infallible>(Frame::data(Bytes::from_static(b"x"))));
        let body = CooperativeBody::new(StreamBody::new(futures_util::stream::iter(frames)));
        let other_task = tokio::spawn(async {});
        assert_eq!(body.collect().await.unwrap().to_bytes().len(), 1000);
        assert!(other_task.is_finished());
    }
}
