//! Puts the `arc` command in a root, at next to no cost to a sandbox that never uses it.
//!
//! The command is the guest program, which lives in memory that cannot be mounted, and a copy would
//! slow every start. So `arc` is a script that first asks init for that copy, over two pipes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{self, FileType, Mode, OFlags};

use crate::call;

/// The folder that holds the pipes, the copy, and the script in its `bin`.
pub(crate) const FOLDER: &str = "/run/arc";

const RUNNABLE: Mode = Mode::from_raw_mode(0o755);

pub(crate) struct Loader {
    folder: OwnedFd,
    asked: File,
    told: File,
    loaded: bool,
}

impl Loader {
    /// `folder` is an empty [`FOLDER`], through a mount that can be written to.
    pub(crate) fn install(folder: OwnedFd) -> io::Result<Self> {
        let pipe = |name| {
            fs::mknodat(&folder, name, FileType::Fifo, Mode::from_raw_mode(0o600), 0)?;
            // With both ends held here, no other opener waits.
            let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
            fs::openat(&folder, name, flags, Mode::empty()).map(File::from)
        };
        let (asked, told) = (pipe("ask")?, pipe("told")?);
        let verb = call::SUBCOMMAND;
        let script = format!(
            "#!/bin/sh\necho >{FOLDER}/ask && read -r _ <{FOLDER}/told && \
             exec {FOLDER}/guest {verb} \"$@\"\n"
        );
        fs::mkdirat(&folder, "bin", RUNNABLE)?;
        create(&folder, "bin/arc")?.write_all(script.as_bytes())?;
        create(&folder, "guest")?;
        Ok(Self { folder, asked, told, loaded: false })
    }

    pub(super) fn interest(&self) -> PollFd<'_> {
        PollFd::new(&self.asked, PollFlags::IN)
    }

    /// Lets each script that waits go on.
    pub(super) fn serve(&mut self, buffer: &mut [u8]) {
        let Ok(waiting) = self.asked.read(buffer) else { return };
        self.loaded = self.loaded || self.load().is_ok();
        buffer[..waiting].fill(b'\n');
        // A full pipe already holds a line for every reader.
        let _ = self.told.write(&buffer[..waiting]);
    }

    /// Half a program must not be left to run.
    fn load(&self) -> io::Result<()> {
        let mut copy = create(&self.folder, "guest")?;
        let copied = File::open("/proc/self/exe").and_then(|mut own| io::copy(&mut own, &mut copy));
        fs::fchmod(&copy, if copied.is_ok() { RUNNABLE } else { Mode::WUSR })?;
        copied.map(drop)
    }
}

fn create(folder: &OwnedFd, name: &str) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
    Ok(fs::openat(folder, name, flags, RUNNABLE)?.into())
}
