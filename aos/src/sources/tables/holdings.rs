//! What a caller's grants let `query` do.
//!
//! A query is charged only to the grant on its tool, and only for its text and its answer. So a grant
//! counts here only as far as that keeps to its terms.

use std::sync::Arc;

use arc_spec::{Grant, GrantId, Held, Meter, Mount, Request, State, WorldPath};

use super::names::{ENDING, QUERY};
use crate::monitor::Door;

/// What may be done with every row of something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sources) enum Access {
    None,
    Read,
    Write,
}

/// The grants on one mount that count, as they were when a query began.
pub(in crate::sources) struct Holdings {
    door: Arc<Door>,
    top: WorldPath,
    /// Each grant with those above it, and what they allow together.
    chains: Vec<(Vec<Grant>, Access)>,
}

impl Holdings {
    pub(super) fn of(door: Arc<Door>, mount: &Mount) -> Self {
        let top = mount.path.clone();
        let tool = within(&top, QUERY);
        let chains = door.read(|state, subject| {
            // Runs may each mount the same source at one path.
            let is_here =
                |held: &&Held| state.mount_of(held).is_some_and(|it| it.mount.path == top);
            let all: Vec<&Held> = state.usable(subject).filter(is_here).collect();
            let may_pay = |held: &&Held| {
                let call = tool.as_ref().map(|tool| Request::new(arc_spec::Action::ToolCall, tool));
                call.is_some_and(|call| {
                    let call = Request { approved: true, ..call };
                    state.authorize_by(held.id(), subject, &call).is_ok()
                })
            };
            let payers: Vec<&Held> = all.iter().copied().filter(may_pay).collect();
            // Rows could be copied to where another grant reads them for nothing.
            let could_escape = !payers.iter().all(|payer| charges_all(state, payer, &all));
            let counted = all.iter().filter(|held| charges_all(state, held, &payers));
            let with_access = |held: &&Held| {
                let writes = |link: &Held| {
                    link.terms().allow.write
                        && !link.terms().ask.write
                        && !limits(link, Meter::Write)
                };
                let writes = !could_escape && state.chain(held).all(writes);
                let links = state.chain(held).map(|link| link.grant().clone()).collect();
                (links, if writes { Access::Write } else { Access::Read })
            };
            counted.map(with_access).collect()
        });
        Self { door, top, chains }
    }

    /// What may be done with the whole database, whatever tables it has.
    pub(in crate::sources) fn whole(&self) -> Access {
        self.best(|link| link.terms().path == self.top && link.is_uniform())
    }

    /// What may be done with the table that has this folder.
    pub(in crate::sources) fn table(&self, folder: &str) -> Access {
        let path = within(&self.top, folder);
        self.best(|link| path.as_ref().is_some_and(|path| link.shows_all(path, ENDING)))
    }

    /// Fails if one of these grants has ended since.
    pub(in crate::sources) fn confirm(&self) -> Result<(), String> {
        let usable: Vec<GrantId> =
            self.door.read(|state, subject| state.usable(subject).map(Held::id).collect());
        let mut own = self.chains.iter().filter_map(|(links, _)| links.first());
        if own.all(|grant| usable.contains(&grant.id())) {
            Ok(())
        } else {
            Err("a grant on this database ended while the query ran".into())
        }
    }

    fn best(&self, shows: impl Fn(&Grant) -> bool) -> Access {
        let showing = self.chains.iter().filter(|(links, _)| links.iter().all(&shows));
        showing.map(|(_, access)| *access).max().unwrap_or(Access::None)
    }
}

/// Whether each budget for reading on `held`, or above it, is charged whichever of `others` is used.
fn charges_all(state: &State, held: &Held, others: &[&Held]) -> bool {
    state.chain(held).filter(|link| limits(link, Meter::Read)).all(|budgeted| {
        others.iter().all(|other| state.chain(other).any(|link| link.id() == budgeted.id()))
    })
}

fn limits(link: &Held, meter: Meter) -> bool {
    link.terms().budgets.iter().any(|budget| budget.meter == meter)
}

pub(super) fn within(top: &WorldPath, name: &str) -> Option<WorldPath> {
    WorldPath::from_bytes(&[&top.to_bytes(), b"/".as_slice(), name.as_bytes()].concat()).ok()
}
