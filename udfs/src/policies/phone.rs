use std::sync::{LazyLock, OnceLock};

use arrow::datatypes::DataType;

use crate::alphabet::{self, is_symbol};
use crate::cipher::{NumeralReader, NumeralWriter};
use crate::digits::{self, Digits};
use crate::format::{Format, FormatKernel};
use crate::number::AsDigits;
use crate::numbering::{Country, MAX_PHONE_DIGITS, NumberingPlan, Place, plan_after};
use crate::policy::{Accepts, Example, INVALID, Kernel, Policy, PolicyOption, REPEATABLE, SCOPE, Setup};
use crate::{Kind, RuleError};

pub static POLICY: Policy = Policy {
    name: "phone",
    summary: "Masks a phone number, and keeps its layout, country code and trunk prefix. A valid number stays valid in \
              its country, and a mobile number stays a mobile number. A value with fewer than seven digits is invalid.",
    kinds: &[Kind::Text, Kind::Integer, Kind::Decimal],
    one_to_one: true,
    traits: &[],
    options: &[COUNTRIES, INVALID, SCOPE, REPEATABLE],
    example: Example::of("+44 20 7946 0958"),
    build,
};

pub const COUNTRIES: PolicyOption = PolicyOption::new(
    "countries",
    Accepts::Names,
    "The countries to assume for numbers that have no country code, as up to 16 ISO codes. The default is US, GB, DE, \
     FR and ES.",
);
pub const DEFAULT_COUNTRIES: [&str; 5] = ["US", "GB", "DE", "FR", "ES"];
pub const MAX_COUNTRIES: usize = 16;
const MIN_DIGITS: usize = 7;

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let unknown = || RuleError::new("`countries` must list up to 16 known countries", "write [GB, NL]").at("countries");
    let countries: Option<Vec<_>> = setup.rule.texts("countries").map(Country::of_region).collect();
    let countries = countries.filter(|countries| countries.len() <= MAX_COUNTRIES).ok_or_else(unknown)?;
    let kernel = FormatKernel::boxed(Phone { countries, national: OnceLock::new() }, setup)?;
    match setup.column_spec.data_type {
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt8 | DataType::UInt16 | DataType::UInt32 => {
            Err(RuleError::new("the column's type cannot hold every phone number", "use `format_preserving`"))
        }
        _ => AsDigits::around(kernel, setup),
    }
}

struct Phone {
    countries: Vec<&'static Country>,
    national: OnceLock<NumberingPlan>,
}

#[derive(Clone, Copy)]
struct PhoneNumber {
    code: Option<CountryCode>,
    /// This is `None` if there are too many digits, or if the digits follow letters.
    subscriber: Option<Subscriber>,
    /// The byte offset of the remaining text, which is masked by character class.
    rest: usize,
}

/// The digits after any country code.
#[derive(Clone, Copy)]
struct Subscriber {
    end: usize,
    len: u32,
    place: Place,
}

#[derive(Clone, Copy)]
pub struct CountryCode {
    pub number: usize,
    /// The byte offset in the value at which the code ends.
    pub end: usize,
    /// The number of digits in the code, including any `00` before it.
    digits: usize,
}

impl Phone {
    #[inline(always)]
    fn plan(&self, code: Option<CountryCode>) -> &NumberingPlan {
        static DEFAULT_PLAN: LazyLock<NumberingPlan> = LazyLock::new(|| {
            NumberingPlan::national(&DEFAULT_COUNTRIES.into_iter().filter_map(Country::of_region).collect::<Vec<_>>())
        });
        match code {
            Some(code) => plan_after(code.number),
            None if self.countries.is_empty() => &DEFAULT_PLAN,
            None => self.national.get_or_init(|| NumberingPlan::national(&self.countries)),
        }
    }
}

impl Format for Phone {
    type Parsed = PhoneNumber;

    #[inline(always)]
    fn parse(&self, value: &str) -> Option<PhoneNumber> {
        let code = country_code(value);
        let (start, code_digits) = code.map_or((0, 0), |code| (code.end, code.digits));
        let (end, digits) = match digits::parse(&value[start..]) {
            None => {
                let is_letter = |c: char| !c.is_ascii_digit() && is_symbol(c);
                let end = value[start..].find(is_letter).map_or(value.len(), |at| start + at);
                (end, digits::parse(&value[start..end]))
            }
            all => (value.len(), all),
        };
        match digits.filter(|&(len, _)| len as usize + code_digits >= MIN_DIGITS && len as usize <= MAX_PHONE_DIGITS) {
            Some((len, number)) => {
                let subscriber = Subscriber { end, len, place: self.plan(code).place(len as usize, number) };
                Some(PhoneNumber { code, subscriber: Some(subscriber), rest: end + extension_mark(&value[end..]) })
            }
            None => (value.bytes().filter(u8::is_ascii_digit).count() >= MIN_DIGITS).then_some(PhoneNumber {
                code,
                subscriber: None,
                rest: start,
            }),
        }
    }

    #[inline(always)]
    fn rank(&self, value: &str, phone: &PhoneNumber, numerals: &mut NumeralWriter) {
        if let Some(Subscriber { place, .. }) = phone.subscriber {
            numerals.put(place.rank, place.class_size);
        }
        if phone.rest < value.len() {
            alphabet::rank(&value[phone.rest..], numerals);
        }
    }

    #[inline(always)]
    fn unrank(&self, value: &str, phone: &PhoneNumber, numerals: &mut NumeralReader, masked: &mut [u8]) {
        let has_rest = phone.rest < value.len();
        if let Some(Subscriber { end, len, place }) = phone.subscriber {
            let rank = if has_rest { numerals.take(place.class_size) } else { numerals.only() };
            let start = phone.code.map_or(0, |code| code.end);
            Digits::of(self.plan(phone.code).number(place, rank), len).write_over(&mut masked[start..end]);
        }
        if has_rest {
            alphabet::unrank(&value[phone.rest..], numerals, &mut masked[phone.rest..]);
        }
    }
}

/// Returns the length of an extension marker such as `x` or `ext`. It is recognized by its shape, which masking keeps.
#[inline(always)]
fn extension_mark(text: &str) -> usize {
    let letters = text.bytes().take_while(u8::is_ascii_alphabetic).count();
    let has_digits = || digits::parse(&text[letters..]).is_some_and(|(len, _)| len > 0);
    if matches!(letters, 1 | 3) && has_digits() { letters } else { 0 }
}

/// Parses the country code after a `+` or `00`. The code's length depends only on its digits, which masking keeps.
#[inline(always)]
pub fn country_code(text: &str) -> Option<CountryCode> {
    let value = text.as_bytes();
    let start =
        if value.starts_with(b"tel:") { 4 } else { value.iter().position(|&byte| byte != b' ' && byte != b'(')? };
    let (mut end, zeros) = match value[start..] {
        [b'+', ..] => (start + 1, 0),
        [b'0', b'0', ..] if digits::parse(text).is_some() => (start + 2, 2),
        _ => return None,
    };
    let mut digits = [(0, 0); 3];
    for digit in &mut digits {
        end += value[end..].iter().position(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())?;
        if !value[end].is_ascii() {
            end += text[end..].find(is_symbol)?;
        }
        end += 1;
        *digit = (char::from(value[end - 1]).to_digit(10)? as usize, end);
    }
    // These code lengths come from ITU-T E.164.
    let len = match digits[0].0 * 10 + digits[1].0 {
        0..=19 | 70..=79 => 1,
        20 | 27 | 30..=34 | 36 | 39..=41 | 43..=49 | 51..=58 | 60..=66 | 81 | 82 | 84 | 86 | 90..=95 | 98 => 2,
        _ => 3,
    };
    let number = digits[..len].iter().fold(0, |number, (digit, _)| number * 10 + digit);
    Some(CountryCode { number, end: digits[len - 1].1, digits: zeros + len })
}
