//! Parses a query into terms, and expands each with synonyms and spelling corrections.

use std::borrow::Cow;

use super::index::{Index, Posting};
use super::names::normalize_name;
use super::words::{self, Word, WordForm};
use super::{thesaurus, typos};

// These two limits bound the work of one search.
const MAX_WORDS: usize = 256;
const MAX_CORRECTIONS: usize = 8;

// The weight of each kind of variant, relative to the word as written.
const WORD_PART_WEIGHT: f32 = 0.5;
const EQUIVALENT_WEIGHT: f32 = 0.9;
const RELATED_WEIGHT: f32 = 0.5;
const CORRECTION_WEIGHT: f32 = 0.7;

/// One word of the query, with all index terms that can match it.
pub(super) struct QueryTerm<'a> {
    /// Whether it was written as `+word`.
    pub(super) is_required: bool,
    /// The word itself, then its synonyms and its spelling correction.
    pub(super) variants: Vec<Variant<'a>>,
}

/// The documents that match one variant of a [`QueryTerm`].
pub(super) struct Variant<'a> {
    pub(super) postings: Cow<'a, [Posting]>,
    pub(super) weight: f32,
}

struct Token {
    word: Word,
    stem: Word,
    form: WordForm,
    is_required: bool,
}

/// Returns the terms of `query`, in order.
pub(super) fn parse_terms<'a>(index: &'a Index, query: &str) -> Vec<QueryTerm<'a>> {
    let tokens = tokenize_query(query);
    let stems: Vec<_> = tokens.iter().map(|token| token.stem).collect();
    let mut terms: Vec<_> = tokens.iter().map(|token| QueryTerm::new(index, token)).collect();
    add_synonyms(index, &stems, &mut terms);

    let mut correction_count = 0;
    for (position, (token, term)) in tokens.iter().zip(&mut terms).enumerate() {
        let is_repeated = stems.iter().take(position).any(|&stem| stem == token.stem);
        let is_unknown = term.variants.iter().all(|variant| variant.postings.is_empty());
        let is_correctable = is_unknown && token.form != WordForm::Compound;
        if is_repeated && !token.is_required {
            // Scoring each repetition would let one word dominate a long query.
            term.variants.clear();
        } else if is_correctable && correction_count < MAX_CORRECTIONS {
            correction_count += 1;
            if let Some(stem) = typos::find_correction(index, token.word) {
                term.variants.push(Variant::new(index, stem, CORRECTION_WEIGHT));
            }
        }
    }
    terms
}

/// Returns the sorted indexes of the documents whose name is `query` or an identifier in it.
pub(super) fn find_named_documents(index: &Index, query: &str) -> Vec<u32> {
    let identifiers = query.split([' ', ',', '\n', '\t']).filter(|text| has_several_words(text));
    let mut document_indexes: Vec<_> = (identifiers.take(MAX_WORDS).chain([query]))
        .flat_map(|name| index.get_postings(Word::from_name(&normalize_name(name))))
        .map(|posting| posting.document_index)
        .collect();
    document_indexes.sort_unstable();
    document_indexes
}

/// Returns whether `query` is one multi-word identifier, such as `create_issue` or `createIssue`.
pub(super) fn is_single_identifier(query: &str) -> bool {
    !query.contains(|c: char| c.is_whitespace() || c == ',') && has_several_words(query)
}

fn has_several_words(text: &str) -> bool {
    let mut word_count = 0;
    words::split_words(text, |_, _| word_count += 1);
    word_count > 1
}

impl<'a> QueryTerm<'a> {
    fn new(index: &'a Index, token: &Token) -> Self {
        let relative_weight = if token.form == WordForm::Part { WORD_PART_WEIGHT } else { 1.0 };
        let variant = Variant::new(index, token.stem, relative_weight);
        Self { is_required: token.is_required, variants: vec![variant] }
    }
}

impl<'a> Variant<'a> {
    fn new(index: &'a Index, stem: Word, relative_weight: f32) -> Self {
        let postings = index.get_postings(stem);
        let weight = index.compute_idf(postings.len()) * relative_weight;
        Self { postings: postings.into(), weight }
    }
}

fn tokenize_query(query: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    for text in query.split_whitespace() {
        words::split_words(text, |word, form| {
            let word = Word::new(word);
            let is_required = text.starts_with('+') && form != WordForm::Part;
            if let Some(stem) = word.to_stem() {
                tokens.push(Token { word, stem, form, is_required });
            }
        });
    }
    tokens.truncate(MAX_WORDS);
    tokens
}

fn add_synonyms<'a>(index: &'a Index, stems: &[Word], terms: &mut [QueryTerm<'a>]) {
    for (position, &stem) in stems.iter().enumerate() {
        for synonym in thesaurus::find_synonyms(stem) {
            let span = position..position + synonym.phrase.len();
            if stems.get(span.clone()) != Some(&synonym.phrase) {
                continue;
            }
            let postings = intersect_postings(index, &synonym.replacement);
            let relative_weight =
                if synonym.is_equivalent { EQUIVALENT_WEIGHT } else { RELATED_WEIGHT };
            let phrase_terms = terms.get_mut(span).into_iter().flatten();
            for term in phrase_terms.filter(|term| synonym.is_equivalent || !term.is_required) {
                // A rare synonym of a common word must not outweigh that word.
                let max_weight = term.variants.first().map_or(0.0, |variant| variant.weight);
                let weight = max_weight.min(index.compute_idf(postings.len())) * relative_weight;
                term.variants.push(Variant { postings: postings.clone(), weight });
            }
        }
    }
}

/// Returns the documents that contain all `stems`, each with its lowest term weight among them.
fn intersect_postings<'a>(index: &'a Index, stems: &[Word]) -> Cow<'a, [Posting]> {
    let posting_lists = stems.iter().map(|&stem| Cow::Borrowed(index.get_postings(stem)));
    let intersection = posting_lists.reduce(|left, right| {
        let common_postings = left.iter().filter_map(|posting| {
            let position =
                right.binary_search_by_key(&posting.document_index, |other| other.document_index);
            let other = right.get(position.ok()?)?;
            Some(Posting { term_weight: posting.term_weight.min(other.term_weight), ..*posting })
        });
        common_postings.collect()
    });
    intersection.unwrap_or_default()
}
