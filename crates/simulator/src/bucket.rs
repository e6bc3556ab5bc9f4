//! The object store: a bucket in memory whose requests take time, fail, or lose their answers.

use std::{fmt, sync::Mutex, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, stream::BoxStream};
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, memory::InMemory,
    path::Path,
};
use tokio::time::Instant;

use crate::run::{chance, expose, pause, reach};

#[derive(Debug, Default)]
pub struct Bucket {
    objects: InMemory,
    failing_until: Mutex<Option<Instant>>,
}

impl Bucket {
    pub fn fail_for(&self, length: Duration) {
        *self.failing_until.lock().unwrap() = Some(Instant::now() + length);
    }

    /// One way of a request.
    async fn travel(&self, fault: &'static str) -> Result<()> {
        pause(20).await;
        let is_failing = self.failing_until.lock().unwrap().is_some_and(|end| end > Instant::now());
        if is_failing && chance(40) {
            reach(fault);
            return Err(Error::Generic {
                store: "the simulator",
                source: "the connection broke".into(),
            });
        }
        Ok(())
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        expose("the object store", path.as_ref().as_bytes());
        payload.iter().for_each(|bytes| expose("the object store", bytes));
        self.travel("fault: a write to the object store lost").await?;
        let outcome = self.objects.put_opts(path, payload, options).await;
        self.travel("fault: the object store's answer lost").await.and(outcome)
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let outcome = self.objects.get_opts(path, options).await;
        self.travel("fault: the object store's answer lost").await.and(outcome)
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(Error::NotSupported { source: "the simulator has no multipart uploads".into() })
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(
            paths
                .then(async |path| {
                    pause(20).await;
                    path
                })
                .boxed(),
        )
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the simulator's bucket")
    }
}
