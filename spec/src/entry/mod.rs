//! One line of the log.

mod plain;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::identity::Birth;
use crate::{
    Cost, Did, Digest, Grant, GrantId, Invalid, Net, Permission, Plea, SignedOrder, Text, Time,
    WorldPath, ensure, stored_as_string,
};

/// The most bytes in an entry's line, or in any line of a proof.
pub const MAX_LINE: usize = 1 << 20;

/// An entry, as parsed. [`State::check`](crate::State::check) says whether it may come next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// Its place, from 0.
    pub seq: u64,
    /// The hash of the line before.
    pub prev: Digest,
    /// When, by the host's clock. It never goes back.
    pub time: Time,
    /// Who acted.
    pub actor: Did,
    /// What was done or tried.
    pub action: Action,
    /// How it ended.
    pub outcome: Outcome,
    /// The session whose sandbox acted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The run that acted, where only one can have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The way in, if not a sandbox: `world` for a mount on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// What was acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<WorldPath>,
    /// The new name in a rename or a hard link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<WorldPath>,
    /// What is at `path`, if not a regular file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<FileKind>,
    /// The grant that allowed the action, or that an order is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantId>,
    /// The `seq` of the pending entry that began this change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<u64>,
    /// The most that a pending change may cost, in place of any earlier figure for it.
    #[serde(default, skip_serializing_if = "Cost::is_zero")]
    pub reserved: Cost,
    /// What it cost.
    #[serde(default, skip_serializing_if = "Cost::is_zero")]
    pub cost: Cost,
    /// The hash of the file as read or as left, of a run's executable, of a request that
    /// needs approval, or of a message or its reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Digest>,
    /// A request that left the sandbox, or was to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub net: Option<Box<Net>>,
    /// The `seq` of the `approval.request` whose approval this action used up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<u64>,
    /// The grant that an agent asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plea: Option<Box<Plea>>,
    /// Why it was denied or failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How many refusals this entry stands for, if it is a tally.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// A run's program and arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<Text>>,
    /// The hash of a command that is too long to be given whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command_hash: Option<Digest>,
    /// Where a run's program was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executable: Option<Text>,
    /// A run's exit status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u8>,
    /// The host's end of a mount that is bound, the computer that a fork's disk or memory came
    /// from, or the name of a file that is signed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Text>,
    /// Who started a sub-agent's sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Did>,
    /// What made a sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// A sandbox's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The host programs that a run was shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// The port that is forwarded into a sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<Forward>,
    /// The `seq` of the arrival of the message that this is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<u64>,
    /// Who sent that message, on the host's word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sender: Option<String>,
    /// In the first entry, who the computer is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub birth: Option<Box<Birth>>,
    /// The owner's signature behind a change of authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Box<SignedOrder>>,
    /// A grant that an agent derived from one that it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegated: Option<Grant>,
    /// Random, so that an entry cannot be guessed from its hash.
    pub salt: String,
}

/// A port of the host's loopback that leads to a port of a sandbox's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forward {
    /// The host's.
    pub host: u16,
    /// The sandbox's.
    pub guest: u16,
}

/// Defines an enum whose variants are stored under the given names.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$about:meta])* $variant:ident = $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type {
            $($(#[$about])* $variant,)+
        }

        impl $type {
            /// Every stored name.
            pub const NAMES: &[&str] = &[$($name),+];

            /// Its stored name.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = Invalid;

            fn from_str(name: &str) -> Result<Self, Invalid> {
                match name {
                    $($name => Ok(Self::$variant),)+
                    _ => Err(Invalid::new(format!("{name:?} is not one of {}", Self::NAMES.join(", ")))),
                }
            }
        }

        stored_as_string!($type);
    };
}

named! {
    /// What an entry records.
    Action {
        /// The first entry.
        ComputerCreate = "computer.create",
        /// A host takes over.
        LeaseStart = "lease.start",
        /// It gives its lease up, and the log is sealed until the next.
        LeaseEnd = "lease.end",
        /// The owner's new key reaches the computer.
        OwnerRotate = "owner.rotate",
        /// The owner lets a browser approve, deny and revoke.
        BrowserPair = "browser.pair",
        /// The owner ends that.
        BrowserUnpair = "browser.unpair",
        /// The computer's DID log gets a line.
        DidUpdate = "did.update",
        /// The owner makes a vault, or says which hosts may open it.
        VaultSet = "vault.set",
        /// The owner gives the keeper a vault's key.
        VaultRelease = "vault.release",
        /// A new host supplies its end of a mount.
        MountBind = "mount.bind",
        /// A snapshot of a session's disk was taken.
        DiskSnapshot = "disk.snapshot",
        /// A session's disk became a snapshot's, or empty.
        DiskRestore = "disk.restore",
        /// Staged changes were made in a host folder.
        ReviewAccept = "review.accept",
        /// Staged changes were dropped.
        ReviewDiscard = "review.discard",
        /// What a run changed in a host folder was put back.
        RunUndo = "run.undo",
        /// A source is attached.
        MountAdd = "mount.add",
        /// A source is detached.
        MountRemove = "mount.remove",
        /// A grant is given.
        GrantIssue = "grant.issue",
        /// A grant is ended.
        GrantRevoke = "grant.revoke",
        /// A session's sandbox is up.
        SandboxStart = "sandbox.start",
        /// It is gone.
        SandboxStop = "sandbox.stop",
        /// Its programs are held still.
        SandboxPause = "sandbox.pause",
        /// They go on.
        SandboxResume = "sandbox.resume",
        /// Its memory is on disk, and its runs stay open with no keeper.
        SandboxHibernate = "sandbox.hibernate",
        /// It goes on from that memory.
        SandboxWake = "sandbox.wake",
        /// The host's user opens a way into a session's sandbox.
        PortOpen = "port.open",
        /// They close it.
        PortClose = "port.close",
        /// A message for a session is stored.
        MessageArrive = "message.arrive",
        /// The session's agent is given it.
        MessageDeliver = "message.deliver",
        /// The agent is done with it, or has failed to answer this time.
        MessageReply = "message.reply",
        /// It will not be delivered again.
        MessageFail = "message.fail",
        /// A command starts.
        RunStart = "run.start",
        /// It ended, and its mounts with it.
        RunEnd = "run.end",
        /// A version of a file was read.
        FileRead = "file.read",
        /// A version of a folder was listed.
        FileList = "file.list",
        /// A file was made or its bytes changed.
        FileWrite = "file.write",
        /// A folder, a symbolic link, a pipe or a socket was made.
        FileCreate = "file.create",
        /// A mode or times were set.
        FileAttr = "file.attr",
        /// A hard link was made.
        FileLink = "file.link",
        /// A name was moved.
        FileRename = "file.rename",
        /// Two names were swapped.
        FileExchange = "file.exchange",
        /// A name was removed.
        FileDelete = "file.delete",
        /// The computer put its name to a file.
        FileSign = "file.sign",
        /// A tool was run.
        ToolCall = "tool.call",
        /// A request, a WebSocket or a tunnel went through the gateway.
        NetRequest = "net.request",
        /// The computer is about to see something sensitive.
        ComputerMark = "computer.mark",
        /// The owner lifted the mark.
        ComputerUnmark = "computer.unmark",
        /// An action waits for the owner's approval.
        ApprovalRequest = "approval.request",
        /// An agent asks for a grant.
        GrantRequest = "grant.request",
        /// The owner said yes to either.
        RequestApprove = "request.approve",
        /// The owner said no.
        RequestDeny = "request.deny",
        /// The owner said what became of a request.
        EffectSettle = "effect.settle",
    }
}

named! {
    /// How an action ended.
    Outcome {
        /// It was done.
        Ok = "ok",
        /// It was refused, and nothing happened.
        Denied = "denied",
        /// It was allowed and did not finish. Part of it may have happened.
        Failed = "failed",
        /// It is about to happen.
        Pending = "pending",
    }
}

named! {
    /// What a path holds, other than a regular file.
    FileKind {
        /// A folder.
        Folder = "folder",
        /// A symbolic link.
        Symlink = "symlink",
        /// A pipe, a socket or a device.
        Special = "special",
    }
}

impl Action {
    /// What a grant must allow, if this is an action on a file or a tool.
    pub fn permission(self) -> Option<Permission> {
        use Action::*;
        match self {
            FileRead | FileList => Some(Permission::Read),
            FileWrite | FileCreate | FileAttr | FileLink | FileRename | FileExchange
            | FileDelete => Some(Permission::Write),
            ToolCall => Some(Permission::Exec),
            _ => None,
        }
    }

    /// Whether this needs a grant.
    pub fn is_in_world(self) -> bool {
        self == Self::NetRequest || self.permission().is_some()
    }
}

impl Entry {
    /// An entry that has yet to be given its place, time and salt.
    pub fn new(actor: Did, action: Action, outcome: Outcome) -> Self {
        Self {
            seq: 0,
            prev: Digest::default(),
            time: Time::default(),
            actor,
            action,
            outcome,
            session: None,
            run: None,
            via: None,
            path: None,
            to: None,
            kind: None,
            grant: None,
            began: None,
            reserved: Cost::default(),
            cost: Cost::default(),
            content: None,
            net: None,
            approval: None,
            plea: None,
            reason: None,
            count: None,
            command: None,
            command_hash: None,
            executable: None,
            status: None,
            source: None,
            parent: None,
            backend: None,
            image: None,
            tools: Vec::new(),
            port: None,
            message: None,
            sender: None,
            birth: None,
            order: None,
            delegated: None,
            salt: String::new(),
        }
    }

    /// Reads a line, without its newline. It takes only what [`Self::to_line`] writes.
    pub fn parse(line: &[u8]) -> Result<Self, Invalid> {
        ensure!(line.len() <= MAX_LINE, "the line is longer than {MAX_LINE} bytes");
        plain::parse(line).map_or_else(|| Self::parse_any(line), Ok)
    }

    /// The format that a line names, which only an entry that a later release added does.
    pub fn later_format(line: &[u8]) -> Option<u32> {
        #[derive(Deserialize)]
        struct Marked {
            format: u32,
        }
        serde_json::from_slice(line).ok().map(|it: Marked| it.format).filter(|format| *format > 1)
    }

    fn parse_any(line: &[u8]) -> Result<Self, Invalid> {
        let entry: Self = serde_json::from_slice(line).map_err(|error| {
            Invalid::new(match Self::later_format(line) {
                Some(format) => format!("the entry has format {format}, and this arc reads 1"),
                None => format!("the line is not an entry: {error}"),
            })
        })?;
        // Two parsers can disagree on a repeated key, a carriage return or a time's last digits.
        ensure!(entry.to_line()? == line, "the line is not in an entry's one spelling");
        Ok(entry)
    }

    /// The line, without its newline.
    pub fn to_line(&self) -> Result<Vec<u8>, Invalid> {
        let mut line = Vec::with_capacity(640);
        serde_json::to_writer(&mut line, self).map_err(Invalid::new)?;
        ensure!(line.len() <= MAX_LINE, "the entry would be longer than {MAX_LINE} bytes");
        Ok(line)
    }

    /// The hashes of what was read, written or sent, which a mount may have kept.
    pub fn payloads(&self) -> impl Iterator<Item = Digest> {
        let net = self.net.iter().flat_map(|net| [net.head, net.sent, net.received]).flatten();
        self.content.into_iter().chain(net)
    }

    /// The entry that follows this pending one with `outcome`, before its figures are filled in.
    pub fn sequel(&self, outcome: Outcome) -> Self {
        Self {
            outcome,
            began: Some(self.began.unwrap_or(self.seq)),
            reserved: Cost::default(),
            ..self.clone()
        }
    }
}
