//! Operator settings. Access rules are in [`crate::access`].

mod api;
mod bounded;
mod capabilities;
mod limits;
mod tool_groups;

use serde::{Deserialize, Serialize};

pub use api::Api;
pub use bounded::{Bounded, OutOfRange, SearchLimit};
pub use capabilities::{Capabilities, ModelRule};
pub use limits::Limits;
pub use tool_groups::ToolGroups;

/// How tools are offered to the model.
///
/// A running conversation keeps the fields from `mode` to `listing_bytes` as they were when it
/// started. The others apply from the next request.
///
/// ```
/// use tower_toolgate::{Settings, settings::Threshold};
///
/// let settings = Settings {
///     threshold: Threshold::Count(25.try_into()?),
///     immediate: vec!["mcp__time__*".into()],
///     ..Settings::default()
/// };
/// # Ok::<(), tower_toolgate::settings::OutOfRange>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// Whether tools are deferred.
    pub mode: Mode,
    /// Tools that match none of `core`, `immediate` and `on_demand` are deferred when their count
    /// exceeds this.
    pub threshold: Threshold,
    /// Maximum number of tools that a query loads when the model passes no `limit`.
    pub default_limit: SearchLimit,
    /// Upper bound on the `limit` that the model passes.
    pub search_limit: SearchLimit,
    /// Case-insensitive names of tools that are always sent in full. `Bash`, `Read`, `Edit`, `Grep`
    /// and `Write` also match the equivalent tools of other clients.
    pub core: Vec<String>,
    /// Names and patterns that are always sent in full. An exact name overrides a pattern.
    pub immediate: Vec<String>,
    /// Names and patterns that are deferred even below the threshold.
    pub on_demand: Vec<String>,
    /// Whether the provider or the gateway runs tool search.
    pub search: Search,
    /// How a loaded definition is delivered to the model when the gateway searches.
    pub delivery: Delivery,
    /// [`Delivery::Auto`] declares a loaded tool while the conversation is shorter than this many
    /// bytes, since the cache miss is still cheap, and delivers it inline after that. On Messages
    /// and Converse the miss includes the tools that are sent, so their size counts too.
    pub declare_below: usize,
    /// Maximum size in bytes of the list of tool names in `ToolSearch`'s description.
    pub listing_bytes: usize,
    /// Capability overrides by model name. The first match applies, before the built-in table.
    pub models: Vec<ModelRule>,
    /// Forward everything unchanged, and only record what would have been deferred or denied.
    pub dry_run: bool,
    /// Size limits and timeouts.
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            threshold: Threshold::Count(Bounded::from_constant::<10>()),
            default_limit: Bounded::from_constant::<8>(),
            search_limit: Bounded::from_constant::<20>(),
            core: ["Bash", "Read", "Edit", "Grep", "Write"].map(String::from).into(),
            immediate: Vec::new(),
            on_demand: ["ListMcpResources", "ReadMcpResource"].map(String::from).into(),
            search: Search::default(),
            delivery: Delivery::default(),
            declare_below: 16 << 10,
            listing_bytes: 6 << 10,
            models: Vec::new(),
            dry_run: false,
            limits: Limits::default(),
        }
    }
}

/// Whether tools are deferred. Grants apply in every mode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Core tools are sent, and the model searches for the rest.
    #[default]
    Deferred,
    /// Every granted tool is sent.
    Eager,
    /// Core tools are sent, and the model calls the rest from a script.
    ///
    /// Without the `code-mode` feature, the layer logs a warning and behaves as [`Mode::Eager`].
    Code,
}

/// How many tools are sent before deferral starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Threshold {
    /// A fixed tool count.
    Count(Bounded<100>),
    /// The value of [`Settings::search_limit`]. `ToolSearch` is offered below the threshold too.
    SearchLimit,
}

/// Whether the provider or the gateway runs tool search.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Search {
    /// The provider where the model has hosted search, else the gateway.
    #[default]
    Auto,
    /// The provider on any model of an API that has hosted search, unless it rejects that.
    Provider,
    /// The gateway, with `ToolSearch`.
    Gateway,
}

/// How a loaded definition is delivered to the model when the gateway searches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delivery {
    /// Native loading if the model supports it; otherwise see [`Settings::declare_below`].
    #[default]
    Auto,
    /// Appended to `tools`, which causes a prompt cache miss.
    Declare,
    /// In the search result, to be called through `ToolCall`.
    ///
    /// Without the `inline` feature, the layer logs a warning and behaves as
    /// [`Delivery::Declare`].
    Inline,
}
