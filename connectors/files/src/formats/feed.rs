//! The text of a file as UTF-8, whatever its compression and its encoding.

use std::io::Read;
use std::ops::Range;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use veilflow_connectors::{Budget, Concern, Error, Result};

use super::Opening;
use crate::blob::Blob;

const STEP_BYTES: usize = 256 << 10;
/// How much of a file's start is looked at to tell how it is written.
pub const SAMPLE_BYTES: usize = 1 << 20;
/// The least that is worth reading by itself.
pub const PIECE_BYTES: u64 = 2 << 20;

fn packing_of(blob: &Blob) -> Result<Option<&'static str>> {
    Ok(match &blob.guarded("text", || blob.bytes(0..blob.len.min(4)))?[..] {
        [0x1f, 0x8b, ..] => Some("gzip"),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18] => Some("zstd"),
        _ => None,
    })
}

fn unpacked(blob: &Blob, packing: Option<&str>) -> std::io::Result<Box<dyn Read + Send>> {
    let reader = blob.reader(0..blob.len, STEP_BYTES as u64);
    Ok(match packing {
        Some("gzip") => Box::new(flate2::read::MultiGzDecoder::new(reader)),
        Some(_) => Box::new(zstd::Decoder::new(reader)?),
        None => Box::new(reader),
    })
}

/// The first bytes of a file, unpacked.
pub fn start_of(blob: &Blob, most: usize) -> Result<Vec<u8>> {
    let packing = packing_of(blob)?;
    let mut start = Vec::new();
    blob.guarded(packing.unwrap_or("text"), || unpacked(blob, packing)?.take(most as u64).read_to_end(&mut start))
        .map(|_| start)
}

/// How a file's bytes become text.
#[derive(Clone, Copy)]
pub struct Coding {
    packing: Option<&'static str>,
    encoding: &'static Encoding,
    /// The length of a mark at the start of UTF-8.
    pub start: u64,
}

impl Coding {
    pub fn of(blob: &Blob, opening: &Opening, concerns: &mut Vec<Concern>) -> Result<Self> {
        let sample = start_of(blob, SAMPLE_BYTES)?;
        let is_ours = opening.declared.is_some();
        let marked = Encoding::for_bom(&sample).filter(|_| !is_ours);
        let is_utf8 = is_ours
            || str::from_utf8(&sample)
                .err()
                .is_none_or(|error| error.error_len().is_none() && sample.len() == SAMPLE_BYTES);
        let told = marked.map(|(encoding, _)| encoding).or(opening.reading.encoding);
        if told.is_none() && !is_ours && sample.contains(&0) {
            let message = format!("{} has NUL bytes: it is no text, or is UTF-16 with no byte order mark", blob.name);
            return Err(Error::new(message, "set `source.format` or `source.encoding`"));
        }
        let encoding = told.or(is_utf8.then_some(UTF_8)).unwrap_or_else(|| {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(&sample, sample.len() < SAMPLE_BYTES);
            let guess = detector.guess(None, Utf8Detection::Deny);
            let message = format!("{} is not UTF-8, and is read as {}", blob.name, guess.name());
            concerns.push(Concern::warning(message, "if its letters come out wrong, set `source.encoding`"));
            guess
        });
        let start = marked.filter(|_| encoding == UTF_8).map_or(0, |(_, length)| length as u64);
        Ok(Self { packing: packing_of(blob)?, encoding, start })
    }

    /// Whether reading can begin anywhere.
    pub fn is_plain(&self) -> bool {
        self.packing.is_none() && self.encoding == UTF_8
    }

    /// `range` is of the text. Unless the file is plain, it runs to the end.
    pub fn feed(&self, blob: &Blob, range: Range<u64>, budget: Budget) -> Result<Feed> {
        let open = || -> std::io::Result<Box<dyn Read + Send>> {
            if self.is_plain() {
                return Ok(Box::new(blob.reader(range.start..range.end.min(blob.len), STEP_BYTES as u64)));
            }
            let mut text = unpacked(blob, self.packing)?;
            if self.encoding != UTF_8 {
                text =
                    Box::new(DecodeReaderBytesBuilder::new().encoding(Some(self.encoding)).strip_bom(true).build(text));
            }
            std::io::copy(&mut (&mut text).take(range.start), &mut std::io::sink()).map(|_| text)
        };
        let input = blob.guarded(self.packing.unwrap_or("text"), open)?;
        Ok(Feed {
            blob: blob.clone(),
            coding: *self,
            input,
            budget,
            buffer: Vec::new(),
            unread: 0..0,
            offset: range.start,
            is_done: false,
        })
    }
}

/// A window on the text, which grows until it holds a whole row.
pub struct Feed {
    blob: Blob,
    coding: Coding,
    input: Box<dyn Read + Send>,
    budget: Budget,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// Where [`Self::rest`] starts in the text.
    pub offset: u64,
    /// Whether nothing follows [`Self::rest`].
    pub is_done: bool,
}

impl Feed {
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.unread.start += bytes;
        self.offset += bytes as u64;
    }

    /// At least doubles what is unread.
    pub fn refill(&mut self) -> Result<()> {
        let kept = self.unread.len();
        if kept > self.budget.largest_value() {
            let help = "close any quote that is left open there, or else raise `--memory`";
            return Err(self.fault(0, "starts a row that is too large for the memory budget", help));
        }
        self.buffer.copy_within(self.unread.clone(), 0);
        self.buffer.resize(self.buffer.len().max(kept + kept.max(STEP_BYTES.min(self.blob.len as usize * 4 + 64))), 0);
        self.unread = 0..kept;
        while !self.is_done && self.unread.end < self.buffer.len() {
            let input = &mut self.input;
            let room = &mut self.buffer[self.unread.end..];
            let count = self.blob.guarded(self.coding.packing.unwrap_or("text"), || input.read(room))?;
            (self.unread.end, self.is_done) = (self.unread.end + count, count == 0);
        }
        Ok(())
    }

    /// An error about the line that lies so many bytes into [`Self::rest`].
    #[cold]
    pub fn fault(&self, at: usize, what: &str, help: &str) -> Error {
        self.fault_at(self.offset + at as u64, what, help)
    }

    pub fn name(&self) -> &str {
        &self.blob.name
    }

    /// The same, for a place in the whole text.
    pub fn fault_at(&self, end: u64, what: &str, help: &str) -> Error {
        let count = || -> Result<usize> {
            let mut lines = 1;
            let mut again = self.coding.feed(&self.blob, 0..end, self.budget)?;
            while !again.is_done && again.offset < end {
                again.refill()?;
                let before = &again.rest()[..again.rest().len().min((end - again.offset) as usize)];
                lines += memchr::memchr_iter(b'\n', before).count();
                again.consume(again.rest().len());
            }
            Ok(lines)
        };
        count().map_or_else(|error| error, |line| Error::new(format!("line {line} of {} {what}", self.blob.name), help))
    }
}
