//! Handles one request: admission, the body's timeout and decompression, and the layer.

use std::convert::Infallible;
use std::sync::Arc;

use flate2 as _; // Selects the gzip decoder; see Cargo.toml.
use http::header::CONTENT_ENCODING;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::Limited;
use hyper::body::Incoming;
use tower::{Layer, ServiceExt};
use tower_http::decompression::RequestDecompression;
use tower_toolgate::audit::{Outcome, RequestRecord};
use tower_toolgate::{Account, Body, error_response};

use super::admin::{self, AdminEndpoint};
use super::admission::{Destination, admit_request};
use super::body::{CooperativeBody, IdleTimeout, IdleTimeoutBody};
use super::refusal::GatewayRefusal;
use super::state::ServerState;
use super::tool_recorder::TeeBody;
use super::upstream::{ConnectionPool, ForwardService};

/// The layer enforces `limits.request_bytes` on inspected routes, with an error that names the
/// limit. Decompressed bodies on other routes are limited to that plus this margin.
const DECOMPRESSION_MARGIN_BYTES: usize = 1 << 20;

/// One worker's request handler, with that worker's upstream connections.
pub(super) struct Gateway {
    pub(super) state: Arc<ServerState>,
    pool: Arc<ConnectionPool>,
}

impl Gateway {
    pub(super) fn new(state: Arc<ServerState>) -> Self {
        Self { pool: Arc::new(ConnectionPool::new(state.connector.clone())), state }
    }

    pub(super) async fn handle_request(
        &self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        match AdminEndpoint::from_request(&request) {
            Some(_) if self.state.has_admin_listener => Ok(admin::build_not_found_response()),
            Some(endpoint) => Ok(endpoint.build_response(&self.state)),
            None => {
                let request_id = self.state.request_ids.generate_id();
                request.extensions_mut().insert(request_id);
                let mut response = self.proxy_request(request).await?;
                request_id.insert_into(response.headers_mut());
                Ok(response)
            }
        }
    }

    async fn proxy_request(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let (mut head, body) = request.into_parts();
        let config = self.state.config.load_full();
        let Destination { upstream, key_header } = match admit_request(&config, &mut head).await {
            Ok(destination) => destination,
            Err(refusal) => return Ok(self.refuse_request(&head, refusal)),
        };
        let service = self.state.layer.load().layer(ForwardService {
            upstream,
            key_header,
            pool: self.pool.clone(),
        });
        let tool_recorder = self.state.tool_recorder.clone();
        let upload_timeout = IdleTimeout {
            duration: config.timeouts.client.0,
            min_bytes_per_second: config.timeouts.min_upload_rate.0,
            config_key: "timeouts.client",
        };
        let request = Request::from_parts(head, IdleTimeoutBody::new(body, upload_timeout));
        if !request.headers().contains_key(CONTENT_ENCODING) {
            return service.oneshot(request.map(|body| TeeBody::new(body, tool_recorder))).await;
        }

        let max_bytes = config.max_request_bytes.saturating_add(DECOMPRESSION_MARGIN_BYTES);
        let service = service.map_request(move |request: Request<_>| {
            request.map(|body| {
                let body = CooperativeBody::new(Limited::new(body, max_bytes));
                TeeBody::new(body, tool_recorder.clone())
            })
        });
        // An unknown encoding reaches the layer, which refuses it in the API's error format.
        let service = RequestDecompression::new(service).pass_through_unaccepted(true);
        Ok(Box::pin(service.oneshot(request)).await?.map(Body::new))
    }

    fn refuse_request(&self, head: &Parts, refusal: GatewayRefusal) -> Response<Body> {
        let mut record = RequestRecord::default();
        record.account = head.extensions.get().map(|account: &Account| account.name().into());
        record.outcome = Outcome::Refused(refusal.status.as_u16(), refusal.code);
        self.state.telemetry.record_request(&record, head.extensions.get());
        error_response(head.uri.path(), refusal.status, refusal.message)
    }
}
