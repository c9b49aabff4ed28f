//! The synonym table. `thesaurus.txt` describes its own syntax.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::words::Word;

/// A replacement for one phrase of a query.
pub(super) struct Synonym {
    /// The consecutive stems to match in the query.
    pub(super) phrase: Vec<Word>,
    /// The stems that a document must all contain.
    pub(super) replacement: Vec<Word>,
    /// Whether both have the same meaning, as an abbreviation does. Otherwise they are related.
    pub(super) is_equivalent: bool,
}

/// Returns the synonyms whose `phrase` starts with `first_stem`.
pub(super) fn find_synonyms(first_stem: Word) -> &'static [Synonym] {
    static TABLE: LazyLock<HashMap<Word, Vec<Synonym>>> =
        LazyLock::new(|| parse_table(include_str!("thesaurus.txt")));
    TABLE.get(&first_stem).map_or(&[], Vec::as_slice)
}

fn parse_table(text: &str) -> HashMap<Word, Vec<Synonym>> {
    let mut table = HashMap::<_, Vec<Synonym>>::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (source, target) = line.split_once('>').unwrap_or((line, line));
        let replacements = parse_phrases(target);
        for phrase in parse_phrases(source) {
            let Some(&first_stem) = phrase.first() else { continue };
            let synonyms = table.entry(first_stem).or_default();
            for replacement in replacements.iter().filter(|&replacement| *replacement != phrase) {
                // A pair that is on two lines must not be scored twice.
                let is_duplicate = synonyms
                    .iter()
                    .any(|synonym| synonym.phrase == phrase && synonym.replacement == *replacement);
                if !is_duplicate {
                    synonyms.push(Synonym {
                        phrase: phrase.clone(),
                        replacement: replacement.clone(),
                        is_equivalent: line.contains('='),
                    });
                }
            }
        }
    }
    table
}

fn parse_phrases(list: &str) -> Vec<Vec<Word>> {
    let parse_stems = |phrase: &str| {
        phrase.split_whitespace().filter_map(|word| Word::new(word).to_stem()).collect()
    };
    list.split([',', '=']).map(parse_stems).collect()
}
