//! Keeps a subscriber's stream of deliveries open, at whichever router answers.
//!
//! The router has a named inbox. For an unnamed one, the subscriber brings its place and its filters.

use std::{
    collections::BTreeMap,
    mem,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use cloister_client::Connection;
use cloister_pubsub_enclave::{
    limits::{BATCH_FILTER_BYTES, BATCH_FILTERS},
    protocol::{Opening, Progress, Reply, Request},
};

use super::{Drain, Stage, Subscriber, Subscription};
use crate::{Error, Event, RefusalKind, Router, inboxes, session};

impl Subscriber {
    /// Makes a request about the inbox, which does no harm if it arrives twice.
    pub(super) async fn call(&mut self, request: &Request) -> Result<Reply, Error> {
        loop {
            match self.restore().await?.call(request).await {
                Ok(reply) => return Ok(reply),
                Err(error) => self.recover(error.into()).await?,
            }
        }
    }

    /// Takes one step on the network. All items must have been taken. It is cancel-safe.
    pub(super) async fn receive(&mut self) -> Result<(), Error> {
        self.is_wanted = true;
        let connection = self.restore().await?;
        // These replies are not needed, and the stream of deliveries will report a lost connection.
        if self.drop_items() | mem::take(&mut self.owes_acknowledgement) {
            let (inbox, position) = (self.inbox.clone(), self.position);
            let _ = connection.start(&Request::Acknowledge { inbox, position });
        }
        if let Drain::Wanted = self.drain {
            let call = connection.start(&Request::Drain { inbox: self.inbox.clone() });
            self.drain = Drain::Asked { _call: call.ok() };
        }
        if !self.removed.is_empty() {
            return Ok(());
        }
        match self.next_reply().await {
            Ok(Reply::Deliveries(items)) => self.items = items.into(),
            Ok(Reply::Reached(progress)) => {
                let Progress { place, gap, is_drained, newest_read } = *progress;
                (self.place, self.gap, self.owes_acknowledgement) = (place, gap, true);
                if is_drained && matches!(self.drain, Drain::Asked { .. }) {
                    self.drain = Drain::Idle;
                }
                self.publishers.place_advanced();
                self.silence.note(&newest_read);
            }
            Ok(Reply::Removed(ids)) => ids.into_iter().for_each(|id| self.note_removal(id)),
            Ok(_) => return Err(Error::PROTOCOL),
            Err(error) => {
                (self.stream, self.was_refused) = (None, !error.is_transient());
                session::recover(&self.session, error)?;
            }
        }
        Ok(())
    }

    /// Opens the stream again, and moves past what had been taken from the last one. A router that was
    /// killed may have saved an earlier position.
    pub(super) async fn pass_repeats(&mut self) -> Result<(), Error> {
        (self.stream, self.gap) = (None, None);
        self.restore().await?;
        while let Some(event) = self.next_queued().await? {
            if !matches!(event, Event::Removed(_)) {
                self.position.next -= 1;
                break;
            }
        }
        Ok(())
    }

    async fn next_reply(&mut self) -> Result<Reply, Error> {
        let stream = self.stream.as_mut().ok_or(Error::PROTOCOL)?;
        stream.next().await?.ok_or(Error::PROTOCOL)
    }

    /// Discards the last reply's items, and returns whether there were any.
    fn drop_items(&mut self) -> bool {
        self.taken = 0;
        !mem::take(&mut self.items).is_empty()
    }

    /// A connection to a router that has the inbox with all its filters. It is cancel-safe.
    pub(super) async fn restore(&mut self) -> Result<Connection<Router>, Error> {
        loop {
            // A stream is read to its end even if its connection has ended, until the session gives
            // that connection up.
            self.stream.take_if(|stream| !self.session.holds(&stream.connection()));
            let connection = match &self.stream {
                Some(stream) => stream.connection(),
                None => self.session.connection().await?,
            };
            match self.set_up(&connection).await {
                Ok(()) if self.is_stale => self.refresh().await?,
                Ok(()) => return Ok(connection),
                Err(error) => {
                    let outcome = self.recover(error).await;
                    self.stream = None;
                    outcome?;
                }
            }
        }
    }

    async fn open_stream(&mut self, connection: &Connection<Router>) -> Result<(), Error> {
        let inbox = self.inbox.clone();
        let request = match self.opening {
            Some(opening) => {
                // Another router may have been the last to change the inbox.
                connection.call(&Request::Sync).await?;
                Request::Listen { inbox, opening, client: self.client }
            }
            None => Request::Follow { inbox, place: self.place.into() },
        };
        // What has not been taken lies after the place, and so comes again.
        self.drop_items();
        self.early_ids.clear();
        self.publishers.rewind();
        (self.stage, self.step) = (Stage::Opening, None);
        if let Drain::Asked { .. } = self.drain {
            self.drain = Drain::Wanted;
        }
        (self.stream, self.was_refused) = (Some(connection.start(&request)?), false);
        Ok(())
    }

    async fn set_up(&mut self, connection: &Connection<Router>) -> Result<(), Error> {
        if self.stream.is_none() {
            self.open_stream(connection).await?;
        }
        loop {
            if let Some((replies, stage)) = &mut self.step {
                let (outcome, stage) = (replies.next().await, *stage);
                self.step = None;
                self.stage = outcome.map(|_| stage)?;
            }
            let (request, stage) = match self.stage {
                Stage::Opening => {
                    self.take_greeting().await?;
                    continue;
                }
                Stage::Filling(last) => match self.filters_after(last) {
                    Some((request, last)) => (request, Stage::Filling(last)),
                    None => {
                        self.stage = Stage::Paused;
                        self.session.note_answer();
                        continue;
                    }
                },
                Stage::Paused if self.is_wanted => {
                    (Request::Resume { inbox: self.inbox.clone() }, Stage::Flowing)
                }
                Stage::Paused | Stage::Flowing => return Ok(()),
            };
            self.step = Some((connection.start(&request)?, stage));
        }
    }

    async fn take_greeting(&mut self) -> Result<(), Error> {
        let Reply::Listening { position, subscriptions, unused_id } = self.next_reply().await?
        else {
            return Err(Error::PROTOCOL);
        };
        (self.position, self.stage) = (position, Stage::Filling(0));
        if let Some(opening) = &mut self.opening {
            (*opening, self.stage) = (Opening::Again, Stage::Flowing);
            self.is_stale = subscriptions != self.filters.len() as u64
                || unused_id > u64::from(self.last_id) + 1;
            self.last_id = self.last_id.max(unused_id.saturating_sub(1) as u32);
            self.session.note_answer();
        }
        Ok(())
    }

    /// A request with as many subscriptions of one age as it can take, and the last of their ids.
    fn filters_after(&self, id: u32) -> Option<(Request, u32)> {
        let rest = self.filters.range((Excluded(id), Unbounded)).take(BATCH_FILTERS);
        let (since, mut bytes) = (rest.clone().next()?.1.since.clone(), 0);
        let fitting = rest.take_while(|(_, own)| {
            bytes += own.text.len();
            bytes <= BATCH_FILTER_BYTES && own.since == since
        });
        let filters: Vec<_> = fitting.map(|(id, own)| (*id, own.text.to_string())).collect();
        let (last, inbox) = (filters.last()?.0, self.inbox.clone());
        Some((Request::Restore { inbox, since: (*since).into(), filters }, last))
    }

    /// Takes over the router's list of a named inbox's subscriptions.
    async fn refresh(&mut self) -> Result<(), Error> {
        let (selection, mut listed) = (self.selection(), BTreeMap::new());
        let (mut after, since) = (None, Arc::default());
        loop {
            let page = inboxes::page(&self.session, &selection, &mut after).await?;
            for (id, text) in page.into_iter().flat_map(|inbox| inbox.subscriptions) {
                listed.insert(id, Subscription { text: text.into(), since: Arc::clone(&since) });
            }
            if after.is_none() {
                break;
            }
        }
        let gone: Vec<_> =
            self.filters.keys().filter(|id| !listed.contains_key(id)).copied().collect();
        gone.into_iter().for_each(|id| self.note_removal(id));
        self.ids = listed.iter().map(|(id, own)| (own.text.clone(), *id)).collect();
        (self.filters, self.is_stale) = (listed, false);
        Ok(())
    }

    /// Takes the failure of a request. If the inbox has gone, the end of its stream says why.
    async fn recover(&mut self, mut error: Error) -> Result<(), Error> {
        if matches!(&error, Error::Refused(refusal) if refusal.kind() == RefusalKind::NotFound) {
            // The deliveries that this passes over must come again, so the stream is not kept.
            if let Some(mut stream) = self.stream.take() {
                loop {
                    match stream.next().await {
                        Ok(Some(_)) => {}
                        Ok(None) => break,
                        Err(reason) => break error = reason.into(),
                    }
                }
            }
        }
        session::recover(&self.session, error)
    }
}
