//! `arc.toml`: a computer's settings, mounts and grants, written down.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Error, Result};
use arc_spec::WorldPath;
use serde::Deserialize;
use toml::Spanned;

use crate::toml_file::{List, Pairs, TomlFile, Word, expand};
use crate::tool::Host;
use crate::{Home, Settings, Source, Wish, words};

/// A manifest that was read and checked. It changes nothing until it is applied.
#[derive(Debug)]
pub struct Manifest {
    /// The computer's name, unless it is the one that belongs to the manifest's folder.
    pub name: Option<String>,
    /// The folder that the file is in.
    pub folder: PathBuf,
    /// The computer's settings.
    pub settings: Settings,
    pub(crate) mounts: BTreeMap<WorldPath, (Source, Option<Wish>)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    name: Option<Spanned<String>>,
    #[serde(default)]
    command: Vec<String>,
    image: Option<Spanned<String>>,
    backend: Option<Spanned<String>>,
    tool: Option<Spanned<List>>,
    env: Option<Spanned<Pairs>>,
    memory: Option<Spanned<Word>>,
    cpus: Option<Spanned<f64>>,
    pids: Option<Spanned<u32>>,
    disk: Option<Spanned<Word>>,
    #[serde(default)]
    mounts: BTreeMap<Spanned<String>, MountKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MountKeys {
    source: Spanned<String>,
    allow: Option<Spanned<List>>,
    hide: Option<Spanned<List>>,
    expires: Option<Spanned<Word>>,
    budget: Option<Spanned<Pairs>>,
    purpose: Option<String>,
}

impl Manifest {
    /// Reads the file at `path`, and finds its sources and tools.
    pub fn read(path: &Path, home: &Home, host: &Host) -> Result<Self> {
        let file = TomlFile::read(path)?;
        let keys: Keys = file.parse()?;
        let beside = host.cwd.join(path.parent().unwrap_or(path));
        let folder = beside.canonicalize().cannot("find", beside.display())?;
        let mut mounts = BTreeMap::new();
        for (name, mount) in &keys.mounts {
            let path = file.check(name, |name| mount_path(name, mounts.keys()))?;
            let source = file.check(&mount.source, |source| {
                Source::find(&expand(source, host.home.as_deref()), &folder, home)
            })?;
            mounts.insert(path, (source, wish(&file, mount)?));
        }
        let name = file.optional(&keys.name, |name| words::name(name))?;
        Ok(Self { name, settings: settings(&file, keys, &folder, home, host)?, folder, mounts })
    }
}

fn settings(
    file: &TomlFile,
    keys: Keys,
    folder: &Path,
    home: &Home,
    host: &Host,
) -> Result<Settings> {
    let mut settings = Settings { command: keys.command, ..Settings::default() };
    // Checked after each key, so that an error has that key's line.
    let mut set = |change: &dyn Fn(&mut Settings)| {
        change(&mut settings);
        settings.machine("", home, host).map(drop)
    };
    file.optional(&keys.image, |image| set(&|settings| settings.image.clone_from(image)))?;
    file.optional(&keys.backend, |backend| set(&|settings| settings.backend.clone_from(backend)))?;
    file.optional(&keys.memory, |Word(memory)| {
        let memory = Some(words::size(memory)?);
        set(&|settings| settings.limits.memory = memory)
    })?;
    file.optional(&keys.cpus, |cpus| set(&|settings| settings.limits.cpus = Some(*cpus)))?;
    file.optional(&keys.pids, |pids| set(&|settings| settings.limits.pids = Some(*pids)))?;
    file.optional(&keys.disk, |_| Err::<(), _>(Settings::no_disk_limit()))?;
    file.optional(&keys.tool, |List(tools)| {
        let names = || tools.iter().map(|tool| expand(tool, host.home.as_deref()));
        set(&|settings| names().for_each(|name| settings.add_tool(&name.to_string_lossy(), folder)))
    })?;
    let env = file.optional(&keys.env, |Pairs(pairs)| {
        pairs.iter().map(|pair| words::variable(pair)).collect()
    })?;
    Ok(Settings { env: env.unwrap_or_default(), ..settings })
}

fn mount_path<'a>(
    name: &str,
    mut earlier: impl Iterator<Item = &'a WorldPath>,
) -> Result<WorldPath> {
    let path = words::world_path(format!("/{name}").as_ref())?;
    if path.is_root() || path.is_reserved() {
        return Err(Error::input(format!("nothing can be mounted at {path}"))
            .fix("give the mount another name"));
    }
    match earlier.find(|other| other.overlaps(&path)) {
        Some(other) => Err(Error::input(format!("the mounts {other} and {path} overlap"))
            .fix("give one of them another name")),
        None => Ok(path),
    }
}

fn wish(file: &TomlFile, keys: &MountKeys) -> Result<Option<Wish>> {
    let budgets = file.optional(&keys.budget, |Pairs(budgets)| {
        budgets.iter().map(|budget| words::budget(budget)).collect()
    })?;
    let wish = Wish {
        hide: file
            .optional(&keys.hide, |List(patterns)| Wish::hide(patterns.clone()))?
            .unwrap_or_default(),
        budgets: budgets.unwrap_or_default(),
        expires: file.optional(&keys.expires, |Word(expires)| words::duration(expires))?,
        purpose: keys.purpose.clone(),
        ..Wish::default()
    };
    let allowed = |List(actions): &List| {
        if actions.is_empty() {
            wish.clone().allowing(None)
        } else {
            wish.clone().allowing(words::allow(actions)?)
        }
    };
    Ok(file.optional(&keys.allow, allowed)?.unwrap_or(Some(wish)))
}
