//! Generates the probe's definitions and calls, so that they exercise the rules on arguments.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tower_toolgate::access::{Access, Verdict};
use tower_toolgate::config::TestCall;
use tower_toolgate::tools::{ToolDefinition, parse_tools};

type Arguments = Map<String, Value>;

/// What the probe declares for one tool, and the arguments of the calls that it makes.
pub(super) struct ToolSample {
    pub(super) definition: ToolDefinition,
    pub(super) calls: Vec<Arguments>,
}

/// The maximum number of generated samples for one tool that are allowed, and that are denied.
const MAX_SAMPLES_PER_VERDICT: usize = 8;

pub(super) struct SampleGenerator<'a> {
    access: &'a Access,
    tests: &'a [TestCall],
    /// Commands, paths and URLs, derived from the caller's rules.
    values: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectSchema {
    properties: Map<String, Value>,
    required: Vec<String>,
}

impl<'a> SampleGenerator<'a> {
    pub(super) fn new(access: &'a Access, tests: &'a [TestCall]) -> Self {
        let mut values = Vec::new();
        for rule in access.list_rules() {
            for entry in &rule.values {
                let literal = entry.replace("**", "x").replace(['*', '?'], "x");
                match rule.key {
                    "shell.allow" | "shell.deny" => values.push(entry.clone()),
                    "files.under" => values.push(format!("{literal}/x")),
                    "files.deny" => values.push(format!("/{}", literal.trim_start_matches('/'))),
                    "web.allow" | "web.deny" => values.push(format!("https://{literal}/")),
                    _ => {}
                }
            }
        }
        Self { access, tests, values }
    }

    pub(super) fn generate_sample(&self, tool: &ToolDefinition) -> Result<ToolSample> {
        let mut calls = self.list_test_arguments(tool);
        let has_call_rules = tool.has_call_rules(self.access);
        let depends_on_schema = has_call_rules
            || tool.authorize_call(self.access, "{}") != self.access.call(tool.name(), "{}");
        if !depends_on_schema {
            calls.push(Arguments::new());
            return Ok(ToolSample {
                definition: define_tool(tool, json!({"type": "object"}))?,
                calls,
            });
        }

        // The layer recognizes clients' tools by their parameter names. The schema keeps those and
        // drops the constraints, which the sample values would violate.
        let ObjectSchema { mut properties, required } =
            serde_json::from_str(tool.schema()).unwrap_or_default();
        properties.values_mut().for_each(|schema| *schema = json!({}));
        let schema = json!({"type": "object", "properties": properties, "required": required});
        calls.retain(|arguments| required.iter().all(|key| arguments.contains_key(key)));
        calls.push(fill_arguments(&required, "x"));
        calls.extend(self.generate_rule_arguments(tool, &required));
        Ok(ToolSample { definition: define_tool(tool, schema)?, calls })
    }

    fn list_test_arguments(&self, tool: &ToolDefinition) -> Vec<Arguments> {
        let tests = self.tests.iter().filter(|test| test.tool == tool.name());
        tests.filter_map(|test| serde_json::from_str(test.arguments.as_deref()?).ok()).collect()
    }

    /// Returns arguments on both sides of the `files`, `shell` and `web` rules that apply to `tool`.
    fn generate_rule_arguments(&self, tool: &ToolDefinition, keys: &[String]) -> Vec<Arguments> {
        let mut allowed = Vec::new();
        let mut denied = Vec::new();
        for value in &self.values {
            let arguments = fill_arguments(keys, value);
            match tool.authorize_call(self.access, &json!(arguments).to_string()) {
                Verdict::Files(_) | Verdict::Shell(_) | Verdict::Web(_) => denied.push(arguments),
                verdict if verdict.is_allowed() => allowed.push(arguments),
                _ => {}
            }
        }
        if denied.is_empty() {
            return Vec::new();
        }
        allowed.truncate(MAX_SAMPLES_PER_VERDICT);
        denied.truncate(MAX_SAMPLES_PER_VERDICT);
        [allowed, denied].concat()
    }
}

fn fill_arguments(keys: &[String], value: &str) -> Arguments {
    keys.iter().map(|key| (key.clone(), json!(value))).collect()
}

/// Returns a plain function with the name of `tool` and the given `schema`.
fn define_tool(tool: &ToolDefinition, schema: Value) -> Result<ToolDefinition> {
    let entry = json!({"name": tool.name(), "parameters": schema});
    let definition = parse_tools(&entry.to_string())?.pop();
    definition.with_context(|| format!("cannot declare {:?} as a function", tool.name()))
}
