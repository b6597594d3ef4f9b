//! Prepares a query that the source database can run whole. Masking functions in the select list are taken out, and are
//! applied to the result afterwards.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident,
    ObjectName, OrderByKind, Query, Select, SelectItem, SetExpr, Statement, TableFactor, Visit, Visitor,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use veilflow_connectors::Grammar;
use veilflow_connectors::tokens::{BACKTICKED, Token, tokens};
use veilflow_planner::{sql_limits, sql_parser};

use crate::incompatibilities::mentions;

pub struct NativeQuery {
    pub sql: String,
    /// The names of the functions that the query calls, in lower case.
    pub functions: Vec<String>,
    pub masks: Vec<ResultMask>,
}

/// A masking function that was taken out of the select list.
pub struct ResultMask {
    /// The name of the unmasked value's column in the database's result.
    pub column: String,
    /// The SQL of the masking call, with `column` as its first argument.
    pub call: String,
    pub output_name: String,
    has_alias: bool,
}

impl NativeQuery {
    /// Returns `None` if the query needs DataFusion, or is not a plain SELECT.
    pub fn parse(sql: &str, grammar: Grammar) -> Option<Self> {
        sql_limits::check_size(sql).ok()?;
        let mut query = parse_select(sql)?;
        let masks = take_masks(&mut query)?;
        let mut checker = PushdownChecker { grammar, functions: Vec::new() };
        query.visit(&mut checker).continue_value()?;
        let mut sql = without_masks(sql, &masks)?;
        // The text is sent only if it parses to the syntax tree that was checked.
        if parse_select(&sql)? != query {
            return None;
        }
        // MariaDB ignores the order of a subquery that has no limit.
        let has_limit = query.limit_clause.is_some() || query.fetch.is_some();
        if grammar == Grammar::MySql && query.order_by.is_some() && !has_limit {
            sql += &format!(" LIMIT {}", u64::MAX);
        }
        Some(Self { sql, functions: checker.functions, masks })
    }
}

/// Returns the user's text with each masking call replaced by its first argument, and without comments. Printing the
/// syntax tree instead would change whatever sqlparser misreads: `n notnull` would become `n AS notnull`.
fn without_masks(sql: &str, masks: &[ResultMask]) -> Option<String> {
    let all_tokens = tokens(&BACKTICKED, sql);
    let mut rest = &all_tokens[..=all_tokens.iter().rposition(|token| !token.is(";"))?];
    let mut parts = Vec::new();
    for mask in masks {
        let is_call = |pair: &[Token]| pair[0].value().to_lowercase().starts_with("mask_") && pair[1].is("(");
        let (before, call) = rest.split_at(rest.windows(2).position(is_call)?);
        let arguments = &call[2..];
        let value = &arguments[..position_outside_brackets(arguments, &[",", ")"])?];
        rest = &arguments[position_outside_brackets(arguments, &[")"])? + 1..];
        if mask.has_alias {
            rest = rest.get(if rest.first()?.is("as") { 2 } else { 1 }..)?;
        }
        parts.extend([text_of(before), text_of(value), format!("AS {}", mask.column)]);
    }
    parts.push(text_of(rest));
    Some(parts.join(" "))
}

fn position_outside_brackets(tokens: &[Token], wanted: &[&str]) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().position(|token| {
        let is_wanted = depth == 0 && wanted.contains(&token.text);
        depth += i32::from(["(", "["].contains(&token.text)) - i32::from([")", "]"].contains(&token.text));
        is_wanted
    })
}

/// Joins tokens, with one space wherever they were apart.
fn text_of(tokens: &[Token]) -> String {
    let mut text = String::new();
    for (index, token) in tokens.iter().enumerate() {
        if index > 0 && tokens[index - 1].end() < token.start {
            text.push(' ');
        }
        text += token.text;
    }
    text
}

fn parse_select(sql: &str) -> Option<Query> {
    match <[Statement; 1]>::try_from(sql_parser(&GenericDialect, sql).ok()?.parse_statements().ok()?) {
        Ok([Statement::Query(query)]) => Some(*query),
        _ => None,
    }
}

fn unqualified_name(name: &ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(|ident| ident.value.to_lowercase()).unwrap_or_default()
}

fn is_mask(name: &ObjectName) -> bool {
    unqualified_name(name).starts_with("mask_")
}

/// Takes the masking calls out of the select list. Returns `None` if the rest of the query depends on a masked value.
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
        let has_alias = matches!(item, SelectItem::ExprWithAlias { .. });
        let column = format!("veilflow_mask_{}", masks.len());
        let mut call = call.clone();
        let value = replace_first_argument(&mut call, Expr::Identifier(Ident::new(&column)))?;
        *item = SelectItem::ExprWithAlias { expr: value, alias: Ident::new(&column) };
        masks.push(ResultMask { column, call: call.to_string(), output_name, has_alias });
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

/// Replaces a masking call's first argument, and returns it. Returns `None` unless the other arguments are constants.
fn replace_first_argument(call: &mut Function, replacement: Expr) -> Option<Expr> {
    let FunctionArguments::List(list) = &mut call.args else { return None };
    let is_constant =
        |argument: &FunctionArg| matches!(argument, FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(_))));
    match &mut list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(value)), options @ ..] if options.iter().all(is_constant) => {
            Some(std::mem::replace(value, replacement))
        }
        _ => None,
    }
}

/// An ORDER BY or GROUP BY key can refer to an output column by alias or by position.
fn may_name_a_mask(key: &Expr, masks: &[ResultMask]) -> bool {
    masks.iter().any(|mask| mentions(key, &mask.output_name)) || matches!(key, Expr::Value(_) | Expr::Nested(_))
}

/// Collects the names of the functions, and stops at anything that must not be sent to the database.
struct PushdownChecker {
    grammar: Grammar,
    functions: Vec<String>,
}

fn stop_if(is_unsupported: bool) -> ControlFlow<()> {
    if is_unsupported { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

impl PushdownChecker {
    /// Whether the database can run a cast to `ty`. `BYTEA` requests Veilflow's comparison by bytes, and SQLite casts
    /// to a number if it does not know the type.
    fn supports_cast_to(&self, ty: &DataType) -> bool {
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

impl Visitor for PushdownChecker {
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
                self.functions.push(unqualified_name(name));
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(call) => {
                self.functions.push(unqualified_name(&call.name));
                stop_if(is_mask(&call.name))
            }
            Expr::Cast { data_type, .. } => stop_if(!self.supports_cast_to(data_type)),
            // MySQL would interpret `||` as OR.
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
    fn a_query_is_sent_as_it_is_written() {
        let sql = "SELECT 0x04, 0X1F, 0b101, 1e3, X'04', n notnull, 'a' 'b', j->>'k' FROM t WHERE c <> 'a''''b'";
        assert_eq!(sent(sql).unwrap(), sql);
        assert_eq!(sent("SELECT 1 -- one\n+ /* two */ 2;").unwrap(), "SELECT 1 + 2");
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
