//! Parses a script with tree-sitter-bash into a flat syntax tree.

use std::cell::RefCell;
use std::ops::{ControlFlow, Range};
use std::sync::LazyLock;

use tree_sitter::{Language, ParseOptions, ParseState, Parser, Tree};

use super::error::AnalysisError;

/// The deepest nesting of syntax nodes. `a && b && c` counts as one level.
pub(super) const MAX_DEPTH: usize = 64;

/// The parser may read each byte of a script this many times on average. Its lexer rescans, which
/// takes quadratic time on some inputs.
const MAX_READS_PER_BYTE: usize = 64;

/// Limits the number of tokens. The parser reports its progress once per 100 operations.
const MAX_PROGRESS_REPORTS: usize = 1000;

/// The number of bytes that the parser receives per read.
const READ_CHUNK_BYTES: usize = 256;

static LANGUAGE: LazyLock<Language> = LazyLock::new(|| tree_sitter_bash::LANGUAGE.into());

/// The names of the node kinds, indexed by their id.
static KIND_NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let ids = (0..=u16::MAX).take(LANGUAGE.node_kind_count());
    ids.map(|id| LANGUAGE.node_kind_for_id(id).unwrap_or_default()).collect()
});

thread_local! {
    static PARSER: RefCell<Parser> = RefCell::new(create_parser());
}

/// The nodes of a script in pre-order.
#[derive(Debug)]
pub(super) struct SyntaxTree<'s> {
    pub(super) source: &'s str,
    nodes: Vec<NodeData>,
}

#[derive(Debug)]
struct NodeData {
    kind: &'static str,
    is_named: bool,
    range: Range<usize>,
    parent_index: Option<usize>,
    /// The index after the node's last descendant.
    subtree_end: usize,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Node<'t> {
    tree: &'t SyntaxTree<'t>,
    data: &'t NodeData,
    pub(super) index: usize,
}

impl<'s> SyntaxTree<'s> {
    pub(super) fn parse(source: &'s str) -> Result<Self, AnalysisError> {
        Ok(Self { source, nodes: flatten_tree(&run_parser(source)?)? })
    }

    pub(super) fn iter_nodes(&self) -> impl Iterator<Item = Node<'_>> {
        self.nodes.iter().enumerate().map(|(index, data)| Node { tree: self, data, index })
    }

    pub(super) fn get_text(&self, range: Range<usize>) -> &'s str {
        self.source.get(range).unwrap_or_default()
    }

    fn get_node(&self, index: usize) -> Option<Node<'_>> {
        Some(Node { tree: self, data: self.nodes.get(index)?, index })
    }
}

impl<'t> Node<'t> {
    pub(super) fn kind(self) -> &'static str {
        self.data.kind
    }

    /// Returns `false` for a keyword, an operator or another fixed token.
    pub(super) fn is_named(self) -> bool {
        self.data.is_named
    }

    pub(super) fn start(self) -> usize {
        self.data.range.start
    }

    pub(super) fn end(self) -> usize {
        self.data.range.end
    }

    pub(super) fn text(self) -> &'t str {
        self.tree.get_text(self.data.range.clone())
    }

    pub(super) fn tree(self) -> &'t SyntaxTree<'t> {
        self.tree
    }

    pub(super) fn parent(self) -> Option<Self> {
        self.tree.get_node(self.data.parent_index?)
    }

    pub(super) fn parent_kind(self) -> &'static str {
        self.parent().map_or("", Self::kind)
    }

    pub(super) fn is_leaf(self) -> bool {
        self.data.subtree_end == self.index + 1
    }

    pub(super) fn next_sibling(self) -> Option<Self> {
        let next = self.tree.get_node(self.data.subtree_end)?;
        (next.data.parent_index == self.data.parent_index).then_some(next)
    }

    pub(super) fn children(self) -> impl Iterator<Item = Self> {
        let first = if self.is_leaf() { None } else { self.tree.get_node(self.index + 1) };
        std::iter::successors(first, |child| child.next_sibling())
    }

    pub(super) fn find_child(self, kind: &str) -> Option<Self> {
        self.children().find(|child| child.kind() == kind)
    }

    /// Returns whether the node is a shell word or a part of one.
    pub(super) fn is_word(self) -> bool {
        matches!(
            self.kind(),
            "word"
                | "number"
                | "string"
                | "raw_string"
                | "ansi_c_string"
                | "translated_string"
                | "concatenation"
                | "simple_expansion"
                | "expansion"
                | "command_substitution"
                | "process_substitution"
                | "arithmetic_expansion"
                | "brace_expression"
                | "command_name"
                | "regex"
                | "$"
                | "=="
                | "=~"
        )
    }
}

fn run_parser(source: &str) -> Result<Tree, AnalysisError> {
    let mut remaining_reads = (source.len() / READ_CHUNK_BYTES + 64) * MAX_READS_PER_BYTE;
    let mut read_chunk = |offset: usize, _| {
        remaining_reads = remaining_reads.saturating_sub(1);
        let end = source.len().min(offset.saturating_add(READ_CHUNK_BYTES));
        let chunk = source.as_bytes().get(offset..end).unwrap_or_default();
        // An empty chunk ends the input.
        if remaining_reads == 0 { &[] } else { chunk }
    };
    let mut report_count = 0;
    let mut check_progress = |state: &ParseState| {
        report_count += 1;
        // Error recovery is slow, and its result would be discarded.
        let is_finished = state.has_error() || report_count > MAX_PROGRESS_REPORTS;
        if is_finished { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut check_progress);
    let tree = PARSER.with_borrow_mut(|parser| {
        let tree = parser.parse_with_options(&mut read_chunk, None, Some(options));
        if tree.is_none() {
            // The next call would otherwise resume the cancelled parse.
            parser.reset();
        }
        tree
    });
    if remaining_reads == 0 || report_count > MAX_PROGRESS_REPORTS {
        return Err(AnalysisError::TooLarge);
    }
    tree.filter(|tree| !tree.root_node().has_error()).ok_or(AnalysisError::Syntax)
}

/// If the grammar is incompatible with the library, the parser returns no tree for any script.
fn create_parser() -> Parser {
    let mut parser = Parser::new();
    if let Err(error) = parser.set_language(&LANGUAGE) {
        tracing::error!(%error, "the Bash grammar cannot be loaded, so every command is denied");
    }
    parser
}

fn flatten_tree(tree: &Tree) -> Result<Vec<NodeData>, AnalysisError> {
    let mut nodes: Vec<NodeData> = Vec::with_capacity(tree.root_node().descendant_count());
    let mut cursor = tree.walk();
    let mut parent_index = None;
    let mut depth = 0;
    loop {
        let node = cursor.node();
        let kind = KIND_NAMES.get(usize::from(node.kind_id())).ok_or(AnalysisError::Syntax)?;
        let index = nodes.len();
        nodes.push(NodeData {
            kind,
            is_named: node.is_named(),
            range: node.byte_range(),
            parent_index,
            subtree_end: index + 1,
        });
        if cursor.goto_first_child() {
            parent_index = Some(index);
            depth += usize::from(!is_chain(kind));
            if depth > MAX_DEPTH {
                return Err(AnalysisError::TooDeep);
            }
            continue;
        }
        while !cursor.goto_next_sibling() {
            let node_count = nodes.len();
            let Some(parent) = parent_index.and_then(|index| nodes.get_mut(index)) else {
                return Ok(nodes);
            };
            parent.subtree_end = node_count;
            parent_index = parent.parent_index;
            depth -= usize::from(!is_chain(parent.kind));
            cursor.goto_parent();
        }
    }
}

/// Returns whether the grammar nests nodes of this kind for a flat sequence of commands.
fn is_chain(kind: &str) -> bool {
    matches!(kind, "list" | "redirected_statement")
}
