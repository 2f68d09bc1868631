//! This program as a computer's keeper: how one is started, and how it cuts itself loose.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use arc_aos::{Context, Result, Store};
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};

/// The first argument of a keeper. It is no command of the interface.
const VERB: &str = "--keeper";
/// Where `fusermount3` is.
pub(crate) const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/wrappers/bin";

/// The keeper's command. It is this very file, even if an upgrade has replaced it since.
pub(crate) fn launcher(store: &Store) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("arc")
        .arg(VERB)
        .arg(store.home())
        .arg(store.name())
        .env_clear()
        .env("PATH", PATH)
        .current_dir("/");
    command
}

/// The computer that this process was started to keep, if it was.
pub(crate) fn invocation() -> Option<Store> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|verb| verb == VERB)?;
    Some(Store::new(Path::new(&arguments.next()?), arguments.next()?.to_str()?))
}

pub(crate) fn serve(store: Store) -> Result<()> {
    let (listener, lock) = detach().cannot("start the keeper of", store.name())?;
    arc_aos::keeper::serve(store, listener.into(), lock.into())
}

/// Leaves the caller's terminal and descriptors behind, and returns the listener and the lock.
fn detach() -> std::io::Result<(OwnedFd, OwnedFd)> {
    close_inherited()?;
    let kept = (
        std::io::stdin().as_fd().try_clone_to_owned()?,
        std::io::stdout().as_fd().try_clone_to_owned()?,
    );
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"arc-keeper")?;
    // The sandbox's own mask has been applied to each mode that it asks for.
    rustix::process::umask(Mode::empty());
    let Rlimit { maximum, .. } = rustix::process::getrlimit(Resource::Nofile);
    // Where the hard limit is not a number that can be set, the soft one stays.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    Ok(kept)
}

/// A pipe that the caller's caller left open would otherwise stay so for the keeper's whole life.
#[allow(unsafe_code)]
fn close_inherited() -> std::io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let inherited: Vec<RawFd> = names.filter(|descriptor| *descriptor > 2).collect();
    // The listing's own descriptor is among them, and is closed by now.
    for descriptor in inherited
        .into_iter()
        .filter(|descriptor| Path::new(&format!("/proc/self/fd/{descriptor}")).is_symlink())
    {
        // SAFETY: The process has one thread and has opened nothing, so no value owns this descriptor.
        unsafe { rustix::io::close(descriptor) };
    }
    Ok(())
}
