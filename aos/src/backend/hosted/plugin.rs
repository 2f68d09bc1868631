//! Backends that others write: programs called `arc-backend-NAME`. `docs/backends.md` is their manual.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arc_guest::setup::GUEST_ROOT;

use crate::backend::{Backend, Booted, Outfit, Plan, Probe, Refusal};

/// A plug-in's first argument. It changes whenever what a plug-in is given or must do changes.
const PROTOCOL: &str = "arc-backend/1";
const PREFIX: &str = "arc-backend-";

pub(in crate::backend) struct Plugin(PathBuf);

impl Plugin {
    pub(in crate::backend) fn find(name: &str, outfit: &Outfit) -> Option<Self> {
        let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        is_plain.then(|| outfit.program(&format!("{PREFIX}{name}"))).flatten().map(Self)
    }

    pub(in crate::backend) fn names(outfit: &Outfit) -> BTreeSet<String> {
        let entries =
            std::env::split_paths(&outfit.path).flat_map(fs::read_dir).flatten().flatten();
        let names = entries
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_prefix(PREFIX)?.to_owned()));
        names.filter(|name| Self::find(name, outfit).is_some()).collect()
    }
}

impl Backend for Plugin {
    fn boot(&self, plan: &Plan) -> Result<Booted, Refusal> {
        let head = [PROTOCOL, GUEST_ROOT].map(String::from);
        super::boot(plan, &self.0, &[&head[..], &super::init(plan)].concat(), Vec::new())
    }

    fn patience(&self) -> Duration {
        super::PATIENCE
    }

    fn probe(&self, outfit: &Outfit, arc_home: &Path) -> Vec<Probe> {
        let result = super::try_out(self, outfit, arc_home);
        let result = result.map(|()| format!("{} boots", self.0.display()));
        vec![Probe { feature: "plug-in", required: true, result }]
    }
}
