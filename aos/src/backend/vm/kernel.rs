//! Finds the kernel that a virtual machine boots, and the modules beside it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use arc_guest::relay::MODULES;

use super::refusal;
use crate::backend::{Outfit, Refusal};

/// The folder of `$ARC_HOME` that holds the kernel which was prepared.
pub const FOLDER: &str = "kernel";
/// That kernel's file.
pub const FILE: &str = "vmlinux";
/// The modules that a machine needs, unless its kernel has them built in.
pub const NEEDED: [&str; 4] =
    ["virtio_mmio", "virtio_console", "vmw_vsock_virtio_transport", "fuse"];

const SET_UP: &str = "prepare one with `arc backend setup qemu`, or name one with `--kernel`";
/// `e_machine` of x86-64.
const X86_64: [u8; 2] = [62, 0];

pub(super) struct Kernel {
    /// It is canonical.
    pub(super) path: PathBuf,
    /// Whether it is an ELF file, and not a `bzImage`.
    pub(super) is_unpacked: bool,
}

impl Kernel {
    pub(super) fn find(outfit: &Outfit, arc_home: &Path) -> Result<Self, Refusal> {
        let named = outfit.kernel.clone().unwrap_or_else(|| arc_home.join(FOLDER).join(FILE));
        let (shown, mut head) = (named.display(), Vec::new());
        let path = named.canonicalize().and_then(|path| {
            path.is_file().then_some(()).ok_or(io::ErrorKind::NotFound)?;
            File::open(&path)?.take(1024).read_to_end(&mut head).map(|_| path)
        });
        let path = path.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => refusal(format!("there is no kernel at {shown}"), SET_UP),
            _ => refusal(format!("cannot read the kernel {shown}: {error}"), SET_UP),
        })?;
        let is_unpacked = form(&head).map_err(|what| refusal(format!("{shown} {what}"), SET_UP))?;
        Ok(Self { path, is_unpacked })
    }

    /// The files in [`MODULES`] beside it, in the order in which to load them.
    pub(super) fn modules(&self) -> io::Result<Vec<PathBuf>> {
        let listed = match fs::read_dir(self.path.with_file_name(MODULES)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listed => listed?,
        };
        let mut paths = listed.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths
            .retain(|path| path.extension().is_some_and(|ending| ending == "ko") && path.is_file());
        paths.sort();
        Ok(paths)
    }
}

/// Whether a kernel that starts so is unpacked, or else what is wrong with it.
fn form(head: &[u8]) -> Result<bool, &'static str> {
    const FOREIGN: &str = "is for another architecture than x86-64";
    let has = |at: usize, bytes: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(bytes));
    if has(0, b"\x7fELF") {
        has(18, &X86_64).then_some(true).ok_or(FOREIGN)
    } else if has(0x202, b"HdrS") {
        // The first bit of `xloadflags` marks a 64-bit kernel.
        head.get(0x236).is_some_and(|flags| flags & 1 == 1).then_some(false).ok_or(FOREIGN)
    } else if has(56, b"ARM\x64") || has(56, b"RSC\x05") || has(4, b"zimg") {
        Err(FOREIGN)
    } else {
        Err("is not a Linux kernel")
    }
}
