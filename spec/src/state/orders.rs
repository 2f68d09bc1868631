//! Changes of authority: the owner's orders, and grants that agents derive.

use super::custody::check_recipients;
use super::fields::MAX_NAME;
use super::{Effect, Held, Mounted, Standing, State};
use crate::{
    Action, Allow, Entry, Grant, GrantId, Invalid, Lease, Mount, Order, Outcome, SignedOrder, Site,
    Time, WorldPath, ensure,
};

/// The most mounts that a computer has at once.
pub const MAX_MOUNTS: usize = 256;
const MAX_GRANTS: usize = 1024;
/// The most grants in a chain.
const MAX_CHAIN: usize = 16;
const MAX_ID: usize = 64;
const MAX_MIRROR: usize = 16 << 10;
/// The most bytes in a mount with its options, as JSON.
const MAX_MOUNT: usize = 128 << 10;

impl State {
    /// The entry that records `order`, yet to be placed.
    pub fn entry_for(&self, order: SignedOrder) -> Entry {
        let (action, path, grant) = self.describe(&order.body);
        let entry = Entry::new(self.identity.owner.clone(), action, Outcome::Ok);
        Entry { path, grant, order: Some(Box::new(order)), ..entry }
    }

    /// Adds `order` as a log would, on a copy of the state, so that a batch can be checked before
    /// any of it is stored. Returns its entry, yet to be placed. A mount that is for one run
    /// belongs to `session`.
    pub fn rehearse(
        &mut self,
        order: SignedOrder,
        session: Option<&str>,
        now: Time,
    ) -> Result<Entry, Invalid> {
        let entry = Entry { session: session.map(String::from), ..self.entry_for(order) };
        let placed = self.place(entry.clone(), now, [0; 16]);
        let line = placed.to_line()?;
        let step = self.check(placed)?;
        self.commit(step, &line);
        Ok(entry)
    }

    pub(super) fn check_order(
        &self,
        entry: &Entry,
        order: &SignedOrder,
    ) -> Result<Effect, Invalid> {
        let identity = match &order.body {
            Order::Lease(lease) if lease.owner_log.is_empty() => self.identity.clone(),
            Order::Lease(Lease { owner_log, .. }) | Order::Rotate { owner_log, .. } => {
                self.identity.rotated(owner_log)?.0
            }
            _ => self.identity.clone(),
        };
        order.signer(&identity.did, std::slice::from_ref(&identity.owner_key))?;
        match &order.by {
            Some(browser) => self.check_browser(order, browser)?,
            None => ensure!(
                order.serial == self.next_serial() || matches!(order.body, Order::Lease(_)),
                "it is the owner's order {}, where {} belongs",
                order.serial,
                self.next_serial()
            ),
        }
        ensure!(
            (entry.action, entry.path.clone(), entry.grant) == self.describe(&order.body)
                && entry.actor == self.identity.owner
                && entry.outcome == Outcome::Ok,
            "it does not say what its order says"
        );
        Ok(match &order.body {
            Order::Lease(lease) => Effect::Lease(self.check_lease(lease, order)?, identity),
            Order::Rotate { recipients, host, epoch, .. } => {
                ensure!(
                    self.lease().is_some_and(|lease| (&lease.host, lease.epoch) == (host, *epoch)),
                    "it names another lease"
                );
                check_recipients(recipients)?;
                Effect::Rotate(identity, recipients.clone())
            }
            Order::Mirror(line) => {
                ensure!(
                    line.len() <= MAX_MIRROR && !line.contains('\n'),
                    "it is not one line of at most {MAX_MIRROR} bytes"
                );
                Effect::None
            }
            Order::Mount(mount) => Effect::Mount(self.check_mount(entry, mount)?),
            Order::Unmount(id) => {
                ensure!(self.mount(id).is_some(), "there is no mount {id}");
                Effect::Unmount(id.clone())
            }
            Order::Grant(grant) => {
                ensure!(grant.terms().parent.is_none(), "a grant from the owner has no parent");
                ensure!(
                    grant.delegation().aud == self.identity.did,
                    "the grant is not to this computer"
                );
                grant.verify(&self.identity.owner_key, &self.identity.owner, None)?;
                self.check_grant(grant)?
            }
            Order::Revoke(id) => {
                ensure!(self.held(*id).is_some(), "the grant {id} is not in force");
                Effect::Revoke(*id)
            }
            Order::Approve(hash) => self.check_answer(*hash, true, entry.time)?,
            Order::Deny(hash) => self.check_answer(*hash, false, entry.time)?,
            Order::Settle { began, .. } => {
                ensure!(
                    self.unknown.iter().any(|effect| effect.began == Some(*began)),
                    "entry {began} is no unknown effect"
                );
                Effect::Settle(*began)
            }
            Order::Unmark(seq) => self.check_unmark(*seq)?,
            Order::Pair(_) => self.check_pair(order, entry.time)?,
            Order::Unpair(key) => self.check_unpair(key)?,
            Order::Vault(vault) => self.check_vault(vault)?,
            Order::Release(release) => self.check_release(release)?,
        })
    }

    pub(super) fn check_delegation(&self, entry: &Entry, grant: &Grant) -> Result<Effect, Invalid> {
        let issuer = &grant.delegation().iss;
        ensure!(
            (entry.action, entry.outcome, &entry.actor)
                == (Action::GrantIssue, Outcome::Ok, issuer)
                && (entry.path.as_ref(), entry.grant)
                    == (Some(&grant.terms().path), Some(grant.id())),
            "it does not say what its grant says"
        );
        ensure!(
            self.is_agent(&grant.delegation().aud),
            "the grant is neither to the computer nor to a did:key"
        );
        let parent = grant.terms().parent.and_then(|id| self.held(id));
        let parent = parent.filter(|parent| self.standing(parent, entry.time) == Standing::Active);
        let parent = parent.ok_or_else(|| Invalid::new("the grant's parent is not in force"))?;
        ensure!(
            self.chain(parent).count() < MAX_CHAIN,
            "a chain of grants is longer than {MAX_CHAIN}"
        );
        // The host that holds the lease signs for the computer.
        let signer = self
            .lease()
            .filter(|_| *issuer == self.identity.did)
            .map_or(issuer, |lease| &lease.host);
        grant.verify(&signer.key()?, &self.identity.owner, Some(parent.grant()))?;
        self.check_grant(grant)
    }

    pub(super) fn revoke(&mut self, id: GrantId) {
        let mut ended = vec![id];
        // A grant is always after its parent, so one pass finds every descendant.
        self.revoked.extend(self.grants.extract_if(.., |held| {
            let ends = held.id() == id
                || held.terms().parent.is_some_and(|parent| ended.contains(&parent));
            ended.extend(ends.then(|| held.id()));
            ends
        }));
    }

    pub(super) fn unmount(&mut self, id: &str) {
        let on_mount = |held: &Held| held.terms().mount == id;
        let for_one_run = self.mount(id).is_some_and(|mounted| mounted.mount.run.is_some());
        self.mounts.retain(|mounted| mounted.mount.id != id);
        self.revoked.extend(self.grants.extract_if(.., |held| on_mount(held)));
        if for_one_run {
            // Kept, these would make the state grow with every run.
            self.revoked.retain(|held| !on_mount(held));
        }
    }

    fn check_mount(&self, entry: &Entry, mount: &Mount) -> Result<Mounted, Invalid> {
        let path = &mount.path;
        ensure!(self.mounts.len() < MAX_MOUNTS, "a computer can have at most {MAX_MOUNTS} mounts");
        ensure!(
            mount.id.len() <= MAX_ID && self.mount(&mount.id).is_none(),
            "a mount's ID is taken or too long"
        );
        ensure!(
            mount.run.iter().chain(&mount.options.secret).all(|name| name.len() <= MAX_NAME),
            "a mount's run or secret is longer than {MAX_NAME} bytes"
        );
        ensure!(!path.is_root(), "a mount needs a path beneath the root, such as /repo");
        ensure!(!path.is_reserved(), "{path} is where the world describes itself");
        ensure!(
            mount.run.is_some() == entry.session.is_some(),
            "a mount has a session exactly if it is for one run"
        );
        ensure!(
            !mount.is_site()
                || mount.source.as_str().parse::<Site>()?.to_string() == mount.source.as_str(),
            "a site has one spelling"
        );
        ensure!(
            mount.options.secret.is_none() || mount.site() != Some(Site::Web),
            "`web` would give its secret to any host"
        );
        ensure!(
            serde_json::to_vec(mount).is_ok_and(|mount| mount.len() <= MAX_MOUNT),
            "a mount takes more than {MAX_MOUNT} bytes"
        );
        self.check_vault_mount(mount)?;
        let new = Mounted::new(mount.clone(), entry.session.clone());
        let clash = self.mounts.iter().find(|old| old.clashes_with(&new));
        clash.map_or(Ok(new), |old| {
            Err(Invalid::new(format!(
                "{path} overlaps the mount of {} at {}",
                old.mount.source, old.mount.path
            )))
        })
    }

    fn check_grant(&self, grant: &Grant) -> Result<Effect, Invalid> {
        let terms = grant.terms();
        ensure!(
            self.mount(&terms.mount).is_none_or(|mounted| mounted.mount.site() != Some(Site::Web))
                || terms.allow == Allow::default(),
            "`web` can only be read"
        );
        ensure!(
            self.grants.len() < MAX_GRANTS,
            "a computer can have at most {MAX_GRANTS} grants that are not revoked"
        );
        ensure!(
            self.mount(&terms.mount)
                .is_some_and(|mounted| terms.path.is_within(&mounted.mount.path)),
            "{} is not on the grant's mount",
            terms.path
        );
        ensure!(
            self.grants.iter().chain(&self.revoked).all(|held| held.id() != grant.id()),
            "the grant was issued before"
        );
        Ok(Effect::Grant(grant.clone()))
    }

    /// The `action`, `path` and `grant` of an order's entry.
    fn describe(&self, order: &Order) -> (Action, Option<WorldPath>, Option<GrantId>) {
        match order {
            Order::Lease(_) => (Action::LeaseStart, None, None),
            Order::Rotate { .. } => (Action::OwnerRotate, None, None),
            Order::Mirror(_) => (Action::DidUpdate, None, None),
            Order::Pair(_) => (Action::BrowserPair, None, None),
            Order::Unpair(_) => (Action::BrowserUnpair, None, None),
            Order::Vault(_) => (Action::VaultSet, None, None),
            Order::Release(_) => (Action::VaultRelease, None, None),
            Order::Approve(_) => (Action::RequestApprove, None, None),
            Order::Deny(_) => (Action::RequestDeny, None, None),
            Order::Settle { .. } => (Action::EffectSettle, None, None),
            Order::Unmark(_) => (Action::ComputerUnmark, None, None),
            Order::Mount(mount) => (Action::MountAdd, Some(mount.path.clone()), None),
            Order::Unmount(id) => (
                Action::MountRemove,
                self.mount(id).map(|mounted| mounted.mount.path.clone()),
                None,
            ),
            Order::Grant(grant) => {
                (Action::GrantIssue, Some(grant.terms().path.clone()), Some(grant.id()))
            }
            Order::Revoke(id) => (
                Action::GrantRevoke,
                self.held(*id).map(|held| held.terms().path.clone()),
                Some(*id),
            ),
        }
    }
}
