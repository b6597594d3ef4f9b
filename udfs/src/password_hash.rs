//! Recognises and writes the password hashes of common frameworks.
//!
//! Every scheme stores its cost in the hash. The costs here are moderate, since the password is one that a team shares.

use argon2::{Algorithm, Argon2, Params, Version};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use md5::Md5;
use pbkdf2::hmac::{Hmac, KeyInit, Mac};
use pbkdf2::pbkdf2_hmac_array;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};

const BCRYPT_COST: u32 = 10;
const PBKDF2_ROUNDS: u32 = 10_000;
const PHPASS_LOG_ROUNDS: usize = 13;
const CRYPT_ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

type Salt = [u8; 16];

pub(crate) struct Scheme {
    prefix: &'static str,
    /// Returns what follows the prefix.
    rest: fn(&str, &Salt) -> Option<String>,
}

impl Scheme {
    pub fn hash(&self, password: &str, salt: &Salt) -> Option<String> {
        Some(format!("{}{}", self.prefix, (self.rest)(password, salt)?))
    }
}

const fn scheme(prefix: &'static str, rest: fn(&str, &Salt) -> Option<String>) -> Scheme {
    Scheme { prefix, rest }
}

pub(crate) static SCHEMES: &[Scheme] = &[
    scheme("$2a$", bcrypt),
    scheme("$2b$", bcrypt),
    scheme("$2y$", bcrypt),
    scheme("{bcrypt}$2a$", bcrypt),
    scheme("{bcrypt}$2b$", bcrypt),
    scheme("{bcrypt}$2y$", bcrypt),
    scheme("bcrypt$$2b$", bcrypt),
    scheme("bcrypt_sha256$$2b$", |password, salt| bcrypt(&hex::encode(Sha256::digest(password)), salt)),
    scheme("$wp$2y$", wordpress),
    scheme("$argon2id$", |password, salt| argon2(Algorithm::Argon2id, password, salt)),
    scheme("$argon2i$", |password, salt| argon2(Algorithm::Argon2i, password, salt)),
    scheme("$argon2d$", |password, salt| argon2(Algorithm::Argon2d, password, salt)),
    scheme("{argon2}$argon2id$", |password, salt| argon2(Algorithm::Argon2id, password, salt)),
    scheme("argon2$argon2id$", |password, salt| argon2(Algorithm::Argon2id, password, salt)),
    scheme("argon2$argon2i$", |password, salt| argon2(Algorithm::Argon2i, password, salt)),
    scheme("pbkdf2_sha256$", |password, salt| {
        with_text_salt(pbkdf2_sha256, password, salt, |hash| STANDARD.encode(hash))
    }),
    scheme("pbkdf2_sha1$", |password, salt| with_text_salt(pbkdf2_sha1, password, salt, |hash| STANDARD.encode(hash))),
    scheme("pbkdf2:sha1:", |password, salt| with_text_salt(pbkdf2_sha1, password, salt, hex::encode)),
    scheme("pbkdf2:sha256:", |password, salt| with_text_salt(pbkdf2_sha256, password, salt, hex::encode)),
    scheme("pbkdf2:sha512:", |password, salt| with_text_salt(pbkdf2_sha512, password, salt, hex::encode)),
    scheme("$pbkdf2-sha256$", |password, salt| passlib(pbkdf2_sha256, password, salt)),
    scheme("$pbkdf2-sha512$", |password, salt| passlib(pbkdf2_sha512, password, salt)),
    scheme("$pbkdf2$", |password, salt| passlib(pbkdf2_sha1, password, salt)),
    scheme(":pbkdf2:", mediawiki),
    scheme("scrypt:", |password, salt| {
        scrypt(password, salt).map(|(salt, hash)| format!("16384:8:1${salt}${}", hex::encode(hash)))
    }),
    scheme("scrypt$", |password, salt| {
        scrypt(password, salt).map(|(salt, hash)| format!("16384${salt}$8$1${}", STANDARD.encode(hash)))
    }),
    scheme("AQAAAA", asp_net),
    scheme("$P$", phpass::<Md5>),
    scheme("$H$", phpass::<Md5>),
    scheme("$S$", |password, salt| Some(phpass::<Sha512>(password, salt)?[..52].into())),
];

/// The index in [`SCHEMES`] of a hash's scheme.
pub(crate) fn scheme_of(value: &str) -> Option<usize> {
    SCHEMES.iter().position(|scheme| value.starts_with(scheme.prefix))
}

/// Whether the `password` policy knows the scheme of this value.
pub fn is_password_hash(value: &str) -> bool {
    scheme_of(value).is_some()
}

/// Redmine's scheme, which keeps the salt in another column.
pub(crate) fn salted_sha1(password: &str, salt: &str) -> String {
    hex::encode(Sha1::digest(format!("{salt}{}", hex::encode(Sha1::digest(password)))))
}

fn bcrypt(password: &str, salt: &Salt) -> Option<String> {
    let hash = bcrypt::hash_with_salt(password, BCRYPT_COST, *salt).ok()?;
    hash.format_for_version(bcrypt::Version::TwoB).strip_prefix("$2b$").map(String::from)
}

fn wordpress(password: &str, salt: &Salt) -> Option<String> {
    let digest = Hmac::<Sha384>::new_from_slice(b"wp-sha384").ok()?.chain_update(password).finalize();
    bcrypt(&STANDARD.encode(digest.into_bytes()), salt)
}

fn argon2(algorithm: Algorithm, password: &str, salt: &Salt) -> Option<String> {
    let mut hash = [0; 32];
    let params = Params::DEFAULT;
    let costs = format!("m={},t={},p={}", params.m_cost(), params.t_cost(), params.p_cost());
    Argon2::new(algorithm, Version::V0x13, params).hash_password_into(password.as_bytes(), salt, &mut hash).ok()?;
    Some(format!("v=19${costs}${}${}", STANDARD_NO_PAD.encode(salt), STANDARD_NO_PAD.encode(hash)))
}

type Pbkdf2 = fn(&str, &[u8]) -> Vec<u8>;

fn pbkdf2_sha1(password: &str, salt: &[u8]) -> Vec<u8> {
    pbkdf2_hmac_array::<Sha1, 20>(password.as_bytes(), salt, PBKDF2_ROUNDS).into()
}

fn pbkdf2_sha256(password: &str, salt: &[u8]) -> Vec<u8> {
    pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), salt, PBKDF2_ROUNDS).into()
}

fn pbkdf2_sha512(password: &str, salt: &[u8]) -> Vec<u8> {
    pbkdf2_hmac_array::<Sha512, 64>(password.as_bytes(), salt, PBKDF2_ROUNDS).into()
}

/// The layout of Django and Flask.
fn with_text_salt(pbkdf2: Pbkdf2, password: &str, salt: &Salt, encode: fn(Vec<u8>) -> String) -> Option<String> {
    let salt = hex::encode(&salt[..6]);
    Some(format!("{PBKDF2_ROUNDS}${salt}${}", encode(pbkdf2(password, salt.as_bytes()))))
}

fn passlib(pbkdf2: Pbkdf2, password: &str, salt: &Salt) -> Option<String> {
    let encode = |bytes: &[u8]| STANDARD_NO_PAD.encode(bytes).replace('+', ".");
    Some(format!("{PBKDF2_ROUNDS}${}${}", encode(salt), encode(&pbkdf2(password, salt))))
}

fn mediawiki(password: &str, salt: &Salt) -> Option<String> {
    Some(format!(
        "sha512:{PBKDF2_ROUNDS}:64:{}:{}",
        STANDARD.encode(salt),
        STANDARD.encode(pbkdf2_sha512(password, salt))
    ))
}

/// Returns the salt as text, and the hash, for N = 16384, r = 8 and p = 1.
fn scrypt(password: &str, salt: &Salt) -> Option<(String, [u8; 64])> {
    let (salt, mut hash) = (hex::encode(&salt[..8]), [0; 64]);
    scrypt::scrypt(password.as_bytes(), salt.as_bytes(), &scrypt::Params::new(14, 8, 1).ok()?, &mut hash).ok()?;
    Some((salt, hash))
}

/// Version 3 of ASP.NET Core Identity: a marker, then the hash function's number, the rounds and the salt's length.
fn asp_net(password: &str, salt: &Salt) -> Option<String> {
    let header = [1, PBKDF2_ROUNDS, 16].map(u32::to_be_bytes).concat();
    let bytes = [&[1][..], &header, salt, &pbkdf2_sha256(password, salt)].concat();
    STANDARD.encode(bytes).strip_prefix("AQAAAA").map(String::from)
}

fn phpass<D: Digest>(password: &str, salt: &Salt) -> Option<String> {
    let salt = crypt_base64(&salt[..6]);
    let step = |previous: &[u8]| D::new().chain_update(previous).chain_update(password).finalize();
    let hash = (0..1 << PHPASS_LOG_ROUNDS).fold(step(salt.as_bytes()), |hash, _| step(&hash));
    Some(format!("{}{salt}{}", char::from(CRYPT_ALPHABET[PHPASS_LOG_ROUNDS]), crypt_base64(&hash)))
}

/// Unlike standard Base64, this takes the lowest bits first.
fn crypt_base64(bytes: &[u8]) -> String {
    let encode = |group: &[u8]| {
        let bits = group.iter().rev().fold(0, |bits, &byte| bits << 8 | usize::from(byte));
        (0..=group.len()).map(move |at| char::from(CRYPT_ALPHABET[bits >> (6 * at) & 63]))
    };
    bytes.chunks(3).flat_map(encode).collect()
}
