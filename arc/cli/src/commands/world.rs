//! `world`: a person sees what the agent sees.

use std::path::Path;

use arc_aos::client::Connection;
use arc_aos::{Context as _, Error, Result};
use rustix::mount::UnmountFlags;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::args::{self, world::World};
use crate::context::{Context, User, uplink};
use crate::{keeper, output};

pub(crate) fn world(context: &Context, args: World) -> Result<()> {
    let (computer, [folder]) = args::named(context, args.words, "world [NAME] DIR")?;
    let mountpoint = mountpoint(Path::new(&folder), context.home.path())?;
    let signals = interrupts()?;
    let mut connection = computer.connect(keeper::launcher)?;
    let uplink = uplink(&context.host.cwd);
    connection.mount_world(&args.session.session, &mountpoint, uplink, &mut User)?;
    output::say(format_args!(
        "the world of {} is at {}; Ctrl-C unmounts it",
        computer.name(),
        mountpoint.display()
    ));
    stay(connection, signals).inspect_err(|_| unmount_dead(&mountpoint))
}

/// Catches the signals that end a command, from now on.
pub(super) fn interrupts() -> Result<Signals> {
    Signals::new([SIGHUP, SIGINT, SIGTERM]).cannot("catch", "signals")
}

/// Keeps a connection until one of those comes, and then until the keeper has tidied up.
pub(super) fn stay(connection: Connection, mut signals: Signals) -> Result<()> {
    let hang_up = connection.hang_up()?;
    let wait = move || signals.forever().for_each(|_| hang_up());
    std::thread::Builder::new().spawn(wait).cannot("start", "a thread")?;
    connection.finish()
}

fn mountpoint(typed: &Path, home: &Path) -> Result<std::path::PathBuf> {
    let found = typed.canonicalize().and_then(|path| Ok((path.read_dir()?.next().is_none(), path)));
    let unusable = |error: Error| error.of_input().fix("name an empty folder");
    match found.cannot("mount on", typed.display()).map_err(unusable)? {
        (_, path) if path.starts_with(home) => {
            Err(unusable(Error::input(format!("{} is inside arc's home", typed.display()))))
        }
        (false, _) => Err(unusable(Error::input(format!("{} is not empty", typed.display())))),
        (true, path) => Ok(path),
    }
}

/// A keeper that was killed leaves its mount behind.
fn unmount_dead(mountpoint: &Path) {
    if rustix::mount::unmount(mountpoint, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_err() {
        let _ = std::process::Command::new("fusermount3").arg("-uqz").arg(mountpoint).status();
    }
}
