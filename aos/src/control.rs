//! What a client and a keeper say to each other, framed as the guest protocol is.
//!
//! The socket is in the computer's folder, so only the home's user can reach it. The keeper speaks
//! first, and a connection then carries one request. A run, an attachment and a mounted world last
//! for as long as their connection.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use arc_guest::protocol::{Stream, TerminalSize};
pub use arc_spec::Forward as Port;
use arc_spec::{Did, Text, Time};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::Error;
use crate::backend::{Author, Limits, Outfit, Tool};
use crate::mail::{Letter, Message};
use crate::secrets::Secret;
use crate::vault::VaultKey;
use crate::visit::{Task, Yield};

/// Raised whenever a message changes.
pub(crate) const VERSION: u32 = 5;

/// What a sandbox is made from, should one be needed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Machine {
    /// The session whose sandbox it is.
    pub session: String,
    /// The backend's name.
    pub backend: String,
    /// The image's name.
    pub image: String,
    /// What the backend needs besides.
    pub outfit: Outfit,
    /// Its ceilings.
    pub limits: Limits,
    /// The tools that the computer always has.
    pub tools: Vec<Tool>,
    /// How the host itself reaches the network.
    pub uplink: Uplink,
    /// When it sleeps.
    pub policy: Policy,
}

/// How long a session that is not busy waits before each step towards sleep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// Until it is paused.
    pub pause_after: After,
    /// Until it is hibernated, or stopped where it cannot be.
    pub sleep_after: After,
}

/// One of those waits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum After {
    /// A short one if the agent is known to be waiting, and else for ever.
    #[default]
    Usual,
    /// For ever.
    Never,
    /// This many milliseconds, whether or not the agent has said that it waits.
    Millis(u64),
}

/// What a session runs when it wakes. The keeper gives each run its ID.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Agent {
    /// What is started unless it runs already.
    pub command: Option<Job>,
    /// What runs once for each message.
    pub on_message: Option<Job>,
}

/// A call for a session to be up, with its agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summons {
    /// Its sandbox.
    pub machine: Machine,
    /// Its agent.
    pub agent: Agent,
    /// Whether it stays up until its agent says `arc idle`, or a time that was set has passed.
    pub keep: bool,
    /// Whether it ends a pause that a user has asked for.
    pub resumes: bool,
}

/// What would be lost if a session slept now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Activity {
    /// Nothing: its agent has ended, or says that it waits.
    Waiting,
    /// Whatever its programs are doing by themselves.
    Quiet,
    /// A message, a request, a tool call, a connection or a client.
    Busy,
}

impl Policy {
    /// That of a session which never sleeps by itself.
    pub const NEVER: Self = Self { pause_after: After::Never, sleep_after: After::Never };
}

impl Agent {
    pub(crate) fn is_empty(&self) -> bool {
        self.command.is_none() && self.on_message.is_none()
    }
}

/// What the gateway takes from the user's environment.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Uplink {
    /// The host's proxy for HTTPS and tunnels.
    pub https_proxy: Option<String>,
    /// Its proxy for plain HTTP.
    pub http_proxy: Option<String>,
    /// What it dials directly.
    pub no_proxy: Option<String>,
    /// Files of roots that it believes besides the system's.
    pub roots: Vec<OsString>,
    /// The user's price table.
    pub prices: Option<String>,
}

/// A proxy's URL may hold a password.
impl std::fmt::Debug for Uplink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Uplink")
    }
}

/// A command to run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Job {
    /// The run's ID, which the mounts that end with it name.
    pub id: String,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Variables beyond the usual ones. A later one replaces an earlier one.
    pub env: Vec<(OsString, OsString)>,
    /// The caller's folder on the host. The run starts there, if the world has it.
    pub caller_folder: Option<OsString>,
    /// Where to start instead, or where to go from there if it is relative.
    pub workdir: Option<OsString>,
    /// Gives the run a terminal.
    pub terminal: Option<TerminalSize>,
    /// Tools for this run alone.
    pub tools: Vec<Tool>,
    /// Secrets from the caller's environment, by name. They serve this run's mounts alone.
    pub secrets: Vec<(String, Secret)>,
    /// Whether standard error goes where standard output does, in order.
    pub merged: bool,
    /// Ports that lead into the sandbox while it runs.
    pub ports: Vec<Port>,
    /// How long it may take.
    pub timeout: Option<Duration>,
    /// Whether it outlives its client, and keeps the sandbox up.
    pub detach: bool,
}

/// What a keeper is doing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    /// The keeper's process.
    pub pid: u32,
    /// The sessions whose sandboxes are up.
    pub sessions: Vec<String>,
    /// Those of them that are paused.
    pub paused: Vec<String>,
    /// Those that are up for their runs alone: not paused, and told of no agent.
    pub agentless: Vec<String>,
    /// What each of them is doing.
    pub activity: BTreeMap<String, Activity>,
    /// The vaults whose keys it has.
    pub vaults: Vec<String>,
    /// Their runs, oldest first, with the latest detached ones that have ended.
    pub runs: Vec<RunStatus>,
}

/// One run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunStatus {
    /// Its ID.
    pub run: String,
    /// Its session.
    pub session: String,
    /// The start of its command.
    pub command: Vec<Text>,
    /// When it started.
    pub started: Time,
    /// Whether it outlives its client.
    pub detached: bool,
    /// Its exit status, if it has ended.
    pub status: Option<u8>,
    /// The ID of its first process in the sandbox, on the guest's word.
    pub pid: Option<u32>,
}

/// A run that a client now sees.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Joined {
    /// Its ID.
    pub run: String,
    /// Its session.
    pub session: String,
    /// Whether the run has a terminal.
    pub terminal: bool,
    /// Whether its program was started. If not, its ending follows at once, and says why.
    pub started: bool,
    /// Where in the log, in bytes, the entries since its start begin.
    pub log_offset: u64,
}

/// How a run ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ending {
    /// Its exit status.
    pub status: u8,
    /// Why, if it could not start or arc ended it.
    pub cause: Option<Error>,
    /// What ended it early, even if its program then chose its own status.
    pub cut: Option<Cut>,
}

/// What ends a run before its program is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cut {
    /// It passed its limit of time or of memory.
    Limit,
    /// Its sandbox was stopped, or failed.
    Sandbox,
}

impl RunStatus {
    /// As much of `command` as a list of runs gives.
    pub fn listed(command: &[OsString]) -> Vec<Text> {
        abridged(command, 512)
    }
}

/// As much of a command as fits in `room` bytes.
pub(crate) fn abridged(command: &[OsString], mut room: usize) -> Vec<Text> {
    let fit = |word: &OsString| {
        let length = word.len().min(room.checked_sub(1)?);
        room -= length + 1;
        Some(Text::from_bytes(&word.as_bytes()[..length]))
    };
    command.iter().map_while(fit).collect()
}

/// The keeper's first frame. It keeps this shape in every version.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub version: u32,
    pub pid: u32,
}

/// Signed orders, as JSON: their stored form is the only one that their signatures cover.
pub(crate) type Orders = String;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
    /// Waits until no other client is signing orders, and keeps them waiting until the next request
    /// has been obeyed. Orders are numbered, so only one client can sign at a time.
    Turn,
    /// Hands over keys of vaults. It gets no reply, and another request follows.
    Unlock(Vec<VaultKey>),
    /// Makes a one-time key, for a release that comes within a minute.
    Offer,
    /// Forgets the key of one vault, or of all.
    Lock(Option<String>),
    Obey(Orders),
    Summon(Box<Summons>),
    /// Stores a message, and then wakes its session if so told.
    Post(Letter, Option<Box<Summons>>),
    /// Waits until this message of a session is finished, or for so long. If the client says that
    /// it would wake the session, only until that is needed.
    Await(String, u64, Option<Duration>, bool),
    /// Puts a session to sleep, unless it is busier than this.
    Sleep(String, Activity),
    /// Stops one session, or all, giving their runs this long to end.
    Stop(Option<String>, Duration),
    /// Holds a session's programs still.
    Pause(String),
    /// Writes a session's memory to disk, and ends its sandbox.
    Hibernate(String),
    /// Makes the memory in a session's folder, which that computer saved, this one's.
    Adopt(String, Did),
    /// Forwards a port into a session's sandbox, until the connection ends.
    Port(String, Port),
    /// Wakes a session, and connects to a port in it. After [`Reply::Done`] and one byte from the
    /// client, this connection is that one.
    Dial(Box<Summons>, Port),
    /// Stops everything, and ends the keeper.
    Quit,
    Run(Box<Machine>, Box<Job>, Orders),
    /// Sees the run whose ID starts so.
    Attach(String),
    /// Sends a signal to the run whose ID starts so.
    Kill(String, i32),
    /// Mounts a session's world on this host folder.
    World(String, OsString, Uplink),
    /// Opens a session's world for an agent outside, until the connection ends.
    Visit(Box<Machine>),
    /// Does one thing in the world of this visit, unless the connection ends first.
    Task(u64, Task),
    /// Keeps a session's disk from changing until the connection ends: by stopping its sandbox if
    /// so told, or else by holding it still. Notes may follow.
    Hold(String, bool),
    /// Records this entry, as JSON, durably.
    Note(String),
    /// The answer to [`Reply::Cold`].
    Author(Author),
}

impl Request {
    /// The session that this may let anything into, or change the disk of.
    pub(crate) fn uses(&self) -> Option<&str> {
        Some(match self {
            Self::Summon(summons) if !summons.agent.is_empty() => &summons.machine.session,
            Self::Dial(summons, _) => &summons.machine.session,
            Self::Run(machine, ..) => &machine.session,
            Self::Visit(machine) => &machine.session,
            Self::Post(Letter { session, .. }, _)
            | Self::Port(session, _)
            | Self::World(session, ..)
            | Self::Hold(session, true) => session,
            _ => return None,
        })
    }
}

/// From a client that sees a run.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Steer {
    Input(ByteBuf),
    InputEnd,
    /// Ends the input even of a detached run.
    CloseInput,
    Resize(TerminalSize),
    Signal(i32),
    CloseOutput(Stream),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    Failed(Error),
    /// Something that the user should know. Another reply follows.
    Notice(Error),
    /// A sandbox must be made, and the keeper needs the user's git identity for it.
    Cold,
    Status(Status),
    /// The run of the computer's command, if that had to be started.
    Summoned(Option<String>),
    Posted(Box<Message>),
    /// The recipient of a one-time key.
    Offered(String),
    /// The `seq` of a note.
    Noted(u64),
    /// The host's port that is forwarded.
    Listening(u16),
    /// The number of a visit.
    Visiting(u64),
    /// What a task came to, or the reason to give the agent.
    Performed(Result<Yield, String>),
    Joined(Joined),
    /// The ID of the run's first process. Any output before this is from before the client came.
    Started(u32),
    Output(Stream, ByteBuf),
    /// The client may send this many more bytes of input.
    Credit(u32),
    Ended(Ending),
}
