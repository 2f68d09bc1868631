//! Runs on a terminal.

use std::fs::File;
use std::io::{Read, Write};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use super::job::Job;
use super::lab::Lab;
use super::{Miss, Row, Tried, same};

pub(super) const ROWS: &[Row] = &[
    Row { name: "terminal/typing", needs: &[], test: typing },
    Row { name: "terminal/resize", needs: &[], test: resize },
    Row { name: "terminal/interrupt", needs: &[], test: interrupt },
    Row { name: "terminal/job-control", needs: &[], test: job_control },
];

fn typing(lab: &Lab) -> Tried {
    let script = r#"test -t 0; test -t 2; echo ready; read -r line; echo "<$line>"; exit 7"#;
    let mut terminal = Terminal::new(lab, script)?;
    terminal.expect("ready")?;
    terminal.press("one\r")?;
    terminal.expect("<one>")?;
    terminal.ends_with(7)
}

/// The key reaches the job in the foreground, and spares both its shell and the one behind.
fn job_control(lab: &Lab) -> Tried {
    let mut terminal = Terminal::new(lab, "PS1='<$?>' exec sh -i")?;
    terminal.expect("<0>")?;
    terminal.press("sleep 999 & sh -c 'echo front$((6 * 7)); exec sleep 999'\r")?;
    terminal.expect("front42")?;
    terminal.press("\x03")?;
    terminal.expect("<130>")?;
    terminal.press("kill $!; wait $!; exit\r")?;
    terminal.ends_with(143)
}

fn resize(lab: &Lab) -> Tried {
    let script = "trap 'stty size; exit 0' WINCH; stty size; while :; do sleep 0.1; done";
    let mut terminal = Terminal::new(lab, script)?;
    terminal.expect("24 80")?;
    termios::tcsetwinsize(&terminal.master, size(51, 133))?;
    terminal.expect("51 133")?;
    terminal.ends_with(0)
}

fn interrupt(lab: &Lab) -> Tried {
    let mut terminal = Terminal::new(lab, "echo ready; exec sleep 999.5")?;
    terminal.expect("ready")?;
    terminal.press("\x03")?;
    terminal.ends_with(130)?;
    lab.none_runs("999.5")
}

/// `arc run`, with a terminal of its own.
struct Terminal<'a> {
    lab: &'a Lab,
    master: File,
    job: Job<'a>,
    seen: Vec<u8>,
}

impl<'a> Terminal<'a> {
    fn new(lab: &'a Lab, script: &str) -> Tried<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        termios::tcsetwinsize(&master, size(24, 80))?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let end = || pty::ioctl_tiocgptpeer(&master, flags);
        let mut command = lab.command(lab.program("setsid")?);
        command.args(["-c", "arc", "run", "c", "--", "sh", "-ec", script]).env("TERM", "xterm");
        let job = Job::as_it_is(lab, command.stdin(end()?).stdout(end()?).stderr(end()?))?;
        Ok(Self { lab, master: master.into(), job, seen: Vec::new() })
    }

    fn press(&mut self, keys: &str) -> Tried {
        Ok(self.master.write_all(keys.as_bytes())?)
    }

    fn expect(&mut self, text: &str) -> Tried {
        let waited = self.lab.until(text, || {
            let read = self.master.read_to_end(&mut self.seen);
            let found = String::from_utf8_lossy(&self.seen).contains(text);
            match read {
                Err(error) if !found && error.kind() != std::io::ErrorKind::WouldBlock => {
                    Err(error.into())
                }
                _ => Ok(found),
            }
        });
        let seen = String::from_utf8_lossy(&self.seen);
        waited.map_err(|_| Miss::Failed(format!("the terminal showed {seen:?}, and no {text:?}")))
    }

    fn ends_with(self, status: i32) -> Tried {
        same(&self.job.finish()?.status.to_string(), &status.to_string())
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
