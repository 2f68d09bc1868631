//! Turns what the kernel refused into what a person can do about it.

use std::fs;
use std::io;

use arc_guest::setup::{Fault, Stage};
use rustix::io::Errno;

use super::cgroup;
use crate::backend::Refusal;

const DOCTOR: &str = "run `arc doctor`";
pub(super) const OVERLAY: &str = "images need overlayfs, and ARC_HOME on a local filesystem with \
    extended attributes, such as ext4, XFS or Btrfs. In a container, put it on a volume";
const APPARMOR: &str = "AppArmor restricts user namespaces here. Allow them for arc: \
    `arc doctor --apparmor | sudo tee /etc/apparmor.d/arc && \
    sudo apparmor_parser --replace /etc/apparmor.d/arc`";
const CONTAINER: &str = "in a container, start it with `--device /dev/fuse --security-opt \
    seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`";

pub(super) fn for_fault(fault: Fault) -> Refusal {
    let sysctl = |name: &str| {
        let value = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
        value.ok()?.trim().parse().ok()
    };
    let fix = fix(fault.stage, fault.errno.map(Errno::from_raw_os_error), sysctl);
    Refusal { cause: fault.cause, fix: fix.into() }
}

pub(super) fn cannot_launch(error: &io::Error) -> Refusal {
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "let programs run from memory: `sudo sysctl vm.memfd_noexec=1`"
        }
        io::ErrorKind::NotFound => "mount /proc",
        _ => "check the limits on processes and open files: `ulimit -a`",
    };
    Refusal { cause: format!("cannot start the guest program: {error}"), fix: fix.into() }
}

pub(super) fn lost(error: &io::Error) -> Refusal {
    unexpected(&format!("the guest program ended before the sandbox was ready ({error})"))
}

pub(super) fn no_sandbox() -> Refusal {
    unexpected("the guest handed no sandbox over")
}

pub(super) fn out_of_memory() -> Refusal {
    Refusal { cause: "the sandbox ran out of memory".into(), fix: "raise `--memory`".into() }
}

pub(super) fn unexpected(cause: &str) -> Refusal {
    Refusal { cause: cause.into(), fix: DOCTOR.into() }
}

fn fix(stage: Stage, errno: Option<Errno>, sysctl: impl Fn(&str) -> Option<u64>) -> &'static str {
    match (stage, errno) {
        (Stage::Namespaces, Some(Errno::NOSPC)) => {
            "raise the `user.max_*_namespaces` limit that is used up, as in \
             `sudo sysctl user.max_user_namespaces=15000`"
        }
        (Stage::Namespaces, Some(Errno::PERM | Errno::ACCESS)) => {
            if sysctl("kernel.unprivileged_userns_clone") == Some(0) {
                "allow user namespaces: `sudo sysctl kernel.unprivileged_userns_clone=1`"
            } else if sysctl("kernel.apparmor_restrict_unprivileged_userns") == Some(1) {
                APPARMOR
            } else {
                CONTAINER
            }
        }
        (Stage::Namespaces, Some(Errno::INVAL)) => "use a kernel built with CONFIG_USER_NS",
        (Stage::Fuse, Some(Errno::NOENT | Errno::NODEV | Errno::NXIO)) => {
            "load FUSE: `sudo modprobe fuse`. In a container, pass `--device /dev/fuse`"
        }
        (Stage::Fuse, Some(Errno::ACCESS)) => {
            "give /dev/fuse its usual mode: `sudo chmod 666 /dev/fuse`"
        }
        (Stage::Fuse | Stage::Proc, Some(Errno::PERM)) => CONTAINER,
        (Stage::Landlock, Some(Errno::OPNOTSUPP)) => {
            "add `landlock` to the `lsm=` list on the kernel's command line, and reboot"
        }
        (Stage::Landlock, _) => "use Linux 5.19 or later, built with CONFIG_SECURITY_LANDLOCK",
        (Stage::Seccomp, _) => "use a kernel built with CONFIG_SECCOMP_FILTER",
        (Stage::Overlay, _) => OVERLAY,
        (Stage::Layer, _) => "restore the disk from a snapshot, or reset it",
        (Stage::Cgroup, _) => cgroup::DELEGATE,
        (Stage::Item, _) => "check that the path exists and that you own it, or leave its tool out",
        (_, Some(Errno::NOSYS)) => "use Linux 5.19 or later",
        _ => DOCTOR,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_namespace_is_put_down_to_the_setting_in_force() {
        for (setting, value, expected) in [
            ("kernel.unprivileged_userns_clone", 0, "unprivileged_userns_clone=1"),
            ("kernel.apparmor_restrict_unprivileged_userns", 1, "--apparmor"),
            ("kernel.apparmor_restrict_unprivileged_userns", 0, "container"),
        ] {
            let sysctl = |name: &str| (name == setting).then_some(value);
            assert!(fix(Stage::Namespaces, Some(Errno::PERM), sysctl).contains(expected));
        }
    }

    #[test]
    fn each_missing_feature_has_its_own_fix() {
        for (stage, errno, expected) in [
            (Stage::Namespaces, Errno::NOSPC, "max_user_namespaces"),
            (Stage::Fuse, Errno::NOENT, "modprobe"),
            (Stage::Fuse, Errno::ACCESS, "chmod"),
            (Stage::Landlock, Errno::OPNOTSUPP, "lsm="),
            (Stage::Landlock, Errno::NOSYS, "5.19"),
        ] {
            assert!(fix(stage, Some(errno), |_| None).contains(expected));
        }
    }
}
