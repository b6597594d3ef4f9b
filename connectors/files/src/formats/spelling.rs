//! Finds the type of a column of text, and how its numbers or dates are spelled.

use std::io::Write;

use chrono::{Datelike, NaiveDate, NaiveTime};
use veilflow_connectors::parse::is_faithful;
use veilflow_connectors::{Type, Unit, parse};

/// A choice that holds for a whole file. Each is next to its rival.
#[derive(Clone, Copy, PartialEq)]
pub enum Habit {
    Point,
    Comma,
    DayFirst,
    MonthFirst,
}

impl Habit {
    fn rival(self) -> Self {
        [Self::Comma, Self::Point, Self::MonthFirst, Self::DayFirst][self as usize]
    }

    /// The cure for a column that may be meant either way.
    pub fn question(self) -> &'static str {
        match self {
            Self::Point | Self::Comma => "to read numbers, set `source.decimal` to `point` or `comma`",
            _ => "to read dates, set `source.date_order` to `dmy` or `mdy`",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// As we write it.
    Plain,
    /// A number with this decimal sign, and perhaps others between its thousands.
    Grouped(u8),
    Dated(&'static str),
}

use Spelling::*;

const SPELLINGS: [Spelling; 15] = [
    Plain,
    Grouped(b'.'),
    Grouped(b','),
    Dated("%d/%m/%Y"),
    Dated("%m/%d/%Y"),
    Dated("%d-%m-%Y"),
    Dated("%m-%d-%Y"),
    Dated("%d.%m.%Y"),
    Dated("%Y-%m-%d"),
    Dated("%Y/%m/%d"),
    Dated("%Y.%m.%d"),
    Dated("%d-%B-%Y"),
    Dated("%d %B %Y"),
    Dated("%B %d, %Y"),
    Dated("%B %d %Y"),
];

impl Spelling {
    fn habit(self, ty: &Type) -> Option<Habit> {
        match self {
            Plain => matches!(ty, Type::Decimal { scale: 1.., .. } | Type::Float { .. }).then_some(Habit::Point),
            Grouped(point) => Some(if point == b'.' { Habit::Point } else { Habit::Comma }),
            Dated(pattern) if pattern.starts_with("%m") => Some(Habit::MonthFirst),
            Dated(pattern) => (pattern.starts_with("%d/%m") || pattern.starts_with("%d-%m")).then_some(Habit::DayFirst),
        }
    }

    /// The same value, spelled as we write it.
    #[inline]
    pub fn plain<'a>(self, text: &'a [u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        scratch.clear();
        match self {
            Plain => return Some(text),
            Grouped(point) => ungroup(str::from_utf8(text).ok()?, point.into(), scratch)?,
            Dated(pattern) => {
                let (date, rest) = NaiveDate::parse_and_remainder(str::from_utf8(text).ok()?, pattern).ok()?;
                write!(scratch, "{}", Some(date).filter(|date| date.year() >= 1000)?).ok()?;
                if !rest.is_empty() {
                    let clock =
                        |pattern| NaiveTime::parse_from_str(rest.trim_start_matches([',', ' ', 'T']), pattern).ok();
                    write!(
                        scratch,
                        " {}",
                        ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"].into_iter().find_map(clock)?
                    )
                    .ok()?;
                }
            }
        }
        Some(scratch)
    }
}

fn ungroup(text: &str, point: char, out: &mut Vec<u8>) -> Option<()> {
    let (whole, fraction) = text.split_once(point).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    // Plain spaces divide the parts of phone numbers too, so they count only beside a fraction.
    let is_divider = |character: char| {
        matches!(character, '.' | ',' | '\'' | '\u{a0}' | '\u{202f}') || character == ' ' && fraction.is_some()
    };
    let mut groups = whole.split(is_divider);
    let first = groups.next()?;
    out.extend(first.bytes());
    for group in groups {
        let leading = first.trim_start_matches('-');
        out.extend(
            Some(group)
                .filter(|digits| digits.len() == 3 && (1..=3).contains(&leading.len()) && leading != "0")?
                .bytes(),
        );
    }
    // Four groups with points and no fraction are as likely an IP address.
    if fraction.is_none() && whole.matches('.').count() == 3 {
        return None;
    }
    out.extend(fraction.into_iter().flat_map(|digits| [&b"."[..], digits.as_bytes()]).flatten());
    matches!(tight_type(out)?, Type::Decimal { .. }).then_some(())
}

/// The narrowest type of a plain text, with an integer as a decimal. `None` if it is just text.
pub fn tight_type(text: &[u8]) -> Option<Type> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if !unsigned.first()?.is_ascii_digit() {
        return (text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false")).then_some(Type::Boolean);
    }
    let run = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = run(unsigned);
    let scale = unsigned[whole..].strip_prefix(b".").map_or(0, run);
    let ty = match unsigned[whole + scale + usize::from(scale > 0)..] {
        [] if whole + scale > 38 => return None,
        [] if whole == 19 && parse::count(text, &Type::signed(64)).is_some() => Type::decimal(18, 0),
        [] => Type::decimal((whole + scale) as i32, scale as i32),
        // A code such as 12E4 is no number.
        [b'e' | b'E', next, ..] if whole == 1 && (scale > 0 || !next.is_ascii_digit()) => Type::Float { bits: 64 },
        _ if whole != 4 || unsigned.len() < text.len() => return None,
        _ if parse::date(text).is_some() => Type::Date,
        _ => [Unit::Microsecond, Unit::Nanosecond].into_iter().find_map(|unit| {
            parse::moment(text, unit)
                .map(|(_, has_offset)| Type::Timestamp { unit, zone: has_offset.then(|| "UTC".into()) })
        })?,
    };
    is_faithful(text, &ty).then_some(ty)
}

/// In any spelling.
pub fn is_number(text: &[u8]) -> bool {
    let is_so = |spelling: &Spelling| {
        spelling
            .plain(text, &mut Vec::new())
            .and_then(tight_type)
            .is_some_and(|ty| matches!(ty, Type::Decimal { .. } | Type::Float { .. }))
    };
    SPELLINGS[..3].iter().any(is_so)
}

/// A tight type with room for the values that have not been seen.
pub fn roomy(ty: Type) -> Type {
    match ty {
        Type::Decimal { precision: ..=18, scale: 0 } => Type::signed(64),
        Type::Decimal { precision, scale } => Type::Decimal { precision: if precision <= 15 { 18 } else { 38 }, scale },
        _ => ty,
    }
}

pub fn plain_type(text: &[u8]) -> Option<Type> {
    tight_type(text).map(roomy)
}

/// A type that holds the values of both. In JSON, only JSON itself holds both a string and a number.
pub fn joined(one: &Type, other: &Type, is_json: bool) -> Type {
    use Type::*;
    let is_string = |ty: &Type| matches!(ty, Text { .. } | Date | Timestamp { .. });
    let digits = |ty: &Type| match *ty {
        Integer { .. } => Some((19, 0)),
        Decimal { precision, scale } => Some((precision - scale, scale)),
        _ => None,
    };
    match (one, other, digits(one).zip(digits(other))) {
        _ if one == other || *other == Null => one.clone(),
        (Null, ..) => other.clone(),
        (.., Some((one, other))) if one.1.max(other.1) < 38 => {
            Decimal { precision: (one.0.max(other.0) + one.1.max(other.1)).min(38), scale: one.1.max(other.1) }
        }
        (Float { .. }, Integer { .. } | Decimal { .. }, _) | (Integer { .. } | Decimal { .. }, Float { .. }, _) => {
            Float { bits: 64 }
        }
        (Date, timestamp @ Timestamp { zone: None, .. }, _) | (timestamp @ Timestamp { zone: None, .. }, Date, _) => {
            timestamp.clone()
        }
        (Timestamp { unit, zone }, Timestamp { unit: finer, zone: theirs }, _) if zone == theirs => {
            Timestamp { unit: *unit.max(finer), zone: zone.clone() }
        }
        _ if is_json && !(is_string(one) && is_string(other)) => Json,
        _ => Type::TEXT,
    }
}

/// See [`veilflow_connectors::batcher::Widen`].
pub fn widen(ty: &Type, text: &[u8]) -> Option<Type> {
    let wider = tight_type(text).map(|text_type| match joined(ty, &text_type, false) {
        Type::Decimal { scale, .. } => Type::Decimal { precision: 38, scale },
        wider => wider,
    });
    (ty.arrow() != Type::TEXT.arrow()).then(|| wider.filter(|wider| wider != ty).unwrap_or(Type::TEXT))
}

/// The ways in which all the values of a column so far can be read.
pub struct Guess(Vec<(Spelling, Type)>);

pub enum Verdict {
    Clear(Spelling, Type),
    /// It could be read with this habit or with its rival.
    Ambiguous(Habit),
}

impl Default for Guess {
    fn default() -> Self {
        Self(SPELLINGS.map(|spelling| (spelling, Type::Null)).into())
    }
}

impl Guess {
    pub fn see(&mut self, text: &[u8], scratch: &mut Vec<u8>) {
        self.0.retain_mut(|(spelling, ty)| {
            *ty = spelling
                .plain(text, scratch)
                .and_then(tight_type)
                .map_or(Type::TEXT, |text_type| joined(ty, &text_type, false));
            *ty != Type::TEXT
        });
    }

    fn habits(&self) -> impl Iterator<Item = Habit> {
        self.0.iter().filter(|(_, ty)| *ty != Type::Null).filter_map(|(spelling, ty)| spelling.habit(ty))
    }

    /// The habit that its values prove.
    pub fn proof(&self) -> Option<Habit> {
        self.habits().find(|habit| self.habits().all(|possible_habit| possible_habit != habit.rival()))
    }

    /// `known` has the habits of its file. A comma is taken for a decimal sign only if it is `is_comma_likely`.
    pub fn verdict(mut self, known: &[Habit], is_comma_likely: bool) -> Verdict {
        let proof = self.proof();
        let is_refuted =
            |habit: Habit| proof != Some(habit) && known.contains(&habit.rival()) && !known.contains(&habit);
        self.0.retain(|(spelling, ty)| !spelling.habit(ty).is_some_and(is_refuted));
        let is_settled = self.proof().is_some();
        match self.0.first().cloned() {
            None | Some((_, Type::Null | Type::Decimal { precision: 19.., scale: 0 })) => {
                Verdict::Clear(Plain, Type::TEXT)
            }
            Some((Plain, ty @ Type::Decimal { scale: 0, .. })) if known.contains(&Habit::Comma) && is_comma_likely => {
                Verdict::Clear(Grouped(b','), roomy(ty))
            }
            Some((Grouped(b','), _)) if !is_comma_likely => Verdict::Ambiguous(Habit::Comma),
            Some((spelling, ty)) => match spelling.habit(&ty) {
                Some(habit) if !is_settled && (spelling != Plain || is_comma_likely) => Verdict::Ambiguous(habit),
                _ => Verdict::Clear(spelling, roomy(ty)),
            },
        }
    }
}
