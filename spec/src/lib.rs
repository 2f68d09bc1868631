//! What a history means: identity, grants, entries and their replay.
//!
//! This crate does no I/O and is handed its time and randomness, though its DID libraries read the
//! clock to refuse an identity from the future. The monitor asks [`State`] before it acts, and the
//! [`proof`] verifier replays the same [`State`], so the two cannot disagree.
//! The documents beside this crate's manifest give the formats.

pub mod checkpoint;
pub mod credential;
mod did;
mod digest;
mod entry;
mod grant;
pub mod identity;
mod key;
pub mod manifest;
mod net;
mod order;
mod path;
pub mod proof;
mod server;
mod site;
mod source;
mod state;
mod text;
mod time;
mod tree;
pub mod ucan;
pub mod vault;
pub mod webvh;
pub mod why;
pub mod witness;
pub mod work;

pub use did::Did;
pub use digest::Digest;
pub use entry::{Action, Entry, FileKind, Forward, MAX_LINE, Outcome};
pub use grant::{Allow, Budget, Cost, Grant, Hide, Meter, Permission, Terms};
pub use key::{PublicKey, SecretKey};
pub use net::{Net, Plea, Usage};
pub use order::{Browser, Lease, Mount, Options, Order, SignedOrder};
pub use path::WorldPath;
pub use server::{Loan, Tool};
pub use site::{Scheme, Site, Url};
pub use source::SourceKind;
pub use state::{
    Denial, Held, MAX_DEPTH, MAX_MOUNTS, MAX_QUESTIONS, MAX_UNKNOWN, Mark, Mounted, Pairing,
    Question, Reach, Request, Standing, State, Step, Subject,
};
pub use text::{Text, printable};
pub use time::Time;
pub use tree::{Hashes, Subtrees, Tree};
pub use ucan::TokenId as GrantId;

/// Why some data is not what its format demands.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    /// One with this reason.
    pub fn new(reason: impl std::fmt::Display) -> Self {
        // Reasons quote a stranger's data, and end up on a terminal.
        Self(printable(&reason.to_string()).into_owned())
    }
}

/// Returns [`Invalid`] with a formatted reason unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::Invalid::new(format_args!($($reason)+)));
        }
    };
}
pub(crate) use ensure;

/// Stores a type as the string that its `Display` and `FromStr` agree on.
macro_rules! stored_as_string {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::Parse(std::marker::PhantomData))
            }
        }
    };
}
pub(crate) use stored_as_string;

pub(crate) struct Parse<T>(std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err = Invalid>> serde::de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}
