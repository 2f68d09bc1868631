//! What an entry says of a request that left the sandbox, or of one that waits for the owner.

use serde::{Deserialize, Serialize};

use crate::{Digest, Permission};

/// One exchange. Its query, headers and bodies are given only by their hashes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Net {
    /// The HTTP method, [`Self::WEBSOCKET`] or [`Self::TUNNEL`]. A refusal may have none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub method: String,
    /// A [`Url`](crate::Url). A name that did not resolve is `dns:NAME`.
    pub url: String,
    /// The hash of its line and headers, with the query, as the sandbox wrote them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Digest>,
    /// The name of the mount's secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// The hash of the origin, a space and the `Idempotency-Key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency: Option<Digest>,
    /// The upstream's status, if it answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Whether it may have changed something, and nobody can tell.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unknown: bool,
    /// The hash of the body that was sent, as the sandbox wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<Digest>,
    /// The hash of the body that came back, as the sandbox saw it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub received: Option<Digest>,
    /// What a model used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// The tokens of one call to a model. Each is in exactly one field.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Usage {
    /// The model, as the upstream or else the request named it.
    pub model: Option<String>,
    /// Input that met no cache.
    pub input: u64,
    /// Output.
    pub output: u64,
    /// Input read from a cache.
    pub cache_read: u64,
    /// Input written to one.
    pub cache_write: u64,
    /// Whether the upstream's own count could not be read.
    pub estimated: bool,
}

/// A grant that an agent asks for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plea {
    /// A path in the world, or a site.
    pub target: String,
    /// The actions.
    pub allow: Vec<String>,
    /// Why, in the agent's words.
    pub purpose: String,
}

impl Usage {
    /// Every token.
    pub fn total(&self) -> u64 {
        [self.input, self.output, self.cache_read, self.cache_write]
            .into_iter()
            .fold(0, u64::saturating_add)
    }
}

impl Net {
    /// The method of a WebSocket.
    pub const WEBSOCKET: &str = "WEBSOCKET";
    /// The method of a plain tunnel.
    pub const TUNNEL: &str = "CONNECT";

    /// What a grant must allow.
    pub fn permission(&self) -> Permission {
        if matches!(self.method.as_str(), "GET" | "HEAD") {
            Permission::Read
        } else {
            Permission::Write
        }
    }

    /// Whether this is one request that changes something, and so has an outcome to know.
    pub fn is_effect(&self) -> bool {
        self.permission() == Permission::Write
            && ![Self::WEBSOCKET, Self::TUNNEL, "OPTIONS"].contains(&self.method.as_str())
    }

    /// Whether, having been sent, it may or may not have changed something.
    pub fn is_in_doubt(&self) -> bool {
        // A 502 or a 504 is from a proxy that does not know either. A 500 is worth the owner's time
        // only where it decides whether a key is sent again.
        self.is_effect()
            && (matches!(self.status, None | Some(502 | 504))
                || (self.status == Some(500) && self.idempotency.is_some()))
    }

    /// The part that is known before anything is sent.
    pub fn request(&self) -> Self {
        let Self { method, url, head, secret, idempotency, .. } = self.clone();
        Self { method, url, head, secret, idempotency, ..Self::default() }
    }
}
