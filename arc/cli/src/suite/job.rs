//! A program that the suite started. None outlives its row, and none is waited for without end.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::lab::Lab;
use super::{Tried, ensure};

pub(super) struct Job<'a> {
    lab: &'a Lab,
    child: Child,
    /// Files, since a pipe would stay open for as long as anything in the background held it.
    outputs: [PathBuf; 2],
}

/// What a program did.
pub(super) struct Done {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl<'a> Job<'a> {
    /// The command must come to lead a process group.
    pub(super) fn start(lab: &'a Lab, command: &mut Command) -> Tried<Self> {
        let outputs = [lab.spare_file(), lab.spare_file()];
        command.stdout(File::create(&outputs[0])?).stderr(File::create(&outputs[1])?);
        Self::as_it_is(lab, command).map(|mut job| {
            job.outputs = outputs;
            job
        })
    }

    /// The same, for a command whose outputs are already arranged.
    pub(super) fn as_it_is(lab: &'a Lab, command: &mut Command) -> Tried<Self> {
        Ok(Self { lab, child: command.spawn()?, outputs: Default::default() })
    }

    pub(super) fn signal(&self, signal: Signal) -> Tried {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Waits until it has printed `text`.
    pub(super) fn expect(&mut self, text: &str) -> Tried {
        let lab = self.lab;
        lab.until(&format!("{text:?} to be printed"), || {
            let has_ended = self.child.try_wait()?.is_some();
            let [out, err] = self.printed();
            let found = out.contains(text);
            ensure(found || !has_ended, format_args!("it ended without {text:?}: {out}{err}"))?;
            Ok(found)
        })
    }

    pub(super) fn finish(mut self) -> Tried<Done> {
        self.lab.until("a command to end", || Ok(self.child.try_wait()?.is_some()))?;
        let (status, [out, err]) = (self.child.wait()?, self.printed());
        let status = status.code().or(status.signal().map(|signal| -signal)).unwrap_or(-1);
        Ok(Done { status, out, err })
    }

    fn printed(&self) -> [String; 2] {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into();
        self.outputs.each_ref().map(read)
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        // Once it has been reaped, its number may be another's.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

impl Done {
    /// Its output without the last newline, if it succeeded.
    pub(super) fn ok(self) -> Tried<String> {
        let Self { status, out, err } = self;
        ensure(status == 0, format_args!("status {status}: {} {out}", err.trim_end()))?;
        Ok(out.trim_end().into())
    }
}
