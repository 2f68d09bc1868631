//! Orders and bindings that come from elsewhere.

use arc_aos::client::{Connection, Launcher};
use arc_aos::log::History;
use arc_aos::{Error, Result, ambient, reaches_host};
use arc_spec::{Mount, Order, SignedOrder, SourceKind, State};

use super::Tenant;
use crate::remote::wire::Binding;
use crate::source::host_path;
use crate::{Attachment, Computer, Home, Source};

/// Other clients wait while orders are checked.
const MAX_ORDERS: usize = 1000;

impl Computer {
    /// Has the keeper put the orders of `tenant` in force, all or none. Returns the size of the
    /// log then, or `None` if other orders came first.
    pub fn obey_for(
        &self,
        tenant: &Tenant,
        orders: &[SignedOrder],
        launcher: Launcher,
    ) -> Result<Option<u64>> {
        let Some(connection) = self.turn_for(tenant, orders, None, launcher)? else {
            return Ok(None);
        };
        connection.obey(orders)?;
        Ok(Some(History::open(self.store())?.state().size()))
    }

    /// The turn to give `orders`, if `tenant` may and no others came first. Those for one run come
    /// with its session.
    pub(super) fn turn_for(
        &self,
        tenant: &Tenant,
        orders: &[SignedOrder],
        session: Option<&str>,
        launcher: Launcher,
    ) -> Result<Option<Connection>> {
        if orders.len() > MAX_ORDERS {
            return Err(Error::input(format!("at most {MAX_ORDERS} orders can come at once")));
        }
        self.check_not_moved()?;
        let mut connection = self.connect(launcher)?;
        connection.take_turn()?;
        let is_next = History::open(self.store()).and_then(|history| {
            let state = history.state();
            if orders.first().is_some_and(|it| it.by.is_none() && it.serial < state.next_serial()) {
                return Ok(false);
            }
            self.vet(tenant, state.clone(), orders, session).map(|()| true)
        });
        if is_next == Ok(true) {
            return Ok(Some(connection));
        }
        connection.close();
        is_next.map(|_| None)
    }

    /// Supplies this host's end of a mount, as `tenant` names it.
    pub fn bind_for(&self, tenant: &Tenant, binding: &Binding, launcher: Launcher) -> Result<()> {
        self.check_not_moved()?;
        let history = self.history(launcher)?;
        let source = self.home().vet_binding(tenant, history.state(), binding)?;
        self.bind(&binding.path, &source, launcher)
    }

    fn vet(
        &self,
        tenant: &Tenant,
        mut state: State,
        orders: &[SignedOrder],
        session: Option<&str>,
    ) -> Result<()> {
        for order in orders {
            state.rehearse(order.clone(), session, ambient::now()).map_err(Error::input)?;
            match &order.body {
                Order::Lease(_) => return Err(Error::input("a lease comes only in a bundle")),
                Order::Mount(mount) => {
                    let source = self.home().vet_source(tenant, mount)?;
                    Attachment { source, options: mount.options.clone(), wish: None }.check()?;
                }
                Order::Grant(grant) => {
                    let Some(mounted) = state.mount(&grant.terms().mount) else { continue };
                    // Whoever bound it agreed to the grants that it had then.
                    tenant.check_bound(self.home(), mounted)?;
                    let is_written =
                        grant.terms().allow.write && mounted.mount.kind() == SourceKind::Host;
                    if let Some(folder) = mounted.bound.as_ref().filter(|_| is_written) {
                        self.home().expose(&host_path(&folder.to_bytes()))?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Home {
    fn vet_binding(
        &self,
        tenant: &Tenant,
        state: &State,
        Binding { path, source }: &Binding,
    ) -> Result<Source> {
        let is_named = |mount: &&Mount| mount.path == *path && mount.run.is_none();
        let mount = state.mounts().iter().map(|mounted| &mounted.mount).find(is_named);
        let mount = mount.ok_or_else(|| Error::input(format!("there is no mount at {path}")))?;
        let bound = Mount { source: source.clone(), ..mount.clone() };
        if bound.source != mount.source
            && !(mount.kind().is_placed() && bound.kind() == mount.kind())
        {
            return Err(Error::input(format!(
                "{path} was {}, and {source} is no such thing",
                mount.source
            )));
        }
        self.vet_source(tenant, &bound)
    }

    /// The source of `mount`, if `tenant` may have it and it is here as it is spelled.
    fn vet_source(&self, tenant: &Tenant, mount: &Mount) -> Result<Source> {
        let source = &mount.source;
        if reaches_host(mount) {
            tenant.check_host(format_args!("that mount of {source}"))?;
        }
        if mount.kind() == SourceKind::Volume {
            arc_aos::Volume::of(source.as_str())?.check_in(self.path())?;
        }
        if !matches!(mount.kind(), SourceKind::Host | SourceKind::Sqlite | SourceKind::Volume) {
            return Ok(Source::of(mount));
        }
        let found = Source::find(&host_path(&source.to_bytes()), "/".as_ref(), self)?;
        if found.text() != *source {
            return Err(Error::input(format!("{source} leads to {found}")).fix("name that"));
        }
        Ok(found)
    }
}
