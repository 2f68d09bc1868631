//! Presets: the mounts that a known agent or package manager needs, as data.

use std::path::Path;

use arc_aos::{Error, Result};
use serde::Deserialize;

use crate::manifest::{MountTable, Mounts, read_mounts};
use crate::toml_file::TomlFile;
use crate::tool::Host;
use crate::{Home, words};

macro_rules! built_in {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../presets/", $name, ".toml")))),+] };
}

const BUILT_IN: [(&str, &str); 7] =
    built_in!("cargo", "claude", "codex", "debian", "github", "npm", "pypi");

/// One preset.
#[derive(Debug)]
pub struct Preset {
    /// What it is for.
    pub about: String,
    /// Its file.
    pub text: String,
    /// Its mounts.
    pub mounts: Mounts,
    /// Whether it has no model, so that a run's `tokens` and `usd` are not for it.
    pub no_model: bool,
    optional_secrets: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Keys {
    #[serde(default)]
    about: String,
    #[serde(default)]
    optional_secrets: Vec<String>,
    #[serde(default)]
    no_model: bool,
    mounts: MountTable,
}

impl Preset {
    /// The names of those that arc ships, and of those in the user's `folder`.
    pub fn names(folder: Option<&Path>) -> Vec<String> {
        let files = folder.into_iter().flat_map(Path::read_dir).flatten().flatten();
        let own =
            files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.into()));
        let mut names: Vec<String> =
            BUILT_IN.iter().map(|(name, _)| (*name).into()).chain(own).collect();
        names.sort();
        names.dedup();
        names
    }

    /// The preset `name`: the user's in `folder` if there is one, else arc's.
    pub fn load(name: &str, folder: Option<&Path>, home: &Home, host: &Host) -> Result<Self> {
        let own = folder
            .map(|folder| Ok::<_, Error>(folder.join(format!("{}.toml", words::name(name)?))))
            .transpose()?;
        let file = match (
            own.filter(|path| path.exists()),
            BUILT_IN.iter().find(|(known, _)| *known == name),
        ) {
            (Some(path), _) => TomlFile::read(&path)?,
            (None, Some((_, text))) => TomlFile::built_in(name, text),
            (None, None) => {
                return Err(Error::input(format!("there is no preset {name}"))
                    .fix(format!("use one of {}", Self::names(folder).join(", "))));
            }
        };
        let Keys { about, optional_secrets, no_model, mounts } = file.parse()?;
        let mounts = read_mounts(&file, &mounts, folder.unwrap_or(&host.cwd), home, host)?;
        Ok(Self { about, text: file.into_text(), mounts, no_model, optional_secrets })
    }

    /// Its mounts, without each optional secret that is not to be had.
    pub fn with_secrets(mut self, is_set: impl Fn(&str) -> bool) -> Mounts {
        for attachment in self.mounts.values_mut() {
            attachment
                .options
                .secret
                .take_if(|name| self.optional_secrets.contains(name) && !is_set(name));
        }
        self.mounts
    }
}
