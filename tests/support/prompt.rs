//! API-independent types for the model's input and output.

use serde_json::Value;

#[derive(Debug, Clone, Default)]
pub struct Prompt {
    pub model: String,
    pub tools: Vec<DeclaredTool>,
    /// The request declares the provider's hosted search tool.
    pub hosted_search: bool,
    /// The description of a client-executed `tool_search`, if one is declared.
    pub client_search: Option<String>,
    pub tool_choice: ToolChoice,
    pub history: Vec<HistoryEntry>,
}

/// A tool that is defined anywhere in the request.
#[derive(Debug, Clone, Default)]
pub struct DeclaredTool {
    pub name: String,
    pub namespace: Option<String>,
    pub description: String,
    /// The names of the required parameters.
    pub required: Vec<String>,
    /// The serialized definition that is rendered into the prompt.
    pub definition: String,
    /// The definition sets `defer_loading`.
    pub deferred: bool,
    /// The definition is in the model's context, initially or after a load.
    pub visible: bool,
    /// The input is free text instead of JSON.
    pub custom: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
    /// Only the tools in `names` may be called.
    Among {
        names: Vec<String>,
        required: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum HistoryEntry {
    /// Text in any role other than `assistant`.
    User(String),
    Assistant(String),
    /// `arguments` is a JSON string if the input is not valid JSON.
    Call {
        id: String,
        name: String,
        namespace: Option<String>,
        arguments: Value,
    },
    /// `loaded` names the tools that the result refers to or defines.
    Result {
        id: String,
        text: String,
        loaded: Vec<String>,
    },
    /// A hosted search, or a call to a client-executed `tool_search`.
    Search {
        query: String,
    },
}

/// A part of the model's reply.
#[derive(Debug, Clone, PartialEq)]
pub enum ModelOutput {
    Text(String),
    /// `arguments` is sent verbatim where the API encodes it as a string, so it may be invalid
    /// JSON.
    Call {
        name: String,
        namespace: Option<String>,
        arguments: String,
    },
    /// The provider runs the search and then invokes the model again.
    HostedSearch(String),
    /// Calls the client-executed `tool_search` of Responses.
    ClientSearch(Value),
}

impl ModelOutput {
    pub fn call(name: &str, arguments: impl ToString) -> Self {
        Self::Call { name: name.into(), namespace: None, arguments: arguments.to_string() }
    }

    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl DeclaredTool {
    pub fn new(name: &str, description: &str, schema: &Value, definition: String) -> Self {
        let required = schema["required"].as_array().into_iter().flatten();
        Self {
            name: name.into(),
            description: description.into(),
            required: required.filter_map(Value::as_str).map(String::from).collect(),
            definition,
            visible: true,
            ..Self::default()
        }
    }

    pub fn has_name(&self, expected_name: &str) -> bool {
        is_named(self.namespace.as_deref(), &self.name, expected_name)
    }
}

/// Returns whether `expected_name` equals `name`, with or without the `namespace__` prefix.
pub fn is_named(namespace: Option<&str>, name: &str, expected_name: &str) -> bool {
    name == expected_name
        || namespace.and_then(|prefix| expected_name.strip_prefix(prefix)?.strip_prefix("__"))
            == Some(name)
}

impl Prompt {
    pub fn find_tool(&self, name: &str) -> Option<&DeclaredTool> {
        self.tools.iter().rfind(|tool| tool.has_name(name))
    }

    pub fn is_visible(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool.visible && tool.has_name(name))
    }

    pub fn visible_tools(&self) -> Vec<&str> {
        self.tools.iter().filter(|tool| tool.visible).map(|tool| tool.name.as_str()).collect()
    }

    /// Returns all tool results and non-assistant text, oldest first.
    pub fn input_texts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.history.iter().filter_map(|entry| match entry {
            HistoryEntry::User(text) | HistoryEntry::Result { text, .. } => Some(text.as_str()),
            _ => None,
        })
    }

    /// Returns the definitions that were delivered as text, for use through `ToolCall`.
    pub fn inline_tools(&self) -> Vec<Value> {
        let lists =
            self.input_texts().filter_map(|text| text.split_once("Call these through ToolCall"));
        let lines = lists.flat_map(|(_, list)| list.lines().skip(1));
        lines.filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Runs a hosted search and returns indexes into `tools`. The query `select:a,b` matches
    /// exactly those tools. Any other query ranks by the number of shared words.
    pub fn search_deferred(&self, query: &str) -> Vec<usize> {
        let deferred = self.tools.iter().enumerate().filter(|(_, tool)| tool.deferred);
        if let Some(names) = query.strip_prefix("select:") {
            let selected = deferred
                .filter(|(_, tool)| names.split(',').any(|name| tool.has_name(name.trim())));
            return selected.map(|(index, _)| index).collect();
        }
        let query = query.to_lowercase();
        let score_tool = |tool: &DeclaredTool| {
            let text = format!("{} {}", tool.name, tool.description).to_lowercase();
            query.split_whitespace().filter(|word| text.contains(word)).count()
        };
        let mut scored: Vec<_> = deferred.map(|(index, tool)| (score_tool(tool), index)).collect();
        scored.retain(|(score, _)| *score > 0);
        scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        scored.into_iter().take(5).map(|(_, index)| index).collect()
    }
}
