//! One service's rows. Each step is one statement, and so sees one moment and is whole or not at all.

use cloister_runtime::protocol::Head;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, Row, Statement};

use super::connection::{Failure, Server};
use crate::store::files::{Keys, is_key_name};
use crate::store::receipt::RecordId;
use crate::store::{DELETION_BYTES, DELETION_COST, Extend, MAX_RECORD, PAGE_BYTES, Page};

const FORMAT: i32 = 1;
/// Advisory locks have two numbers: one of these, and one for the service.
const SCHEMA_LOCK: i32 = 0x636c_7300;
const TURN_LOCK: i32 = SCHEMA_LOCK + 1;
const SERVING_LOCK: i32 = SCHEMA_LOCK + 2;
/// How long a replica queues for the turn before it sees to its readers again.
const TURN_WAIT_MS: u32 = 500;

/// The log begins at `first`, with a snapshot. Records from `kept`, the snapshot before, stay for
/// replicas that are a little behind.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS cloister_logs (
        service text PRIMARY KEY, format integer NOT NULL,
        kept bigint NOT NULL, first bigint NOT NULL, last bigint NOT NULL, hash bytea NOT NULL,
        kit bytea);
    CREATE TABLE IF NOT EXISTS cloister_keys (
        service text, name text, sealed bytea NOT NULL, PRIMARY KEY (service, name));
    CREATE TABLE IF NOT EXISTS cloister_records (
        service text, position bigint, record bytea NOT NULL, PRIMARY KEY (service, position));
    ALTER TABLE cloister_records ALTER record SET STORAGE EXTERNAL";

/// Of two that race, the second waits for the row, finds another hash there, and changes nothing.
const EXTEND: &str = "
    WITH log AS (
        UPDATE cloister_logs SET last = $3, hash = $4, first = greatest(first, $6::bigint),
            kept = CASE WHEN $6 > first THEN first ELSE kept END
        WHERE service = $1 AND hash = $2 RETURNING kept)
    INSERT INTO cloister_records SELECT $1, $3, $5 FROM log";

/// Deletes the oldest records before `kept`: about `$2` bytes, of which each record counts `$3` more.
const DELETE_SOME: &str = "
    DELETE FROM cloister_records WHERE service = $1 AND position <= (
        SELECT max(position) FROM (
            SELECT position, sum(cost) OVER (ORDER BY position) - cost AS before FROM (
                SELECT position, length(record) + $3 AS cost FROM cloister_records
                WHERE service = $1
                    AND position < (SELECT kept FROM cloister_logs WHERE service = $1)
                ORDER BY position LIMIT $2 / $3) AS oldest) AS summed
        WHERE before < $2)
    RETURNING position";

const PAGE: &str = "
    SELECT last, hash, position, record FROM cloister_logs LEFT JOIN LATERAL (
        SELECT position, record,
            sum(length(record)) OVER (ORDER BY position) - length(record) AS before
        FROM cloister_records
        WHERE service = $1 AND position >= coalesce(nullif($2::bigint, 0), first)
        ORDER BY position LIMIT 1024) AS page ON before < $3::bigint
    WHERE service = $1 ORDER BY position";

/// A session, and the service that it is about.
pub(super) struct Tables {
    client: Client,
    service: String,
    lock: i32,
    extend: Statement,
    page: Statement,
    has_turn: bool,
    /// The `keep_from` that needs no repeating.
    kept_from: u64,
    /// Records before `kept` may remain.
    has_dropped: bool,
}

impl Tables {
    /// Makes the tables if they are not there.
    pub fn open(server: &Server, service: &str) -> Result<Self, Failure> {
        let client = server.connect()?;
        let (extend, page) = server.wait(async {
            let missing = "SELECT to_regclass('cloister_records') IS NULL";
            if client.query_one(missing, &[]).await?.try_get(0)? {
                let lock = format!("SELECT pg_advisory_xact_lock({SCHEMA_LOCK}, 0)");
                client.batch_execute(&format!("{lock}; {SCHEMA}")).await?;
            }
            Ok((client.prepare(EXTEND).await?, client.prepare(PAGE).await?))
        })?;
        let lock = (crc32fast::hash(service.as_bytes()) >> 1) as i32;
        Ok(Self {
            client,
            service: service.into(),
            lock,
            extend,
            page,
            has_turn: false,
            kept_from: 0,
            has_dropped: true,
        })
    }

    pub fn run(&self, server: &Server, statements: &str) -> Result<(), Failure> {
        server.wait(self.client.batch_execute(statements))
    }

    /// The service is `$1`.
    fn query(
        &self,
        server: &Server,
        statement: &str,
        more: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, Failure> {
        let parameters = [&[(&self.service as _, Type::TEXT)], more].concat();
        server.wait(self.client.query_typed(statement, &parameters))
    }

    /// Keeps restores out. The database ends the session, and its turn, if the replica hangs.
    pub fn begin_serving(&self, server: &Server) -> Result<(), Failure> {
        let lock = format!("SELECT pg_advisory_lock_shared({SERVING_LOCK}, {})", self.lock);
        self.run(server, &format!("SET idle_session_timeout = '5s'; {lock}"))
    }

    pub fn syncs(&self, server: &Server) -> Result<bool, Failure> {
        let fsync = "SELECT current_setting('fsync')::boolean";
        server.wait(async { self.client.query_one(fsync, &[]).await?.try_get(0) })
    }

    /// Keeps replicas out until the transaction ends. False if one is connected.
    pub fn exclude_replicas(&self, server: &Server) -> Result<bool, Failure> {
        let lock = format!("SELECT pg_try_advisory_xact_lock({SERVING_LOCK}, {})", self.lock);
        server.wait(async { self.client.query_one(&lock, &[]).await?.try_get(0) })
    }

    pub fn take_turn(&mut self, server: &Server) -> Result<bool, Failure> {
        if !self.has_turn {
            let lock = format!("SELECT pg_advisory_lock({TURN_LOCK}, {})", self.lock);
            let lock = format!("SET LOCAL lock_timeout = {TURN_WAIT_MS}; {lock}");
            self.has_turn = server.wait(async {
                match self.client.batch_execute(&lock).await {
                    // The lock may have come just as the time ran out.
                    Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                        self.client.batch_execute(&self.unlock()).await.map(|()| false)
                    }
                    outcome => outcome.map(|()| true),
                }
            })?;
        }
        Ok(self.has_turn)
    }

    pub fn end_turn(&mut self, server: &Server) -> Result<(), Failure> {
        match std::mem::take(&mut self.has_turn) {
            true => self.run(server, &self.unlock()),
            false => Ok(()),
        }
    }

    fn unlock(&self) -> String {
        format!("SELECT pg_advisory_unlock({TURN_LOCK}, {})", self.lock)
    }

    /// `None` if the service has no state here.
    pub fn keys(&self, server: &Server) -> Result<Option<Keys>, Failure> {
        let all = "SELECT format, kit, name, sealed FROM cloister_logs
            LEFT JOIN cloister_keys USING (service) WHERE service = $1 ORDER BY name";
        let rows = self.query(server, all, &[])?;
        let Some(log) = rows.first() else { return Ok(None) };
        let format: i32 = field(log, 0)?;
        if format != FORMAT {
            return Err(Failure::Permanent(format!("its format, {format}, needs a newer release")));
        }
        let mut keys = Keys { sealed: Vec::new(), kit: field(log, 1)? };
        for row in &rows {
            if let Some(name) = field::<Option<String>>(row, 2)?.filter(|name| is_key_name(name)) {
                keys.sealed.push((name, field(row, 3)?));
            }
        }
        Ok(Some(keys))
    }

    /// The next records, and the hash of the newest, which they must lead to.
    pub fn page(&self, server: &Server, from: u64) -> Result<(Page, [u8; 32]), Failure> {
        let (page, last, hash) = self.read(server, from)?;
        let agrees = match page.records.last() {
            Some((position, record)) => page.more || Head::of(*position, record).hash.0 == hash,
            None => from > last,
        };
        match agrees {
            true => Ok((page, hash)),
            false => Err(damaged(&format!("log record {last} is missing or was altered"))),
        }
    }

    /// The next records, of which none may be missing.
    pub fn whole_records(&self, server: &Server, from: u64) -> Result<Page, Failure> {
        let page = self.page(server, from)?.0;
        let first = page.records.first().filter(|_| from == 0).map_or(from, |(first, _)| *first);
        match page.records.iter().zip(first..).find(|((position, _), due)| position != due) {
            Some(((position, _), _)) => {
                Err(damaged(&format!("log record {position} does not follow the one before")))
            }
            None => Ok(page),
        }
    }

    /// The next records, as they are.
    pub fn records(&self, server: &Server, from: u64) -> Result<Page, Failure> {
        Ok(self.read(server, from)?.0)
    }

    /// The record that the service's row names as the newest.
    pub fn newest(&self, server: &Server) -> Result<RecordId, Failure> {
        let (_, last, _) = self.read(server, i64::MAX as u64)?;
        let page = self.records(server, last)?;
        let newest = page.records.first().map(|(at, record)| RecordId::of(*at, record));
        Ok(newest.unwrap_or(RecordId::UNKNOWN))
    }

    fn read(&self, server: &Server, from: u64) -> Result<(Page, u64, [u8; 32]), Failure> {
        let (start, bytes) = (from as i64, PAGE_BYTES as i64);
        let rows = server.wait(self.client.query(&self.page, &[&self.service, &start, &bytes]))?;
        let log = rows.first().ok_or_else(|| damaged("this service's log is gone"))?;
        let last = field::<i64>(log, 0)? as u64;
        let hash = field::<&[u8]>(log, 1)?.try_into().unwrap_or_default();
        let mut page = Page::default();
        for row in &rows {
            let Some(position) = field::<Option<i64>>(row, 2)? else { break };
            let record: &[u8] = field(row, 3)?;
            if record.len() > MAX_RECORD {
                return Err(damaged("a record is larger than any can be"));
            } else if !page.offer(position as u64, record) {
                break;
            }
        }
        page.more = page.records.last().is_some_and(|(position, _)| *position < last);
        Ok((page, last, hash))
    }

    /// Whether the record is now in the log. Repeating it is harmless.
    pub fn extend(&mut self, server: &Server, extend: &Extend) -> Result<bool, Failure> {
        let Extend { previous, append } = extend;
        let (position, record) = (append.position as i64, &append.record);
        let hash = Head::of(append.position, record).hash.0;
        let keep_from = if append.keep_from > self.kept_from { append.keep_from as i64 } else { 0 };
        let parameters: [&(dyn ToSql + Sync); 6] =
            [&self.service, &&previous[..], &position, &&hash[..], record, &keep_from];
        if server.wait(self.client.execute(&self.extend, &parameters))? == 1 {
            self.kept_from = append.keep_from;
            self.has_dropped |= keep_from > 0;
            return Ok(true);
        }
        // An earlier try may have been committed, and only its answer lost. Then this write waits
        // for a synchronous standby, as that one may not have.
        let own = "UPDATE cloister_logs SET last = last WHERE service = $1 AND EXISTS (
            SELECT FROM cloister_records WHERE service = $1 AND position = $2 AND record = $3)
            RETURNING last";
        Ok(!self.query(server, own, &[(&position, Type::INT8), (record, Type::BYTEA)])?.is_empty())
    }

    /// Deletes some of the records that are no longer kept, and says whether any may remain.
    pub fn tidy(&mut self, server: &Server) -> Result<bool, Failure> {
        let (bytes, cost) = (DELETION_BYTES as i32, DELETION_COST as i32);
        let sizes = [(&bytes as _, Type::INT4), (&cost as _, Type::INT4)];
        self.has_dropped = self.has_dropped && !self.query(server, DELETE_SOME, &sizes)?.is_empty();
        Ok(self.has_dropped)
    }

    pub fn set_kit(&self, server: &Server, kit: &[u8]) -> Result<(), Failure> {
        let update = "UPDATE cloister_logs SET kit = $2 WHERE service = $1";
        self.query(server, update, &[(&kit, Type::BYTEA)]).map(drop)
    }

    /// Drops the log, within a transaction that goes on with [`insert`](Self::insert).
    pub fn clear(&self, server: &Server) -> Result<(), Failure> {
        ["cloister_records", "cloister_keys", "cloister_logs"].iter().try_for_each(|table| {
            self.query(server, &format!("DELETE FROM {table} WHERE service = $1"), &[]).map(drop)
        })
    }

    /// Adds records, within a transaction that ends with [`install`](Self::install).
    pub fn insert(&self, server: &Server, records: &[(u64, Vec<u8>)]) -> Result<(), Failure> {
        let (positions, records): (Vec<_>, Vec<_>) =
            records.iter().map(|(position, record)| (*position as i64, &record[..])).unzip();
        let insert = "INSERT INTO cloister_records SELECT $1, * FROM unnest($2, $3)";
        let columns = [(&positions as _, Type::INT8_ARRAY), (&records as _, Type::BYTEA_ARRAY)];
        self.query(server, insert, &columns).map(drop)
    }

    /// Makes the inserted records, of which `head` is the last, a log with these keys.
    pub fn install(&self, server: &Server, keys: &Keys, head: Head) -> Result<(), Failure> {
        for (name, sealed) in &keys.sealed {
            let insert = "INSERT INTO cloister_keys VALUES ($1, $2, $3)";
            self.query(server, insert, &[(name, Type::TEXT), (sealed, Type::BYTEA)])?;
        }
        let insert = "INSERT INTO cloister_logs
            SELECT $1, $2, min(position), min(position), max(position), $3, $4
            FROM cloister_records WHERE service = $1";
        let hash = &head.hash.0[..];
        let values =
            [(&FORMAT as _, Type::INT4), (&hash as _, Type::BYTEA), (&keys.kit as _, Type::BYTEA)];
        self.query(server, insert, &values).map(drop)
    }
}

fn field<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, Failure> {
    row.try_get(index).map_err(|error| damaged(&error.to_string()))
}

fn damaged(reason: &str) -> Failure {
    Failure::Permanent(format!(
        "it is damaged: {reason}; put back its newest copy, or restore a backup"
    ))
}
