//! Tries a rule against the CHECK constraints and domains of its column, on a sample.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::Schema;
use serde_json::{Value, json};
use sqlparser::ast::{self, BinaryOperator, DataType, Expr, Ident, visit_expressions_mut};
use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use veilflow_connectors::{Definition, Definitions, Kind, Portable, Table};
use veilflow_udfs::{Key, Mask, Rule};

use crate::expression::Compiler;
use crate::names::find_column;
use crate::preconditions::slot_for;
use crate::survey::Sample;

/// Longer conditions nest too deep to walk.
const MOST_CONDITION_BYTES: usize = 8000;

/// The condition of a check, as its own system reads it.
pub fn parse_condition(sql: &str, system: &str) -> Option<Expr> {
    let dialect: &dyn Dialect = match system {
        "sqlite" => &SQLiteDialect {},
        "mysql" => &MySqlDialect {},
        _ => &PostgreSqlDialect {},
    };
    (sql.len() <= MOST_CONDITION_BYTES).then(|| Parser::new(dialect).try_with_sql(sql).ok()?.parse_expr().ok())?
}

/// The elements of PostgreSQL's `ARRAY[...]`.
pub fn elements(array: &Expr) -> Option<&[Expr]> {
    match array {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => elements(inner),
        Expr::Array(array) => Some(&array.elem),
        _ => None,
    }
}

/// A constraint of a table, or of the domain of one of its columns.
#[derive(Default)]
pub struct Check {
    /// In DataFusion's SQL, as far as it could be brought there.
    sql: String,
    columns: Vec<usize>,
    patterns: Vec<String>,
    numbers: Vec<f64>,
    has_list: bool,
}

impl Check {
    /// `value` is the column that a domain's `VALUE` stands for.
    fn read(definition: &Definition, table: &Table, value: Option<&str>) -> Option<Self> {
        let sql = match &definition.portable {
            Some(Portable::Check(sql)) => sql,
            _ => definition.statements.first()?.split_once(" CHECK ")?.1,
        };
        let mut condition = parse_condition(sql, &definition.system)?;
        let mut check = Self::default();
        let _ = visit_expressions_mut(&mut condition, |expr| {
            check.translate(expr, table, value);
            ControlFlow::<()>::Continue(())
        });
        Some(Self { sql: condition.to_string(), ..check })
    }

    fn translate(&mut self, expr: &mut Expr, table: &Table, value: Option<&str>) {
        let among = |left: &Expr, list: &[Expr], negated| Expr::InList {
            expr: left.clone().into(),
            list: list.to_vec(),
            negated,
        };
        let translated = match &*expr {
            Expr::Identifier(name) => find_column(table, value.unwrap_or(&name.value)).map(|column| {
                self.columns.push(column);
                Expr::Identifier(Ident::with_quote('"', &table.columns[column].name))
            }),
            Expr::Cast {
                expr,
                data_type: DataType::Text | DataType::CharacterVarying(_) | DataType::Custom(..) | DataType::Numeric(_),
                ..
            } => Some((**expr).clone()),
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => {
                elements(right).map(|list| among(left, list, false))
            }
            Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => {
                elements(right).map(|list| among(left, list, true))
            }
            Expr::RLike { negated: false, expr, pattern, .. } => {
                Some(Expr::BinaryOp { left: expr.clone(), op: BinaryOperator::PGRegexMatch, right: pattern.clone() })
            }
            _ => None,
        };
        translated.into_iter().for_each(|translated| *expr = translated);
        match &*expr {
            Expr::InList { negated: false, .. } => self.has_list = true,
            Expr::Value(constant) if let ast::Value::Number(number, _) = &constant.value => {
                self.numbers.extend(number.parse::<f64>())
            }
            Expr::BinaryOp { op: BinaryOperator::PGRegexMatch, right, .. } if let Expr::Value(pattern) = &**right => {
                self.patterns.extend(pattern.value.clone().into_string())
            }
            _ => {}
        }
    }
}

/// The checks of a source, by the ids of their tables and domains.
pub struct Checks<'a> {
    definitions: &'a Definitions,
    by_owner: HashMap<&'a str, Vec<&'a Definition>>,
}

impl<'a> Checks<'a> {
    pub fn new(definitions: &'a Definitions) -> Self {
        let mut by_owner: HashMap<&str, Vec<&Definition>> = HashMap::new();
        for check in definitions.iter().filter(|definition| definition.kind == Kind::Check) {
            by_owner.entry(check.owner.as_deref().unwrap_or_default()).or_default().push(check);
        }
        Self { definitions, by_owner }
    }

    pub fn of(&self, table: &Table) -> Vec<Check> {
        let Some(definition) = table.definition.as_ref().and_then(|id| self.definitions.find(id)) else {
            return Vec::new();
        };
        let domains =
            definition.needs.iter().filter_map(|need| Some((need.on.as_str(), Some(need.for_column.as_deref()?))));
        let owners = domains.chain([(definition.id.as_str(), None)]);
        let checks = owners
            .flat_map(|(owner, value)| self.by_owner.get(owner).into_iter().flatten().map(move |check| (check, value)));
        checks.filter_map(|(check, value)| Check::read(check, table, value)).collect()
    }
}

/// A table's checks, with rows that pass them. The rows take on each rule that is accepted.
pub struct Trial<'a> {
    checks: Vec<Check>,
    sample: Sample,
    masked: Vec<ArrayRef>,
    compiler: &'a Compiler<'a>,
}

impl<'a> Trial<'a> {
    pub fn is_needed(checks: &[Check], column: usize) -> bool {
        checks.iter().any(|check| check.columns.contains(&column))
    }

    pub fn new(checks: Vec<Check>, sample: Sample, compiler: &'a Compiler<'a>) -> Self {
        let columns: Vec<ArrayRef> = (0..sample.table.columns.len()).map(|column| sample.values(column)).collect();
        let rows = columns.iter().map(Array::len).max().unwrap_or(0);
        let filled = columns
            .into_iter()
            .map(|values| if values.len() < rows { new_null_array(values.data_type(), rows) } else { values });
        Self { checks, masked: filled.collect(), sample, compiler }
    }

    /// The usual rules, with those that the column's checks suggest.
    pub fn candidates(&self, column: usize, usual: &[Value]) -> Vec<Value> {
        let checks = || self.checks.iter().filter(|check| check.columns.contains(&column));
        let numbers = || {
            checks()
                .filter(|check| check.columns.iter().all(|&other| other == column))
                .flat_map(|check| check.numbers.iter().copied())
        };
        let bounds = numbers().reduce(f64::min).zip(numbers().reduce(f64::max));
        if checks().next().is_none() {
            return usual.to_vec();
        }
        let mut rules = Vec::new();
        for rule in usual {
            // The sample may have no value near a bound, so noise is bounded even where it passes.
            if let Some((least, most)) = bounds.filter(|_| rule == "noise") {
                for (min, max) in [(least, most), (least + 1.0, most - 1.0)].into_iter().filter(|(min, max)| min < max)
                {
                    rules.push(json!({"policy": "noise", "min": min, "max": max}));
                }
                let is_upper = checks().any(|check| check.sql.contains('<'));
                let sides =
                    [0.0, 1.0].map(|margin| if is_upper { ("max", most - margin) } else { ("min", least + margin) });
                rules.extend(
                    sides
                        .into_iter()
                        .filter(|_| least == most)
                        .map(|(side, bound)| json!({"policy": "noise", side: bound})),
                );
            }
            rules.push(rule.clone());
        }
        let as_format =
            |pattern: &String| pattern.trim_start_matches('^').trim_end_matches('$').replace(r"\d", "[0-9]");
        rules.extend(
            checks()
                .flat_map(|check| &check.patterns)
                .map(|pattern| json!({"policy": "custom", "format": {"regex": as_format(pattern)}})),
        );
        rules.extend(checks().any(|check| check.has_list).then(|| json!("shuffle")));
        rules.push(json!("format_preserving"));
        rules.extend((1..=3).map(|kept| json!({"policy": "format_preserving", "keep_first": kept})));
        rules
    }

    /// Whether the rule breaks no check that can be tried here. If so, later rules are tried beside it.
    pub fn accepts(&mut self, column: usize, rule: &Value) -> bool {
        let (Ok(rule), table) = (Rule::from_value(rule), &self.sample.table) else { return false };
        if !Self::is_needed(&self.checks, column) {
            return true;
        }
        let values = self.sample.values(column);
        let row: Vec<ArrayRef> =
            rule.row_columns().filter_map(|(_, name)| Some(self.sample.values(find_column(table, name)?))).collect();
        let mut columns = self.masked.clone();
        let mut turn = 13 * column;
        // Several keys, as the run's is not known.
        for key in ["a", "b", "c", "d"].into_iter().filter_map(|letter| Key::from_secret(&letter.repeat(32)).ok()) {
            let masked = match Mask::new(&rule, &slot_for(&rule, &table.columns[column]), &key) {
                Ok(mask) => mask.apply(&values, &row).ok(),
                // A shuffle, which moves each column in a way of its own.
                Err(_) => {
                    turn += 1;
                    take(
                        &values,
                        &UInt32Array::from_iter_values(
                            (0..values.len()).map(|row| ((row + turn) % values.len()) as u32),
                        ),
                        None,
                    )
                    .ok()
                }
            };
            let Some(masked) = masked.filter(|masked| masked.len() == columns[column].len()) else { return true };
            columns[column] = masked;
            let mut checks = self.checks.iter().filter(|check| check.columns.contains(&column));
            if checks.any(|check| self.failures(check, &columns) > self.failures(check, &self.masked)) {
                return false;
            }
        }
        self.masked = columns;
        true
    }

    fn failures(&self, check: &Check, columns: &[ArrayRef]) -> Option<usize> {
        let table = &self.sample.table;
        let schema = Schema::new(table.columns.iter().map(|column| column.ty.field(&column.name)).collect::<Vec<_>>());
        let rows = RecordBatch::try_new(Arc::new(schema), columns.to_vec()).ok()?;
        Some(self.compiler.evaluate(&check.sql, table, &rows)?.as_boolean_opt()?.false_count())
    }
}
