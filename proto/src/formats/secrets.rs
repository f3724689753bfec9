//! A person's own secrets: the bodies of their routes, and the form in which they are stored and sent.
//!
//! Values are sealed to a public key. The sender draws an X25519 key for the one message, and agrees on a shared
//! secret with the recipient's key. HKDF-SHA256 makes a key for ChaCha20-Poly1305 from that and from both public
//! keys. The caller brings the random bytes.

use std::collections::{BTreeMap, BTreeSet};

use curve25519_dalek::MontgomeryPoint;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use serde::{Deserialize, Serialize};

use crate::formats::ids::{SealingKey, is_name};
use crate::formats::plan::is_pool_variable;
use crate::{Refusal, Timestamp, Token};

const SALT: &[u8] = b"muster sealed 1";
/// Each key encrypts one message, so the nonce need not vary.
const NONCE: [u8; 12] = [0; 12];

/// The values of secrets, by name.
pub type Values = BTreeMap<String, String>;

/// The request that sets one of the caller's secrets.
#[derive(Serialize, Deserialize)]
pub struct NewSecret {
    /// The name of the environment variable.
    pub name: String,
    /// Its value.
    pub value: String,
}

/// The answer to [`NewSecret`].
#[derive(Debug, Serialize, Deserialize)]
pub struct SecretSet {
    /// The secret's name.
    pub name: String,
    /// The person whose units get it.
    pub owner: String,
    /// Whether it had a value before.
    pub replaced: bool,
    /// What the person should know, such as which workers are not isolated.
    pub warnings: Vec<String>,
}

/// One entry in the list of a person's secrets.
#[derive(Debug, Serialize, Deserialize)]
pub struct SecretRow {
    /// The secret's name.
    pub name: String,
    /// When its value was last set.
    pub set: Timestamp,
}

/// Refuses a name that a plan's `secrets` could not hold. The text is not repeated, in case it is the secret itself.
pub fn check_name(name: &str) -> Result<(), Refusal> {
    if !is_name(name) || name.contains('-') {
        return Err(Refusal::bad_input(
            "that is not a variable's name",
            "give only the name, such as HF_TOKEN; the value is read from standard input",
        ));
    }
    if is_pool_variable(name) {
        return Err(Refusal::bad_input(
            format!("{name} is kept for the pool's own variables"),
            "use a name that does not begin with MUSTER_ or NATS_",
        ));
    }
    Ok(())
}

/// The private half of a [`SealingKey`]. Any 32 random bytes are one.
#[derive(Clone, Serialize, Deserialize)]
pub struct PrivateKey(pub [u8; 32]);

impl PrivateKey {
    /// Returns the key to which others seal what this one opens.
    pub fn public(&self) -> SealingKey {
        SealingKey(MontgomeryPoint::mul_base_clamped(self.0).to_bytes())
    }

    /// Returns the cipher of a message from `sender` to `recipient`. `other` is whichever of those is not this key's.
    fn cipher(&self, other: SealingKey, sender: SealingKey, recipient: SealingKey) -> LessSafeKey {
        let shared = MontgomeryPoint(other.0).mul_clamped(self.0);
        let extracted = Salt::new(HKDF_SHA256, SALT).extract(shared.as_bytes());
        let both_keys = [&sender.0[..], &recipient.0[..]];
        let expanded = extracted
            .expand(&both_keys, &CHACHA20_POLY1305)
            .expect("HKDF can give one key's length");
        LessSafeKey::new(UnboundKey::from(expanded))
    }
}

/// Bytes that only the holder of one [`PrivateKey`] can read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealed {
    /// The public half of the key that was drawn for this message.
    sender: SealingKey,
    /// The encrypted bytes and their tag, in hexadecimal.
    ciphertext: String,
}

impl Sealed {
    /// Seals `bytes` to `recipient`. `fresh` must be newly drawn. The message opens only with the same `context`.
    pub fn new(
        mut bytes: Vec<u8>,
        context: &[u8],
        recipient: SealingKey,
        fresh: PrivateKey,
    ) -> Sealed {
        let sender = fresh.public();
        let nonce = Nonce::assume_unique_for_key(NONCE);
        fresh
            .cipher(recipient, sender, recipient)
            .seal_in_place_append_tag(nonce, Aad::from(context), &mut bytes)
            .expect("secrets are far below the cipher's limit of 256 GiB");
        Sealed {
            sender,
            ciphertext: hex::encode(bytes),
        }
    }

    /// Returns the bytes, unless they were changed, or were sealed to another key or for another context.
    pub fn open(&self, context: &[u8], key: &PrivateKey) -> Option<Vec<u8>> {
        let mut bytes = hex::decode(&self.ciphertext).ok()?;
        let nonce = Nonce::assume_unique_for_key(NONCE);
        let cipher = key.cipher(self.sender, self.sender, key.public());
        let opened = cipher.open_in_place(nonce, Aad::from(context), &mut bytes);
        Some(opened.ok()?.to_vec())
    }
}

/// The secrets of a job's owner that one unit names, sealed to the worker that holds its lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantedSecrets {
    /// Their names, which the plan shows in any case.
    pub names: BTreeSet<String>,
    /// `NAME=VALUE` for each, ended by a zero byte.
    values: Sealed,
}

impl GrantedSecrets {
    /// Seals `values` to `worker`, for one lease.
    pub fn seal(values: &Values, lease: Token, worker: SealingKey, fresh: PrivateKey) -> Self {
        let text: String = values
            .iter()
            .map(|(name, value)| format!("{name}={value}\0"))
            .collect();
        GrantedSecrets {
            names: values.keys().cloned().collect(),
            values: Sealed::new(text.into_bytes(), &lease.0, worker, fresh),
        }
    }

    /// Returns the values, if they were sealed to `key` for this lease.
    pub fn open(&self, lease: Token, key: &PrivateKey) -> Option<Values> {
        let text = String::from_utf8(self.values.open(&lease.0, key)?).ok()?;
        let entries = text
            .split_terminator('\0')
            .filter_map(|entry| entry.split_once('='));
        Some(
            entries
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
        )
    }
}
