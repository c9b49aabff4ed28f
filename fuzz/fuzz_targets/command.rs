//! Arbitrary text as a shell command, under shell and file rules.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tower_toolgate_fuzz::reference::command::check_input(
    bytes
));
