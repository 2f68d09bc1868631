//! Tries each feature of the kernel alone, and then all of them together.

use arc_guest::setup::{Boot, RawPath, Request, Trial};

use super::cgroup::Cgroups;
use super::launcher::Launch;
use super::{identity, view};
use crate::backend::{Author, Limits, Probe, Refusal};

pub(super) fn all() -> Vec<Probe> {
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

/// Nothing runs in this sandbox, so any folder will do for its home.
fn boot() -> Result<String, Refusal> {
    let image = view::of_image("arc", &Author::default(), "", &[])?;
    let request = Request::Boot(Boot {
        hostname: "arc".into(),
        identity: identity::of_agent()?,
        cgroups: Vec::new(),
        home: RawPath::new("/usr"),
        covers: image.iter().flat_map(view::Shown::covers).collect(),
        items: image.into_iter().map(|shown| shown.item).collect(),
    });
    Launch::start()?.ask(&request, &[]).map(|_| "the host image boots".into())
}

/// Making a cgroup and moving a process into it need different permissions, so this does both.
fn limit(limits: &Limits) -> Result<String, Refusal> {
    let cgroups = Cgroups::create(limits)?;
    let launch = Launch::start()?;
    cgroups.admit(launch.pid())?;
    Ok(cgroups.describe())
}
