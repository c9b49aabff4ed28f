//! A scripted model that follows the directives in the latest user message that has any.
//!
//! `sim:` starts a step, and `sim+` adds an action to the same step, so to the same reply.
//!
//! | Action | Model output |
//! |---|---|
//! | `say TEXT` | `TEXT`, in the same reply as the next step if there is one |
//! | `search QUERY` | A call to the declared search tool, if any. `A && B` is two queries in one `ToolSearch` call |
//! | `call NAME [JSON]` | A call to the tool, after a search if it is not loaded. Nothing if that search fails |
//! | `call_unloaded NAME [JSON]` | A direct call, loaded or not. Repeated once if the result loads the tool |
//! | `wrap NAME [JSON]` | A call through `ToolCall`, loaded or not |
//! | `script CODE` | A call to `ToolScript` or a client's `exec`. `CODE` may span lines |
//! | `forever ACTION` | `ACTION` in every reply, until `tool_choice` disables tools |
//! | `report` | Every tool result since the directives, one on each line |
//!
//! The model is stateless: it infers the completed steps from the history. After the last step it
//! outputs `Done.`

use serde_json::{Value, json};

use super::json::Json;
use super::prompt::{DeclaredTool, HistoryEntry, ModelOutput, Prompt, ToolChoice, is_named};

const QUERY_SEPARATOR: &str = " && ";

pub fn follow_directives(prompt: &Prompt) -> Vec<ModelOutput> {
    let directives =
        prompt.history.iter().enumerate().rev().find_map(|(index, entry)| match entry {
            HistoryEntry::User(text) if text.contains("sim: ") => Some((text.as_str(), index + 1)),
            _ => None,
        });
    let (text, start) = directives.unwrap_or(("", 0));
    let recent_history = &prompt.history[start..];
    let mut model = Model { prompt, recent_history, is_matched: vec![false; recent_history.len()] };
    let mut steps = parse_steps(text);
    for action in steps.iter_mut().flatten() {
        action.is_done = !action.repeats && model.match_completed(action);
    }
    // Hidden rounds can be missing from the history, so a completed step implies that all earlier
    // steps are complete.
    let current = steps.iter().rposition(|step| step.iter().any(|action| action.is_done));
    let mut outputs = Vec::new();
    for step in &steps[current.unwrap_or(0)..] {
        outputs.extend(model.perform_step(step));
        if outputs.iter().any(uses_tool) {
            break;
        }
    }
    model.apply_tool_choice(outputs)
}

#[derive(Debug)]
struct Action<'a> {
    verb: &'a str,
    operand: &'a str,
    repeats: bool,
    is_done: bool,
}

fn parse_steps(text: &str) -> Vec<Vec<Action<'_>>> {
    let steps = text.split("sim: ").skip(1);
    steps.map(|step| step.split("sim+ ").map(Action::parse).collect()).collect()
}

impl<'a> Action<'a> {
    fn parse(text: &'a str) -> Self {
        let repeated = text.strip_prefix("forever ");
        let text = repeated.unwrap_or(text);
        let text =
            if text.starts_with("script") { text } else { text.lines().next().unwrap_or("") };
        let (verb, operand) = text.split_once(char::is_whitespace).unwrap_or((text, ""));

        Self { verb, operand: operand.trim(), repeats: repeated.is_some(), is_done: false }
    }

    /// Returns the tool name and the arguments.
    fn split_operand(&self) -> (&'a str, &'a str) {
        self.operand.split_once(' ').unwrap_or((self.operand, "{}"))
    }

    fn to_script(&self) -> String {
        let (name, arguments) = self.split_operand();
        format!("(async () => tools[{}]({arguments}))().catch(String)", json!(name))
    }
}

fn uses_tool(output: &ModelOutput) -> bool {
    !matches!(output, ModelOutput::Text(_))
}

fn build_tool_call(tool: &DeclaredTool, arguments: impl ToString) -> ModelOutput {
    let name = tool.name.clone();
    let namespace = tool.namespace.clone();
    ModelOutput::Call { name, namespace, arguments: arguments.to_string() }
}

/// Returns the query if `entry` is a search of any kind.
fn get_search_query(entry: &HistoryEntry) -> Option<&str> {
    match entry {
        HistoryEntry::Search { query } => Some(query),
        HistoryEntry::Call { name, arguments, .. } if name.starts_with("ToolSearch") => {
            Some(arguments.get_str("query"))
        }
        _ => None,
    }
}

fn get_script_code(entry: &HistoryEntry) -> Option<&str> {
    let HistoryEntry::Call { arguments, .. } = entry else {
        return None;
    };
    arguments["code"].as_str().or(arguments.as_str())
}

/// Converts a tool name to a query for a search tool that lacks `select:`.
fn name_to_query(name: &str) -> String {
    name.trim_start_matches("mcp__").replace("__", " ").replace('_', " ")
}

struct Model<'a> {
    prompt: &'a Prompt,
    recent_history: &'a [HistoryEntry],
    /// For each entry of `recent_history`, whether it has been matched to an action.
    is_matched: Vec<bool>,
}

impl Model<'_> {
    fn match_entry(&mut self, predicate: impl Fn(&HistoryEntry) -> bool) -> Option<usize> {
        let index = (0..self.recent_history.len())
            .find(|&index| !self.is_matched[index] && predicate(&self.recent_history[index]))?;
        self.is_matched[index] = true;
        Some(index)
    }

    fn match_completed(&mut self, action: &mut Action) -> bool {
        let (target_name, _) = action.split_operand();
        let is_call = |entry: &HistoryEntry| match entry {
            HistoryEntry::Call { name, namespace, arguments, .. } => {
                is_named(namespace.as_deref(), name, target_name)
                    || name.starts_with("ToolCall") && arguments["name"] == target_name
            }
            _ => false,
        };
        let operand = action.operand;
        match action.verb {
            "say" => self
                .match_entry(|entry| matches!(entry, HistoryEntry::Assistant(text) if text.contains(operand)))
                .is_some(),
            "search" => {
                let first_query = operand.split(QUERY_SEPARATOR).next();
                self.match_entry(|entry| get_search_query(entry) == first_query).is_some()
            }
            "script" => self.match_entry(|entry| get_script_code(entry) == Some(operand)).is_some(),
            "call" | "call_unloaded" | "wrap" => {
                while let Some(index) = self.match_entry(is_call) {
                    if target_name.starts_with("ToolSearch") || !self.was_answered_by_a_load(index) {
                        return true;
                    }
                    action.verb = "call";
                }
                let code = action.to_script();
                self.recent_history.iter().filter_map(get_script_code).any(|script| script.contains(&code))
            }
            _ => false,
        }
    }

    fn was_answered_by_a_load(&self, index: usize) -> bool {
        let HistoryEntry::Call { id: call, .. } = &self.recent_history[index] else {
            return false;
        };
        let result = self.recent_history[index..].iter().find_map(|entry| match entry {
            HistoryEntry::Result { id, text, loaded } if id == call => Some((text, loaded)),
            _ => None,
        });
        result.is_some_and(|(text, loaded)| !loaded.is_empty() || text.contains("Loaded: "))
    }

    fn perform_step(&self, step: &[Action]) -> Vec<ModelOutput> {
        let iter_pending = || step.iter().filter(|action| !action.is_done);
        let unloaded: Vec<_> = iter_pending()
            .filter(|action| action.verb == "call" && self.build_call(action).is_none())
            .collect();
        let mut target_names: Vec<_> =
            unloaded.iter().map(|action| action.split_operand().0).collect();
        target_names.retain(|name| !self.has_searched_for(name));
        if let Some(search) = self.search_by_name(&target_names) {
            return vec![search];
        }
        let build_output = |action: &Action| {
            let (name, arguments) = action.split_operand();
            match action.verb {
                "say" => Some(ModelOutput::text(action.operand)),
                "report" => Some(ModelOutput::Text(self.format_results())),
                "search" => self.build_search(action.operand),
                "script" => self.build_script_call(action.operand),
                "call" => self.build_call(action),
                "call_unloaded" => Some(match self.prompt.find_tool(name) {
                    Some(tool) => build_tool_call(tool, arguments),
                    None => ModelOutput::call(name, arguments),
                }),
                "wrap" => {
                    let wrapper =
                        self.find_injected_tool("ToolCall").map_or("ToolCall", |tool| &tool.name);
                    Some(ModelOutput::call(wrapper, wrap_arguments(name, arguments)))
                }
                other => Some(ModelOutput::Text(format!("Unknown directive `{other}`."))),
            }
        };
        let mut outputs: Vec<_> = iter_pending().filter_map(build_output).collect();
        if !unloaded.is_empty() {
            let calls: Vec<_> = unloaded.iter().map(|action| action.to_script()).collect();
            let code = format!("text(JSON.stringify(await Promise.all([{}])))", calls.join(", "));
            outputs.extend(self.build_script_call(&code));
        }
        outputs
    }

    /// Returns the call for `action` if the tool's definition is loaded.
    fn build_call(&self, action: &Action) -> Option<ModelOutput> {
        let (name, arguments) = action.split_operand();
        let mut tools = self.prompt.tools.iter();
        if let Some(tool) = tools.rfind(|tool| tool.has_name(name) && self.may_call(tool)) {
            return Some(build_tool_call(tool, arguments));
        }
        let wrapper = self.find_injected_tool("ToolCall")?;
        let is_inline = self.prompt.inline_tools().iter().any(|tool| tool["name"] == name);
        is_inline.then(|| build_tool_call(wrapper, wrap_arguments(name, arguments)))
    }

    fn may_call(&self, tool: &DeclaredTool) -> bool {
        match &self.prompt.tool_choice {
            ToolChoice::Among { names, .. } => {
                tool.visible && names.iter().any(|name| tool.has_name(name))
            }
            _ => tool.visible,
        }
    }

    /// Finds an injected tool by `name_prefix`. The gateway adds a suffix if a client tool has the
    /// same name.
    fn find_injected_tool(&self, name_prefix: &str) -> Option<&DeclaredTool> {
        let tools = self.prompt.tools.iter();
        let candidates =
            tools.filter(|tool| tool.name.starts_with(name_prefix) && self.may_call(tool));
        candidates.max_by_key(|tool| tool.name.len())
    }

    fn has_searched_for(&self, name: &str) -> bool {
        let queries = self
            .recent_history
            .iter()
            .zip(&self.is_matched)
            .filter(|(_, is_matched)| !**is_matched);
        queries.filter_map(|(entry, _)| get_search_query(entry)).any(|query| {
            query == name_to_query(name)
                || query.trim_start_matches("select:").split(',').any(|part| part == name)
        })
    }

    fn search_by_name(&self, names: &[&str]) -> Option<ModelOutput> {
        let first = names.first()?;
        match &self.prompt.client_search {
            Some(description) if !description.contains("select:") => {
                self.build_search(&name_to_query(first))
            }
            _ => self.build_search(&format!("select:{}", names.join(","))),
        }
    }

    fn build_search(&self, query: &str) -> Option<ModelOutput> {
        let mut arguments = match query.split_once(QUERY_SEPARATOR) {
            Some((first, rest)) => {
                json!({"query": first, "queries": Vec::from_iter(rest.split(QUERY_SEPARATOR))})
            }
            None => json!({"query": query}),
        };
        if let Some(tool) = self.find_injected_tool("ToolSearch") {
            for count in tool.required.iter().filter(|name| *name != "query") {
                arguments[count] = 5.into();
            }
            Some(build_tool_call(tool, arguments))
        } else if self.prompt.client_search.is_some() {
            Some(ModelOutput::ClientSearch(arguments))
        } else {
            self.prompt.hosted_search.then(|| ModelOutput::HostedSearch(query.into()))
        }
    }

    fn build_script_call(&self, code: &str) -> Option<ModelOutput> {
        match self.find_injected_tool("ToolScript") {
            Some(tool) => Some(build_tool_call(tool, json!({"code": code}))),
            None => self
                .prompt
                .find_tool("exec")
                .filter(|tool| tool.custom)
                .map(|tool| build_tool_call(tool, code)),
        }
    }

    fn format_results(&self) -> String {
        let results = self.recent_history.iter().filter_map(|entry| match entry {
            HistoryEntry::Result { text, .. } => Some(format!("\n{text}")),
            _ => None,
        });
        format!("Results:{}", String::from_iter(results))
    }

    fn apply_tool_choice(&self, mut outputs: Vec<ModelOutput>) -> Vec<ModelOutput> {
        match &self.prompt.tool_choice {
            ToolChoice::None => outputs.retain(|output| !uses_tool(output)),
            ToolChoice::Named(target_name) => {
                outputs.retain(|output| matches!(output, ModelOutput::Call { name, .. } if name == target_name));
                if outputs.is_empty() {
                    outputs.push(ModelOutput::call(target_name, "{}"));
                }
            }
            ToolChoice::Required | ToolChoice::Among { required: true, .. }
                if !outputs.iter().any(uses_tool) =>
            {
                let first = self.prompt.tools.iter().find(|tool| self.may_call(tool));
                outputs.extend(
                    first.map(|tool| build_tool_call(tool, Value::Object(Default::default()))),
                );
            }
            _ => {}
        }
        if outputs.is_empty() {
            outputs.push(ModelOutput::text("Done."));
        }
        outputs
    }
}

fn wrap_arguments(name: &str, arguments: &str) -> String {
    format!(r#"{{"name":{},"arguments":{arguments}}}"#, json!(name))
}
