//! Keeps a service that has no witness from starting on an empty or older state by accident.
//!
//! A receipt outside the state remembers how far this server has served. That stops mistakes, such
//! as a volume that is not mounted. Only a witness stops a host that means to go back.

use super::receipt::{Receipt, RecordId};
use super::{Append, Contents, Extend, Page, Put, Store};
use crate::HostError;

/// What a deployment's folder remembers of one service.
#[derive(Debug)]
pub(crate) struct Served {
    pub receipt: Receipt,
    /// How a command line names the service.
    pub system: String,
}

impl Served {
    /// The refusal of a state that lacks the record `expected`.
    pub fn older_than(&self, expected: RecordId) -> HostError {
        HostError::OlderState { system: self.system.clone(), served: expected.position }
    }

    /// Opens the receipt for writing, which a read-only folder does not allow.
    pub fn open(&mut self) -> Result<(), HostError> {
        let opened = self.receipt.open().map(drop);
        opened.map_err(|cause| HostError::CannotRemember(Box::new(cause)))
    }
}

/// A store that must reach the receipt, and that keeps the receipt up to date.
pub(crate) struct Guarded {
    store: Box<dyn Store>,
    served: Served,
    /// What the receipt said at the start, until the store has been compared with it.
    expected: Option<RecordId>,
    newest: RecordId,
    is_accepted: bool,
}

impl Guarded {
    pub fn new(store: Box<dyn Store>, served: Served) -> Result<Self, HostError> {
        let expected = served.receipt.read()?;
        Ok(Self { store, served, expected, newest: RecordId::default(), is_accepted: false })
    }

    /// Runs when the enclave first asks for records. By then it has opened its key, so that its own
    /// reasons to refuse a foreign state come first.
    fn compare(&mut self) -> Result<(), HostError> {
        if let Some(expected) = self.expected.take() {
            let page = self.store.load(expected.position)?;
            let found = page.records.first().map(|(at, record)| RecordId::of(*at, record));
            if !found.is_some_and(|found| expected.is_reached_by(found)) {
                return Err(self.served.older_than(expected));
            }
        }
        self.served.open()
    }

    fn advance(&mut self, position: u64, record: &[u8]) -> Result<(), HostError> {
        if position > self.newest.position {
            self.newest = RecordId::of(position, record);
            if self.is_accepted {
                self.served.receipt.write(self.newest)?;
            }
        }
        Ok(())
    }

    fn advance_over(&mut self, page: &Page) -> Result<(), HostError> {
        page.records.last().map_or(Ok(()), |(position, record)| self.advance(*position, record))
    }
}

impl Store for Guarded {
    fn contents(&mut self) -> Result<Contents, HostError> {
        self.store.contents()
    }

    fn load(&mut self, from: u64) -> Result<Page, HostError> {
        self.compare()?;
        let page = self.store.load(from)?;
        self.advance_over(&page).map(|()| page)
    }

    fn append(&mut self, appends: &[Append]) -> Result<(), HostError> {
        self.store.append(appends)?;
        appends.last().map_or(Ok(()), |last| self.advance(last.position, &last.record))
    }

    fn put(&mut self, put: &Put) -> Result<(), HostError> {
        let Put::Create { record, .. } = put else { return self.store.put(put) };
        if self.expected.is_some() {
            let Served { receipt, system } = &self.served;
            return Err(HostError::MissingState {
                system: system.clone(),
                evidence: receipt.path().into(),
            });
        }
        self.store.put(put)?;
        self.served.open()?;
        self.newest = RecordId::of(1, record);
        self.served.receipt.write(self.newest)
    }

    fn follow(&mut self, from: u64, turn: bool) -> Result<Option<(Page, [u8; 32])>, HostError> {
        self.compare()?;
        let followed = self.store.follow(from, turn)?;
        followed.as_ref().map_or(Ok(()), |(page, _)| self.advance_over(page)).map(|()| followed)
    }

    fn extend(&mut self, extend: &Extend) -> Result<bool, HostError> {
        let is_added = self.store.extend(extend)?;
        if is_added {
            self.advance(extend.append.position, &extend.append.record)?;
        }
        Ok(is_added)
    }

    fn end_turn(&mut self) {
        self.store.end_turn();
    }

    fn accepted(&mut self) -> Result<(), HostError> {
        self.is_accepted = true;
        self.served.receipt.write(self.newest)?;
        self.served.receipt.sync()?;
        self.store.accepted()
    }

    fn tidy(&mut self) -> Result<bool, HostError> {
        self.store.tidy()
    }

    fn idle(&mut self) -> Result<(), HostError> {
        self.served.receipt.sync()?;
        self.store.idle()
    }
}
