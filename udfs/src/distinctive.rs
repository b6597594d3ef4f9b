//! Finds known values, whole or inside longer text, whatever their case, accents and separators.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::xxh3_64;

use crate::discovery::is_common_word;
use crate::person_name::{is_family_name, is_given_name};
use crate::policies::phone::country_code;
use crate::text::{plain_letters, unescaped};
use crate::written_date::{DateOrder, WrittenDate};

/// The lengths of values to search for, in bytes of letters and digits. A longer value is treated as free text.
const LENGTHS: std::ops::RangeInclusive<usize> = 6..=127;
const MIN_DIGITS: usize = 8;
const START_BITS: u32 = 22;

/// A hash of the letters and digits of a value, ignoring leading zeros.
#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint {
    pub hash: u64,
    /// The number of digits, if the value has only digits. Such values can match by chance.
    pub digits: Option<u8>,
    len: u8,
    start: u32,
}

/// A reusable buffer for the letters and digits of one text, and the offsets at which its words end.
#[derive(Default)]
pub struct WordBuffer {
    bytes: Vec<u8>,
    word_ends: Vec<u32>,
}

impl WordBuffer {
    fn read(&mut self, text: &str) {
        self.bytes.clear();
        self.word_ends.clear();
        if text.is_ascii() {
            // To avoid a branch per byte, separators are written too, and are overwritten by the next byte.
            self.bytes.resize(text.len() + 1, 0);
            self.word_ends.resize(text.len() / 2 + 2, 0);
            let mut len = 0;
            let mut words = 0;
            let mut in_word = false;
            for byte in text.bytes().chain([b' ']) {
                let is_letter = byte.is_ascii_alphanumeric();
                (self.bytes[len], self.word_ends[words]) = (byte | 0x20, len as u32);
                (len, words, in_word) =
                    (len + usize::from(is_letter), words + usize::from(in_word & !is_letter), is_letter);
            }
            self.bytes.truncate(len);
            return self.word_ends.truncate(words);
        }
        for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
            plain_letters(word).for_each(|letter| self.bytes.extend(letter.encode_utf8(&mut [0; 4]).as_bytes()));
            self.word_ends.push(self.bytes.len() as u32);
        }
    }

    fn words(&self) -> impl Iterator<Item = &str> + Clone {
        let starts = [0].into_iter().chain(self.word_ends.iter().copied());
        let words = starts.zip(&self.word_ends).map(|(start, &end)| &self.bytes[start as usize..end as usize]);
        words.map(|word| str::from_utf8(word).unwrap_or_default())
    }

    /// Whether `value` is unlikely to appear in a text by coincidence. The buffer must already hold its letters.
    fn is_distinctive(&self, value: &str) -> bool {
        let digits = self.bytes.iter().filter(|byte| byte.is_ascii_digit()).count();
        if digits == self.bytes.len() {
            let distinct_digits = self.bytes.iter().fold(0u16, |seen, digit| seen | 1 << (digit - b'0')).count_ones();
            let is_date = || {
                let has_date_shape = matches!(digits, 8 | 14) || value.contains(':');
                has_date_shape
                    && WrittenDate::parse(value, DateOrder::DayFirst)
                        .is_some_and(|date| (-40_000..40_000).contains(&date.day))
            };
            return digits >= MIN_DIGITS
                && distinct_digits > 2
                && !b"1234567890".starts_with(&self.bytes)
                && !is_date();
        }
        let is_rare = |word: &str| {
            word.len() > 3 && word.contains(char::is_alphabetic) && !is_common_word(word) && !is_service_account(word)
        };
        let first = self.words().next().unwrap_or_default();
        match self.word_ends.len() {
            _ if digits >= 6 || value.contains('@') => true,
            1 if digits == 0 => {
                (7..=14).contains(&first.len()) && is_rare(first) && !is_given_name(first) && !is_family_name(first)
            }
            words if digits > 0 && words > 2 && self.bytes.len() >= 10 && value.contains(' ') => true,
            words => {
                let is_name =
                    || words > 1 && value.split_whitespace().all(|word| !word.starts_with(char::is_lowercase));
                self.words().any(is_rare) || is_name() && is_given_name(first)
            }
        }
    }
}

/// Whether a login is a program's or an office's. Such words also name roles, channels and permissions.
fn is_service_account(word: &str) -> bool {
    const SERVICES: &str = "shopify paypal zapier salesforce hubspot jenkins github gitlab zendesk postgres wordpress magento \
                            woocommerce mailchimp quickbooks flyway liquibase ansible terraform airflow metabase scheduler \
                            helpdesk noreply integration anonymous daemon";
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| SERVICES.split_ascii_whitespace().collect());
    WORDS.contains(word) || word.strip_suffix("admin").is_some_and(|start| start == "sys" || is_common_word(start))
}

/// Returns the two words around each middle initial, as `James Wilson` for `James T. Wilson`, if there is one.
fn without_middle_initials(text: &str) -> Option<String> {
    let is_initial = |&dot: &usize| {
        matches!(text.as_bytes()[..dot], [.., b'a'..=b'z' | 0x80.., b' ', b'A'..=b'Z']) && text[dot..].starts_with(". ")
    };
    let around = |dot: usize| [text[..dot - 2].rsplit(' ').next(), text[dot + 2..].split(' ').next()];
    let words: Vec<&str> =
        memchr::memchr_iter(b'.', text.as_bytes()).filter(is_initial).flat_map(around).flatten().collect();
    (!words.is_empty()).then(|| words.join(" "))
}

fn without_leading_zeros(letters: &[u8]) -> &[u8] {
    &letters[letters.iter().take_while(|&&byte| byte == b'0').count()..]
}

fn start_of(letters: &[u8]) -> u32 {
    let start = letters.iter().take(*LENGTHS.start()).fold(0u64, |start, &byte| start << 8 | u64::from(byte));
    (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - START_BITS)) as u32
}

impl Fingerprint {
    fn new(letters: &[u8]) -> Self {
        let len = letters.len().min(255) as u8;
        let digits = letters.iter().all(u8::is_ascii_digit).then_some(len);
        Self { hash: xxh3_64(letters), digits, len, start: start_of(letters) }
    }

    /// Returns the fingerprint of `value`, or `None` if it has no letter or digit other than zeros.
    pub fn of(value: &str, letters: &mut WordBuffer) -> Option<Self> {
        letters.read(value);
        Some(without_leading_zeros(&letters.bytes)).filter(|letters| !letters.is_empty()).map(Self::new)
    }

    /// Calls `found` with the fingerprints to search for, if `value` is distinctive. An international phone number gets
    /// a second fingerprint without its country code.
    pub fn of_distinctive(value: &str, letters: &mut WordBuffer, mut found: impl FnMut(Self)) {
        if value.len() > 4 * LENGTHS.end() {
            return;
        }
        letters.read(value);
        let whole = without_leading_zeros(&letters.bytes);
        if !LENGTHS.contains(&whole.len()) || !letters.is_distinctive(value) {
            return;
        }
        let fingerprint = Self::new(whole);
        found(fingerprint);
        if let Some(code) = fingerprint.digits.and_then(|_| country_code(value)).filter(|code| code.number > 0) {
            let national = without_leading_zeros(&whole[code.number.ilog10() as usize + 1..]);
            if national.len() >= MIN_DIGITS {
                found(Self::new(national));
            }
        }
    }
}

/// A fixed-size Bloom filter of fingerprints. It can give false positives.
pub struct FingerprintFilter {
    bloom: Vec<AtomicU64>,
    /// A bitmap of the values' first letters. It is small enough to stay in the CPU cache, and rules out most words.
    starts: Vec<AtomicU64>,
    lengths: [AtomicU64; 2],
}

fn zeros(words: usize) -> Vec<AtomicU64> {
    std::iter::repeat_with(AtomicU64::default).take(words).collect()
}

fn has(word: &AtomicU64, bits: u64) -> bool {
    word.load(Relaxed) & bits == bits
}

/// Reads before writing, so that threads do not contend for a word whose bits are already set.
fn set(word: &AtomicU64, bits: u64) {
    if !has(word, bits) {
        word.fetch_or(bits, Relaxed);
    }
}

impl FingerprintFilter {
    pub fn new(expected: u64, max_bytes: usize) -> Self {
        let words = (expected as usize / 4).min(max_bytes / 8).max(1 << 16);
        Self { bloom: zeros(words), starts: zeros(1 << (START_BITS - 6)), lengths: Default::default() }
    }

    fn bloom_bits(&self, hash: u64) -> (&AtomicU64, u64) {
        let word = &self.bloom[(((hash >> 32) * self.bloom.len() as u64) >> 32) as usize];
        (word, [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63)))
    }

    pub fn insert(&self, fingerprint: Fingerprint) {
        let Fingerprint { hash, len, start, .. } = fingerprint;
        let (word, bits) = self.bloom_bits(hash);
        set(word, bits);
        set(&self.starts[start as usize / 64], 1 << (start % 64));
        set(&self.lengths[usize::from(len) / 64], 1 << (len % 64));
    }

    pub fn may_contain_fingerprint(&self, fingerprint: Fingerprint) -> bool {
        let (word, bits) = self.bloom_bits(fingerprint.hash);
        has(word, bits)
    }

    /// Calls `found` for each sequence of words in `text` whose first letters and length both occur in the set.
    pub fn candidates(&self, text: &str, letters: &mut WordBuffer, mut found: impl FnMut(Fingerprint)) {
        if text.len() < *LENGTHS.start() {
            return;
        }
        let text = unescaped(text);
        letters.read(&text);
        self.find_word_runs(letters, &mut found);
        if let Some(shorter) = without_middle_initials(&text) {
            letters.read(&shorter);
            self.find_word_runs(letters, &mut found);
        }
    }

    fn find_word_runs(&self, letters: &WordBuffer, found: &mut impl FnMut(Fingerprint)) {
        let WordBuffer { bytes, word_ends } = letters;
        let mut word_start = 0;
        for (word, &word_end) in word_ends.iter().enumerate() {
            let start = word_end as usize - without_leading_zeros(&bytes[word_start..word_end as usize]).len();
            let bit = start_of(&bytes[start..]);
            word_start = word_end as usize;
            if start == word_start || !has(&self.starts[bit as usize / 64], 1 << (bit % 64)) {
                continue;
            }
            let lengths =
                word_ends[word..].iter().map(|&end| end as usize - start).take_while(|len| len <= LENGTHS.end());
            for len in lengths.filter(|len| has(&self.lengths[len / 64], 1 << (len % 64))) {
                found(Fingerprint::new(&bytes[start..start + len]));
            }
        }
    }
}
