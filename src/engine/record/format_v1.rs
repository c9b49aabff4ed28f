//! The stored types of format version 1, which version 2 extends.
//!
//! They are encoded with postcard, which stores no names. **The order of the fields and the
//! variants in this file is the format**, and must not change.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{entry, settings};
use crate::audit;
use crate::protocol::types;

#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    mode: u8,
    threshold: Threshold,
    default_limit: i64,
    search_limit: i64,
    core: Vec<String>,
    immediate: Vec<String>,
    on_demand: Vec<String>,
    search: u8,
    delivery: u8,
    declare_below: usize,
    listing_bytes: usize,
    is_over_threshold: bool,
    description: String,
    access_fingerprint: [u8; 32],
}

#[derive(Serialize, Deserialize)]
enum Threshold {
    Count(i64),
    SearchLimit,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    drop_block_enabled: bool,
    stripped_turn_count: usize,
    tool_search_disabled: bool,
    style: u8,
    forced_tools: Vec<String>,
    rounds: Vec<Round>,
    showed_reasoning: bool,
    script_calls: Vec<ScriptCall>,
    script_result: Option<SyntheticResult>,
    continuation: Option<Continuation>,
}

#[derive(Serialize, Deserialize)]
struct Round {
    parts: Vec<Part>,
    hosted_loads: Vec<String>,
    slots: Vec<CallSlot>,
}

#[derive(Serialize, Deserialize)]
struct Part {
    raw: String,
    kind: u8,
}

#[derive(Serialize, Deserialize)]
struct CallSlot {
    id: String,
    name: String,
    namespace: String,
    wire_type: String,
    source: ResultSource,
}

#[derive(Serialize, Deserialize)]
enum ResultSource {
    Client(String),
    Gateway(SyntheticResult),
    Script(String),
}

#[derive(Serialize, Deserialize)]
struct SyntheticResult {
    text: String,
    note: String,
    is_error: bool,
    loads: Vec<Load>,
}

#[derive(Serialize, Deserialize)]
struct Load {
    name: String,
    method: u8,
}

#[derive(Serialize, Deserialize)]
struct ScriptCall {
    id: String,
    name: String,
    wire_name: String,
    arguments: String,
}

#[derive(Serialize, Deserialize)]
struct Continuation {
    response_id: String,
    loads: Vec<Load>,
    pending_turn: Option<PendingTurn>,
}

#[derive(Serialize, Deserialize)]
struct PendingTurn {
    round: Round,
    script_batches: Vec<Vec<ScriptCall>>,
    results: Vec<ClientResult>,
    template: Option<String>,
    sibling_blocks: Vec<String>,
    trailing_items: Vec<String>,
    cache_control: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct ClientResult {
    id: String,
    name: String,
    raw: String,
    body: Range<usize>,
    is_error: bool,
}

/// Converts between a working type and the type `S` that stores it.
pub(super) trait Stored<S>: Sized {
    fn into_stored(self) -> S;

    /// Returns `None` if `stored` has a value that this build does not know.
    fn from_stored(stored: S) -> Option<Self>;
}

/// Stores an enum without fields as a one-byte tag. The match is exhaustive, so a new variant
/// does not compile until it has a tag.
macro_rules! store_as_tag {
    ($type:ty { $($variant:ident = $tag:literal),+ $(,)? }) => {
        impl Stored<u8> for $type {
            fn into_stored(self) -> u8 {
                match self {
                    $(Self::$variant => $tag),+
                }
            }

            fn from_stored(tag: u8) -> Option<Self> {
                match tag {
                    $($tag => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

/// Stores a struct as `$stored`, whose fields have the same names. Fields after `convert` have
/// stored types of their own.
macro_rules! store_by_field {
    ($type:ty => $stored:ident { $($field:ident),* } convert { $($nested:ident),* }) => {
        impl Stored<$stored> for $type {
            fn into_stored(self) -> $stored {
                $stored { $($field: self.$field,)* $($nested: self.$nested.into_stored(),)* }
            }

            fn from_stored(stored: $stored) -> Option<Self> {
                Some(Self {
                    $($field: stored.$field,)*
                    $($nested: Stored::from_stored(stored.$nested)?,)*
                })
            }
        }
    };
}

store_as_tag!(crate::settings::Mode { Deferred = 0, Eager = 1, Code = 2 });
store_as_tag!(crate::settings::Search { Auto = 0, Provider = 1, Gateway = 2 });
store_as_tag!(crate::settings::Delivery { Auto = 0, Declare = 1, Inline = 2 });
store_as_tag!(types::PartKind { Content = 0, Reasoning = 1, HostedSearch = 2, Call = 3 });
store_as_tag!(entry::LoadMethod { Native = 0, Declared = 1, Inline = 2 });
store_as_tag!(audit::Style {
    Eager = 0, Hosted = 1, Native = 2, Declare = 3, Inline = 4, Mixed = 5, Code = 6,
});

store_by_field!(entry::Round => Round { hosted_loads } convert { parts, slots });
store_by_field!(entry::SyntheticResult => SyntheticResult { text, note, is_error } convert { loads });
store_by_field!(entry::ScriptCall => ScriptCall { id, name, wire_name, arguments } convert {});
store_by_field!(entry::Continuation => Continuation { response_id } convert { loads, pending_turn });
store_by_field!(entry::ClientResult => ClientResult { id, name, raw, body, is_error } convert {});
store_by_field!(
    entry::PendingTurn => PendingTurn { template, sibling_blocks, trailing_items, cache_control }
    convert { round, script_batches, results }
);

impl<S, T: Stored<S>> Stored<Vec<S>> for Vec<T> {
    fn into_stored(self) -> Vec<S> {
        self.into_iter().map(T::into_stored).collect()
    }

    fn from_stored(stored: Vec<S>) -> Option<Self> {
        stored.into_iter().map(T::from_stored).collect()
    }
}

impl<S, T: Stored<S>> Stored<Option<S>> for Option<T> {
    fn into_stored(self) -> Option<S> {
        self.map(T::into_stored)
    }

    fn from_stored(stored: Option<S>) -> Option<Self> {
        stored.map_or(Some(None), |stored| T::from_stored(stored).map(Some))
    }
}

impl Stored<Settings> for settings::ConversationSettings {
    fn into_stored(self) -> Settings {
        let deferral = self.deferral;
        Settings {
            mode: deferral.mode.into_stored(),
            threshold: match deferral.threshold {
                crate::settings::Threshold::Count(count) => Threshold::Count(count.into()),
                crate::settings::Threshold::SearchLimit => Threshold::SearchLimit,
            },
            default_limit: deferral.default_limit.into(),
            search_limit: deferral.search_limit.into(),
            core: deferral.core,
            immediate: deferral.immediate,
            on_demand: deferral.on_demand,
            search: deferral.search.into_stored(),
            delivery: deferral.delivery.into_stored(),
            declare_below: deferral.declare_below,
            listing_bytes: deferral.listing_bytes,
            is_over_threshold: self.is_over_threshold,
            description: self.description,
            access_fingerprint: self.access_fingerprint,
        }
    }

    fn from_stored(stored: Settings) -> Option<Self> {
        let deferral = settings::DeferralSettings {
            mode: Stored::from_stored(stored.mode)?,
            threshold: match stored.threshold {
                Threshold::Count(count) => {
                    crate::settings::Threshold::Count(count.try_into().ok()?)
                }
                Threshold::SearchLimit => crate::settings::Threshold::SearchLimit,
            },
            default_limit: stored.default_limit.try_into().ok()?,
            search_limit: stored.search_limit.try_into().ok()?,
            core: stored.core,
            immediate: stored.immediate,
            on_demand: stored.on_demand,
            search: Stored::from_stored(stored.search)?,
            delivery: Stored::from_stored(stored.delivery)?,
            declare_below: stored.declare_below,
            listing_bytes: stored.listing_bytes,
        };
        Some(Self {
            deferral,
            is_over_threshold: stored.is_over_threshold,
            description: stored.description,
            access_fingerprint: stored.access_fingerprint,
            prompt_version: 1,
        })
    }
}

impl Stored<Entry> for entry::JournalEntry {
    fn into_stored(self) -> Entry {
        Entry {
            drop_block_enabled: self.overrides.drop_block_enabled,
            stripped_turn_count: self.overrides.stripped_turn_count,
            tool_search_disabled: self.overrides.tool_search_disabled,
            style: self.style.into_stored(),
            forced_tools: self.forced_tools,
            rounds: self.rounds.into_stored(),
            showed_reasoning: self.showed_reasoning,
            script_calls: self.script_calls.into_stored(),
            script_result: self.script_result.into_stored(),
            continuation: self.continuation.into_stored(),
        }
    }

    fn from_stored(stored: Entry) -> Option<Self> {
        Some(Self {
            encoded_settings: None,
            origin: None,
            overrides: entry::RetryOverrides {
                drop_block_enabled: stored.drop_block_enabled,
                stripped_turn_count: stored.stripped_turn_count,
                tool_search_disabled: stored.tool_search_disabled,
            },
            style: Stored::from_stored(stored.style)?,
            forced_tools: stored.forced_tools,
            rounds: Stored::from_stored(stored.rounds)?,
            showed_reasoning: stored.showed_reasoning,
            script_calls: Stored::from_stored(stored.script_calls)?,
            script_result: Stored::from_stored(stored.script_result)?,
            continuation: Stored::from_stored(stored.continuation)?,
        })
    }
}

impl Stored<Part> for types::Part {
    fn into_stored(self) -> Part {
        Part { raw: self.raw, kind: self.kind.into_stored() }
    }

    fn from_stored(stored: Part) -> Option<Self> {
        Some(Self::new(stored.raw, Stored::from_stored(stored.kind)?))
    }
}

impl Stored<CallSlot> for entry::CallSlot {
    fn into_stored(self) -> CallSlot {
        let types::Call { id, name, namespace, wire_type, .. } = self.call;
        let source = match self.source {
            entry::ResultSource::Client(name) => ResultSource::Client(name),
            entry::ResultSource::Gateway(result) => ResultSource::Gateway(result.into_stored()),
            entry::ResultSource::Script(code) => ResultSource::Script(code),
        };
        CallSlot { id, name, namespace, wire_type, source }
    }

    fn from_stored(stored: CallSlot) -> Option<Self> {
        let CallSlot { id, name, namespace, wire_type, source } = stored;
        let call = types::Call { id, name, namespace, wire_type, ..types::Call::default() };
        let source = match source {
            ResultSource::Client(name) => entry::ResultSource::Client(name),
            ResultSource::Gateway(result) => {
                entry::ResultSource::Gateway(Stored::from_stored(result)?)
            }
            ResultSource::Script(code) => entry::ResultSource::Script(code),
        };
        Some(Self { call, source })
    }
}

impl Stored<Load> for (String, entry::LoadMethod) {
    fn into_stored(self) -> Load {
        Load { name: self.0, method: self.1.into_stored() }
    }

    fn from_stored(stored: Load) -> Option<Self> {
        Some((stored.name, Stored::from_stored(stored.method)?))
    }
}
