//! Holds an arriving history to what this host knows: the latest one, and the owner's present key.

use arc_aos::log::{Custody, History, Lines};
use arc_aos::{Error, ErrorKind, Result};
use arc_spec::{Digest, Entry, Lease};

use super::Import;
use super::arrival::Arrival;
use super::known::Known;

impl Arrival<'_> {
    /// Refuses a history that is old, forked or a thief's. Returns what the user should know of it.
    pub(super) fn check_standing(&self, how: &Import) -> Result<Vec<Error>> {
        let (state, known) = (&self.state, &self.known);
        let epoch = state.lease().map_or(0, |lease| lease.epoch);
        // Such a copy teaches this host nothing, so it needs no trust.
        let is_behind = (state.identity().owner_time, epoch, state.size())
            <= (known.owner_time(), known.seen, known.size);
        if how.as_copy && is_behind {
            return Ok(Vec::new());
        }
        if !how.take_over {
            self.check_is_latest()?;
        }
        let gaps = state.leases().iter().filter(|lease| lease.gap && lease.epoch > known.epoch);
        let gap = |lease: &Lease| {
            Error::failed(format!("it was taken over in epoch {}, after a gap", lease.epoch))
        };
        let mut notices: Vec<Error> = gaps.take(3).map(gap).collect();
        if self.home.has_replaced_key_of(state)? && !self.has_only_known_orders()? {
            let cause =
                "it has orders that are new to this home, signed by a key that you have replaced";
            if !how.take_over {
                return Err(Error::new(ErrorKind::Unverified, cause)
                    .fix("if you signed them, add --take-over, and then check `arc grants`"));
            }
            notices.push(Error::failed(cause).fix("check `arc grants` before you run it"));
        }
        Ok(notices)
    }

    /// Whether the bundle's history starts with the `size` entries that end in `head`.
    pub(super) fn extends(&self, size: u64, head: Digest) -> bool {
        let last = |mut lines: Lines| {
            (0..size).try_fold(Digest::default(), |_, _| lines.next_line().ok()?.map(Digest::of))
        };
        Lines::open(self.draft, 0).ok().and_then(last) == Some(head)
    }

    /// Whether it only adds, to the history known here, the orders that were sent along with that.
    fn has_only_known_orders(&self) -> Result<bool> {
        let Known { size, head, given, .. } = &self.known;
        let mut is_known = self.extends(*size, *head)
            && self.about.orders.iter().all(|order| given.contains(order));
        History::open(self.draft)?.each_line(|line| {
            let entry = Entry::parse(line).map_err(Error::failed)?;
            is_known &= entry.seq < *size || entry.order.is_none_or(|order| given.contains(&order));
            Ok(())
        })?;
        Ok(is_known)
    }

    /// Refuses a history that neither extends the latest one known here, nor has a later take-over.
    fn check_is_latest(&self) -> Result<()> {
        let Known { size, head, .. } = &self.known;
        let key_order = self.state.identity().owner_time.cmp(&self.known.owner_time());
        if self.extends(*size, *head) || self.known.is_superseded_by(&self.state) {
            return Ok(());
        }
        let cause = match self.state.size() {
            _ if key_order.is_lt() => {
                "the bundle is older than a rotation of its owner's key that this host knows of"
                    .into()
            }
            has if has < *size => format!(
                "the bundle is older than what this host knows: it has {has} entries of {size}"
            ),
            _ => format!(
                "the bundle's history forks from the one that this host knows, at or before entry {}",
                size - 1
            ),
        };
        let fix = match self.twins.iter().find(|(.., custody)| *custody == Custody::Held) {
            Some((twin, ..)) => format!(
                "it is here already, as {}; to look at this one, add --as-copy",
                twin.name()
            ),
            None => "use the latest bundle, or --as-copy, or as its owner, --take-over".into(),
        };
        Err(Error::new(ErrorKind::Unverified, cause).fix(fix))
    }
}
