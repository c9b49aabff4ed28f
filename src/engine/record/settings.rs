//! The settings that a conversation keeps from its first request.

use crate::digest::Digest;
use crate::settings::{Delivery, Mode, Search, SearchLimit, Settings, Threshold};

/// How a conversation's tools were offered when it started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ConversationSettings {
    pub(crate) deferral: DeferralSettings,
    pub(crate) is_over_threshold: bool,
    /// The description of `ToolSearch`, `ToolScript` or `ToolIndex`. It can name tools, so it is
    /// valid only while the caller's access has `access_fingerprint`.
    pub(crate) description: String,
    pub(crate) access_fingerprint: Digest,
    /// The version of the text in the injected tools and their results.
    pub(crate) prompt_version: u8,
}

/// The fields of [`Settings`] that do not change during a conversation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DeferralSettings {
    pub(crate) mode: Mode,
    pub(crate) threshold: Threshold,
    pub(crate) default_limit: SearchLimit,
    pub(crate) search_limit: SearchLimit,
    pub(crate) core: Vec<String>,
    pub(crate) immediate: Vec<String>,
    pub(crate) on_demand: Vec<String>,
    pub(crate) search: Search,
    pub(crate) delivery: Delivery,
    pub(crate) declare_below: usize,
    pub(crate) listing_bytes: usize,
}

impl From<&Settings> for DeferralSettings {
    fn from(settings: &Settings) -> Self {
        Self {
            mode: settings.mode,
            threshold: settings.threshold,
            default_limit: settings.default_limit,
            search_limit: settings.search_limit,
            core: settings.core.clone(),
            immediate: settings.immediate.clone(),
            on_demand: settings.on_demand.clone(),
            search: settings.search,
            delivery: settings.delivery,
            declare_below: settings.declare_below,
            listing_bytes: settings.listing_bytes,
        }
    }
}
