//! The tools that the layer adds to a request.

use super::catalog::Catalog;
use super::grouping::Grouping;
use super::placement::Placement;
use super::prompt::{PromptVersion, build_listing, server_index, v1, v2};
use crate::audit::Style;
use crate::engine::record::ConversationSettings;
use crate::json;
use crate::protocol::types::{InjectedTool, ProtocolSpec};

const SEARCH_NAME: &str = "ToolSearch";
const CALL_NAME: &str = "ToolCall";
const INDEX_NAME: &str = "ToolIndex";
const SCRIPT_NAME: &str = "ToolScript";

const CALL_SCHEMA: &str = r#"{"type":"object","properties":{"name":{"type":"string"},"arguments":{"type":"object","additionalProperties":true}},"required":["name","arguments"]}"#;
const SCRIPT_SCHEMA: &str =
    r#"{"type":"object","properties":{"code":{"type":"string"}},"required":["code"]}"#;

#[cfg(feature = "code-mode")]
const SCRIPT_INSTRUCTIONS: &str = crate::script::GUIDE;
/// Unused, since [`Style::Code`] is never selected in this build.
#[cfg(not(feature = "code-mode"))]
const SCRIPT_INSTRUCTIONS: &str = "";

/// Size of the listing for a script or for hosted search. Neither selects tools by name, so an
/// overview of the servers is enough.
const OVERVIEW_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct InjectedTools {
    /// `ToolSearch`, or `ToolIndex` under hosted search.
    pub(crate) search: Option<InjectedTool>,
    pub(crate) call: Option<InjectedTool>,
    pub(crate) script: Option<InjectedTool>,
}

impl InjectedTools {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &InjectedTool> {
        [&self.search, &self.call, &self.script].into_iter().flatten()
    }

    /// Returns the text that lists tools, which the conversation must keep.
    pub(super) fn get_listing_text(&self) -> Option<&String> {
        let tool = self.search.as_ref().or(self.script.as_ref());
        tool.map(|tool| &tool.description)
    }

    /// Returns the number of bytes that the layer adds to the prompt.
    pub(super) fn count_bytes(&self) -> usize {
        self.iter().map(|tool| tool.name.len() + tool.description.len() + tool.schema.len()).sum()
    }
}

/// The inputs of [`InjectedTools`].
pub(super) struct InjectedToolsBuilder<'a> {
    pub(super) spec: &'a ProtocolSpec,
    pub(super) catalog: &'a Catalog,
    pub(super) grouping: &'a Grouping,
    pub(super) placements: &'a [Placement],
    pub(super) conversation: &'a ConversationSettings,
}

impl InjectedToolsBuilder<'_> {
    pub(super) fn build(&self, style: Style) -> InjectedTools {
        let mut injected = InjectedTools::default();
        match style {
            Style::Eager => {}
            Style::Hosted => injected.search = self.build_index_tool(),
            Style::Code => injected.script = Some(self.build_script_tool()),
            Style::Native => {
                let name = self.spec.native_search_name.unwrap_or(SEARCH_NAME);
                injected.search = Some(self.build_search_tool(name));
            }
            Style::Declare => injected.search = Some(self.build_search_tool(SEARCH_NAME)),
            Style::Inline | Style::Mixed => {
                let search = self.build_search_tool(SEARCH_NAME);
                injected.call = Some(self.build_call_tool(&search.name));
                injected.search = Some(search);
            }
        }
        injected
    }

    fn build_search_tool(&self, name: &str) -> InjectedTool {
        let settings = &self.conversation.deferral;
        let description =
            self.get_stored_description().unwrap_or_else(|| match self.get_version() {
                PromptVersion::V1 => {
                    v1::build_search_description(settings, &self.list_deferred_names())
                }
                PromptVersion::V2 => {
                    self.append_listing(v2::SEARCH_INSTRUCTIONS, settings.listing_bytes)
                }
            });
        let schema = match self.get_version() {
            PromptVersion::V1 => v1::SEARCH_SCHEMA.to_owned(),
            PromptVersion::V2 => v2::build_search_schema(settings),
        };
        InjectedTool { name: self.find_unused_name(name), description, schema }
    }

    /// An API that loads by name shows the model nothing about deferred tools, and its search tool
    /// takes no description. A model that calls this tool anyway is answered as by `ToolSearch`.
    fn build_index_tool(&self) -> Option<InjectedTool> {
        let max_bytes = self.conversation.deferral.listing_bytes.min(OVERVIEW_BYTES);
        if !self.spec.loads_by_name || self.get_version() == PromptVersion::V1 || max_bytes == 0 {
            return None;
        }
        let stored_description = &self.conversation.description;
        let description = if server_index::is_description(stored_description) {
            stored_description.clone()
        } else {
            server_index::build_description(self.grouping, &self.list_deferred_names(), max_bytes)
        };
        let name = self.find_unused_name(INDEX_NAME);
        Some(InjectedTool { name, description, schema: server_index::SCHEMA.into() })
    }

    fn build_call_tool(&self, search_name: &str) -> InjectedTool {
        let description = match self.get_version() {
            PromptVersion::V1 => v1::build_call_description(SEARCH_NAME),
            PromptVersion::V2 => v2::build_call_description(search_name),
        };
        let name = self.find_unused_name(CALL_NAME);
        InjectedTool { name, description, schema: CALL_SCHEMA.into() }
    }

    fn build_script_tool(&self) -> InjectedTool {
        let instructions = format!("{SCRIPT_INSTRUCTIONS}\n");
        let description =
            self.get_stored_description().unwrap_or_else(|| match self.get_version() {
                PromptVersion::V1 => {
                    instructions + &v1::build_listing(&self.list_deferred_names(), 0)
                }
                PromptVersion::V2 => self.append_listing(&instructions, OVERVIEW_BYTES),
            });
        let name = self.find_unused_name(SCRIPT_NAME);
        InjectedTool { name, description, schema: SCRIPT_SCHEMA.into() }
    }

    fn get_version(&self) -> PromptVersion {
        PromptVersion::from_settings(self.conversation)
    }

    /// Returns the tool description that the conversation already uses. One that started with
    /// hosted search has stored that of its index tool instead.
    fn get_stored_description(&self) -> Option<String> {
        let description = &self.conversation.description;
        let is_usable = !description.is_empty() && !server_index::is_description(description);
        is_usable.then(|| description.clone())
    }

    fn append_listing(&self, instructions: &str, max_listing_bytes: usize) -> String {
        let available_bytes = self.get_max_description_bytes().saturating_sub(instructions.len());
        let max_bytes = max_listing_bytes.min(available_bytes);
        instructions.to_owned()
            + &build_listing(self.grouping, &self.list_deferred_names(), max_bytes)
    }

    /// Returns the API's limit on a description. The limit does not apply if a client tool in the
    /// same request exceeds it, since a provider that enforces it would reject the request anyway.
    fn get_max_description_bytes(&self) -> usize {
        let Some(limit) = self.spec.max_description_chars else {
            return usize::MAX;
        };
        let entries = self.catalog.iter().zip(self.placements);
        let client_exceeds_limit = entries
            .filter(|(entry, placement)| entry.granted.is_some() && !placement.deferred)
            .filter_map(|(entry, _)| json::parse_string(entry.tool.description()).ok())
            .any(|description| description.chars().count() > limit);
        if client_exceeds_limit { usize::MAX } else { limit }
    }

    fn list_deferred_names(&self) -> Vec<&str> {
        let entries = self.catalog.iter().zip(self.placements);
        let deferred_entries = entries.filter(|(_, placement)| placement.deferred);
        deferred_entries.map(|(entry, _)| entry.tool.name()).collect()
    }

    /// Returns the first of `base`, `base_2`, `base_3` and so on that no client tool has.
    fn find_unused_name(&self, base: &str) -> String {
        let mut name = base.to_owned();
        let mut suffix = 1;
        while self.catalog.get_by_name(&name).is_some() {
            suffix += 1;
            name = format!("{base}_{suffix}");
        }
        name
    }
}

/// Returns a tool for an API that rejects a history with calls unless some tool is declared.
pub(crate) fn build_placeholder_tool() -> InjectedTool {
    InjectedTool {
        name: "NoTools".into(),
        description: "No tools are available. Do not call this one.".into(),
        schema: r#"{"type":"object","properties":{}}"#.into(),
    }
}
