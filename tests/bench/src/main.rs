//! Builds the release binary, and times it beside its peers: `cargo run -p arc-bench [NAME]...`.
//!
//! It prints a table, and writes the same figures to `bench.json` in the build folder.
//! `ARC_BENCH_BINARY` names another `arc` to time, such as an earlier one.
#![allow(clippy::print_stdout)]

mod files;
mod fleet;
mod gateway;
mod history;
mod moving;
mod processes;
mod report;
mod rows;
mod scale;
mod serve;
mod server;
mod spawn;
mod startup;
mod stress;
mod turns;
mod vm;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use self::report::Report;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Each peer or tool, with the Debian package that has it.
const PACKAGES: &str = "bwrap:bubblewrap bindfs:bindfs fuse-overlayfs:fuse-overlayfs jq:jq git:git \
    curl:curl sqlite3:sqlite3 /usr/bin/time:time /usr/share/go/src:golang-src";

/// It takes half an hour, so it runs only when it is named.
const STRESS: &str = "stress";

type Benchmark = fn(&Lab);

const BENCHMARKS: [(&str, Benchmark); 12] = [
    ("files", files::run),
    ("history", history::run),
    ("scale", scale::run),
    ("startup", startup::run),
    ("spawn", spawn::run),
    ("rows", rows::run),
    ("gateway", gateway::run),
    ("moving", moving::run),
    ("vm", vm::run),
    ("serve", serve::run),
    ("fleet", fleet::run),
    (STRESS, stress::run),
];

/// The release binary, with a home and a project folder of its own.
struct Lab<'a> {
    report: &'a Report,
    arc: PathBuf,
    /// Cargo's build folder.
    target: PathBuf,
    folder: TempDir,
}

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    if gateway::play_part(&chosen) {
        return;
    }
    let names = BENCHMARKS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "choose from {names:?}");
    set_up(&format!(". tests/packages.sh && need {PACKAGES}"));
    let other = std::env::var_os("ARC_BENCH_BINARY").map(|it| std::fs::canonicalize(it).unwrap());
    if other.is_none() {
        let build = ["build", "--release", "--bin", "arc", "--bin", "arc-bench"];
        assert!(Command::new(env!("CARGO")).args(build).status().unwrap().success());
    }
    let target = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let arc = other.unwrap_or(target.join("release/arc"));
    let report = &Report::default();
    for (name, run) in BENCHMARKS {
        if (chosen.is_empty() && name != STRESS) || chosen.iter().any(|wanted| wanted == name) {
            // Beside the build, since a temporary folder may be in memory, where a sync is free.
            let folder = tempfile::tempdir_in(&target).unwrap();
            std::fs::create_dir(folder.path().join("project")).unwrap();
            report.begin(name);
            run(&Lab { report, arc: arc.clone(), target: target.clone(), folder });
        }
    }
    let json = target.join("bench.json");
    std::fs::write(&json, format!("{:#}\n", report.json())).unwrap();
    println!("\nThe same figures are in {}", json.display());
}

/// Installs `packages` from conda-forge as the set `name`, and returns the folder of their programs.
fn install(name: &str, packages: &str) -> PathBuf {
    set_up(&format!(". tests/conda.sh && conda_tools {name} {packages}"));
    Path::new(ROOT).join("target/tools").join(name).join("bin")
}

fn set_up(script: &str) {
    let done = Command::new("bash").args(["-c", script]).current_dir(ROOT).status();
    assert!(done.unwrap().success(), "{script} failed");
}

impl Lab<'_> {
    /// A program with a cleared environment, and arguments that are split at spaces.
    fn command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let (mut command, home) = (Command::new(program.as_ref()), self.folder.path());
        command
            .args(arguments.split_whitespace())
            .current_dir(home.join("project"))
            .stdin(Stdio::null());
        command
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", home)
            .env("ARC_HOME", home.join("arc"));
        command
    }

    /// Runs a script on the host, with `arc` on its path.
    fn script(&self, script: &str) {
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin", self.arc.parent().unwrap().display());
        let done = self.command("bash", "-ec").arg(script).env("PATH", path).output().unwrap();
        assert!(done.status.success(), "{script}: {}", String::from_utf8_lossy(&done.stderr));
    }

    /// Runs a program to its end, which must be a success.
    fn run(&self, program: impl AsRef<Path>, arguments: &str) {
        let mut command = self.command(program, arguments);
        let status = command.stdout(Stdio::null()).status();
        assert!(
            status.as_ref().is_ok_and(|status| status.success()),
            "{command:?} gave {status:?}"
        );
    }
}
