//! Pseudorandom numbers, either derived from the key and a value, or freshly generated.

use std::sync::atomic::{AtomicU64, Ordering};

use aes::Aes256;

use super::{Block, aes, encipher};
use crate::key::{Key, KeyError, Subkey};
use crate::text::fold_case;

/// Scales 128 random bits to `0..bound`, with a bias under 2^-64.
#[inline]
pub fn below(draw: u128, bound: u64) -> u64 {
    let bound = u128::from(bound);
    (((draw >> 64) * bound + ((u128::from(draw as u64) * bound) >> 64)) >> 64) as u64
}

/// Random numbers that no key can reproduce, for `repeatable: false`.
pub struct Entropy {
    cipher: Aes256,
    next: AtomicU64,
}

impl Entropy {
    pub fn new() -> Result<Self, KeyError> {
        Ok(Self { cipher: aes(&Key::random()?.derive("entropy")), next: AtomicU64::new(0) })
    }

    pub fn draw(&self, count: usize) -> Vec<u128> {
        let first = self.next.fetch_add(count as u64, Ordering::Relaxed);
        encipher(&self.cipher, (first..).take(count).map(|counter| u128::from(counter).to_le_bytes()).collect())
    }
}

/// Maps each value to 128 bits.
pub struct Prf {
    cipher: Aes256,
    long_values: Subkey,
    entropy: Option<Entropy>,
}

impl Prf {
    pub(crate) fn new(key: &Subkey, entropy: Option<Entropy>) -> Self {
        Self { cipher: aes(&key.derive("prf")), long_values: key.derive("prf of long values"), entropy }
    }

    /// Builds the input block for `bytes`: the bytes and their length if they fit, and otherwise their hash.
    #[inline]
    pub fn block(&self, bytes: &[u8]) -> Block {
        let mut block = [0; 16];
        if bytes.len() < 16 {
            block[..bytes.len()].copy_from_slice(bytes);
        } else {
            block.copy_from_slice(&blake3::keyed_hash(self.long_values.bytes(), bytes).as_bytes()[..16]);
        }
        block[15] = bytes.len().min(16) as u8;
        block
    }

    /// Builds the input block for text, ignoring case. `folded` is a scratch buffer.
    #[inline]
    pub fn folded_block(&self, text: &str, folded: &mut String) -> Block {
        const ONES: u128 = u128::MAX / 255;
        let Some(word) = short_word(text.as_bytes()).filter(|word| word & (ONES << 7) == 0) else {
            return self.block(fold_case(text, folded).as_bytes());
        };
        let capitals = (word + ONES * u128::from(128 - b'A')) & !(word + ONES * u128::from(127 - b'Z')) & (ONES << 7);
        (word | capitals >> 2 | (text.len() as u128) << 120).to_le_bytes()
    }

    pub fn draw(&self, blocks: Vec<Block>) -> Vec<u128> {
        match &self.entropy {
            Some(entropy) => entropy.draw(blocks.len()),
            None => encipher(&self.cipher, blocks),
        }
    }
}

/// Reads up to 15 bytes as a little-endian number, using two overlapping loads.
#[inline(always)]
fn short_word(bytes: &[u8]) -> Option<u128> {
    let len = bytes.len();
    Some(match (bytes.first_chunk().zip(bytes.last_chunk()), bytes.first_chunk().zip(bytes.last_chunk())) {
        _ if len > 15 => return None,
        (Some((first, last)), _) => {
            u128::from(u64::from_le_bytes(*first)) | u128::from(u64::from_le_bytes(*last)) << (8 * (len - 8))
        }
        (_, Some((first, last))) => {
            (u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << (8 * (len - 4))).into()
        }
        _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte)),
    })
}
