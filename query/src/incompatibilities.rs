//! Corrects or refuses expressions that DataFusion evaluates differently from databases, regardless of collation.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Scalar};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, cast,
};
use datafusion::sql::sqlparser::ast::{self, Visit, Visitor};
use veilflow_connectors::{Column, Error, Grammar, Type, exact_cast, words_of};
use veilflow_planner::to_datafusion;

use crate::constants::call_udf;
use crate::origin::Scope;

/// Wide enough for any sum or product of two integers, unless the result is far outside their range.
const WIDE_DECIMAL: DataType = DataType::Decimal128(38, 0);

pub fn refuse<T>(what: &str, help: &str) -> Result<T> {
    Err(to_datafusion(Error::new(format!("the query has {what}, which would not give the database's answer"), help)))
}

pub fn check_set_operators(sql: &str) -> Result<()> {
    match words_of(sql).windows(2).any(|pair| pair == ["except", "all"] || pair == ["intersect", "all"]) {
        true => refuse("EXCEPT ALL or INTERSECT ALL", "leave ALL out, or compare counts"),
        false => Ok(()),
    }
}

/// Refuses syntax whose meaning is lost when DataFusion plans it.
pub fn check_syntax(statement: &ast::Statement, grammar: Grammar) -> Result<()> {
    statement.visit(&mut SyntaxChecker(grammar)).break_value().unwrap_or(Ok(()))
}

struct SyntaxChecker(Grammar);

/// Whether the expression contains this unqualified name, in any case.
pub fn mentions(expr: &ast::Expr, name: &str) -> bool {
    let visit = |part: &ast::Expr| match part {
        ast::Expr::Identifier(other) if other.value.eq_ignore_ascii_case(name) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    ast::visit_expressions(expr, visit).is_break()
}

fn has_later_intersection(body: &ast::SetExpr) -> bool {
    let ast::SetExpr::SetOperation { left, right, .. } = body else { return false };
    matches!(**right, ast::SetExpr::SetOperation { .. }) || has_later_intersection(left)
}

impl Visitor for SyntaxChecker {
    type Break = Result<()>;

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<Result<()>> {
        use ast::DataType::*;
        let ast::Expr::Cast { data_type, .. } = expr else { return ControlFlow::Continue(()) };
        ControlFlow::Break(match data_type {
            _ if self.0 == Grammar::Sqlite => return ControlFlow::Continue(()),
            Char(Some(_)) | Character(Some(_)) | Varchar(Some(_)) | CharacterVarying(Some(_)) => {
                refuse("a cast to text of a given length", "write `left`, or leave the length out")
            }
            Timestamp(Some(..6), _) => refuse("a cast that rounds a time", "write `date_trunc`, which truncates"),
            _ => return ControlFlow::Continue(()),
        })
    }

    /// Inside an ORDER BY expression, a database prefers a table's column to an alias, and DataFusion prefers the alias.
    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Result<()>> {
        // SQLite applies set operators from left to right, whereas INTERSECT binds more tightly elsewhere.
        if self.0 == Grammar::Sqlite && has_later_intersection(&query.body) {
            return ControlFlow::Break(refuse("INTERSECT after UNION or EXCEPT", "put the first part in a subquery"));
        }
        let order = query.order_by.as_ref().map(|order| &order.kind);
        let (Some(select), Some(ast::OrderByKind::Expressions(sorts))) = (query.body.as_select(), order) else {
            return ControlFlow::Continue(());
        };
        let keys = || sorts.iter().map(|sort| &sort.expr).filter(|key| !matches!(key, ast::Expr::Identifier(_)));
        for item in &select.projection {
            if let ast::SelectItem::ExprWithAlias { expr, alias } = item
                && (self.0 == Grammar::Postgres || mentions(expr, &alias.value))
                && keys().any(|key| mentions(key, &alias.value))
            {
                let what = format!("the alias `{alias}` inside an expression of ORDER BY");
                return ControlFlow::Break(refuse(&what, "write the expression in full, and use another alias"));
            }
        }
        ControlFlow::Continue(())
    }
}

/// In DataFusion, IN with a subquery gives false where it should give NULL. That is harmless only where the filter
/// treats the two alike.
pub fn check_filter(predicate: &Expr) -> Result<()> {
    let has_subquery = |expr: &Expr| expr.exists(|part| Ok(matches!(part, Expr::InSubquery(_))));
    let distinguishes_null = |part: &Expr| match part {
        Expr::InSubquery(inner) => Ok(inner.negated),
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => Ok(false),
        other => has_subquery(other),
    };
    for part in split_conjunction(predicate) {
        if !matches!(part, Expr::InSubquery(_)) && part.exists(distinguishes_null)? {
            return refuse("NOT IN with a subquery inside another condition", "write NOT EXISTS");
        }
    }
    Ok(())
}

pub fn correct(expr: Expr, scope: Scope) -> Result<Expr> {
    use Operator::{BitwiseXor, Divide, Minus, Multiply, Plus};
    let is_integer = |expr: &Expr| matches!(scope.type_of(expr), Some(Type::Integer { .. }));
    let is_nested = |expr: &Expr| scope.type_of(expr).is_some_and(|ty| ty.is_nested());
    match &expr {
        Expr::SimilarTo(_) => refuse("SIMILAR TO", "write LIKE, or `~` with a regular expression"),
        Expr::BinaryExpr(BinaryExpr { op: BitwiseXor, .. }) if scope.grammar == Some(Grammar::Postgres) => {
            refuse("`^`", "multiply instead")
        }
        Expr::BinaryExpr(BinaryExpr { op: BitwiseXor, .. }) if scope.grammar == Some(Grammar::MySql) => {
            refuse("`^`", "compute it in a query that has no masking function in its conditions")
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Divide, right })
            if scope.grammar == Some(Grammar::MySql) && is_integer(left) && is_integer(right) =>
        {
            refuse("a division of two integers", "multiply the dividend by 1.0")
        }
        Expr::BinaryExpr(BinaryExpr { left, op, .. })
            if op.supports_propagation() && is_nested(left) && !is_equality_of_lists(left, *op, scope) =>
        {
            refuse("a comparison of rows or of lists", "compare their parts")
        }
        Expr::InList(in_list) if matches!(scope.type_of(&in_list.expr), Some(Type::Struct { .. })) => {
            refuse("a comparison of rows", "compare their parts")
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Plus | Minus, right })
            if scope.grammar.is_some()
                && scope.type_of(left) == Some(Type::Date)
                && let Some(ScalarValue::IntervalMonthDayNano(Some(span))) = right.as_literal()
                && span.nanoseconds != 0 =>
        {
            refuse("a date that is moved by part of a day", "cast the date to a timestamp")
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Plus | Minus, right })
            if scope.grammar == Some(Grammar::MySql)
                && (matches!(scope.type_of(left), Some(Type::Time { .. }))
                    || matches!(scope.type_of(right), Some(Type::Date | Type::Timestamp { .. }))) =>
        {
            let what = "a sum or a difference of times that MySQL treats as numbers";
            refuse(what, "subtract the results of `to_unixtime`")
        }
        // DataFusion's integer arithmetic wraps on overflow, so compute in decimals and cast the result back.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Plus | Minus | Multiply), right })
            if is_integer(left)
                && is_integer(right)
                && expr.any_column_refs()
                && let Some(ty) = scope.type_of(&expr) =>
        {
            let wide = |operand: &Expr| match operand {
                Expr::Cast(narrowed)
                    if matches!(*narrowed.expr, Expr::BinaryExpr(_))
                        && scope.type_of(&narrowed.expr) == Some(Type::exact(38, 0)) =>
                {
                    (*narrowed.expr).clone()
                }
                _ => cast(operand.clone(), WIDE_DECIMAL),
            };
            Ok(cast(binary_expr(wide(left), *op, wide(right)), ty.arrow()))
        }
        // DataFusion truncates where databases round. The rounding is done in a UDF, because the optimizer would assume
        // that a cast does not change the value.
        Expr::Cast(conversion)
            if (conversion.field.data_type().is_integer() && scope.grammar != Some(Grammar::Sqlite)
                || conversion.field.data_type().is_decimal())
                && conversion.expr.any_column_refs()
                && let Some(from @ Type::Decimal { scale: 1.., .. }) = scope.type_of(&conversion.expr) =>
        {
            let to = conversion.field.data_type().clone();
            let name = format!("rounded_to_{to}");
            let rounded = if to.is_integer() { WIDE_DECIMAL } else { to.clone() };
            Ok(call_udf(&name, [from.arrow(), to.clone()], (*conversion.expr).clone(), move |values| {
                exact_cast(&exact_cast(values, &rounded)?, &to)
            }))
        }
        Expr::Cast(conversion)
            if conversion.field.data_type().is_integer()
                && matches!(scope.grammar, Some(Grammar::Postgres | Grammar::MySql))
                && matches!(scope.type_of(&conversion.expr), Some(Type::Float { .. })) =>
        {
            let rounded =
                call_udf("rounded", [DataType::Float64, DataType::Float64], (*conversion.expr).clone(), |values| {
                    Ok(Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even)))
                });
            Ok(cast(rounded, conversion.field.data_type().clone()))
        }
        _ => Ok(expr),
    }
}

/// Refuses to compare an SQLite column that mixes numbers, text and blobs. Such a column is read as bytes, which loses
/// the storage class of each value.
pub fn check_storage_class(value: &Expr, scope: Scope) -> Result<()> {
    let is_mixed = |column: &Column| {
        let is_blob = column.native.iter().any(|native| native.type_name.to_lowercase().contains("blob"));
        matches!(column.ty, Type::Bytes { .. }) && !is_blob
    };
    match scope.origin(value) {
        Some(origin) if origin.grammar() == Some(Grammar::Sqlite) && is_mixed(origin.column()) => {
            let what = format!("a comparison of {}, whose values may be of several types", origin.label());
            refuse(&what, "to compare their bytes, write `CAST(... AS BYTEA)` around it")
        }
        _ => Ok(()),
    }
}

/// Refuses to compare text with a number or a time. DataFusion would compare both as text, whereas MySQL and SQLite may
/// convert the text.
pub fn check_text_comparison(left: &Expr, right: &Expr, scope: Scope) -> Result<()> {
    let is_text = |value: &Expr| value.any_column_refs() && matches!(scope.type_of(value), Some(Type::Text { .. }));
    let is_number_or_time = |value: &Expr| {
        let ty = scope.type_of(value).map(|ty| ty.arrow());
        // Comparisons with constants are sent to MySQL, and PostgreSQL does not allow such a comparison.
        (value.any_column_refs() || scope.grammar == Some(Grammar::Sqlite))
            && ty.is_some_and(|ty| ty.is_numeric() || ty.is_temporal())
    };
    match scope.grammar.is_some()
        && (is_text(left) && is_number_or_time(right) || is_text(right) && is_number_or_time(left))
    {
        true => refuse("a comparison of text with a number or a time", "cast one to the type of the other"),
        false => Ok(()),
    }
}

pub fn check_order(value: &Expr, scope: Scope) -> Result<()> {
    check_storage_class(value, scope)?;
    // MariaDB swaps the parts of some UUIDs before it compares them.
    match scope.grammar == Some(Grammar::MySql) && scope.type_of(value) == Some(Type::Uuid) {
        true => refuse("an ordering of UUIDs", "cast them to text, which sorts by their digits"),
        false => Ok(()),
    }
}

/// Checks the argument of `min` or `max`. MySQL compares an enum's labels there, although it sorts by their positions.
pub fn check_extreme(value: &Expr, scope: Scope) -> Result<()> {
    let is_enum = scope.origin(value).is_some_and(|origin| origin.column().ty == Type::Enum);
    match is_enum && scope.grammar == Some(Grammar::MySql) {
        true => refuse("`min` or `max` of an enum", "sort by it, and take the first row"),
        false => check_order(value, scope),
    }
}

/// Makes -0 equal to 0 in a floating-point sort key.
pub fn normalize_zero(key: Expr, scope: Scope) -> Expr {
    match scope.type_of(&key) {
        Some(ty @ Type::Float { .. }) if scope.grammar.is_some() => {
            call_udf("with_one_zero", [ty.arrow(), ty.arrow()], key, |values| {
                let zero = exact_cast(&(Arc::new(Float64Array::from(vec![0.0])) as ArrayRef), values.data_type())?;
                arrow::compute::kernels::numeric::add(values, &Scalar::new(zero)).map_err(Error::internal)
            })
        }
        _ => key,
    }
}

fn is_equality_of_lists(left: &Expr, op: Operator, scope: Scope) -> bool {
    matches!(op, Operator::Eq | Operator::NotEq) && matches!(scope.type_of(left), Some(Type::List { .. }))
}

/// Computes `sum` of integers in decimals and casts the result back, so that an overflow fails instead of wrapping.
pub fn with_checked_sums(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &node else { return Ok(Transformed::no(node)) };
    let names = NamePreserver::new(&node);
    let input = aggregate.input.schema().clone();
    let widen = |mut expr: Expr| match &mut expr {
        Expr::AggregateFunction(call)
            if call.func.name() == "sum"
                && matches!(call.params.args[0].get_type(&input)?, DataType::Int64 | DataType::UInt64) =>
        {
            call.params.args[0] = cast(call.params.args[0].clone(), DataType::Decimal128(20, 0));
            Ok(Transformed::yes(expr))
        }
        _ => Ok(Transformed::no(expr)),
    };
    let original_schema = node.schema().clone();
    let widened = node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(widen)?.update_data(|expr| name.restore(expr)))
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    let widened = widened.data.recompute_schema()?;
    let narrowed = original_schema.iter().map(|(table, field)| {
        let column = Expr::from((table, field)).cast_to(field.data_type(), widened.schema())?;
        Ok(column.alias_qualified(table.cloned(), field.name()))
    });
    let columns: Vec<Expr> = narrowed.collect::<Result<_>>()?;
    LogicalPlanBuilder::from(widened).project(columns)?.build().map(Transformed::yes)
}
