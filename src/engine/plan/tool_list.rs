//! Serializes the upstream tool list. Client tools enter it only as [`Granted`] values.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::catalog::Catalog;
use super::injected_tools::InjectedTools;
use super::placement::Placement;
use crate::access::{ExecutionClass, Granted};
use crate::audit::Style;
use crate::json;
use crate::protocol::types::{Namespace, Tool, ToolKind, ToolListEntry};
use crate::protocol::{EntryWithCacheControl, Protocol};

pub(super) struct ToolListBuilder<'a> {
    pub(super) protocol: &'static dyn Protocol,
    pub(super) style: Style,
    pub(super) catalog: &'a Catalog,
    pub(super) placements: &'a [Placement],
    pub(super) namespaces: &'a [Option<Arc<Namespace>>],
    pub(super) injected: &'a InjectedTools,
}

/// A tool list under construction.
#[derive(Default)]
struct ToolList<'a> {
    entries: Vec<EntryWithCacheControl<'a>>,
    /// The cache marker of a removed or deferred tool, if no later tool has its own.
    displaced_cache_control: Option<&'a str>,
    /// Some entry is left for the provider to load.
    has_provider_deferred: bool,
}

impl<'a> ToolListBuilder<'a> {
    /// `declared` are the catalog indexes of deferred tools to send in full.
    pub(super) fn serialize(&self, declared: &[usize]) -> json::Result<Bytes> {
        let mut list = self.list_client_tools(&declared.iter().copied().collect());
        self.append_injected_tools(&mut list);
        list.restore_cache_control();
        // Declared tools come last, so that the cached prefix before them stays valid.
        if !self.sends_deferred_tools() {
            let entries = declared.iter().filter_map(|index| self.catalog.get(*index));
            for tool in entries.filter_map(|entry| entry.granted) {
                list.entries.push((ToolListEntry::Client { tool, defer: false }, None));
            }
        }
        Ok(self.protocol.serialize_tool_list(&list.entries)?.into())
    }

    /// Returns whether deferred tools are in the list with a deferral flag, instead of omitted.
    fn sends_deferred_tools(&self) -> bool {
        self.style == Style::Hosted
            || (self.style == Style::Native && self.protocol.spec().loads_by_name)
    }

    fn list_client_tools(&self, declared: &HashSet<usize>) -> ToolList<'a> {
        let keeps_client_deferral = self.keeps_client_deferral();
        let keeps_hosted_search = self.keeps_client_hosted_search();
        let sends_deferred_tools = self.sends_deferred_tools();
        let mut list = ToolList::default();
        let entries = self.catalog.iter().zip(self.placements);
        for (index, (entry, placement)) in entries.enumerate() {
            let cache_control = entry.cache_control;
            match entry.granted {
                Some(tool) if tool.kind == ToolKind::HostedSearch && !keeps_hosted_search => {}
                Some(tool) if !placement.deferred => {
                    let defer = tool.is_deferred && keeps_client_deferral;
                    list.push_with_cache_control(
                        ToolListEntry::Client { tool, defer },
                        cache_control,
                    );
                    continue;
                }
                Some(tool) if sends_deferred_tools && declared.contains(&index) => {
                    list.entries.push((ToolListEntry::Client { tool, defer: false }, None));
                }
                Some(tool) if sends_deferred_tools => {
                    list.push_deferred(tool, self.namespaces.get(index).and_then(Option::as_ref));
                }
                Some(_) | None => {}
            }
            list.displaced_cache_control = list.displaced_cache_control.or(cache_control);
        }
        list
    }

    /// The client's deferral flags need its search tool, and at least one tool without the flag.
    fn keeps_client_deferral(&self) -> bool {
        let is_search_denied = self
            .catalog
            .iter_denials()
            .any(|(tool, _)| tool.identity.class == ExecutionClass::Search);
        !is_search_denied && self.catalog.iter_granted().any(|(_, tool)| !tool.is_deferred)
    }

    /// An API that does not load by name rejects hosted search without a deferred tool.
    fn keeps_client_hosted_search(&self) -> bool {
        self.protocol.spec().loads_by_name
            || self.catalog.iter_granted().any(|(_, tool)| tool.is_deferred)
    }

    fn append_injected_tools(&self, list: &mut ToolList<'a>) {
        if let Some(search) = &self.injected.search {
            let entry = match self.style {
                Style::Native => ToolListEntry::NativeSearch(search),
                _ => ToolListEntry::Injected(search),
            };
            list.entries.push((entry, None));
        }
        for tool in self.injected.call.iter().chain(&self.injected.script) {
            list.entries.push((ToolListEntry::Injected(tool), None));
        }
        let accepts_hosted_search =
            list.has_provider_deferred || self.protocol.spec().loads_by_name;
        if self.style == Style::Hosted && accepts_hosted_search {
            list.entries.push((ToolListEntry::HostedSearch, None));
        }
    }
}

impl<'a> ToolList<'a> {
    fn push_with_cache_control(
        &mut self,
        entry: ToolListEntry<'a>,
        cache_control: Option<&'a str>,
    ) {
        self.entries.push((entry, cache_control));
        if cache_control.is_some() {
            self.displaced_cache_control = None;
        }
    }

    fn push_deferred(
        &mut self,
        tool: &'a Granted<Arc<Tool>>,
        namespace: Option<&'a Arc<Namespace>>,
    ) {
        let entry = match namespace {
            Some(namespace) => ToolListEntry::Namespaced { tool, group: namespace },
            None => ToolListEntry::Client { tool, defer: true },
        };
        self.entries.push((entry, None));
        self.has_provider_deferred = true;
    }

    /// Moves a displaced cache marker to the last entry that is in the prompt.
    fn restore_cache_control(&mut self) {
        let last_in_prompt = self
            .entries
            .iter_mut()
            .rfind(|(entry, _)| !matches!(entry, ToolListEntry::Client { defer: true, .. }));
        if let Some((_, cache_control)) = last_in_prompt {
            *cache_control = cache_control.or(self.displaced_cache_control);
        }
    }
}
