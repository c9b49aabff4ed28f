//! One client request, over all of its upstream rounds.
//!
//! [`Exchange`] is a state machine that only sequences its parts. Each part owns its state:
//!
//! | Part | Job |
//! |---|---|
//! | [`upstream_session`] | Builds the request of each round, and handles its failure |
//! | [`reply_mode`] | Sets up the decoder and the encoder for a response |
//! | `ReplyDecoder` | Turns the upstream's bytes into parts |
//! | [`round_resolver`] | Releases or answers each call |
//! | [`script_scheduler`] | Runs the round's scripts |
//! | `ReplyEncoder` | Writes the client's reply |
//! | [`journal_writer`] | Builds the journal records |
//! | [`retry`] | Decides whether an upstream error is retried |
//! | [`audit`] | Collects the audit records |

mod action;
mod audit;
mod journal_writer;
mod machine;
mod reply_mode;
mod retry;
mod round_resolver;
mod script_scheduler;
mod turn;
mod upstream_session;

pub(crate) use action::{Action, ApprovalDenial, Thread, UpstreamHead};
pub(crate) use audit::{AuditDetail, AuditRecorder};
pub(crate) use machine::Exchange;
