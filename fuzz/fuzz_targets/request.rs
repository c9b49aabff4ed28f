//! Generated requests and policies, against the reference model.
#![no_main]

use tower_toolgate_fuzz::reference::request::{self, RequestCase};

libfuzzer_sys::fuzz_target!(|case: RequestCase| request::check_case(&case));
