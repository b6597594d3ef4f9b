//! Replaces each comparison and sort that DataFusion would get wrong by the database's answer, or refuses it.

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
use crate::constants::{as_sql, call, fit, uuid_as_text};
use crate::functions;
use crate::gaps::{self, refuse};
use crate::oracle::{Answer, Oracle, Question, has_ties};
use crate::origin::{Origin, Scope};

/// A list of so many values can still be looked up by the database.
const MOST_LISTED: usize = 1000;

pub fn exactly(
    query: LogicalPlan,
    grammar: Option<Grammar>,
    clock: Option<Clock>,
    oracle: &mut Oracle,
) -> Result<LogicalPlan> {
    let whole = query.clone();
    // From the top down, the inputs of a node are still as they were written.
    let rewrite = |node: LogicalPlan| {
        let before = node.clone();
        Rewriter { scope: Scope { node: &before, query: &whole, grammar, clock }, oracle }
            .node(node)
            .map(Transformed::yes)
    };
    Ok(query.transform_down_with_subqueries(rewrite)?.data)
}

struct Rewriter<'a> {
    scope: Scope<'a>,
    oracle: &'a mut Oracle,
}

fn refusal<T>(origin: &Origin, why: &str) -> Result<T> {
    let message = format!("the query cannot compare {} as its database does, because {why}", origin.label());
    let help = match origin.column().ty {
        Type::Text { .. } => "to compare bytes, write `CAST(... AS BYTEA)` around it",
        _ => "cast it to the type that it is to be compared as",
    };
    Err(to_datafusion(Error::new(message, help)))
}

/// The number that the answer has for each value, or else `other`.
fn looked_up(value: Expr, answer: Answer, other: Option<i64>) -> Expr {
    call(&format!("database_{:p}", Arc::as_ptr(&answer)), [DataType::Utf8, DataType::Int64], value, move |values| {
        let missing = || {
            Error::new(
                "a value was read that its database did not compare",
                "run the query again while the source is at rest",
            )
        };
        let number = |text: &str| answer.get(text).copied().or(other).ok_or_else(missing);
        let numbers = values.as_string::<i32>().iter().map(|text| text.map(number).transpose());
        Ok(Arc::new(numbers.collect::<Result<Int64Array, _>>()?))
    })
}

impl Rewriter<'_> {
    fn node(&mut self, mut node: LogicalPlan) -> Result<LogicalPlan> {
        let scope = self.scope;
        match &mut node {
            LogicalPlan::Filter(filter) => gaps::check_filter(&filter.predicate)?,
            LogicalPlan::Sort(sort) => self.sort(&mut sort.expr)?,
            LogicalPlan::Aggregate(aggregate) => {
                aggregate.group_expr.iter().try_for_each(|key| self.require_exact(&[key]))?
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                distinct.on_expr.iter().try_for_each(|key| self.require_exact(&[key]))?;
                // Its keys must be the first of its order.
                if let Some(sorts) = &mut distinct.sort_expr {
                    self.sort(sorts)?;
                    distinct.on_expr.iter_mut().zip(sorts).for_each(|(key, sort)| *key = sort.expr.clone());
                }
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let parts = if let LogicalPlan::Union(_) = &**input { input.inputs() } else { vec![&**input] };
                for index in 0..input.schema().fields().len() {
                    self.require_no_ties(parts.iter().map(|part| scope.output(part, index)).collect())?;
                }
            }
            LogicalPlan::Join(join) => {
                for (left, right) in &join.on {
                    let side = |input: &LogicalPlan, key: &Expr| {
                        scope.output(input, input.schema().maybe_index_of_column(key.try_as_col()?)?)
                    };
                    self.require_no_ties(vec![side(&join.left, left), side(&join.right, right)])?;
                }
            }
            _ => {}
        }
        let names = NamePreserver::new(&node);
        let rewrite = |expr: Expr| {
            let name = names.save(&expr);
            Ok(expr
                .transform_up(|part| {
                    self.expression(functions::mend(gaps::mend(part, scope)?, scope)?).map(Transformed::yes)
                })?
                .update_data(|expr| name.restore(expr)))
        };
        Ok(node.map_expressions(rewrite)?.data)
    }

    /// The expression's origin, if comparing its bytes would be wrong. `least` is the first kind for which it would.
    fn inexact(&self, expr: &Expr, least: Comparison) -> Option<Origin> {
        self.scope.origin(expr).filter(|origin| origin.comparison() >= least)
    }

    fn ranks(&mut self, origins: Vec<Option<Origin>>) -> Result<Answer> {
        let Some(first) = origins.iter().flatten().max_by_key(|origin| origin.comparison() as u8).cloned() else {
            return Ok(Answer::default());
        };
        let is_padded = |origin: &Origin| matches!(origin.column().ty, Type::Text { padded: true, .. });
        let mut columns: Vec<Origin> = Vec::new();
        for origin in origins {
            match origin.filter(|origin| !origin.is_derived && Arc::ptr_eq(&origin.source, &first.source)) {
                _ if first.grammar().is_none() => return refusal(&first, "files have only the text of such values"),
                None => return refusal(&first, "it compares computed values, which the database does not have"),
                Some(origin) if is_padded(&origin) != is_padded(&first) => {
                    return refusal(&first, "only one side is padded with spaces");
                }
                Some(origin) if columns.iter().any(|known| known.is_same_column(&origin)) => {}
                Some(origin) => columns.push(origin),
            }
        }
        Ok(self.oracle.answer(Question::Ranks(columns)))
    }

    /// For values that DataFusion groups or matches by their bytes.
    fn require_exact(&mut self, exprs: &[&Expr]) -> Result<()> {
        if let [Expr::GroupingSet(sets)] = exprs {
            return sets.distinct_expr().into_iter().try_for_each(|key| self.require_exact(&[key]));
        }
        self.require_no_ties(exprs.iter().map(|expr| self.scope.origin(expr)).collect())
    }

    fn require_no_ties(&mut self, origins: Vec<Option<Origin>>) -> Result<()> {
        let Some(lax) = origins.iter().flatten().find(|origin| origin.comparison() == Comparison::Lax).cloned() else {
            return Ok(());
        };
        match has_ties(&self.ranks(origins)?) {
            true => refusal(&lax, "some values are equal there that are spelled differently"),
            false => Ok(()),
        }
    }

    fn sort(&mut self, sorts: &mut [Sort]) -> Result<()> {
        for sort in sorts {
            gaps::check_order(&sort.expr, self.scope)?;
            sort.expr = gaps::with_one_zero(sort.expr.clone(), self.scope);
            if let Some(origin) = self.inexact(&sort.expr, Comparison::Collated) {
                sort.expr = looked_up(sort.expr.clone(), self.ranks(vec![Some(origin)])?, None);
            }
        }
        Ok(())
    }

    /// Has the database test a column against constants. `condition` is `None` if they are not all constants.
    fn matches(&mut self, subject: &Expr, origin: Origin, condition: Option<String>) -> Result<Expr> {
        let condition = match condition {
            _ if origin.grammar().is_none() => return refusal(&origin, "files have only the text of such values"),
            Some(condition) if !origin.is_derived => condition,
            _ => return refusal(&origin, "it compares computed values, which the database does not have"),
        };
        let found = self.oracle.answer(Question::Matches(origin, condition));
        Ok(match found.len() {
            1..=MOST_LISTED => subject.clone().in_list(found.keys().map(lit).collect(), false),
            _ => looked_up(subject.clone(), found, Some(0)).eq(lit(1i64)),
        })
    }

    fn compare(&mut self, mut left: Expr, op: Operator, mut right: Expr) -> Result<Expr> {
        use Operator::{Eq, IsDistinctFrom, IsNotDistinctFrom, NotEq};
        if as_sql(&left).is_some()
            && as_sql(&right).is_none()
            && let Some(swapped) = op.swap()
        {
            return self.compare(right, swapped, left);
        }
        let least = if matches!(op, Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom) {
            Comparison::Lax
        } else {
            Comparison::Collated
        };
        gaps::check_kinds(&left, &right, self.scope)?;
        if least == Comparison::Collated {
            [&left, &right].into_iter().try_for_each(|side| gaps::check_order(side, self.scope))?;
        }
        let is_null = |expr: &Expr| expr.as_literal().is_some_and(|value| value.is_null());
        let Some(origin) = self
            .inexact(&left, least)
            .or_else(|| self.inexact(&right, least))
            .filter(|_| !is_null(&left) && !is_null(&right))
        else {
            self.fit(&mut left, vec![&mut right])?;
            self.fit(&mut right, vec![&mut left])?;
            self.require_one_zone(&[&left, &right])?;
            return Ok(binary_expr(left, op, right));
        };
        match (as_sql(&right), op) {
            (Some(constant), IsDistinctFrom | IsNotDistinctFrom) => {
                Ok(binary_expr(self.matches(&left, origin, Some(format!("= {constant}")))?, op, lit(true)))
            }
            (Some(constant), NotEq) => Ok(!self.matches(&left, origin, Some(format!("= {constant}")))?),
            (Some(constant), _) => self.matches(&left, origin, Some(format!("{op} {constant}"))),
            (None, _) => {
                let ranks = self.ranks(vec![self.scope.origin(&left), self.scope.origin(&right)])?;
                Ok(binary_expr(looked_up(left, ranks.clone(), None), op, looked_up(right, ranks, None)))
            }
        }
    }

    fn expression(&mut self, mut expr: Expr) -> Result<Expr> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        match &expr {
            Expr::ScalarFunction(call) => self.require_one_zone(&call.args.iter().collect::<Vec<_>>())?,
            Expr::Case(case) => {
                let results = case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
                self.require_one_zone(&results.map(|result| &**result).collect::<Vec<_>>())?
            }
            Expr::InSubquery(inner) => {
                let listed = Expr::ScalarSubquery(inner.subquery.clone());
                self.require_one_zone(&[&inner.expr, &listed])?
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
                return self.compare((**left).clone(), *op, (**right).clone());
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
                for (time, other) in [(&**left, &**right), (&**right, &**left)] {
                    // A day has 23 or 25 hours when the clocks change.
                    let is_on_calendar = match other.as_literal() {
                        Some(ScalarValue::IntervalMonthDayNano(Some(span))) => span.months != 0 || span.days != 0,
                        _ => self.has_no_zone(other),
                    };
                    if is_on_calendar {
                        self.require_utc(time)?;
                    }
                }
            }
            Expr::Between(range) => {
                let low = self.compare((*range.expr).clone(), GtEq, (*range.low).clone())?;
                return Ok(negated_if(
                    range.negated,
                    low.and(self.compare((*range.expr).clone(), LtEq, (*range.high).clone())?),
                ));
            }
            Expr::InList(listed) => match self.inexact(&listed.expr, Comparison::Lax) {
                Some(origin) => {
                    let constants: Option<Vec<String>> = listed.list.iter().map(as_sql).collect();
                    let condition = constants.map(|constants| format!("IN ({})", constants.join(", ")));
                    return Ok(negated_if(listed.negated, self.matches(&listed.expr, origin, condition)?));
                }
                None if let Some(origin) = listed.list.iter().find_map(|item| self.inexact(item, Comparison::Lax)) => {
                    return refusal(&origin, "it is in a list of IN");
                }
                None => {
                    self.fit(&mut listed.expr, listed.list.iter_mut().collect())?;
                    self.require_one_zone(&listed.list.iter().chain([&*listed.expr]).collect::<Vec<_>>())?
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
                    return Ok(negated_if(like.negated, self.matches(&like.expr, origin, condition)?));
                }
            }
            Expr::Case(case) if let Some(subject) = case.expr.clone() => {
                case.expr = None;
                for (value, _) in &mut case.when_then_expr {
                    **value = self.compare((*subject).clone(), Eq, (**value).clone())?;
                }
            }
            Expr::InSubquery(inner) => self.require_no_ties(vec![
                self.scope.origin(&inner.expr),
                self.scope.output(&inner.subquery.subquery, 0),
            ])?,
            Expr::Cast(cast)
                if cast.field.data_type() == &DataType::Utf8 && self.scope.type_of(&cast.expr) == Some(Type::Uuid) =>
            {
                return Ok(uuid_as_text((*cast.expr).clone()));
            }
            Expr::ScalarFunction(call)
                if call.name() == "nullif"
                    && let [value, other] = &call.args[..]
                    && self.inexact(value, Comparison::Lax).is_some() =>
            {
                let is_same = self.compare(value.clone(), Eq, other.clone())?;
                return when(is_same.is_not_true(), value.clone()).end();
            }
            Expr::ScalarFunction(call) if ["greatest", "least"].contains(&call.name()) => {
                self.refuse_order(&call.args)?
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
                self.sort(&mut call.params.order_by)?;
                if ["min", "max"].contains(&call.func.name()) {
                    call.params.args.iter().try_for_each(|value| gaps::check_order(value, self.scope))?;
                }
                if call.params.distinct {
                    call.params.args.iter().try_for_each(|value| self.require_exact(&[value]))?;
                }
                if let ("min" | "max", [value]) = (call.func.name(), &call.params.args[..])
                    && self.inexact(value, Comparison::Collated).is_some()
                {
                    let mut order = vec![Sort::new(value.clone(), call.func.name() == "min", false)];
                    self.sort(&mut order)?;
                    (call.func, call.params.order_by, call.params.distinct) = (first_value_udaf(), order, false);
                }
            }
            Expr::WindowFunction(call) => {
                call.params.partition_by.iter().try_for_each(|key| self.require_exact(&[key]))?;
                self.sort(&mut call.params.order_by)?;
                if matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(inner) if ["min", "max"].contains(&inner.name()))
                {
                    self.refuse_order(&call.params.args)?;
                }
            }
            _ => {}
        }
        Ok(expr)
    }

    fn fit(&mut self, subject: &mut Expr, others: Vec<&mut Expr>) -> Result<()> {
        // Only beside a column can the database be asked what instant a constant stands for.
        if self.scope.origin(subject).is_none()
            && others.iter().any(|other| as_sql(other).is_some() || self.has_no_zone(other))
        {
            self.require_utc(subject)?;
        }
        fit(subject, others, self.scope, self.oracle)
    }

    /// For values that are compared or mixed. DataFusion would take those with no zone to be in UTC.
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

    /// For a use of a time that depends on its zone. Times that have one come in UTC.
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

    fn refuse_order(&self, values: &[Expr]) -> Result<()> {
        values.iter().try_for_each(|value| gaps::check_order(value, self.scope))?;
        let origin = values.iter().find_map(|value| self.inexact(value, Comparison::Collated));
        origin.map_or(Ok(()), |origin| refusal(&origin, "this function picks a value by its bytes"))
    }
}
