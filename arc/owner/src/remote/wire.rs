//! What an owner's `arc` and a server say to each other.

use std::collections::BTreeMap;

use arc_aos::Error;
use arc_aos::control::{RunStatus, Status};
use arc_aos::secrets::Secret;
use arc_spec::{Did, SignedOrder, Text, WorldPath};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Settings;
use crate::images::Digest;
use crate::moving::Card;

/// A host's card, and what a move to it must fit.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Berth {
    /// Its public keys, as `arc host card` prints them.
    #[schema(value_type = Object)]
    pub card: Card,
    /// The owner of the key that asked, if one did.
    #[schema(value_type = Option<String>)]
    pub owner: Option<Did>,
    /// Its processor's.
    pub architecture: String,
    /// The bytes that are free on its disk.
    pub room: u64,
    /// The digests of the images that it has.
    #[schema(value_type = Vec<String>)]
    pub images: Vec<Digest>,
    /// Whether it is a node of a fleet, which takes no files of mounts.
    #[serde(default)]
    pub fleet: bool,
}

/// A new computer, as its owner has signed it.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Newborn {
    /// Its name on the server.
    pub name: String,
    /// The first line of its log.
    pub birth: String,
    /// Its first lease, to the key on the server's card.
    #[schema(value_type = Object)]
    pub lease: SignedOrder,
    /// Its settings.
    #[schema(value_type = Object)]
    pub settings: Settings,
}

/// The line before the entries of a mirror.
#[derive(Serialize, Deserialize)]
pub struct Preface {
    /// The signed head of the entries that follow.
    pub checkpoint: String,
    /// The computer.
    pub did: Did,
    /// Its settings.
    pub settings: Settings,
    /// What its keeper is doing.
    pub status: Option<Status>,
    /// The runs of its sessions that are hibernated.
    pub hibernated: Vec<RunStatus>,
    /// Whether the server has only a copy.
    pub is_copy: bool,
}

/// Orders to put in force, all or none.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Orders {
    /// Each as the `order` of its entry will have it.
    #[schema(value_type = Vec<Object>)]
    pub orders: Vec<SignedOrder>,
}

/// What a run has for itself alone. It takes the scope `manage`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Lent {
    /// The run's ID, twelve hex digits, which its mounts name.
    pub run: String,
    /// The orders that mount and grant for it.
    #[schema(value_type = Vec<Object>)]
    pub orders: Vec<SignedOrder>,
    /// The secrets of those mounts that are not stored, each as `{"value": …}`.
    #[schema(value_type = Object)]
    pub secrets: BTreeMap<String, Secret>,
    /// The server's programs that it sees. Any takes the scope `host`.
    pub tools: Vec<String>,
}

/// Orders that are in force.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Obeyed {
    /// How many entries the log now has.
    pub size: u64,
}

/// The host's end of a mount.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    /// Where the mount is.
    #[schema(value_type = String)]
    pub path: WorldPath,
    /// Its source on the server.
    #[schema(value_type = String)]
    pub source: Text,
}

/// What goes into a bundle besides the computer.
#[derive(Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Extras {
    /// What its grants show of the mounted folders, files and volumes.
    pub with_mounts: bool,
    /// Its image.
    pub with_image: bool,
}

/// A bundle to write.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Departure {
    /// What goes along.
    pub extras: Extras,
    /// The next lease and the orders after it, if the computer is sealed and its owner has signed one.
    #[schema(value_type = Vec<Object>)]
    pub lease: Vec<SignedOrder>,
}

/// A computer that a server has installed.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Landed {
    /// Its name there.
    pub name: String,
    /// What its owner should know.
    #[schema(value_type = Vec<Object>)]
    pub notices: Vec<Error>,
}
