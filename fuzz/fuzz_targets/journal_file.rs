//! Version 1 journal files with damaged frames: the import keeps exactly the intact records.
#![no_main]

use tower_toolgate_fuzz::reference::journal_file::{JournalFiles, check_case};

libfuzzer_sys::fuzz_target!(|files: JournalFiles| check_case(&files));
