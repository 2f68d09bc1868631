//! The `arc` command inside a sandbox, and the tools that it runs.

mod line;
mod mail;
mod spawn;

use std::io;
use std::sync::{Arc, OnceLock, Weak};

use arc_guest::calls::{self, FromCaller, ToCaller};
use arc_guest::protocol::Stream as Output;
use arc_spec::{WorldPath, printable};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use self::line::{Ear, Mouth};
use super::Keeper;
use super::net::{Callee, Stream};
use super::sandbox::Sandbox;
use super::session::Session;
use crate::monitor::Stop;
use crate::outside::{Border, Failure};
use crate::worlds::{CallError, MAX_TOOL_BYTES};

const USAGE: &str =
    "usage: arc spawn [--grant /PATH:ACTIONS]... [--budget KIND=N[/PERIOD]]... [--expires D]
                 [--purpose TEXT] [--home DIR] [--env K=V]... -- COMMAND...
       arc request (/PATH | URL) [--allow read|write|exec] --purpose TEXT
       arc sign FILE
       arc recv [--json]
       arc reply (TEXT | -)
       arc idle [--wake-in D]

`spawn` runs a sub-agent: its own DID, sandbox and empty home, with only those parts of your grants.
  ACTIONS are read, write or exec, with commas. What it spends counts against your budgets too.
  --home makes that folder of your home its home. It has your standard input and output.
`request` asks your owner for a grant. If they give it, it shows in /world/README.md.
`sign` prints a credential, by this computer's DID, that it made the file.
`recv` waits for this session's next message and prints it. `reply` answers it, with - from standard input.
`idle` says that you may be put to sleep, and returns once there is a message or D has passed.
";

/// How many bytes of its tools' input and output are held for a sandbox, beside those of the calls
/// that have their turn.
const ROOM: usize = 256 << 20;

/// Takes the calls of one sandbox.
pub(super) struct Switchboard {
    pub sandbox: OnceLock<Weak<Sandbox>>,
    /// Whose sandbox it is, unless it is a child's.
    pub session: OnceLock<(Weak<Keeper>, Weak<Session>)>,
    border: Arc<Border>,
    /// What is left of [`ROOM`].
    room: Semaphore,
    /// Has one more owner for each `spawn` that is under way.
    spawns: Arc<()>,
    /// The commands that block take a thread, so they go one at a time.
    blocking: Mutex<()>,
}

impl Switchboard {
    pub(super) fn new(border: Arc<Border>) -> Self {
        let (room, blocking) = (Semaphore::new(ROOM), Mutex::new(()));
        let (sandbox, session) = Default::default();
        Self { sandbox, session, border, room, spawns: Arc::default(), blocking }
    }

    pub(super) fn has_spawns(&self) -> bool {
        Arc::strong_count(&self.spawns) > 1
    }

    async fn attend(self: Arc<Self>, stream: Stream) -> io::Result<()> {
        let (mut ear, mut mouth) = line::split(stream);
        let (leader, words) = match ear.hear().await? {
            FromCaller::Leader(leader) => (Some(leader), ear.hear().await?),
            words => (None, words),
        };
        let words: Vec<Vec<u8>> = match words {
            FromCaller::Words(words) if calls::fit(&words) => {
                words.into_iter().map(|word| word.into_vec()).collect()
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let sandbox = self.sandbox.get().and_then(Weak::upgrade);
        let sandbox = sandbox.ok_or(io::ErrorKind::NotConnected)?;
        let mut flags = words.iter().take_while(|word| *word != b"--");
        let own = self.session.get().and_then(|(keeper, it)| keeper.upgrade().zip(it.upgrade()));
        let is_mail = words.first().is_some_and(|verb| mail::VERBS.contains(&&verb[..]));
        let _busy = own.as_ref().filter(|_| !is_mail).map(|(_, session)| session.presence.engage());
        // Whatever follows `reply` is its text.
        let is_text = words.len() == 2 && words[0] == b"reply";
        let status = match words.split_first() {
            Some((verb, rest)) if verb == b"tool" => {
                self.tool(&sandbox, rest, &mut ear, &mut mouth).await?
            }
            _ if words == [b"help"]
                || !is_text && flags.any(|word| word == b"--help" || word == b"-h") =>
            {
                mouth.print(Output::Out, USAGE.as_bytes()).await.map(|()| 0)?
            }
            Some((verb, rest)) if verb == b"spawn" => {
                let _counted = self.spawns.clone();
                spawn::spawn(&sandbox, rest, &mut ear, &mut mouth).await?
            }
            _ if is_mail => match &own {
                Some((keeper, session)) => {
                    let (sandbox, ear, mouth) = (&sandbox, &mut ear, &mut mouth);
                    mail::Call { keeper, session, sandbox, leader, ear, mouth }
                        .answer(&words)
                        .await?
                }
                None => mouth.fail(4, "a sub-agent has no messages; its parent does").await?,
            },
            _ => self.ask(words, &mut mouth).await?,
        };
        mouth.exit(status).await
    }

    async fn ask(&self, words: Vec<Vec<u8>>, mouth: &mut Mouth) -> io::Result<u8> {
        let (turn, border) = (self.blocking.lock().await, self.border.clone());
        let answer = tokio::task::spawn_blocking(move || border.command(&words)).await?;
        drop(turn);
        match answer {
            Ok(out) => mouth.print(Output::Out, out.as_bytes()).await.map(|()| 0),
            Err(Failure::Usage(cause)) => {
                mouth.fail(2, &format!("{}\n{USAGE}", printable(&cause))).await
            }
            Err(Failure::Unrecorded(cause)) => mouth.fail(5, cause).await,
            Err(Failure::SubAgent) => {
                mouth.fail(4, "a sub-agent cannot speak for the computer; tell your parent").await
            }
        }
    }

    /// The first word is the tool's path, as JSON.
    async fn tool(
        &self,
        sandbox: &Sandbox,
        words: &[Vec<u8>],
        ear: &mut Ear,
        mouth: &mut Mouth,
    ) -> io::Result<u8> {
        let path = words.first().and_then(|path| serde_json::from_slice::<WorldPath>(path).ok());
        let Some(path) = path else { return mouth.fail(2, "that file is not a tool").await };
        // No turn is held while it reads or prints: the other end of its pipe may need one.
        let (input, room) = match &words[1..] {
            [input] => (input.clone(), None),
            [] => match self.read_input(ear, mouth).await? {
                (_, None) => {
                    let cause = "too much input for tools is waiting; run fewer at once";
                    return mouth.fail(5, cause).await;
                }
                read => read,
            },
            _ => {
                let cause = "a tool takes its input as one argument, or on standard input";
                return mouth.fail(2, &format!("{cause}; try --help")).await;
            }
        };
        let has_all = input.len() <= MAX_TOOL_BYTES;
        let call = async {
            let turn = sandbox.view.turn(&path).await;
            drop(room);
            (sandbox.view.call(&path, input).await, turn)
        };
        let (answer, mut turn) = tokio::select! {
            biased;
            answer = call => answer,
            gone = ear.silence(), if has_all => return Err(gone),
        };
        let room = answer.as_ref().ok().and_then(|out| self.room_for(out.len()));
        turn.take_if(|_| room.is_some());
        let (status, cause) = match answer {
            Ok(out) => return mouth.print(Output::Out, &out).await.map(|()| 0),
            Err(CallError::Failed(cause)) => (1, cause),
            Err(error @ CallError::Refused(Stop::Denied(_))) => (4, error.told()),
            Err(CallError::Refused(stop)) => (5, stop.to_string()),
        };
        mouth.fail(status, &format!("{}: {cause}", printable(path.as_str()))).await
    }

    /// All of the caller's input, or enough of it to know that it is too much, and the room that it
    /// takes. There is none if that ran out.
    async fn read_input(
        &self,
        ear: &mut Ear,
        mouth: &mut Mouth,
    ) -> io::Result<(Vec<u8>, Option<SemaphorePermit<'_>>)> {
        mouth.say(&ToCaller::Credit(u32::MAX)).await?;
        let (mut input, mut room) = (Vec::new(), self.room_for(0));
        while input.len() <= MAX_TOOL_BYTES {
            let bytes = match ear.hear().await? {
                FromCaller::Input(bytes) if !bytes.is_empty() => bytes,
                FromCaller::InputEnd => break,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            };
            match room.as_mut().zip(self.room_for(bytes.len())) {
                Some((room, more)) => room.merge(more),
                None => return Ok((Vec::new(), None)),
            }
            input.extend(bytes);
        }
        Ok((input, room))
    }

    fn room_for(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.room.try_acquire_many(bytes.try_into().ok()?).ok()
    }
}

impl Callee for Switchboard {
    fn called(self: Arc<Self>, stream: Stream) {
        // A call that fails is cut, which its caller reports.
        tokio::spawn(self.attend(stream));
    }
}
