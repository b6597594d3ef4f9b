//! Detects rows of totals or units. Such a row would turn a numeric column into text, which is masked differently.

use std::sync::LazyLock;

use regex::bytes::Regex;
use veilflow_connectors::{Diagnostic, Error, Result};

use super::inference::is_number;
use super::text_reader::TextReader;

const HELP: &str = "remove that line; if it is a row like the others, name the column in `source.as_text`";

pub fn is_totals_label(text: &[u8]) -> bool {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        let words = concat!(
            "(sub|grand ?)?tota+l(s|e|t|i|es)?|totaux|sum|suma|soma|(gesamt|zwischen)?summe|gesamt|",
            "razem|итого|всего|合計|合计|总计"
        );
        Regex::new(&format!(r"(?i)^\W*(\w+ ){{0,2}}({words})( g[eé]n?[eé]?ral)?\P{{L}}*(\(.*\))?$|^\(?[0-9]+ rows?\b"))
            .expect("the pattern is fixed")
    });
    LABEL.is_match(text)
}

/// `offset` is where the row starts in the text.
pub fn totals_row(reader: &TextReader, offset: u64, label: &str) -> Error {
    reader.line_error_at(
        offset,
        &format!("looks like a row of totals, and would make text of the numbers in {label}"),
        HELP,
    )
}

/// Checks a column that was inferred as text. `values` are its sampled values, each with the offset of its row.
/// `units_row` is the offset of the row below the header, if that could be a row of units.
pub fn check(
    reader: &TextReader,
    label: &str,
    values: &[(u64, &[u8])],
    units_row: Option<u64>,
) -> Result<Option<Diagnostic>> {
    let max_words = 2 + values.len() / 4;
    let words: Vec<_> = values.iter().filter(|(_, text)| !is_number(text)).take(max_words + 1).collect();
    let Some(&&(offset, word)) = words.first().filter(|_| words.len() <= max_words && values.len() - words.len() >= 2)
    else {
        return Ok(None);
    };
    let means_null = ["n/a", "na", "null", "none", "nan", "nil", "-", "?", r"\n", "#n/a", "unknown"]
        .iter()
        .any(|null| word.eq_ignore_ascii_case(null.as_bytes()));
    let is_unit = !means_null && (!word.iter().any(u8::is_ascii_digit) || matches!(word[0], b'(' | b'['));
    if let Some((offset, _)) = words.iter().find(|(_, text)| is_totals_label(text)) {
        Err(totals_row(reader, *offset, label))
    } else if words.len() == 1 && Some(offset) == units_row && is_unit {
        Err(reader.line_error_at(
            offset,
            &format!("looks like a row of units, and would make text of the numbers in {label}"),
            HELP,
        ))
    } else if words.len() <= 2 && !word[0].is_ascii_digit() {
        let help =
            "text masks differently from numbers; correct the line, or set `source.null_text` or `source.as_text`";
        let error =
            reader.line_error_at(offset, &format!("has no number in {label}, which is therefore read as text"), help);
        Ok(Some(Diagnostic::warning(error.message, error.help)))
    } else {
        Ok(None)
    }
}
