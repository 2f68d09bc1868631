//! Tries each feature of the kernel alone, and then all of them together.

use std::path::Path;

use arc_guest::setup::{Occupant, Request, Trial};

use super::blueprint::Blueprint;
use super::cgroup::Cgroups;
use super::launcher::Launch;
use super::{Namespace, identity};
use crate::backend::scratch::Scratch;
use crate::backend::{Backend, Image, Limits, Probe, Refusal};

pub(super) fn all(arc_home: &Path) -> Vec<Probe> {
    let trials = [
        ("user namespaces", Trial::Namespaces),
        ("FUSE", Trial::Fuse),
        ("seccomp", Trial::Seccomp),
        ("Landlock", Trial::Landlock),
    ];
    let needed = |feature, result| Probe { feature, required: true, result };
    let mut probes = Vec::from(trials.map(|(feature, trial)| needed(feature, attempt(trial))));
    if probes.iter().all(|probe| probe.result.is_ok()) {
        probes.push(needed("sandbox", boot()));
        probes.push(Probe { feature: "images", required: false, result: images(arc_home) });
    }
    let none = Limits::default();
    let limits = [
        ("memory limits", Limits { memory: Some(64 << 20), ..none }),
        ("CPU limits", Limits { cpus: Some(0.5), ..none }),
        ("process limits", Limits { pids: Some(64), ..none }),
    ];
    let optional = |(feature, limits)| Probe { feature, required: false, result: limit(&limits) };
    probes.extend(limits.map(optional));
    probes
}

fn attempt(trial: Trial) -> Result<String, Refusal> {
    Ok(Launch::start()?.ask(&Request::Try(trial, identity::of_agent()?), &[])?.found)
}

fn boot() -> Result<String, Refusal> {
    let blueprint = Blueprint::bare(Path::new("/"), &[], &Limits::default())?;
    blueprint.start(Launch::start()?, Occupant::Init, &[]).map(|_| "the host image boots".into())
}

/// Boots an empty image.
fn images(arc_home: &Path) -> Result<String, Refusal> {
    let scratch = Scratch::near(arc_home)?;
    let mut plan = scratch.plan()?;
    let layers = vec![scratch.folder("lower")?];
    identity::hand_over(&layers[0], identity::of_agent()?)?;
    plan.outfit.image = Some(Image { layers, ..Image::default() });
    plan.layer = Some(scratch.folder("upper")?);
    Namespace.boot(&plan).map(|_| "an overlay mounts, with its layer in ARC_HOME".into())
}

/// Making a cgroup and moving a process into it need different permissions, so this does both.
fn limit(limits: &Limits) -> Result<String, Refusal> {
    let cgroups = Cgroups::create(limits)?;
    let launch = Launch::start()?;
    cgroups.admit(launch.pid())?;
    Ok(cgroups.describe())
}
