//! Child sandboxes: those of sub-agents, and of tool servers. Each has its own DID, world and empty
//! disk, runs one command, and ends with its parent at the latest.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_guest::protocol::{MAX_CHUNK, Stream};
use arc_spec::{Allow, Terms, WorldPath};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::Keeper;
use super::run::{Run, Viewer};
use super::sandbox::{Descent, Ingredients, Sandbox};
use super::session::Session;
use crate::backend::{Author, Tool};
use crate::control::{Ending, Job, Machine, Reply, Steer};
use crate::monitor::Door;
use crate::{Error, ErrorKind, Result, ambient};

/// How many may be up at once in a computer. Each has the computer's limits for itself.
const MAX_CHILDREN: usize = 64;
/// How much of a server's standard error is kept, to say why it failed.
const MAX_COMPLAINT: usize = 2048;

/// The children of one sandbox, or of another way in, and what more are made from.
pub(crate) struct Children {
    keeper: Weak<Keeper>,
    machine: Machine,
    author: Author,
    door: Arc<Door>,
    /// The parent's, if it has one.
    home: Option<Home>,
    /// None once it can have no more.
    live: Mutex<Option<Vec<Weak<Session>>>>,
}

/// A sandbox's home: a host's folder that no sandbox can move, or a part of one.
#[derive(Clone)]
pub(super) struct Home {
    pub whole: PathBuf,
    pub part: Option<PathBuf>,
}

/// What a child is to be.
#[derive(Default)]
pub(crate) struct Order {
    /// Each is made a part of a grant that the parent holds. See [`wish`].
    pub grants: Vec<Terms>,
    /// The mount whose server it is. Its grants then come from the computer, whoever its parent is.
    pub serves: Option<WorldPath>,
    pub command: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// Host programs that it sees, besides the computer's lasting ones.
    pub tools: Vec<Tool>,
    /// The folder beneath the parent's home that is its own home. Without one, that is empty.
    pub home: Option<PathBuf>,
}

/// A child's command. Dropping this ends it.
pub(super) struct Child {
    pub run: Arc<Run>,
    pub viewer: Viewer,
}

/// A child that serves on its standard input and output.
pub(crate) struct Server {
    /// Both of those. Dropping it ends the child.
    pub pipe: DuplexStream,
    pub complaint: Complaint,
}

/// The end of a server's standard error, and how it ended.
#[derive(Clone, Default)]
pub(crate) struct Complaint(Arc<Mutex<VecDeque<u8>>>);

/// Terms that ask for `path`, and set no limit of their own.
pub(crate) fn wish(path: WorldPath, allow: Allow) -> Terms {
    Terms {
        mount: String::new(),
        path,
        allow,
        hide: Default::default(),
        ask: Allow::default(),
        budgets: Vec::new(),
        expires: None,
        server: None,
        purpose: None,
        parent: None,
    }
}

impl Children {
    /// Its maker must [`end`](Self::end) it.
    pub(super) fn new(
        keeper: &Keeper,
        (machine, author): (Machine, Author),
        door: Arc<Door>,
        home: Option<Home>,
    ) -> Arc<Self> {
        let live = Mutex::new(Some(Vec::new()));
        Arc::new(Self { keeper: keeper.me.clone(), machine, author, door, home, live })
    }

    /// Starts a server. An error may name the host's paths, unless it is of the kind `Input`.
    pub(crate) async fn serve(self: &Arc<Self>, order: Order) -> Result<Server> {
        let (child, (pipe, far)) = (self.start(order).await?, tokio::io::duplex(MAX_CHUNK));
        let complaint = Complaint::default();
        tokio::spawn(child.pipe(far, complaint.clone()));
        Ok(Server { pipe, complaint })
    }

    /// Dropping the future ends the child as soon as it is up.
    pub(super) async fn start(self: &Arc<Self>, order: Order) -> Result<Child> {
        tokio::spawn(self.clone().make(order)).await.map_err(Error::failed)?
    }

    /// Their sandboxes.
    pub(super) fn sandboxes(&self) -> Vec<Arc<Sandbox>> {
        let live = self.live.lock();
        live.iter().flatten().filter_map(|child| child.upgrade()?.sandbox()).collect()
    }

    /// Ends them all, waits until that is recorded, and allows no more.
    pub(super) async fn end(&self) {
        let live = self.live.lock().take().unwrap_or_default();
        let Some(keeper) = self.keeper.upgrade() else { return };
        let live: Vec<_> = live.iter().filter_map(Weak::upgrade).collect();
        let stops = live.iter().map(|child| child.stop(&keeper, Duration::ZERO));
        futures_util::future::join_all(stops).await;
    }

    async fn make(self: Arc<Self>, order: Order) -> Result<Child> {
        let Order { grants, serves, command, env, tools, home } = order;
        let stopping = || Error::new(ErrorKind::Busy, "the sandbox is stopping");
        let keeper = self.keeper.upgrade().ok_or_else(stopping)?;
        let lent = home.map(|part| self.part_of_home(&part)).transpose()?;
        let session = Arc::<Session>::default();
        let changing = session.lock().await;
        keeper.enrol(&session)?;
        {
            let mut live = self.live.lock();
            let live = live.as_mut().ok_or_else(stopping)?;
            live.retain(|child| child.strong_count() > 0);
            live.push(Arc::downgrade(&session));
        }
        let job = Job { id: ambient::new_id()?, command, env, tools, ..Job::default() };
        let door = self.door.beget(
            serves.as_ref(),
            &grants,
            (&self.machine.backend, &self.machine.image),
        )?;
        keeper.granted.notify_one();
        let ingredients = Ingredients {
            machine: self.machine.clone(),
            tools: job.tools.clone(),
            author: self.author.clone(),
            descent: Some(Descent { door, folder: keeper.nursery().join(&job.id), lent }),
        };
        let (run, viewer) = session.run_child(&keeper, ingredients, job).await?;
        drop(changing);
        Ok(Child { run, viewer })
    }

    /// This check is for the error's sake. The parent can put a link in the way at any time, so the
    /// guest follows none.
    fn part_of_home(&self, part: &Path) -> Result<Home> {
        let wrong = || {
            Error::input(
                "--home takes a folder beneath /home/agent, with no link or `..` on the way",
            )
        };
        let is_plain = part.components().all(|name| matches!(name, Component::Normal(_)));
        let Home { whole, part: above } =
            self.home.clone().filter(|_| is_plain && part != Path::new("")).ok_or_else(wrong)?;
        let (part, mut place) = (above.unwrap_or_default().join(part), whole.clone());
        for name in &part {
            place.push(name);
            place.symlink_metadata().ok().filter(|found| found.is_dir()).ok_or_else(wrong)?;
        }
        Ok(Home { whole, part: Some(part) })
    }
}

impl Keeper {
    /// Counts a child among the computer's, if there is room.
    fn enrol(&self, child: &Arc<Session>) -> Result<()> {
        let mut children = self.children.lock();
        children.retain(|child| child.strong_count() > 0);
        if children.len() >= MAX_CHILDREN {
            let cause = format!("a computer can have {MAX_CHILDREN} sub-agents at once");
            return Err(Error::input(cause).fix("wait for one to end"));
        }
        children.push(Arc::downgrade(child));
        Ok(())
    }

    /// The folder of all children's disks. What a keeper that died left there goes at first use.
    fn nursery(&self) -> &Path {
        self.nursery.get_or_init(|| {
            let folder = self.store.folder().join("children");
            let _ = arc_exports::remove_tree(&folder);
            folder
        })
    }
}

impl Child {
    async fn pipe(mut self, far: DuplexStream, complaint: Complaint) {
        let (mut reader, mut writer) = tokio::io::split(far);
        let (credit, mut credits) = tokio::sync::mpsc::unbounded_channel();
        let outward = async {
            while let Some(reply) = self.viewer.next().await {
                match reply {
                    Reply::Credit(bytes) => drop(credit.send(bytes as usize)),
                    Reply::Output(Stream::Err, bytes) => complaint.add(&bytes),
                    Reply::Output(_, bytes) => writer.write_all(&bytes).await.ok()?,
                    Reply::Ended(ending) => complaint.add(last_words(&ending).as_bytes()),
                    _ => {}
                }
            }
            Some(())
        };
        let inward = async {
            let mut buffer = vec![0; MAX_CHUNK];
            let mut credit = 0;
            loop {
                let length = reader.read(&mut buffer).await.ok().filter(|length| *length > 0)?;
                while credit < length {
                    credit += credits.recv().await?;
                }
                credit -= length;
                self.run.steer(Steer::Input(buffer[..length].to_vec().into()));
            }
        };
        let _: Option<()> = tokio::select! { biased; end = outward => end, end = inward => end };
    }
}

impl Complaint {
    /// The text so far. The server wrote it, so it is not to be trusted.
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(self.0.lock().make_contiguous()).trim().into()
    }

    fn add(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(MAX_COMPLAINT);
        kept.drain(..excess);
    }
}

/// What a parent is told of why arc ended a child. The whole cause could name the host's paths, so
/// that is for the log alone.
pub(super) fn cause(ending: &Ending) -> Option<&str> {
    let cause = &ending.cause.as_ref()?.cause;
    Some(if ending.status == 125 { "its sandbox failed" } else { cause })
}

fn last_words(ending: &Ending) -> String {
    let cause = cause(ending).map_or(String::new(), |cause| format!(": {cause}"));
    format!("\nit ended with status {}{cause}", ending.status)
}
