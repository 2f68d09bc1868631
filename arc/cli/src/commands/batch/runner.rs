//! Runs an agent or a grader to its end, with nobody watching.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use arc_aos::client::Controls;
use arc_aos::control::{Ending, Job, Machine};
use arc_aos::{Context as _, Error, Result, ambient};
use arc_guest::protocol::Stream;
use arc_owner::Computer;
use parking_lot::Mutex;
use signal_hook::consts::SIGTERM;

use crate::context::{Context, User};
use crate::keeper::launcher;

/// How much of the end of each stream a result gives.
const TAIL: usize = 4096;
/// How much of the start of each stream is written to a file.
const SAVED: usize = 64 << 20;

/// One command of one computer, to be run in many of its sessions.
pub(super) struct Runner<'a> {
    pub computer: Computer,
    machine: Machine,
    job: Job,
    halt: &'a Halt,
}

/// What one run came to.
pub(super) struct Ran {
    pub id: String,
    pub ending: Ending,
    pub time: Duration,
    /// Where its entries begin in the log, in bytes.
    pub log_offset: u64,
    pub stdout: String,
    pub stderr: String,
}

/// Ends all the runs of a batch, and those that start later.
#[derive(Default)]
pub(super) struct Halt(Mutex<(bool, BTreeMap<String, Controls>)>);

struct Capture {
    file: Option<File>,
    saved: usize,
    tail: Vec<u8>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        context: &Context,
        computer: Computer,
        command: Vec<OsString>,
        timeout: Duration,
        halt: &'a Halt,
    ) -> Result<Self> {
        computer.check_not_moved()?;
        if command.is_empty() && computer.settings().command.is_empty() {
            return Err(Error::input(format!("{} has no command of its own", computer.name()))
                .fix("give the agent's after `--`, and the grader's with --grade"));
        }
        let machine = context.operator()?.machine(&computer, "main")?;
        let is_users_word = !command.is_empty() || !computer.settings().imported;
        let mut job = Job { timeout: Some(timeout), ..computer.job(command)? };
        if is_users_word {
            job.tools.extend(crate::run::command_tool(context, &job.command, &machine, &[])?);
        }
        Ok(Self { computer, machine, job, halt })
    }

    /// Its streams are saved at `stem`, with the endings `.out` and `.err`.
    pub(super) fn run(
        &self,
        session: &str,
        variables: &[(&str, &str)],
        input: &str,
        stem: Option<&Path>,
    ) -> Result<Ran> {
        let (mut out, mut err) = (Capture::new(stem, "out")?, Capture::new(stem, "err")?);
        let (id, began) = (ambient::new_id()?, Instant::now());
        let mut job = Job { id: id.clone(), ..self.job.clone() };
        job.env.extend(variables.iter().map(|(name, value)| (name.into(), value.into())));
        let machine = Machine { session: session.into(), ..self.machine.clone() };
        let connection = self.computer.connect(launcher)?;
        let attached = connection.run(machine, job, &[], &mut User)?;
        let (log_offset, controls) = (attached.joined().log_offset, attached.controls());
        let (mut stdin, mut unsaved) = (controls.input(), Ok(()));
        self.halt.enlist(&id, controls);
        let ending = std::thread::scope(|scope| {
            // An agent need not read its input.
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            attached.follow(|stream, bytes| {
                let capture = if stream == Stream::Out { &mut out } else { &mut err };
                if let Err(error) = capture.add(bytes) {
                    unsaved = Err(error);
                }
                Ok(())
            })
        });
        let is_halted = self.halt.dismiss(&id);
        unsaved.cannot("save", "what it printed")?;
        let ending = ending?.filter(|_| !is_halted);
        let ending = ending.ok_or_else(|| Error::failed("the batch was interrupted"))?;
        let (stdout, stderr) = (out.into_text(), err.into_text());
        Ok(Ran { id, ending, time: began.elapsed(), log_offset, stdout, stderr })
    }
}

impl Halt {
    pub(super) fn call(&self) {
        let (is_called, runs) = &mut *self.0.lock();
        *is_called = true;
        runs.values().for_each(|run| run.signal(SIGTERM));
    }

    pub(super) fn is_called(&self) -> bool {
        self.0.lock().0
    }

    fn enlist(&self, id: &str, run: Controls) {
        let (is_called, runs) = &mut *self.0.lock();
        if *is_called {
            run.signal(SIGTERM);
        }
        runs.insert(id.into(), run);
    }

    /// Returns whether that run may have been ended.
    fn dismiss(&self, id: &str) -> bool {
        let (is_called, runs) = &mut *self.0.lock();
        runs.remove(id);
        *is_called
    }
}

impl Capture {
    fn new(stem: Option<&Path>, extension: &str) -> Result<Self> {
        let path = stem.map(|stem| stem.with_extension(extension));
        let file = path.map(|path| File::create_new(&path).cannot("write", path.display()));
        Ok(Self { file: file.transpose()?, saved: 0, tail: Vec::new() })
    }

    fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        let fitting = &bytes[..bytes.len().min(SAVED - self.saved)];
        self.saved += fitting.len();
        self.file.as_mut().map_or(Ok(()), |file| file.write_all(fitting))
    }

    fn into_text(self) -> String {
        String::from_utf8_lossy(&self.tail).into()
    }
}
