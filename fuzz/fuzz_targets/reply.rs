//! Raw replies in every framing: no denied call is released, and chunk boundaries do not affect the
//! result.
#![no_main]

use tower_toolgate_fuzz::reference::reply;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| reply::check_input(bytes));
