//! Mounts an image under a session's layer.
//!
//! Between the two lies the [`Underlay`], so that nothing of arc's own is written to the layer.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use arc_guest::setup::{Fault, Item, Layers, RawPath, Stage};
use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::root::{self, FOLDER, FOLDERS, PLAIN, STAGE};
use super::underlay::Underlay;
use super::{Context, host};

/// An image's folders, opened.
pub(super) struct Image<'a> {
    layers: &'a Layers,
    lower: Vec<OwnedFd>,
    /// A mount that stays writable, and that the next two lie in.
    session: OwnedFd,
    upper: OwnedFd,
    work: OwnedFd,
}

impl<'a> Image<'a> {
    /// It must come before the host's mounts are made read-only.
    pub(super) fn take(
        layers: &'a Layers,
        open: impl Fn(&RawPath) -> Result<OwnedFd, Fault>,
    ) -> Result<Self, Fault> {
        let lower = layers.lower.iter().map(&open).collect::<Result<_, _>>()?;
        let session = host::copy(open(&layers.session)?, false);
        let session = session.at(Stage::Overlay, "mount the session's folder")?;
        let within = |path: &RawPath| {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
            let folder = fs::openat2(&session, path.get(), flags, Mode::empty(), resolve);
            folder.on(Stage::Layer, "open the session's", path.get())
        };
        let (upper, work) = (within(&layers.upper)?, within(&layers.work)?);
        Ok(Self { layers, lower, session, upper, work })
    }

    /// Goes from the empty [`STAGE`] to the image, in which each of [`FOLDERS`] is a real folder.
    pub(super) fn mount(self, items: &[Item], sources: &[Option<OwnedFd>]) -> Result<(), Fault> {
        let lower: Vec<_> = self.lower.iter().map(name).collect();
        let lower = lower.join(":");
        let prepare = || -> io::Result<()> {
            for folder in ["empty", "image", "root", "session", "under"] {
                fs::mkdir(folder, FOLDER)?;
            }
            host::attach(&self.session, &host::open("session")?)?;
            overlay("image", MountFlags::RDONLY, format!("lowerdir=empty:{lower}"))
        };
        prepare().at(Stage::Overlay, "mount the image")?;
        let is_folder = |source: &OwnedFd| host::kind(source).ok() == Some(FileType::Directory);
        let places: Vec<_> =
            items.iter().zip(sources.iter().map(|source| source.iter().any(is_folder))).collect();
        let stage = Path::new(STAGE);
        Underlay::new(&stage.join("under"), &stage.join("image"))
            .and_then(|underlay| underlay.fill(self.layers, &places))
            .at(Stage::Root, "add arc's files to the image")?;

        let (upper, work) = (name(&self.upper), name(&self.work));
        let compose = || -> io::Result<()> {
            unmount("image", UnmountFlags::DETACH)?;
            let folders = format!("lowerdir=under:{lower},upperdir={upper},workdir={work}");
            overlay("root", MountFlags::empty(), folders)?;
            // With a work folder that it cannot use, the kernel settles for this.
            if fs::statvfs("root")?.f_flag.contains(StatVfsMountFlags::RDONLY) {
                return Err(Errno::ROFS.into());
            }
            Ok(rustix::process::chdir("root")?)
        };
        compose().at(Stage::Overlay, "mount the session's layer over the image")?;

        for folder in FOLDERS {
            place(Path::new(folder), FileType::Directory)?;
        }
        for (path, _) in &self.layers.files {
            let path = path.get().strip_prefix("/").unwrap_or(path.get());
            let place = place(path, FileType::RegularFile)?;
            let file = host::open(stage.join("under").join(path));
            file.and_then(|file| host::bind(&file, &place)).on(Stage::Root, "mount", path)?;
        }
        let own = ["dev", "run/arc"].iter().try_for_each(|own| root::tmpfs(own, c"mode=755"));
        own.at(Stage::Root, "lay out the sandbox's root")
    }
}

/// Opens a place to mount on. Only a layer that no sandbox wrote can have something else there.
fn place(path: &Path, kind: FileType) -> Result<OwnedFd, Fault> {
    let place = host::open(path).ok().filter(|place| host::kind(place).ok() == Some(kind));
    place.ok_or_else(|| Fault {
        stage: Stage::Layer,
        cause: format!("the session's layer has replaced /{}, which is arc's", path.display()),
        errno: None,
    })
}

/// A name for a folder that needs no quoting, and no right to the folders above it.
fn name(folder: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", folder.as_raw_fd())
}

fn overlay(place: &str, flags: MountFlags, folders: String) -> io::Result<()> {
    /// The kernel would cut longer options short.
    const PAGE: usize = 4096;
    let options = CString::new(format!("userxattr,index=off,{folders}"))?;
    if options.count_bytes() >= PAGE {
        return Err(io::Error::other("it has too many layers"));
    }
    Ok(mount("overlay", place, "overlay", PLAIN | flags, options.as_c_str())?)
}
