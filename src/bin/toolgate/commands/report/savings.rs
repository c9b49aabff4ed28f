//! Estimates what deferral saved and cost, in full-price input tokens.
//!
//! The request without deferral was never sent and has no usage, so the saving is estimated from
//! byte counts. The costs come from the provider's usage figures.

use serde::Serialize;
use tower_toolgate::audit::Style;

use super::record::{RequestEvent, Round};

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Estimate")]
pub(super) struct Prices {
    /// Bytes of a tool definition per token
    #[arg(long, default_value_t = 4.5, value_name = "N", value_parser = parse_factor)]
    bytes_per_token: f64,
    /// The price of a token read from the cache, where an input token costs 1
    #[arg(long, default_value_t = 0.1, value_name = "N", value_parser = parse_factor)]
    cache_read_price: f64,
    /// The price of a token written to the cache
    #[arg(long, default_value_t = 1.25, value_name = "N", value_parser = parse_factor)]
    cache_write_price: f64,
    /// The price of an output token
    #[arg(long, default_value_t = 5.0, value_name = "N", value_parser = parse_factor)]
    output_price: f64,
}

/// The field names are the keys of `report --json`.
#[derive(Default, Serialize)]
pub(super) struct Savings {
    /// The number of tokens omitted from prompts.
    pub(super) tokens_kept_out: f64,
    /// The cost that `tokens_kept_out` would have had.
    pub(super) saved: f64,
    pub(super) hidden_rounds: f64,
    pub(super) cache_misses: f64,
    pub(super) net: f64,
    /// The cost of all rounds.
    pub(super) spent: f64,
}

impl Savings {
    pub(super) fn add_request(&mut self, request: &RequestEvent, prices: &Prices) {
        let rounds: Vec<&Round> =
            request.rounds.iter().filter(|round| (200..300).contains(&round.status)).collect();
        let (Some(first), Some(last)) = (rounds.first(), rounds.last()) else {
            return;
        };
        let uses_cache = first.cache_read > 0 || first.cache_write > 0;

        let omitted_tokens = estimate_omitted_bytes(request, first) / prices.bytes_per_token;
        // Tools are at the start of a prompt, so they would have been priced like its prefix.
        let token_price = if !uses_cache {
            1.0
        } else if first.cache_read > 0 || request.journal_miss {
            prices.cache_read_price
        } else {
            prices.cache_write_price
        };

        let total_cost: f64 = rounds
            .iter()
            .map(|round| prices.compute_input_cost(round) + prices.compute_output_cost(round))
            .sum();
        let extra_cost =
            total_cost - prices.compute_input_cost(first) - prices.compute_output_cost(last);
        let mut declare_cost = 0.0;
        if uses_cache && request.declared {
            declare_cost = rounds.iter().skip(1).map(|round| prices.compute_miss_cost(round)).sum();
        }
        let mut journal_miss_cost = 0.0;
        if uses_cache && request.journal_miss {
            journal_miss_cost = prices.compute_miss_cost(first);
        }

        self.tokens_kept_out += omitted_tokens;
        self.saved += omitted_tokens * token_price;
        self.hidden_rounds += extra_cost - declare_cost;
        self.cache_misses += declare_cost + journal_miss_cost;
        self.net = self.saved - self.hidden_rounds - self.cache_misses;
        self.spent += total_cost;
    }
}

fn estimate_omitted_bytes(request: &RequestEvent, first_round: &Round) -> f64 {
    let deferred_bytes = request.deferred_bytes as f64 - request.added_bytes as f64;
    if request.dry_run || matches!(request.style, Style::Hosted | Style::Native | Style::Eager) {
        return deferred_bytes;
    }
    // The upstream body includes earlier loads and hidden rounds, which reduce the saving.
    deferred_bytes.min(request.request_bytes as f64 - first_round.request_bytes as f64)
}

impl Prices {
    fn compute_input_cost(&self, round: &Round) -> f64 {
        let uncached_tokens =
            round.input.saturating_sub(round.cache_read).saturating_sub(round.cache_write);
        uncached_tokens as f64
            + round.cache_read as f64 * self.cache_read_price
            + round.cache_write as f64 * self.cache_write_price
    }

    fn compute_output_cost(&self, round: &Round) -> f64 {
        round.output as f64 * self.output_price
    }

    /// Returns the input cost of `round` minus the cost of reading all its input from the cache.
    fn compute_miss_cost(&self, round: &Round) -> f64 {
        self.compute_input_cost(round) - round.input as f64 * self.cache_read_price
    }
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(factor) if (0.001..=1000.0).contains(&factor) => Ok(factor),
        _ => Err("give a number from 0.001 to 1000"),
    }
}
