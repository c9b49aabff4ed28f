//! The layer against the reference model, on generated and enumerated cases.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use arbitrary::{Arbitrary, Unstructured};
use proptest::collection::vec;
use proptest::num::u8::ANY;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use rstest::rstest;
use tower_toolgate::Settings;
use tower_toolgate::settings::{Delivery, Mode, Search, Threshold};

use crate::reference::case::{
    ARGUMENTS, CODE_MODE, Case, Exchange, INLINE_DELIVERY, ModelAction, NAMES, Repetition,
    ScriptOrder, ToolCall,
};
use crate::reference::model::Rules;
use crate::reference::oracle::Counters;
use crate::reference::{exchange, foreign, reply, request, rewrite};
use crate::support::Endpoint;

fn read_env_number(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

fn generate<T: for<'a> Arbitrary<'a>>(bytes: &[u8]) -> T {
    T::arbitrary_take_rest(Unstructured::new(bytes)).unwrap()
}

/// Runs `check` on generated values, and panics with a shrunk value if it fails. Returns the case
/// count. `TOOLGATE_CASES` overrides `default_count`, and `TOOLGATE_SEED` the seed.
fn check_generated<T: for<'a> Arbitrary<'a> + Debug>(
    default_count: u32,
    check: impl Fn(&T),
) -> usize {
    let cases = read_env_number("TOOLGATE_CASES").unwrap_or(default_count);
    let rng_seed = RngSeed::Fixed(read_env_number("TOOLGATE_SEED").unwrap_or(0).into());
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&vec(ANY, 256), |bytes| {
        check(&generate(&bytes));
        Ok(())
    });
    match result {
        Ok(()) => cases as usize,
        Err(TestError::Fail(reason, bytes)) => panic!("{reason}\n{:?}", generate::<T>(&bytes)),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn generated_conversations_agree_with_the_reference() {
    let counters = Arc::default();
    let case_count = check_generated(600, |case| exchange::check_case(case, &counters));
    let counters = *counters.lock().unwrap();
    println!("{counters:?}");
    let mut counts = vec![
        counters.released_calls,
        counters.denied_calls,
        counters.loaded_tools,
        counters.redactions,
        counters.repeated_runs,
    ];
    if cfg!(feature = "code-mode") {
        counts.push(counters.script_calls);
    }
    assert!(counts.iter().all(|count| *count >= case_count / 40), "low coverage: {counters:?}");
}

#[test]
fn generated_requests_agree_with_the_reference() {
    check_generated(600, request::check_case);
}

#[cfg(feature = "agent-rules")]
#[test]
fn generated_agent_calls_agree_with_the_reference() {
    check_generated(600, crate::reference::agent_rules::check_case);
}

#[test]
fn generated_foreign_formats_forward_nothing_that_is_denied() {
    check_generated(600, foreign::check_case);
}

#[cfg(feature = "file-store")]
#[test]
fn generated_journal_files_keep_their_intact_records() {
    check_generated(100, crate::reference::journal_file::check_case);
}

#[cfg(feature = "inline")]
#[test]
fn inline_schema_seeds_pass_with_any_byte_removed() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/inline_schema");
    for entry in std::fs::read_dir(directory).unwrap() {
        let seed = std::fs::read(entry.unwrap().path()).unwrap();
        assert!(serde_json::from_slice::<serde_json::Value>(&seed).is_ok());
        // The last byte is a newline, so the last iteration checks the seed itself.
        for index in 0..seed.len() {
            crate::reference::inline_schema::check_input(
                &[&seed[..index], &seed[index + 1..]].concat(),
            );
        }
    }
}

/// One deferral configuration of the enumeration.
#[derive(Clone, Copy)]
struct Deferral {
    mode: Mode,
    search: Search,
    delivery: Delivery,
    uses_newest_model: bool,
}

fn list_deferrals() -> [Deferral; 7] {
    let default = Deferral {
        mode: Mode::Deferred,
        search: Search::Auto,
        delivery: Delivery::Auto,
        uses_newest_model: true,
    };
    let legacy = Deferral { search: Search::Gateway, uses_newest_model: false, ..default };
    [
        Deferral { mode: Mode::Eager, ..default },
        Deferral { mode: CODE_MODE, ..default },
        default,
        Deferral { search: Search::Gateway, ..default },
        legacy,
        Deferral { delivery: Delivery::Declare, ..legacy },
        Deferral { delivery: INLINE_DELIVERY, ..legacy },
    ]
}

/// Builds a conversation in which the model loads some of four tools and then calls all four. The
/// low four bits of `state` select the loaded tools, and the high four bits the granted tools.
fn build_four_tool_case(endpoint: Endpoint, deferral: Deferral, state: u8) -> Case {
    let Deferral { mode, search, delivery, uses_newest_model } = deferral;
    let threshold = Threshold::Count(1.try_into().unwrap());
    let mut case = Case {
        endpoint,
        stream: false,
        uses_newest_model,
        settings: Settings { mode, search, delivery, threshold, ..Settings::default() },
        rules: Rules::default(),
        tools: NAMES[..4].into(),
        uses_namespaces: false,
        chunk_size: 0,
        forged_call: None,
        exchanges: Vec::new(),
        repetition: Repetition::None,
    };
    let select_names =
        |mask: u8| (0..4).filter(move |index| mask >> index & 1 == 1).map(|index| NAMES[index]);
    let all_calls = || select_names(0b1111).map(|name| ToolCall { name, arguments: ARGUMENTS[0] });
    let (load, indirect_calls) = if case.is_code_mode() {
        let loading_calls = select_names(state).map(|name| ToolCall { name, arguments: "{}" });
        (
            ModelAction::Script(loading_calls.collect(), ScriptOrder::Parallel),
            vec![ModelAction::Script(all_calls().collect(), ScriptOrder::Parallel)],
        )
    } else {
        let wrapped_calls = all_calls().map(ModelAction::WrappedCall).collect();
        (ModelAction::Select(select_names(state).collect()), wrapped_calls)
    };
    let build_exchange =
        |round, rules| Exchange { rules, rounds: vec![round], ..Exchange::default() };
    // The grants narrow after the load, so that denied tools can also be loaded tools.
    let rules =
        Rules { account_allow: Some(select_names(state >> 4).collect()), ..Rules::default() };
    case.exchanges = vec![
        build_exchange(vec![load], None),
        build_exchange(all_calls().map(ModelAction::Call).collect(), Some(rules)),
        build_exchange(indirect_calls, None),
    ];
    case
}

/// Checks every `step`th of the 17,920 combinations of API, framing, deferral and tool state.
fn check_four_tool_states(step: usize) {
    let counters = Arc::<Mutex<Counters>>::default();
    let combinations = Endpoint::EACH_API
        .into_iter()
        .flat_map(|endpoint| [(endpoint, false), (endpoint, true)])
        .flat_map(|route| list_deferrals().map(|deferral| (route, deferral)))
        .flat_map(|setup| (0..=u8::MAX).map(move |state| (setup, state)));
    for (((endpoint, stream), deferral), state) in combinations.step_by(step) {
        let case = Case { stream, ..build_four_tool_case(endpoint, deferral, state) };
        let result = catch_unwind(AssertUnwindSafe(|| exchange::check_case(&case, &counters)));
        assert!(result.is_ok(), "{case:?}");
    }
    let counters = counters.lock().unwrap();
    println!("{counters:?}");
    assert!(counters.released_calls > 0 && counters.denied_calls > 0 && counters.loaded_tools > 0);
}

#[test]
fn sampled_states_of_four_tools_agree_with_the_reference() {
    check_four_tool_states(83);
}

#[test]
#[ignore = "17,920 conversations; run it with --release"]
fn every_state_of_four_tools_agrees_with_the_reference() {
    check_four_tool_states(1);
}

/// The seeds include every input on which a fuzz target has failed.
#[rstest]
#[case::rewrite("rewrite", rewrite::check_input)]
#[case::reply("reply", reply::check_input)]
#[case::request("request", |bytes: &[u8]| request::check_case(&generate(bytes)))]
#[case::foreign("foreign", |bytes: &[u8]| foreign::check_case(&generate(bytes)))]
#[case::exchange("exchange", |bytes: &[u8]| exchange::check_case(&generate(bytes), &Arc::default()))]
#[cfg_attr(
    feature = "agent-rules",
    case::command("command", crate::reference::command::check_input)
)]
#[cfg_attr(feature = "file-store", case::journal_file("journal_file", |bytes: &[u8]| {
    crate::reference::journal_file::check_case(&generate(bytes))
}))]
fn fuzz_seeds_pass(#[case] target: &str, #[case] check: fn(&[u8])) {
    let seed_directory = format!("{}/fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR"));
    let entries: Vec<_> = std::fs::read_dir(seed_directory).unwrap().collect();
    assert!(!entries.is_empty(), "{target} has no seeds");
    for entry in entries {
        let path = entry.unwrap().path();
        let result = catch_unwind(|| check(&std::fs::read(&path).unwrap()));
        assert!(result.is_ok(), "{} fails", path.display());
    }
}
