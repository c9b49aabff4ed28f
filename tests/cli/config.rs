//! Loading of configuration files: valid files, invalid files and the examples in the manual.

use rstest::rstest;

use crate::harness::*;

const CONFIG_REFERENCE: &str = include_str!("../../docs/configuration.md");
const PAGES: [&str; 5] = [
    CONFIG_REFERENCE,
    include_str!("../../docs/authentication.md"),
    include_str!("../../docs/deployment.md"),
    include_str!("../../docs/operations.md"),
    include_str!("../../docs/troubleshooting.md"),
];

/// Returns the error message of `check` for a file named `c.toml` that contains `config`.
fn get_check_error(config: &str) -> String {
    TestDirectory::new().write("c.toml", config).run_error("check --config c.toml")
}

#[track_caller]
fn assert_check_error(config: &str, expected_line: usize, expected_fix: &str) {
    let error = get_check_error(config);
    assert_contains(&error, &[&format!("c.toml:{expected_line}: "), expected_fix]);
    assert!(!error.contains("SECRET"), "{error}");
}

#[test]
fn every_example_in_the_manual_loads() {
    let blocks = PAGES.iter().flat_map(|page| page.split("```toml\n").skip(1));
    let examples: Vec<_> = blocks.map(|block| block.split("```").next().unwrap()).collect();
    assert!(examples.len() > 5);
    let directory = TestDirectory::new();
    for example in examples {
        let findings = directory.write("c.toml", example).run_json("check --json --config c.toml");
        assert_eq!(findings["valid"], true);
    }
}

/// The error for an unknown key lists the known keys.
#[test]
fn every_key_is_in_the_reference() {
    let headers = "[[upstream]] [timeouts] [loading] [[models]] [limits] [policy] [policy.files] \
                   [policy.shell] [policy.web] [[policy.arguments]] [groups.a] [accounts.a] \
                   [[client_tools]] [[tests]] [store] [audit] [servers.a] [tls] \
                   [auth.jwt] [authorizer]";
    for header in headers.split(' ').chain([""]) {
        let error = get_check_error(&format!("{header}\nzzzzzz = 1"));
        let (_, known_keys) = error.trim().split_once("use one of: ").unwrap();
        for key in known_keys.split(", ") {
            let spellings = [format!("`{key}`"), format!("`[{key}"), format!("`[[{key}]]`")];
            assert!(spellings.iter().any(|text| CONFIG_REFERENCE.contains(text)), "{header} {key}");
        }
    }
}

#[rstest]
#[case("[loading]\n\ntreshold = 5", 3, "did you mean \"threshold\"")]
#[case("[Policy]", 1, "did you mean \"policy\"")]
#[case("[loading]\nthreshold = 101", 2, "from 1 to 100, or \"search_limit\"")]
#[case("[loading]\nsearch_limit = 0", 2, "from 1 to 500")]
#[case("[loading]\nmode = \"lazy\"", 2, "deferred, eager, code")]
#[case("[loading]\nimmediate = [\"a\"]\non_demand = [\n\"a\"]", 4, "keep it in one list")]
#[case("[loading]\nranker_model = \"m\"", 2, "ranker = \"hybrid\"")]
#[case("[loading]\nranker = \"hybird\"", 2, "did you mean \"hybrid\"")]
#[case("[limits]\nrequest_bytes = \"lots\"", 2, "64 MiB")]
fn invalid_setting_is_reported(#[case] config: &str, #[case] line: usize, #[case] fix: &str) {
    assert_check_error(config, line, fix);
}

#[rstest]
#[case("listen = \"8787\"", 1, "127.0.0.1:8787")]
#[case("listen = “127.0.0.1:1”", 1, "retype its quotes")]
#[case("[upstream]\nurl = \"http://127.0.0.1\"", 1, "double brackets")]
#[case("[[upstream]]\nurl = \"localhost:8000\"", 2, "http:// or https://")]
#[case("[[upstream]]\nurl = \"http://localhost:99999\"", 2, "up to 65535")]
#[case("[[upstream]]\nurl = \"http://me:SECRET@localhost\"", 2, "api_key_env")]
#[case("[[upstream]]\nurl = \"http://localhost\"\napi_key_env = \"sk-SECRET\"", 3, "not its value")]
#[case("[[upstream]]\nurl = \"http://a\"\n[[upstream]]\nurl = \"http://a\"", 3, "its own prefix")]
#[case("[accounts.a]\nkey_sha256 = \"SECRET\"", 2, "64 hex digits")]
#[case("[accounts.a]\nkey_env = \"K\"\n[accounts.b]\nkey_env = \"K\"", 3, "its own")]
#[case("[timeouts]\nconnect = 10", 2, "\"90s\"")]
#[case("[store]\nurl = \"postgres://me:SECRET@localhost\"", 2, "file:PATH")]
fn invalid_server_key_is_reported(#[case] config: &str, #[case] line: usize, #[case] fix: &str) {
    assert_check_error(config, line, fix);
}

#[rstest]
#[case("[policy]\ndeny = \"a\"", 2, "square brackets")]
#[case("[policy]\ndeny = [\"a, b\"]", 2, "its own quotes")]
#[case("[policy]\ndeny = [\n\"a\",\n\"b \"]", 4, "outer spaces")]
#[case("[policy]\ndeny = []\ndeny = []", 3, "duplicate")]
#[case("[[policy]]\ndeny = [\"a\"]", 1, "expected a table")]
#[case("[groups.interns]\n[accounts.a]\ngroups = [\n\"intern\"]", 4, "did you mean \"interns\"")]
#[case("[groups.a]\n\nenforced = false", 3, "did you mean \"enforce\"")]
#[case("[policy.files]\nreadonly = true", 2, "did you mean \"read_only\"")]
#[case("[policy.files]\ndeny = [\n\"**/.env\",\n\"[a\"]", 4, "[a")]
#[case("[groups.a]\nshell = { deny = [\"curl, wget\"] }", 2, "its own quotes")]
#[case("policy.shell.deny = [\"git\u{a0}push\"]", 1, "invisible character")]
#[case("policy.shell.deny = [\"git push –force\"]", 1, "typographic dash")]
#[case("[policy.web]\nallow = [\n\"docs.rs\",\n\"https://a.example/b\"]", 4, "host")]
#[case("[[client_tools]]\ntool = \"run\"\nkind = \"shel\"", 3, "did you mean \"shell\"")]
fn invalid_rule_is_reported(#[case] config: &str, #[case] line: usize, #[case] fix: &str) {
    assert_check_error(config, line, fix);
}

#[rstest]
#[case("pointer = \"/p\"", 1, "exactly one of")]
#[case("pointer = \"p\"\nunder = \"/w\"", 3, "start with a slash")]
#[case("pointer = \"/p\"\ndeny = \"(\"", 4, "unclosed group")]
#[case("pointer = \"/p\"\nunder = []", 4, "at least one")]
fn invalid_argument_rule_is_reported(#[case] keys: &str, #[case] line: usize, #[case] fix: &str) {
    assert_check_error(&format!("[[policy.arguments]]\ntool = \"Read\"\n{keys}"), line, fix);
}

#[test]
fn missing_file_is_reported() {
    let error = TestDirectory::new().run_error("check --config missing.toml");
    assert_contains(&error, &["cannot read missing.toml"]);
}

const TESTED_RULES: &str = r#"policy.shell.deny = ["git push -f"]
groups.interns.deny = ["merge"]
groups.trial = { enforce = false, deny = ["publish"] }
accounts.alice.groups = ["interns", "trial"]
[[tests]]
"#;

#[rstest]
#[case("tool = 'Bash'\narguments = { command = 'cd app && git push -f' }", "deny")]
#[case("tool = 'Bash'\narguments = { command = 'git push' }", "allow")]
#[case("tool = 'Bash'", "allow")]
#[case("tool = 'merge'", "allow")]
#[case("tool = 'merge'\naccount = 'alice'", "deny")]
#[case("tool = 'merge'\naccount = 'bob'\ngroups = ['interns']", "deny")]
#[case("tool = 'publish'\naccount = 'alice'", "would_deny")]
fn policy_test_passes_only_with_its_verdict(#[case] call: &str, #[case] verdict: &str) {
    let format_config = |verdict| format!("{TESTED_RULES}{call}\nexpect = '{verdict}'");
    let directory = TestDirectory::new();
    directory.write("c.toml", format_config(verdict));
    assert_eq!(directory.run_json("check --json --config c.toml")["tests"], 1);

    let wrong_verdicts = match verdict {
        "allow" => vec!["deny", "would_deny"],
        "deny" => vec!["allow", "would_deny"],
        _ => vec!["deny"],
    };
    for wrong_verdict in wrong_verdicts {
        assert_check_error(&format_config(wrong_verdict), 5, "test failed");
    }
}

#[test]
fn policy_test_rejects_a_misspelled_account() {
    let config = format!("{TESTED_RULES}account = 'alise'\ntool = 'merge'\nexpect = 'allow'");
    assert_check_error(&config, 6, "did you mean \"alice\"");
}

#[test]
fn failing_policy_test_prevents_serve_from_starting() {
    let directory = TestDirectory::new();
    directory.write("c.toml", "[[tests]]\ntool = 'Bash'\nexpect = 'deny'");
    // There is no upstream, so `serve` would exit with another message if it skipped the test.
    assert_contains(&directory.run_error("serve --config c.toml"), &["c.toml:1: test failed"]);
}
