//! Start-up beside bubblewrap, which makes the same namespaces and records nothing.
//!
//! The commands take turns, so that whatever else the machine does falls on all of them alike.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::Lab;

const ROUNDS: usize = 300;
const WARM_UP: usize = 10;
/// Lets the kernel finish tearing one sandbox down before the next is timed.
const PAUSE: Duration = Duration::from_millis(20);
pub(crate) const BUBBLEWRAP: &str = "--unshare-all --die-with-parent --new-session --ro-bind /usr /usr --symlink usr/bin /bin \
    --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp true";

pub(crate) fn run(lab: &Lab) {
    let arc = lab.arc.as_path();
    // As a user has, and as a cold start must read.
    std::fs::write(
        lab.folder.path().join(".gitconfig"),
        "[user]\nname = A\nemail = a@example.com\n",
    )
    .unwrap();
    for arguments in ["create cold", "create warm", "start warm"] {
        lab.run(arc, arguments);
    }
    let cases = [
        ("bubblewrap", (Path::new("bwrap"), BUBBLEWRAP), None),
        ("arc run, cold", (arc, "run cold -- true"), Some(3.0)),
        ("arc run --write ., cold", (arc, "run cold --write . -- true"), None),
        ("arc run, started", (arc, "run warm -- true"), Some(1.0)),
    ];
    compare(cases, |(program, arguments)| lab.run(program, arguments));
    lab.run(arc, "stop warm");
}

/// Times each case, which has a name and may have a target, and prints its ratio to the first.
pub(crate) fn compare<T, const N: usize>(cases: [(&str, T, Option<f64>); N], run: impl FnMut(&T)) {
    compare_after(cases, || (), run);
}

/// The same, with `prepare` before each, which is not timed.
pub(crate) fn compare_after<T, const N: usize>(
    cases: [(&str, T, Option<f64>); N],
    prepare: impl Fn(),
    mut run: impl FnMut(&T),
) {
    let mut samples = [(); N].map(|()| Vec::new());
    for round in 0..WARM_UP + ROUNDS {
        for ((_, case, _), samples) in cases.iter().zip(&mut samples) {
            prepare();
            std::thread::sleep(PAUSE);
            let start = Instant::now();
            run(case);
            samples.extend((round >= WARM_UP).then(|| start.elapsed().as_secs_f64() * 1000.0));
        }
    }
    samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
    println!(
        "{:<25}{:>10}{:>18}{:>8}  target",
        format!("{ROUNDS} rounds"),
        "median",
        "10th to 90th",
        "ratio"
    );
    for ((name, _, target), own) in cases.iter().zip(&samples) {
        let [low, median, high] = [1, 5, 9].map(|tenth| own[ROUNDS * tenth / 10]);
        let ratio = median / samples[0][ROUNDS / 2];
        let verdict = target.map_or(String::new(), |target| {
            format!("{target:.1}, {}", if ratio <= target { "met" } else { "MISSED" })
        });
        println!(
            "{name:<25}{median:>7.2} ms{:>18}{ratio:>8.2}  {verdict}",
            format!("{low:.2} to {high:.2}")
        );
    }
}
