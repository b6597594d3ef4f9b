//! Infers the type of a column of text, and the notation of its numbers or dates.

use std::io::Write;

use chrono::{Datelike, NaiveDate, NaiveTime};
use veilflow_connectors::parse::is_lossless;
use veilflow_connectors::{Type, Unit, parse};

/// A decimal separator or a date order, which applies to a whole file. Each variant is next to its opposite.
#[derive(Clone, Copy, PartialEq)]
pub enum Convention {
    Point,
    Comma,
    DayFirst,
    MonthFirst,
}

impl Convention {
    fn opposite(self) -> Self {
        [Self::Comma, Self::Point, Self::MonthFirst, Self::DayFirst][self as usize]
    }

    /// The help text for a column that can be read with either convention.
    pub fn help(self) -> &'static str {
        match self {
            Self::Point | Self::Comma => "to read numbers, set `source.decimal` to `point` or `comma`",
            _ => "to read dates, set `source.date_order` to `dmy` or `mdy`",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    /// The notation that Veilflow writes.
    Plain,
    /// A number with this decimal separator, and optional thousands separators.
    Grouped(u8),
    DatePattern(&'static str),
}

use Notation::*;

const NOTATIONS: [Notation; 15] = [
    Plain,
    Grouped(b'.'),
    Grouped(b','),
    DatePattern("%d/%m/%Y"),
    DatePattern("%m/%d/%Y"),
    DatePattern("%d-%m-%Y"),
    DatePattern("%m-%d-%Y"),
    DatePattern("%d.%m.%Y"),
    DatePattern("%Y-%m-%d"),
    DatePattern("%Y/%m/%d"),
    DatePattern("%Y.%m.%d"),
    DatePattern("%d-%B-%Y"),
    DatePattern("%d %B %Y"),
    DatePattern("%B %d, %Y"),
    DatePattern("%B %d %Y"),
];

impl Notation {
    fn convention(self, ty: &Type) -> Option<Convention> {
        match self {
            Plain => matches!(ty, Type::Decimal { scale: 1.., .. } | Type::Float { .. }).then_some(Convention::Point),
            Grouped(point) => Some(if point == b'.' { Convention::Point } else { Convention::Comma }),
            DatePattern(pattern) if pattern.starts_with("%m") => Some(Convention::MonthFirst),
            DatePattern(pattern) => {
                (pattern.starts_with("%d/%m") || pattern.starts_with("%d-%m")).then_some(Convention::DayFirst)
            }
        }
    }

    /// Rewrites a value in the plain notation.
    #[inline]
    pub fn normalize<'a>(self, text: &'a [u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        scratch.clear();
        match self {
            Plain => return Some(text),
            Grouped(point) => ungroup(str::from_utf8(text).ok()?, point.into(), scratch)?,
            DatePattern(pattern) => {
                let (date, rest) = NaiveDate::parse_and_remainder(str::from_utf8(text).ok()?, pattern).ok()?;
                write!(scratch, "{}", Some(date).filter(|date| date.year() >= 1000)?).ok()?;
                if !rest.is_empty() {
                    let parse_time =
                        |pattern| NaiveTime::parse_from_str(rest.trim_start_matches([',', ' ', 'T']), pattern).ok();
                    let time =
                        ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"].into_iter().find_map(parse_time)?;
                    write!(scratch, " {time}").ok()?;
                }
            }
        }
        Some(scratch)
    }
}

fn ungroup(text: &str, point: char, out: &mut Vec<u8>) -> Option<()> {
    let (whole, fraction) = text.split_once(point).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    // Ordinary spaces also occur in phone numbers, so they count as separators only in a number with a fraction.
    let is_separator = |character: char| {
        matches!(character, '.' | ',' | '\'' | '\u{a0}' | '\u{202f}') || character == ' ' && fraction.is_some()
    };
    let mut groups = whole.split(is_separator);
    let first = groups.next()?;
    out.extend(first.bytes());
    for group in groups {
        let leading = first.trim_start_matches('-');
        if group.len() != 3 || !(1..=3).contains(&leading.len()) || leading == "0" {
            return None;
        }
        out.extend(group.bytes());
    }
    // Four groups separated by points, with no fraction, may well be an IP address.
    if fraction.is_none() && whole.matches('.').count() == 3 {
        return None;
    }
    out.extend(fraction.into_iter().flat_map(|digits| [&b"."[..], digits.as_bytes()]).flatten());
    matches!(narrowest_type(out)?, Type::Decimal { .. }).then_some(())
}

/// The narrowest type of a text in the plain notation. An integer is typed as a decimal. `None` for ordinary text.
pub fn narrowest_type(text: &[u8]) -> Option<Type> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if !unsigned.first()?.is_ascii_digit() {
        return (text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false")).then_some(Type::Boolean);
    }
    let leading_digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = leading_digits(unsigned);
    let scale = unsigned[whole..].strip_prefix(b".").map_or(0, leading_digits);
    let ty = match unsigned[whole + scale + usize::from(scale > 0)..] {
        [] if whole + scale > 38 => return None,
        [] if whole == 19 && parse::count(text, &Type::signed(64)).is_some() => Type::decimal(18, 0),
        [] => Type::decimal((whole + scale) as i32, scale as i32),
        // A code such as 12E4 is not a number.
        [b'e' | b'E', next, ..] if whole == 1 && (scale > 0 || !next.is_ascii_digit()) => Type::Float { bits: 64 },
        _ if whole != 4 || unsigned.len() < text.len() => return None,
        _ if parse::date(text).is_some() => Type::Date,
        _ => [Unit::Microsecond, Unit::Nanosecond].into_iter().find_map(|unit| {
            parse::parse_timestamp_ticks(text, unit)
                .map(|(_, has_offset)| Type::Timestamp { unit, zone: has_offset.then(|| "UTC".into()) })
        })?,
    };
    is_lossless(text, &ty).then_some(ty)
}

/// Whether the text is a number in any notation.
pub fn is_number(text: &[u8]) -> bool {
    let is_number_in = |notation: &Notation| {
        notation
            .normalize(text, &mut Vec::new())
            .and_then(narrowest_type)
            .is_some_and(|ty| matches!(ty, Type::Decimal { .. } | Type::Float { .. }))
    };
    NOTATIONS[..3].iter().any(is_number_in)
}

/// Widens a narrowest type, to leave room for values outside the sample.
pub fn with_headroom(ty: Type) -> Type {
    match ty {
        Type::Decimal { precision: ..=18, scale: 0 } => Type::signed(64),
        Type::Decimal { precision, scale } => Type::Decimal { precision: if precision <= 15 { 18 } else { 38 }, scale },
        _ => ty,
    }
}

pub fn infer_type(text: &[u8]) -> Option<Type> {
    narrowest_type(text).map(with_headroom)
}

/// A type that fits the values of both types. In a JSON file, a mix of strings and numbers has the type JSON.
pub fn common_type(one: &Type, other: &Type, is_json: bool) -> Type {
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
        (Timestamp { unit, zone }, Timestamp { unit: other_unit, zone: other_zone }, _) if zone == other_zone => {
            Timestamp { unit: *unit.max(other_unit), zone: zone.clone() }
        }
        _ if is_json && !(is_string(one) && is_string(other)) => Json,
        _ => Type::TEXT,
    }
}

/// See [`veilflow_connectors::batcher::Widen`].
pub fn widen(ty: &Type, text: &[u8]) -> Option<Type> {
    let wider = narrowest_type(text).map(|text_type| match common_type(ty, &text_type, false) {
        Type::Decimal { scale, .. } => Type::Decimal { precision: 38, scale },
        wider => wider,
    });
    (ty.arrow() != Type::TEXT.arrow()).then(|| wider.filter(|wider| wider != ty).unwrap_or(Type::TEXT))
}

/// The notations, each with a type, that fit all the values of a column seen so far.
pub struct TypeCandidates(Vec<(Notation, Type)>);

pub enum Inference {
    Certain(Notation, Type),
    /// The column can be read with this convention or with its opposite.
    Ambiguous(Convention),
}

impl Default for TypeCandidates {
    fn default() -> Self {
        Self(NOTATIONS.map(|notation| (notation, Type::Null)).into())
    }
}

impl TypeCandidates {
    pub fn observe(&mut self, text: &[u8], scratch: &mut Vec<u8>) {
        self.0.retain_mut(|(notation, ty)| {
            *ty = notation
                .normalize(text, scratch)
                .and_then(narrowest_type)
                .map_or(Type::TEXT, |text_type| common_type(ty, &text_type, false));
            *ty != Type::TEXT
        });
    }

    fn conventions(&self) -> impl Iterator<Item = Convention> {
        self.0.iter().filter(|(_, ty)| *ty != Type::Null).filter_map(|(notation, ty)| notation.convention(ty))
    }

    /// The convention that the column's values prove, if they rule out its opposite.
    pub fn proven_convention(&self) -> Option<Convention> {
        self.conventions().find(|convention| self.conventions().all(|possible| possible != convention.opposite()))
    }

    /// `file_conventions` are known to apply to the file. A comma is a decimal separator only if `is_comma_likely`.
    pub fn infer(mut self, file_conventions: &[Convention], is_comma_likely: bool) -> Inference {
        let proven = self.proven_convention();
        let is_refuted = |convention: Convention| {
            proven != Some(convention)
                && file_conventions.contains(&convention.opposite())
                && !file_conventions.contains(&convention)
        };
        self.0.retain(|(notation, ty)| !notation.convention(ty).is_some_and(is_refuted));
        let is_settled = self.proven_convention().is_some();
        match self.0.first().cloned() {
            None | Some((_, Type::Null | Type::Decimal { precision: 19.., scale: 0 })) => {
                Inference::Certain(Plain, Type::TEXT)
            }
            Some((Plain, ty @ Type::Decimal { scale: 0, .. }))
                if file_conventions.contains(&Convention::Comma) && is_comma_likely =>
            {
                Inference::Certain(Grouped(b','), with_headroom(ty))
            }
            Some((Grouped(b','), _)) if !is_comma_likely => Inference::Ambiguous(Convention::Comma),
            Some((notation, ty)) => match notation.convention(&ty) {
                Some(convention) if !is_settled && (notation != Plain || is_comma_likely) => {
                    Inference::Ambiguous(convention)
                }
                _ => Inference::Certain(notation, with_headroom(ty)),
            },
        }
    }
}
