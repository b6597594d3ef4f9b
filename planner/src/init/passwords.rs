//! Finds the columns that hold the hashes of passwords in a scheme that the `password` policy writes.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use serde_json::{Value, json};
use veilflow_connectors::{Result, Source, Table};
use veilflow_udfs::{ColumnClassification, SensitiveData, is_password_hash};

use crate::discovery::Verdicts;
use crate::names::{ColumnId, find_column};
use crate::sampling::{Sample, is_readable};

const REDMINE_SALT: &str = "staging";

fn is_named_password(name: &str) -> bool {
    let name = name.to_lowercase();
    let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    has_any(&["pass", "pw", "hash", "crypt", "kennwort", "senha", "wachtwoord", "contrasena", "mdp"])
        && !has_any(&["token", "reset", "remember"])
}

/// Puts `password` first among the rules for such columns.
pub async fn suggest(source: &dyn Source, tables: &[(usize, &Table)], verdicts: &mut Verdicts) -> Result<()> {
    for &(index, table) in tables {
        for (position, column) in table.columns.iter().enumerate() {
            if !is_readable(column)
                || !is_named_password(&column.name)
                || !verdicts.get(&(index, position)).is_some_and(ColumnClassification::needs_rule)
            {
                continue;
            }
            let values = Sample::read(source, table, &[position]).await?.values(position);
            let values = arrow::compute::cast(&values, &DataType::Utf8).unwrap_or(values);
            let mut hashes =
                values.as_string_opt::<i32>().into_iter().flatten().flatten().filter(|hash| !hash.is_empty());
            let salt = find_column(table, "salt").filter(|_| column.name == "hashed_password");
            if hashes.clone().any(is_password_hash) {
                prefer(verdicts, (index, position), "password hashes", json!("password"));
            } else if let Some(salt) = salt.filter(|_| hashes.all(|hash| hash.len() == 40)) {
                prefer(
                    verdicts,
                    (index, position),
                    "password hashes",
                    json!({"policy": "password", "salt": REDMINE_SALT}),
                );
                prefer(
                    verdicts,
                    (index, salt),
                    "the salts of passwords",
                    json!({"policy": "constant", "value": REDMINE_SALT}),
                );
            }
        }
    }
    Ok(())
}

fn prefer(verdicts: &mut Verdicts, id: ColumnId, data_description: &'static str, rule: Value) {
    let sensitive_data = SensitiveData {
        data_description,
        evidence: "by its name and values".into(),
        is_high_confidence: true,
        rules: vec![rule],
    };
    verdicts.insert(id, ColumnClassification::SensitiveColumn(sensitive_data));
}
