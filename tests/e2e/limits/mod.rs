//! Past each limit of `docs/limits.md` there is a refusal, which takes little time and memory.

mod bundles;
mod files;
mod gateway;
mod guests;
mod images;
mod orders;
mod requests;
mod sources;
mod stores;

use std::io::Write;
use std::net::TcpStream;

use crate::lab::{Done, Lab};

/// Each process, the keeper too, gets 256 MiB of data and 10 seconds of a processor. `text N` prints
/// that many letters, `many N FORMAT` a line for each number up to N, and `crumbs` 15 MiB of JSON
/// that is all small values.
const CAPPED: &str = r#"
    ulimit -S -c 0 -d 262144 -t 10
    text() { head -c "$1" /dev/zero | tr '\0' a; }
    many() { printf -- "$2\n" $(seq "$1"); }
    crumbs() { echo '{"params":['; yes 0, | head -c 15M; echo '0]}'; }
    "#;

/// A script, its status, and what it says on standard error.
type Row<'a> = (&'a str, i32, &'a str);

fn capped(lab: &Lab, script: &str) -> Done {
    lab.host(&format!("{CAPPED}{script}"))
}

/// Starts `c` under the cap, and runs every row in it. Its keeper must live through them all, on
/// that many `seconds` of a processor.
#[track_caller]
fn check_inside(lab: &Lab, seconds: u32, rows: &[Row]) {
    // The keeper's threads have stacks and buffers that count as data, though they are hardly touched.
    capped(lab, &format!("ulimit -S -d 524288 -t {seconds}; arc start c")).ok();
    let keeper = lab.show()["keeper_pid"].clone();
    check(rows, |script| lab.run("c --timeout 2m", &format!("{CAPPED}{script}")));
    assert!(keeper.is_u64() && lab.show()["keeper_pid"] == keeper);
    lab.verify();
}

/// Answers with `start`, and then with `rest` for as long as anyone reads.
fn endless(out: &mut TcpStream, start: &str, rest: &str) {
    let rest = rest.repeat((64 << 10) / rest.len());
    let mut written = write!(out, "HTTP/1.1 200 X\r\n{start}");
    while written.is_ok() {
        written = out.write_all(rest.as_bytes());
    }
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
