//! Brings one resource's pod in line with its spec and with the store.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, DynamicObject, Patch, Preconditions};
use kube::runtime::controller::Action;
use kube::runtime::events::{Event, EventType};
use kube::runtime::reflector::ObjectRef;
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::pod;
use crate::resource::{self, Fault, Phase, Power, Spec, Status};
use crate::watch::Context;

/// How soon there is another look at one that is waking, and at one that is stopping or has a fault.
const SOON: Duration = Duration::from_secs(1);
const LATER: Duration = Duration::from_secs(5);
/// How many seconds after a pod was made the next may be, if it fails.
const BACKOFF: i64 = 15;

struct Look<'a> {
    context: &'a Context,
    object: DynamicObject,
    status: Status,
}

pub(crate) async fn reconcile(
    cached: Arc<DynamicObject>,
    context: Arc<Context>,
) -> kube::Result<Action> {
    // The cache may not have the last look's status yet, which tells a lost pod from one that ended.
    let found = context.computers.get_opt(&cached.name_any()).await?;
    let Some(object) = found.filter(|object| object.meta().deletion_timestamp.is_none()) else {
        return Ok(Action::await_change());
    };
    let mut look = Look { context: &context, status: Status::of(&object), object };
    let fault = look.steer().await.err();
    if look.status.judge(fault.as_ref(), look.object.meta().generation)
        && let Some(Fault { reason, message }) = &fault
    {
        look.tell(EventType::Warning, reason, message).await;
    }
    if look.status != Status::of(&look.object) {
        let patch = Patch::Merge(json!({"status": look.status}));
        context.computers.patch_status(&cached.name_any(), &Default::default(), &patch).await?;
    }
    Ok(match (fault, look.status.phase) {
        (Some(_), _) | (None, Phase::Stopping) => Action::requeue(LATER),
        (None, Phase::Waking) => Action::requeue(SOON),
        (None, _) => Action::await_change(),
    })
}

impl Look<'_> {
    async fn steer(&mut self) -> Result<(), Fault> {
        let (context, spec) = (self.context, Spec::of(&self.object, &self.context.fleet)?);
        let (name, key) = (pod::name(&spec), spec.key.clone());
        // The resource has come to mean another computer.
        if let Some(former) = self.status.pod.clone().filter(|former| *former != name) {
            if let Some(pod) = context.pods.get_opt(&former).await?.filter(|pod| self.owns(pod)) {
                self.delete(&pod).await?;
            }
            (self.status.phase, self.status.pod) = (Phase::Asleep, None);
        }
        let found = context.pods.get_opt(&name).await?;
        if found.as_ref().is_some_and(|pod| !self.owns(pod)) {
            let cause =
                format!("spec.computer: {} has the pod {name}, of another resource", spec.name);
            return Err(Fault::new("Conflict", cause));
        }
        // A pod can be stopped or cleared away even while the store is down.
        let is_there = match &found {
            Some(pod) => self.tend(pod, &spec).await?,
            None => false,
        };
        if !is_there {
            if matches!(self.status.phase, Phase::Waking | Phase::Awake) {
                self.tell(EventType::Warning, "Lost", &format!("the pod {name} is gone")).await;
            }
            (self.status.phase, self.status.pod) = (Phase::Asleep, None);
        }
        let head = context.ask(move |fleet| fleet.head(&key)).await?.ok_or_else(|| {
            let cause = "spec.computer: the store has no such computer of this spec.owner";
            Fault::new("NotFound", format!("{cause}; bring {} with `arc move`", spec.name))
        })?;
        self.status.did = head.shown().map(|shown| shown.did.to_string());
        self.status.generation = Some(head.generation);
        let is_running = found.as_ref().is_some_and(|pod| pod::phase(pod) == "Running");
        if self.status.phase == Phase::Waking && is_running && head.runner().is_some() {
            self.status.phase = Phase::Awake;
            self.tell(EventType::Normal, "Awake", &format!("the pod {name} has the computer"))
                .await;
        }
        if self.is_wanted(&spec, is_there).await? {
            self.create(&spec).await?;
        }
        Ok(())
    }

    /// Deletes a pod that has ended or should. Returns whether it is still there.
    async fn tend(&mut self, pod: &Pod, spec: &Spec) -> Result<bool, Fault> {
        let (name, is_news) = (pod.name_any(), self.status.phase != Phase::Asleep);
        let is_going = pod.meta().deletion_timestamp.is_some();
        let should_go = spec.power == Power::Asleep || spec.power == Power::Auto && pod::stays(pod);
        self.status.pod = Some(name.clone());
        match pod::phase(pod) {
            "Succeeded" => {
                self.status.phase = Phase::Asleep;
                if is_news {
                    self.tell(
                        EventType::Normal,
                        "Asleep",
                        &format!("the pod {name} has stored it"),
                    )
                    .await;
                }
                self.delete(pod).await
            }
            "Failed" => {
                self.status.phase = Phase::Asleep;
                let cause = format!("the pod {name} failed: {}", pod::last_words(pod));
                if is_news {
                    self.tell(EventType::Warning, "Lost", &cause).await;
                }
                let made = pod.creation_timestamp().map_or(0, |time| time.0.as_second());
                if Timestamp::now().as_second() < made + BACKOFF {
                    return Err(Fault::new("PodFailed", cause));
                }
                self.delete(pod).await
            }
            // Kubernetes would wait for ever for a failed machine's word. The store lets only one
            // pod have a computer, so the next need not.
            _ if pod::is_overdue(pod) => {
                self.status.phase = Phase::Asleep;
                let cause = format!("the pod {name} did not end in time");
                self.tell(EventType::Warning, "Lost", &cause).await;
                self.delete(pod).await
            }
            _ if is_going || should_go => {
                self.status.phase = Phase::Stopping;
                if is_going { Ok(true) } else { self.delete(pod).await }
            }
            _ => {
                if self.status.phase != Phase::Awake {
                    self.status.phase = Phase::Waking;
                }
                Ok(true)
            }
        }
    }

    async fn is_wanted(&self, spec: &Spec, has_pod: bool) -> Result<bool, Fault> {
        let own = ObjectRef::from_obj_with(&self.object, resource::kind());
        let due: Vec<_> = {
            let mut calls = self.context.calls();
            if has_pod || spec.power != Power::Auto {
                calls.waiting.remove(&spec.key);
                return Ok(!has_pod && spec.power == Power::Awake);
            }
            calls.waiting.insert(spec.key.clone(), own);
            calls.due.iter().filter(|due| due.key == spec.key).cloned().collect()
        };
        let any = self
            .context
            .ask(move |fleet| due.iter().try_fold(false, |any, due| Ok(fleet.is_due(due)? || any)));
        Ok(any.await?)
    }

    async fn create(&mut self, spec: &Spec) -> Result<(), Fault> {
        let pod = self.context.template.pod(&self.object, spec);
        match self.context.pods.create(&Default::default(), &pod).await {
            // Nothing else of a pod comes from the resource unchecked.
            Err(kube::Error::Api(refusal))
                if spec.resources.is_some() && [400, 422].contains(&refusal.code) =>
            {
                return Err(Fault::of_field("resources", refusal.message));
            }
            created => drop(created?),
        }
        (self.status.phase, self.status.pod) = (Phase::Waking, Some(pod.name_any()));
        self.tell(EventType::Normal, "Waking", &format!("made the pod {}", pod.name_any())).await;
        Ok(())
    }

    /// Returns whether it is still there, as one is that has yet to stop.
    async fn delete(&self, pod: &Pod) -> Result<bool, Fault> {
        let (pods, name) = (&self.context.pods, pod.name_any());
        let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
        let grace_period_seconds = pod::is_overdue(pod).then_some(0);
        let how = DeleteParams { preconditions, grace_period_seconds, ..Default::default() };
        match pods.delete(&name, &how).await {
            Err(kube::Error::Api(refusal)) if refusal.is_not_found() => Ok(false),
            deleted => {
                deleted.and(pods.get_opt(&name).await).map(|it| it.is_some()).map_err(Fault::from)
            }
        }
    }

    fn owns(&self, pod: &Pod) -> bool {
        pod.owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == self.object.meta().uid.as_ref())
    }

    /// An event that is lost stops nothing.
    async fn tell(&self, type_: EventType, reason: &str, note: &str) {
        let note = Some(note[..note.floor_char_boundary(1000)].into());
        let event = Event {
            type_,
            reason: reason.into(),
            note,
            action: "Reconcile".into(),
            secondary: None,
        };
        let about = self.object.object_ref(&resource::kind());
        if let Err(error) = self.context.events.publish(&event, &about).await {
            crate::warn(&arc_aos::Error::failed(format!("cannot record an event: {error}")));
        }
    }
}
