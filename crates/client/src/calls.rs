//! Carries many calls over one TLS stream: numbers them, writes their frames, and sorts the answers.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use cloister_runtime::{
    Refusal,
    codec::{exactly, push_frame, split_frame, take},
    protocol::{BEAT_MS, ClientFrame, Control, MAX_FRAME, ServerFrame},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};

use crate::{error::Error, seen::MarkRecorder};

/// An enclave sends a heartbeat every two seconds, so this much silence means that its frames are
/// not arriving.
const SILENCE: Duration = Duration::from_secs(20);
/// With this much received and not yet taken by the application, no more is read.
const MAX_UNTAKEN: usize = 16 << 20;

/// Starts calls on one stream, which closes when the last clone and the last call are dropped.
#[derive(Clone)]
pub struct Calls {
    frames: mpsc::UnboundedSender<Vec<u8>>,
    table: Arc<Mutex<Table>>,
}

/// Does the I/O for a [`Calls`].
pub struct Driver {
    outgoing: mpsc::UnboundedReceiver<Vec<u8>>,
    table: Arc<Mutex<Table>>,
}

/// A [`Calls`] that does not keep the stream open.
pub struct WeakCalls {
    frames: mpsc::WeakUnboundedSender<Vec<u8>>,
    table: Arc<Mutex<Table>>,
}

/// One call's answers.
pub struct Call {
    calls: Calls,
    number: u64,
    /// `None` once the call has ended.
    messages: Option<mpsc::UnboundedReceiver<Message>>,
}

/// Why a stream ended.
#[derive(Clone)]
pub enum Ended {
    Goodbye(Refusal),
    Lost(String),
    Tampered,
    Protocol,
}

#[derive(Default)]
struct Table {
    last_number: u64,
    open: HashMap<u64, mpsc::UnboundedSender<Message>>,
    ended: Option<Ended>,
}

enum Message {
    Item(Vec<u8>, OwnedSemaphorePermit),
    Reply(Vec<u8>),
    Refused(Refusal),
}

impl Calls {
    pub fn new() -> (Self, Driver) {
        let ((frames, outgoing), table) = (mpsc::unbounded_channel(), Arc::<Mutex<_>>::default());
        (Self { frames, table: table.clone() }, Driver { outgoing, table })
    }

    pub fn downgrade(&self) -> WeakCalls {
        WeakCalls { frames: self.frames.downgrade(), table: self.table.clone() }
    }

    /// Why the stream has ended, if it has.
    pub fn ended(&self) -> Option<Error> {
        lock(&self.table).ended.clone().map(Into::into)
    }

    /// Whether both use one stream.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.table, &other.table)
    }

    /// Makes a request that the runtime answers, and not the service.
    pub async fn control<R: DeserializeOwned>(&self, request: Control) -> Result<R, Error> {
        let mut call = self.begin(|number| ClientFrame::Control(number, request), &())?;
        call.next().await?.ok_or(Error::Protocol)
    }

    pub fn begin(
        &self,
        header: impl FnOnce(u64) -> ClientFrame,
        body: &impl Serialize,
    ) -> Result<Call, Error> {
        // The lock is held until the frame is queued, so that numbers rise on the wire.
        let mut table = lock(&self.table);
        if let Some(ended) = &table.ended {
            return Err(ended.clone().into());
        }
        let number = table.last_number + 1;
        let mut frame = Vec::new();
        push_frame(&mut frame, &(header(number), body), MAX_FRAME)
            .map_err(|_| Refusal::limit(format!("a request may take at most {MAX_FRAME} bytes")))?;
        let (sender, messages) = mpsc::unbounded_channel();
        table.last_number = number;
        table.open.insert(number, sender);
        let _ = self.frames.send(frame);
        Ok(Call { calls: self.clone(), number, messages: Some(messages) })
    }
}

impl WeakCalls {
    pub fn upgrade(&self) -> Option<Calls> {
        Some(Calls { frames: self.frames.upgrade()?, table: self.table.clone() })
    }
}

impl Driver {
    /// Reads and writes until the stream ends, and says why it did.
    pub async fn run(
        &mut self,
        stream: impl AsyncRead + AsyncWrite,
        marks: Option<MarkRecorder>,
    ) -> Ended {
        let (reader, writer) = tokio::io::split(stream);
        let write = async {
            match write_frames(writer, &mut self.outgoing).await {
                Ok(()) => Ended::Lost("it was closed".into()),
                // The enclave may have said why it closed the stream, and the reader will find that.
                Err(_) => std::future::pending().await,
            }
        };
        tokio::select! { ended = read_frames(reader, &self.table, marks) => ended, ended = write => ended }
    }

    /// Fails every open call, and all later ones, for this reason.
    pub fn finish(self, ended: Ended) {
        let mut table = lock(&self.table);
        table.ended = Some(ended);
        table.open.clear();
    }
}

impl Call {
    pub async fn next<R: DeserializeOwned>(&mut self) -> Result<Option<R>, Error> {
        let Some(messages) = &mut self.messages else { return Ok(None) };
        let message = messages.recv().await;
        if !matches!(message, Some(Message::Item(..))) {
            self.messages = None;
        }
        let decode = |bytes: &[u8]| exactly(bytes).map(Some).or(Err(Error::Protocol));
        match message {
            Some(Message::Item(bytes, _room)) => decode(&bytes),
            Some(Message::Reply(bytes)) => decode(&bytes),
            Some(Message::Refused(refusal)) => Err(refusal.into()),
            None => Err(self.calls.ended().unwrap_or(Error::Protocol)),
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if lock(&self.calls.table).open.remove(&self.number).is_some() {
            let _ = self.calls.frames.send(bodiless(&ClientFrame::Cancel(self.number)));
        }
    }
}

fn lock(table: &Mutex<Table>) -> MutexGuard<'_, Table> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

fn bodiless(header: &ClientFrame) -> Vec<u8> {
    let mut frame = Vec::new();
    let _ = push_frame(&mut frame, header, MAX_FRAME);
    frame
}

async fn write_frames(
    mut writer: impl AsyncWrite + Unpin,
    frames: &mut mpsc::UnboundedReceiver<Vec<u8>>,
) -> io::Result<()> {
    let beat = || Some(bodiless(&ClientFrame::Beat));
    while let Some(mut bytes) =
        timeout(Duration::from_millis(BEAT_MS), frames.recv()).await.unwrap_or_else(|_| beat())
    {
        while bytes.len() < 16 << 10
            && let Ok(more) = frames.try_recv()
        {
            bytes.extend(more);
        }
        writer.write_all(&bytes).await?;
        writer.flush().await?;
    }
    let _ = timeout(SILENCE, writer.shutdown()).await;
    Ok(())
}

async fn read_frames(
    mut reader: impl AsyncRead + Unpin,
    table: &Mutex<Table>,
    mut marks: Option<MarkRecorder>,
) -> Ended {
    let room = Arc::new(Semaphore::new(MAX_UNTAKEN));
    let (mut buffer, mut last_read) = (Vec::new(), 0);
    loop {
        // Many connections carry only a few short frames.
        buffer.reserve(if last_read < 256 { 256 } else { 16 << 10 });
        match timeout(SILENCE, reader.read_buf(&mut buffer)).await {
            Err(_) => {
                return Ended::Lost(format!("it said nothing for {} seconds", SILENCE.as_secs()));
            }
            Ok(Err(error)) => return error.into(),
            Ok(Ok(0)) => return Ended::Lost("the service closed it".into()),
            Ok(Ok(length)) => last_read = length,
        }
        let mut rest = &buffer[..];
        loop {
            let (frame, after) = match split_frame(rest, MAX_FRAME) {
                Ok(Some(parts)) => parts,
                Ok(None) => break,
                Err(_) => return Ended::Protocol,
            };
            rest = after;
            let Ok((header, body)) = take(frame) else { return Ended::Protocol };
            if let Some(marks) = &mut marks {
                marks.observe(&header, body);
            }
            let (number, message) = match header {
                ServerFrame::Item(number) => {
                    match room.clone().acquire_many_owned(frame.len() as u32 + 64).await {
                        Ok(permit) => (number, Message::Item(body.to_vec(), permit)),
                        Err(_) => return Ended::Protocol,
                    }
                }
                ServerFrame::Reply(number) => (number, Message::Reply(body.to_vec())),
                ServerFrame::Refused(number, refusal) => (number, Message::Refused(refusal)),
                ServerFrame::Goodbye(refusal) => return Ended::Goodbye(refusal),
                ServerFrame::Mark(_) | ServerFrame::Beat => continue,
            };
            let open = &mut lock(table).open;
            let call = if matches!(message, Message::Item(..)) {
                open.get(&number).cloned()
            } else {
                open.remove(&number)
            };
            let _ = call.map(|call| call.send(message));
        }
        buffer.drain(..buffer.len() - rest.len());
    }
}

impl From<io::Error> for Ended {
    fn from(error: io::Error) -> Self {
        use rustls::{
            AlertDescription::{BadRecordMac, DecodeError, RecordOverflow, UnexpectedMessage},
            Error::{
                AlertReceived, DecryptError, InappropriateMessage, InvalidMessage,
                PeerSentOversizedRecord,
            },
        };
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(
                DecryptError
                | InvalidMessage(_)
                | PeerSentOversizedRecord
                | InappropriateMessage { .. },
            ) => Self::Tampered,
            Some(AlertReceived(
                BadRecordMac | DecodeError | RecordOverflow | UnexpectedMessage,
            )) => Self::Tampered,
            _ if error.kind() == ErrorKind::UnexpectedEof => {
                Self::Lost("the host closed it".into())
            }
            _ => Self::Lost(error.to_string()),
        }
    }
}

impl From<Ended> for Error {
    fn from(ended: Ended) -> Self {
        match ended {
            Ended::Goodbye(refusal) => Self::Refused(refusal),
            Ended::Lost(reason) => Self::Disconnected(reason),
            Ended::Tampered => Self::Tampered,
            Ended::Protocol => Self::Protocol,
        }
    }
}
