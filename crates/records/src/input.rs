//! A window of decoded text over a file or a stream, which knows when reading on would block.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use cloister_text::Encoding;

use crate::decode::Decoder;
use crate::{Error, ErrorKind};

pub(crate) const MAX_ROW_BYTES: usize = 16 << 20;
/// The sample is held in memory, so enormous rows end it early.
pub(crate) const MAX_SAMPLE_BYTES: usize = 256 << 20;
const CHUNKS_IN_FLIGHT: usize = 8;

// Sampling waits a little for any stream, and longer for one that has shown itself to be fast, so
// that a pipe from `zcat` on a busy machine is still typed as its file would be.
const MIN_SAMPLING_WAIT: Duration = Duration::from_millis(250);
const SAMPLING_WAIT_PER_KIB: Duration = Duration::from_millis(6);
const MAX_SAMPLING_WAIT: Duration = Duration::from_secs(2);

/// How long to wait for a stream. A regular file is always read.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    Forever,
    Never,
    Until(Instant),
    /// As long as the stream keeps up, over all such waits together.
    WhileFast,
}

impl Wait {
    pub fn up_to(timeout: Duration) -> Self {
        Instant::now().checked_add(timeout).map_or(Self::Forever, Self::Until)
    }
}

/// The outcome of looking for the next row or line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Found,
    Blocked,
    End,
}

/// A position to come back to.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    offset: usize,
    line: u64,
}

pub(crate) struct Input {
    name: String,
    feed: Feed,
    /// The file, if it is Parquet, which is not read from start to end.
    #[cfg(feature = "parquet")]
    pub parquet: Option<File>,
    text: String,
    /// Where the text last taken starts.
    taken: usize,
    offset: usize,
    line: u64,
    /// Text stays in the window from a mark until the rewind.
    marked: bool,
    /// How the feed ended. A failure is reported once the text before it has been used.
    ended: Option<Result<(), Error>>,
    waited: Duration,
}

enum Feed {
    File(Box<Decoder>),
    /// `Read` cannot say whether it would block, so a thread reads and decodes.
    Stream(Receiver<(String, Result<bool, Error>)>),
}

impl Input {
    /// `encoding` is `None` for a file that must be UTF-8 or have a byte-order mark.
    pub fn open(path: &Path, encoding: Option<Encoding>) -> Result<Self, Error> {
        if path == Path::new("-") {
            return match stdin_as_file() {
                Some(file) => Ok(Self::from_regular_file("stdin", file, encoding)),
                None => Self::from_reader("stdin", Box::new(io::stdin()), encoding),
            };
        }
        let name = path.display().to_string();
        let failed = |why: String| Error::new(ErrorKind::Io, why).in_file(&name);
        let (metadata, file) = File::open(path)
            .and_then(|file| Ok((file.metadata()?, file)))
            .map_err(|error| failed(format!("cannot open: {error}")))?;
        if metadata.is_dir() {
            Err(failed("this is a folder; name the files in it".into()))
        } else if metadata.is_file() {
            Ok(Self::from_regular_file(&name, file, encoding))
        } else {
            Self::from_reader(&name, Box::new(file), encoding)
        }
    }

    pub fn from_reader(
        name: &str,
        reader: Box<dyn Read + Send>,
        encoding: Option<Encoding>,
    ) -> Result<Self, Error> {
        let (sender, receiver) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        let pump = move || {
            let mut decoder = Decoder::new(reader, encoding);
            loop {
                let mut text = String::new();
                let outcome = decoder.next(&mut text);
                let more = matches!(outcome, Ok(true));
                if sender.send((text, outcome)).is_err() || !more {
                    break;
                }
            }
        };
        match std::thread::Builder::new().name("records".into()).spawn(pump) {
            Ok(_) => Ok(Self::new(name, Feed::Stream(receiver))),
            Err(error) => {
                Err(Error::new(ErrorKind::Io, format!("cannot start reading: {error}"))
                    .in_file(name))
            }
        }
    }

    fn from_regular_file(name: &str, file: File, encoding: Option<Encoding>) -> Self {
        Self {
            #[cfg(feature = "parquet")]
            parquet: is_parquet(&file).then(|| file.try_clone().ok()).flatten(),
            ..Self::from_file(name, file, encoding)
        }
    }

    /// Reads a source that never keeps its reader waiting.
    pub fn from_file(
        name: &str,
        file: impl Read + Send + 'static,
        encoding: Option<Encoding>,
    ) -> Self {
        Self::new(name, Feed::File(Box::new(Decoder::new(Box::new(file), encoding))))
    }

    fn new(name: &str, feed: Feed) -> Self {
        Self {
            name: name.to_owned(),
            feed,
            #[cfg(feature = "parquet")]
            parquet: None,
            text: String::new(),
            taken: 0,
            offset: 0,
            line: 1,
            marked: false,
            ended: None,
            waited: Duration::ZERO,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_file(&self) -> bool {
        matches!(self.feed, Feed::File(_))
    }

    /// The text that has arrived and is not yet taken.
    #[inline]
    pub fn rest(&self) -> &str {
        &self.text[self.offset..]
    }

    /// The line on which [`rest`](Self::rest) starts.
    #[inline]
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Whether [`rest`](Self::rest) is all there is. If so it is empty or ends its last line.
    #[inline]
    pub fn is_complete(&self) -> bool {
        matches!(self.ended, Some(Ok(())))
    }

    /// Moves past `len` bytes, which hold `lines` line ends.
    #[inline]
    pub fn take(&mut self, len: usize, lines: u64) -> Result<(), Error> {
        if len > MAX_ROW_BYTES + 1 {
            return Err(self.too_long());
        }
        self.taken = self.offset;
        self.offset += len;
        self.line += lines;
        Ok(())
    }

    /// What was last taken. It lasts until the next [`fill`](Self::fill).
    #[inline]
    pub fn taken(&self) -> &str {
        &self.text[self.taken..self.offset]
    }

    pub fn mark(&mut self) -> Mark {
        self.marked = true;
        Mark { offset: self.offset, line: self.line }
    }

    pub fn bytes_since(&self, mark: Mark) -> usize {
        self.offset - mark.offset
    }

    pub fn rewind(&mut self, mark: Mark) {
        (self.taken, self.offset, self.line) = (mark.offset, mark.offset, mark.line);
        self.marked = false;
    }

    /// Reads on, because [`rest`](Self::rest) holds no whole row. `Found` means that more text came.
    pub fn fill(&mut self, wait: Wait) -> Result<Step, Error> {
        let unfinished = self.rest().len();
        if unfinished > MAX_ROW_BYTES {
            return Err(self.too_long());
        }
        match &self.ended {
            Some(Ok(())) => return Ok(Step::End),
            // A file that fails before its first character is at fault as a whole, unless one
            // byte is to blame.
            Some(Err(error))
                if self.text.is_empty()
                    && self.line == 1
                    && error.kind() != ErrorKind::Encoding =>
            {
                return Err(error.clone());
            }
            Some(Err(error)) => {
                return Err(error.clone().at_line(self.line + count_lines(self.rest())));
            }
            None => {}
        }
        if !self.marked {
            self.text.drain(..self.offset);
            (self.taken, self.offset) = (0, 0);
        } else if self.offset > MAX_SAMPLE_BYTES + MAX_ROW_BYTES {
            let message = format!(
                "the first rows take more than {} MiB, the limit; remove the empty lines",
                MAX_SAMPLE_BYTES >> 20
            );
            return Err(Error::new(ErrorKind::Limit, message).at_line(self.line));
        }
        if !self.receive(wait) {
            return Ok(Step::Blocked);
        }
        // The caller scans a long row from its start each time. Doubling keeps that linear.
        while self.ended.is_none()
            && self.rest().len() < 2 * unfinished
            && self.receive(Wait::Never)
        {}
        Ok(Step::Found)
    }

    /// Appends one chunk, unless the wait runs out.
    fn receive(&mut self, wait: Wait) -> bool {
        let outcome = match &mut self.feed {
            Feed::File(decoder) => decoder.next(&mut self.text),
            Feed::Stream(receiver) => {
                let start = Instant::now();
                let received = receiver.recv_timeout(match wait {
                    Wait::Forever => Duration::MAX,
                    Wait::Never => Duration::ZERO,
                    Wait::Until(deadline) => deadline.saturating_duration_since(start),
                    Wait::WhileFast => sampling_wait(self.text.len()).saturating_sub(self.waited),
                });
                if matches!(wait, Wait::WhileFast) {
                    self.waited += start.elapsed();
                }
                match received {
                    Ok((text, outcome)) => {
                        self.text.push_str(&text);
                        outcome
                    }
                    Err(RecvTimeoutError::Timeout) => return false,
                    Err(RecvTimeoutError::Disconnected) => {
                        Err(Error::new(ErrorKind::Io, "cannot read: the reader panicked"))
                    }
                }
            }
        };
        if !matches!(outcome, Ok(true)) {
            self.ended = Some(outcome.map(drop));
        }
        true
    }

    #[cold]
    fn too_long(&self) -> Error {
        let limit = MAX_ROW_BYTES >> 20;
        let message = if self.rest().bytes().take(MAX_ROW_BYTES).any(|byte| byte == b'\n') {
            format!("the row is longer than {limit} MiB, the limit; look for an unclosed quote")
        } else {
            format!("the line is longer than {limit} MiB, the limit; split it")
        };
        Error::new(ErrorKind::Limit, message).at_line(self.line)
    }
}

pub(crate) fn count_lines(text: &str) -> u64 {
    memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64
}

fn sampling_wait(bytes_received: usize) -> Duration {
    let kib = u32::try_from(bytes_received / 1024).unwrap_or(u32::MAX);
    (MIN_SAMPLING_WAIT + SAMPLING_WAIT_PER_KIB * kib).min(MAX_SAMPLING_WAIT)
}

/// Looks at the first bytes, and puts them back.
#[cfg(feature = "parquet")]
fn is_parquet(mut file: &File) -> bool {
    use std::io::Seek;
    let mut head = [0; 5];
    let count = file.read(&mut head).unwrap_or(0);
    // The byte after the mark begins a page's header or the footer, and is no letter.
    file.seek_relative(-(count as i64)).is_ok() && head == *b"PAR1\x15"
}

/// Standard input, if the shell redirected it from a regular file.
#[cfg(unix)]
fn stdin_as_file() -> Option<File> {
    use std::os::fd::AsFd;
    let file = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

#[cfg(not(unix))]
fn stdin_as_file() -> Option<File> {
    None
}
