//! Looks after one sandbox for as long as it is up: has its messages dealt with, sounds its alarm,
//! and puts it to sleep when its policy says so. It wakes only for a change or a deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Session;
use super::presence::Signs;
use crate::control::{Activity, After};
use crate::keeper::desk::Desk;
use crate::keeper::sandbox::Sandbox;
use crate::keeper::{CLOCK_CHECK, Keeper, QUIT_GRACE};
use crate::{Error, ErrorKind, Result, ambient, bell, mail};

/// The usual wait before a sandbox sleeps whose agent is idle or has ended, so that a burst of
/// messages shares one.
const LINGER: Duration = Duration::from_secs(1);
/// The usual waits before one whose agent is in `arc recv` is paused, and sleeps.
const RECEIVING: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(30)];
/// How often a request in flight is looked at, since nothing tells of its end.
const RECHECK: Duration = Duration::from_millis(250);
/// The wait after something could not be done, as on a full disk.
const SETBACK: Duration = Duration::from_secs(1);

impl Session {
    pub(super) async fn steward(self: Arc<Self>, keeper: Arc<Keeper>, sandbox: Arc<Sandbox>) {
        let (mut changes, mut last_start) = (self.presence.watch(), None);
        while self.has(&sandbox) && sandbox.closing().is_none() {
            changes.mark_unchanged();
            let tended = self.tend(&keeper, &sandbox, &mut last_start).await;
            if let Some(pause) = tended.unwrap_or(Some(SETBACK)) {
                tokio::time::sleep(pause).await;
                continue;
            }
            let deadline = self.apply_policy(&keeper, &sandbox).await.unwrap_or(Some(SETBACK));
            let alarm = mail::alarm(&keeper.store, sandbox.session()).map(|time| {
                let left = time.timestamp().duration_since(ambient::now().timestamp());
                left.try_into().unwrap_or(SETBACK).min(CLOCK_CHECK)
            });
            let wait = deadline.into_iter().chain(alarm).min().unwrap_or(Duration::MAX);
            let _ = tokio::time::timeout(wait, changes.changed()).await;
        }
    }

    /// What would be lost if the sandbox slept now.
    pub(in crate::keeper) fn activity(&self, keeper: &Keeper, sandbox: &Sandbox) -> Activity {
        let (Signs { engagements, receivers, stay, .. }, runs) =
            (self.presence.read(Signs::clone), sandbox.live_runs());
        // With no run and no agent, nothing would ever read a message.
        let has_reader = !runs.is_empty() || !stay.agent.is_empty();
        if engagements > 0
            || runs.iter().any(|run| !run.is_unattended())
            || sandbox.view.border.has_requests()
            || has_reader && self.has_mail(keeper, sandbox)
        {
            Activity::Busy
        } else if stay.is_idle || receivers > 0 || stay.is_woken && runs.is_empty() {
            Activity::Waiting
        } else {
            Activity::Quiet
        }
    }

    /// Puts the session to sleep to make room, unless it is busier than `at_most`. One that was at
    /// work is left an alarm, so that it goes on when there is room again.
    pub(in crate::keeper) async fn yield_up(
        &self,
        keeper: &Arc<Keeper>,
        name: &str,
        at_most: Activity,
    ) -> Result<()> {
        let changing = self.settled(keeper).await?;
        let Some(sandbox) = self.sandbox() else { return Ok(()) };
        let activity = self.activity(keeper, &sandbox);
        if activity > at_most {
            let cause = format!("the session {name} of {} is at work", keeper.store.name());
            return Err(Error::new(ErrorKind::Busy, cause).fix("try again"));
        }
        let has_command = self.presence.read(|signs| signs.stay.agent.command.is_some());
        let was_at_work = activity > Activity::Waiting && !sandbox.is_paused();
        let can_go_on = sandbox.keeps_memory || has_command;
        if was_at_work && can_go_on && sandbox.live_runs().iter().any(|it| it.facts.about.detached)
        {
            let name = name.to_owned();
            keeper.blocking(move |it| mail::set_alarm(&it.store, &name, ambient::now())).await?;
        }
        self.put_to_sleep(keeper, &sandbox, changing).await;
        bell::ring(&keeper.store);
        Ok(())
    }

    /// Sees to the alarm and the next message. Returns a time to wait, if it did anything.
    async fn tend(
        self: &Arc<Self>,
        keeper: &Arc<Keeper>,
        sandbox: &Arc<Sandbox>,
        last_start: &mut Option<(u64, u32)>,
    ) -> Result<Option<Duration>> {
        // Whoever made the sandbox has then said what it is for.
        let changing = self.lock().await;
        let (stay, name) = (self.presence.read(|signs| signs.stay.clone()), sandbox.session());
        let alarm = mail::alarm(&keeper.store, name).filter(|time| *time <= ambient::now());
        // A sandbox that is up for a mere run leaves the alarm to whoever can start the agent.
        let can_hear = !stay.agent.is_empty() || stay.is_idle;
        if !self.has(sandbox)
            || sandbox.closing().is_some()
            || sandbox.is_paused() && !stay.is_dozing
        {
            return Ok(None);
        }
        let rings = alarm.is_some() && can_hear;
        if stay.is_dozing && (rings || self.activity(keeper, sandbox) == Activity::Busy) {
            self.resume(keeper, sandbox).await?;
        }
        if rings {
            Desk::open(keeper, self, name)
                .await
                .sound_alarm(stay.agent.on_message.is_some())
                .await?;
            self.start_command(keeper, sandbox, stay.agent.command.as_ref()).await?;
        }
        drop(changing);
        match (&stay.agent.on_message, &stay.agent.command) {
            _ if !self.has_mail(keeper, sandbox) => Ok(None),
            (Some(job), _) => self.handle(keeper, sandbox, job).await,
            (None, Some(job)) => self.revive(keeper, sandbox, job, last_start).await,
            (None, None) => Ok(None),
        }
    }

    /// Pauses the sandbox or puts it to sleep, if it is time. Else returns how long until it may be.
    async fn apply_policy(
        &self,
        keeper: &Arc<Keeper>,
        sandbox: &Arc<Sandbox>,
    ) -> Result<Option<Duration>> {
        let changing = self.lock().await;
        let signs = self.presence.read(Signs::clone);
        let is_held = sandbox.is_paused() && !signs.stay.is_dozing;
        let [pause, sleep] = waits(&signs, sandbox);
        if !self.has(sandbox) || is_held || pause.or(sleep).is_none() {
            return Ok(None);
        }
        if self.activity(keeper, sandbox) == Activity::Busy {
            let is_in_flight = sandbox.view.border.has_requests();
            if is_in_flight {
                sandbox.view.door.touch();
            }
            return Ok(is_in_flight.then_some(RECHECK));
        }
        // An agent that says it is idle is believed, whatever else in its sandbox uses the world.
        let in_world = sandbox.view.door.last_use().filter(|_| !signs.stay.is_idle);
        let quiet =
            signs.last_active.max(in_world).as_ref().map_or(Duration::ZERO, Instant::elapsed);
        let pause = pause.filter(|_| !signs.stay.is_dozing);
        if sleep.is_some_and(|sleep| sleep <= quiet) {
            self.put_to_sleep(keeper, sandbox, changing).await;
        } else if pause.is_some_and(|pause| pause <= quiet) {
            self.hold_still(keeper, sandbox).await?;
            self.presence.change(|signs| signs.stay.is_dozing = true);
        }
        Ok(pause.into_iter().chain(sleep).min().map(|wait| wait.saturating_sub(quiet)))
    }

    /// Hibernates the sandbox, or stops it where that cannot be.
    async fn put_to_sleep(
        &self,
        keeper: &Arc<Keeper>,
        sandbox: &Arc<Sandbox>,
        changing: tokio::sync::MutexGuard<'_, ()>,
    ) {
        let _chore = keeper.chore();
        // With mail that nothing reads, a server would wake a hibernated one without end.
        let is_deaf = sandbox.live_runs().is_empty() && self.has_mail(keeper, sandbox);
        if is_deaf || !sandbox.keeps_memory || self.save(keeper, sandbox.session()).await.is_err() {
            self.stop_holding(keeper, QUIT_GRACE, changing).await;
        }
        self.presence.change(|signs| signs.is_halted = false);
    }
}

/// How long the sandbox must be quiet before it is paused, and before it sleeps.
fn waits(Signs { receivers, stay, .. }: &Signs, sandbox: &Sandbox) -> [Option<Duration>; 2] {
    let usual = match () {
        () if stay.is_idle => [Some(LINGER), Some(LINGER)],
        () if stay.is_woken && sandbox.live_runs().is_empty() => [None, Some(LINGER)],
        () if stay.is_woken && *receivers > 0 => RECEIVING.map(Some),
        () => [None, None],
    };
    let wait = |after, usual| match after {
        After::Usual => usual,
        After::Never => None,
        After::Millis(millis) => Some(Duration::from_millis(millis)),
    };
    [wait(stay.policy.pause_after, usual[0]), wait(stay.policy.sleep_after, usual[1])]
}
