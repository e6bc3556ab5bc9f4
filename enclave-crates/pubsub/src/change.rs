//! What the router keeps in its state.

use alloc::{boxed::Box, string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::log::{
    place::{Clock, Cursor, Place, Serial},
    revocations::Page,
    segments::Segment,
};

/// A step of the router's state. It is stored, so variants are only ever appended.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// Makes a named inbox. The first release also stored unnamed ones, and a scope; both are ignored.
    Opened {
        holder: String,
        inbox: String,
        permanent: bool,
        scope: Option<String>,
    },
    /// From the first release: subscriptions that apply from the start of the message log.
    Subscribed {
        holder: String,
        inbox: String,
        filters: Vec<(u32, String)>,
    },
    /// From the first release: subscriptions that apply to none of the message log.
    Unsubscribed {
        holder: String,
        inbox: String,
        ids: Vec<u32>,
    },
    Closed {
        holder: String,
        inbox: String,
    },
    Log(Box<Step>),
    /// Subscriptions that apply to the publications after `since`.
    Added {
        holder: String,
        inbox: String,
        since: Box<Clock>,
        filters: Vec<(u32, String)>,
    },
    /// Subscriptions that apply to no publication after `until`.
    Removed {
        holder: String,
        inbox: String,
        until: Box<Clock>,
        ids: Vec<u32>,
    },
    /// The inbox has dealt with all before this cursor.
    Moved {
        holder: String,
        inbox: String,
        cursor: Box<Cursor>,
    },
    /// A name has shown a grant of this time, when the log held the publications in `seen`.
    Granted {
        holder: String,
        issued_us: u64,
        seen: Box<Clock>,
    },
    /// A name was revoked. Its inboxes and pipelines go, and a later grant counts as its first.
    Forgotten {
        holder: String,
    },
    Mqtt(Box<crate::mqtt::Change>),
    Pipeline(Box<crate::pipelines::state::Change>),
    /// Tells a cluster's other routers that a client listens to an inbox here. It changes no state.
    Listening {
        holder: String,
        inbox: String,
        client: Option<u64>,
    },
}

impl Change {
    /// The name whose inboxes or grants it is about.
    pub(crate) fn holder(&self) -> Option<&str> {
        match self {
            Self::Opened { holder, .. }
            | Self::Subscribed { holder, .. }
            | Self::Unsubscribed { holder, .. }
            | Self::Closed { holder, .. }
            | Self::Added { holder, .. }
            | Self::Removed { holder, .. }
            | Self::Moved { holder, .. }
            | Self::Granted { holder, .. }
            | Self::Forgotten { holder } => Some(holder),
            _ => None,
        }
    }
}

/// What the router knows of its message log. It is stored, so variants are only ever appended.
#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "it is boxed")]
pub enum Step {
    /// The router is in this run, and has read up to here. No publication is confirmed before that
    /// is durable, so the next run can name it, and the store cannot drop the end of a run.
    Reached(u64, Place),
    Revoked(Page),
    /// A single router's segment is new or has grown.
    Extended(Segment),
    /// A single router's publications up to this one have left the retention.
    Expired(Serial),
    /// The log holds the messages of these origins up to these numbers.
    Numbered(Vec<(u128, u64)>),
    /// It has applied the changes that a cluster's routers shared in the envelopes up to these.
    Shared(Clock),
    /// Envelopes of the first release bear no time. They count as published at this one.
    Upgraded(u64),
    /// Only the envelopes up to these may be sealed under a key from before this generation.
    Rotated(u32, Clock),
}

impl From<Step> for Change {
    fn from(step: Step) -> Self {
        Self::Log(step.into())
    }
}
