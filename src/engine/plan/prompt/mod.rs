//! The text that the layer adds to the prompt.
//!
//! A change to earlier text invalidates the provider's prompt cache and signed reasoning, so a
//! conversation keeps the [`PromptVersion`] that it started with. Changing the output of a released
//! version requires a new version.

mod inline_definition;
mod listing;
pub(super) mod server_index;
pub(super) mod v1;
pub(super) mod v2;

pub(crate) use inline_definition::{format_inline_definition, format_inline_header};
pub(super) use listing::split_first_word;
pub(crate) use listing::{build_listing, format_name};

use crate::engine::record::ConversationSettings;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PromptVersion {
    V1 = 1,
    V2 = 2,
}

impl PromptVersion {
    /// The version of new conversations.
    pub(super) const LATEST: Self = Self::V2;

    pub(super) fn from_settings(settings: &ConversationSettings) -> Self {
        if settings.prompt_version == Self::V1 as u8 { Self::V1 } else { Self::V2 }
    }
}
