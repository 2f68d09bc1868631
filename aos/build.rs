//! Builds the guest program statically, so that it runs in any root and `arc` can embed it.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const PROGRAM: &str = "arc-guest";
const PROFILE: &str = "guest";
/// What the outer build set for itself: clippy, coverage, sanitizers.
const NOT_INHERITED: [&str; 5] =
    ["CARGO_INCREMENTAL", "CLIPPY_ARGS", "RUSTC_WORKSPACE_WRAPPER", "RUSTC_WRAPPER", "RUSTFLAGS"];

fn main() -> Result<(), Box<dyn Error>> {
    let guest = Path::new(&var("CARGO_MANIFEST_DIR")?).join("../guest").canonicalize()?;
    for input in ["src", "preload", "build.rs", "Cargo.toml", "../Cargo.lock"] {
        // Relative, so that a build folder which is moved or copied watches its own sources.
        println!("cargo::rerun-if-changed=../guest/{input}");
    }
    let (out, target) = (PathBuf::from(var("OUT_DIR")?), var("TARGET")?);
    let folder = build_folder(&out);

    let mut flags = OsString::from("-Ctarget-feature=+crt-static");
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        flags.push("\x1f-Clinker=");
        flags.push(linker);
    }
    let mut cargo = Command::new(var("CARGO")?);
    cargo.current_dir(&guest).args(["build", "--bin", PROGRAM, "--profile", PROFILE]);
    // Naming the target keeps the flags from procedural macros, which cannot be static.
    cargo.arg("--target").arg(&target).arg("--target-dir").arg(&folder);
    // The outer build holds the lock on its own build folder, wherever that is configured to be.
    cargo.env("CARGO_BUILD_BUILD_DIR", &folder).env("CARGO_ENCODED_RUSTFLAGS", flags);
    for name in NOT_INHERITED {
        cargo.env_remove(name);
    }
    if !cargo.status()?.success() {
        let cause = "cannot build the guest. It needs a static C library: `libc6-dev` on Debian \
                     and Ubuntu, `glibc-static` on Fedora";
        return Err(cause.into());
    }
    fs::copy(folder.join(target).join(PROFILE).join(PROGRAM), out.join(PROGRAM))?;
    Ok(())
}

/// One folder for all profiles and for `check`, so that the guest is compiled once.
fn build_folder(out: &Path) -> PathBuf {
    let target = out.ancestors().take(6).find(|folder| folder.join(".rustc_info.json").is_file());
    target.unwrap_or(out).join("embedded-guest")
}

fn var(name: &str) -> Result<OsString, String> {
    env::var_os(name).ok_or_else(|| format!("cargo did not set {name}"))
}
