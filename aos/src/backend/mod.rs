//! What makes a sandbox. A backend boots a root, and gives one byte stream to the guest in it.

mod hosted;
mod image;
mod namespace;
mod outfit;
mod scratch;
#[cfg(test)]
pub(crate) mod tests;
mod trust;
mod vm;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use arc_guest::setup::WORLD;
pub use arc_spec::Tool;

pub use self::image::in_image;
pub use self::outfit::{Accel, Image, Outfit};
pub use self::vm::kernel;

/// The backends that are built in. The first is the default.
pub const NAMES: &[&str] = &["namespace", "gvisor", "qemu", "firecracker"];
/// The AppArmor profile that lets arc make user namespaces. `@ARC@` stands for the binary's path.
pub const APPARMOR_PROFILE: &str = include_str!("../../../deploy/apparmor/arc");
/// The user and group ID of `agent`, as whom everything in the `host` image runs.
pub(crate) const AGENT_ID: u32 = arc_guest::setup::AGENT_ID;
/// The agent's home in the sandbox.
pub const AGENT_HOME: &str = arc_guest::setup::HOME;
/// The folders of programs in the `host` image.
pub const IMAGE_PATH: &str = arc_guest::setup::IMAGE_PATH;
/// The folder of the sandbox's own `arc`. It goes first in `PATH`, ahead of any copy of the host's.
pub(crate) const COMMANDS: &str = arc_guest::setup::COMMANDS;

/// Tries each thing that the backend called `name` needs from the machine.
pub fn probe(name: &str, outfit: &Outfit, arc_home: &Path) -> Vec<Probe> {
    match named(name, outfit) {
        Ok(backend) => backend.probe(outfit, arc_home),
        Err(refusal) => vec![Probe { feature: "backend", required: true, result: Err(refusal) }],
    }
}

/// The [`NAMES`], and then the plug-ins on the outfit's path.
pub fn all(outfit: &Outfit) -> Vec<String> {
    let plugins =
        hosted::Plugin::names(outfit).into_iter().filter(|name| !NAMES.contains(&&**name));
    NAMES.iter().map(|name| (*name).into()).chain(plugins).collect()
}

/// Refuses a name that is neither one of the [`NAMES`] nor a plug-in on the outfit's path.
pub fn check(name: &str, outfit: &Outfit) -> Result<(), Refusal> {
    named(name, outfit).map(drop)
}

/// Whether the backend called `name` can write a sandbox's memory to disk, and wake it.
pub fn keeps_memory(name: &str, outfit: &Outfit) -> bool {
    named(name, outfit).is_ok_and(|backend| backend.keeps_memory())
}

/// The host's user and group to whom the agent's files belong: the caller's own, unless it is root.
pub fn host_owner() -> Result<(u32, u32), Refusal> {
    namespace::identity::of_agent().map(|agent| (agent.uid, agent.gid))
}

/// The backend with one of the [`NAMES`], or else the plug-in with that name.
pub(crate) fn named(name: &str, outfit: &Outfit) -> Result<Box<dyn Backend>, Refusal> {
    Ok(match name {
        "namespace" => Box::new(namespace::Namespace),
        "gvisor" => Box::new(hosted::Gvisor),
        "qemu" => Box::new(vm::Qemu),
        "firecracker" => Box::new(vm::Firecracker),
        _ => match hosted::Plugin::find(name, outfit) {
            Some(plugin) => Box::new(plugin),
            None => {
                return Err(Refusal {
                    cause: format!("there is no backend called {name:?}"),
                    fix: format!(
                        "use one of {}, or put a program called arc-backend-NAME on PATH",
                        NAMES.join(", ")
                    ),
                });
            }
        },
    })
}

/// One way of isolating programs. Its calls block.
pub(crate) trait Backend: Send + Sync {
    /// Makes a sandbox, or refuses if any part of `plan` cannot be enforced.
    fn boot(&self, plan: &Plan) -> Result<Booted, Refusal>;

    /// Whether its sandboxes can [`save`](Sandbox::save) their memory.
    fn keeps_memory(&self) -> bool {
        false
    }

    /// Brings back the sandbox that was saved in the folder `memory`. Its channel and its world
    /// carry on where they were: there is no new `Ready`, and no new FUSE `INIT`.
    fn wake(&self, _plan: &Plan, _memory: &Path) -> Result<Booted, Refusal> {
        Err(forgetful())
    }

    /// How long after a boot its guest may take to say `Ready`.
    fn patience(&self) -> Duration {
        Duration::from_secs(30)
    }

    /// Does ahead of time the part of a boot that needs no plan. A failure shows at the boot.
    fn warm_up(&self) {}

    /// Tries each thing that this backend needs from the machine.
    fn probe(&self, outfit: &Outfit, arc_home: &Path) -> Vec<Probe>;
}

/// A running sandbox. Dropping it ends every process in it, waits, and frees what it held.
///
/// A process cannot end while the world owes it an answer. So when a sandbox is dropped, its world
/// must be either still served or closed.
pub(crate) trait Sandbox: Send {
    /// Makes these the tools that the sandbox shows, in place of the ones before.
    ///
    /// After a refusal the ones before still show. If a tool cannot be taken away, the sandbox
    /// ends.
    fn show_tools(&mut self, tools: &[Tool]) -> Result<(), Refusal>;

    /// What mounts more connections in its world, if the host's kernel is its own.
    fn coverer(&self) -> Option<Coverer> {
        None
    }

    /// How many processes the kernel has killed for passing the memory limit.
    fn memory_kills(&self) -> u64;

    /// Holds every program still, unknown to them, until the result is dropped.
    fn freeze(&mut self) -> Result<Box<dyn Send>, Refusal>;

    /// Writes its memory in the folder `memory`, which is empty. It runs no further if that works.
    fn save(&mut self, _memory: &Path) -> Result<(), Refusal> {
        Err(forgetful())
    }

    /// Why the guest has gone or never came, if the backend knows: a lack of memory, or the last
    /// words of the program that ran it.
    fn failure(&mut self) -> Option<Refusal> {
        None
    }

    /// Ends every process in the sandbox, and does not wait.
    fn kill(&mut self);
}

/// Mounts a new FUSE connection over each of some folders in a sandbox, and gives those that it
/// could, not yet initialised. It does not keep the sandbox alive.
pub(crate) type Coverer = Box<dyn Fn(&[PathBuf]) -> Vec<Option<OwnedFd>> + Send + Sync>;

fn forgetful() -> Refusal {
    Refusal {
        cause: "this backend cannot keep memory on disk".into(),
        fix: "pause or stop the computer, or use the qemu backend".into(),
    }
}

/// Everything that a sandbox is made from.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    /// The sandbox's host name.
    pub hostname: String,
    /// The host folder that becomes [`AGENT_HOME`]. It exists.
    pub home: PathBuf,
    /// The folder beneath that to show in its place. Another sandbox may put a link in its way.
    pub part_of_home: Option<PathBuf>,
    /// The image, and what else the user chose for the backend.
    pub outfit: Outfit,
    /// The host folder that holds the session's changes to the image, if there is one. It exists.
    pub layer: Option<PathBuf>,
    /// The session's folder, for the backend's own files. It exists, and no bundle carries them.
    pub session: PathBuf,
    /// `$ARC_HOME`.
    pub arc_home: PathBuf,
    /// Host folders that must not show, even beneath the image or a tool. They are canonical.
    pub private: Vec<PathBuf>,
    /// Host programs to show.
    pub tools: Vec<Tool>,
    /// Ceilings on all its processes together.
    pub limits: Limits,
    /// Whom commits are by.
    pub author: Author,
    /// The certificate, in PEM, that programs trust beside the host's roots.
    pub authority: String,
}

/// A sandbox whose root is built. Its guest's first message is `Ready`.
pub(crate) struct Booted {
    /// The byte stream to the guest. The guest exits when it closes.
    pub channel: UnixStream,
    /// The FUSE connection of `/world`, not yet initialised.
    pub world: OwnedFd,
    /// The backend's hold on it.
    pub sandbox: Box<dyn Sandbox>,
}

/// Ceilings on a sandbox. `None` is no ceiling.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes of memory, with swap and `/tmp`.
    pub memory: Option<u64>,
    /// Cores' worth of time.
    pub cpus: Option<f64>,
    /// Processes and threads.
    pub pids: Option<u32>,
}

impl Limits {
    /// Refuses a limit under which not even init could run.
    pub fn check(&self) -> Result<(), Refusal> {
        const MIN_MEMORY: u64 = 4 << 20;
        const MIN_PIDS: u32 = 4;
        const MIN_CPUS: f64 = 0.01;
        let fix = if self.memory.is_some_and(|bytes| bytes < MIN_MEMORY) {
            format!("give `--memory` at least {}MiB", MIN_MEMORY >> 20)
        } else if self.cpus.is_some_and(|cpus| !(cpus.is_finite() && cpus >= MIN_CPUS)) {
            format!("give `--cpus` at least {MIN_CPUS}")
        } else if self.pids.is_some_and(|count| count < MIN_PIDS) {
            format!("give `--pids` at least {MIN_PIDS}")
        } else {
            return Ok(());
        };
        Err(Refusal { cause: "a limit is too low for anything to run".into(), fix })
    }
}

/// The user's git identity.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    /// `user.name`.
    pub name: Option<String>,
    /// `user.email`.
    pub email: Option<String>,
}

/// What a backend cannot do on this machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    /// What went wrong.
    pub cause: String,
    /// What to do about it.
    pub fix: String,
}

/// The result of trying one feature of the machine.
#[derive(Debug, Clone, PartialEq)]
pub struct Probe {
    /// The feature, such as `user namespaces`.
    pub feature: &'static str,
    /// Whether every sandbox needs it.
    pub required: bool,
    /// What was found, or why it does not work.
    pub result: Result<String, Refusal>,
}
