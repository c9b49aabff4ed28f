//! The keys under which a request's assistant turns are stored.
//!
//! A turn has up to three keys, which are tried in this order:
//!
//! 1. The *primary key*. If the turn has a random call id, this covers the caller and the turn
//!    alone, so it survives a change of the system prompt. Otherwise it also covers the user that
//!    the request names, and the history since the last turn with a random call id.
//! 2. The *chain key*, which covers the caller, the system prompt and the whole history. Version 1
//!    records are stored under it, and so are turns whose call ids the client can drop.
//! 3. The *partial key*, for a reply that released calls and was cut before its end.

use std::ops::Range;

use smallvec::SmallVec;

use crate::digest::{Digest, chain_digest, hash_parts};
use crate::engine::request::ParsedRequest;
use crate::engine::request::history_entry::HistoryEntry;
use crate::store::Key;

/// The keys to look up for a request, and the state from which its reply's keys are derived.
#[derive(Debug, Default)]
pub(crate) struct JournalKeys {
    keys: Vec<Key>,
    /// The range of `keys` for the response that the request continues.
    pub(super) previous_response: Range<usize>,
    /// The range of `keys` for each assistant turn.
    pub(super) turns: Vec<Range<usize>>,
    /// The range of `keys` for the settings of a conversation that began without the gateway.
    pub(super) adoption: Range<usize>,
    chain: KeyChain,
}

/// The digests of a history up to some entry.
#[derive(Debug, Clone, Default)]
struct KeyChain {
    principal: Digest,
    /// The digest of the principal and the API.
    scope: Digest,
    /// The digest of the user that the request names, if it names one.
    user_salt: Digest,
    /// The digest of the scope, the system prompt and every entry so far.
    full_history: Digest,
    /// The primary key of the last turn with a random call id, then the digest of each later entry.
    anchored_history: SmallVec<Digest, 4>,
}

impl JournalKeys {
    pub(in crate::engine) fn new(request: &ParsedRequest, principal: &Digest) -> Self {
        // Where call ids are optional, entries are also stored under the chain key, which has no salt.
        let user_salt = if request.spec.has_optional_call_ids {
            Digest::default()
        } else {
            hash_parts([&request.options.user_hint])
        };
        let chain = KeyChain {
            principal: *principal,
            scope: chain_digest(principal, &[request.spec.journal_tag; 32]),
            user_salt,
            full_history: request.root_digest,
            anchored_history: SmallVec::new(),
        };
        let mut this = Self { chain, ..Self::default() };
        if let Some(id) = &request.options.previous_response_id {
            this.previous_response = this.push_keys(&[this.get_id_key(id)]);
        }
        for (_, entry) in request.history.iter_items() {
            let Some(primary_key) = this.chain.push_entry(entry) else {
                continue;
            };
            if this.turns.is_empty() {
                let unsalted = chain_digest(&this.chain.full_history, &Digest::default());
                let salted = combine_digests(&unsalted, &this.chain.user_salt);
                this.adoption = this.push_keys(&[Key(salted), Key(unsalted)]);
            }
            let mut candidates: SmallVec<Key, 3> = match &entry.item_reference {
                Some(id) => SmallVec::from([this.get_id_key(id)]),
                None => SmallVec::from([primary_key, this.chain.chain_key()]),
            };
            if !entry.calls.is_empty() {
                candidates.push(this.chain.partial_key());
            }
            let range = this.push_keys(&candidates);
            this.turns.push(range);
        }
        this
    }

    /// The keys for [`Store::get`](crate::store::Store::get).
    pub(crate) fn as_slice(&self) -> &[Key] {
        &self.keys
    }

    /// The key of the entry for a response or an item that the provider stores under `id`.
    pub(in crate::engine) fn get_id_key(&self, id: &str) -> Key {
        derive_id_key(&self.chain.principal, id)
    }

    /// The key for the settings of a conversation whose first turn has no entry.
    pub(in crate::engine) fn get_adoption_key(&self) -> Option<Key> {
        self.keys.get(self.adoption.clone())?.first().copied()
    }

    /// The keys that the next request will derive for the reply `turn`.
    pub(in crate::engine) fn derive_reply_keys(&self, turn: &HistoryEntry) -> Option<ReplyKeys> {
        let mut chain = self.chain.clone();
        let primary = chain.push_entry(turn)?;
        Some(ReplyKeys { primary, chain: chain.chain_key(), partial: chain.partial_key() })
    }

    /// Appends `candidates` without consecutive duplicates, and returns their range.
    fn push_keys(&mut self, candidates: &[Key]) -> Range<usize> {
        let start = self.keys.len();
        self.keys.extend(candidates.chunk_by(Key::eq).filter_map(<[Key]>::first));
        start..self.keys.len()
    }
}

/// See [`JournalKeys::get_id_key`].
pub(in crate::engine) fn derive_id_key(principal: &Digest, id: &str) -> Key {
    Key(hash_parts([principal, id.as_bytes()]))
}

/// The three keys of one turn.
pub(in crate::engine) struct ReplyKeys {
    pub(in crate::engine) primary: Key,
    pub(in crate::engine) chain: Key,
    pub(in crate::engine) partial: Key,
}

impl KeyChain {
    /// Advances past `entry`, and returns its primary key if it is an assistant turn.
    fn push_entry(&mut self, entry: &HistoryEntry) -> Option<Key> {
        self.full_history = entry.chain_after(&self.full_history);
        if let Some(unique_digest) = &entry.unique_digest {
            let key = combine_digests(&self.scope, &combine_digests(unique_digest, &entry.digest));
            self.anchored_history = SmallVec::from([key]);
            return Some(Key(key));
        }
        let is_anchored = !self.anchored_history.is_empty();
        if is_anchored {
            self.anchored_history.push(entry.digest);
        }
        if !entry.is_from_model {
            return None;
        }
        let mut history_digest = self.full_history;
        if is_anchored {
            history_digest = hash_parts([self.anchored_history.as_flattened()]);
            self.anchored_history = SmallVec::from([history_digest]);
        }
        Some(Key(combine_digests(&history_digest, &self.user_salt)))
    }

    fn chain_key(&self) -> Key {
        Key(self.full_history)
    }

    /// Differs from the chain key because the complete reply can have the same digest.
    fn partial_key(&self) -> Key {
        let mut key = self.full_history;
        key.reverse();
        Key(key)
    }
}

/// Combines two independent hashes with XOR. A request has a key for each of its turns, and
/// choosing the result would still take a preimage of BLAKE3.
fn combine_digests(left: &Digest, right: &Digest) -> Digest {
    let mut combined = *left;
    for (byte, other) in combined.iter_mut().zip(right) {
        *byte ^= other;
    }
    combined
}
