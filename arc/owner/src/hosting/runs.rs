//! A run that comes with mounts, secrets or tools of its own.

use arc_aos::client::Attached;
use arc_aos::control::Job;
use arc_aos::{Error, Result};

use super::{Tenant, stale};
use crate::remote::wire::Lent;
use crate::{Computer, Operator, Unattended};

impl Operator {
    /// Starts a run with what `tenant` lends it.
    pub fn run_for(
        &self,
        tenant: &Tenant,
        computer: &Computer,
        session: &str,
        job: Job,
        Lent { run, orders, secrets, tools }: Lent,
    ) -> Result<Attached> {
        if run.len() != job.id.len() || !run.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::input("a run's ID is malformed"));
        }
        let tools = tools.iter().map(|name| computer.home().vet_tool(tenant, name, &self.host));
        let secrets = secrets.into_iter().map(|(name, it)| Ok((name, tenant.vet_secret(it)?)));
        let job = Job {
            id: run,
            tools: tools.collect::<Result<_>>()?,
            secrets: secrets.collect::<Result<_>>()?,
            ..job
        };
        let machine = self.machine(computer, session)?;
        let turn = computer.turn_for(tenant, &orders, Some(session), self.launcher)?;
        turn.ok_or_else(stale)?.run(machine, job, &orders, &mut Unattended)
    }
}
