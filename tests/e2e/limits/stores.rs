//! What arc keeps for later: old bytes, staged changes and backups.

use super::{capped, check};
use crate::lab::Lab;

#[test]
fn a_huge_file_is_neither_kept_for_undo_nor_compared_line_by_line() {
    let lab = Lab::with_computer();
    let rows = [
        (r"truncate -s 9G hole; arc run c --write . -- rm hole", 0, "cannot be undone in full"),
        (r"arc undo c", 1, "its old bytes were not kept"),
        (r"arc run c --review . -- sh -c 'yes | head -c 17M >lines'; arc diff c >&2", 0, "\n# "),
    ];
    check(&rows, |script| capped(&lab, &format!("ulimit -S -d 524288; {script}")));
}

#[test]
fn a_huge_object_in_a_backup_is_not_read_into_memory() {
    let lab = Lab::with_computer();
    lab.host("arc run c -- touch f; arc backup c --to shelf; arc rm c --yes").ok();
    let objects = lab.host("cd shelf; find . -type f").ok();
    assert!(objects.lines().count() >= 2, "{objects}");
    let grown = |name| {
        format!(
            "rm -rf bad; cp -r shelf bad; truncate -s 9G bad/{name}; arc import bad --take-over"
        )
    };
    let scripts: Vec<_> = objects.lines().map(grown).collect();
    let rows: Vec<_> = scripts.iter().map(|script| (script.as_str(), 3, "")).collect();
    check(&rows, |script| capped(&lab, script));
    capped(&lab, "arc import shelf --take-over").ok();
}
