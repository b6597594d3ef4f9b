//! A query that its database can run whole. The masking functions in its select list are applied to the result.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident,
    LimitClause, ObjectName, OrderByKind, Query, Select, SelectItem, SetExpr, Statement, TableFactor, Value, Visit,
    Visitor, visit_expressions,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use veilflow_connectors::Grammar;
use veilflow_planner::sql_limits;

pub struct NativeQuery {
    pub sql: String,
    /// The names of the functions that it calls, in lower case.
    pub functions: Vec<String>,
    pub masks: Vec<ResultMask>,
}

/// A masking function that was taken out of the select list.
pub struct ResultMask {
    /// The name that the database gives the real value.
    pub column: String,
    /// The call, with `column` as its value.
    pub call: String,
    pub output_name: String,
}

impl NativeQuery {
    /// `None` if the query needs DataFusion, or is no plain SELECT.
    pub fn parse(sql: &str, grammar: Grammar) -> Option<Self> {
        sql_limits::check_size(sql).ok()?;
        let mut query = parse_select(sql)?;
        let masks = take_masks(&mut query)?;
        let mut inspector = Inspector { grammar, functions: Vec::new() };
        query.visit(&mut inspector).continue_value()?;
        // MariaDB ignores the order of a subquery that has no limit.
        if grammar == Grammar::MySql
            && query.order_by.is_some()
            && query.limit_clause.is_none()
            && query.fetch.is_none()
        {
            let limit = Some(Expr::value(Value::Number(u64::MAX.to_string(), false)));
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset: None, limit_by: Vec::new() });
        }
        // The database gets only what was inspected, and only if printing it has kept its meaning.
        let sql = query.to_string();
        (parse_select(&sql)? == query).then_some(Self { sql, functions: inspector.functions, masks })
    }
}

fn parse_select(sql: &str) -> Option<Query> {
    match <[Statement; 1]>::try_from(Parser::parse_sql(&GenericDialect, sql).ok()?) {
        Ok([Statement::Query(query)]) => Some(*query),
        _ => None,
    }
}

fn last_name(name: &ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(|ident| ident.value.to_lowercase()).unwrap_or_default()
}

fn is_mask(name: &ObjectName) -> bool {
    last_name(name).starts_with("mask_")
}

/// `None` if the rest of the query depends on a masked value.
fn take_masks(query: &mut Query) -> Option<Vec<ResultMask>> {
    let SetExpr::Select(select) = &mut *query.body else { return Some(Vec::new()) };
    let mut masks = Vec::new();
    for item in &mut select.projection {
        let (call, output_name) = match &*item {
            SelectItem::UnnamedExpr(Expr::Function(call)) if is_mask(&call.name) => (call, call.to_string()),
            SelectItem::ExprWithAlias { expr: Expr::Function(call), alias } if is_mask(&call.name) => {
                (call, if alias.quote_style.is_some() { alias.value.clone() } else { alias.value.to_lowercase() })
            }
            _ => continue,
        };
        let column = format!("veilflow_mask_{}", masks.len());
        let mut call = call.clone();
        let value = swap_value(&mut call, Expr::Identifier(Ident::new(&column)))?;
        *item = SelectItem::ExprWithAlias { expr: value, alias: Ident::new(&column) };
        masks.push(ResultMask { column, call: call.to_string(), output_name });
    }
    let GroupByExpr::Expressions(groups, _) = &select.group_by else { return None };
    let mut keys: Vec<&Expr> = groups.iter().chain(&select.having).collect();
    match query.order_by.as_ref().map(|order| &order.kind) {
        Some(OrderByKind::Expressions(sorts)) => keys.extend(sorts.iter().map(|sort| &sort.expr)),
        Some(OrderByKind::All(_)) => return None,
        None => {}
    }
    let is_independent = select.distinct.is_none() && !keys.into_iter().any(|key| may_name_a_mask(key, &masks));
    (masks.is_empty() || is_independent).then_some(masks)
}

/// Puts `other` in the place of a mask's value, and returns the value. `None` unless the rest are constants.
fn swap_value(call: &mut Function, other: Expr) -> Option<Expr> {
    let FunctionArguments::List(list) = &mut call.args else { return None };
    let is_constant =
        |argument: &FunctionArg| matches!(argument, FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(_))));
    match &mut list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(value)), options @ ..] if options.iter().all(is_constant) => {
            Some(std::mem::replace(value, other))
        }
        _ => None,
    }
}

/// A key of a sort or a group can name an output column by its alias or by its position.
fn may_name_a_mask(key: &Expr, masks: &[ResultMask]) -> bool {
    let names_one = visit_expressions(key, |expr| match expr {
        Expr::Identifier(name) if masks.iter().any(|mask| mask.output_name.eq_ignore_ascii_case(&name.value)) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    names_one.is_break() || matches!(key, Expr::Value(_) | Expr::Nested(_))
}

/// Gathers the functions, and stops at whatever the database must not be given.
struct Inspector {
    grammar: Grammar,
    functions: Vec<String>,
}

fn stop_if(is_unfit: bool) -> ControlFlow<()> {
    if is_unfit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

impl Inspector {
    /// `BYTEA` asks for a comparison of bytes, and SQLite casts to a number where it does not know the type.
    fn knows_type(&self, ty: &DataType) -> bool {
        use DataType::*;
        match self.grammar {
            Grammar::Sqlite => {
                matches!(
                    ty,
                    Int(_) | Integer(_) | BigInt(_) | Real | Double(_) | Float(_) | Text | Varchar(_) | Blob(_)
                ) || ty.to_string() == "NUMERIC"
            }
            _ => *ty != Bytea,
        }
    }
}

impl Visitor for Inspector {
    type Break = ();

    fn pre_visit_statement(&mut self, _: &Statement) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        stop_if(!query.locks.is_empty())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        stop_if(select.into.is_some())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        match table {
            TableFactor::Table { name, args: None, .. } => {
                stop_if(name.to_string().to_lowercase().contains("information_schema"))
            }
            TableFactor::Table { name, .. } | TableFactor::Function { name, .. } => {
                self.functions.push(last_name(name));
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(call) => {
                self.functions.push(last_name(&call.name));
                stop_if(is_mask(&call.name))
            }
            Expr::Cast { data_type, .. } => stop_if(!self.knows_type(data_type)),
            // MySQL would take it for OR.
            Expr::BinaryOp { op: BinaryOperator::StringConcat, .. } => stop_if(self.grammar == Grammar::MySql),
            _ => ControlFlow::Continue(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(sql: &str) -> Option<String> {
        NativeQuery::parse(sql, Grammar::Postgres).map(|query| query.sql)
    }

    #[test]
    fn masks_are_taken_out_of_the_select_list() {
        let query =
            NativeQuery::parse("SELECT id, mask_hash(lower(a), '{}') AS b FROM t ORDER BY a", Grammar::Postgres)
                .unwrap();
        assert_eq!(query.sql, "SELECT id, lower(a) AS veilflow_mask_0 FROM t ORDER BY a");
        assert_eq!(query.masks[0].call, "mask_hash(veilflow_mask_0, '{}')");
        assert_eq!(query.functions, ["lower"]);
    }

    #[test]
    fn a_query_that_depends_on_masked_values_is_not_sent() {
        for sql in [
            "SELECT mask_hash(a) AS a FROM t ORDER BY a",
            "SELECT mask_hash(a) FROM t GROUP BY 1",
            "SELECT DISTINCT mask_hash(a) FROM t",
            "SELECT a FROM t WHERE mask_hash(a) = 'x'",
            "SELECT mask_hash(a) FROM t UNION SELECT a FROM t",
            "SELECT upper(mask_hash(a)) FROM t",
        ] {
            assert_eq!(sent(sql), None, "{sql}");
        }
    }

    #[test]
    fn only_a_plain_select_is_sent() {
        for sql in [
            "DELETE FROM t",
            "SELECT 1; SELECT 2",
            "SELECT a INTO u FROM t",
            "SELECT a FROM t FOR UPDATE",
            "WITH gone AS (DELETE FROM t RETURNING a) SELECT a FROM gone",
        ] {
            assert_eq!(sent(sql), None, "{sql}");
        }
    }
}
