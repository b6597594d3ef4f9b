//! Hashes a JSON document by what it says, whatever its spaces, its escapes and the order of its keys.

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// `None` if the text is not JSON.
pub fn hash(text: &str, seed: u64) -> Option<u64> {
    let mut parser = serde_json::Deserializer::from_str(text);
    Hasher(seed).deserialize(&mut parser).ok().filter(|_| parser.end().is_ok())
}

#[derive(Clone, Copy)]
struct Hasher(u64);

impl Hasher {
    fn of(self, kind: u8, bytes: &[u8]) -> u64 {
        xxh3_64_with_seed(bytes, self.0 ^ u64::from(kind))
    }
}

impl<'a> DeserializeSeed<'a> for Hasher {
    type Value = u64;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<u64, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Hasher {
    type Value = u64;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<u64, E> {
        Ok(self.of(b'n', &[]))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<u64, E> {
        Ok(self.of(b'b', &[flag.into()]))
    }

    fn visit_u64<E>(self, number: u64) -> Result<u64, E> {
        Ok(self.of(b'+', &number.to_le_bytes()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<u64, E> {
        Ok(self.of(b'-', &number.to_le_bytes()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<u64, E> {
        Ok(self.of(b'.', &number.to_le_bytes()))
    }

    fn visit_str<E>(self, text: &str) -> Result<u64, E> {
        Ok(self.of(b'"', text.as_bytes()))
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<u64, S::Error> {
        let mut all = self.of(b'[', &[]);
        while let Some(item) = items.next_element_seed(self)? {
            all = Self(all).of(b',', &item.to_le_bytes());
        }
        Ok(all)
    }

    /// Of two equal keys the last counts, as in `jsonb`.
    fn visit_map<M: MapAccess<'a>>(self, mut members: M) -> Result<u64, M::Error> {
        let mut pairs = Vec::new();
        while let Some(pair) = members.next_entry_seed(self, self)? {
            pairs.push(pair);
        }
        pairs.sort_by_key(|(key, _)| *key);
        let lasts = pairs.chunk_by(|one, other| one.0 == other.0).filter_map(<[_]>::last);
        Ok(lasts.fold(self.of(b'{', &[]), |all, (key, value)| {
            Self(all).of(b':', [key.to_le_bytes(), value.to_le_bytes()].as_flattened())
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_document_says_counts() {
        assert_eq!(hash(r#"{"a": 0, "b": [1.50, "\u00e9"], "a": null}"#, 7), hash(r#"{"a":null,"b":[1.5,"é"]}"#, 7));
        let others = [
            "1",
            "-1",
            "1.5",
            "\"1\"",
            "true",
            "null",
            "[]",
            "{}",
            "[1,2]",
            "[2,1]",
            "[[1],2]",
            r#"{"a":"b"}"#,
            r#"{"b":"a"}"#,
        ];
        let hashes: std::collections::HashSet<u64> = others.iter().filter_map(|json| hash(json, 7)).collect();
        assert_eq!(hashes.len(), others.len());
        assert_eq!(hash("{} x", 7), None);
    }
}
