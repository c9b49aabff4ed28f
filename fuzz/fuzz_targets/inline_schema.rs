//! Raw JSON as a tool's schema: its inline definition loses only redundant keywords.
#![no_main]

use tower_toolgate_fuzz::reference::inline_schema;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| inline_schema::check_input(bytes));
