//! A kill, and a full disk, at each step of each command that stores or moves a computer.
//!
//! strace counts a command's calls that change files, and then stops it at each in turn.

use std::collections::{BTreeSet, HashMap};

use crate::lab::Lab;
use crate::tools::from_system;

const CHANGES: &str =
    "/^(write|pwrite64|ftruncate|(rename|unlink|link|mkdir)(at2?)?|f(data)?sync|syncfs)$";
/// What every script below may use. The homes are `arc` and `a`, and all else is in `project`.
const WORDS: &str = r#"set -o pipefail
    disk() { echo "$ARC_HOME/computers/${1:-c}/sessions/main/disk/home"; }
    put() { mkdir -p "$(disk)"; echo "$1" >"$(disk)/f"; }
    has() { test "$(cat "$(disk $2)/f")" = "$1"; }
    is() { [[ $(arc show c --json) == *'"state":"'$1* ]]; }
    lists() { [[ $(arc snapshots c) == *$1* ]]; }
    brings() { arc restore c "$1"; has "$1"; }
    sound() { arc prove c -o - | arc verify -; }
    settle() { for lock in ../{arc,a}/computers/*/keeper.lock; do test ! -e $lock || flock $lock true; done; }"#;

#[test]
fn a_stopped_snapshot_loses_nothing() {
    sweep(
        "put old; arc snapshot c old; put new",
        "arc snapshot c new",
        "has new; if ! lists new; then ((status)); arc snapshot c new; fi; brings old; brings new; sound",
    );
}

#[test]
fn a_stopped_collection_loses_nothing() {
    sweep(
        "put old; echo shared >$(disk)/g; arc snapshot c old; put new; arc snapshot c new",
        "arc snapshots c --rm old",
        "if lists old; then ((status)); brings old; arc snapshots c --rm old; fi; brings new; grep shared $(disk)/g",
    );
}

#[test]
fn a_stopped_export_loses_nothing() {
    sweep(
        "put old; ARC_HOME=../a arc host card >a.card",
        "arc export c --to a.card -o c.arc",
        "has old; if test ! -e c.arc; then ((status)); arc export c --to a.card -o c.arc; fi
        is moved; export ARC_HOME=../a; arc import c.arc; is stopped; has old",
    );
}

#[test]
fn a_stopped_import_installs_all_or_nothing() {
    sweep(
        "put old; mkdir w; echo carried >w/f; arc mount c /w w; ARC_HOME=../a arc host card >a.card
        arc export c --to a.card --with-mounts -o c.arc",
        "-E ARC_HOME=../a arc import c.arc",
        r#"export ARC_HOME=../a
        if test -e ../a/computers/c; then ((status == 0 || killed)); else ((status)); arc import c.arc; test "$(ls -A ../a/computers)" = c; fi
        is stopped; has old; test "$(cat ../a/mounts/*/w/f)" = carried"#,
    );
}

#[test]
fn a_stopped_return_keeps_the_snapshots_that_stayed() {
    sweep(
        "put old; arc snapshot c old; put new; arc export c --move -o c.arc; put stale",
        "arc import c.arc",
        "if is moved; then ((status)); has stale; arc import c.arc; else ((status == 0 || killed)); fi; has new; brings old; sound",
    );
}

#[test]
fn a_stopped_take_over_keeps_what_it_sets_aside() {
    sweep(
        "put old; arc export c -o c.arc; put new; arc snapshot c new; arc export c --move -o lost.arc",
        "arc import c.arc --take-over",
        "if ! is stopped; then ((status)); ((killed)) || is moved; arc import c.arc --take-over; fi
        has old; aside=$(cd ../arc/computers; echo c-at-*); has new $aside; arc fork $aside@new f; has new f",
    );
}

#[test]
fn a_stopped_backup_loses_no_earlier_one() {
    sweep(
        "put old; arc backup c --to shelf; put new",
        "arc backup c --to shelf --keep 1",
        "arc import shelf --name one; has new one || { ((status)); has old one; }
        arc backup c --to shelf --keep 1; arc import shelf --name two; has new two; test $(find shelf -type f | wc -l) = 3",
    );
}

/// After `setup`, stops `command` at each step, and runs `check` with its `$status`.
fn sweep(setup: &str, command: &str, check: &str) {
    let Some(_) = from_system("strace") else { return };
    let lab = Lab::in_memory();
    let script = |script: &str| lab.host(&format!("{WORDS}\n{script}"));
    script(&format!("arc create c; mkdir ../a; {setup}; settle; mkdir ../saved; cp -a ../{{arc,a,project}} ../saved")).ok();
    script(&format!("strace -fy -o ../trace -e 'trace={CHANGES}' {command}")).ok();
    let steps = steps(&lab.read("../trace"), lab.home().parent().unwrap().to_str().unwrap());
    let mut stopped = 0;
    for (follow, call, nth) in &steps {
        // A kill before a sync leaves what a kill before the next call does.
        let faults = ["error=ENOSPC", "signal=KILL"];
        for fault in &faults[..if call.contains("sync") { 1 } else { 2 }] {
            let done = script(&format!(
                "settle; find ../{{arc,a,project}} -mindepth 1 -delete; cp -a ../saved/. ..; status=0 killed={}
                strace {follow} -o ../trace -e trace={call} -e inject={call}:{fault}:when={nth} {command} 2>../said || status=$?
                cat ../said >&2; ((status == 0)) || echo stopped; set -x; test $status != 101; {check}",
                u8::from(fault.ends_with("KILL"))
            ));
            assert_eq!(done.status, 0, "{follow} {fault} at {call} {nth}:\n{}", done.err);
            stopped += usize::from(done.out.lines().any(|line| line == "stopped"));
        }
    }
    assert!(stopped > steps.len().max(5), "only {stopped} faults took effect in {steps:?}");
}

/// Each call that names a file of the lab, as strace counts them: by thread and by name. Calls of
/// other threads and of the keeper come with the flag that follows those.
fn steps(trace: &str, root: &str) -> BTreeSet<(&'static str, String, u32)> {
    let (mut counts, mut calls, mut first) = (HashMap::new(), Vec::new(), None);
    for line in trace.lines().filter(|line| !line.contains(" resumed>")) {
        let Some((thread, rest)) = line.split_once(' ') else { continue };
        let Some((call, arguments)) = rest.trim_start().split_once('(') else { continue };
        let follow = if *first.get_or_insert(thread) == thread { "" } else { "-f" };
        let nth = *counts.entry((thread, call)).and_modify(|nth| *nth += 1).or_insert(1);
        let file = arguments.split(',').next().unwrap();
        if (file.starts_with('"') || file.contains(root)) && !arguments.contains("= -1 E") {
            let job = if call == "write" {
                file
            } else if call == "unlinkat" {
                call
            } else {
                line
            };
            calls.push((job, (follow, call.to_owned(), nth)));
        }
    }
    // Of the writes to one file, or the removal of one tree, the first and the last stand for all.
    let jobs = calls.chunk_by(|one, next| one.0 == next.0);
    jobs.flat_map(|job| [&job[0], &job[job.len() - 1]]).map(|(_, step)| step.clone()).collect()
}
