//! The tower service.

use std::fmt::{self, Display};
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use tower::{BoxError, Service};

use super::handler::handle_request;
use super::state::SharedState;
use super::upstream::Upstream;
use crate::{Body, Policy};

/// The service that [`ToolGateLayer`](crate::ToolGateLayer) makes.
///
/// One request can take several calls to the inner service, which is cloned for that and asked for
/// readiness before each call. Its error is returned as it is, or becomes an error event once a
/// stream has begun. A refusal is a response with a [`Refusal`](crate::Refusal) extension.
/// Timeouts need a Tokio runtime.
#[derive(Clone)]
pub struct ToolGate<S> {
    inner: S,
    state: Arc<SharedState>,
}

/// The future of a [`ToolGate`]. Dropping it, or the response's body, stops the upstream work.
pub type ResponseFuture<E> = Pin<Box<dyn Future<Output = Result<Response<Body>, E>> + Send>>;

impl<S> ToolGate<S> {
    /// Wraps `inner`, with default settings and a journal in memory. Use
    /// [`ToolGateLayer`](crate::ToolGateLayer) for any other configuration.
    pub fn new(inner: S, policy: impl Into<Arc<Policy>>) -> Self {
        Self::with_state(inner, SharedState::new(policy.into()))
    }

    pub(super) fn with_state(inner: S, state: SharedState) -> Self {
        Self { inner, state: Arc::new(state) }
    }

    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for ToolGate<S>
where
    S: Service<Request<Body>, Response = Response<ResponseBody>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Display + Send,
    RequestBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ResponseBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        // The instance that reported ready takes the first round.
        let clone = self.inner.clone();
        let upstream = Upstream::new(std::mem::replace(&mut self.inner, clone));
        Box::pin(handle_request(Arc::clone(&self.state), upstream, request.map(Body::new)))
    }
}

impl<S: fmt::Debug> fmt::Debug for ToolGate<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolGate").field("inner", &self.inner).finish_non_exhaustive()
    }
}
