//! What DataFusion works out in another way than databases do, whatever the column. It is mended or refused.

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
use veilflow_connectors::{Column, Error, Grammar, Type, exact_cast, words_of};
use veilflow_planner::to_datafusion;

use crate::constants::call;
use crate::origin::Scope;

/// It holds any sum or product of two integers that is not far out of their range.
const WIDE: DataType = DataType::Decimal128(38, 0);

pub fn refuse<T>(what: &str, cure: &str) -> Result<T> {
    Err(to_datafusion(Error::new(format!("the query has {what}, which would not give the database's answer"), cure)))
}

pub fn check_text(sql: &str) -> Result<()> {
    match words_of(sql).windows(2).any(|pair| pair == ["except", "all"] || pair == ["intersect", "all"]) {
        true => refuse("EXCEPT ALL or INTERSECT ALL", "leave ALL out, or compare counts"),
        false => Ok(()),
    }
}

/// Unless it must be true by itself, IN with a subquery is false where it should be NULL.
pub fn check_filter(predicate: &Expr) -> Result<()> {
    let has_subquery = |expr: &Expr| expr.exists(|part| Ok(matches!(part, Expr::InSubquery(_))));
    let tells_null = |part: &Expr| match part {
        Expr::InSubquery(inner) => Ok(inner.negated),
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => Ok(false),
        other => has_subquery(other),
    };
    for part in split_conjunction(predicate) {
        if !matches!(part, Expr::InSubquery(_)) && part.exists(tells_null)? {
            return refuse("NOT IN with a subquery inside another condition", "write NOT EXISTS");
        }
    }
    Ok(())
}

pub fn mend(expr: Expr, scope: Scope) -> Result<Expr> {
    use Operator::{BitwiseXor, Divide, Minus, Multiply, Plus};
    let is_integer = |expr: &Expr| matches!(scope.type_of(expr), Some(Type::Integer { .. }));
    let is_nested = |expr: &Expr| scope.type_of(expr).is_some_and(|ty| ty.is_nested());
    match &expr {
        Expr::SimilarTo(_) => refuse("SIMILAR TO", "write LIKE, or `~` with a regular expression"),
        Expr::BinaryExpr(BinaryExpr { op: BitwiseXor, .. }) if scope.grammar == Some(Grammar::Postgres) => {
            refuse("`^`", "multiply instead")
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Divide, right })
            if scope.grammar == Some(Grammar::MySql) && is_integer(left) && is_integer(right) =>
        {
            refuse("a quotient of integers", "multiply the first by 1.0")
        }
        Expr::BinaryExpr(BinaryExpr { left, op, .. })
            if op.supports_propagation() && is_nested(left) && !is_equality_of_lists(left, *op, scope) =>
        {
            refuse("a comparison of rows or of lists", "compare their parts")
        }
        Expr::InList(listed) if matches!(scope.type_of(&listed.expr), Some(Type::Struct { .. })) => {
            refuse("a comparison of rows", "compare their parts")
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Plus | Minus, right })
            if scope.grammar.is_some()
                && scope.type_of(left) == Some(Type::Date)
                && matches!(right.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(span))) if span.nanoseconds != 0) =>
        {
            refuse("a date that is moved by part of a day", "cast the date to a timestamp")
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Plus | Minus, right })
            if scope.grammar == Some(Grammar::MySql)
                && (matches!(scope.type_of(left), Some(Type::Time { .. }))
                    || matches!(scope.type_of(right), Some(Type::Date | Type::Timestamp { .. }))) =>
        {
            refuse(
                "a sum or a difference of times that MySQL takes for numbers",
                "subtract the results of `to_unixtime`",
            )
        }
        // Integers would wrap around.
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
                _ => cast(operand.clone(), WIDE),
            };
            Ok(cast(binary_expr(wide(left), *op, wide(right)), ty.arrow()))
        }
        // DataFusion cuts a fraction off. Its planner would take a cast that rounds for one that changes nothing.
        Expr::Cast(conversion)
            if (conversion.field.data_type().is_integer() && scope.grammar != Some(Grammar::Sqlite)
                || conversion.field.data_type().is_decimal())
                && conversion.expr.any_column_refs()
                && let Some(from @ Type::Decimal { scale: 1.., .. }) = scope.type_of(&conversion.expr) =>
        {
            let to = conversion.field.data_type().clone();
            let name = format!("rounded_to_{to}");
            let rounded = if to.is_integer() { WIDE } else { to.clone() };
            Ok(call(&name, [from.arrow(), to.clone()], (*conversion.expr).clone(), move |values| {
                exact_cast(&exact_cast(values, &rounded)?, &to)
            }))
        }
        Expr::Cast(conversion)
            if conversion.field.data_type().is_integer()
                && matches!(scope.grammar, Some(Grammar::Postgres | Grammar::MySql))
                && matches!(scope.type_of(&conversion.expr), Some(Type::Float { .. })) =>
        {
            let rounded =
                call("rounded", [DataType::Float64, DataType::Float64], (*conversion.expr).clone(), |values| {
                    Ok(Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even)))
                });
            Ok(cast(rounded, conversion.field.data_type().clone()))
        }
        _ => Ok(expr),
    }
}

/// An SQLite column of numbers, texts and blobs comes as bytes, which no longer tell them apart.
pub fn check_one_class(value: &Expr, scope: Scope) -> Result<()> {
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

/// DataFusion would compare both as text, where MySQL and SQLite may convert the text.
pub fn check_kinds(one: &Expr, other: &Expr, scope: Scope) -> Result<()> {
    let is_text = |value: &Expr| value.any_column_refs() && matches!(scope.type_of(value), Some(Type::Text { .. }));
    let is_quantity = |value: &Expr| {
        let ty = scope.type_of(value).map(|ty| ty.arrow());
        // MySQL is asked about constants, and PostgreSQL has no such comparison.
        (value.any_column_refs() || scope.grammar == Some(Grammar::Sqlite))
            && ty.is_some_and(|ty| ty.is_numeric() || ty.is_temporal())
    };
    match scope.grammar.is_some() && (is_text(one) && is_quantity(other) || is_text(other) && is_quantity(one)) {
        true => refuse("a comparison of text with a number or a time", "cast one to the type of the other"),
        false => Ok(()),
    }
}

pub fn check_order(value: &Expr, scope: Scope) -> Result<()> {
    check_one_class(value, scope)?;
    // MariaDB swaps the parts of some UUIDs before it compares them.
    match scope.grammar == Some(Grammar::MySql) && scope.type_of(value) == Some(Type::Uuid) {
        true => refuse("an order of UUIDs", "cast them to text, which has the order of their digits"),
        false => Ok(()),
    }
}

/// A sort key in which -0 equals 0.
pub fn with_one_zero(key: Expr, scope: Scope) -> Expr {
    match scope.type_of(&key) {
        Some(ty @ Type::Float { .. }) if scope.grammar.is_some() => {
            call("with_one_zero", [ty.arrow(), ty.arrow()], key, |values| {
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

/// A sum of integers would wrap around too. Added as decimals, it fails if its type cannot hold it.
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
    let before = node.schema().clone();
    let widened = node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(widen)?.update_data(|expr| name.restore(expr)))
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    let widened = widened.data.recompute_schema()?;
    let narrowed = before.iter().map(|(table, field)| {
        Ok(Expr::from((table, field))
            .cast_to(field.data_type(), widened.schema())?
            .alias_qualified(table.cloned(), field.name()))
    });
    let columns: Vec<Expr> = narrowed.collect::<Result<_>>()?;
    LogicalPlanBuilder::from(widened).project(columns)?.build().map(Transformed::yes)
}
