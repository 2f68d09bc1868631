//! The system call filter.
//!
//! It is assembled here because seccompiler gives a filter one action and no ranges, and each
//! further filter would cost start-up time.

use std::ffi::c_long;

use libc::{EAFNOSUPPORT, ENOSYS, EPERM};
use seccompiler::sock_filter;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// Calls from this number on are newer than this list, and so absent. The x32 ABI is among them.
const FIRST_UNKNOWN: u32 = 470;
const SYS_STATMOUNT: c_long = 457;
const SYS_LISTMOUNT: c_long = 458;
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// These look absent, so that programs fall back. `clone3` keeps its flags where no filter can see.
const ABSENT: &[c_long] = &[
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    SYS_STATMOUNT,
    SYS_LISTMOUNT,
];

const DENIED: &[c_long] = &[
    // Mounts and namespaces.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
    // Keyrings, which no namespace separates from the user's.
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    // Large parts of the kernel that ordinary programs do without.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_fanotify_init,
    // The machine itself.
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_syslog,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_settimeofday,
    libc::SYS_clock_settime,
    libc::SYS_vhangup,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_iopl,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_ioperm,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_modify_ldt,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_uselib,
];

/// A sandbox has one user, and packages expect many. To root, these succeed and do nothing.
const OWNERS: &[c_long] = &[
    libc::SYS_fchown,
    libc::SYS_fchownat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];
const USERS: &[c_long] = &[
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setgroups,
];

const NEW_NAMESPACES: u32 = (libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET)
    .cast_unsigned();
/// To `clone`, this bit is part of the exit signal.
const NEW_TIME: u32 = 0x80;
/// `TIOCSTI` and `TIOCLINUX` type into a terminal, and `TIOCSETD` loads a line discipline.
const DENIED_IOCTLS: [u32; 3] = [0x5412, 0x541c, 0x5423];
const FAMILIES: [i32; 3] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6];
/// Others, such as SCTP, would have the kernel load a module.
const IP_PROTOCOLS: [i32; 5] =
    [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP, libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6];

// Classic BPF, from `linux/bpf_common.h`.
const LOAD: u16 = 0x20;
const EQUAL: u16 = 0x15;
const AT_LEAST: u16 = 0x35;
const ANY_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;

type Code = Vec<sock_filter>;

pub(super) fn program(is_root: bool) -> Code {
    let mut code = native_call();
    code.extend(when(AT_LEAST, FIRST_UNKNOWN, vec![give(fail(ENOSYS))]));
    code.extend(call(libc::SYS_ioctl, ioctl()));
    code.extend(call(libc::SYS_clone, without_flags(NEW_NAMESPACES)));
    code.extend(call(libc::SYS_unshare, without_flags(NEW_NAMESPACES | NEW_TIME)));
    code.extend(call(libc::SYS_socket, socket()));
    code.extend(call(libc::SYS_socketpair, socket()));
    code.extend(any_of(ABSENT.iter().copied().map(number), vec![give(fail(ENOSYS))]));
    code.extend(any_of(DENIED.iter().copied().map(number), vec![give(fail(EPERM))]));
    if is_root {
        code.extend([ignore(OWNERS), ignore(USERS)].concat());
    }
    code.push(give(ALLOW));
    code
}

pub(super) fn ownerless() -> Code {
    [native_call(), ignore(OWNERS), vec![give(ALLOW)]].concat()
}

/// Kills a caller of another architecture, and loads the call's number.
fn native_call() -> Code {
    let kill = give(libc::SECCOMP_RET_KILL_PROCESS);
    vec![load(4), jump(EQUAL, ARCHITECTURE, 1, 0), kill, load(0)]
}

fn ignore(calls: &[c_long]) -> Code {
    any_of(calls.iter().copied().map(number), vec![give(fail(0))])
}

fn ioctl() -> Code {
    let denied = any_of(DENIED_IOCTLS.into_iter(), vec![give(fail(EPERM))]);
    [vec![argument(1)], denied, vec![give(ALLOW)]].concat()
}

fn without_flags(flags: u32) -> Code {
    [vec![argument(0)], when(ANY_BIT, flags, vec![give(fail(EPERM))]), vec![give(ALLOW)]].concat()
}

fn socket() -> Code {
    let protocols = |allowed: &[i32]| {
        let allowed = any_of(allowed.iter().map(|p| p.cast_unsigned()), vec![give(ALLOW)]);
        [vec![argument(2)], allowed, vec![give(fail(libc::EPROTONOSUPPORT))]].concat()
    };
    // libc lists interfaces over netlink, and `ss` lists sockets.
    let netlink = protocols(&[libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG]);
    [
        vec![argument(0)],
        any_of(FAMILIES.into_iter().map(i32::cast_unsigned), protocols(&IP_PROTOCOLS)),
        when(EQUAL, libc::AF_NETLINK.cast_unsigned(), netlink),
        vec![give(fail(EAFNOSUPPORT))],
    ]
    .concat()
}

fn call(syscall: c_long, body: Code) -> Code {
    when(EQUAL, number(syscall), body)
}

/// Runs `body`, which must return, if the loaded word passes a test.
fn when(test: u16, value: u32, body: Code) -> Code {
    [vec![jump(test, value, 0, body.len())], body].concat()
}

/// Runs `body`, which must return, if the loaded word is one of `values`.
fn any_of(values: impl ExactSizeIterator<Item = u32>, body: Code) -> Code {
    let last = values.len() - 1;
    let skip = |index| if index == last { body.len() } else { 0 };
    let tests = values.enumerate().map(|(i, value)| jump(EQUAL, value, last - i, skip(i)));
    [tests.collect(), body].concat()
}

/// The low half of an argument. The kernel ignores or rejects the high half of each one tested.
fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: LOAD, jt: 0, jf: 0, k: offset }
}

fn jump(code: u16, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    let near = |distance| u8::try_from(distance).expect("the lists above are short");
    sock_filter { code, jt: near(if_true), jf: near(if_false), k }
}

fn give(action: u32) -> sock_filter {
    sock_filter { code: RETURN, jt: 0, jf: 0, k: action }
}

fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno.cast_unsigned()
}

fn number(syscall: c_long) -> u32 {
    u32::try_from(syscall).expect("system call numbers are small")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the filter as the kernel would.
    fn verdict(architecture: u32, syscall: c_long, [a, b, c]: [i32; 3]) -> u32 {
        let [a, b, c] = [a, b, c].map(i32::cast_unsigned);
        let data = [number(syscall), architecture, 0, 0, a, 0, b, 0, c, 0];
        let (code, mut next, mut word) = (program(false), 0, 0);
        loop {
            let step = &code[next];
            let passed = match step.code {
                RETURN => return step.k,
                LOAD => {
                    word = data[step.k as usize / 4];
                    true
                }
                EQUAL => word == step.k,
                AT_LEAST => word >= step.k,
                ANY_BIT => word & step.k != 0,
                other => panic!("unknown instruction {other}"),
            };
            next += 1 + usize::from(if passed { step.jt } else { step.jf });
        }
    }

    #[test]
    fn each_number_gets_its_lists_answer() {
        for syscall in (0..600).chain([0x4000_0000 | libc::SYS_read]) {
            let expected = match syscall {
                _ if DENIED.contains(&syscall) => fail(EPERM),
                _ if ABSENT.contains(&syscall) || number(syscall) >= FIRST_UNKNOWN => fail(ENOSYS),
                _ => ALLOW,
            };
            assert_eq!(
                verdict(ARCHITECTURE, syscall, [libc::AF_UNIX, 0, 0]),
                expected,
                "{syscall}"
            );
        }
    }

    #[test]
    fn another_abi_is_killed() {
        assert_eq!(verdict(0x4000_0003, 1, [0; 3]), libc::SECCOMP_RET_KILL_PROCESS);
    }

    #[test]
    fn arguments_decide_the_rest() {
        for (syscall, arguments, expected) in [
            (libc::SYS_clone, [libc::CLONE_VM | libc::SIGCHLD, 0, 0], ALLOW),
            (libc::SYS_clone, [libc::CLONE_NEWUSER | libc::SIGCHLD, 0, 0], fail(EPERM)),
            (libc::SYS_unshare, [libc::CLONE_FILES, 0, 0], ALLOW),
            (libc::SYS_unshare, [0x80, 0, 0], fail(EPERM)),
            (libc::SYS_ioctl, [0, 0x5412, 0], fail(EPERM)),
            (libc::SYS_ioctl, [0, 0x5413, 0], ALLOW),
            (libc::SYS_socket, [libc::AF_INET6, 1, libc::IPPROTO_TCP], ALLOW),
            (libc::SYS_socket, [libc::AF_INET, 1, libc::IPPROTO_SCTP], fail(libc::EPROTONOSUPPORT)),
            (libc::SYS_socket, [libc::AF_NETLINK, 3, libc::NETLINK_ROUTE], ALLOW),
            (libc::SYS_socket, [libc::AF_NETLINK, 3, 12], fail(libc::EPROTONOSUPPORT)),
            (libc::SYS_socket, [libc::AF_VSOCK, 1, 0], fail(EAFNOSUPPORT)),
            (libc::SYS_socketpair, [libc::AF_TIPC, 1, 0], fail(EAFNOSUPPORT)),
        ] {
            assert_eq!(verdict(ARCHITECTURE, syscall, arguments), expected, "{arguments:?}");
        }
    }
}
