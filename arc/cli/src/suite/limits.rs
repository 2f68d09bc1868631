//! Ceilings hold, and passing one is reported as that.

use std::fs;
use std::time::{Duration, Instant};

use super::lab::Lab;
use super::{Miss, Row, Tried, ensure, same};

pub(super) const ROWS: &[Row] = &[
    Row { name: "limits/memory", needs: &[], test: |lab| under(lab, "--memory", "256MiB", memory) },
    Row { name: "limits/processes", needs: &[], test: |lab| under(lab, "--pids", "24", processes) },
    Row { name: "limits/cpu", needs: &[], test: |lab| under(lab, "--cpus", "0.5", cpu) },
];

fn under(lab: &Lab, flag: &str, value: &str, test: fn(&Lab) -> Tried) -> Tried {
    lab.host(&format!("arc set c {flag} {value}"))?;
    let tried = match lab.host("arc start c") {
        // The machine's lack, which the backend was right to refuse.
        Err(Miss::Failed(why)) if why.contains("cannot be enforced") => Err(Miss::NotTested(why)),
        started => started.and_then(|_| test(lab)),
    };
    let lifted = lab.host(&format!("arc stop c --grace 100ms; arc set c {flag} none"));
    tried.and(lifted.map(drop))
}

/// `tail` holds a whole line in memory.
fn memory(lab: &Lab) -> Tried {
    same(&lab.inside("head -c 10000000 /dev/zero | tail -n 1 | wc -c")?, "10000000")?;
    let done = lab.run("head -c 600000000 /dev/zero | tail -n 1 >/dev/null")?;
    let is_told = done.err.contains("memory limit") || done.err.contains("ran out of memory");
    ensure(done.status != 0 && is_told, format_args!("status {}: {}", done.status, done.err))?;
    same(&lab.inside("echo again")?, "again")
}

fn processes(lab: &Lab) -> Tried {
    let done = lab.run("for n in $(seq 40); do sleep 999 & echo $n; done")?;
    let started = done.out.lines().count();
    ensure((8..24).contains(&started), format_args!("{started} processes started: {}", done.err))
}

/// Measured on the host, as a virtual machine does not know what it is kept from.
fn cpu(lab: &Lab) -> Tried {
    /// `/proc` counts in these, whatever the kernel's own clock does.
    const TICK: Duration = Duration::from_millis(10);
    let mut busy = lab.start("spin() { while :; do :; done; }; spin & spin & echo busy; wait")?;
    busy.expect("busy")?;
    let processes = lab.processes()?;
    let used = || {
        let stats = processes.iter().filter_map(|it| fs::read_to_string(it.join("stat")).ok());
        let ticks = |stat: String| -> u32 {
            let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
            fields.skip(11).take(2).filter_map(|ticks| ticks.parse::<u32>().ok()).sum()
        };
        TICK * stats.map(ticks).sum()
    };
    let (began, before) = (Instant::now(), used());
    lab.wait(Duration::from_secs(2));
    let cores = used().saturating_sub(before).as_secs_f64() / began.elapsed().as_secs_f64();
    ensure(cores > 0.0 && cores < 0.65, format_args!("it used {cores:.2} cores"))
}
