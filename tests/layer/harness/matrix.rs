//! The test matrix: endpoint, response framing and deferral strategy.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tower_toolgate::Settings;
use tower_toolgate::settings::{Delivery, Mode, Search};

use crate::support::{Api, Endpoint};
use Strategy::*;

/// Generates the module `NAME`, with one `#[test]` for each endpoint, from `async fn NAME`.
///
/// `#[cases(ENDPOINTS, STRATEGIES)]` takes `each_api`, `all_endpoints`, `search_endpoints` or a list
/// such as `[chat, gemini]`, and a slice of [`Strategy`]. An optional third argument, `streamed` or
/// `buffered`, selects one framing. The function receives a new `Fixture` for each [`Case`].
macro_rules! matrix_test {
    (#[cases(each_api, $($arguments:tt)*)] $($function:tt)*) => {
        matrix_test!(
            #[cases([messages, chat, responses, gemini, converse], $($arguments)*)] $($function)*
        );
    };
    (#[cases(all_endpoints, $($arguments:tt)*)] $($function:tt)*) => {
        matrix_test!(
            #[cases(
                [messages, vertex, bedrock, chat, responses, gemini, gemini_array, converse],
                $($arguments)*
            )]
            $($function)*
        );
    };
    (#[cases(search_endpoints, $($arguments:tt)*)] $($function:tt)*) => {
        matrix_test!(#[cases([messages, vertex, bedrock, responses], $($arguments)*)] $($function)*);
    };
    (
        #[cases([$($endpoint:ident),+], $strategies:expr $(, $framing:ident)?)]
        async fn $name:ident($($parameter:tt)*) $body:block
    ) => {
        mod $name {
            $(
                #[test]
                fn $endpoint() {
                    super::$name($crate::harness::endpoints::$endpoint);
                }
            )+
        }

        fn $name(endpoint: $crate::support::Endpoint) {
            async fn run_case($($parameter)*) $body

            let cases = $crate::harness::Cases::new(endpoint, $strategies)$(.$framing())?;
            cases.run(&|case| Box::pin(run_case($crate::harness::Fixture::new(case))));
        }
    };
}
pub(crate) use matrix_test;

/// The endpoints under the names that [`matrix_test!`] gives to their tests.
#[expect(non_upper_case_globals, reason = "each constant is named like a test function")]
pub mod endpoints {
    use crate::support::Endpoint;

    pub const messages: Endpoint = Endpoint::Messages;
    pub const vertex: Endpoint = Endpoint::Vertex;
    pub const bedrock: Endpoint = Endpoint::Bedrock;
    pub const chat: Endpoint = Endpoint::Chat;
    pub const responses: Endpoint = Endpoint::Responses;
    pub const gemini: Endpoint = Endpoint::Gemini;
    pub const gemini_array: Endpoint = Endpoint::GeminiArray;
    pub const converse: Endpoint = Endpoint::Converse;
}

/// A combination of settings and model that determines how tools are deferred.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    Eager,
    Hosted,
    Native,
    Declare,
    Inline,
    /// Default settings, on a model with neither hosted search nor reasoning.
    Auto,
    /// Default settings, on a reasoning model without hosted search.
    AutoReasoning,
    Code,
}

pub const ALL_STRATEGIES: &[Strategy] =
    &[Eager, Hosted, Native, Declare, Inline, Auto, AutoReasoning, Code];
/// Strategies that defer tools.
pub const DEFERRING: &[Strategy] = &[Hosted, Native, Declare, Inline, Auto, AutoReasoning, Code];
/// Strategies in which the model loads tools by searching.
pub const SEARCHING: &[Strategy] = &[Hosted, Native, Declare, Inline, Auto, AutoReasoning];
/// Strategies in which the layer answers `ToolSearch`.
pub const GATEWAY_SEARCH: &[Strategy] = &[Native, Declare, Inline, Auto, AutoReasoning];

impl Strategy {
    pub fn build_settings(self) -> Settings {
        let mut settings = Settings::default();
        match self {
            Eager => settings.mode = Mode::Eager,
            Declare => settings.delivery = Delivery::Declare,
            #[cfg(feature = "inline")]
            Inline => settings.delivery = Delivery::Inline,
            #[cfg(feature = "code-mode")]
            Code => settings.mode = Mode::Code,
            _ => {}
        }
        if matches!(self, Native | Declare | Inline) {
            settings.search = Search::Gateway;
        }
        settings
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub endpoint: Endpoint,
    pub stream: bool,
    pub strategy: Strategy,
}

impl Case {
    /// Whether the endpoint and the enabled features support this combination.
    fn is_supported(&self) -> bool {
        let has_hosted_search = matches!(self.endpoint.api(), Api::Messages | Api::Responses);
        let supports_strategy = match self.strategy {
            Hosted | Native => has_hosted_search,
            AutoReasoning => !has_hosted_search && cfg!(feature = "inline"),
            Inline => cfg!(feature = "inline"),
            Code => cfg!(feature = "code-mode"),
            Eager | Declare | Auto => true,
        };
        supports_strategy && (self.stream || self.endpoint != Endpoint::GeminiArray)
    }
}

/// The supported cases of one endpoint.
pub struct Cases(pub Vec<Case>);

type CaseFuture = std::pin::Pin<Box<dyn Future<Output = ()>>>;

impl Cases {
    pub fn new(endpoint: Endpoint, strategies: &[Strategy]) -> Self {
        let cases = [false, true].into_iter().flat_map(|stream| {
            strategies.iter().map(move |&strategy| Case { endpoint, stream, strategy })
        });
        Self(cases.filter(Case::is_supported).collect())
    }

    pub fn streamed(mut self) -> Self {
        self.0.retain(|case| case.stream);
        self
    }

    pub fn buffered(mut self) -> Self {
        self.0.retain(|case| !case.stream);
        self
    }

    /// Runs `test` on every case, then panics with the list of cases that failed.
    pub fn run(self, test: &dyn Fn(Case) -> CaseFuture) {
        assert!(!self.0.is_empty(), "the endpoint supports none of the test's strategies");
        let mut failures = Vec::new();
        for case in self.0 {
            if catch_unwind(AssertUnwindSafe(|| block_on_paused(test(case)))).is_err() {
                eprintln!("^ in {case:?}");
                failures.push(case);
            }
        }
        assert!(failures.is_empty(), "failed cases: {failures:?}");
    }
}

/// Runs `future` on a paused clock, so that timeouts elapse immediately and a deadlock panics.
pub fn block_on_paused<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let bounded = async { tokio::time::timeout(Duration::from_secs(3600), future).await };
    runtime.block_on(bounded).expect("the test is deadlocked")
}
