//! The keys of `[loading]` that select a ranker. The library reads the other keys.

use serde::Deserialize;
use toml::Spanned;
use tower_toolgate::config::deserialize_strict;

use super::error::SpannedError;

/// The options of the hybrid ranker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hybrid {
    /// A directory or a model name, or `None` for the default model.
    pub model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RankerKeys {
    #[serde(deserialize_with = "deserialize_strict")]
    ranker: Option<Spanned<RankerKind>>,
    ranker_model: Option<Spanned<String>>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RankerKind {
    Word,
    Hybrid,
}

impl RankerKeys {
    /// Returns the hybrid ranker's options, or `None` if the word ranker is selected.
    pub(super) fn into_hybrid(self) -> Result<Option<Hybrid>, SpannedError> {
        let hybrid = self.ranker.filter(|ranker| *ranker.get_ref() == RankerKind::Hybrid);
        match (hybrid, self.ranker_model) {
            (None, None) => Ok(None),
            (None, Some(model)) => {
                Err(SpannedError::at(&model, "ranker_model needs ranker = \"hybrid\""))
            }
            (Some(ranker), _) if !cfg!(feature = "semantic") => Err(SpannedError::at(
                &ranker,
                "this build has no hybrid ranker; build with --features cli,semantic",
            )),
            (Some(_), model) => Ok(Some(Hybrid { model: model.map(Spanned::into_inner) })),
        }
    }
}
