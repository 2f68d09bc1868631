//! Who holds a computer, and what that host does to it: leases, bindings and disks.

use super::{Effect, Mark, Mounted, State};
use crate::checkpoint::Checkpoint;
use crate::{Action, Entry, Invalid, Lease, Outcome, SignedOrder, SourceKind, ensure};

const MAX_EPOCHS: usize = 4096;
const MAX_RECIPIENTS: usize = 4;
const MAX_TEXT: usize = 4096;

impl Mounted {
    /// Whether the mount reaches into its host: a folder, a program, or an address that may be private. A new
    /// host opens none of those on the log's word.
    pub fn needs_binding(&self) -> bool {
        self.mount.options.connect_to.is_some()
            || (!matches!(self.mount.kind(), SourceKind::Memory | SourceKind::Vault)
                && self.mount.site().is_none_or(|site| site.literal().is_some()))
    }
}

impl State {
    /// Every lease so far, oldest first.
    pub fn leases(&self) -> &[Lease] {
        &self.leases
    }

    /// Whether the last host has given its lease up. Only the next lease can follow.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    pub(super) fn check_lease(&self, lease: &Lease, order: &SignedOrder) -> Result<Lease, Invalid> {
        let here = Lease::new(lease.host.clone(), lease.epoch, &self.tree);
        ensure!(
            (lease.size, &lease.root) == (here.size, &here.root),
            "the lease is for another history"
        );
        lease.host.key()?;
        ensure!(self.leases.len() < MAX_EPOCHS, "there are more than {MAX_EPOCHS} leases");
        check_recipients(&lease.recipients)?;
        // After a gap, the numbers of leases and orders that were lost with it are passed over.
        let follows =
            |number, next| number == next || (lease.gap && number > next && number < 1 << 53);
        ensure!(
            follows(order.serial, self.next_serial()),
            "it is the owner's order {}, where {} belongs",
            order.serial,
            self.next_serial()
        );
        match (self.lease(), &lease.checkpoint) {
            (None, None) => {
                ensure!(lease.epoch == 1 && !lease.gap, "the lease is for another history")
            }
            (Some(last), Some(checkpoint)) => {
                ensure!(self.sealed || lease.gap, "a host already holds the lease");
                ensure!(
                    follows(lease.epoch, last.epoch + 1),
                    "the lease is for epoch {}, after {}",
                    lease.epoch,
                    last.epoch
                );
                Checkpoint::parse(checkpoint)?.verify(self)?;
            }
            (Some(_), None) => {
                return Err(Invalid::new(
                    "a host already holds the lease, and this one lacks its last checkpoint",
                ));
            }
            (None, Some(_)) => return Err(Invalid::new("a first lease has no checkpoint")),
        }
        Ok(Lease { checkpoint: None, owner_log: Vec::new(), ..lease.clone() })
    }

    pub(super) fn start_lease(&mut self, lease: Lease) {
        self.mounts
            .iter_mut()
            .filter(|mounted| mounted.needs_binding())
            .for_each(|mounted| mounted.bound = None);
        if lease.gap {
            // What they spent in the gap is not known.
            self.grants
                .iter_mut()
                .filter(|held| !held.terms().budgets.is_empty())
                .for_each(|held| held.suspend());
            // Nor is whether an approval was used.
            self.questions.clear();
        }
        // Only the last lease's are of use, and they are long.
        self.leases.last_mut().into_iter().for_each(|last| last.recipients.clear());
        self.leases.push(lease);
        self.sealed = false;
    }

    pub(super) fn check_custody(&self, entry: &Entry) -> Result<Effect, Invalid> {
        use Action::{
            DiskRestore, DiskSnapshot, FileSign, MountBind, ReviewAccept, ReviewDiscard, RunUndo,
        };
        let on_disk = matches!(entry.action, DiskSnapshot | DiskRestore | FileSign);
        ensure!(
            entry.actor == self.identity.did
                && entry.outcome == Outcome::Ok
                && entry.session.is_some() == on_disk
                && (entry.content.is_some() || !matches!(entry.action, DiskSnapshot | FileSign))
                && (entry.source.is_some() || !matches!(entry.action, MountBind | FileSign))
                && (entry.path.is_some()
                    || !matches!(entry.action, ReviewAccept | ReviewDiscard | RunUndo))
                && (entry.run.is_some() || entry.action != RunUndo)
                && entry.source.as_ref().is_none_or(|source| source.as_str().len() <= MAX_TEXT),
            "it does not have the fields of a `{}`",
            entry.action
        );
        Ok(match entry.action {
            Action::LeaseEnd => {
                ensure!(
                    self.loose_ends("").is_empty() && self.asleep.is_empty(),
                    "a lease ends while something is still running"
                );
                Effect::Seal
            }
            MountBind => self.check_binding(entry)?,
            // A disk that held something sensitive brings the mark back with it.
            DiskRestore => match entry.path.clone().filter(|_| self.mark.is_none()) {
                Some(path) => Effect::Mark(Some(Mark { seq: entry.seq, time: entry.time, path })),
                None => Effect::None,
            },
            _ => Effect::None,
        })
    }

    /// A binding supplies the host's end of a folder. It cannot send a site's secret elsewhere.
    fn check_binding(&self, entry: &Entry) -> Result<Effect, Invalid> {
        let is_named = |mounted: &Mounted| {
            mounted.mount.run.is_none() && Some(&mounted.mount.path) == entry.path.as_ref()
        };
        let (index, source) = self
            .mounts
            .iter()
            .position(is_named)
            .zip(entry.source.clone())
            .ok_or_else(|| Invalid::new("it binds no mount"))?;
        let mount = &self.mounts[index].mount;
        let (kind, same) = (mount.kind(), source == mount.source);
        ensure!(
            same || (kind.is_placed() && SourceKind::of(source.as_str()) == kind),
            "{} can be bound only to {}",
            mount.path,
            match kind {
                SourceKind::Host => "a folder or a file",
                SourceKind::Sqlite => "a sqlite: file",
                SourceKind::Volume => "a volume",
                _ => mount.source.as_str(),
            }
        );
        Ok(Effect::Bind(index, source))
    }
}

pub(super) fn check_recipients(recipients: &[String]) -> Result<(), Invalid> {
    ensure!(
        recipients.len() <= MAX_RECIPIENTS && recipients.iter().all(|key| key.len() <= MAX_TEXT),
        "it has too many recipients, or one is too long"
    );
    Ok(())
}
