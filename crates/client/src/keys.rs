//! Certificates as PEM, and the request by which a client gets a grant for its own key.

use std::path::{Path, PathBuf};

use cloister_attest::{PublicKey, SigningKey, names::nfd, normalise_name};
use cloister_runtime::capabilities::binding::key_hash;
use pem::Pem;
use serde::{Deserialize, Serialize};

use crate::{
    error::Error,
    files::{self, Access, Existing, VERSION, write_whole},
    grant_refusal::GrantRefusal,
    key_file::{PrivateKey, encode_pem, parse_key},
};

/// A certificate as OpenSSL and curl read it.
pub fn certificate_pem(der: &[u8]) -> String {
    encode_pem("CERTIFICATE", der)
}

pub(crate) fn parse_certificate(text: &str) -> Option<Vec<u8>> {
    pem::parse(text).ok().map(Pem::into_contents)
}

/// Makes a key in a file that must not exist yet.
fn create_key(path: &Path) -> Result<SigningKey, Error> {
    let key = SigningKey::generate().map_err(Error::internal)?;
    PrivateKey::Signing(key.clone()).write(path, None, Existing::Keep)?;
    Ok(key)
}

pub(crate) fn fingerprint(key: &PublicKey) -> String {
    format!("{:.32}", key_hash(key))
}

/// A client's name and public key, with which it asks for a grant to a key that only it has.
///
/// The owner passes it to [`Owner::write_profiles`](crate::Owner::write_profiles).
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    version: u32,
    /// The name that the client asks for.
    pub name: String,
    /// The public half of its key.
    pub key: PublicKey,
}

impl KeyRequest {
    /// Writes `NAME.key`, unless it is there from an earlier request, and `NAME.request`. Returns
    /// both paths.
    pub fn create(folder: &Path, name: &str) -> Result<(Self, PathBuf, PathBuf), Error> {
        let name = normalise_name(name).map_err(GrantRefusal::from)?;
        let name = Self::spelling_in(folder, name, "key");
        let [key_path, path] =
            ["key", "request"].map(|extension| folder.join(Self::file_name(&name, extension)));
        let key = if key_path.exists() {
            parse_key(&files::read_text(&key_path)?, &key_path)?
        } else {
            create_key(&key_path)?
        };
        let request = Self { version: VERSION, name, key: key.public_key() };
        let text = files::to_toml("A request for a Cloister grant. It holds no secret.", &request)?;
        write_whole(&path, text.as_bytes(), Access::Public, Existing::Replace)?;
        Ok((request, key_path, path))
    }

    /// Reads a request.
    pub fn load(path: &Path) -> Result<Self, Error> {
        files::read_toml(path, "a request from `cloister request`")
    }

    /// What client and owner compare, to know that the request was not swapped on its way.
    pub fn fingerprint(&self) -> String {
        fingerprint(&self.key)
    }

    /// Where the file of `name` is in `folder`, or else where it belongs.
    pub fn path_in(folder: &Path, name: &str, extension: &str) -> PathBuf {
        folder.join(Self::file_name(&Self::spelling_in(folder, name.into(), extension), extension))
    }

    /// The first release, and some file systems, may have named the file in the decomposed form.
    fn spelling_in(folder: &Path, name: String, extension: &str) -> String {
        let exists = |name: &String| folder.join(Self::file_name(name, extension)).exists();
        Some(nfd(&name))
            .filter(|other| *other != name && !exists(&name) && exists(other))
            .unwrap_or(name)
    }

    /// A file name for the holder of `name` that stays in its folder and is no one else's.
    pub fn file_name(name: &str, extension: &str) -> String {
        let escape = |(index, character): (usize, char)| match character {
            '/' | '\\' | '%' | ':' => format!("%{:02x}", character as u32),
            '.' | '-' if index == 0 => format!("%{:02x}", character as u32),
            _ => character.into(),
        };
        format!("{}.{extension}", name.char_indices().map(escape).collect::<String>())
    }
}
