//! What a backend needs from the user's side, and what follows from it for each run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use super::image::APT_CONFIG;
use super::trust::VARIABLES;
use super::{AGENT_HOME, IMAGE_PATH, Refusal};

/// A computer's settings for its backend, with all that they name found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outfit {
    /// The root, unless it is the `host` image.
    pub image: Option<Image>,
    /// What runs a virtual machine's instructions.
    pub accel: Accel,
    /// The kernel to boot, in place of the one that `arc backend setup` prepared.
    pub kernel: Option<PathBuf>,
    /// The user's `PATH`, where `runsc`, QEMU and plug-ins are looked for.
    pub path: OsString,
}

/// An image, unpacked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// Its digest, as `ALGORITHM:HEX`.
    pub digest: String,
    /// A folder in overlayfs form for each layer, lowest first. All in them belongs to
    /// [`host_owner`](super::host_owner).
    pub layers: Vec<PathBuf>,
    /// Its variables.
    pub env: BTreeMap<String, String>,
}

/// What runs a virtual machine's instructions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accel {
    /// The processor, through KVM.
    #[default]
    Kvm,
    /// QEMU's emulator.
    Tcg,
}

impl Outfit {
    /// The agent's user and group ID in the sandbox. In an image it is root, to install packages.
    pub(crate) fn agent_id(&self) -> u32 {
        arc_guest::setup::agent_id(self.image.is_some())
    }

    /// The variables that every run starts from. Its `PATH` holds the image's folders alone.
    pub(crate) fn environment(&self) -> BTreeMap<String, String> {
        let pair = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let (user, shell) =
            if self.image.is_some() { ("root", "/bin/sh") } else { ("agent", "/bin/bash") };
        let mut env: BTreeMap<_, _> =
            [("SHELL", shell), ("LANG", "C.UTF-8"), ("PATH", IMAGE_PATH)].map(pair).into();
        env.extend(self.image.iter().flat_map(|image| image.env.clone()));
        env.extend([("HOME", AGENT_HOME), ("USER", user), ("LOGNAME", user)].map(pair));
        // A git that was built for another prefix than `/usr` would miss the author.
        env.extend([("GIT_CONFIG_SYSTEM", "/etc/gitconfig")].map(pair));
        env.extend(VARIABLES.map(pair));
        env.extend(self.image.is_some().then_some(("APT_CONFIG", APT_CONFIG)).map(pair));
        env
    }

    /// The host's program called `name`. A relative folder in the path is passed over.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        std::env::split_paths(&self.path)
            .filter(|folder| folder.is_absolute())
            .map(|folder| folder.join(name))
            .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
    }
}

impl Image {
    /// The digest without its algorithm, which names a session's layer.
    pub fn hex(&self) -> Result<&str, Refusal> {
        let hex = self.digest.split_once(':').map(|(_, hex)| hex);
        hex.filter(|hex| !hex.is_empty() && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
            .ok_or_else(|| Refusal {
                cause: format!("{:?} is not the digest of an image", self.digest),
                fix: "set the computer's image again".into(),
            })
    }
}
