//! The keyed primitives that every policy is built on. Their outputs are frozen: a change here changes masked values.

mod ff1;
mod numerals;
mod permutation;
mod prf;
mod shuffle;
mod wide;

use aes::Aes256;
use aes::cipher::consts::U16;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};
pub use numerals::{NumeralReader, NumeralWriter, Numerals};
pub use permutation::{Permutation, Point, SMALLEST_FF1_DOMAIN};
pub use prf::{Entropy, Prf, below};
pub use wide::with_widest_simd;

use crate::key::Subkey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Mask,
    Unmask,
}

type Block = [u8; 16];

fn aes(key: &Subkey) -> Aes256 {
    Aes256::new(key.bytes().into())
}

/// Encrypts many blocks in one call, which lets AES use its widest instructions.
fn encrypt(cipher: &impl BlockCipherEncrypt<BlockSize = U16>, blocks: &mut [Block]) {
    cipher.encrypt_blocks(Array::cast_slice_from_core_mut(blocks));
}

fn encipher(cipher: &Aes256, mut blocks: Vec<Block>) -> Vec<u128> {
    encrypt(cipher, &mut blocks);
    blocks.into_iter().map(u128::from_le_bytes).collect()
}
