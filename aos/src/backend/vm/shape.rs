//! How large a machine is, and how long it may take, for a plan's limits.

use std::time::Duration;

use crate::backend::{Accel, Plan, Refusal};

/// What programs may use when the computer has no memory limit.
const DEFAULT_MEMORY: u64 = 2 << 30;
/// For the kernel and the relay, besides a share that grows with the memory.
const OVERHEAD: u64 = 128 << 20;
const MAX_CORES: u32 = 32;
/// The span over which CPU time is shared out, in microseconds.
const PERIOD: u32 = 100_000;
/// The most that `pids.max` takes.
const MAX_PIDS: u32 = 1 << 22;

/// What every machine's kernel is told. A panic ends the machine, and little else is printed.
pub(super) const KERNEL_OPTIONS: &str = "console=ttyS0 loglevel=1 printk.time=0 panic=-1 \
    cryptomgr.notests rcupdate.rcu_expedited=1";

pub(super) struct Shape {
    pub(super) mebibytes: u64,
    pub(super) cores: u32,
    /// Files of the cgroup in the machine, and what to write to each.
    pub(super) limits: Vec<(String, String)>,
    /// How long it may take to boot.
    pub(super) patience: Duration,
}

impl Shape {
    pub(super) fn of(plan: &Plan) -> Result<Self, Refusal> {
        let (limits, is_emulated) = (plan.limits, plan.outfit.accel == Accel::Tcg);
        limits.check()?;
        let memory = limits.memory.unwrap_or(DEFAULT_MEMORY);
        let all = std::thread::available_parallelism().map_or(1, usize::from);
        let all = u32::try_from(all).unwrap_or(MAX_CORES).min(MAX_CORES);
        let cores = match limits.cpus {
            Some(cpus) => (1..all).find(|cores| f64::from(*cores) >= cpus).unwrap_or(all),
            // Each emulated core slows the boot.
            None if is_emulated => 1,
            None => all,
        };
        let quota = |cpus: f64| format!("{:.0} {PERIOD}", cpus * f64::from(PERIOD));
        let settings = [
            ("memory.max", Some(memory.to_string())),
            ("cpu.max", limits.cpus.filter(|cpus| *cpus < f64::from(cores)).map(quota)),
            ("pids.max", limits.pids.map(|count| count.min(MAX_PIDS).to_string())),
        ];
        Ok(Self {
            mebibytes: memory.saturating_add(OVERHEAD + memory / 32).div_ceil(2 << 20) * 2,
            cores,
            limits: settings
                .into_iter()
                .filter_map(|(f, value)| Some((f.into(), value?)))
                .collect(),
            patience: Duration::from_secs(if is_emulated { 60 } else { 30 }),
        })
    }
}
