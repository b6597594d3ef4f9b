//! A keyed permutation of `0..size`, for any size.

use aes::Aes256;

use super::ff1::{Bits, Digits, LANES, Lanes, Modulus, half_bytes};
use super::numerals::{Limb, Numerals, TailLimb};
use super::shuffle::Shuffles;
use super::{Direction, aes, below, encipher, with_widest_simd};
use crate::key::Subkey;

/// The smallest domain size for which NIST allows FF1.
pub const SMALLEST_FF1_DOMAIN: u128 = 1_000_000;

/// A value in `0..size`. Each tweak selects a different permutation, except in small domains.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub value: u128,
    pub size: u128,
    pub tweak: u128,
}

impl Point {
    #[inline(always)]
    fn bits(&self) -> u32 {
        (self.size - 1).ilog2() + 1
    }

    /// Returns the exponent of a size that is a power of ten, which equals its number of trailing zero bits.
    #[inline(always)]
    fn digits(&self) -> u32 {
        self.size.trailing_zeros()
    }

    #[inline(always)]
    fn is_decimal(&self) -> bool {
        self.digits() <= 18 && u128::from(Digits::<10>::of(self.digits()).largest()) + 1 == self.size
    }
}

pub struct Permutation {
    ff1: Aes256,
    shuffles: Shuffles,
    tail_hash: Aes256,
    tail_stream: Aes256,
}

impl Permutation {
    pub(crate) fn new(key: &Subkey) -> Self {
        Self {
            ff1: aes(&key.derive("ff1")),
            shuffles: Shuffles::new(key.derive("shuffle")),
            tail_hash: aes(&key.derive("tail hash")),
            tail_stream: aes(&key.derive("tail stream")),
        }
    }

    pub fn apply(&self, points: &mut [Point], direction: Direction) {
        with_widest_simd(
            #[inline(always)]
            || self.apply_inline(points, direction),
        );
    }

    #[inline(always)]
    fn apply_inline(&self, points: &mut [Point], direction: Direction) {
        let mut small = Vec::new();
        let mut decimal: [Vec<u32>; 9] = Default::default();
        let mut binary: [Vec<u32>; 9] = Default::default();
        let mut next = 0;
        for run in points.chunk_by(|a, b| a.size == b.size) {
            let point = &run[0];
            let indexes = next..next + run.len() as u32;
            next = indexes.end;
            if point.size < SMALLEST_FF1_DOMAIN {
                small.extend(indexes.map(|index| (point.size as u32, index)));
            } else if point.is_decimal() {
                decimal[half_bytes::<Digits<10>>(point.digits())].extend(indexes);
            } else {
                binary[half_bytes::<Bits>(point.bits())].extend(indexes);
            }
        }
        small.sort_unstable_by_key(|(size, _)| *size);
        for same_size in small.chunk_by(|a, b| a.0 == b.0) {
            let table = self.shuffles.table(same_size[0].0, direction);
            for &(_, index) in same_size {
                let point = &mut points[index as usize];
                point.value = table[point.value as usize].into();
            }
        }
        self.walk::<Digits<10>>(points, decimal, Point::digits, direction);
        self.walk::<Bits>(points, binary, Point::bits, direction);
    }

    /// Applies FF1 with cycle walking: a result outside its domain is encrypted again.
    #[inline(always)]
    fn walk<M: Modulus>(
        &self,
        points: &mut [Point],
        by_half_bytes: [Vec<u32>; 9],
        numerals: impl Fn(&Point) -> u32,
        direction: Direction,
    ) {
        for (half_bytes, mut pending) in by_half_bytes.into_iter().enumerate().filter(|(_, group)| !group.is_empty()) {
            let mut lanes = Lanes::<M, 16>::new(half_bytes);
            while !pending.is_empty() {
                let mut outside = 0;
                for start in (0..pending.len()).step_by(LANES) {
                    for &index in pending[start..].iter().take(LANES) {
                        let point = &points[index as usize];
                        lanes.push(point.value, numerals(point), (point.tweak ^ point.size).to_le_bytes());
                    }
                    for (value, position) in lanes.run(&self.ff1, direction).zip(start..) {
                        let index = pending[position];
                        let point = &mut points[index as usize];
                        point.value = value;
                        // This is branchless because the CPU cannot predict whether a result is outside the domain.
                        pending[outside] = index;
                        outside += usize::from(value >= point.size);
                    }
                }
                pending.truncate(outside);
            }
        }
    }

    /// Permutes values of any length in linear time, as in Bellare and Rogaway's variable-input-length cipher.
    /// The first two limbs (the head, over 2^88 when more follow) go through FF1, tweaked by a hash of the
    /// rest; the rest is shifted by a stream drawn from the new head. So all of the output depends on all of the input.
    pub fn apply_wide(&self, numerals: &mut Numerals, direction: Direction) {
        let (heads, tails) = numerals.parts();
        if direction == Direction::Unmask {
            self.shift_tails(heads, tails, |limb, shift| (limb.size - shift) % limb.size);
        }
        let digests = tail_blocks(&self.tail_hash, tails, |TailLimb { limb, position, .. }| {
            u128::from(limb.value) << 64 | u128::from(limb.size as u32) << 32 | u128::from(*position)
        });
        tails.iter().zip(digests).for_each(|(tail, digest)| heads[tail.owner as usize].tweak ^= digest);
        self.apply(heads, direction);
        if direction == Direction::Mask {
            self.shift_tails(heads, tails, |_, shift| shift);
        }
    }

    fn shift_tails(&self, heads: &[Point], tails: &mut [TailLimb], signed: impl Fn(&Limb, u64) -> u64) {
        let stream = tail_blocks(&self.tail_stream, tails, |tail| {
            heads[tail.owner as usize].value ^ u128::from(tail.position) << 96
        });
        for (TailLimb { limb, .. }, draw) in tails.iter_mut().zip(stream) {
            let shift = signed(limb, below(draw, limb.size));
            let room = limb.size - limb.value;
            limb.value = if shift < room { limb.value + shift } else { shift - room };
        }
    }
}

/// Returns one encrypted block for each tail limb.
fn tail_blocks(cipher: &Aes256, tails: &[TailLimb], input: impl Fn(&TailLimb) -> u128) -> std::vec::IntoIter<u128> {
    encipher(cipher, tails.iter().map(|tail| input(tail).to_le_bytes()).collect()).into_iter()
}
