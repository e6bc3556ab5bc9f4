//! Lets a test or a demo watch the boundary, stand in for hardware, or be the host itself.
//!
//! A test can check, for instance, that no secret reaches the host:
//!
//! ```
//! let mut options = cloister_host::ServerOptions::default();
//! options.hooks.tap = Some(std::sync::Arc::new(|_direction, bytes| {
//!     assert!(!bytes.windows(6).any(|window| window == b"secret"));
//! }));
//! ```

use std::{path::PathBuf, sync::Arc};

use cloister_boundary::Enclave;
use cloister_client::Deployment;
use cloister_runtime::platform::Platform;

use crate::{
    System,
    host_code::{BoxError, Port},
};
pub use crate::{
    engine::{Direction, EnclaveEnd, Quoter},
    sgx::quoter::Quoted,
};

type Factory<T> = Option<Arc<dyn Fn() -> T + Send + Sync>>;
type Wrap = Arc<dyn Fn(Box<dyn Enclave>) -> Box<dyn Enclave> + Send + Sync>;
type Tap = Arc<dyn Fn(Direction, &[u8]) + Send + Sync>;

/// The value of [`ServerOptions::hooks`](crate::ServerOptions::hooks).
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Hooks {
    /// Sees every byte that crosses the boundary.
    pub tap: Option<Tap>,
    /// Wraps the `native` backend's enclave, to measure it apart from its host.
    pub wrap: Option<Wrap>,
    /// Takes the place of the `native` backend's platform.
    pub platform: Factory<Box<dyn Platform>>,
    /// Quotes that platform's reports. The `native` backend may then serve a deployment for hardware,
    /// whose clients still check the quotes.
    pub quoter: Factory<Box<dyn Quoter>>,
    /// An enclave library linked over stubs, to run in place of either backend.
    pub stubs: Option<PathBuf>,
}

impl std::fmt::Debug for Hooks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

impl System {
    /// Its enclave code in this process, not yet started. `None` if the program lacks that code.
    pub fn load_native(&self, platform: Box<dyn Platform>) -> Option<Box<dyn Enclave>> {
        self.native.map(|load| load(platform))
    }

    /// Opens and runs its host code, if it has any, on this thread.
    pub async fn run_host_code(&self, deployment: Deployment, port: Port) -> Result<(), BoxError> {
        match self.host_code {
            Some(open) => open(deployment).await?(port).await,
            None => Ok(()),
        }
    }
}
