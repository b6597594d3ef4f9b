//! Encrypts the secrets that the server stores.

use std::io::Write;

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use serde::Serialize;
use serde::de::DeserializeOwned;
use veilflow_engine::{Error, Key};

use crate::Settings;
use crate::reply::{ApiError, Result};
use crate::store::Store;

const MIN_SECRET_CHARS: usize = 32;

pub struct Vault(RandomizedNonceKey);

/// Returns 256 random bits as hexadecimal text.
pub fn random_secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(ApiError::internal)?;
    Ok(hex::encode(bytes))
}

impl Vault {
    pub fn open(settings: &Settings) -> Result<Self> {
        let path = settings.data.join("secret.key");
        let from_file = || -> Result<String> {
            let unusable = |cause| Error::io(format_args!("use {}", path.display()), &cause);
            if !path.exists() {
                let mut file = tempfile::NamedTempFile::new_in(&settings.data).map_err(unusable)?;
                let secret = random_secret()?;
                file.write_all(secret.as_bytes()).and_then(|()| file.as_file().sync_all()).map_err(unusable)?;
                file.persist(&path).map_err(|failure| unusable(failure.error))?;
            }
            Ok(std::fs::read_to_string(&path).map_err(unusable)?)
        };
        let secret = settings.server_secret.clone().map_or_else(from_file, Ok)?;
        if secret.trim().chars().count() < MIN_SECRET_CHARS {
            return Err(ApiError::bad_request(
                "the server's secret has fewer than 32 characters",
                "`veilflow keygen` prints one",
            ));
        }
        let key = blake3::derive_key("veilflow server state 1", secret.trim().as_bytes());
        RandomizedNonceKey::new(&AES_256_GCM, &key).map(Self).map_err(ApiError::internal)
    }

    pub fn seal(&self, value: &impl Serialize) -> Result<String> {
        let mut bytes = serde_json::to_vec(value).map_err(ApiError::internal)?;
        let nonce = self.0.seal_in_place_append_tag(Aad::empty(), &mut bytes).map_err(ApiError::internal)?;
        Ok(hex::encode([&nonce.as_ref()[..], &bytes].concat()))
    }

    pub fn unseal<T: DeserializeOwned>(&self, sealed: &str) -> Result<T> {
        let opened = || {
            let mut bytes = hex::decode(sealed).ok()?;
            let (nonce, rest) = bytes.split_first_chunk_mut::<12>()?;
            serde_json::from_slice(self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), rest).ok()?)
                .ok()
        };
        let help = "start with the VEILFLOW_SERVER_SECRET, or the file secret.key, that the state was made with";
        opened().ok_or_else(|| ApiError::bad_request("the server's secrets were encrypted with another secret", help))
    }

    /// Returns the masking key. It is stored at the first start, so that masked values stay the same across restarts.
    pub fn masking_key(&self, store: &Store, settings: &Settings) -> Result<Key> {
        const NAME: &str = "masking_key";
        let key = |secret: &str| Key::from_secret(secret).map_err(ApiError::internal);
        let stored = store.setting(NAME)?.map(|sealed| key(&self.unseal::<String>(&sealed)?)).transpose()?;
        match (stored, &settings.masking_secret) {
            (Some(stored), None) => Ok(stored),
            (Some(stored), Some(given)) if stored.fingerprint() == key(given)?.fingerprint() => Ok(stored),
            (Some(_), Some(_)) if !settings.replaces_key => Err(ApiError::bad_request(
                "the server has been masking with another key than the one given",
                "start without a key to keep that one, or with `--replace-key`, which changes every masked value",
            )),
            (_, given) => {
                let secret = given.clone().map_or_else(random_secret, Ok)?;
                store.set_setting(NAME, &self.seal(&secret)?)?;
                key(&secret)
            }
        }
    }
}
