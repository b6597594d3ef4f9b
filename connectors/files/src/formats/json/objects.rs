//! Takes a file's objects one by one.

use veilflow_connectors::Result;
use veilflow_connectors::json::Members;

use crate::formats::feed::Feed;

pub struct Objects {
    pub feed: Feed,
    /// How many more `[` than `]` have been passed between them.
    pub depth: i64,
}

impl Objects {
    /// `None` at the end.
    pub fn next<T>(&mut self, mut take: impl FnMut(&Members, &Feed) -> Result<T>) -> Result<Option<T>> {
        loop {
            let gap = self.feed.rest().iter().take_while(|byte| b" \t\r\n,[]".contains(byte));
            let (length, depth) = gap.fold((0, self.depth), |(length, depth), byte| {
                (length + 1, depth + i64::from(*byte == b'[') - i64::from(*byte == b']'))
            });
            self.depth = depth;
            self.feed.consume(length);
            // The parser takes a number that the window cuts off there for a wrong one.
            let ends_in_number = self.feed.rest().last().is_some_and(|byte| b"-+.eE".contains(byte));
            let mut objects = serde_json::Deserializer::from_slice(self.feed.rest()).into_iter::<Members>();
            match objects.next() {
                Some(Ok(members)) => {
                    let taken = take(&members, &self.feed)?;
                    let length = objects.byte_offset();
                    self.feed.consume(length);
                    return Ok(Some(taken));
                }
                None if self.feed.is_done => return Ok(None),
                // Its message may quote a value.
                Some(Err(error)) if self.feed.is_done || !(error.is_eof() || ends_in_number) => {
                    let line = self.feed.rest().split(|byte| *byte == b'\n').nth(error.line().saturating_sub(1));
                    let at_fault =
                        line.and_then(|line| line.get(error.column().saturating_sub(1)..)).unwrap_or_default();
                    if let Some(word) =
                        ["NaN", "Infinity"].into_iter().find(|word| at_fault.starts_with(word.as_bytes()))
                    {
                        let help = "write null in its place; Python's `json` refuses it with `allow_nan=False`";
                        return Err(self.feed.fault(
                            0,
                            &format!("starts an object with {word}, which JSON does not have"),
                            help,
                        ));
                    }
                    let what = if error.is_data() {
                        "has a value that is no object"
                    } else {
                        "starts an object that is not whole, valid JSON"
                    };
                    return Err(self.feed.fault(
                        0,
                        what,
                        "a file of rows has one object for each, on a line or in an array",
                    ));
                }
                _ => self.feed.refill()?,
            }
        }
    }
}
