//! The two ways in which a root key reaches a new enclave: from a running one, or from shares.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::bail;
use cloister_client::{
    Deployment, Error, HolderKey, Owner, Profile,
    handshake::{attest, attest_epoch},
};
use cloister_host::{
    ServerOptions, System,
    state::{self, KeyTransfer},
};
use serde_json::json;
use tracing::{info, warn};

use crate::{
    config::{catch_up, record_build},
    flags::{BackendFlags, RouterFlag, listen_address},
    output::{self, Format},
    passphrase::NewPassphraseFlags,
    serve,
};

/// An enclave that waits for its root key.
#[derive(clap::Args)]
struct Waiting {
    /// The system whose key it is
    system: String,
    /// Where to wait; it prints `waiting ADDR`
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0", value_parser = listen_address)]
    listen: SocketAddr,
    #[command(flatten)]
    router: RouterFlag,
    #[command(flatten)]
    backend: BackendFlags,
}

#[derive(clap::Args)]
pub struct Join {
    #[command(flatten)]
    waiting: Waiting,
    /// The running service [default: its first address in cloister.toml]
    #[arg(long, value_name = "ADDR")]
    from: Option<String>,
}

#[derive(clap::Args)]
pub struct Recover {
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
pub struct Approve {
    /// The system whose key it is
    system: String,
    /// Where the new enclave waits
    #[arg(value_name = "ADDR")]
    address: String,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Keygen {
    /// The file for the private key, which must not exist yet
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    passphrase: NewPassphraseFlags,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Unlock {
    /// The system whose key it is
    system: String,
    /// Where the recovering enclave waits
    #[arg(value_name = "ADDR")]
    address: String,
    /// Your key from `cloister state keygen`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Your own copy of cloister.toml, or a profile: its trust policy decides who gets the share
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    /// Agree to the new epoch with this name, as `state restore --new-epoch` printed it
    #[arg(long, value_name = "NAME")]
    epoch: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Waiting {
    fn options(&self, deployment: &Deployment) -> anyhow::Result<ServerOptions> {
        let mut options = self.backend.options_for(deployment, &self.system)?;
        options.listen = Some(self.listen);
        Ok(options)
    }

    async fn wait(&self, transfer: KeyTransfer, who: &str, verb: &str) -> anyhow::Result<()> {
        let address = transfer.address();
        info!("waiting for {who} to run `cloister state {verb} {} {address}`", self.system);
        serve::announce("waiting", address, transfer.stop_handle())?;
        Ok(output::line(tokio::task::spawn_blocking(|| transfer.wait()).await??)?)
    }
}

impl Join {
    pub async fn run(self, dir: &Path, systems: &[System]) -> anyhow::Result<()> {
        let system = System::find(systems, &self.waiting.system);
        let observer = Deployment::load(dir)?.observer();
        let from = self
            .from
            .unwrap_or(observer.description().system(system.name())?.first_address().into());
        // The new enclave must attest the same changes as the running one.
        catch_up(&observer.with_address(system.name(), &from)?, &[system.name().into()]).await?;
        let deployment = self.waiting.router.load(dir, system.name())?;
        let options = self.waiting.options(&deployment)?;
        let transfer = state::join(&system, &deployment, &options, &from)?;
        self.waiting.wait(transfer, "the owner", "approve").await
    }
}

impl Recover {
    pub async fn run(self, dir: &Path, systems: &[System]) -> anyhow::Result<()> {
        let system = System::find(systems, &self.waiting.system);
        let deployment = self.waiting.router.load(dir, system.name())?;
        let kit = state::recovery_kit(&deployment, system.name())?;
        let transfer =
            state::recover(&system, &deployment, &self.waiting.options(&deployment)?, kit)?;
        self.waiting.wait(transfer, "each share holder", "unlock").await
    }
}

impl Approve {
    pub async fn run(self, dir: &Path) -> anyhow::Result<()> {
        let owner = Owner::load(dir)?;
        let enclave = owner.approve(&self.system, &self.address).await?;
        if let Err(error) = record_build(&owner, dir, &self.system, enclave.mrenclave).await {
            warn!("`cloister config log` may not show this build: {error}");
        }
        let words = format!(
            "enclave {}, version {}, now has the root key of {}",
            enclave.mrenclave, enclave.version, self.system
        );
        Ok(self
            .format
            .print(words, json!({ "mrenclave": enclave.mrenclave, "version": enclave.version }))?)
    }
}

impl Keygen {
    pub fn run(self) -> anyhow::Result<()> {
        let passphrase = self.passphrase.get(&self.out)?;
        let key = HolderKey::create_with(&self.out, passphrase.as_ref())?.public_key();
        let (file, fingerprint) = (self.out.display(), key.fingerprint());
        info!("wrote {file}, with the fingerprint {fingerprint}; give the owner this public key:");
        Ok(self
            .format
            .print(&key, json!({ "file": self.out, "public": key, "fingerprint": fingerprint }))?)
    }
}

impl Unlock {
    pub async fn run(self) -> anyhow::Result<()> {
        let key = HolderKey::load(&self.key)?;
        let profile = Profile::load(&self.profile)?.with_address(&self.system, &self.address)?;
        let attested = match (attest(&profile, &self.system).await, &self.epoch) {
            (Err(Error::NewEpoch { epoch, .. }), None) => {
                let proposed = attest_epoch(&profile, &self.system, &epoch).await?.configuration;
                bail!("{}; if you agree, add --epoch {epoch}", super::accept::describe(&proposed));
            }
            (_, Some(epoch)) => attest_epoch(&profile, &self.system, epoch).await?,
            (attested, None) => attested?,
        };
        if self.epoch.is_some() {
            info!("{}", super::accept::describe(&attested.configuration));
        }
        let missing = key.unlock(&profile, attested).await?;
        let words = if missing == 0 {
            "the root key is restored".into()
        } else {
            format!("share accepted; {missing} more needed")
        };
        Ok(self.format.print(words, json!({ "missing": missing }))?)
    }
}
