//! Offers the enclave to the router for submitted pipelines, and carries their sealed frames.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use cloister_client::{Backoff, Connection, Error, Replies};
use cloister_host::host_code::Port;
use cloister_pubsub::Router;
use cloister_pubsub_enclave::{
    pipelines::protocol::{PipelineId, Reply, Request},
    protocol::Reply as RouterReply,
};
use cloister_runtime::codec::{decode, encode};
use cloister_worker_enclave::{
    limits::PIPELINES,
    protocol::{FromCarrier, FromHost, ToCarrier, ToHost},
};
use serde_bytes::Bytes;
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::JoinSet,
};

/// Passes the enclave's messages about pipelines to the tasks that carry them.
#[derive(Clone)]
pub struct Carriers {
    port: Port,
    slots: Arc<Mutex<Slots>>,
}

#[derive(Default)]
struct Slots {
    last: u64,
    /// The enclave's window bounds these queues.
    open: HashMap<u64, UnboundedSender<Vec<u8>>>,
}

/// One slot of the enclave. Dropping it has the enclave drop the slot's offer or pipeline.
struct Slot {
    carriers: Carriers,
    number: u64,
    messages: UnboundedReceiver<Vec<u8>>,
}

impl Carriers {
    pub fn new(port: Port) -> Self {
        Self { port, slots: Arc::default() }
    }

    /// Takes an encoded [`ToHost::Pipeline`].
    pub fn deliver(&self, slot: u64, message: Vec<u8>) {
        if let Some(sender) = self.slots().open.get(&slot) {
            let _ = sender.send(message);
        }
    }

    /// Keeps one offer at the router while the enclave has room. Whoever runs it notices when the
    /// connection has ended, and then drops it.
    pub async fn run(self, router: Connection<Router>, address: String) -> Infallible {
        let mut leases = JoinSet::new();
        let backoff = || Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        let mut pauses = backoff();
        loop {
            while leases.try_join_next().is_some() {}
            if leases.len() >= PIPELINES {
                leases.join_next().await;
            }
            let mut slot = self.open();
            match slot.offer(&router, &address).await {
                Ok(Some((pipeline, replies))) => {
                    leases.spawn(slot.carry(pipeline, replies));
                    pauses = backoff();
                }
                Ok(None) | Err(_) => _ = pauses.wait().await,
            }
        }
    }

    fn open(&self) -> Slot {
        let ((sender, messages), mut slots) = (unbounded_channel(), self.slots());
        slots.last += 1;
        let number = slots.last;
        slots.open.insert(number, sender);
        Slot { carriers: self.clone(), number, messages }
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn tell(&self, slot: u64, message: FromCarrier<'_>) -> Result<(), Error> {
        let sent = self.port.send(encode(&FromHost::Pipeline { slot, message })).await;
        sent.map_err(|_| Error::Disconnected("the server is stopping".into()))
    }
}

impl Slot {
    /// Returns once the router has a pipeline for the enclave, or wants a fresh offer.
    async fn offer(
        &mut self,
        router: &Connection<Router>,
        address: &str,
    ) -> Result<Option<(PipelineId, Replies<Router>)>, Error> {
        self.carriers.tell(self.number, FromCarrier::Open).await?;
        let message = self.messages.recv().await.unwrap_or_default();
        let Some(ToCarrier::Offer(offer)) = read(&message) else { return Ok(None) };
        let mut replies =
            router.start(&Request::Offer { address: address.into(), offer }.into())?;
        let Some(RouterReply::Pipelines(Reply::Accepted { pipeline, acceptance })) =
            replies.next().await?
        else {
            return Ok(None);
        };
        self.carriers.tell(self.number, FromCarrier::Accepted(acceptance)).await?;
        Ok(Some((pipeline, replies)))
    }

    /// Carries frames both ways until either end gives the lease up.
    async fn carry(mut self, pipeline: PipelineId, mut replies: Replies<Router>) {
        let (router, carriers, slot) = (replies.connection(), &self.carriers, self.number);
        let inbound = async {
            while let Some(RouterReply::Pipelines(Reply::Frame(frame))) = replies.next().await? {
                carriers.tell(slot, FromCarrier::Frame(Bytes::new(&frame))).await?;
            }
            Ok::<_, Error>(())
        };
        let outbound = async {
            while let Some(ToCarrier::Frame(frame)) =
                read(&self.messages.recv().await.unwrap_or_default())
            {
                router
                    .call(&Request::Frame { pipeline, frame: frame.to_vec().into() }.into())
                    .await?;
                carriers.tell(slot, FromCarrier::Passed).await?;
            }
            Ok::<_, Error>(())
        };
        tracing::info!("took a pipeline");
        tokio::select! {
            _ = inbound => tracing::info!("the router has taken a pipeline back"),
            outcome = outbound => if outcome.is_ok() {
                tracing::warn!("the enclave has given up a pipeline: it lacks the memory, does not trust it, or has a job that must run alone");
            },
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let (carriers, slot) = (self.carriers.clone(), self.number);
        carriers.slots().open.remove(&slot);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { carriers.tell(slot, FromCarrier::Close).await });
        }
    }
}

fn read(message: &[u8]) -> Option<ToCarrier<'_>> {
    match decode(message) {
        Ok(ToHost::Pipeline { message, .. }) => Some(message),
        _ => None,
    }
}
