//! Limits, by cgroups of either version. A sandbox with no limits gets no cgroup.

mod place;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use self::place::{Machine, Version};
use crate::backend::{Limits, Refusal};

/// How to come by cgroups that arc may use.
pub(super) const DELEGATE: &str = "run arc where cgroups are delegated to you, as in \
    `systemd-run --user --scope arc …` (cgroup v1 needs root), or remove the limit";

const PREFIX: &str = "arc-sandbox-";
/// The span over which CPU time is shared out, in microseconds.
const PERIOD: u32 = 100_000;
/// The most that `pids.max` takes.
const MAX_PIDS: u32 = 1 << 22;

/// A sandbox's cgroups, one in each hierarchy that has a limit. Dropping them removes them.
#[derive(Default)]
pub(super) struct Cgroups(Vec<(PathBuf, Version)>);

/// A file of a cgroup, and what to write to it.
type Setting = (&'static str, String);

#[derive(Debug, Clone, Copy)]
enum Limit {
    Memory(u64),
    Cpus(f64),
    Pids(u32),
}

impl Cgroups {
    pub(super) fn create(limits: &Limits) -> Result<Self, Refusal> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let (limits, mut cgroups) = (checked(limits)?, Self::default());
        if limits.is_empty() {
            return Ok(cgroups);
        }
        let machine = Machine::read().map_err(|e| refusal(format!("cannot find cgroups: {e}")))?;
        let name =
            format!("{PREFIX}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let controllers: Vec<_> = limits.iter().map(|limit| limit.controller()).collect();
        for limit in limits {
            let (parent, version) =
                machine.parent(limit.controller(), &controllers).map_err(refusal)?;
            let group = parent.join(&name);
            if !cgroups.0.iter().any(|(made, _)| *made == group) {
                sweep(&parent);
                // An earlier keeper with this process ID may have left one.
                let _ = fs::remove_dir(&group);
                fs::create_dir(&group).map_err(|error| failed("make", &group, &error))?;
                cgroups.0.push((group.clone(), version));
            }
            apply(&group, &limit.settings(version), machine.has_swap)?;
        }
        Ok(cgroups)
    }

    /// The files to which a process's ID is written to move it in.
    pub(super) fn entrances(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(|(group, _)| group.join("cgroup.procs"))
    }

    pub(super) fn admit(&self, process: Pid) -> Result<(), Refusal> {
        let pid = process.as_raw_pid().to_string();
        self.entrances().try_for_each(|to| write(&to, &pid).map_err(|e| failed("write", &to, &e)))
    }

    pub(super) fn memory_kills(&self) -> u64 {
        let kills = |(group, version): &(PathBuf, Version)| {
            let file = if *version == Version::V1 { "memory.oom_control" } else { "memory.events" };
            let text = fs::read_to_string(group.join(file)).ok()?;
            text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
        };
        self.0.iter().find_map(kills).unwrap_or(0)
    }

    pub(super) fn describe(&self) -> String {
        let v1 = self.0.iter().any(|(_, version)| *version == Version::V1);
        if v1 { "cgroup v1" } else { "cgroup v2" }.into()
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for (group, _) in &self.0 {
            // One that is still busy is left to a later sweep.
            let _ = fs::remove_dir(group);
        }
    }
}

impl Limit {
    fn controller(self) -> &'static str {
        match self {
            Self::Memory(_) => "memory",
            Self::Cpus(_) => "cpu",
            Self::Pids(_) => "pids",
        }
    }

    fn settings(self, version: Version) -> Vec<Setting> {
        let quota = |cpus: f64| format!("{:.0}", cpus * f64::from(PERIOD));
        match (self, version) {
            (Self::Memory(bytes), Version::V1) => vec![
                ("memory.limit_in_bytes", bytes.to_string()),
                ("memory.memsw.limit_in_bytes", bytes.to_string()),
                // A parent's choice to freeze, not kill, would be inherited.
                ("memory.oom_control", "0".into()),
            ],
            (Self::Memory(bytes), Version::V2) => {
                vec![("memory.max", bytes.to_string()), ("memory.swap.max", "0".into())]
            }
            (Self::Cpus(cpus), Version::V1) => {
                vec![("cpu.cfs_period_us", PERIOD.to_string()), ("cpu.cfs_quota_us", quota(cpus))]
            }
            (Self::Cpus(cpus), Version::V2) => {
                vec![("cpu.max", format!("{} {PERIOD}", quota(cpus)))]
            }
            (Self::Pids(count), _) => vec![("pids.max", count.min(MAX_PIDS).to_string())],
        }
    }
}

fn checked(limits: &Limits) -> Result<Vec<Limit>, Refusal> {
    let Limits { memory, cpus, pids } = *limits;
    let all = [memory.map(Limit::Memory), cpus.map(Limit::Cpus), pids.map(Limit::Pids)];
    limits.check().map(|()| all.into_iter().flatten().collect())
}

fn apply(group: &Path, settings: &[Setting], has_swap: bool) -> Result<(), Refusal> {
    for (name, value) in settings {
        let about_swap = name.starts_with("memory.swap.") || name.starts_with("memory.memsw.");
        let file = group.join(name);
        match write(&file, value) {
            Err(error) if about_swap && error.kind() == io::ErrorKind::NotFound => {
                if has_swap {
                    return Err(Refusal {
                        cause: "this kernel does not count swap towards a memory limit".into(),
                        fix: "boot with `swapaccount=1`, or remove the limit".into(),
                    });
                }
            }
            result => result.map_err(|e| failed(&format!("write {value} to"), &file, &e))?,
        }
    }
    Ok(())
}

/// Removes what killed keepers left. The kernel refuses to remove a cgroup that is in use.
fn sweep(parent: &Path) {
    let keeper = |name: &str| {
        let pid: u32 = name.strip_prefix(PREFIX)?.split_once('-')?.0.parse().ok()?;
        Pid::from_raw(pid.try_into().ok()?)
    };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let keeper = entry.file_name().to_str().and_then(keeper);
        if keeper.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// Never creates: a file that is missing means a limit that would not hold.
fn write(file: &Path, text: &str) -> io::Result<()> {
    File::options().write(true).open(file)?.write_all(text.as_bytes())
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Refusal {
    refusal(format!("cannot {action} {}: {error}", path.display()))
}

fn refusal(cause: String) -> Refusal {
    Refusal { cause: format!("a limit cannot be enforced: {cause}"), fix: DELEGATE.into() }
}
