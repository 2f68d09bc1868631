//! What the `namespace` backend asks of the guest program, before any untrusted code runs.
//!
//! The backend starts the program with [`SUBCOMMAND`] and a socket as standard input, sends one
//! [`Request`], and reads [`Report`]s. After a boot, the same socket carries the protocol.

use std::ffi::OsStr;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::protocol;

/// The argument that makes the guest program read a [`Request`].
pub const SUBCOMMAND: &str = "namespace";
/// The user and group ID of everything in a sandbox.
pub const AGENT_ID: u32 = 1000;
/// Where the disk is mounted.
pub const HOME: &str = "/home/agent";
/// Where the world is mounted.
pub const WORLD: &str = "/world";
/// The folder that holds the `arc` command.
pub const COMMANDS: &str = "/run/arc/bin";
/// Where init answers DNS.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
/// The folders that the agent can change, and that a tool may lie beneath.
pub const WRITABLE: [&str; 3] = [HOME, "/tmp", "/var/tmp"];
/// The oldest Landlock that lets a file move between folders.
pub const LANDLOCK_ABI: u32 = 2;

const MAX_DESCRIPTORS: usize = 3;

/// One job for the guest program.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Make a sandbox and become its init. [`Report::Done`] carries the FUSE connection, the user
    /// namespace and the mount namespace.
    Boot(Boot),
    /// Change what a sandbox shows. Carries its user namespace and its mount namespace.
    Change(Change),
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
    /// The host folder that becomes [`HOME`].
    pub home: RawPath,
    /// The read-only part of the root.
    pub items: Vec<Item>,
    /// Host files and folders that show as empty.
    pub covers: Vec<RawPath>,
}

/// A change to the read-only part of a root.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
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

/// Sends one frame, with up to three descriptors.
pub fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let frame = protocol::encode(message)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let sent = rustix::io::retry_on_intr(|| {
        sendmsg(socket, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&frame[sent..])
}

/// Receives one frame and its descriptors, and reads nothing past it.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut header)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    socket.read_exact(&mut header[received.bytes..])?;
    let mut body = vec![0; protocol::body_length(header)?];
    socket.read_exact(&mut body)?;
    Ok((protocol::decode(&body)?, descriptors))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn descriptors_and_odd_paths_arrive_with_their_own_frame() {
        let (near, far) = UnixStream::pair().unwrap();
        let item = Item::Host(RawPath::new(OsStr::from_bytes(b"/opt/\xff\n")));
        send(&near, &Report::Changed, &[]).unwrap();
        send(&near, &item, &[near.as_fd(), near.as_fd()]).unwrap();

        let (first, descriptors) = receive::<Report>(&far).unwrap();
        assert_eq!((first, descriptors.len()), (Report::Changed, 0));
        let (second, descriptors) = receive::<Item>(&far).unwrap();
        assert_eq!((second, descriptors.len()), (item, 2));

        drop((near, descriptors));
        assert_eq!(receive::<Report>(&far).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
