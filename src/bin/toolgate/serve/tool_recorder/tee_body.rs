//! Copies a request body to the tool recorder while the layer reads it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

/// Larger bodies are not recorded.
const MAX_BODY_BYTES: usize = 32 << 20;

/// Accepts request bodies, each as its chunks.
pub(in crate::serve) type BodySender = std::sync::mpsc::SyncSender<Vec<Bytes>>;

pin_project_lite::pin_project! {
    pub(in crate::serve) struct TeeBody<B> {
        #[pin]
        inner: B,
        copy: Option<BodyCopy>,
    }
}

struct BodyCopy {
    sender: BodySender,
    chunks: Vec<Bytes>,
    byte_count: usize,
}

impl<B> TeeBody<B> {
    /// Without a `sender`, the body passes through and nothing is copied.
    pub(in crate::serve) fn new(inner: B, sender: Option<BodySender>) -> Self {
        let copy = sender.map(|sender| BodyCopy { sender, chunks: Vec::new(), byte_count: 0 });
        Self { inner, copy }
    }
}

impl<B: Body<Data = Bytes>> Body for TeeBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.inner.as_mut().poll_frame(cx));
        let Some(mut copy) = this.copy.take() else {
            return Poll::Ready(frame);
        };
        if let Some(Ok(frame)) = &frame
            && let Some(chunk) = frame.data_ref()
        {
            copy.byte_count += chunk.len();
            copy.chunks.push(chunk.clone());
        }
        if copy.byte_count > MAX_BODY_BYTES {
            return Poll::Ready(frame);
        }
        if frame.is_none() || this.inner.is_end_stream() {
            // If the queue is full, the body is skipped.
            _ = copy.sender.try_send(copy.chunks);
        } else {
            *this.copy = Some(copy);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
