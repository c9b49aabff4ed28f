//! One parsed tool definition.

use crate::access::{Access, ExecutionClass, Pattern, Verdict};
use crate::protocol::types::{Tool, ToolKind};
use crate::search::Document;

/// A client's tool, a provider-defined tool or a remote MCP server.
#[derive(Debug, Clone)]
pub struct ToolDefinition(pub(super) Tool);

impl ToolDefinition {
    /// The name that rules match. A tool in a namespace is `namespace__name`.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The schema of the arguments as JSON text, or an empty string if there is none.
    pub fn schema(&self) -> &str {
        self.0.schema()
    }

    /// Whether a provider defines the tool, or it is a remote server.
    pub fn is_builtin(&self) -> bool {
        !matches!(self.0.kind, ToolKind::Function | ToolKind::Freeform)
    }

    /// Whether it is a client's script tool, which can call other tools.
    pub fn is_script(&self) -> bool {
        self.0.identity.class == ExecutionClass::Script
    }

    /// Whether it is a script tool whose runtime the layer does not recognize. The layer cannot
    /// check the calls in its scripts.
    pub fn is_unchecked_script(&self) -> bool {
        self.is_script() && self.0.identity.script_runtime.is_none()
    }

    /// Whether it searches for other tools, and so needs no grant.
    pub fn is_search(&self) -> bool {
        self.0.identity.class == ExecutionClass::Search
    }

    /// Whether `pattern` in an allow list matches its name, or its provider's versioned type.
    pub fn is_named_by(&self, pattern: &Pattern) -> bool {
        let versioned_type = self.0.identity.versioned_type.as_deref();
        pattern.matches(self.name()) || versioned_type.is_some_and(|name| pattern.matches(name))
    }

    /// Converts it to a document for a search corpus.
    pub fn to_document(&self) -> Document {
        Document::from_json(self.name().into(), self.0.description().into(), self.schema().into())
    }

    /// Returns the verdict that the layer gives on this definition.
    pub fn authorize(&self, access: &Access) -> Verdict {
        access.authorize_tool(&self.0.identity, ()).0
    }

    /// Returns the verdict that the layer gives on a call with `arguments`, which is JSON text.
    pub fn authorize_call(&self, access: &Access, arguments: &str) -> Verdict {
        access.authorize_call(&self.0.identity, arguments, ()).verdict
    }

    /// Whether an enforced argument, `files`, `shell` or `web` rule of `access` applies to its calls.
    pub fn has_call_rules(&self, access: &Access) -> bool {
        access.has_call_rules(&self.0.identity)
    }
}
