//! Keeps fuser's request buffers, 16 MiB for each thread, from taking time and memory.

/// A zeroed buffer costs nothing for as long as it is a fresh mapping. But once one has been freed,
/// glibc takes the next from its heap and clears it by hand: 64 MiB, and tens of milliseconds, for
/// each connection after the first. Setting the threshold stops it from moving, for the process.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "rustix does not wrap the C allocator")]
pub(super) fn keep_mapped() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: `mallopt` takes two integers, and changes its settings under the allocator's lock.
    ONCE.call_once(|| unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        // This one stops moving too, and at its default each large read would shrink the heap.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    });
}

#[cfg(not(target_env = "gnu"))]
pub(super) fn keep_mapped() {}
