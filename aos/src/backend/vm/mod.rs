//! The backends that boot a virtual machine.

use std::path::Path;

use super::{Backend, Booted, Outfit, Plan, Probe, Refusal};

pub(super) struct Qemu;
pub(super) struct Firecracker;

impl Backend for Qemu {
    fn boot(&self, _: &Plan) -> Result<Booted, Refusal> {
        Err(absent())
    }

    fn probe(&self, _: &Outfit, _: &Path) -> Vec<Probe> {
        vec![Probe { feature: "qemu", required: true, result: Err(absent()) }]
    }
}

impl Backend for Firecracker {
    fn boot(&self, _: &Plan) -> Result<Booted, Refusal> {
        Err(absent())
    }

    fn probe(&self, _: &Outfit, _: &Path) -> Vec<Probe> {
        vec![Probe { feature: "firecracker", required: true, result: Err(absent()) }]
    }
}

fn absent() -> Refusal {
    Refusal { cause: "this arc boots no virtual machine".into(), fix: "use namespace".into() }
}
