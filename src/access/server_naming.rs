//! How clients put an MCP server's name into the names of its tools.

use super::client_tools;

/// Built-in tools that only opencode declares.
const OPENCODE_MARKERS: [&str; 2] = ["webfetch", "todowrite"];

/// The spellings of MCP tool names that one tool list can contain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerNaming {
    /// `mcp__S__T`, or Gemini CLI's `mcp_S_T`.
    Prefixed,
    /// Also opencode's `S_T`, which cannot be told from an ordinary name in other clients.
    Unprefixed,
}

impl ServerNaming {
    pub(crate) fn from_tool_names<'a>(tool_names: impl IntoIterator<Item = &'a str>) -> Self {
        if tool_names.into_iter().any(|name| OPENCODE_MARKERS.contains(&name)) {
            Self::Unprefixed
        } else {
            Self::Prefixed
        }
    }

    /// Splits `name` into the server's name and the tool's own, if it names an MCP tool.
    pub(crate) fn split_name(self, name: &str) -> Option<(&str, &str)> {
        let is_builtin = || client_tools::iter_builtin_rows(name).any(|row| !row.is_mcp_tool);
        let (server, tool) = if let Some(qualified_name) = name.strip_prefix("mcp__") {
            qualified_name.split_once("__")?
        } else if let Some(qualified_name) = name.strip_prefix("mcp_") {
            qualified_name.split_once('_')?
        } else if self == Self::Unprefixed && !is_builtin() {
            name.split_once('_')?
        } else {
            return None;
        };
        (!server.is_empty() && !tool.is_empty()).then_some((server, tool))
    }
}

#[cfg(test)]
mod tests {
    use super::ServerNaming;

    #[test]
    fn unprefixed_names_are_split_only_for_opencode() {
        let gemini = ServerNaming::from_tool_names(["read_file", "mcp_db_run_query"]);
        assert_eq!(gemini.split_name("mcp_db_run_query"), Some(("db", "run_query")));
        assert_eq!(gemini.split_name("mcp__my_db__query"), Some(("my_db", "query")));
        assert_eq!(gemini.split_name("db_query"), None);

        let opencode = ServerNaming::from_tool_names(["todowrite", "db_query"]);
        assert_eq!(opencode.split_name("db_query"), Some(("db", "query")));
        assert_eq!(opencode.split_name("apply_patch"), None);
    }
}
