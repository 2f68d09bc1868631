//! The inner half of the `namespace` backend: it makes the namespaces and the root, and confines
//! itself before it becomes init.

mod boot;
pub(crate) mod confine;
mod filter;
mod host;
mod items;
mod layers;
pub(crate) mod network;
pub(crate) mod root;
mod underlay;
mod warden;

use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use arc_guest::setup::{
    self, AGENT_ID, Change, Fault, GUEST_ROOT, Identity, RawPath, Report, Request, Stage, Trial,
};
use rustix::fs::{Gid, Mode, Uid};
use rustix::process::{DumpableBehavior, getegid, geteuid, set_dumpable_behavior};
use rustix::thread::{self, LinkNameSpaceType, UnshareFlags};

use self::boot::Next;
use self::items::Editor;
use crate::{init, sys};

/// Serves the one request on standard input.
pub(crate) fn serve() -> io::Result<()> {
    sys::close_inherited()?;
    rustix::process::umask(Mode::empty());
    // Started from memory, it would be listed under the number of a descriptor.
    thread::set_name(c"arc-guest")?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (request, descriptors) = setup::receive(&socket)?;
    let result = match request {
        Request::Boot(plan) => match boot::boot(&plan, &socket) {
            Ok(Next::Init(loader)) => return init::serve(socket.into(), loader),
            Ok(Next::Watch(command)) => return warden::watch(command, descriptors, &socket),
            result => result.map(drop),
        },
        Request::Change(plan) => change(&plan, &descriptors, &socket),
        Request::Cover(places, in_image) => cover(&places, in_image, &descriptors, &socket),
        Request::Try(trial, identity) => attempt(trial, identity, &socket),
    };
    result.or_else(|fault| setup::send(&socket, &Report::Failed(fault), &[]))
}

/// Says at which stage an error happened, and what was being done.
trait Context<T> {
    fn at(self, stage: Stage, action: &str) -> Result<T, Fault>;

    fn on(self, stage: Stage, action: &str, path: &Path) -> Result<T, Fault>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn at(self, stage: Stage, action: &str) -> Result<T, Fault> {
        self.map_err(|error| {
            let error = error.into();
            Fault { stage, cause: format!("cannot {action}: {error}"), errno: error.raw_os_error() }
        })
    }

    fn on(self, stage: Stage, action: &str, path: &Path) -> Result<T, Fault> {
        self.or_else(|error| Err(error).at(stage, &format!("{action} {}", path.display())))
    }
}

/// Which of the two processes this is, after the fork.
#[derive(PartialEq)]
enum Role {
    Launcher,
    Init,
}

/// Stays outside the sandbox's PID namespace, so that nothing in there can see or signal it.
fn change(plan: &Change, namespaces: &[OwnedFd], socket: &UnixStream) -> Result<(), Fault> {
    join(namespaces.first(), LinkNameSpaceType::User)?;
    sys::unshare(UnshareFlags::NEWNS).at(Stage::Namespaces, "make a mount namespace")?;
    let sources = host::take(&plan.add, &plan.covers, plan.in_image)?;
    join(namespaces.get(1), LinkNameSpaceType::Mount)?;
    become_agent(setup::agent_id(plan.in_image))?;
    if plan.hosted {
        rustix::process::chroot(GUEST_ROOT).at(Stage::Root, "enter the guest's root")?;
    }
    let mut editor = Editor::new(plan.in_image)?;
    for item in &plan.remove {
        editor.remove(item)?;
        report(socket, &Report::Changed)?;
    }
    for (item, source) in plan.add.iter().zip(sources) {
        editor.add(item, source)?;
        report(socket, &Report::Changed)?;
    }
    editor.finish()()?;
    report(socket, &Report::Done(String::new()))
}

fn cover(
    places: &[RawPath],
    in_image: bool,
    namespaces: &[OwnedFd],
    socket: &UnixStream,
) -> Result<(), Fault> {
    join(namespaces.first(), LinkNameSpaceType::User)?;
    let connections: Result<Vec<_>, _> = places.iter().map(|_| root::open_fuse()).collect();
    join(namespaces.get(1), LinkNameSpaceType::Mount)?;
    let agent = setup::agent_id(in_image);
    become_agent(agent)?;
    for (place, fuse) in places.iter().zip(connections?) {
        // Its grant may have just ended.
        let handed = root::mount_world(&fuse, place.get(), agent).is_ok().then_some(fuse.as_fd());
        setup::send(socket, &Report::Done(String::new()), handed.as_slice())
            .at(Stage::Fuse, "hand a connection over")?;
    }
    Ok(())
}

fn join(namespace: Option<&OwnedFd>, kind: LinkNameSpaceType) -> Result<(), Fault> {
    namespace
        .ok_or(rustix::io::Errno::BADF)
        .and_then(|fd| thread::move_into_link_name_space(fd.as_fd(), Some(kind)))
        .at(Stage::Namespaces, "enter the sandbox")
}

fn attempt(trial: Trial, identity: Identity, socket: &UnixStream) -> Result<(), Fault> {
    let found = match trial {
        Trial::Namespaces | Trial::Fuse
            if enter(identity, AGENT_ID, &[], &[], socket)? == Role::Launcher =>
        {
            return Ok(());
        }
        Trial::Namespaces => format!("the agent is host user {}", identity.uid),
        Trial::Fuse => {
            let fuse = root::open_fuse()?;
            become_agent(AGENT_ID)?;
            root::mount_world(&fuse, "/dev", AGENT_ID)?;
            "mounts in a user namespace".into()
        }
        Trial::Seccomp => confine::seccomp(false).map(|()| "the filter loads".into())?,
        Trial::Landlock => confine::landlock(&[])?,
    };
    report(socket, &Report::Done(found))
}

/// Forks into new namespaces. The launcher stays outside, as only from there can root map the
/// agent to another user. Root keeps `groups` alone.
fn enter(
    identity: Identity,
    agent: u32,
    groups: &[Gid],
    cgroups: &[RawPath],
    socket: &UnixStream,
) -> Result<Role, Fault> {
    if identity.uid != geteuid().as_raw() {
        thread::set_thread_groups(groups).at(Stage::Namespaces, "drop root's groups")?;
    }
    let (mut released, mut release) = io::pipe().at(Stage::Root, "make a pipe")?;
    let first = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
    if let Some(child) = sys::fork_sibling(first).at(Stage::Namespaces, "make a user namespace")? {
        report(socket, &Report::Forked(child.as_raw_pid()))?;
        map(&child.as_raw_pid().to_string(), agent, identity)
            .at(Stage::Namespaces, "map the agent's user ID")?;
        for file in cgroups.iter().map(RawPath::get) {
            fs::write(file, child.as_raw_pid().to_string()).on(Stage::Cgroup, "write", file)?;
        }
        release.write_all(&[0]).at(Stage::Root, "release the sandbox")?;
        return Ok(Role::Launcher);
    }
    drop(release);
    // These are the slow ones, and are made while the launcher writes the maps.
    let made = sys::unshare(UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS);
    let prepared = if made.is_ok() { network::prepare() } else { Ok(()) };
    if released.read_exact(&mut [0]).is_err() {
        // The launcher failed, and says why.
        return Ok(Role::Launcher);
    }
    made.and_then(|()| sys::unshare(UnshareFlags::NEWCGROUP))
        .at(Stage::Namespaces, "make namespaces in a user namespace")?;
    prepared.at(Stage::Namespaces, "set the sandbox's network up")?;
    rustix::process::setsid().at(Stage::Root, "leave the caller's session")?;
    Ok(Role::Init)
}

fn map(process: &str, agent: u32, identity: Identity) -> io::Result<()> {
    let write = |name, text: &str| fs::write(format!("/proc/{process}/{name}"), text);
    // gVisor has no such file. Linux refuses the next write if this one was needed.
    let _ = write("setgroups", "deny");
    write("gid_map", &format!("{agent} {} 1", identity.gid))?;
    write("uid_map", &format!("{agent} {} 1", identity.uid))
}

/// Moves into a new user namespace, in which the caller's IDs are `agent`.
pub(crate) fn nest(agent: u32) -> io::Result<()> {
    let outside = Identity { uid: geteuid().as_raw(), gid: getegid().as_raw() };
    // The maps of a process that is not dumpable are root's.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    sys::unshare(UnshareFlags::NEWUSER)?;
    map("self", agent, outside)
}

/// Gives up the caller's IDs. Capabilities stay, since the caller was not the namespace's root.
fn become_agent(id: u32) -> Result<(), Fault> {
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::set_thread_res_gid(gid, gid, gid)
        .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
        .at(Stage::Namespaces, "become the agent")
}

fn report(socket: &UnixStream, report: &Report) -> Result<(), Fault> {
    setup::send(socket, report, &[]).at(Stage::Root, "report to the keeper")
}
