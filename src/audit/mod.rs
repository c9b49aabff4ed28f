//! What the layer tells its host: a record for each verdict on a call, and one for each request.
//!
//! No record holds a prompt or a key, and none holds a query or an argument unless
//! [`Observer::captures_content`] asks for them. Tool and model names are the caller's text:
//! escape them for a terminal, and keep them out of metric labels.
//!
//! Both records implement `Serialize`, with the fields of the audit log of `toolgate serve`.

mod serialize;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Extensions;
use http::request::Parts;

use crate::access::Verdict;
use crate::settings::Api;

/// Receives audit records. It runs on the request's task, so it must not block.
///
/// A closure that takes an [`Event`] is an observer:
///
/// ```
/// use tower_toolgate::audit::Event;
/// use tower_toolgate::{Policy, ToolGateLayer};
///
/// let layer = ToolGateLayer::new(Policy::allow_all()).with_observer(|event: Event<'_>| {
///     if let Event::Request(record) = event {
///         println!("request {} took {} rounds", record.id, record.rounds.len());
///     }
/// });
/// ```
pub trait Observer: Send + Sync + 'static {
    /// Receives the verdict on a call. If the call is released, this comes directly before the
    /// client receives it.
    fn call(&self, _record: &CallRecord) {}

    /// Receives the record of a request that has ended, for any reason.
    fn request(&self, _record: &RequestRecord) {}

    /// Whether records include [`CallRecord::denied_arguments`] and
    /// [`RequestRecord::empty_queries`], which can contain conversation text.
    fn captures_content(&self) -> bool {
        false
    }
}

/// A record, as a closure that is used as an [`Observer`] receives it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// See [`Observer::call`].
    Call(&'a CallRecord),
    /// See [`Observer::request`].
    Request(&'a RequestRecord),
}

impl<F: Fn(Event<'_>) + Send + Sync + 'static> Observer for F {
    fn call(&self, record: &CallRecord) {
        self(Event::Call(record));
    }

    fn request(&self, record: &RequestRecord) {
        self(Event::Request(record));
    }
}

impl<T: Observer + ?Sized> Observer for Arc<T> {
    fn call(&self, record: &CallRecord) {
        (**self).call(record);
    }

    fn request(&self, record: &RequestRecord) {
        (**self).request(record);
    }

    fn captures_content(&self) -> bool {
        (**self).captures_content()
    }
}

/// The verdict on one call.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CallRecord {
    /// The [`RequestRecord::id`] of its request.
    pub request: u64,
    /// The caller's account.
    pub account: Option<Arc<str>>,
    /// The tool, as the policy names it.
    pub tool: String,
    /// The verdict and its rule.
    pub verdict: Verdict,
    /// The denial that a rule set with `enforce = false` would have given.
    pub would_deny: Option<Verdict>,
    /// Whether the client received the call. An allowed call is not released if the model must
    /// load the tool first or if the reply fails. In a dry run, a denied call is released.
    pub released: bool,
    /// The JSON arguments of a call that is or would be denied, if the observer captures content.
    pub denied_arguments: Option<String>,
    pub(crate) head: SharedHead,
}

/// One request, from its first byte to the end of its reply.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RequestRecord {
    /// Counts up from 1 in each layer.
    pub id: u64,
    /// The caller's account.
    pub account: Option<Arc<str>>,
    /// The API, if the route is a model call.
    pub api: Option<Api>,
    /// The model that the request names.
    pub model: String,
    /// How the request ended.
    pub outcome: Outcome,
    /// Whether this was a dry run, in which the other fields describe what would have happened.
    pub dry_run: bool,
    /// How tools were offered.
    pub style: Style,
    /// Why all granted tools were sent although some should have been deferred.
    pub bypass: Option<Bypass>,
    /// The client's tools, counted.
    pub tools: ToolCounts,
    /// The definitions that were removed, each with its rule.
    pub denied: Arc<[(String, Verdict)]>,
    /// Bytes of the client's request body.
    pub request_bytes: usize,
    /// Every upstream request, hidden or not.
    pub rounds: Vec<Round>,
    /// Searches, the provider's included.
    pub searches: usize,
    /// Searches that found nothing.
    pub empty_searches: usize,
    /// The arguments of the gateway's searches that found nothing, as JSON, if the observer
    /// captures content.
    pub empty_queries: Vec<String>,
    /// The tools that were loaded.
    pub loaded: Vec<String>,
    /// Whether a load changed `tools`, at the cost of the provider's prompt cache.
    pub declared: bool,
    /// The conversation had earlier turns, and the journal had no entry for any of them.
    pub journal_miss: bool,
    /// The journal store failed or timed out.
    pub store_failed: bool,
    /// The time from having the request body to having the first upstream request.
    pub added: Duration,
    pub(crate) head: SharedHead,
}

/// The head of the client's request. Its headers hold credentials, so `Debug` omits it.
#[derive(Clone, Default)]
pub(crate) struct SharedHead(pub(crate) Option<Arc<Parts>>);

impl CallRecord {
    /// The extensions of the client's request, such as the host's own request id.
    pub fn extensions(&self) -> &Extensions {
        self.head.extensions()
    }
}

impl RequestRecord {
    /// The extensions of the client's request, such as the host's own request id.
    pub fn extensions(&self) -> &Extensions {
        self.head.extensions()
    }
}

impl SharedHead {
    fn extensions(&self) -> &Extensions {
        static EMPTY: LazyLock<Extensions> = LazyLock::new(Extensions::new);
        self.0.as_ref().map_or(&EMPTY, |head| &head.extensions)
    }
}

impl fmt::Debug for SharedHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// How a request ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The client received a complete, checked reply.
    Completed,
    /// The request or its reply passed through uninspected.
    NotInspected,
    /// The layer ended it with an error: the status, and a [`crate::Refusal::code`].
    Refused(u16, &'static str),
    /// The upstream failed, or answered with an error.
    UpstreamError,
    /// The client disconnected before the reply was complete.
    #[default]
    Disconnected,
}

/// How tools were offered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Style {
    /// All granted tools were sent.
    #[default]
    Eager,
    /// The provider searches.
    Hosted,
    /// The gateway searches, and the provider loads what it finds.
    Native,
    /// The gateway searches, and adds what it finds to `tools`.
    Declare,
    /// The gateway searches, and puts the schemas in the result.
    Inline,
    /// `Declare` while that is cheap, then `Inline`.
    Mixed,
    /// The model writes a script.
    Code,
}

/// Why tools were not deferred.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bypass {
    /// The client has a search or a code mode of its own.
    ClientDefers,
    /// The request allows no hidden round.
    SingleRound,
    /// The client signed the body.
    Signed,
    /// The model binds its reasoning to `tools`, and only `declare` was available.
    BoundReasoning,
}

/// The client's tools, counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCounts {
    /// Sent in full from the start.
    pub sent: usize,
    /// Kept out of the prompt until they are loaded.
    pub deferred: usize,
    /// Removed by the policy.
    pub denied: usize,
    /// Bytes of the deferred definitions.
    pub deferred_bytes: usize,
    /// Bytes of the definitions that the layer added.
    pub added_bytes: usize,
}

/// One upstream request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Round {
    /// Bytes of its body.
    pub request_bytes: usize,
    /// The upstream's status, or 0 if there was none.
    pub status: u16,
    /// What the provider had reported by the time the round ended or was cut.
    pub usage: Usage,
    /// The round succeeded but the provider reported no usage, so `usage` is all zeros.
    pub usage_unknown: bool,
}

/// Tokens, counted the same way on every API.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// All input, cached or not.
    pub input: u64,
    /// The part of `input` that was read from the cache.
    pub cache_read: u64,
    /// The part of `input` that was written to the cache.
    pub cache_write: u64,
    /// All output, reasoning included.
    pub output: u64,
    /// The part of `output` that was reasoning.
    pub reasoning: u64,
}
