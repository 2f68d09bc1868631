//! What lasts when a sandbox ends, or sleeps and wakes.

use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use super::lab::Lab;
use super::upstream::Upstream;
use super::{Row, Tried, ensure, same};

pub(super) const ROWS: &[Row] = &[
    Row { name: "lifecycle/terminated", needs: &[], test: terminated },
    Row { name: "lifecycle/stop", needs: &[], test: stop },
    Row { name: "lifecycle/pause", needs: &[], test: pause },
    Row { name: "lifecycle/sleep", needs: &[], test: rounds },
    Row { name: "lifecycle/server", needs: &[], test: server },
    Row { name: "lifecycle/clock", needs: &["curl"], test: clock },
];

/// The deepest sleep in which the backend keeps memory.
const SLEEP: &str = "arc hibernate c 2>/dev/null || arc pause c";

fn terminated(lab: &Lab) -> Tried {
    let mut job = lab.start("echo up; sleep 999; true")?;
    job.expect("up")?;
    let processes = lab.processes()?;
    job.signal(Signal::TERM)?;
    same(&job.finish()?.status.to_string(), "143")?;
    lab.until_keeper_has_gone()?;
    lab.until("the sandbox's processes to end", || Ok(!processes.iter().any(|it| it.exists())))?;
    same(&lab.host(r#"grep -c "${ARC_HOME%/*}" /proc/mounts || true"#)?, "0")?;
    same(&lab.inside("echo next >f; cat f")?, "next")
}

fn stop(lab: &Lab) -> Tried {
    lab.inside("echo kept >~/stopped; echo lost >/tmp/stopped")?;
    same(&lab.inside("cat ~/stopped; test ! -e /tmp/stopped")?, "kept")
}

fn pause(lab: &Lab) -> Tried {
    let script = "arc run c --detach -- sh -c 'while :; do echo >>ticks; sleep 0.02; done'";
    lab.host(script)?;
    let ticks = || lab.path("ticks").metadata().map_or(0, |stat| stat.len());
    lab.until("the first tick", || Ok(ticks() > 0))?;
    lab.host("arc pause c; sleep 0.2")?;
    let before = ticks();
    lab.wait(Duration::from_millis(500));
    ensure(ticks() == before, "a program ran while its computer was paused")?;
    lab.host("arc start c")?;
    lab.until("the next tick", || Ok(ticks() > before))
}

fn rounds(lab: &Lab) -> Tried {
    lab.host("arc start c")?;
    for round in 1..=3 {
        lab.inside(&format!("for at in . ~ /tmp; do echo {round} >$at/round{round}; done"))?;
        lab.host(&format!("{SLEEP}; arc start c"))?;
    }
    same(&lab.inside(r"cat round? ~/round? /tmp/round? | tr -d '\n'")?, "123123123")
}

fn server(lab: &Lab) -> Tried {
    let run = lab.host(
        "arc run c --detach -- sh -c 'until [ -e woken ]; do sleep 0.1; done; echo awake; sleep 999'",
    )?;
    let listed = lab.host(&format!("{SLEEP}; arc start c; touch woken; arc ps c"))?;
    ensure(listed.contains(&run), format_args!("{run} is not in {listed}"))?;
    let mut attached = lab.spawn(lab.command("arc").args(["attach", "c", &run]))?;
    attached.expect("awake")?;
    lab.host(&format!("arc kill c {run}"))?;
    same(&attached.finish()?.status.to_string(), "137")
}

fn clock(lab: &Lab) -> Tried {
    Upstream::plain(lab, "later", "")?;
    lab.host(&format!("arc start c; {SLEEP}"))?;
    lab.wait(Duration::from_secs(3));
    lab.host("arc start c")?;
    let now = || SystemTime::UNIX_EPOCH.elapsed().map(|since| since.as_secs());
    let (before, told, after) = (now()?, lab.inside("date +%s")?.parse::<u64>()?, now()?);
    let is_right = (before - 1..=after + 1).contains(&told);
    ensure(is_right, format_args!("the clock says {told} between {before} and {after}"))?;
    same(&lab.inside("curl -sS https://later.test")?, "ok")
}
