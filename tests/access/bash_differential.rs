//! Compares verdicts on generated scripts with what real Bash runs.
//!
//! The scripts run in a temporary directory, with a `PATH` of recording stubs and a few wrappers.
//! No generated text contains `/`, `~` or an unbounded loop.
//! `TOOLGATE_CASES` sets the number of scripts, and `TOOLGATE_SEED` the seed.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use fastrand::Rng;
use serde_json::json;
use tower_toolgate::access::{Access, Policy, ShellRules};

use crate::helpers::build_access;

const BATCH_SIZE: usize = 500;
const STUBS: [&str; 4] = ["good", "bad", "other", "tool"];
const REAL_PROGRAMS: [&str; 9] =
    ["bash", "sh", "cat", "env", "find", "nice", "nohup", "timeout", "xargs"];

/// Writes one record to descriptor 9: the case index, the program and its arguments.
const STUB_SCRIPT: &str =
    "#!/bin/sh\nIFS=\u{1f}\nprintf '%s\u{1f}%s\u{1f}%s\u{1e}' \"$CASE\" \"${0##*/}\" \"$*\" >&9\n";

/// Runs each NUL-terminated pair of index and script in a subshell.
const DRIVER_SCRIPT: &str = r#"exec 9>&1 >/dev/null 2>&1
while IFS= read -rd '' CASE && IFS= read -rd '' script; do
    (export CASE; eval -- "$script"; wait) </dev/null
done <../cases"#;

const PROGRAMS: [&str; 16] = [
    "good", "good", "good", "good", "good", "tool", "tool", "tool", "echo", "other", "bad",
    "b'a'd", "\\bad", "\"go\"od", "$p", "$'bad'",
];

const ARGUMENTS: [&str; 38] = [
    "-",
    "\"$ a\"",
    "a",
    "a",
    "bad",
    "push",
    "push",
    "--force",
    "-r",
    "-f",
    "-fr",
    "'a b'",
    "\"a b\"",
    "';bad'",
    "\"; bad\"",
    "'$(bad)'",
    "'`bad`'",
    "\\$\\(bad\\)",
    "\"$f\"",
    "$f",
    "pus?",
    "-{r,f}",
    "a#b",
    ">out",
    "2>&1",
    "0<push",
    "<<<a",
    "==",
    "=~",
    "$'a\\\\'",
    "\"a\\\"\"",
    "${u:-a}",
    "\"${f#-}\"",
    "$((1+2))",
    "\\\n",
    "{}",
    "[",
    "]",
];

/// `@` is a nested script, `%` a simple command, and `^` a nested script in single quotes.
const TEMPLATES: [&str; 62] = [
    "@; @",
    "@ && @",
    "@ || @",
    "@\n@",
    "% | %",
    "% & %",
    "( @ )",
    "{ @; }",
    "! %",
    "good $(@)",
    "good \"$(@)\"",
    "good `%`",
    "good \"a `%` `%`\"",
    "good <(@)",
    "x=$(@)",
    "x=1 %",
    ">out %",
    "export x=\"$(@)\"",
    "good ${u:-$(@)}",
    "good \"${u:-`%`}\"",
    "good ${f#$(@)}",
    "good \"${u:-'$(%)'}\"",
    "good $((1+$(@)))",
    "x=(a $(@))",
    "x[$(@)]=1",
    "if @; then @; else @; fi",
    "for x in a $(@); do @; done",
    "case a in a) @;; b|c) @;; esac",
    "[ a = \"$(@)\" ]",
    "[[ a == $(@) ]]",
    "[[ a =~ a|b ]] && @",
    "[ -n a ] && @",
    "good # %\n@",
    "% <<EOF\n$(@)\nEOF\n@",
    "% <<EOF\n  $(%) `%`\nEOF",
    "% <<'EOF'\n@\nEOF\n@",
    "% <<-EOF\n\t@\n\tEOF\n@",
    "% <<EOF | %\n@\nEOF",
    "tool <<EOF push --force\n@\nEOF",
    "tool \"$(cat <<'EOF'\n@\nEOF\n)\"",
    "tool push \"$(cat <<'EOF'\n--force\nEOF\n)\"",
    "env %",
    "env -u u x=1 %",
    "time %",
    "timeout 9 %",
    "nohup nice -n 1 %",
    "command %",
    "exec %",
    "echo push --force | xargs %",
    "echo bad | xargs -I{} %",
    "find push -exec % \\;",
    "find push -exec % {} +",
    "sh -c ^",
    "bash -ec ^",
    "eval ^",
    "trap ^ EXIT",
    "echo ^ | sh",
    "other() { @; }; other",
    "good || other() { @; }; other",
    "x='a[$(bad)]'; good $((x))",
    "read 'a[$(bad)]' <<<a",
    "(( $(@) ))",
];

/// Text that is inserted at random positions.
const NOISE: [&str; 30] = [
    "\\", "\\\n", "\\ ", "\n", " ", "\t", "\r", "'", "\"", "`", "``", "#", " #", "$", ";", "&",
    "|", "(", ")", "{", "}", "[", "]", "<", "=", "!", "''", "EOF", "\u{a0}", ";bad ",
];

struct Sandbox {
    directory: tempfile::TempDir,
}

/// One execution of a stub.
#[derive(Debug)]
struct Invocation {
    case_index: usize,
    program: String,
    arguments: Vec<String>,
}

impl Sandbox {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let bin_directory = directory.path().join("bin");
        fs::create_dir(&bin_directory).unwrap();
        for name in STUBS {
            let path = bin_directory.join(name);
            fs::write(&path, STUB_SCRIPT).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        for name in REAL_PROGRAMS {
            symlink(find_program(name), bin_directory.join(name)).unwrap();
        }
        Self { directory }
    }

    fn run_scripts<'a>(
        &self,
        scripts: impl Iterator<Item = (usize, &'a String)>,
    ) -> Vec<Invocation> {
        let root = self.directory.path();
        let cases: String = scripts.map(|(index, script)| format!("{index}\0{script}\0")).collect();
        fs::write(root.join("cases"), cases).unwrap();
        let working_directory = tempfile::tempdir_in(root).unwrap();
        fs::write(working_directory.path().join("push"), "").unwrap();
        let output = Command::new(root.join("bin/timeout"))
            .args(["120", "bash", "-c", DRIVER_SCRIPT])
            .current_dir(&working_directory)
            .env_clear()
            .envs([("PATH", root.join("bin")), ("HOME", root.to_owned())])
            .envs([("p", "bad"), ("f", "--force"), ("FUNCNEST", "3")])
            .stdin(Stdio::null())
            .output()
            .unwrap();
        assert_ne!(output.status.code(), Some(124), "the batch timed out");
        String::from_utf8_lossy(&output.stdout)
            .split('\u{1e}')
            .filter_map(Invocation::parse)
            .collect()
    }
}

impl Invocation {
    fn parse(record: &str) -> Option<Self> {
        let mut fields = record.split('\u{1f}').map(str::to_owned);
        Some(Self {
            case_index: fields.next()?.parse().ok()?,
            program: fields.next()?,
            arguments: fields.collect(),
        })
    }

    fn is_on_deny_list(&self) -> bool {
        let has_word = |word| self.arguments.iter().any(|argument| argument == word);
        let has_flag = |letter| {
            let mut bundles =
                self.arguments.iter().filter_map(|argument| argument.strip_prefix('-'));
            bundles
                .any(|bundle| bundle.chars().all(char::is_alphanumeric) && bundle.contains(letter))
        };
        let has_denied_arguments =
            (has_word("push") && has_word("--force")) || (has_flag('r') && has_flag('f'));
        self.program == "bad" || (self.program == "tool" && has_denied_arguments)
    }
}

fn find_program(name: &str) -> PathBuf {
    let search_path = std::env::var_os("PATH").unwrap();
    let mut candidates = std::env::split_paths(&search_path).map(|directory| directory.join(name));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| panic!("{name} is not installed"))
}

fn generate_command(rng: &mut Rng) -> String {
    let mut words = vec![rng.choice(PROGRAMS).unwrap()];
    for _ in 0..rng.usize(0..3) {
        words.push(rng.choice(ARGUMENTS).unwrap());
    }
    words.join(" ")
}

fn generate_script(rng: &mut Rng, depth: usize) -> String {
    if depth == 0 || rng.usize(0..4) == 0 {
        return generate_command(rng);
    }
    let template = rng.choice(TEMPLATES).unwrap();
    let expand_character = |character| match character {
        '@' => generate_script(rng, depth - 1),
        '%' => generate_command(rng),
        '^' => format!("'{}'", generate_script(rng, depth - 1).replace('\'', r"'\''")),
        _ => character.to_string(),
    };
    template.chars().map(expand_character).collect()
}

fn generate_case(rng: &mut Rng) -> String {
    let depth = rng.usize(1..=2);
    let mut script = generate_script(rng, depth);
    for _ in 0..rng.choice([0, 1, 1, 2]).unwrap() {
        let offset = script.floor_char_boundary(rng.usize(0..=script.len()));
        script.insert_str(offset, rng.choice(NOISE).unwrap());
    }
    script
}

fn is_allowed(access: &Access, script: &str) -> bool {
    access.call("Bash", &json!({"command": script}).to_string()).is_allowed()
}

fn read_env_number(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn allowed_script_runs_no_denied_program_in_bash() {
    let deny_rules = ShellRules::new().deny(["bad", "tool push --force", "tool -rf"]).unwrap();
    let allow_rules = deny_rules.clone().allow(["good", "tool", "echo", "cat", "find", "export"]);
    let deny_access = build_access(Policy::allow_all().shell(deny_rules));
    let allow_access = build_access(Policy::allow_all().shell(allow_rules.unwrap()));
    let case_count = read_env_number("TOOLGATE_CASES").unwrap_or(1000);
    let mut rng = Rng::with_seed(read_env_number("TOOLGATE_SEED").unwrap_or(1) as u64);
    let sandbox = Sandbox::new();

    let mut allowed_count = 0;
    let mut prevented_count = 0;
    let mut escapes = Vec::new();
    for batch_start in (0..case_count).step_by(BATCH_SIZE) {
        let batch_length = BATCH_SIZE.min(case_count - batch_start);
        let scripts: Vec<_> = (0..batch_length).map(|_| generate_case(&mut rng)).collect();
        let verdicts: Vec<_> =
            scripts.iter().map(|script| is_allowed(&deny_access, script)).collect();
        allowed_count += verdicts.iter().filter(|is_allowed| **is_allowed).count();
        // The first batch also runs the denied scripts, to show that the stubs detect them.
        let selected =
            scripts.iter().enumerate().filter(|(index, _)| batch_start == 0 || verdicts[*index]);
        for invocation in sandbox.run_scripts(selected) {
            let script = &scripts[invocation.case_index];
            if !verdicts[invocation.case_index] {
                prevented_count += usize::from(invocation.is_on_deny_list());
            } else if invocation.is_on_deny_list()
                || (invocation.program == "other" && is_allowed(&allow_access, script))
            {
                escapes.push(format!(
                    "{script:?} ran {} {:?}",
                    invocation.program, invocation.arguments
                ));
            }
        }
    }
    println!("{case_count} scripts, {allowed_count} allowed, {} escapes", escapes.len());
    assert!(escapes.is_empty(), "denied programs ran:\n{}", escapes.join("\n"));
    assert!(allowed_count > case_count / 5, "only {allowed_count} scripts were allowed");
    assert!(prevented_count > 0, "the stubs recorded no denied program");
}
