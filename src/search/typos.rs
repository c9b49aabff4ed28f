//! Spelling correction for query words that are not in the index.

use super::index::Index;
use super::words::Word;

/// Nearly every shorter word is within one edit of another word.
const MIN_WORD_LENGTH: usize = 5;
/// The maximum length of a misspelled suffix after a correct stem.
const MAX_SUFFIX_LENGTH: usize = 2;

/// Returns the most frequent indexed stem within one edit of `word`: an insertion, a deletion, a
/// substitution or a transposition. The first letter must match.
pub(super) fn find_correction(index: &Index, word: Word) -> Option<Word> {
    let word = word.as_bytes();
    if !word.iter().all(u8::is_ascii_lowercase) {
        return None;
    }
    let stems = index.get_stems_starting_with(*word.first()?).iter().copied();
    let corrections = stems.filter(|&stem| is_within_one_edit(word, stem));
    corrections.max_by_key(|&stem| (index.get_postings(stem).len(), stem))
}

/// Edits `word` before stemming it, because a typo changes which suffix the stemmer removes.
fn is_within_one_edit(word: &[u8], stem: Word) -> bool {
    let stem_bytes = stem.as_bytes();
    let prefix_length = word.iter().zip(stem_bytes).take_while(|(a, b)| a == b).count();
    let (prefix, word_suffix) = word.split_at(prefix_length);
    let (_, stem_suffix) = stem_bytes.split_at(prefix_length);
    let Some((expected_letter, expected_rest)) = stem_suffix.split_first() else {
        return prefix_length >= MIN_WORD_LENGTH && word_suffix.len() <= MAX_SUFFIX_LENGTH;
    };
    let matches_stem = |letter: &u8, rest: &[u8]| {
        // The stemmer can change the last letter, as in `directori`, so it is not compared.
        if expected_rest.split_last().is_some_and(|(_, start)| !rest.starts_with(start)) {
            return false;
        }
        let corrected = [prefix, &[*letter], rest].concat();
        let has_stem = |text| Word::new(text).to_stem() == Some(stem);
        corrected.len() >= MIN_WORD_LENGTH && str::from_utf8(&corrected).is_ok_and(has_stem)
    };
    let is_deletion = matches_stem(expected_letter, word_suffix);
    let is_substitution =
        word_suffix.split_first().is_some_and(|(_, rest)| matches_stem(expected_letter, rest));
    let is_insertion_or_transposition = match word_suffix {
        [first, second, rest @ ..] if second == expected_letter || expected_rest.is_empty() => {
            matches_stem(second, rest) || matches_stem(second, &[&[*first], rest].concat())
        }
        _ => false,
    };
    is_deletion || is_substitution || is_insertion_or_transposition
}
