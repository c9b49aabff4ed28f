//! The providers that requests are forwarded to.

#[cfg(feature = "aws")]
mod aws;
mod connector;
mod forward;
mod pool;
mod provider_key;
mod target;

pub(super) use connector::Connector;
pub(super) use forward::ForwardService;
pub(super) use pool::ConnectionPool;
pub(super) use provider_key::{ClientSdk, detect_key_header};
pub(super) use target::Upstream;
