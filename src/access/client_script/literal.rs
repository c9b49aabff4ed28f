//! Converts JavaScript literals to JSON.
//!
//! The wrapper passes a tool the value computed here, never the script's own. If the two differ,
//! the call fails in the client; it cannot run with arguments that were not authorized.

use std::collections::{HashMap, HashSet};

use tree_sitter::Node;

use crate::json;

/// Limit on the string bytes in all arguments of a script, since a constant can be repeated.
const MAX_TOTAL_STRING_BYTES: usize = 2 * 1024 * 1024;

pub(super) struct LiteralEvaluator<'a> {
    source: &'a str,
    /// The value of each `const name = "..."`, or `None` if `name` also has another binding.
    constants: HashMap<&'a str, Option<String>>,
    remaining_string_bytes: usize,
}

impl<'a> LiteralEvaluator<'a> {
    /// `nodes` are all named nodes of the script, each with its field name in its parent.
    pub(super) fn new(source: &'a str, nodes: &[(Node<'a>, Option<&str>)]) -> Self {
        let remaining_string_bytes = MAX_TOTAL_STRING_BYTES;
        let mut evaluator = Self { source, constants: HashMap::new(), remaining_string_bytes };
        let mut initializers = HashMap::new();
        for &(node, field_name) in nodes {
            match (node.kind(), field_name) {
                ("lexical_declaration", _) => initializers.extend(get_const_initializers(node)),
                ("formal_parameters" | "array_pattern" | "rest_pattern" | "pair_pattern", _) => {
                    for operand in get_operands(node) {
                        if operand.kind() == "identifier" {
                            evaluator.add_binding(operand, None);
                        }
                    }
                }
                ("shorthand_property_identifier_pattern", _)
                | ("identifier", Some("name" | "parameter" | "left")) => {
                    evaluator.add_binding(node, initializers.get(&node.id()).copied());
                }
                _ => {}
            }
        }
        evaluator
    }

    /// Returns the JSON text of each argument in `list`, or `None` if any is not a literal.
    pub(super) fn evaluate_arguments(&mut self, list: Node<'a>) -> Option<Vec<String>> {
        if list.kind() != "arguments" {
            return None;
        }
        get_operands(list).into_iter().map(|argument| self.evaluate_value(argument)).collect()
    }

    /// Returns the value of a string literal, or of a template without substitutions.
    pub(super) fn decode_string(&self, node: Node<'a>) -> Option<String> {
        if node.kind() != "call_expression" {
            return decode_escapes(&self.get_quoted_text(node)?);
        }
        if self.get_text(node.child_by_field_name("function")?) != "String.raw" {
            return None;
        }
        self.get_quoted_text(node.child_by_field_name("arguments")?)
    }

    fn add_binding(&mut self, name: Node<'a>, initializer: Option<Node<'a>>) {
        let value = initializer.and_then(|node| self.decode_string(node));
        let entry = self.constants.entry(self.get_text(name));
        entry.and_modify(|previous| *previous = None).or_insert(value);
    }

    fn evaluate_value(&mut self, node: Node<'a>) -> Option<String> {
        let text = self.get_text(node);
        match node.kind() {
            "true" | "false" | "null" => Some(text.to_owned()),
            "number" | "unary_expression" => evaluate_number(text),
            "array" => {
                let elements = get_operands(node).into_iter().map(|item| self.evaluate_value(item));
                Some(format!("[{}]", elements.collect::<Option<Vec<_>>>()?.join(",")))
            }
            "object" => self.evaluate_object(node),
            "identifier" | "shorthand_property_identifier" => {
                let value = self.constants.get(text)?.as_ref()?;
                self.remaining_string_bytes =
                    self.remaining_string_bytes.checked_sub(value.len())?;
                Some(json::quote(value))
            }
            _ => Some(json::quote(&self.decode_string(node)?)),
        }
    }

    fn evaluate_object(&mut self, object: Node<'a>) -> Option<String> {
        let mut keys = HashSet::new();
        let mut members = Vec::new();
        for member in get_operands(object) {
            let (key, value) = match member.kind() {
                "pair" => {
                    (member.child_by_field_name("key")?, member.child_by_field_name("value")?)
                }
                "shorthand_property_identifier" => (member, member),
                _ => return None,
            };
            let key = match key.kind() {
                "string" => self.decode_string(key)?,
                "computed_property_name" => return None,
                _ => decode_escapes(self.get_text(key))?,
            };
            members.push(format!("{}:{}", json::quote(&key), self.evaluate_value(value)?));
            // In an object literal, `__proto__` sets the prototype and creates no property.
            if key == "__proto__" || !keys.insert(key) {
                return None;
            }
        }
        Some(format!("{{{}}}", members.join(",")))
    }

    /// Returns the text between the delimiters, with line endings normalized as in a template.
    fn get_quoted_text(&self, node: Node<'a>) -> Option<String> {
        let is_substitution = |part: &Node<'_>| part.kind() == "template_substitution";
        if !matches!(node.kind(), "string" | "template_string")
            || get_operands(node).iter().any(is_substitution)
        {
            return None;
        }
        let text = self.get_text(node);
        Some(text.get(1..text.len().checked_sub(1)?)?.replace("\r\n", "\n").replace('\r', "\n"))
    }

    fn get_text(&self, node: Node<'_>) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }
}

/// Returns the named children of `node`, without comments.
pub(super) fn get_operands(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| !child.is_extra()).collect()
}

/// For a `const` declaration, maps the node id of each name to its initializer.
fn get_const_initializers(declaration: Node<'_>) -> HashMap<usize, Node<'_>> {
    if declaration.child_by_field_name("kind").is_none_or(|keyword| keyword.kind() != "const") {
        return HashMap::new();
    }
    let initializers = get_operands(declaration).into_iter().filter_map(|declarator| {
        let name = declarator.child_by_field_name("name")?;
        Some((name.id(), declarator.child_by_field_name("value")?))
    });
    initializers.collect()
}

/// Rounds a decimal literal to a double, so that rules see the value that the tool receives.
fn evaluate_number(text: &str) -> Option<String> {
    let number: f64 = text.replace('_', "").parse().ok()?;
    number.is_finite().then(|| number.to_string())
}

/// Decodes JavaScript escape sequences. Returns `None` for octal escapes and lone surrogates.
fn decode_escapes(text: &str) -> Option<String> {
    let mut code_units = Vec::with_capacity(text.len());
    let mut remainder = text;
    while let Some((prefix, escaped)) = remainder.split_once('\\') {
        code_units.extend(prefix.encode_utf16());
        let mut characters = escaped.chars();
        let selector = characters.next()?;
        remainder = characters.as_str();
        let code_point = match selector {
            '\n' | '\u{2028}' | '\u{2029}' => continue,
            'b' => 0x08,
            't' => 0x09,
            'n' => 0x0a,
            'v' => 0x0b,
            'f' => 0x0c,
            'r' => 0x0d,
            '0' if !remainder.starts_with(|next: char| next.is_ascii_digit()) => 0,
            '0'..='9' => return None,
            'x' | 'u' => {
                let digits;
                (digits, remainder) = match (selector, remainder.strip_prefix('{')) {
                    ('x', _) => remainder.split_at_checked(2)?,
                    (_, Some(braced)) => braced.split_once('}')?,
                    (_, None) => remainder.split_at_checked(4)?,
                };
                u32::from_str_radix(digits, 16).ok()?
            }
            other => other.into(),
        };
        match u16::try_from(code_point) {
            Ok(code_unit) => code_units.push(code_unit),
            Err(_) => code_units.extend(&*char::from_u32(code_point)?.encode_utf16(&mut [0; 2])),
        }
    }
    code_units.extend(remainder.encode_utf16());
    String::from_utf16(&code_units).ok()
}
