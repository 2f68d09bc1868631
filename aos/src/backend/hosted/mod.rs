//! Backends that are a program of the host's, which is given the composed root and boots it.

mod gvisor;
mod plugin;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use arc_guest::protocol::{self, FromGuest};
use arc_guest::setup::{GUEST_PATH, HOSTED, Item};

pub(super) use self::gvisor::Gvisor;
pub(super) use self::plugin::Plugin;
use super::namespace::jail;
use super::scratch::Scratch;
use super::{Backend, Booted, Outfit, Plan, Refusal};

/// How long a guest may take to be ready.
const PATIENCE: Duration = Duration::from_secs(15);

/// The command that the program must run in the root, with the channel as its standard input.
fn init(plan: &Plan) -> [String; 3] {
    [GUEST_PATH.into(), HOSTED.into(), plan.outfit.agent_id().to_string()]
}

fn boot(
    plan: &Plan,
    program: &Path,
    arguments: &[impl AsRef<Path>],
    files: Vec<Item>,
) -> Result<Booted, Refusal> {
    let (channel, far) = UnixStream::pair().map_err(|error| Refusal {
        cause: format!("cannot make a socket: {error}"),
        fix: "check the limit on open files: `ulimit -n`".into(),
    })?;
    let (jail, world) = jail::host(plan, program, arguments, files, far.as_fd())?;
    Ok(Booted { channel, world, sandbox: Box::new(jail) })
}

/// Boots the `host` image with nothing granted, and waits for its guest.
fn try_out(backend: &dyn Backend, outfit: &Outfit, arc_home: &Path) -> Result<(), Refusal> {
    let scratch = Scratch::near(arc_home)?;
    let plan = Plan { outfit: Outfit { image: None, ..outfit.clone() }, ..scratch.plan()? };
    let Booted { mut channel, world, mut sandbox } = backend.boot(&plan)?;
    drop(world);
    let patience = backend.patience();
    let first =
        channel.set_read_timeout(Some(patience)).and_then(|()| protocol::read(&mut channel));
    match first {
        Ok(Some(FromGuest::Ready(_))) => Ok(()),
        _ => Err(sandbox.failure().unwrap_or_else(|| Refusal {
            cause: format!("its guest was not ready within {} seconds", patience.as_secs()),
            fix: "use another backend".into(),
        })),
    }
}
