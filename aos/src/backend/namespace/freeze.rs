//! Holds every program in a sandbox still, with signals, since a plain user may have no cgroup.
//!
//! A parent stops before its children and goes on after them, so no shell sees a job stop.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::backend::Refusal;

/// How long one program may take to stop.
const PATIENCE: Duration = Duration::from_secs(10);

/// The programs that were stopped, parents first. They go on when this is dropped.
pub(super) struct Frozen(Vec<Pid>);

/// Stops all that descends from `init`, which is everything else in its PID namespace.
pub(super) fn freeze(init: Pid) -> Result<Frozen, Refusal> {
    let mut frozen = Frozen(Vec::new());
    // Until a pass finds nothing running: an orphan moves to init, where a pass may have been.
    loop {
        let (before, mut unvisited) = (frozen.0.len(), children(init));
        while let Some(pid) = unvisited.pop() {
            if !is_still(pid) {
                frozen.0.push(pid);
                stop(pid)?;
            }
            unvisited.extend(children(pid));
        }
        if frozen.0.len() == before {
            return Ok(frozen);
        }
        if frozen.0.len() > 1 << 20 {
            return Err(restless());
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        for pid in self.0.iter().rev() {
            let _ = kill_process(*pid, Signal::CONT);
        }
    }
}

fn stop(pid: Pid) -> Result<(), Refusal> {
    let deadline = Instant::now() + PATIENCE;
    while kill_process(pid, Signal::STOP).is_ok() && !is_still(pid) {
        if Instant::now() > deadline {
            return Err(restless());
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// Whether each thread is stopped or dead.
fn is_still(pid: Pid) -> bool {
    of_threads(pid, "stat").all(|stat| {
        stat.rsplit(") ").next().is_some_and(|rest| rest.starts_with(['T', 't', 'Z', 'X']))
    })
}

fn children(pid: Pid) -> Vec<Pid> {
    let lists: Vec<String> = of_threads(pid, "children").collect();
    lists
        .iter()
        .flat_map(|list| list.split_whitespace())
        .filter_map(|child| Pid::from_raw(child.parse().ok()?))
        .collect()
}

fn of_threads(pid: Pid, file: &'static str) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero()))
        .into_iter()
        .flatten()
        .flatten();
    threads.filter_map(move |thread| {
        Some(String::from_utf8_lossy(&fs::read(thread.path().join(file)).ok()?).into())
    })
}

/// Fails where the kernel does not list children, as a freeze would then hold nothing.
pub(super) fn check() -> Result<(), Refusal> {
    fs::metadata("/proc/thread-self/children").map(drop).map_err(|_| Refusal {
        cause: "this kernel lacks CONFIG_PROC_CHILDREN, so a running sandbox cannot be held still"
            .into(),
        fix: "stop the computer first".into(),
    })
}

fn restless() -> Refusal {
    Refusal {
        cause: "a program in the sandbox would not hold still".into(),
        fix: "stop the computer first".into(),
    }
}
