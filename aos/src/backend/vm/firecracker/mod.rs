//! The `firecracker` backend, which is experimental: it has never been booted.

mod api;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arc_guest::relay::VSOCK_PORT;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::console::Console;
use super::initramfs::Initramfs;
use super::kernel::Kernel;
use super::machine::{Launched, Machine, unlimited};
use super::shape::Shape;
use super::{cannot, processor, refusal, unexpected};
use crate::backend::namespace::jail::{self, Bare};
use crate::backend::{AGENT_HOME, Accel, Backend, Booted, Outfit, Plan, Probe, Refusal, Sandbox};

const PROGRAM: &str = "firecracker";
/// Firecracker's console is its standard output, and a jail passes only standard input.
const WRAPPER: &str = r#"exec "$0" "$@" >&0 </dev/null"#;
const API_SOCKET: &str = "api";
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
const STANDING: &str = "experimental. Its requests match Firecracker's OpenAPI file, but neither \
    it nor the guest's use of vsock has ever been booted";

pub(in crate::backend) struct Firecracker;

impl Backend for Firecracker {
    fn boot(&self, plan: &Plan) -> Result<Booted, Refusal> {
        let (program, shape) = (program(&plan.outfit)?, Shape::of(plan)?);
        accelerator(&plan.outfit)?;
        let kernel = kernel(&plan.outfit, &plan.arc_home)?;
        let launched = launch(plan, &shape, &program, &kernel)?;
        Machine::boot(plan, shape, launched)
    }

    fn probe(&self, outfit: &Outfit, arc_home: &Path) -> Vec<Probe> {
        let shown = |path: PathBuf| path.display().to_string();
        let found = [
            ("standing", Ok(STANDING.into())),
            ("Firecracker", program(outfit).map(shown)),
            ("kernel", kernel(outfit, arc_home).map(|kernel| shown(kernel.path))),
            ("accelerator", accelerator(outfit).map(|()| "KVM".into())),
        ];
        found.map(|(feature, result)| Probe { feature, required: true, result }).into()
    }
}

fn launch(
    plan: &Plan,
    shape: &Shape,
    program: &Path,
    kernel: &Kernel,
) -> Result<Launched, Refusal> {
    let (folder, failed) = (plan.session.join(PROGRAM), cannot("start Firecracker"));
    // It holds the sockets of the last boot.
    let _ = fs::remove_dir_all(&folder);
    let opened = fs::create_dir(&folder).and_then(|()| File::open(&folder)).map_err(&failed)?;
    // The whole path may be too long for a socket's address.
    let near = |name: &str| format!("/proc/self/fd/{}/{name}", opened.as_raw_fd());
    let listener = UnixListener::bind(near(&format!("{}_{VSOCK_PORT}", api::VSOCK_SOCKET)));
    let listener =
        listener.and_then(|made| made.set_nonblocking(true).map(|()| made)).map_err(&failed)?;
    let initramfs = Initramfs::new(kernel, "virtio_console").and_then(|made| made.in_memory());
    let (initramfs, (console, far)) =
        (initramfs.map_err(&failed)?, UnixStream::pair().map_err(&failed)?);

    let (real, socket) =
        (program.canonicalize().map_err(&failed)?, format!("{AGENT_HOME}/{API_SOCKET}"));
    let arguments: Vec<OsString> =
        vec!["-c".into(), WRAPPER.into(), real.clone().into(), "--api-sock".into(), socket.into()];
    let files = vec![real, kernel.path.clone()];
    let bare = Bare {
        program: Path::new("/bin/sh"),
        arguments,
        files,
        folder: Some(&folder),
        kvm: plan.outfit.accel == Accel::Kvm,
    };
    let mut jail = jail::bare(&unlimited(plan), &bare, &[far.as_fd(), initramfs.as_fd()])?;
    drop(far);

    let started = retry(&console, shape.patience, || UnixStream::connect(near(API_SOCKET)))
        .and_then(|socket| api::start(&socket, &kernel.path, shape))
        .and_then(|()| retry(&console, shape.patience, || Ok(listener.accept()?.0)));
    match started {
        Ok(stream) => Ok(Launched { jail, stream, console, saving: None }),
        Err(error) => {
            let ending = jail.failure().map(|ending| ending.cause);
            drop(jail);
            let said = Console::watch(console, || ()).ok().and_then(|console| console.last_words());
            let told: Vec<_> =
                [Some(error.to_string()), ending, said].into_iter().flatten().collect();
            Err(unexpected(format!("Firecracker did not boot: {}", told.join("; "))))
        }
    }
}

/// Tries until it works, the time is up, or Firecracker has closed its `console`.
fn retry<T>(
    console: &UnixStream,
    patience: Duration,
    attempt: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline {
        if let Ok(result) = attempt() {
            return Ok(result);
        }
        let mut polled = [PollFd::new(console, PollFlags::RDHUP)];
        if rustix::io::retry_on_intr(|| poll(&mut polled, Some(&POLL)))? > 0 {
            return Err(io::Error::other("it ended"));
        }
    }
    Err(io::Error::other(format!("nothing came within {} seconds", patience.as_secs())))
}

fn program(outfit: &Outfit) -> Result<PathBuf, Refusal> {
    processor::check_architecture()?;
    outfit.program(PROGRAM).ok_or_else(|| {
        refusal(
            "firecracker is not on PATH",
            "install a release of Firecracker, or use the qemu backend",
        )
    })
}

fn kernel(outfit: &Outfit, arc_home: &Path) -> Result<Kernel, Refusal> {
    let kernel = Kernel::find(outfit, arc_home)?;
    if !kernel.is_unpacked {
        let cause =
            format!("{} is compressed, and Firecracker takes a vmlinux", kernel.path.display());
        return Err(refusal(cause, "prepare one with `arc backend setup firecracker`"));
    }
    Ok(kernel)
}

fn accelerator(outfit: &Outfit) -> Result<(), Refusal> {
    const EMULATE: &str = "emulate with `arc set NAME --backend qemu --accel tcg`";
    match outfit.accel {
        Accel::Kvm => processor::check_kvm(EMULATE),
        Accel::Tcg => {
            Err(refusal("Firecracker cannot emulate", format!("set `--accel kvm`, or {EMULATE}")))
        }
    }
}
