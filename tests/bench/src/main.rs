//! Builds the release binary, and times it beside its peers: `cargo run -p arc-bench [NAME]...`.
#![allow(clippy::print_stdout)]

mod gateway;
mod moving;
mod rows;
mod serve;
mod spawn;
mod startup;
mod vm;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

type Benchmark = fn(&Lab);

const BENCHMARKS: [(&str, Benchmark); 7] = [
    ("startup", startup::run),
    ("spawn", spawn::run),
    ("rows", rows::run),
    ("gateway", gateway::run),
    ("moving", moving::run),
    ("vm", vm::run),
    ("serve", serve::run),
];

/// The release binary, with a home and a project folder of its own.
struct Lab {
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
    let build = ["build", "--release", "--bin", "arc", "--bin", "arc-bench"];
    let built = Command::new(env!("CARGO")).args(build).status();
    assert!(built.unwrap().success());
    let target = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    for (name, run) in BENCHMARKS {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            // Beside the build, since a temporary folder may be in memory, where a sync is free.
            let folder = tempfile::tempdir_in(&target).unwrap();
            std::fs::create_dir(folder.path().join("project")).unwrap();
            run(&Lab { arc: target.join("release/arc"), target: target.clone(), folder });
        }
    }
}

impl Lab {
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
