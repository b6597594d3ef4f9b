//! Reads a file as UTF-8 text, whatever its compression and encoding.

use std::io::Read;
use std::ops::Range;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use veilflow_connectors::{Budget, Diagnostic, Error, Result};

use super::OpenContext;
use crate::blob::Blob;

const STEP_BYTES: usize = 256 << 10;
/// How much of the start of a file is sampled to detect its encoding, dialect and types.
pub const SAMPLE_BYTES: usize = 1 << 20;
/// The smallest piece that is worth reading separately.
pub const MIN_PIECE_BYTES: u64 = 2 << 20;

fn detect_compression(blob: &Blob) -> Result<Option<&'static str>> {
    Ok(match &blob.try_decode("text", || blob.bytes(0..blob.len.min(4)))?[..] {
        [0x1f, 0x8b, ..] => Some("gzip"),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18] => Some("zstd"),
        _ => None,
    })
}

fn decompress(blob: &Blob, compression: Option<&str>) -> std::io::Result<Box<dyn Read + Send>> {
    let reader = blob.reader(0..blob.len, STEP_BYTES as u64);
    Ok(match compression {
        Some("gzip") => Box::new(flate2::read::MultiGzDecoder::new(reader)),
        Some(_) => Box::new(zstd::Decoder::new(reader)?),
        None => Box::new(reader),
    })
}

/// Returns the first bytes of a file, decompressed.
pub fn read_prefix(blob: &Blob, max_bytes: usize) -> Result<Vec<u8>> {
    let compression = detect_compression(blob)?;
    let mut start = Vec::new();
    blob.try_decode(compression.unwrap_or("text"), || {
        decompress(blob, compression)?.take(max_bytes as u64).read_to_end(&mut start)
    })
    .map(|_| start)
}

/// The compression and the character encoding of a text file.
#[derive(Clone, Copy)]
pub struct TextCodec {
    compression: Option<&'static str>,
    encoding: &'static Encoding,
    /// The length of the byte order mark, if the file is UTF-8 and has one.
    pub start: u64,
}

impl TextCodec {
    pub fn of(blob: &Blob, context: &OpenContext, diagnostics: &mut Vec<Diagnostic>) -> Result<Self> {
        let sample = read_prefix(blob, SAMPLE_BYTES)?;
        let is_veilflow_output = context.is_declared;
        let bom = Encoding::for_bom(&sample).filter(|_| !is_veilflow_output);
        let is_utf8 = is_veilflow_output
            || str::from_utf8(&sample)
                .err()
                .is_none_or(|error| error.error_len().is_none() && sample.len() == SAMPLE_BYTES);
        let declared = bom.map(|(encoding, _)| encoding).or(context.read_options.encoding);
        if declared.is_none() && !is_veilflow_output && sample.contains(&0) {
            let message = format!("{} has NUL bytes: it is not text, or is UTF-16 with no byte order mark", blob.name);
            return Err(Error::new(message, "set `source.format` or `source.encoding`"));
        }
        let encoding = declared.or(is_utf8.then_some(UTF_8)).unwrap_or_else(|| {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(&sample, sample.len() < SAMPLE_BYTES);
            let guess = detector.guess(None, Utf8Detection::Deny);
            let message = format!("{} is not UTF-8, and is read as {}", blob.name, guess.name());
            diagnostics.push(Diagnostic::warning(message, "if its letters come out wrong, set `source.encoding`"));
            guess
        });
        let start = bom.filter(|_| encoding == UTF_8).map_or(0, |(_, length)| length as u64);
        Ok(Self { compression: detect_compression(blob)?, encoding, start })
    }

    /// Whether the file is uncompressed UTF-8, so that reading can start at any offset.
    pub fn is_plain(&self) -> bool {
        self.compression.is_none() && self.encoding == UTF_8
    }

    /// `range` refers to the decoded text. Its end is ignored unless the file is plain.
    pub fn reader(&self, blob: &Blob, range: Range<u64>, budget: Budget) -> Result<TextReader> {
        let open = || -> std::io::Result<Box<dyn Read + Send>> {
            if self.is_plain() {
                return Ok(Box::new(blob.reader(range.start..range.end.min(blob.len), STEP_BYTES as u64)));
            }
            let mut text = decompress(blob, self.compression)?;
            if self.encoding != UTF_8 {
                text =
                    Box::new(DecodeReaderBytesBuilder::new().encoding(Some(self.encoding)).strip_bom(true).build(text));
            }
            std::io::copy(&mut (&mut text).take(range.start), &mut std::io::sink()).map(|_| text)
        };
        let input = blob.try_decode(self.compression.unwrap_or("text"), open)?;
        Ok(TextReader {
            blob: blob.clone(),
            codec: *self,
            input,
            budget,
            buffer: Vec::new(),
            unread: 0..0,
            offset: range.start,
            is_eof: false,
        })
    }
}

/// A buffer over the text, which grows until it holds a whole row.
pub struct TextReader {
    blob: Blob,
    codec: TextCodec,
    input: Box<dyn Read + Send>,
    budget: Budget,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// Where [`Self::rest`] starts in the text.
    pub offset: u64,
    /// Whether nothing follows [`Self::rest`].
    pub is_eof: bool,
}

impl TextReader {
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.unread.start += bytes;
        self.offset += bytes as u64;
    }

    /// Reads more text, which at least doubles the unread part of the buffer unless the file ends.
    pub fn refill(&mut self) -> Result<()> {
        let kept = self.unread.len();
        if kept > self.budget.max_value_size() {
            let help = "close any quote that is left open there, or else raise `--memory`";
            return Err(self.line_error(0, "starts a row that is too large for the memory budget", help));
        }
        self.buffer.copy_within(self.unread.clone(), 0);
        self.buffer.resize(self.buffer.len().max(kept + kept.max(STEP_BYTES.min(self.blob.len as usize * 4 + 64))), 0);
        self.unread = 0..kept;
        while !self.is_eof && self.unread.end < self.buffer.len() {
            let input = &mut self.input;
            let free = &mut self.buffer[self.unread.end..];
            let count = self.blob.try_decode(self.codec.compression.unwrap_or("text"), || input.read(free))?;
            (self.unread.end, self.is_eof) = (self.unread.end + count, count == 0);
        }
        Ok(())
    }

    /// An error about the line at offset `at` in [`Self::rest`].
    #[cold]
    pub fn line_error(&self, at: usize, what: &str, help: &str) -> Error {
        self.line_error_at(self.offset + at as u64, what, help)
    }

    pub fn name(&self) -> &str {
        &self.blob.name
    }

    /// An error about the line at offset `end` in the whole text.
    pub fn line_error_at(&self, end: u64, what: &str, help: &str) -> Error {
        let count = || -> Result<usize> {
            let mut lines = 1;
            let mut reader = self.codec.reader(&self.blob, 0..end, self.budget)?;
            while !reader.is_eof && reader.offset < end {
                reader.refill()?;
                let before = &reader.rest()[..reader.rest().len().min((end - reader.offset) as usize)];
                lines += memchr::memchr_iter(b'\n', before).count();
                reader.consume(reader.rest().len());
            }
            Ok(lines)
        };
        count().map_or_else(|error| error, |line| Error::new(format!("line {line} of {} {what}", self.blob.name), help))
    }
}
