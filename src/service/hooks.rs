//! The asynchronous hooks through which a host takes part in access decisions.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;

use http::request::Parts;
use tower::BoxError;

use crate::access::{Account, Grants};

/// A host's own source of grants, asked once for each request that could carry tools.
///
/// The policy's server permissions and tool rules still apply. An error, or no answer within
/// [`Limits::grants_timeout`](crate::settings::Limits::grants_timeout), refuses the request with
/// status 503. To choose the status, return a [`Refusal`](crate::Refusal) as the error.
///
/// A closure that takes the request's head and returns a future is a source:
///
/// ```
/// use http::{StatusCode, request::Parts};
/// use tower_toolgate::{Grants, Policy, Refusal, ToolGateLayer};
///
/// let layer = ToolGateLayer::new(Policy::allow_all()).with_grants(|head: &Parts| {
///     let has_tenant = head.headers.contains_key("x-tenant");
///     async move {
///         if !has_tenant {
///             return Err(Refusal::from_host(StatusCode::UNAUTHORIZED, "send `x-tenant`").into());
///         }
///         Ok(Grants::allow(["Read", "*_get_*"]).into())
///     }
/// });
/// ```
pub trait GrantSource: Send + Sync + 'static {
    /// Looks up the grants of the request with this head.
    fn grants<'a>(&'a self, request: &'a Parts) -> GrantsFuture<'a>;
}

/// What a [`GrantSource`] returns. An error other than a [`Refusal`](crate::Refusal) is logged,
/// and not shown to the client.
pub type GrantsFuture<'a> =
    Pin<Box<dyn Future<Output = Result<Arc<Grants>, BoxError>> + Send + 'a>>;

impl<F, Fut> GrantSource for F
where
    F: Fn(&Parts) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Arc<Grants>, BoxError>> + Send + 'static,
{
    fn grants<'a>(&'a self, request: &'a Parts) -> GrantsFuture<'a> {
        Box::pin(self(request))
    }
}

/// Approves or denies each call that the policy allows, before the client receives it.
///
/// It can only deny: a call that the policy denies never reaches it. It is also asked about calls
/// inside `ToolCall` and scripts, and learns nothing of which tools were deferred or loaded. It may
/// take minutes, during which a stream gets keep-alives. An error, or no answer within
/// [`Limits::authorizer_timeout`](crate::settings::Limits::authorizer_timeout), denies the call.
///
/// A layer with an authorizer refuses what it cannot inspect, as under a restrictive policy. A dry
/// run does not ask it.
///
/// A closure that takes a [`PendingCall`] and returns a future is an authorizer:
///
/// ```
/// use tower_toolgate::{Approval, PendingCall, Policy, ToolGateLayer};
///
/// let layer = ToolGateLayer::new(Policy::allow_all()).with_authorizer(async |call: PendingCall| {
///     if call.tool().ends_with("deploy") && call.arguments().contains("production") {
///         return Ok(Approval::Deny("Production is frozen until Monday.".into()));
///     }
///     Ok(Approval::Allow)
/// });
/// ```
pub trait Authorizer: Send + Sync + 'static {
    /// Decides whether the client receives `call`.
    fn authorize(&self, call: PendingCall) -> ApprovalFuture<'_>;
}

/// What an [`Authorizer`] returns. An error is logged, and not shown to the model or the client.
pub type ApprovalFuture<'a> = Pin<Box<dyn Future<Output = Result<Approval, BoxError>> + Send + 'a>>;

impl<F, Fut> Authorizer for F
where
    F: Fn(PendingCall) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Approval, BoxError>> + Send + 'static,
{
    fn authorize(&self, call: PendingCall) -> ApprovalFuture<'_> {
        Box::pin(self(call))
    }
}

/// An [`Authorizer`]'s decision.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Approval {
    /// The client receives the call.
    Allow,
    /// The call is withheld, and the model receives this message as its result.
    Deny(String),
}

/// A call that the policy allows and that is waiting for the [`Authorizer`].
#[derive(Clone)]
pub struct PendingCall {
    pub(super) head: Arc<Parts>,
    pub(super) tool: String,
    pub(super) arguments: String,
}

impl PendingCall {
    /// The head of the client's request, with its headers and extensions.
    pub fn head(&self) -> &Parts {
        &self.head
    }

    /// The caller's account, if the request has one.
    pub fn account(&self) -> Option<&Account> {
        self.head.extensions.get()
    }

    /// The tool, as the policy names it.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// The arguments as the model wrote them, which is JSON unless the model made a mistake. The
    /// input of a free-form tool is one JSON string.
    pub fn arguments(&self) -> &str {
        &self.arguments
    }
}

impl fmt::Debug for PendingCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The head holds credentials, and the arguments hold conversation text.
        f.debug_struct("PendingCall").field("tool", &self.tool).finish_non_exhaustive()
    }
}
