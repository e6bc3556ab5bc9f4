//! The network: listeners by address, and connections whose bytes a host delays or tampers with.

use std::{cell::RefCell, collections::BTreeMap, io, mem, rc::Rc, time::Duration};

use cloister_boundary::{ConnectionId, Event};
use serde_bytes::Bytes;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split},
    sync::{mpsc, watch},
    time::sleep,
};

use crate::{
    events::Events,
    machine::{Condition, Machine},
    run::{below, flip_bit, pick, reach},
};

const BUFFER_BYTES: usize = 64 << 10;

thread_local! {
    /// Two copies of a server may listen at one address.
    static LISTENERS: RefCell<BTreeMap<String, Vec<mpsc::UnboundedSender<DuplexStream>>>> = RefCell::default();
}

pub fn listen(address: &str) -> mpsc::UnboundedReceiver<DuplexStream> {
    let (sender, accepted) = mpsc::unbounded_channel();
    LISTENERS.with_borrow_mut(|all| all.entry(address.into()).or_default().push(sender));
    accepted
}

pub fn connect(address: &str) -> io::Result<DuplexStream> {
    LISTENERS.with_borrow_mut(|all| {
        let listeners = all.entry(address.into()).or_default();
        listeners.retain(|listener| !listener.is_closed());
        let (near, far) = duplex(BUFFER_BYTES);
        match !listeners.is_empty() && pick(listeners).send(far).is_ok() {
            true => Ok(near),
            false => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    })
}

/// The host's hold on one connection. Dropping it closes that, once its bytes are sent.
pub struct Connection {
    pub outgoing: mpsc::UnboundedSender<Vec<u8>>,
    pub is_paused: watch::Sender<bool>,
}

impl Connection {
    /// Tells the enclave of the connection, and gives the task that carries its bytes.
    pub fn open(
        machine: Rc<Machine>,
        stream: DuplexStream,
        connection: ConnectionId,
        events: Events,
    ) -> (Self, impl Future<Output = ()>) {
        let ((outgoing, mut unsent), (is_paused, mut paused)) =
            (mpsc::unbounded_channel::<Vec<u8>>(), watch::channel(false));
        events.send(Event::Opened { connection, credit: *pick(&[4 << 10, 256 << 10]) });
        let carry = async move {
            let (mut reader, mut writer) = split(stream);
            let inbound = async {
                let mut held = Vec::new();
                loop {
                    let _ = paused.wait_for(|is_paused| !is_paused).await.is_ok();
                    let mut bytes = Vec::with_capacity(16 << 10);
                    reader.read_buf(&mut bytes).await.ok().filter(|length| *length > 0)?;
                    let bytes = travel(&machine, bytes, &mut held).await?;
                    events.write(move |batch| {
                        batch.push(&Event::Bytes { connection, bytes: Bytes::new(&bytes) })
                    });
                }
            };
            let outbound = async {
                let mut held = Vec::new();
                loop {
                    let mut bytes = unsent.recv().await?;
                    while let Ok(more) = unsent.try_recv() {
                        bytes.extend(more);
                    }
                    let credit = bytes.len() as u32;
                    // If the peer has gone, the reader finds that after the last of its bytes.
                    let _ = writer.write_all(&travel(&machine, bytes, &mut held).await?).await;
                    events.send(Event::Writable { connection, credit });
                }
            };
            let _: Option<()> =
                tokio::select! { ended = inbound => ended, ended = outbound => ended };
            events.send(Event::Closed { connection });
        };
        (Self { outgoing, is_paused }, carry)
    }
}

/// What arrives when `bytes` are sent, or `None` if the connection breaks. `held` are those that come late.
async fn travel(machine: &Machine, mut bytes: Vec<u8>, held: &mut Vec<u8>) -> Option<Vec<u8>> {
    machine.delay().await;
    machine.wait_out(Condition::CutOffFromClients).await;
    bytes.append(held);
    if bytes.is_empty() || !machine.strikes(Condition::Tampering) {
        return Some(bytes);
    }
    let harm = *pick(&["lost", "repeated", "reordered", "altered", "held back", "cut off"]);
    reach(format!("fault: network bytes {harm}"));
    match harm {
        "lost" => bytes.clear(),
        "repeated" => bytes.extend_from_within(..),
        "reordered" => *held = mem::take(&mut bytes),
        "altered" => flip_bit(&mut bytes),
        // For long enough that the peer gives up, and goes on through another connection.
        "held back" => sleep(Duration::from_millis(15_000 + below(15_000))).await,
        _ => return None,
    }
    Some(bytes)
}
