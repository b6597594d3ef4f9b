//! Plans how staged values are assigned to the columns of an existing table, whose types may differ.

use veilflow_connectors::sql::quote;
use veilflow_connectors::{Column, Diagnostic, Precondition, Requirement, TargetCheck, Type};

use crate::ddl::column_type;
use crate::names::canonical;
use crate::schema_plan::SchemaPlan;
use crate::target_state::ExistingTable;
use crate::types::Types;

pub struct Assignment {
    pub name: String,
    /// An SQL expression over the inbox's row `i`, cast to the type of the target column.
    pub value: String,
    /// An SQL condition that is true if the cast would change the value.
    pub is_changed: Option<String>,
}

/// Whether a column of type `target` can accept at least some values of type `new`.
fn is_compatible(target: &Type, new: &Type) -> bool {
    use Type::*;
    match (target, new) {
        (_, Null) | (Timestamp { zone: None, .. }, Date) | (Bytes { .. }, Bytes { .. }) => true,
        (Text { .. } | Enum | Uuid | Json | Other, Text { .. } | Enum) | (Text { .. }, Uuid | Json) => true,
        (Float { .. }, Float { .. } | Integer { .. }) | (Time { .. }, Time { .. }) | (Boolean, Integer { .. }) => true,
        (Timestamp { zone, .. }, Timestamp { zone: other, .. }) => zone.is_some() == other.is_some(),
        (List { item }, List { item: other }) => is_compatible(item, other),
        _ if target.is_exact_number() => new.is_exact_number() || matches!(new, Float { .. } | Text { .. }),
        _ => target == new && !matches!(target, Other | Struct { .. }),
    }
}

/// SQLite has no type for a timestamp with a time zone, and stores such timestamps in UTC.
fn is_in_utc(target_column: &Column, new: &Column) -> bool {
    matches!((&target_column.ty, &new.ty), (Type::Timestamp { .. }, Type::Timestamp { .. }))
        && new.native_in("sqlite").is_some()
}

/// The test that the values must pass to fit the target type, as far as their text can show it.
fn test(target: &Type, target_type: &str, new: &Type, labels: &[String]) -> Option<Requirement> {
    match target {
        Type::Time { .. } | Type::Timestamp { .. } => {
            target_type.split(['(', ')']).nth(1)?.parse().ok().map(Requirement::SecondDigits)
        }
        Type::Enum => Some(Requirement::OneOf(labels.into())),
        Type::Text { .. } if !target.holds(new) => Some(Requirement::FitsType(target.clone())),
        _ => (target.is_exact_number() && new.is_exact_number() && !target.holds(new))
            .then(|| Requirement::FitsType(target.clone())),
    }
}

pub fn plan(
    existing: &ExistingTable,
    types: &Types,
    schema_plan: &SchemaPlan,
    verdict: &mut TargetCheck,
) -> Vec<Assignment> {
    let load = &schema_plan.work.loads[existing.load];
    let mut assignments = Vec::new();
    for column in &load.table.columns {
        let position = load.position(&column.name);
        let Some(index) = existing.table.column_index(&column.name) else { continue };
        let target_column = &existing.table.columns[index];
        let attribute = &existing.relation.columns[index];
        if target_column.generated_from.is_some()
            || position.is_none() && !schema_plan.can_generate(existing.load, column)
        {
            continue;
        }
        let target_type = &attribute.type_name;
        let new_type = column_type(column);
        let staged_value = format!("i.{}", quote(schema_plan.staged_column_name(existing.load, column)));
        let is_same = canonical(target_type) == canonical(&schema_plan.published.rewrite(None, &new_type));
        let too_narrow = Diagnostic::error(
            format!(
                "the target has {} as {target_type}, which does not hold every value of the source's {new_type}",
                existing.table.label(index)
            ),
            "alter the target's column or its type to match, or drop the target's table",
        );
        let test = test(&target_column.ty, target_type, &column.ty, types.labels(attribute.type_oid));
        let enum_differs =
            target_column.ty == Type::Enum && schema_plan.gaps.differing_types.contains(&format!("type {new_type}"));
        if !(is_same || is_compatible(&target_column.ty, &column.ty) || is_in_utc(target_column, column)) {
            verdict.diagnostics.push(too_narrow);
        } else if let Some((position, test)) = position.zip(test).filter(|_| !is_same || enum_differs) {
            verdict.preconditions.push(Precondition {
                load: existing.load,
                columns: vec![position],
                test,
                otherwise: too_narrow,
            });
        }
        let (value, is_changed) = match is_same {
            true => (staged_value, None),
            false => convert(
                &staged_value,
                (&column.ty, &schema_plan.staged.rewrite(None, &new_type)),
                (&target_column.ty, target_type),
            ),
        };
        assignments.push(Assignment { name: column.name.clone(), value, is_changed });
    }
    assignments
}

/// Returns a cast, and a condition that is true if the cast changes the value. Each type is given with its SQL name.
fn convert(
    staged_value: &str,
    (from, from_name): (&Type, &str),
    (to, to_name): (&Type, &str),
) -> (String, Option<String>) {
    let intermediate_cast = match (from, to) {
        (Type::Integer { .. }, Type::Boolean) => "::int",
        (Type::Enum | Type::List { .. }, _) | (Type::Float { .. }, Type::Decimal { .. } | Type::Numeric) => "::text",
        _ => "",
    };
    let value = format!("{staged_value}{intermediate_cast}::{to_name}");
    let is_changed = match (from, to) {
        // These types have several text forms for one value.
        (_, Type::Json | Type::Uuid | Type::Other) => None,
        (Type::Text { .. }, _) if to.is_exact_number() => Some(format!("{value} <> {staged_value}::numeric")),
        (Type::Null, _) | (_, Type::Text { .. } | Type::Enum | Type::List { .. }) => {
            Some(format!("{value}::text <> {staged_value}::text"))
        }
        _ => Some(format!("{value}{intermediate_cast}::{from_name} <> {staged_value}")),
    };
    (value, is_changed)
}
