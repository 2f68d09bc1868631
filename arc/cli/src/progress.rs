//! How far a long command has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use arc_owner::words;

/// Counts bytes on one line of a terminal, and leaves the line empty at the end.
pub(crate) fn bytes(verb: &'static str) -> impl FnMut(u64, u64) {
    struct Line(Option<Instant>);
    impl Drop for Line {
        fn drop(&mut self) {
            let _ = self.0.map(|_| write!(io::stderr(), "\r\x1b[K"));
        }
    }
    let mut line = Line(io::stderr().is_terminal().then(Instant::now));
    move |bytes, all| {
        let line = &mut line;
        if line.0.is_some_and(|shown| shown.elapsed() > Duration::from_millis(200)) {
            line.0 = Some(Instant::now());
            let _ = write!(
                io::stderr(),
                "\r\x1b[K{} of {} {verb}",
                words::show_size(bytes),
                words::show_size(all)
            );
        }
    }
}
