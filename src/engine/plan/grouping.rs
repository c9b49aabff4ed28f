//! Determines the server that each tool belongs to, for listings, namespaces and events.
//!
//! Grouping affects only how tools are presented. Authorization never reads it.

use super::catalog::Catalog;
use crate::access::ServerNaming;
use crate::search::split_plugin;
use crate::settings::ToolGroups;

/// A tool name, split into its server and the tool's own name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct GroupedName<'a> {
    pub(crate) server: Option<&'a str>,
    pub(crate) short_name: &'a str,
}

/// The host's groups and the naming convention of one catalog.
#[derive(Debug)]
pub(crate) struct Grouping {
    host_groups: Option<ToolGroups>,
    naming: ServerNaming,
}

impl Grouping {
    /// Only granted tools are examined, so that a denied tool cannot affect a listing.
    pub(super) fn new(catalog: &Catalog, host_groups: Option<ToolGroups>) -> Self {
        let naming =
            ServerNaming::from_tool_names(catalog.iter_granted().map(|(_, tool)| tool.name()));
        Self { host_groups, naming }
    }

    pub(super) fn get_host_group(&self, name: &str) -> Option<&str> {
        self.host_groups.as_ref()?.get_group(name)
    }

    pub(super) fn split_name<'a>(&'a self, name: &'a str) -> GroupedName<'a> {
        let parts = match (self.get_host_group(name), split_plugin(name)) {
            (Some(group), _) => Some((group, name)),
            // A tool of Gemini CLI can have `__` in its own name.
            (None, Some((plugin, short_name))) if !name.starts_with("mcp_") => {
                Some((plugin, short_name))
            }
            (None, _) => self.naming.split_name(name),
        };
        match parts {
            Some((server, short_name)) => GroupedName { server: Some(server), short_name },
            None => GroupedName { server: None, short_name: name },
        }
    }
}
