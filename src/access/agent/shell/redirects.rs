//! Separates a redirection's target from the arguments that follow it.
//!
//! In `git >log push`, the grammar makes both `log` and `push` children of the redirection.

use super::tree::Node;

/// The longest chain of nodes that is searched for a statement's last command.
const MAX_SEARCH_DEPTH: usize = 8;

#[derive(Debug)]
pub(super) struct RedirectParts<'t> {
    /// The adjacent nodes that form the target. Empty for `>&-` and for a here-document.
    pub(super) target: Vec<Node<'t>>,
    pub(super) arguments: Vec<Node<'t>>,
}

pub(super) fn get_operator(redirect: Node<'_>) -> &'static str {
    redirect.children().find(|child| !child.is_named()).map_or("", Node::kind)
}

pub(super) fn split_redirect(redirect: Node<'_>) -> RedirectParts<'_> {
    let mut target: Vec<_> = redirect.children().filter(|child| child.is_word()).collect();
    let target_length = match get_operator(redirect) {
        "<<" | "<<-" | "<&-" | ">&-" => 0,
        _ => {
            target.chunk_by(|left, right| left.end() == right.start()).next().map_or(0, <[_]>::len)
        }
    };
    let arguments = target.split_off(target_length);
    RedirectParts { target, arguments }
}

/// Lists the arguments within the redirections that are children of `statement`.
pub(super) fn list_redirect_arguments(statement: Node<'_>) -> Vec<Node<'_>> {
    let mut arguments = Vec::new();
    for child in statement.children() {
        if matches!(child.kind(), "file_redirect" | "heredoc_redirect") {
            arguments.extend(split_redirect(child).arguments);
            arguments.extend(list_redirect_arguments(child));
        }
    }
    arguments
}

/// Returns the simple command that ends the body of `statement`.
pub(super) fn find_last_command(statement: Node<'_>) -> Option<Node<'_>> {
    let mut node = statement;
    for _ in 0..MAX_SEARCH_DEPTH {
        node = match node.kind() {
            "command" | "declaration_command" | "unset_command" => return Some(node),
            "redirected_statement" => node.children().next()?,
            "list" | "pipeline" | "negated_command" => node.children().last()?,
            _ => return None,
        };
    }
    None
}

/// Returns whether `command` is followed by `- <<`. The grammar omits that `-` from the tree.
pub(super) fn has_dropped_dash(command: Node<'_>) -> bool {
    let after = command.tree().source.get(command.end()..).unwrap_or_default();
    let after_dash = after.trim_start_matches(' ').strip_prefix('-');
    after.starts_with(' ')
        && after_dash.is_some_and(|rest| rest.trim_start_matches(' ').starts_with("<<"))
}
