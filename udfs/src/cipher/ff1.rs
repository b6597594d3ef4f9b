//! NIST FF1 (SP 800-38G), a column at a time, for numeral strings whose halves fit in 64 bits.
//!
//! At that size a round needs one AES block, so each round is one AES call over all lanes.

use aes::cipher::BlockCipherEncrypt;
use aes::cipher::consts::U16;

use super::{Block, Direction, encrypt};

/// The number of values encrypted together. It is close to a multiple of both AES pipeline widths (30 and 64), and
/// small enough to fit in the cache.
pub const LANES: usize = 450;
/// The number of blocks that the AES pipeline processes at once. Padding a batch costs less than running a partial one.
const PIPELINE: usize = 64;
const ROUNDS: u8 = 10;

/// Arithmetic modulo `radix ^ numerals`, the size of one half.
pub trait Modulus: Copy + Default {
    const RADIX: u32;

    fn of(numerals: u32) -> Self;
    fn largest(self) -> u64;
    fn reduce(self, value: u64) -> u64;
    /// Reduces the 96-bit number `high:low`.
    fn reduce_wide(self, high: u32, low: u64) -> u64;
    fn add(self, a: u64, b: u64) -> u64;
    fn subtract(self, a: u64, b: u64) -> u64;
    /// Divides by the modulus, and returns the quotient and the remainder.
    fn split(self, value: u128) -> (u64, u64);
    fn join(self, quotient: u64, remainder: u64) -> u128;
}

/// Radix 2, which needs no division.
#[derive(Clone, Copy, Default)]
pub struct Bits(u64);

impl Modulus for Bits {
    const RADIX: u32 = 2;

    #[inline(always)]
    fn of(numerals: u32) -> Self {
        Self(u64::MAX >> (64 - numerals))
    }

    #[inline(always)]
    fn largest(self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn reduce(self, value: u64) -> u64 {
        value
    }

    #[inline(always)]
    fn reduce_wide(self, _: u32, low: u64) -> u64 {
        low
    }

    #[inline(always)]
    fn add(self, a: u64, b: u64) -> u64 {
        a.wrapping_add(b) & self.0
    }

    #[inline(always)]
    fn subtract(self, a: u64, b: u64) -> u64 {
        a.wrapping_sub(b) & self.0
    }

    #[inline(always)]
    fn split(self, value: u128) -> (u64, u64) {
        ((value >> self.0.trailing_ones()) as u64, value as u64 & self.0)
    }

    #[inline(always)]
    fn join(self, quotient: u64, remainder: u64) -> u128 {
        u128::from(quotient) << self.0.trailing_ones() | u128::from(remainder)
    }
}

/// Any other radix, with halves under 2^62. It divides by a precomputed reciprocal.
#[derive(Clone, Copy, Default)]
pub struct Digits<const RADIX: u32> {
    size: u64,
    reciprocal: u64,
}

impl<const RADIX: u32> Digits<RADIX> {
    const POWERS: [Self; 62] = {
        let mut powers = [Self { size: 1, reciprocal: u64::MAX }; 62];
        let mut n = 1;
        while let Some(size) = powers[n - 1].size.checked_mul(RADIX as u64) {
            powers[n] = Self { size, reciprocal: u64::MAX / size };
            n += 1;
        }
        powers
    };

    #[inline(always)]
    fn divide(self, value: u64) -> (u64, u64) {
        // The estimate is the quotient or one less.
        let estimate = ((u128::from(value) * u128::from(self.reciprocal)) >> 64) as u64;
        let rest = value - estimate * self.size;
        (estimate + u64::from(rest >= self.size), self.wrap(rest))
    }

    /// Reduces a value under twice the size, without a branch.
    #[inline(always)]
    fn wrap(self, value: u64) -> u64 {
        value.min(value.wrapping_sub(self.size))
    }
}

impl<const RADIX: u32> Modulus for Digits<RADIX> {
    const RADIX: u32 = RADIX;

    #[inline(always)]
    fn of(numerals: u32) -> Self {
        Self::POWERS[numerals as usize]
    }

    #[inline(always)]
    fn largest(self) -> u64 {
        self.size - 1
    }

    #[inline(always)]
    fn reduce(self, value: u64) -> u64 {
        self.divide(value).1
    }

    #[inline(always)]
    fn reduce_wide(self, high: u32, low: u64) -> u64 {
        self.split(u128::from(high) << 64 | u128::from(low)).1
    }

    #[inline(always)]
    fn add(self, a: u64, b: u64) -> u64 {
        self.wrap(a + b)
    }

    #[inline(always)]
    fn subtract(self, a: u64, b: u64) -> u64 {
        self.wrap(a + self.size - b)
    }

    #[inline(always)]
    fn split(self, value: u128) -> (u64, u64) {
        match u64::try_from(value) {
            Ok(value) => self.divide(value),
            Err(_) => ((value / u128::from(self.size)) as u64, (value % u128::from(self.size)) as u64),
        }
    }

    #[inline(always)]
    fn join(self, quotient: u64, remainder: u64) -> u128 {
        u128::from(quotient) * u128::from(self.size) + u128::from(remainder)
    }
}

/// The standard's `b`: the length of the longer half in bytes. It must be the same for all lanes that run together.
#[inline(always)]
pub fn half_bytes<M: Modulus>(numerals: u32) -> usize {
    M::of(numerals.div_ceil(2)).largest().ilog2() as usize / 8 + 1
}

/// Up to [`LANES`] values with the same radix and [`half_bytes`]. Their lengths and tweaks may differ.
pub struct Lanes<M, const TWEAK: usize> {
    len: usize,
    half_bytes: usize,
    halves: [[u64; LANES]; 2],
    moduli: [[M; LANES]; 2],
    tweaks: [[u8; TWEAK]; LANES],
    /// The CBC-MAC of the part of the input that is the same in every round.
    prefixes: [Block; LANES],
    blocks: [Block; LANES],
}

impl<M: Modulus, const TWEAK: usize> Lanes<M, TWEAK> {
    pub fn new(half_bytes: usize) -> Self {
        Self {
            len: 0,
            half_bytes,
            halves: [[0; LANES]; 2],
            moduli: [[M::default(); LANES]; 2],
            tweaks: [[0; TWEAK]; LANES],
            prefixes: [[0; 16]; LANES],
            blocks: [[0; 16]; LANES],
        }
    }

    #[inline(always)]
    pub fn push(&mut self, value: u128, numerals: u32, tweak: [u8; TWEAK]) {
        let lane = self.len;
        let left = numerals / 2;
        (self.moduli[0][lane], self.moduli[1][lane]) = (M::of(left), M::of(numerals - left));
        (self.halves[0][lane], self.halves[1][lane]) = self.moduli[1][lane].split(value);
        let parameters = 0x0102_0100_0000_0a00 | u64::from(M::RADIX) << 16 | u64::from(left);
        let lengths = u64::from(numerals) << 32 | TWEAK as u64;
        self.prefixes[lane] = (u128::from(parameters) << 64 | u128::from(lengths)).to_be_bytes();
        self.tweaks[lane] = tweak;
        self.len += 1;
    }

    /// Encrypts or decrypts the pushed values, and returns them in order.
    #[inline(always)]
    pub fn run(
        &mut self,
        cipher: &impl BlockCipherEncrypt<BlockSize = U16>,
        direction: Direction,
    ) -> impl Iterator<Item = u128> {
        let len = std::mem::take(&mut self.len);
        // Values with the same length and tweak, which is usual within a column, share one prefix.
        let is_uniform = all_equal(&self.prefixes[..len]) && all_equal(&self.tweaks[..len]);
        let distinct = if is_uniform { 1 } else { len };
        for block in 0..(TWEAK + 1 + self.half_bytes).div_ceil(16) {
            encrypt(cipher, &mut self.prefixes[..padded(distinct)]);
            if block * 16 < TWEAK {
                for (prefix, tweak) in self.prefixes[..distinct].iter_mut().zip(&self.tweaks) {
                    prefix.iter_mut().zip(&tweak[block * 16..]).for_each(|(byte, tweak)| *byte ^= tweak);
                }
            }
        }
        if is_uniform {
            let prefix = self.prefixes[0];
            self.prefixes[..len].fill(prefix);
        }
        let round = |step: u8| if direction == Direction::Mask { step } else { (ROUNDS - 1).wrapping_sub(step) };
        let first = self.round_words(round(0));
        let inputs = &self.halves[usize::from(1 - round(0) % 2)];
        for ((block, prefix), half) in self.blocks[..len].iter_mut().zip(&self.prefixes).zip(inputs) {
            *block = input(prefix, first, *half);
        }
        for step in 0..ROUNDS {
            encrypt(cipher, &mut self.blocks[..padded(len)]);
            let rounds = [round(step), round(step + 1)];
            match direction {
                Direction::Mask => self.mix(rounds, len, M::add),
                Direction::Unmask => self.mix(rounds, len, M::subtract),
            }
        }
        let [left, right] = &self.halves;
        self.moduli[1][..len].iter().zip(left).zip(right).map(|((modulus, left), right)| modulus.join(*left, *right))
    }

    #[inline(always)]
    fn round_words(&self, round: u8) -> [u64; 2] {
        words(&(u128::from(round) << (8 * self.half_bytes)).to_be_bytes())
    }

    /// Finishes one round, and builds the next round's input from the half that changed.
    #[inline(always)]
    fn mix(&mut self, [round, next]: [u8; 2], len: usize, combine: impl Fn(M, u64, u64) -> u64) {
        let side = usize::from(round % 2);
        let next = self.round_words(next);
        let lanes =
            self.halves[side][..len].iter_mut().zip(&self.moduli[side]).zip(&mut self.blocks).zip(&self.prefixes);
        // The standard takes 8 bytes of the block for halves of up to 4 bytes, and otherwise 12.
        if self.half_bytes <= 4 {
            for (((half, modulus), block), prefix) in lanes {
                *half = combine(*modulus, *half, modulus.reduce(words(block)[0].swap_bytes()));
                *block = input(prefix, next, *half);
            }
        } else {
            for (((half, modulus), block), prefix) in lanes {
                let [first, second] = words(block).map(u64::swap_bytes);
                *half = combine(*modulus, *half, modulus.reduce_wide((first >> 32) as u32, first << 32 | second >> 32));
                *block = input(prefix, next, *half);
            }
        }
    }
}

#[inline(always)]
fn padded(len: usize) -> usize {
    if len % PIPELINE > 4 { len.next_multiple_of(PIPELINE) } else { len }
}

#[inline(always)]
fn all_equal<const N: usize>(items: &[[u8; N]]) -> bool {
    let bytes = items.as_flattened();
    bytes.is_empty() || bytes[N..] == bytes[..bytes.len() - N]
}

#[inline(always)]
fn input(prefix: &Block, round: [u64; 2], half: u64) -> Block {
    let [first, second] = words(prefix);
    let mut block = [0; 16];
    block[..8].copy_from_slice(&(first ^ round[0]).to_le_bytes());
    block[8..].copy_from_slice(&(second ^ round[1] ^ half.swap_bytes()).to_le_bytes());
    block
}

/// Splits a block into two little-endian words.
#[inline(always)]
fn words(block: &Block) -> [u64; 2] {
    let halves = block.as_chunks().0;
    [u64::from_le_bytes(halves[0]), u64::from_le_bytes(halves[1])]
}

#[cfg(test)]
mod tests {
    use aes::cipher::KeyInit;
    use aes::{Aes128, Aes192, Aes256};
    use fpe::ff1::{FF1, FlexibleNumeralString};
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn run_one<M: Modulus, const TWEAK: usize>(
        key: &[u8],
        tweak: &[u8],
        value: u128,
        n: u32,
        direction: Direction,
    ) -> u128 {
        let mut lanes = Lanes::<M, TWEAK>::new(half_bytes::<M>(n));
        lanes.push(value, n, tweak.try_into().unwrap());
        match key.len() {
            16 => lanes.run(&Aes128::new_from_slice(key).unwrap(), direction).next(),
            24 => lanes.run(&Aes192::new_from_slice(key).unwrap(), direction).next(),
            _ => lanes.run(&Aes256::new_from_slice(key).unwrap(), direction).next(),
        }
        .unwrap()
    }

    fn agrees_with_fpe<M: Modulus>(lengths: std::ops::RangeInclusive<u32>) {
        let mut random = StdRng::seed_from_u64(1);
        let radix = u128::from(M::RADIX);
        let number = |numerals: &[u16]| numerals.iter().fold(0, |sum, &n| sum * radix + u128::from(n));
        for n in lengths.flat_map(|n| [n; 3]) {
            let key: [u8; 32] = random.random();
            let tweak: [u8; 16] = random.random();
            let plain: Vec<u16> = (0..n).map(|_| random.random_range(0..M::RADIX as u16)).collect();
            let oracle = FF1::<Aes256>::new(&key, M::RADIX).unwrap();
            let expected: Vec<u16> =
                oracle.encrypt(&tweak, &FlexibleNumeralString::from(plain.clone())).unwrap().into();
            assert_eq!(run_one::<M, 16>(&key, &tweak, number(&plain), n, Direction::Mask), number(&expected), "{n}");
            assert_eq!(run_one::<M, 16>(&key, &tweak, number(&expected), n, Direction::Unmask), number(&plain), "{n}");
        }
    }

    #[test]
    fn agrees_with_an_independent_implementation() {
        agrees_with_fpe::<Bits>(20..=128);
        agrees_with_fpe::<Digits<10>>(6..=36);
    }

    mod samples {
        use super::*;

        #[test]
        fn nist_vectors() {
            let folder = std::env::var("VEILFLOW_SAMPLES").expect("VEILFLOW_SAMPLES names the samples folder");
            let text = std::fs::read_to_string(format!("{folder}/nist-ff1/ff1-samples.json")).unwrap();
            let document: serde_json::Value = serde_json::from_str(&text).unwrap();
            let vectors = document["vectors"].as_array().unwrap();
            assert_eq!(vectors.len(), 9);
            for vector in vectors {
                let field = |name: &str| vector[name].as_str().unwrap();
                let key = hex::decode(field("key")).unwrap();
                let tweak = hex::decode(field("tweak")).unwrap();
                let radix = vector["radix"].as_u64().unwrap() as u32;
                let run = match (radix, tweak.len()) {
                    (10, 0) => run_one::<Digits<10>, 0>,
                    (10, 10) => run_one::<Digits<10>, 10>,
                    _ => run_one::<Digits<36>, 11>,
                };
                let [plain, cipher] =
                    ["plaintext", "ciphertext"].map(|f| u128::from_str_radix(field(f), radix).unwrap());
                let n = field("plaintext").len() as u32;
                assert_eq!(run(&key, &tweak, plain, n, Direction::Mask), cipher);
                assert_eq!(run(&key, &tweak, cipher, n, Direction::Unmask), plain);
            }
        }
    }
}
