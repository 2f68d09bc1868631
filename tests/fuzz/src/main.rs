//! libFuzzer, on the target that `ARC_FUZZ_TARGET` names. `run.sh` builds and starts it.

#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::LazyLock;
use std::{env, fs};

use arc_fuzz::{TARGETS, Target};

/// The largest allocation. fuser's buffers come closest, with 16 MiB.
const MAX_ALLOCATION: usize = 32 << 20;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("ARC_FUZZ_TARGET").expect("ARC_FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("ARC_FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});

fn sow() {
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed).expect("there is a folder `corpus`");
    }
}

/// Stands in for libFuzzer's `-malloc_limit_mb`, which does nothing without a sanitizer.
struct Bounded;

#[global_allocator]
static ALLOCATOR: Bounded = Bounded;

#[expect(unsafe_code, reason = "an allocator has no safe interface")]
// SAFETY: each call goes to the system's allocator unchanged, or fails as any allocation may.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is valid.
        within(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is valid.
        within(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from the system's allocator, with this layout.
        within(size, || unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from the system's allocator, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

fn within(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    if size <= MAX_ALLOCATION { allocate() } else { std::ptr::null_mut() }
}
