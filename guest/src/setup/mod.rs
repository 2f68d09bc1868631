//! What the `namespace` backend asks of the guest program, before any untrusted code runs.
//!
//! The backend starts the program with [`SUBCOMMAND`] and a socket as standard input, sends one
//! [`Request`], and reads [`Report`]s. After a boot, the same socket carries the protocol.

mod wire;

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use self::wire::{receive, send};

/// The argument that makes the guest program read a [`Request`].
pub const SUBCOMMAND: &str = "namespace";
/// The argument that makes it init of a sandbox that another program made. The agent's ID follows.
pub const HOSTED: &str = "hosted";
/// The variable that is set for such an init if its kernel is gVisor.
pub const GVISOR: &str = "ARC_GVISOR";
/// Where an [`Occupant::Host`] finds the root that it is to boot.
pub const GUEST_ROOT: &str = "/guest";
/// The guest program, in every root but the `host` image's under [`Occupant::Init`].
pub const GUEST_PATH: &str = "/run/arc/guest";
/// The user and group ID of everything in a sandbox, unless it has an image.
pub const AGENT_ID: u32 = 1000;
/// Where the disk is mounted.
pub const HOME: &str = "/home/agent";
/// Where the world is mounted.
pub const WORLD: &str = "/world";
/// The folder that holds the `arc` command.
pub const COMMANDS: &str = "/run/arc/bin";
/// The usual folders of programs.
pub const IMAGE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Where init answers DNS.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
/// The folders that the agent can change, and that a tool may lie beneath.
pub const WRITABLE: [&str; 3] = [HOME, "/tmp", "/var/tmp"];
/// The oldest Landlock that lets a file move between folders.
pub const LANDLOCK_ABI: u32 = 2;

/// One job for the guest program.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Make a sandbox and become its first process. [`Report::Done`] carries the user namespace, the
    /// mount namespace, and the FUSE connection if there is a world.
    Boot(Box<Boot>),
    /// Change what a sandbox shows. Carries its user namespace and its mount namespace.
    Change(Change),
    /// Mount a new FUSE connection over each of these folders of the world, in a root that is an
    /// image or not. Carries the same two. Each gets a [`Report::Done`], with its connection if it has one.
    Cover(Vec<RawPath>, bool),
    /// Try one feature of the kernel.
    Try(Trial, Identity),
}

/// Everything that a sandbox is made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    /// Its host name.
    pub hostname: String,
    /// Who the agent is outside.
    pub identity: Identity,
    /// The `cgroup.procs` files to put init in.
    pub cgroups: Vec<RawPath>,
    /// A host folder from which the paths beneath it are opened.
    pub base: RawPath,
    /// The host folder that becomes [`HOME`].
    pub home: Option<RawPath>,
    /// The folder beneath it to show in its place. No link is followed on the way there.
    pub part_of_home: Option<RawPath>,
    /// The image that the root is made of, unless it is made of `items` alone.
    pub layers: Option<Layers>,
    /// The read-only part of the root.
    pub items: Vec<Item>,
    /// Host files and folders that show as empty.
    pub covers: Vec<RawPath>,
    /// Whether the root has `/dev/kvm`.
    pub kvm: bool,
    /// What runs in it.
    pub occupant: Occupant,
}

/// What runs in a sandbox. A command gets the request's descriptors: the first as its standard
/// input, and the rest from 3 on. It ends when the socket closes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Occupant {
    /// Init.
    Init,
    /// This command, confined as init is. There is no world.
    Confined(Vec<RawPath>),
    /// This command, which makes a sandbox of its own on [`GUEST_ROOT`]. It is root of a user
    /// namespace, in a root that is made of these items.
    Host(Vec<RawPath>, Vec<Item>),
}

/// An image, with a session's changes over it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layers {
    /// The image's folders, highest first.
    pub lower: Vec<RawPath>,
    /// The folder that holds the next two, which are relative to it.
    pub session: RawPath,
    /// The session's changes.
    pub upper: RawPath,
    /// The overlay's work folder.
    pub work: RawPath,
    /// Read-only files with their text, whatever the image or the session has there.
    pub files: Vec<(RawPath, String)>,
    /// Amendments to the image, which the agent can change as it can the rest.
    pub patches: Vec<Patch>,
}

/// An amendment to one file of an image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    /// The file. The image's links are followed, within the image.
    pub path: RawPath,
    /// What to add to it, if the image has it.
    pub added: Option<String>,
    /// What it holds, if the image lacks it.
    pub default: Option<String>,
}

/// A change to the read-only part of a root.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// Whether the root is an image.
    pub in_image: bool,
    /// Whether the root is at [`GUEST_ROOT`].
    pub hosted: bool,
    /// What to take away first.
    pub remove: Vec<Item>,
    /// What to add then.
    pub add: Vec<Item>,
    /// Host files and folders within `add` that show as empty.
    pub covers: Vec<RawPath>,
}

/// The host's IDs for the agent.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Its user.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
}

/// One read-only thing in a root.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Item {
    /// The host's file or folder at this path, which passes through no symbolic link.
    Host(RawPath),
    /// A symbolic link and its target.
    Link(RawPath, RawPath),
    /// A file and its text.
    File(RawPath, String),
    /// A file that holds the second one, which is already in the root, and then this text. It also
    /// shows in place of the second.
    Extended(RawPath, RawPath, String),
}

/// A feature that can be tried alone.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Trial {
    /// Making the namespaces, and using a capability in them.
    Namespaces,
    /// Mounting FUSE in them.
    Fuse,
    /// Installing the system call filter.
    Seccomp,
    /// Entering a Landlock domain.
    Landlock,
}

/// How a request is going.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// This process is in the new namespaces. It is the backend's own child, to kill and to reap.
    Forked(i32),
    /// The next item of a [`Change`] was removed or added.
    Changed,
    /// The request is done, with what a trial found.
    Done(String),
    /// The request failed.
    Failed(Fault),
    /// The end of what the occupant's command has written to standard error so far.
    Said(String),
    /// The occupant's command ended with this status, and these last words on standard error.
    Ended(i32, String),
}

/// What went wrong.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// The stage, from which the backend picks a fix.
    pub stage: Stage,
    /// The cause, for a person.
    pub cause: String,
    /// The kernel's error number, if it gave one.
    pub errno: Option<i32>,
}

/// The parts of setting up that fail for different reasons.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Making or entering namespaces, and the first use of a capability in them.
    Namespaces,
    /// Joining a cgroup.
    Cgroup,
    /// Opening and mounting FUSE.
    Fuse,
    /// Mounting `/proc`.
    Proc,
    /// Showing an [`Item`].
    Item,
    /// Mounting an image under the session's layer.
    Overlay,
    /// Mounting on a place that the session's layer has changed.
    Layer,
    /// The rest of the root.
    Root,
    /// Landlock.
    Landlock,
    /// The system call filter.
    Seccomp,
}

/// A path that need not be UTF-8, as serde would have a `PathBuf` be.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RawPath(ByteBuf);

impl RawPath {
    /// Copies a path.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self(path.as_ref().as_os_str().as_bytes().to_vec().into())
    }

    /// The path.
    pub fn get(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

/// The agent's user and group ID in a sandbox. In an image it is root, to install packages.
pub fn agent_id(in_image: bool) -> u32 {
    if in_image { 0 } else { AGENT_ID }
}

impl Item {
    /// Where it is in the sandbox.
    pub fn path(&self) -> &Path {
        let (Self::Host(path)
        | Self::Link(path, _)
        | Self::File(path, _)
        | Self::Extended(path, ..)) = self;
        path.get()
    }
}
