//! Starts, pauses and kills sandboxes, on request or when their time is up.

use std::time::Duration;

use arc_aos::client::Connection;
use arc_aos::{Error, Result, ambient};
use arc_owner::{Computer, Unattended};
use arc_spec::Time;
use axum::http::StatusCode;

use super::attachment::once_let_go;
use super::sandbox::{Fate, Record, Sandbox, records};
use crate::app::{App, blocking};
use crate::failure::Answer;
use crate::wake;

/// A timer counts no time for which the host is suspended, so it looks at the clock this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);
const RETRY_SECONDS: i64 = 60;

/// Sets the timers of the sandboxes that an earlier server left.
pub(crate) async fn watch(app: App) {
    let home = app.config.home.clone();
    let find = move || {
        let mut found = Vec::new();
        for home in home.homes() {
            let names = home.names().unwrap_or_default();
            for computer in names.iter().filter_map(|name| home.find(name).ok()?) {
                found.extend(records(&computer).map(|(session, _)| (computer.clone(), session)));
            }
        }
        found
    };
    for (computer, session) in blocking(find).await {
        tokio::spawn(Sandbox::at(&app, &computer, &session).expire());
    }
}

/// Sees `work` through even if its client goes, which would otherwise leave half of a change.
pub(super) async fn uncut<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    match tokio::spawn(work).await {
        Ok(value) => value,
        Err(_) => std::future::pending().await,
    }
}

impl Sandbox {
    /// A running sandbox with the disk of `snapshot`, or else an empty one.
    pub(super) async fn create(
        app: &App,
        computer: &Computer,
        snapshot: Option<String>,
        mut record: Record,
    ) -> Answer<Self> {
        let sandbox = Self::at(app, computer, &wake::fresh(app, computer, snapshot).await?);
        let _alone = sandbox.shared.state.write().await;
        record.started = ambient::now();
        record.run_for(record.timeout);
        let started = async {
            sandbox.save(&record).await?;
            sandbox.start().await
        };
        if let Err(failure) = started.await {
            // If this fails too, the timer tries again.
            let _ = sandbox.halt(Fate::Kill).await;
            return Err(failure);
        }
        Ok(sandbox.clone())
    }

    /// Makes a change to its record, or to its state, with no other under way.
    pub(super) async fn change<T: Send + 'static, F: Future<Output = Answer<T>> + Send>(
        &self,
        change: impl FnOnce(Self, Record) -> F + Send + 'static,
    ) -> Answer<T> {
        let sandbox = self.clone();
        uncut(async move {
            let _alone = sandbox.shared.state.write().await;
            change(sandbox.clone(), sandbox.record()?).await
        })
        .await
    }

    /// Ends a pause. The record comes first, so that nothing ever runs without a timer.
    pub(super) async fn resume(&self, paused: Record, timeout: u32) -> Answer<()> {
        let mut running = Record { paused: false, ..paused.clone() };
        running.run_for(timeout);
        self.save(&running).await?;
        let started = self.start().await;
        if started.is_err() {
            self.save(&paused).await?;
        }
        started
    }

    /// The record comes last, for the same reason.
    pub(super) async fn end(&self, record: Record, fate: Fate) -> Answer<()> {
        self.halt(fate).await?;
        if fate != Fate::Kill {
            self.save(&Record { paused: true, ends: ambient::now(), ..record }).await?;
        }
        Ok(())
    }

    pub(super) async fn halt(&self, fate: Fate) -> Result<()> {
        self.shared.halt.send_replace(());
        self.shared.watchers.lock().clear();
        let sandbox = self.clone();
        blocking(move || sandbox.halt_session(fate)).await?;
        if fate == Fate::Kill {
            self.set_timer(None);
        }
        Ok(())
    }

    pub(super) fn set_timer(&self, due: Option<Time>) {
        let ring = |due: Time| {
            let sandbox = self.clone();
            let left = move || due.timestamp().duration_since(ambient::now().timestamp());
            let wait = async move {
                while left().is_positive() {
                    tokio::time::sleep(left().unsigned_abs().min(LONGEST_SLEEP)).await;
                }
                // Apart from this task, which the next timer ends.
                tokio::spawn(sandbox.expire());
            };
            tokio::spawn(wait).abort_handle()
        };
        if let Some(old) = std::mem::replace(&mut *self.shared.timer.lock(), due.map(ring)) {
            old.abort();
        }
    }

    async fn start(&self) -> Answer<()> {
        wake::admit(&self.app, &self.computer, &self.session, |operator, computer, session| {
            operator.start(computer, session, &mut Unattended).map(drop)
        })
        .await
    }

    fn halt_session(&self, fate: Fate) -> Result<()> {
        let Self { app, computer, session, .. } = self;
        let launcher = app.config.operator.launcher;
        let keeper = || Connection::open(computer.store(), launcher);
        match fate {
            Fate::Pause if !computer.status()?.is_some_and(|up| up.sessions.contains(session)) => {
                Ok(())
            }
            // Where memory cannot go to the disk, it stays where it is.
            Fate::Pause => {
                once_let_go(|| keeper()?.hibernate(session)).or_else(|_| keeper()?.pause(session))
            }
            Fate::Stop => keeper()?.stop(Some(session), Duration::ZERO),
            Fate::Kill => {
                self.halt_session(Fate::Stop)?;
                computer.remove_session(session, launcher)
            }
        }
    }

    /// Does what is due, or else sets the timer.
    async fn expire(self) {
        let expired = self.change(async |sandbox, record| match record.due() {
            Some(due) if due <= ambient::now() => {
                let fate = if record.paused { Fate::Kill } else { record.on_timeout };
                sandbox.end(record, fate).await
            }
            due => {
                sandbox.set_timer(due);
                Ok(())
            }
        });
        let Err(failure) = expired.await else { return };
        // One that has gone, or whose computer has moved, needs no end.
        if ![StatusCode::NOT_FOUND, StatusCode::FORBIDDEN].contains(&failure.status) {
            let cause = format!("cannot end the sandbox {} in time: {}", self.id(), failure.error);
            (self.app.config.warn)(&Error { cause, ..failure.error });
            self.set_timer(Some(Time::from_seconds(ambient::now().seconds() + RETRY_SECONDS)));
        }
    }
}
