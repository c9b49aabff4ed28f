//! The `shell` rules.

use serde_json::json;
use tower_toolgate::access::{Access, Policy, ShellRules};

use crate::helpers::{assert_calls, build_access, get_explanation};

fn build_deny_rules() -> ShellRules {
    ShellRules::new()
        .deny(["git push --force", "git push -f", "rm -rf", "curl", "find -delete"])
        .unwrap()
}

fn build_deny_access() -> Access {
    build_access(Policy::allow_all().shell(build_deny_rules()))
}

fn build_allow_access() -> Access {
    let rules = build_deny_rules().allow(["git", "cargo", "npm test", "ls", "cat", "cd"]).unwrap();
    build_access(Policy::allow_all().shell(rules.message("Ask in #platform.")))
}

#[track_caller]
fn assert_scripts(access: &Access, allowed: &[&str], denied: &[&str]) {
    let build_calls = |scripts: &[&str]| -> Vec<_> {
        scripts.iter().map(|script| ("Bash", json!({"command": script}))).collect()
    };
    assert_calls(access, &build_calls(allowed), &build_calls(denied));
}

#[test]
fn allow_list_must_match_every_command() {
    let allowed = [
        "cd app && cargo test 2>&1",
        "CI=1 npm test",
        "npm test -- --watch",
        "ls $(git rev-parse HEAD)",
        "git commit -m \"$(cat <<'EOF'\nDon't push --force (`ever`)\n\nSee $(this).\nEOF\n)\"",
        "timeout 60 cargo test",
        "bash -lc 'git status'",
        "ls | xargs cat",
        "cargo test \\\n  --lib",
        "if [ -f a ]; then cat a; fi",
        "check() { cargo test; }; check",
        "ls # python3",
        "",
    ];
    let denied = [
        "ls $(python3 x.py)",
        "git pull && python3 deploy.py",
        "npm install",
        "npm $task",
        "./git status",
        "PATH=. git status",
        "env LD_PRELOAD=a.so ls",
        "for PATH in .; do ls; done",
        "sudo ls",
        "env",
        "./timeout 5 ls",
        "bash deploy.sh",
        "ls || deploy() { ls; }; deploy",
        "ls | xargs npm",
    ];
    assert_scripts(&build_allow_access(), &allowed, &denied);
}

#[test]
fn deny_entry_matches_words_in_any_position() {
    let allowed = [
        "git push --force-with-lease",
        "git commit -m \"push --force\"",
        "rm -r build",
        "rm -f *.o",
        "git commit -m \"$message\"",
        "git push origin \"feature/$name\"",
        "echo curl",
        "find . -depth -ls",
    ];
    let denied = [
        "git -C app push --force",
        "git push origin -uf",
        "git status; rm -fr build",
        "rm -r a -f",
        "/bin/rm -rf a",
        "CURL.exe a",
        "c'u'r\\l a",
        "$'curl' a",
        "git >log push --force",
        "find . -delete",
        "git <<EOF push -f\nEOF",
        "ls && git push 2>&1 --force",
        "git push --force=true",
    ];
    assert_scripts(&build_deny_access(), &allowed, &denied);
}

#[test]
fn commands_are_found_in_every_construct() {
    let templates = [
        "ls | CMD &",
        "(CMD)",
        "{ CMD; }",
        "! CMD",
        "echo `CMD`",
        "echo \"a $(CMD)\"",
        "cat <(CMD)",
        "x=$(CMD)",
        "export x=$(CMD)",
        "echo ${x:-$(CMD)}",
        "ls >$(CMD)",
        "cat <<EOF\n$(CMD)\nEOF",
        "cat <<EOF | CMD\na\nEOF",
        "while CMD; do :; done",
        "for ((i=0; i<2; i++)); do CMD; done",
        "case a in a) CMD;; esac",
        "[[ -n $(CMD) ]]",
        "f() { CMD; }",
        "env -u A B=1 CMD",
        "time -p CMD",
        "timeout -s KILL 5 CMD",
        "nohup nice -n 5 CMD",
        "sudo -u root CMD",
        "command CMD",
        "exec CMD",
        "xargs -0 -n1 CMD",
        "find \"a/$d\" -name a -exec CMD {} +",
        "sh -ec 'ls; CMD'",
        "eval 'CMD'",
        "trap 'CMD' EXIT",
        "watch -n 1 'CMD'",
        "bash -o pipefail -c \"sh -c 'CMD'\"",
    ];
    let fill = |command| templates.map(|template| template.replace("CMD", command));
    let [allowed, denied] = [fill("wget a"), fill("curl a")];
    assert_scripts(
        &build_deny_access(),
        &allowed.each_ref().map(|s| &**s),
        &denied.each_ref().map(|s| &**s),
    );
}

#[test]
fn undeterminable_commands_are_denied() {
    let allowed = [
        "source .venv/bin/activate",
        "bash build.sh",
        "\"$HOME/bin/tool\" a",
        "command -v curl",
        "export PATH=\"$PATH:a\"",
        "echo $((n + 1))",
        "set -euo pipefail",
        "find . -exec rm {} \\;",
    ];
    let denied = [
        "$TOOL build",
        "git push $FLAGS",
        "git push \"$flag\"",
        "git \"$@\"",
        "git {push,-f}",
        "cur? a",
        "xargs rm",
        "xargs -I{} sh -c '{}'",
        "echo ls | sh",
        "bash <(ls)",
        ". /dev/stdin",
        "eval \"$x\"",
        "sh -c \"$x\"",
        "env -S 'ls'",
        "env $x ls",
        "find . $x",
        "alias ls=curl",
        "BASH_ENV=a bash b",
        "x='a[$(curl a)]'; echo $((x))",
        "printf -v 'a[$(curl a)]' b",
        "echo ${x@P}",
        "coproc curl a",
        "pwsh -c ls",
        "cat() { echo -f; }",
        "ls 'unclosed",
    ];
    assert_scripts(&build_deny_access(), &allowed, &denied);
}

#[test]
fn typical_agent_commands_are_allowed() {
    let scripts = [
        "python3 - <<'PY'\nimport os\nprint(f\"{os.getcwd()} $(a) `b`\")\nPY",
        "cat > a.txt <<EOF\nhome: $HOME\n  user: ${USER}\nEOF\ncat a.txt",
        "cd a && kubectl apply -f - <<EOF\na: b\nEOF",
        "ls | python3 -<<'PY' >out\npass\nPY",
        "cat <<'EOF' > a.txt\na\nEOF\n",
        "cat << 'EOF' | tee a.txt\na\nEOF",
        "mkdir -p a && cat > a/b <<'EOF'\na\nEOF\ncat > a/c <<'EOF'\nb\nEOF",
        "for f in src/*.rs; do echo \"== $f\"; sed -n '1,20p' \"$f\"; done",
        "while IFS= read -r line; do echo \"${line%%:*}\"; done < list.txt",
        "# Build first\ncargo build 2>&1 | tail -20 # only the end\n\n# Then test\ncargo test",
        "grep -rn \"fn main\\|^use .*;$\" --include='*.rs' . | head",
        "rg -n 'a|b' -g '!target' || true; echo \"exit: $?\"",
        "awk -F, '{ sum[$1] += $2 } END { print sum[\"a\"] }' a.csv",
        "[ -d build ] || mkdir -p build/{debug,release}",
        "if [[ \"$(uname)\" == Darwin* && ! -f \"a b\" ]]; then echo mac; fi",
        "i=0; until [ $i -ge 3 ]; do sleep 1; i=$((i+1)); done",
        "files=(a b); echo \"${files[@]}\" \"${#files[@]}\" \"${name:-a b}\" \"${name//a/b}\"",
        "cd \"$(git rev-parse --show-toplevel)\" && git log -3 --format='%h %s' HEAD@{1}",
        "npm run dev >dev.log 2>&1 &\nsleep 2; kill $!",
        "docker run --rm \\\n  -v \"$PWD\":/w \\\n  image",
        "diff <(sort a) <(sort b); printf '%s\\n' \"caf\u{e9} \u{2713}\" \u{65e5}\u{672c}",
        "find . -type f \\( -name '*.a' -o -name '*.b' \\) -print0 | xargs -0 wc -l",
        "git commit -m \"Fix the parser\n\nIt costs 5$ less.\"",
        "case \"$1\" in *.rs) echo rust;; *) echo other;; esac",
        "echo; echo \"---\"; echo \"\"; ls -la ~/a\\ b",
    ];
    assert_scripts(&build_deny_access(), &scripts, &[]);
}

/// Bash runs `curl` in each script, and tree-sitter-bash's tree does not show it.
#[test]
fn syntax_that_the_grammar_misreads_is_denied() {
    let denied = [
        "cu\\\nrl a",
        "cat <<EOF\n`curl a`\nEOF",
        "cat <<EOF\n  $(curl a)\nEOF",
        "echo `echo \\`curl a\\``",
        "echo \"${x:-'$(curl a)'}\"",
        "echo ${x#`curl a`}",
        "[ a || curl ]",
        "echo == a;curl",
        "echo $'\\\\'; curl a #'",
        "echo \\ #; curl a",
        "ls\n\\curl a",
        "0<a curl a",
        "time { curl a; }",
        "cat <<EOF\n EOF\necho '\nEOF\ncurl a #'",
    ];
    assert_scripts(&build_deny_access(), &[], &denied);
}

#[test]
fn rules_apply_to_the_shell_tool_of_every_client() {
    let list_calls = |script: &str| {
        [
            ("Monitor", json!({"command": script})),
            ("exec_command", json!({"cmd": script, "shell": "/bin/zsh"})),
            ("write_stdin", json!({"chars": format!("{script}\n")})),
            ("run_shell_command", json!({"command": script})),
            ("bash", json!({"command": script})),
            ("shell", json!({"command": ["bash", "-lc", script]})),
            ("shell", json!({"commands": ["ls", script]})),
            ("local_shell", json!({"command": script.split(' ').collect::<Vec<_>>()})),
        ]
    };
    let access = build_allow_access();
    assert_calls(&access, &list_calls("git push"), &list_calls("git push -f"));
    assert_calls(
        &access,
        &[("write_stdin", json!({"session_id": 1})), ("write_stdin", json!({"chars": "\u{3}"}))],
        &[
            ("write_stdin", json!({"chars": "git push -"})),
            ("exec_command", json!({"cmd": "ls", "shell": "python3"})),
            ("local_shell", json!({"command": ["ls"], "env": {"PATH": "."}})),
            ("PowerShell", json!({"command": "ls"})),
            ("Bash", json!({"command": "ls", "Command": "id"})),
            ("Bash", json!({})),
        ],
    );
}

#[test]
fn explanation_tells_the_model_what_to_change() {
    let explain =
        |script| get_explanation(&build_allow_access(), "exec_command", &json!({"cmd": script}));
    for (script, expected) in [
        ("python3 a.py", "`cmd`, `python3 a.py` does not start with an allowed command (`git`, "),
        ("git push -f", "`git push -f` must not be run"),
        ("git push $FLAGS", "write its arguments literally"),
        ("$TOOL build", "write it literally"),
    ] {
        let explanation = explain(script);
        assert!(explanation.contains(expected), "{explanation}");
        assert!(explanation.ends_with("Ask in #platform."), "{explanation}");
    }
}

#[test]
fn size_and_depth_are_limited() {
    let access = build_deny_access();
    let explain = |script: String| get_explanation(&access, "Bash", &json!({"command": script}));
    assert!(explain("a|".repeat(100_000) + "a").contains("too large"));
    assert!(explain("a".repeat(300_000)).contains("too large"));
    assert!(
        explain(format!("{}ls{}", "echo $(".repeat(5000), ")".repeat(5000))).contains("too deeply")
    );
    assert!(explain(format!("{}ls", "env ".repeat(100))).contains("too deeply"));

    let long_list = ["ls >a"; 500].join(" && ");
    let long_file = format!("cat >a <<'EOF'\n{}EOF", "let x = `${y}`;\n".repeat(10_000));
    assert_scripts(&access, &[&long_list, &long_file], &[]);
}

#[test]
fn invalid_entries_are_errors() {
    for entry in ["", "git *", "ls | wc", "ls, cat", "A=1 ls", "git commit -m \"a\""] {
        assert!(ShellRules::new().deny([entry]).is_err(), "{entry:?}");
        assert!(ShellRules::new().allow([entry]).is_err(), "{entry:?}");
    }
}

#[test]
fn expansion_cannot_replace_a_literal_subcommand_or_follow_the_options() {
    let allowed = [
        "git diff $(git merge-base HEAD main)",
        "git diff --name-only | xargs git add",
        "git add *",
        "git checkout $BRANCH",
        "git -C \"$directory\" --no-pager log -n $N",
        "rm -f -- \"$f\"",
        "rm -- $files",
    ];
    let denied = [
        "git $subcommand diff",
        "git -C diff $arguments",
        "git -C $directory diff",
        "git submodule foreach git $arguments",
        "git push -o -- $flags",
        "rm -f \"$f\" -- a",
        "rm -rf -- \"$f\"",
    ];
    assert_scripts(&build_deny_access(), &allowed, &denied);
}

#[test]
fn forcing_refspec_and_mirror_match_the_force_option() {
    let denied = [
        "git push origin +main",
        "git -C app push origin +HEAD:main",
        "git push origin \"+$branch\"",
        "git push origin \"$source:main\"",
        "git push --mirror",
        "git push --mirr",
    ];
    for entry in ["git push --force", "git push -f"] {
        let access =
            build_access(Policy::allow_all().shell(ShellRules::new().deny([entry]).unwrap()));
        assert_scripts(&access, &["git push origin a+b", "git fetch origin +main"], &denied);
    }
}
