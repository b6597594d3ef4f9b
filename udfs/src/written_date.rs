//! Parses and rewrites dates stored as text or integers, in the formats that people and legacy systems use.

use std::fmt::Write;
use std::ops::Range;

use chrono::{Datelike, NaiveDate};

use crate::dates::{COMMON_DAYS, shift_in_range};
use crate::text::{plain_letters, unpadded};

/// Whether the day or the month comes first, when a date is ambiguous.
#[derive(Clone, Copy, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

const MONTHS: [&str; 4] = [
    "January February March April May June July August September October November December",
    "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
];

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Year,
    Month,
    /// A month's name. The number is the index of its language in [`MONTHS`].
    MonthName(usize),
    Day,
    /// The time since 1970. The number is the count of units in a day.
    Ticks(i64),
}

/// A date, and the positions of its parts in the text.
#[derive(Clone)]
pub struct WrittenDate {
    /// The number of days since 1970-01-01.
    pub day: i64,
    parts: [Option<(Part, Range<usize>)>; 3],
}

/// Returns the number and the language of the month with this name or three-letter abbreviation.
fn month_named(word: &str) -> Option<(u32, usize)> {
    let is_named = |name: &str| {
        let is_short = word.chars().count() == 3;
        plain_letters(word).eq(plain_letters(name).take(if is_short { 3 } else { usize::MAX }))
    };
    MONTHS
        .iter()
        .zip(0..)
        .find_map(|(names, language)| Some((names.split(' ').position(is_named)? as u32 + 1, language)))
}

/// Whether the text after a day starts with an ordinal suffix, as in `31st`.
fn has_ordinal(text: &str) -> bool {
    text.get(..2).is_some_and(|start| ["st", "nd", "rd", "th"].contains(&start)) && text[2..].starts_with([' ', ','])
}

fn ordinal(day: u32) -> &'static str {
    match day {
        1 | 21 | 31 => "st",
        2 | 22 => "nd",
        3 | 23 => "rd",
        _ => "th",
    }
}

/// Finds the first three runs of digits or letters, if there are only date separators between them.
fn fields(text: &str) -> Option<[Range<usize>; 3]> {
    let mut at = 0;
    let mut next = || {
        at += if at > 0 && has_ordinal(&text[at..]) { 2 } else { 0 };
        // PostgreSQL pads the names of months.
        at += text[at..].bytes().take(if at == 0 { 0 } else { 8 }).take_while(|byte| b"-/., ".contains(byte)).count();
        let is_number = text[at..].starts_with(|c: char| c.is_ascii_digit());
        let len = text[at..].find(|c: char| if is_number { !c.is_ascii_digit() } else { !c.is_alphabetic() });
        let start = at;
        at = len.map_or(text.len(), |len| at + len);
        (at > start).then_some(start..at)
    };
    Some([next()?, next()?, next()?])
}

fn is_time(text: &str) -> bool {
    let in_time = |byte: u8| byte.is_ascii_digit() || b"TZ :.,+-AMPamp".contains(&byte);
    text.is_empty() || text.len() <= 30 && text.contains(':') && text.bytes().all(in_time)
}

impl WrittenDate {
    /// Parses a whole value: a date with an optional time, a year, or a count of days, seconds or milliseconds.
    pub fn parse(value: &str, order: DateOrder) -> Option<Self> {
        let value = unpadded(value);
        match value.parse::<i64>() {
            Ok(number) => Self::of_number(value, number, order),
            Err(_) => Self::starting(value, order).filter(|date| is_time(&value[date.end()..])),
        }
    }

    /// Reads a date with separators at the start of a text.
    pub fn starting(text: &str, order: DateOrder) -> Option<Self> {
        let fields = fields(text)?;
        let name =
            |index: usize| month_named(&text[fields[index].clone()]).map(|(_, language)| Part::MonthName(language));
        let is_word = |index: usize| !text.as_bytes()[fields[index].start].is_ascii_digit();
        let month = if is_word(1) { name(1)? } else { Part::Month };
        let read = |parts| Self::read(text, parts, fields.clone());
        if is_word(0) {
            read([name(0)?, Part::Day, Part::Year])
        } else if fields[0].len() == 4 {
            read([Part::Year, month, Part::Day])
        } else if is_word(1) {
            read([Part::Day, month, Part::Year])
        } else {
            Self::numeric_orders(order).into_iter().find_map(read)
        }
    }

    fn numeric_orders(order: DateOrder) -> [[Part; 3]; 2] {
        let day_first = [Part::Day, Part::Month, Part::Year];
        let month_first = [Part::Month, Part::Day, Part::Year];
        if order == DateOrder::DayFirst { [day_first, month_first] } else { [month_first, day_first] }
    }

    fn of_number(value: &str, number: i64, order: DateOrder) -> Option<Self> {
        let len = value.len();
        let year_first = [Part::Year, Part::Month, Part::Day];
        let single_part = |day: i64, part| Some(Self { day, parts: [Some((part, 0..len)), None, None] });
        let ticks = |per_day: i64| single_part(number.div_euclid(per_day), Part::Ticks(per_day));
        let year_last = |year_len: usize| {
            let year = len - year_len;
            let fields = [0..year - 2, year - 2..year, year..len];
            Self::numeric_orders(order).into_iter().find_map(|parts| Self::read(value, parts, fields.clone()))
        };
        let is_modern = |date: &Self| (-62_100..84_000).contains(&date.day);
        match len {
            _ if number < 0 => ticks(if number > -100_000 {
                1
            } else if len < 12 {
                86_400
            } else {
                86_400_000
            }),
            4 if (1800..2200).contains(&number) => {
                single_part(NaiveDate::from_ymd_opt(number as i32, 7, 1)?.to_epoch_days().into(), Part::Year)
            }
            ..=5 => ticks(1),
            6 => Self::read(value, year_first, [0..2, 2..4, 4..6]).or_else(|| year_last(2)),
            7 => year_last(4).filter(is_modern),
            8 => {
                let date = Self::read(value, year_first, [0..4, 4..6, 6..8]);
                date.clone().filter(is_modern).or_else(|| year_last(4).filter(is_modern)).or(date)
            }
            9 | 10 => ticks(86_400),
            11..=13 => ticks(86_400_000),
            14 => Self::read(value, year_first, [0..4, 4..6, 6..8]),
            _ => None,
        }
    }

    fn read(text: &str, parts: [Part; 3], fields: [Range<usize>; 3]) -> Option<Self> {
        let (mut year, mut month, mut day) = (0, 0, 0);
        for (part, field) in parts.iter().zip(&fields) {
            match (part, &text[field.clone()]) {
                (Part::Year, digits) if digits.len() == 4 => year = digits.parse().ok()?,
                (Part::Year, digits) if digits.len() == 2 => year = 1940 + (digits.parse::<i32>().ok()? + 60) % 100,
                (Part::MonthName(_), name) => month = month_named(name)?.0,
                (Part::Month, digits) if digits.len() <= 2 => month = digits.parse().ok()?,
                (Part::Day, digits) if digits.len() <= 2 => day = digits.parse().ok()?,
                _ => return None,
            }
        }
        let day = Some(i64::from(NaiveDate::from_ymd_opt(year, month, day)?.to_epoch_days()));
        let parts = std::array::from_fn(|index| Some((parts[index], fields[index].clone())));
        Some(Self { day: day.filter(|day| COMMON_DAYS.contains(day))?, parts })
    }

    /// Returns the byte offset at which the date ends in its text.
    pub fn end(&self) -> usize {
        self.parts.iter().flatten().last().map_or(0, |(_, field)| field.end)
    }

    /// Whether the date has a year, a month and a day, unlike a bare year or a count since 1970.
    pub fn is_complete(&self) -> bool {
        self.parts[2].is_some()
    }

    /// If this is a bare year, and `date` lies in it, returns the year in which `date` lies after `step` days.
    pub fn year_following(&self, date: &Self, step: i64) -> Option<i32> {
        let year = |day: i64| NaiveDate::from_epoch_days(day.try_into().ok()?).map(|date| date.year());
        let is_year_of_date = matches!(self.parts, [Some((Part::Year, _)), None, None])
            && date.is_complete()
            && year(self.day) == year(date.day);
        year(date.day + step).filter(|_| is_year_of_date)
    }

    /// Appends `text` with its date moved by `step` days. A bare year moves by up to three years more than `step`,
    /// because otherwise nearly every value would move by exactly one year.
    pub fn write_moved(&self, text: &str, step: i64, moved: &mut String) {
        let days =
            if self.is_complete() { step } else { step.signum() * 365 * (1 + step.abs() / 365 + step.abs() % 3) };
        let date = NaiveDate::from_epoch_days(shift_in_range(self.day, days, &COMMON_DAYS) as i32).unwrap_or_default();
        let parts = || self.parts.iter().flatten();
        let has_separators = parts().map(|(_, field)| field.len()).sum::<usize>() < self.end();
        let is_unpadded = has_separators && parts().any(|(_, field)| field.len() == 1);
        let mut done = 0;
        for (part, field) in parts() {
            moved.push_str(&text[done..field.start]);
            let old = &text[field.clone()];
            let width = if is_unpadded { 1 } else { field.len() };
            let _ = match *part {
                Part::Year if old.len() == 2 => write!(moved, "{:02}", date.year() % 100),
                // MySQL's `YEAR` type starts at 1901.
                Part::Year if !self.is_complete() && old > "1900" => write!(moved, "{}", date.year().max(1901)),
                Part::Year => write!(moved, "{:04}", date.year()),
                Part::Month => write!(moved, "{:0width$}", date.month()),
                Part::Day => write!(moved, "{:0width$}", date.day()),
                Part::Ticks(per_day) => write!(moved, "{}", old.parse::<i64>().unwrap_or(0) + step * per_day),
                Part::MonthName(language) => {
                    let name = MONTHS[language].split(' ').nth(date.month0() as usize).unwrap_or_default();
                    let name: String = name.chars().take(if old.chars().count() == 3 { 3 } else { 12 }).collect();
                    moved.write_str(&if old.contains(char::is_lowercase) { name } else { name.to_uppercase() })
                }
            };
            done = field.end;
            if *part == Part::Day && has_ordinal(&text[done..]) {
                moved.push_str(ordinal(date.day()));
                done += 2;
            }
        }
        moved.push_str(&text[done..]);
    }
}
