//! Limits that follow the enclave's heap.
//!
//! A service's limits are chosen for the `heap` in its `[package.metadata.cloister]`. Where the CPU
//! cannot grow a heap, the enclave may have as little as its `min_heap`. Pass each limit that takes much
//! memory through [`scaled`], and choose `min_heap` so that an eighth of those fits beside the rest.
//!
//! ```
//! const NOTES: usize = 1_000_000;
//! # let notes = Vec::<String>::new();
//! let is_full = notes.len() >= cloister_runtime::heap::scaled(NOTES);
//! ```
//!
//! The host decides whether a heap grows. So scale only a limit that refuses a request, and never one
//! that [`apply`](crate::Service::apply) uses, or that discards anything.

use core::sync::atomic::{AtomicUsize, Ordering};

const WHOLE: usize = 1024;
const LEAST: usize = WHOLE / 8;

/// The part of each limit that applies, out of [`WHOLE`].
static PART: AtomicUsize = AtomicUsize::new(WHOLE);

/// All of `limit` in the service's full heap, an eighth in its least, and in proportion between them.
pub fn scaled(limit: usize) -> usize {
    (limit as u128 * PART.load(Ordering::Relaxed) as u128 / WHOLE as u128) as usize
}

/// Gives all services that run natively in this process the limits of their least heaps, as a rehearsal.
pub fn pretend_least() {
    PART.store(LEAST, Ordering::Relaxed);
}

/// Sets the limits for a heap of `size` bytes.
#[cfg(cloister_enclave)]
pub(super) fn fit(size: usize, least: usize, full: usize) {
    PART.store(part(size, least, full), Ordering::Relaxed);
}

/// Whether a state that was made in a larger heap has all but filled this one.
pub(crate) fn is_outgrown() -> bool {
    #[cfg(cloister_enclave)]
    return scaled(WHOLE) < WHOLE && super::sgx::untouched_heap() < 96 << 20;
    #[cfg(not(cloister_enclave))]
    false
}

/// How much of an enclave's heap is allocated. The `native` backend has no such limit, and keeps no count.
pub(crate) fn in_use() -> usize {
    #[cfg(cloister_enclave)]
    return super::sgx::allocated_heap();
    #[cfg(not(cloister_enclave))]
    0
}

/// Whether `bytes` more would still leave the 200 MiB that the runtime may need.
#[cfg_attr(not(cloister_enclave), expect(unused_variables))]
pub(crate) fn has_room_for(bytes: usize) -> bool {
    #[cfg(cloister_enclave)]
    return in_use() + bytes + (200 << 20) <= super::sgx::get_heap_size();
    #[cfg(not(cloister_enclave))]
    true
}

#[cfg(any(cloister_enclave, test))]
fn part(size: usize, least: usize, full: usize) -> usize {
    match size < full && least < full {
        true => LEAST + (WHOLE - LEAST) * size.saturating_sub(least) / (full - least),
        false => WHOLE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_fall_in_a_line_from_the_full_heap_to_an_eighth_at_the_least() {
        assert_eq!(
            [400, 700, 1000, 4000].map(|size| part(size, 400, 1000)),
            [128, 576, 1024, 1024]
        );
        assert_eq!(part(100, 256, 256), 1024);
    }
}
