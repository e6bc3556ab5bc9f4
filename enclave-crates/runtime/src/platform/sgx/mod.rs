//! The entry point, heap and CPU calls of a real enclave. They exist only in the builds of
//! `cloister enclave build`, which set `cfg(cloister_enclave)`.

#[cfg(cloister_enclave)]
mod cpu;
#[cfg(cloister_enclave)]
mod entry;
#[cfg(any(cloister_enclave, test))]
mod key_request;
#[cfg(cloister_enclave)]
mod support;

#[cfg(cloister_enclave)]
pub(super) use support::{allocated_heap, get_heap_size, untouched_heap};
