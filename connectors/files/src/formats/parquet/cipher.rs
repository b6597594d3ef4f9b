//! Derives the key for Parquet's modular encryption, which covers every column and the footer.

use std::sync::Arc;

use parquet::encryption::decrypt::FileDecryptionProperties;
use parquet::encryption::encrypt::FileEncryptionProperties;
use parquet::errors::Result as ParquetResult;
use veilflow_connectors::{Environment, Error};

const KEY_VARIABLE: &str = "VEILFLOW_ARCHIVE_KEY";

/// A key for AES-GCM.
#[derive(Clone, Copy)]
pub struct Cipher([u8; 16]);

impl Cipher {
    /// The key is the first 16 bytes of the secret's BLAKE3 hash, so that other readers can derive it too.
    pub fn of(environment: &Environment) -> Option<Self> {
        let secret = environment.variable(KEY_VARIABLE)?.trim();
        let key = *blake3::hash(secret.as_bytes()).as_bytes().first_chunk()?;
        (secret.chars().count() >= 32).then_some(Self(key))
    }

    pub fn missing(subject: &str) -> Error {
        Error::new(format!("{subject} needs the key in {KEY_VARIABLE}"), "set it, to 32 characters or more")
    }

    pub fn wrong(file: &str) -> Error {
        Error::new(format!("{file} is damaged, or was encrypted with another key"), format!("check {KEY_VARIABLE}"))
    }

    pub fn encryption(self) -> ParquetResult<Arc<FileEncryptionProperties>> {
        FileEncryptionProperties::builder(self.0.into()).build()
    }

    pub fn decryption(self) -> ParquetResult<Arc<FileDecryptionProperties>> {
        FileDecryptionProperties::builder(self.0.into()).build()
    }
}
