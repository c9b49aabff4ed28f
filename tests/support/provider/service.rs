//! The simulator as a tower `Service`.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tower::{BoxError, Service};

use super::{ProviderResponse, Simulator, StreamEnd};

impl<B> Service<Request<B>> for Simulator
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ProviderBody>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let simulator = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(Into::into)?.to_bytes();
            let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
            Ok(simulator.handle(path, &head.headers, body).into())
        })
    }
}

impl From<ProviderResponse> for Response<ProviderBody> {
    fn from(provider_response: ProviderResponse) -> Self {
        let mut response = Response::new(ProviderBody {
            chunks: provider_response.chunks.into(),
            ending: provider_response.end,
        });
        *response.status_mut() = provider_response.status;
        *response.headers_mut() = provider_response.headers;
        response
    }
}

#[derive(Debug)]
pub struct ProviderBody {
    chunks: VecDeque<Bytes>,
    ending: StreamEnd,
}

impl Body for ProviderBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match (self.chunks.pop_front(), self.ending) {
            (Some(chunk), _) => Poll::Ready(Some(Ok(Frame::data(chunk)))),
            (None, StreamEnd::Clean) => Poll::Ready(None),
            (None, StreamEnd::Reset) => {
                Poll::Ready(Some(Err(io::ErrorKind::ConnectionReset.into())))
            }
            (None, StreamEnd::Pending) => Poll::Pending,
        }
    }
}
