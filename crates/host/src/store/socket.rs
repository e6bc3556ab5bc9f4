//! The Unix socket in a state folder, on which a running server gives a backup to each caller.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::folder::Folder;
use crate::HostError;
use crate::backup::format;

const NAME: &str = "backup.sock";
/// A reader that stalls keeps the log from shrinking, and other backups waiting.
const STALL: Duration = Duration::from_secs(60);

/// The server's end. Dropping it cuts off a backup in progress.
pub(crate) struct BackupSocket {
    path: PathBuf,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    listener: UnixListener,
    caller: Mutex<Caller>,
}

#[derive(Default)]
struct Caller {
    stream: Option<Arc<UnixStream>>,
    stopped: bool,
}

impl BackupSocket {
    /// The folder must be locked: any socket in it is then a dead server's.
    pub fn bind(folder: &Path) -> Result<Self, HostError> {
        let path = folder.join(NAME);
        let _ = fs::remove_file(&path);
        let listener = with_address(folder, |address| {
            let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
            let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
            rustix::net::bind(&socket, &SocketAddrUnix::new(address)?)?;
            // Nobody can connect until it listens, so the wider mode is never of use.
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            rustix::net::listen(&socket, 16)?;
            Ok(UnixListener::from(socket))
        });
        let listener = listener.map_err(HostError::file("listen on", &path))?;
        let shared = Arc::new(Shared { listener, caller: Mutex::default() });
        Ok(Self { path, shared, thread: None })
    }

    /// Begins to answer callers, one at a time.
    pub fn serve(&mut self, folder: &Arc<Folder>) {
        if self.thread.is_none() {
            let (shared, folder) = (self.shared.clone(), folder.clone());
            self.thread = thread::Builder::new()
                .name("cloister-backup".into())
                .spawn(move || shared.serve(&folder))
                .inspect_err(|error| tracing::warn!("cannot serve backups: {error}"))
                .ok();
        }
    }
}

impl Shared {
    fn serve(&self, folder: &Folder) {
        loop {
            let stream = self.listener.accept().ok().map(|(stream, _)| Arc::new(stream));
            {
                let mut caller = self.caller();
                if caller.stopped {
                    return;
                }
                caller.stream = stream.clone();
            }
            let Some(stream) = stream else {
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            let _ = stream.set_write_timeout(Some(STALL));
            let sent = folder
                .snapshot(true)
                .and_then(|(keys, records)| format::write(&keys, &records, &*stream)?.finish());
            let _ = stream.shutdown(Shutdown::Both);
            if let Err(error) = sent {
                tracing::warn!("a backup failed: {error}");
            }
            if let Err(error) = folder.tidy() {
                tracing::warn!("the log did not shrink: {error}");
            }
        }
    }

    fn caller(&self) -> MutexGuard<'_, Caller> {
        self.caller.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for BackupSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        let stopped = Caller { stream: None, stopped: true };
        if let Some(stream) = std::mem::replace(&mut *self.shared.caller(), stopped).stream {
            let _ = stream.shutdown(Shutdown::Both);
        }
        // This makes `accept` return.
        let _ = rustix::net::shutdown(&self.shared.listener, rustix::net::Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Calls the server that holds this folder.
pub(crate) fn connect(folder: &Path) -> io::Result<UnixStream> {
    with_address(folder, |address| UnixStream::connect(address))
}

/// A socket address holds only 107 bytes, so a deeper folder is named by an open descriptor.
fn with_address<T>(folder: &Path, with: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(NAME);
    if path.as_os_str().len() < 100 {
        return with(&path);
    }
    let folder = File::open(folder)?;
    with(Path::new(&format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd())))
}
