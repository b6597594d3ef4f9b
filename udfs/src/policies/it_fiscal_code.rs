use crate::Kind;
use crate::format::FormatKernel;
use crate::identifier::{Coded, Identifier, Swap, luhn_digit, read, write};
use crate::policy::{Example, INVALID, Policy, REPEATABLE, SCOPE};

pub static POLICY: Policy = Policy {
    name: "it_fiscal_code",
    summary: "Masks the name letters, birth date, sex and birthplace in an Italian fiscal code. The result has a real \
              date and a valid check character. An 11-digit company code also stays valid.",
    kinds: &[Kind::Text],
    one_to_one: true,
    traits: &[],
    options: &[INVALID, SCOPE, REPEATABLE],
    example: Example::of("RSSMRA85T10A562S"),
    build: |setup| FormatKernel::boxed(Coded(FiscalCode), setup),
};

pub struct FiscalCode;

const MONTHS: &[u8; 12] = b"ABCDEHLMPRST";
/// These letters replace digits when two people would otherwise have the same code.
const DIGIT_LETTERS: &[u8; 10] = b"LMNPQRSTUV";
const DIGIT_POSITIONS: [usize; 7] = [6, 7, 9, 10, 12, 13, 14];
/// This is added to the day of birth for women.
const FEMALE: u64 = 40;
/// The checksum weight of each letter or digit in an odd position (first, third and so on).
const ODD_WEIGHTS: [u8; 26] =
    [1, 0, 5, 7, 9, 13, 15, 17, 19, 21, 2, 4, 18, 20, 11, 3, 6, 8, 12, 14, 16, 10, 22, 25, 24, 23];

impl Identifier for FiscalCode {
    fn recode(&self, code: &mut [u8], mut swap: impl Swap) -> Option<()> {
        if code.len() == 11 {
            // The three digits of the tax office are kept.
            swap.number(&mut code[..7], 1..=9_999_999).and(read(code))?;
            code[10] = b'0' + luhn_digit(&code[..10]);
            return Some(());
        }
        let code: &mut [u8; 16] = code.try_into().ok()?;
        let lettered = DIGIT_POSITIONS.map(|position| {
            let digit = DIGIT_LETTERS.iter().position(|&letter| letter == code[position]);
            digit.inspect(|&digit| code[position] = b'0' + digit as u8).is_some()
        });
        code[..6].iter_mut().try_for_each(|letter| swap.letter(letter))?;
        recode_birth(&mut code[6..11], &mut swap)?;
        // Z marks a birthplace abroad.
        swap.one_of(&mut code[11], b"ABCDEFGHILM").or((code[11] == b'Z').then_some(()))?;
        swap.number(&mut code[12..15], 1..=999)?;
        for (position, _) in DIGIT_POSITIONS.into_iter().zip(lettered).filter(|(_, lettered)| *lettered) {
            code[position] = DIGIT_LETTERS[usize::from(code[position] - b'0')];
        }
        let weights = code[..15].iter().enumerate().map(|(position, symbol)| {
            let index = symbol - if symbol.is_ascii_digit() { b'0' } else { b'A' };
            u32::from(if position % 2 == 0 { ODD_WEIGHTS[usize::from(index)] } else { index })
        });
        code[15] = b'A' + (weights.sum::<u32>() % 26) as u8;
        Some(())
    }
}

/// Masks the birth date and sex. `birth` holds the year, the month's letter and the day.
fn recode_birth(birth: &mut [u8], swap: &mut impl Swap) -> Option<()> {
    use chrono::{Datelike, NaiveDate};
    let month = MONTHS.iter().position(|&letter| letter == birth[2])?;
    let day = read(&birth[3..])?;
    let first_day = NaiveDate::from_ymd_opt(2000, 1, 1)?.to_epoch_days();
    let date = NaiveDate::from_ymd_opt(2000 + read(&birth[..2])? as i32, month as u32 + 1, (day % FEMALE) as u32)?;
    let sex = swap(Some(day / FEMALE).filter(|sex| *sex < 2)?, 2);
    let date = NaiveDate::from_epoch_days(first_day + swap((date.to_epoch_days() - first_day) as u64, 36_525) as i32)?;
    write(date.year() as u64, &mut birth[..2]);
    birth[2] = MONTHS[date.month0() as usize];
    write(u64::from(date.day()) + sex * FEMALE, &mut birth[3..]);
    Some(())
}
