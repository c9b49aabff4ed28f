//! Selects and orders the results of a search from the scores of all documents.

use std::cmp::Ordering;

use super::words::truncate_text;
use super::{Corpus, query, score};

const MAX_QUERY_BYTES: usize = 4096;
/// The fraction of the best score that a result needs for each result ranked above it: 8% for the
/// second result, 16% for the third. Late results are rarely used, so they need more evidence.
const SCORE_RATIO_PER_RANK: f32 = 0.08;
/// The upper bound of that fraction, so that a large `limit` can still return many good matches.
const MAX_SCORE_RATIO: f32 = 0.6;

/// The scores of all documents of a corpus for one query.
pub(super) struct Ranking<'a> {
    corpus: &'a Corpus,
    query: &'a str,
    /// One score per document, as defined by [`score::score_documents`].
    pub(super) scores: Vec<f32>,
}

struct Candidate<'a> {
    name: &'a str,
    /// Whether the query contains the tool's name. Such tools rank above all others.
    is_named: bool,
    score: f32,
}

impl<'a> Ranking<'a> {
    pub(super) fn from_word_match(corpus: &'a Corpus, query: &'a str) -> Self {
        let query = truncate_text(query, MAX_QUERY_BYTES);
        let scores = score::score_documents(corpus.get_or_build_index(), query);
        Self { corpus, query, scores }
    }

    /// Returns the names of at most `limit` results, best first.
    pub(super) fn into_names(self, limit: usize) -> Vec<String> {
        let mut candidates = self.collect_candidates();
        retain_exact_matches(&mut candidates, self.query.trim());
        let best_score = candidates.iter().map(|candidate| candidate.score).fold(0.0, f32::max);
        if limit < candidates.len() {
            candidates.select_nth_unstable_by(limit, Candidate::compare_rank);
            candidates.truncate(limit);
        }
        candidates.sort_unstable_by(Candidate::compare_rank);

        let relevant_candidates = candidates.iter().enumerate().take_while(|&(rank, candidate)| {
            let min_ratio = (SCORE_RATIO_PER_RANK * rank as f32).min(MAX_SCORE_RATIO);
            candidate.is_named || candidate.score >= best_score * min_ratio
        });
        relevant_candidates.map(|(_, candidate)| candidate.name.to_owned()).collect()
    }

    fn collect_candidates(&self) -> Vec<Candidate<'a>> {
        let named_indexes =
            query::find_named_documents(self.corpus.get_or_build_index(), self.query);
        let mut candidates = Vec::new();
        for ((index, &score), document) in (0..).zip(&self.scores).zip(self.corpus.documents()) {
            let is_named = named_indexes.binary_search(&index).is_ok();
            if score > 0.0 || is_named && score == 0.0 {
                candidates.push(Candidate { name: document.name(), is_named, score });
            }
        }
        candidates
    }
}

/// If all of `query` is a tool's full name, or an identifier that names tools without their prefix,
/// removes the other candidates.
fn retain_exact_matches(candidates: &mut Vec<Candidate<'_>>, query: &str) {
    let is_full_name = |candidate: &Candidate<'_>| candidate.is_named && candidate.name == query;
    let is_named = |candidate: &Candidate<'_>| candidate.is_named;
    if candidates.iter().any(is_full_name) {
        candidates.retain(is_full_name);
    } else if candidates.iter().any(is_named) && query::is_single_identifier(query) {
        candidates.retain(is_named);
    }
}

impl Candidate<'_> {
    /// Orders the better candidate first, and candidates with equal scores by name.
    fn compare_rank(&self, other: &Self) -> Ordering {
        (other.is_named.cmp(&self.is_named))
            .then(other.score.total_cmp(&self.score))
            .then_with(|| self.name.cmp(other.name))
    }
}
