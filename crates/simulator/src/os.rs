//! Gives a run's thread seeded randomness and a simulated clock.
//!
//! ring and std ask the C library for both, and trusted code must have no switch that makes its keys
//! predictable. So these functions take the place of the C library's when a test is linked. On any
//! other thread they pass the call on.

#![allow(unsafe_code, reason = "these are calls into, and out of, C")]

use std::{
    cell::Cell,
    ffi::{CStr, c_int, c_long, c_uint, c_void},
    mem::transmute,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

/// When every run begins: midnight on 15 January 2027.
const START: Duration = Duration::from_secs(1_799_971_200);

thread_local! {
    /// The generator's state, on a run's thread.
    static RANDOM: Cell<Option<u64>> = const { Cell::new(None) };
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Makes this thread a run's. Its clock stands still until [`start_clock`].
pub fn take_over(seed: u64) {
    RANDOM.set(Some(seed));
}

/// Has the clock follow that of the tokio runtime that calls this.
pub fn start_clock() {
    BEGAN.set(Some(Instant::now()));
}

/// How long the run has lasted.
pub fn elapsed() -> Duration {
    // Outside its runtime tokio asks the C library, and so comes back here. That call finds nothing.
    if let Some(began) = BEGAN.take() {
        ELAPSED.set(began.elapsed());
        BEGAN.set(Some(began));
    }
    ELAPSED.get()
}

/// The true time, in milliseconds since 1970.
pub fn now_ms() -> u64 {
    (START + elapsed()).as_millis() as u64
}

/// The C library's own function of this name.
fn original(name: &CStr, found: &AtomicPtr<c_void>) -> *mut c_void {
    if found.load(Relaxed).is_null() {
        // SAFETY: the name ends with a zero.
        found.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Relaxed);
    }
    // A program that is linked statically has none.
    Some(found.load(Relaxed))
        .filter(|found| !found.is_null())
        .unwrap_or_else(|| std::process::abort())
}

/// # Safety
/// As for `clock_gettime(2)`.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    type Original = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;
    static FOUND: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if RANDOM.get().is_none() {
        // SAFETY: every C library has this function, with this signature.
        return unsafe {
            transmute::<*mut c_void, Original>(original(c"clock_gettime", &FOUND))(clock, time)
        };
    }
    let now = START + elapsed();
    let (tv_sec, tv_nsec) = (now.as_secs() as _, now.subsec_nanos().into());
    // SAFETY: the caller passes room for a time.
    unsafe { time.write(libc::timespec { tv_sec, tv_nsec }) };
    0
}

/// # Safety
/// As for `getrandom(2)`.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(bytes: *mut u8, size: usize, flags: c_uint) -> isize {
    // SAFETY: this is the same request.
    unsafe { syscall(libc::SYS_getrandom, bytes as _, size as _, flags.into(), 0, 0, 0) as isize }
}

/// # Safety
/// As for `syscall(2)`. On Linux, variadic integers are passed as these fixed ones are.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    type Original = unsafe extern "C" fn(c_long, ...) -> c_long;
    static FOUND: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let Some(state) = RANDOM.get().filter(|_| number == libc::SYS_getrandom) else {
        // SAFETY: every C library for Linux has this function, with this signature.
        return unsafe {
            transmute::<*mut c_void, Original>(original(c"syscall", &FOUND))(
                number, a, b, c, d, e, f,
            )
        };
    };
    let mut random = fastrand::Rng::with_seed(state);
    for offset in 0..b as usize {
        // SAFETY: the caller passes a buffer of `b` bytes at `a`.
        unsafe { (a as *mut u8).add(offset).write(random.u8(..)) };
    }
    RANDOM.set(Some(random.get_seed()));
    b
}
