//! Rejects scripts that tree-sitter-bash accepts but could read differently from Bash.
//!
//! The grammar is written for editors, and tolerates more than Bash does. These checks establish
//! that every substitution, separator and quote in the source is represented in the tree.

use super::error::AnalysisError;
use super::redirects::{find_last_command, has_dropped_dash};
use super::tree::{Node, SyntaxTree};

/// Characters that end an unquoted word.
const METACHARACTERS: [char; 10] = [' ', '\t', '\n', ';', '&', '|', '<', '>', '(', ')'];

pub(super) fn validate_tree(tree: &SyntaxTree<'_>) -> Result<(), AnalysisError> {
    // Bash removes a line continuation before it recognises `$(`.
    if tree.source.contains('\0') || tree.source.contains("$\\\n") {
        return Err(AnalysisError::Syntax);
    }
    match tree.iter_nodes().find(|node| !is_unambiguous(*node)) {
        Some(node) => Err(AnalysisError::AmbiguousSyntax(node.text().to_owned())),
        None => Ok(()),
    }
}

/// Returns whether the body of the here-document `redirect` is taken literally.
pub(super) fn is_quoted_heredoc(redirect: Node<'_>) -> bool {
    redirect
        .find_child("heredoc_start")
        .is_some_and(|start| start.text().contains(['\'', '"', '\\']))
}

fn is_unambiguous(node: Node<'_>) -> bool {
    let text = node.text();
    match node.kind() {
        "heredoc_body" if node.parent().is_some_and(is_quoted_heredoc) => node.is_leaf(),
        "heredoc_body" | "string" => iter_unparsed_text(node).all(|text| !has_substitution(text)),
        // The parent's check covers these.
        "heredoc_content" | "string_content" | "heredoc_start" | "heredoc_end" | "raw_string" => {
            true
        }
        "ansi_c_string" => is_closed_once(text),
        "comment" => is_comment_start(node),
        "``" => false,
        // The grammar reads `$ name` as an expansion. Unquoted, that would hide a word boundary.
        "simple_expansion" if matches!(node.parent_kind(), "string" | "heredoc_body") => true,
        "variable_name" if node.parent_kind() == "simple_expansion" => true,
        "simple_expansion" => !text.trim_start().contains([' ', '\t', '\n', '\\']),
        _ if node.is_leaf() && node.kind() != "program" => !node.is_named() || is_plain_token(node),
        kind => {
            let is_valid = match kind {
                "heredoc_redirect" => has_exact_heredoc_bounds(node),
                "command_substitution" => is_plain_substitution(text.trim_start()),
                "expansion" => is_plain_expansion(text.trim_start()),
                "test_command" => is_plain_test(node),
                "compound_statement" => text.starts_with("((") || has_blank_after_first_token(node),
                "negated_command" => has_blank_after_first_token(node),
                "command" => node.find_child("subshell").is_none(),
                _ => true,
            };
            is_valid && has_blank_gaps(node)
        }
    }
}

/// Iterates over the text of a string or a here-document that is outside every expansion node.
fn iter_unparsed_text(node: Node<'_>) -> impl Iterator<Item = &str> {
    let expansions = node.children().filter(|child| child.is_word() && child.is_named());
    let bounds = expansions.map(|child| child.start()..child.end());
    let mut offset = node.start();
    bounds.chain(std::iter::once(node.end()..node.end())).map(move |range| {
        let text = node.tree().get_text(offset..range.start);
        offset = range.end;
        text
    })
}

/// Returns whether only separating white space lies between the children of `node`.
fn has_blank_gaps(node: Node<'_>) -> bool {
    let source = node.tree().source;
    let is_root = node.parent().is_none();
    let (mut offset, end) = if is_root { (0, source.len()) } else { (node.start(), node.end()) };
    let is_single_line = matches!(
        node.kind(),
        "command"
            | "declaration_command"
            | "unset_command"
            | "file_redirect"
            | "herestring_redirect"
            | "redirected_statement"
            | "variable_assignments"
    );
    let is_single_word = matches!(node.kind(), "concatenation" | "variable_assignment");
    let dash_offset = if node.kind() == "redirected_statement" {
        find_last_command(node).filter(|command| has_dropped_dash(*command)).map(Node::end)
    } else {
        None
    };
    let mut starts =
        node.children().map(|child| child.start()..child.end()).chain(std::iter::once(end..end));
    starts.all(|range| {
        let gap = node.tree().get_text(offset..range.start);
        let is_dropped_dash = Some(offset) == dash_offset && gap.trim_matches(' ') == "-";
        offset = range.end;
        if gap.is_empty() || is_dropped_dash || (gap == " " && !is_single_word) {
            return true;
        }
        let blanks = gap.replace("\\\n", "");
        // A continuation with no blank beside it joins two tokens into one word.
        !blanks.is_empty()
            && blanks.bytes().all(|byte| matches!(byte, b' ' | b'\t' | b'\n'))
            && !(is_single_line && blanks.contains('\n'))
            && !(is_single_word && !is_in_expansion_or_arithmetic(node))
    })
}

fn is_in_expansion_or_arithmetic(node: Node<'_>) -> bool {
    matches!(node.parent_kind(), "expansion" | "c_style_for_statement")
}

/// Returns whether a named leaf contains nothing that Bash would expand or split at.
fn is_plain_token(node: Node<'_>) -> bool {
    let text = node.text();
    let is_ordinary = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'/');
    if text.bytes().all(is_ordinary) || node.kind() == "special_variable_name" {
        return true;
    }
    if has_substitution(text) {
        return false;
    }
    let is_operand = |ancestor: &Node<'_>| {
        ancestor.kind() == "concatenation" || ancestor.kind().ends_with("_expression")
    };
    let context =
        std::iter::successors(node.parent(), |each| each.parent()).find(|each| !is_operand(each));
    let mut characters = iter_unescaped(text).map(|(_, character)| character);
    match context.map(|context| (context.kind(), context.text())) {
        Some(("expansion", _)) => true,
        // Within `[[`, a regular expression can contain parentheses and `|`.
        Some(("test_command", test)) if test.starts_with("[[") => {
            !characters.any(|character| matches!(character, ' ' | '\t' | '\n' | ';' | '\'' | '"'))
        }
        _ => !characters.any(|each| METACHARACTERS.contains(&each) || matches!(each, '\'' | '"')),
    }
}

/// Returns whether `text` has a command substitution, or an expansion that could contain one.
fn has_substitution(text: &str) -> bool {
    iter_unescaped(text).any(|(offset, character)| {
        let rest = text.get(offset + 1..).unwrap_or_default();
        let is_plain_variable = || {
            let after_name =
                rest.trim_start_matches(|c: char| c == '{' || c == '_' || c.is_alphanumeric());
            after_name.starts_with('}')
        };
        character == '`'
            || (character == '$' && rest.starts_with(['(', '[']))
            || (character == '$' && rest.starts_with('{') && !is_plain_variable())
    })
}

/// Iterates over the characters that no backslash escapes, with their offsets.
fn iter_unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut is_escaped = false;
    text.char_indices().filter(move |(_, character)| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && *character == '\\';
        !was_escaped && !is_escaped
    })
}

/// Returns whether the first unescaped quote after `$'` is the last character.
fn is_closed_once(ansi_c_string: &str) -> bool {
    let content = ansi_c_string.get(2..).unwrap_or_default();
    let closing_quote = iter_unescaped(content).find(|(_, character)| *character == '\'');
    closing_quote.is_some_and(|(offset, _)| offset + 1 == content.len())
}

/// Returns whether Bash starts a comment here. Within a word or a string, `#` is literal.
fn is_comment_start(node: Node<'_>) -> bool {
    let preceding_text = node.tree().get_text(0..node.start());
    let is_word_start =
        preceding_text.is_empty() || preceding_text.ends_with([' ', '\t', '\n', ';']);
    let is_statement_level = matches!(
        node.parent_kind(),
        "program"
            | "list"
            | "pipeline"
            | "subshell"
            | "compound_statement"
            | "command_substitution"
            | "do_group"
            | "if_statement"
            | "elif_clause"
            | "else_clause"
            | "while_statement"
            | "for_statement"
            | "case_statement"
            | "case_item"
            | "array"
            | "function_definition"
    );
    let is_arithmetic = node.parent().is_some_and(|parent| {
        parent.kind() == "compound_statement" && parent.text().starts_with("((")
    });
    is_word_start && is_statement_level && !is_arithmetic && !preceding_text.ends_with("\\\n")
}

/// Bash finds the closing backtick and removes backslashes before it parses the content.
fn is_plain_substitution(text: &str) -> bool {
    if text.starts_with("$(") {
        return !text.starts_with("$((");
    }
    let content = text.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
    content.is_some_and(|content| !content.contains(['`', '\\', '#']) && !content.contains("<<"))
}

/// Quotes within `${…}` depend on the context, `@P` evaluates a value, and `${ cmd; }` runs one.
fn is_plain_expansion(text: &str) -> bool {
    let content = text.get(2..).unwrap_or_default();
    let is_command = content.starts_with([' ', '\t', '\n', '|']) || content.starts_with('(');
    let has_process_substitution = content.contains("<(") || content.contains(">(");
    let has_quoting = content.contains(['\'', '\\']);
    let has_nested_syntax = content.contains(['`', '(', '{', '"']);
    let has_unbalanced_quote =
        ['\'', '"'].into_iter().any(|quote| content.matches(quote).count() % 2 == 1);
    let is_early_end = content.matches('}').count() != content.matches("${").count() + 1;
    !(is_command
        || has_process_substitution
        || has_unbalanced_quote
        || is_early_end
        || content.contains("@P")
        || (has_quoting && has_nested_syntax))
}

fn has_blank_after_first_token(node: Node<'_>) -> bool {
    node.children().next().is_some_and(|first| {
        node.tree().get_text(first.end()..node.end()).starts_with([' ', '\t', '\n'])
    })
}

/// `[` is an ordinary command, so operators and line breaks within it keep their shell meaning.
fn is_plain_test(node: Node<'_>) -> bool {
    let text = node.text();
    let after = node.tree().source.get(node.end()..).unwrap_or_default();
    let is_delimited = has_blank_after_first_token(node)
        && text.trim_end_matches(']').ends_with([' ', '\t', '\n'])
        && (after.is_empty() || after.starts_with(METACHARACTERS));
    is_delimited && (text.starts_with("[[") || (!text.contains('\n') && !has_shell_operator(node)))
}

fn has_shell_operator(node: Node<'_>) -> bool {
    node.children().any(|child| {
        if child.is_named() {
            child.kind() == "redirected_statement"
                || (!child.is_word() && has_shell_operator(child))
        } else {
            child.kind().contains(METACHARACTERS)
        }
    })
}

/// Returns whether the here-document starts and ends on the lines where Bash's would.
fn has_exact_heredoc_bounds(redirect: Node<'_>) -> bool {
    let tree = redirect.tree();
    let [Some(start), Some(body), Some(end)] =
        ["heredoc_start", "heredoc_body", "heredoc_end"].map(|kind| redirect.find_child(kind))
    else {
        return false;
    };
    let written = start.text();
    let unquoted =
        ['\'', '"'].into_iter().find_map(|quote| written.strip_prefix(quote)?.strip_suffix(quote));
    let delimiter = unquoted.or(written.strip_prefix('\\')).unwrap_or(written);
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-.".contains(character);
    let Some((header, content)) = tree.get_text(start.end()..end.end()).split_once('\n') else {
        return false;
    };
    let is_header_complete = !header.ends_with('\\')
        && !header.contains("<<")
        && (header.is_empty() || header.starts_with(METACHARACTERS))
        && redirect.children().all(|child| {
            child.index >= body.index || child.end() <= start.end() + header.len() + 1
        });
    let content =
        if is_quoted_heredoc(redirect) { content.into() } else { content.replace("\\\n", "") };
    let indentation: &[char] = if redirect.find_child("<<-").is_some() { &['\t'] } else { &[] };
    let mut lines = content.split('\n').map(|line| line.trim_start_matches(indentation));
    let after = tree.source.get(end.end()..).unwrap_or_default();
    delimiter.chars().all(is_plain)
        && is_header_complete
        && lines.any(|line| line == delimiter)
        && lines.next().is_none()
        && (after.is_empty() || after.starts_with('\n'))
}
