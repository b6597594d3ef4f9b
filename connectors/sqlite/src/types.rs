//! Maps declared types to and from neutral types.
//!
//! SQLite does not enforce a declared type, so it is only a first guess, which is widened if a value does not fit.

use veilflow_connectors::{Type, Unit};

pub fn neutral(declared: &str) -> Type {
    let declared = declared.to_uppercase();
    let (name, arguments) = declared.split_once('(').unwrap_or((&declared, ""));
    let arguments: Vec<i32> = arguments
        .split([',', ')'])
        .filter_map(|number| number.trim().parse().ok())
        .filter(|n| (0..1 << 24).contains(n))
        .collect();
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let unit = Unit::Microsecond;
    match (name.trim(), &arguments[..]) {
        ("BOOL" | "BOOLEAN", _) => Type::Boolean,
        ("DATE", _) => Type::Date,
        ("TIME", _) => Type::Time { unit },
        ("DATETIME" | "TIMESTAMP", _) => Type::Timestamp { unit, zone: None },
        ("TIMESTAMPTZ", _) => Type::Timestamp { unit, zone: Some("UTC".into()) },
        ("UUID", _) => Type::Uuid,
        ("JSON", _) => Type::Json,
        ("NUMERIC" | "DECIMAL", &[precision @ 1..=38]) => Type::decimal(precision, 0),
        ("NUMERIC" | "DECIMAL", &[precision @ 1..=38, scale @ 0..=38]) => Type::decimal(precision, scale),
        ("NUMERIC" | "DECIMAL", _) => Type::Numeric,
        _ if has(&["INT"]) => Type::signed(64),
        _ if has(&["CHAR", "CLOB", "TEXT"]) => {
            Type::Text { max_chars: arguments.first().filter(|&&max| max > 0).map(|&max| max as u32), padded: false }
        }
        _ if has(&["BLOB"]) => Type::BYTES,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Type::Float { bits: 64 },
        _ => Type::Null,
    }
}

/// The type to declare for values from another system. SQLite converts text to a number wherever the declared type
/// allows, keeping 15 digits, so any type whose values this could change is declared as `TEXT`.
pub fn type_name(ty: &Type) -> String {
    match ty {
        Type::Boolean => "BOOLEAN".into(),
        Type::Integer { bits: ..64, .. } | Type::Integer { signed: true, .. } => "INTEGER".into(),
        Type::Float { .. } => "REAL".into(),
        Type::Decimal { precision: precision @ ..=15, scale }
        | Type::Decimal { precision: precision @ ..=18, scale: scale @ 0 } => {
            format!("NUMERIC({precision},{scale})")
        }
        Type::Text { max_chars: Some(max), .. } => format!("VARCHAR({max})"),
        Type::Bytes { .. } => "BLOB".into(),
        Type::Date => "DATE".into(),
        Type::Time { .. } => "TIME".into(),
        Type::Timestamp { zone: None, .. } => "DATETIME".into(),
        Type::Timestamp { .. } => "TIMESTAMPTZ".into(),
        _ => "TEXT".into(),
    }
}

/// Whether a column of this declared type keeps numeric-looking text as text.
pub fn keeps_text(declared: &str) -> bool {
    declared.is_empty() || matches!(neutral(declared), Type::Text { .. } | Type::Bytes { .. })
}
