//! `create`, `set`, `ls`, `show` and `rm`.

use arc_aos::backend::Accel;
use arc_aos::{Error, Result};
use arc_owner::moving::Remains;
use arc_owner::reports::{self, Shown, ShownMount};
use arc_owner::{Computer, Settings, words};
use arc_spec::{Options, Text};

use crate::args::computers::{Create, Limit, Remove, Set, SettingFlags};
use crate::args::{Json, Named};
use crate::context::Context;
use crate::{keeper, output};

pub(crate) fn create(context: &Context, args: Create) -> Result<()> {
    let name = words::name(&args.name)?;
    let settings = change(context, Settings::default(), args.settings)?;
    let computer = context.owned()?.create(&name, &settings)?;
    announce(&computer, args.json)
}

/// Prints a new computer's DID, or all about it.
pub(super) fn announce(computer: &Computer, as_json: bool) -> Result<()> {
    let shown = Shown::of(computer, keeper::launcher)?;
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
    if args.json { output::json(&Shown::of(&computer, keeper::launcher)?) } else { Ok(()) }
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
    let all =
        context.home.link().map_or_else(|| shown(context), |link| link.get("/v1/computers"))?;
    if args.json {
        return output::json(&all);
    }
    let row = |shown: &Shown| {
        let Settings { backend, folder, .. } = &shown.settings;
        [
            shown.name.clone(),
            shown.state.clone(),
            backend.clone(),
            shown.log.size.to_string(),
            folder.iter().map(Text::as_str).collect(),
        ]
    };
    output::table(["NAME", "STATE", "BACKEND", "ENTRIES", "FOLDER"], all.iter().map(row))
}

fn shown(context: &Context) -> Result<Vec<Shown>> {
    // One damaged computer must not hide the others.
    let report = |error: Error| output::warn(&error);
    let computers: Vec<Computer> = context
        .home
        .names()?
        .iter()
        .filter_map(|name| context.home.computer(name).map_err(report).ok())
        .collect();
    let all: Vec<Shown> = computers
        .iter()
        .filter_map(|computer| Shown::of(computer, keeper::launcher).map_err(report).ok())
        .collect();
    Ok(all)
}

pub(crate) fn show(context: &Context, args: Named) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let shown = Shown::of(&computer, keeper::launcher)?;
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
    } = &shown.settings;
    let texts = |words: &[String]| -> Vec<Text> {
        words.iter().map(|word| Text::from_bytes(word.as_bytes())).collect()
    };
    let mut rows =
        vec![
            ("name", shown.name.clone()),
            ("did", shown.did.to_string()),
            ("owner", shown.owner.to_string()),
            ("state", shown.state.clone()),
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
            ("command", output::command(&texts(command))),
            ("on_message", output::command(&texts(&shown.settings.on_message))),
            ("pause_after", optional(words::show_after(shown.settings.sleep.pause_after))),
            ("sleep_after", optional(words::show_after(shown.settings.sleep.sleep_after))),
            ("priority", optional(Some(shown.settings.priority).filter(|it| *it != 0))),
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
    let remains = context.home.remove(&store)?;
    let Remains { backups, mounts, volumes, forks } = &remains;
    for (what, all) in [
        ("backups at", backups),
        ("mounted files at", mounts),
        ("volume", volumes),
        ("fork", forks),
    ] {
        all.iter().for_each(|one| output::say(format_args!("not removed: its {what} {one}")));
    }
    output::done(args.json, &reports::removal(store.name(), &remains))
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
    let base = home.base(&host.cwd);
    let is_for_machine = flags.machine.kernel.is_some() || flags.machine.accel.is_some();
    flags.image.map_or(Ok(()), |image| settings.set_image(&image, base, host))?;
    flags.backend.map_or(Ok(()), |backend| settings.set_backend(&backend, home, host))?;
    flags.machine.kernel.map_or(Ok(()), |kernel| settings.set_kernel(&kernel, base, home))?;
    settings.accel = flags.machine.accel.unwrap_or(settings.accel);
    for name in &flags.tool {
        settings.add_tool(name, base);
    }
    for variable in &flags.env {
        settings.env.extend([words::variable(variable)?]);
    }
    flags.agent.apply(&mut settings);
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
