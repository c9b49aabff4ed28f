//! Formats the result of a search. Each line tells the model what to do next.

use std::collections::HashSet;

use crate::engine::record::{LoadMethod, SyntheticResult};

/// Tool names by outcome, formatted for the model.
#[derive(Default)]
pub(super) struct SearchReport {
    /// The definitions that the result delivers, by exact tool name.
    pub(super) loads: Vec<(String, LoadMethod)>,
    pub(super) loaded_names: Vec<String>,
    /// Already in the prompt, and called directly.
    pub(super) available: Vec<String>,
    /// Already in the prompt, and called through the wrapper.
    pub(super) available_inline: Vec<String>,
    pub(super) denied: Vec<String>,
    /// Granted, but excluded by the client's own restrictions.
    pub(super) restricted: Vec<String>,
    pub(super) unknown: Vec<String>,
    pub(super) over_capacity: Vec<String>,
    /// The ranked queries that matched no tool, quoted.
    pub(super) unmatched_queries: Vec<String>,
    /// Lines that follow the name lists.
    pub(super) instructions: Vec<String>,
    /// Number of `loads` with [`LoadMethod::Declared`].
    pub(super) declared_count: usize,
    /// Catalog indexes of the matched tools, so that each is reported once.
    pub(super) reported_tools: HashSet<usize>,
}

impl SearchReport {
    pub(super) fn has_matches(&self) -> bool {
        self.iter_matches().next().is_some()
    }

    /// Tells the model to call a match, by name if there is only one. Inline and native loads need
    /// no instruction, since their definitions end the result.
    pub(super) fn add_call_instruction(&mut self) {
        if !self.loaded_names.is_empty() && self.declared_count == 0 {
            return;
        }
        let instruction = match self.iter_matches().take(2).collect::<Vec<_>>()[..] {
            [name] if self.available_inline.is_empty() => format!("Now call {name}."),
            _ => "Now call the one that you need.".into(),
        };
        self.instructions.push(instruction);
    }

    fn iter_matches(&self) -> impl Iterator<Item = &String> {
        self.loaded_names.iter().chain(&self.available).chain(&self.available_inline)
    }

    /// `wrapper_name` is the name of `ToolCall` in this conversation.
    pub(super) fn into_result(self, wrapper_name: &str) -> SyntheticResult {
        let inline_instruction = format!("call through {wrapper_name}");
        let sections = [
            ("Already available", &self.available, "call directly"),
            ("Already available", &self.available_inline, &inline_instruction),
            ("Refused", &self.denied, "denied by policy; this is final, so do not retry"),
            ("Refused", &self.restricted, "the client has disabled it for this request"),
            ("Unknown", &self.unknown, "no such tool"),
            ("No match", &self.unmatched_queries, "no tool has these words"),
            ("Not loaded", &self.over_capacity, "the tool list is full; select fewer at a time"),
        ];
        let mut lines: Vec<String> = sections
            .into_iter()
            .filter(|(_, names, _)| !names.is_empty())
            .map(|(label, names, remark)| format!("{label}: {} ({remark})", names.join(", ")))
            .collect();
        lines.extend(self.instructions);
        // A native result names the loaded tools by reference, so its note omits that line.
        let note = lines.join("\n");
        if !self.loaded_names.is_empty() {
            lines.insert(0, format!("Loaded: {}", self.loaded_names.join(", ")));
        }
        SyntheticResult { text: lines.join("\n"), note, is_error: false, loads: self.loads }
    }
}
