//! What makes a sandbox. A backend boots a root, and gives one byte stream to the guest in it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The user and group ID of `agent`, as whom everything in a sandbox runs.
pub(crate) const AGENT_ID: u32 = 1000;
/// The agent's home in the sandbox.
pub const AGENT_HOME: &str = "/home/agent";
/// The folders of programs in the `host` image.
pub const IMAGE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// One way of isolating programs. Its calls block.
pub(crate) trait Backend: Send + Sync {
    /// Makes a sandbox, or refuses if any part of `plan` cannot be enforced.
    fn boot(&self, plan: &Plan) -> Result<Booted, Refusal>;

    /// Tries each thing that this backend needs from the machine.
    fn probe(&self) -> Vec<Probe>;
}

/// A running sandbox. Dropping it ends every process in it, waits, and frees what it held.
pub(crate) trait Sandbox: Send {
    /// Makes these the tools that the sandbox shows, in place of the ones before.
    fn show_tools(&mut self, tools: &[Tool]) -> Result<(), Refusal>;

    /// How many processes the kernel has killed for passing the memory limit.
    fn memory_kills(&self) -> u64;

    /// Ends every process in the sandbox, and does not wait.
    fn kill(&mut self);
}

/// Everything that a sandbox is made from.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    /// The sandbox's host name.
    pub hostname: String,
    /// The host folder that becomes [`AGENT_HOME`]. It exists.
    pub home: PathBuf,
    /// Host folders that must not show, even beneath the image or a tool. They are canonical.
    pub private: Vec<PathBuf>,
    /// Host programs to show.
    pub tools: Vec<Tool>,
    /// Ceilings on all its processes together.
    pub limits: Limits,
    /// Whom commits are by.
    pub author: Author,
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

/// The user's git identity.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    /// `user.name`.
    pub name: Option<String>,
    /// `user.email`.
    pub email: Option<String>,
}

/// A host program's install, shown read-only at the paths that it has on the host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    /// What the user asked for.
    pub name: String,
    /// The files and folders to show. They are canonical.
    pub shown: Vec<PathBuf>,
    /// Symbolic links to make, each with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Files and folders within `shown` to cover, since they may hold credentials.
    pub covered: Vec<PathBuf>,
    /// Folders to put at the front of `PATH`.
    pub path: Vec<PathBuf>,
    /// Other variables that it needs.
    pub env: BTreeMap<String, String>,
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
