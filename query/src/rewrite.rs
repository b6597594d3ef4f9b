//! Rewrites each comparison and sort that DataFusion would get wrong to use the database's result, or refuses it.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::{Sort, WindowFunctionDefinition};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, LogicalPlan, Operator, binary_expr, lit, when};
use veilflow_connectors::{Comparison, Error, Grammar, Type};
use veilflow_planner::to_datafusion;

use crate::clock::Clock;
use crate::constants::{as_sql, call_udf, coerce, uuid_as_text};
use crate::functions;
use crate::incompatibilities::{self, refuse};
use crate::lookups::{Lookup, LookupResult, Lookups, has_ties};
use crate::origin::{Origin, Scope};

/// The most values for which an IN list is used. A list of this size can still be pushed down to the database.
const MAX_IN_LIST_VALUES: usize = 1000;

pub fn match_database(
    query: LogicalPlan,
    grammar: Option<Grammar>,
    clock: Option<Clock>,
    lookups: &mut Lookups,
) -> Result<LogicalPlan> {
    let whole_query = query.clone();
    // Rewrite from the top down, so that each node's inputs are still in their original form.
    let rewrite = |node: LogicalPlan| {
        let scope = Scope { node: &node, query: &whole_query, grammar, clock };
        Rewriter { scope, lookups }.rewrite_node(node.clone()).map(Transformed::yes)
    };
    Ok(query.transform_down_with_subqueries(rewrite)?.data)
}

struct Rewriter<'a> {
    scope: Scope<'a>,
    lookups: &'a mut Lookups,
}

const NO_DATABASE: &str = "files have only the text of such values";
const COMPUTED_VALUES: &str = "it compares computed values, which the database does not have";

fn refuse_comparison<T>(origin: &Origin, reason: &str) -> Result<T> {
    let message = format!("the query cannot compare {} as its database does, because {reason}", origin.label());
    let help = match origin.column().ty {
        Type::Text { .. } => "to compare bytes, write `CAST(... AS BYTEA)` around it",
        _ => "cast it to the type that you want to compare it as",
    };
    Err(to_datafusion(Error::new(message, help)))
}

/// An expression that maps each value to its number in `result`, or to `default` if it has none.
fn map_through_lookup(value: Expr, result: LookupResult, default: Option<i64>) -> Expr {
    call_udf(&format!("database_{:p}", Arc::as_ptr(&result)), [DataType::Utf8, DataType::Int64], value, move |values| {
        let missing = || {
            let help = "run the query again while nothing writes to the source";
            Error::new("a value was read that its database did not compare", help)
        };
        let number = |text: &str| result.get(text).copied().or(default).ok_or_else(missing);
        let numbers = values.as_string::<i32>().iter().map(|text| text.map(number).transpose());
        Ok(Arc::new(numbers.collect::<Result<Int64Array, _>>()?))
    })
}

impl Rewriter<'_> {
    fn rewrite_node(&mut self, mut node: LogicalPlan) -> Result<LogicalPlan> {
        let scope = self.scope;
        match &mut node {
            LogicalPlan::Filter(filter) => incompatibilities::check_filter(&filter.predicate)?,
            LogicalPlan::Sort(sort) => self.rewrite_sort(&mut sort.expr)?,
            LogicalPlan::Aggregate(aggregate) => {
                aggregate.group_expr.iter().try_for_each(|key| self.require_byte_equality(&[key]))?
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                distinct.on_expr.iter().try_for_each(|key| self.require_byte_equality(&[key]))?;
                // The DISTINCT ON keys must stay equal to the first sort keys.
                if let Some(sorts) = &mut distinct.sort_expr {
                    self.rewrite_sort(sorts)?;
                    distinct.on_expr.iter_mut().zip(sorts).for_each(|(key, sort)| *key = sort.expr.clone());
                }
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let parts = if let LogicalPlan::Union(_) = &**input { input.inputs() } else { vec![&**input] };
                for index in 0..input.schema().fields().len() {
                    self.require_no_ties(parts.iter().map(|part| scope.output_origin(part, index)).collect())?;
                }
            }
            LogicalPlan::Join(join) => {
                for (left, right) in &join.on {
                    let side = |input: &LogicalPlan, key: &Expr| {
                        scope.output_origin(input, input.schema().maybe_index_of_column(key.try_as_col()?)?)
                    };
                    self.require_no_ties(vec![side(&join.left, left), side(&join.right, right)])?;
                }
            }
            _ => {}
        }
        let names = NamePreserver::new(&node);
        let mut rewrite_part = |part: Expr| {
            let corrected = functions::correct(incompatibilities::correct(part, scope)?, scope)?;
            self.rewrite_expr(corrected).map(Transformed::yes)
        };
        let rewrite = |expr: Expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(&mut rewrite_part)?.update_data(|expr| name.restore(expr)))
        };
        Ok(node.map_expressions(rewrite)?.data)
    }

    /// The expression's origin, if its [`Comparison`] is at least `threshold`, so that comparing bytes would be wrong.
    fn inexact_origin(&self, expr: &Expr, threshold: Comparison) -> Option<Origin> {
        self.scope.origin(expr).filter(|origin| origin.comparison() >= threshold)
    }

    fn ranks(&mut self, origins: Vec<Option<Origin>>) -> Result<LookupResult> {
        let Some(first) = origins.iter().flatten().max_by_key(|origin| origin.comparison() as u8).cloned() else {
            return Ok(LookupResult::default());
        };
        let is_padded = |origin: &Origin| matches!(origin.column().ty, Type::Text { padded: true, .. });
        let mut columns: Vec<Origin> = Vec::new();
        for origin in origins {
            match origin.filter(|origin| !origin.is_derived && Arc::ptr_eq(&origin.source, &first.source)) {
                _ if first.grammar().is_none() => return refuse_comparison(&first, NO_DATABASE),
                None => return refuse_comparison(&first, COMPUTED_VALUES),
                Some(origin) if is_padded(&origin) != is_padded(&first) => {
                    return refuse_comparison(&first, "only one side is padded with spaces");
                }
                Some(origin) if columns.iter().any(|known| known.is_same_column(&origin)) => {}
                Some(origin) => columns.push(origin),
            }
        }
        Ok(self.lookups.get_or_queue(Lookup::Ranks(columns)))
    }

    /// Refuses to group or match these expressions by their bytes if the database would give another result.
    fn require_byte_equality(&mut self, exprs: &[&Expr]) -> Result<()> {
        if let [Expr::GroupingSet(sets)] = exprs {
            return sets.distinct_expr().into_iter().try_for_each(|key| self.require_byte_equality(&[key]));
        }
        self.require_no_ties(exprs.iter().map(|expr| self.scope.origin(expr)).collect())
    }

    fn require_no_ties(&mut self, origins: Vec<Option<Origin>>) -> Result<()> {
        let lax_origin = origins.iter().flatten().find(|origin| origin.comparison() == Comparison::Lax).cloned();
        match lax_origin {
            Some(origin) if has_ties(&self.ranks(origins)?) => {
                refuse_comparison(&origin, "the database treats some values that are spelled differently as equal")
            }
            _ => Ok(()),
        }
    }

    fn rewrite_sort(&mut self, sorts: &mut [Sort]) -> Result<()> {
        for sort in sorts {
            incompatibilities::check_order(&sort.expr, self.scope)?;
            sort.expr = incompatibilities::normalize_zero(sort.expr.clone(), self.scope);
            if let Some(origin) = self.inexact_origin(&sort.expr, Comparison::Collated) {
                sort.expr = map_through_lookup(sort.expr.clone(), self.ranks(vec![Some(origin)])?, None);
            }
        }
        Ok(())
    }

    /// Has the database compare a column with constants. `condition` is `None` if an operand is not a constant.
    fn match_in_database(&mut self, subject: &Expr, origin: Origin, condition: Option<String>) -> Result<Expr> {
        let condition = match condition {
            _ if origin.grammar().is_none() => return refuse_comparison(&origin, NO_DATABASE),
            Some(condition) if !origin.is_derived => condition,
            _ => return refuse_comparison(&origin, COMPUTED_VALUES),
        };
        let matching_values = self.lookups.get_or_queue(Lookup::Matches(origin, condition));
        Ok(match matching_values.len() {
            1..=MAX_IN_LIST_VALUES => subject.clone().in_list(matching_values.keys().map(lit).collect(), false),
            _ => map_through_lookup(subject.clone(), matching_values, Some(0)).eq(lit(1i64)),
        })
    }

    fn rewrite_comparison(&mut self, mut left: Expr, op: Operator, mut right: Expr) -> Result<Expr> {
        use Operator::{Eq, IsDistinctFrom, IsNotDistinctFrom, NotEq};
        if as_sql(&left).is_some()
            && as_sql(&right).is_none()
            && let Some(swapped) = op.swap()
        {
            return self.rewrite_comparison(right, swapped, left);
        }
        let is_equality = matches!(op, Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom);
        let threshold = if is_equality { Comparison::Lax } else { Comparison::Collated };
        incompatibilities::check_text_comparison(&left, &right, self.scope)?;
        if !is_equality {
            [&left, &right].into_iter().try_for_each(|side| incompatibilities::check_order(side, self.scope))?;
        }
        let is_null = |expr: &Expr| expr.as_literal().is_some_and(|value| value.is_null());
        let origin = self.inexact_origin(&left, threshold).or_else(|| self.inexact_origin(&right, threshold));
        let Some(origin) = origin.filter(|_| !is_null(&left) && !is_null(&right)) else {
            self.coerce(&mut left, vec![&mut right])?;
            self.coerce(&mut right, vec![&mut left])?;
            self.require_one_zone(&[&left, &right])?;
            return Ok(binary_expr(left, op, right));
        };
        match (as_sql(&right), op) {
            (Some(constant), IsDistinctFrom | IsNotDistinctFrom) => {
                Ok(binary_expr(self.match_in_database(&left, origin, Some(format!("= {constant}")))?, op, lit(true)))
            }
            (Some(constant), NotEq) => Ok(!self.match_in_database(&left, origin, Some(format!("= {constant}")))?),
            (Some(constant), _) => self.match_in_database(&left, origin, Some(format!("{op} {constant}"))),
            (None, _) => {
                let ranks = self.ranks(vec![self.scope.origin(&left), self.scope.origin(&right)])?;
                let rank_of = |value| map_through_lookup(value, ranks.clone(), None);
                Ok(binary_expr(rank_of(left), op, rank_of(right)))
            }
        }
    }

    fn rewrite_expr(&mut self, mut expr: Expr) -> Result<Expr> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        match &expr {
            Expr::ScalarFunction(call) => self.require_one_zone(&call.args.iter().collect::<Vec<_>>())?,
            Expr::Case(case) => {
                let results = case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
                self.require_one_zone(&results.map(|result| &**result).collect::<Vec<_>>())?
            }
            Expr::InSubquery(inner) => {
                let subquery = Expr::ScalarSubquery(inner.subquery.clone());
                self.require_one_zone(&[&inner.expr, &subquery])?
            }
            _ => {}
        }
        let negated_if = |is_negated: bool, expr: Expr| if is_negated { !expr } else { expr };
        match &mut expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom),
                right,
            }) => {
                return self.rewrite_comparison((**left).clone(), *op, (**right).clone());
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
                for (time, other) in [(&**left, &**right), (&**right, &**left)] {
                    // A day has 23 or 25 hours when the clocks change.
                    let is_calendar_arithmetic = match other.as_literal() {
                        Some(ScalarValue::IntervalMonthDayNano(Some(span))) => span.months != 0 || span.days != 0,
                        _ => self.has_no_zone(other),
                    };
                    if is_calendar_arithmetic {
                        self.require_utc(time)?;
                    }
                }
            }
            Expr::Between(range) => {
                let low = self.rewrite_comparison((*range.expr).clone(), GtEq, (*range.low).clone())?;
                let high = self.rewrite_comparison((*range.expr).clone(), LtEq, (*range.high).clone())?;
                return Ok(negated_if(range.negated, low.and(high)));
            }
            Expr::InList(in_list) => match self.inexact_origin(&in_list.expr, Comparison::Lax) {
                Some(origin) => {
                    let constants: Option<Vec<String>> = in_list.list.iter().map(as_sql).collect();
                    let condition = constants.map(|constants| format!("IN ({})", constants.join(", ")));
                    return Ok(negated_if(in_list.negated, self.match_in_database(&in_list.expr, origin, condition)?));
                }
                None if let Some(origin) =
                    in_list.list.iter().find_map(|item| self.inexact_origin(item, Comparison::Lax)) =>
                {
                    return refuse_comparison(&origin, "it is an item of an IN list");
                }
                None => {
                    self.coerce(&mut in_list.expr, in_list.list.iter_mut().collect())?;
                    self.require_one_zone(&in_list.list.iter().chain([&*in_list.expr]).collect::<Vec<_>>())?
                }
            },
            Expr::Like(like) if !like.case_insensitive => {
                // SQLite's LIKE ignores case under any collation.
                let is_lax = |origin: &Origin| {
                    origin.comparison() == Comparison::Lax || origin.grammar() == Some(Grammar::Sqlite)
                };
                if let Some(origin) =
                    [&like.expr, &like.pattern].into_iter().find_map(|side| self.scope.origin(side).filter(is_lax))
                {
                    let escape =
                        like.escape_char.map(|c| format!(" ESCAPE {}", veilflow_connectors::literal(&c.to_string())));
                    let condition =
                        as_sql(&like.pattern).map(|pattern| format!("LIKE {pattern}{}", escape.unwrap_or_default()));
                    return Ok(negated_if(like.negated, self.match_in_database(&like.expr, origin, condition)?));
                }
            }
            Expr::Case(case) if let Some(subject) = case.expr.clone() => {
                case.expr = None;
                for (value, _) in &mut case.when_then_expr {
                    **value = self.rewrite_comparison((*subject).clone(), Eq, (**value).clone())?;
                }
            }
            Expr::InSubquery(inner) => self.require_no_ties(vec![
                self.scope.origin(&inner.expr),
                self.scope.output_origin(&inner.subquery.subquery, 0),
            ])?,
            Expr::Cast(cast)
                if cast.field.data_type() == &DataType::Utf8 && self.scope.type_of(&cast.expr) == Some(Type::Uuid) =>
            {
                return Ok(uuid_as_text((*cast.expr).clone()));
            }
            Expr::ScalarFunction(call)
                if call.name() == "nullif"
                    && let [value, other] = &call.args[..]
                    && self.inexact_origin(value, Comparison::Lax).is_some() =>
            {
                let is_same = self.rewrite_comparison(value.clone(), Eq, other.clone())?;
                return when(is_same.is_not_true(), value.clone()).end();
            }
            Expr::ScalarFunction(call) if ["greatest", "least"].contains(&call.name()) => {
                self.require_byte_order(&call.args)?
            }
            Expr::ScalarFunction(call)
                if ["date_part", "date_trunc", "to_char", "to_date", "to_time"].contains(&call.name()) =>
            {
                let is_epoch = |part: &Expr| as_sql(part).is_some_and(|part| part.eq_ignore_ascii_case("'epoch'"));
                if !call.args.first().is_some_and(is_epoch) {
                    call.args.iter().try_for_each(|argument| self.require_utc(argument))?
                }
            }
            Expr::Cast(cast) if !matches!(cast.field.data_type(), DataType::Timestamp(_, Some(_))) => {
                self.require_utc(&cast.expr)?
            }
            Expr::AggregateFunction(call) => {
                self.rewrite_sort(&mut call.params.order_by)?;
                if ["min", "max"].contains(&call.func.name()) {
                    for value in &call.params.args {
                        incompatibilities::check_extreme(value, self.scope)?;
                    }
                }
                if call.params.distinct {
                    call.params.args.iter().try_for_each(|value| self.require_byte_equality(&[value]))?;
                }
                if let ("min" | "max", [value]) = (call.func.name(), &call.params.args[..])
                    && self.inexact_origin(value, Comparison::Collated).is_some()
                {
                    let mut order = vec![Sort::new(value.clone(), call.func.name() == "min", false)];
                    self.rewrite_sort(&mut order)?;
                    (call.func, call.params.order_by, call.params.distinct) = (first_value_udaf(), order, false);
                }
            }
            Expr::WindowFunction(call) => {
                call.params.partition_by.iter().try_for_each(|key| self.require_byte_equality(&[key]))?;
                self.rewrite_sort(&mut call.params.order_by)?;
                if let WindowFunctionDefinition::AggregateUDF(inner) = &call.fun
                    && ["min", "max"].contains(&inner.name())
                {
                    self.require_byte_order(&call.params.args)?;
                }
            }
            _ => {}
        }
        Ok(expr)
    }

    fn coerce(&mut self, subject: &mut Expr, others: Vec<&mut Expr>) -> Result<()> {
        // The database can be asked which instant a constant means only if the constant is compared with a column.
        if self.scope.origin(subject).is_none()
            && others.iter().any(|other| as_sql(other).is_some() || self.has_no_zone(other))
        {
            self.require_utc(subject)?;
        }
        coerce(subject, others, self.scope, self.lookups)
    }

    /// Checks values that are compared or combined. DataFusion would assume that those without a time zone are in UTC.
    fn require_one_zone(&self, values: &[&Expr]) -> Result<()> {
        if self.scope.clock.is_some_and(|clock| !clock.is_in_utc) && values.iter().any(|value| self.has_no_zone(value))
        {
            values.iter().try_for_each(|value| self.require_utc(value))?;
        }
        Ok(())
    }

    fn has_no_zone(&self, time: &Expr) -> bool {
        matches!(self.scope.type_of(time), Some(Type::Date | Type::Timestamp { zone: None, .. }))
    }

    /// Refuses an operation that depends on the time zone unless the database is in UTC, because timestamps with a time
    /// zone are read in UTC.
    fn require_utc(&self, time: &Expr) -> Result<()> {
        if self.scope.clock.is_none_or(|clock| clock.is_in_utc)
            || !self.scope.type_of(time).is_some_and(|ty| ty.has_zone())
        {
            return Ok(());
        }
        let name = self.scope.origin(time).map_or("a time".into(), |origin| origin.label());
        let what = format!("a use of {name} that depends on the database's time zone");
        refuse(&what, "name the zone after it, as in `AT TIME ZONE 'Europe/Berlin'`")
    }

    fn require_byte_order(&self, values: &[Expr]) -> Result<()> {
        values.iter().try_for_each(|value| incompatibilities::check_order(value, self.scope))?;
        let origin = values.iter().find_map(|value| self.inexact_origin(value, Comparison::Collated));
        origin.map_or(Ok(()), |origin| refuse_comparison(&origin, "this function picks a value by its bytes"))
    }
}
