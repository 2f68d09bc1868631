//! The `namespace` backend: Linux namespaces, seccomp and Landlock, with no helper program.
//!
//! This half decides what a sandbox shows. The guest program makes it so, in a process of its own,
//! since a threaded keeper can neither enter a user namespace nor do much after a fork.

mod advice;
mod cgroup;
mod freeze;
pub(super) mod identity;
mod launcher;
mod probe;
mod view;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use arc_guest::setup::{Boot, Change, RawPath, Request};

use self::cgroup::Cgroups;
use self::launcher::{Child, Launch};
use self::view::Shown;
use super::{Backend, Booted, Outfit, Plan, Probe, Refusal, Sandbox, Tool, image};

pub(super) struct Namespace;

impl Backend for Namespace {
    fn boot(&self, plan: &Plan) -> Result<Booted, Refusal> {
        if plan.outfit.image.is_some() {
            return Err(advice::unexpected("this arc cannot boot an image"));
        }
        // The program loads while the rest is worked out.
        let mut launch = Launch::start()?;
        let identity = identity::of_agent()?;
        let hostname = image::hostname(&plan.hostname);
        let image = view::of_image(&hostname, &plan.author, &plan.authority, &plan.private)?;
        let tools = view::of_tools(&plan.tools, &plan.private)?;
        let cgroups = Cgroups::create(&plan.limits)?;
        identity::hand_over(&plan.home, identity)?;

        let everything = || image.iter().chain(&tools);
        let request = Request::Boot(Boot {
            hostname,
            identity,
            cgroups: cgroups.entrances().map(RawPath::new).collect(),
            home: RawPath::new(&plan.home),
            items: everything().map(|shown| shown.item.clone()).collect(),
            covers: everything().flat_map(Shown::covers).collect(),
        });
        let answer = launch.ask(&request, &[])?;
        let (Some(init), Ok([world, user, mounts])) =
            (answer.forked, <[OwnedFd; 3]>::try_from(answer.descriptors))
        else {
            return Err(advice::unexpected("the guest handed no sandbox over"));
        };
        let private = plan.private.clone();
        let sandbox = Running { init, namespaces: [user, mounts], cgroups, private, tools };
        Ok(Booted { channel: launch.into_channel(), world, sandbox: Box::new(sandbox) })
    }

    fn warm_up(&self) {
        let _ = launcher::program();
    }

    fn probe(&self, _: &Outfit, _: &Path) -> Vec<Probe> {
        probe::all()
    }
}

/// The fields drop in order: a cgroup can be removed only once init has been reaped.
struct Running {
    /// The kernel ends every process in a PID namespace with its first.
    init: Child,
    /// The user namespace and the mount namespace.
    namespaces: [OwnedFd; 2],
    cgroups: Cgroups,
    private: Vec<PathBuf>,
    tools: Vec<Shown>,
}

impl Sandbox for Running {
    fn show_tools(&mut self, tools: &[Tool]) -> Result<(), Refusal> {
        let wanted = view::of_tools(tools, &self.private)?;
        let before = self.tools.clone();
        let result = self.change_to(&wanted);
        let only_removes = wanted.iter().all(|shown| before.contains(shown));
        if result.is_err() && (only_removes || self.change_to(&before).is_err()) {
            // Something shows that must not.
            self.kill();
        }
        result
    }

    fn memory_kills(&self) -> u64 {
        self.cgroups.memory_kills()
    }

    fn freeze(&mut self) -> Result<Box<dyn Send>, Refusal> {
        freeze::check()?;
        Ok(Box::new(freeze::freeze(self.init.pid())?))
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
        let request = Request::Change(Change { remove: items(&remove), add: items(&add), covers });
        let mut launch = Launch::start()?;
        let result = launch.ask(&request, &self.namespaces.each_ref().map(AsFd::as_fd));
        let removed = &remove[..launch.changes().min(remove.len())];
        self.tools.retain(|shown| !removed.contains(shown));
        self.tools.extend(add.into_iter().take(launch.changes() - removed.len()));
        result.map(drop)
    }
}
