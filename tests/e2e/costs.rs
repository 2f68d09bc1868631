//! What speed rests on and no clock is needed for: how often a workload asks the keeper, and how
//! many system calls a start makes.

#[path = "../bench/src/files/workloads.rs"]
mod workloads;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;

use self::workloads::{GREP, READ, REMOVE, STAT, UNTAR, commit, insert, status, write};
use crate::lab::{Lab, Shell, as_root, signal};

const FILES: usize = 200;
const FOLDERS: usize = 10;
/// Waiting takes as many of these as the clock allows.
const WAITS: &str = "futex,poll,ppoll,epoll_wait,epoll_pwait,sched_yield,clock_nanosleep,fcntl";

/// How many FUSE requests the keeper answers while `line` runs.
fn requests(lab: &Lab, shell: &mut Shell, line: &str) -> usize {
    let threads =
        fs::read_dir(format!("/proc/{}/task", lab.show()["keeper_pid"])).unwrap().flatten();
    let serves = |thread: &fs::DirEntry| {
        fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name.starts_with("fuser-"))
    };
    let threads: Vec<_> = threads.filter(serves).map(|thread| thread.file_name()).collect();
    assert!(threads.len() >= 2);
    // Nothing but an answer is written in this way.
    let mut strace = lab.command("strace");
    strace.args(["-e", "trace=writev", "-s", "0", "-o", "../trace"]);
    threads.iter().for_each(|thread| _ = strace.arg("-p").arg(thread));
    let mut strace = strace.stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(strace.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.by_ref().take(threads.len()).all(|line| line.ends_with("attached")));
    assert_eq!(shell.ask(&format!("{{ {line}; }} >/dev/null; echo $?")), "0", "{line}");
    signal(strace.id(), Signal::INT);
    strace.wait().unwrap();
    lab.read("../trace").matches("writev(").count()
}

/// How many calls `arc` makes with these arguments, in all of its processes.
fn calls(lab: &Lab, filter: &str, arguments: &str) -> usize {
    lab.host(&format!("strace -f -c -U calls,name -e trace={filter} -o ../trace arc {arguments}"))
        .ok();
    let total = lab.read("../trace").lines().last().unwrap().replace("total", "");
    total.trim().parse().unwrap()
}

#[test]
fn each_workload_makes_few_requests() {
    if !as_root("tracing a keeper") {
        return;
    }
    let (lab, _) = Lab::mounted("--allow write --hide .env --budget read=1GB --budget write=1GB");
    for file in 0..FILES {
        lab.write(
            &format!("../tree/{}/{file}", file % FOLDERS),
            format!("file {file}\n").repeat(99),
        );
    }
    lab.host("tar -C ../tree -c --mtime=@1 . | arc run c -- sh -c 'cat >~/tree.tar'").ok();
    let (mut shell, mut found) = (None, Vec::new());
    // Each has the most that it may ask, and how often it has run in that sandbox before.
    for (name, line, most, before) in [
        ("untar", UNTAR, 6 * FILES, None),
        ("commit", &commit(), 22 * FILES, Some(0)),
        ("stat, cold", STAT, 6 * FOLDERS, None),
        ("grep, cold", GREP, FILES + 8 * FOLDERS, None),
        ("grep, warm", GREP, 2, Some(2)),
        ("status", &status(), 25, Some(3)),
        ("write", &write(16), 45, Some(0)),
        ("read", READ, 150, None),
        ("insert", &insert(20), 560, Some(0)),
        ("remove", REMOVE, 17 * FILES / 2, None),
    ] {
        if before.is_none() {
            drop(shell.take());
            shell.insert(lab.shell("c")).ask("TREE=~/tree.tar; cd /world/p");
        }
        let shell = shell.as_mut().unwrap();
        (0..before.unwrap_or(0)).for_each(|_| drop(shell.ask(line)));
        found.push((name, requests(&lab, shell, line), most));
    }
    assert!(found.iter().all(|(_, count, most)| count <= most), "{found:?}");
    assert!(found[0].1 >= FILES, "the requests were not counted");
}

#[test]
fn a_start_makes_few_calls_and_no_more_for_a_long_log_and_a_full_disk() {
    if !as_root("tracing a sandbox") {
        return;
    }
    let lab = Lab::with_computer();
    let start = || calls(&lab, &format!("!{WAITS}"), "run c -- true");
    let ask =
        || calls(&lab, "read,pread64", "why c 4") + calls(&lab, "read,pread64", "prove c 4 -o -");
    let grow = |count| {
        let script =
            format!("seq {count} | xargs touch; seq {count} | sed c/world/project/f | xargs touch");
        lab.run("c --write .", &script).ok();
        // A traced keeper is waited for, and with it the index.
        lab.arc("why c 4").ok();
        start();
        (start(), ask())
    };
    let (small, large) = (grow(300), grow(3000));
    assert!(small.0 < 2250, "{small:?}");
    assert!(
        large.0 < small.0 + small.0 / 20 && large.1 <= small.1 + 4,
        "{small:?}, then {large:?}"
    );
}
