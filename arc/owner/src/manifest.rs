//! `arc.toml`: a computer's settings, mounts and grants, written down.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arc_aos::control::Policy;
use arc_aos::{Context, Error, Result};
use arc_spec::{Allow, Hide, MAX_MOUNTS, Options, WorldPath};
use serde::Deserialize;
use toml::Spanned;

use crate::toml_file::{List, Pairs, TomlFile, Word, expand};
use crate::tool::Host;
use crate::{Attachment, Home, Settings, Source, Wish, words};

/// A manifest that was read and checked. It changes nothing until it is applied.
#[derive(Debug)]
pub struct Manifest {
    /// The computer's name, unless it is the one that belongs to the manifest's folder.
    pub name: Option<String>,
    /// The folder that the file is in.
    pub folder: PathBuf,
    /// The computer's settings, whose image is not yet pinned.
    pub settings: Settings,
    /// Its mounts.
    pub mounts: Mounts,
}

/// What is to be mounted at each path.
pub type Mounts = BTreeMap<WorldPath, Attachment>;
/// The `mounts` of a file.
pub(crate) type MountTable = BTreeMap<Spanned<String>, MountKeys>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    name: Option<Spanned<String>>,
    #[serde(default)]
    command: Vec<String>,
    #[serde(default, alias = "on-message")]
    on_message: Vec<String>,
    #[serde(alias = "pause-after")]
    pause_after: Option<Spanned<Word>>,
    #[serde(alias = "sleep-after")]
    sleep_after: Option<Spanned<Word>>,
    #[serde(default)]
    priority: i32,
    image: Option<Spanned<String>>,
    backend: Option<Spanned<String>>,
    accel: Option<Spanned<String>>,
    kernel: Option<Spanned<String>>,
    tool: Option<Spanned<List>>,
    env: Option<Spanned<Pairs>>,
    memory: Option<Spanned<Word>>,
    cpus: Option<Spanned<f64>>,
    pids: Option<Spanned<u32>>,
    disk: Option<Spanned<Word>>,
    preset: Option<Spanned<List>>,
    #[serde(default)]
    mounts: MountTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MountKeys {
    source: Spanned<String>,
    allow: Option<Spanned<List>>,
    hide: Option<Spanned<List>>,
    expires: Option<Spanned<Word>>,
    budget: Option<Spanned<Pairs>>,
    purpose: Option<String>,
    ask: Option<Spanned<List>>,
    #[serde(rename = "for")]
    server: Option<Spanned<String>>,
    secret: Option<String>,
    ca: Option<Spanned<String>>,
    #[serde(rename = "connect-to", alias = "connect_to")]
    connect_to: Option<Spanned<String>>,
    #[serde(default)]
    sensitive: bool,
    #[serde(default)]
    cleared: bool,
    #[serde(default)]
    keep: bool,
    #[serde(default)]
    review: bool,
    scratch: Option<Spanned<List>>,
    env: Option<Spanned<Pairs>>,
    with: Option<Spanned<List>>,
    tool: Option<Spanned<List>>,
}

impl Manifest {
    /// Reads the file at `path`, and finds its sources and tools. `preset` gives a preset's mounts.
    pub fn read(
        path: &Path,
        home: &Home,
        host: &Host,
        preset: impl Fn(&str) -> Result<Mounts>,
    ) -> Result<Self> {
        let file = TomlFile::read(path)?;
        let keys: Keys = file.parse()?;
        let beside = host.cwd.join(path.parent().unwrap_or(path));
        let folder = beside.canonicalize().cannot("find", beside.display())?;
        let mut mounts = read_mounts(&file, &keys.mounts, &folder, home, host)?;
        // A mount of the manifest's own takes the place of a preset's at the same path.
        let presets = file.optional(&keys.preset, |List(names)| {
            names.iter().map(|name| preset(name)).collect::<Result<Vec<_>>>()
        })?;
        for (path, attachment) in presets.into_iter().flatten().flatten() {
            mounts.entry(path).or_insert(attachment);
        }
        let name = file.optional(&keys.name, |name| words::name(name))?;
        Ok(Self { name, settings: settings(&file, keys, &folder, home, host)?, folder, mounts })
    }
}

/// Checks the `mounts` of a file in `folder`.
pub(crate) fn read_mounts(
    file: &TomlFile,
    table: &MountTable,
    folder: &Path,
    home: &Home,
    host: &Host,
) -> Result<Mounts> {
    // Said here and not only by the log, since each is compared with all before it.
    if let Some(name) = table.keys().nth(MAX_MOUNTS) {
        let cause = format!("a computer can have at most {MAX_MOUNTS} mounts");
        return file.check(name, |_| Err(Error::input(cause)));
    }
    let mut mounts = Mounts::new();
    let typed = |path: &str| expand(path, host.home.as_deref());
    for (name, keys) in table {
        let path = file.check(name, |name| mount_path(name, mounts.keys()))?;
        let source =
            file.check(&keys.source, |source| Source::meant(&typed(source), folder, home, host))?;
        let options = Options {
            secret: keys.secret.clone(),
            ca: file.optional(&keys.ca, |ca| Attachment::read_ca(&folder.join(typed(ca))))?,
            connect_to: file.optional(&keys.connect_to, |address| Attachment::address(address))?,
            sensitive: keys.sensitive,
            cleared: keys.cleared,
            keep: keys.keep,
            review: keys.review,
            scratch: patterns(file, &keys.scratch)?.patterns().into(),
            env: variables(file, &keys.env)?,
            ..Options::default()
        };
        let usual = Attachment::usual_actions(&source, &options);
        let mut attachment = Attachment { wish: wish(file, keys, usual)?, source, options };
        let [with, tools] = [&keys.with, &keys.tool]
            .map(|list| list.as_ref().map_or(&[][..], |list| &list.get_ref().0));
        let there = Host { cwd: folder.into(), ..host.clone() };
        file.check(name, |_| attachment.equip(with, tools, home, &there))?;
        file.check(name, |_| attachment.check())?;
        mounts.insert(path, attachment);
    }
    Ok(mounts)
}

/// Checks a list in gitignore syntax.
pub(crate) fn patterns(file: &TomlFile, list: &Option<Spanned<List>>) -> Result<Hide> {
    Ok(file.optional(list, |List(patterns)| Wish::hide(patterns.clone()))?.unwrap_or_default())
}

fn variables(file: &TomlFile, env: &Option<Spanned<Pairs>>) -> Result<BTreeMap<String, String>> {
    Ok(file
        .optional(env, |Pairs(pairs)| pairs.iter().map(|pair| words::variable(pair)).collect())?
        .unwrap_or_default())
}

fn settings(
    file: &TomlFile,
    keys: Keys,
    folder: &Path,
    home: &Home,
    host: &Host,
) -> Result<Settings> {
    let folder = home.base(folder);
    let after = |key| file.optional(key, |Word(after)| Settings::after(after));
    let sleep = Policy {
        pause_after: after(&keys.pause_after)?.unwrap_or_default(),
        sleep_after: after(&keys.sleep_after)?.unwrap_or_default(),
    };
    let Keys { command, on_message, priority, .. } = keys;
    let mut settings = Settings { command, on_message, sleep, priority, ..Settings::default() };
    file.optional(&keys.image, |image| settings.set_image(image.trim(), folder, host))?;
    file.optional(&keys.backend, |backend| settings.set_backend(backend.trim(), home, host))?;
    settings.accel =
        file.optional(&keys.accel, |accel| Settings::accel(accel.trim()))?.unwrap_or_default();
    file.optional(&keys.kernel, |kernel| {
        settings.set_kernel(&expand(kernel, host.home.as_deref()), folder, home)
    })?;
    // Checked after each key, so that an error has that key's line.
    let mut set = |change: &dyn Fn(&mut Settings)| {
        change(&mut settings);
        settings.check(home, host).map(drop)
    };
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
    Ok(Settings { env: variables(file, &keys.env)?, ..settings })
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

fn wish(file: &TomlFile, keys: &MountKeys, usual: Allow) -> Result<Option<Wish>> {
    let budgets = file.optional(&keys.budget, |Pairs(budgets)| {
        budgets.iter().map(|budget| words::budget(budget)).collect()
    })?;
    let wish = Wish {
        hide: patterns(file, &keys.hide)?,
        budgets: budgets.unwrap_or_default(),
        expires: file.optional(&keys.expires, |Word(expires)| words::duration(expires))?,
        ask: file.optional(&keys.ask, |List(actions)| words::ask(actions))?.unwrap_or_default(),
        server: file.optional(&keys.server, |path| words::world_path(path.as_ref()))?,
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
    file.optional(&keys.allow, allowed)?.map_or_else(|| wish.clone().allowing(Some(usual)), Ok)
}
