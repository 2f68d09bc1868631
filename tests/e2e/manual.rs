//! The manual's examples run as they stand, and what it points to is there.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::lab::{Done, Lab};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A command with one of these would reach past this machine, or change it.
const BEYOND: [&str; 4] = ["://", "--preset", "sudo", "systemctl"];

/// The reader has a computer, programs of their own, and a second machine.
const READER: &str = r#"
    set -o pipefail; mkdir ../bin; PATH=$PWD/../bin:$PATH; export ARC_PASSPHRASE=made-up
    program() { printf '#!/bin/sh\n%s\n' "$2" >"../bin/$1"; chmod 755 "../bin/$1"; }
    ssh() { shift; ARC_HOME=../box "$@"; }
    "#;

/// Runs a page's shell examples in order, after `before`. Each of `swaps` stands in for what the
/// reader would have of their own. A command that is swapped for nothing is left out.
fn follow(page: &str, before: &str, swaps: &[(&str, &str)]) -> String {
    let text = fs::read_to_string(format!("{ROOT}/docs/{page}.md")).unwrap().replace("\\\n", "");
    let blocks = text.split("```sh\n").skip(1);
    let mut script: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    for (typed, meant) in swaps {
        assert!(script.contains(typed), "{page} has no {typed:?}");
        script = script.replace(typed, if meant.is_empty() { BEYOND[0] } else { meant });
    }
    let is_local = |line: &&str| {
        let command = line.split(" # ").next().unwrap();
        !BEYOND.iter().any(|word| command.contains(word))
    };
    let script = script.lines().filter(is_local).collect::<Vec<_>>().join("\n");
    Lab::new().host(&format!("{READER}{before}\nset -x\n{script}")).ok()
}

#[test]
fn the_tour_prints_what_it_says() {
    let lab = Lab::new();
    let blocks = include_str!("../../docs/tour.md").split("```console\n").skip(1);
    let tour: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let steps: Vec<&str> = tour.strip_prefix("$ ").unwrap().split("\n$ ").collect();
    assert!(steps.len() > 3);
    for step in steps {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let printed = lab.host(&format!("exec 2>&1; {command}")).out;
        // `…` stands for what differs from one computer to the next.
        let mut rest = printed.as_str();
        for part in expected.lines().flat_map(|line| line.split('…')) {
            rest = rest
                .split_once(part)
                .unwrap_or_else(|| panic!("`{command}` printed no {part:?} in:\n{printed}"))
                .1;
        }
    }
}

#[test]
fn computers() {
    let before = r"arc create scout; mkdir -p project/docs; program make true; program serve 'sleep 600'
        arc run scout -- sh -c 'echo test: >Makefile'";
    let printed = follow("computers", before, &[("GRANT", "$(arc grant scout /repo)")]);
    assert!(printed.contains("/repo/docs"), "{printed}");
}

#[test]
fn auditing() {
    let before = "arc create scout; arc mount scout /p . --allow write --keep; echo a >report.pdf
        arc run scout -- sh -c 'cat report.pdf; seq 20 | xargs touch'
        arc run scout -- arc sign report.pdf >report.json";
    let swaps = [("did:scid:vh:1:…", "$(arc id)"), ("--listen", ""), ("--witness KEY", "")];
    assert_eq!(follow("auditing", before, &swaps).matches("valid: ").count(), 2);
}

#[test]
fn backups() {
    let swaps =
        [("/mnt/disk/", "./"), ("arc import", "ssh box arc id import me; ssh box arc import")];
    let printed = follow("backups", "arc create scout >&2; arc id export -o me", &swaps);
    assert!(printed.contains("scout"), "{printed}");
}

#[test]
fn batches() {
    let before = "arc create coder; mkdir hidden-tests; echo 2 >tasks.txt
        arc run coder -- tee agent.py <<<'open(\"answer\", \"w\").write(input())'
        echo 'assert open(\"answer\").read() == input()' >hidden-tests/check.py";
    assert!(follow("batches", before, &[]).contains("passed"));
}

#[test]
fn databases() {
    let before = "arc create scout
        sqlite3 shop.db \"create table orders(id integer primary key, item); insert into orders values(7, 'jam')\"";
    let swaps = [
        ("PGPASSWORD\n", "PGPASSWORD <<<made-up\n"),
        ("cat orders", "arc run scout --workdir /world/db -- sh -e <<'END'\ncat orders"),
        ("[\"tea\"]}'", "[\"tea\"]}'\nEND"),
    ];
    let printed = follow("databases", before, &swaps);
    assert!(printed.contains("jam") && printed.contains("tea"), "{printed}");
}

#[test]
fn keys() {
    let before =
        "arc create scout; arc export scout -o last.arc; mv $ARC_HOME/owner/recovery.key .";
    let swaps = [
        ("yubikey", ""),
        ("arc id import", "ssh box arc id import"),
        ("/media/stick/", "./"),
        ("arc id recover", "export ARC_HOME=../new; arc id recover"),
        ("-o site", "-o site; find site"),
    ];
    assert!(follow("keys", before, &swaps).contains("did.jsonl"));
}

#[test]
fn messages() {
    let printed = follow("messages", "program claude 'tr a-z A-Z'", &[]);
    assert!(printed.contains("WHY IS THE BUILD RED?") && printed.contains("review"), "{printed}");
}

#[test]
fn moving() {
    let before = "arc create scout; mkdir repo; arc mount scout /repo repo";
    let printed = follow("moving", before, &[("/srv/repo", "repo"), ("age -d", "")]);
    assert_eq!(printed.matches("did:scid").count(), 4, "{printed}");
}

#[test]
fn review() {
    let before = "program claude 'mkdir -p src; date +%N >src/a; date +%N >b'";
    let printed = follow("review", before, &[("arc undo", "arc undo; ls . src")]);
    assert!(printed.contains("+++ b/") && printed.ends_with(".:\nsrc\n\nsrc:\na"), "{printed}");
}

#[test]
fn sources() {
    assert!(follow("sources", "arc create scout", &[]).contains("/world/notes/keys.md"));
}

#[test]
fn vaults() {
    let printed = follow("vaults", "arc create scout", &[("host tpm", ""), ("--host URL", "")]);
    assert!(printed.contains("papers"), "{printed}");
}

#[test]
fn volumes() {
    let before = "arc create scout; arc create critic; program make true; AWS_ACCESS_KEY_ID=made AWS_SECRET_ACCESS_KEY=up";
    let swaps = [
        ("-- make", "-- make --version"),
        (
            "arc volume rm",
            "arc run scout -- touch /world/shared/f; arc unmount scout /shared; arc unmount critic /shared; arc volume rm",
        ),
    ];
    assert!(follow("volumes", before, &swaps).contains("cache"));
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let mut count = 0;
    for page in found(&["-l", "--include=*.md", "]("]).lines() {
        let page = Path::new(ROOT).join(page);
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there =
                target.exists() && (anchor.is_empty() || anchors(&target).contains(anchor));
            assert!(is_there, "{} links to {link}", page.display());
            count += 1;
        }
    }
    assert!(count > 100);
}

#[test]
fn every_test_that_a_promise_names_exists() {
    let tests = found(&["-ohE", "--include=*.rs", "--include=*.py", r"(fn|def) \w+"]);
    let tests: BTreeSet<_> = tests.split_whitespace().collect();
    let named = found(&[
        "-ohE",
        "--include=threat-model.md",
        "--include=files.md",
        "`[a-z]+(_[a-z0-9]+){3,}`",
    ]);
    let is_missing = |name: &&str| !tests.contains(name.trim_matches('`'));
    assert!(named.lines().count() > 50);
    assert_eq!(named.lines().filter(is_missing).collect::<Vec<_>>(), [""; 0]);
}

/// What `grep` finds in the project's own files.
fn found(arguments: &[&str]) -> String {
    let others = ["target", "node_modules", ".*"].map(|name| format!("--exclude-dir={name}"));
    Done::of(Command::new("grep").arg("-r").args(others).args(arguments).current_dir(ROOT)).ok()
}

fn anchors(page: &Path) -> BTreeSet<String> {
    let anchor = |heading: &str| {
        let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
        let words: String = heading.trim_matches(['#', ' ']).chars().filter(kept).collect();
        words.to_lowercase().replace(' ', "-")
    };
    let text = fs::read_to_string(page).unwrap();
    text.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}
