//! Counts the terms of one document. The counts do not depend on the corpus, so they are cached.

use std::collections::HashMap;

use super::names::{NameParts, normalize_name};
use super::schema::{self, TextKind};
use super::words::{self, Word, WordForm, truncate_text};

const MAX_TEXT_BYTES: usize = 16 * 1024;

/// The parts of a tool definition that have separate weights.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Name,
    Server,
    Description,
    ParameterName,
    EnumValue,
    ParameterDescription,
}

/// One value for each [`Field`], in declaration order.
pub(super) type PerField<T> = [T; 6];

/// The term frequencies of one document.
pub(super) struct Analysis {
    pub(super) terms: Box<[TermCounts]>,
    /// The number of words in each field.
    pub(super) field_lengths: PerField<u16>,
}

/// The number of occurrences of one term in each field.
#[derive(Clone, Copy)]
pub(super) struct TermCounts {
    pub(super) stem: Word,
    pub(super) counts: PerField<u8>,
}

/// State that is reused across a batch of documents, so that each distinct word is stemmed once.
#[derive(Default)]
pub(super) struct Analyzer {
    /// Indexes into `terms`. `None` marks a word that is not indexed.
    index_by_word: HashMap<Word, Option<usize>>,
    index_by_stem: HashMap<Word, usize>,
    terms: Vec<TermCounts>,
    /// The indexes of the `terms` that occur in the current document.
    used_indexes: Vec<usize>,
    field_lengths: PerField<u16>,
}

impl Analyzer {
    pub(super) fn analyze_tool(&mut self, name: &str, description: &str, schema: &str) -> Analysis {
        let NameParts { server, tool } = NameParts::parse(name);
        self.count_text(Field::Name, tool);
        self.count_text(Field::Server, server);
        self.count_text(Field::Description, description);
        schema::extract_text(schema, &mut |kind, text| {
            let field = match kind {
                TextKind::ParameterName => Field::ParameterName,
                TextKind::EnumValue => Field::EnumValue,
                TextKind::Description => Field::ParameterDescription,
            };
            self.count_text(field, text);
        });

        let mut name_variants = vec![
            normalize_name(tool),
            normalize_name(server) + &normalize_name(tool),
            normalize_name(name),
        ];
        name_variants.dedup();
        let mut terms = Vec::with_capacity(name_variants.len() + self.used_indexes.len());
        terms.extend(name_variants.iter().map(|name| TermCounts::new(Word::from_name(name))));
        for index in self.used_indexes.drain(..) {
            if let Some(term) = self.terms.get_mut(index) {
                terms.push(*term);
                term.counts = PerField::default();
            }
        }
        Analysis { terms: terms.into(), field_lengths: std::mem::take(&mut self.field_lengths) }
    }

    fn count_text(&mut self, field: Field, text: &str) {
        words::split_words(truncate_text(text, MAX_TEXT_BYTES), |word, form| {
            self.count_word(field, Word::new(word), form);
        });
    }

    #[expect(clippy::indexing_slicing, reason = "`PerField` has one element for each `Field`")]
    fn count_word(&mut self, field: Field, word: Word, form: WordForm) {
        let Some(index) = self.intern_word(word) else { return };
        let Some(term) = self.terms.get_mut(index) else { return };
        if term.counts == PerField::<u8>::default() {
            self.used_indexes.push(index);
        }
        let count = &mut term.counts[field as usize];
        *count = count.saturating_add(1);
        if form != WordForm::Compound {
            let length = &mut self.field_lengths[field as usize];
            *length = length.saturating_add(1);
        }
    }

    /// Returns the index in `terms` of the stem of `word`, or `None` if `word` is not indexed.
    fn intern_word(&mut self, word: Word) -> Option<usize> {
        *self.index_by_word.entry(word).or_insert_with(|| {
            let stem = word.to_stem()?;
            let index = self.index_by_stem.entry(stem).or_insert_with(|| {
                self.terms.push(TermCounts::new(stem));
                self.terms.len() - 1
            });
            Some(*index)
        })
    }
}

impl TermCounts {
    fn new(stem: Word) -> Self {
        Self { stem, counts: PerField::default() }
    }
}
