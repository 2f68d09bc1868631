//! `--host`, and `move`.

use arc_aos::{Error, ErrorKind, Result};
use arc_owner::moving::{Migrated, Migration};
use arc_owner::remote::Link;
use arc_owner::{Attachment, words};
use serde_json::json;

use super::moving;
use crate::args::remote::{Move, Server, Trust};
use crate::args::{Command, serving, sleep};
use crate::context::{Context, uplink, variable};
use crate::keeper::launcher;
use crate::{output, progress};

/// The URL of the server that `command` is for, if it is for one. A command that is not listed here
/// is refused, so that none acts on this machine by mistake.
pub(crate) fn host(server: &Server, verb: &str, command: &Command) -> Result<Option<String>> {
    use Command as C;
    let url = server.host.clone().or_else(|| text("ARC_HOST")).filter(|url| !url.is_empty());
    match command {
        _ if url.is_none() => Ok(None),
        // These are about no host's computers.
        C::Verify(_) | C::Presets(_) | C::Prices | C::Completions { .. } => Ok(None),
        C::Id(args) if args.command.is_none() => Ok(None),
        C::Why(args) if args.proof.is_some() => Ok(None),
        C::Create(_)
        | C::Set(_)
        | C::Apply(_)
        | C::Ls(_)
        | C::Show(_)
        | C::Rm(_)
        | C::Run(_)
        | C::Attach(_)
        | C::Start(_)
        | C::Stop(_)
        | C::Ps(_)
        | C::Kill(_)
        | C::Sleep(sleep::Command::Pause(_) | sleep::Command::Hibernate(_))
        | C::Mount(_)
        | C::Unmount(_)
        | C::Grant(_)
        | C::Grants(_)
        | C::Revoke(_)
        | C::Bind(_)
        | C::Renew(_)
        | C::Secret(_)
        | C::Requests(_)
        | C::Approve(_)
        | C::Deny(_)
        | C::Effects(_)
        | C::Unmark(_)
        | C::Why(_)
        | C::Log(_)
        | C::Checkpoint(_)
        | C::Prove(_)
        | C::Snapshot(_)
        | C::Snapshots(_)
        | C::Restore(_)
        | C::Reset(_)
        | C::Export(_)
        | C::Import(_)
        | C::Move(_)
        | C::Messages(_)
        | C::Waking(_)
        | C::Pairing(_)
        | C::Vault(_)
        | C::Host(crate::args::moving::Host::Card(_))
        | C::Serving(serving::Command::Sessions(_)) => Ok(url),
        _ => Err(Error::input(format!("`arc {verb}` cannot act on a server, and one is named"))
            .fix(format!("type it on the server, or for this machine use `arc --host '' {verb}`"))),
    }
}

/// Whether `command` may act on the home of a fleet's node, where only the server changes computers.
pub(crate) fn fits_a_node(command: &Command) -> bool {
    use Command as C;
    use serving::Command::{Serve, Token};
    matches!(command, C::Serving(Serve(_) | Token(_)) | C::Host(_) | C::Id(_) | C::Presets(_))
}

/// The user, on the server at `url` if there is one.
pub(crate) fn context(server: &Server, url: Option<&str>, fits_a_node: bool) -> Result<Context> {
    let here = Context::new()?;
    match url {
        Some(url) => on(&here, url, &["ARC_TOKEN"], [&server.trust]),
        None if fits_a_node || here.home.tether().is_none() => Ok(here),
        None => {
            let url = arc_server::url(&here.home).unwrap_or("URL".into());
            Err(Error::input("this home is a node of a fleet, whose computers are in its store")
                .fix(format!("set ARC_HOST={url}, and ARC_TOKEN to a key from `arc token create`")))
        }
    }
}

pub(crate) fn migrate(context: &Context, server: &Server, args: Move) -> Result<()> {
    // One server's key must not be shown to another.
    let keys = &["ARC_TO_TOKEN", "ARC_TOKEN"][..if context.home.link().is_some() { 1 } else { 2 }];
    let there = on(context, &args.to, keys, [&args.trust, &server.trust])?;
    let old = context.computer(args.name.as_deref())?;
    let how = Migration {
        name: words::name(args.new_name.as_deref().unwrap_or(old.name()))?,
        with_mounts: args.with_mounts,
        binds: args.bind.iter().map(|pair| moving::binding(&there, pair)).collect::<Result<_>>()?,
    };
    let stranded = |error: Error| match error.kind {
        ErrorKind::Failed | ErrorKind::Busy => {
            moving::stranded(&old, error, "the same command finishes the move")
        }
        _ => moving::stranded(&old, error, "`arc export` writes its bundle again"),
    };
    let Migrated { computer, packing, notices } =
        old.migrate(&there.home, how, launcher, progress::bytes("sent")).map_err(stranded)?;
    if let Some(mut packing) = packing {
        packing.left.extend(super::review::staged(old.store()));
        moving::say_what_went(&packing, true);
    }
    notices.iter().for_each(output::warn);
    moving::tell_witnesses(context, &old);
    moving::say_what_is_next(&computer)?;
    let history = computer.history(launcher)?;
    let state = history.state();
    let unbound = state.mounts().iter().filter(|mounted| mounted.bound.is_none());
    let report = json!({
        "name": computer.name(),
        "did": state.identity().did,
        "host": there.home.link().map(Link::to_string),
        "epoch": state.lease().map(|lease| lease.epoch),
        "unbound": unbound.map(|mounted| &mounted.mount.path).collect::<Vec<_>>(),
    });
    output::done(args.json, &report)
}

/// The same user, on the server at `url`, with the key in the first of `keys` that is set.
fn on<const N: usize>(
    context: &Context,
    url: &str,
    keys: &[&str],
    trust: [&Trust; N],
) -> Result<Context> {
    let key = keys.iter().find_map(|name| text(name));
    let ca = trust.iter().find_map(|trust| trust.host_ca.clone());
    let ca = ca.or_else(|| variable("ARC_HOST_CA").map(Into::into));
    let ca = ca.map(|path| Attachment::read_ca(&path)).transpose()?;
    let key = key.as_deref().map(str::trim);
    let link = Link::new(url, key.unwrap_or_default(), ca, &uplink(&context.host.cwd))?;
    if link.is_in_clear() && !trust.iter().any(|trust| trust.allow_http) {
        let cause = format!("your key would cross the network to {link} in the clear");
        return Err(Error::input(cause).fix("use https://, or inside a VPN add --allow-http"));
    }
    if key.is_none() {
        let name = keys.last().copied().unwrap_or_default();
        let cause = format!("there is no key for {link} in ${name}");
        return Err(Error::new(ErrorKind::NoAuthority, cause)
            .fix("make one there with `arc token create --owner DID`, where DID is what `arc id` prints here"));
    }
    Ok(Context { home: context.home.on(link), host: context.host.clone() })
}

fn text(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().into())
}
