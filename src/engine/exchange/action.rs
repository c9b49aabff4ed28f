//! The messages between an exchange and the driver that does its I/O.

use http::StatusCode;

use crate::audit::CallRecord;
use crate::engine::calls::CallDecision;
use crate::engine::code_mode::ScriptJob;
use crate::engine::journal::JournalWrite;
use crate::engine::reply::ClientOutput;
use crate::engine::upstream_request::UpstreamRequest;

/// What the driver must do next. It completes each action before it polls for another.
pub(crate) enum Action {
    /// Send this request, then call `handle_upstream_head` or `handle_transport_error`.
    Send(UpstreamRequest),
    /// Read the upstream's body, then call `handle_chunk`, `handle_eof` or
    /// `handle_transport_error`.
    Read,
    /// Ask the host's authorizer about these calls in order, then call `handle_approval`.
    Authorize(Vec<CallDecision>),
    /// Run this job, then call `handle_script_result`.
    RunScript(Box<ScriptJob>),
    /// Call `run_expensive_step` on a thread that may block.
    Offload,
    WriteJournal(JournalWrite),
    /// Give this record to the observer.
    Audit(CallRecord),
    /// Give this to the client.
    Output(ClientOutput),
    Finish,
}

/// Where a step of the engine runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Thread {
    AsyncWorker,
    Blocking,
}

/// The properties of an upstream response that the exchange depends on.
pub(crate) struct UpstreamHead<'a> {
    pub(crate) status: StatusCode,
    pub(crate) content_type: &'a str,
    pub(crate) is_compressed: bool,
}

/// The authorizer's denial of one of the calls in an [`Action::Authorize`].
pub(crate) struct ApprovalDenial {
    pub(crate) call_index: usize,
    /// The authorizer's message for the model.
    pub(crate) message: String,
}
