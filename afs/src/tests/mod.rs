//! Tests of the world as a whole. `docs/files.md` names them beside the promises that they keep.

mod clerk;
mod escapes;
mod failures;
mod layers;
mod model;
mod mounted;
mod programs;
mod providers;
mod records;
mod reference;
mod remote;
mod revocation;
mod scene;
mod shelves;

use std::io::Write;

/// Says that a test cannot run here, which in CI is a failure.
fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "cannot run in CI: {reason}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // The harness hides what a passing test prints with the macros.
    writeln!(std::io::stderr(), "SKIPPED {test}: {reason}").unwrap();
}
