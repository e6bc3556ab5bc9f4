//! Symmetric keys and the one format for a sealed record: version, salt, AES-256-GCM ciphertext.

use alloc::vec::Vec;
use core::fmt;

use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
    hmac,
    rand::{SecureRandom, SystemRandom},
};
use zeroize::Zeroizing;

use crate::SealError;

const VERSION: u8 = 1;
const SALT: usize = 32;
const RECORD: &[&[u8]] = &[b"cloister record 1"];

/// A 256-bit secret, zeroed on drop.
#[derive(Clone)]
pub struct Key(Zeroizing<[u8; 32]>);

impl Key {
    /// A fresh random key.
    pub fn generate() -> Result<Self, SealError> {
        let mut key = Self(Zeroizing::default());
        fill(key.0.as_mut())?;
        Ok(key)
    }

    /// The key whose [`expose`](Self::expose)d bytes these are.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, SealError> {
        bytes.try_into().map(|bytes| Self(Zeroizing::new(bytes))).or(Err(SealError::Invalid))
    }

    /// A key for one `purpose`, from secret material of any length.
    pub fn derive(secret: &[u8], purpose: &str) -> Self {
        let mut key = Self(Zeroizing::default());
        key.0.copy_from_slice(
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose.as_bytes()).as_ref(),
        );
        key
    }

    /// The secret itself.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// Encrypts `plaintext` so that it opens only with this key and the same `context`.
    pub fn seal(&self, context: &[u8], plaintext: &[u8]) -> Result<Vec<u8>, SealError> {
        self.seal_behind(&[], context, plaintext)
    }

    /// Gives `head` followed by what [`seal`](Self::seal) gives, without copying that again.
    pub fn seal_behind(
        &self,
        head: &[u8],
        context: &[u8],
        plaintext: &[u8],
    ) -> Result<Vec<u8>, SealError> {
        let salt: [u8; SALT] = random()?;
        let cipher = self.cipher(&salt, RECORD)?;
        let start = head.len() + 1 + SALT;
        let mut sealed = Vec::with_capacity(start + plaintext.len() + MAX_TAG_LEN);
        sealed.extend_from_slice(head);
        sealed.push(VERSION);
        sealed.extend_from_slice(&salt);
        sealed.extend_from_slice(plaintext);
        let tag =
            cipher.seal_in_place_separate_tag(nonce(), Aad::from(context), &mut sealed[start..]);
        sealed.extend_from_slice(tag.or(Err(SealError::Invalid))?.as_ref());
        Ok(sealed)
    }

    /// The plaintext of a sealed record.
    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Result<Zeroizing<Vec<u8>>, SealError> {
        let (salt, ciphertext) = match sealed.split_first() {
            Some((&VERSION, rest)) => rest.split_first_chunk().ok_or(SealError::Forged)?,
            Some((&other, _)) => return Err(SealError::Version(other)),
            None => return Err(SealError::Forged),
        };
        let mut plaintext = Zeroizing::new(ciphertext.to_vec());
        let opened =
            self.cipher(salt, RECORD)?.open_in_place(nonce(), Aad::from(context), &mut plaintext);
        let length = opened.or(Err(SealError::Forged))?.len();
        plaintext.truncate(length);
        Ok(plaintext)
    }

    pub(crate) fn cipher(
        &self,
        salt: &[u8; SALT],
        purpose: &[&[u8]],
    ) -> Result<LessSafeKey, SealError> {
        let secret = Salt::new(HKDF_SHA256, salt).extract(self.expose());
        let key = secret.expand(purpose, &AES_256_GCM).or(Err(SealError::Invalid))?;
        Ok(LessSafeKey::new(UnboundKey::from(key)))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// Counters repeat after a rollback, so each record has a key of its own and the nonce is fixed.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

/// Random bytes: from the CPU in an enclave, from the operating system elsewhere.
pub fn random<const N: usize>() -> Result<[u8; N], SealError> {
    let mut bytes = [0; N];
    fill(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn fill(bytes: &mut [u8]) -> Result<(), SealError> {
    SystemRandom::new().fill(bytes).or(Err(SealError::Randomness))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_opens_only_unchanged_and_under_its_key_and_context() {
        let key = Key::generate().unwrap();
        let sealed = key.seal(b"here", b"secret").unwrap();
        assert_eq!(*key.open(b"here", &sealed).unwrap(), b"secret");
        assert_eq!(key.open(b"there", &sealed), Err(SealError::Forged));
        assert_eq!(Key::generate().unwrap().open(b"here", &sealed), Err(SealError::Forged));
        for index in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[index] ^= 2;
            let expected = if index == 0 { SealError::Version(3) } else { SealError::Forged };
            assert_eq!(key.open(b"here", &altered), Err(expected));
            assert_eq!(key.open(b"here", &sealed[..index]), Err(SealError::Forged));
        }
    }

    #[test]
    fn sealing_the_same_record_twice_uses_two_keystreams() {
        let key = Key::generate().unwrap();
        let [first, second] = [(); 2].map(|()| key.seal(b"", &[0; 32]).unwrap());
        assert_ne!(first[1 + SALT..], second[1 + SALT..]);
    }
}
