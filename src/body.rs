//! The body of the requests and responses that the layer makes.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tower::BoxError;

/// An HTTP body: bytes in memory, or any other body.
#[derive(Debug, Default)]
pub struct Body {
    chunks: VecDeque<Bytes>,
    stream: Option<UnsyncBoxBody<Bytes, BoxError>>,
}

impl Body {
    /// Wraps another body.
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        Self { chunks: VecDeque::new(), stream: Some(body.map_err(Into::into).boxed_unsync()) }
    }

    /// A copy that shares the same bytes, or `None` if this wraps another body. The body of every
    /// inspected request can be copied, for example to sign it or to send it again.
    pub fn try_clone(&self) -> Option<Self> {
        self.stream.is_none().then(|| Self { chunks: self.chunks.clone(), stream: None })
    }

    pub(crate) fn from_chunks(chunks: Vec<Bytes>) -> Self {
        Self {
            chunks: chunks.into_iter().filter(|chunk| !chunk.is_empty()).collect(),
            stream: None,
        }
    }

    /// A body of `bytes`, followed by `trailers`.
    pub(crate) fn with_trailers(bytes: Bytes, trailers: HeaderMap) -> Self {
        let frames = [Frame::data(bytes), Frame::trailers(trailers)].map(Ok::<_, BoxError>);
        Self::new(http_body_util::StreamBody::new(futures_util::stream::iter(frames)))
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self::from_chunks(vec![bytes])
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.stream {
            Some(stream) => Pin::new(stream).poll_frame(cx),
            None => Poll::Ready(self.chunks.pop_front().map(|chunk| Ok(Frame::data(chunk)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.stream.as_ref().map_or(self.chunks.is_empty(), http_body::Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.stream {
            Some(stream) => stream.size_hint(),
            None => SizeHint::with_exact(self.chunks.iter().map(|chunk| chunk.len() as u64).sum()),
        }
    }
}
