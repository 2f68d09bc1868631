//! The archive that a machine's kernel starts from: the guest program, and modules to load.

use std::fs::{self, File};
use std::io::{self, Write};

use arc_guest::relay::MODULES;
use rustix::fs::{MemfdFlags, memfd_create};

use super::kernel::Kernel;
use crate::backend::namespace::launcher::PROGRAM;

const FOLDER: usize = 0o040_755;
const RUNNABLE: usize = 0o100_755;

/// A `cpio` archive in the `newc` format.
pub(super) struct Initramfs(Vec<u8>);

impl Initramfs {
    /// Leaves out the modules with `unused` in their names, since each takes time to load.
    pub(super) fn new(kernel: &Kernel, unused: &str) -> io::Result<Self> {
        let mut archive = Self(Vec::new());
        archive.add("init", RUNNABLE, PROGRAM);
        archive.add(MODULES, FOLDER, &[]);
        for path in kernel.modules()? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if !name.contains(unused) {
                archive.add(&format!("{MODULES}/{name}"), RUNNABLE, &fs::read(&path)?);
            }
        }
        archive.add("TRAILER!!!", 0, &[]);
        Ok(archive)
    }

    pub(super) fn hash(&self) -> blake3::Hash {
        blake3::hash(&self.0)
    }

    /// A jailed program can open it again through `/proc/self/fd`.
    pub(super) fn in_memory(&self) -> io::Result<File> {
        let mut file = File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
        file.write_all(&self.0).map(|()| file)
    }

    fn add(&mut self, name: &str, mode: usize, content: &[u8]) {
        let fields = [0, mode, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let header = fields.map(|field| format!("{field:08x}")).concat();
        for part in [format!("070701{header}{name}\0").as_bytes(), content] {
            self.0.extend_from_slice(part);
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
    }
}
