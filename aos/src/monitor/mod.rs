//! The monitor: every action is checked against the grants, metered and recorded here, under one
//! lock, so that the log's order is the order in which things were allowed.

mod books;
mod calls;
mod descent;
mod door;
mod egress;
mod mooring;
mod sites;
mod tally;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arc_spec::{Action, Did, Entry, Outcome, SignedOrder, State};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use self::books::Books;
pub(crate) use self::books::{Price, Stop};
pub(crate) use self::door::{Door, reach_in_world};
pub(crate) use self::egress::Choice;
pub(crate) use self::mooring::Mooring;
use crate::log::Writer;
use crate::{Context, Error, Result, Store, ambient};

pub(crate) struct Monitor {
    store: Store,
    did: Did,
    /// Only on a node of a fleet.
    pub mooring: Option<Arc<Mooring>>,
    books: Mutex<Books>,
    /// Keeps seals in order, without holding up actions while the disk syncs.
    sealing: Mutex<()>,
    stirred: Arc<Notify>,
    /// How many entries are known to be durable. Its holder is the one who syncs.
    durable: tokio::sync::Mutex<u64>,
    /// Told when a request has given back what it had reserved for a model.
    freed: watch::Sender<()>,
}

impl Monitor {
    /// Opens the log, and closes whatever a keeper that died left open in it.
    pub(crate) fn open(store: &Store) -> Result<Arc<Self>> {
        let log = Writer::open(store)?;
        let loose_ends = log.state().loose_ends("the keeper died");
        let (did, stirred) = (log.state().identity().did.clone(), Arc::new(Notify::new()));
        let mut books = Books::new(log, stirred.clone());
        let mooring = Mooring::of(store)?.map(Arc::new);
        books.mooring.clone_from(&mooring);
        for entry in loose_ends {
            books.record(entry, ambient::now())?;
        }
        Ok(Arc::new(Self {
            store: store.clone(),
            did,
            mooring,
            books: Mutex::new(books),
            sealing: Mutex::new(()),
            durable: tokio::sync::Mutex::new(0),
            freed: watch::Sender::new(()),
            stirred,
        }))
    }

    /// Looks at the state. Every action waits meanwhile.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(self.books.lock().state())
    }

    /// The bytes in the log.
    pub(crate) fn length(&self) -> u64 {
        self.books.lock().log.length()
    }

    /// The start of an entry about one of the computer's own sandboxes or runs.
    pub(crate) fn entry(&self, action: Action, session: &str) -> Entry {
        Entry { session: Some(session.into()), ..Entry::new(self.did.clone(), action, Outcome::Ok) }
    }

    /// Records what is about to happen. If this fails, it must not happen.
    pub(crate) fn record(&self, entry: Entry) -> Result<()> {
        self.append(entry).map(drop)
    }

    /// The same, and returns its `seq`.
    pub(crate) fn append(&self, entry: Entry) -> Result<u64> {
        self.books.lock().record(entry, ambient::now())
    }

    /// Records what a client did to the computer's disks, bindings or folders, and returns its `seq`.
    pub(crate) fn note(&self, entry: Entry) -> Result<u64> {
        use Action::{DiskRestore, DiskSnapshot, MountBind, ReviewAccept, ReviewDiscard, RunUndo};
        if !matches!(
            entry.action,
            DiskSnapshot | DiskRestore | MountBind | ReviewAccept | ReviewDiscard | RunUndo
        ) {
            return Err(Error::input(format!("a client cannot record `{}`", entry.action)));
        }
        self.append(entry)
    }

    /// Records what has happened. If this fails, nothing more is allowed until it is recorded.
    pub(crate) fn report(&self, entry: Entry) -> Result<()> {
        let mut books = self.books.lock();
        books.flush_tally();
        books.report(entry)
    }

    /// Records the owner's orders, or none of them if any is invalid. Mounts that are for one run
    /// belong to `session`.
    pub(crate) fn obey(&self, orders: Vec<SignedOrder>, session: Option<&str>) -> Result<()> {
        let (mut books, now) = (self.books.lock(), ambient::now());
        let mut trial = books.state().clone();
        let mut entries = Vec::new();
        for order in orders {
            entries.push(trial.rehearse(order, session, now).map_err(Error::input)?);
        }
        entries.into_iter().try_for_each(|entry| books.record(entry, now).map(drop))
    }

    /// Waits until the entry `seq` would survive a power cut. One sync serves all who wait.
    pub(crate) async fn durable(&self, seq: u64) -> Result<()> {
        let mut durable = self.durable.lock().await;
        if *durable <= seq {
            let (size, file) = {
                let books = self.books.lock();
                (books.state().size(), books.log.file())
            };
            let synced = tokio::task::spawn_blocking(move || file.sync_data()).await;
            let synced = synced
                .unwrap_or_else(|error| Err(error.into()))
                .cannot("sync", self.store.log().display());
            let mut books = self.books.lock();
            synced.inspect_err(|error| books.log.break_with(error.clone()))?;
            books.log.check_sound()?;
            *durable = size;
        }
        Ok(())
    }

    /// Waits until the entry `seq` would also survive the loss of this node, if it is one. Only then
    /// may what it records reach beyond the computer.
    pub(crate) async fn secure(&self, seq: u64) -> Result<()> {
        self.durable(seq).await?;
        let Some(mooring) = self.mooring.clone() else { return Ok(()) };
        tokio::task::spawn_blocking(move || mooring.commit()).await.map_err(Error::failed)?
    }

    /// A number that changes whenever a fleet's store fails the computer, and none while it does.
    pub(crate) fn calm(&self) -> Option<u64> {
        self.mooring.as_ref().map_or(Some(0), |mooring| mooring.calm())
    }

    /// Makes all entries so far survive the loss of this node, if it is one. It blocks.
    fn commit(&self) -> Result<()> {
        self.mooring.as_ref().map_or(Ok(()), |mooring| mooring.commit())
    }

    /// Makes all entries so far survive a power cut too. It blocks.
    fn sync(&self) -> Result<()> {
        self.commit()?;
        let file = self.books.lock().log.file();
        let synced = file.sync_data().cannot("sync", self.store.log().display());
        let mut books = self.books.lock();
        synced.inspect_err(|error| books.log.break_with(error.clone()))?;
        books.log.check_sound()
    }

    /// Has every request in flight, and every one that waits, look at its grant again.
    pub(crate) fn narrow(&self) {
        self.books.lock().narrowed.send_replace(());
    }

    /// Changes at each [`Self::narrow`], and when the computer is marked.
    pub(crate) fn narrowings(&self) -> watch::Receiver<()> {
        self.books.lock().narrowed.subscribe()
    }

    /// Changes when a budget for a model may have room again.
    pub(crate) fn freeings(&self) -> watch::Receiver<()> {
        self.freed.subscribe()
    }

    /// Makes all entries so far durable, and signs them. It blocks.
    pub(crate) fn seal(&self) -> Result<()> {
        let _in_order = self.sealing.lock();
        let Some(seal) = self.books.lock().log.seal()? else { return Ok(()) };
        // The kernel reports a lost write once, and a later sync would succeed without it.
        seal.sync(&self.store)
            .inspect_err(|error| self.books.lock().log.break_with(error.clone()))?;
        seal.store(&self.store)
    }

    /// Writes the entries that are due, or all that wait if this is the `last` time.
    pub(crate) fn catch_up(&self, last: bool) -> Result<()> {
        self.books.lock().catch_up(last)
    }

    /// Whether nothing has happened since the last seal.
    pub(crate) fn is_tidy(&self) -> bool {
        !self.books.lock().is_untidy()
    }

    /// Waits until there is something to catch up on, or to seal.
    pub(crate) async fn untidy(&self) {
        while !self.books.lock().is_untidy() {
            self.stirred.notified().await;
        }
    }
}
