use std::sync::OnceLock;

use arrow::array::{ArrayRef, AsArray};

use crate::password_hash::{SCHEMES, salted_sha1, scheme_of};
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, Setup};
use crate::text::rewrite;
use crate::{ColumnSpec, Kind, Mask, MaskError, PolicyTrait, RuleError};

pub static POLICY: Policy = Policy {
    name: "password",
    summary: "Replaces a password's hash with the hash of one known password, in the same scheme, so that people can \
              log in to the copy. It knows bcrypt and Argon2, also with the prefixes of Django, Spring and WordPress; \
              PBKDF2 as Django, Flask, passlib, MediaWiki and ASP.NET Core write it; scrypt as Django and Flask write \
              it; and phpass, also in Drupal's form. Any other value is masked as `hash` masks it, and is counted as \
              invalid. Django's mark for a disabled password stays.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[PolicyTrait::SetsPassword],
    options: &[
        PolicyOption::new(
            "value",
            Accepts::Text,
            "The password. In a flow, the default is the variable `VEILFLOW_PASSWORD`. Without either, it is one that \
             nobody knows.",
        ),
        PolicyOption::new(
            "salt",
            Accepts::Text,
            "The salt of Redmine's SHA-1 hashes. Give the column that holds the salt the same value with `constant`.",
        ),
    ],
    example: Example { value: "$P$BIxkpaKzXqLNNcdmC0r1XK2bq8Hf7y.", options: r#"{"value": "staging"}"# },
    build,
};

struct Password {
    password: String,
    salt: [u8; 16],
    /// Hashes are slow by design, so each scheme's is computed once, when it is first needed.
    hashes: Vec<OnceLock<Option<String>>>,
    salted_sha1: Option<String>,
    max_chars: usize,
    fallback: Mask,
}

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let derived = |purpose: &str| *blake3::keyed_hash(setup.subkey().bytes(), purpose.as_bytes()).as_bytes();
    let password = setup.rule.text("value").map_or_else(|| hex::encode(derived("password")), String::from);
    let salt = derived("salt");
    Ok(Box::new(Password {
        salted_sha1: setup.rule.text("salt").map(|salt| salted_sha1(&password, salt)),
        password,
        salt: std::array::from_fn(|at| salt[at]),
        hashes: vec![OnceLock::new(); SCHEMES.len()],
        max_chars: setup.column_spec.max_chars.unwrap_or(usize::MAX),
        fallback: setup.inner("hash", &ColumnSpec { is_padded: true, ..setup.column_spec.clone() })?,
    }))
}

impl Password {
    fn hash_like(&self, value: &str) -> Option<&String> {
        let hash = match scheme_of(value) {
            Some(index) => self.hashes[index].get_or_init(|| SCHEMES[index].hash(&self.password, &self.salt)).as_ref(),
            None => self.salted_sha1.as_ref().filter(|hash| hash.len() == value.len()),
        };
        hash.filter(|hash| hash.len() <= self.max_chars)
    }
}

impl Kernel for Password {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let hashed = self.fallback.apply(values, &[])?;
        let mut invalid = Vec::new();
        let values = rewrite(values.as_string(), |row, value, text| match self.hash_like(value) {
            Some(hash) => text.push_str(hash),
            None if value.starts_with('!') => text.push('!'),
            None => {
                invalid.push(row as u32);
                text.push_str(hashed.as_string::<i32>().value(row));
            }
        })?;
        Ok(Masked { values, invalid })
    }
}
