//! Configuration errors, and the key paths that locate them.

use std::fmt;

/// A value that has the right type but is invalid, alone or together with another value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {message}")]
#[non_exhaustive]
pub struct ConfigError {
    /// The location of the value in the document.
    pub path: KeyPath,
    /// The cause and the fix.
    pub message: String,
}

/// The location of a value in a document. It displays as `policy.deny[0]`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KeyPath(Vec<PathSegment>);

/// One segment of a [`KeyPath`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PathSegment {
    /// A key of a table.
    Key(String),
    /// A zero-based index into a list.
    Index(usize),
}

impl ConfigError {
    pub(super) fn new(path: KeyPath, message: impl fmt::Display) -> Self {
        Self { path, message: message.to_string() }
    }
}

impl KeyPath {
    /// The segments, from the root of the document.
    pub fn segments(&self) -> &[PathSegment] {
        &self.0
    }

    pub(super) fn from_key(key: &str) -> Self {
        Self::default().join_key(key)
    }

    pub(super) fn join_key(&self, key: &str) -> Self {
        self.join(PathSegment::Key(key.to_owned()))
    }

    pub(super) fn join_index(&self, index: usize) -> Self {
        self.join(PathSegment::Index(index))
    }

    fn join(&self, segment: PathSegment) -> Self {
        let mut path = self.clone();
        path.0.push(segment);
        path
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, segment) in self.0.iter().enumerate() {
            match segment {
                PathSegment::Key(key) if position == 0 => f.write_str(key)?,
                PathSegment::Key(key) => write!(f, ".{key}")?,
                PathSegment::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

/// Returns the message for a `name` that is not in `known_names`, with the likeliest fix.
/// `noun` says what was named, such as `"key"`.
pub(super) fn describe_unknown_name(noun: &str, name: &str, known_names: &[&str]) -> String {
    const MAX_NAME_CHARS: usize = 64;
    const MIN_SIMILARITY: f64 = 0.6;

    let name: String = name.chars().take(MAX_NAME_CHARS).collect();
    let lowercase_name = name.to_lowercase();
    let get_similarity = |known: &str| {
        strsim::normalized_damerau_levenshtein(&lowercase_name, &known.to_lowercase())
    };
    let nearest = known_names.iter().max_by(|a, b| get_similarity(a).total_cmp(&get_similarity(b)));
    let fix = match nearest {
        Some(nearest) if get_similarity(nearest) >= MIN_SIMILARITY => {
            format!("did you mean {nearest:?}?")
        }
        Some(_) => format!("use one of: {}", known_names.join(", ")),
        None => "none is defined".to_owned(),
    };
    format!("unknown {noun} {name:?}; {fix}")
}
