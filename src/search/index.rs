//! The inverted index, with precomputed BM25F term weights.

use std::collections::HashMap;

use super::Document;
use super::terms::{Analysis, Analyzer, PerField};
use super::words::Word;

/// The weight of one occurrence of a term in each [`Field`](super::terms::Field).
const FIELD_WEIGHTS: PerField<f32> = [3.0, 2.0, 1.0, 0.4, 0.5, 0.3];
/// BM25's `b` for each field: the strength of length normalization.
const LENGTH_NORMALIZATION: PerField<f32> = [0.5, 0.0, 0.75, 0.5, 0.5, 0.5];
/// BM25's `k1`: the term frequency at which a term has half of its maximum weight.
const SATURATION: f32 = 1.5;

pub(super) struct Index {
    postings: HashMap<Word, Box<[Posting]>>,
    /// The terms that start with an ASCII letter, sorted.
    ascii_stems: Vec<Word>,
    document_count: usize,
    posting_count: usize,
}

/// The occurrence of one term in one document. A term's postings are sorted by `document_index`.
#[derive(Clone, Copy)]
pub(super) struct Posting {
    pub(super) document_index: u32,
    /// The saturated term frequency, from 0 to 1.
    pub(super) term_weight: f32,
    /// The fraction of the words of the unprefixed tool name that this term is, from 0 to 1.
    pub(super) name_fraction: f32,
}

impl Index {
    pub(super) fn new(documents: &[Document]) -> Self {
        let mut analyzer = Analyzer::default();
        let analyses: Vec<_> =
            documents.iter().map(|document| document.get_or_analyze(&mut analyzer)).collect();
        let mean_lengths = compute_mean_lengths(&analyses);
        let mut postings = HashMap::<Word, Vec<_>>::new();
        let mut posting_count = 0;
        for (document_index, analysis) in (0..=u32::MAX).zip(analyses) {
            let field_weights = normalize_field_weights(analysis.field_lengths, mean_lengths);
            let [name_length, ..] = analysis.field_lengths;
            let name_fraction = f32::from(name_length.max(1)).recip();
            posting_count += analysis.terms.len();
            for term in &analysis.terms {
                let frequency: f32 = (term.counts.iter().zip(field_weights))
                    .map(|(&count, weight)| f32::from(count) * weight)
                    .sum();
                let [name_count, ..] = term.counts;
                postings.entry(term.stem).or_default().push(Posting {
                    document_index,
                    term_weight: frequency / (frequency + SATURATION),
                    name_fraction: if name_count > 0 { name_fraction } else { 0.0 },
                });
            }
        }
        let is_ascii = |term: &Word| term.as_bytes().first().is_some_and(u8::is_ascii_lowercase);
        let mut ascii_stems: Vec<_> = postings.keys().copied().filter(is_ascii).collect();
        ascii_stems.sort_unstable();
        Self {
            postings: postings.into_iter().map(|(term, list)| (term, list.into())).collect(),
            ascii_stems,
            document_count: documents.len(),
            posting_count,
        }
    }

    pub(super) fn document_count(&self) -> usize {
        self.document_count
    }

    pub(super) fn get_postings(&self, term: Word) -> &[Posting] {
        self.postings.get(&term).map_or(&[], |postings| postings)
    }

    pub(super) fn get_stems_starting_with(&self, letter: u8) -> &[Word] {
        let stems = &self.ascii_stems;
        let start = stems.partition_point(|stem| stem.as_bytes().first() < Some(&letter));
        let end = stems.partition_point(|stem| stem.as_bytes().first() <= Some(&letter));
        stems.get(start..end).unwrap_or_default()
    }

    /// Returns the inverse document frequency of a term that occurs in `match_count` documents.
    pub(super) fn compute_idf(&self, match_count: usize) -> f32 {
        ((self.document_count as f32 + 1.0) / (match_count as f32 + 0.5)).ln()
    }

    pub(super) fn heap_size(&self) -> usize {
        // A hash table has 8 buckets for each 7 entries of capacity, and a control byte per bucket.
        let bucket_count = self.postings.capacity() * 8 / 7;
        bucket_count * (size_of::<(Word, Box<[Posting]>)>() + 1)
            + self.posting_count * size_of::<Posting>()
            + self.ascii_stems.capacity() * size_of::<Word>()
    }
}

/// Returns [`FIELD_WEIGHTS`] after length normalization for one document.
#[expect(clippy::indexing_slicing, reason = "`field` indexes arrays of equal length")]
fn normalize_field_weights(lengths: PerField<u16>, mean_lengths: PerField<f32>) -> PerField<f32> {
    std::array::from_fn(|field| {
        let strength = LENGTH_NORMALIZATION[field];
        let divisor = 1.0 - strength + strength * f32::from(lengths[field]) / mean_lengths[field];
        FIELD_WEIGHTS[field] / divisor
    })
}

/// Returns each field's mean length over the documents in which that field is not empty.
#[expect(clippy::indexing_slicing, reason = "`field` indexes arrays of equal length")]
fn compute_mean_lengths(analyses: &[&Analysis]) -> PerField<f32> {
    std::array::from_fn(|field| {
        let lengths = analyses.iter().map(|analysis| u64::from(analysis.field_lengths[field]));
        let document_count = lengths.clone().filter(|&length| length > 0).count();
        let word_count: u64 = lengths.sum();
        word_count.max(1) as f32 / document_count.max(1) as f32
    })
}
