//! Adapters for request and response bodies.

mod cooperative;
mod idle_timeout;

pub(super) use cooperative::CooperativeBody;
pub(super) use idle_timeout::{IdleTimeout, IdleTimeoutBody};
