//! The queue of what a host has yet to tell its enclave.

use cloister_boundary::{Event, EventWriter};
use tokio::sync::mpsc;

/// Adds one or more events to a batch. Events borrow their bytes, which this owns.
pub type Queued = Box<dyn FnOnce(&mut EventWriter)>;

#[derive(Clone)]
pub struct Events(mpsc::UnboundedSender<Queued>);

impl Events {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Queued>) {
        let (sender, queue) = mpsc::unbounded_channel();
        (Self(sender), queue)
    }

    pub fn send(&self, event: Event<'static>) {
        self.write(move |batch| batch.push(&event));
    }

    pub fn write(&self, events: impl FnOnce(&mut EventWriter) + 'static) {
        // The queue goes only with the process, and so do all who send.
        let _ = self.0.send(Box::new(events));
    }
}
