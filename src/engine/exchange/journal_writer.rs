//! Builds the journal records of the reply that the client is about to receive.

use bytes::Bytes;

use super::turn::Turn;
use crate::digest::{Digest, hash_parts};
use crate::engine::context::RequestContext;
use crate::engine::history::start_pending_turn;
use crate::engine::journal::{JournalKeys, JournalState, JournalWrite, compute_arguments_digest};
use crate::engine::ownership::build_owner_record;
use crate::engine::record::{
    Continuation, JournalEntry, ResultSource, RetryOverrides, Round, TurnOrigin,
};
use crate::engine::reply::{Boundary, ReplyEncoder};
use crate::engine::request::history_entry::HistoryEntry;
use crate::engine::upstream_request::UpstreamRequestBuilder;
use crate::json::{self, Result};
use crate::protocol::types::{Part, PartKind};

/// A read-only view of the exchange at the moment of a write.
pub(super) struct JournalWriter<'a> {
    pub(super) context: &'a RequestContext,
    pub(super) keys: &'a JournalKeys,
    pub(super) journal: &'a JournalState,
    pub(super) builder: &'a UpstreamRequestBuilder,
    pub(super) overrides: RetryOverrides,
    pub(super) turn: &'a Turn,
    pub(super) encoder: &'a ReplyEncoder,
}

impl JournalWriter<'_> {
    /// The records for the reply up to `boundary`.
    pub(super) fn build_write(&self, boundary: Boundary) -> Result<JournalWrite> {
        let mut write = JournalWrite::default();
        if self.context.records_ownership() {
            let protocol = self.context.request.protocol;
            let item_ids =
                self.encoder.iter_visible_parts().filter_map(|part| protocol.get_item_id(part));
            for id in item_ids.chain([self.get_response_id().to_owned()]) {
                push_owner_record(&mut write, self.context, &id);
            }
        }
        if self.context.is_dry_run() || !self.context.allows_hidden_rounds() {
            return Ok(write);
        }
        let plan = &self.builder.resolver.plan;
        let settings = (!plan.catalog.is_empty()).then_some(&plan.encoded_settings);
        let stored_settings = self.journal.get_encoded_settings();
        // Under the first turn, later requests find the settings even if this turn is edited.
        if let (None, Some(settings), Some(key)) =
            (stored_settings, settings, self.keys.get_adoption_key())
        {
            let entry = JournalEntry {
                encoded_settings: Some(settings.clone()),
                style: plan.style,
                ..JournalEntry::default()
            };
            write.push(key, entry.encode());
        }
        let new_settings = settings.filter(|settings| stored_settings != Some(*settings));
        self.push_turn_records(&mut write, new_settings, boundary)?;

        let settings = settings.or(stored_settings);
        let is_stored = boundary == Boundary::EndOfRound && self.context.request.options.is_stored;
        if is_stored && (settings.is_some() || self.turn.is_modified) {
            let entry = JournalEntry {
                encoded_settings: settings.cloned(),
                continuation: Some(self.build_continuation()),
                ..self.build_empty_entry()
            };
            write.push(self.keys.get_id_key(self.get_response_id()), entry.encode());
        }
        Ok(write)
    }

    /// Adds the entry of the turn under each key by which the next request can look for it.
    fn push_turn_records(
        &self,
        write: &mut JournalWrite,
        new_settings: Option<&Bytes>,
        boundary: Boundary,
    ) -> Result<()> {
        let request = &self.context.request;
        let visible_parts: Vec<_> = self.encoder.iter_visible_parts().collect();
        let showed_reasoning = visible_parts.iter().any(|part| part.kind == PartKind::Reasoning);
        let mut entry = self.build_turn_entry(new_settings);
        // Where reasoning is bound to the prefix, a turn without an entry must imply a journal miss.
        let needs_sentinel = showed_reasoning && self.builder.capabilities.binds_reasoning;
        let has_new_overrides = self.overrides != self.journal.get_overrides();
        if entry == self.build_empty_entry() && !has_new_overrides && !needs_sentinel {
            return Ok(());
        }
        let items = request.protocol.serialize_turn(&visible_parts, None)?;
        let Some(client_turn) = HistoryEntry::from_turn(request.protocol, &items)? else {
            return Ok(());
        };
        let Some(keys) = self.keys.derive_reply_keys(&client_turn) else {
            return Ok(());
        };
        entry.showed_reasoning = showed_reasoning;
        let replaces_turn = !entry.rounds.is_empty() || !entry.script_calls.is_empty();
        if replaces_turn {
            entry.origin = Some(TurnOrigin {
                arguments_digest: compute_arguments_digest(request.protocol, &items)?,
                model: request.options.model.clone(),
                rounds_digest: compute_rounds_digest(&entry.rounds),
            });
        }
        let record = entry.encode();
        if boundary == Boundary::MidRound {
            write.push(keys.partial, record);
            return Ok(());
        }

        if request.options.is_stored {
            for id in self.collect_last_item_ids(&visible_parts) {
                write.push(self.keys.get_id_key(&id), record.clone());
            }
        }
        let mut turn_keys = vec![keys.primary];
        // Where call ids are optional, clients drop or invent them, which changes the primary key.
        if request.spec.has_optional_call_ids && keys.chain != keys.primary {
            turn_keys.push(keys.chain);
        }
        for key in turn_keys {
            let is_unique = key == keys.primary && client_turn.unique_digest.is_some();
            if replaces_turn && !is_unique {
                write.push_shared(key, record.clone());
            } else {
                write.push(key, record.clone());
            }
        }
        Ok(())
    }

    /// The id that the client receives: that of the first round in a stream, or else the last.
    fn get_response_id(&self) -> &str {
        self.encoder.stream_id().unwrap_or(&self.turn.response.id)
    }

    fn build_empty_entry(&self) -> JournalEntry {
        JournalEntry {
            overrides: self.overrides,
            style: self.builder.resolver.plan.style,
            ..JournalEntry::default()
        }
    }

    fn build_turn_entry(&self, new_settings: Option<&Bytes>) -> JournalEntry {
        let turn = self.turn;
        let mut rounds = Vec::new();
        if turn.is_modified && !turn.is_synthetic {
            rounds.extend_from_slice(&turn.hidden_rounds);
            rounds.push(turn.current_round.clone());
        }
        JournalEntry {
            encoded_settings: new_settings.cloned(),
            forced_tools: self.builder.forced_tools.clone(),
            rounds,
            script_calls: turn.script_calls.clone(),
            script_result: turn.script_result.clone(),
            ..self.build_empty_entry()
        }
    }

    /// The id of the last of `parts` of each kind. A client refers to stored items by their kind,
    /// and a turn is looked up by its last reference.
    fn collect_last_item_ids(&self, parts: &[&Part]) -> Vec<String> {
        let kinds =
            [PartKind::Reasoning, PartKind::Content, PartKind::HostedSearch, PartKind::Call];
        let last_parts =
            kinds.into_iter().filter_map(|kind| parts.iter().rfind(|part| part.kind == kind));
        last_parts.filter_map(|part| self.context.request.protocol.get_item_id(part)).collect()
    }

    /// The state for a request that continues this response by its id.
    fn build_continuation(&self) -> Continuation {
        let turn = self.turn;
        let history = &self.builder.history;
        let loads = history.loaded.to_named_loads(&self.builder.resolver.plan);
        if !turn.is_synthetic {
            let spec = &self.context.request.spec;
            let pending_turn = start_pending_turn(&turn.current_round, &turn.script_calls, spec);
            return Continuation { response_id: turn.response.id.clone(), loads, pending_turn };
        }
        // The provider has not seen this reply, so it continues from the same response as before.
        let previous =
            self.journal.previous_response.as_ref().and_then(|entry| entry.continuation.as_ref());
        let mut pending_turn = history.pending_turn().cloned();
        if let Some(pending_turn) = &mut pending_turn {
            pending_turn.script_batches.push(turn.script_calls.clone());
        }
        let response_id = previous.map_or_default(|continuation| continuation.response_id.clone());
        Continuation { response_id, loads, pending_turn }
    }
}

/// Adds the record that the caller owns the stored object `id`.
pub(super) fn push_owner_record(write: &mut JournalWrite, context: &RequestContext, id: &str) {
    let (key, record) = build_owner_record(&context.caller.principal, id);
    write.push(key, record);
}

/// See [`TurnOrigin::rounds_digest`].
fn compute_rounds_digest(rounds: &[Round]) -> Digest {
    let mut canonical = Vec::new();
    for slot in rounds.iter().flat_map(|round| &round.slots) {
        let result_text = match &slot.source {
            ResultSource::Gateway(result) => result.text.as_str(),
            ResultSource::Client(_) | ResultSource::Script(_) => "",
        };
        canonical.extend(hash_parts([&slot.call.name, result_text]));
        json::write_canonical(&slot.call.arguments, &[], &mut canonical);
    }
    hash_parts([canonical])
}
