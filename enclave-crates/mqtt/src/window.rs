//! A session's messages of QoS 1 and 2 that have been sent and are not yet done with.
//!
//! Messages are numbered in the order of sending, and a packet identifier is that number modulo
//! 65,535. So an acknowledgement finds its message without a search.

use alloc::{collections::VecDeque, vec::Vec};
use core::mem;

use serde::{Deserialize, Serialize};

use crate::{
    error::Error,
    packet::{Ack, QoS},
};

const IDS: u64 = u16::MAX as u64;

/// A message in flight. `S` says where to find it, should it have to be sent again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flight<S> {
    /// Where the message is.
    pub source: S,
    /// The QoS at which it was sent.
    pub qos: QoS,
    /// Its RETAIN flag.
    pub retain: bool,
}

/// It is stored, so variants are only ever appended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Stage<S> {
    Done,
    Published(Flight<S>),
    /// The client has said PUBREC, and PUBCOMP is awaited.
    Released,
}

/// The messages in flight, from the oldest that is not done with to the newest.
#[derive(Clone)]
pub struct Window<S> {
    first: u64,
    /// Each with whether it has been sent on the present connection.
    stages: VecDeque<(Stage<S>, bool)>,
    /// How many that are not done with have been sent on the present connection, and how many not.
    sent: usize,
    unsent: usize,
    changed: Vec<u64>,
    is_urgent: bool,
}

/// Changes of a [`Window`], for a log. Applying them again changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update<S> {
    first: u64,
    /// Each by its distance from the first.
    stages: Vec<(u16, Stage<S>)>,
}

impl<S> Default for Window<S> {
    fn default() -> Self {
        let (stages, changed) = (VecDeque::new(), Vec::new());
        Self { first: 0, stages, sent: 0, unsent: 0, changed, is_urgent: false }
    }
}

impl<S: Clone> Window<S> {
    /// The packet identifier of the message with this number.
    #[inline]
    pub fn packet_id(number: u64) -> u16 {
        (number % IDS) as u16 + 1
    }

    /// The number that the next message gets.
    #[inline]
    pub fn next_number(&self) -> u64 {
        self.first + self.stages.len() as u64
    }

    /// How many messages it spans. The caller keeps that below 65,535.
    #[inline]
    pub fn span(&self) -> usize {
        self.stages.len()
    }

    /// How many count against the client's Receive Maximum.
    #[inline]
    pub fn outstanding(&self) -> usize {
        self.sent
    }

    /// The heap that it takes, apart from what its sources own.
    pub fn footprint(&self) -> usize {
        self.stages.capacity() * size_of::<(Stage<S>, bool)>() + self.changed.capacity() * 8
    }

    /// Adds a message that has just been sent.
    #[inline]
    pub fn push(&mut self, flight: Flight<S>) {
        self.changed.push(self.next_number());
        self.is_urgent |= flight.qos == QoS::ExactlyOnce;
        self.stages.push_back((Stage::Published(flight), true));
        self.sent += 1;
    }

    /// The message with this number, while the client may not have it.
    #[inline]
    pub fn get(&self, number: u64) -> Option<&Flight<S>> {
        match self.stages.get(number.checked_sub(self.first)? as usize)? {
            (Stage::Published(flight), _) => Some(flight),
            _ => None,
        }
    }

    /// All messages that the client may not have, with their numbers.
    pub fn flights(&self) -> impl Iterator<Item = (u64, &Flight<S>)> {
        (self.first..self.next_number()).filter_map(|number| Some((number, self.get(number)?)))
    }

    /// Takes a PUBACK, PUBREC or PUBCOMP. Gives `None` for an unknown identifier, and otherwise the
    /// message's source if this is the first word that the client has it.
    #[inline]
    pub fn acknowledge(
        &mut self,
        kind: Ack,
        id: u16,
        is_refusal: bool,
    ) -> Result<Option<Option<S>>, Error> {
        let distance = (u64::from(id) + IDS - u64::from(Self::packet_id(self.first))) % IDS;
        let next = match (self.stages.get(distance as usize).map(|(stage, _)| stage), kind) {
            (None | Some(Stage::Done), _) => return Ok(None),
            (Some(Stage::Published(Flight { qos: QoS::AtLeastOnce, .. })), Ack::PubAck) => {
                Stage::Done
            }
            (
                Some(Stage::Published(Flight { qos: QoS::ExactlyOnce, .. }) | Stage::Released),
                Ack::PubRec,
            ) if is_refusal => Stage::Done,
            (
                Some(Stage::Published(Flight { qos: QoS::ExactlyOnce, .. }) | Stage::Released),
                Ack::PubRec,
            ) => Stage::Released,
            (Some(Stage::Released), Ack::PubComp) => Stage::Done,
            _ => return Err(Error::Protocol("the acknowledgement does not fit the message's QoS")),
        };
        // After a PUBREL the client forgets the identifier, so the message must never come again.
        self.is_urgent |= kind == Ack::PubRec;
        Ok(Some(self.change(self.first + distance, next)))
    }

    /// Gives up on a message that can no longer be sent.
    pub fn abandon(&mut self, number: u64) {
        self.change(number, Stage::Done);
    }

    fn change(&mut self, number: u64, next: Stage<S>) -> Option<S> {
        let before = self.set(number, next);
        self.trim();
        if number >= self.first {
            self.changed.push(number);
        }
        match before? {
            Stage::Published(flight) => Some(flight.source),
            _ => None,
        }
    }

    fn set(&mut self, number: u64, next: Stage<S>) -> Option<Stage<S>> {
        let (stage, is_sent) = self.stages.get_mut(number.checked_sub(self.first)? as usize)?;
        let count = if *is_sent { &mut self.sent } else { &mut self.unsent };
        *count += usize::from(!matches!(next, Stage::Done));
        *count -= usize::from(!matches!(stage, Stage::Done));
        Some(mem::replace(stage, next))
    }

    fn trim(&mut self) {
        while self.stages.pop_front_if(|(stage, _)| matches!(stage, Stage::Done)).is_some() {
            self.first += 1;
        }
    }

    /// Begins a connection, on which every message must be sent again. Gives the identifiers that
    /// need only a PUBREL, and counts those as sent.
    pub fn reconnect(&mut self) -> Vec<u16> {
        let mut released = Vec::new();
        for (number, (stage, is_sent)) in (self.first..).zip(&mut self.stages) {
            *is_sent = matches!(stage, Stage::Released);
            released.extend(is_sent.then(|| Self::packet_id(number)));
        }
        (self.sent, self.unsent) = (released.len(), self.sent + self.unsent - released.len());
        released
    }

    /// The oldest message that has yet to be sent again and whose source is `wanted`.
    #[inline]
    pub fn find_unsent(&self, wanted: impl Fn(&S) -> bool) -> Option<(u64, &Flight<S>)> {
        let stages = (self.first..).zip(&self.stages).take_while(|_| self.unsent > 0);
        let mut unsent = stages.filter_map(|(number, stage)| match stage {
            (Stage::Published(flight), false) => Some((number, flight)),
            _ => None,
        });
        unsent.find(|(_, flight)| wanted(&flight.source))
    }

    /// Notes that a message from [`find_unsent`](Self::find_unsent) has been sent again.
    pub fn resent(&mut self, number: u64) {
        let stage = self.stages.get_mut(number.wrapping_sub(self.first) as usize);
        if let Some((Stage::Published(_), is_sent @ false)) = stage {
            (*is_sent, self.sent, self.unsent) = (true, self.sent + 1, self.unsent - 1);
        }
    }

    /// Whether a message of QoS 2 could come twice, unless the next [`update`](Self::update) is durable
    /// before what has been sent leaves.
    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    /// The changes since the last call.
    pub fn update(&mut self) -> Update<S> {
        self.changed.sort_unstable();
        self.changed.dedup();
        let update = self.update_of(self.changed.iter().copied());
        self.forget_changes();
        update
    }

    /// For a window that is not stored.
    pub fn forget_changes(&mut self) {
        self.changed.clear();
        self.is_urgent = false;
    }

    /// The changes that build it from an empty one.
    pub fn snapshot(&self) -> Update<S> {
        self.update_of(self.first..self.next_number())
    }

    fn update_of(&self, numbers: impl Iterator<Item = u64>) -> Update<S> {
        let stages = numbers.filter_map(|number| {
            let distance = number.checked_sub(self.first)?;
            Some((distance as u16, self.stages.get(distance as usize)?.0.clone()))
        });
        Update { first: self.first, stages: stages.collect() }
    }

    /// Makes the changes of an update.
    pub fn apply(&mut self, update: Update<S>) {
        while self.first < update.first && self.set(self.first, Stage::Done).is_some() {
            self.stages.pop_front();
            self.first += 1;
        }
        self.first = self.first.max(update.first);
        for (distance, stage) in update.stages {
            let number = update.first + u64::from(distance);
            while self.next_number() <= number {
                self.stages.push_back((Stage::Done, false));
            }
            self.set(number, stage);
        }
    }

    /// Gives back spare memory.
    pub fn shrink(&mut self) {
        self.stages.shrink_to_fit();
        self.changed.shrink_to_fit();
    }
}
