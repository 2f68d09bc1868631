//! Holds a sandbox still, and takes it apart into what can be saved. Every call blocks.

use std::path::Path;

use super::Sandbox;
use crate::keeper::memory::Saved;
use crate::{Error, Result};

impl Sandbox {
    pub(in crate::keeper) fn is_paused(&self) -> bool {
        self.life.lock().paused
    }

    /// Holds every program still, or lets them go on.
    pub(in crate::keeper) fn set_paused(&self, paused: bool) -> Result<()> {
        let frozen = if paused { self.freeze()? } else { None };
        if let Some(hold) = self.hold.lock().as_mut() {
            hold.frozen = hold.frozen.take().filter(|_| paused).or(frozen);
        }
        self.life.lock().paused = paused;
        Ok(())
    }

    /// Has the backend write its memory in `folder`. Unless that fails, it runs no further.
    pub(in crate::keeper) fn save_machine(&self, folder: &Path) -> Result<()> {
        let mut hold = self.hold.lock();
        let hold = hold.as_mut().ok_or_else(|| Error::failed("the sandbox has stopped"))?;
        Ok(hold.sandbox.save(folder)?)
    }

    /// The keeper's half, once the machine's is saved and the guest has closed its ends.
    pub(in crate::keeper) fn save_rest(&self) -> Option<Saved> {
        let runtime = tokio::runtime::Handle::current();
        let leftover = runtime.block_on(tokio::time::timeout(self.patience, self.guest.leftover()));
        let leftover = leftover.ok()??;
        let (remote, tools) =
            self.hold.lock().as_mut().map(|hold| (hold.remote.take(), hold.shown.clone()))?;
        let (world, life) = (remote?.save()?, self.life.lock());
        Some(Saved {
            made_by: self.made_by.clone(),
            tools,
            runs: life.live.iter().map(|run| run.save()).collect(),
            next_slot: life.next_slot,
            counts: self.net.counts(),
            leftover,
            world,
        })
    }
}
