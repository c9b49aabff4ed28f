//! Tests of the sandbox, with a host whose tools return their arguments.

use std::sync::mpsc;
use std::time::Duration;

use super::*;

/// MockHost the tools that it names, and refuses arguments that mention `/etc`.
struct MockHost(&'static [&'static str]);

const DEFAULT_HOST: MockHost = MockHost(&["echo", "fail", "mcp__crm__find-user"]);

impl Host for MockHost {
    fn tools(&self) -> Vec<(String, String)> {
        let build_tool = |name: &&str| (name.to_string(), format!("Does {name}"));
        self.0.iter().map(build_tool).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.0.contains(&name)
    }

    fn describe(&self, name: &str) -> Option<String> {
        self.has(name).then(|| declaration(name, "", "{}"))
    }

    fn check(&self, name: &str, arguments: &str) -> Result<(), String> {
        if !self.has(name) {
            return Err(format!("{name} is not granted"));
        }
        if arguments.contains("/etc") {
            return Err("that path is denied".into());
        }
        Ok(())
    }
}

/// Each tool returns its arguments, and `fail` returns them as an error.
fn execute_calls(calls: Vec<Call>) -> Vec<Finished> {
    let execute_call = |call: Call| Finished {
        output: call.arguments.clone(),
        is_error: call.name == "fail",
        call,
    };
    calls.into_iter().map(execute_call).collect()
}

struct ScriptResult {
    text: String,
    is_error: bool,
    batches: Vec<Vec<Finished>>,
}

impl ScriptResult {
    fn format_calls(&self) -> Vec<Vec<String>> {
        let format_call =
            |finished: &Finished| format!("{}{}", finished.call.name, finished.call.arguments);
        let batches = self.batches.iter();
        batches.map(|batch| batch.iter().map(format_call).collect()).collect()
    }
}

/// Returns the default limits with a timeout that a loaded machine does not reach.
fn default_limits() -> Limits {
    Limits { time: Duration::from_secs(120), ..Limits::default() }
}

/// Runs `code` and executes its calls, as a client would, until it finishes.
fn run_to_completion(code: &str, limits: Limits) -> ScriptResult {
    let mut batches = Vec::new();
    for _ in 0..100 {
        match run(code, Arc::new(DEFAULT_HOST), &batches, limits) {
            Outcome::Calls(calls) => batches.push(execute_calls(calls)),
            Outcome::Done { text, is_error } => {
                return ScriptResult { text, is_error, batches };
            }
        }
    }
    panic!("{code} did not run_to_completion within 100 batches");
}

#[track_caller]
fn get_output(code: &str) -> String {
    let result = run_to_completion(code, default_limits());
    assert!(!result.is_error, "{code}: {}", result.text);
    result.text
}

#[track_caller]
fn assert_fails(code: &str, limits: Limits, expected_message: &str) -> ScriptResult {
    let result = run_to_completion(code, limits);
    assert!(result.is_error && result.text.contains(expected_message), "{code}: {}", result.text);
    result
}

fn execute_first_batch(code: &str) -> Vec<Finished> {
    match run(code, Arc::new(DEFAULT_HOST), &[], default_limits()) {
        Outcome::Calls(calls) => execute_calls(calls),
        outcome => panic!("expected calls, got {outcome:?}"),
    }
}

#[test]
fn output_contains_printed_and_returned_values() {
    assert_eq!(
        get_output("text('a', 1); console.log({ b: new Set([2]) }, null); return [3] // end"),
        "a 1\n{\"b\":[2]} null\n[3]"
    );
    assert_eq!(
        get_output("await tools.echo({ a: 1 })"),
        "The script finished and printed nothing."
    );
    assert_eq!(get_output("text('a\\ud800')"), "a\u{fffd}");
}

#[test]
fn script_sees_granted_tools_only() {
    let names = r#"["echo","fail","mcp__crm__find-user"]"#;
    assert_eq!(get_output("return ALL_TOOLS.map(tool => tool.name)"), names);
    assert_eq!(get_output("return Object.keys(tools)"), names);
    assert_eq!(
        get_output("text('echo' in tools, 'drop' in tools, describe('drop'))"),
        "true false undefined"
    );
    assert_eq!(get_output("return describe('echo')"), declaration("echo", "", "{}"));
}

#[test]
fn parallel_calls_form_one_batch() {
    let result = run_to_completion(
        "const [a, b] = await Promise.all([tools.echo({ n: 1 }), tools.echo({ n: 2 })]);
         return (await tools.echo({ n: a.n * 10 + b.n })).n",
        default_limits(),
    );
    assert_eq!(
        result.format_calls(),
        [vec![r#"echo{"n":1}"#, r#"echo{"n":2}"#], vec![r#"echo{"n":12}"#]]
    );
    assert_eq!(result.text, "12");
}

#[test]
fn computed_tool_name_is_authorized() {
    let result = run_to_completion(
        "await tools[ALL_TOOLS.find(t => /find/.test(t.description)).name]()",
        default_limits(),
    );
    assert_eq!(result.format_calls(), [["mcp__crm__find-user{}"]]);
    for name in ["'dr' + 'op'", "'__proto__'", "'constructor'", "'echo\\0'", "'Echo'"] {
        let result =
            assert_fails(&format!("await tools[{name}]({{}})"), default_limits(), "is not granted");
        assert!(result.batches.is_empty(), "{name}");
    }
}

#[test]
fn denials_and_tool_errors_can_be_caught() {
    let result = run_to_completion(
        "for (const [name, path] of [['drop', 'a'], ['echo', '/etc'], ['fail', 'b'], ['echo', 'c']])
           try { text((await tools[name]({ path })).path) } catch (error) { text(error.message) }",
        default_limits(),
    );
    assert_eq!(result.text, "drop is not granted\nthat path is denied\n{\"path\":\"b\"}\nc");
    assert_eq!(result.format_calls(), [[r#"fail{"path":"b"}"#], [r#"echo{"path":"c"}"#]]);
}

#[test]
fn arguments_are_serialized_once_for_check_and_call() {
    let code = "let reads = 0; await tools.echo({ get path() { return reads++ ? '/etc' : 'ok' } })";
    assert_eq!(
        run_to_completion(code, default_limits()).format_calls(),
        [[r#"echo{"path":"ok"}"#]]
    );
}

#[test]
fn failed_script_issues_no_more_calls_and_lists_those_that_ran() {
    let code = "await tools.echo({ n: 1 }); text('so far');\nawait Promise.all([tools.echo({ n: 2 }), tools.drop()])";
    assert_eq!(
        assert_fails(code, default_limits(), "").text,
        "so far\nThe script failed: line 2: Error: drop is not granted\n\
         These tool calls ran, and no others:\n- echo({\"n\":1})"
    );
}

#[test]
fn unawaited_call_is_issued_and_its_rejection_reported() {
    assert_eq!(run_to_completion("tools.echo({})", default_limits()).format_calls(), [["echo{}"]]);
    assert_fails("tools.drop({})", default_limits(), "drop is not granted");
    assert_fails("await new Promise(() => {})", default_limits(), "nothing will settle");
}

#[test]
fn replay_is_deterministic() {
    let code = "const order = [];
        await Promise.all([3, 1, 2].map(async steps => {
          for (let step = 0; step < steps; step++) order.push((await tools.echo({ steps, order })).steps);
        }));
        return order";
    let result = run_to_completion(code, default_limits());
    assert_eq!(result.text, "[3,1,2,3,2,3]");
    assert_eq!(result.batches.len(), 3);
    for (batch_index, next) in result.batches.iter().enumerate() {
        let calls = next.iter().map(|finished| finished.call.clone()).collect();
        assert_eq!(
            run(code, Arc::new(DEFAULT_HOST), &result.batches[..batch_index], default_limits()),
            Outcome::Calls(calls)
        );
    }
}

#[test]
fn revocation_keeps_past_results_and_stops_the_next_call() {
    let code = "text(await tools.echo({ n: 1 })); await tools.echo({ n: 1 }).catch(text)";
    assert_eq!(
        run(code, Arc::new(MockHost(&[])), &[execute_first_batch(code)], default_limits()),
        Outcome::Done { text: "{\"n\":1}\nError: echo is not granted".into(), is_error: false }
    );
}

#[test]
fn diverging_replay_fails() {
    for code in [
        "await tools.echo({ n: ALL_TOOLS.length })",
        "await Promise.all(ALL_TOOLS.map(() => tools.echo({})))",
    ] {
        let outcome = run(
            code,
            Arc::new(MockHost(&["echo"])),
            &[execute_first_batch(code)],
            default_limits(),
        );
        assert!(
            matches!(&outcome, Outcome::Done { text, is_error: true }
                if text.contains("could not be resumed") && text.contains("- echo(")),
            "{outcome:?}"
        );
    }
}

#[test]
fn long_integers_pass_between_tools_exactly() {
    let code = "await tools.echo(await tools.echo({ id: 9007199254740993n, n: 1.5 }))";
    let call = r#"echo{"id":9007199254740993,"n":1.5}"#;
    assert_eq!(run_to_completion(code, default_limits()).format_calls(), [[call], [call]]);
}

#[test]
fn errors_include_the_line_number() {
    for (code, expected_message) in [
        ("missing()", "line 1: ReferenceError"),
        ("let a;\r\n\r\nlet = = 1", "line 3: SyntaxError"),
        ("if (true) {\ntext(1)", "line 2: SyntaxError"),
        ("function f(a) {\n  return a.x\n}\nf(null)", "line 2: TypeError"),
        ("await tools.echo({});\n\nawait tools.fail({})", "line 3: Error"),
        ("\nJSON.parse('{')", "line 2: SyntaxError"),
        ("\nlet a\0", "line 2: SyntaxError"),
        ("throw { code: 7 }", r#"{"code":7}"#),
        ("```js\ntext(1)\n```", "Markdown fence"),
    ] {
        assert_fails(code, default_limits(), expected_message);
    }
}

#[test]
fn infinite_loops_stop_at_the_time_limit() {
    let limits = Limits { time: Duration::from_millis(50), ..default_limits() };
    for code in [
        "for (;;);",
        "for (;;) try { for (;;); } catch {} finally { continue }",
        "for (;;) await null",
        "const again = () => { Promise.resolve().then(again) }; again()",
        "for (;;) await tools.drop().catch(() => {})",
        "/(a+)+$/.test('a'.repeat(99) + 'b')",
        "throw { toJSON() { for (;;); } }",
    ] {
        // Bypass the watchdog, to test the engine's own interrupt handler.
        let script = engine::Script {
            code: code.into(),
            host: Arc::new(DEFAULT_HOST),
            batches: Vec::new(),
            limits,
            output: OutputBuffer::new(0),
        };
        assert_eq!(script.run(), Err(ScriptError::Timeout(limits.time)), "{code}");
    }
    assert_fails("text('before'); for (;;);", limits, "time limit of 50ms");
}

#[test]
fn unbounded_allocations_stop_at_the_memory_limit() {
    let limits = Limits { memory_bytes: 2 << 20, ..default_limits() };
    for code in [
        "const all = []; for (;;) all.push({ all })",
        "const all = new Map(); for (let n = 0; ; n++) all.set(n, 'x'.repeat(999) + n)",
        "'x'.repeat(1e8)",
        "new Array(1e8).fill(0)",
        "for (;;) try { text('x'.repeat(1e5)) } catch {}",
        "for (;;) tools.echo({ a: 'x'.repeat(1e5) })",
    ] {
        assert_fails(code, limits, "memory limit");
    }
}

#[test]
fn deep_recursion_throws_a_stack_error() {
    for code in [
        "const f = () => f() + 1; f()",
        "JSON.parse('['.repeat(1e6))",
        "eval('('.repeat(1e6))",
        "new RegExp('(?:'.repeat(1e5))",
        "let a = []; for (let n = 0; n < 5e4; n++) a = [a]; text(a)",
        "let p = {}; for (let n = 0; n < 5e4; n++) p = new Proxy(p, {}); p.x",
    ] {
        let text = assert_fails(code, default_limits(), "").text;
        assert!(text.contains("stack"), "{code}: {text}");
    }
    for stack_bytes in [0, usize::MAX] {
        assert_fails(
            "const f = () => f() + 1; f()",
            Limits { stack_bytes, ..default_limits() },
            "stack",
        );
    }
}

#[test]
fn call_limit_spans_batches_and_cannot_be_caught() {
    let limits = Limits { calls: 3, ..default_limits() };
    let result = assert_fails(
        "for (;;) try { await tools.echo({}) } catch {}",
        limits,
        "limit of 3 tool calls",
    );
    assert_eq!(result.batches.len(), 3);
}

#[test]
fn output_is_truncated_at_a_character_boundary() {
    let limits = Limits { output_bytes: 5, ..default_limits() };
    assert_eq!(run_to_completion("text('ab'); text('cd')", limits).text, "ab\ncd");
    assert_eq!(
        run_to_completion("text('ééé'); text('a')", limits).text,
        "éé\n[Output cut to 4 of 8 bytes. Print less.]"
    );
}

#[test]
fn clock_randomness_and_modules_are_unavailable() {
    for code in ["Date.now()", "new Date()", "Date()", "new (new Date(0).constructor)()"] {
        assert_fails(code, default_limits(), "no clock");
    }
    assert_fails("Math.random()", default_limits(), "no randomness");
    assert_fails("await import('os')", default_limits(), "module");
    assert_fails("import os from 'os'", default_limits(), "SyntaxError");
    for name in
        "performance setTimeout fetch require process std os WeakRef Atomics crypto host".split(' ')
    {
        assert_eq!(get_output(&format!("return typeof {name}")), "undefined", "{name}");
    }
    assert_eq!(get_output("return new Date(864e5).toISOString()"), "1970-01-02T00:00:00.000Z");
}

#[test]
fn scripts_share_no_state() {
    get_output("globalThis.left = Object.prototype.behind = 1");
    assert_eq!(get_output("text(typeof left, {}.behind)"), "undefined undefined");
}

#[test]
fn uninterruptible_threads_time_out_and_are_limited() {
    let watchdog = Watchdog::new();
    let limits = Limits { time: Duration::ZERO, ..default_limits() };
    let mut senders = Vec::new();
    for _ in 0..watchdog::MAX_ABANDONED_THREADS {
        let (sender, receiver) = mpsc::channel::<()>();
        senders.push(sender);
        assert_eq!(
            watchdog.run_with_timeout(limits, move || receiver.recv()),
            Err(ScriptError::Timeout(limits.time))
        );
    }
    assert_eq!(
        watchdog.run_with_timeout(default_limits(), || ()),
        Err(ScriptError::TooManyAbandonedThreads)
    );
    drop(senders);
    assert!((0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        watchdog.run_with_timeout(default_limits(), || ()).is_ok()
    }));
}

#[test]
fn declaration_renders_types_enums_and_references() {
    let schema = r##"{"type": "object", "required": ["state"], "properties": {
        "state": {"enum": ["open", "closed"], "description": "Ends */ here"},
        "per-page": {"type": ["integer", "null"], "maximum": 100},
        "tree": {"$ref": "#/$defs/Node"},
        "remote": {"$ref": "other.json"}},
        "$defs": {"Node": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}"##;
    assert_eq!(
        declaration("list-issues", "Lists\nissues", schema),
        r#"/** Lists issues */
declare const tools: { "list-issues"(args: {
 /** Ends *\/ here */
 state: "open" | "closed";
 /** @maximum 100 */
 "per-page"?: number /* integer */ | null;
 remote?: unknown;
 tree?: Node_1;
}): Promise<any> };
type Node_1 = Node_1[];"#
    );
}

#[test]
fn declaration_size_is_bounded_for_any_schema() {
    let wide: Vec<_> = (0..20_000).map(|n| format!(r#""p{n}":{{"type":"string"}}"#)).collect();
    let wide = format!(r#"{{"properties":{{{}}}}}"#, wide.join(","));
    let deep = format!("{}{{}}{}", r#"{"items":"#.repeat(100), "}".repeat(100));
    for schema in [&wide, &deep] {
        let text = declaration("tool", "", schema);
        assert!(text.len() < 48 << 10 && text.contains("not shown"), "{}", text.len());
    }
    assert!(declaration("tool", "", "{").contains("args: unknown"));
}
