//! The documents of an image: indexes, manifests and configurations, in OCI's form or Docker's.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::reason;
use crate::{Digest, Error, Result};

pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MAX_DOCUMENT: u64 = 4 << 20;

/// Names a blob.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    pub platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

/// An index, which has `manifests`, or a manifest, which has the other two.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Document {
    pub media_type: Option<String>,
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Config {
    #[serde(flatten)]
    pub platform: Platform,
    pub config: Option<Defaults>,
    pub rootfs: Rootfs,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Defaults {
    pub env: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Rootfs {
    /// The digest of each layer, decompressed.
    pub diff_ids: Vec<Digest>,
}

impl Descriptor {
    /// Refuses anything but the blob that this names.
    pub(crate) fn check(&self, (digest, size): (Digest, u64)) -> Result<()> {
        let fault = if size < self.size {
            format!("is cut short at {size} of {} bytes", self.size)
        } else if size > self.size {
            format!("is longer than its {} bytes", self.size)
        } else if digest != self.digest {
            format!("has the digest {digest}")
        } else {
            return Ok(());
        };
        Err(Error::Corrupt(format!("the blob {} is corrupt: it {fault}", self.digest)))
    }

    /// Whether it is a signature or an attestation, which `docker save` lists beside its image.
    pub(crate) fn is_referrer(&self) -> bool {
        self.annotations
            .as_ref()
            .is_some_and(|it| it.contains_key("io.containerd.manifest.subject"))
    }

    /// The names that a layout gives it.
    pub(crate) fn tags(&self) -> impl Iterator<Item = &str> {
        ["org.opencontainers.image.ref.name", "io.containerd.image.name"]
            .into_iter()
            .filter_map(|key| self.annotations.as_ref()?.get(key).map(String::as_str))
    }
}

impl Platform {
    pub(crate) fn linux(architecture: &str) -> Self {
        Self { os: "linux".into(), architecture: architecture.into(), variant: None }
    }

    pub(crate) fn is_native(&self) -> bool {
        self.os == "linux"
            && [architecture(), std::env::consts::ARCH].contains(&&*self.architecture)
    }

    /// Whether every processor of its architecture can run it.
    pub(crate) fn is_baseline(&self) -> bool {
        matches!(self.variant.as_deref(), None | Some("" | "v1" | "v8"))
    }

    /// The error for an image that has only these platforms.
    pub(crate) fn foreign<'a>(found: impl IntoIterator<Item = &'a Self>) -> Error {
        let name = |platform: &Self| format!("{:.20}/{:.20}", platform.os, platform.architecture);
        let found = found.into_iter().take(12).map(name).collect::<Vec<_>>().join(", ");
        Error::Platform { found, wanted: name(&Self::linux(architecture())) }
    }
}

/// This machine's architecture, by OCI's name.
pub(crate) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Reads all of a document.
pub(crate) fn read(from: impl Read, what: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(MAX_DOCUMENT + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::Corrupt(format!("cannot read {what}: {}", reason(error))))?;
    if bytes.len() as u64 > MAX_DOCUMENT {
        return Err(Error::Limit(format!("{what} is larger than {} MiB", MAX_DOCUMENT >> 20)));
    }
    Ok(bytes)
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))
        .map_err(|error| Error::Corrupt(format!("{what} is corrupt: {:.200}", error.to_string())))
}

/// The manifest of an image that came without one. Its bytes decide digests, and must not change.
pub(crate) fn manifest(config: &[u8], layers: &[(Digest, u64)]) -> Vec<u8> {
    let blob = |kind: &str, (digest, size): (Digest, u64)| {
        let kind = format!("application/vnd.oci.image.{kind}");
        format!(r#"{{"mediaType":"{kind}","digest":"{digest}","size":{size}}}"#)
    };
    let config = blob("config.v1+json", (Digest::of(config), config.len() as u64));
    let layers: Vec<String> = layers.iter().map(|layer| blob("layer.v1.tar", *layer)).collect();
    format!(
        r#"{{"schemaVersion":2,"mediaType":"{MANIFEST}","config":{config},"layers":[{}]}}"#,
        layers.join(",")
    )
    .into()
}

/// The index of a layout that holds this one manifest.
pub(crate) fn index(manifest: &[u8], kind: Option<&str>) -> Value {
    let (kind, digest) = (kind.unwrap_or(MANIFEST), Digest::of(manifest));
    let entry = json!({"mediaType": kind, "digest": digest, "size": manifest.len()});
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": [entry]})
}
