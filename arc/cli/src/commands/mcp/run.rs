//! The `run` tool. The command is an agent's word, so it brings in no host program and no mount.

use std::collections::VecDeque;
use std::io::Write;
use std::time::Duration;

use arc_aos::Context as _;
use arc_aos::control::{Ending, Job};
use arc_guest::protocol::Stream;
use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::json;

use super::calls::{Failure, bounded, told};
use super::{Brake, Visit};
use crate::{RUN_FAILED, run};

/// In seconds.
const USUAL_TIMEOUT: u64 = 120;
const MAX_TIMEOUT: u64 = 3600;
/// How many bytes are kept of each end of a stream.
const KEPT: usize = 32 << 10;
/// The longest argument that Linux takes is twice this.
const MAX_COMMAND: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Command {
    command: String,
    #[serde(default)]
    stdin: String,
    timeout: Option<u64>,
}

/// The start and the end of a stream.
#[derive(Default)]
struct Ends {
    first: Vec<u8>,
    last: VecDeque<u8>,
    lost: usize,
}

impl Visit {
    pub(super) fn run(&self, command: Command, brake: &Brake) -> Result<CallToolResult, Failure> {
        let Command { command, stdin, timeout } = command;
        let (stdin, timeout) = (bounded(stdin)?, timeout.unwrap_or(USUAL_TIMEOUT));
        if !(1..=MAX_TIMEOUT).contains(&timeout) {
            return Err(told(format!("a timeout is from 1 to {MAX_TIMEOUT} seconds")));
        }
        if command.len() > MAX_COMMAND || command.contains('\0') {
            return Err(told(format!("a command has at most {MAX_COMMAND} bytes, and no NUL")));
        }
        // The owner may have changed the settings since the visit began.
        let computer = self.context.computer(Some(self.computer.name()))?;
        let job = Job {
            caller_folder: None,
            timeout: Some(Duration::from_secs(timeout)),
            ..run::job(&self.context, &computer, vec!["sh".into(), "-c".into(), command.into()])?
        };
        let attached =
            run::launch(&computer, self.context.machine(&computer, &self.session)?, job, &[])?;
        let (controls, mut input) = (attached.controls(), attached.controls().input());
        brake.add(move || controls.detach());
        let feed = move || input.write_all(stdin.as_bytes());
        std::thread::Builder::new().spawn(feed).cannot("start", "a thread")?;
        let (mut out, mut err) = (Ends::default(), Ends::default());
        let ending = attached.follow(|stream, bytes| {
            if stream == Stream::Out { &mut out } else { &mut err }.add(bytes);
            Ok(())
        })?;
        let (status, cause) = match ending.ok_or_else(|| told("it was cancelled"))? {
            Ending { status: RUN_FAILED, cause: Some(cause), .. } => return Err(cause.into()),
            Ending { status, cause, .. } => (status, cause.map(|error| error.cause)),
        };
        let mut result = CallToolResult::structured(
            json!({"status": status, "stdout": out.text(), "stderr": err.text(), "cause": cause}),
        );
        result.is_error = Some(status != 0);
        Ok(result)
    }
}

impl Ends {
    fn add(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(KEPT - self.first.len()));
        self.first.extend(first);
        self.last.extend(rest);
        self.lost += self.last.drain(..self.last.len().saturating_sub(KEPT)).len();
    }

    fn text(mut self) -> String {
        if self.lost > 0 {
            self.first.extend(format!("\n[{} bytes are left out]\n", self.lost).bytes());
        }
        self.first.extend(self.last);
        String::from_utf8_lossy(&self.first).into()
    }
}
