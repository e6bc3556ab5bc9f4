//! Sealed chunks, kept until they can no longer be needed: in memory, on disk, in a store or in JetStream.

use std::{fs::File, io, os::unix::fs::FileExt, sync::Arc};

use cloister_worker_enclave::{
    batch::Batch,
    chunk::{JobKey, Label},
};

use crate::{Error, jetstream::StoredChunk};

/// Takes the next chunk of a job's results.
pub type KeepChunk<'a> = dyn FnMut(&Chunk) -> Result<(), Error> + 'a;

/// A sealed chunk with its label. Clones share the bytes.
#[derive(Clone)]
pub struct Chunk {
    pub label: Label,
    pub data: ChunkData,
}

#[derive(Clone)]
pub enum ChunkData {
    Memory(Arc<Vec<u8>>),
    Disk {
        file: Arc<File>,
        offset: u64,
        size: usize,
    },
    /// A split in a store. It is fetched each time that it is sent, and so takes no memory meanwhile.
    Stored(Arc<dyn Fn() -> Result<Vec<u8>, Error> + Send + Sync>),
    /// Reading it gives only the message that tells a worker's host where to fetch it.
    JetStream(Arc<StoredChunk>),
}

impl Chunk {
    pub fn new(label: Label, bytes: Vec<u8>) -> Self {
        Self { label, data: ChunkData::Memory(Arc::new(bytes)) }
    }

    /// Stands for a chunk that Spark carries, and that the client never sees.
    pub fn label_only(label: Label) -> Self {
        Self::new(label, Vec::new())
    }

    /// Opens a chunk that is on this machine.
    pub fn open(&self, key: &JobKey) -> Result<Batch, Error> {
        Batch::open(key.open(&self.data.read()?)?.1).ok_or(Error::PROTOCOL)
    }
}

impl ChunkData {
    /// What has to be kept for it, by this process or by JetStream.
    pub fn size(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::Disk { size, .. } => *size,
            Self::Stored(_) => 0,
            Self::JetStream(stored) => stored.size,
        }
    }

    /// The bytes of a chunk that is not in JetStream.
    pub fn read(&self) -> Result<Arc<Vec<u8>>, Error> {
        match self {
            Self::Memory(bytes) => Ok(bytes.clone()),
            Self::Disk { file, offset, size } => {
                let mut bytes = vec![0; *size];
                let read = file.read_exact_at(&mut bytes, *offset);
                read.map(|()| bytes.into()).map_err(Error::system("read a temporary file"))
            }
            Self::Stored(fetch) => fetch().map(Arc::new),
            Self::JetStream(_) => Err(Error::PROTOCOL),
        }
    }

    /// What a worker's host is sent for this chunk.
    pub async fn into_message(self) -> Result<Arc<Vec<u8>>, Error> {
        match self {
            Self::Memory(bytes) => Ok(bytes),
            Self::Disk { .. } | Self::Stored(_) => tokio::task::spawn_blocking(move || self.read())
                .await
                .or(Err(Error::Interrupted))?,
            Self::JetStream(stored) => Ok(stored.fetch_message().await.into()),
        }
    }
}

/// Moves chunks to a temporary file once its memory is used up. The file has no name, and goes with
/// the last chunk in it.
pub struct Spool {
    memory_left: usize,
    file: Option<Arc<File>>,
    end: u64,
}

impl Spool {
    /// What a spool keeps in memory, unless it is told otherwise.
    const MEMORY_BYTES: usize = 4 << 20;

    pub fn new() -> Self {
        Self { memory_left: Self::MEMORY_BYTES, ..Self::on_disk() }
    }

    pub fn on_disk() -> Self {
        Self { memory_left: 0, file: None, end: 0 }
    }

    pub fn keep(&mut self, data: &mut ChunkData) -> Result<(), Error> {
        let ChunkData::Memory(bytes) = data else { return Ok(()) };
        match self.memory_left.checked_sub(bytes.len()) {
            Some(left) => self.memory_left = left,
            None => *data = self.write(bytes).map_err(Error::temporary)?,
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<ChunkData> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        let (offset, size) = (self.end, bytes.len());
        file.write_all_at(bytes, offset)?;
        self.end += size as u64;
        Ok(ChunkData::Disk { file, offset, size })
    }
}
