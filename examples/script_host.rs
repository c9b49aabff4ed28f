//! For a host with its own script engine: the granted `ALL_TOOLS`, a tool's declaration, and the
//! verdict for each call.
//!
//! ```text
//! cargo run --features code-mode --example script_host
//! ```

use serde_json::json;
use tower::BoxError;
use tower_toolgate::Policy;
use tower_toolgate::access::{Access, ArgumentRule};
use tower_toolgate::script::{all_tools, declaration};

const SCHEMA: &str =
    r#"{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}"#;

fn main() -> Result<(), BoxError> {
    let policy = Policy::allow_all().deny(["delete_*"]).argument_rule(ArgumentRule::under(
        "read_file",
        "/path",
        "/srv",
    )?);
    let access = Access::new(policy, None)?;

    let granted =
        all_tools(&access, [("read_file", "Reads a file."), ("delete_file", "Deletes a file.")]);
    println!("const ALL_TOOLS = {granted};\n");
    println!("{}\n", declaration("read_file", "Reads a file.", SCHEMA));

    // Check every call that the script makes, even to a tool that is not in `ALL_TOOLS`.
    for (name, path) in
        [("read_file", "/srv/notes"), ("read_file", "/srv/../etc"), ("delete_file", "/srv/notes")]
    {
        let verdict = access.call(name, &json!({"path": path}).to_string());
        println!(
            "{name}({path}): {} ({verdict})",
            if verdict.is_allowed() { "run" } else { "throw" }
        );
    }
    Ok(())
}
