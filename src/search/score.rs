//! Computes the word match score of every document for a query.

use super::index::Index;
use super::query::{self, QueryTerm};

/// The weight of the lower score when two variants of a term match, such as `get` and `fetch`.
const EXTRA_VARIANT_WEIGHT: f32 = 0.5;
/// The bonus for matching two adjacent query terms, as a fraction of the lower of their scores.
const ADJACENCY_BONUS: f32 = 0.4;
/// The bonus when the query covers a whole name, so `get_issue` outranks `get_issue_comments`.
const NAME_COVERAGE_BONUS: f32 = 0.5;

/// Returns one score per document: positive for a match, and negative infinity for a document that
/// lacks a `+word`.
pub(super) fn score_documents(index: &Index, query: &str) -> Vec<f32> {
    let terms = query::parse_terms(index, query);
    let mut accumulators = vec![ScoreAccumulator::default(); index.document_count()];
    for (position, term) in (1..).zip(&terms) {
        accumulate_term(term, position, &mut accumulators);
    }
    let required_count = terms.iter().filter(|term| term.is_required).count();
    accumulators.into_iter().map(|accumulator| accumulator.into_score(required_count)).collect()
}

fn accumulate_term(term: &QueryTerm<'_>, position: u16, accumulators: &mut [ScoreAccumulator]) {
    let max_weight = term.variants.iter().map(|variant| variant.weight).fold(0.0, f32::max);
    for variant in &term.variants {
        let relative_weight = variant.weight / max_weight;
        for posting in variant.postings.iter() {
            let Some(accumulator) = accumulators.get_mut(posting.document_index as usize) else {
                continue;
            };
            if accumulator.position != position {
                accumulator.start_term(position);
                accumulator.required_count += u16::from(term.is_required);
            }
            accumulator.add_variant(
                variant.weight * posting.term_weight,
                relative_weight * posting.name_fraction,
            );
        }
    }
}

/// The partial score of one document. It is updated only for the terms that the document contains.
#[derive(Clone, Copy, Default)]
struct ScoreAccumulator {
    /// The 1-based position in the query of the current term.
    position: u16,
    /// The number of `+word` terms that matched.
    required_count: u16,
    term_score: f32,
    term_name_coverage: f32,
    /// The score of the term at `position - 1`.
    previous_term_score: f32,
    total_score: f32,
    total_name_coverage: f32,
}

impl ScoreAccumulator {
    /// Adds the current term to the totals, and makes the term at `position` current.
    fn start_term(&mut self, position: u16) {
        let term_score = std::mem::take(&mut self.term_score);
        self.total_score += term_score + ADJACENCY_BONUS * term_score.min(self.previous_term_score);
        self.total_name_coverage += std::mem::take(&mut self.term_name_coverage);
        self.previous_term_score = if position == self.position + 1 { term_score } else { 0.0 };
        self.position = position;
    }

    fn add_variant(&mut self, score: f32, name_coverage: f32) {
        self.term_score =
            self.term_score.max(score) + EXTRA_VARIANT_WEIGHT * self.term_score.min(score);
        self.term_name_coverage = self.term_name_coverage.max(name_coverage);
    }

    fn into_score(mut self, required_count: usize) -> f32 {
        if usize::from(self.required_count) < required_count {
            return f32::NEG_INFINITY;
        }
        self.start_term(0);
        self.total_score * (1.0 + NAME_COVERAGE_BONUS * self.total_name_coverage.min(1.0))
    }
}
