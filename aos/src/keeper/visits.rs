//! The worlds that are open for agents outside. Each task comes on a connection of its own, so a
//! slow one holds up no other, and hanging up interrupts it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Keeper;
use super::child::Children;
use crate::Error;
use crate::backend::Author;
use crate::control::Machine;
use crate::visit::{Task, VIA, Yield};
use crate::worlds::View;

#[derive(Default)]
pub(super) struct Visits {
    open: BTreeMap<u64, Arc<View>>,
    begun: u64,
}

impl Keeper {
    /// Returns the visit's number, and which sources could not be opened.
    pub(super) async fn begin_visit(self: &Arc<Self>, machine: Machine) -> (u64, Vec<Error>) {
        let view = self.worlds.open(&machine.session, Some(VIA), machine.uplink.clone());
        view.children.get_or_init(|| {
            Children::new(self, (machine, Author::default()), view.door.clone(), None)
        });
        let number = {
            let mut visits = self.visits.lock();
            // A task that was meant for an earlier keeper must not find another's visit.
            let number = u64::from(std::process::id()) << 32 | visits.begun;
            visits.begun += 1;
            visits.open.insert(number, view.clone());
            number
        };
        (number, self.blocking(move |_| view.refresh()).await)
    }

    pub(super) async fn perform(&self, visit: u64, task: Task) -> Result<Yield, String> {
        let view = self.visits.lock().open.get(&visit).cloned();
        task.perform(&*view.ok_or("the world is closed")?).await
    }

    pub(super) async fn end_visit(self: &Arc<Self>, visit: u64) {
        let Some(view) = self.visits.lock().open.remove(&visit) else { return };
        let world = view.world.clone();
        self.blocking(move |_| world.close()).await;
        if let Some(children) = view.children.get() {
            children.end().await;
        }
        view.border.drain().await;
    }
}
