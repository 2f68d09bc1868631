//! Compiles the library that init preloads under an old gVisor.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

const SOURCE: &str = "preload/stat.rs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([SOURCE, "--edition=2024", "--crate-type=cdylib", "-O", "-Cpanic=abort"]);
    // It names no C library, so that it loads beside glibc and musl alike.
    rustc.args(["-Cstrip=symbols", "-Clink-arg=-nostdlib", "-Ctarget-feature=-crt-static"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(["--target", &env::var("TARGET")?]);
    rustc.arg("-o").arg(Path::new(&env::var("OUT_DIR")?).join("stat.so"));
    if rustc.status()?.success() { Ok(()) } else { Err(format!("cannot compile {SOURCE}").into()) }
}
