//! The client of Cloister's confidential pub/sub router.
//!
//! It runs on the client's own machine, except for [`system`], which runs on the untrusted host, and
//! [`Router`], which is trusted and runs in the enclave.
//!
//! A [`Publisher`] sends messages, each a [`Header`] of attributes and an opaque payload. A
//! [`Subscriber`] gets those that match its [`Filter`]s, once and in each publisher's order, and is
//! told of any that it missed. Both check the router's attestation before they send a byte, and
//! reconnect by themselves. They need a tokio runtime.
//!
//! ```no_run
//! use cloister_pubsub::{Event, Header, Profile, Publisher, Subscriber};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let mut alice = Subscriber::connect(&Profile::load("alice.profile")?).await?;
//! alice.subscribe(&"symbol = 'HAL' and close < 50".parse()?).await?;
//!
//! let mut exchange = Publisher::connect(&Profile::load("exchange.profile")?).await?;
//! let quote = Header::new().with("symbol", "HAL")?.with("close", 45.07)?;
//! exchange.publish(&quote, b"any bytes").await?;
//!
//! if let Event::Message(message) = alice.next().await? {
//!     println!("{}", message.to_json());
//! }
//! alice.close().await?;
//! # Ok(()) }
//! ```
//!
//! The router keeps every message for its retention, so a subscriber can go on later from a named
//! inbox or from its [`Position`]. The same code works with a cluster of routers, where both clients
//! also fail over.
//!
//! [`tables`] publishes the rows of files, [`replay`] counts what filters receive, [`inboxes`] lists
//! and removes subscriptions, and [`cluster`] sets a cluster up. To run a single router in your own
//! process, give [`Router`] to `cloister-host`.

#![forbid(unsafe_code)]

pub mod cluster;
mod error;
mod grant_rules;
mod hosting;
pub mod inboxes;
mod message;
mod position;
mod position_file;
mod publisher;
pub mod replay;
mod session;
mod subscriber;
mod survey;
pub mod tables;

pub use cloister_client::{Profile, Refusal, RefusalKind};
pub use cloister_matcher::{
    Array, Filter, Header, HeaderError, HeaderRef, Object, ParseError, TOPIC, Value,
};
#[doc(inline)]
pub use cloister_pubsub_enclave::{
    Router, limits,
    protocol::{GapCause, PUBLISHER, SUBSCRIBER},
    settings::MATCHER,
};
pub use error::Error;
pub use hosting::system;
pub use message::{Event, Message, SubscriptionId};
pub use position::Position;
pub use position_file::{PositionFile, PositionFileError};
pub use publisher::{Publisher, PublisherOptions};
pub use subscriber::{Subscriber, SubscriberOptions};
