//! Reads tool definitions outside a request, to check a policy against them.
//!
//! Definitions are parsed by the same protocol adapters as those in a request.
//!
//! ```
//! use tower_toolgate::Policy;
//! use tower_toolgate::access::Access;
//!
//! let json = r#"[{"name": "read_row"}, {"type": "function", "function": {"name": "drop_table"}}]"#;
//! let tools = tower_toolgate::tools::parse_tools(json)?;
//! let access = Access::new(Policy::allow_all().deny(["drop_*"]), None)?;
//!
//! assert!(tools[0].authorize(&access).is_allowed());
//! assert!(!tools[1].authorize(&access).is_allowed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod definition;
mod parser;

pub use crate::engine::parse_selection;
pub use definition::ToolDefinition;
pub use parser::{ParseToolsError, parse_tools};
