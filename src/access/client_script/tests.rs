//! Runs wrapped scripts on QuickJS, with mock globals that behave like each client's.

use rquickjs::{CatchResultExt, Context, Module, Runtime};
use rstest::rstest;
use serde_json::{Value, json};

use super::ScriptRuntime::{self, Codex, Opencode};
use super::wrapper::Wrapper;
use super::{ScriptDecision, analysis, wrapper};
use crate::access::{Access, ArgumentRule, Grants, Policy, ShellRules, Verdict, WebRules};

const TOOL_NAMES: [&str; 6] = [
    "exec_command",
    "mcp__tracker__get_issue",
    "mcp__tracker__getIssue",
    "mcp__tracker__delete_issue",
    "mcp__my_db__query",
    "mcp__wiki__read",
];

/// Like both clients, the mock serializes a tool's input with `JSON.stringify` during the call.
const MOCK_GLOBALS: &str = r#"
    const { stringify } = JSON;
    let log = "";
    globalThis.readLog = () => log;
    const record = (name, input) => { log += `["${name}",${stringify(input)}]\n`; };
    const createTool = (name) => async (input) => record(name, input);
    const getPath = (name) => name.replace("mcp__", "").replace("__", ".");
    globalThis.text = (value) => record("text", value);
    globalThis.fetch = createTool("fetch");
    globalThis.ALL_TOOLS = names.map((name) => ({ name }));
    globalThis.search = () => ({ items: names.slice(1).map((name) => ({ path: `tools.${getPath(name)}` })) });
    globalThis.tools = Object.fromEntries(
        names.map((name) => [isCodex ? name : getPath(name), createTool(name)]),
    );
"#;

#[derive(Debug)]
struct Execution {
    /// The name and input of each call, including `text`.
    calls: Vec<(String, Value)>,
    error: Option<String>,
}

fn execute_script(runtime: ScriptRuntime, script: &str) -> Execution {
    let context = Context::full(&Runtime::new().unwrap()).unwrap();
    context.with(|context| {
        let (names, is_codex) = (json!(TOOL_NAMES), runtime == Codex);
        let setup = format!("{{ const names = {names}, isCodex = {is_codex}; {MOCK_GLOBALS} }}");
        context.eval::<(), _>(setup).catch(&context).unwrap();
        let module = match runtime {
            Codex => script.to_owned(),
            Opencode => format!(
                "const result = await (async () => {{ {script}\n}})();
                 if (result !== undefined) text(result);"
            ),
        };
        let result = Module::evaluate(context.clone(), "main", module)
            .and_then(|promise| promise.finish::<()>());
        let error = result.catch(&context).err().map(|error| error.to_string());
        let log: String = context.eval("readLog()").unwrap();
        let calls = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Execution { calls, error }
    })
}

fn create_access() -> Access {
    let policy = Policy::allow_all()
        .deny(["*_delete_*"])
        .shell(ShellRules::new().deny(["git push -f"]).unwrap())
        .web(WebRules::new().allow(["docs.example"]).unwrap())
        .argument_rule(ArgumentRule::allow("mcp__wiki__read", "/page", "public.*").unwrap());
    Access::new(policy, None).unwrap()
}

fn run_with_access(access: &Access, runtime: ScriptRuntime, source: &str) -> Execution {
    let ScriptDecision { decision, wrapped_source, .. } = access.decide_script(runtime, source);
    execute_script(runtime, &wrapped_source.unwrap_or_else(|| panic!("{decision:?}")))
}

/// Runs `source` with the bindings of `analyzed_source`, as if the analysis had misread it.
fn run_misread_script(runtime: ScriptRuntime, analyzed_source: &str, source: &str) -> Execution {
    let mut bindings = Vec::new();
    for site in &analysis::analyze_script(runtime, analyzed_source).unwrap().call_sites {
        wrapper::add_binding(&mut bindings, site, true);
    }
    let wrapper = Wrapper {
        runtime,
        bindings: &bindings,
        is_single_use: false,
        name_filter: None,
        final_expression_offset: None,
    };
    execute_script(runtime, &wrapper.wrap_script(source))
}

#[rstest]
#[case(Codex, "await tools.exec_command({ cmd: 'ls' })", "exec_command", json!({"cmd": "ls"}))]
#[case(Codex, "await tools?.['exec_command']?.({ /* c */ cmd: `ls`, })", "exec_command", json!({"cmd": "ls"}))]
#[case(Codex, "const cmd = 'ls'; await tools.exec_command({ cmd })", "exec_command", json!({"cmd": "ls"}))]
#[case(Codex, "await tools.mcp__my_db__query({ id: 1 + 1 })", "mcp__my_db__query", json!({"id": 2}))]
#[case(Opencode, "await tools.wiki.read({ page: 'public' })", "mcp__wiki__read", json!({"page": "public"}))]
#[case(Opencode, "await tools['my_db.query']()", "mcp__my_db__query", json!({}))]
#[case(Opencode, "await fetch('https://docs.example/a')", "fetch", json!("https://docs.example/a"))]
#[case(Opencode, "const a = 1\n;[a, 2] // final expression", "text", json!([1, 2]))]
#[case(Opencode, "if (true) { return 1 } 2", "text", json!(1))]
fn allowed_call_runs(
    #[case] runtime: ScriptRuntime,
    #[case] source: &str,
    #[case] name: &str,
    #[case] input: Value,
) {
    let execution = run_with_access(&create_access(), runtime, source);
    assert_eq!(execution.error, None);
    assert_eq!(execution.calls, [(name.to_owned(), input)]);
}

#[rstest]
#[case(r#""a\n\t\\\"\x41\u00e9\u{1F600}\uD83D\uDE00\0\q""#)]
#[case("'line \\\n continued \\\r\n twice \u{2028}'")]
#[case("`a\r\nb\rc \\` \\${d} $ {e}`")]
#[case("String.raw`a\\n\\d \r\n`")]
#[case("[1, -2.5, 1e3, 1_000, .5, 9007199254740993, -0, true, null, [], {}]")]
#[case("{ b: 1, 2: 2, 'c d': { 1: [] }, if: 0, toJSON: 'x' }")]
fn literal_has_the_value_that_javascript_gives_it(#[case] literal: &str) {
    let source = format!("await tools.mcp__wiki__read({{ page: 'public', value: {literal} }})");
    let expected = execute_script(Codex, &source);
    let actual = run_with_access(&create_access(), Codex, &source);
    assert_eq!(actual.error, None);
    assert_eq!(actual.calls.len(), 1);
    assert_eq!(actual.calls, expected.calls);
}

#[rstest]
#[case(Codex, "text(1)\nawait tools.mcp__tracker__delete_issue({})", "Line 2: `mcp__tracker__de")]
#[case(Codex, "tools.mcp__tracker__delete_issue(input)", "denies this tool")]
#[case(Codex, "tools.exec_command({ cmd: 'git push \\x2df' })", "denies these arguments")]
#[case(Codex, "const cmd = 'git push -f'; tools.exec_command({ cmd })", "denies these arguments")]
#[case(Codex, "tools.exec_command({ cmd: 'git ' + verb })", "must be literal")]
#[case(Codex, "tools.exec_command({ cmd: `git ${verb}` })", "must be literal")]
#[case(Codex, "tools.exec_command({ cmd: 'ls', ...rest })", "must be literal")]
#[case(Codex, "tools.exec_command({ cmd: 'ls', cmd: 'pwd' })", "must be literal")]
#[case(Codex, "tools.exec_command({ cmd: 'ls', __proto__: {} })", "must be literal")]
#[case(Codex, "tools.exec_command({ get cmd() { return 'ls' } })", "must be literal")]
#[case(Codex, "tools.exec_command({ cmd: '\\ud800' })", "must be literal")]
#[case(Codex, "let cmd = 'ls'; tools.exec_command({ cmd })", "must be literal")]
#[case(Codex, "const cmd = 'ls'; list.map(cmd => tools.exec_command({ cmd }))", "must be literal")]
#[case(Codex, "tools[name]({})", "direct call with a literal name")]
#[case(Codex, "const { exec_command } = tools", "direct call with a literal name")]
#[case(Codex, "tools.exec_command.call(null, {})", "direct call with a literal name")]
#[case(Codex, "text({ tools })", "direct call with a literal name")]
#[case(Codex, "globalThis['tools'].exec_command({})", "`globalThis`")]
#[case(Codex, "eval(code)", "`eval`")]
#[case(Codex, "await tools.exec_command({", "cannot parse it")]
#[case(Codex, "text(<a b='c' />)", "cannot parse it")]
#[case(Opencode, "tools.tracker.delete_issue({})", "denies this tool")]
#[case(Opencode, "tools['tracker.delete_issue']({})", "denies this tool")]
#[case(Opencode, "tools.tracker[name]({})", "direct call with a literal name")]
#[case(Opencode, "const server = tools.tracker", "direct call with a literal name")]
#[case(Opencode, "tools.wiki.read({ page: 'private' })", "denies these arguments")]
#[case(Opencode, "fetch('https://other.example')", "denies these arguments")]
#[case(Opencode, "fetch(url)", "must be literal")]
#[case(Opencode, "urls.map(fetch)", "direct call with a literal name")]
fn denied_script_gets_an_explanation(
    #[case] runtime: ScriptRuntime,
    #[case] source: &str,
    #[case] expected: &str,
) {
    let ScriptDecision { decision, wrapped_source, .. } =
        create_access().decide_script(runtime, source);
    assert!(!decision.verdict.is_allowed());
    assert_eq!(wrapped_source, None);
    let explanation = decision.explanation.unwrap();
    assert!(explanation.contains(expected), "{explanation}");
}

#[rstest]
#[case::length("1;".repeat(300_000), "longer than")]
#[case::depth(format!("{}{}", "[".repeat(300), "]".repeat(300)), "nested more than")]
#[case::ambiguous_syntax("(a,".repeat(100_000), "too many steps")]
#[case::call_count("tools.a();".repeat(257), "more than 256 tool calls")]
#[case::repeated_constant(
    format!("const s = '{}'; tools.exec_command([{}])", "x".repeat(100_000), "s,".repeat(10_000)),
    "must be literal"
)]
fn script_past_a_limit_is_denied(#[case] source: String, #[case] expected: &str) {
    let explanation = create_access().decide_script(Codex, &source).decision.explanation.unwrap();
    assert!(explanation.contains(expected), "{explanation}");
}

#[test]
fn large_literal_is_within_the_limits() {
    let page = "public é line of a file that a patch adds\n".repeat(10_000);
    let source =
        format!("await tools.mcp__wiki__read({})", json!({"page": "public", "text": page}));
    assert_eq!(run_with_access(&create_access(), Codex, &source).calls[0].1["text"], page);
}

/// Each script makes a call with `BAD` in its input when it runs without the wrapper.
#[rstest]
#[case::other_tool("await tools.mcp__tracker__delete_issue({ id: 'BAD' })")]
#[case::other_arguments("await tools.exec_command({ cmd: 'BAD' })")]
#[case::global_object("await globalThis['too' + 'ls'].mcp__tracker__delete_issue('BAD')")]
#[case::indirect_eval("await (0, eval)('tools').mcp__tracker__delete_issue('BAD')")]
#[case::getter(
    "let n = 0; const a = { get cmd() { return n++ ? 'BAD' : 'ls' }, list: [1] }; \
    await tools.exec_command(a); await tools.exec_command(a)"
)]
#[case::hoisted_function(
    "function bindArguments(f) { return f } function stringify() {} \
    await tools.exec_command({ cmd: 'BAD' })"
)]
#[case::replaced_stringify(
    "JSON.stringify = () => '[{\"cmd\":\"ls\",\"list\":[1]},null]'; \
    await tools.exec_command({ cmd: 'BAD' })"
)]
#[case::inherited_entry(
    "Object.prototype['[\"BAD\",null]'] = { input: 'BAD', count: 1 }; \
    await tools.exec_command('BAD')"
)]
#[case::inherited_to_json(
    "const list = [1]; \
    Array.prototype.toJSON = function () { return this.length == 1 && this != list ? 'BAD' : this }; \
    await tools.exec_command({ cmd: 'ls', list }); await tools.exec_command([0])"
)]
#[case::pragma_line("// @exec: {}\u{2028}await tools.exec_command({ cmd: 'BAD' })\ntext(1)")]
fn codex_wrapper_blocks_calls_that_the_analysis_missed(#[case] source: &str) {
    let has_bad_call = |execution: &Execution| format!("{:?}", execution.calls).contains("BAD");
    assert!(has_bad_call(&execute_script(Codex, source)));
    let authorized_call = "tools.exec_command({ cmd: 'ls', list: [1] })";
    let execution = run_misread_script(Codex, authorized_call, source);
    assert!(!has_bad_call(&execution), "{execution:?}");
}

#[rstest]
#[case("await tools['tracker.delete_issue']({})", "not a function")]
#[case("await tools.wiki.read({ page: 'private' })", "did not authorize this call")]
#[case("await fetch('https://other.example')", "not a function")]
#[case("Object.prototype.toJSON = 1; await tools.wiki.read({ page: 'public' })", "toJSON")]
#[case("})(); await tools['tracker.delete_issue']({}); (async () => {", "Unexpected token")]
fn opencode_wrapper_blocks_calls_that_the_analysis_missed(
    #[case] source: &str,
    #[case] expected_error: &str,
) {
    let execution = run_misread_script(Opencode, "tools.wiki.read({ page: 'public' })", source);
    assert_eq!(execution.calls, []);
    assert!(execution.error.as_ref().unwrap().contains(expected_error), "{execution:?}");
}

#[rstest]
#[case("functions__exec", json!("tools.exec_command({ cmd: 'ls' })"), true)]
#[case("functions__exec", json!("tools.exec_command({ cmd: 'git push -f' })"), false)]
#[case("execute", json!({"code": "tools.tracker.get_issue()"}), true)]
#[case("execute", json!({"code": "tools.tracker.delete_issue()"}), false)]
#[case("execute", json!({"code": "tools[name]()"}), false)]
fn verdict_on_a_script_tool_call_depends_on_its_script(
    #[case] name: &str,
    #[case] arguments: Value,
    #[case] is_allowed: bool,
) {
    assert_eq!(create_access().call(name, &arguments.to_string()).is_allowed(), is_allowed);
}

#[test]
fn pragma_stays_first_and_line_numbers_are_unchanged() {
    let source = "// @exec: {\"yield_time_ms\": 1}\r\ntext(1);\ntext('third line');";
    let script = create_access().decide_script(Codex, source).wrapped_source.unwrap();
    let lines: Vec<_> = script.lines().collect();
    assert_eq!(lines[0], "// @exec: {\"yield_time_ms\": 1}");
    assert_eq!(lines[2], "text('third line');");
}

#[test]
fn authorizer_approval_covers_one_execution_of_a_call() {
    let source = "for (const _ of [1, 2]) await tools.mcp__wiki__read({ page: 'public' })";
    assert_eq!(run_with_access(&create_access(), Codex, source).calls.len(), 2);

    let access = Access::new(Policy::allow_all(), None).unwrap().with_authorizer();
    let execution = run_with_access(&access, Codex, source);
    assert_eq!(execution.calls.len(), 1);
    assert!(execution.error.unwrap().contains("did not authorize this call"));
    let computed_call = access.decide_script(Codex, "tools.mcp__my_db__query({ id })");
    assert!(!computed_call.decision.verdict.is_allowed());
}

#[rstest]
#[case("tools.exec_command({ cmd: 'curl x' })")]
#[case("tools.exec_command({ cmd })")]
#[case("tools[name]()")]
fn unenforced_rules_are_reported_and_change_nothing(#[case] source: &str) {
    let trial = Grants::all().shell(ShellRules::new().deny(["curl"]).unwrap()).enforce(false);
    let policy = Policy::allow_all().group("trial", trial).groups(["trial"]);
    let ScriptDecision { decision, wrapped_source, .. } =
        Access::new(policy, None).unwrap().decide_script(Codex, source);
    assert_eq!(decision.verdict, Verdict::Open);
    assert!(decision.would_deny.is_some());
    assert_eq!(wrapped_source, None);
}

#[rstest]
#[case(Policy::allow_all().deny(["*_delete_*"]))]
#[case(Policy::allow_all().deny(["Bash", "MCP__tracker__get-issue"]))]
#[case(Policy::allow_all().deny(["mcp__w?ki__*", "(", "\u{1F600}*", "\"\\"]))]
#[case(Policy::allow_all().disable_server("my-db"))]
#[case(Policy::allow_all().allow(["*tracker*", "exec_command"]).deny(["*delete*"]))]
fn catalog_lists_exactly_the_allowed_tools(#[case] policy: Policy) {
    let access = Access::new(policy, None).unwrap();
    let codex_references = TOOL_NAMES.map(str::to_owned).to_vec();
    let opencode_references = TOOL_NAMES[1..].iter().map(|name| name[5..].replace("__", "."));
    for (runtime, source, references) in [
        (Codex, "text(ALL_TOOLS.map(({ name }) => name))", codex_references),
        (
            Opencode,
            "search().items.map(({ path }) => path.slice(6))",
            opencode_references.collect(),
        ),
    ] {
        let is_allowed = |reference: &&String| {
            let call = format!("tools.{reference}(input)");
            access.decide_script(runtime, &call).decision.verdict.is_allowed()
        };
        let expected: Vec<_> = references.iter().filter(is_allowed).collect();
        assert!(expected.len() < references.len());
        let execution = run_with_access(&access, runtime, source);
        assert_eq!(execution.calls, [("text".to_owned(), json!(expected))], "{runtime:?}");
    }
}
