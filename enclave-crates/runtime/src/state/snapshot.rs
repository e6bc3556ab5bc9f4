//! Reads the state out a piece at a time, over many calls.

use alloc::{boxed::Box, rc::Rc, vec::Vec};
use core::{
    cell::Cell,
    future::poll_fn,
    mem,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use super::{
    compaction::PIECE,
    machine::{MAX_ENTRIES, State, StateMachine},
};
use crate::failure::Failure;

/// Owns the state, or a copy of it, while an iterator borrows it. A future is the safe way to hold both.
pub(crate) struct Snapshot<S> {
    reader: Pin<Box<dyn Future<Output = Result<State<S>, Failure>>>>,
    piece: Rc<Cell<Vec<u8>>>,
}

/// The entries of the next record.
pub(crate) struct Progress<S> {
    pub entries: Vec<u8>,
    /// Comes back with the last piece.
    pub state: Option<State<S>>,
}

impl<S: StateMachine> Snapshot<S> {
    pub fn new(state: State<S>) -> Self {
        let piece = Rc::new(Cell::default());
        Self { reader: Box::pin(read(state, piece.clone())), piece }
    }

    /// Must not be called again once the state has come back.
    pub fn next_piece(&mut self) -> Result<Progress<S>, Failure> {
        let state = match self.reader.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => None,
            Poll::Ready(state) => Some(state?),
        };
        Ok(Progress { entries: self.piece.take(), state })
    }
}

async fn read<S: StateMachine>(
    state: State<S>,
    piece: Rc<Cell<Vec<u8>>>,
) -> Result<State<S>, Failure> {
    let mut entries = Vec::new();
    for entry in state.snapshot() {
        let before = entries.len();
        entry.write(&mut entries, MAX_ENTRIES).or(Err(Failure::UnwritableSnapshot))?;
        if entries.len() > PIECE && before > 0 {
            let next = entries.split_off(before);
            piece.set(mem::replace(&mut entries, next));
            let mut resumed = false;
            poll_fn(
                |_| if mem::replace(&mut resumed, true) { Poll::Ready(()) } else { Poll::Pending },
            )
            .await;
        }
    }
    piece.set(entries);
    Ok(state)
}
