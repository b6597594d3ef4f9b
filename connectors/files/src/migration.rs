//! Compares a run's tables with those in a folder. `replace` writes each table anew anyway, so what this decides is
//! which tables to drop, and which changes to report.

use veilflow_connectors::schema::{Migration, Outline, Part, Record};
use veilflow_connectors::{DefinitionKind, FollowSchema, Load, Mode, Table, TargetWork};

use crate::manifest::Entry;

fn outline(table: &Table) -> Outline {
    let part = |column: &veilflow_connectors::Column| Part {
        // Any statement marks a column as one that can be added.
        statements: Vec::from_iter(column.nullable.then(String::new)),
        ..Part::column(&column.name, &column.ty.to_string())
    };
    let parts = table.columns.iter().filter(|column| !column.absent).map(part).collect();
    Outline {
        key: table.name.to_string(),
        kind: DefinitionKind::Table,
        name: table.name.to_string(),
        parts,
        ..Outline::default()
    }
}

pub fn plan(work: &TargetWork, loads: &[Load], entries: &[Entry]) -> Migration {
    if work.options.mode == Mode::Create || work.options.follow_schema == FollowSchema::Loaded {
        return Migration::none();
    }
    let wanted = loads.iter().map(|load| Outline { source_id: load.source_id.clone(), ..outline(&load.table) });
    let mut record = Record::default();
    for entry in entries {
        let (origin, source_id) = entry.loaded_from.clone().unzip();
        record.insert(&Outline { source_id: source_id.unwrap_or_default(), ..outline(&entry.table) }, origin);
    }
    Migration::plan(work, wanted.collect(), entries.iter().map(|entry| outline(&entry.table)).collect(), record)
}
