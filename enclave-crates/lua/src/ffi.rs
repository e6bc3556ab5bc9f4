//! The structures of `c/box.h`, and a safe handle on one interpreter.

#![allow(unsafe_code, reason = "these are calls into C")]

use alloc::rc::Rc;
use core::{ffi::c_int, marker::PhantomData, ptr::NonNull, slice};

use crate::context::Context;

/// How a call's second argument is made from its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Form {
    /// One value.
    Encoded,
    /// The bytes themselves.
    Text,
    /// A row, with a value for each name of the last `Header`.
    Cells,
    /// A list of as many values as the call's number. A [`Push::Streamed`] call may ask for those of a
    /// long one as it reads them.
    List,
    /// No call is made: a count, and the names of that many columns.
    Header,
    /// A list of as many values as the call's number, which the call asks for as it reads them. The
    /// bytes are one value, which is true if they would all fit in memory.
    Paged,
    /// No call is made. It returns `false` if the function could tell a paged list that fits in memory
    /// from an ordinary one.
    Usage,
}

/// What `push` does during a call.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Push {
    /// It raises an error.
    Forbidden,
    /// It collects the values of each key.
    Grouped,
    /// It emits on channel 0.
    Direct,
    /// The same, and the call pauses whenever much has been emitted.
    Streamed,
}

/// A call's first result, or why it has paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returned {
    /// `nil`, or no result.
    Nothing,
    /// `false`.
    False,
    /// An integer.
    Integer(i64),
    /// Any other value.
    Other,
    /// It goes on when what it has emitted has been taken.
    OutputFull,
    /// It goes on when it is given the page with the value at this place, counted from 1.
    NeedsValue(u64),
}

#[repr(C)]
pub struct Bytes<'a>(*const u8, usize, PhantomData<&'a [u8]>);

impl<'a> From<&'a [u8]> for Bytes<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes.as_ptr(), bytes.len(), PhantomData)
    }
}

#[repr(C)]
struct Buffer {
    at: *const u8,
    size: usize,
    room: usize,
}

#[repr(C)]
struct Group {
    bytes: Buffer,
    key_size: u32,
    count: u32,
}

#[repr(C)]
struct Limits {
    memory: usize,
    instructions: i64,
    pool: *mut usize,
    hash_seed: u32,
    context: *const (),
}

#[repr(C)]
pub struct RawCall<'a> {
    pub function: c_int,
    pub form: Form,
    pub push: Push,
    pub number: i64,
    pub record: u64,
    pub key: Bytes<'a>,
    pub value: Bytes<'a>,
}

#[repr(C)]
pub struct Resume<'a> {
    pub first: i64,
    pub count: i64,
    pub renews_budget: c_int,
    pub values: Bytes<'a>,
}

/// The first field of a `Box`.
#[repr(C)]
pub struct Report {
    pub spent: i64,
    pub integer: i64,
    pub returned: c_int,
    pub line: c_int,
    output: Buffer,
    groups: Buffer,
    pub grouped: usize,
    pub message_size: usize,
    pub message: [u8; 1024],
    pub trace_size: usize,
    pub trace: [u8; 1024],
}

unsafe extern "C" {
    fn cloister_lua_new(limits: &Limits) -> *mut Report;
    fn cloister_lua_call(state: NonNull<Report>, call: &RawCall<'_>) -> c_int;
    fn cloister_lua_resume(state: NonNull<Report>, resume: &Resume<'_>) -> c_int;
    fn cloister_lua_clear_groups(state: NonNull<Report>) -> c_int;
    fn cloister_lua_free(state: NonNull<Report>);
}

/// An interpreter. The calls return 0, or the number of a failure, which they then return for good.
pub struct State {
    report: NonNull<Report>,
    _context: Rc<Context>,
}

impl State {
    pub fn new(
        memory: usize,
        instructions: i64,
        context: Rc<Context>,
        hash_seed: u32,
    ) -> Option<Self> {
        let (pool, shared) = (context.pool.as_ptr(), Rc::as_ptr(&context).cast());
        let limits = Limits { memory, instructions, pool, hash_seed, context: shared };
        // SAFETY: the context and its pool are kept for as long as the state, and none
        // can leave this thread.
        let report = NonNull::new(unsafe { cloister_lua_new(&limits) })?;
        Some(Self { report, _context: context })
    }

    #[inline]
    pub fn call(&mut self, call: &RawCall<'_>) -> c_int {
        // SAFETY: the state is live and unshared. C checks all that it reads against the sizes.
        unsafe { cloister_lua_call(self.report, call) }
    }

    pub fn resume(&mut self, resume: &Resume<'_>) -> c_int {
        // SAFETY: as for `call`. Lua itself refuses to resume what has not paused.
        unsafe { cloister_lua_resume(self.report, resume) }
    }

    /// Calls with a group's key and values, which are in the state's own memory.
    pub fn call_on_group(&mut self, function: c_int, index: usize, record: u64) -> Option<c_int> {
        let (key, count, values) = self.group(index)?;
        let (key, value, number) = (key.into(), values.into(), count.into());
        let call =
            RawCall { function, form: Form::List, push: Push::Direct, number, record, key, value };
        // SAFETY: as above. Only a `Grouped` push and `clear_groups` change a group.
        Some(unsafe { cloister_lua_call(self.report, &call) })
    }

    pub fn clear_groups(&mut self) -> c_int {
        // SAFETY: the state is live, and nothing borrows its groups.
        unsafe { cloister_lua_clear_groups(self.report) }
    }

    #[inline]
    pub fn report(&self) -> &Report {
        // SAFETY: C writes to it only in the calls above, which take `&mut self`.
        unsafe { self.report.as_ref() }
    }

    #[inline]
    pub fn output(&self) -> &[u8] {
        self.report().output.items()
    }

    /// A key, the number of its values, and the values.
    pub fn group(&self, index: usize) -> Option<(&[u8], u32, &[u8])> {
        let group: &Group = self.report().groups.items().get(index)?;
        let (key, values) = group.bytes.items().split_at_checked(group.key_size as usize)?;
        Some((key, group.count, values))
    }
}

impl Buffer {
    #[inline]
    fn items<T>(&self) -> &[T] {
        if self.size == 0 {
            return &[];
        }
        // SAFETY: C has written `size` bytes of such items to a block that is aligned to 16.
        unsafe { slice::from_raw_parts(self.at.cast(), self.size / size_of::<T>()) }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: this is the last use.
        unsafe { cloister_lua_free(self.report) }
    }
}
