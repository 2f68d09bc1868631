//! The `namespace` backend: Linux namespaces, seccomp and Landlock, with no helper program.
//!
//! This half decides what a sandbox shows. The guest program makes it so, in a process of its own,
//! since a threaded keeper can neither enter a user namespace nor do much after a fork.

mod advice;
mod blueprint;
mod cgroup;
mod freeze;
pub(super) mod identity;
pub(super) mod jail;
pub(super) mod launcher;
mod overlay;
mod probe;
mod view;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_guest::setup::{Change, Occupant, RawPath, Request};

use self::blueprint::Blueprint;
use self::cgroup::Cgroups;
use self::launcher::{Child, Launch};
use self::view::Shown;
use super::{Backend, Booted, Coverer, Outfit, Plan, Probe, Refusal, Sandbox, Tool};

pub(super) struct Namespace;

impl Backend for Namespace {
    fn boot(&self, plan: &Plan) -> Result<Booted, Refusal> {
        // The program loads while the rest is worked out.
        let launch = Launch::start()?;
        let started = Blueprint::composed(plan)?.start(launch, Occupant::Init, &[])?;
        let world = started.world.ok_or_else(advice::no_sandbox)?;
        let sandbox = Box::new(started.running);
        Ok(Booted { channel: started.socket, world, sandbox })
    }

    fn warm_up(&self) {
        let _ = launcher::program();
    }

    fn probe(&self, _: &Outfit, arc_home: &Path) -> Vec<Probe> {
        probe::all(arc_home)
    }
}

/// The fields drop in order: a cgroup can be removed only once init has been reaped.
struct Running {
    /// The kernel ends every process in a PID namespace with its first.
    init: Child,
    /// The user namespace and the mount namespace.
    namespaces: Arc<[OwnedFd; 2]>,
    cgroups: Cgroups,
    private: Vec<PathBuf>,
    tools: Vec<Shown>,
    in_image: bool,
    hosted: bool,
}

impl Sandbox for Running {
    fn show_tools(&mut self, tools: &[Tool]) -> Result<(), Refusal> {
        let wanted = view::of_tools(tools, &self.private, self.in_image)?;
        let before = self.tools.clone();
        let result = self.change_to(&wanted);
        let only_removes = wanted.iter().all(|shown| before.contains(shown));
        if result.is_err() && (only_removes || self.change_to(&before).is_err()) {
            // Something shows that must not.
            self.kill();
        }
        result
    }

    fn coverer(&self) -> Option<Coverer> {
        let (namespaces, in_image) = (Arc::downgrade(&self.namespaces), self.in_image);
        let cover = move |places: &[PathBuf]| {
            let (namespaces, mut launch) = (namespaces.upgrade()?, Launch::start().ok()?);
            let request = Request::Cover(places.iter().map(RawPath::new).collect(), in_image);
            let first = launch.ask(&request, &namespaces.each_ref().map(AsFd::as_fd));
            let rest = std::iter::repeat_with(|| launch.listen());
            let answers = [first].into_iter().chain(rest).take(places.len()).map_while(Result::ok);
            Some(answers.map(|mut answer| answer.descriptors.pop()).collect())
        };
        Some(Box::new(move |places| cover(places).unwrap_or_default()))
    }

    fn memory_kills(&self) -> u64 {
        self.cgroups.memory_kills()
    }

    fn freeze(&mut self) -> Result<Box<dyn Send>, Refusal> {
        freeze::check()?;
        Ok(Box::new(freeze::freeze(self.init.pid())?))
    }

    fn failure(&mut self) -> Option<Refusal> {
        (self.memory_kills() > 0).then(advice::out_of_memory)
    }

    fn kill(&mut self) {
        self.init.kill();
    }
}

impl Running {
    /// Keeps `self.tools` true to what shows, however far the change gets.
    fn change_to(&mut self, wanted: &[Shown]) -> Result<(), Refusal> {
        let missing = |from: &[Shown], among: &[Shown]| -> Vec<Shown> {
            from.iter().filter(|shown| !among.contains(shown)).cloned().collect()
        };
        let (remove, add) = (missing(&self.tools, wanted), missing(wanted, &self.tools));
        if remove.is_empty() && add.is_empty() {
            return Ok(());
        }
        let items = |all: &[Shown]| all.iter().map(|shown| shown.item.clone()).collect();
        let covers = add.iter().flat_map(Shown::covers).collect();
        let request = Request::Change(Change {
            in_image: self.in_image,
            hosted: self.hosted,
            remove: items(&remove),
            add: items(&add),
            covers,
        });
        let mut launch = Launch::start()?;
        let result = launch.ask(&request, &self.namespaces.each_ref().map(AsFd::as_fd));
        let removed = &remove[..launch.changes().min(remove.len())];
        self.tools.retain(|shown| !removed.contains(shown));
        self.tools.extend(add.into_iter().take(launch.changes() - removed.len()));
        result.map(drop)
    }
}
