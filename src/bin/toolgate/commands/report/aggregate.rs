//! Aggregates audit records into a report.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::advice;
use super::reader::UnreadableLines;
use super::record::{DeniedDefinition, Event, Record};
use super::savings::Prices;
use super::totals::Totals;

/// The values of `--by`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Grouping {
    Account,
}

pub(super) struct Aggregator {
    prices: Prices,
    grouping: Option<Grouping>,
    totals: Totals,
    account_totals: BTreeMap<Option<String>, Totals>,
    load_counts: HashMap<String, u64>,
    released_call_counts: HashMap<String, u64>,
    denials: DenialCounter,
    unenforced_denials: DenialCounter,
}

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    pub(super) totals: Totals,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) by_account: Option<Vec<AccountRow>>,
    pub(super) most_loaded: Vec<LoadedToolRow>,
    pub(super) denials: Vec<DenialRow>,
    pub(super) would_deny: Vec<DenialRow>,
    pub(super) advice: Vec<String>,
    #[serde(flatten)]
    pub(super) unreadable_lines: UnreadableLines,
}

#[derive(Serialize)]
pub(super) struct AccountRow {
    pub(super) account: Option<String>,
    #[serde(flatten)]
    pub(super) totals: Totals,
}

#[derive(Serialize)]
pub(super) struct LoadedToolRow {
    pub(super) tool: String,
    pub(super) loads: u64,
    pub(super) calls: u64,
}

#[derive(Serialize)]
pub(super) struct DenialRow {
    #[serde(flatten)]
    pub(super) key: DenialKey,
    #[serde(flatten)]
    pub(super) counts: DenialCounts,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct DenialKey {
    pub(super) account: Option<String>,
    pub(super) tool: String,
    pub(super) rule: String,
}

/// Ordered by `calls`, then by `definitions`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct DenialCounts {
    pub(super) calls: u64,
    pub(super) definitions: u64,
}

#[derive(Default)]
struct DenialCounter(BTreeMap<DenialKey, DenialCounts>);

impl Aggregator {
    pub(super) fn new(prices: Prices, grouping: Option<Grouping>) -> Self {
        Self {
            prices,
            grouping,
            totals: Totals::default(),
            account_totals: BTreeMap::new(),
            load_counts: HashMap::new(),
            released_call_counts: HashMap::new(),
            denials: DenialCounter::default(),
            unenforced_denials: DenialCounter::default(),
        }
    }

    pub(super) fn add_record(&mut self, record: Record) {
        self.totals.add_record(&record, &self.prices);
        if self.grouping == Some(Grouping::Account) {
            let totals = self.account_totals.entry(record.account.clone()).or_default();
            totals.add_record(&record, &self.prices);
        }
        let account = record.account;
        match record.event {
            Event::Call(call) => {
                if let Some(rule) = call.would_deny {
                    let key = DenialKey { account: account.clone(), tool: call.tool.clone(), rule };
                    self.unenforced_denials.add_call(key);
                }
                if !call.allowed {
                    self.denials.add_call(DenialKey { account, tool: call.tool, rule: call.rule });
                } else if call.released {
                    *self.released_call_counts.entry(call.tool).or_default() += 1;
                }
            }
            Event::Request(request) => {
                for tool in request.loaded {
                    *self.load_counts.entry(tool).or_default() += 1;
                }
                self.denials.add_definitions(account.as_deref(), request.denied);
            }
            Event::Unknown => {}
        }
    }

    pub(super) fn into_report(self, max_rows: usize, unreadable_lines: UnreadableLines) -> Report {
        let mut most_loaded = Vec::new();
        for (tool, loads) in self.load_counts {
            let calls = self.released_call_counts.get(&tool).copied().unwrap_or(0);
            most_loaded.push(LoadedToolRow { tool, loads, calls });
        }
        most_loaded
            .sort_unstable_by(|a, b| b.loads.cmp(&a.loads).then_with(|| a.tool.cmp(&b.tool)));

        let mut advice = Vec::new();
        for row in &most_loaded {
            advice.extend(advice::advise_on_tool(&row.tool, row.loads, row.calls, &self.totals));
        }
        advice.truncate(advice::MAX_TOOL_SUGGESTIONS);
        advice.extend(advice::advise_on_totals(&self.totals));
        most_loaded.truncate(max_rows);

        let account_rows =
            self.account_totals.into_iter().map(|(account, totals)| AccountRow { account, totals });
        Report {
            totals: self.totals,
            by_account: self.grouping.map(|Grouping::Account| account_rows.collect()),
            most_loaded,
            denials: self.denials.into_top_rows(max_rows),
            would_deny: self.unenforced_denials.into_top_rows(max_rows),
            advice,
            unreadable_lines,
        }
    }
}

impl DenialCounter {
    fn add_call(&mut self, key: DenialKey) {
        self.0.entry(key).or_default().calls += 1;
    }

    fn add_definitions(&mut self, account: Option<&str>, definitions: Vec<DeniedDefinition>) {
        for DeniedDefinition { tool, rule, count } in definitions {
            let key = DenialKey { account: account.map(str::to_owned), tool, rule };
            let counts = self.0.entry(key).or_default();
            counts.definitions = counts.definitions.saturating_add(count.unwrap_or(1));
        }
    }

    fn into_top_rows(self, max_rows: usize) -> Vec<DenialRow> {
        let mut rows: Vec<_> =
            self.0.into_iter().map(|(key, counts)| DenialRow { key, counts }).collect();
        // The sort is stable, so equal counts stay in key order.
        rows.sort_by_key(|row| Reverse(row.counts));
        rows.truncate(max_rows);
        rows
    }
}
