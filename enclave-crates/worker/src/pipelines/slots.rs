//! Takes the host's messages about pipelines, and gives each pipeline a slice of work in turn.

use alloc::{boxed::Box, collections::VecDeque};

use cloister_lua::Pool;
use cloister_pipeline::handshake::OFFER;
use cloister_runtime::{Outbox, Service, capabilities::statement::OfferSecret, codec::encode};
use serde_bytes::Bytes;

use super::lease::{Lease, Lost};
use crate::{
    limits::PIPELINES,
    protocol::{ANALYST, FromCarrier, ToCarrier, ToHost},
};

#[derive(Default)]
pub struct Slots {
    /// The one offer that waits for a pipeline.
    offer: Option<(u64, OfferSecret)>,
    /// The next to get a slice is first.
    leases: VecDeque<(u64, Lease)>,
}

impl Slots {
    pub fn count(&self) -> usize {
        self.leases.len()
    }

    pub fn on_host_message(
        &mut self,
        (slot, message): (u64, FromCarrier<'_>),
        pool: &Pool,
        out: &mut Outbox<'_, impl Service>,
    ) {
        let lease = self.leases.iter_mut().find(|(own, _)| *own == slot).map(|(_, lease)| lease);
        let outcome = match (message, lease) {
            (FromCarrier::Open, None) => self.make_offer(slot, out),
            (FromCarrier::Accepted(acceptance), None) => {
                let secret = self.offer.take_if(|(own, _)| *own == slot);
                // As for a job, code runs here only in the name of one of the owner's analysts.
                match secret.map(|(_, secret)| acceptance.open(secret, out)) {
                    Some(Ok((link, grant))) if grant.roles.iter().any(|role| role == ANALYST) => {
                        self.leases.push_back((slot, Lease::new(link, pool)));
                        Ok(())
                    }
                    _ => Err(Lost),
                }
            }
            (FromCarrier::Frame(frame), Some(lease)) => lease.receive(frame),
            (FromCarrier::Passed, Some(lease)) => {
                lease.in_flight = lease.in_flight.saturating_sub(1);
                Ok(())
            }
            _ => Err(Lost),
        };
        if outcome.is_err() {
            self.close(slot, out);
        }
    }

    /// Sends what is due, and lets one pipeline work. Returns whether one did.
    pub fn poll(&mut self, out: &mut Outbox<'_, impl Service>) -> bool {
        let mut has_worked = false;
        for _ in 0..self.leases.len() {
            self.leases.rotate_left(1);
            let Some((slot, lease)) = self.leases.back_mut() else { break };
            let (slot, worked) = (*slot, if has_worked { Ok(false) } else { lease.work() });
            has_worked |= matches!(worked, Ok(true));
            if worked.and_then(|_| send_frames(slot, lease, out)).is_err() {
                self.close(slot, out);
            }
        }
        // The loop has gone once round, so without this the same one would always be first.
        self.leases.rotate_left(usize::from(has_worked).min(self.leases.len()));
        has_worked
    }

    fn make_offer(&mut self, slot: u64, out: &mut Outbox<'_, impl Service>) -> Result<(), Lost> {
        if self.leases.len() >= PIPELINES {
            return Err(Lost);
        }
        let (offer, secret) = out.statements().offer(OFFER).or(Err(Lost))?;
        self.offer = Some((slot, secret));
        tell(slot, ToCarrier::Offer(Box::new(offer)), out)
    }

    fn close(&mut self, slot: u64, out: &mut Outbox<'_, impl Service>) {
        self.leases.retain(|(own, _)| *own != slot);
        self.offer.take_if(|(own, _)| *own == slot);
        // This fails only if the host has long stopped listening.
        let _ = tell(slot, ToCarrier::Closed, out);
    }
}

fn send_frames(
    slot: u64,
    lease: &mut Lease,
    out: &mut Outbox<'_, impl Service>,
) -> Result<(), Lost> {
    while out.host().has_room()
        && let Some(frame) = lease.next_frame(out.now_ms())?
    {
        tell(slot, ToCarrier::Frame(Bytes::new(&frame)), out)?;
    }
    Ok(())
}

fn tell(slot: u64, message: ToCarrier<'_>, out: &mut Outbox<'_, impl Service>) -> Result<(), Lost> {
    out.host().send(encode(&ToHost::Pipeline { slot, message })).or(Err(Lost))
}
