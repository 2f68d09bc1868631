//! A run's first process, with its pipes or its terminal.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use arc_guest::protocol::{Failure, TerminalSize};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{DumpableBehavior, Pid, Signal, set_dumpable_behavior};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};

use super::program::{Program, failure};
use crate::hosted::gvisor::{Gvisor, Signaller};
use crate::sys::{self, Exec, ExecStep};

/// How often to search a session for processes that were forked while it was being killed.
const KILL_PASSES: usize = 32;

/// Starts processes that the kernel kills before init when memory runs out.
pub(super) struct Spawner {
    oom_score: File,
    own_score: String,
    gvisor: Option<Gvisor>,
}

pub(super) struct Process {
    pub(super) pid: Pid,
    program: Program,
    report: OwnedFd,
    /// Held so that the terminal stays open even while the program has closed it.
    terminal: Option<OwnedFd>,
    signaller: Option<Signaller>,
}

/// Init's ends of a process's standard streams. None of them blocks.
pub(super) struct Ends {
    pub(super) input: OwnedFd,
    pub(super) out: OwnedFd,
    pub(super) err: Option<OwnedFd>,
}

impl Spawner {
    /// Also closes init to tracing, and its descriptors to `/proc`, as runs have the same user ID.
    pub(super) fn new() -> io::Result<Self> {
        // The file is root's while a process is not dumpable, so no child can open its own before
        // `execve`. Init opens it now, when nothing else runs, and children inherit the value.
        set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        let opened = File::options().read(true).write(true).open("/proc/self/oom_score_adj");
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let (mut oom_score, mut own_score) = (opened?, String::new());
        oom_score.read_to_string(&mut own_score)?;
        Ok(Self { oom_score, own_score, gvisor: Gvisor::find()? })
    }

    pub(super) fn spawn(
        &self,
        mut program: Program,
        terminal: Option<TerminalSize>,
        merged: bool,
    ) -> io::Result<(Process, Ends)> {
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        let ((stdin, input), (out, stdout)) = match terminal {
            Some(size) => {
                let (outer, inner) = open_terminal(size)?;
                ((inner.try_clone()?, outer.try_clone()?), (outer, inner))
            }
            None => (pipe()?, pipe()?),
        };
        let (err, stderr) = match merged {
            true => (None, stdout.try_clone()?),
            false => pipe().map(|(err, stderr)| (Some(err), stderr))?,
        };
        for end in [&input, &out].into_iter().chain(&err) {
            rustix::io::ioctl_fionbio(end, true)?;
        }
        let (report, reporter) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        self.gvisor.iter().try_for_each(|gvisor| gvisor.amend(&mut program.environment))?;
        let signaller = (terminal.is_some() && self.gvisor.is_some()).then(Signaller::new);
        let (signaller, signals) = signaller.transpose()?.unzip();

        rustix::io::write(&self.oom_score, b"1000")?;
        let pid = sys::spawn(&Exec {
            program: &program.path,
            arguments: &program.arguments,
            environment: &program.environment,
            workdir: &program.workdir,
            stdio: [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()],
            terminal: terminal.is_some(),
            signals: signals.as_ref().map(AsFd::as_fd),
            report: reporter.as_fd(),
        });
        // Going back to an earlier value needs no privilege, and the child must not be lost.
        let _ = rustix::io::write(&self.oom_score, self.own_score.as_bytes());
        let process =
            Process { pid: pid?, program, report, terminal: terminal.map(|_| stdin), signaller };
        Ok((process, Ends { input, out, err }))
    }
}

impl Process {
    /// Once it has exited: why the program never started, if it did not.
    pub(super) fn failure(&self) -> Option<Failure> {
        let mut report = [0; 2];
        rustix::io::read(&self.report, &mut report).ok().filter(|length| *length == 2)?;
        let [step, errno] = report;
        let error = io::Error::from_raw_os_error(errno.into());
        let path = self.program.path.as_bytes();
        Some(if step == ExecStep::Workdir as u8 {
            let problem = format!("cannot start in this folder: {error}");
            failure(125, self.program.workdir.as_bytes(), &problem)
        } else if step != ExecStep::Program as u8 {
            failure(125, path, &format!("cannot set its process up: {error}"))
        } else if error.kind() == io::ErrorKind::NotFound {
            failure(126, path, "its interpreter is not in the sandbox")
        } else {
            failure(126, path, &format!("cannot be executed: {error}"))
        })
    }

    /// What is left of its input for the kernel to deal with.
    pub(super) fn sift<'a>(&self, input: &'a [u8]) -> Cow<'a, [u8]> {
        let both = self.signaller.as_ref().zip(self.terminal.as_ref());
        both.map_or(input.into(), |(signaller, terminal)| signaller.sift(terminal, input).into())
    }

    pub(super) fn resized(&self) {
        self.signaller.iter().for_each(|signaller| signaller.send(Signal::WINCH));
    }

    /// Signals its group, or with `SIGKILL` its whole session.
    pub(super) fn signal(&self, signal: i32) {
        let pid = self.pid.as_raw_pid();
        // Just after the fork there is no such group yet.
        let _ = sys::kill(-pid, signal).or_else(|_| sys::kill(pid, signal));
        if signal == Signal::KILL.as_raw() {
            kill_session(self.pid);
        }
    }
}

pub(super) fn resize(terminal: &OwnedFd, size: TerminalSize) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(termios::tcsetwinsize(terminal, size)?)
}

fn open_terminal(size: TerminalSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let outer = pty::openpt(flags)?;
    pty::unlockpt(&outer)?;
    let inner = pty::ioctl_tiocgptpeer(&outer, flags).or_else(|_| {
        // gVisor knows only the older way.
        rustix::fs::open(pty::ptsname(&outer, Vec::new())?, flags.into(), rustix::fs::Mode::empty())
    })?;
    resize(&outer, size)?;
    // Without this, backspace erases one byte of a character.
    let mut settings = termios::tcgetattr(&inner)?;
    settings.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&inner, OptionalActions::Now, &settings)?;
    Ok((outer, inner))
}

fn kill_session(leader: Pid) {
    let mut killed = BTreeSet::new();
    for _ in 0..KILL_PASSES {
        let before = killed.len();
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        for pid in pids.filter(|pid| *pid > 1).filter_map(Pid::from_raw) {
            if sys::session_of(pid) == Some(leader) && killed.insert(pid.as_raw_pid()) {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
        }
        if killed.len() == before {
            break;
        }
    }
}
