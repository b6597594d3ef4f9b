//! Takes from another system's definitions what any database can have: plain indexes, and simple checks.

use std::collections::HashSet;

use sqlparser::ast::{
    BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
};
use veilflow_connectors::{
    Check, Column, Definition, Definitions, Index, Kind, LeftOut, Load, Portable, Table, TargetAbilities, Type,
    literal, quote, warn_of,
};

use super::carry::tables_by_id;
use super::rename::Namespace;
use crate::Findings;
use crate::checks::{elements, parse_condition};

/// Leaves `all` with the target's own kind of definitions alone.
pub fn translate(all: &mut Definitions, loads: &mut [Load], target: TargetAbilities, findings: &mut Findings) {
    let places = tables_by_id(loads);
    let mut left_out = Vec::<LeftOut>::new();
    for definition in all.iter().filter(|definition| definition.system != target.system && !definition.is_auxiliary) {
        let is_carried = match definition.owner.as_ref().map(|id| places.get(id)) {
            Some(Some(&load)) => add(definition, &mut loads[load].table, target),
            // Its owner is told of.
            Some(None) => true,
            None => matches!(definition.kind, Kind::Table | Kind::Schema),
        };
        left_out.extend((!is_carried).then(|| (definition.clone(), "the target is of another system".into())));
    }
    part_names(loads, target);
    warn_of(&left_out).into_iter().for_each(|warning| findings.add(None, warning));
    for table in loads.iter().map(|load| &load.table) {
        let is_foreign = |column: &&Column| column.native_in(target.system).is_none();
        for column in table.columns.iter().filter(is_foreign).filter(|column| column.brings_large_objects()) {
            let message =
                format!("{} may name large objects, and only their numbers are copied", table.name.label(&column.name));
            findings.warning(None, message, "copy a view that reads them with lo_get");
        }
    }
    let gone: HashSet<&String> = left_out.iter().map(|(definition, _)| &definition.id).collect();
    super::carry::warn_of_masks(all, loads, |definition| !gone.contains(&definition.id), target, findings);
    *all = all.iter().filter(|definition| definition.system == target.system).cloned().collect::<Vec<_>>().into();
}

/// In some systems an index's name is its table's own affair. In others it must be the only one in its schema.
fn part_names(loads: &mut [Load], target: TargetAbilities) {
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

/// Returns whether the table now has all of the definition that matters.
fn add(definition: &Definition, table: &mut Table, target: TargetAbilities) -> bool {
    let name = Namespace::new(target).fit(&definition.name);
    match (&definition.portable, definition.kind) {
        (Some(Portable::Key), _) => true,
        (Some(Portable::Index(columns)), _) => {
            let is_sortable = |column: &&Column| !matches!(column.ty, Type::Json);
            let part = |(name, descends): &(String, bool)| {
                Some((table.defined_as(name).filter(is_sortable)?.name.clone(), *descends))
            };
            let columns = columns.iter().map(part).collect::<Option<_>>();
            columns.map(|columns| table.indexes.push(Index { name, columns })).is_some()
        }
        (Some(Portable::Check(sql)), _) => {
            let condition =
                parse_condition(sql, &definition.system).and_then(|expr| Translator(table).condition(&expr));
            condition.map(|condition| table.checks.push(Check { name, condition })).is_some()
        }
        (_, Kind::Default | Kind::Identity) => {
            definition.needs.iter().filter_map(|need| table.defined_as(need.column.as_ref()?)).all(|column| {
                let is_row_key = table.primary_key.iter().any(|key| key.columns == [column.name.clone()]);
                column.default.is_some() || column.counts_up && (target.has_sequences || is_row_key)
            })
        }
        _ => false,
    }
}

/// Values that every system compares alike.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Number,
    /// Only for equality, as collations differ.
    Text,
    Date,
    Timestamp,
    Other,
}

struct Translator<'a>(&'a Table);

impl Translator<'_> {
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
                self.alike([&**left, right], !matches!(op, Eq | NotEq))?.join(&format!(" {op} "))
            }
            Expr::Between { expr, negated, low, high } => {
                let all = self.alike([&**expr, low, high], true)?;
                format!("{} {}BETWEEN {} AND {}", all[0], if *negated { "NOT " } else { "" }, all[1], all[2])
            }
            Expr::InList { expr, list, negated } => self.among(expr, list, *negated)?,
            Expr::AnyOp { left, compare_op: Eq, right, .. } => self.among(left, elements(right)?, false)?,
            Expr::AllOp { left, compare_op: NotEq, right } => self.among(left, elements(right)?, true)?,
            _ => return None,
        })
    }

    fn among(&self, value: &Expr, list: &[Expr], is_negated: bool) -> Option<String> {
        let all = self.alike([value].into_iter().chain(list), false).filter(|all| all.len() > 1)?;
        Some(format!("{} {}IN ({})", all[0], if is_negated { "NOT " } else { "" }, all[1..].join(", ")))
    }

    fn alike<'e>(&self, values: impl IntoIterator<Item = &'e Expr>, are_ordered: bool) -> Option<Vec<String>> {
        let (texts, classes): (Vec<_>, Vec<_>) =
            values.into_iter().map(|expr| self.value(expr)).collect::<Option<_>>()?;
        let can_compare = classes[0] != Class::Other && !(are_ordered && classes[0] == Class::Text);
        (can_compare && classes.iter().all(|class| *class == classes[0])).then_some(texts)
    }

    fn value(&self, expr: &Expr) -> Option<(String, Class)> {
        let is_number = |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite);
        match expr {
            Expr::Nested(inner) => self.value(inner),
            Expr::Value(constant) => match &constant.value {
                Value::Number(text, _) if is_number(text) => Some((text.clone(), Class::Number)),
                Value::SingleQuotedString(text) => Some((literal(text), Class::Text)),
                _ => None,
            },
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => self
                .value(expr)
                .filter(|(_, class)| *class == Class::Number)
                .map(|(text, class)| (format!("(-{text})"), class)),
            Expr::Identifier(name) => self.column(&name.value),
            Expr::Cast { expr, data_type, .. } => match (self.value(expr)?, data_type) {
                (operand @ (_, Class::Text), DataType::Text | DataType::CharacterVarying(None)) => Some(operand),
                (operand @ (_, Class::Number), DataType::Numeric(_) | DataType::DoublePrecision)
                    if !data_type.to_string().contains('(') =>
                {
                    Some(operand)
                }
                // PostgreSQL quotes a negative constant.
                ((text, Class::Text), DataType::Integer(_) | DataType::BigInt(_) | DataType::Numeric(_))
                    if text.starts_with('\'') =>
                {
                    Some(text.trim_matches('\''))
                        .filter(|unquoted| is_number(unquoted))
                        .map(|number| (format!("({number})"), Class::Number))
                }
                _ => None,
            },
            Expr::Function(call)
                if ["length", "char_length"].contains(&call.name.to_string().to_lowercase().as_str()) =>
            {
                let FunctionArguments::List(list) = &call.args else { return None };
                let [FunctionArg::Unnamed(FunctionArgExpr::Expr(only))] = &list.args[..] else { return None };
                self.value(only)
                    .filter(|(_, class)| *class == Class::Text)
                    .map(|(text, _)| (format!("length({text})"), Class::Number))
            }
            _ => None,
        }
    }

    fn column(&self, name: &str) -> Option<(String, Class)> {
        let in_any_case = || self.0.columns.iter().find(|column| column.defined_name().eq_ignore_ascii_case(name));
        let column = self.0.defined_as(name).or_else(in_any_case)?;
        let name = quote(&column.name);
        Some(match column.ty {
            Type::Integer { signed: true, .. } | Type::Float { bits: 64 } => (name, Class::Number),
            // Some systems hold these as text.
            Type::Integer { .. } | Type::Decimal { .. } | Type::Numeric => {
                (format!("CAST({name} AS NUMERIC)"), Class::Number)
            }
            Type::Text { padded: false, .. } if !column.ignores_case => (name, Class::Text),
            Type::Date => (name, Class::Date),
            Type::Timestamp { .. } => (name, Class::Timestamp),
            _ => (name, Class::Other),
        })
    }
}
