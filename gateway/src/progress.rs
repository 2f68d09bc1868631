//! What is known of an exchange while it runs. It outlives the work, which may be cut anywhere.

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::gateway::{Gateway, Phase};
use crate::usage::Meter;
use crate::{Direction, Fate, Pass, Refusal, Report, limits};

pub(crate) struct Progress<P> {
    pub(crate) pass: P,
    stage: watch::Sender<Stage>,
    meter: Mutex<Option<Meter>>,
    activity: Activity,
}

/// When something last moved.
pub(crate) struct Activity(Mutex<Instant>);

#[derive(Clone, Copy)]
struct Stage {
    fate: Fate,
    uploaded: bool,
}

impl<P: Pass> Progress<P> {
    pub(crate) fn new(pass: P, meter: Option<Meter>) -> Self {
        let stage = watch::Sender::new(Stage { fate: Fate::Unsent, uploaded: false });
        Self { pass, stage, meter: Mutex::new(meter), activity: Activity::new() }
    }

    pub(crate) fn reach(&self, fate: Fate) {
        self.activity.touch();
        self.stage.send_modify(|stage| stage.fate = fate);
    }

    /// Notes that the client has given all of its request.
    pub(crate) fn finish_upload(&self) {
        self.stage.send_modify(|stage| stage.uploaded = true);
    }

    pub(crate) fn is_uploaded(&self) -> bool {
        self.stage.borrow().uploaded
    }

    pub(crate) fn is_metered(&self) -> bool {
        self.meter.lock().is_some()
    }

    pub(crate) fn meter(&self, feed: impl FnOnce(&mut Meter)) {
        if let Some(meter) = &mut *self.meter.lock() {
            feed(meter);
        }
    }

    /// Asks to pass `bytes` on.
    pub(crate) fn carry(&self, direction: Direction, bytes: &[u8]) -> Result<(), Refusal> {
        self.activity.touch();
        if bytes.is_empty() { Ok(()) } else { self.pass.carry(direction, bytes) }
    }

    /// Runs `work` until it ends, the leave is withdrawn, the gateway is cut, or nothing moves.
    pub(crate) async fn supervise<T>(
        &self,
        gateway: &Gateway,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            refusal = self.pass.withdrawn() => Err(refusal),
            () = gateway.reaches(Phase::Cut) => Err(Refusal::stopping()),
            outcome = work => outcome,
            () = self.activity.quiet() => {
                let minutes = limits::QUIET.as_secs() / 60;
                Err(Refusal::timeout(format!("Nothing moved for {minutes} minutes.")))
            }
        }
    }

    /// Waits for what is still worth knowing once the client has left.
    pub(crate) async fn linger(&self, changes: bool) {
        let Stage { fate, uploaded } = *self.stage.borrow();
        if changes && uploaded && fate == Fate::Unknown {
            let mut stage = self.stage.subscribe();
            let _ = timeout(limits::ORPHAN, stage.wait_for(|it| it.fate != Fate::Unknown)).await;
        }
        let answered = matches!(self.stage.borrow().fate, Fate::Answered(_));
        if answered && self.is_metered() {
            sleep(limits::LAST_WORDS).await;
        }
    }

    pub(crate) async fn settle(&self, failure: Option<&Refusal>) {
        let fate = self.stage.borrow().fate;
        let meter = self.meter.lock().take().filter(|_| fate != Fate::Unsent);
        let usage = meter.and_then(|meter| meter.finish(failure.is_none()));
        self.pass.settle(Report { fate, failure: failure.map(Refusal::to_string), usage }).await;
    }
}

impl Activity {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    pub(crate) fn touch(&self) {
        *self.0.lock() = Instant::now();
    }

    /// Completes once nothing has moved for too long.
    pub(crate) async fn quiet(&self) {
        loop {
            let deadline = *self.0.lock() + limits::QUIET;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}
