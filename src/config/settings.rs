//! `[loading]`, `[[models]]` and `[limits]`: the tables that become [`Settings`].

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::error::{ConfigError, KeyPath};
use super::tool_rule::{RuleKind, ToolRule};
use super::values::{Count, Name, Size, Time, to_strings};
use crate::settings::{
    Api, Capabilities, Delivery, Limits, Mode, ModelRule, Search, SearchLimit, Settings, Threshold,
};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct LoadingTable {
    mode: Mode,
    threshold: Option<ThresholdValue>,
    default_limit: Option<SearchLimit>,
    search_limit: Option<SearchLimit>,
    core: Option<Vec<Name>>,
    immediate: Vec<Name>,
    on_demand: Option<Vec<Name>>,
    search: Search,
    delivery: Delivery,
    declare_below: Option<Size<0>>,
    listing_bytes: Option<Size<0>>,

    // Read by `toolgate serve` only.
    ranker: IgnoredAny,
    ranker_model: IgnoredAny,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct ThresholdValue(Threshold);

#[derive(Debug, Deserialize)]
pub(super) struct ModelTable {
    model: Name,
    api: Option<Api>,
    #[serde(default)]
    tool_search: bool,
    #[serde(default)]
    binds_reasoning: bool,
}

/// Declares `LimitsTable` with one key for each field of [`Limits`]. The struct literal stops
/// compiling when `Limits` gains a field that is not listed.
macro_rules! declare_limits_table {
    ($($key:ident: $value:ty,)*) => {
        #[derive(Debug, Default, Deserialize)]
        pub(super) struct LimitsTable {
            $($key: Option<$value>,)*
        }

        impl LimitsTable {
            fn build_limits(&self) -> Limits {
                let default = Limits::default();
                Limits { $($key: self.$key.map_or(default.$key, Into::into),)* }
            }
        }
    };
}

declare_limits_table! {
    request_bytes: Size,
    buffered_bytes: Size,
    reply_bytes: Size,
    cache_bytes: Size,
    tools: Count,
    chat_tools: Count,
    gemini_tools: Count,
    name_bytes: Size,
    depth: Count,
    query_bytes: Size,
    rounds: Count<1000>,
    keep_alive: Time,
    store_timeout: Time,
    grants_timeout: Time,
    authorizer_timeout: Time,
    script_time: Time,
    script_memory_bytes: Size,
    script_stack_bytes: Size,
    script_calls: Count,
    script_output_bytes: Size,
}

pub(super) fn build_settings(
    loading: &LoadingTable,
    models: &[ModelTable],
    limits: &LimitsTable,
) -> Result<Settings, ConfigError> {
    loading.check_lists_are_disjoint()?;
    let default = Settings::default();
    Ok(Settings {
        mode: loading.mode,
        threshold: loading.threshold.map_or(default.threshold, |threshold| threshold.0),
        default_limit: loading.default_limit.unwrap_or(default.default_limit),
        search_limit: loading.search_limit.unwrap_or(default.search_limit),
        core: loading.core.as_deref().map_or(default.core, to_strings),
        immediate: to_strings(&loading.immediate),
        on_demand: loading.on_demand.as_deref().map_or(default.on_demand, to_strings),
        search: loading.search,
        delivery: loading.delivery,
        declare_below: loading.declare_below.map_or(default.declare_below, usize::from),
        listing_bytes: loading.listing_bytes.map_or(default.listing_bytes, usize::from),
        models: models.iter().map(ModelRule::from).collect(),
        limits: limits.build_limits(),
        ..default
    })
}

impl LoadingTable {
    pub(super) fn list_rules(&self) -> Vec<ToolRule> {
        let path = KeyPath::from_key("loading");
        let on_demand = self.on_demand.as_deref().unwrap_or_default();
        ToolRule::from_list(RuleKind::Loading, path.join_key("immediate"), &self.immediate)
            .chain(ToolRule::from_list(RuleKind::Loading, path.join_key("on_demand"), on_demand))
            .collect()
    }

    fn check_lists_are_disjoint(&self) -> Result<(), ConfigError> {
        let mut on_demand = self.on_demand.iter().flatten();
        match on_demand.position(|name| self.immediate.contains(name)) {
            Some(index) => Err(ConfigError::new(
                KeyPath::from_key("loading").join_key("on_demand").join_index(index),
                "this name is also in `immediate`; keep it in one list",
            )),
            None => Ok(()),
        }
    }
}

impl TryFrom<Value> for ThresholdValue {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        if value == "search_limit" {
            return Ok(Self(Threshold::SearchLimit));
        }
        match value.as_i64().map(TryInto::try_into) {
            Some(Ok(count)) => Ok(Self(Threshold::Count(count))),
            _ => Err(format!(
                "invalid value {value}; give an integer from 1 to 100, or \"search_limit\""
            )),
        }
    }
}

impl From<&ModelTable> for ModelRule {
    fn from(table: &ModelTable) -> Self {
        let capabilities =
            Capabilities { tool_search: table.tool_search, binds_reasoning: table.binds_reasoning };
        Self { model: table.model.0.clone(), api: table.api, capabilities }
    }
}
