//! QEMU's machine protocol, as far as saving and restoring need it. QEMU is not trusted.

use std::io::{self, BufRead, BufReader, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::{Value, json};

use crate::backend::vm::quote;

/// How long QEMU may be silent, and how long it may take over a machine's memory.
const PATIENCE: Duration = Duration::from_secs(30);
const TRANSFER: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(1);
/// The most bytes that may come before an answer has.
const MAX_ANSWER: u64 = 64 << 10;
const PIECE: usize = 256 << 10;
/// A migration that has yet to end. Each passes through `device` from version 10, and one that goes
/// wrong through `failing` from 11.
const UNDER_WAY: [&str; 5] = ["setup", "active", "device", "cancelling", "failing"];

pub(in crate::backend::vm) struct Monitor {
    socket: BufReader<UnixStream>,
    is_greeted: bool,
}

type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

impl Monitor {
    pub(super) fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket: BufReader::new(socket), is_greeted: false })
    }

    /// Stops the machine, and gives its state to `sink`. After a failure it runs on.
    pub(in crate::backend::vm) fn save(&mut self, sink: Sink<'_>) -> io::Result<()> {
        self.call("stop", json!({}), &[])?;
        self.migrate(sink).or_else(|error| {
            self.call("migrate_cancel", json!({}), &[])?;
            self.await_status("query-migrate", &UNDER_WAY)?;
            self.call("cont", json!({}), &[]).and(Err(error))
        })
    }

    /// Waits until the state that QEMU was started with is loaded, and lets the machine run.
    pub(in crate::backend::vm) fn restore(&mut self) -> io::Result<()> {
        // QEMU may answer nothing while it loads.
        self.socket.get_ref().set_read_timeout(Some(TRANSFER))?;
        self.await_status("query-status", &["inmigrate"])?;
        self.socket.get_ref().set_read_timeout(Some(PATIENCE))?;
        self.call("cont", json!({}), &[]).map(drop)
    }

    fn migrate(&mut self, sink: Sink<'_>) -> io::Result<()> {
        let (mut near, far) = UnixStream::pair()?;
        near.set_read_timeout(Some(PATIENCE))?;
        self.call("getfd", json!({"fdname": "memory"}), &[far.as_fd()])?;
        drop(far);
        self.call("migrate-set-parameters", json!({"max-bandwidth": 1u64 << 40}), &[])?;
        self.call("migrate", json!({"uri": "fd:memory"}), &[])?;
        let (deadline, mut buffer) = (Instant::now() + TRANSFER, vec![0; PIECE]);
        loop {
            match near.read(&mut buffer) {
                Ok(0) => break,
                _ if Instant::now() > deadline => return Err(io::ErrorKind::TimedOut.into()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                length => sink(&buffer[..length?])?,
            }
        }
        match self.await_status("query-migrate", &UNDER_WAY)? {
            answer if answer["status"] == "completed" => Ok(()),
            answer => Err(complaint(&answer["error-desc"])),
        }
    }

    /// Asks until the status is none of `passing`.
    fn await_status(&mut self, query: &str, passing: &[&str]) -> io::Result<Value> {
        let deadline = Instant::now() + TRANSFER;
        while Instant::now() < deadline {
            let answer = self.call(query, json!({}), &[])?;
            if !passing.iter().any(|status| answer["status"] == *status) {
                return Ok(answer);
            }
            std::thread::sleep(POLL);
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    fn call(
        &mut self,
        name: &str,
        arguments: Value,
        passed: &[BorrowedFd<'_>],
    ) -> io::Result<Value> {
        if !std::mem::replace(&mut self.is_greeted, true) {
            self.call("qmp_capabilities", json!({}), &[])?;
        }
        let line = format!("{}\n", json!({"execute": name, "arguments": arguments}));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !passed.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(passed));
        }
        // A line is too short to be sent in parts.
        let bytes = [IoSlice::new(line.as_bytes())];
        sendmsg(self.socket.get_ref(), &bytes, &mut control, SendFlags::NOSIGNAL)?;
        // The greeting and events are passed over.
        for line in (&mut self.socket).take(MAX_ANSWER).lines() {
            let message: Value = serde_json::from_str(&line?)?;
            match (message.get("return"), message.get("error")) {
                (Some(answer), _) => return Ok(answer.clone()),
                (_, Some(error)) => return Err(complaint(&error["desc"])),
                _ => {}
            }
        }
        Err(io::Error::other("QEMU gave no answer"))
    }
}

fn complaint(text: &Value) -> io::Error {
    io::Error::other(format!("QEMU says: {}", quote(text.as_str().unwrap_or("it failed"))))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_machine_that_was_not_saved_runs_on_only_once_the_migration_has_ended() {
        let (near, far) = UnixStream::pair().unwrap();
        let qemu = std::thread::spawn(move || {
            let mut statuses = vec!["failed", "failed", "failing", "device"];
            for line in BufReader::new(&far).lines() {
                let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
                let status = (request["execute"] == "query-migrate").then(|| statuses.pop());
                let answer = json!({"return": {"status": status, "error-desc": "no room"}});
                writeln!(&far, "{answer}").unwrap();
                if request["execute"] == "cont" {
                    break;
                }
            }
            statuses
        });
        let error = Monitor::new(near).unwrap().save(&mut |_| Ok(())).unwrap_err();
        assert_eq!(error.to_string(), "QEMU says: no room");
        assert_eq!(qemu.join().unwrap(), [""; 0]);
    }
}
