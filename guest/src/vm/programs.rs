//! The cgroup that holds init and all that it starts, and no part of the relay.

use std::fs;
use std::io;

use super::Context;
use super::hardware::{mount_new, wait_for};
use super::root::CONNECTIONS;

pub(super) fn create(limits: &[(String, String)]) -> io::Result<()> {
    mount_new("cgroup2", "/cgroup")?;
    let controllers = limits.iter().filter_map(|(file, _)| file.split('.').next());
    let enabled: String = controllers.map(|controller| format!("+{controller} ")).collect();
    fs::write("/cgroup/cgroup.subtree_control", enabled).cannot("enable cgroup controllers")?;
    fs::create_dir("/cgroup/sandbox")?;
    limits.iter().try_for_each(|(file, value)| set(file, value))
}

/// Moves the caller in.
pub(super) fn join() -> io::Result<()> {
    set("cgroup.procs", "0")
}

pub(super) fn kills() -> u64 {
    counter("memory.events", "oom_kill").unwrap_or(0)
}

pub(super) fn freeze() -> io::Result<()> {
    set("cgroup.freeze", "1")?;
    let frozen = wait_for(|| counter("cgroup.events", "frozen").filter(|frozen| *frozen == 1));
    frozen.cannot("hold every program still").and_then(|_| write_back())
}

pub(super) fn thaw() -> io::Result<()> {
    set("cgroup.freeze", "0")
}

/// Returns once the host has every page that was changed through a mapping.
pub(super) fn write_back() -> io::Result<()> {
    rustix::fs::sync();
    // FUSE counts a page as written when it has been queued.
    let is_idle =
        |entry: fs::DirEntry| fs::read(entry.path().join("waiting")).is_ok_and(|n| n == b"0\n");
    let all_idle = || fs::read_dir(CONNECTIONS).ok()?.flatten().all(is_idle).then_some(());
    wait_for(all_idle).cannot("write changed pages back")
}

/// Has the kernel forget every name and page that nothing uses.
pub(super) fn drop_caches() -> io::Result<()> {
    // The first pass spares what was used lately.
    (0..2).try_for_each(|_| fs::write("/proc/sys/vm/drop_caches", "3")).cannot("drop caches")
}

fn set(file: &str, value: &str) -> io::Result<()> {
    fs::write(format!("/cgroup/sandbox/{file}"), value).cannot(&format!("set {file}"))
}

fn counter(file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/cgroup/sandbox/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}
