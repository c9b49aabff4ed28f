//! Requests and replies of another API on a known route: no denied definition or call is forwarded.
#![no_main]

use tower_toolgate_fuzz::reference::foreign::{self, ForeignCase};

libfuzzer_sys::fuzz_target!(|case: ForeignCase| foreign::check_case(&case));
