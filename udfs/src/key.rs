//! The masking key, and the subkeys that policies derive from it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use zeroize::Zeroizing;

use crate::cipher::Permutation;

const MIN_SECRET_CHARS: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("the key has {0} characters, and needs {MIN_SECRET_CHARS} or more")]
    TooShort(usize),
    #[error("the system gave no random bytes: {0}")]
    NoRandomness(getrandom::Error),
}

/// The secret that determines every masked value.
#[derive(Clone)]
pub struct Key {
    root: Zeroizing<[u8; 32]>,
    /// Columns with the same rule share one permutation, and therefore its lookup tables.
    permutations: Arc<Mutex<HashMap<String, Arc<Permutation>>>>,
}

impl Key {
    /// Ignores a byte-order mark and any whitespace around the secret, such as the final newline of a key file.
    pub fn from_secret(secret: &str) -> Result<Self, KeyError> {
        let secret = secret.trim_start_matches('\u{feff}').trim();
        match secret.chars().count() {
            chars if chars < MIN_SECRET_CHARS => Err(KeyError::TooShort(chars)),
            _ => Ok(Self {
                root: Zeroizing::new(blake3::derive_key("veilflow masking key v1", secret.as_bytes())),
                permutations: Arc::default(),
            }),
        }
    }

    /// Generates a secret of 256 random bits, in hex.
    pub fn generate_secret() -> Result<String, KeyError> {
        let mut bytes = Zeroizing::new([0; 32]);
        getrandom::fill(bytes.as_mut()).map_err(KeyError::NoRandomness)?;
        Ok(hex::encode(bytes.as_ref()))
    }

    pub fn random() -> Result<Self, KeyError> {
        Self::from_secret(&Zeroizing::new(Self::generate_secret()?))
    }

    /// Returns a short hash that identifies the key without revealing it.
    pub fn fingerprint(&self) -> String {
        hex::encode(&self.derive("fingerprint").0[..8])
    }

    /// Returns a MAC, which proves that the sender of the message has this key. It compares in constant time.
    pub fn sign(&self, message: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.derive("signature").bytes(), message)
    }

    pub(crate) fn derive(&self, context: &str) -> Subkey {
        Subkey(Zeroizing::new(blake3::keyed_hash(&self.root, context.as_bytes()).into()))
    }

    pub(crate) fn permutation(&self, context: &str) -> Arc<Permutation> {
        let mut shared = self.permutations.lock().unwrap_or_else(PoisonError::into_inner);
        shared.entry(context.into()).or_insert_with(|| Arc::new(Permutation::new(&self.derive(context)))).clone()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Key({})", self.fingerprint())
    }
}

/// A key for one purpose.
pub(crate) struct Subkey(Zeroizing<[u8; 32]>);

impl Subkey {
    pub fn derive(&self, purpose: &str) -> Self {
        Self(Zeroizing::new(blake3::keyed_hash(&self.0, purpose.as_bytes()).into()))
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }
}
