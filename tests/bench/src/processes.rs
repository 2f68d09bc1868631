//! What `/proc` says of a lab's processes.

use std::fs;
use std::time::{Duration, Instant};

use crate::Lab;

/// The keepers of the lab's home, whoever started them.
pub(crate) fn keepers(lab: &Lab) -> Vec<u32> {
    let start = format!("arc\0--keeper\0{}\0", lab.folder.path().join("arc").display());
    let pids = fs::read_dir("/proc").unwrap().flatten();
    let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_keeper = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.starts_with(start.as_bytes()))
    };
    pids.filter(is_keeper).collect()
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
