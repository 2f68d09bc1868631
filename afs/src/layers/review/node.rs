//! An object under review: the host's until its first change, and its copy from then on.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::stage::{Seen, Stage, dress};
use crate::layers::merge::{self, Pair};
use crate::layers::trees::{clear, copy, join};
use crate::provider::{Access, Edit, Form, Found, Identity, Moment, Object, Stat, Visitor};
use crate::{Path, Provider};

/// All who have found one object share its node, so that all go on to the copy.
pub(super) struct Node {
    stage: Arc<Stage>,
    identity: Identity,
    now: Mutex<Now>,
}

#[derive(Clone)]
struct Now {
    object: Arc<dyn Object>,
    /// The identity of `object` itself.
    inner: Identity,
    /// Where it was last found. It is the host's only for as long as it has not moved.
    path: Path,
    is_staged: bool,
    is_removed: bool,
    held: Option<Access>,
}

pub(super) fn found(stage: &Arc<Stage>, path: &Path, seen: Seen) -> Found {
    let Seen { found: Found { object, stat }, is_staged, identity } = seen;
    let (inner, path) = (stat.identity, path.clone());
    let fresh = Now { object, inner, path, is_staged, is_removed: false, held: None };
    let node = match known(stage, identity).filter(|node| !node.now.lock().is_removed) {
        Some(node) => {
            let mut now = node.now.lock();
            // Another world has staged it, or the owner has discarded it.
            *now = if now.inner == inner {
                Now { path: fresh.path, ..now.clone() }
            } else {
                Now { held: now.held, ..fresh }
            };
            drop(now);
            node
        }
        None => {
            let node = Arc::new(Node { stage: stage.clone(), identity, now: Mutex::new(fresh) });
            stage.nodes.lock().insert(identity, Arc::downgrade(&node));
            node
        }
    };
    Found { object: node, stat: dress(stat, identity, is_staged) }
}

/// Leads those who hold the host's object to its copy.
pub(super) fn redirect(stage: &Stage, identity: Identity, copy: &Found) -> io::Result<()> {
    let node = known(stage, identity).filter(|node| !node.now.lock().is_removed);
    node.map_or(Ok(()), |node| node.become_copy(copy))
}

/// Notes that an object has lost its last name.
pub(super) fn orphan(stage: &Stage, identity: Identity) {
    known(stage, identity).inspect(|node| node.now.lock().is_removed = true);
}

fn known(stage: &Stage, identity: Identity) -> Option<Arc<Node>> {
    stage.nodes.lock().get(&identity)?.upgrade()
}

impl Node {
    fn now(&self) -> Now {
        self.now.lock().clone()
    }

    fn become_copy(&self, copy: &Found) -> io::Result<()> {
        let mut now = self.now.lock();
        (now.object, now.inner, now.is_staged) = (copy.object.clone(), copy.stat.identity, true);
        now.held.map_or(Ok(()), |held| copy.object.hold(held))
    }

    /// The turn is held throughout, so that no write falls between an accept's copy and its end.
    fn change(
        &self,
        bytes: bool,
        act: impl FnOnce(&dyn Object) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut turn = self.stage.turn()?;
        let Now { object, path, is_staged, is_removed, .. } = self.now();
        let stat = object.stat()?;
        match (is_staged, is_removed) {
            // It was accepted or discarded, and what is written now would reach nobody.
            (true, false) if stat.links == 0 => return Err(Errno::STALE.into()),
            (true, _) => {}
            (false, true) => {
                let (own, spare) = (&self.stage.own, join(&Path::root(), b"spare")?);
                clear(own, &spare)?;
                self.become_copy(&copy(&Found { object, stat }, own, &spare)?)?;
                own.remove(&spare, stat.form == Form::Folder)?;
            }
            (false, false) => {
                let seen = turn.look(&path)?.filter(|seen| seen.identity == self.identity);
                self.become_copy(&turn.take(&path, seen.ok_or(Errno::STALE)?, bytes)?)?;
            }
        }
        act(&*self.now().object)
    }
}

impl Object for Node {
    fn stat(&self) -> io::Result<Stat> {
        let now = self.now();
        let stat = dress(now.object.stat()?, self.identity, now.is_staged);
        Ok(if now.is_removed { Stat { links: 0, ..stat } } else { stat })
    }

    fn hold(&self, access: Access) -> io::Result<()> {
        let mut now = self.now.lock();
        now.object.hold(if now.is_staged { access } else { Access::Read })?;
        now.held = Some(access);
        Ok(())
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.now().object.read(offset, length)
    }

    fn edit(&self, edit: Edit<'_>) -> io::Result<()> {
        self.change(!matches!(edit, Edit::Resize(0)), |object| object.edit(edit))
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.change(true, |object| object.set_mode(mode))
    }

    fn set_times(&self, accessed: Option<Moment>, modified: Option<Moment>) -> io::Result<()> {
        self.change(true, |object| object.set_times(accessed, modified))
    }

    fn sync(&self, data_only: bool) -> io::Result<()> {
        let now = self.now();
        if !now.is_staged {
            return Ok(());
        }
        now.object.sync(data_only)?;
        self.stage.turn()?.books.journal.sync()
    }

    fn target(&self) -> io::Result<Vec<u8>> {
        self.now().object.target()
    }

    fn list(&self, after: u64, visit: &mut Visitor<'_>) -> io::Result<()> {
        let path = self.now().path;
        let folders = self.stage.turn()?.folders(&path)?;
        let pick = |pairs: &[Pair]| {
            let turn = self.stage.turn()?;
            let one = |pair: &Pair| {
                path.join(&pair.name).map_or(Ok(None), |at| turn.pick(&at, pair.stats))
            };
            pairs.iter().map(one).collect()
        };
        merge::list(&folders, after, pick, visit)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut nodes = self.stage.nodes.lock();
        if nodes.get(&self.identity).is_some_and(|node| node.strong_count() == 0) {
            nodes.remove(&self.identity);
        }
    }
}
