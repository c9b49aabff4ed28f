//! Builds the script that the client runs: the model's script, with only authorized calls in reach.
//!
//! The wrapper evaluates no rule. It receives the authorized functions and argument values as
//! data, and removes everything else. It adds no line before the script, so line numbers in the
//! client's error messages stay correct.

use std::sync::LazyLock;

use super::ScriptRuntime;
use super::analysis::{CallSite, Callee};
use crate::json;

/// Number of brackets around the script. See [`enclose_in_brackets`].
const BRACKET_COUNT: usize = 96;

static SHARED_SOURCE: LazyLock<String> = LazyLock::new(|| join_lines(include_str!("shared.js")));
static CODEX_SOURCE: LazyLock<String> = LazyLock::new(|| join_lines(include_str!("codex.js")));
static OPENCODE_SOURCE: LazyLock<String> =
    LazyLock::new(|| join_lines(include_str!("opencode.js")));

/// A function that the script may call.
#[derive(Debug)]
pub(super) struct Binding {
    callee: Callee,
    /// The authorized argument lists as JSON arrays, or `None` if any arguments are authorized.
    argument_lists: Option<Vec<String>>,
}

pub(super) struct Wrapper<'a> {
    pub(super) runtime: ScriptRuntime,
    pub(super) bindings: &'a [Binding],
    /// Whether each entry of `argument_lists` authorizes one call only.
    pub(super) is_single_use: bool,
    /// The JSON of the filter for `ALL_TOOLS` and `search`. With `None`, they list nothing.
    pub(super) name_filter: Option<String>,
    pub(super) final_expression_offset: Option<usize>,
}

impl Wrapper<'_> {
    pub(super) fn wrap_script(&self, source: &str) -> String {
        let (shared, permissions) = (&*SHARED_SOURCE, self.serialize_permissions());
        match self.runtime {
            ScriptRuntime::Codex => {
                let (pragma, body) = split_pragma(source);
                let (setup, function) = (&*CODEX_SOURCE, enclose_in_brackets(body));
                format!(
                    "{pragma}{{ {shared} {setup} restrictGlobals({permissions}); }} \
                     await {function}();"
                )
            }
            ScriptRuntime::Opencode => {
                // opencode returns the value of a final expression, which a function does not.
                let offset = self.final_expression_offset;
                let body = match offset.and_then(|offset| source.split_at_checked(offset)) {
                    Some((statements, expression)) => format!("{statements};return {expression}"),
                    None => source.to_owned(),
                };
                let (setup, function) = (&*OPENCODE_SOURCE, enclose_in_brackets(&body));
                format!(
                    "return await (({{ tools, search, fetch }}) => {function}())\
                     ((() => {{ {shared} {setup} return createGlobals({permissions}); }})());"
                )
            }
        }
    }

    fn serialize_permissions(&self) -> String {
        let bindings: Vec<_> = self.bindings.iter().map(Binding::serialize).collect();
        format!(
            r#"{{"bindings":[{}],"isSingleUse":{},"nameFilter":{}}}"#,
            bindings.join(","),
            self.is_single_use,
            self.name_filter.as_deref().unwrap_or("null"),
        )
    }
}

impl Binding {
    fn serialize(&self) -> String {
        let path = match &self.callee {
            Callee::Tool(path) => {
                let keys: Vec<_> = path.iter().map(|key| json::quote(key)).collect();
                format!("[{}]", keys.join(","))
            }
            Callee::Fetch => "null".to_owned(),
        };
        let argument_lists = match &self.argument_lists {
            Some(lists) => format!("[{}]", lists.join(",")),
            None => "null".to_owned(),
        };
        format!(r#"{{"path":{path},"argumentLists":{argument_lists}}}"#)
    }
}

/// Makes the call at `site` possible. With `binds_arguments`, only with the arguments at `site`.
pub(super) fn add_binding(bindings: &mut Vec<Binding>, site: &CallSite, binds_arguments: bool) {
    let binding = match bindings.iter_mut().find(|binding| binding.callee == site.callee) {
        Some(binding) => binding,
        None => bindings.push_mut(Binding {
            callee: site.callee.clone(),
            argument_lists: binds_arguments.then(Vec::new),
        }),
    };
    if let (Some(lists), Some(arguments)) = (&mut binding.argument_lists, &site.arguments) {
        // The wrapper substitutes `{}` for an omitted input.
        let list = if arguments.is_empty() { "{}".to_owned() } else { arguments.join(",") };
        lists.push(format!("[{list}]"));
    }
}

/// Splits off a leading `// @exec:` line, which Codex reads only in that position.
///
/// The line is copied outside the wrapper, so it must be a comment to its end. JavaScript also
/// ends a comment at `\r`, U+2028 and U+2029.
fn split_pragma(source: &str) -> (&str, &str) {
    let Some(first_line) = source.split_inclusive('\n').next() else {
        return ("", source);
    };
    let is_pragma = first_line.trim_start_matches([' ', '\t']).starts_with("// @exec:");
    let comment = first_line.strip_suffix("\r\n").or_else(|| first_line.strip_suffix('\n'));
    let is_single_line = comment.is_some_and(|text| !text.contains(['\r', '\u{2028}', '\u{2029}']));
    if is_pragma && is_single_line { source.split_at(first_line.len()) } else { ("", source) }
}

/// Returns an expression whose value is an async function with this `body`.
///
/// If the client's parser and ours disagreed about `body`, it could close the function early and
/// continue outside the wrapper. To do so it must also close each bracket here with the matching
/// kind, or the whole script is a syntax error. The kinds come from a hash of `body`, so `body`
/// cannot contain them.
fn enclose_in_brackets(body: &str) -> String {
    let hash = blake3::hash(body.as_bytes());
    let bits = hash.as_bytes().iter().flat_map(|byte| (0..8).map(move |shift| byte >> shift & 1));
    let brackets: Vec<_> = bits
        .take(BRACKET_COUNT)
        .map(|bit| if bit == 0 { ("(", ")") } else { ("[", "][0]") })
        .collect();
    let opening: String = brackets.iter().map(|(opening, _)| *opening).collect();
    let closing: String = brackets.iter().rev().map(|(_, closing)| *closing).collect();
    format!("({opening}async () => {{ {body}\n}}{closing})")
}

/// Joins the lines of a source file, whose comments must each be on a line of their own.
fn join_lines(source: &str) -> String {
    let is_code =
        |line: &&str| !line.is_empty() && !line.starts_with("//") && !line.starts_with("/*");
    source.lines().map(str::trim).filter(is_code).collect::<Vec<_>>().join(" ")
}
