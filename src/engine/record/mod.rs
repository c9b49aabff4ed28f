//! What the journal holds for a turn, and how that is stored.
//!
//! [`entry`] and [`settings`] are the working types, which can change freely. The stored types are
//! in one module for each format version, and never change.

mod entry;
mod format_v1;
mod format_v2;
mod settings;

pub(crate) use entry::{
    CallSlot, ClientResult, Continuation, JournalEntry, LoadMethod, PendingTurn, ResultSource,
    RetryOverrides, Round, ScriptCall, SyntheticResult, TurnOrigin,
};
pub(crate) use settings::{ConversationSettings, DeferralSettings};
