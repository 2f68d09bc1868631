//! Builds a root, and hands it to its occupant.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use arc_guest::setup::{
    self, Boot, Fault, GUEST_PATH, GUEST_ROOT, Item, Occupant, RawPath, Report, Stage,
};
use rustix::fs::{Gid, Mode, OFlags, ResolveFlags};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{chdir, chroot, fchdir};
use rustix::thread::UnshareFlags;

use super::items::Editor;
use super::layers::Image;
use super::root::{self, Parts};
use super::{Context, Role, become_agent, confine, enter, host, nest};
use crate::init::loader::{self, Loader};
use crate::{hosted, sys};

/// What is left for this process to do.
pub(super) enum Next<'a> {
    Exit,
    Init(Option<Loader>),
    Watch(&'a [RawPath]),
}

type Sources = Vec<Option<OwnedFd>>;

/// What the root of an [`Occupant::Host`] is made from.
struct Outer<'a> {
    host: OwnedFd,
    parts: Parts,
    items: &'a [Item],
    sources: Sources,
}

pub(super) fn boot<'a>(plan: &'a Boot, socket: &UnixStream) -> Result<Next<'a>, Fault> {
    let in_image = plan.layers.is_some();
    let agent = setup::agent_id(in_image);
    // The working folder follows into the new mount namespace, where root could no longer pass
    // through another user's folders to reach it.
    chdir(plan.base.get()).on(Stage::Root, "open", plan.base.get())?;
    let kvm = plan.kvm.then(|| fs::metadata("/dev/kvm").ok()).flatten().map(|kvm| kvm.gid());
    let groups: Vec<_> = kvm.filter(|group| *group != 0).map(Gid::from_raw).into_iter().collect();
    if enter(plan.identity, agent, &groups, &plan.cgroups, socket)? == Role::Launcher {
        return Ok(Next::Exit);
    }
    rustix::system::sethostname(plan.hostname.as_bytes()).at(Stage::Root, "set the host name")?;
    let open = |path| File::open(path).at(Stage::Namespaces, "open the sandbox's namespaces");
    let (user, mounts) = (open("/proc/self/ns/user")?, open("/proc/self/ns/mnt")?);
    let is_lazy = plan.occupant == Occupant::Init && !in_image;
    let program = (!is_lazy).then(|| open("/proc/self/exe")).transpose()?;
    let has_world = !matches!(plan.occupant, Occupant::Confined(_));
    let fuse = has_world.then(root::open_fuse).transpose()?;

    let folder = |path: &RawPath| open_folder(path.get(), plan.base.get());
    let home = match (plan.home.as_ref().map(folder).transpose()?, &plan.part_of_home) {
        (Some(home), Some(part)) => Some(open_part(&home, part.get())?),
        (home, _) => home,
    };
    let parts = Parts::take(home, plan.kvm)?;
    let image = plan.layers.as_ref().map(|layers| Image::take(layers, folder));
    let image = image.transpose()?;
    let outer = match &plan.occupant {
        Occupant::Host(_, items) => Some(Outer::take(items, &plan.covers)?),
        _ => None,
    };
    let sources = host::take(&plan.items, &plan.covers, in_image)?;
    become_agent(agent)?;

    root::lay_out(&parts, || {
        image.map_or_else(root::bare, |image| image.mount(&plan.items, &sources))
    })?;
    fuse.iter().try_for_each(|fuse| root::mount_world(fuse, "world", agent))?;
    if outer.is_some() {
        chroot(".").at(Stage::Root, "move into the guest's root")?;
    } else {
        root::mount_proc()?;
        root::mask_proc().at(Stage::Root, "mask /proc")?;
        root::leave_host().at(Stage::Root, "move into the sandbox's root")?;
    }
    let editor = show(&plan.items, sources, in_image)?;
    let loader = install(&editor, program, in_image).at(Stage::Root, "install the arc command")?;
    let fill = editor.finish();
    match outer {
        Some(outer) => outer.surround().and_then(|()| confine::ignore_owners())?,
        None => confine::everything(in_image)?,
    }
    let handed: Vec<_> =
        [user.as_fd(), mounts.as_fd()].into_iter().chain(fuse.as_ref().map(AsFd::as_fd)).collect();
    setup::send(socket, &Report::Done(String::new()), &handed)
        .at(Stage::Root, "hand the world over")?;
    fill()?;
    Ok(match &plan.occupant {
        Occupant::Init => Next::Init(loader),
        Occupant::Confined(command) | Occupant::Host(command, _) => Next::Watch(command),
    })
}

fn open_folder(path: &Path, base: &Path) -> Result<OwnedFd, Fault> {
    let near = Path::new(".").join(path.strip_prefix(base).unwrap_or(path));
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::open(near, flags, Mode::empty()).on(Stage::Root, "open", path)
}

fn open_part(home: &OwnedFd, part: &Path) -> Result<OwnedFd, Fault> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(home, part, flags, Mode::empty(), resolve).on(Stage::Root, "open", part)
}

/// Adds the items to the root that the caller is in, and closes what the agent may not change.
fn show(items: &[Item], sources: Sources, in_image: bool) -> Result<Editor, Fault> {
    root::make_read_only(if in_image { "/dev" } else { "/" })
        .at(Stage::Root, "make the root read-only")?;
    let mut editor = Editor::new(in_image)?;
    for (item, source) in items.iter().zip(sources) {
        editor.add(item, source)?;
    }
    Ok(editor)
}

/// Installs the `arc` command: whole if there is a `program`, and else to be loaded when used.
fn install(editor: &Editor, program: Option<File>, in_image: bool) -> io::Result<Option<Loader>> {
    let folder = if in_image { host::open(loader::FOLDER) } else { editor.folder(loader::FOLDER) }?;
    let Some(mut program) = program else { return Loader::install(folder).map(Some) };
    let create = |name| {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        rustix::fs::openat(&folder, name, flags, root::FOLDER).map(File::from)
    };
    io::copy(&mut program, &mut create("guest")?)?;
    rustix::fs::mkdirat(&folder, "bin", root::FOLDER)?;
    writeln!(create("bin/arc")?, "#!{GUEST_PATH} {}", hosted::SCRIPT)?;
    if in_image {
        root::make_read_only(loader::FOLDER)?;
    }
    Ok(None)
}

impl<'a> Outer<'a> {
    fn take(items: &'a [Item], covers: &[RawPath]) -> Result<Self, Fault> {
        let host = host::open("/").at(Stage::Root, "open the host's root")?;
        Ok(Self {
            host,
            parts: Parts::take(None, false)?,
            items,
            sources: host::take(items, covers, false)?,
        })
    }

    /// Moves into this root, which holds the caller's own at [`GUEST_ROOT`], as the root of a new
    /// user namespace. From there no mount can be undone or made writable.
    fn surround(self) -> Result<(), Fault> {
        let Self { host, parts, items, sources } = self;
        let step_out = || -> io::Result<OwnedFd> {
            let guest = host::copy(host::open("/")?, true)?;
            fchdir(&host)?;
            chroot(".")?;
            Ok(guest)
        };
        let guest = step_out().at(Stage::Root, "leave the guest's root")?;
        root::lay_out(&parts, root::bare)?;
        // Unmasked, or the occupant could not mount one of its own.
        root::mount_proc()?;
        let step_in = || -> io::Result<()> {
            root::leave_host()?;
            rustix::fs::mkdir(GUEST_ROOT, root::FOLDER)?;
            host::attach(&guest, &host::open(GUEST_ROOT)?)?;
            // So that a change of tools reaches the occupant's copies.
            Ok(mount_change(
                GUEST_ROOT,
                MountPropagationFlags::SHARED | MountPropagationFlags::REC,
            )?)
        };
        step_in().at(Stage::Root, "move into the backend's root")?;
        show(items, sources, false)?.finish()()?;
        nest(0)
            .and_then(|()| sys::unshare(UnshareFlags::NEWNS))
            .at(Stage::Namespaces, "make a user namespace for the backend")
    }
}
