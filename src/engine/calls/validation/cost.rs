//! Upper bounds on the cost of compiling a schema and of validating arguments against it.
//!
//! Neither operation can be interrupted, and a short schema can require exponential work through
//! references, so the cost is estimated first.

use serde_json::Value;

/// Budget of one validation. A step takes at most about a microsecond.
const MAX_STEPS: usize = 20_000;
const MAX_DEPTH: usize = 64;
/// String bytes that are copied or compared in one step.
const BYTES_PER_STEP: usize = 128;
/// Regex state transitions in one step, when the engine falls back to NFA simulation.
const TRANSITIONS_PER_STEP: usize = 32;

/// Budget for compiling all patterns of one schema, in automaton states.
const MAX_PATTERN_STATES: usize = 8192;
/// The fixed cost of compiling one pattern, in automaton states.
const STATES_PER_PATTERN: usize = 128;
const STATES_PER_UNICODE_CLASS: usize = 1024;

/// Keywords that change what a reference resolves to, or that reevaluate other keywords.
const UNBOUNDED_KEYWORDS: [&str; 4] =
    ["$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];

/// Totals over the regular expressions in a schema.
#[derive(Debug, Default)]
pub(super) struct PatternTotals {
    pub(super) pattern_count: usize,
    state_count: usize,
}

impl PatternTotals {
    /// Returns `None` if compiling `schema` could exceed the budget.
    pub(super) fn measure_schema(schema: &Value) -> Option<Self> {
        let mut totals = Self::default();
        totals.add_value(schema)?;
        Some(totals)
    }

    /// Visits every JSON value, since a reference can make any of them a subschema.
    fn add_value(&mut self, value: &Value) -> Option<()> {
        for element in iter_elements(value) {
            self.add_value(element)?;
        }
        for (key, member) in iter_members(value) {
            match (key.as_str(), member) {
                ("pattern", Value::String(pattern)) => self.add_pattern(pattern)?,
                ("patternProperties", Value::Object(schemas)) => {
                    schemas.keys().try_for_each(|pattern| self.add_pattern(pattern))?;
                }
                (keyword, _) if UNBOUNDED_KEYWORDS.contains(&keyword) => return None,
                _ => {}
            }
            self.add_value(member)?;
        }
        Some(())
    }

    fn add_pattern(&mut self, pattern: &str) -> Option<()> {
        let unicode_class_count = pattern.matches(r"\p").chain(pattern.matches(r"\P")).count();
        // Case folding expands every class over the Unicode tables.
        let folded_class_count =
            if has_inline_flags(pattern) { pattern.matches('[').count() } else { 0 };
        let class_states = (unicode_class_count + folded_class_count) * STATES_PER_UNICODE_CLASS;
        let states = estimate_states(pattern).checked_add(STATES_PER_PATTERN + class_states)?;
        self.pattern_count += 1;
        self.state_count = self.state_count.checked_add(states)?;
        (self.state_count <= MAX_PATTERN_STATES).then_some(())
    }
}

fn has_inline_flags(pattern: &str) -> bool {
    let mut groups = pattern.split("(?").skip(1);
    groups.any(|group| !group.starts_with([':', '=', '!', '<', 'P']))
}

/// Returns an upper bound on the number of atoms in `pattern` after counted repetitions are
/// expanded. A repetition of one atom adds its count, and any other multiplies the total.
fn estimate_states(pattern: &str) -> usize {
    let mut atom_count = pattern.len();
    let mut multiplier = 1_usize;
    for (before, after) in pattern.split('{').zip(pattern.split('{').skip(1)) {
        let bounds = after.split('}').next().unwrap_or_default().split(',');
        let counts = bounds.filter_map(|bound| bound.trim().parse::<usize>().ok());
        let count = counts.max().unwrap_or(1).max(1);
        if before.ends_with(|last: char| last.is_alphanumeric() || last == ']' || last == '.') {
            atom_count = atom_count.saturating_add(count);
        } else {
            multiplier = multiplier.saturating_mul(count);
        }
    }
    atom_count.saturating_mul(multiplier)
}

/// Returns whether validating `arguments` against `schema` takes at most [`MAX_STEPS`].
pub(super) fn is_within_budget(schema: &Value, arguments: &Value) -> bool {
    let mut estimator = CostEstimator { root_schema: schema, remaining_steps: MAX_STEPS };
    estimator.visit_schema(schema, arguments, 0).is_some()
}

/// Visits at least every pair of subschema and value that a validator would. Each method returns
/// `None` once the budget is exceeded.
struct CostEstimator<'a> {
    root_schema: &'a Value,
    remaining_steps: usize,
}

impl CostEstimator<'_> {
    fn visit_schema(&mut self, schema: &Value, value: &Value, depth: usize) -> Option<()> {
        if depth >= MAX_DEPTH {
            return None;
        }
        // A validation error may hold a copy of `value`.
        self.charge_size(value)?;
        for subschema in iter_elements(schema) {
            self.visit_schema(subschema, value, depth + 1)?;
        }
        for (keyword, operand) in iter_members(schema) {
            self.charge_steps(1)?;
            self.visit_keyword(keyword, operand, value, depth + 1)?;
        }
        Some(())
    }

    fn visit_keyword(
        &mut self,
        keyword: &str,
        operand: &Value,
        value: &Value,
        depth: usize,
    ) -> Option<()> {
        match keyword {
            "$ref" => {
                let pointer = operand.as_str()?.strip_prefix('#')?;
                if pointer.contains('%') {
                    return None;
                }
                self.charge_size(operand)?;
                self.visit_schema(self.root_schema.pointer(pointer)?, value, depth)
            }
            // A nested identifier changes the base that references resolve against.
            "$id" | "id" if depth > 1 => None,
            "allOf" | "anyOf" | "oneOf" | "if" | "then" | "else" | "contentSchema" => {
                self.visit_schema(operand, value, depth)
            }
            "not" => {
                self.charge_size(operand)?;
                self.visit_schema(operand, value, depth)
            }
            "dependentSchemas" | "dependencies" => iter_members(operand)
                .try_for_each(|(_, subschema)| self.visit_schema(subschema, value, depth)),
            "properties" => {
                self.charge_steps(iter_members(operand).count())?;
                iter_members(value)
                    .filter_map(|(key, member)| Some((operand.get(key)?, member)))
                    .try_for_each(|(subschema, member)| self.visit_schema(subschema, member, depth))
            }
            "patternProperties" => iter_members(operand).try_for_each(|(pattern, subschema)| {
                iter_members(value).try_for_each(|(key, _)| self.charge_match(pattern, key))?;
                self.visit_children(subschema, value, depth)
            }),
            "propertyNames" => iter_members(value)
                .try_for_each(|(key, _)| self.visit_schema(operand, &key.as_str().into(), depth)),
            "additionalProperties" | "items" | "prefixItems" | "additionalItems" | "contains" => {
                self.visit_children(operand, value, depth)
            }
            "pattern" => self.charge_match(operand.as_str()?, value.as_str().unwrap_or_default()),
            "$defs" | "definitions" | "description" | "title" | "default" | "examples" => Some(()),
            _ => self.charge_size(operand),
        }
    }

    fn visit_children(&mut self, schema: &Value, value: &Value, depth: usize) -> Option<()> {
        self.charge_steps(1)?;
        iter_elements(value)
            .chain(iter_members(value).map(|(_, member)| member))
            .try_for_each(|child| self.visit_schema(schema, child, depth))
    }

    fn charge_match(&mut self, pattern: &str, text: &str) -> Option<()> {
        let transitions = estimate_states(pattern).checked_mul(text.len() + 1)?;
        self.charge_steps(1 + transitions / TRANSITIONS_PER_STEP)
    }

    /// Charges for copying or comparing all of `value`.
    fn charge_size(&mut self, value: &Value) -> Option<()> {
        self.charge_steps(1 + value.as_str().map_or(0, str::len) / BYTES_PER_STEP)?;
        for element in iter_elements(value) {
            self.charge_size(element)?;
        }
        for (key, member) in iter_members(value) {
            self.charge_steps(key.len() / BYTES_PER_STEP)?;
            self.charge_size(member)?;
        }
        Some(())
    }

    fn charge_steps(&mut self, steps: usize) -> Option<()> {
        self.remaining_steps = self.remaining_steps.checked_sub(steps)?;
        Some(())
    }
}

fn iter_members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn iter_elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    #[test]
    fn counted_repetitions_are_expanded() {
        assert_eq!(estimate_states("^a+$"), 4);
        assert_eq!(estimate_states("[ab]{2,300}"), 11 + 300);
        assert!(estimate_states("(.{90}){90}") > 90 * 90);
        assert!(estimate_states("a{90}{ 90 }") > 90 * 90);
    }

    #[test]
    fn match_cost_depends_on_pattern_and_text() {
        let build_schema = |pattern: &str| json!({"properties": {"text": {"pattern": pattern}}});
        let long_text = json!({"text": "ab".repeat(25_000)});
        assert!(is_within_budget(&build_schema("^[ab]+$"), &long_text));
        assert!(!is_within_budget(&build_schema("[ab]*a[ab]{3000}c"), &long_text));
        assert!(is_within_budget(&build_schema("[ab]*a[ab]{3000}c"), &json!({"text": "ab"})));
    }

    #[test]
    fn property_names_are_charged_for_matching() {
        let pattern = "[ab]*a[ab]{3000}c";
        let arguments = json!({"ab".repeat(25_000): 1});
        assert!(!is_within_budget(&json!({"propertyNames": {"pattern": pattern}}), &arguments));
        assert!(!is_within_budget(&json!({"patternProperties": {pattern: {}}}), &arguments));
    }

    #[test]
    fn errors_that_copy_a_large_operand_are_charged() {
        let schema = json!({"items": {"enum": ["x".repeat(60_000)]}});
        assert!(is_within_budget(&schema, &json!([1])));
        assert!(!is_within_budget(&schema, &json!(vec![1; 1000])));
    }

    #[test]
    fn patterns_of_a_schema_share_one_compilation_budget() {
        let measure = |pattern: &str, count: usize| {
            let properties: Map<_, _> = (0..count)
                .map(|index| (format!("p{index}"), json!({"pattern": pattern})))
                .collect();
            PatternTotals::measure_schema(&json!({"properties": properties}))
        };
        assert_eq!(measure("^[0-9a-f]{8}-[0-9a-f]{4}$", 20).unwrap().pattern_count, 20);
        assert!(measure("a", 1400).is_none());
        assert!(measure("[ab]{3000}", 3).is_none());
        assert!(measure(r"\p{L}", 20).is_none());
    }
}
