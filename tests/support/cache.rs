//! Prompt caches and the token usage that results. A token is four bytes, and no entry expires.

use std::collections::HashSet;
use std::ops::AddAssign;

use super::json::extend_hash;

/// Minimum length of a cacheable prefix.
const MIN_CACHED_TOKENS: u64 = 1024;
/// Number of positions before a breakpoint that are searched for a cache hit.
const LOOKBACK_POSITIONS: usize = 20;

/// Token counts by billing category.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TokenUsage {
    pub uncached: u64,
    pub written: u64,
    pub read: u64,
    pub output: u64,
}

impl TokenUsage {
    pub fn input(&self) -> u64 {
        self.uncached + self.written + self.read
    }

    /// Returns the cost in units of one uncached input token.
    pub fn cost(&self) -> f64 {
        let Self { uncached, written, read, output } = *self;
        uncached as f64 + 1.25 * written as f64 + 0.1 * read as f64 + 5.0 * output as f64
    }

    /// Adds the model pass after a hosted search, which reads the prompt and `added_tokens` of
    /// results.
    pub fn add_pass(&mut self, first_pass: Self, added_tokens: u64) {
        self.read += first_pass.read + first_pass.written;
        self.uncached += first_pass.uncached + added_tokens;
    }
}

impl AddAssign for TokenUsage {
    fn add_assign(&mut self, other: Self) {
        self.uncached += other.uncached;
        self.written += other.written;
        self.read += other.read;
        self.output += other.output;
    }
}

pub fn count_tokens(text: &str) -> u64 {
    text.len().div_ceil(4) as u64
}

/// A prompt as a sequence of positions, each with the hash and token count of its prefix.
#[derive(Debug, Clone, Default)]
pub struct RenderedPrompt {
    positions: Vec<Position>,
    end: Position,
}

#[derive(Debug, Clone, Copy, Default)]
struct Position {
    prefix: u64,
    tokens: u64,
    breakpoint: bool,
    /// Counts as the same position as its predecessor in the lookback window.
    joined: bool,
}

impl RenderedPrompt {
    pub fn push(&mut self, text: &str) {
        self.add_cache_key(text);
        self.end.tokens += count_tokens(text);
        self.positions.push(self.end);
    }

    /// Mixes `text` into the prefix hash without adding tokens.
    pub fn add_cache_key(&mut self, text: &str) {
        self.end.prefix = extend_hash(self.end.prefix, text);
    }

    pub fn mark_breakpoint(&mut self) {
        if let Some(last) = self.positions.last_mut() {
            last.breakpoint = true;
        }
    }

    pub fn join_last(&mut self) {
        if let Some(last) = self.positions.last_mut() {
            last.joined = true;
        }
    }

    pub fn prefix(&self) -> u64 {
        self.end.prefix
    }

    pub fn token_count(&self) -> u64 {
        self.end.tokens
    }
}

#[derive(Debug, Default)]
pub struct Cache(HashSet<u64>);

impl Cache {
    /// Claude's cache: entries are written at breakpoints only, and read within the lookback window
    /// of each breakpoint.
    pub fn charge_breakpoints(&mut self, model: &str, prompt: &RenderedPrompt) -> TokenUsage {
        let model = extend_hash(0, model);
        let breakpoints =
            || prompt.positions.iter().enumerate().filter(|(_, position)| position.breakpoint);
        let mut read = 0;
        for (index, _) in breakpoints() {
            let mut position_count = 0;
            for position in prompt.positions[..=index].iter().rev() {
                if self.0.contains(&(position.prefix ^ model)) {
                    read = read.max(position.tokens);
                }
                position_count += usize::from(!position.joined);
                if position_count == LOOKBACK_POSITIONS {
                    break;
                }
            }
        }
        self.write(model, breakpoints().map(|(_, position)| position), read, prompt)
    }

    /// Automatic caching: reads the longest cached prefix and writes the remainder.
    pub fn charge_automatic(&mut self, model: &str, prompt: &RenderedPrompt) -> TokenUsage {
        let model = extend_hash(0, model);
        let longest_hit =
            prompt.positions.iter().rfind(|position| self.0.contains(&(position.prefix ^ model)));
        self.write(
            model,
            prompt.positions.iter(),
            longest_hit.map_or(0, |position| position.tokens),
            prompt,
        )
    }

    fn write<'a>(
        &mut self,
        model: u64,
        positions: impl Iterator<Item = &'a Position>,
        read: u64,
        prompt: &RenderedPrompt,
    ) -> TokenUsage {
        let mut cached = read;
        for position in positions.filter(|position| position.tokens >= MIN_CACHED_TOKENS) {
            self.0.insert(position.prefix ^ model);
            cached = cached.max(position.tokens);
        }
        TokenUsage {
            uncached: prompt.token_count() - cached,
            written: cached - read,
            read,
            output: 0,
        }
    }
}
