//! Raw request bodies: no denied definition is sent upstream, and caches do not affect the result.
#![no_main]

use tower_toolgate_fuzz::reference::rewrite;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rewrite::check_input(bytes));
