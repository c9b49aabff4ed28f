//! The tower layer and service. They perform all I/O, and the engine makes every decision.

mod driver;
mod guard;
mod handler;
mod headers;
mod hooks;
mod identity;
mod journal_io;
mod keep_alive;
mod layer;
mod ownership;
mod planning;
mod request_body;
mod runtime;
mod state;
mod tasks;
mod tool_gate;
mod upstream;

pub use headers::error_response;
pub use hooks::{Approval, ApprovalFuture, Authorizer, GrantSource, GrantsFuture, PendingCall};
pub use layer::{Handle, ToolGateLayer};
pub use tool_gate::{ResponseFuture, ToolGate};
