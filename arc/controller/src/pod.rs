//! The pod of one computer.

use std::path::Path;

use arc_aos::{Error, Result};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};

use crate::resource::{self, Power, Spec};

/// Every computer's pod has this label, so that no other is watched.
pub(crate) const LABEL: &str = "arc.invalid/computer";
/// Keeps a node from ever letting its computer go.
const STAY: &str = "--linger=36500d";

pub(crate) struct Template(Pod);

impl Template {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let unfit = |reason: &dyn std::fmt::Display| {
            Error::input(format!("{} is not a pod: {reason}", path.display()))
        };
        let pod: Pod =
            serde_json::from_str(&arc_owner::read_text(path)?).map_err(|it| unfit(&it))?;
        if pod.spec.as_ref().is_none_or(|spec| spec.containers.is_empty()) {
            return Err(unfit(&"it has no container"));
        }
        Ok(Self(pod))
    }

    /// It ends with `owner`, and is never started again in place.
    pub(crate) fn pod(&self, owner: &DynamicObject, spec: &Spec) -> Pod {
        let mut pod = self.0.clone();
        pod.metadata.name = Some(name(spec));
        pod.labels_mut().insert(LABEL.into(), spec.key.to_string());
        pod.owner_references_mut().extend(owner.controller_owner_ref(&resource::kind()));
        let inside = pod.spec.get_or_insert_default();
        inside.restart_policy = Some("Never".into());
        if let Some(container) = inside.containers.first_mut() {
            let args = container.args.get_or_insert_default();
            args.push(format!("--only={}/{}", spec.home, spec.name));
            if spec.power == Power::Awake {
                args.retain(|arg| !arg.starts_with("--linger="));
                args.push(STAY.into());
            }
            // The template's others stay, such as the device that gives FUSE.
            let (own, asked) = (
                container.resources.get_or_insert_default(),
                spec.resources.clone().unwrap_or_default(),
            );
            own.limits.get_or_insert_default().extend(asked.limits.unwrap_or_default());
            own.requests.get_or_insert_default().extend(asked.requests.unwrap_or_default());
        }
        pod
    }
}

/// It comes from the computer alone, so Kubernetes itself refuses a second.
pub(crate) fn name(spec: &Spec) -> String {
    let plain = spec.name.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    let key = spec.key.to_string();
    format!("arc-{plain:.32}-{}", &key[key.len().saturating_sub(16)..])
}

/// Whether it would stay though its computer slept.
pub(crate) fn stays(pod: &Pod) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.flat_map(|container| container.args.iter().flatten()).any(|arg| arg == STAY)
}

/// Whether it was deleted, and has outlasted the time that it was given to end.
pub(crate) fn is_overdue(pod: &Pod) -> bool {
    let deadline = pod.meta().deletion_timestamp.as_ref();
    pod.meta().deletion_grace_period_seconds > Some(0)
        && deadline.is_some_and(|deadline| deadline.0 < Timestamp::now())
}

/// What its kubelet last said of it.
pub(crate) fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

/// Why it has failed, as far as its kubelet knows.
pub(crate) fn last_words(pod: &Pod) -> String {
    let status = pod.status.clone().unwrap_or_default();
    let mut containers = status.container_statuses.into_iter().flatten();
    let ended = containers.find_map(|container| container.state?.terminated);
    let said = ended.and_then(|ended| ended.message.or(ended.reason));
    status.message.or(said).unwrap_or("it gave no reason".into())
}
