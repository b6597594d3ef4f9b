use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrow::array::{ArrayRef, AsArray};

use crate::cipher::Numerals;
use crate::format::rewrite_valid;
use crate::policy::{Example, INVALID, Kernel, Masked, Policy, REPEATABLE, SCOPE, Scrambler};
use crate::text::unpadded;
use crate::{Kind, MaskError};

pub static POLICY: Policy = Policy {
    name: "ip_address",
    summary: "Masks an IP address, and writes it in canonical form. The address family and any `/prefix` are kept, and \
              a network address stays a network address. A value counts as invalid if the column is too narrow for the \
              longest address of its family.",
    kinds: &[Kind::Text, Kind::IpAddress],
    one_to_one: true,
    traits: &[],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("203.0.113.7"),
    build: |setup| {
        setup.require_width(Family::V4.longest_text(), "use `format_preserving`, which keeps each value's length")?;
        Ok(Box::new(Ip { scrambler: setup.scrambler("ip_address")?, max_chars: setup.column_spec.max_chars }))
    },
};

#[derive(Clone, Copy, PartialEq)]
enum Family {
    V4,
    /// `::ffff:` followed by an IPv4 address, which is masked in the same way as the bare IPv4 address.
    Mapped,
    V6,
}

impl Family {
    fn bits(self) -> u32 {
        if self == Self::V6 { 128 } else { 32 }
    }

    fn longest_text(self) -> usize {
        [15, 22, 39][self as usize]
    }
}

#[derive(Clone, Copy)]
struct Address {
    family: Family,
    bits: u128,
    prefix: Option<u32>,
}

impl Address {
    fn parse(value: &str) -> Option<Self> {
        let (address, prefix) = match value.split_once('/') {
            Some((address, prefix)) => (address, Some(prefix.parse().ok()?)),
            None => (value, None),
        };
        let (family, bits) = match address.parse().ok()? {
            IpAddr::V4(address) => (Family::V4, address.to_bits().into()),
            IpAddr::V6(address) => match address.to_ipv4_mapped().filter(|_| prefix.is_none_or(|prefix| prefix == 128))
            {
                Some(mapped) => (Family::Mapped, mapped.to_bits().into()),
                None => (Family::V6, address.to_bits()),
            },
        };
        (prefix <= Some(if family == Family::V4 { 32 } else { 128 })).then_some(Self { family, bits, prefix })
    }

    /// Returns the number of trailing bits that must stay zero if this is a network address, and otherwise 0.
    fn host_bits(&self) -> u32 {
        let host_bits = self.prefix.map_or(0, |prefix| self.family.bits().saturating_sub(prefix));
        if self.bits.trailing_zeros() >= host_bits { host_bits } else { 0 }
    }

    /// Returns the shift and the domain size of each group of up to 16 bits that is masked.
    fn groups(&self, host_bits: u32) -> impl Iterator<Item = (u32, u64)> + use<> {
        let bits = self.family.bits();
        (host_bits..bits).step_by(16).map(move |shift| (shift, 1 << (bits - shift).min(16)))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.family {
            Family::V4 => write!(f, "{}", Ipv4Addr::from_bits(self.bits as u32))?,
            Family::Mapped => write!(f, "{}", Ipv4Addr::from_bits(self.bits as u32).to_ipv6_mapped())?,
            Family::V6 => write!(f, "{}", Ipv6Addr::from_bits(self.bits))?,
        }
        self.prefix.map_or(Ok(()), |prefix| write!(f, "/{prefix}"))
    }
}

pub fn is_address(value: &str) -> bool {
    Address::parse(value).is_some()
}

struct Ip {
    scrambler: Scrambler,
    max_chars: Option<usize>,
}

impl Ip {
    fn parse(&self, value: &str) -> Option<Address> {
        let longest = |address: &Address| {
            address.family.longest_text() + address.prefix.map_or(0, |prefix| prefix.max(1).ilog10() as usize + 2)
        };
        Address::parse(unpadded(value)).filter(|address| self.max_chars.is_none_or(|max| longest(address) <= max))
    }
}

impl Kernel for Ip {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let mut parsed: Vec<Option<Address>> = values.iter().map(|value| self.parse(value?)).collect();
        let mut pending: Vec<_> = parsed.iter_mut().flatten().map(|address| (address.host_bits(), address)).collect();
        while !pending.is_empty() {
            let mut numerals = Numerals::with_capacity(pending.len());
            for (host_bits, address) in &pending {
                let groups = address.groups(*host_bits);
                numerals.push(0, |writer| {
                    groups.for_each(|(shift, size)| writer.put((address.bits >> shift) as u64 & (size - 1), size))
                });
            }
            self.scrambler.numerals(&mut numerals);
            for ((host_bits, address), mut reader) in pending.iter_mut().zip(numerals.readers()) {
                address.bits =
                    address.groups(*host_bits).map(|(shift, size)| u128::from(reader.take(size)) << shift).sum();
            }
            // If a host address was masked to a network address, mask it again.
            pending.retain(|(host_bits, address)| address.host_bits() != *host_bits);
        }
        rewrite_valid(
            &self.scrambler,
            values,
            &parsed,
            |value| self.parse(value).is_some(),
            |address, text| {
                let _ = write!(text, "{address}");
            },
        )
    }
}
