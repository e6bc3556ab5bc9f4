//! A stream in files: making it, publishing to it, and getting and removing messages by position.
//!
//! A message too large for the server goes in parts. The leading ones are stored first and marked;
//! the last lists their positions, and its own position is the message's. So publishers may
//! interleave, and a reader may begin anywhere.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use async_nats::{HeaderMap, StatusCode};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{Connection, Error, connection::garbled, durability, error::Fault};

const LEADING: &str = "Cloister-Part";
const PARTS: &str = "Cloister-Parts";
/// What a part leaves of `max_payload` for its headers.
const HEADER_BYTES: usize = 8 << 10;
const MOST_PARTS: usize = 256;
/// The other servers of a cluster may restart unnoticed, so they are checked again after this time.
const CHECK_LASTS: Duration = Duration::from_secs(60);

const NO_MESSAGE: u64 = 10037;
const NO_SEQUENCE: u64 = 10043;
const NOT_DELETED: u64 = 10057;
const NAME_IN_USE: u64 = 10058;
const NO_STREAM: u64 = 10059;

/// The stream `cloister-NAME`, which takes the subjects `cloister.NAME.>`. Clones share a connection.
#[derive(Clone, Debug)]
pub struct Stream {
    pub(crate) connection: Connection,
    pub(crate) name: String,
    prefix: String,
    /// The most that it puts together from parts.
    assembled_bytes: usize,
    /// For a synced stream: through which server, and when, its servers last passed the check.
    checked: Option<Arc<Mutex<Option<Checked>>>>,
}

#[derive(Debug)]
struct Checked {
    /// It changes at each start of a server, and so whenever its settings can.
    server_id: String,
    at: Instant,
}

/// Past either limit, the oldest messages go. By default all stay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// How long a message stays.
    pub age: Option<Duration>,
    /// How much the stream may hold.
    pub bytes: Option<u64>,
}

/// What a stream holds. Positions begin at 1, and an empty stream has `first == last + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The oldest position.
    pub first: u64,
    /// The newest position.
    pub last: u64,
    /// The size of all messages.
    pub bytes: u64,
}

/// A stored message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Its place in the stream.
    pub position: u64,
    /// Without the stream's prefix.
    pub subject: String,
    /// Whole, even if it was stored in parts.
    pub payload: Bytes,
}

impl Stream {
    /// The largest payload. With a `max_payload` under 264 KiB it is less: 256 parts.
    pub const MESSAGE_BYTES: usize = 64 << 20;

    /// Names a stream, in letters, digits, `-` and `_`. The server is not asked.
    pub fn new(connection: &Connection, name: &str) -> Result<Self, Error> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=128).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(Error::StreamName);
        }
        let (name, prefix) = (format!("cloister-{name}"), format!("cloister.{name}."));
        Ok(Self {
            connection: connection.clone(),
            name,
            prefix,
            assembled_bytes: Self::MESSAGE_BYTES,
            checked: None,
        })
    }

    /// The same stream, for messages that must survive a power cut. It is made and published to only
    /// while its servers sync each message before they acknowledge it.
    pub fn synced(self) -> Self {
        Self { checked: Some(Arc::default()), ..self }
    }

    /// The same stream, for a caller whose messages take at most this much. Whoever can write to a
    /// stream could otherwise have each of its readers hold [`MESSAGE_BYTES`](Self::MESSAGE_BYTES).
    pub fn at_most(self, bytes: usize) -> Self {
        Self { assembled_bytes: bytes.min(Self::MESSAGE_BYTES), ..self }
    }

    /// As the server knows it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes it, with the address's replicas, or gives these settings to the one that is there.
    pub async fn create(&self, retention: Retention) -> Result<(), Error> {
        let nanoseconds = |time: Duration| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX);
        let window = retention.age.unwrap_or(Duration::MAX).min(Duration::from_secs(120));
        let config = json!({
            "name": self.name,
            "subjects": [format!("{}>", self.prefix)],
            "storage": "file",
            "retention": "limits",
            "discard": "old",
            "max_age": retention.age.map_or(0, nanoseconds),
            "max_bytes": retention.bytes.map_or(-1, |bytes| bytes.try_into().unwrap_or(i64::MAX)),
            "duplicate_window": nanoseconds(window),
            "num_replicas": self.connection.address.replicas(),
            "allow_direct": true,
        });
        match self.call("STREAM.CREATE", config.clone()).await {
            Err(Error::Refused { code: NAME_IN_USE, .. }) => {
                self.call("STREAM.UPDATE", config).await
            }
            outcome => outcome,
        }?;
        self.connection.retry(|| self.check_synced()).await
    }

    async fn check_synced(&self) -> Result<(), Fault> {
        let Some(checked) = &self.checked else { return Ok(()) };
        let checked = || checked.lock().unwrap_or_else(PoisonError::into_inner);
        let server_id = self.connection.client.server_info().server_id;
        let holds = |last: &Checked| last.server_id == server_id && last.at.elapsed() < CHECK_LASTS;
        if !checked().as_ref().is_some_and(holds) {
            let info = self.try_call("STREAM.INFO", &Value::Null).await?;
            durability::check(&self.connection, &info).await?;
            *checked() = Some(Checked { server_id, at: Instant::now() });
        }
        Ok(())
    }

    /// Removes it with all its messages, if it is there.
    pub async fn delete(&self) -> Result<(), Error> {
        match self.call("STREAM.DELETE", Value::Null).await {
            Err(Error::NoStream { .. }) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// The most bytes that it may hold, if it has such a limit.
    pub async fn size_limit(&self) -> Result<Option<u64>, Error> {
        Ok(self.call("STREAM.INFO", Value::Null).await?["config"]["max_bytes"].as_u64())
    }

    /// What it holds now.
    pub async fn bounds(&self) -> Result<Bounds, Error> {
        self.connection.retry(|| self.try_bounds()).await
    }

    pub(crate) async fn try_bounds(&self) -> Result<Bounds, Fault> {
        let info = self.try_call("STREAM.INFO", &Value::Null).await?;
        let number = |name| info["state"][name].as_u64().ok_or_else(garbled);
        let (last, is_empty) = (number("last_seq")?, number("messages")? == 0);
        let first = if is_empty { last.saturating_add(1) } else { number("first_seq")? };
        Ok(Bounds { first, last, bytes: number("bytes")? })
    }

    /// Returns the message's position once the server has acknowledged it. Within two minutes (or
    /// the retention, if shorter) an `id` is stored once, and its first position is returned again.
    /// Later, a retry stores a duplicate.
    pub async fn publish(&self, subject: &str, id: &str, payload: Bytes) -> Result<u64, Error> {
        let payloads = self.connection.client.max_payload();
        let size = payloads.saturating_sub(HEADER_BYTES).max(1);
        let most = Self::MESSAGE_BYTES.min(size.saturating_mul(MOST_PARTS));
        if payload.len() > most {
            let reason =
                format!("with a max_payload of {payloads}, a message may take {most} bytes");
            return Err(self.connection.refused(0, reason));
        } else if id.len() > 256 || !id.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::MessageId);
        }
        let leading = payload.len().saturating_sub(1) / size;
        let parts = stream::iter(0..leading).map(|part| {
            let bytes = payload.slice(part * size..(part + 1) * size);
            self.store(subject, format!("{id} {part}"), Some((LEADING, part.to_string())), bytes)
        });
        let positions: Vec<u64> = parts.buffered(4).try_collect().await?;
        let list = positions.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        let mark = (leading > 0).then_some((PARTS, list));
        self.store(subject, id.into(), mark, payload.slice(leading * size..)).await
    }

    async fn store(
        &self,
        subject: &str,
        id: String,
        mark: Option<(&'static str, String)>,
        payload: Bytes,
    ) -> Result<u64, Error> {
        let mut headers = HeaderMap::new();
        for (name, value) in mark.into_iter().chain([("Nats-Msg-Id", id)]) {
            headers.insert(name, value);
        }
        let attempt = || async {
            self.check_synced().await?;
            let subject = format!("{}{subject}", self.prefix);
            let reply = self.request(subject, Some(headers.clone()), payload.clone()).await?;
            self.connection.answer(&reply.payload)?["seq"].as_u64().ok_or_else(garbled)
        };
        self.connection.retry(attempt).await
    }

    /// The payload at a position, or `None` if it is not there, or no longer whole.
    pub async fn get(&self, position: u64) -> Result<Option<Bytes>, Error> {
        match self.fetch(position).await? {
            Some(last) if !is_leading(&last) => self.assemble(&last).await,
            _ => Ok(None),
        }
    }

    async fn fetch(&self, position: u64) -> Result<Option<async_nats::Message>, Error> {
        let wanted = json!({ "seq": position });
        let attempt = || async {
            let subject = format!("$JS.API.DIRECT.GET.{}", self.name);
            let reply = self.request(subject, None, wanted.to_string().into()).await?;
            if reply.status.is_none_or(|status| status == StatusCode::OK) {
                return Ok(Some(reply));
            }
            // A replica that lags may have answered. Only the leader knows that a message has gone.
            match self.try_call("STREAM.MSG.GET", &wanted).await {
                Err(Fault::Permanent(Error::Refused { code: NO_MESSAGE, .. })) => Ok(None),
                outcome => outcome.and(Err(Fault::Transient("its replicas lag".into()))),
            }
        };
        self.connection.retry(attempt).await
    }

    pub(crate) async fn assemble(
        &self,
        last: &async_nats::Message,
    ) -> Result<Option<Bytes>, Error> {
        let Some(list) = header(last, PARTS) else { return Ok(Some(last.payload.clone())) };
        let mut whole = Vec::new();
        for (count, position) in list.split(',').enumerate() {
            let position = position.parse().ok().filter(|_| count < MOST_PARTS);
            let Some(position) = position else { return Ok(None) };
            match self.fetch(position).await? {
                // A part counts only in its own place, so a list cannot name one many times.
                Some(part)
                    if header(&part, LEADING) == Some(&count.to_string())
                        && whole.len() + part.payload.len() + last.payload.len()
                            <= self.assembled_bytes =>
                {
                    whole.extend_from_slice(&part.payload);
                }
                _ => return Ok(None),
            }
        }
        whole.extend_from_slice(&last.payload);
        Ok(Some(whole.into()))
    }

    /// Frees one message, if it is there. Leading parts have positions of their own.
    pub async fn remove(&self, position: u64) -> Result<(), Error> {
        match self.call("STREAM.MSG.DELETE", json!({ "seq": position, "no_erase": true })).await {
            Err(Error::Refused { code: NO_MESSAGE | NO_SEQUENCE | NOT_DELETED, .. }) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub(crate) fn own_subject(&self, subject: &str) -> String {
        subject.strip_prefix(&self.prefix).unwrap_or(subject).into()
    }

    /// A request that the stream itself answers.
    async fn request(
        &self,
        subject: String,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<async_nats::Message, Fault> {
        match self.connection.request(subject, headers, payload).await? {
            Some(reply) => Ok(reply),
            None => {
                self.try_bounds().await?;
                Err(Fault::Transient(format!("the stream {} does not answer", self.name)))
            }
        }
    }

    async fn call(&self, verb: &str, arguments: Value) -> Result<Value, Error> {
        self.connection.retry(|| self.try_call(verb, &arguments)).await
    }

    pub(crate) async fn try_call(&self, verb: &str, arguments: &Value) -> Result<Value, Fault> {
        match self.connection.call(&format!("{verb}.{}", self.name), arguments).await {
            Err(Fault::Permanent(Error::Refused { address, code: NO_STREAM, .. })) => {
                Err(Error::NoStream { address, stream: self.name.clone() }.into())
            }
            outcome => outcome,
        }
    }
}

pub(crate) fn is_leading(message: &async_nats::Message) -> bool {
    header(message, LEADING).is_some()
}

fn header<'a>(message: &'a async_nats::Message, name: &str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get(name)?.as_str())
}
