use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Decimal128Array, FixedSizeBinaryArray, StringArray};
use arrow::datatypes::DataType;
use base64::Engine;

use crate::cipher::Entropy;
use crate::key::Subkey;
use crate::number::exact_cast;
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Setup};
use crate::text::{exact_text, fold_case, rewrite, unpadded, without_trailing_zeros};
use crate::{Kind, MaskError, PolicyTrait, RuleError};

pub static POLICY: Policy = Policy {
    name: "hash",
    summary: "Replaces the value with a 128-bit keyed hash (BLAKE3), truncated to fit the column. A number is hashed \
              by its value, and the result is never negative. A hash of 128 bits or more counts as one-to-one, but \
              cannot be unmasked.",
    kinds: &[Kind::Text, Kind::Integer, Kind::Decimal, Kind::Bytes, Kind::Uuid],
    one_to_one: false,
    traits: &[PolicyTrait::HidesSerials, PolicyTrait::MasksIntegers],
    options: &[
        PolicyOption::new(
            "encoding",
            Accepts::Choice(&["hex", "base64", "number"]),
            "The encoding of the hash in a text column.",
        ),
        PolicyOption::new(
            "length",
            Accepts::Integer { min: 1, max: 64 },
            "The length of the hash in a text column, in characters.",
        ),
        PolicyOption::new(
            "bytes",
            Accepts::Integer { min: 16, max: 64 },
            "The length of the hash in a column of bytes. The default is 16.",
        ),
        PolicyOption::new(
            "fold_case",
            Accepts::Flag,
            "Ignores case when hashing text. It is enabled by default for a case-insensitive column.",
        ),
        PolicyOption::new("drop_words", Accepts::TextList, "Words to remove before hashing, such as titles."),
        SCOPE,
        REPEATABLE,
    ],
    example: Example::of("correct horse"),
    build,
};

#[derive(Clone, Copy)]
enum Encoding {
    Hex,
    Base64,
    Number,
}

struct Hash {
    key: Subkey,
    entropy: Option<Entropy>,
    kind: Kind,
    encoding: Encoding,
    length: usize,
    one_to_one: bool,
    fold_case: bool,
    /// Whether the database treats values that differ only in trailing spaces as equal.
    ignores_padding: bool,
    max_bytes: usize,
    drop_words: HashSet<String>,
}

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let rule = setup.rule;
    let column_spec = setup.column_spec;
    let (encoding, chars_for_128_bits) = match rule.text("encoding") {
        Some("base64") => (Encoding::Base64, 22),
        Some("number") => (Encoding::Number, 39),
        _ => (Encoding::Hex, 32),
    };
    setup.require_width(rule.count("length").unwrap_or(1), "give a smaller `length`, or none")?;
    let length = rule.count("length").unwrap_or(chars_for_128_bits).min(column_spec.max_chars.unwrap_or(usize::MAX));
    let holds_128_bits = match column_spec.data_type {
        DataType::FixedSizeBinary(size) => size >= 16,
        _ if column_spec.kind == Kind::Bytes => column_spec.max_chars.is_none_or(|bytes| bytes >= 16),
        _ => length >= chars_for_128_bits && !matches!(column_spec.kind, Kind::Integer | Kind::Decimal),
    };
    let folds = rule.flag("fold_case").unwrap_or(column_spec.ignores_case);
    Ok(Box::new(Hash {
        key: setup.subkey(),
        entropy: setup.entropy()?,
        kind: column_spec.kind,
        encoding,
        length,
        one_to_one: holds_128_bits && folds == column_spec.ignores_case,
        fold_case: folds,
        ignores_padding: column_spec.is_padded || folds,
        max_bytes: rule.count("bytes").unwrap_or(16).min(column_spec.max_chars.unwrap_or(usize::MAX)),
        drop_words: rule.texts("drop_words").map(|word| fold_case(word, &mut String::new()).to_owned()).collect(),
    }))
}

type Digest = [u8; 64];

fn leading_bits(digest: &Digest) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|at| digest[at]))
}

impl Hash {
    /// Returns a function that computes the digest from a row's index and bytes.
    fn digester(&self, rows: usize) -> impl FnMut(usize, &[u8]) -> Digest {
        let salts = self.entropy.as_ref().map(|entropy| entropy.draw(rows));
        let mut hasher = blake3::Hasher::new_keyed(self.key.bytes());
        move |row, bytes| {
            hasher.reset();
            match &salts {
                Some(salts) => hasher.update(&salts[row].to_le_bytes()),
                None => hasher.update(bytes),
            };
            let mut digest = [0; 64];
            hasher.finalize_xof().fill(&mut digest);
            digest
        }
    }

    fn hash_text(&self, values: &StringArray) -> Result<ArrayRef, MaskError> {
        let mut digest = self.digester(values.len());
        let mut folded = String::new();
        let mut remaining = String::new();
        rewrite(values, |row, value, text| {
            let mut value = if self.ignores_padding { value } else { values.value(row) };
            if !self.drop_words.is_empty() {
                remaining.clear();
                for word in
                    value.split_whitespace().filter(|word| !self.drop_words.contains(fold_case(word, &mut folded)))
                {
                    remaining.extend([word, " "]);
                }
                value = unpadded(&remaining);
            }
            let digest = digest(row, if self.fold_case { fold_case(value, &mut folded) } else { value }.as_bytes());
            let end = text.len() + self.length;
            match self.encoding {
                Encoding::Hex => {
                    let nibbles = digest.iter().flat_map(|byte| [byte >> 4, byte & 15]).take(self.length);
                    text.extend(nibbles.map(|nibble| char::from(b"0123456789abcdef"[usize::from(nibble)])));
                }
                Encoding::Base64 => base64::engine::general_purpose::STANDARD_NO_PAD.encode_string(&digest[..48], text),
                Encoding::Number => {
                    text.extend(digest.iter().take(self.length).map(|byte| char::from(b'0' + byte % 10)))
                }
            }
            text.truncate(end);
        })
    }

    fn hash_numbers(&self, values: &ArrayRef) -> Result<ArrayRef, MaskError> {
        use DataType::*;
        let (bound, scale) = match *values.data_type() {
            Decimal128(precision, scale) | Decimal256(precision, scale) => {
                (10u128.pow(precision.min(38).into()), scale)
            }
            Utf8 => (10u128.pow(38), 0),
            ref integer => (1 << (8 * integer.primitive_width().unwrap_or(8) - 1), 0),
        };
        let mut digest = self.digester(values.len());
        let texts = exact_text(values)?;
        let hashes = texts.iter().enumerate().map(|(row, number)| {
            number.map(|number| (leading_bits(&digest(row, without_trailing_zeros(number).as_bytes())) % bound) as i128)
        });
        let hashes = Decimal128Array::from_iter(hashes).with_data_type(Decimal128(38, scale.min(38)));
        exact_cast(&(Arc::new(hashes) as ArrayRef), values.data_type())
    }
}

impl Kernel for Hash {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let masked: ArrayRef = match self.kind {
            Kind::Text => self.hash_text(values.as_string())?,
            Kind::Integer | Kind::Decimal => self.hash_numbers(values)?,
            _ => {
                let mut digest = self.digester(values.len());
                let bytes = exact_cast(values, &DataType::Binary)?;
                let rows = bytes.as_binary::<i32>().iter().enumerate();
                let digests: Vec<_> =
                    rows.map(|(row, bytes)| bytes.map(|bytes| (bytes.len(), digest(row, bytes)))).collect();
                match *values.data_type() {
                    DataType::FixedSizeBinary(size) => {
                        let mut all: Vec<u8> = Vec::with_capacity(values.len() * size as usize);
                        for digest in &digests {
                            all.extend(digest.map_or([0; 64], |(_, digest)| digest).iter().cycle().take(size as usize));
                        }
                        Arc::new(FixedSizeBinaryArray::try_new(size, all.into(), values.nulls().cloned())?)
                    }
                    _ => {
                        let truncated = digests.iter().map(|row| {
                            row.as_ref().map(|(len, all)| &all[..if *len == 0 { 0 } else { self.max_bytes }])
                        });
                        Arc::new(BinaryArray::from_iter(truncated))
                    }
                }
            }
        };
        Ok(Masked::all_valid(masked))
    }

    fn one_to_one(&self) -> Option<bool> {
        Some(self.one_to_one && self.drop_words.is_empty())
    }
}
