//! Finds the tool calls in a script.
//!
//! The analysis decides which calls are authorized. It is not what blocks the others: a call that
//! it misses is absent from the wrapper's bindings, and fails in the client.

use std::cell::Cell;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::ScriptRuntime;
use super::literal::{LiteralEvaluator, get_operands};

const MAX_SCRIPT_BYTES: usize = 512 * 1024;
const MAX_SYNTAX_DEPTH: usize = 256;
const MAX_CALL_COUNT: usize = 256;
const MAX_NAME_BYTES: usize = 256;
/// Limit on parsing. A unit is 100 parser operations, or one read of `CHUNK_BYTES`.
const MAX_WORK_UNITS: usize = 2048;
const CHUNK_BYTES: usize = 2048;

/// Why a script cannot be authorized. `Display` tells the model what to change.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum AnalysisError {
    #[error("it is longer than {MAX_SCRIPT_BYTES} bytes. Split it into shorter scripts")]
    TooLong,
    #[error("it takes too many steps to parse. Split it into shorter scripts")]
    TooComplex,
    #[error("its syntax is nested more than {MAX_SYNTAX_DEPTH} levels deep. Simplify it")]
    TooDeep,
    #[error("it has more than {MAX_CALL_COUNT} tool calls. Split it into shorter scripts")]
    TooManyCalls,
    // The grammar also rejects a malformed `\u` or `\x` in `String.raw`, which JavaScript accepts.
    #[error(
        "the gateway cannot parse it as JavaScript. Correct the syntax, and replace any \
         `String.raw` template with an ordinary string"
    )]
    Syntax,
    #[error(
        "line {line} uses `{global}` other than in a direct call with a literal name. Write each \
         call out, as in `await {example}`, and do not use `{global}` as a value or a variable name"
    )]
    IndirectUse { line: usize, global: &'static str, example: &'static str },
    #[error("line {line} uses `{global}`, which hides tool calls from the gateway. Remove it")]
    DynamicCode { line: usize, global: &'static str },
}

impl AnalysisError {
    /// Returns a description for the audit log, which contains no text from the script.
    pub(super) fn get_summary(&self) -> &'static str {
        match self {
            Self::TooLong | Self::TooComplex | Self::TooDeep | Self::TooManyCalls => {
                "it exceeds a size limit"
            }
            Self::Syntax => "it has a syntax error",
            Self::IndirectUse { .. } | Self::DynamicCode { .. } => "a tool name is computed",
        }
    }
}

/// The function that a call site names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Callee {
    /// The property names after `tools`, as the script has them.
    Tool(Vec<String>),
    Fetch,
}

#[derive(Debug)]
pub(super) struct CallSite {
    pub(super) callee: Callee,
    pub(super) line: usize,
    /// The JSON text of each argument, or `None` if any is not a literal.
    pub(super) arguments: Option<Vec<String>>,
}

#[derive(Debug, Default)]
pub(super) struct Analysis {
    /// In source order.
    pub(super) call_sites: Vec<CallSite>,
    /// Whether the script uses `ALL_TOOLS` or `search`.
    pub(super) reads_catalog: bool,
    /// The byte offset of the last top-level statement, if that is an expression.
    pub(super) final_expression_offset: Option<usize>,
}

/// Parses `source` and returns its call sites.
pub(super) fn analyze_script(
    runtime: ScriptRuntime,
    source: &str,
) -> Result<Analysis, AnalysisError> {
    let tree = parse_script(source)?;
    let nodes = collect_nodes(&tree)?;
    let mut analyzer = Analyzer {
        runtime,
        source,
        evaluator: LiteralEvaluator::new(source, &nodes),
        callee_root_id: None,
        analysis: Analysis::default(),
    };
    for (node, _) in nodes {
        analyzer.visit_node(node)?;
    }
    let last_statement = get_operands(tree.root_node()).pop();
    let final_expression = last_statement.filter(|node| node.kind() == "expression_statement");
    analyzer.analysis.final_expression_offset = final_expression.map(|node| node.start_byte());
    Ok(analyzer.analysis)
}

fn parse_script(source: &str) -> Result<Tree, AnalysisError> {
    if source.len() > MAX_SCRIPT_BYTES {
        return Err(AnalysisError::TooLong);
    }
    let mut parser = Parser::new();
    let language = tree_sitter_javascript::LANGUAGE.into();
    parser.set_language(&language).map_err(|_| AnalysisError::Syntax)?;
    let work_units = Cell::new(0);
    let has_work_budget = || work_units.replace(work_units.get() + 1) < MAX_WORK_UNITS;
    let mut check_progress = |state: &ParseState| {
        // Error recovery can take superlinear time, and its result would be rejected.
        if state.has_error() || !has_work_budget() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    };
    // The lexer can rescan text without reporting progress, so reads are counted too.
    let mut read_chunk = |offset: usize, _| -> &[u8] {
        if !has_work_budget() {
            return &[];
        }
        let remainder = source.as_bytes().get(offset..).unwrap_or_default();
        remainder.get(..CHUNK_BYTES).unwrap_or(remainder)
    };
    let options = ParseOptions::new().progress_callback(&mut check_progress);
    let tree = parser.parse_with_options(&mut read_chunk, None, Some(options));
    if work_units.get() > MAX_WORK_UNITS {
        return Err(AnalysisError::TooComplex);
    }
    tree.filter(|tree| !tree.root_node().has_error()).ok_or(AnalysisError::Syntax)
}

/// Returns the named nodes in pre-order, each with its field name in its parent.
fn collect_nodes(tree: &Tree) -> Result<Vec<(Node<'_>, Option<&str>)>, AnalysisError> {
    let mut nodes = Vec::new();
    let mut cursor = tree.walk();
    let mut depth = 0;
    loop {
        if cursor.node().is_named() {
            nodes.push((cursor.node(), cursor.field_name()));
        }
        if cursor.goto_first_child() {
            depth += 1;
            if depth > MAX_SYNTAX_DEPTH {
                return Err(AnalysisError::TooDeep);
            }
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return Ok(nodes);
            }
            depth -= 1;
        }
    }
}

struct Analyzer<'a> {
    runtime: ScriptRuntime,
    source: &'a str,
    evaluator: LiteralEvaluator<'a>,
    /// The `tools` or `fetch` node of the latest call site. It is the next identifier in pre-order.
    callee_root_id: Option<usize>,
    analysis: Analysis,
}

impl<'a> Analyzer<'a> {
    fn visit_node(&mut self, node: Node<'a>) -> Result<(), AnalysisError> {
        match node.kind() {
            "call_expression" => self.visit_call(node),
            "identifier" | "shorthand_property_identifier" => self.visit_identifier(node),
            // The grammar accepts these, and neither runtime does.
            "jsx_element" | "jsx_self_closing_element" => Err(AnalysisError::Syntax),
            _ => Ok(()),
        }
    }

    fn visit_call(&mut self, call: Node<'a>) -> Result<(), AnalysisError> {
        let function = call.child_by_field_name("function");
        let Some((root, path)) = function.and_then(|node| self.resolve_member_chain(node)) else {
            return Ok(());
        };
        let is_opencode = self.runtime == ScriptRuntime::Opencode;
        let callee = match (self.get_text(root), path.as_slice()) {
            ("tools", [name]) if is_opencode && name == "search" => {
                self.callee_root_id = Some(root.id());
                self.analysis.reads_catalog = true;
                return Ok(());
            }
            ("tools", [_]) => Callee::Tool(path),
            ("tools", [_, _, ..]) if is_opencode => Callee::Tool(path),
            ("fetch", []) if is_opencode => Callee::Fetch,
            _ => return Ok(()),
        };
        if self.analysis.call_sites.len() == MAX_CALL_COUNT {
            return Err(AnalysisError::TooManyCalls);
        }
        self.callee_root_id = Some(root.id());
        let arguments = call.child_by_field_name("arguments");
        let arguments = arguments.and_then(|list| self.evaluator.evaluate_arguments(list));
        self.analysis.call_sites.push(CallSite { callee, line: get_line(call), arguments });
        Ok(())
    }

    fn visit_identifier(&mut self, node: Node<'a>) -> Result<(), AnalysisError> {
        use ScriptRuntime::{Codex, Opencode};

        if self.callee_root_id == Some(node.id()) {
            return Ok(());
        }
        let line = get_line(node);
        let reject_use =
            |global, example| Err(AnalysisError::IndirectUse { line, global, example });
        match (self.runtime, self.get_text(node)) {
            (Codex, "tools") => reject_use("tools", "tools.tool_name({ ... })"),
            (Opencode, "tools") => reject_use("tools", "tools.namespace.tool_name({ ... })"),
            (Opencode, "fetch") => reject_use("fetch", "fetch(\"https://...\")"),
            (_, "eval") => Err(AnalysisError::DynamicCode { line, global: "eval" }),
            (_, "Function") => Err(AnalysisError::DynamicCode { line, global: "Function" }),
            (_, "globalThis") => Err(AnalysisError::DynamicCode { line, global: "globalThis" }),
            (Codex, "ALL_TOOLS") | (Opencode, "search") => {
                self.analysis.reads_catalog = true;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Splits `root.a["b"]` into `root` and `["a", "b"]`. Returns `None` if a key is computed.
    fn resolve_member_chain(&self, mut node: Node<'a>) -> Option<(Node<'a>, Vec<String>)> {
        let mut path = Vec::new();
        while node.kind() != "identifier" {
            let key = match node.kind() {
                "member_expression" => self.get_text(node.child_by_field_name("property")?).into(),
                "subscript_expression" => {
                    self.evaluator.decode_string(node.child_by_field_name("index")?)?
                }
                _ => return None,
            };
            if !is_valid_name(&key) {
                return None;
            }
            path.push(key);
            node = node.child_by_field_name("object")?;
        }
        path.reverse();
        Some((node, path))
    }

    fn get_text(&self, node: Node<'_>) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }
}

/// Both clients reduce tool names to these characters. This also excludes escaped identifiers.
fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.$".contains(&byte))
}

fn get_line(node: Node<'_>) -> usize {
    node.start_position().row + 1
}
