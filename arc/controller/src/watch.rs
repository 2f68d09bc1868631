//! Looks at a resource whenever it or its pod changes, or the store says that its computer is due.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_aos::{Error, Result};
use arc_owner::fleet::{Due, Fleet, Key};
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::events::Recorder;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, Client};

use crate::pod::{LABEL, Template};
use crate::reconcile::reconcile;
use crate::{resource, warn};

const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
const AT_ONCE: u16 = 16;

pub(crate) struct Context {
    pub computers: Api<DynamicObject>,
    pub pods: Api<Pod>,
    pub events: Recorder,
    pub template: Template,
    pub fleet: Arc<Fleet>,
    calls: Mutex<Calls>,
}

#[derive(Default)]
pub(crate) struct Calls {
    /// The reminders that the store last had.
    pub due: Vec<Due>,
    /// The resource that would give each computer a pod, if that were due.
    pub waiting: HashMap<Key, ObjectRef<DynamicObject>>,
}

/// Watches the namespace of its own credentials, until it is told to end.
pub(crate) async fn watch(fleet: Fleet, template: Template) -> Result<()> {
    let client = Client::try_default().await.map_err(|error| {
        Error::failed(format!("cannot reach Kubernetes: {error}"))
            .fix("run it in a pod, or set KUBECONFIG")
    })?;
    let context = Arc::new(Context {
        computers: Api::default_namespaced_with(client.clone(), &resource::kind()),
        pods: Api::default_namespaced(client.clone()),
        events: Recorder::new(client, "arc-controller".into()),
        template,
        fleet: fleet.into(),
        calls: Mutex::default(),
    });
    let all = Controller::new_with(context.computers.clone(), Default::default(), resource::kind())
        .owns(context.pods.clone(), watcher::Config::default().labels(LABEL))
        .with_config(controller::Config::default().concurrency(AT_ONCE));
    let polls = stream::unfold(
        (context.clone(), all.store(), None),
        |(context, known, warned)| async move {
            tokio::time::sleep(POLL).await;
            let called = context.poll(&known).await;
            let fault = called.clone().err();
            fault.as_ref().filter(|_| fault != warned).map(warn);
            Some((stream::iter(called.unwrap_or_default()), (context, known, fault)))
        },
    );
    let retry = |_, _: &kube::Error, _| Action::requeue(RETRY);
    let looks =
        all.reconcile_on(polls.flatten()).shutdown_on_signal().run(reconcile, retry, context);
    looks
        .for_each(async |look| match look {
            Err(controller::Error::ReconcilerFailed(error, of)) => {
                warn(&Error::failed(format!("{}: {error}", of.name)))
            }
            Err(controller::Error::QueueError(error)) => warn(&Error::failed(error)),
            _ => {}
        })
        .await;
    Ok(())
}

impl Context {
    pub(crate) fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Asks the store, without holding up the controller.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Fleet) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let fleet = self.fleet.clone();
        tokio::task::spawn_blocking(move || question(&fleet)).await.map_err(Error::failed)?
    }

    /// The resources whose computers are due. That of a pod which was lost is, once it is reaped.
    async fn poll(&self, known: &Store<DynamicObject>) -> Result<Vec<ObjectRef<DynamicObject>>> {
        let due = self.ask(|fleet| fleet.reap().and_then(|()| fleet.due())).await?;
        let mut calls = self.calls();
        let called = due.iter().filter_map(|due| calls.waiting.get(&due.key));
        let called = called.filter(|resource| known.get(resource).is_some()).cloned().collect();
        calls.due = due;
        Ok(called)
    }
}
