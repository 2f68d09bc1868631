//! Runs on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::lab::{Lab, eventually, is_running};

/// A host shell script with a terminal of its own.
pub(crate) struct Terminal {
    pub(crate) master: File,
    child: Child,
    unread: String,
}

impl Terminal {
    pub(crate) fn new(lab: &Lab, script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let end = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = lab.command("setsid");
        command.args(["--ctty", "bash", "-c", script]).env("TERM", "xterm").env("NO_COLOR", "1");
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { master: master.into(), child, unread: String::new() }
    }

    pub(crate) fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Reads up to the end of `text`, and returns what came before it.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let limit = Timespec { tv_sec: 60, tv_nsec: 0 };
            let ready =
                rustix::event::poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&limit))
                    .unwrap();
            let mut bytes = [0; 4096];
            let length = if ready == 1 { self.master.read(&mut bytes).unwrap_or(0) } else { 0 };
            assert!(length > 0, "no {text:?} in {:?}", self.unread);
            self.unread += &String::from_utf8_lossy(&bytes[..length]);
        }
        let (before, after) = self
            .unread
            .split_once(text)
            .map(|(before, after)| (before.into(), after.into()))
            .unwrap();
        self.unread = after;
        before
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_new_size_and_ctrl_c_arrive() {
    let lab = Lab::with_computer();
    let script =
        "trap \"stty size; exec sleep 999.75\" WINCH; echo on $(tty); while :; do sleep 0.05; done";
    let mut terminal =
        Terminal::new(&lab, &format!("arc run c -- bash -c '{script}'; echo status $?; read -r"));
    terminal.expect("on /dev/pts/0");
    termios::tcsetwinsize(
        &terminal.master,
        Winsize { ws_row: 51, ws_col: 133, ws_xpixel: 0, ws_ypixel: 0 },
    )
    .unwrap();
    terminal.expect("51 133");
    eventually("it sleeps", || is_running("999.75"));
    terminal.press("\x03");
    terminal.expect("status 130");
    assert!(!is_running("999.75"));
    assert!(
        termios::tcgetattr(&terminal.master)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON | LocalModes::ECHO)
    );
}

#[test]
fn a_run_ends_with_a_summary_and_warns_of_what_the_host_may_execute() {
    let lab = Lab::with_computer();
    lab.host("git init -q; echo a >read-me; touch .env").ok();
    let script = "cat read-me .env; echo b >new; echo c >.git/hooks/pre-commit; echo d >tmp; mv tmp .envrc; echo >$'\\e[2J'";
    lab.write("../script", script);
    let mut terminal = Terminal::new(
        &lab,
        r#"arc run c --write . --hide .env -- bash -c "$(cat ../script)"; echo the end"#,
    );
    terminal.expect("1 file read, 4 changed, 1 refused");
    let summary = terminal.expect("the end");
    for wanted in [
        "changed /project/new",
        "refused /project/.env (hidden)",
        "pre-commit changed, and git",
        ".envrc changed, and direnv",
    ] {
        assert!(summary.contains(wanted), "no {wanted:?} in {summary}");
    }
    assert!(!summary.contains('\x1b') && !summary.contains("/project/tmp"), "{summary:?}");
    assert_eq!(lab.run("c --write .", "echo e >new").err, "");
}

#[test]
fn a_detached_shell_can_be_attached_to_and_let_go_of() {
    let lab = Lab::with_computer();
    let script = "run=$(arc run c --detach -- bash); arc attach c $run; echo let go; arc attach c $run; echo status $?";
    let mut terminal = Terminal::new(&lab, script);
    terminal.expect("agent@c");
    terminal.press("kept=$((6 * 7)); echo set$kept\r");
    terminal.expect("set42");
    terminal.press("\x10\x11");
    terminal.expect("let go");
    terminal.expect("set42");
    terminal.press("exit $kept\r");
    terminal.expect("status 42");
}

#[test]
fn removal_asks_first() {
    let lab = Lab::with_computer();
    let mut terminal = Terminal::new(&lab, "arc rm c; arc ls; arc rm c; echo status $?");
    terminal.expect("[y/N]");
    terminal.press("\r");
    terminal.expect("stopped");
    terminal.expect("[y/N]");
    terminal.press("y\r");
    terminal.expect("status 0");
    assert_eq!(lab.arc("ls --json").ok(), "[]");
}

#[test]
fn a_background_job_leaves_the_terminal_alone() {
    let lab = Lab::with_computer();
    let mut terminal = Terminal::new(
        &lab,
        "set -m; arc run c -- sh -c 'cat; echo done' & wait $!; echo status $?",
    );
    terminal.expect("done");
    terminal.expect("status 0");
}
