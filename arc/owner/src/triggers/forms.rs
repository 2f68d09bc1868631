//! A trigger as it is asked for and as it is shown, by the command and the API alike.

use arc_aos::{Error, Result, ambient};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use zeroize::Zeroizing;

use super::{Cause, Trigger, clock};

/// Starts a secret, as Standard Webhooks has it.
const SECRET_PREFIX: &str = "whsec_";
const SECRET_BYTES: usize = 32;

/// A trigger to add. It has exactly one of `cron`, `at`, `webhook` and `port`.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewTrigger {
    /// The session that it wakes, if not `main`.
    pub session: Option<String>,
    /// What it says. A webhook's body follows it.
    pub message: Option<String>,
    /// A cron expression.
    pub cron: Option<String>,
    /// A time, or a duration from now.
    pub at: Option<String>,
    /// The time zone of `cron`, or of an `at` with no offset, if not UTC.
    pub tz: Option<String>,
    /// Whether it is a webhook.
    pub webhook: bool,
    /// A port of the sandbox.
    pub port: Option<u16>,
    /// The port of the server's loopback that leads there, if not the same.
    pub host_port: Option<u16>,
}

/// A trigger.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ListedTrigger {
    /// What names it.
    pub id: String,
    /// `cron`, `at`, `webhook` or `port`.
    pub kind: String,
    /// The session that it wakes.
    pub session: String,
    /// What it says.
    pub message: Option<String>,
    /// Its cron expression.
    pub cron: Option<String>,
    /// That expression's time zone.
    pub tz: Option<String>,
    /// When a timer is next due. That is in the past if it has been missed.
    pub next: Option<String>,
    /// Where a webhook is posted to. With no server running, it is only the path.
    pub url: Option<String>,
    /// What a webhook is signed with. It is shown only when the trigger is added.
    pub secret: Option<String>,
    /// The sandbox's port.
    pub port: Option<u16>,
    /// The server's.
    pub host_port: Option<u16>,
}

impl NewTrigger {
    pub(super) fn make(self) -> Result<Trigger> {
        let Self { session, message, cron, at, tz, webhook, port, host_port } = self;
        if tz.is_some() && cron.is_none() && at.is_none() {
            return Err(Error::input("only a timer has a time zone"));
        }
        if port.map_or(host_port.is_some(), |_| message.is_some()) {
            return Err(Error::input("only a port has a host's port, and it sends no message"));
        }
        let (zone, now) = (tz.unwrap_or_else(|| "UTC".into()), ambient::now());
        let cause = match (cron, at, webhook, port) {
            (Some(cron), None, false, None) => Cause::Cron { cron, zone, after: now },
            (None, Some(at), false, None) => Cause::At { at: clock::instant(&at, &zone, now)? },
            (None, None, true, None) => {
                let key = BASE64_STANDARD.encode(ambient::random::<SECRET_BYTES>()?);
                Cause::Webhook { secret: Zeroizing::new(format!("{SECRET_PREFIX}{key}")) }
            }
            (None, None, false, Some(port)) => {
                Cause::Port { port, host_port: host_port.unwrap_or(port) }
            }
            _ => return Err(Error::input("give exactly one of cron, at, webhook and port")),
        };
        let session = session.unwrap_or_else(|| "main".into());
        let trigger = Trigger { id: ambient::new_id()?, session, message, cause };
        if let (Cause::Cron { cron, .. }, None) = (&trigger.cause, trigger.due(now)?) {
            return Err(Error::input(format!("{cron:?} names no time to come")));
        }
        Ok(trigger)
    }
}

impl Trigger {
    /// How it is shown. `url` is its own, should it be a webhook.
    pub fn listed(&self, url: String, with_secret: bool) -> ListedTrigger {
        let common = |kind: &str| ListedTrigger {
            id: self.id.clone(),
            kind: kind.into(),
            session: self.session.clone(),
            message: self.message.clone(),
            next: self.due(ambient::now()).ok().flatten().map(|time| time.timestamp().to_string()),
            ..ListedTrigger::default()
        };
        match self.cause.clone() {
            Cause::Cron { cron, zone, .. } => {
                ListedTrigger { cron: Some(cron), tz: Some(zone), ..common("cron") }
            }
            Cause::At { .. } => common("at"),
            Cause::Webhook { secret } => {
                let secret = with_secret.then(|| secret.to_string());
                ListedTrigger { url: Some(url), secret, ..common("webhook") }
            }
            Cause::Port { port, host_port } => {
                ListedTrigger { port: Some(port), host_port: Some(host_port), ..common("port") }
            }
        }
    }

    /// A webhook's two keys: that of Standard Webhooks, and GitHub's, which is the secret as typed.
    pub fn keys(&self) -> Option<(Zeroizing<Vec<u8>>, &[u8])> {
        let Cause::Webhook { secret } = &self.cause else { return None };
        Some((key_of(secret)?, secret.as_bytes()))
    }
}

pub(super) fn key_of(secret: &str) -> Option<Zeroizing<Vec<u8>>> {
    let key = Zeroizing::new(BASE64_STANDARD.decode(secret.strip_prefix(SECRET_PREFIX)?).ok()?);
    (key.len() == SECRET_BYTES).then_some(key)
}
