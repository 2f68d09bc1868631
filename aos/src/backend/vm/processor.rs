//! What the host's processor offers a virtual machine.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use super::refusal;
use crate::backend::Refusal;

/// Long enough to count the clock's ticks to about one part in ten thousand.
const CALIBRATION: Duration = Duration::from_millis(4);

pub(super) fn check_architecture() -> Result<(), Refusal> {
    cfg!(target_arch = "x86_64").then_some(()).ok_or_else(|| {
        let cause = format!("arc boots virtual machines on x86-64, not {}", std::env::consts::ARCH);
        refusal(cause, "use the namespace or the gvisor backend")
    })
}

/// Refuses unless KVM can be used. `otherwise` is what to do without it.
pub(super) fn check_kvm(otherwise: &str) -> Result<(), Refusal> {
    // Some virtual machines have the device, and nothing behind it.
    if !field("flags").split(' ').any(|flag| flag == "vmx" || flag == "svm") {
        let fix =
            format!("turn virtualization on in the firmware or the outer host, or {otherwise}");
        return Err(refusal("KVM needs a processor with vmx or svm, and this has neither", fix));
    }
    File::options().read(true).write(true).open("/dev/kvm").map(drop).map_err(|error| {
        let fix = format!("load the kvm module and join the group kvm, or {otherwise}");
        refusal(format!("KVM cannot be used: cannot open /dev/kvm: {error}"), fix)
    })
}

pub(super) fn model() -> String {
    field("model name")
}

/// The rate of the time stamp counter, in kHz. An emulated kernel reads the host's counter, and on
/// a busy host would hang trying to measure it.
pub(super) fn counter_rate() -> u128 {
    // A reading that was interrupted has a wide span.
    let read = || {
        let readings = (0..8).map(|_| (Instant::now(), ticks(), Instant::now()));
        readings.min_by_key(|(before, _, after)| *after - *before).expect("there are eight")
    };
    let (start, first, _) = read();
    std::thread::sleep(CALIBRATION);
    let (end, last, _) = read();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos().max(1)
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// [`check_architecture`] has refused before anything asks.
#[cfg(not(target_arch = "x86_64"))]
fn ticks() -> u64 {
    0
}

fn field(name: &str) -> String {
    let lines = File::open("/proc/cpuinfo").into_iter().flat_map(|f| BufReader::new(f).lines());
    let value = |line: String| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned());
    lines.map_while(Result::ok).find_map(value).unwrap_or_default()
}
