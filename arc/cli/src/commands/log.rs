//! `log`: the stored entries, or a timeline of them.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use arc_aos::log::Lines;
use arc_aos::{Error, ErrorKind, Result};
use arc_owner::{Wish, words};
use arc_spec::{Action, Entry, Meter, Options, Order, Outcome, State, WorldPath, printable};

use crate::args::history::Log;
use crate::context::Context;
use crate::{keeper, output};

/// How often `--follow` looks for more.
const POLL: Duration = Duration::from_millis(100);

struct Filter {
    args: Log,
    path: Option<WorldPath>,
}

pub(crate) fn log(context: &Context, args: Log) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let filter = Filter { path: args.path.as_deref().map(words::world_path).transpose()?, args };
    if filter.path.as_ref().is_some_and(|path| path.as_str().starts_with("/world/")) {
        output::say("the log's paths leave out /world");
    }
    // A damaged log is still shown, as far as it can be read.
    let history = computer.history(keeper::launcher);
    let state = history.as_ref().ok().map(|history| history.state());
    let mut lines = Lines::open(computer.store(), 0)?;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    loop {
        while let Some(line) = lines.next_line()? {
            let parse = || {
                Entry::parse(line).map_err(|reason| {
                    Error::new(ErrorKind::Unverified, format!("the log is damaged: {reason}"))
                })
            };
            if filter.args.json {
                if filter.is_empty() || filter.passes(&parse()?) {
                    output::written(out.write_all(line).and_then(|()| out.write_all(b"\n")))?;
                }
            } else if let Some(entry) =
                Some(parse()?).filter(|entry| filter.passes(entry) && filter.is_news(entry, state))
            {
                output::written(write_row(&mut out, &entry, colour))?;
            }
        }
        output::written(out.flush())?;
        if !filter.args.follow || !computer.store().folder().exists() {
            return history.map(drop);
        }
        std::thread::sleep(POLL);
    }
}

impl Filter {
    fn is_empty(&self) -> bool {
        let Log { since, path, action, outcome, session, run, .. } = &self.args;
        since.is_none()
            && path.is_none()
            && action.is_empty()
            && outcome.is_empty()
            && session.is_none()
            && run.is_none()
    }

    fn passes(&self, entry: &Entry) -> bool {
        let Log { since, action, outcome, session, run, .. } = &self.args;
        let name = entry.action.name();
        since.is_none_or(|since| entry.time >= since)
            && self.path.as_ref().is_none_or(|top| {
                entry.path.iter().chain(&entry.to).any(|path| path.is_within(top))
            })
            && (action.is_empty()
                || action
                    .iter()
                    .any(|wanted| wanted == name || name.split('.').next() == Some(wanted)))
            && (outcome.is_empty() || outcome.contains(&entry.outcome))
            && (session.is_none() || *session == entry.session)
            && run
                .as_ref()
                .is_none_or(|run| entry.run.as_ref().is_some_and(|own| own.starts_with(run)))
    }

    /// In a timeline, a change that has a result needs no line for its start.
    fn is_news(&self, entry: &Entry, state: Option<&State>) -> bool {
        let is_unsettled = || state.is_none_or(|state| state.pending(entry.seq).is_some());
        entry.outcome != Outcome::Pending
            || self.args.outcome.contains(&Outcome::Pending)
            || is_unsettled()
    }
}

fn write_row(out: &mut impl Write, entry: &Entry, colour: bool) -> io::Result<()> {
    let Entry { seq, action, outcome, .. } = entry;
    let style = match outcome {
        Outcome::Denied if colour => output::WARNING,
        Outcome::Failed if colour => output::BAD,
        _ => output::PLAIN,
    };
    let (time, detail) = (output::time(entry.time), detail(entry));
    writeln!(
        out,
        "{seq:>5}  {time}  {action:<15}  {style}{outcome:<7}{style:#}  {}",
        printable(&detail)
    )
}

/// What an entry is about, in a line.
pub(super) fn detail(entry: &Entry) -> String {
    let request = Some(super::requests::headline(entry)).filter(|headline| !headline.is_empty());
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
    parts.extend(entry.port.map(|port| format!("127.0.0.1:{} -> {}", port.host, port.guest)));
    parts.extend(entry.backend.clone());
    parts.extend(entry.command.as_deref().map(output::command));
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
                    .then(|| output::cost(entry.cost, &meters)),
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
