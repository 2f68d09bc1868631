//! Backends that are a program of the host's.

use std::path::Path;

use super::{Backend, Booted, Outfit, Plan, Probe, Refusal};

pub(super) struct Hosted(pub(super) String);

impl Backend for Hosted {
    fn boot(&self, _: &Plan) -> Result<Booted, Refusal> {
        Err(self.absent())
    }

    fn probe(&self, _: &Outfit, _: &Path) -> Vec<Probe> {
        vec![Probe { feature: "backend", required: true, result: Err(self.absent()) }]
    }
}

impl Hosted {
    fn absent(&self) -> Refusal {
        Refusal { cause: format!("this arc cannot boot {}", self.0), fix: "use namespace".into() }
    }
}
