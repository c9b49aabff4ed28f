//! The errors that the layer answers with.

use std::fmt::Display;

use http::StatusCode;

use crate::access::UnknownAccount;
use crate::escape::quote_escaped;
use crate::json::MalformedJson;

const UNREADABLE_BODY_PREFIX: &str = "the request body cannot be read: ";

/// Why the layer ended a request itself. `Display` gives the cause and the fix.
///
/// A response that the layer makes from a refusal has that refusal as an extension, so an outer
/// layer can tell it from an upstream error with the same status.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    status: StatusCode,
    code: ErrorCode,
    message: String,
}

/// Defines [`ErrorCode`] from one row per code: its variant, its text and its usual status.
macro_rules! error_codes {
    ($($(#[$doc:meta])+ $variant:ident = $text:literal, $status:ident;)+) => {
        /// The kind of a [`Refusal`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $($(#[$doc])+ $variant,)+
        }

        impl ErrorCode {
            /// The code as it appears in error bodies, metrics and the audit log.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            fn default_status(self) -> StatusCode {
                match self {
                    $(Self::$variant => StatusCode::$status,)+
                }
            }
        }
    };
}

error_codes! {
    /// The request body is not valid for its API.
    InvalidRequest = "invalid_request", BAD_REQUEST;
    /// The request body could not be received or decompressed.
    UnreadBody = "unread_body", BAD_REQUEST;
    /// Two different tools have the same name.
    DuplicateTool = "duplicate_tool", BAD_REQUEST;
    /// More tools would go upstream than the API accepts.
    TooManyTools = "too_many_tools", BAD_REQUEST;
    /// A request or a reply exceeds one of the [`Limits`](crate::settings::Limits).
    LimitExceeded = "limit_exceeded", BAD_REQUEST;
    /// The request continues a thread whose tools and history only the provider has.
    ThreadUnsupportedRequest = "thread_unsupported_request", BAD_REQUEST;
    /// The gateway has no record of the response that the request continues.
    PreviousResponseNotFound = "previous_response_not_found", BAD_REQUEST;
    /// The policy defines accounts, and the request belongs to none of them.
    UnknownAccount = "unknown_account", UNAUTHORIZED;
    /// The policy denies a tool or a call that the request cannot do without.
    ToolDenied = "tool_denied", FORBIDDEN;
    /// Enforcing the policy would invalidate the client's signature.
    SignedRequest = "signed_request", FORBIDDEN;
    /// The route can carry tools or calls that the layer cannot check.
    RouteNotInspected = "route_not_inspected", FORBIDDEN;
    /// The request names a stored object that the gateway has no record of creating for the caller.
    NotOwner = "not_owner", FORBIDDEN;
    /// Accounts share a provider key, and the route can reach what another account stored.
    SharedKey = "shared_key", FORBIDDEN;
    /// The request body exceeds `limits.request_bytes`.
    RequestTooLarge = "request_too_large", PAYLOAD_TOO_LARGE;
    /// The request body is compressed.
    UnsupportedEncoding = "unsupported_encoding", UNSUPPORTED_MEDIA_TYPE;
    /// The model made only searches or denied calls for `limits.rounds` hidden rounds.
    RoundLimit = "round_limit", UNPROCESSABLE_ENTITY;
    /// The client asked for a protocol upgrade, such as a WebSocket.
    UpgradeRefused = "upgrade_refused", UPGRADE_REQUIRED;
    /// The upstream's reply cannot be checked.
    BadReply = "bad_reply", BAD_GATEWAY;
    /// The upstream answered a later round with an error.
    UpstreamError = "upstream_error", BAD_GATEWAY;
    /// The requests in progress exceed `limits.buffered_bytes`.
    Overloaded = "overloaded", SERVICE_UNAVAILABLE;
    /// The host's [`GrantSource`](crate::GrantSource) failed or timed out.
    GrantsUnavailable = "grants_unavailable", SERVICE_UNAVAILABLE;
    /// The host refused the request.
    GatewayError = "gateway_error", INTERNAL_SERVER_ERROR;
}

impl Refusal {
    /// A refusal by the host. A [`GrantSource`](crate::GrantSource) returns one as its error to
    /// choose the client's `status` and `message`.
    pub fn from_host(status: StatusCode, message: impl Into<String>) -> Self {
        Self::new(ErrorCode::GatewayError, message).with_status(status)
    }

    /// The status that the client gets, unless a stream has already begun.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The kind of refusal as text, such as `tool_denied`.
    pub fn code(&self) -> &'static str {
        self.code.as_str()
    }

    /// The kind of refusal.
    pub fn error_code(&self) -> ErrorCode {
        self.code
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { status: code.default_status(), code, message: message.into() }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn previous_response_not_found() -> Self {
        let message = "the gateway has no record of that response; send the whole conversation \
                       without `previous_response_id`";
        Self::new(ErrorCode::PreviousResponseNotFound, message)
    }

    pub(crate) fn upgrade_refused() -> Self {
        let message =
            "this gateway cannot check or defer tools over a WebSocket; use plain HTTP requests";
        Self::new(ErrorCode::UpgradeRefused, message)
    }

    /// Work on a blocking thread did not return, because the runtime is shutting down.
    pub(crate) fn internal_failure() -> Self {
        Self::new(ErrorCode::GatewayError, "the gateway could not finish the request; try again")
    }

    pub(crate) fn bad_reply(cause: impl Display) -> Self {
        Self::new(ErrorCode::BadReply, format!("the upstream's reply cannot be used: {cause}"))
    }

    /// `quantity` exceeds `limit`, the value of the field `limit_name` of the limits.
    pub(crate) fn limit_exceeded(quantity: &str, limit: usize, limit_name: &str) -> Self {
        let message = format!(
            "{quantity} is over the gateway's limit of {limit}; \
             send less, or raise `limits.{limit_name}`"
        );
        Self::new(ErrorCode::LimitExceeded, message)
    }

    /// Adds the `key` of the request member that could not be parsed to the message.
    pub(crate) fn in_member(mut self, key: &str) -> Self {
        if let Some(cause) = self.message.strip_prefix(UNREADABLE_BODY_PREFIX) {
            self.message = format!("{UNREADABLE_BODY_PREFIX}in {}, {cause}", quote_escaped(key));
        }
        self
    }
}

impl From<UnknownAccount> for Refusal {
    fn from(error: UnknownAccount) -> Self {
        Self::new(ErrorCode::UnknownAccount, format!("{error}; send an account's key"))
    }
}

impl From<MalformedJson> for Refusal {
    fn from(MalformedJson(cause): MalformedJson) -> Self {
        Self::new(ErrorCode::InvalidRequest, format!("{UNREADABLE_BODY_PREFIX}{cause}"))
    }
}
