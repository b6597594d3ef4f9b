//! Keeps text in CSV from being run by a spreadsheet, with an apostrophe that can be taken off again.

use std::sync::LazyLock;

use regex::bytes::Regex;
use veilflow_connectors::{Concern, TableName};

/// Whether it starts as a formula does, or would once the apostrophes before it were gone.
fn has_sign(text: &[u8]) -> bool {
    match &text[text.iter().take_while(|byte| matches!(byte, b'\'' | b' ')).count()..] {
        [b'+' | b'-', digits @ ..] => !digits.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.')),
        rest => matches!(rest.first(), Some(b'=' | b'@' | b'\t' | b'\r')),
    }
}

/// Text that would be taken for guarded gets an apostrophe too, so that it comes back as it was.
#[inline]
pub fn needs_guard(text: &[u8]) -> bool {
    /// A phone number, or a number in any spelling. It can name no function and no other cell's contents.
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^[-+][-0-9 ().,/'$€£¥%\u{a0}\u{202f}]*(?:[0-9][eE][-+]?[0-9]+|[0-9] ?(?i:x|ext\.?) ?[0-9]+)?$";
        Regex::new(pattern).expect("the pattern is fixed")
    });
    has_sign(text) && has_sign(text.trim_ascii_start()) && !NUMBER.is_match(text.trim_ascii_start())
}

pub fn unguarded(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"'").filter(|rest| has_sign(rest)).unwrap_or(text)
}

pub fn tell_of_guards(table: &TableName, count: u64) -> Option<Concern> {
    let message = format!("{count} texts of {table} start as a formula does, and have been given an apostrophe");
    (count > 0).then(|| Concern::warning(message, "it keeps a spreadsheet from running them; no other format needs it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_guarded_and_numbers_are_not() {
        for text in ["=1+1", " =A1", "@SUM(A1)", "-2+3", "+cmd|' /C calc'!A0", "\t=1", "'=1", "'+1 212", "-A1"] {
            assert!(needs_guard(text.as_bytes()), "{text}");
            assert_eq!(unguarded(format!("'{text}").as_bytes()), text.as_bytes());
        }
        for text in [
            "+1 (212) 555-0147",
            "+44 20 7946 0958 x12",
            "-12.5",
            "-1.234,50 €",
            "-1e-5",
            "-",
            "\tindented",
            "'twas",
            "a=b",
        ] {
            assert!(!needs_guard(text.as_bytes()), "{text}");
            assert_eq!(unguarded(text.as_bytes()), text.as_bytes());
        }
    }
}
