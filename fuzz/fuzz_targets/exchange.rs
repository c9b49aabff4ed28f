//! Generated conversations on every API and in every mode, against the reference model.
#![no_main]

use tower_toolgate_fuzz::reference::{case::Case, exchange};

libfuzzer_sys::fuzz_target!(|case: Case| exchange::check_case(&case, &Default::default()));
