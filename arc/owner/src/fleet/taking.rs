//! The three ways in which a node comes to hold a computer: from the store, from its own last run,
//! or new.

use std::fs;
use std::sync::Arc;

use arc_aos::log::History;
use arc_aos::tether::Tether;
use arc_aos::{Context, Error, ErrorKind, Result, Store, ambient, files};
use arc_exports::replica::{Rack, Tag};
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::{Depth, Head, Hold, Member, taken};
use crate::computer::{quiesce, remove_tree};
use crate::faults::Explained;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Says which head a folder is of, and which generation.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    name: String,
    pub id: String,
    pub generation: u64,
    /// What was fetched is never synced, so a folder counts only until the machine starts again.
    boot: String,
}

/// The latest lease of one DID that the fleet has used, and the head that has it.
#[derive(Serialize, Deserialize)]
struct Claim {
    epoch: u64,
    id: String,
}

impl Mark {
    pub(super) fn new(head: &Head) -> Result<Self> {
        let boot = fs::read_to_string(BOOT_ID).cannot("read", BOOT_ID)?;
        Ok(Self { name: head.name.clone(), id: head.id.clone(), generation: head.generation, boot })
    }

    pub(super) fn of(store: &Store) -> Option<Self> {
        let mark = files::load::<Self>(&store.folder().join("held")).ok()??;
        (mark.name == store.name()).then_some(mark)
    }

    fn save(&self, store: &Store) -> Result<()> {
        files::save(&store.folder().join("held"), self)
    }
}

impl Member {
    /// Whether `store` has a computer that is in no store yet.
    pub fn is_new(store: &Store) -> bool {
        store.log().exists() && Mark::of(store).is_none()
    }

    /// Takes the computer of `head`, which no live node runs, unless another is quicker. `ready` is
    /// told before its folder appears in the home.
    pub fn take(self: &Arc<Self>, head: Head, ready: impl FnOnce(Hold)) -> Result<bool> {
        let store = Store::new(self.home.labelled(&head.home)?.path(), &head.name);
        if Self::is_new(&store) {
            let cause = format!("another computer named {} is being made here", head.name);
            return Err(Error::new(ErrorKind::Busy, cause).fix("try again"));
        }
        self.discard(&store)?;
        let Some(hold) = self.advance(store, head, true)? else { return Ok(false) };
        let (from, to) = (hold.cache.shelved(), hold.store.folder());
        hold.mark.save(&from)?;
        files::make_folder(&Store::all(hold.store.home()))?;
        ready(hold);
        fs::rename(from.folder(), &to).cannot("make", to.display()).map(|()| true)
    }

    /// Goes on with a folder that this node's last run held, if no other has taken it since. Else
    /// the folder leaves the home.
    pub fn resume(self: &Arc<Self>, store: &Store) -> Result<Option<Hold>> {
        let is_own =
            |head: &Head| Mark::new(head).ok() == Mark::of(store) && head.log.starts(&store.log());
        // A second try is for a head that was freed meanwhile.
        for _ in 0..2 {
            let Some(head) = self.fleet.head(&self.key_of(store))?.filter(is_own) else { break };
            if let Some(hold) = self.advance(store.clone(), head, false)? {
                return hold.mark.save(store).map(|()| Some(hold));
            }
        }
        self.discard(store).map(|()| None)
    }

    /// Puts a new computer in the store. One of that name may be there only if it is the same
    /// computer, come back, and this node has it.
    pub fn enrol(self: &Arc<Self>, store: &Store) -> Result<Hold> {
        let (key, history) = (self.key_of(store), History::open(store)?);
        let old =
            self.fleet.read_head(&key)?.unwrap_or(Head { is_removed: true, ..Head::default() });
        let is_same = old.shown().is_some_and(|old| old.did == history.state().identity().did);
        if !(old.is_removed || is_same && old.is_held_by(&self.id)) {
            return Err(taken(store.name()));
        }
        let head = Head {
            home: self.home.label_of(store.home()),
            name: store.name().into(),
            id: hex_id()?,
            generation: old.generation + 1,
            holder: Some(self.id.clone()),
            is_lent: self.is_front,
            wakes: old.wakes + 1,
            tag: old.tag,
            ..Head::default()
        };
        self.find_claim(&history, &head.id)?;
        self.announce(&key)?;
        let cache = Cache::open(&self.home, &head.id)?;
        let journal = cache.journal(self.rack(&head), &head)?;
        let hold = Hold::new(self, store.clone(), head, (cache, journal), false)?;
        // With the lock, no keeper starts, which would wait for this.
        let _lock = store.try_lock()?;
        match hold.write_out(Depth::Trees, false, |_| Ok(())) {
            Err(_) if hold.is_over() => return Err(taken(store.name())),
            written => written?,
        }
        self.claim(&hold, store)?;
        if !old.is_removed {
            let after = Rack { depot: &self.fleet.depot, id: &old.id, generation: u64::MAX };
            let _ = after.sweep(|_| false);
        }
        hold.mark.save(store).map(|()| hold)
    }

    /// Deletes a computer that has just come and cannot be enrolled, and forgets that it came.
    pub fn reject(&self, store: &Store) -> Result<()> {
        if !Self::is_new(store) {
            return Ok(());
        }
        let did = History::open(store)?.state().identity().did.clone();
        remove_tree(&self.set_aside(store)?)?;
        crate::Home::at(store.home())?.forget_arrival(&did)
    }

    /// Moves a computer that cannot be enrolled out of the way, and says where to.
    pub fn set_aside(&self, store: &Store) -> Result<std::path::PathBuf> {
        let _lock = quiesce(store)?;
        let aside = Tether::folder(self.home.path()).join("aside");
        let to = aside.join(format!("{}-{}", store.name(), ambient::new_id()?));
        files::make_folder(&aside)?;
        files::rename(&store.folder(), &to).cannot("move", store.name()).map(|()| to)
    }

    /// Writes the next generation, and only then reads: nothing that it names can be deleted now.
    fn advance(self: &Arc<Self>, store: Store, old: Head, fetches: bool) -> Result<Option<Hold>> {
        let key = self.key_of(&store);
        self.announce(&key)?;
        // What is due stays so while a front has it.
        let reminder = old.reminder(&key).filter(|_| !self.is_front);
        let (lapses, is_tidy) = (self.term()?.1, old.is_tidy);
        let mut head = Head {
            generation: old.generation + 1,
            holder: Some(self.id.clone()),
            is_lent: self.is_front,
            wakes: old.wakes + u64::from(!self.is_front),
            due: old.due.filter(|_| self.is_front),
            is_tidy: false,
            ..old
        };
        if !self.fleet.swap(&key, &mut head)? {
            return Ok(None);
        }
        let (cache, rack) = (Cache::open(&self.home, &head.id)?, self.rack(&head));
        let journal = cache.journal(rack, &head)?;
        let here = if fetches { cache.shelved() } else { store.clone() };
        if fetches {
            cache.fetch(rack, &head, &journal)?;
        } else {
            cache.grove()?.fetch(rack, &head.forest).explained()?;
        }
        let _ = self.fleet.depot.remove(reminder.iter().map(|due| due.path()));
        let hold = Hold::new(self, store, head, (cache, journal), !is_tidy)?.sure_at(lapses);
        self.claim(&hold, &here).map(|()| Some(hold))
    }

    /// Makes sure that no other head runs on the same lease, or else removes this one. The head
    /// comes first, so that a lease is never spent on nothing.
    fn claim(&self, hold: &Hold, files: &Store) -> Result<()> {
        while !hold.desk.lock().head.is_claimed {
            let found = History::open(files).and_then(|it| self.find_claim(&it, &hold.mark.id));
            let is_claimed = match found {
                Ok(Some((path, claim, tag))) => {
                    self.fleet.depot.swap(&path, &claim, tag.as_deref()).explained()?.is_some()
                }
                Ok(None) => true,
                Err(error) if error.kind == ErrorKind::Input => return hold.bury().and(Err(error)),
                Err(error) => return Err(error),
            };
            hold.desk.lock().head.is_claimed = is_claimed;
        }
        Ok(())
    }

    /// The claim that the head `id` has yet to write, where, and in place of what.
    fn find_claim(
        &self,
        history: &History,
        id: &str,
    ) -> Result<Option<(String, Claim, Option<Tag>)>> {
        let (state, depot) = (history.state(), &self.fleet.depot);
        let is_live = !history.store().copy_mark().exists() && !state.is_sealed();
        let Some(epoch) = state.lease().filter(|_| is_live).map(|lease| lease.epoch) else {
            return Ok(None);
        };
        let did = &state.identity().did;
        let path = format!("leases/{}", depot.alias(did.as_str()));
        match depot.read::<Claim>(&path).explained()? {
            Some((old, _)) if old.id == id => Ok(None),
            Some((old, _)) if old.epoch >= epoch => {
                let cause = format!("this fleet has had {did} in epoch {} already", old.epoch);
                Err(Error::input(cause).fix("as its owner, give it a new lease"))
            }
            old => Ok(Some((path, Claim { epoch, id: id.into() }, old.map(|(_, tag)| tag)))),
        }
    }

    /// Takes a folder of an earlier generation out of the home.
    fn discard(&self, store: &Store) -> Result<()> {
        // With no log, it is what a late write made anew.
        let Some(mark) = Mark::of(store) else {
            return if store.log().exists() { Ok(()) } else { remove_tree(&store.folder()) };
        };
        let _lock = quiesce(store)?;
        Cache::open(&self.home, &mark.id)?.shelve(store, None)
    }

    fn rack<'a>(&'a self, head: &'a Head) -> Rack<'a> {
        Rack { depot: &self.fleet.depot, id: &head.id, generation: head.generation }
    }
}

fn hex_id() -> Result<String> {
    Ok([ambient::new_id()?, ambient::new_id()?].concat())
}
