//! Translates the definitions that are portable between database systems: plain indexes and simple CHECK constraints.

use std::collections::HashSet;

use sqlparser::ast::{
    BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
};
use veilflow_connectors::{
    Check, Column, Definition, DefinitionKind, Definitions, Index, LeftOut, Load, PortableDefinition, Table,
    TargetCapabilities, Type, left_out_warnings, literal, quote,
};

use super::rename::Namespace;
use super::schema_objects::{tables_by_id, warn_about_masked_columns};
use crate::Findings;
use crate::checks::{elements, parse_condition};

/// Adds the portable definitions to the loads, and keeps in `all` only the definitions of the target's system.
pub fn translate(all: &mut Definitions, loads: &mut [Load], target: TargetCapabilities, findings: &mut Findings) {
    let load_indexes = tables_by_id(loads);
    let mut left_out = Vec::<LeftOut>::new();
    for definition in all.iter().filter(|definition| definition.system != target.system && !definition.is_auxiliary) {
        let is_carried = match definition.owner.as_ref().map(|id| load_indexes.get(id)) {
            Some(Some(&load)) => add_to_table(definition, &mut loads[load].table, target),
            // The warning about its owner covers this definition.
            Some(None) => true,
            None => matches!(definition.kind, DefinitionKind::Table | DefinitionKind::Schema),
        };
        left_out
            .extend((!is_carried).then(|| (definition.clone(), "the target is a different database system".into())));
    }
    deduplicate_index_names(loads, target);
    findings.add_all(None, left_out_warnings(&left_out));
    let left_out_ids: HashSet<&String> = left_out.iter().map(|(definition, _)| &definition.id).collect();
    warn_about_masked_columns(all, loads, |definition| !left_out_ids.contains(&definition.id), target, findings);
    *all = all.iter().filter(|definition| definition.system == target.system).cloned().collect::<Vec<_>>().into();
}

/// Makes index and key names unique in their schema. Some sources require them to be unique only in their table.
fn deduplicate_index_names(loads: &mut [Load], target: TargetCapabilities) {
    let mut taken: HashSet<_> =
        loads.iter().map(|load| (load.table.name.schema.clone(), load.table.name.name.to_lowercase())).collect();
    let is_foreign = |table: &&mut Table| table.columns.iter().all(|column| column.native_in(target.system).is_none());
    for table in loads.iter_mut().map(|load| &mut load.table).filter(is_foreign) {
        let keys = table.primary_key.iter_mut().chain(&mut table.unique_keys).filter_map(|key| key.name.as_mut());
        for name in keys.chain(table.indexes.iter_mut().map(|index| &mut index.name)) {
            while !taken.insert((table.name.schema.clone(), name.to_lowercase())) {
                *name = Namespace::new(target).fit(&format!("{}_{name}", table.name.name));
            }
        }
    }
}

/// Adds a definition to the table. Returns `false` if something significant could not be translated.
fn add_to_table(definition: &Definition, table: &mut Table, target: TargetCapabilities) -> bool {
    let name = Namespace::new(target).fit(&definition.name);
    match (&definition.portable, definition.kind) {
        (Some(PortableDefinition::Key), _) => true,
        (Some(PortableDefinition::Index(columns)), _) => {
            let is_sortable = |column: &&Column| !matches!(column.ty, Type::Json);
            let part = |(name, is_descending): &(String, bool)| {
                Some((table.defined_as(name).filter(is_sortable)?.name.clone(), *is_descending))
            };
            let columns = columns.iter().map(part).collect::<Option<_>>();
            columns.map(|columns| table.indexes.push(Index { name, columns })).is_some()
        }
        (Some(PortableDefinition::Check(sql)), _) => {
            let condition =
                parse_condition(sql, &definition.system).and_then(|expr| CheckTranslator(table).condition(&expr));
            condition.map(|condition| table.checks.push(Check { name, condition })).is_some()
        }
        (_, DefinitionKind::Default | DefinitionKind::Identity) => {
            definition.needs.iter().filter_map(|need| table.defined_as(need.column.as_ref()?)).all(|column| {
                let is_row_key = table.primary_key.iter().any(|key| key.columns == [column.name.clone()]);
                column.default.is_some() || column.counts_up && (target.has_sequences || is_row_key)
            })
        }
        _ => false,
    }
}

/// A class of values that all systems compare in the same way.
#[derive(Clone, Copy, PartialEq)]
enum ValueClass {
    Number,
    /// Text may be compared only for equality, because collations differ.
    Text,
    Date,
    Timestamp,
    Other,
}

struct CheckTranslator<'a>(&'a Table);

impl CheckTranslator<'_> {
    fn condition(&self, expr: &Expr) -> Option<String> {
        use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
        Some(match expr {
            Expr::Nested(inner) => self.condition(inner)?,
            Expr::BinaryOp { left, op: op @ (And | Or), right } => {
                format!("({} {op} {})", self.condition(left)?, self.condition(right)?)
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => format!("(NOT {})", self.condition(expr)?),
            Expr::IsNull(value) => format!("{} IS NULL", self.value(value)?.0),
            Expr::IsNotNull(value) => format!("{} IS NOT NULL", self.value(value)?.0),
            Expr::BinaryOp { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right } => {
                self.comparable_values([&**left, right], !matches!(op, Eq | NotEq))?.join(&format!(" {op} "))
            }
            Expr::Between { expr, negated, low, high } => {
                let all = self.comparable_values([&**expr, low, high], true)?;
                format!("{} {}BETWEEN {} AND {}", all[0], if *negated { "NOT " } else { "" }, all[1], all[2])
            }
            Expr::InList { expr, list, negated } => self.in_list(expr, list, *negated)?,
            Expr::AnyOp { left, compare_op: Eq, right, .. } => self.in_list(left, elements(right)?, false)?,
            Expr::AllOp { left, compare_op: NotEq, right } => self.in_list(left, elements(right)?, true)?,
            _ => return None,
        })
    }

    fn in_list(&self, value: &Expr, list: &[Expr], is_negated: bool) -> Option<String> {
        let all = self.comparable_values([value].into_iter().chain(list), false).filter(|all| all.len() > 1)?;
        Some(format!("{} {}IN ({})", all[0], if is_negated { "NOT " } else { "" }, all[1..].join(", ")))
    }

    fn comparable_values<'e>(
        &self,
        values: impl IntoIterator<Item = &'e Expr>,
        are_ordered: bool,
    ) -> Option<Vec<String>> {
        let (texts, classes): (Vec<_>, Vec<_>) =
            values.into_iter().map(|expr| self.value(expr)).collect::<Option<_>>()?;
        let can_compare = classes[0] != ValueClass::Other && !(are_ordered && classes[0] == ValueClass::Text);
        (can_compare && classes.iter().all(|class| *class == classes[0])).then_some(texts)
    }

    fn value(&self, expr: &Expr) -> Option<(String, ValueClass)> {
        let is_number = |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite);
        match expr {
            Expr::Nested(inner) => self.value(inner),
            Expr::Value(constant) => match &constant.value {
                Value::Number(text, _) if is_number(text) => Some((text.clone(), ValueClass::Number)),
                Value::SingleQuotedString(text) => Some((literal(text), ValueClass::Text)),
                _ => None,
            },
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => self
                .value(expr)
                .filter(|(_, class)| *class == ValueClass::Number)
                .map(|(text, class)| (format!("(-{text})"), class)),
            Expr::Identifier(name) => self.column(&name.value),
            Expr::Cast { expr, data_type, .. } => match (self.value(expr)?, data_type) {
                (operand @ (_, ValueClass::Text), DataType::Text | DataType::CharacterVarying(None)) => Some(operand),
                (operand @ (_, ValueClass::Number), DataType::Numeric(_) | DataType::DoublePrecision)
                    if !data_type.to_string().contains('(') =>
                {
                    Some(operand)
                }
                // PostgreSQL quotes a negative constant.
                ((text, ValueClass::Text), DataType::Integer(_) | DataType::BigInt(_) | DataType::Numeric(_))
                    if text.starts_with('\'') =>
                {
                    Some(text.trim_matches('\''))
                        .filter(|unquoted| is_number(unquoted))
                        .map(|number| (format!("({number})"), ValueClass::Number))
                }
                _ => None,
            },
            Expr::Function(call)
                if ["length", "char_length"].contains(&call.name.to_string().to_lowercase().as_str()) =>
            {
                let FunctionArguments::List(list) = &call.args else { return None };
                let [FunctionArg::Unnamed(FunctionArgExpr::Expr(only))] = &list.args[..] else { return None };
                self.value(only)
                    .filter(|(_, class)| *class == ValueClass::Text)
                    .map(|(text, _)| (format!("length({text})"), ValueClass::Number))
            }
            _ => None,
        }
    }

    fn column(&self, name: &str) -> Option<(String, ValueClass)> {
        let in_any_case = || self.0.columns.iter().find(|column| column.defined_name().eq_ignore_ascii_case(name));
        let column = self.0.defined_as(name).or_else(in_any_case)?;
        let name = quote(&column.name);
        Some(match column.ty {
            Type::Integer { signed: true, .. } | Type::Float { bits: 64 } => (name, ValueClass::Number),
            // Some systems store these types as text.
            Type::Integer { .. } | Type::Decimal { .. } | Type::Numeric => {
                (format!("CAST({name} AS NUMERIC)"), ValueClass::Number)
            }
            Type::Text { padded: false, .. } if !column.ignores_case => (name, ValueClass::Text),
            Type::Date => (name, ValueClass::Date),
            Type::Timestamp { .. } => (name, ValueClass::Timestamp),
            _ => (name, ValueClass::Other),
        })
    }
}
