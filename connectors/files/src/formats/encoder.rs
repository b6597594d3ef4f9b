//! What a format's encoder does, and the buffer that it writes to.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use veilflow_connectors::Budget;

use super::{Cipher, Format};

const BLOCK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct WriteOptions {
    pub format: Format,
    pub compression: Option<&'static str>,
    pub budget: Budget,
    pub cipher: Option<Cipher>,
}

impl WriteOptions {
    pub fn extension(&self) -> String {
        let compression = match self.compression.filter(|_| self.format.is_textual()) {
            Some("gzip") => ".gz",
            Some("zstd") => ".zst",
            _ => "",
        };
        format!("{}{compression}", self.format.name())
    }
}

pub type EncodeError = Box<dyn std::error::Error + Send + Sync>;

/// Encodes batches into a [`BlockBuffer`].
pub trait Encoder: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), EncodeError>;
    fn finish(&mut self) -> Result<(), EncodeError>;

    /// See [`veilflow_connectors::WrittenFile::guarded_formulas`].
    fn guarded_formulas(&self) -> Option<u64> {
        None
    }
}

/// Encoded bytes that have not been sent yet. The allocator reuses fixed-size blocks, whereas a growing buffer would
/// keep requesting new pages from the system.
#[derive(Clone, Default)]
pub struct BlockBuffer(Arc<Mutex<Vec<Vec<u8>>>>);

impl BlockBuffer {
    pub fn take(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl std::io::Write for BlockBuffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let mut blocks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let block = match blocks.last_mut() {
            Some(block) if block.len() < BLOCK_BYTES => block,
            _ => blocks.push_mut(Vec::with_capacity(BLOCK_BYTES)),
        };
        let count = bytes.len().min(BLOCK_BYTES - block.len());
        block.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
