//! Hashes a JSON document by its content, ignoring whitespace, escapes and the order of keys.

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Returns `None` if the text is not JSON.
pub fn hash(text: &str, seed: u64) -> Option<u64> {
    let mut parser = serde_json::Deserializer::from_str(text);
    Hasher(seed).deserialize(&mut parser).ok().filter(|_| parser.end().is_ok())
}

#[derive(Clone, Copy)]
struct Hasher(u64);

impl Hasher {
    fn tagged(self, kind: u8, bytes: &[u8]) -> u64 {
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
        Ok(self.tagged(b'n', &[]))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<u64, E> {
        Ok(self.tagged(b'b', &[flag.into()]))
    }

    fn visit_u64<E>(self, number: u64) -> Result<u64, E> {
        Ok(self.tagged(b'+', &number.to_le_bytes()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<u64, E> {
        Ok(self.tagged(b'-', &number.to_le_bytes()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<u64, E> {
        Ok(self.tagged(b'.', &number.to_le_bytes()))
    }

    fn visit_str<E>(self, text: &str) -> Result<u64, E> {
        Ok(self.tagged(b'"', text.as_bytes()))
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<u64, S::Error> {
        let mut state = self.tagged(b'[', &[]);
        while let Some(item) = items.next_element_seed(self)? {
            state = Self(state).tagged(b',', &item.to_le_bytes());
        }
        Ok(state)
    }

    /// If a key is repeated, its last value wins, as in `jsonb`.
    fn visit_map<M: MapAccess<'a>>(self, mut members: M) -> Result<u64, M::Error> {
        let mut pairs = Vec::new();
        while let Some(pair) = members.next_entry_seed(self, self)? {
            pairs.push(pair);
        }
        pairs.sort_by_key(|(key, _)| *key);
        let deduplicated = pairs.chunk_by(|one, other| one.0 == other.0).filter_map(<[_]>::last);
        Ok(deduplicated.fold(self.tagged(b'{', &[]), |state, (key, value)| {
            Self(state).tagged(b':', [key.to_le_bytes(), value.to_le_bytes()].as_flattened())
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_depends_only_on_the_content() {
        assert_eq!(hash(r#"{"a": 0, "b": [1.50, "\u00e9"], "a": null}"#, 7), hash(r#"{"a":null,"b":[1.5,"é"]}"#, 7));
        let documents = [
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
        let hashes: std::collections::HashSet<u64> = documents.iter().filter_map(|json| hash(json, 7)).collect();
        assert_eq!(hashes.len(), documents.len());
        assert_eq!(hash("{} x", 7), None);
    }
}
