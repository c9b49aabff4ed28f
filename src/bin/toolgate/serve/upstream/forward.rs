//! The service inside the layer, which sends each round upstream.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::header::{CONTENT_ENCODING, HOST, LOCATION, PROXY_AUTHORIZATION, UPGRADE};
use http::uri::Scheme;
use http::{HeaderName, Request, Response, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use tower::{Service, ServiceExt, service_fn};
use tower_http::decompression::Decompression;
use tower_toolgate::{Account, Body, error_response};

use super::pool::ConnectionPool;
use super::target::{Credentials, Upstream};
use crate::serve::body::{CooperativeBody, IdleTimeout, IdleTimeoutBody};
use crate::serve::credentials::remove_credentials;
use crate::serve::headers::remove_hop_headers;

#[derive(Clone)]
pub(in crate::serve) struct ForwardService {
    pub(in crate::serve) upstream: Arc<Upstream>,
    pub(in crate::serve) pool: Arc<ConnectionPool>,
    /// The default header for the upstream's key on this route.
    pub(in crate::serve) key_header: HeaderName,
}

struct ForwardError {
    status: StatusCode,
    cause: String,
}

impl Service<Request<Body>> for ForwardService {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let service = self.clone();
        Box::pin(async move {
            let uri = request.uri().clone();
            match service.forward_request(request).await {
                Ok(response) => decompress_response(response).await,
                Err(ForwardError { status, cause }) => {
                    tracing::warn!(upstream = uri.host(), cause, "an upstream request failed");
                    let message = format!("the gateway's upstream failed: {cause}");
                    Ok(error_response(uri.path(), status, &message))
                }
            }
        })
    }
}

impl ForwardService {
    async fn forward_request(
        &self,
        request: Request<Body>,
    ) -> Result<Response<Body>, ForwardError> {
        let has_account = request.extensions().get::<Account>().is_some();
        let request = self.prepare_request(request).await.map_err(ForwardError::bad_gateway)?;
        let timeout = self.upstream.timeout;
        let (mut response, stream_guard) = tokio::time::timeout(timeout, self.pool.send(request))
            .await
            .map_err(|_| ForwardError {
                status: StatusCode::GATEWAY_TIMEOUT,
                cause: format!("no response within {timeout:?} (`timeouts.upstream`)"),
            })?
            .map_err(|error| ForwardError::bad_gateway(error.into()))?;
        // A client that followed the redirect would send its gateway key to the new location.
        if has_account
            && response.status().is_redirection()
            && response.headers().contains_key(LOCATION)
        {
            let cause = anyhow::anyhow!("it redirects; correct its URL or the request's path");
            return Err(ForwardError::bad_gateway(cause));
        }
        remove_hop_headers(response.headers_mut());
        response.headers_mut().remove(UPGRADE);
        let idle_timeout = IdleTimeout {
            duration: timeout,
            min_bytes_per_second: 0,
            config_key: "timeouts.upstream",
        };
        Ok(response.map(|body| {
            // The closure owns the guard, so the stream is counted until the body is dropped.
            Body::new(IdleTimeoutBody::new(body, idle_timeout).map_err(move |error| {
                let _stream_guard = &stream_guard;
                error
            }))
        }))
    }

    /// Adds the headers for this upstream, and replaces the client's credentials with its own.
    async fn prepare_request(&self, request: Request<Body>) -> anyhow::Result<Request<Body>> {
        let (mut head, body) = request.into_parts();
        // The layer passes only an offer of `h2c`, which a server may ignore.
        head.headers.remove(UPGRADE);
        if let Some(value) = &self.upstream.proxy_authorization {
            head.headers.insert(PROXY_AUTHORIZATION, value.clone());
        }
        // Over TLS the connection may use HTTP/2, which has no `Host`, so the HTTP client sets it.
        if self.upstream.url.scheme == Scheme::HTTP {
            head.headers.insert(HOST, self.upstream.host.clone());
        }
        let Some(credentials) = &self.upstream.credentials else {
            return Ok(Request::from_parts(head, body));
        };
        remove_credentials(&mut head, |_| true);
        match credentials {
            Credentials::Key(key) => {
                key.insert_into(&mut head.headers, &self.key_header);
                Ok(Request::from_parts(head, body))
            }
            #[cfg(feature = "aws")]
            Credentials::Aws(signer) => Box::pin(signer.sign_request(head, body)).await,
        }
    }
}

impl ForwardError {
    fn bad_gateway(error: anyhow::Error) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, cause: format!("{error:#}") }
    }
}

/// The layer requests `identity`, but some servers compress regardless.
async fn decompress_response(response: Response<Body>) -> Result<Response<Body>, Infallible> {
    if !response.headers().contains_key(CONTENT_ENCODING) || response.body().is_end_stream() {
        return Ok(response);
    }
    // tower-http decompresses only the output of a service, so this service returns `response`.
    let mut response = Some(response);
    let service =
        service_fn(move |_| ready(Ok::<_, Infallible>(response.take().unwrap_or_default())));
    let response = Decompression::new(service).oneshot(Request::new(())).await?;
    Ok(response.map(|body| Body::new(CooperativeBody::new(body))))
}
