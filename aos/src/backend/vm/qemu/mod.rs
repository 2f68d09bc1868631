//! The `qemu` backend: the `microvm` machine, with one virtio serial port and no other device.

mod monitor;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use arc_guest::relay::{SERIAL, SUBCOMMAND};

pub(super) use self::monitor::Monitor;
use super::initramfs::Initramfs;
use super::kernel::Kernel;
use super::machine::{Launched, Machine, sockets, unlimited};
use super::saved::{Makeup, Saved};
use super::shape::{KERNEL_OPTIONS, Shape};
use super::{cannot, processor, refusal};
use crate::backend::namespace::jail::{self, Bare};
use crate::backend::{Accel, Backend, Booted, Outfit, Plan, Probe, Refusal};

const PROGRAM: &str = "qemu-system-x86_64";
/// The descriptors are those that [`Parts::launch`] passes. The firmware is named because the usual
/// one, SeaBIOS, keeps its ACPI tables at the top of memory, where the initramfs is then loaded.
const OPTIONS: &str = "-machine microvm,rtc=on -nodefaults -no-user-config -display none -nic none \
    -no-reboot -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny \
    -bios qboot.rom -initrd /proc/self/fd/0 \
    -chardev socket,id=stream,fd=3 -device virtio-serial-device,max_ports=2 \
    -device virtserialport,chardev=stream,nr=1 \
    -chardev socket,id=console,fd=4 -serial chardev:console \
    -chardev socket,id=monitor,fd=5 -mon chardev=monitor,mode=control";
const INCOMING: &str = "-incoming fd:6";
const KVM: &str = "-accel kvm -cpu host";
/// The x86-64-v2 level, which current distributions need. Later ones are slow to emulate.
const TCG: &str = "-accel tcg,tb-size=256 -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt";
/// The most that a plain user's pipe may hold, by default.
const PIPE_SIZE: usize = 1 << 20;

pub(in crate::backend) struct Qemu;

/// What a machine is made from.
struct Parts {
    program: PathBuf,
    kernel: Kernel,
    initramfs: Initramfs,
    makeup: Makeup,
}

impl Backend for Qemu {
    fn boot(&self, plan: &Plan) -> Result<Booted, Refusal> {
        let shape = Shape::of(plan)?;
        let launched = Parts::find(plan, &shape)?.launch(plan, &shape, None)?;
        Machine::boot(plan, shape, launched)
    }

    fn keeps_memory(&self) -> bool {
        true
    }

    fn wake(&self, plan: &Plan, memory: &Path) -> Result<Booted, Refusal> {
        let shape = Shape::of(plan)?;
        let parts = Parts::find(plan, &shape)?;
        let saved = Saved::open(memory, &parts.makeup)?;
        let launched = parts.launch(plan, &shape, Some(saved.memory()?))?;
        Machine::wake(plan, &saved, launched)
    }

    fn probe(&self, outfit: &Outfit, arc_home: &Path) -> Vec<Probe> {
        let shown = |path: PathBuf| path.display().to_string();
        let found = [
            ("QEMU", program(outfit).map(shown)),
            ("kernel", Kernel::find(outfit, arc_home).map(|kernel| shown(kernel.path))),
            ("accelerator", accelerator(outfit).map(Into::into)),
        ];
        found.map(|(feature, result)| Probe { feature, required: true, result }).into()
    }
}

impl Parts {
    fn find(plan: &Plan, shape: &Shape) -> Result<Self, Refusal> {
        let program = program(&plan.outfit)?;
        accelerator(&plan.outfit)?;
        let kernel = Kernel::find(&plan.outfit, &plan.arc_home)?;
        let initramfs =
            Initramfs::new(&kernel, "vsock").map_err(cannot("read the kernel's modules"))?;
        let makeup = Makeup::of(plan, shape, &program, &kernel, &initramfs);
        Ok(Self { program, kernel, initramfs, makeup: makeup.map_err(cannot("read QEMU"))? })
    }

    fn launch(self, plan: &Plan, shape: &Shape, memory: Option<File>) -> Result<Launched, Refusal> {
        let Self { program, kernel, initramfs, makeup } = self;
        let kvm = plan.outfit.accel == Accel::Kvm;
        let clock = match kvm || memory.is_some() {
            true => String::new(),
            false => {
                format!("tsc_early_khz={} tsc=reliable no_timer_check", processor::counter_rate())
            }
        };
        let (accel, incoming) =
            (if kvm { KVM } else { TCG }, memory.as_ref().map_or("", |_| INCOMING));
        let words =
            format!("{OPTIONS} {accel} -m {} -smp {} {incoming}", shape.mebibytes, shape.cores);
        let mut arguments: Vec<OsString> = words.split_whitespace().map(Into::into).collect();
        let append = format!("{KERNEL_OPTIONS} reboot=t {clock} -- {SUBCOMMAND} {SERIAL}");
        arguments.extend([
            "-kernel".into(),
            kernel.path.clone().into(),
            "-append".into(),
            append.into(),
        ]);

        let failed = cannot("start QEMU");
        let initramfs = initramfs.in_memory().map_err(&failed)?;
        let memory = memory.map(piped).transpose().map_err(&failed)?;
        let ([stream, console, monitor], far) = sockets().map_err(&failed)?;
        let mut descriptors = vec![initramfs.as_fd()];
        descriptors.extend(far.iter().map(AsFd::as_fd).chain(memory.as_ref().map(AsFd::as_fd)));
        let bare =
            Bare { program: &program, arguments, files: vec![kernel.path], folder: None, kvm };
        let jail = jail::bare(&unlimited(plan), &bare, &descriptors)?;
        let monitor = Monitor::new(monitor).map_err(&failed)?;
        Ok(Launched { jail, stream, console, saving: Some((monitor, makeup)) })
    }
}

/// From version 11, `fd:` may not be a file, and before 8.2 there is no `file:`. All take a pipe.
fn piped(memory: File) -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    // A small one is only slower.
    let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIPE_SIZE);
    // After an error QEMU has gone, or finds the state cut short and says so.
    std::thread::Builder::new().name("memory".into()).spawn(move || {
        let send = || rustix::fs::sendfile(&writer, &memory, None, PIPE_SIZE);
        while let Ok(1..) = rustix::io::retry_on_intr(send) {}
    })?;
    Ok(reader)
}

fn program(outfit: &Outfit) -> Result<PathBuf, Refusal> {
    processor::check_architecture()?;
    outfit.program(PROGRAM).ok_or_else(|| {
        refusal(
            format!("{PROGRAM} is not on PATH"),
            "install QEMU: on Debian and Ubuntu, qemu-system-x86",
        )
    })
}

fn accelerator(outfit: &Outfit) -> Result<&'static str, Refusal> {
    match outfit.accel {
        Accel::Tcg => {
            Ok("emulation, which is slow, and which QEMU does not count as a security boundary")
        }
        Accel::Kvm => processor::check_kvm("ask for emulation with `arc set NAME --accel tcg`")
            .map(|()| "KVM. arc has been booted under emulation only"),
    }
}
