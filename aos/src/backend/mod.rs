//! What makes a sandbox. A backend boots a root, and gives one byte stream to the guest in it.

mod image;
mod namespace;
#[cfg(test)]
pub(crate) mod tests;
mod trust;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use arc_guest::setup::WORLD;

pub use self::image::in_image;
use self::trust::{AUTHORITY, BUNDLE};

/// The backends that are built in. The first is the default.
pub const NAMES: &[&str] = &["namespace"];
/// The AppArmor profile that lets arc make user namespaces. `@ARC@` stands for the binary's path.
pub const APPARMOR_PROFILE: &str = include_str!("../../../deploy/apparmor/arc");
/// The user and group ID of `agent`, as whom everything in a sandbox runs.
pub(crate) const AGENT_ID: u32 = arc_guest::setup::AGENT_ID;
/// The agent's home in the sandbox.
pub const AGENT_HOME: &str = arc_guest::setup::HOME;
/// The folders of programs in the `host` image.
pub const IMAGE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The folder of the sandbox's own `arc`. It goes first in `PATH`, ahead of any copy of the host's.
pub(crate) const COMMANDS: &str = arc_guest::setup::COMMANDS;
/// Variables that every run in the `host` image needs.
pub const IMAGE_ENV: [(&str, &str); 13] = [
    // A git that was built for another prefix than `/usr` would miss the author.
    ("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
    // OpenSSL, Go, httpx, uv and Codex read the first. The others bring roots of their own.
    ("SSL_CERT_FILE", BUNDLE),
    ("AWS_CA_BUNDLE", BUNDLE),
    ("CARGO_HTTP_CAINFO", BUNDLE),
    ("CURL_CA_BUNDLE", BUNDLE),
    ("GIT_SSL_CAINFO", BUNDLE),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", BUNDLE),
    ("HTTPLIB2_CA_CERTS", BUNDLE),
    ("NIX_SSL_CERT_FILE", BUNDLE),
    ("PIP_CERT", BUNDLE),
    ("REQUESTS_CA_BUNDLE", BUNDLE),
    // These add to the program's own roots, and a whole bundle would slow each start.
    ("DENO_CERT", AUTHORITY),
    ("NODE_EXTRA_CA_CERTS", AUTHORITY),
];

/// Tries each thing that the backend called `name` needs from the machine.
pub fn probe(name: &str) -> Vec<Probe> {
    let unknown = || Refusal {
        cause: format!("there is no backend called {name:?}"),
        fix: format!("use one of: {}", NAMES.join(", ")),
    };
    match named(name) {
        Some(backend) => backend.probe(),
        None => vec![Probe { feature: "backend", required: true, result: Err(unknown()) }],
    }
}

/// The backend with one of the [`NAMES`].
pub(crate) fn named(name: &str) -> Option<&'static dyn Backend> {
    (name == "namespace").then_some(&namespace::Namespace)
}

/// One way of isolating programs. Its calls block.
pub(crate) trait Backend: Send + Sync {
    /// Makes a sandbox, or refuses if any part of `plan` cannot be enforced.
    fn boot(&self, plan: &Plan) -> Result<Booted, Refusal>;

    /// Does ahead of time the part of a boot that needs no plan. A failure shows at the boot.
    fn warm_up(&self) {}

    /// Tries each thing that this backend needs from the machine.
    fn probe(&self) -> Vec<Probe>;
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

    /// How many processes the kernel has killed for passing the memory limit.
    fn memory_kills(&self) -> u64;

    /// Holds every program still, unknown to them, until the result is dropped.
    fn freeze(&mut self) -> Result<Box<dyn Send>, Refusal>;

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
