//! Past each limit of `docs/limits.md` there is a refusal, which takes little time and memory.

mod bundles;
mod files;
mod guests;
mod orders;
mod requests;

use crate::lab::{Done, Lab};

/// Each process, the keeper too, gets 256 MiB of data and 10 seconds of a processor. `text N` prints
/// that many letters, and `many N FORMAT` a line for each number up to N.
const CAPPED: &str = r#"
    ulimit -S -c 0 -d 262144 -t 10
    text() { head -c "$1" /dev/zero | tr '\0' a; }
    many() { printf -- "$2\n" $(seq "$1"); }
    "#;

/// A script, its status, and what it says on standard error.
type Row<'a> = (&'a str, i32, &'a str);

fn capped(lab: &Lab, script: &str) -> Done {
    lab.host(&format!("{CAPPED}{script}"))
}

/// Runs every row, and then names all that ended otherwise.
#[track_caller]
fn check(rows: &[Row], run: impl Fn(&str) -> Done) {
    let miss = |&(script, status, said): &Row| {
        let Done { status: got, err, .. } = run(script);
        (got != status || !err.contains(said))
            .then(|| format!("{script}\n  wanted {status} and {said:?}, got {got}: {err:.400}\n"))
    };
    let misses: String = rows.iter().filter_map(miss).collect();
    assert!(misses.is_empty(), "{misses}");
}
