//! How far a long command has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use arc_owner::images::{News, Progress};
use arc_owner::words;

use crate::output;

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

/// Says that the image `name` is being added, and then counts its bytes.
pub(crate) fn image<N: ToString + ?Sized>(name: &N) -> impl FnMut(News) + use<N> {
    let (mut name, mut count) = (Some(name.to_string()), bytes("fetched"));
    move |news| match news {
        News::Notice(notice) => output::warn(&notice),
        News::Progress(Progress::Waiting) => output::say("waiting for another image"),
        News::Progress(Progress::Layers { done, total }) => match name.take() {
            Some(name) => output::say(format_args!("adding {name}, {}", words::show_size(total))),
            None => count(done, total),
        },
    }
}
