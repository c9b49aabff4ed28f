//! A host's assignment of tools to plugins.

use std::collections::HashMap;
use std::sync::Arc;

use crate::digest::{Digest, hash_parts};

/// A request extension that says which plugin or MCP server each tool comes from.
///
/// Without it, the layer derives the group from a name such as `mcp__crm__find_contact`. A group
/// structures the tool listing and the namespaces of hosted search, its name is searchable, and
/// [`Settings::immediate`](super::Settings::immediate) and
/// [`Settings::on_demand`](super::Settings::on_demand) accept its name. Access rules ignore groups.
///
/// Cloning is cheap, so build one value for each catalog and reuse it.
///
/// ```
/// use tower_toolgate::settings::ToolGroups;
///
/// let groups = ToolGroups::default()
///     .with_group("crm", ["find_contact", "create_deal"])
///     .with_group("billing", ["send_invoice"]);
/// let mut request = http::Request::new(());
/// request.extensions_mut().insert(groups);
/// ```
#[derive(Debug, Clone, Default)]
pub struct ToolGroups {
    groups_by_tool: Arc<HashMap<String, Arc<str>>>,
    /// Identifies the assignments in cache keys.
    digest: Digest,
}

impl ToolGroups {
    /// Assigns `tool_names`, spelled as in access rules, to `group`. A later assignment of the same
    /// tool replaces an earlier one.
    #[must_use]
    pub fn with_group(
        mut self,
        group: &str,
        tool_names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let group = Arc::<str>::from(group);
        let groups_by_tool = Arc::make_mut(&mut self.groups_by_tool);
        for tool_name in tool_names {
            let tool_name = tool_name.into();
            self.digest = hash_parts([&self.digest, group.as_bytes(), tool_name.as_bytes()]);
            groups_by_tool.insert(tool_name, Arc::clone(&group));
        }
        self
    }

    pub(crate) fn get_group(&self, tool_name: &str) -> Option<&str> {
        self.groups_by_tool.get(tool_name).map(|group| &**group)
    }

    pub(crate) fn get_digest(&self) -> &Digest {
        &self.digest
    }
}
