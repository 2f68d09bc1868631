//! The files in which a world describes itself to the one inside.
//!
//! They name no host path and no hidden pattern: what is absent leaves no trace.

use std::fmt::Write;
use std::io;
use std::sync::Arc;

use arc_afs::{Document, World};
use arc_spec::{Cost, Held, Meter, Mount, Site, State, Subject, Time, printable};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::monitor::Door;

const GUIDE: &str = include_str!("guide.md");
/// Its `{home}` and its `{asking}`, for the computer's own agent and for a sub-agent.
const FOR_AGENT: [&str; 2] = [
    "and is kept between runs",
    "To ask your owner for more, run
`arc request /PATH --allow write --purpose \"why\"`, or the same with a URL.
`arc sign FILE` prints a credential that you made a file, which anyone can verify.",
];
const FOR_SUB_AGENT: [&str; 2] = [
    "and is deleted when you end, unless it is a part of your parent's",
    "You are a sub-agent, and cannot be given more.
Your parent reads your standard output, so put your result there, or what you lack.",
];

/// What follows the guide, for an agent that asks for its messages and for one that is run on each.
const RECEIVING: &str = include_str!("receiving.md");
const HANDLING: &str = include_str!("handling.md");

/// The end of one world's guide, which is empty until messages matter there.
#[derive(Clone, Default)]
pub(crate) struct Postscript(Arc<Mutex<&'static str>>);

type Render = fn(&State, Subject<'_>) -> String;

pub(super) struct Rendered(pub Box<dyn Fn() -> String + Send + Sync>);

/// As much of a grant as its holder is told, as JSON.
pub fn describe_grant(held: &Held, now: Time) -> Value {
    let terms = held.terms();
    let budgets = held.budgets(now).map(|(budget, used)| {
        let [limit, used] = [budget.limit, used].map(|figure| amount(budget.meter, figure));
        json!({"kind": kind(budget.meter), "limit": limit, "period": budget.period, "used": used})
    });
    json!({
        "id": held.id(),
        "path": terms.path,
        "allow": terms.allow.names(),
        "expires": terms.expires.map(Time::from_seconds),
        "budgets": budgets.collect::<Value>(),
        "spent": describe_cost(held.spent()),
        "ask": terms.ask.names()[1..],
        "for": terms.server,
        "purpose": terms.purpose,
    })
}

/// A document that is rendered anew for each read.
pub(super) fn document(door: &Arc<Door>, render: Render) -> Arc<dyn Document> {
    let door = door.clone();
    Arc::new(Rendered(Box::new(move || door.read(render))))
}

/// `/README.md`.
pub(super) fn guide(door: &Arc<Door>, postscript: &Postscript) -> Arc<dyn Document> {
    let (door, postscript) = (door.clone(), postscript.clone());
    Arc::new(Rendered(Box::new(move || door.read(readme) + *postscript.0.lock())))
}

/// Why sources lately refused or failed: an errno cannot say.
pub(super) fn errors(world: &Arc<World>) -> Arc<dyn Document> {
    let world = Arc::downgrade(world);
    let line = |(path, reason): (arc_afs::Path, String)| {
        let path = String::from_utf8_lossy(path.as_bytes());
        format!("{}\n", printable(&format!("/world{path}: {reason}")))
    };
    let render = move || world.upgrade().iter().flat_map(|it| it.failures()).map(line).collect();
    Arc::new(Rendered(Box::new(render)))
}

pub(super) fn did(_: &State, subject: Subject<'_>) -> String {
    format!("{}\n", subject.actor)
}

pub(super) fn grants(state: &State, subject: Subject<'_>) -> String {
    format!(
        "{:#}\n",
        state.usable(subject).map(|held| describe_grant(held, subject.time)).collect::<Value>()
    )
}

pub(super) fn readme(state: &State, subject: Subject<'_>) -> String {
    let lines = state.usable(subject).filter_map(|held| {
        Some(format!("- {}\n", printable(&explain(held, &state.mount_of(held)?.mount))))
    });
    let mut list: String = lines.collect();
    if list.is_empty() {
        list.push_str("Nothing is granted at present.\n");
    }
    if state.mark().is_some() {
        list.push_str("\nThis computer has read sensitive material. Until your owner says otherwise, only what is sensitive or cleared can be written or reached.\n");
    }
    let mounts = state.usable(subject).filter_map(|held| Some(&state.mount_of(held)?.mount));
    for guide in mounts.filter_map(crate::sources::guide) {
        if !list.contains(guide) {
            let _ = write!(list, "\n{guide}");
        }
    }
    let is_own = *subject.actor == state.identity().did;
    let [home, asking] = if is_own { FOR_AGENT } else { FOR_SUB_AGENT };
    GUIDE.replacen("{home}", home, 1).replacen("{asking}", asking, 1).replacen(
        "{grants}\n",
        &list,
        1,
    )
}

fn explain(held: &Held, mount: &Mount) -> String {
    let (terms, options) = (held.terms(), &mount.options);
    let beneath = terms
        .path
        .relative_to(&mount.path)
        .filter(|rest| !rest.is_empty())
        .map_or(String::new(), |rest| format!("/{rest}"));
    let mut text = match (mount.site(), terms.allow.write) {
        (None, true) => format!("`/world{}`: read and write", terms.path),
        (None, false) => format!("`/world{}`: read only", terms.path),
        (Some(Site::Web), _) => format!("The public web{beneath}: GET and HEAD"),
        (Some(site), _) if site.is_tunnel() => format!("`{site}`: a plain connection"),
        (Some(site), true) => format!("`{site}{beneath}`: any method"),
        (Some(site), false) => format!("`{site}{beneath}`: GET and HEAD"),
    };
    let place = crate::sources::http::base(mount).map(|_| &terms.path);
    text.extend(place.map(|path| format!(", also as files at `/world{path}`")));
    if mount.is_site() && place.is_none() {
        let _ = write!(text, ", whose path in grants is `{}`", terms.path);
    }
    let notes = [
        (terms.allow.exec && mount.kind().has_tools(), "and its tools may be run"),
        (terms.ask.write, "each change waits for your owner's approval"),
        (terms.ask.exec, "each call to a tool waits for your owner's approval"),
        (options.sensitive, "sensitive: looking in it closes what is not cleared"),
        (options.cleared, "cleared"),
        (
            options.review,
            "under review: your changes reach your owner's folder once they accept them",
        ),
    ];
    text.extend(notes.iter().filter(|(holds, _)| *holds).map(|(_, note)| format!(", {note}")));
    if !options.scratch.is_empty() {
        let _ = write!(
            text,
            ", but for `{}`, which your owner does not get",
            options.scratch.join("`, `")
        );
    }
    text.extend(
        options
            .secret
            .iter()
            .filter(|_| mount.is_site())
            .map(|name| format!(", with `${name}` as the key in a header")),
    );
    text.extend(
        terms.expires.map(|end| format!(", until {:.0}", Time::from_seconds(end).timestamp())),
    );
    for budget in &terms.budgets {
        let period =
            budget.period.map_or("in all".into(), |seconds| format!("every {seconds} seconds"));
        let unit = if matches!(budget.meter, Meter::Read | Meter::Write) { " bytes" } else { "" };
        let _ = write!(
            text,
            ", {} budget of {}{unit} {period}",
            kind(budget.meter),
            amount(budget.meter, budget.limit)
        );
    }
    text.extend(terms.purpose.iter().map(|purpose| format!(". Purpose: {purpose}")));
    text
}

/// A meter's name in flags and in JSON, where money is in dollars.
pub fn kind(meter: Meter) -> &'static str {
    if meter == Meter::MicroUsd { "usd" } else { meter.name() }
}

/// A cost in JSON.
pub fn describe_cost(cost: Cost) -> Value {
    Meter::ALL.into_iter().map(|meter| (kind(meter), amount(meter, cost[meter]))).collect()
}

fn amount(meter: Meter, amount: u64) -> Value {
    if meter == Meter::MicroUsd { json!(amount as f64 / 1e6) } else { json!(amount) }
}

impl Postscript {
    pub(crate) fn explain_messages(&self, has_handler: bool) {
        *self.0.lock() = if has_handler { HANDLING } else { RECEIVING };
    }
}

impl Document for Rendered {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0().len() as u64)
    }

    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        Ok(self.0().bytes().skip(offset).take(length).collect())
    }
}
