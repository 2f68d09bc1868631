//! Has commands take turns, so that whatever else the machine does falls on all of them alike.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::Lab;
use crate::report::Row;

/// Lets the kernel finish tearing one sandbox down before the next is timed.
const PAUSE: Duration = Duration::from_millis(20);

/// A shell that is already running, so that what it is told pays nothing for a sandbox's start.
pub(crate) struct Shell(Child);

impl Lab<'_> {
    /// Times each way, which has a name and may have a target, and reports its ratio to the first.
    /// `prepare` comes before each, and is not timed.
    pub(crate) fn compare<T, const N: usize>(
        &self,
        (work, rounds): (&str, usize),
        ways: [(&str, T, Option<f64>); N],
        prepare: impl Fn(),
        mut run: impl FnMut(&T),
    ) {
        let (mut samples, warm_up) = ([(); N].map(|()| Vec::new()), rounds / 30);
        for round in 0..warm_up + rounds {
            for ((_, way, _), samples) in ways.iter().zip(&mut samples) {
                prepare();
                std::thread::sleep(PAUSE);
                let (taken, ()) = timed(|| run(way));
                samples.extend((round >= warm_up).then_some(taken));
            }
        }
        let first = self.report.add(Row::new(work, ways[0].0, "ms", &samples[0]));
        for ((name, _, target), own) in ways.iter().zip(&samples).skip(1) {
            self.report.add(Row::new(work, name, "ms", own).beside(&first).at_most(*target));
        }
    }
}

impl Shell {
    pub(crate) fn start(mut command: Command) -> Self {
        let mut shell = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        shell.obey("set -o pipefail");
        shell
    }

    /// Runs a line, which must succeed.
    pub(crate) fn obey(&mut self, line: &str) {
        let order = format!("{{ {line}; }} </dev/null >/dev/null; echo $?\n");
        self.0.stdin.as_mut().unwrap().write_all(order.as_bytes()).unwrap();
        let mut status = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut status).unwrap();
        assert_eq!(status, "0\n", "{line}");
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}

/// The milliseconds that it takes, and its result.
pub(crate) fn timed<T>(action: impl FnOnce() -> T) -> (f64, T) {
    let (start, result) = (Instant::now(), action());
    (start.elapsed().as_secs_f64() * 1000.0, result)
}
