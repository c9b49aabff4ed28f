//! The errors that the gateway returns before a request reaches the layer.

use http::StatusCode;

#[derive(Clone, Copy)]
pub(super) struct GatewayRefusal {
    pub(super) status: StatusCode,
    /// The refusal code in the metrics and the audit log.
    pub(super) code: &'static str,
    /// The cause and the fix, for the client.
    pub(super) message: &'static str,
}

impl GatewayRefusal {
    /// The same for every invalid key and token, so that it reveals nothing about which check failed.
    pub(super) const UNAUTHENTICATED: Self = Self {
        status: StatusCode::UNAUTHORIZED,
        code: "unknown_account",
        message: "the gateway does not accept this credential; \
                  send a gateway key or a valid token as the API key",
    };
    pub(super) const INVALID_IDENTITY: Self = Self {
        status: StatusCode::UNAUTHORIZED,
        code: "invalid_identity",
        message: "this key's requests must name the caller; \
                  send its `account_header` exactly once, and both identity headers as UTF-8",
    };
    pub(super) const JWKS_UNAVAILABLE: Self = Self {
        status: StatusCode::SERVICE_UNAVAILABLE,
        code: "jwks_unavailable",
        message: "the gateway cannot fetch the token issuer's keys; try again",
    };
    pub(super) const NO_UPSTREAM: Self = Self {
        status: StatusCode::NOT_FOUND,
        code: "no_upstream",
        message: "no upstream serves this path; end the client's base URL with an upstream's prefix",
    };
    pub(super) const INVALID_PATH: Self = Self {
        status: StatusCode::BAD_REQUEST,
        code: "invalid_path",
        message: "the path could escape the upstream's base path; send it without `..`",
    };
    pub(super) const INVALID_METHOD: Self = Self {
        status: StatusCode::METHOD_NOT_ALLOWED,
        code: "invalid_method",
        message: "the gateway forwards neither CONNECT nor TRACE",
    };
    pub(super) const FOREIGN_ORIGIN: Self = Self {
        status: StatusCode::FORBIDDEN,
        code: "foreign_origin",
        message: "without [accounts], the gateway's provider credentials serve only requests \
                  whose `Host` and `Origin` are localhost",
    };
    pub(super) const CLIENT_SIGNATURE: Self = Self {
        status: StatusCode::FORBIDDEN,
        code: "client_signature",
        message: "the request's AWS signature covers `Host` and the path, which the gateway \
                  changes; have the operator set `aws_region` on the upstream so that the gateway \
                  signs, or use a Bedrock API key",
    };
}
