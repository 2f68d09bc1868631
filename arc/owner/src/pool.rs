//! Sessions that are made and started before anybody asks for one. A server keeps the pool full.

use std::path::PathBuf;

use arc_aos::client::{Connection, Launcher};
use arc_aos::control::{Machine, Policy};
use arc_aos::{Error, Result, ambient, bell, files, spare};
use arc_spec::Digest;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Computer, Operator, Snapshot, Unattended};

const MOST: usize = 64;

/// How a computer's pool should be.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    /// How many sessions it keeps ready.
    #[schema(maximum = 64)]
    pub size: usize,
    /// The snapshot whose disk they have. Without one, theirs is empty.
    pub snapshot: Option<String>,
}

/// A pool, and how it stands.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolReport {
    /// How many sessions it keeps ready.
    pub size: usize,
    /// The snapshot whose disk they have.
    pub snapshot: Option<String>,
    /// The sessions that are up, and that nobody has used.
    pub ready: Vec<String>,
}

impl Computer {
    /// Its pool, if it has ever had one.
    pub fn pool(&self) -> Result<Option<Pool>> {
        files::load(&file(self))
    }

    /// Its pool, as it stands.
    pub fn pool_report(&self) -> Result<PoolReport> {
        let Pool { size, snapshot } = self.pool()?.unwrap_or_default();
        let mut ready = self.spares(snapshot.as_deref()).unwrap_or_default();
        let up = self.status()?.map(|status| status.sessions).unwrap_or_default();
        ready.retain(|session| up.contains(session));
        Ok(PoolReport { size, snapshot, ready })
    }

    /// Says how its pool should be from now on.
    pub fn set_pool(&self, pool: &Pool) -> Result<()> {
        if pool.size > MOST {
            return Err(Error::input(format!("a pool holds up to {MOST} sessions")));
        }
        self.check_held()?;
        self.origin(pool.snapshot.as_deref())?;
        files::save(&file(self), pool)?;
        bell::ring(self.store());
        Ok(())
    }

    /// Whether `session` is the pool's, and so nobody's yet.
    pub fn is_spare(&self, session: &str) -> bool {
        spare::recipe(self.store(), session).is_some()
    }

    /// The pool's sessions that are as one made now from `snapshot` would be.
    pub fn spares(&self, snapshot: Option<&str>) -> Result<Vec<String>> {
        let recipe = Some(self.recipe(self.origin(snapshot)?.as_ref())?);
        let mut sessions = self.store().sessions();
        sessions.retain(|session| spare::recipe(self.store(), session) == recipe);
        sessions.sort();
        Ok(sessions)
    }

    /// A session that nobody has used, with the disk of `snapshot` or else an empty one. It is the
    /// pool's, if that has such a one.
    fn fresh_session(&self, snapshot: Option<&str>, launcher: Launcher) -> Result<String> {
        if self.pool()?.is_some() {
            for session in self.spares(snapshot)? {
                if spare::claim(self.store(), &session)? {
                    return Ok(session);
                }
            }
        }
        let session = new_session_name()?;
        self.make_session(&session, self.origin(snapshot)?.as_ref(), launcher).map(|()| session)
    }

    /// Deletes `session` if it is still the pool's, and returns whether it was.
    pub fn discard_spare(&self, session: &str, launcher: Launcher) -> Result<bool> {
        if !spare::claim(self.store(), session)? {
            return Ok(false);
        }
        self.remove_session(session, launcher).map(|()| true)
    }

    fn make_session(&self, name: &str, from: Option<&Snapshot>, launcher: Launcher) -> Result<()> {
        self.check_held()?;
        match from {
            None => self.store().disk(name).map(drop),
            Some(snapshot) => self.snapshots(launcher)?.seed(name, snapshot),
        }
    }

    fn origin(&self, snapshot: Option<&str>) -> Result<Option<Snapshot>> {
        snapshot.map(|name| self.find_snapshot(&self.list_snapshots()?, name)).transpose()
    }

    /// A sandbox keeps the settings that it started with, so they count beside its disk.
    fn recipe(&self, from: Option<&Snapshot>) -> Result<Digest> {
        let parts = (self.settings(), from.map(|snapshot| (snapshot.root, &snapshot.marked)));
        Ok(Digest::of(&serde_json::to_vec(&parts).map_err(Error::failed)?))
    }
}

impl Operator {
    /// A session that nobody has used. One from the pool then sleeps as any other does.
    pub fn fresh_session(&self, computer: &Computer, snapshot: Option<&str>) -> Result<String> {
        let session = computer.fresh_session(snapshot, self.launcher)?;
        if computer.status()?.is_some_and(|status| status.sessions.contains(&session)) {
            let keeper = Connection::open(computer.store(), self.launcher)?;
            keeper.start(self.machine(computer, &session)?, &mut Unattended)?;
        }
        Ok(session)
    }

    /// Makes the new session `name` for the pool, and starts its sandbox with nothing in it.
    pub fn warm(&self, computer: &Computer, name: &str) -> Result<()> {
        let Some(pool) = computer.pool()? else { return Ok(()) };
        let from = computer.origin(pool.snapshot.as_deref())?;
        // Its first user brings the computer's own policy.
        let machine = Machine { policy: Policy::NEVER, ..self.machine(computer, name)? };
        computer.make_session(name, from.as_ref(), self.launcher)?;
        spare::mark(computer.store(), name, computer.recipe(from.as_ref())?)?;
        computer.connect(self.launcher)?.start(machine, &mut Unattended)
    }
}

/// A name that no session has had.
pub fn new_session_name() -> Result<String> {
    Ok(format!("s{}", ambient::new_id()?))
}

fn file(computer: &Computer) -> PathBuf {
    computer.store().folder().join("pool.json")
}
