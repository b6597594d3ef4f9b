//! Rewrites the numbers in JSON text so that MySQL reads each as the double that it denotes.
//!
//! MySQL's parser rounds twice: it converts the digits to a double, and then scales that by a power of ten. About one
//! in five numbers of 17 digits therefore becomes the neighbouring double, even if MySQL printed it.

use std::sync::LazyLock;

use arrow::array::BinaryArray;
use mysql::Conn;
use mysql::prelude::Queryable;
use regex::bytes::Regex;

/// Matches strings too, so that the numbers inside them are skipped.
static STRING_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"#).expect("the pattern is valid")
});

/// Whether this server has such a parser. MariaDB stores JSON as text, and has no such cast.
pub fn rounds_twice(connection: &mut Conn) -> bool {
    let is_exact = connection.query_first("SELECT CAST('0.9868011474609375' AS JSON) = 0.9868011474609375e0");
    matches!(is_exact, Ok(Some(false)))
}

/// Returns `None` if a number has more digits than a double.
pub fn respell_documents(documents: &BinaryArray) -> Option<BinaryArray> {
    documents.iter().map(|document| document.map_or(Some(None), |text| respell_document(text).map(Some))).collect()
}

fn respell_document(text: &[u8]) -> Option<Vec<u8>> {
    let mut respelled = Vec::with_capacity(text.len());
    let mut copied = 0;
    for token in STRING_OR_NUMBER.find_iter(text).filter(|token| !token.as_bytes().starts_with(b"\"")) {
        let number = str::from_utf8(token.as_bytes()).ok()?;
        let is_short = number.len() <= 15 && !number.contains(['e', 'E']);
        if !is_short && number.parse::<i64>().is_err() && number.parse::<u64>().is_err() {
            respelled.extend_from_slice(&text[copied..token.start()]);
            respelled.extend_from_slice(respell(number)?.as_bytes());
            copied = token.end();
        }
    }
    respelled.extend_from_slice(&text[copied..]);
    Some(respelled)
}

/// Searches for digits and an exponent whose two roundings lead to the right double.
fn respell(number: &str) -> Option<String> {
    let significand = number.split(['e', 'E']).next()?.replace('.', "");
    let digits = significand.trim_matches(['-', '0']);
    let value = number.parse::<f64>().ok().filter(|_| digits.len() <= 17)?;
    if value == 0.0 {
        return Some(format!("{value:?}"));
    }
    let sign = if value < 0.0 { "-" } else { "" };
    let scientific = format!("{:e}", value.abs());
    let (mantissa, power) = scientific.split_once('e')?;
    // A decimal of 16 or 17 digits may lie between two doubles, and would change.
    let rounded = format!("{:.*e}", digits.len() - 1, value.abs());
    if ![mantissa, &rounded].iter().any(|printed| printed.replace('.', "").starts_with(digits)) {
        return None;
    }
    let power: i32 = power.parse().ok()?;
    (0..60).find_map(|shift| {
        let nearest: f64 = format!("{mantissa}e{shift}").parse().ok()?;
        let candidates = [nearest, nearest.next_up(), nearest.next_down()].map(|digits| format!("{digits:.0}"));
        let exponent = power - shift;
        let digits = candidates.iter().find(|digits| as_mysql_reads(digits, exponent, value < 0.0) == value.abs())?;
        Some(format!("{sign}{digits}e{exponent}"))
    })
}

/// The magnitude that MySQL gives to `digits` with this exponent. It collects digits exactly while they fit 64 bits.
fn as_mysql_reads(digits: &str, exponent: i32, is_negative: bool) -> f64 {
    let limit = if is_negative { 1 << 63 } else { u64::MAX };
    let fits = |length: &usize| digits[..*length].parse::<u64>().is_ok_and(|whole| whole <= limit);
    let (whole, rest) = digits.split_at((0..=digits.len().min(20)).rev().find(fits).unwrap_or(0));
    let start = whole.parse().unwrap_or(0.0);
    let value = rest.bytes().fold(start, |value: f64, digit| value * 10.0 + f64::from(digit - b'0'));
    let ten_to = |power: i32| format!("1e{power}").parse().unwrap_or(f64::NAN);
    match exponent {
        0.. => value * ten_to(exponent),
        -308..0 => value / ten_to(-exponent),
        _ => value / ten_to(308) / ten_to(-exponent - 308),
    }
}

#[cfg(test)]
mod tests {
    use super::respell;

    #[test]
    fn a_decimal_that_no_double_prints_as_is_refused() {
        assert!(respell("1234567890123456.7").is_none());
        for double in ["1234567890123456.8", "0.10000000000000001", "-0.30000000000000004", "1.5000000000000000e300"] {
            assert!(respell(double).is_some(), "{double}");
        }
    }
}
