//! Makes glibc return the memory that the daemon has freed. musl does this automatically.

/// Call this before the process starts threads.
pub fn limit_retained_memory() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        // After freeing one large block, glibc would keep up to 64 MiB, which `malloc_trim` cannot release.
        (libc::M_MMAP_THRESHOLD, 512 * 1024),
        (libc::M_TRIM_THRESHOLD, 512 * 1024),
        // Each short-lived thread would leave a heap of its own behind.
        (libc::M_ARENA_MAX, 1),
    ] {
        // SAFETY: it takes no pointer, and locks the allocator's state.
        unsafe { libc::mallopt(parameter, value) };
    }
}

pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks the allocator's state.
    unsafe {
        libc::malloc_trim(0);
    }
}
