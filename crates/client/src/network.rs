//! Where a client's connections go: over TCP, unless a simulator has put its own network there.
//!
//! Trust never rests on the network. TLS and attestation run above whatever stream it gives.

use std::{cell::RefCell, io};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

/// Bytes both ways, in order.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

type Connect = Box<dyn Fn(&str) -> io::Result<Box<dyn Stream>>>;

thread_local! {
    static REPLACEMENT: RefCell<Option<Connect>> = const { RefCell::new(None) };
}

/// From now on, this thread's connections to `HOST:PORT` are made by `connect`.
pub fn replace(connect: impl Fn(&str) -> io::Result<Box<dyn Stream>> + 'static) {
    REPLACEMENT.set(Some(Box::new(connect)));
}

pub(crate) async fn connect(address: &str) -> io::Result<Box<dyn Stream>> {
    let address = address.strip_prefix("https://").unwrap_or(address).trim_end_matches('/');
    if let Some(stream) = REPLACEMENT.with_borrow(|own| own.as_ref().map(|own| own(address))) {
        return stream;
    }
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
