//! Parses a flow's options for reading files. Anything that the flow leaves out is detected from the files.

use encoding_rs::Encoding;
use veilflow_connectors::{Error, Result};

use super::Format;
use super::inference::Convention;
use super::records::Escape;

#[derive(Clone, Default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    /// `Some(None)` if fields have no quotes.
    pub quote: Option<Option<u8>>,
    pub escape: Option<Escape>,
    pub encoding: Option<&'static Encoding>,
    /// The header's row number, counted from 1. The value 0 means that there is no header.
    pub header_row: Option<usize>,
    pub conventions: Vec<Convention>,
    /// The texts that mean NULL, in addition to the empty text.
    pub nulls: Vec<String>,
    as_text: Vec<String>,
    /// The key for encrypted Parquet files.
    pub cipher: Option<super::Cipher>,
}

impl ReadOptions {
    pub fn with_cipher(cipher: Option<super::Cipher>) -> Self {
        Self { cipher, ..Self::default() }
    }

    pub fn set(&mut self, key: &str, values: &[String]) -> Result<()> {
        let invalid = |help: &str| Error::new(format!("`{key}` cannot be `{}`", values.join(", ")), help);
        match (key, values) {
            ("as_text", _) => self.as_text = values.iter().map(|name| name.to_lowercase()).collect(),
            ("null_text", _) => self.nulls = values.to_vec(),
            ("delimiter", [text]) => {
                self.delimiter = Some(match text.as_bytes() {
                    b"tab" | br"\t" => b'\t',
                    &[byte] if !b"\"\r\n".contains(&byte) => byte,
                    _ => return Err(invalid("write one ASCII character, or `tab`")),
                })
            }
            ("quote", [text]) => {
                self.quote = Some(match text.as_bytes() {
                    b"none" => None,
                    &[byte] if byte.is_ascii_punctuation() && !b",;\\".contains(&byte) => Some(byte),
                    _ => return Err(invalid("write one ASCII character, or `none`")),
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
                let encoding = Encoding::for_label_no_replacement(label.as_bytes());
                self.encoding =
                    Some(encoding.ok_or_else(|| invalid("write a name such as utf-8, utf-16le or windows-1252"))?)
            }
            ("header_row", [number]) => {
                self.header_row = Some(number.parse().map_err(|_| invalid("write the number of a row, or 0 for none"))?)
            }
            ("date_order", [word]) => {
                self.conventions.push(if word == "dmy" { Convention::DayFirst } else { Convention::MonthFirst })
            }
            ("decimal", [word]) => {
                self.conventions.push(if word == "point" { Convention::Point } else { Convention::Comma })
            }
            _ => return Err(invalid("write one value")),
        }
        Ok(())
    }

    /// Whether the flow asks for a column to be read as text, whatever its values look like.
    pub fn is_text(&self, column: &str) -> bool {
        self.as_text.iter().any(|name| name == "*" || *name == column.to_lowercase())
    }
}
