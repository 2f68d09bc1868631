//! What a client asks of a sandbox. An option that arc cannot honour is refused, never dropped.

use std::collections::BTreeMap;

use arc_aos::client::Launcher;
use arc_aos::{Error, Result};
use arc_owner::Computer;
use arc_spec::{SourceKind, Time};
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::sandbox::{Fate, Record};
use crate::failure::{Answer, Failure};

pub(super) const DEFAULT_TIMEOUT: u32 = 300;
const MAX_METADATA: usize = 32 << 10;
const MAX_ENV: usize = 256 << 10;

/// A request's JSON, which may be left out, and in which nothing else is asked for.
pub(super) struct Wish<T>(pub T);

#[derive(Deserialize)]
struct Whole<T> {
    #[serde(flatten)]
    known: T,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewSandbox {
    #[serde(rename = "templateID")]
    pub template: String,
    timeout: Option<u32>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<Switch>,
    paused_retention_seconds: Option<u32>,
    /// Every sandbox takes an access token.
    #[serde(rename = "secure")]
    _secure: Option<bool>,
    /// Older SDKs say yes unless told otherwise, so a yes can only mean what the grants allow.
    #[serde(rename = "allow_internet_access")]
    online: Option<bool>,
    network: Option<Whole<Network>>,
}

#[derive(Deserialize)]
struct Switch {
    enabled: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Network {
    deny_out: Option<Vec<String>>,
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Wish<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|why| super::dialect::refusal(why.status(), why.body_text()))?;
        let whole = serde_json::from_slice::<Whole<T>>(if body.is_empty() { b"{}" } else { &body });
        let whole =
            whole.map_err(|why| Error::input(format!("the request is malformed: {why}")))?;
        Ok(Self(whole.honoured()?))
    }
}

impl<T> Whole<T> {
    fn honoured(self) -> Result<T> {
        let asks = |value: &Value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => true,
        };
        let Some((name, _)) = self.others.iter().find(|(_, value)| asks(value)) else {
            return Ok(self.known);
        };
        let fix = match name.as_str() {
            "cpuCount" | "memoryMB" => "set the template's with `arc set NAME --cpus N --memory S`",
            "allowOut" | "rules" | "volumeMounts" | "mcp" | "iam" => {
                "only the owner gives authority: grant it to the template with `arc mount`"
            }
            _ => "leave it out",
        };
        Err(Error::input(format!("arc does not support the option {name:.64}")).fix(fix))
    }
}

impl NewSandbox {
    pub(super) fn record(self, request: Option<String>) -> Result<Record> {
        let (metadata, env) =
            (self.metadata.unwrap_or_default(), self.env_vars.unwrap_or_default());
        check_size("metadata", &metadata, MAX_METADATA)?;
        check_variables(&env)?;
        let denied = self.network.map(Whole::honoured).transpose()?.and_then(|it| it.deny_out);
        Ok(Record {
            metadata,
            env,
            started: Time::default(),
            ends: Time::default(),
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            on_timeout: match self.auto_pause {
                Some(true) => pause(self.auto_pause_memory),
                _ => Fate::Kill,
            },
            paused: false,
            auto_resume: self.auto_resume.is_some_and(|switch| switch.enabled),
            retention: self.paused_retention_seconds,
            offline: self.online == Some(false) || denied.is_some_and(|list| !list.is_empty()),
            request,
        })
    }
}

pub(super) fn pause(keeps_memory: Option<bool>) -> Fate {
    if keeps_memory == Some(false) { Fate::Stop } else { Fate::Pause }
}

pub(super) fn check_variables(env: &BTreeMap<String, String>) -> Result<()> {
    let is_bad = |(name, value): (&String, &String)| {
        name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
    };
    if env.iter().any(is_bad) {
        return Err(Error::input("a variable has no name, a `=` in its name, or a NUL"));
    }
    check_size("environment", env, MAX_ENV)
}

/// A computer's grants hold in all its sessions, so a sandbox is offline only if its template is.
pub(super) fn check_offline(computer: &Computer, launcher: Launcher) -> Result<()> {
    use SourceKind::{Host, Memory, Sqlite, Volume};
    let history = computer.history(launcher)?;
    let mut mounts = history.state().mounts().iter().map(|mounted| &mounted.mount);
    let leads_out = mounts.find(|mount| {
        mount.run.is_none() && !matches!(mount.kind(), Host | Memory | Sqlite | Volume)
    });
    leads_out.map_or(Ok(()), |mount| {
        let (name, path) = (computer.name(), &mount.path);
        let cause = format!("arc cannot close {name}'s mount {path} to one sandbox alone");
        Err(Error::input(cause).fix("use a template that has no mount on the network"))
    })
}

fn check_size(what: &str, pairs: &BTreeMap<String, String>, most: usize) -> Result<()> {
    if pairs.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>() > most {
        return Err(Error::input(format!("the {what} is over {most} bytes")));
    }
    Ok(())
}
