//! Runs a test in a child process with `ulimit` bounds.

use std::process::Command;

/// Re-runs the calling test in a child process limited to 1 GiB of address space and 60 s of CPU
/// time. `test` exceeds these limits only if its cost is superlinear in its input.
pub fn run_with_resource_limits(test: impl FnOnce()) {
    if std::env::var_os("TOOLGATE_TEST_RESOURCE_LIMITED").is_some() {
        return test();
    }
    let output = Command::new("sh")
        .args(["-c", r#"ulimit -v 1048576 && ulimit -t 60 && exec "$@""#, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("TOOLGATE_TEST_RESOURCE_LIMITED", "1")
        .env("RUST_BACKTRACE", "0")
        .output()
        .unwrap();
    let text =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat();
    assert!(text.contains("1 passed"), "{}: {text}", output.status);
}
