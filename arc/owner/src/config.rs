//! The user's `config.toml`, which gives defaults for the flags of `arc run`.

use std::path::{Path, PathBuf};

use arc_aos::Result;
use arc_spec::Budget;
use serde::Deserialize;
use toml::Spanned;

use crate::manifest::patterns;
use crate::toml_file::{List, Pairs, TomlFile, expand};
use crate::words;

/// What every run gets without being told.
#[derive(Debug, Clone, Default)]
pub struct RunDefaults {
    /// Sources to read.
    pub read: Vec<PathBuf>,
    /// Sources to write.
    pub write: Vec<PathBuf>,
    /// Folders to write under review.
    pub review: Vec<PathBuf>,
    /// Patterns to keep out of the folders that a run writes.
    pub scratch: Vec<String>,
    /// Patterns to hide in a run's sources.
    pub hide: Vec<String>,
    /// Budgets on each of a run's sources.
    pub budgets: Vec<Budget>,
    /// Presets.
    pub presets: Vec<String>,
    /// Secrets, as `KEY@HOST`.
    pub secrets: Vec<String>,
    /// Tools.
    pub tools: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    #[serde(default)]
    read: List,
    #[serde(default)]
    write: List,
    #[serde(default)]
    review: List,
    scratch: Option<Spanned<List>>,
    hide: Option<Spanned<List>>,
    budget: Option<Spanned<Pairs>>,
    #[serde(default)]
    tool: List,
    #[serde(default)]
    preset: List,
    #[serde(default)]
    secret: List,
}

impl RunDefaults {
    /// Reads the file, if there is one.
    pub fn read(path: &Path, user_home: Option<&Path>) -> Result<Self> {
        if path.symlink_metadata().is_err() {
            return Ok(Self::default());
        }
        let file = TomlFile::read(path)?;
        let keys: Keys = file.parse()?;
        let paths =
            |List(paths)| paths.iter().map(|path| expand(path, user_home)).collect::<Vec<_>>();
        let (hide, scratch) = (patterns(&file, &keys.hide)?, patterns(&file, &keys.scratch)?);
        let budgets = file.optional(&keys.budget, |Pairs(budgets)| {
            budgets.iter().map(|budget| words::budget(budget)).collect()
        })?;
        Ok(Self {
            read: paths(keys.read),
            write: paths(keys.write),
            review: paths(keys.review),
            scratch: scratch.patterns().into(),
            presets: keys.preset.0,
            secrets: keys.secret.0,
            hide: hide.patterns().into(),
            budgets: budgets.unwrap_or_default(),
            tools: paths(keys.tool).iter().map(|tool| tool.to_string_lossy().into()).collect(),
        })
    }
}
