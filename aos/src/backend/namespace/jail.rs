//! Runs the programs of other backends in this one's namespaces, under a plan's limits.
//!
//! A program gets its first descriptor as standard input, and the rest from 3 on.

use std::ffi::OsString;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arc_guest::setup::{self, GUEST_PATH, Item, Occupant, RawPath, Report};
use rustix::net::SendFlags;

use super::blueprint::{Blueprint, Started};
use super::launcher::Launch;
use super::{Running, advice, view};
use crate::backend::{Author, Plan, Refusal, Sandbox, Tool, in_image};

/// How long after its descriptors close a program may take to end.
const LAST_BREATH: Duration = Duration::from_secs(2);
/// How many of a program's last lines are told.
const LAST_LINES: usize = 6;

/// A program in its namespaces. It ends when this is dropped, or with the keeper.
pub(in crate::backend) struct Jail {
    running: Running,
    warden: UnixStream,
    name: String,
    ending: Option<Refusal>,
}

/// A program of the host's, and all that it may reach besides the host's other programs.
pub(in crate::backend) struct Bare<'a> {
    pub program: &'a Path,
    pub arguments: Vec<OsString>,
    /// Canonical paths to show, read-only.
    pub files: Vec<PathBuf>,
    /// A folder that it may write in, as the agent's home.
    pub folder: Option<&'a Path>,
    /// Whether it gets `/dev/kvm`.
    pub kvm: bool,
}

/// Runs the guest program in the plan's root, confined as init is. `/world` is an empty folder.
pub(in crate::backend) fn composed(
    plan: &Plan,
    arguments: &[&str],
    descriptors: &[BorrowedFd<'_>],
) -> Result<Jail, Refusal> {
    let launch = Launch::start()?;
    let command = [GUEST_PATH].iter().chain(arguments).map(RawPath::new).collect();
    let started =
        Blueprint::composed(plan)?.start(launch, Occupant::Confined(command), descriptors)?;
    Ok(Jail::new(started, Path::new("the guest program")))
}

/// Runs a program in a root that has nothing of the computer's, confined as init is.
pub(in crate::backend) fn bare(
    plan: &Plan,
    bare: &Bare<'_>,
    descriptors: &[BorrowedFd<'_>],
) -> Result<Jail, Refusal> {
    let launch = Launch::start()?;
    let mut blueprint = Blueprint::bare(&plan.arc_home, &plan.private, &plan.limits)?;
    let program = canonical(bare.program)?;
    blueprint.boot.items.extend(bare.files.iter().chain([&program]).filter_map(beyond_image));
    blueprint.boot.kvm = bare.kvm;
    bare.folder.map(|folder| blueprint.set_home(folder)).transpose()?;
    let occupant = Occupant::Confined(command(&program, &bare.arguments));
    Ok(Jail::new(blueprint.start(launch, occupant, descriptors)?, bare.program))
}

/// Runs a program that makes a sandbox of its own on the plan's root, which it finds at
/// [`setup::GUEST_ROOT`]. Returns the world's FUSE connection too.
pub(in crate::backend) fn host(
    plan: &Plan,
    program: &Path,
    arguments: &[impl AsRef<Path>],
    files: Vec<Item>,
    channel: BorrowedFd<'_>,
) -> Result<(Jail, OwnedFd), Refusal> {
    let launch = Launch::start()?;
    let mut blueprint = Blueprint::composed(plan)?;
    let real = canonical(program)?;
    let mut items = blueprint.cover(&view::of_image("arc", &Author::default(), "", &plan.private)?);
    items.extend(files.into_iter().chain(beyond_image(&real)));
    let occupant = Occupant::Host(command(&real, arguments), items);
    let mut started = blueprint.start(launch, occupant, &[channel])?;
    let world = started.world.take().ok_or_else(advice::no_sandbox)?;
    Ok((Jail::new(started, program), world))
}

impl Jail {
    fn new(Started { running, socket, .. }: Started, program: &Path) -> Self {
        let name = program.file_name().unwrap_or_default().to_string_lossy().into();
        Self { running, warden: socket, name, ending: None }
    }

    /// How the program ended. If it has not, what it has said, unless that is nothing.
    fn last_words(&self) -> Option<Refusal> {
        self.warden.set_read_timeout(Some(LAST_BREATH)).ok()?;
        let report = setup::receive(&self.warden).or_else(|_| {
            rustix::net::send(&self.warden, &[0], SendFlags::NOSIGNAL)?;
            setup::receive(&self.warden)
        });
        let (state, said) = match report.ok()?.0 {
            Report::Ended(status, said) => (format!("ended with status {status}"), said),
            Report::Said(said) if !said.trim().is_empty() => ("last said".into(), said),
            _ => return None,
        };
        let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(LAST_LINES)..].join("; ");
        let last = last.replace(char::is_control, " ");
        let colon = if last.is_empty() { "" } else { ": " };
        Some(advice::unexpected(&format!("{} {state}{colon}{last}", self.name)))
    }
}

impl Sandbox for Jail {
    fn show_tools(&mut self, tools: &[Tool]) -> Result<(), Refusal> {
        self.running.show_tools(tools)
    }

    fn memory_kills(&self) -> u64 {
        self.running.memory_kills()
    }

    fn freeze(&mut self) -> Result<Box<dyn Send>, Refusal> {
        self.running.freeze()
    }

    fn failure(&mut self) -> Option<Refusal> {
        if self.ending.is_none() {
            self.ending = self.running.failure().or_else(|| self.last_words());
        }
        self.ending.clone()
    }

    fn kill(&mut self) {
        self.running.kill();
    }
}

fn canonical(program: &Path) -> Result<PathBuf, Refusal> {
    program.canonicalize().map_err(|error| Refusal {
        cause: format!("cannot find {}: {error}", program.display()),
        fix: "install it again".into(),
    })
}

fn beyond_image(path: impl AsRef<Path>) -> Option<Item> {
    (!in_image(path.as_ref())).then(|| Item::Host(RawPath::new(path)))
}

fn command(program: &Path, arguments: &[impl AsRef<Path>]) -> Vec<RawPath> {
    [RawPath::new(program)].into_iter().chain(arguments.iter().map(RawPath::new)).collect()
}
