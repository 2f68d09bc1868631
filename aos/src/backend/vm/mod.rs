//! The backends that boot a virtual machine.
//!
//! A machine has no disk and no network card, only one byte stream. Its root is the one that the
//! `namespace` backend would make, served over that stream by the guest program, from a jail.

mod console;
mod firecracker;
mod initramfs;
pub mod kernel;
mod machine;
mod processor;
mod qemu;
mod relay;
mod saved;
mod shape;

use std::io;

pub(super) use self::firecracker::Firecracker;
pub(super) use self::qemu::Qemu;
use super::Refusal;

/// The most characters that are quoted from a machine.
const MAX_QUOTE: usize = 400;

fn refusal(cause: impl Into<String>, fix: impl Into<String>) -> Refusal {
    Refusal { cause: cause.into(), fix: fix.into() }
}

fn unexpected(cause: impl Into<String>) -> Refusal {
    refusal(cause, "run `arc doctor`, and try again")
}

/// Says what was being done when the system failed.
fn cannot(action: &str) -> impl Fn(io::Error) -> Refusal {
    move |error| unexpected(format!("cannot {action}: {error}"))
}

/// Makes a machine's words fit to show.
fn quote(text: &str) -> String {
    text.chars().take(MAX_QUOTE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
