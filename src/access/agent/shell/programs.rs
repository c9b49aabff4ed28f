//! What well-known programs and shell builtins do with their arguments.

use super::error::AnalysisError;
use super::word::{Expansion, UNKNOWN, Word};
use super::wrappers::{WrappedCommand, Wrapper};

/// Words that Bash treats as syntax. The grammar reports one as a program only if it misparsed.
const RESERVED_WORDS: [&str; 21] = [
    "!", "[[", "]]", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for",
    "function", "if", "in", "select", "then", "until", "while",
];

const POSIX_SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "rbash"];

/// Directories that only the administrator can write to.
const SYSTEM_DIRECTORIES: [&str; 4] =
    ["/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/"];

const FIND_ACTIONS: [&str; 4] = ["-exec", "-execdir", "-ok", "-okdir"];

/// The largest number of actions in one `find` command.
const MAX_FIND_ACTIONS: usize = 16;

/// Something that a command does and that the analysis must follow.
#[derive(Debug)]
pub(super) enum Effect {
    RunCommand(Vec<Word>),
    RunScript(String),
    Assign(String),
    EvaluateArithmetic,
}

/// Lists the effects of a program's arguments. `None` means that they cannot be determined.
type EffectParser = fn(&str, &[Word]) -> Option<Vec<Effect>>;

/// Returns the base name of the program `word`, in lower case and without `.exe`.
pub(super) fn get_base_name(word: &Word) -> Result<String, AnalysisError> {
    let base_name = word.text.rsplit('/').next().unwrap_or_default();
    if word.expansion > Expansion::Single || base_name.contains(UNKNOWN) {
        return Err(AnalysisError::ComputedProgram(word.to_string()));
    }
    // The grammar also reports a misplaced assignment and `{name}>file` as a program.
    if RESERVED_WORDS.contains(&word.text.as_str()) || word.text.contains(['=', '{']) {
        return Err(AnalysisError::AmbiguousSyntax(word.to_string()));
    }
    let mut base_name = base_name.to_lowercase();
    base_name.truncate(base_name.trim_end_matches(".exe").len());
    Ok(base_name)
}

/// Returns whether `program` is the system's own shell, or a wrapper that grants no privileges.
pub(super) fn is_transparent(program: &Word) -> bool {
    let name = strip_system_directory(&program.text);
    is_posix_shell(&program.text)
        || name == "eval"
        || (Wrapper::find_by_program(name).is_some()
            && !matches!(name, "sudo" | "doas" | "flock" | "busybox"))
}

pub(super) fn is_posix_shell(path: &str) -> bool {
    POSIX_SHELLS.contains(&strip_system_directory(path))
}

fn strip_system_directory(path: &str) -> &str {
    SYSTEM_DIRECTORIES.iter().find_map(|directory| path.strip_prefix(directory)).unwrap_or(path)
}

pub(super) fn has_effects(program: &str) -> bool {
    find_effect_parser(program).is_some()
}

pub(super) fn list_effects(
    program: &str,
    arguments: &[Word],
) -> Result<Vec<Effect>, AnalysisError> {
    let Some(parse_effects) = find_effect_parser(program) else {
        return Ok(Vec::new());
    };
    parse_effects(program, arguments)
        .ok_or_else(|| AnalysisError::IndirectExecution(program.to_owned()))
}

fn find_effect_parser(program: &str) -> Option<EffectParser> {
    Some(match program {
        "eval" => |_, arguments| Some(vec![join_script(arguments)?]),
        "find" => parse_find,
        "trap" => parse_trap,
        "source" | "." => |_, arguments| is_script_file(arguments.first()?).then(Vec::new),
        "export" | "declare" | "typeset" | "local" | "readonly" | "unset" | "read" | "getopts" => {
            parse_declaration
        }
        "printf" => parse_printf,
        "let" | "test" | "[" | "wait" => |_, _| Some(vec![Effect::EvaluateArithmetic]),
        "alias" => |_, arguments| require_harmless_literals(arguments, |text| !text.contains('=')),
        "hash" | "enable" | "fc" | "bind" => {
            |_, arguments| require_harmless_literals(arguments, |text| text == "-r" || text == "-l")
        }
        "mapfile" | "readarray" | "compgen" | "complete" | "jobs" => parse_callback_builtin,
        // `set -k` turns later arguments into assignments, and `set -H` enables history expansion.
        "set" => |_, arguments| {
            let options = arguments.split(|word| word.text == "--").next()?;
            require_harmless_literals(options, |text| {
                !(text.starts_with('-') && text.contains(['k', 'H']))
                    && !matches!(text, "keyword" | "histexpand")
            })
        },
        "su" | "runuser" | "fish" | "csh" | "tcsh" | "pwsh" | "powershell" | "cmd" => {
            |_, arguments| is_information_request(arguments).then(Vec::new)
        }
        _ if POSIX_SHELLS.contains(&program) => parse_shell,
        _ if Wrapper::find_by_program(program).is_some() => parse_wrapper,
        _ => return None,
    })
}

/// Returns no effects if every word is literal and `is_harmless`, and `None` otherwise.
fn require_harmless_literals(words: &[Word], is_harmless: fn(&str) -> bool) -> Option<Vec<Effect>> {
    words.iter().all(|word| word.as_literal().is_some_and(is_harmless)).then(Vec::new)
}

fn is_information_request(arguments: &[Word]) -> bool {
    matches!(arguments, [only] if matches!(only.as_literal(), Some("--version" | "--help")))
}

fn join_script(words: &[Word]) -> Option<Effect> {
    let texts: Vec<_> = words.iter().map(Word::as_literal).collect::<Option<_>>()?;
    let texts = texts.strip_prefix(&["--"]).unwrap_or(&texts);
    Some(Effect::RunScript(texts.join(" ")))
}

/// Returns whether `word` names a regular file, as opposed to a pipe or standard input.
fn is_script_file(word: &Word) -> bool {
    let suffix = word.get_known_suffix();
    let name = suffix.rsplit('/').next().unwrap_or_default();
    word.expansion <= Expansion::Single
        && (word.expansion == Expansion::Literal || suffix.contains('/'))
        && !word.text.starts_with('-')
        && !matches!(name, "stdin" | "stdout" | "stderr" | "tty" | "environ" | "cmdline")
        && !name.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_shell(_: &str, arguments: &[Word]) -> Option<Vec<Effect>> {
    if is_information_request(arguments) {
        return Some(Vec::new());
    }
    let mut words = arguments.iter();
    let mut has_inline_script = false;
    let operand = loop {
        let word = words.next()?;
        match word.as_literal() {
            Some("--" | "-") => break words.next()?,
            Some("--login" | "--norc" | "--noprofile" | "--posix") => {}
            Some(option) if option.starts_with(['-', '+']) => {
                for letter in option.chars().skip(1) {
                    match letter {
                        'c' => has_inline_script = true,
                        'o' if matches!(
                            words.next()?.as_literal()?,
                            "pipefail" | "errexit" | "nounset"
                        ) => {}
                        'e' | 'f' | 'l' | 'n' | 'u' | 'v' | 'x' => {}
                        _ => return None,
                    }
                }
            }
            _ => break word,
        }
    };
    if has_inline_script {
        return Some(vec![Effect::RunScript(operand.as_literal()?.to_owned())]);
    }
    is_script_file(operand).then(Vec::new)
}

fn parse_trap(_: &str, arguments: &[Word]) -> Option<Vec<Effect>> {
    for argument in arguments {
        match argument.as_literal()? {
            "--" => {}
            "-" | "-l" | "-p" => break,
            script => return Some(vec![Effect::RunScript(script.to_owned())]),
        }
    }
    Some(Vec::new())
}

/// Parses a builtin whose operands are variable names, optionally with `=value`.
fn parse_declaration(program: &str, arguments: &[Word]) -> Option<Vec<Effect>> {
    let mut effects = Vec::new();
    for argument in arguments {
        let known_text = argument.get_known_prefix();
        let name = match known_text.split_once('=') {
            Some((name, _)) => name.trim_end_matches('+'),
            None => argument.as_literal()?,
        };
        let is_option = name.starts_with(['-', '+']);
        let is_declaration = matches!(program, "declare" | "typeset" | "local");
        // A name reference assigns to another variable, and a subscript is evaluated.
        if (is_option && is_declaration && name.contains('n'))
            || (name.contains('[') && name.contains(['$', '`']))
        {
            return None;
        }
        if (is_option && name.contains(['i', 'a', 'A'])) || name.contains('[') {
            effects.push(Effect::EvaluateArithmetic);
        }
        if !is_option {
            effects.push(Effect::Assign(name.split('[').next()?.to_owned()));
        }
    }
    Some(effects)
}

fn parse_printf(program: &str, arguments: &[Word]) -> Option<Vec<Effect>> {
    match arguments {
        [first, ..] if !first.could_be_flag() => Some(Vec::new()),
        [option, name, ..] if option.as_literal() == Some("-v") => {
            parse_declaration(program, std::slice::from_ref(name))
        }
        _ => require_harmless_literals(arguments.get(..1).unwrap_or_default(), |text| {
            !text.starts_with("-v")
        }),
    }
}

/// Parses a builtin that runs or expands the value of its option `-C`, `-F`, `-W` or `-x`.
fn parse_callback_builtin(_: &str, arguments: &[Word]) -> Option<Vec<Effect>> {
    require_harmless_literals(arguments, |text| {
        !(text.starts_with('-') && text.contains(['C', 'F', 'W', 'x']))
    })?;
    Some(arguments.iter().map(|word| Effect::Assign(word.text.clone())).collect())
}

fn parse_find(_: &str, arguments: &[Word]) -> Option<Vec<Effect>> {
    let mut effects = Vec::new();
    let last_terminator =
        arguments.iter().rposition(|word| word.could_equal(";") || word.could_equal("+"));
    for (index, argument) in arguments.iter().enumerate() {
        if !FIND_ACTIONS.iter().any(|action| argument.could_equal(action)) {
            continue;
        }
        let rest = arguments.get(index + 1..)?;
        if argument.expansion != Expansion::Literal {
            // An unknown word can only start an action if a program and a terminator follow it.
            let precedes_option =
                rest.first().is_some_and(|next| next.get_known_prefix().starts_with('-'));
            let is_terminated = last_terminator.is_some_and(|terminator| terminator > index + 1);
            let is_list = argument.expansion == Expansion::Split || argument.text.contains('{');
            if is_list || (is_terminated && !precedes_option) {
                return None;
            }
            continue;
        }
        let length =
            (0..rest.len()).find(|&end| is_find_terminator(rest, end)).unwrap_or(rest.len());
        let found_path = Word { is_never_flag: true, ..Word::unknown(Expansion::Single) };
        let words = rest.iter().take(length).map(|word| substitute_input(word, "{}", &found_path));
        effects.push(Effect::RunCommand(words.collect()));
        if effects.len() > MAX_FIND_ACTIONS {
            return None;
        }
    }
    Some(effects)
}

/// Returns whether the word at `index` is `;`, or a `+` that follows `{}`.
fn is_find_terminator(words: &[Word], index: usize) -> bool {
    let get_literal = |index: usize| words.get(index).and_then(Word::as_literal);
    get_literal(index) == Some(";")
        || (get_literal(index) == Some("+")
            && index.checked_sub(1).and_then(get_literal) == Some("{}"))
}

/// Replaces `placeholder` in `word` with the unknown word `input`.
fn substitute_input(word: &Word, placeholder: &str, input: &Word) -> Word {
    if !word.text.contains(placeholder) {
        return word.clone();
    }
    Word {
        text: word.text.replace(placeholder, &input.text),
        expansion: word.expansion.max(input.expansion),
        is_never_flag: input.is_never_flag
            && word.expansion == Expansion::Literal
            && word.text.starts_with(placeholder),
    }
}

fn parse_wrapper(program: &str, arguments: &[Word]) -> Option<Vec<Effect>> {
    let mut command = Wrapper::find_by_program(program)?.parse_arguments(arguments)?;
    let mut effects = Vec::new();
    while matches!(program, "env" | "sudo" | "time")
        && let Some((name, _)) =
            command.words.first().and_then(|word| word.get_known_prefix().split_once('='))
    {
        effects.push(Effect::Assign(name.trim_end_matches('+').to_owned()));
        command.take_word()?;
    }
    // An option after the operands, as in `flock file -c script`, is not a program.
    if command.words.first().is_some_and(|word| word.text.starts_with('-')) {
        return None;
    }
    match program {
        _ if command.words.is_empty() => {}
        "command" if command.has_option(&["v", "V"]) => {}
        "watch" if !command.has_option(&["x", "exec"]) => effects.push(join_script(command.words)?),
        "xargs" => effects.push(Effect::RunCommand(build_xargs_command(&command)?)),
        _ => effects.push(Effect::RunCommand(command.words.to_vec())),
    }
    Some(effects)
}

/// Returns the command that `xargs` runs, with unknown words for its input.
fn build_xargs_command(command: &WrappedCommand<'_>) -> Option<Vec<Word>> {
    let mut words = command.words.to_vec();
    let mut appends_input = true;
    for (name, value) in &command.options {
        if matches!(*name, "I" | "i" | "J" | "replace") {
            let placeholder = value.as_ref().map_or(Some("{}"), Word::as_literal)?;
            if placeholder.is_empty() {
                return None;
            }
            let expansion = if *name == "J" { Expansion::Split } else { Expansion::Single };
            let input = Word::unknown(expansion);
            words = words.iter().map(|word| substitute_input(word, placeholder, &input)).collect();
            // A later `-L` or `-n` cancels the replacement.
            appends_input = command.has_option(&["L", "n", "max-args"]);
        }
    }
    if appends_input {
        words.push(Word::unknown(Expansion::Split));
    }
    Some(words)
}
