//! The service below the layer.

use std::fmt::Display;
use std::future::Future;

use bytes::Bytes;
use http::{Request, Response};
use tower::{BoxError, Service, ServiceExt};

use crate::Body;

/// The bounds on the inner service, under one name.
pub(super) trait InnerService: Send + Sized + 'static {
    type Error: Display + Send;

    fn wait_until_ready(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send;

    fn call_service(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = UpstreamResult<Self>> + Send;
}

pub(super) type UpstreamResult<S> = Result<Response<Body>, <S as InnerService>::Error>;

impl<S, ResponseBody> InnerService for S
where
    S: Service<
            Request<Body>,
            Response = Response<ResponseBody>,
            Future: Send,
            Error: Display + Send,
        > + Send
        + 'static,
    ResponseBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Error = S::Error;

    async fn wait_until_ready(&mut self) -> Result<(), S::Error> {
        self.ready().await.map(drop)
    }

    async fn call_service(&mut self, request: Request<Body>) -> UpstreamResult<Self> {
        Ok(self.call(request).await?.map(Body::new))
    }
}

/// One instance of the inner service. All rounds use it, so they reach the same backend.
pub(super) struct Upstream<S> {
    service: S,
    is_ready: bool,
}

impl<S: InnerService> Upstream<S> {
    /// `service` has reported that it is ready.
    pub(super) fn new(service: S) -> Self {
        Self { service, is_ready: true }
    }

    pub(super) async fn send_request(&mut self, request: Request<Body>) -> UpstreamResult<S> {
        if !std::mem::take(&mut self.is_ready) {
            self.service.wait_until_ready().await?;
        }
        self.service.call_service(request).await
    }
}
