//! The searches made during one client request, for loop detection and work limits.

use std::collections::HashSet;

use crate::digest::{Digest, hash_parts};

/// Number of rounds without a new tool after which all tools are loaded.
const MAX_STALLED_ROUNDS: usize = 3;
/// Limit on the operations in one round whose cost is proportional to the catalog size.
const MAX_SCANS_PER_ROUND: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct SearchHistory {
    /// Digests of the queries so far, ignoring case and whitespace.
    query_digests: HashSet<Digest>,
    /// Catalog indexes of the tools whose definitions a result has already delivered.
    delivered_tools: HashSet<usize>,
    /// Number of finished rounds in which every search loaded nothing.
    stalled_round_count: usize,
    finished_round_count: usize,
    round: RoundState,
}

/// Whether all queries of a search were run before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repetition {
    New,
    Repeated,
}

#[derive(Debug, Default)]
struct RoundState {
    has_searched: bool,
    has_loaded: bool,
    scan_count: usize,
}

impl SearchHistory {
    pub(crate) fn finish_round(&mut self) {
        let round = std::mem::take(&mut self.round);
        self.stalled_round_count += usize::from(round.has_searched && !round.has_loaded);
        self.finished_round_count += 1;
    }

    pub(super) fn record_queries(&mut self, queries: &[String]) -> Repetition {
        let known_count = self.query_digests.len();
        let digests =
            queries.iter().map(|query| hash_parts(query.to_lowercase().split_whitespace()));
        self.query_digests.extend(digests);
        if self.query_digests.len() == known_count { Repetition::Repeated } else { Repetition::New }
    }

    pub(super) fn record_search(&mut self) {
        self.round.has_searched = true;
    }

    pub(super) fn record_load(&mut self, index: usize) {
        self.round.has_loaded = true;
        self.delivered_tools.insert(index);
    }

    /// Records that the definition of an already loaded tool is repeated. Returns `false` if this
    /// request has already delivered it, so that repeated calls cannot multiply the request size.
    pub(super) fn try_redeliver(&mut self, index: usize) -> bool {
        self.delivered_tools.insert(index)
    }

    /// Returns `false` if this round has used all of its catalog scans.
    pub(super) fn try_scan(&mut self) -> bool {
        self.round.scan_count += 1;
        self.round.scan_count <= MAX_SCANS_PER_ROUND
    }

    /// Returns whether the current round has loaded nothing, and either too many rounds have
    /// stalled or only one round with tools remains.
    pub(super) fn is_looping(&self, max_hidden_rounds: usize) -> bool {
        // Tool use is disabled in the round after the last hidden one.
        let is_next_round_last = self.finished_round_count + 2 == max_hidden_rounds;
        !self.round.has_loaded
            && (self.stalled_round_count + 1 >= MAX_STALLED_ROUNDS || is_next_round_last)
    }
}
