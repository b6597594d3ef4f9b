//! A column of mixed-radix numbers of any length: the ranks of formatted values.

use super::{Entropy, Point, below};

/// A group of consecutive numerals, as many as fit in 64 bits.
#[derive(Clone, Copy)]
pub struct Limb {
    pub value: u64,
    pub size: u64,
}

const EMPTY: Limb = Limb { value: 0, size: 1 };

/// The third or a later limb of a number.
pub struct TailLimb {
    pub limb: Limb,
    pub owner: u32,
    pub position: u32,
}

pub struct Numerals {
    /// The first two limbs of each number, combined into one value.
    heads: Vec<Point>,
    /// The sizes of those two limbs.
    sizes: Vec<[u64; 2]>,
    tails: Vec<TailLimb>,
}

impl Numerals {
    pub fn with_capacity(values: usize) -> Self {
        Self { heads: Vec::with_capacity(values), sizes: Vec::with_capacity(values), tails: Vec::new() }
    }

    /// Adds one number, whose numerals `write` supplies, most significant first.
    #[inline(always)]
    pub fn push(&mut self, tweak: u64, write: impl FnOnce(&mut NumeralWriter)) {
        let owner = self.heads.len() as u32;
        let mut writer =
            NumeralWriter { open: EMPTY, high: EMPTY, low: EMPTY, position: 0, owner, tails: &mut self.tails };
        write(&mut writer);
        writer.close();
        let NumeralWriter { high, low, .. } = writer;
        self.sizes.push([high.size, low.size]);
        self.heads.push(Point {
            value: u128::from(high.value) * u128::from(low.size) + u128::from(low.value),
            size: u128::from(high.size) * u128::from(low.size),
            tweak: u128::from(tweak) << 64,
        });
    }

    /// Returns one reader per number, in order. Each must be read with the radixes that its number was written with.
    #[inline(always)]
    pub fn readers(&self) -> impl Iterator<Item = NumeralReader<'_>> {
        let mut tails = &self.tails[..];
        self.heads.iter().zip(&self.sizes).zip(0..).map(
            #[inline(always)]
            move |((head, &[high_size, size]), index)| {
                let head_tail;
                (head_tail, tails) = tails.split_at(tails.iter().take_while(|tail| tail.owner == index).count());
                let high = if size == 1 { head.value } else { head.value / u128::from(size) } as u64;
                let low = Limb { value: (head.value as u64).wrapping_sub(high.wrapping_mul(size)), size };
                NumeralReader {
                    first: Limb { value: high, size: high_size },
                    fraction: 0,
                    size: 1,
                    second: low,
                    position: 0,
                    tail: head_tail,
                }
            },
        )
    }

    /// Replaces every number by a random one of the same shape.
    pub fn randomize(&mut self, entropy: &Entropy) {
        let mut draws = entropy.draw(self.heads.len() * 2 + self.tails.len()).into_iter();
        let mut draw = |size| below(draws.next().unwrap_or_default(), size);
        for (head, &[high, low]) in self.heads.iter_mut().zip(&self.sizes) {
            head.value = u128::from(draw(high)) * u128::from(low) + u128::from(draw(low));
        }
        self.tails.iter_mut().for_each(|tail| tail.limb.value = draw(tail.limb.size));
    }

    pub(super) fn parts(&mut self) -> (&mut [Point], &mut [TailLimb]) {
        (&mut self.heads, &mut self.tails)
    }
}

pub struct NumeralWriter<'a> {
    open: Limb,
    high: Limb,
    low: Limb,
    position: u32,
    owner: u32,
    tails: &'a mut Vec<TailLimb>,
}

impl NumeralWriter<'_> {
    #[inline(always)]
    fn close(&mut self) {
        match self.position {
            0 => self.high = self.open,
            1 => self.low = self.open,
            position => self.tails.push(TailLimb { limb: self.open, owner: self.owner, position }),
        }
        self.position += 1;
    }

    /// A radix of 1 adds nothing, which lets punctuation pass without a branch.
    #[inline(always)]
    pub fn put(&mut self, numeral: u64, radix: u64) {
        if !self.try_put(numeral, radix) {
            self.close();
            self.open = Limb { value: numeral, size: radix };
        }
    }

    /// Adds the numeral if it fits in the current limb, and otherwise returns `false`. Several numerals can be combined
    /// and added in one call, with the same result as adding them one by one.
    #[inline(always)]
    pub fn try_put(&mut self, numeral: u64, radix: u64) -> bool {
        let Some(size) = self.open.size.checked_mul(radix) else { return false };
        self.open = Limb { value: self.open.value * radix + numeral, size };
        true
    }
}

pub struct NumeralReader<'a> {
    /// The unread part of the current limb. `size` is the product of the radixes read from it so far.
    fraction: u64,
    size: u64,
    position: u32,
    first: Limb,
    second: Limb,
    tail: &'a [TailLimb],
}

impl NumeralReader<'_> {
    /// Returns the whole number, if it was written as a single numeral.
    #[inline(always)]
    pub fn only(&self) -> u64 {
        self.first.value
    }

    #[inline(always)]
    fn open(&mut self) {
        if self.position == 0 {
            (self.fraction, self.size, self.position) = (self.first.fraction(), 1, 1);
        }
    }

    #[inline(always)]
    pub fn take(&mut self, radix: u64) -> u64 {
        self.open();
        self.size = self.size.checked_mul(radix).unwrap_or_else(
            #[inline(always)]
            || {
                let next = if self.position == 1 {
                    self.second
                } else {
                    self.tail.get(self.position as usize - 2).map_or(EMPTY, |tail| tail.limb)
                };
                (self.fraction, self.position) = (next.fraction(), self.position + 1);
                radix
            },
        );
        next_numeral(&mut self.fraction, radix)
    }

    /// Takes several numerals at once, unless they reach into the next limb.
    #[inline(always)]
    pub fn try_take<const N: usize>(&mut self, radixes: [u64; N]) -> Option<[u64; N]> {
        self.open();
        let product = radixes.iter().product();
        self.size = self.size.checked_mul(product)?;
        let mut fraction = self.fraction;
        // This way the next group depends on one multiplication, instead of on all those below.
        self.fraction = fraction.wrapping_mul(product);
        let mut numerals = radixes;
        numerals.iter_mut().for_each(|numeral| *numeral = next_numeral(&mut fraction, *numeral));
        Some(numerals)
    }
}

#[inline(always)]
fn next_numeral(fraction: &mut u64, radix: u64) -> u64 {
    let scaled = u128::from(*fraction) * u128::from(radix);
    *fraction = scaled as u64;
    (scaled >> 64) as u64
}

impl Limb {
    /// `value / size` in 64-bit fixed point, rounded up. Multiplying it by a radix then gives the next numeral
    /// exactly, so a limb costs one division instead of one for each numeral.
    #[inline(always)]
    fn fraction(self) -> u64 {
        ((u128::from(self.value) << 64 | u128::from(self.size - 1)) / u128::from(self.size)) as u64
    }
}
