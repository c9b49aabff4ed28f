//! Raw replies of the Interactions API and of Code Assist: no denied call is released, and chunk
//! boundaries do not affect the result.
#![no_main]

use tower_toolgate_fuzz::reference::google_reply;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| google_reply::check_input(bytes));
