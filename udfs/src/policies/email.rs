use std::ops::Range;

use crate::Kind;
use crate::alphabet::is_symbol;
use crate::format::{FormatKernel, Span};
use crate::policy::{Accepts, Example, INVALID, Policy, PolicyOption, REPEATABLE, SCOPE};
use crate::reserved_email::ReservedEmail;
use crate::text::unpadded;
use crate::words::LOCALE;

pub static POLICY: Policy = Policy {
    name: "email",
    summary: "Masks the name and the domain of an email address. The length, punctuation and top-level domain are \
              kept.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[],
    options: &[
        DOMAIN,
        PolicyOption::new(
            "length",
            Accepts::Integer { min: 14, max: 254 },
            "The maximum length with `domain: reserved`. The default is 50, or the column's width if that is less. \
             Below 27, masked values may collide.",
        ),
        LOCALE,
        INVALID,
        SCOPE,
        REPEATABLE,
    ],
    example: Example::of("ana.silva@example.org"),
    build: |setup| match setup.rule.text("domain") {
        Some("reserved") => Ok(Box::new(ReservedEmail::new(setup, ".example")?)),
        Some("example.com") => Ok(Box::new(ReservedEmail::new(setup, ".example.com")?)),
        domain => FormatKernel::boxed(Email { keep_domain: domain == Some("keep") }, setup),
    },
};

pub const DOMAIN: PolicyOption = PolicyOption::new(
    "domain",
    Accepts::Choice(&["mask", "keep", "reserved", "example.com"]),
    "`keep` leaves the whole domain unchanged. `reserved` generates a unique address under `.example`, which cannot \
     receive mail and cannot be unmasked. The names in that address are masked as by `first_name` and `last_name`. \
     `example.com` does the same under that domain, for a column that accepts only common endings.",
);

struct Email {
    keep_domain: bool,
}

impl Span for Email {
    #[inline(always)]
    fn span(&self, value: &str) -> Option<Range<usize>> {
        let value = unpadded(value);
        let bytes = value.as_bytes();
        // Non-ASCII bytes count as letters, to support internationalised domains.
        let dot = bytes.iter().rposition(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic())?;
        let at = memchr::memchr(b'@', &bytes[..dot])?;
        let has_name = bytes[0].is_ascii_alphanumeric() || value[..at].chars().any(is_symbol);
        if bytes[dot] != b'.' || at + 1 == dot || bytes.len() - dot < 3 || !has_name {
            return None;
        }
        // The top-level domain is kept, so it must not include other text that follows the address, such as a name.
        let ending = &value[dot + 1..];
        if !ending.is_ascii() && !ending.chars().all(|c| !c.is_ascii() && is_symbol(c)) {
            return None;
        }
        if !self.keep_domain {
            return Some(0..dot);
        }
        // The domain is kept, so it must be a single domain and not the rest of a list of addresses.
        value[at + 1..].chars().all(|c| is_symbol(c) || c == '.' || c == '-').then_some(0..at)
    }

    #[inline(always)]
    fn tweak(&self, value: &str, span: &Range<usize>) -> u64 {
        let kept = value[span.end..].bytes().filter(u8::is_ascii_alphanumeric);
        kept.fold(0, |sum: u64, byte| sum.wrapping_mul(131).wrapping_add(byte.to_ascii_lowercase().into()))
    }
}
