//! What `/proc` says of a lab's processes.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::Lab;

/// The keepers of the lab's home, whoever started them.
pub(crate) fn keepers(lab: &Lab) -> Vec<u32> {
    keepers_in(&lab.folder.path().join("arc"))
}

pub(crate) fn keepers_in(home: &Path) -> Vec<u32> {
    let start = ["arc", "--keeper", home.to_str().unwrap()].map(String::from);
    let is_keeper = |pid: u32| arguments(pid).starts_with(&start);
    // A keeper's child has its arguments until it executes its own program.
    all().filter(|pid| is_keeper(*pid) && parent(*pid).is_some_and(|it| !is_keeper(it))).collect()
}

fn parent(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

pub(crate) fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(crate) fn arguments(pid: u32) -> Vec<String> {
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect()
}

/// A process and all that descend from it.
pub(crate) fn family(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
    let children = lists.split_whitespace().flat_map(|child| family(child.parse().unwrap()));
    children.chain([pid]).collect()
}

pub(crate) fn mebibytes(text: &str, field: &str) -> f64 {
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

pub(crate) fn until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The figure `field` of a process's status, in MiB.
pub(crate) fn memory(pid: u32, field: &str) -> f64 {
    mebibytes(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), field)
}

pub(crate) fn until_no_keeper(lab: &Lab) {
    until("no keeper is left", || keepers(lab).is_empty());
}
