//! Encrypting tokens: with a lasting key for the database, and to a one-time key for the queue.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::random;

pub struct Key(LessSafeKey);

impl Key {
    /// A secret for [`Key::from_secret`].
    pub fn new_secret() -> String {
        STANDARD.encode(random::<32>())
    }

    /// The secret must be random, since nothing here slows down guessing.
    pub fn from_secret(secret: &[u8]) -> Self {
        let material = Salt::new(HKDF_SHA256, b"evalfarm oauth").extract(secret);
        Self(LessSafeKey::new(UnboundKey::from(
            material
                .expand(&[], &AES_256_GCM)
                .expect("one key is not too long"),
        )))
    }

    /// It can be decrypted only for the same `subject`.
    pub fn encrypt(&self, content: &impl Serialize, subject: &str) -> String {
        let (nonce, mut bytes) = (
            random::<NONCE_LEN>(),
            serde_json::to_vec(content).expect("it has only string keys"),
        );
        let sealed = self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(subject),
            &mut bytes,
        );
        sealed.expect("it is far below the cipher's limit");
        STANDARD.encode([&nonce[..], &bytes].concat())
    }

    pub fn decrypt<T: DeserializeOwned>(&self, text: &str, subject: &str) -> Option<T> {
        let mut bytes = STANDARD.decode(text).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        serde_json::from_slice(
            self.0
                .open_in_place(
                    Nonce::assume_unique_for_key(*nonce),
                    Aad::from(subject),
                    sealed,
                )
                .ok()?,
        )
        .ok()
    }
}

/// An X25519 key pair for receiving one secret.
pub struct Recipient(PrivateKey);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed {
    sender: String,
    content: String,
}

impl Recipient {
    pub fn generate() -> Self {
        Self(PrivateKey::generate(&X25519).expect("the system has a source of randomness"))
    }

    pub fn public_key(&self) -> String {
        STANDARD.encode(
            self.0
                .compute_public_key()
                .expect("every private key has one"),
        )
    }

    fn key_with(&self, public_key: &str) -> Option<Key> {
        let other = UnparsedPublicKey::new(&X25519, STANDARD.decode(public_key).ok()?);
        agree(&self.0, other, (), |secret| Ok(Key::from_secret(secret))).ok()
    }

    pub fn open<T: DeserializeOwned>(&self, sealed: &Sealed) -> Option<T> {
        self.key_with(&sealed.sender)?
            .decrypt(&sealed.content, &self.public_key())
    }
}

impl Sealed {
    /// `None` when that is not a public key.
    pub fn to(public_key: &str, content: &impl Serialize) -> Option<Self> {
        let own = Recipient::generate();
        Some(Self {
            content: own.key_with(public_key)?.encrypt(content, public_key),
            sender: own.public_key(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_and_subject_or_the_recipient_can_read_it() {
        let stored = Key::from_secret(b"one").encrypt(&"token", "a");
        let read = |key: &[u8], subject| Key::from_secret(key).decrypt::<String>(&stored, subject);
        assert_eq!(
            [read(b"one", "a"), read(b"two", "a"), read(b"one", "b")],
            [Some("token".into()), None, None]
        );

        let recipient = Recipient::generate();
        let sealed = Sealed::to(&recipient.public_key(), &"token").unwrap();
        assert_eq!(
            [
                recipient.open::<String>(&sealed),
                Recipient::generate().open(&sealed)
            ],
            [Some("token".into()), None]
        );
    }
}
