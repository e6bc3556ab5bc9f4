//! What Rust and ring expect of an operating system: a heap, a way to die, randomness and CPUID.

#![allow(unsafe_code, reason = "these are calls into, and out of, C")]

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_long;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

unsafe extern "C" {
    safe fn abort() -> !;
    fn memalign(alignment: usize, size: usize) -> *mut u8;
    fn realloc(block: *mut u8, size: usize) -> *mut u8;
    fn free(block: *mut u8);
    fn sgx_read_rand(bytes: *mut u8, size: usize) -> u32;
    /// The most that the heap can have on this CPU.
    pub(crate) safe fn get_heap_size() -> usize;
    static mut g_peak_heap_used: usize;
}

/// How much of the heap has never been used.
pub(crate) fn untouched_heap() -> usize {
    // SAFETY: only the allocator writes it, on this thread.
    get_heap_size().saturating_sub(unsafe { g_peak_heap_used })
}

/// How much of the heap Rust holds now.
pub(crate) fn allocated_heap() -> usize {
    ALLOCATED.load(Relaxed)
}

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
/// About what the C library adds to each block.
const BLOCK_OVERHEAD: usize = 16;

/// There is one thread, so this needs no locked instruction.
fn count(freed: usize, taken: usize) {
    ALLOCATED.store(allocated_heap().wrapping_sub(freed).wrapping_add(taken), Relaxed);
}

/// The trusted C library's heap.
struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

/// What the SDK's `realloc` keeps a block aligned to.
const MALLOC_ALIGNMENT: usize = 16;

// SAFETY: `memalign` returns null or an unshared block of the size and alignment asked for.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size() + BLOCK_OVERHEAD);
        // SAFETY: a layout's alignment is a power of two.
        unsafe { memalign(layout.align(), layout.size()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout.size() + BLOCK_OVERHEAD, 0);
        // SAFETY: the caller got the block from this allocator.
        unsafe { free(block) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: the caller got the block, with this layout, from this allocator.
        unsafe {
            if layout.align() <= MALLOC_ALIGNMENT {
                return realloc(block, size);
            }
            let moved = memalign(layout.align(), size);
            if !moved.is_null() {
                block.copy_to_nonoverlapping(moved, layout.size().min(size));
                free(block);
            }
            moved
        }
    }
}

/// A panic's message may hold a secret, so it goes nowhere.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}

// The precompiled `core` and `alloc` name these two even though nothing unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() -> ! {
    abort()
}

#[unsafe(no_mangle)]
extern "C" fn _Unwind_Resume() -> ! {
    abort()
}

/// Stands for `syscall`, through which ring asks for randomness. The host has no part in it, and
/// an enclave that cannot get any must not go on.
///
/// # Safety
/// As for `getrandom(2)`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_syscall(number: c_long, bytes: *mut u8, size: usize) -> c_long {
    const GETRANDOM: c_long = 318;
    // SAFETY: the caller passes a buffer of this size.
    if number != GETRANDOM || (size > 0 && unsafe { sgx_read_rand(bytes, size) } != 0) {
        abort()
    }
    size as c_long
}

/// Stands for ring's CPUID, which faults in an enclave. The answer is what every Xeon with SGX
/// has, not the host's word, which could steer ring to its fall-backs.
#[unsafe(no_mangle)]
extern "C" fn __wrap_ring_core_0_17_14__OPENSSL_cpuid_setup(features: &mut [u32; 4]) {
    const INTEL: u32 = 1 << 30;
    // Leaf 1, ECX: PCLMULQDQ, SSSE3, SSE4.1, MOVBE and AES-NI; then AVX.
    const BASIC: u32 = 1 << 1 | 1 << 9 | 1 << 19 | 1 << 22 | 1 << 25;
    const AVX: u32 = 1 << 28;
    // Leaf 7, EBX: BMI1, BMI2 and ADX; then AVX2.
    const EXTENDED: u32 = 1 << 3 | 1 << 8 | 1 << 19;
    const AVX2: u32 = 1 << 5;

    *features = [INTEL, BASIC | AVX, EXTENDED | AVX2, 0];
}
