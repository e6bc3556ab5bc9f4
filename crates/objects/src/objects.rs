//! Reads, writes, lists and deletes objects.

use std::{cell::RefCell, fmt, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{
    GetOptions, GetResultPayload, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder,
    local::LocalFileSystem, path::Path,
};

use crate::{Bucket, Credentials, Location, ObjectError, transport::Transport};

/// A server could list objects without end.
const MAX_LISTED: usize = 2_000_000;
const FILE_PIECE: usize = 1 << 20;

thread_local! {
    static REPLACEMENT: RefCell<Option<Arc<dyn ObjectStore>>> = const { RefCell::new(None) };
}

/// From now on, every bucket that this thread opens is `store`. It is for a simulator.
pub fn replace_buckets(store: Arc<dyn ObjectStore>) {
    REPLACEMENT.set(Some(store));
}

/// An open store. Names are relative, with `/` between their parts.
#[derive(Clone)]
pub struct Objects {
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) location: Location,
}

/// A whole object.
#[derive(Clone, Debug)]
pub struct Object {
    /// Its contents.
    pub bytes: Bytes,
    /// For [`Objects::replace`].
    pub version: Version,
}

/// The store's name for one state of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(pub(crate) Option<String>);

/// One line of a listing.
#[derive(Clone, Debug)]
pub struct Listed {
    /// As the store gives it, so it may be anything.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// When it was written, by the store's clock, in seconds since 1970.
    pub modified: i64,
}

/// An object, or a range of it, as it arrives.
pub struct Download {
    /// Of the whole object, as the store claims.
    pub size: u64,
    /// Of the object that is being read.
    pub version: Version,
    pieces: BoxStream<'static, Result<Bytes, ObjectError>>,
}

impl Objects {
    /// The store at `url`. S3 is signed for with the environment's credentials, or not at all.
    pub fn open(url: &str) -> Result<Self, ObjectError> {
        let location = url.parse()?;
        let is_s3 = matches!(location, Location::S3(_));
        Self::open_as(location, if is_s3 { Credentials::from_env()? } else { None })
    }

    /// The store at `location`, with these credentials or none. Opening it makes no request.
    pub fn open_as(
        location: Location,
        credentials: Option<Credentials>,
    ) -> Result<Self, ObjectError> {
        let store: Arc<dyn ObjectStore> = match (&location, REPLACEMENT.with_borrow(Clone::clone)) {
            (Location::Folder(_), _) => Arc::new(LocalFileSystem::new().with_fsync(true)),
            (Location::S3(_), Some(replacement)) => replacement,
            (Location::S3(bucket), None) => Arc::new(
                s3(bucket, credentials)
                    .with_http_connector(Transport::new()?)
                    .build()
                    .map_err(|error| ObjectError::unreachable(location.to_string(), &error))?,
            ),
        };
        Ok(Self { store, location })
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The object, if there is one. The store chooses its size, so that is limited.
    pub async fn get(&self, name: &str, limit: u64) -> Result<Option<Object>, ObjectError> {
        let Some(mut download) = self.download(name, None).await? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(download.size.min(limit) as usize);
        while let Some(piece) = download.next().await? {
            if (bytes.len() + piece.len()) as u64 > limit {
                let (store, name) = (self.location.to_string(), name.into());
                return Err(ObjectError::TooLarge { store, name, limit });
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(Some(Object { bytes: bytes.into(), version: download.version }))
    }

    /// Begins to read the object, if there is one. A range may end past it, but must begin in it.
    pub async fn download(
        &self,
        name: &str,
        range: Option<Range<u64>>,
    ) -> Result<Option<Download>, ObjectError> {
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        let found = match self.store.get_opts(&self.path(name)?, options).await {
            Ok(found) => found,
            Err(error) => return self.absent(name, error).map(|()| None),
        };
        let (store, size) = (self.location.to_string(), found.meta.size);
        let version = Version(found.meta.e_tag);
        let pieces = match found.payload {
            GetResultPayload::File(file, _) => read_file(file, found.range, store),
            GetResultPayload::Stream(pieces) => {
                pieces.map_err(move |error| ObjectError::unreachable(store.clone(), &error)).boxed()
            }
        };
        Ok(Some(Download { size, version, pieces }))
    }

    /// Writes the object durably. Readers see the old one or the new one, whole.
    pub async fn put(&self, name: &str, bytes: impl Into<Bytes>) -> Result<(), ObjectError> {
        let put = self.store.put(&self.path(name)?, bytes.into().into()).await;
        put.map(drop).map_err(|error| self.error(name, error))
    }

    /// Removes the object, if there is one.
    pub async fn delete(&self, name: &str) -> Result<(), ObjectError> {
        self.store.delete(&self.path(name)?).await.or_else(|error| self.absent(name, error))
    }

    /// Every object under `folder/`, at any depth, by name.
    pub async fn list(&self, folder: &str) -> Result<Vec<Listed>, ObjectError> {
        self.check_folder()?;
        let root = self.root()?;
        let found = self.store.list(Some(&self.path(folder)?)).take(MAX_LISTED + 1);
        let found = found.try_collect::<Vec<_>>().await;
        let found = found.map_err(|error| self.error(folder, error))?;
        if found.len() > MAX_LISTED {
            let cause = format!("it lists over {MAX_LISTED} objects");
            return Err(ObjectError::Unreachable { store: self.location.to_string(), cause });
        }
        let listed = found.iter().filter_map(|object| {
            let name = Path::from_iter(object.location.prefix_match(&root)?).into();
            Some(Listed { name, size: object.size, modified: object.last_modified.timestamp() })
        });
        let mut listed: Vec<_> = listed.collect();
        listed.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(listed)
    }

    fn root(&self) -> Result<Path, ObjectError> {
        let root = match &self.location {
            Location::S3(bucket) => Path::parse(&bucket.prefix),
            Location::Folder(folder) => {
                Path::from_absolute_path(folder.canonicalize().as_ref().unwrap_or(folder))
            }
        };
        root.map_err(|error| ObjectError::unreachable(self.location.to_string(), &error))
    }

    pub(crate) fn path(&self, name: &str) -> Result<Path, ObjectError> {
        // This refuses `..`, so no name leads out of the store.
        let relative = Path::parse(name).map_err(|_| ObjectError::Name { name: name.into() })?;
        Ok(self.root()?.parts().chain(relative.parts()).collect())
    }

    /// Succeeds if `error` says only that a store which exists lacks the object.
    pub(crate) fn absent(&self, name: &str, error: object_store::Error) -> Result<(), ObjectError> {
        match error {
            object_store::Error::NotFound { .. } if !error.to_string().contains("NoSuchBucket") => {
                self.check_folder()
            }
            other => Err(self.error(name, other)),
        }
    }

    /// Fails if the store is a folder that has gone, as when its volume is not mounted. A write would
    /// make the folder anew, and so hide that.
    pub fn check_folder(&self) -> Result<(), ObjectError> {
        let Location::Folder(folder) = &self.location else { return Ok(()) };
        let unreachable = |error| ObjectError::unreachable(self.location.to_string(), &error);
        folder.read_dir().map(drop).map_err(unreachable)
    }

    pub(crate) fn error(&self, name: &str, error: object_store::Error) -> ObjectError {
        ObjectError::of(self.location.to_string(), name, error)
    }
}

impl Download {
    /// The next piece, of any size.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ObjectError> {
        self.pieces.try_next().await
    }
}

/// Reads in larger pieces than `object_store` does, since each read is a trip to another thread.
fn read_file(
    file: std::fs::File,
    range: Range<u64>,
    store: String,
) -> BoxStream<'static, Result<Bytes, ObjectError>> {
    use std::os::unix::fs::FileExt;
    let file = Arc::new(file);
    let read = move |start: u64| {
        let (file, length) = (file.clone(), FILE_PIECE.min((range.end - start) as usize));
        async move {
            let read = move || {
                let mut piece = vec![0; length];
                file.read_exact_at(&mut piece, start).map(|()| Bytes::from(piece))
            };
            tokio::task::spawn_blocking(read).await?
        }
    };
    futures_util::stream::iter(range.clone().step_by(FILE_PIECE))
        .then(read)
        .map_err(move |error: std::io::Error| ObjectError::unreachable(store.clone(), &error))
        .boxed()
}

fn s3(bucket: &Bucket, credentials: Option<Credentials>) -> AmazonS3Builder {
    let retry_timeout = Duration::from_secs(15);
    let builder = AmazonS3Builder::new()
        .with_retry(RetryConfig { max_retries: 3, retry_timeout, ..RetryConfig::default() })
        .with_endpoint(&bucket.endpoint)
        .with_region(&bucket.region)
        .with_bucket_name(&bucket.name)
        .with_disable_bulk_delete(true);
    // Unless it is told not to sign, `object_store` asks a cloud's metadata service for a key.
    let Some(Credentials { key_id, secret, token }) = credentials else {
        return builder.with_skip_signature(true);
    };
    let builder = builder.with_access_key_id(key_id).with_secret_access_key(&**secret);
    token.into_iter().fold(builder, |builder, token| builder.with_token(&**token))
}

impl fmt::Debug for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Objects").field("location", &self.location).finish_non_exhaustive()
    }
}
