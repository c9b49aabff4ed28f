//! Finds the journal entries of a request's turns, and prepares the entry of a new turn.
//!
//! An entry replaces only the turn that it was written for. Its key covers the caller and that
//! turn ([`keys`]), and what the key leaves out is compared when the entry is read ([`reader`]).

mod keys;
mod reader;
mod write;

pub(crate) use keys::JournalKeys;
pub(super) use keys::derive_id_key;
pub(super) use reader::{
    CachedEntry, EntryCache, JournalState, SerializedRounds, TurnRecord, compute_arguments_digest,
};
pub(crate) use write::JournalWrite;
