//! What a state folder or a database holds, and the copies of it that a hostile host keeps.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use cloister_runtime::protocol::Head;
use tokio::sync::Mutex;

use crate::run::{below, chance, flip_bit, pick};

pub type Keys = BTreeMap<String, Vec<u8>>;

/// All that is durable. Records are shared between clones, so a copy costs little.
#[derive(Clone, Default)]
pub struct Disk {
    pub keys: Keys,
    pub log: BTreeMap<u64, Rc<[u8]>>,
    /// Where the log begins for an enclave that starts. A database keeps some records before it.
    pub first: u64,
    pub kit: Vec<u8>,
    /// The frames of the message log, by their sequence numbers.
    pub messages: BTreeMap<u64, Vec<u8>>,
}

impl Disk {
    pub fn head(&self) -> Head {
        self.log
            .last_key_value()
            .map(|(position, record)| Head::of(*position, record))
            .unwrap_or_default()
    }

    /// Harms the log, and says how.
    pub fn damage(&mut self) -> &'static str {
        let Some(&last) = self.log.keys().last() else { return "empty" };
        let any = self.first + below(last + 1 - self.first.min(last));
        let harm = *pick(&["torn", "altered", "missing a record", "empty"]);
        let mut edit = |position, edit: fn(&mut Vec<u8>)| {
            self.log.entry(position).and_modify(|record| {
                let mut bytes = record.to_vec();
                edit(&mut bytes);
                *record = bytes.into();
            });
        };
        match harm {
            "torn" => edit(last, |bytes| bytes.truncate(below(bytes.len() as u64 + 1) as usize)),
            "altered" => edit(any, |bytes| flip_bit(bytes)),
            "missing a record" => drop(self.log.remove(&any)),
            _ => *self = Self::default(),
        }
        harm
    }
}

/// A folder or a database that a server can use.
#[derive(Default)]
pub struct Store {
    pub disk: RefCell<Disk>,
    /// The lock under which replicas take turns.
    pub turn: Arc<Mutex<()>>,
}

/// Every copy of one state. An honest host has one.
///
/// Nobody but the witness knows which copy is the true one. So a host whose enclave refuses a copy
/// tries the next, and the one that an enclave accepts has to satisfy the scenario.
#[derive(Default)]
pub struct Copies {
    stores: RefCell<Vec<Rc<Store>>>,
    /// Some earlier states, of which the last is that before the newest write.
    past: RefCell<Vec<Disk>>,
}

impl Copies {
    pub fn add(&self, disk: Disk) -> Rc<Store> {
        let store = Rc::new(Store { disk: disk.into(), turn: Arc::default() });
        self.stores.borrow_mut().push(store.clone());
        store
    }

    pub fn after(&self, store: &Rc<Store>) -> Rc<Store> {
        let stores = self.stores.borrow();
        let place = stores.iter().position(|own| Rc::ptr_eq(own, store)).unwrap_or(0);
        stores[(place + 1) % stores.len()].clone()
    }

    pub fn any(&self) -> Rc<Store> {
        pick(&self.stores.borrow()).clone()
    }

    /// Takes the state before a write.
    pub fn remember(&self, disk: &Disk) {
        let mut past = self.past.borrow_mut();
        past.pop_if(|_| chance(70));
        past.push(disk.clone());
    }

    pub fn before_last_write(&self) -> Disk {
        self.past.borrow().last().cloned().unwrap_or_default()
    }

    pub fn earlier(&self) -> Disk {
        let past = self.past.borrow();
        if past.is_empty() { Disk::default() } else { pick(&past).clone() }
    }
}
