//! What a flow says of how its files are to be read. All that it leaves out is found from the files.

use encoding_rs::Encoding;
use veilflow_connectors::{Error, Result};

use super::Format;
use super::records::Escape;
use super::spelling::Habit;

#[derive(Clone, Default)]
pub struct Reading {
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    /// `Some(None)` if fields have no quotes.
    pub quote: Option<Option<u8>>,
    pub escape: Option<Escape>,
    pub encoding: Option<&'static Encoding>,
    /// Counted from 1. With 0, there is none.
    pub header_row: Option<usize>,
    pub habits: Vec<Habit>,
    /// The texts that stand for NULL, beside the empty one.
    pub nulls: Vec<String>,
    as_text: Vec<String>,
    /// For encrypted Parquet files.
    pub cipher: Option<super::Cipher>,
}

impl Reading {
    pub fn with_cipher(cipher: Option<super::Cipher>) -> Self {
        Self { cipher, ..Self::default() }
    }

    pub fn set(&mut self, key: &str, values: &[String]) -> Result<()> {
        let wrong = |help: &str| Error::new(format!("`{key}` cannot be `{}`", values.join(", ")), help);
        match (key, values) {
            ("as_text", _) => self.as_text = values.iter().map(|name| name.to_lowercase()).collect(),
            ("null_text", _) => self.nulls = values.to_vec(),
            ("delimiter", [text]) => {
                self.delimiter = Some(match text.as_bytes() {
                    b"tab" | br"\t" => b'\t',
                    &[byte] if !b"\"\r\n".contains(&byte) => byte,
                    _ => return Err(wrong("write one ASCII character, or `tab`")),
                })
            }
            ("quote", [text]) => {
                self.quote = Some(match text.as_bytes() {
                    b"none" => None,
                    &[byte] if byte.is_ascii_punctuation() && !b",;\\".contains(&byte) => Some(byte),
                    _ => return Err(wrong("write one ASCII character, or `none`")),
                })
            }
            ("escape", [word]) => {
                self.escape = Some(match word.as_str() {
                    "double" => Escape::Double,
                    "backslash" => Escape::Backslash,
                    _ => Escape::MySql,
                })
            }
            ("encoding", [label]) => {
                let found = Encoding::for_label_no_replacement(label.as_bytes());
                self.encoding =
                    Some(found.ok_or_else(|| wrong("write a name such as utf-8, utf-16le or windows-1252"))?)
            }
            ("header_row", [number]) => {
                self.header_row = Some(number.parse().map_err(|_| wrong("write the number of a row, or 0 for none"))?)
            }
            ("date_order", [word]) => self.habits.push(if word == "dmy" { Habit::DayFirst } else { Habit::MonthFirst }),
            ("decimal", [word]) => self.habits.push(if word == "point" { Habit::Point } else { Habit::Comma }),
            _ => return Err(wrong("write one value")),
        }
        Ok(())
    }

    /// Whether a column is to be text, whatever it looks like.
    pub fn is_text(&self, column: &str) -> bool {
        self.as_text.iter().any(|name| name == "*" || *name == column.to_lowercase())
    }
}
