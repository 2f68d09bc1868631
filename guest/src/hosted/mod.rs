//! Init of a sandbox that another program made: gVisor, or a plug-in.

pub(crate) mod gvisor;

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;

use arc_guest::setup::Fault;
use rustix::io::Errno;

use crate::namespace::{self, confine, network};
use crate::{init, sys};

/// The argument with which the kernel starts the guest program, as the interpreter of `arc`.
pub(crate) const SCRIPT: &str = "script";

/// Starts as root, becomes `agent`, and serves standard input.
pub(crate) fn serve(agent: &OsStr) -> io::Result<()> {
    let agent: u32 = agent.to_str().and_then(|id| id.parse().ok()).ok_or(Errno::INVAL)?;
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("the guest must be the first process of a PID namespace"));
    }
    sys::close_inherited()?;
    rustix::thread::set_name(c"arc-guest")?;
    network::adopt().map_err(|error| because("set the network up", &error))?;
    if agent != 0 {
        namespace::nest(agent).map_err(|error| because("become the agent", &error))?;
    }
    confine(agent == 0).map_err(|fault| io::Error::other(fault.cause))?;
    init::serve(io::stdin().as_fd().try_clone_to_owned()?, None)
}

/// Landlock guards the host's kernel objects. A kernel of the sandbox's own may lack it.
pub(crate) fn confine(is_root: bool) -> Result<(), Fault> {
    match sys::landlock_abi() {
        Ok(_) => confine::everything(is_root),
        Err(_) => confine::powers(is_root).and_then(|()| confine::seccomp(is_root)),
    }
}

fn because(action: &str, error: &io::Error) -> io::Error {
    io::Error::other(format!("cannot {action}: {error}"))
}
