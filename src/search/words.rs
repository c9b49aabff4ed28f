//! Splits text into words. Documents and queries use the same rules.

use std::hash::{Hash, Hasher};

use frostem::{Algorithm, Stemmer};
use unicode_normalization::{UnicodeNormalization, is_nfc};

/// A lowercase word or stem, truncated to 16 bytes so that it needs no allocation.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Word([u8; 16]);

impl Word {
    pub(super) fn new(text: &str) -> Self {
        let mut word = Self::default();
        let lowercase;
        let text = if text.is_ascii() {
            text
        } else {
            lowercase = text.to_lowercase();
            &lowercase
        };
        for (target, byte) in word.0.iter_mut().zip(truncate_text(text, 16).bytes()) {
            *target = byte.to_ascii_lowercase();
        }
        word
    }

    /// Creates the term for a whole tool name. It is invalid UTF-8, so it equals no word of a text.
    pub(super) fn from_name(normalized_name: &str) -> Self {
        let mut word = Self([0xff; 16]);
        for (target, byte) in
            word.0.iter_mut().skip(1).zip(blake3::hash(normalized_name.as_bytes()).as_bytes())
        {
            *target = *byte;
        }
        word
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        let padding = u128::from_le_bytes(self.0).leading_zeros() as usize / 8;
        self.0.split_at(self.0.len() - padding).0
    }

    /// Returns the stem to index, or `None` for a stop word or a single byte.
    pub(super) fn to_stem(self) -> Option<Self> {
        let word = str::from_utf8(self.as_bytes()).ok()?;
        if word.len() < 2 || is_stop_word(word) {
            return None;
        }
        // The stemmer does not handle the plural of an abbreviation, such as PRs or PDFs.
        if let Some(singular) = word.strip_suffix('s')
            && singular.len() > 1
            && !singular.contains(['a', 'e', 'i', 'o', 'u', 'y', 's'])
        {
            return Some(Self::new(singular));
        }
        Some(Self::new(&Stemmer::new(Algorithm::English).stem(word)))
    }
}

impl Hash for Word {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

/// The relation of a word to the identifier that contains it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WordForm {
    Simple,
    /// `GitHub` or `base64` as a whole. Its parts follow.
    Compound,
    Part,
}

/// Calls `on_word` with each word of `text`, in order.
pub(super) fn split_words(text: &str, mut on_word: impl FnMut(&str, WordForm)) {
    let normalized;
    let mut rest = if text.is_ascii() || is_nfc(text) {
        text
    } else {
        normalized = text.nfc().collect::<String>();
        &normalized
    };
    while let Some((start, first)) =
        rest.char_indices().find(|&(_, c)| classify_char(c) != CharClass::Separator)
    {
        let (_, tail) = rest.split_at(start);
        let class = classify_char(first);
        let (run, remainder) =
            tail.split_at(tail.find(|c| classify_char(c) != class).unwrap_or(tail.len()));
        match class {
            CharClass::Unspaced => split_unspaced(run, &mut on_word),
            _ => split_identifier(run, &mut on_word),
        }
        rest = remainder;
    }
}

/// Returns the longest prefix of `text` that has at most `max_bytes` bytes.
pub(super) fn truncate_text(text: &str, max_bytes: usize) -> &str {
    text.split_at(text.floor_char_boundary(max_bytes)).0
}

/// Whether a character's writing system puts spaces between words.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CharClass {
    Separator,
    Spaced,
    Unspaced,
}

fn classify_char(c: char) -> CharClass {
    match c {
        'a'..='z' | 'A'..='Z' | '0'..='9' => CharClass::Spaced,
        '\0'..='\x7f' => CharClass::Separator,
        // Thai and Lao, Myanmar, Khmer, kana, Han, and Hangul, which joins particles to its words.
        '\u{e00}'..='\u{eff}'
        | '\u{1000}'..='\u{109f}'
        | '\u{1780}'..='\u{17ff}'
        | '\u{3041}'..='\u{30fa}'
        | '\u{30fc}'
        | '\u{3400}'..='\u{9fff}'
        | '\u{ac00}'..='\u{d7af}'
        | '\u{20000}'..='\u{323af}' => CharClass::Unspaced,
        // Combining accents and the Indic signs that are not letters still belong to their word.
        '\u{300}'..='\u{36f}' | '\u{900}'..='\u{963}' | '\u{966}'..='\u{dff}' => CharClass::Spaced,
        _ if c.is_alphanumeric() => CharClass::Spaced,
        _ => CharClass::Separator,
    }
}

/// Emits character bigrams, since word segmentation would need a dictionary. A Han character is
/// often a word, so each is also emitted as a unigram.
fn split_unspaced(run: &str, on_word: &mut impl FnMut(&str, WordForm)) {
    let mut previous_offset = None;
    for (offset, c) in run.char_indices() {
        let end = offset + c.len_utf8();
        if let Some(bigram) = previous_offset.replace(offset).and_then(|start| run.get(start..end))
        {
            on_word(bigram, WordForm::Compound);
        }
        let is_han = matches!(c, '\u{3400}'..='\u{9fff}' | '\u{20000}'..);
        if (is_han || run.len() == c.len_utf8())
            && let Some(unigram) = run.get(offset..end)
        {
            on_word(unigram, WordForm::Part);
        }
    }
}

fn split_identifier(run: &str, on_word: &mut impl FnMut(&str, WordForm)) {
    let mut rest = run;
    while let Some(end) = find_part_boundary(rest) {
        if rest.len() == run.len() {
            on_word(run, WordForm::Compound);
        }
        let (part, remainder) = rest.split_at(end);
        on_word(part, WordForm::Part);
        rest = remainder;
    }
    on_word(rest, if rest.len() == run.len() { WordForm::Simple } else { WordForm::Part });
}

/// Returns the offset of the second part of an identifier such as `getURL`, `HTTPServer` or
/// `html2pdf`, or `None` if it has one part.
fn find_part_boundary(run: &str) -> Option<usize> {
    if run.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
        && !run.starts_with(|c: char| c.is_ascii_digit())
    {
        return None;
    }
    let mut chars = run.char_indices();
    let (_, mut previous) = chars.next()?;
    while let Some((offset, c)) = chars.next() {
        let mut lowercase = chars.as_str().chars().take_while(|c| c.is_lowercase());
        // `URLs` is a plural, not `UR` and `Ls`.
        let mut starts_word =
            || !matches!((lowercase.next(), lowercase.next()), (None, _) | (Some('s'), None));
        if c.is_ascii_digit() != previous.is_ascii_digit()
            || c.is_uppercase() && (!previous.is_uppercase() || starts_word())
        {
            return Some(offset);
        }
        previous = c;
    }
    None
}

#[rustfmt::skip]
fn is_stop_word(word: &str) -> bool {
    matches!(
        word,
        "about" | "also" | "am" | "an" | "and" | "any" | "are" | "as" | "at" | "be" | "been" | "being" | "but"
            | "by" | "can" | "could" | "did" | "do" | "does" | "for" | "from" | "had" | "has" | "have" | "he"
            | "her" | "his" | "how" | "if" | "in" | "into" | "is" | "it" | "its" | "may" | "mcp" | "might"
            | "must" | "need" | "of" | "on" | "or" | "our" | "please" | "shall" | "she" | "should" | "so"
            | "some" | "such" | "than" | "that" | "the" | "their" | "them" | "then" | "there" | "these" | "they"
            | "this" | "those" | "to" | "using" | "via" | "want" | "was" | "we" | "were" | "what" | "when"
            | "where" | "which" | "while" | "will" | "with" | "would" | "you" | "your"
    )
}
