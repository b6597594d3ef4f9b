//! How each column's values get into a column that the target has, which may be of another type.

use veilflow_connectors::sql::quote;
use veilflow_connectors::{Column, Concern, Precondition, Test, Type, Verdict};

use crate::blueprint::Blueprint;
use crate::ddl::column_type;
use crate::names::canonical;
use crate::target_state::Existing;
use crate::types::Types;

pub struct Move {
    pub name: String,
    /// Of the inbox's row `i`, in the type of the target's column.
    pub value: String,
    /// True of a value that would change on the way.
    pub is_changed: Option<String>,
}

/// Whether values of type `new` can go into a column of type `target`, if they are the right ones.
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

/// SQLite has no type for a time with a zone, and keeps such times in UTC.
fn is_in_utc(target_column: &Column, new: &Column) -> bool {
    matches!((&target_column.ty, &new.ty), (Type::Timestamp { .. }, Type::Timestamp { .. }))
        && new.native_in("sqlite").is_some()
}

/// What the values must pass, of all that can be told from their text.
fn test(target: &Type, own_type: &str, new: &Type, labels: &[String]) -> Option<Test> {
    match target {
        Type::Time { .. } | Type::Timestamp { .. } => {
            own_type.split(['(', ')']).nth(1)?.parse().ok().map(Test::SecondDigits)
        }
        Type::Enum => Some(Test::Among(labels.into())),
        Type::Text { .. } if !target.holds(new) => Some(Test::Fit(target.clone())),
        _ => {
            (target.is_exact_number() && new.is_exact_number() && !target.holds(new)).then(|| Test::Fit(target.clone()))
        }
    }
}

pub fn plan(existing: &Existing, types: &Types, blueprint: &Blueprint, verdict: &mut Verdict) -> Vec<Move> {
    let load = &blueprint.work.loads[existing.load];
    let mut moves = Vec::new();
    for column in &load.table.columns {
        let position = load.position(&column.name);
        let Some(index) = existing.table.column_index(&column.name) else { continue };
        let target_column = &existing.table.columns[index];
        let attribute = &existing.relation.columns[index];
        if target_column.generated_from.is_some() || position.is_none() && !blueprint.computes(existing.load, column) {
            continue;
        }
        let own_type = &attribute.type_name;
        let new_type = column_type(column);
        let held = format!("i.{}", quote(blueprint.held_name(existing.load, column)));
        let is_same = canonical(own_type) == canonical(&blueprint.published.rewrite(None, &new_type));
        let narrow = Concern::error(
            format!(
                "the target has {} as {own_type}, which does not hold every value of the source's {new_type}",
                existing.table.label(index)
            ),
            "alter the target's column or its type to match, or drop the target's table",
        );
        let test = test(&target_column.ty, own_type, &column.ty, types.labels(attribute.type_oid));
        let has_drifted = target_column.ty == Type::Enum && blueprint.gaps.types.contains(&format!("type {new_type}"));
        if !(is_same || is_compatible(&target_column.ty, &column.ty) || is_in_utc(target_column, column)) {
            verdict.concerns.push(narrow);
        } else if let Some((position, test)) = position.zip(test).filter(|_| !is_same || has_drifted) {
            verdict.preconditions.push(Precondition {
                load: existing.load,
                columns: vec![position],
                test,
                otherwise: narrow,
            });
        }
        let (value, is_changed) = match is_same {
            true => (held, None),
            false => {
                convert(&held, (&column.ty, &blueprint.staged.rewrite(None, &new_type)), (&target_column.ty, own_type))
            }
        };
        moves.push(Move { name: column.name.clone(), value, is_changed });
    }
    moves
}

/// A cast, and a test that it changes the value. Each type comes with its name in SQL.
fn convert(held: &str, (from, from_name): (&Type, &str), (to, to_name): (&Type, &str)) -> (String, Option<String>) {
    let way = match (from, to) {
        (Type::Integer { .. }, Type::Boolean) => "::int",
        (Type::Enum | Type::List { .. }, _) | (Type::Float { .. }, Type::Decimal { .. } | Type::Numeric) => "::text",
        _ => "",
    };
    let value = format!("{held}{way}::{to_name}");
    let is_changed = match (from, to) {
        // These have many spellings of one value.
        (_, Type::Json | Type::Uuid | Type::Other) => None,
        (Type::Text { .. }, _) if to.is_exact_number() => Some(format!("{value} <> {held}::numeric")),
        (Type::Null, _) | (_, Type::Text { .. } | Type::Enum | Type::List { .. }) => {
            Some(format!("{value}::text <> {held}::text"))
        }
        _ => Some(format!("{value}{way}::{from_name} <> {held}")),
    };
    (value, is_changed)
}
