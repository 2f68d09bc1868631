//! Real tools in a granted repository.

use std::path::PathBuf;

use crate::lab::{Done, Lab, PATH};

#[test]
fn git_works_and_commits_as_the_user() {
    let lab = Lab::with_computer();
    lab.host("git config --global user.name 'Test Owner'; git config --global user.email owner@example.com").ok();
    lab.host("git init -q; mkdir src; echo a >src/a; git add .; git commit -qm first").ok();
    let script = "test -z \"$(git status --porcelain)\"; git switch -qc x; echo b >>src/a; git commit -qam second; git gc -q";
    lab.run("c --write .", script).ok();
    let seen = lab.host("git fsck; git branch --show-current; git log -1 --format='%s %an %ae'; git reflog | wc -l; git status --short");
    assert_eq!(seen.ok(), "x\nsecond Test Owner owner@example.com\n3");
    lab.verify();

    lab.write("../user/work", "[user]\nemail = \"at@work.example\"\n");
    lab.host("git config --global includeIf.gitdir:project/.path work").ok();
    assert_eq!(lab.run("c", "git config user.email").ok(), "at@work.example");
}

#[test]
fn cargo_builds_once() {
    let lab = Lab::with_computer();
    lab.write("Cargo.toml", "[package]\nname = \"hello\"\nedition = \"2021\"\n");
    lab.write("src/main.rs", "fn main() { println!(\"built\") }");
    let toolchain = PathBuf::from(env!("CARGO")).parent().unwrap().to_owned();
    let build = || {
        let mut command = lab.prepare("run c --write . --tool rust -- bash -lc");
        Done::of(
            command
                .arg("cargo build --offline && target/debug/hello")
                .env("PATH", format!("{}:{PATH}", toolchain.display())),
        )
    };
    let (first, second) = (build(), build());
    assert!(
        first.err.contains("Compiling") && !second.err.contains("Compiling"),
        "{first:?} {second:?}"
    );
    assert_eq!((first.ok(), second.ok()), ("built".into(), "built".into()));
}

#[test]
fn python_makes_a_virtual_environment() {
    let lab = Lab::with_computer();
    assert!(
        lab.run("c --write .", "python3 -m venv v; v/bin/python -V; v/bin/pip -V")
            .ok()
            .starts_with("Python 3")
    );
    lab.verify();
}

#[test]
fn a_command_outside_the_image_comes_in_without_what_is_beside_it() {
    let lab = Lab::with_computer();
    lab.write("../user/.local/bin/greet", "#!/bin/sh\necho hello; cat \"${0%/*}/../../.npmrc\"\n");
    lab.write("../user/.npmrc", "token");
    let done = lab
        .host("chmod +x ~/.local/bin/greet; PATH=~/.local/bin:$PATH arc run c -- greet")
        .fails(1, "--tool");
    assert_eq!(done.out, "hello\n");
    lab.run("c", "! command -v greet").ok();
}

#[test]
fn a_runs_tool_leaves_a_started_sandbox_with_it() {
    let lab = Lab::with_computer();
    lab.write("../kit/bin/greet", "#!/bin/sh\necho hello\n");
    lab.host("chmod +x ../kit/bin/greet; arc start c").ok();
    let greet = lab.run("c --tool ../kit", "bash -lc 'greet >&2; command -v greet'").ok();
    lab.run("c", &format!("test ! -e {greet}")).ok();
    lab.arc("set c --tool ../kit").ok();
    assert_eq!(lab.arc("run c -- greet").ok(), "hello");
}
