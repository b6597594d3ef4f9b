//! Tests a rule on a sample against the CHECK constraints of its column and of the column's domain.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::Schema;
use serde_json::{Value, json};
use sqlparser::ast::{self, BinaryOperator, DataType, Expr, Ident, visit_expressions_mut};
use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use veilflow_connectors::tokens::{SQLITE, Token, splice, tokens};
use veilflow_connectors::{Definition, DefinitionKind, Definitions, Table, literal};
use veilflow_udfs::{Key, Mask, PolicyTrait, Rule};

use crate::constraints::slot_for;
use crate::expression::ExprCompiler;
use crate::names::find_column;
use crate::sampling::Sample;

/// A longer condition could nest deeply enough to overflow the stack.
const MAX_CONDITION_BYTES: usize = 8000;

/// Parses a CHECK condition in the SQL dialect of `system`.
pub fn parse_condition(sql: &str, system: &str) -> Option<Expr> {
    let dialect: &dyn Dialect = match system {
        "sqlite" => &SQLiteDialect {},
        "mysql" => &MySqlDialect {},
        _ => &PostgreSqlDialect {},
    };
    (sql.len() <= MAX_CONDITION_BYTES).then(|| crate::sql_parser(dialect, sql).ok()?.parse_expr().ok())?
}

/// Rewrites SQLite's `GLOB 'a*'`, which sqlparser does not know, as `REGEXP '^a.*$'`.
fn globs_as_patterns(sql: &str) -> String {
    let words = tokens(&SQLITE, sql);
    let globs = words.windows(2).filter(|pair| pair[0].is("glob") && pair[1].is_string());
    let rewrite = |pair: &[Token]| {
        let pattern = pair[1].value().replace('.', "[.]").replace('+', "[+]").replace('?', ".").replace('*', ".*");
        (pair[0].start..pair[1].end(), format!("REGEXP {}", literal(&format!("^{pattern}$"))))
    };
    splice(sql, globs.map(rewrite))
}

/// The elements of PostgreSQL's `ARRAY[...]`.
pub fn elements(array: &Expr) -> Option<&[Expr]> {
    match array {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => elements(inner),
        Expr::Array(array) => Some(&array.elem),
        _ => None,
    }
}

/// A CHECK constraint of a table, or of the domain of one of its columns.
#[derive(Default)]
pub struct CheckConstraint {
    /// The condition, translated to DataFusion's SQL as far as possible.
    sql: String,
    columns: Vec<usize>,
    patterns: Vec<String>,
    numbers: Vec<f64>,
    has_list: bool,
}

impl CheckConstraint {
    /// For a domain's constraint, `value` is the column that `VALUE` refers to.
    fn read(sql: &str, system: &str, table: &Table, value: Option<&str>) -> Option<Self> {
        let mut condition = parse_condition(&globs_as_patterns(sql), system)?;
        let mut check = Self::default();
        let _ = visit_expressions_mut(&mut condition, |expr| {
            check.translate(expr, table, value);
            ControlFlow::<()>::Continue(())
        });
        Some(Self { sql: condition.to_string(), ..check })
    }

    fn translate(&mut self, expr: &mut Expr, table: &Table, value: Option<&str>) {
        let in_list = |left: &Expr, list: &[Expr], negated| Expr::InList {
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
                elements(right).map(|list| in_list(left, list, false))
            }
            Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => {
                elements(right).map(|list| in_list(left, list, true))
            }
            Expr::RLike { negated: false, expr, pattern, .. }
            | Expr::BinaryOp { left: expr, op: BinaryOperator::Regexp, right: pattern } => {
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

/// A source's CHECK constraints, indexed by the id of their table or domain.
pub struct CheckConstraints<'a> {
    definitions: &'a Definitions,
    by_owner: HashMap<&'a str, Vec<&'a Definition>>,
}

impl<'a> CheckConstraints<'a> {
    pub fn new(definitions: &'a Definitions) -> Self {
        let mut by_owner: HashMap<&str, Vec<&Definition>> = HashMap::new();
        for check in definitions.iter().filter(|definition| definition.kind == DefinitionKind::Check) {
            by_owner.entry(check.owner.as_deref().unwrap_or_default()).or_default().push(check);
        }
        Self { definitions, by_owner }
    }

    pub fn for_table(&self, table: &Table) -> Vec<CheckConstraint> {
        let Some(definition) = table.definition.as_ref().and_then(|id| self.definitions.find(id)) else {
            return Vec::new();
        };
        let domains =
            definition.needs.iter().filter_map(|need| Some((need.on.as_str(), Some(need.for_column.as_deref()?))));
        let owners = domains.chain([(definition.id.as_str(), None)]);
        let checks = owners
            .flat_map(|(owner, value)| self.by_owner.get(owner).into_iter().flatten().map(move |check| (check, value)));
        let conditions = checks.filter_map(|(check, value)| Some((check.check_condition()?, value)));
        // MariaDB keeps a column's constraint in the column's definition.
        let members = definition.shape.iter().flat_map(|shape| &shape.members);
        let of_columns = members.filter_map(|member| Some((member.clause.as_ref()?.split_once(" CHECK ")?.1, None)));
        let read = |(sql, value)| CheckConstraint::read(sql, &definition.system, table, value);
        conditions.chain(of_columns).filter_map(read).collect()
    }
}

/// Tests rules against a table's CHECK constraints on sample rows. Each accepted rule is applied to those rows.
pub struct CheckTester<'a> {
    checks: Vec<CheckConstraint>,
    sample: Sample,
    real: Vec<ArrayRef>,
    /// The run's key is not known yet, so the rows are masked with several keys.
    masked: Vec<(Key, Vec<ArrayRef>)>,
    /// The columns whose rules derive their values from other columns, as `full_name` does.
    derived: Vec<usize>,
    compiler: &'a ExprCompiler<'a>,
}

impl<'a> CheckTester<'a> {
    pub fn is_needed(checks: &[CheckConstraint], column: usize) -> bool {
        checks.iter().any(|check| check.columns.contains(&column))
    }

    /// The `derived` columns must be tested last. A constraint on one of them is tested only then.
    pub fn new(
        checks: Vec<CheckConstraint>,
        sample: Sample,
        derived: Vec<usize>,
        compiler: &'a ExprCompiler<'a>,
    ) -> Self {
        let columns: Vec<ArrayRef> = (0..sample.table.columns.len()).map(|column| sample.values(column)).collect();
        let rows = columns.iter().map(Array::len).max().unwrap_or(0);
        let padded = columns
            .into_iter()
            .map(|values| if values.len() < rows { new_null_array(values.data_type(), rows) } else { values });
        let real: Vec<ArrayRef> = padded.collect();
        let keys = ["a", "b", "c", "d"].into_iter().filter_map(|letter| Key::from_secret(&letter.repeat(32)).ok());
        Self { checks, masked: keys.map(|key| (key, real.clone())).collect(), real, derived, sample, compiler }
    }

    /// Returns the default rules, together with rules derived from the column's constraints.
    pub fn candidates(&self, column: usize, default_rules: &[Value]) -> Vec<Value> {
        let checks = || self.checks.iter().filter(|check| check.columns.contains(&column));
        let numbers = || {
            checks()
                .filter(|check| check.columns.iter().all(|&other| other == column))
                .flat_map(|check| check.numbers.iter().copied())
        };
        let bounds = numbers().reduce(f64::min).zip(numbers().reduce(f64::max));
        if checks().next().is_none() {
            return default_rules.to_vec();
        }
        let mut rules = Vec::new();
        for rule in default_rules {
            // The sample may have no value near a bound, so bounded noise is preferred even if plain noise would pass.
            if let Some((lowest, highest)) = bounds.filter(|_| rule == "noise") {
                let ranges = [(lowest, highest), (lowest + 1.0, highest - 1.0)];
                for (min, max) in ranges.into_iter().filter(|(min, max)| min < max) {
                    rules.push(json!({"policy": "noise", "min": min, "max": max}));
                }
                if lowest == highest {
                    let is_upper = checks().any(|check| check.sql.contains('<'));
                    for margin in [0.0, 1.0] {
                        let (side, bound) = if is_upper { ("max", highest - margin) } else { ("min", lowest + margin) };
                        rules.push(json!({"policy": "noise", side: bound}));
                    }
                }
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
        if checks().any(|check| check.has_list) {
            // A shuffle would leave people's names in the copy.
            let is_name = Rule::from_value(&default_rules[0]).is_ok_and(|rule| rule.has(PolicyTrait::FullName));
            rules.extend(is_name.then(|| json!("set_null")).into_iter().chain([json!("shuffle")]));
        }
        rules.push(json!("format_preserving"));
        rules.extend((1..=3).map(|kept| json!({"policy": "format_preserving", "keep_first": kept})));
        rules
    }

    /// Whether the rule satisfies every constraint that can be evaluated here. If it does, later rules are tested
    /// together with it.
    pub fn accepts(&mut self, column: usize, rule: &Value) -> bool {
        let (Ok(rule), table) = (Rule::from_value(rule), &self.sample.table) else { return false };
        if !Self::is_needed(&self.checks, column) {
            return true;
        }
        let values = self.sample.values(column);
        let row: Vec<ArrayRef> =
            rule.row_columns().filter_map(|(_, name)| Some(self.sample.values(find_column(table, name)?))).collect();
        let is_due = |check: &&CheckConstraint| {
            check.columns.contains(&column)
                && (self.derived.contains(&column) || !check.columns.iter().any(|other| self.derived.contains(other)))
        };
        let mut candidates = self.masked.clone();
        let mut offset = 13 * column;
        for (key, columns) in &mut candidates {
            let masked = match Mask::new(&rule, &slot_for(&rule, &table.columns[column]), key) {
                Ok(mask) => mask.apply(&values, &row).ok(),
                // This is a shuffle. It is simulated by rotating each column by a different offset.
                Err(_) => {
                    offset += 1;
                    let rotated = (0..values.len()).map(|row| ((row + offset) % values.len()) as u32);
                    take(&values, &UInt32Array::from_iter_values(rotated), None).ok()
                }
            };
            let Some(masked) = masked.filter(|masked| masked.len() == columns[column].len()) else { return true };
            columns[column] = masked;
            let mut checks = self.checks.iter().filter(is_due);
            if checks.any(|check| self.count_violations(check, columns) > self.count_violations(check, &self.real)) {
                return false;
            }
        }
        self.masked = candidates;
        true
    }

    fn count_violations(&self, check: &CheckConstraint, columns: &[ArrayRef]) -> Option<usize> {
        let table = &self.sample.table;
        let schema = Schema::new(table.columns.iter().map(|column| column.ty.field(&column.name)).collect::<Vec<_>>());
        let rows = RecordBatch::try_new(Arc::new(schema), columns.to_vec()).ok()?;
        Some(self.compiler.evaluate(&check.sql, table, &rows)?.as_boolean_opt()?.false_count())
    }
}
