//! Guards text in CSV with a removable apostrophe, so that a spreadsheet does not evaluate it as a formula.

use std::sync::LazyLock;

use regex::bytes::Regex;
use veilflow_connectors::{Diagnostic, TableName};

/// Whether the text starts like a formula, ignoring leading apostrophes and spaces.
fn starts_like_formula(text: &[u8]) -> bool {
    match &text[text.iter().take_while(|byte| matches!(byte, b'\'' | b' ')).count()..] {
        [b'+' | b'-', digits @ ..] => !digits.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.')),
        rest => matches!(rest.first(), Some(b'=' | b'@' | b'\t' | b'\r')),
    }
}

/// Text that already looks guarded gets another apostrophe, so that it is read back unchanged.
#[inline]
pub fn needs_guard(text: &[u8]) -> bool {
    /// A phone number, or a number in any notation. Neither can call a function or refer to another cell.
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^[-+][-0-9 ().,/'$€£¥%\u{a0}\u{202f}]*(?:[0-9][eE][-+]?[0-9]+|[0-9] ?(?i:x|ext\.?) ?[0-9]+)?$";
        Regex::new(pattern).expect("the pattern is fixed")
    });
    starts_like_formula(text)
        && starts_like_formula(text.trim_ascii_start())
        && !NUMBER.is_match(text.trim_ascii_start())
}

pub fn unguarded(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"'").filter(|rest| starts_like_formula(rest)).unwrap_or(text)
}

pub fn guard_warning(table: &TableName, count: u64) -> Option<Diagnostic> {
    let message = format!("{count} texts of {table} start as a formula does, and have been given an apostrophe");
    (count > 0).then(|| {
        Diagnostic::warning(message, "the apostrophe keeps a spreadsheet from running them; no other format needs it")
    })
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
