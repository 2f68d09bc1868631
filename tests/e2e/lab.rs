//! A home, a user and a project folder for one test.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const ARC: &str = env!("CARGO_BIN_EXE_arc");
pub(crate) const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

pub(crate) struct Lab {
    _folder: TempDir,
    root: PathBuf,
    _alive: Sender<()>,
}

/// What a command did.
#[derive(Debug)]
pub(crate) struct Done {
    pub status: i32,
    pub out: String,
    pub err: String,
}

/// A shell in a sandbox, which runs one line at a time and keeps its open files between them.
pub(crate) struct Shell {
    pub child: Child,
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
}

impl Lab {
    /// An empty lab. Commands start in its folder `project`.
    pub(crate) fn new() -> Self {
        Self::within(tempfile::tempdir().unwrap())
    }

    /// The same where a sync costs nothing, if the machine has such a place.
    pub(crate) fn in_memory() -> Self {
        tempfile::tempdir_in("/dev/shm").map_or_else(|_| Self::new(), Self::within)
    }

    fn within(folder: TempDir) -> Self {
        let root = folder.path().canonicalize().unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        for name in ["project", "user"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        Self { _folder: folder, root, _alive: watchdog() }
    }

    /// A lab with a computer `c`.
    pub(crate) fn with_computer() -> Self {
        let lab = Self::new();
        lab.arc("create c").ok();
        lab
    }

    /// A lab whose computer `c` has `project` at `/p` on these terms, and that grant's ID.
    pub(crate) fn mounted(terms: &str) -> (Self, String) {
        let lab = Self::with_computer();
        let grant = lab.arc(&format!("mount c /p . --json {terms}")).json()["grant"]
            .as_str()
            .unwrap()
            .into();
        (lab, grant)
    }

    /// A path from the project folder.
    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join("project").join(name)
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.root.join("arc")
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A host program, in the lab's environment, with `arc` on its `PATH`.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{PATH}", Path::new(ARC).parent().unwrap().display());
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.root.join("user"))
            .env("ARC_HOME", self.home());
        command.current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    /// `arc`, with arguments that are split at spaces.
    pub(crate) fn prepare(&self, arguments: &str) -> Command {
        let mut command = self.command(ARC);
        command.args(arguments.split_whitespace());
        command
    }

    pub(crate) fn arc(&self, arguments: &str) -> Done {
        Done::of(&mut self.prepare(arguments))
    }

    /// Runs a script in a sandbox, as `arc run FLAGS -- bash -ec SCRIPT`.
    pub(crate) fn run(&self, flags: &str, script: &str) -> Done {
        Done::of(self.prepare(&format!("run {flags} -- bash -ec")).arg(script))
    }

    /// Runs a script on the host.
    pub(crate) fn host(&self, script: &str) -> Done {
        Done::of(self.command("bash").args(["-ec", script]))
    }

    /// The same, with one of several homes that share a folder. The lab's own is `arc`.
    pub(crate) fn at(&self, home: &str, script: &str) -> Done {
        self.host(&format!("export ARC_HOME=../{home} ARC_PASSPHRASE=made-up; {script}"))
    }

    pub(crate) fn shell(&self, flags: &str) -> Shell {
        let mut child = self
            .prepare(&format!("run {flags} -- bash"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (input, output) = (child.stdin.take(), BufReader::new(child.stdout.take().unwrap()));
        let mut shell = Shell { child, input, output };
        assert_eq!(shell.ask("exec 2>&1; echo up"), "up");
        shell
    }

    /// The entries of `c` that pass these flags of `arc log`.
    pub(crate) fn log(&self, flags: &str) -> Vec<Value> {
        self.arc(&format!("log c --json {flags}"))
            .ok()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub(crate) fn show(&self) -> Value {
        self.arc("show c --json").json()
    }

    /// Kills the keeper of `c`, as a crash would.
    pub(crate) fn kill_keeper(&self) {
        signal(self.show()["keeper_pid"].as_u64().unwrap().try_into().unwrap(), Signal::KILL);
    }

    /// Checks that the whole history of `c` verifies.
    pub(crate) fn verify(&self) {
        self.arc("prove c -o ../proof").ok();
        assert_eq!(self.arc("verify ../proof --json").json()["valid"], true);
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        for computer in fs::read_dir(self.home().join("computers")).into_iter().flatten().flatten()
        {
            let _ = self.prepare("rm --yes").arg(computer.file_name()).output();
        }
    }
}

impl From<Output> for Done {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
        let status = output.status.code().or(output.status.signal().map(|signal| -signal)).unwrap();
        Self { status, out: text(&output.stdout), err: text(&output.stderr) }
    }
}

impl Done {
    pub(crate) fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// Checks that it succeeded, and returns its output without the last newline.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.out, self.err);
        self.out.trim_end().into()
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Checks that it failed with this status, and said this.
    #[track_caller]
    pub(crate) fn fails(self, status: i32, said: &str) -> Self {
        assert!(
            self.status == status && self.err.contains(said),
            "wanted {status} and {said:?}, got {self:#?}"
        );
        self
    }
}

impl Shell {
    /// Runs a line, and returns what it wrote to both streams.
    pub(crate) fn ask(&mut self, line: &str) -> String {
        writeln!(self.input.as_ref().unwrap(), "{line}\nprintf '\\0'").unwrap();
        let mut answer = Vec::new();
        self.output.read_until(0, &mut answer).unwrap();
        assert_eq!(answer.pop(), Some(0), "the shell ended during {line:?}");
        String::from_utf8_lossy(&answer).trim_end().into()
    }

    /// Ends its input, and returns the status of `arc run`.
    pub(crate) fn end(&mut self) -> Option<i32> {
        self.input = None;
        self.child.wait().unwrap().code()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.end();
    }
}

/// In CI, ends all tests and names this one, unless the result is dropped within ten minutes.
fn watchdog() -> Sender<()> {
    let (alive, ended) = mpsc::channel();
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let watch = move || {
        if ended.recv_timeout(Duration::from_secs(600)) == Err(RecvTimeoutError::Timeout) {
            let _ = writeln!(std::io::stderr(), "\nFAILED: {test} hangs");
            std::process::exit(101);
        }
    };
    if std::env::var_os("CI").is_some() {
        std::thread::spawn(watch);
    }
    alive
}

/// Sends a signal to a process that the test started, or that one of those did.
pub(crate) fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

/// Waits for something that must come true. The limit only keeps a failure from hanging.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a process on the machine has `word` as an argument.
pub(crate) fn is_running(word: &str) -> bool {
    let commands = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    commands
        .into_iter()
        .any(|command| command.split(|byte| *byte == 0).any(|argument| argument == word.as_bytes()))
}

/// Whether the tests run as root. If not, says that `what` goes untested, or fails in CI.
pub(crate) fn as_root(what: &str) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        assert!(std::env::var_os("CI").is_none(), "{what} needs root");
        // Written past the test harness, which hides what a passing test prints.
        let _ = writeln!(std::io::stderr(), "\nNOT TESTED: {what} needs root");
    }
    is_root
}

/// Bytes that look random, and are the same in every run.
pub(crate) fn noise(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}
