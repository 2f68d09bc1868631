//! `create`, `set`, `ls`, `show` and `rm`.

use arc_aos::backend::Accel;
use arc_aos::log::Custody;
use arc_aos::{Error, Result, ambient};
use arc_owner::moving::Remains;
use arc_owner::{Computer, Settings, words};
use arc_spec::{Did, Digest, Mark, Mounted, Options, Text, WorldPath};
use serde::Serialize;
use serde_json::json;

use crate::args::computers::{Create, Limit, Remove, Set, SettingFlags};
use crate::args::{Json, Named};
use crate::context::Context;
use crate::{keeper, output};

/// A computer, as `--json` gives it.
#[derive(Serialize)]
struct Shown<'a> {
    name: &'a str,
    did: Did,
    owner: Did,
    state: &'static str,
    epoch: Option<u64>,
    keeper_pid: Option<u32>,
    /// Those whose sandboxes are up.
    sessions: Vec<String>,
    log: Head,
    mark: Option<Mark>,
    /// How many requests wait for the owner, and how many effects are unknown.
    requests: usize,
    effects: usize,
    #[serde(flatten)]
    settings: &'a Settings,
    mounts: Vec<ShownMount>,
}

#[derive(Serialize)]
struct Head {
    size: u64,
    head: Digest,
}

#[derive(Serialize)]
struct ShownMount {
    path: WorldPath,
    source: Text,
    run: Option<String>,
    options: Options,
    /// Its source on this host.
    bound: Option<Text>,
}

pub(crate) fn create(context: &Context, args: Create) -> Result<()> {
    let name = words::name(&args.name)?;
    let settings = change(context, Settings::default(), args.settings)?;
    let computer = context.owned()?.create(&name, &settings)?;
    announce(&computer, args.json)
}

/// Prints a new computer's DID, or all about it.
pub(super) fn announce(computer: &Computer, as_json: bool) -> Result<()> {
    let shown = Shown::of(computer)?;
    output::either(as_json, &shown, &shown.did)
}

pub(crate) fn set(context: &Context, args: Set) -> Result<()> {
    let mut computer = context.computer(args.name.as_deref())?;
    computer.check_not_moved()?;
    let mut settings = computer.settings().clone();
    let lacks = |what: &str, name: &str| {
        Error::input(format!("{} has no {what} {name}", computer.name()))
            .fix(format!("see `arc show {}`", computer.name()))
    };
    for name in &args.no_tool {
        let stored = Settings::tool_name(name, &context.host.cwd);
        let index = settings
            .tools
            .iter()
            .position(|tool| *tool == stored)
            .ok_or_else(|| lacks("tool", name))?;
        settings.tools.remove(index);
    }
    for name in &args.no_env {
        settings.env.remove(name).ok_or_else(|| lacks("variable", name))?;
    }
    let settings = change(context, settings, args.settings)?;
    save(&mut computer, settings)?;
    if args.json { output::json(&Shown::of(&computer)?) } else { Ok(()) }
}

/// Stores settings, and says if a sandbox that is up will not follow them.
pub(super) fn save(computer: &mut Computer, settings: Settings) -> Result<()> {
    let (old, new) = (computer.settings().clone(), &settings);
    let changes = [
        ("image", old.image_digest != new.image_digest),
        ("backend", (&old.backend, old.accel) != (&new.backend, new.accel)),
        ("kernel", old.kernel != new.kernel),
        ("limits", old.limits != new.limits),
    ];
    let left = old.image_digest.filter(|_| old.image_digest != new.image_digest);
    computer.save(settings)?;
    let name = computer.name();
    if let Some(digest) = left.filter(|digest| computer.has_layer(digest)) {
        output::say(format_args!(
            "what {name} installed over its last image stays on its disk, and shows again after `arc set {name} --image {digest}`"
        ));
    }
    let changed: Vec<&str> = changes.iter().filter(|it| it.1).map(|it| it.0).collect();
    if !changed.is_empty() && !computer.history(keeper::launcher)?.state().asleep().is_empty() {
        let cause = format!(
            "{name} is hibernated, and with other {} it will boot without its programs",
            changed.join(" and ")
        );
        output::warn(&Error::failed(cause).fix("set that back before it wakes, to keep them"));
    }
    if !changed.is_empty() && computer.status()?.is_some_and(|status| !status.sessions.is_empty()) {
        let changed = changed.join(" and ");
        output::warn(
            &Error::failed(format!(
                "{name} is running, and keeps its old {changed} until it stops"
            ))
            .fix(format!("arc stop {name}")),
        );
    }
    Ok(())
}

pub(crate) fn list(context: &Context, args: Json) -> Result<()> {
    // One damaged computer must not hide the others.
    let report = |error: Error| output::warn(&error);
    let computers: Vec<Computer> = context
        .home
        .names()?
        .iter()
        .filter_map(|name| context.home.computer(name).map_err(report).ok())
        .collect();
    let all: Vec<Shown<'_>> =
        computers.iter().filter_map(|computer| Shown::of(computer).map_err(report).ok()).collect();
    if args.json {
        return output::json(&all);
    }
    let row = |shown: &Shown<'_>| {
        let Settings { backend, folder, .. } = shown.settings;
        [
            shown.name.into(),
            shown.state.into(),
            backend.clone(),
            shown.log.size.to_string(),
            folder.iter().map(Text::as_str).collect(),
        ]
    };
    output::table(["NAME", "STATE", "BACKEND", "ENTRIES", "FOLDER"], all.iter().map(row))
}

pub(crate) fn show(context: &Context, args: Named) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let shown = Shown::of(&computer)?;
    if args.json {
        return output::json(&shown);
    }
    let Settings {
        image,
        image_digest,
        backend,
        accel,
        kernel,
        tools,
        env,
        limits,
        command,
        folder,
        ..
    } = shown.settings;
    let command: Vec<Text> = command.iter().map(|word| Text::from_bytes(word.as_bytes())).collect();
    let mut rows =
        vec![
            ("name", shown.name.into()),
            ("did", shown.did.to_string()),
            ("owner", shown.owner.to_string()),
            ("state", shown.state.into()),
            ("sessions", shown.sessions.join(", ")),
            ("keeper", optional(shown.keeper_pid)),
            ("epoch", optional(shown.epoch)),
            ("log", format!("{} entries, head {}", shown.log.size, shown.log.head)),
            (
                "marked",
                optional(shown.mark.as_ref().map(|mark| {
                    format!("by reading {} at {}", mark.path, output::time(mark.time))
                })),
            ),
            (
                "requests",
                optional(
                    (shown.requests > 0)
                        .then(|| format!("{} waiting; see `arc requests`", shown.requests)),
                ),
            ),
            (
                "effects",
                optional(
                    (shown.effects > 0)
                        .then(|| format!("{} unknown; see `arc effects`", shown.effects)),
                ),
            ),
            ("backend", backend.clone()),
            ("accel", optional((*accel == Accel::Tcg).then_some("tcg"))),
            ("kernel", optional(kernel.as_ref().map(|kernel| kernel.display()))),
            ("image", image.clone()),
            ("digest", optional(*image_digest)),
            ("folder", optional(folder.as_ref())),
            ("command", output::command(&command)),
            ("tools", tools.join(", ")),
            ("env", env.keys().cloned().collect::<Vec<_>>().join(", ")),
            ("memory", optional(limits.memory.map(words::show_size))),
            ("cpus", optional(limits.cpus)),
            ("pids", optional(limits.pids)),
        ];
    for ShownMount { path, source, run, options, bound } in &shown.mounts {
        let source =
            bound.as_ref().map_or_else(|| format!("not bound; it was {source}"), Text::to_string);
        rows.push((
            "mount",
            format!(
                "{path} is {source}{}{}",
                words::show_options(&Options { env: Default::default(), ..options.clone() }),
                optional(run.as_ref().map(|run| format!(", for run {run}")))
            ),
        ));
    }
    let rows = rows
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| [label.into(), value]);
    output::aligned(rows).iter().try_for_each(output::line)
}

pub(crate) fn remove(context: &Context, args: Remove) -> Result<()> {
    let store = match &args.name {
        Some(name) => context.home.store(name)?,
        None => context.computer(None)?.store().clone(),
    };
    for phrase in super::review::staged(&store) {
        output::warn(&Error::failed(format!("removing {} loses the {phrase}", store.name())));
    }
    output::confirm(args.yes, &format!("Delete {} with its disks and its history?", store.name()))?;
    let Remains { backups, mounts, volumes, forks } = context.home.remains(&store);
    Computer::remove(&store)?;
    for (what, all) in [
        ("backups at", &backups),
        ("mounted files at", &mounts),
        ("volume", &volumes),
        ("fork", &forks),
    ] {
        all.iter().for_each(|one| output::say(format_args!("not removed: its {what} {one}")));
    }
    let report = json!({"removed": store.name(), "backups": backups, "mounts": mounts, "volumes": volumes, "forks": forks});
    output::done(args.json, &report)
}

impl<'a> Shown<'a> {
    fn of(computer: &'a Computer) -> Result<Self> {
        let (history, status) = (computer.history(keeper::launcher)?, computer.status()?);
        let (state, keeper_pid) = (history.state(), status.as_ref().map(|status| status.pid));
        let activity = super::lifecycle::activity(status.as_ref(), state.asleep());
        let sessions = status.map(|status| status.sessions).unwrap_or_default();
        let mounts = state.mounts().iter().cloned();
        Ok(Self {
            name: computer.name(),
            did: state.identity().did.clone(),
            owner: state.identity().owner.clone(),
            state: match history.custody()? {
                Custody::Moved => "moved",
                Custody::Copy => "copy",
                Custody::Held => activity,
            },
            epoch: state.lease().map(|lease| lease.epoch),
            keeper_pid,
            sessions,
            log: Head { size: state.size(), head: state.head() },
            mark: state.mark().cloned(),
            requests: state
                .questions(state.clock(ambient::now()))
                .filter(|question| !question.approved)
                .count(),
            effects: state.unknown_effects().len(),
            settings: computer.settings(),
            mounts: mounts
                .map(|Mounted { mount, bound, .. }| ShownMount {
                    bound,
                    path: mount.path,
                    source: mount.source,
                    run: mount.run,
                    options: mount.options,
                })
                .collect(),
        })
    }
}

fn change(context: &Context, mut settings: Settings, flags: SettingFlags) -> Result<Settings> {
    fn replace<T>(limit: &mut Option<T>, flag: Option<Limit<T>>) {
        if let Some(Limit(new)) = flag {
            *limit = new;
        }
    }
    if flags.disk.is_some() {
        return Err(Settings::no_disk_limit());
    }
    let (Context { home, host }, is_image_named) = (context, flags.image.is_some());
    let is_for_machine = flags.machine.kernel.is_some() || flags.machine.accel.is_some();
    flags.image.map_or(Ok(()), |image| settings.set_image(&image, &host.cwd, host))?;
    flags.backend.map_or(Ok(()), |backend| settings.set_backend(&backend, host))?;
    flags.machine.kernel.map_or(Ok(()), |kernel| settings.set_kernel(&kernel, &host.cwd, home))?;
    settings.accel = flags.machine.accel.unwrap_or(settings.accel);
    for name in &flags.tool {
        settings.add_tool(name, &context.host.cwd);
    }
    for variable in &flags.env {
        settings.env.extend([words::variable(variable)?]);
    }
    replace(&mut settings.limits.memory, flags.memory);
    replace(&mut settings.limits.cpus, flags.cpus);
    replace(&mut settings.limits.pids, flags.pids);
    settings.check(home, host)?;
    if is_for_machine && !["qemu", "firecracker"].contains(&settings.backend.as_str()) {
        let cause = format!("--accel and --kernel do nothing on the {} backend", settings.backend);
        output::warn(&Error::failed(cause).fix("add --backend qemu"));
    }
    if is_image_named {
        context.pin(&mut settings)?;
    }
    Ok(settings)
}

fn optional(value: Option<impl ToString>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}
