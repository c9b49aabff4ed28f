//! A span for each request, with OpenTelemetry's `gen_ai` field names. It is off by default.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use http_body::{Frame, SizeHint};
use tower::BoxError;
use tower_toolgate::Body;
use tower_toolgate::audit::{Outcome, RequestRecord};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::metrics::sum_tokens;

/// The model name comes from the caller, and can be as long as a body.
const MAX_MODEL_BYTES: usize = 256;

use crate::serve::request_id::RequestId;

const TARGET: &str = "toolgate::request";

/// Polls `response_future` and then its body inside one span.
pub(in crate::serve) async fn instrument_request<E>(
    response_future: impl Future<Output = Result<Response<Body>, E>>,
) -> Result<Response<Body>, E> {
    let span = tracing::debug_span!(
        target: TARGET,
        "request",
        gen_ai.operation.name = Empty,
        gen_ai.request.model = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        error.type = Empty,
    );
    let response = response_future.instrument(span.clone()).await?;
    if span.is_disabled() {
        return Ok(response);
    }
    Ok(response.map(|body| Body::new(InstrumentedBody { body, span })))
}

/// Sets the current span's fields from `record`, and logs the end of the request.
pub(super) fn record_request(record: &RequestRecord, request_id: Option<&RequestId>) {
    if !tracing::enabled!(target: TARGET, tracing::Level::DEBUG) {
        return;
    }
    let span = Span::current();
    if record.api.is_some() {
        span.record("gen_ai.operation.name", "chat")
            .record(
                "gen_ai.request.model",
                record.model.get(..record.model.floor_char_boundary(MAX_MODEL_BYTES)),
            )
            .record("gen_ai.usage.input_tokens", sum_tokens(record, |usage| usage.input))
            .record(
                "gen_ai.usage.cache_read.input_tokens",
                sum_tokens(record, |usage| usage.cache_read),
            )
            .record(
                "gen_ai.usage.cache_creation.input_tokens",
                sum_tokens(record, |usage| usage.cache_write),
            )
            .record("gen_ai.usage.output_tokens", sum_tokens(record, |usage| usage.output));
    }
    if let Outcome::Refused(_, code) = record.outcome {
        span.record("error.type", code);
    }
    tracing::debug!(
        target: TARGET,
        request = record.id,
        request_id = request_id.map(RequestId::as_str),
        account = record.account.as_deref(),
        outcome = record.outcome.as_str(),
        rounds = record.rounds.len(),
        deferred = record.tools.deferred,
        "finished"
    );
}

struct InstrumentedBody {
    body: Body,
    span: Span,
}

impl http_body::Body for InstrumentedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, span } = self.get_mut();
        span.in_scope(|| Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for InstrumentedBody {
    /// If the client disconnects, dropping the body emits the record, which needs the span.
    fn drop(&mut self) {
        self.span.in_scope(|| drop(std::mem::take(&mut self.body)));
    }
}
