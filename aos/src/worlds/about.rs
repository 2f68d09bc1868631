//! The files in which a world describes itself to the one inside.
//!
//! They name no host path and no hidden pattern: what is absent leaves no trace.

use std::fmt::Write;
use std::io;
use std::sync::Arc;

use arc_afs::Document;
use arc_spec::{Held, Meter, State, Subject, Time, printable};
use serde_json::{Value, json};

use crate::monitor::Door;

const GUIDE: &str = include_str!("guide.md");

type Render = fn(&State, Subject<'_>) -> String;

struct Rendered(Arc<Door>, Render);

/// As much of a grant as its holder is told, as JSON.
pub fn describe_grant(held: &Held, now: Time) -> Value {
    let terms = held.terms();
    let budgets = held.budgets(now).map(|(budget, used)| {
        json!({"kind": budget.meter, "limit": budget.limit, "period": budget.period, "used": used})
    });
    json!({
        "id": held.id(),
        "path": terms.path,
        "allow": terms.allow.names(),
        "expires": terms.expires.map(Time::from_seconds),
        "budgets": budgets.collect::<Value>(),
        "spent": Meter::ALL.into_iter().map(|meter| (meter.name(), held.spent()[meter])).collect::<Value>(),
        "purpose": terms.purpose,
    })
}

/// A document that is rendered anew for each read.
pub(super) fn document(door: &Arc<Door>, render: Render) -> Arc<dyn Document> {
    Arc::new(Rendered(door.clone(), render))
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
    let mut list = String::new();
    for held in state.usable(subject) {
        let terms = held.terms();
        let access = if terms.allow.write { "read and write" } else { "read only" };
        let _ = write!(list, "- `/world{}`: {access}", printable(terms.path.as_str()));
        if let Some(expires) = terms.expires {
            let _ = write!(list, ", until {:.0}", Time::from_seconds(expires).timestamp());
        }
        for budget in &terms.budgets {
            let period =
                budget.period.map_or("in all".into(), |seconds| format!("every {seconds} seconds"));
            let _ = write!(list, ", {} budget of {} bytes {period}", budget.meter, budget.limit);
        }
        if let Some(purpose) = &terms.purpose {
            let _ = write!(list, ". Purpose: {}", printable(purpose));
        }
        list.push('\n');
    }
    if list.is_empty() {
        list.push_str("Nothing is granted at present.\n");
    }
    GUIDE.replacen("{grants}\n", &list, 1)
}

impl Document for Rendered {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.read(self.1).len() as u64)
    }

    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        Ok(self.0.read(self.1).bytes().skip(offset).take(length).collect())
    }
}
