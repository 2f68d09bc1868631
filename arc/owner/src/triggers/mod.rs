//! What wakes a computer besides a person: timers, webhooks and ports. They are kept in its folder,
//! and a server acts on them. They give the agent no authority, so they are not in the log.

mod clock;
mod forms;

use std::fs::File;
use std::path::PathBuf;

use arc_aos::{Context, Error, ErrorKind, Result, Store, bell, files, mail};
use arc_spec::Time;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub use self::forms::{ListedTrigger, NewTrigger};
use crate::{Computer, words};

/// How many triggers a computer may have.
pub(crate) const MOST: usize = 100;
/// The most bytes in a trigger's own message.
const MAX_MESSAGE: usize = 4096;
/// The most bytes in a webhook's body, which follows that and an empty line.
pub const MAX_BODY: usize = mail::MAX_TEXT - MAX_MESSAGE - 2;
/// The length of a trigger's ID, in hex digits.
const ID_LENGTH: usize = 12;

/// One trigger, as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trigger {
    /// What names it, also as the sender of its messages.
    pub id: String,
    /// The session that it wakes.
    pub session: String,
    /// What it says.
    pub message: Option<String>,
    /// What sets it off.
    #[serde(flatten)]
    pub cause: Cause,
}

/// What sets a trigger off.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cause {
    /// A time that recurs.
    Cron {
        /// The expression.
        cron: String,
        /// The time zone whose clocks it means.
        zone: String,
        /// Every occurrence up to this time has been dealt with.
        after: Time,
    },
    /// One time.
    At {
        /// That time.
        at: Time,
    },
    /// A signed request.
    Webhook {
        /// What it is signed with.
        secret: Zeroizing<String>,
    },
    /// A connection to a port of the server's loopback.
    Port {
        /// The sandbox's port.
        port: u16,
        /// The server's.
        host_port: u16,
    },
}

#[derive(Default, Serialize, Deserialize)]
struct List {
    triggers: Vec<Trigger>,
}

impl Computer {
    /// Its triggers, oldest first.
    pub fn triggers(&self) -> Result<Vec<Trigger>> {
        Ok(files::load::<List>(&file(self.store()))?.unwrap_or_default().triggers)
    }

    /// Adds a trigger.
    pub fn add_trigger(&self, new: NewTrigger) -> Result<Trigger> {
        let trigger = new.make()?;
        trigger.check()?;
        self.check_held()?;
        self.change_triggers(|all| {
            if all.len() >= MOST {
                let cause = format!("{} has {MOST} triggers, which is the most", self.name());
                return Err(Error::new(ErrorKind::Busy, cause)
                    .fix(format!("remove one with `arc trigger rm {} ID`", self.name())));
            }
            let taken = |port| all.iter().any(|other| other.host_port() == Some(port));
            if let Some(port) = trigger.host_port().filter(|port| taken(*port)) {
                return Err(Error::input(format!("another trigger has the host's port {port}")));
            }
            all.push(trigger.clone());
            Ok(())
        })?;
        bell::ring(self.store());
        Ok(trigger)
    }

    /// Removes the trigger `id`. Returns whether there was one.
    pub fn remove_trigger(&self, id: &str) -> Result<bool> {
        self.check_not_moved()?;
        self.remove_triggers(|trigger| trigger.id == id)
    }

    /// Notes that the message for the firing of `id` at `time` is stored. A one-off timer ends here.
    pub fn settle_firing(&self, id: &str, time: Time) -> Result<()> {
        self.change_triggers(|all| {
            all.retain_mut(|trigger| match &mut trigger.cause {
                Cause::Cron { after, .. } if trigger.id == id => {
                    *after = time.max(*after);
                    true
                }
                _ => trigger.id != id,
            });
            Ok(())
        })
    }

    /// Those that a bundle takes along. A port belongs to this host.
    pub(crate) fn travelling_triggers(&self) -> Result<Vec<Trigger>> {
        Ok(self.triggers()?.into_iter().filter(|one| one.host_port().is_none()).collect())
    }

    /// Returns whether any was `doomed`.
    pub(crate) fn remove_triggers(&self, doomed: impl Fn(&Trigger) -> bool) -> Result<bool> {
        if !self.triggers()?.iter().any(&doomed) {
            return Ok(false);
        }
        self.change_triggers(|all| {
            all.retain(|trigger| !doomed(trigger));
            Ok(())
        })?;
        bell::ring(self.store());
        Ok(true)
    }

    fn change_triggers(&self, change: impl FnOnce(&mut Vec<Trigger>) -> Result<()>) -> Result<()> {
        let path = self.store().folder().join("triggers.lock");
        let lock = File::create(&path).and_then(|lock| lock.lock().map(|()| lock));
        let _alone = lock.cannot("lock", path.display())?;
        let mut triggers = self.triggers()?;
        change(&mut triggers)?;
        files::save(&file(self.store()), &List { triggers })
    }
}

impl Trigger {
    fn host_port(&self) -> Option<u16> {
        match self.cause {
            Cause::Port { host_port, .. } => Some(host_port),
            _ => None,
        }
    }

    fn check(&self) -> Result<()> {
        words::name(&self.session)?;
        if self.id.len() != ID_LENGTH || !self.id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::input("a trigger's ID is malformed"));
        }
        if self.message.as_ref().is_some_and(|message| message.len() > MAX_MESSAGE) {
            return Err(Error::input(format!("a trigger's message is over {MAX_MESSAGE} bytes")));
        }
        match &self.cause {
            Cause::Cron { cron, .. } => clock::parse(cron).map(drop),
            Cause::Webhook { secret } if forms::key_of(secret).is_none() => {
                Err(Error::input("a webhook's secret is malformed"))
            }
            Cause::Port { port: 0, .. } | Cause::Port { host_port: 0, .. } => {
                Err(Error::input("a port that lasts needs a number above 0"))
            }
            _ => Ok(()),
        }
    }
}

/// Gives an arriving computer the triggers of its bundle, on whose word no port is opened.
pub fn receive(store: &Store, triggers: &[Trigger]) -> Result<()> {
    let is_sound = |(index, one): (usize, &Trigger)| {
        one.check().is_ok()
            && one.host_port().is_none()
            && triggers[..index].iter().all(|other| other.id != one.id)
    };
    if triggers.len() > MOST || !triggers.iter().enumerate().all(is_sound) {
        return Err(Error::new(ErrorKind::Unverified, "the bundle's triggers are malformed")
            .fix("export it again"));
    }
    if triggers.is_empty() {
        return Ok(());
    }
    files::save(&file(store), &List { triggers: triggers.into() })
}

fn file(store: &Store) -> PathBuf {
    store.folder().join("triggers.json")
}
