//! A computer's sessions, which come and go while it stays.

use std::time::Duration;

use arc_aos::client::{Connection, Launcher};
use arc_aos::{Error, Result, bell};
use arc_spec::Action;

use crate::doomed::Doomed;
use crate::snapshots::disk_entry;
use crate::{Computer, reports, words};

impl Computer {
    /// Whether it has the session `name`. It always has `main`.
    pub fn has_session(&self, name: &str) -> bool {
        name == "main" || words::name(name).is_ok() && self.store().session(name).exists()
    }

    /// Stops one session or all, giving their runs `grace` to end. Returns the computer's state,
    /// and the sessions that are still up or hibernated.
    pub fn stop(
        &self,
        session: Option<&str>,
        grace: Duration,
        launcher: Launcher,
    ) -> Result<(&'static str, Vec<String>)> {
        // A damaged log must not keep a sandbox from being stopped.
        let asleep = || {
            let history = self.history(launcher);
            history.map(|history| history.state().asleep().to_vec()).unwrap_or_default()
        };
        let connection = match Connection::existing(self.store())? {
            None if !asleep().is_empty() => Some(Connection::open(self.store(), launcher)?),
            existing => existing,
        };
        connection.map_or(Ok(()), |connection| connection.stop(session, grace))?;
        let (status, asleep) = (self.status()?, asleep());
        let state = reports::activity(status.as_ref(), &asleep);
        Ok((state, [status.map(|status| status.sessions).unwrap_or_default(), asleep].concat()))
    }

    /// Stops a session, and deletes its disk, messages and triggers. Its snapshots and its history stay.
    pub fn remove_session(&self, name: &str, launcher: Launcher) -> Result<()> {
        if !self.has_session(name) {
            return Err(Error::input(format!("{} has no session {name}", self.name()))
                .fix(format!("see `arc sessions {}`", self.name())));
        }
        self.remove_triggers(|trigger| trigger.session == name)?;
        let did = self.history(launcher)?.state().identity().did.clone();
        let mut hold = Connection::open(self.store(), launcher)?.hold(name, true)?;
        // To the history, a disk that is gone is an empty one.
        hold.note(&disk_entry(Action::DiskRestore, &did, name))?;
        let doomed = Doomed::set_aside(&self.store().session(name), &self.store().folder())?;
        hold.close();
        bell::ring(self.store());
        doomed.remove()
    }
}
