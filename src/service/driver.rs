//! Performs the actions of an exchange: in the response future until the head is known, and then
//! as the response body.

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response, request, response};
use http_body::{Body as _, Frame};
use tower::BoxError;

use super::guard::RequestGuard;
use super::headers::{self, ReplyEncoding};
use super::identity::{get_aws_key_id, needs_ownership};
use super::journal_io::write_records;
use super::keep_alive::KeepAliveTimer;
use super::runtime::run_blocking;
use super::tasks::{drain_body, request_approval, run_script};
use super::upstream::{InnerService, Upstream, UpstreamResult};
use crate::audit::Outcome;
use crate::engine::{
    Action, ApprovalDenial, ClientOutput, Exchange, ReplyHead, ScriptResult, UpstreamHead,
    UpstreamRequest,
};
use crate::escape::escape_truncated;
use crate::settings::Limits;
use crate::{Body, Refusal, Settings};

/// Reservations grow in steps of this size, so that most chunks do not touch the shared counter.
const RESERVATION_STEP_BYTES: usize = 1024;

pub(super) struct Driver<S: InnerService> {
    /// `None` while it is on a blocking thread.
    active: Option<ActiveExchange>,
    /// `None` while it is sending a request.
    upstream: Option<Box<Upstream<S>>>,
    task: Option<Task<S>>,
    /// A journal write is in progress, and must complete before any further output.
    is_writing_journal: bool,
    request_head: Arc<request::Parts>,
    reply_encoding: ReplyEncoding,
    limits: Limits,
    round_count: usize,
    latest_head: Option<response::Parts>,
    /// The latest head with a success status, if that is not `latest_head`.
    earlier_success_head: Option<response::Parts>,
    upstream_body: Body,
    trailers: Option<HeaderMap>,
    keep_alive: KeepAliveTimer,
}

/// An exchange, and the guard that delivers its audit records when it is dropped.
struct ActiveExchange {
    exchange: Box<Exchange>,
    guard: RequestGuard,
}

type Task<S> = Pin<Box<dyn Future<Output = TaskOutput<S>> + Send>>;

enum TaskOutput<S: InnerService> {
    Sent { upstream: Box<Upstream<S>>, result: UpstreamResult<S> },
    JournalWritten { has_failed: bool },
    Approval(Option<ApprovalDenial>),
    Script(ScriptResult),
    Offloaded(Option<Box<ActiveExchange>>),
}

/// The result of [`Driver::poll_event`].
enum Event<S: InnerService> {
    Output(ClientOutput),
    /// The inner service returned an error in place of a response.
    ServiceError(S::Error),
    /// The upstream's body failed, and the client's body must fail too.
    BodyError(BoxError),
    Finished,
}

impl<S: InnerService> Driver<S> {
    pub(super) fn new(
        exchange: Box<Exchange>,
        guard: RequestGuard,
        upstream: Upstream<S>,
        request_head: Arc<request::Parts>,
        settings: &Settings,
    ) -> Box<Self> {
        // Owner records are read from the reply, so it must not be compressed even in a dry run.
        let is_unread = settings.dry_run && !needs_ownership(&request_head, settings);
        let keeps_headers = is_unread || get_aws_key_id(&request_head).is_some();
        Box::new(Self {
            active: Some(ActiveExchange { exchange, guard }),
            upstream: Some(Box::new(upstream)),
            task: None,
            is_writing_journal: false,
            request_head,
            reply_encoding: if keeps_headers {
                ReplyEncoding::AsRequested
            } else {
                ReplyEncoding::Identity
            },
            limits: settings.limits,
            round_count: 0,
            latest_head: None,
            earlier_success_head: None,
            upstream_body: Body::default(),
            trailers: None,
            keep_alive: KeepAliveTimer::new(settings.limits.keep_alive),
        })
    }

    /// Runs the exchange until the head of the client's response is known.
    pub(super) async fn run_until_response(mut self: Box<Self>) -> UpstreamResult<S> {
        let refusal = match poll_fn(|cx| self.poll_event_or_keep_alive(cx)).await {
            Event::Output(ClientOutput::Response(head, bytes)) => {
                let body = match self.trailers.take() {
                    Some(trailers) => Body::with_trailers(bytes, trailers),
                    None => bytes.into(),
                };
                return Ok(self.take_response_head(head).map(|_| body));
            }
            Event::Output(ClientOutput::StreamHead(head)) => {
                return Ok(self.take_response_head(head).map(|_| Body::new(*self)));
            }
            Event::Output(ClientOutput::UpstreamResponse) => {
                let body = std::mem::take(&mut self.upstream_body);
                return Ok(self
                    .latest_head
                    .take()
                    .map_or_default(|head| Response::from_parts(head, body)));
            }
            Event::ServiceError(error) => return Err(error),
            Event::Output(ClientOutput::Refusal(refusal)) => refusal,
            Event::BodyError(error) => Refusal::bad_reply(escape_truncated(&error.to_string())),
            Event::Output(ClientOutput::Chunk(_)) | Event::Finished => Refusal::internal_failure(),
        };
        Ok(headers::build_refusal_response(&self.request_head, refusal))
    }

    fn take_response_head(&mut self, head: ReplyHead) -> Response<Body> {
        let upstream_head = match head {
            ReplyHead::Synthetic(content_type) => {
                return headers::build_synthetic_response(content_type, Body::default());
            }
            ReplyHead::Upstream => self.latest_head.take(),
            ReplyHead::UpstreamSuccess => {
                self.earlier_success_head.take().or_else(|| self.latest_head.take())
            }
        };
        upstream_head.map_or_default(|mut head| {
            headers::remove_content_headers(&mut head.headers);
            Response::from_parts(head, Body::default())
        })
    }

    fn poll_event_or_keep_alive(&mut self, cx: &mut Context<'_>) -> Poll<Event<S>> {
        if let Poll::Ready(event) = self.poll_event(cx) {
            self.keep_alive.reset();
            return Poll::Ready(event);
        }
        let can_send_output = !self.is_writing_journal;
        let Some(active) = self
            .active
            .as_mut()
            .filter(|active| can_send_output && active.exchange.needs_keep_alive())
        else {
            return Poll::Pending;
        };
        loop {
            if let Some(output) = active.exchange.take_keep_alive_output() {
                return Poll::Ready(Event::Output(output));
            }
            ready!(self.keep_alive.poll_expired(cx));
            active.exchange.write_keep_alive();
        }
    }

    /// Performs actions until one concerns the client.
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event<S>> {
        loop {
            if let Some(task) = &mut self.task {
                let output = ready!(task.as_mut().poll(cx));
                self.task = None;
                if let Err(error) = self.handle_task_output(output) {
                    return Poll::Ready(Event::ServiceError(error));
                }
            }
            let Some(active) = &mut self.active else {
                return Poll::Ready(Event::Output(ClientOutput::Refusal(
                    Refusal::internal_failure(),
                )));
            };
            let state = &active.guard.state;
            match active.exchange.poll_action() {
                Action::Output(output) => return Poll::Ready(Event::Output(output)),
                Action::Finish => return Poll::Ready(Event::Finished),
                Action::Read => match ready!(Pin::new(&mut self.upstream_body).poll_frame(cx)) {
                    Some(Ok(frame)) => match frame.into_data() {
                        Ok(chunk) => active.handle_chunk(chunk),
                        Err(frame) => self.trailers = frame.into_trailers().ok(),
                    },
                    Some(Err(error)) if active.exchange.forwards_transport_errors() => {
                        return Poll::Ready(Event::BodyError(error));
                    }
                    Some(Err(error)) => active
                        .exchange
                        .handle_transport_error(&escape_truncated(&error.to_string())),
                    None => active.exchange.handle_eof(),
                },
                Action::Send(request) => match active.guard.reserve_bytes(request.body.len()) {
                    Ok(()) => self.start_sending(request),
                    Err(refusal) => active.exchange.refuse_request(refusal),
                },
                Action::Audit(record) => {
                    if let Some(observer) = &state.observer {
                        observer.call(&record);
                    }
                }
                Action::WriteJournal(write) => {
                    let store = Arc::clone(&state.store);
                    let timeout = self.limits.store_timeout;
                    self.is_writing_journal = true;
                    self.task = Some(Box::pin(async move {
                        let has_failed = write_records(&*store, write, timeout).await.is_none();
                        TaskOutput::JournalWritten { has_failed }
                    }));
                }
                Action::Authorize(calls) => {
                    let Some(authorizer) = state.authorizer.clone() else {
                        active.exchange.refuse_request(Refusal::internal_failure());
                        continue;
                    };
                    let head = Arc::clone(&self.request_head);
                    let timeout = self.limits.authorizer_timeout;
                    self.task = Some(Box::pin(async move {
                        TaskOutput::Approval(
                            request_approval(&*authorizer, &head, calls, timeout).await,
                        )
                    }));
                }
                Action::RunScript(job) => {
                    let runner = state.script_runner.clone();
                    self.task =
                        Some(Box::pin(async { TaskOutput::Script(run_script(runner, job).await) }));
                }
                Action::Offload => self.start_offloading(),
            }
        }
    }

    fn start_sending(&mut self, request: UpstreamRequest) {
        let Some(mut upstream) = self.upstream.take() else {
            return;
        };
        let head = request::Parts::clone(&self.request_head);
        let request =
            headers::build_upstream_request(head, request, self.round_count, self.reply_encoding);
        let previous_body = std::mem::take(&mut self.upstream_body);
        self.round_count += 1;
        self.task = Some(Box::pin(async move {
            drain_body(previous_body).await;
            let result = upstream.send_request(request).await;
            TaskOutput::Sent { upstream, result }
        }));
    }

    fn start_offloading(&mut self) {
        let Some(mut active) = self.active.take() else {
            return;
        };
        let run_step = move || {
            active.exchange.run_expensive_step();
            Box::new(active)
        };
        self.task = Some(Box::pin(async { TaskOutput::Offloaded(run_blocking(run_step).await) }));
    }

    fn handle_task_output(&mut self, output: TaskOutput<S>) -> Result<(), S::Error> {
        let exchange = self.active.as_mut().map(|active| &mut active.exchange);
        match (output, exchange) {
            (TaskOutput::Offloaded(active), _) => self.active = active.map(|active| *active),
            (_, None) => {}
            (TaskOutput::Approval(denial), Some(exchange)) => exchange.handle_approval(denial),
            (TaskOutput::Script(result), Some(exchange)) => exchange.handle_script_result(result),
            (TaskOutput::JournalWritten { has_failed }, Some(exchange)) => {
                exchange.audit_mut().record_mut().store_failed |= has_failed;
                self.is_writing_journal = false;
            }
            (TaskOutput::Sent { upstream, result }, Some(exchange)) => {
                let response = result
                    .inspect_err(|_| exchange.audit_mut().record_outcome(Outcome::UpstreamError))?;
                let (head, body) = response.into_parts();
                let content_type =
                    head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
                exchange.handle_upstream_head(&UpstreamHead {
                    status: head.status,
                    content_type: content_type.unwrap_or_default(),
                    is_compressed: headers::is_compressed(&head.headers),
                });
                self.upstream = Some(upstream);
                self.upstream_body = body;
                self.trailers = None;
                self.set_latest_head(head);
            }
        }
        Ok(())
    }

    fn set_latest_head(&mut self, head: response::Parts) {
        let is_success = head.status.is_success();
        let previous_head = self.latest_head.replace(head);
        if is_success {
            self.earlier_success_head = None;
        } else if let Some(previous_head) = previous_head.filter(|head| head.status.is_success()) {
            self.earlier_success_head = Some(previous_head);
        }
    }
}

impl<S: InnerService> http_body::Body for Driver<S> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        loop {
            let frame = match ready!(this.poll_event_or_keep_alive(cx)) {
                Event::Output(ClientOutput::Chunk(bytes)) => Some(Ok(Frame::data(bytes))),
                Event::Output(ClientOutput::Refusal(refusal)) => Some(Err(refusal.into())),
                Event::BodyError(error) => Some(Err(error)),
                Event::ServiceError(error) => {
                    if let Some(active) = &mut this.active {
                        active
                            .exchange
                            .handle_transport_error(&escape_truncated(&error.to_string()));
                    }
                    continue;
                }
                Event::Output(_) | Event::Finished => {
                    this.upstream_body = Body::default();
                    this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))
                }
            };
            return Poll::Ready(frame);
        }
    }
}

impl ActiveExchange {
    fn handle_chunk(&mut self, chunk: Bytes) {
        let reply_bytes = (self.exchange.buffered_byte_count() + chunk.len())
            .next_multiple_of(RESERVATION_STEP_BYTES);
        let request_bytes = self.exchange.audit_mut().record_mut().request_bytes;
        match self.guard.reserve_bytes(request_bytes + reply_bytes) {
            Ok(()) => self.exchange.handle_chunk(chunk),
            Err(refusal) => self.exchange.refuse_request(refusal),
        }
    }
}

impl Drop for ActiveExchange {
    fn drop(&mut self) {
        self.guard.audit = std::mem::take(self.exchange.audit_mut());
    }
}
