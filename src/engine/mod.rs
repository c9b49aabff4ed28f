//! The engine makes every decision. It is synchronous, and does no network or disk I/O.
//!
//! The modules, in the order of a request. Each imports only from those above it, and from
//! [`cache`] and [`record`], the types that the journal stores.
//!
//! | Module | Job |
//! |---|---|
//! | [`admission`] | Decides from the request head whether to inspect, pass or refuse |
//! | [`request`] | Parses the body into parameters, tools and history |
//! | [`plan`] | Authorizes each definition, and chooses which tools are deferred and how |
//! | [`tools`] | Resolves a name to a declaration, and tracks which tools are loaded |
//! | [`journal`] | Derives keys from the history, and decodes the entries found under them |
//! | [`ownership`] | Checks that the stored objects that a request names belong to its caller |
//! | [`context`] | The inputs of one request, which never change |
//! | [`history`] | Puts the hidden rounds from the journal back into the history |
//! | [`upstream_request`] | Builds each request to the provider |
//! | [`reply`] | Decodes the provider's reply, buffers its calls, and encodes the client's reply |
//! | [`calls`] | Decides what happens to one call |
//! | [`code_mode`] | Runs `ToolScript`, and authorizes the calls that a script makes |
//! | [`exchange`] | The state machine that runs all of the above, round after round |

mod admission;
mod backend;
mod cache;
mod calls;
mod code_mode;
mod context;
mod exchange;
mod history;
mod journal;
mod ownership;
mod plan;
mod record;
mod reply;
mod request;
mod rewrite;
mod tools;
mod upstream_request;

pub(crate) use admission::{
    Admission, RequestHead, StorageAccess, admit_request, admit_storage_access, check_request_size,
};
pub(crate) use calls::CallDecision;
pub use calls::tool_search::parse_selection;
pub(crate) use code_mode::{ScriptJob, ScriptResult, ScriptRunner};
pub(crate) use context::{Caller, Engine, RequestContext};
pub(crate) use exchange::{
    Action, ApprovalDenial, AuditDetail, AuditRecorder, Exchange, Thread, UpstreamHead,
};
pub(crate) use journal::JournalWrite;
pub use ownership::ProviderKey;
pub(crate) use ownership::{OwnershipCheck, build_owner_record};
pub(crate) use plan::catalog::merge_server_identity;
pub(crate) use plan::planner::ResolvedSettings;
pub(crate) use reply::{ClientOutput, ReplyHead};
pub(crate) use request::ParseBudget;
pub(crate) use rewrite::list_tool_fates;
pub use rewrite::{Fate, Rewrite, ToolFate};
pub(crate) use upstream_request::UpstreamRequest;
