//! Resolves a name to its declaration, among all tools that one request declares.

use std::collections::HashSet;
use std::sync::Arc;

use crate::access::{Access, ExecutionClass, Granted, ToolIdentity};
use crate::audit::Style;
use crate::engine::cache::SharedCache;
use crate::engine::plan::ToolPlan;
use crate::engine::plan::catalog::{Catalog, CatalogEntry, merge_server_identity};
use crate::engine::plan::planner::PlanRequest;
use crate::escape::quote_escaped;
use crate::protocol::types::{Tool, ToolKind, ToolReference, qualify_name};
use crate::settings::Limits;
use crate::{ErrorCode, Refusal};

/// Maximum number of tools with one wire name that a reference is compared with. Without it, the
/// work would be the product of the reference count and the tool count.
const MAX_WIRE_NAME_MATCHES: usize = 256;

pub(crate) struct ToolResolver {
    pub(crate) plan: Arc<ToolPlan>,
    pub(crate) access: Access,
    pub(crate) cache: Arc<SharedCache>,
    /// Tools that are defined outside the tool list: in the parameters or the history.
    pub(crate) out_of_band_tools: Catalog,
    /// The pointer addresses of the denied tools in `out_of_band_tools`.
    denied_addresses: HashSet<usize>,
    /// Tools that the client has removed in the history.
    removed_names: HashSet<String>,
    /// The tools to which `tool_choice` restricts the model, if it does.
    chosen_names: Option<HashSet<String>>,
    remote_servers: Vec<Arc<Tool>>,
    /// The provider stores earlier turns, which can declare tools that the request omits.
    has_stored_history: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct ResolvedTool<'a> {
    /// The index in the plan's catalog, or `None` for an out-of-band tool.
    pub(crate) index: Option<usize>,
    pub(crate) entry: CatalogEntry<'a>,
}

impl<'a> ResolvedTool<'a> {
    fn from_plan((index, entry): (usize, CatalogEntry<'a>)) -> Self {
        Self { index: Some(index), entry }
    }

    fn from_out_of_band((_, entry): (usize, CatalogEntry<'a>)) -> Self {
        Self { index: None, entry }
    }
}

impl ToolResolver {
    /// `plan` is the plan for `plan_request`, and `param_references` are the tool references in the
    /// request's parameters.
    pub(crate) fn new(
        plan: Arc<ToolPlan>,
        plan_request: &PlanRequest<'_>,
        param_references: &[ToolReference],
        cache: Arc<SharedCache>,
    ) -> Result<Self, Refusal> {
        let request = plan_request.request;
        let limits = &plan_request.settings.values.limits;
        let options = &request.options;
        let mut resolver = Self {
            plan,
            access: plan_request.access.clone(),
            cache,
            out_of_band_tools: Catalog::default(),
            denied_addresses: HashSet::new(),
            removed_names: HashSet::new(),
            chosen_names: None,
            remote_servers: plan_request.servers.to_vec(),
            has_stored_history: options.previous_response_id.is_some() || options.uses_thread,
        };
        let history_references =
            request.history.iter_items().flat_map(|(_, entry)| &entry.tool_references);
        for reference in param_references.iter().chain(history_references) {
            resolver.add_reference(reference, limits)?;
        }
        if let Some(names) = &options.tool_choice.allowed_names {
            let chosen_tools = names.iter().filter_map(|name| resolver.resolve_name("", name));
            let chosen_names = chosen_tools.map(|tool| tool.entry.tool.name().to_owned());
            resolver.chosen_names = Some(chosen_names.collect());
        }
        Ok(resolver)
    }

    fn add_reference(&mut self, reference: &ToolReference, limits: &Limits) -> Result<(), Refusal> {
        match reference {
            ToolReference::Definition(tool) => {
                if !self.add_out_of_band_tool(tool, limits)? {
                    self.denied_addresses.insert(Arc::as_ptr(tool).addr());
                }
            }
            ToolReference::ProviderManaged(tool) => {
                if !self.add_out_of_band_tool(tool, limits)? {
                    return Err(refuse_provider_managed(tool));
                }
            }
            ToolReference::Name(name) => {
                self.removed_names.remove(name);
            }
            ToolReference::Removal(name) => {
                self.removed_names.insert(name.clone());
            }
            ToolReference::RemoteTool(..) | ToolReference::ClientDeferral => {}
        }
        Ok(())
    }

    /// Returns whether `tool` is granted.
    fn add_out_of_band_tool(&mut self, tool: &Arc<Tool>, limits: &Limits) -> Result<bool, Refusal> {
        if self.out_of_band_tools.len() + self.plan.catalog.len() >= limits.tools {
            let subject = "the number of tools";
            return Err(Refusal::limit_exceeded(subject, limits.tools, "tools"));
        }
        let identity = self.build_identity(tool);
        self.out_of_band_tools.add_tool(tool, &identity, &self.access, limits)
    }

    /// Returns the declaration that a call or a reference names. A namespace that the layer or the
    /// provider added is ignored, and the client's namespace is optional if `name` is unique.
    pub(crate) fn resolve_name(&self, namespace: &str, name: &str) -> Option<ResolvedTool<'_>> {
        if namespace.is_empty() {
            return self.get_by_name(name).or_else(|| self.get_by_unique_wire_name(name));
        }
        let is_toolset = |tool: &ResolvedTool<'_>| tool.entry.tool.kind == ToolKind::Toolset;
        let is_top_level = |tool: &ResolvedTool<'_>| tool.entry.tool.namespaces.is_empty();
        self.get_by_name(&qualify_name(namespace, name))
            .or_else(|| self.get_by_name(namespace).filter(is_toolset))
            .or_else(|| self.get_by_name(name).filter(is_top_level))
    }

    fn get_by_name(&self, name: &str) -> Option<ResolvedTool<'_>> {
        match self.plan.catalog.get_by_name(name) {
            Some(indexed_entry) => Some(ResolvedTool::from_plan(indexed_entry)),
            None => self.out_of_band_tools.get_by_name(name).map(ResolvedTool::from_out_of_band),
        }
    }

    fn get_by_unique_wire_name(&self, wire_name: &str) -> Option<ResolvedTool<'_>> {
        let mut matches = self.iter_by_wire_name(wire_name);
        let first_match = matches.next()?;
        matches.next().is_none().then_some(first_match)
    }

    /// Returns the tools that have `wire_name` on the wire and a different name in access rules.
    pub(crate) fn iter_by_wire_name<'a>(
        &'a self,
        wire_name: &str,
    ) -> impl Iterator<Item = ResolvedTool<'a>> {
        let in_plan = self.plan.catalog.get_by_wire_name(wire_name);
        let out_of_band = self.out_of_band_tools.get_by_wire_name(wire_name);
        in_plan.map(ResolvedTool::from_plan).chain(out_of_band.map(ResolvedTool::from_out_of_band))
    }

    /// Equivalent to [`Self::keeps_reference`] for a reference that was passed to [`Self::new`],
    /// but does not authorize a definition again.
    pub(crate) fn keeps_parsed_reference(&self, reference: &ToolReference) -> bool {
        match reference {
            ToolReference::Definition(tool) | ToolReference::ProviderManaged(tool) => {
                !self.denied_addresses.contains(&Arc::as_ptr(tool).addr())
            }
            _ => self.keeps_reference(reference),
        }
    }

    /// Returns whether `reference` may remain in the upstream request.
    pub(crate) fn keeps_reference(&self, reference: &ToolReference) -> bool {
        match reference {
            ToolReference::Definition(tool) | ToolReference::ProviderManaged(tool) => {
                self.is_granted(&self.build_identity(tool))
            }
            ToolReference::Name(name) => self.is_name_granted(name),
            // The provider rejects the removal of an undeclared tool. `get_usable` enforces it.
            ToolReference::Removal(name) => !self.is_omitted(name) && self.is_name_granted(name),
            ToolReference::RemoteTool(label, name) => self.is_remote_tool_granted(label, name),
            ToolReference::ClientDeferral => true,
        }
    }

    fn is_granted(&self, identity: &ToolIdentity) -> bool {
        let (_, granted) = self.access.authorize_tool(identity, ());
        granted.is_some()
    }

    fn is_name_granted(&self, name: &str) -> bool {
        let wire_name_matches = self.iter_by_wire_name(name).take(MAX_WIRE_NAME_MATCHES);
        let mut matches =
            self.resolve_name("", name).into_iter().chain(wire_name_matches).peekable();
        if matches.peek().is_none() {
            return self.has_stored_history && self.access.tool(name).is_allowed();
        }
        matches.any(|tool| tool.entry.granted.is_some())
    }

    fn is_remote_tool_granted(&self, server_label: &str, name: &str) -> bool {
        let mut matches = self.iter_by_wire_name(server_label).take(MAX_WIRE_NAME_MATCHES);
        let Some(server) = matches.find(|tool| tool.entry.tool.kind == ToolKind::Server) else {
            return false;
        };
        let address = server.entry.tool.name();
        let tool = Tool::new_server("", server_label, address, Some(vec![name.to_owned()]));
        self.is_granted(&tool.identity)
    }

    /// Returns `tool` if it is granted and the client's own restrictions let the model call it.
    pub(crate) fn get_usable<'a>(&self, tool: ResolvedTool<'a>) -> Option<&'a Granted<Arc<Tool>>> {
        let granted = tool.entry.granted?;
        let name = granted.name();
        let is_usable = !granted.is_indirect_only
            && !self.removed_names.contains(name)
            && self.chosen_names.as_ref().is_none_or(|names| names.contains(name));
        is_usable.then_some(granted)
    }

    /// Returns the usable tool at `index` of the plan's catalog.
    pub(crate) fn get_usable_by_index(&self, index: usize) -> Option<&Granted<Arc<Tool>>> {
        let entry = self.plan.catalog.get(index)?;
        self.get_usable(ResolvedTool { index: Some(index), entry })
    }

    /// Returns the usable tool with exactly this name, and its index in the plan's catalog.
    pub(crate) fn get_usable_by_name(&self, name: &str) -> Option<(usize, &Granted<Arc<Tool>>)> {
        let (index, _) = self.plan.catalog.get_by_name(name)?;
        Some((index, self.get_usable_by_index(index)?))
    }

    /// Returns whether every name resolves the same for all requests that share the plan.
    pub(crate) fn depends_on_plan_only(&self) -> bool {
        self.out_of_band_tools.is_empty() && !self.has_stored_history
    }

    /// Returns whether the request declares any granted tool.
    pub(crate) fn has_tools(&self) -> bool {
        self.plan.counts.sent + self.plan.counts.deferred > 0
            || self.out_of_band_tools.len() > self.out_of_band_tools.count_denials()
    }

    /// Returns whether the tool `name` is deferred by omission from the upstream tool list.
    fn is_omitted(&self, name: &str) -> bool {
        let index = self.resolve_name("", name).and_then(|tool| tool.index);
        !matches!(self.plan.style, Style::Hosted | Style::Native)
            && index.is_some_and(|index| self.plan.is_deferred(index))
    }

    /// Returns the identity under which an out-of-band `tool` is authorized.
    fn build_identity(&self, tool: &Tool) -> ToolIdentity {
        let merged_identity = if tool.kind == ToolKind::Server {
            let toolset = self.plan.catalog.get_by_wire_name(&tool.wire_name).next();
            toolset.and_then(|(_, entry)| merge_server_identity(tool, entry.tool))
        } else {
            let mut servers = self.remote_servers.iter();
            servers.find_map(|server| merge_server_identity(server, tool))
        };
        merged_identity.unwrap_or_else(|| tool.identity.clone())
    }
}

fn refuse_provider_managed(tool: &Tool) -> Refusal {
    let name = quote_escaped(tool.name());
    let message = match tool.identity.class {
        ExecutionClass::Provider => format!(
            "the request uses {name}, which can give the model tools that the gateway cannot see; \
             remove it, or have the operator put {name} on the allow list"
        ),
        _ => format!(
            "a signed block of the history defines the denied tool {name}; start a new conversation"
        ),
    };
    Refusal::new(ErrorCode::ToolDenied, message)
}
