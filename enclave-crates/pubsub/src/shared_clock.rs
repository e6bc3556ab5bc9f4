//! A clock that many subscriptions and names hold.

use alloc::rc::Rc;
use core::ops::Deref;

use crate::log::place::Clock;

/// All clocks that come from one by [`share`](Self::share) hold one token, which so counts them.
#[derive(Clone, Default, PartialEq)]
pub struct SharedClock(Rc<(Clock, Rc<()>)>);

impl SharedClock {
    /// Becomes `clock`, and gives a handle to it.
    pub fn share(&mut self, clock: &Clock) -> Self {
        if **self != *clock {
            self.0 = Rc::new((*clock, self.0.1.clone()));
        }
        self.clone()
    }

    /// How many of the clocks that this has been are still in use.
    pub fn others(&self) -> usize {
        Rc::strong_count(&self.0.1) - 1
    }
}

impl Deref for SharedClock {
    type Target = Clock;

    fn deref(&self) -> &Clock {
        &self.0.0
    }
}
