//! A library that takes `AT_NO_AUTOMOUNT` out of every `stat`. `ls` and `stat` pass that flag, and
//! the gVisor of Debian 12 refuses it. The build script compiles this, and init preloads it.
#![no_std]

use core::ffi::{c_char, c_int, c_long, c_uint, c_void};

const AT_NO_AUTOMOUNT: c_int = 0x800;
const SYS_STATX: c_long = if cfg!(target_arch = "x86_64") { 332 } else { 291 };
const SYS_FSTATAT: c_long = if cfg!(target_arch = "x86_64") { 262 } else { 79 };

unsafe extern "C" {
    /// Found in the program's own C library, whose `errno` it sets.
    fn syscall(number: c_long, ...) -> c_long;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn statx(
    folder: c_int,
    path: *const c_char,
    flags: c_int,
    mask: c_uint,
    found: *mut c_void,
) -> c_int {
    // SAFETY: the pointers are the caller's, and only the kernel follows them.
    unsafe { syscall(SYS_STATX, folder, path, flags & !AT_NO_AUTOMOUNT, mask, found) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fstatat(
    folder: c_int,
    path: *const c_char,
    found: *mut c_void,
    flags: c_int,
) -> c_int {
    // SAFETY: as above.
    unsafe { syscall(SYS_FSTATAT, folder, path, found, flags & !AT_NO_AUTOMOUNT) as c_int }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
