//! One connection: its queue of output, and reads and writes that never block.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustix::net::sockopt;

pub(super) struct Connection {
    /// An outbound connection has none while its name is being resolved.
    pub socket: Option<Socket>,
    pub phase: Phase,
    /// When to give up on connecting, on closing, or on a paused peer that is gone.
    pub deadline: Option<Instant>,
    pub output: VecDeque<u8>,
    /// Bytes that have left `output`, for which the enclave has had no new credit yet.
    pub owed: usize,
    pub paused: bool,
    /// How many more reads are likely to belong to the TLS handshake.
    pub handshake_reads: u8,
    /// Whether it is in the network's list of those to read, and of those to write.
    pub to_read: bool,
    pub to_write: bool,
}

pub(super) enum Phase {
    /// Outbound, with the addresses that are left to try, last first.
    Connecting {
        name: String,
        addresses: Vec<SocketAddr>,
    },
    Open,
    /// The enclave has finished with it.
    Closing,
}

/// A TCP stream, and what its readiness events have said so far.
pub(super) struct Socket {
    stream: TcpStream,
    /// Whether a read would find bytes or the end.
    pub readable: bool,
    /// The peer has closed, though bytes may remain to be read.
    hung_up: bool,
    /// A read has met the end.
    is_at_end: bool,
    unwritable: bool,
    shut: bool,
}

/// The result of one read.
pub(super) enum Input {
    /// There may be more bytes.
    More,
    /// There are no more bytes for now.
    Drained,
    Ended,
}

impl Connection {
    pub fn new(socket: Option<Socket>, phase: Phase) -> Self {
        Self {
            socket,
            phase,
            deadline: None,
            output: VecDeque::new(),
            owed: 0,
            paused: false,
            handshake_reads: 2,
            to_read: false,
            to_write: false,
        }
    }

    /// Sends what the socket will take, and says whether a closing connection is finished with.
    /// Unless `hurried`, that waits for the peer's own close, because leaving sooner would reset
    /// the connection and lose the last bytes.
    pub fn flush(&mut self, hurried: bool) -> bool {
        let closing = matches!(self.phase, Phase::Closing);
        let Some(socket) = &mut self.socket else { return closing };
        while !self.output.is_empty() {
            let (front, back) = self.output.as_slices();
            let written = socket.write(&[IoSlice::new(front), IoSlice::new(back)]);
            if written == 0 {
                break;
            }
            self.output.drain(..written);
            self.owed += written;
        }
        // With nothing more to come from the peer, closing the socket says all that a shutdown would.
        if closing && self.output.is_empty() && socket.is_at_end {
            return true;
        }
        if closing && self.output.is_empty() && !std::mem::replace(&mut socket.shut, true) {
            let _ = socket.stream.shutdown(Shutdown::Write);
        }
        // The enclave may keep a peer paused until its output drains, and must still get to the
        // last bytes of one that is gone.
        if socket.unwritable {
            self.owed += std::mem::take(&mut self.output).len();
        }
        let is_quiet = || socket.remains() == Some(false) || hurried && !socket.readable;
        closing && (socket.unwritable || socket.shut && is_quiet())
    }

    /// Gives back the memory of an empty queue.
    pub fn trim(&mut self) {
        if self.output.is_empty() {
            self.output = VecDeque::new();
        }
    }
}

impl Socket {
    pub fn register(mut stream: TcpStream, registry: &Registry, token: Token) -> io::Result<Self> {
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            stream,
            readable: false,
            hung_up: false,
            is_at_end: false,
            unwritable: false,
            shut: false,
        })
    }

    pub fn notice(&mut self, event: &mio::event::Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
    }

    /// Whether an outbound socket has connected.
    pub fn connected(&self) -> io::Result<bool> {
        match (self.stream.take_error()?, self.stream.peer_addr()) {
            (Some(error), _) => Err(error),
            (_, Err(error)) if self.hung_up => Err(error),
            (_, peer) => Ok(peer.is_ok()),
        }
    }

    /// If the peer is gone, whether it left bytes that have not been read.
    pub fn remains(&self) -> Option<bool> {
        self.hung_up.then(|| matches!(self.stream.peek(&mut [0]), Ok(1..)))
    }

    /// Reads once into `buffer`, and shows `take` the bytes if there were any.
    pub fn read(&mut self, buffer: &mut [u8], take: impl FnOnce(&[u8])) -> Input {
        match self.stream.read(buffer) {
            Ok(length @ 1..) => {
                take(&buffer[..length]);
                // A short read has emptied the socket, and new bytes bring a new event.
                self.readable = length == buffer.len() || self.hung_up;
                if self.readable { Input::More } else { Input::Drained }
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Input::More,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                Input::Drained
            }
            _ => {
                (self.hung_up, self.is_at_end) = (true, true);
                Input::Ended
            }
        }
    }

    fn write(&mut self, parts: &[IoSlice<'_>]) -> usize {
        loop {
            match self.stream.write_vectored(parts) {
                Ok(length) => return length,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    self.unwritable = error.kind() != ErrorKind::WouldBlock;
                    return 0;
                }
            }
        }
    }
}

/// Sends small replies at once, and has the kernel look for peers whose machines have vanished.
pub(super) fn tune(socket: &impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(10))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(2))?;
    Ok(sockopt::set_tcp_keepcnt(socket, 3)?)
}
