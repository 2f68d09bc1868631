//! What one computer needs of the server, read afresh from its files and its keeper. It blocks.

use std::path::Path;

use arc_aos::control::{Activity, Port, Status};
use arc_aos::keeper::Memory;
use arc_aos::log::{Custody, History};
use arc_aos::{Error, Result, ambient, bell, mail};
use arc_owner::triggers::Cause;
use arc_owner::{Computer, Home};
use arc_spec::Time;

use super::chores::Chore;
use super::notify;
use super::ports::Destination;
use super::room::Rank;

#[derive(Default)]
pub(super) struct Look {
    /// Its keeper's process.
    pub keeper: Option<u32>,
    /// The sessions whose sandboxes are up.
    pub up: Vec<(String, Rank)>,
    /// Those of them whose keepers see to their messages and alarms.
    pub attended: Vec<String>,
    /// What should be done now.
    pub chores: Vec<Chore>,
    /// When there will be more.
    pub next: Option<Time>,
    /// Why some of this could not be read. The rest still holds.
    pub fault: Option<Error>,
}

/// The computer in `folder`, unless it is gone.
pub(super) fn look(folder: &Path, notifies: bool) -> Result<Option<(Computer, Look)>> {
    let name = folder.file_name().and_then(|name| name.to_str());
    let Some((home, name)) = folder.ancestors().nth(2).zip(name) else { return Ok(None) };
    let Some(computer) = Home::at(home)?.find(name)? else {
        let _ = std::fs::remove_file(bell::folder(home).join(name));
        return Ok(None);
    };
    // First, so that what a keeper stores before it dies is seen here or at its death.
    let status = computer.status()?;
    let mut look = Look { keeper: status.as_ref().map(|status| status.pid), ..Look::default() };
    let (now, up) = (ambient::now(), status.as_ref().map_or(&[][..], |status| &status.sessions));
    look.at_sessions(&computer, status.as_ref(), now);
    let told = if notifies { notify::is_due(computer.store()) } else { Ok(false) };
    look.fault = [
        look.at_triggers(&computer, now),
        look.at_pool(&computer, up),
        told.map(|is_due| look.chores.extend(is_due.then_some(Chore::Tell))),
    ]
    .into_iter()
    .find_map(Result::err);
    // No keeper runs without the lease.
    if status.is_none()
        && (look.next.is_some() || !look.chores.is_empty())
        && History::open(computer.store())?.custody()? != Custody::Held
    {
        look = Look::default();
    }
    Ok(Some((computer, look)))
}

/// When the computer in `folder` next needs a server, if nobody asks for it.
pub(crate) fn due(folder: &Path, notifies: bool) -> Result<Option<Time>> {
    let look = look(folder, notifies)?.map(|(_, look)| look).unwrap_or_default();
    Ok(if look.chores.is_empty() { look.next } else { Some(ambient::now()) })
}

/// Whether waking a session that is down starts anything.
fn can_wake(computer: &Computer, session: &str) -> bool {
    computer.settings().has_agent() || Memory::of(computer.store(), session).stamp().is_some()
}

impl Look {
    fn at_sessions(&mut self, computer: &Computer, status: Option<&Status>, now: Time) {
        let store = computer.store();
        for session in store.sessions() {
            let oldest = mail::oldest(store, &session);
            let activity = status.and_then(|status| status.activity.get(&session));
            let lacks_agent = computer.settings().has_agent()
                && status.is_some_and(|status| status.agentless.contains(&session));
            let is_attended = activity.is_some() && !lacks_agent;
            self.attended.extend(is_attended.then(|| session.clone()));
            let alarm = mail::alarm(store, &session).filter(|_| !is_attended);
            if let Some(activity) = activity {
                let rank = match (activity, oldest) {
                    _ if computer.is_spare(&session) => Rank::Spare,
                    (Activity::Waiting, None) => Rank::Idle,
                    _ => Rank::Working(computer.settings().priority),
                };
                self.up.push((session.clone(), rank));
            }
            let is_due = alarm.is_some_and(|alarm| self.has_come(alarm, now));
            if (is_due || oldest.is_some()) && can_wake(computer, &session) {
                self.chores.push(Chore::Wake { session, oldest, alarm: alarm.filter(|_| is_due) });
            }
        }
    }

    fn at_triggers(&mut self, computer: &Computer, now: Time) -> Result<()> {
        let mut outcome = Ok(());
        for trigger in computer.triggers()? {
            match (trigger.due(now), trigger.cause) {
                (_, Cause::Port { port, host_port }) => {
                    let port = Port { guest: port, host: host_port };
                    self.chores.push(Chore::Listen(Destination { session: trigger.session, port }));
                }
                (Ok(Some(time)), _) if self.has_come(time, now) => {
                    self.chores.push(Chore::Fire { id: trigger.id, time });
                }
                (due, _) => outcome = outcome.and(due.map(drop)),
            }
        }
        outcome
    }

    fn at_pool(&mut self, computer: &Computer, up: &[String]) -> Result<()> {
        let Some(pool) = computer.pool()? else { return Ok(()) };
        // If its snapshot is gone, so is every reason to keep what was made from that.
        let spares = computer.spares(pool.snapshot.as_deref());
        let ready = spares.iter().flatten().filter(|spare| up.contains(spare));
        let ready: Vec<_> = ready.take(pool.size).collect();
        let mut stale = computer.store().sessions();
        stale.retain(|session| computer.is_spare(session) && !ready.contains(&session));
        let is_short = spares.is_ok() && ready.len() < pool.size;
        if is_short || !stale.is_empty() {
            self.chores.push(if stale.is_empty() { Chore::Warm } else { Chore::Discard(stale) });
        }
        spares.map(drop)
    }

    /// If it has not, there is another look when it does.
    fn has_come(&mut self, time: Time, now: Time) -> bool {
        if time > now {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        time <= now
    }
}
