//! The suite that every backend passes. It boots real sandboxes and speaks the guest's protocol.

mod limits;
mod network;
mod processes;
mod root;
mod tools;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::OnceLock;

use arc_guest::protocol::{
    self, Executable, Failure, FromGuest, MAX_CHUNK, Slot, Spawn, Stream, ToGuest, VERSION, WINDOW,
};
use tempfile::TempDir;

use super::*;

/// Only so that a broken sandbox fails its test, and does not hang it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// A backend, with a plan that a test may change before it boots.
pub(crate) struct Bench {
    backend: Box<dyn Backend>,
    plan: Plan,
    /// Holds the home, and whatever else the test puts on the host.
    folder: TempDir,
}

/// The keeper's end of a sandbox. Its world is closed, so `/world` gives an error and never waits.
struct Guest {
    channel: UnixStream,
    sandbox: Box<dyn Sandbox>,
    slots: Slot,
}

#[derive(Default)]
struct Outcome {
    status: u8,
    out: Vec<u8>,
    err: Vec<u8>,
}

/// Runs a test on each backend that this machine can run.
pub(crate) fn each_backend(test: impl Fn(Bench)) {
    for (name, probes) in probed() {
        match probes.iter().find(|probe| probe.required && probe.result.is_err()) {
            Some(probe) => cannot_run(&format!("{name}: {probe:?}")),
            None => test(Bench::new(name)),
        }
    }
}

fn probed() -> &'static [(&'static str, Vec<Probe>)] {
    static PROBED: OnceLock<Vec<(&str, Vec<Probe>)>> = OnceLock::new();
    PROBED.get_or_init(|| {
        NAMES[..1]
            .iter()
            .map(|name| (*name, probe(name, &Outfit::default(), Path::new("/tmp"))))
            .collect()
    })
}

pub(crate) fn cannot_run(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test cannot run: {reason}");
    // Unlike `eprintln!`, this is not captured.
    let test = std::thread::current();
    writeln!(io::stderr(), "SKIPPED {}: {reason}", test.name().unwrap_or_default()).unwrap();
}

pub(crate) fn spawn(command: &[&str]) -> Spawn {
    let mut env = Outfit::default().environment();
    env.insert("PATH".into(), format!("{COMMANDS}:{IMAGE_PATH}"));
    let bytes = |text: &str| text.as_bytes().to_vec().into();
    Spawn {
        command: command.iter().map(|word| bytes(word)).collect(),
        env: env.iter().map(|(key, value)| (bytes(key), bytes(value))).collect(),
        workdir: bytes(AGENT_HOME),
        terminal: None,
        merged: false,
    }
}

fn shell(script: &str) -> Spawn {
    spawn(&["sh", "-ec", script])
}

impl Bench {
    fn new(name: &str) -> Self {
        // Beneath `/tmp`, the same paths are the agent's to write to inside.
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let home = folder.path().canonicalize().unwrap().join("state/home");
        fs::create_dir_all(&home).unwrap();
        let state = home.parent().unwrap().to_owned();
        fs::set_permissions(&state, fs::Permissions::from_mode(0o700)).unwrap();
        let plan = Plan {
            part_of_home: None,
            hostname: "scout".into(),
            home,
            outfit: Outfit::default(),
            layer: None,
            session: state.clone(),
            arc_home: state.clone(),
            private: vec![state],
            tools: Vec::new(),
            limits: Limits::default(),
            author: Author::default(),
            authority: String::new(),
        };
        Self { backend: named(name, &plan.outfit).unwrap(), plan, folder }
    }

    pub(crate) fn booted(&self) -> Booted {
        self.backend.boot(&self.plan).unwrap()
    }

    fn boot(&self) -> Guest {
        let Booted { channel, sandbox, .. } = self.booted();
        channel.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut guest = Guest { channel, sandbox, slots: 0 };
        assert_eq!(guest.receive(), FromGuest::Ready(VERSION));
        guest
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    /// Writes a host file that any user may run, whatever the umask.
    fn file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        for part in Path::new(name).ancestors() {
            fs::set_permissions(self.path("").join(part), fs::Permissions::from_mode(0o755))
                .unwrap();
        }
        path
    }
}

impl Guest {
    fn send(&mut self, message: ToGuest) {
        self.channel.write_all(&protocol::encode(&message).unwrap()).unwrap();
    }

    fn receive(&mut self) -> FromGuest {
        protocol::read(&mut self.channel).unwrap().expect("the guest has gone")
    }

    fn prepare(&mut self, spawn: Spawn) -> Result<(Slot, Executable), Failure> {
        self.slots += 1;
        self.send(ToGuest::Prepare(self.slots, spawn));
        loop {
            match self.receive() {
                FromGuest::Prepared(slot, executable) => return Ok((slot, executable)),
                FromGuest::Failed(_, failure) => return Err(failure),
                _ => {}
            }
        }
    }

    fn start(&mut self, spawn: Spawn) -> Slot {
        let (slot, _) = self.prepare(spawn).unwrap();
        self.send(ToGuest::Start(slot));
        slot
    }

    /// Feeds a run its input, if it is to have an end, and collects all that it writes. Other runs
    /// get no credit.
    fn finish(&mut self, slot: Slot, mut input: Option<&[u8]>) -> Outcome {
        let (mut outcome, mut credit) = (Outcome::default(), WINDOW);
        loop {
            while let Some(rest) = input.filter(|_| credit > 0) {
                let (chunk, rest) = rest.split_at(rest.len().min(credit).min(MAX_CHUNK));
                credit -= chunk.len();
                input = (!chunk.is_empty()).then_some(rest);
                self.send(match input {
                    Some(_) => ToGuest::Input(slot, chunk.to_vec().into()),
                    None => ToGuest::InputEnd(slot),
                });
            }
            match self.receive() {
                FromGuest::Output(from, stream, bytes) if from == slot => {
                    self.send(ToGuest::Credit(slot, bytes.len().try_into().unwrap()));
                    let to =
                        if stream == Stream::Out { &mut outcome.out } else { &mut outcome.err };
                    to.extend_from_slice(&bytes);
                }
                FromGuest::Credit(from, bytes) if from == slot => credit += bytes as usize,
                FromGuest::Exited(from, status) if from == slot => {
                    return Outcome { status, ..outcome };
                }
                FromGuest::Failed(from, Failure { status, reason }) if from == slot => {
                    return Outcome { status, err: reason.into(), ..outcome };
                }
                _ => {}
            }
        }
    }

    fn run(&mut self, spawn: Spawn) -> Outcome {
        let slot = self.start(spawn);
        self.finish(slot, None)
    }

    /// The output of a script that must succeed.
    #[track_caller]
    fn sh(&mut self, script: &str) -> String {
        let Outcome { status, out, err } = self.run(shell(script));
        assert_eq!(status, 0, "{script}: {}", String::from_utf8_lossy(&err));
        String::from_utf8(out).unwrap().trim_end().into()
    }

    fn fails(&mut self, script: &str) -> bool {
        self.run(shell(script)).status != 0
    }

    /// Reads a run's output until it holds `text`.
    fn expect(&mut self, slot: Slot, text: &str) {
        let mut seen = String::new();
        while !seen.contains(text) {
            match self.receive() {
                FromGuest::Output(from, _, bytes) if from == slot => {
                    seen.push_str(&String::from_utf8_lossy(&bytes));
                }
                FromGuest::Exited(from, _) if from == slot => panic!("no {text:?} in {seen:?}"),
                _ => {}
            }
        }
    }

    /// Whether the image has a program that a test needs.
    fn has(&mut self, program: &str) -> bool {
        let found = self.prepare(spawn(&[program])).is_ok();
        if !found {
            cannot_run(&format!("{program} is not installed"));
        }
        found
    }
}

#[test]
fn an_unknown_backend_is_reported() {
    let probes = probe("chroot", &Outfit::default(), Path::new("/tmp"));
    assert!(matches!(probes.as_slice(), [Probe { required: true, result: Err(_), .. }]));
}
