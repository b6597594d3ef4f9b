//! Adds new columns, partitions and enum labels to a target's existing objects.

use std::collections::HashMap;

use veilflow_connectors::schema::{Migration, Part};
use veilflow_connectors::sql::literal;
use veilflow_connectors::tokens::{STANDARD, Token, tokens};
use veilflow_connectors::{Column, Definition, DefinitionKind, Result};

use crate::connect::Session;
use crate::ddl::{self, TargetGaps};
use crate::names::{NameMap, quoted};

fn name_of(definition: &Definition) -> String {
    quoted(&(definition.schema.clone().unwrap_or_default(), definition.name.clone()))
}

/// The statement that adds a column, if the existing rows can do without a value for it.
pub fn column(table: &Definition, column: &Column, gaps: &TargetGaps) -> Option<String> {
    let clause = ddl::column_with_type(&column.name, &ddl::column_type(column), column, gaps);
    (column.nullable && column.generated_from.is_none())
        .then(|| format!("ALTER TABLE {} ADD COLUMN {clause}", name_of(table)))
}

/// The statements that add a partition to its table, or an enum's new labels to the target's version of it.
pub fn statements(
    definition: &Definition,
    unit: &Definition,
    existing_types: &HashMap<String, Option<String>>,
) -> Vec<String> {
    match (definition.kind, &definition.shape, existing_types.get(&definition.id)) {
        (DefinitionKind::Partition, Some(shape), _) => {
            let like = format!("LIKE {} INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED", name_of(unit));
            [
                vec![format!("CREATE TABLE {} ({like}){}", name_of(definition), shape.tail)],
                definition.statements.clone(),
            ]
            .concat()
        }
        (DefinitionKind::Type, _, Some(Some(existing))) => new_labels(definition, existing).unwrap_or_default(),
        _ => Vec::new(),
    }
}

fn labels(create: &str) -> Option<Vec<String>> {
    let (_, list) = create.split_once(" AS ENUM (")?;
    Some(tokens(&STANDARD, list).into_iter().filter(|token| token.is_string()).map(Token::value).collect())
}

/// `None` if a label was also removed or moved.
fn new_labels(definition: &Definition, existing: &str) -> Option<Vec<String>> {
    let existing = labels(existing)?;
    let mut following = existing.iter().peekable();
    let mut statements = Vec::new();
    for label in labels(&definition.statements.concat())? {
        if following.next_if(|next| **next == label).is_none() {
            let position = following.peek().map(|next| format!(" BEFORE {}", literal(next))).unwrap_or_default();
            statements.push(format!("ALTER TYPE {} ADD VALUE {}{position}", name_of(definition), literal(&label)));
        }
    }
    following.next().is_none().then_some(statements)
}

async fn run(session: &Session, migration: &Migration, names: &NameMap, is_due: impl Fn(&Part) -> bool) -> Result<()> {
    let parts = migration.additions.values().flatten().filter(|part| is_due(part));
    let steps = parts.flat_map(|part| {
        part.statements.iter().map(move |sql| (format!("add the {}", part.label), names.rewrite(None, sql)))
    });
    session.run_all(steps.collect()).await
}

/// A label cannot be used in the transaction that adds it, so this runs before any row is staged.
pub async fn add_labels(session: &Session, migration: &Migration, names: &NameMap) -> Result<()> {
    run(session, migration, names, |part| part.kind == DefinitionKind::Type).await
}

pub async fn add_columns_and_partitions(session: &Session, migration: &Migration, names: &NameMap) -> Result<()> {
    run(session, migration, names, |part| part.kind != DefinitionKind::Type).await
}

/// A new partition gets its parent's triggers in the state that they have during the load. This turns them on again.
pub async fn enable_partition_triggers(session: &Session, migration: &Migration) -> Result<()> {
    const OF_THIS_TRANSACTION: &str = "SELECT to_json(array(
        SELECT format('ALTER TABLE %s ENABLE %s TRIGGER %I', clone.tgrelid::regclass,
                      CASE parent.tgenabled WHEN 'A' THEN 'ALWAYS' END, clone.tgname)
        FROM pg_trigger clone JOIN pg_trigger parent ON parent.oid = clone.tgparentid
        WHERE clone.tgenabled = 'D' AND parent.tgenabled IN ('O', 'A') AND clone.xmin = pg_current_xact_id()::xid))";
    if !migration.additions.values().flatten().any(|part| part.kind == DefinitionKind::Partition) {
        return Ok(());
    }
    let statements: Vec<String> = session.json(OF_THIS_TRANSACTION).await?;
    session.run_for("restore the target's triggers", statements).await
}
