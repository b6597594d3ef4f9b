//! Describes the types that a dump names as the server's catalog would.

use std::collections::HashMap;

use veilflow_connectors::tokens::Token;

use crate::types::{FIRST_UNSTABLE_OID, PgType, Types};

/// The names that the server prints, with those in its catalog.
const SPELLINGS: [(&str, &str); 11] = [
    ("boolean", "bool"),
    ("smallint", "int2"),
    ("integer", "int4"),
    ("bigint", "int8"),
    ("real", "float4"),
    ("double precision", "float8"),
    ("character", "bpchar"),
    ("character varying", "varchar"),
    ("time without time zone", "time"),
    ("timestamp without time zone", "timestamp"),
    ("timestamp with time zone", "timestamptz"),
];

/// The OIDs are made up, and are only below or above [`FIRST_UNSTABLE_OID`] as the real ones are.
#[derive(Default)]
pub struct TypeIndex {
    pub types: Types,
    oids: HashMap<String, u32>,
}

impl TypeIndex {
    /// `name` has the parts of the type's name, joined by spaces.
    pub fn define(&mut self, name: String, is_built_in: bool, ty: PgType) -> u32 {
        let oid = self.types.0.len() as u32 + 1 + if is_built_in { 0 } else { FIRST_UNSTABLE_OID };
        self.types.0.insert(oid, PgType { oid, ..ty });
        self.oids.insert(name, oid);
        oid
    }

    /// Returns the OID and the modifier of the type that these words name.
    pub fn resolve(&mut self, words: &[Token]) -> (u32, i32) {
        if let [element @ .., open, close] = words
            && open.is("[")
            && close.is("]")
        {
            let (inner, modifier) = self.resolve(element);
            let name = format!("array of {inner}");
            let known = self.oids.get(&name).copied();
            return (
                known.unwrap_or_else(|| self.define(name, false, PgType { kind: 'a', inner, ..PgType::default() })),
                modifier,
            );
        }
        let start = words.iter().position(|word| word.is("(")).unwrap_or(words.len());
        let end = words.iter().rposition(|word| word.is(")")).map_or(start, |end| end + 1).max(start);
        let arguments: String = words[start..end].iter().map(|word| word.text).collect();
        let arguments: Vec<i32> =
            arguments.trim_matches(['(', ')']).split(',').filter_map(|number| number.parse().ok()).collect();
        let parts: Vec<String> = words[..start].iter().chain(&words[end..]).map(|word| word.value()).collect();
        let name = parts.join(" ");
        let modifier = match (name.as_str(), &arguments[..]) {
            ("numeric", &[precision, scale]) => (precision << 16 | scale & 0x7ff).saturating_add(4),
            ("character" | "character varying", &[length]) => length.saturating_add(4),
            _ => -1,
        };
        let oid = self.oids.get(&name).copied().unwrap_or_else(|| {
            // A qualified type that the dump does not define belongs to an extension.
            let is_from_extension = parts.len() == 3 && parts[1] == ".";
            let spelling =
                SPELLINGS.iter().find(|(printed, _)| *printed == name).map(|(_, spelling)| (*spelling).to_owned());
            let typname = spelling.unwrap_or_else(|| if is_from_extension { parts[2].clone() } else { name.clone() });
            self.define(
                name,
                !is_from_extension,
                PgType { name: typname, kind: 'b', is_from_extension, ..PgType::default() },
            )
        });
        (oid, modifier)
    }
}
