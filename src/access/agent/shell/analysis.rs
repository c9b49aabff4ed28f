//! Finds every command that a script could run, and the files and variables that it names.

use std::collections::{HashMap, HashSet};

use super::error::AnalysisError;
use super::programs::{self, Effect};
use super::redirects::{
    find_last_command, get_operator, has_dropped_dash, list_redirect_arguments, split_redirect,
};
use super::tree::{Node, SyntaxTree};
use super::validation::validate_tree;
use super::word::{Expansion, UNKNOWN, Word};

/// The largest total size of a script and of the scripts nested in it.
const MAX_SCRIPT_BYTES: usize = 256 << 10;

/// The deepest nesting of commands that run other commands, such as `env` and `sh -c`.
const MAX_COMMAND_DEPTH: usize = 16;

/// The largest total size of all commands' words. A wrapped command is counted once per wrapper.
const MAX_COMMAND_BYTES: usize = 4 * MAX_SCRIPT_BYTES;

/// Variables whose values Bash runs as commands or uses to resolve command names.
const EXECUTED_VARIABLES: [&str; 7] =
    ["BASH_ENV", "BASH_CMDS", "BASH_ALIASES", "PROMPT_COMMAND", "PS4", "SHELLOPTS", "BASHOPTS"];

/// Text that starts an arithmetic context, in which Bash evaluates the values of variables.
const ARITHMETIC_TOKENS: [&str; 9] = ["((", "$((", "$[", "-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

/// One simple command.
#[derive(Debug)]
pub(super) struct Command {
    /// The program and its arguments. The list is not empty.
    pub(super) words: Vec<Word>,
    /// The program's base name, in lower case and without `.exe`.
    pub(super) program: String,
    /// The command only runs other commands of this analysis, so allow lists ignore it.
    pub(super) is_transparent: bool,
}

#[derive(Debug, Default)]
pub(super) struct Analysis {
    pub(super) commands: Vec<Command>,
    /// Words outside commands: redirection targets, assigned values and loop items.
    pub(super) other_words: Vec<Word>,
    /// The targets of output redirections.
    pub(super) written_files: Vec<Word>,
    pub(super) assigned_variables: Vec<String>,
    has_arithmetic: bool,
    script_bytes: usize,
    command_bytes: usize,
}

/// The state of the traversal of one script.
#[derive(Default)]
struct Traversal<'t> {
    /// Arguments that follow a redirection, by the index of the command that they belong to. The
    /// grammar attaches them to the redirection.
    trailing_arguments: HashMap<usize, Vec<Node<'t>>>,
    /// Functions that are certain to be defined at the current position.
    functions: HashSet<&'t str>,
    may_unset_functions: bool,
    depth: usize,
}

impl<'t> Traversal<'t> {
    fn take_trailing_arguments(&mut self, command: Node<'t>) -> Result<Vec<Word>, AnalysisError> {
        build_words(&self.trailing_arguments.remove(&command.index).unwrap_or_default())
    }
}

impl Analysis {
    pub(super) fn from_script(script: &str) -> Result<Self, AnalysisError> {
        let mut analysis = Self::default();
        analysis.add_script(script, 0)?;
        analysis.finish()
    }

    /// Analyses a command that is given as a list of words and is run without a shell.
    pub(super) fn from_words(words: Vec<Word>) -> Result<Self, AnalysisError> {
        let mut analysis = Self::default();
        analysis.add_command(words, 0)?;
        analysis.finish()
    }

    pub(super) fn iter_words(&self) -> impl Iterator<Item = &Word> {
        self.commands.iter().flat_map(|command| &command.words).chain(&self.other_words)
    }

    pub(super) fn add_assignment(&mut self, name: &str) -> Result<(), AnalysisError> {
        if EXECUTED_VARIABLES.contains(&name) || name.starts_with("BASH_FUNC_") {
            return Err(AnalysisError::IndirectExecution(name.to_owned()));
        }
        self.assigned_variables.push(name.to_owned());
        Ok(())
    }

    /// Rejects combinations of features that turn quoted text into commands or arguments.
    fn finish(self) -> Result<Self, AnalysisError> {
        // Arithmetic evaluates `a[$(cmd)]` in the value of a variable.
        let could_hold_substitution = |word: &&Word| {
            word.text.contains('`')
                || word.text.contains("$(")
                || word.text.split(UNKNOWN).any(|part| part.ends_with('$') && part.contains('['))
        };
        if self.has_arithmetic
            && let Some(word) = self.iter_words().find(could_hold_substitution)
        {
            return Err(AnalysisError::IndirectExecution(word.to_string()));
        }
        let is_tilde_value = |name: &String| matches!(name.as_str(), "HOME" | "PWD" | "OLDPWD");
        if self.assigned_variables.iter().any(is_tilde_value)
            && let Some(word) = self.iter_words().find(|word| word.text.starts_with('~'))
        {
            return Err(AnalysisError::AmbiguousSyntax(word.to_string()));
        }
        Ok(self)
    }

    fn add_script(&mut self, script: &str, depth: usize) -> Result<(), AnalysisError> {
        self.script_bytes += script.len();
        if self.script_bytes > MAX_SCRIPT_BYTES {
            return Err(AnalysisError::TooLarge);
        }
        let tree = SyntaxTree::parse(script)?;
        validate_tree(&tree)?;
        let may_unset_functions = script.contains("unset");
        let mut traversal = Traversal { depth, may_unset_functions, ..Traversal::default() };
        tree.iter_nodes().try_for_each(|node| self.visit_node(node, &mut traversal))
    }

    fn visit_node<'t>(
        &mut self,
        node: Node<'t>,
        traversal: &mut Traversal<'t>,
    ) -> Result<(), AnalysisError> {
        self.has_arithmetic |= is_arithmetic(node);
        match node.kind() {
            "command" => self.visit_command(node, traversal),
            "declaration_command" | "unset_command" => self.visit_declaration(node, traversal),
            "file_redirect" => self.visit_file_redirect(node),
            "redirected_statement" => visit_redirected_statement(node, traversal),
            "function_definition" => visit_function(node, traversal),
            "variable_name" if !matches!(node.parent_kind(), "simple_expansion" | "expansion") => {
                self.add_assignment(node.text())
            }
            // `${name:=value}` assigns.
            "expansion" if node.children().any(|child| matches!(child.kind(), "=" | ":=")) => {
                if node.find_child("!").is_some() {
                    return Err(AnalysisError::AmbiguousSyntax(node.text().to_owned()));
                }
                self.add_assignment(node.find_child("variable_name").map_or("", Node::text))
            }
            _ if node.is_word() && is_value_position(node) => {
                self.other_words.push(Word::from_nodes(&[node])?);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn visit_command<'t>(
        &mut self,
        node: Node<'t>,
        traversal: &mut Traversal<'t>,
    ) -> Result<(), AnalysisError> {
        let mut parts = Vec::new();
        for child in node.children() {
            if child.is_word() {
                parts.push(child);
            } else if child.kind() == "file_redirect" {
                parts.extend(split_redirect(child).arguments);
            }
        }
        let mut words = build_words(&parts)?;
        if has_dropped_dash(node) {
            words.push(Word::literal("-"));
        }
        words.extend(traversal.take_trailing_arguments(node)?);
        let name = words.first().and_then(Word::as_literal);
        if name.is_some_and(|name| traversal.functions.contains(name)) {
            // The function's body is analysed where it is defined.
            self.other_words.extend(words);
            return Ok(());
        }
        self.add_command(words, traversal.depth)
    }

    /// Converts `export`, `declare`, `unset` and similar nodes to an ordinary command.
    fn visit_declaration<'t>(
        &mut self,
        node: Node<'t>,
        traversal: &mut Traversal<'t>,
    ) -> Result<(), AnalysisError> {
        let mut words = Vec::new();
        let children: Vec<_> = node.children().collect();
        for parts in children.chunk_by(|left, right| left.end() == right.start()) {
            words.push(match parts {
                [keyword] if !keyword.is_named() => Word::literal(keyword.text()),
                [assignment] if assignment.kind() == "variable_assignment" => {
                    let name = assignment.text().split(['=', '[', '+']).next().unwrap_or_default();
                    let text = format!("{name}={UNKNOWN}");
                    Word { text, ..Word::unknown(Expansion::Single) }
                }
                _ => Word::from_nodes(parts)?,
            });
        }
        words.extend(traversal.take_trailing_arguments(node)?);
        self.add_command(words, traversal.depth)
    }

    fn visit_file_redirect(&mut self, node: Node<'_>) -> Result<(), AnalysisError> {
        let target = split_redirect(node).target;
        if target.is_empty() {
            return Ok(());
        }
        let target = Word::from_nodes(&target)?;
        let operator = get_operator(node);
        // Bash expands the target of `>&` twice.
        let is_plain = target.as_literal().is_some_and(|text| !text.contains(['$', '`', '(']));
        if operator == ">&" && !is_plain {
            return Err(AnalysisError::AmbiguousSyntax(node.text().to_owned()));
        }
        let is_duplication = operator == ">&"
            && target.text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        if operator.contains('>') && !is_duplication {
            self.written_files.push(target.clone());
        }
        self.other_words.push(target);
        Ok(())
    }

    fn add_command(&mut self, words: Vec<Word>, depth: usize) -> Result<(), AnalysisError> {
        self.command_bytes += words.iter().map(|word| word.text.len() + 1).sum::<usize>();
        if self.command_bytes > MAX_COMMAND_BYTES {
            return Err(AnalysisError::TooLarge);
        }
        if depth > MAX_COMMAND_DEPTH {
            return Err(AnalysisError::TooDeep);
        }
        let Some((program_word, arguments)) = words.split_first() else {
            return Ok(());
        };
        let program = programs::get_base_name(program_word)?;
        let mut runs_commands = false;
        for effect in programs::list_effects(&program, arguments)? {
            runs_commands |= matches!(effect, Effect::RunCommand(_) | Effect::RunScript(_));
            match effect {
                Effect::RunCommand(words) => self.add_command(words, depth + 1)?,
                Effect::RunScript(script) => self.add_script(&script, depth + 1)?,
                Effect::Assign(name) => self.add_assignment(&name)?,
                Effect::EvaluateArithmetic => self.has_arithmetic = true,
            }
        }
        let is_transparent = runs_commands && programs::is_transparent(program_word);
        self.commands.push(Command { words, program, is_transparent });
        Ok(())
    }
}

/// Assigns the arguments that follow a statement's redirections to its last command.
fn visit_redirected_statement<'t>(
    node: Node<'t>,
    traversal: &mut Traversal<'t>,
) -> Result<(), AnalysisError> {
    let arguments = list_redirect_arguments(node);
    if arguments.is_empty() {
        return Ok(());
    }
    let command = find_last_command(node)
        .ok_or_else(|| AnalysisError::AmbiguousSyntax(node.text().to_owned()))?;
    let trailing_arguments = traversal.trailing_arguments.entry(command.index).or_default();
    trailing_arguments.extend(arguments);
    trailing_arguments.sort_by_key(|argument| argument.start());
    Ok(())
}

fn visit_function<'t>(node: Node<'t>, traversal: &mut Traversal<'t>) -> Result<(), AnalysisError> {
    let name = node.find_child("word").map_or("", Node::text);
    // The output of `cat` with a here-document is treated as a literal.
    if name == "cat" || !list_redirect_arguments(node).is_empty() {
        return Err(AnalysisError::IndirectExecution(name.to_owned()));
    }
    let is_plain_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_background = node.next_sibling().is_some_and(|next| next.kind() == "&");
    if node.parent_kind() == "program"
        && is_plain_name
        && !is_background
        && !programs::has_effects(name)
        && !traversal.may_unset_functions
    {
        traversal.functions.insert(name);
    }
    Ok(())
}

fn build_words(parts: &[Node<'_>]) -> Result<Vec<Word>, AnalysisError> {
    let groups = parts.chunk_by(|left, right| left.end() == right.start());
    groups.filter(|group| !is_descriptor(group)).map(Word::from_nodes).collect()
}

/// Returns whether `parts` is the `0` of `0<file`, which the grammar takes for a word.
fn is_descriptor(parts: &[Node<'_>]) -> bool {
    let [part] = parts else {
        return false;
    };
    let after = part.tree().source.get(part.end()..).unwrap_or_default();
    after.starts_with(['<', '>']) && part.text().bytes().all(|byte| byte.is_ascii_digit())
}

fn is_value_position(node: Node<'_>) -> bool {
    matches!(
        node.parent_kind(),
        "variable_assignment"
            | "for_statement"
            | "array"
            | "herestring_redirect"
            | "expansion"
            | "subscript"
            | "arithmetic_expansion"
            | "compound_statement"
            | "test_command"
            | "binary_expression"
            | "unary_expression"
            | "ternary_expression"
            | "parenthesized_expression"
            | "postfix_expression"
    )
}

fn is_arithmetic(node: Node<'_>) -> bool {
    match node.kind() {
        "subscript" | "array" => true,
        "test_operator" => ARITHMETIC_TOKENS.contains(&node.text()) || node.text() == "-v",
        // A substring offset is arithmetic, and `${!name}` evaluates a subscript in the value.
        ":" | "!" => node.parent_kind() == "expansion",
        kind => !node.is_named() && ARITHMETIC_TOKENS.contains(&kind),
    }
}
