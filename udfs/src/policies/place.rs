use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, AsArray};
use veilflow_data::{LOCALES, PLACES};

use crate::cipher::{Prf, below};
use crate::number::AsDigits;
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Setup};
use crate::text::{exact_text, rewrite, truncate_chars, unpadded_rows};
use crate::words::{LOCALE, NARROW_COLUMN_HELP, locale};
use crate::{Kind, MaskError, RuleError};

pub static POLICY: Policy = Policy {
    name: "place",
    summary: "Replaces the value with a real town, or with that town's region or postal code, so that the columns of \
              an address are consistent. A region of up to three characters is replaced with a region code. A postal \
              code that is not five digits keeps its layout, and gets the same prefix as other codes in its town.",
    kinds: &[Kind::Text, Kind::Integer, Kind::Decimal],
    one_to_one: false,
    traits: &[],
    options: &[
        PolicyOption::new(
            "part",
            Accepts::Choice(&["town", "region", "postal_code"]),
            "The part of the address that the column holds.",
        ),
        PolicyOption::new(
            "by",
            Accepts::Column,
            "The column that holds the town. Without it, the town is chosen from the value itself, or from the first \
             three characters of a postal code.",
        ),
        LOCALE,
        SCOPE,
        REPEATABLE,
    ],
    example: Example { value: "Dayton", options: r#"{"part": "town"}"# },
    build,
};

/// A replacement town is at most this long, or as long as the original, so that it fits wherever the original did.
const TOWN_CHARS: usize = 10;
/// The letters that are allowed in British, Canadian and Dutch postal codes alike.
const POSTAL_LETTERS: &[u8] = b"ABEGHJLNPRTX";

struct Town {
    name: &'static str,
    chars: usize,
    region: &'static str,
    region_code: &'static str,
    postal_codes: Vec<&'static str>,
}

/// Returns the locale's towns, shortest name first.
fn towns(locale: usize) -> &'static [Town] {
    static TOWNS: [OnceLock<Vec<Town>>; 4] = [const { OnceLock::new() }; 4];
    TOWNS[locale].get_or_init(|| {
        let town = |line: &'static str| {
            let mut fields = line.split('\t');
            let name = fields.next()?;
            let region = fields.next()?;
            let region_code = fields.next()?;
            let chars = name.to_uppercase().chars().count();
            let postal_codes = fields.next()?.split(',').collect();
            Some(Town { name, chars, region, region_code, postal_codes })
        };
        let mut towns: Vec<Town> = PLACES[locale].lines().filter_map(town).collect();
        towns.sort_by_key(|town| town.chars);
        towns
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Town,
    Region,
    PostalCode,
}

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let part = match setup.rule.text("part") {
        Some("region") => Part::Region,
        Some("postal_code") => Part::PostalCode,
        _ => Part::Town,
    };
    let is_small = setup.column_spec.data_type.primitive_width().is_some_and(|bytes| bytes < 4);
    if setup.column_spec.kind != Kind::Text && (part != Part::PostalCode || is_small) {
        return Err(RuleError::new("the column's type cannot hold this part of a place", "use `format_preserving`"));
    }
    setup.require_width(if part == Part::Town { TOWN_CHARS } else { 2 }, NARROW_COLUMN_HELP)?;
    let towns = towns(LOCALES.iter().position(|&name| name == locale(setup.rule)).unwrap_or(0));
    let place = Place { part, towns, prf: setup.prf("place")?, max_chars: setup.column_spec.max_chars };
    AsDigits::around(Box::new(place), setup)
}

struct Place {
    part: Part,
    towns: &'static [Town],
    prf: Prf,
    max_chars: Option<usize>,
}

fn push_in_case_of(value: &str, word: &str, text: &mut String) {
    match (value.contains(char::is_uppercase), value.contains(char::is_lowercase)) {
        (true, false) => text.push_str(&word.to_uppercase()),
        (false, true) => text.push_str(&word.to_lowercase()),
        _ => text.push_str(word),
    }
}

/// Appends a postal code for `town`. `area` is the town's pseudorandom draw, and `local` is the postal code's.
fn push_postal_code(value: &str, town: &Town, mut area: u128, mut local: u128, text: &mut String) {
    let is_five_digits = value.bytes().take_while(u8::is_ascii_digit).count() == 5;
    let known =
        if is_five_digits { town.postal_codes[below(local, town.postal_codes.len() as u64) as usize] } else { "" };
    text.push_str(known);
    for (place, character) in value[known.len()..].chars().enumerate() {
        let draw = if known.is_empty() && place < 2 { &mut area } else { &mut local };
        let choices = match character {
            '0'..='9' if known.is_empty() && place == 0 => b"123456789",
            '0'..='9' => &b"0123456789"[..],
            _ if character.is_alphanumeric() => POSTAL_LETTERS,
            _ => {
                text.push(character);
                continue;
            }
        };
        let choice = char::from(choices[(*draw % choices.len() as u128) as usize]);
        *draw /= choices.len() as u128;
        text.push(if character.is_lowercase() { choice.to_ascii_lowercase() } else { choice });
    }
}

impl Kernel for Place {
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let by = row.first().map(exact_text).transpose()?;
        let mut folded = String::new();
        let seed = |(value, row): (&'_ str, usize)| -> String {
            let town = by.as_ref().filter(|by| by.is_valid(row)).map(|by| by.value(row).trim());
            match town.filter(|town| !town.is_empty()) {
                Some(town) => town.into(),
                None if self.part == Part::PostalCode => value.chars().take(3).collect(),
                None => value.trim().into(),
            }
        };
        let seeds: Vec<String> = unpadded_rows(values).zip(0..).map(seed).collect();
        let areas = self.prf.draw(seeds.iter().map(|seed| self.prf.folded_block(seed, &mut folded)).collect());
        let codes = unpadded_rows(values).filter(|_| self.part == Part::PostalCode);
        let locals = self.prf.draw(codes.map(|code| self.prf.folded_block(code, &mut folded)).collect());
        let masked = rewrite(values, |row, value, text| {
            let start = text.len();
            let seed = &seeds[row];
            let longest = seed.chars().count().max(TOWN_CHARS);
            let choices = self.towns.partition_point(|town| town.chars <= longest);
            let pick = below(areas[row], choices as u64) as usize;
            let town = &self.towns[(pick + usize::from(self.towns[pick].name.eq_ignore_ascii_case(seed))) % choices];
            match self.part {
                Part::Town => push_in_case_of(value, town.name, text),
                Part::Region if value.chars().count() <= 3 => push_in_case_of(value, town.region_code, text),
                Part::Region => push_in_case_of(value, town.region, text),
                Part::PostalCode => push_postal_code(value, town, areas[row], locals[row], text),
            }
            truncate_chars(text, start, self.max_chars);
        });
        masked.map(Masked::all_valid)
    }
}
