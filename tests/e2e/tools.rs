//! Outside programs that `tests/run.sh` installs.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::lab::PATH;

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools");

/// A program of the conda-forge set `name`. If it is missing, says so, or fails in CI.
pub(crate) fn from_conda(name: &str, program: &str) -> Option<PathBuf> {
    found(program, [Path::new(TOOLS).join(name).join("bin")])
}

/// The same, for a program of the system's.
pub(crate) fn from_system(program: &str) -> Option<PathBuf> {
    found(program, std::env::split_paths(PATH))
}

/// The same, for any file or folder, by its absolute path or that from `target/tools`.
pub(crate) fn tool(path: &str) -> Option<PathBuf> {
    found(path, [Path::new(TOOLS).into()])?.canonicalize().ok()
}

/// The same, for Node.js 20 or later. Debian 12's is older.
pub(crate) fn new_node() -> Option<PathBuf> {
    let node = from_system("node")?;
    let is_new = Command::new(&node)
        .args(["-e", "process.exit(+(parseInt(process.versions.node) < 20))"])
        .status();
    if is_new.unwrap().success() { Some(node) } else { missing("Node.js 20") }
}

fn found(program: &str, folders: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let found = folders.into_iter().map(|folder| folder.join(program)).find(|path| path.exists());
    found.or_else(|| missing(program))
}

fn missing(what: &str) -> Option<PathBuf> {
    assert!(std::env::var_os("CI").is_none(), "{what} is missing");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // Written past the test harness, which hides what a passing test prints.
    let _ = writeln!(std::io::stderr(), "\nNOT TESTED: {test} needs {what}; see tests/run.sh");
    None
}
