//! Describes the type and the constraints that a column's masking rule must respect.

use veilflow_connectors::{Column, Diagnostic, SemanticType, Table, Type};
use veilflow_udfs::{ColumnSpec, Kind, POLICIES, PolicyTrait, Rule};

pub fn column_spec(column: &Column) -> ColumnSpec {
    let type_slot = slot_of(&column.ty);
    let kind = column.meaning.map_or(type_slot.kind, |meaning| match meaning {
        SemanticType::IpAddress => Kind::IpAddress,
        SemanticType::MacAddress => Kind::MacAddress,
        SemanticType::Geometry => Kind::Geometry,
        SemanticType::SearchVector => Kind::SearchVector,
        SemanticType::Markup => Kind::Markup,
        SemanticType::LargeObject => type_slot.kind,
    });
    let type_name = column.native.as_ref().map_or(String::new(), |native| native.type_name.to_lowercase());
    match kind {
        // Money is read as formatted text, which stays valid when its digits are replaced.
        Kind::Other if type_name == "money" => ColumnSpec::text(),
        Kind::Bytes => {
            let width = type_name.split_once('(').and_then(|(_, rest)| rest.trim_end_matches(')').parse().ok());
            ColumnSpec { max_chars: width, ..type_slot }
        }
        _ => ColumnSpec { kind, ignores_case: column.ignores_case, ..type_slot },
    }
}

/// Whether a text rule treats this non-text column as text. That applies to text stored as bytes, enum labels, and
/// digits in a text file.
pub fn is_masked_as_text(rule: &Rule, column: &Column) -> bool {
    let kinds = rule.policy().kinds;
    kinds.contains(&Kind::Text)
        && match column.ty {
            Type::Bytes { length: None } => !kinds.contains(&Kind::Bytes) && column.meaning.is_none(),
            Type::Enum => true,
            Type::Integer { .. } => column.is_guessed && !rule.has(PolicyTrait::MasksIntegers),
            _ => false,
        }
}

pub fn slot_for(rule: &Rule, column: &Column) -> ColumnSpec {
    let column_spec = column_spec(column);
    if is_masked_as_text(rule, column) {
        ColumnSpec { max_chars: column_spec.max_chars, ..ColumnSpec::text() }
    } else {
        column_spec
    }
}

/// The slot of a column whose type may have been widened. Widening must not change its allowed policies or its range.
pub fn masked_slot(declared: &Column, widened: &Column, loose_types: bool) -> ColumnSpec {
    match (&declared.ty, &widened.ty) {
        // Some of the column's text is not UTF-8.
        (Type::Text { .. }, Type::Bytes { .. }) => ColumnSpec::text(),
        // The column contains a NaN.
        (Type::Decimal { .. }, Type::Numeric) if !loose_types => column_spec(declared),
        _ => column_spec(widened),
    }
}

fn slot_of(ty: &Type) -> ColumnSpec {
    let arrow_slot = ColumnSpec::of(&ty.arrow());
    let kind = match ty {
        Type::List { item } => return slot_of(item),
        Type::Text { max_chars, padded } => {
            return ColumnSpec { max_chars: max_chars.map(|max| max as usize), is_padded: *padded, ..arrow_slot };
        }
        Type::Struct { fields } => {
            return ColumnSpec {
                members: fields.iter().map(|(name, ty)| (Some(name.clone()), slot_of(ty))).collect(),
                ..arrow_slot
            };
        }
        Type::Map { value, .. } => return ColumnSpec { members: vec![(None, slot_of(value))], ..arrow_slot },
        Type::Numeric => Kind::Decimal,
        Type::Json => Kind::Json,
        Type::Bytes { .. } => Kind::Bytes,
        Type::Enum | Type::Other => Kind::Other,
        _ => arrow_slot.kind,
    };
    ColumnSpec { kind, ..arrow_slot }
}

/// Whether the column is part of the table's primary key, or of one of its foreign keys.
pub fn is_key_column(table: &Table, name: &String) -> bool {
    table.primary_key.iter().any(|key| key.columns.contains(name))
        || table.foreign_keys.iter().any(|key| key.columns.contains(name))
}

#[derive(Clone, Copy, Default)]
pub struct ColumnConstraints {
    pub not_null: bool,
    /// The column is part of a unique key.
    pub unique: bool,
    /// The column is part of a relationship that the copy will have.
    pub linked: bool,
    /// Another column is part of every unique key that contains this column.
    has_partner: bool,
}

pub enum Violation {
    Refusal(Diagnostic),
    /// A risk of duplicate values, which the user can accept with `collisions: fail`.
    Collisions(Diagnostic),
}

impl ColumnConstraints {
    pub fn of(table: &Table, column: usize, linked: bool) -> Self {
        let unique = table.keys().any(|key| key.columns.contains(&table.columns[column].name));
        Self {
            not_null: !table.may_be_null(column),
            unique,
            linked,
            has_partner: Self::partner(table, column).is_some(),
        }
    }

    /// Finds another column that is part of every unique key that contains `column`.
    pub fn partner(table: &Table, column: usize) -> Option<&String> {
        let name = &table.columns[column].name;
        let keys = || table.keys().filter(|key| key.columns.contains(name));
        keys().next()?.columns.iter().find(|other| *other != name && keys().all(|key| key.columns.contains(other)))
    }

    /// Returns the constraint that the rule could violate. `what` names the rule, or its list of rules, in messages.
    pub fn violation(self, label: &str, rule: &Rule, what: &str, is_one_to_one: bool, kind: Kind) -> Option<Violation> {
        let help = || {
            let one_to_one = POLICIES.iter().filter(|policy| policy.one_to_one && policy.kinds.contains(&kind));
            let mut choices: Vec<&str> = one_to_one.map(|policy| policy.name).take(3).collect();
            choices.extend(matches!(kind, Kind::Text | Kind::Uuid | Kind::Bytes).then_some("hash (of 128 bits)"));
            format!("use one one-to-one policy, such as {}", [choices, vec!["keep"]].concat().join(", "))
        };
        if rule.makes_nulls() && self.not_null {
            Some(Violation::Refusal(Diagnostic::error(
                format!("{label} is NOT NULL, but {what} makes NULLs"),
                "use `constant`, or exclude the column",
            )))
        } else if is_one_to_one {
            None
        } else if self.linked {
            Some(Violation::Refusal(Diagnostic::error(
                format!("{label} is part of a foreign key, but {what} can give two keys the same value"),
                help(),
            )))
        } else {
            let message = format!("{label} must stay unique, but {what} can give many rows the same value");
            let diagnostic =
                Diagnostic::error(message, format!("{}; or add `collisions: fail` to risk a failed run", help()));
            (self.unique
                && !rule.has(PolicyTrait::GivesOnlyNulls)
                && !(self.has_partner && rule.text("within").is_some()))
            .then_some(Violation::Collisions(diagnostic))
        }
    }
}
