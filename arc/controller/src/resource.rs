//! The `Computer` resource. It is read as plain JSON, so that one which is wrong gets a condition,
//! and does not stop the watch of all.

use arc_owner::fleet::{Fleet, Key};
use arc_owner::hosting::OWN;
use arc_owner::words;
use arc_spec::Did;
use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) const GROUP: &str = "arc.invalid";

/// What a resource asks for.
pub(crate) struct Spec {
    /// The label of the computer's home, and its name there.
    pub home: String,
    pub name: String,
    pub key: Key,
    pub power: Power,
    pub resources: Option<ResourceRequirements>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(crate) enum Power {
    /// A pod while it has work.
    #[default]
    Auto,
    Awake,
    Asleep,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Asleep,
    Waking,
    Awake,
    Stopping,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub phase: Phase,
    pub pod: Option<String>,
    pub did: Option<String>,
    /// That of its head in the store.
    pub generation: Option<u64>,
    pub conditions: Vec<Condition>,
}

/// Why a resource is not as it asks.
pub(crate) struct Fault {
    pub reason: &'static str,
    pub message: String,
}

pub(crate) fn kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1alpha1", "Computer"))
}

impl Spec {
    pub(crate) fn of(object: &DynamicObject, fleet: &Fleet) -> Result<Self, Fault> {
        let name = field(object, "computer")?.unwrap_or_else(|| object.name_any());
        let name = words::name(&name).map_err(|error| Fault::of_field("computer", error))?;
        let owner: Option<Did> = field(object, "owner")?;
        let home = owner.map_or(OWN.into(), |owner| fleet.home_of(&owner));
        Ok(Self {
            key: fleet.key(&home, &name),
            home,
            name,
            power: field(object, "power")?.unwrap_or_default(),
            resources: field(object, "resources")?,
        })
    }
}

impl Status {
    pub(crate) fn of(object: &DynamicObject) -> Self {
        Self::deserialize(&object.data["status"]).unwrap_or_default()
    }

    /// Sets its one condition, and returns whether that has a new fault.
    pub(crate) fn judge(&mut self, fault: Option<&Fault>, generation: Option<i64>) -> bool {
        let (status, reason, message) = match fault {
            Some(Fault { reason, message }) => ("False", *reason, format!("{message:.1000}")),
            None => ("True", "Reconciled", String::new()),
        };
        let old = self.conditions.pop();
        let is_news = fault.is_some() && old.as_ref().is_none_or(|old| old.message != message);
        let since = old.filter(|old| old.status == status).map(|old| old.last_transition_time);
        self.conditions = vec![Condition {
            type_: "Ready".into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: generation,
            last_transition_time: since
                .unwrap_or_else(|| Time(k8s_openapi::jiff::Timestamp::now())),
        }];
        is_news
    }
}

impl Fault {
    pub(crate) fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }

    pub(crate) fn of_field(name: &str, cause: impl std::fmt::Display) -> Self {
        Self::new("InvalidSpec", format!("spec.{name}: {cause}"))
    }
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::new("KubernetesError", status.message),
            _ => Self::new("KubernetesError", error),
        }
    }
}

impl From<arc_aos::Error> for Fault {
    fn from(error: arc_aos::Error) -> Self {
        Self::new("StoreUnavailable", error)
    }
}

fn field<T: DeserializeOwned>(object: &DynamicObject, name: &str) -> Result<Option<T>, Fault> {
    Option::deserialize(&object.data["spec"][name]).map_err(|error| Fault::of_field(name, error))
}
