//! Rows of totals or of units. One would make text of a column of numbers, which masks differently.

use std::sync::LazyLock;

use regex::bytes::Regex;
use veilflow_connectors::{Concern, Error, Result};

use super::feed::Feed;
use super::spelling::is_number;

const CURE: &str = "remove that line; if it is a row like the others, name the column in `source.as_text`";

pub fn is_totals_label(text: &[u8]) -> bool {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        let words = "(sub|grand ?)?tota+l(s|e|t|i|es)?|totaux|sum|suma|soma|(gesamt|zwischen)?summe|gesamt|razem|итого|всего|合計|合计|总计";
        Regex::new(&format!(r"(?i)^\W*(\w+ ){{0,2}}({words})( g[eé]n?[eé]?ral)?\P{{L}}*(\(.*\))?$|^\(?[0-9]+ rows?\b"))
            .expect("the pattern is fixed")
    });
    LABEL.is_match(text)
}

/// `offset` is where the row starts in the text.
pub fn totals_row(feed: &Feed, offset: u64, label: &str) -> Error {
    feed.fault_at(offset, &format!("looks like a row of totals, and would make text of the numbers in {label}"), CURE)
}

/// Looks at a column that has turned out to be text. Each of its first values comes with the offset of its row.
/// `units_row` is that of the row below the header, if it could be one of units.
pub fn check(feed: &Feed, label: &str, values: &[(u64, &[u8])], units_row: Option<u64>) -> Result<Option<Concern>> {
    let most_words = 2 + values.len() / 4;
    let words: Vec<_> = values.iter().filter(|(_, text)| !is_number(text)).take(most_words + 1).collect();
    let Some(&&(offset, word)) = words.first().filter(|_| words.len() <= most_words && values.len() - words.len() >= 2)
    else {
        return Ok(None);
    };
    let stands_for_null = ["n/a", "na", "null", "none", "nan", "nil", "-", "?", r"\n", "#n/a", "unknown"]
        .iter()
        .any(|null| word.eq_ignore_ascii_case(null.as_bytes()));
    let is_unit = !stands_for_null && (!word.iter().any(u8::is_ascii_digit) || matches!(word[0], b'(' | b'['));
    if let Some((offset, _)) = words.iter().find(|(_, text)| is_totals_label(text)) {
        Err(totals_row(feed, *offset, label))
    } else if words.len() == 1 && Some(offset) == units_row && is_unit {
        Err(feed.fault_at(
            offset,
            &format!("looks like a row of units, and would make text of the numbers in {label}"),
            CURE,
        ))
    } else if words.len() <= 2 && !word[0].is_ascii_digit() {
        let help =
            "text masks differently from numbers; correct the line, or set `source.null_text` or `source.as_text`";
        let told = feed.fault_at(offset, &format!("has no number in {label}, which is therefore read as text"), help);
        Ok(Some(Concern::warning(told.message, told.help)))
    } else {
        Ok(None)
    }
}
