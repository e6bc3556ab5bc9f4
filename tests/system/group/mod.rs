//! Group keys, from the library up to the commands.

mod backups;
mod commands;
mod crashes;
mod https;
mod identities;
pub mod lapsing;
mod managing;
mod metadata;
mod model;
mod reencrypting;
mod rotation;
mod sizing;
mod store;
mod time;

use std::{fs, path::PathBuf};

use cloister_group::{Admin, Auditor, Error, GroupOptions, HeadFrom, Member, Profile};
use cloister_group_enclave::metadata::{Head, Place, Signed};
use cloister_host::{Sandbox, ServerOptions};

use crate::support::options;

/// A service, its store, and the administrator `ada`.
struct Team {
    sandbox: Sandbox,
    admin: Admin,
    auditor: Auditor,
}

impl Team {
    fn start() -> Self {
        Self::with(options())
    }

    fn with(options: ServerOptions) -> Self {
        let sandbox = cloister_group::sandbox(options).unwrap();
        let ada = sandbox.grant("ada", &["admin"], None).unwrap();
        Self { admin: Admin::new(&ada), auditor: Auditor::new(&ada).unwrap(), sandbox }
    }

    async fn create(&mut self, group: &str, names: &[&str], partition_size: u32, history: bool) {
        let mut options = GroupOptions::default();
        (options.partition_size, options.history) = (partition_size, history);
        self.admin.create(group, names, &options).await.unwrap();
    }

    /// Stops the server and starts it again. A change is never repeated on a broken connection, so
    /// the administrator gets a new one.
    fn restart(&mut self) {
        self.sandbox.restart().unwrap();
        self.admin = Admin::new(&self.sandbox.grant("ada", &["admin"], None).unwrap());
    }

    fn grant(&self, name: &str) -> Profile {
        self.sandbox.grant(name, &["member"], None).unwrap()
    }

    fn path(&self, group: &str, place: Place) -> PathBuf {
        self.sandbox.dir().join("store").join(place.path(group))
    }

    fn head(&self, group: &str) -> Head {
        Head::unverified(&fs::read(self.path(group, Place::Head)).unwrap()).unwrap()
    }

    fn public_key(&self, group: &str) -> Place {
        Place::PublicKey(self.head(group).summary.public_key)
    }

    async fn members(&mut self, group: &str) -> Vec<String> {
        self.auditor.members(group, HeadFrom::Service).await.unwrap()
    }
}

/// Like a command, these hold nothing but what the profile keeps.
async fn encrypt(profile: &Profile, group: &str, text: &str) -> Result<Vec<u8>, Error> {
    let (key, mut file) = (Member::new(profile)?.key(group, HeadFrom::Service).await?, Vec::new());
    key.encrypt(text.as_bytes(), &mut file).map(|()| file)
}

async fn decrypt(profile: &Profile, file: &[u8]) -> Result<String, Error> {
    let mut text = Vec::new();
    Member::new(profile)?.decrypt(file, &mut text).await?;
    Ok(String::from_utf8(text).unwrap())
}
