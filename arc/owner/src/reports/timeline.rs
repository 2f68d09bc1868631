//! Which entries are asked for, and how a person reads one.

use arc_aos::{Error, ErrorKind, Result};
use arc_spec::{Action, Entry, Meter, Options, Order, Outcome, Time, WorldPath};

use crate::{Wish, words};

/// The entries that are asked for. Each field that is given narrows them.
#[derive(Default, PartialEq)]
pub struct Filter {
    /// From this time on.
    pub since: Option<Time>,
    /// At or beneath this path.
    pub path: Option<WorldPath>,
    /// With any of these actions, or of these families of actions.
    pub action: Vec<String>,
    /// With any of these outcomes.
    pub outcome: Vec<Outcome>,
    /// Of this session.
    pub session: Option<String>,
    /// Of the run whose ID starts so.
    pub run: Option<String>,
}

impl Filter {
    /// Whether a stored line is asked for. If all are, it is not parsed.
    pub fn admits(&self, line: &[u8]) -> Result<bool> {
        Ok(*self == Self::default() || self.passes(&parse(line)?))
    }

    /// Whether an entry is asked for.
    pub fn passes(&self, entry: &Entry) -> bool {
        let Self { since, path, action, outcome, session, run } = self;
        let name = entry.action.name();
        since.is_none_or(|since| entry.time >= since)
            && path.as_ref().is_none_or(|top| {
                entry.path.iter().chain(&entry.to).any(|path| path.is_within(top))
            })
            && (action.is_empty() || action.iter().any(|wanted| words::covers(wanted, name)))
            && (outcome.is_empty() || outcome.contains(&entry.outcome))
            && (session.is_none() || *session == entry.session)
            && run
                .as_ref()
                .is_none_or(|run| entry.run.as_ref().is_some_and(|own| own.starts_with(run)))
    }
}

/// The entry on a line of a computer's own log.
pub fn parse(line: &[u8]) -> Result<Entry> {
    Entry::parse(line).map_err(|reason| {
        Error::new(ErrorKind::Unverified, format!("the log cannot be read: {reason}"))
    })
}

/// What an entry is about, in a line.
pub fn detail(entry: &Entry) -> String {
    let request = Some(super::headline(entry)).filter(|headline| !headline.is_empty());
    let mut parts: Vec<String> =
        request.or(entry.path.as_ref().map(ToString::to_string)).into_iter().collect();
    parts.extend(entry.to.iter().map(|to| format!("-> {to}")));
    match entry.order.as_ref().map(|order| &order.body) {
        Some(Order::Lease(lease)) => parts.push(format!("epoch {} on {}", lease.epoch, lease.host)),
        Some(Order::Mount(mount)) => parts.push(format!(
            "{}{}",
            mount.source,
            words::show_options(&Options { env: Default::default(), ..mount.options.clone() })
        )),
        Some(Order::Grant(grant)) => {
            parts.extend([Wish::of(grant.terms(), entry.time).to_string(), grant.id().to_string()])
        }
        Some(Order::Revoke(id)) => parts.push(id.to_string()),
        Some(Order::Pair(key) | Order::Unpair(key)) => parts.push(key.to_string()),
        Some(Order::Vault(vault)) => {
            parts.push(format!("{}, trusted hosts: {}", vault.name, vault.trust.len()))
        }
        Some(Order::Release(release)) => {
            let ground = if release.offer.evidence.is_some() { "a quote" } else { "no evidence" };
            parts.push(format!("{}, on {ground}", release.vault));
        }
        Some(Order::Settle { began, happened }) => parts.push(format!(
            "entry {began} {}",
            if *happened { "took effect" } else { "had no effect" }
        )),
        Some(Order::Unmount(_) | Order::Approve(_) | Order::Deny(_) | Order::Unmark(_))
        | Some(Order::Rotate { .. } | Order::Mirror(_))
        | None => {}
    }
    let browser = entry.order.as_ref().and_then(|order| order.by.as_ref());
    parts.extend(browser.map(|browser| format!("by the browser {}", browser.key)));
    parts.extend(entry.delegated.iter().map(|grant| {
        format!(
            "{}  to {}",
            Wish::of(grant.terms(), entry.time),
            sub_agent(&grant.delegation().aud)
        )
    }));
    match entry.action {
        Action::ComputerCreate => parts.push(format!("by {}", entry.actor)),
        Action::RunStart | Action::RunEnd | Action::RunUndo => parts.extend(entry.run.clone()),
        Action::SandboxStart
        | Action::SandboxStop
        | Action::SandboxPause
        | Action::SandboxResume
        | Action::SandboxHibernate
        | Action::SandboxWake
        | Action::DiskSnapshot
        | Action::DiskRestore => parts.extend(entry.session.clone()),
        _ => {}
    }
    parts.extend(entry.source.as_ref().map(ToString::to_string));
    parts.extend(entry.sender.iter().zip(&entry.session).map(|(sender, session)| {
        format!("message {} from {sender} to {session}", entry.message.unwrap_or(entry.seq))
    }));
    parts.extend(entry.port.map(|port| format!("127.0.0.1:{} -> {}", port.host, port.guest)));
    parts.extend(entry.backend.clone());
    parts.extend(entry.command.as_deref().map(words::show_command));
    parts.extend(entry.status.map(|status| format!("status {status}")));
    match &entry.net {
        Some(net) => {
            parts.extend(net.status.map(|status| status.to_string()));
            parts.extend(net.usage.as_ref().and_then(|usage| usage.model.clone()));
            let meters = [Meter::Write, Meter::Read, Meter::Tokens, Meter::MicroUsd];
            parts.extend(
                meters
                    .iter()
                    .any(|meter| entry.cost[*meter] > 0)
                    .then(|| words::show_cost(entry.cost, &meters)),
            );
            parts.extend(net.unknown.then(|| "effect unknown".into()));
        }
        None => parts.extend(
            [Meter::Read, Meter::Write]
                .map(|meter| entry.cost[meter])
                .into_iter()
                .filter(|bytes| *bytes > 0)
                .map(words::show_size),
        ),
    }
    parts.extend(entry.reason.iter().map(|reason| format!("({reason})")));
    parts.extend(entry.count.map(|count| format!("{count} more")));
    parts.extend(entry.via.iter().map(|via| format!("through `arc {via}`")));
    parts.extend(entry.actor.scid().is_none().then(|| format!("by {}", sub_agent(&entry.actor))));
    parts.join("  ")
}

/// Every `did:key` starts alike, so its end tells it from the others.
fn sub_agent(did: &arc_spec::Did) -> String {
    let did = did.as_str();
    format!("sub-agent …{}", &did[did.floor_char_boundary(did.len().saturating_sub(8))..])
}
