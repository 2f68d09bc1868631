//! A machine's console, which is silent unless the machine is failing.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::quote;

const MAX_KEPT: u64 = 16 << 10;
/// Far more than a kernel prints when it panics.
const MAX_PRINTED: u64 = 1 << 20;
const LAST_BREATH: Duration = Duration::from_secs(1);
const PANIC: &str = "Kernel panic";

pub(super) struct Console(Receiver<Vec<u8>>);

impl Console {
    pub(super) fn watch(
        socket: UnixStream,
        on_flood: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().name("console".into()).spawn(move || {
            let mut kept = Vec::new();
            let _ = (&socket).take(MAX_KEPT).read_to_end(&mut kept);
            let _ = sender.send(kept);
            let rest = io::copy(&mut (&socket).take(MAX_PRINTED), &mut io::sink());
            if rest.is_ok_and(|length| length == MAX_PRINTED) {
                on_flood();
            }
        })?;
        Ok(Self(receiver))
    }

    /// What a machine that has ended said of the cause. It can be had once.
    pub(super) fn last_words(&self) -> Option<String> {
        let printed = self.0.recv_timeout(LAST_BREATH).ok()?;
        let printed = String::from_utf8_lossy(&printed);
        let lines: Vec<_> = printed.lines().map(str::trim).filter(|l| !l.is_empty()).collect();
        let end = lines.iter().position(|line| line.contains(PANIC));
        // When the first process gives up, the panic that follows tells nothing.
        let said = match end {
            Some(end @ 1..) if lines[end].contains("kill init") => lines[end - 1],
            Some(end) => lines[end],
            None => lines.last()?,
        };
        Some(quote(said))
    }
}
