//! Looks at one computer whenever it rings, its keeper dies or its time comes, and does what it
//! needs. All that is remembered between looks is how often each thing has been tried.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use arc_aos::{Error, Result, ambient};
use arc_owner::{Computer, pool};
use arc_spec::Time;
use futures_util::future::OptionFuture;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, mpsc};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::chores::Chore;
use super::look::{Look, look};
use super::room::{Rank, Ticket};
use crate::app::App;
use crate::watcher::readiness;

/// The wait before a first wake, in which a command that is starting the session or removing the
/// computer gets there first. It doubles with each try.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How often the wait for a timer looks at the clock, which may have been set or suspended.
const CLOCK_CHECK: Duration = Duration::from_secs(30);

struct Tender<'a> {
    app: &'a App,
    folder: &'a Path,
    efforts: Vec<Effort>,
    tasks: JoinSet<Result<()>>,
    /// How many looks in a row have gone wrong.
    faults: u32,
    /// The last thing that the operator was told, which is not repeated.
    warned: Option<Error>,
}

struct Effort {
    chore: Chore,
    tries: u32,
    /// When it may next be tried, while it is wanted and not under way.
    due: Option<Instant>,
    seat: Option<Ticket>,
    task: Option<AbortHandle>,
}

/// Returns when nothing but a ring can give the computer a need.
pub(super) async fn tend(
    app: &App,
    folder: &Path,
    ring: &Notify,
    mut census: Option<mpsc::Sender<()>>,
) {
    let (efforts, tasks) = Default::default();
    let mut tender = Tender { app, folder, efforts, tasks, faults: 0, warned: None };
    loop {
        let Look { keeper, next, .. } = Box::pin(tender.attend()).await;
        drop(census.take());
        let death = keeper.and_then(death_of);
        // A keeper that cannot be watched has most likely just gone.
        let is_unsure = tender.faults > 0 || keeper.is_some() && death.is_none();
        let again = is_unsure.then(|| Instant::now() + pause(tender.faults));
        let again = tender.efforts.iter().filter_map(Effort::timer).chain(again).min();
        if tender.efforts.is_empty() && keeper.is_none() && next.is_none() && again.is_none() {
            return;
        }
        tokio::select! {
            biased;
            Some(ended) = tender.tasks.join_next_with_id() => tender.finish(ended),
            () = ring.notified() => {}
            Some(_) = OptionFuture::from(death.as_ref().map(AsyncFd::readable)) => {}
            Some(()) = OptionFuture::from(again.map(sleep_until)) => {}
            Some(()) = OptionFuture::from(next.map(reach)) => {}
        }
    }
}

impl Tender<'_> {
    /// Takes one look, and starts what is due.
    async fn attend(&mut self) -> Look {
        let (scheduler, folder) = (&self.app.scheduler, self.folder.to_owned());
        let (room, notifies) = (&scheduler.room, self.app.config.waking.notify.is_some());
        let since = room.now();
        let (computer, mut look) = match scheduler.in_turn(move || look(&folder, notifies)).await {
            Ok(found) => found.map_or_else(Default::default, |(it, look)| (Some(it), look)),
            Err(error) => {
                self.efforts.iter_mut().for_each(Effort::rest);
                self.faults += 1;
                self.warn(error);
                return Look::default();
            }
        };
        self.faults = look.fault.take().map_or(0, |fault| {
            self.warn(fault);
            self.faults + 1
        });
        // One that has given way queues anew. One that waits takes its ticket before the report,
        // which would cost it its place.
        room.vacate(self.folder, since, &look.up);
        self.want(&look.chores, false);
        computer.iter().for_each(|computer| self.queue(computer, &look));
        room.report(self.folder, since, &look.up);
        let wanted = room.wanted(self.folder).into_iter();
        self.want(&Vec::from_iter(wanted.map(|(name, rank)| Chore::Displace(name, rank))), true);
        computer.iter().for_each(|computer| self.start(computer));
        look
    }

    /// Makes `chores` all that is wanted, of those that make room or of the others.
    fn want(&mut self, chores: &[Chore], for_room: bool) {
        self.efforts.retain(|Effort { chore, task, .. }| match (chore, task) {
            (chore, _) if chores.contains(chore) => true,
            (Chore::Listen(_), Some(task)) if !for_room => {
                task.abort();
                false
            }
            (chore, task) => task.is_some() || matches!(chore, Chore::Displace(..)) != for_room,
        });
        for chore in chores.iter().cloned() {
            if self.efforts.iter().all(|effort| effort.chore != chore) {
                self.efforts.push(Effort { chore, tries: 0, due: None, seat: None, task: None });
            }
        }
    }

    /// Gets a place for each chore that would start a sandbox, unless that is backing off.
    fn queue(&mut self, computer: &Computer, look: &Look) {
        let (scheduler, now) = (&self.app.scheduler, Instant::now());
        for effort in self.efforts.iter_mut().filter(|effort| effort.task.is_none()) {
            let (session, rank) = match &effort.chore {
                Chore::Wake { session, .. } if look.attended.contains(session) => {
                    effort.rest();
                    continue;
                }
                Chore::Wake { session, .. } => {
                    (Some(session.clone()), Rank::Working(computer.settings().priority))
                }
                Chore::Warm => (pool::new_session_name().ok(), Rank::Spare),
                _ => continue,
            };
            let due = *effort.due.get_or_insert(now + pause(effort.tries));
            if effort.seat.is_none() && (effort.tries == 0 || due <= now) {
                let take = |name: String| scheduler.room.take(self.folder, &name, rank, usize::MAX);
                effort.seat = session.and_then(take);
            }
        }
    }

    fn start(&mut self, computer: &Computer) {
        let now = Instant::now();
        // A session that is being warmed looks like one that has died.
        let is_warming = self.efforts.iter().any(|it| it.chore == Chore::Warm && it.task.is_some());
        for effort in self.efforts.iter_mut().filter(|effort| effort.task.is_none()) {
            let is_ready = match &effort.chore {
                Chore::Wake { .. } | Chore::Warm => {
                    effort.seat.as_ref().is_some_and(Ticket::is_seated)
                }
                Chore::Discard(_) if is_warming => false,
                _ => {
                    let wait = effort.tries.checked_sub(1).map_or(Duration::ZERO, pause);
                    effort.due.get_or_insert(now + wait);
                    true
                }
            };
            if is_ready && effort.due.take_if(|due| *due <= now).is_some() {
                let (app, chore) = (self.app.clone(), effort.chore.clone());
                effort.task =
                    Some(self.tasks.spawn(chore.run(app, computer.clone(), effort.seat.take())));
            }
        }
    }

    /// A wake counts as a try even if it worked, since the agent may die with nothing done.
    fn finish(&mut self, ended: Result<(Id, Result<()>), JoinError>) {
        let (id, outcome) = ended.unwrap_or_else(|error| (error.id(), Err(Error::failed(error))));
        let is_it = |effort: &&mut Effort| effort.task.as_ref().is_some_and(|task| task.id() == id);
        let Some(effort) = self.efforts.iter_mut().find(is_it) else { return };
        let counts = outcome.is_err() || matches!(effort.chore, Chore::Wake { .. });
        (effort.task, effort.tries) = (None, if counts { effort.tries + 1 } else { 0 });
        // One that gave way has not died.
        if let Chore::Displace(displaced, _) = effort.chore.clone() {
            let is_its = |it: &&mut Effort| matches!(&it.chore, Chore::Wake { session, .. } if *session == displaced);
            self.efforts.iter_mut().filter(is_its).for_each(|it| (it.tries, it.due) = (0, None));
        }
        match outcome {
            Err(error) => self.warn(error),
            Ok(()) => self.warned = None,
        }
    }

    fn warn(&mut self, error: Error) {
        if self.warned.as_ref() != Some(&error) && self.folder.exists() {
            let name = self.folder.file_name().unwrap_or_default().display();
            (self.app.config.warn)(&Error { cause: format!("{name}: {error}"), ..error.clone() });
            self.warned = Some(error);
        }
    }
}

impl Effort {
    /// When it wants another look. The room tells of a seat by itself.
    fn timer(&self) -> Option<Instant> {
        self.due.filter(|_| self.seat.as_ref().is_none_or(Ticket::is_seated))
    }

    /// It is not wanted just now, and keeps its count.
    fn rest(&mut self) {
        (self.due, self.seat) = (None, None);
    }
}

fn pause(tries: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(2u32.saturating_pow(tries)).min(LONGEST_PAUSE)
}

/// Turns readable when the process ends.
fn death_of(pid: u32) -> Option<AsyncFd<OwnedFd>> {
    let pidfd = pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
    readiness(pidfd).ok()
}

async fn reach(time: Time) {
    while let Ok(left) =
        Duration::try_from(time.timestamp().duration_since(ambient::now().timestamp()))
    {
        sleep(left.min(CLOCK_CHECK)).await;
    }
}
