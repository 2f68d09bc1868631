//! The things that the server does for a computer unasked. Each is safe to do twice, or to cut off.

use std::sync::atomic::Ordering;
use std::time::Duration;

use arc_aos::Result;
use arc_aos::client::Connection;
use arc_aos::control::Activity;
use arc_aos::mail::{self, Letter};
use arc_owner::{Computer, Unattended};
use arc_spec::Time;

use super::ports::{self, Destination};
use super::room::{Rank, Ticket};
use super::{notify, post};
use crate::app::App;

/// How long a session that could not give way is left alone.
const RESPITE: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
pub(super) enum Chore {
    /// With the oldest message that waits and the alarm that is due, since a wake for others is
    /// progress, and not one more try.
    Wake {
        session: String,
        oldest: Option<u64>,
        alarm: Option<Time>,
    },
    /// Stores a timer's message.
    Fire {
        id: String,
        time: Time,
    },
    /// Adds a session to the pool.
    Warm,
    /// Deletes sessions that the pool has no more use for.
    Discard(Vec<String>),
    /// Makes room.
    Displace(String, Rank),
    Listen(Destination),
    Tell,
}

impl Chore {
    /// One that starts a sandbox has its `seat`.
    pub(super) async fn run(
        self,
        app: App,
        computer: Computer,
        seat: Option<Ticket>,
    ) -> Result<()> {
        let (folder, scheduler) = (computer.store().folder(), &app.scheduler);
        if let Self::Listen(to) = self {
            return ports::listen(app, computer, to).await;
        }
        let (chore, shared) = (self.clone(), app.clone());
        let outcome = scheduler.in_turn(move || chore.perform(&shared, &computer, seat)).await;
        if let (Self::Displace(session, _), Err(_)) = (self, &outcome) {
            scheduler.room.excuse(&folder, &session, true);
            tokio::time::sleep(RESPITE).await;
            scheduler.room.excuse(&folder, &session, false);
            return Ok(());
        }
        outcome
    }

    fn perform(self, app: &App, computer: &Computer, seat: Option<Ticket>) -> Result<()> {
        let operator = &app.config.operator;
        let discard =
            |session: &String| computer.discard_spare(session, operator.launcher).map(drop);
        match (self, &seat, &app.config.waking.notify) {
            (Self::Wake { session, .. }, ..) => operator.wake(computer, &session, &mut Unattended),
            (Self::Fire { id, time }, ..) => fire(app, computer, &id, time),
            (Self::Warm, Some(seat), _) => operator.warm(computer, seat.session()),
            (Self::Discard(sessions), ..) => sessions.iter().try_for_each(discard),
            (Self::Displace(session, Rank::Spare), ..) => discard(&session),
            (Self::Displace(session, rank), ..) => displace(app, computer, &session, rank),
            (Self::Tell, _, Some(url)) => {
                computer.home().tether().map(|it| it.commit(computer.store())).transpose()?;
                notify::tell(computer.store(), url, &operator.uplink)
            }
            (Self::Warm | Self::Listen(_) | Self::Tell, ..) => Ok(()),
        }
    }
}

/// The message is stored before the firing is noted, and has its time as a key. So a server that
/// dies in between neither loses it nor sends a second.
fn fire(app: &App, computer: &Computer, id: &str, time: Time) -> Result<()> {
    let Some(trigger) = computer.triggers()?.into_iter().find(|one| one.id == id) else {
        return Ok(());
    };
    let ticket = app.scheduler.enter(computer, &trigger.session, usize::MAX)?;
    let letter = Letter {
        session: trigger.session,
        sender: format!("timer:{id}"),
        text: trigger.message.unwrap_or_else(|| format!("It is {:.0}.", time.timestamp())),
        key: Some(time.to_string()),
    };
    post(&app.config.operator, computer, letter, ticket, false)?;
    app.scheduler.firings.fetch_add(1, Ordering::Relaxed);
    computer.settle_firing(id, time)
}

/// Only work that can be taken up again is cut: a message, or what programs do by themselves.
fn displace(app: &App, computer: &Computer, session: &str, rank: Rank) -> Result<()> {
    let runs = computer.status()?.into_iter().flat_map(|status| status.runs);
    let attached = runs.filter(|run| run.session == session && !run.detached).count();
    let handlers = usize::from(!computer.settings().on_message.is_empty());
    let at_most = match mail::oldest(computer.store(), session) {
        _ if rank == Rank::Idle => Activity::Waiting,
        Some(_) if attached <= handlers => Activity::Busy,
        _ => Activity::Quiet,
    };
    if let Some(keeper) = Connection::existing(computer.store())? {
        keeper.sleep(session, at_most)?;
        app.scheduler.preemptions.fetch_add(1, Ordering::Relaxed);
    }
    Ok(())
}
