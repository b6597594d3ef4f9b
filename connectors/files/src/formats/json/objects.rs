//! Parses a file's JSON objects one by one.

use veilflow_connectors::json::Members;
use veilflow_connectors::{Error, Result};

use crate::formats::text_reader::TextReader;

pub struct ObjectReader {
    pub reader: TextReader,
    /// The number of `[` minus the number of `]` seen so far between objects.
    pub depth: i64,
}

impl ObjectReader {
    /// Passes the next object to `visit`. Returns `None` at the end of the text.
    pub fn next<T>(&mut self, mut visit: impl FnMut(&Members, &TextReader) -> Result<T>) -> Result<Option<T>> {
        loop {
            let gap = self.reader.rest().iter().take_while(|byte| b" \t\r\n,[]".contains(byte));
            let (length, depth) = gap.fold((0, self.depth), |(length, depth), byte| {
                (length + 1, depth + i64::from(*byte == b'[') - i64::from(*byte == b']'))
            });
            self.depth = depth;
            self.reader.consume(length);
            // If the buffer ends inside a number, the parser reports an invalid number instead of the end of input.
            let ends_in_number = self.reader.rest().last().is_some_and(|byte| b"-+.eE".contains(byte));
            let mut objects = serde_json::Deserializer::from_slice(self.reader.rest()).into_iter::<Members>();
            match objects.next() {
                Some(Ok(members)) => {
                    let result = visit(&members, &self.reader)?;
                    let length = objects.byte_offset();
                    self.reader.consume(length);
                    return Ok(Some(result));
                }
                None if self.reader.is_eof => return Ok(None),
                Some(Err(error)) if self.reader.is_eof || !(error.is_eof() || ends_in_number) => {
                    return Err(self.syntax_error(&error));
                }
                _ => self.reader.refill()?,
            }
        }
    }

    /// The parser's message is not shown, because it may quote a value.
    fn syntax_error(&self, error: &serde_json::Error) -> Error {
        let line = self.reader.rest().split(|byte| *byte == b'\n').nth(error.line().saturating_sub(1));
        let invalid_text = line.and_then(|line| line.get(error.column().saturating_sub(1)..)).unwrap_or_default();
        if let Some(word) = ["NaN", "Infinity"].into_iter().find(|word| invalid_text.starts_with(word.as_bytes())) {
            let help = "write null in its place; Python's `json` refuses it with `allow_nan=False`";
            return self.reader.line_error(0, &format!("starts an object with {word}, which JSON does not have"), help);
        }
        let what = match error.is_data() {
            true => "has a value that is no object",
            false => "starts an object that is not whole, valid JSON",
        };
        self.reader.line_error(0, what, "write one object for each row, either one per line or in an array")
    }
}
