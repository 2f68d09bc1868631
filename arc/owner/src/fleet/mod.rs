//! Many nodes of one operator, with every computer's truth in one S3 store.
//!
//! A [`Fleet`] is what anyone with the operator's keys can read there. A [`Member`] is one node,
//! which says that it lives, and has a [`Hold`] on each computer that is in its home.
//! `spec/fleet.md` gives the objects and the rules.

mod cache;
mod commons;
mod head;
mod hold;
mod joining;
mod layout;
mod member;
mod taking;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use arc_aos::{Error, Result, ambient};
pub use arc_exports::backup::S3;
pub use arc_exports::replica::Requests;
use arc_exports::replica::{Depot, Tag};
use arc_spec::Did;
use parking_lot::Mutex;

pub use self::commons::Commons;
pub use self::head::{Due, Head, Key};
pub use self::hold::{Depth, Hold};
pub use self::member::Member;
use self::member::Presence;
use crate::faults::Explained;
use crate::hosting::label;
use crate::reports::Shown;

/// How long a node must be seen to say nothing, before its computers may be taken.
pub const SILENCE: Duration = Duration::from_secs(10);

/// One operator's store.
pub struct Fleet {
    depot: Depot,
    /// The owner whose computers are in a node's own home, and not in one beneath it.
    operator: Option<Did>,
    /// What each node last said, and when that was first seen. No two clocks are compared.
    heard: Mutex<HashMap<String, (Tag, Instant)>>,
    /// What lists show of each computer, while its head has this tag.
    cards: Mutex<HashMap<Key, (Tag, String)>>,
}

/// How a node stands.
pub enum Standing {
    /// Other nodes reach it at this address.
    Alive(String),
    /// It has left no word, but not yet for long.
    Unknown,
    /// Its computers may be taken.
    Dead,
}

impl Fleet {
    /// What names the computer `name` in the home of this label.
    pub fn key(&self, home: &str, name: &str) -> Key {
        Key(format!("{}-{}", self.depot.alias(home), self.depot.alias(&format!("{home}/{name}"))))
    }

    /// The label of the home of `owner`.
    pub fn home_of(&self, owner: &Did) -> String {
        label(self.operator.as_ref(), owner)
    }

    /// The head of a computer, unless there is none or it was removed.
    pub fn head(&self, key: &Key) -> Result<Option<Head>> {
        Ok(self.read_head(key)?.filter(|head| !head.is_removed))
    }

    /// The computers in the home of this label, as their heads have them.
    pub fn shown(&self, home: &str) -> Result<Vec<Shown>> {
        let start = format!("{}-", self.depot.alias(home));
        let mut all = Vec::new();
        for (rest, tag) in self.depot.list(&format!("heads/{start}"), |_| true).explained()? {
            let key = Key(format!("{start}{rest}"));
            let known = self.cards.lock().get(&key).filter(|(own, _)| *own == tag).cloned();
            let card = match known {
                Some((_, card)) => card,
                None => self.head(&key)?.map(|head| head.card).unwrap_or_default(),
            };
            all.extend(serde_json::from_str(&card));
            self.cards.lock().insert(key, (tag, card));
        }
        Ok(all)
    }

    /// How a node stands now. For a head that was read before this, `Dead` is safe to act on.
    pub fn standing(&self, node: &str) -> Result<Standing> {
        let said = self.depot.read::<Presence>(&format!("nodes/{node}")).explained()?;
        let (presence, tag) = said.unzip();
        Ok(match presence {
            _ if self.is_silent(node, tag.unwrap_or_default()) => Standing::Dead,
            Some(presence) => Standing::Alive(presence.address),
            None => Standing::Unknown,
        })
    }

    /// Frees the computers of every node that is dead, and makes them due.
    pub fn reap(&self) -> Result<()> {
        let nodes = self.depot.list("nodes/", |_| true).explained()?;
        let is_current = |node: &String, (_, since): &mut (Tag, Instant)| {
            nodes.iter().any(|(own, _)| own == node) || since.elapsed() < SILENCE * 100
        };
        self.heard.lock().retain(is_current);
        for (node, _) in nodes.into_iter().filter(|(node, tag)| self.is_silent(node, tag.clone())) {
            let path = format!("nodes/{node}");
            let Some((Presence { held, .. }, _)) = self.depot.read(&path).explained()? else {
                continue;
            };
            for key in held {
                let Some(head) = self.head(&key)?.filter(|head| head.is_held_by(&node)) else {
                    continue;
                };
                if !matches!(self.standing(&node)?, Standing::Dead) || !self.free(&key, head)? {
                    return Ok(());
                }
            }
            self.depot.remove([path].into_iter()).explained()?;
        }
        Ok(())
    }

    /// The computers that may want a node now.
    pub fn due(&self) -> Result<Vec<Due>> {
        let now = ambient::now().seconds();
        let has_come = |name: &str| Due::parse(name).is_none_or(|due| due.time <= now);
        let names = self.depot.list("due/", has_come).explained()?;
        Ok(names.iter().filter_map(|(name, _)| Due::parse(name)).collect())
    }

    /// Whether such a computer does. A reminder that a node has since answered is deleted.
    pub fn is_due(&self, due: &Due) -> Result<bool> {
        match self.head(&due.key)? {
            Some(head) if head.wakes == due.wakes => Ok(head.runner().is_none()),
            _ => self.depot.remove([due.path()].into_iter()).explained().map(|()| false),
        }
    }

    /// Makes a computer due now, whose runner is dead if it has one.
    pub fn want(&self, key: &Key, head: Head) -> Result<()> {
        match head.runner() {
            Some(_) => self.free(key, head).map(drop),
            None => self.remind(&Due { time: 0, wakes: head.wakes, key: key.clone() }),
        }
    }

    /// The requests that this process has made of the store.
    pub fn requests(&self) -> Requests {
        self.depot.requests()
    }

    fn read_head(&self, key: &Key) -> Result<Option<Head>> {
        let found = self.depot.read::<Head>(&key.path()).explained()?;
        Ok(found.map(|(head, tag)| Head { tag: Some(tag), ..head }))
    }

    /// Replaces a head, unless that has changed since it had the tag in `next`.
    fn swap(&self, key: &Key, next: &mut Head) -> Result<bool> {
        let tag = self.depot.swap(&key.path(), next, next.tag.as_deref()).explained()?;
        Ok(tag.map(|tag| next.tag = Some(tag)).is_some())
    }

    /// Takes a head from its holder. Nobody knows what waits in it, so it is due.
    fn free(&self, key: &Key, head: Head) -> Result<bool> {
        let mut next = Head { holder: None, due: Some(0), ..head };
        next.reminder(key).iter().try_for_each(|due| self.remind(due))?;
        self.swap(key, &mut next)
    }

    fn remind(&self, due: &Due) -> Result<()> {
        self.depot.write(&due.path(), &()).explained()
    }

    fn is_silent(&self, node: &str, tag: Tag) -> bool {
        let mut heard = self.heard.lock();
        if heard.get(node).is_none_or(|(own, _)| *own != tag) {
            heard.insert(node.into(), (tag, Instant::now()));
        }
        heard[node].1.elapsed() >= SILENCE
    }
}

fn taken(name: &str) -> Error {
    Error::input(format!("there is already a computer named {name} in the store"))
        .fix("pick another name, or for one that comes back, give its own with --name")
}
