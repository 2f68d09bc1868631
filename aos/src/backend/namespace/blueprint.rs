//! Works out a root from a plan, and has the guest program build it.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use arc_guest::setup::{Boot, Item, Occupant, RawPath, Request};

use super::cgroup::Cgroups;
use super::launcher::Launch;
use super::view::{self, Shown};
use super::{Running, advice, identity, overlay};
use crate::backend::{Author, Limits, Plan, Refusal, image};

/// A request for a sandbox, and what is to be held of it afterwards.
pub(super) struct Blueprint {
    pub(super) boot: Boot,
    cgroups: Cgroups,
    private: Vec<PathBuf>,
    tools: Vec<Shown>,
}

/// A sandbox whose occupant is starting.
pub(super) struct Started {
    pub(super) running: Running,
    /// The stream to its first process.
    pub(super) socket: UnixStream,
    pub(super) world: Option<OwnedFd>,
}

impl Blueprint {
    /// The root that the agent sees, on any backend.
    pub(super) fn composed(plan: &Plan) -> Result<Self, Refusal> {
        let Plan { author, authority, private, outfit, .. } = plan;
        let hostname = image::hostname(&plan.hostname);
        let tools = view::of_tools(&plan.tools, private, outfit.image.is_some())?;
        let mut made = Self::empty(&hostname, &plan.arc_home, private, &plan.limits)?;
        let agent = made.boot.identity;
        match &outfit.image {
            Some(image) => made.boot.layers = Some(overlay::layers(plan, image, &hostname, agent)?),
            None => {
                made.show(&view::of_image(&hostname, author, authority, private)?);
                image::rename_agent(&mut made.boot.items, &plan.tools);
            }
        }
        made.show(&tools);
        made.tools = tools;
        made.set_home(&plan.home)?;
        made.boot.part_of_home = plan.part_of_home.as_deref().map(RawPath::new);
        Ok(made)
    }

    /// The host's programs, and nothing of any computer's.
    pub(super) fn bare(base: &Path, private: &[PathBuf], limits: &Limits) -> Result<Self, Refusal> {
        let mut made = Self::empty("arc", base, private, limits)?;
        made.show(&view::of_image("arc", &Author::default(), "", private)?);
        Ok(made)
    }

    pub(super) fn set_home(&mut self, home: &Path) -> Result<(), Refusal> {
        self.boot.home = Some(RawPath::new(home));
        identity::hand_over(home, self.boot.identity)
    }

    /// Adds the covers of `shown`, and returns its items.
    pub(super) fn cover(&mut self, shown: &[Shown]) -> Vec<Item> {
        self.boot.covers.extend(shown.iter().flat_map(Shown::covers));
        shown.iter().map(|shown| shown.item.clone()).collect()
    }

    pub(super) fn start(
        self,
        mut launch: Launch,
        occupant: Occupant,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Started, Refusal> {
        let Self { boot, cgroups, private, tools } = self;
        let (in_image, hosted) = (boot.layers.is_some(), matches!(occupant, Occupant::Host(..)));
        let answer = launch.ask(&Request::Boot(Box::new(Boot { occupant, ..boot })), descriptors);
        let starved = || cgroups.memory_kills() > 0;
        let answer = answer.map_err(|e| if starved() { advice::out_of_memory() } else { e })?;
        let mut handed = answer.descriptors.into_iter();
        let (Some(init), Some(user), Some(mounts)) = (answer.forked, handed.next(), handed.next())
        else {
            return Err(advice::no_sandbox());
        };
        let namespaces = [user, mounts].into();
        let running = Running { init, namespaces, cgroups, private, tools, in_image, hosted };
        Ok(Started { running, socket: launch.into_channel(), world: handed.next() })
    }

    fn empty(
        hostname: &str,
        base: &Path,
        private: &[PathBuf],
        limits: &Limits,
    ) -> Result<Self, Refusal> {
        let cgroups = Cgroups::create(limits)?;
        let boot = Boot {
            hostname: hostname.into(),
            identity: identity::of_agent()?,
            cgroups: cgroups.entrances().map(RawPath::new).collect(),
            base: RawPath::new(base),
            home: None,
            part_of_home: None,
            layers: None,
            items: Vec::new(),
            covers: Vec::new(),
            kvm: false,
            occupant: Occupant::Init,
        };
        Ok(Self { boot, cgroups, private: private.into(), tools: Vec::new() })
    }

    fn show(&mut self, shown: &[Shown]) {
        let items = self.cover(shown);
        self.boot.items.extend(items);
    }
}
