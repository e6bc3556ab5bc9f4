//! Reads and writes objects in a folder or an S3 bucket. It runs on the untrusted host and on
//! clients' own machines, never in an enclave.
//!
//! The store is not trusted either. Requests time out and listings are bounded, but checking what
//! an object holds is the caller's job.
//!
//! ```no_run
//! use cloister_objects::Objects;
//!
//! # async fn run() -> Result<(), cloister_objects::ObjectError> {
//! let objects = Objects::open("s3://bucket/prefix?endpoint=https://s3.example.com")?;
//! let first = objects.replace("counter", None, "1").await?;
//! // This fails with `Conflict` if someone else has written the object since.
//! objects.replace("counter", Some(&first), "2").await?;
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod conditional;
mod credentials;
mod error;
mod location;
mod objects;
mod throttle;
mod transport;

pub use {
    credentials::Credentials,
    error::ObjectError,
    location::{Bucket, Location},
    objects::{Download, Listed, Object, Objects, Version, replace_buckets},
    throttle::Throttle,
    transport::{http_client, request_timeout},
};
