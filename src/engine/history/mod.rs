//! Builds the history that the provider must see: the client's history, with the provider's
//! version of each turn from the journal.

mod builder;
mod context;
mod item_list;
mod pending_turn;
mod round;

pub(super) use builder::HistoryBuilder;
pub(super) use context::HistoryContext;
pub(super) use pending_turn::{match_results, start_pending_turn};
