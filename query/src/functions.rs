//! Corrects or refuses calls to functions whose meaning differs between a database and DataFusion.

use std::ops::ControlFlow;

use datafusion::common::{Result, ScalarValue};
use datafusion::functions::string::expr_fn::rtrim;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, when};
use datafusion::sql::sqlparser::ast::{self, VisitMut, visit_expressions_mut};
use veilflow_connectors::{Grammar, Type};

use crate::incompatibilities::refuse;
use crate::origin::Scope;

const TEXT_FUNCTIONS: &str =
    "character_length lower upper initcap left right reverse md5 substr replace strpos translate lpad rpad
                         repeat split_part starts_with";

/// Rewrites calls to use the DataFusion functions that have the same meaning as in `grammar`.
pub fn translate_calls(query: &mut impl VisitMut, grammar: Option<Grammar>) {
    let named = |name: &str| ast::ObjectName::from(vec![ast::Ident::new(name)]);
    _ = visit_expressions_mut(query, |expr| {
        match (grammar, &mut *expr) {
            (Some(Grammar::Postgres | Grammar::MySql), ast::Expr::AtTimeZone { timestamp, time_zone }) => {
                let args = [time_zone, timestamp].map(|part| ast::FunctionArg::Unnamed((**part).clone().into()));
                let list =
                    ast::FunctionArgumentList { duplicate_treatment: None, args: args.into(), clauses: Vec::new() };
                *expr = ast::Expr::Function(ast::Function {
                    name: named("timezone"),
                    uses_odbc_syntax: false,
                    parameters: ast::FunctionArguments::None,
                    args: ast::FunctionArguments::List(list),
                    filter: None,
                    null_treatment: None,
                    over: None,
                    within_group: Vec::new(),
                });
            }
            (Some(Grammar::MySql), ast::Expr::Function(call)) => match call.name.to_string().to_lowercase().as_str() {
                "length" => call.name = named("octet_length"),
                "std" | "stddev" => call.name = named("stddev_pop"),
                "variance" => call.name = named("var_pop"),
                "log" if matches!(&call.args, ast::FunctionArguments::List(list) if list.args.len() == 1) => {
                    call.name = named("ln")
                }
                _ => {}
            },
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
}

fn string_literal(expr: &Expr) -> &str {
    expr.as_literal().and_then(|value| value.try_as_str().flatten()).unwrap_or_default()
}

/// PostgreSQL strips the padding from a `char(n)` value that is used as text.
fn unpad(value: &mut Expr, scope: Scope) {
    let is_padded = scope
        .origin(value)
        .is_some_and(|origin| !origin.is_derived && matches!(origin.column().ty, Type::Text { padded: true, .. }));
    if is_padded && scope.grammar == Some(Grammar::Postgres) {
        *value = rtrim(vec![value.clone()]);
    }
}

pub fn correct(mut expr: Expr, scope: Scope) -> Result<Expr> {
    match &mut expr {
        Expr::BinaryExpr(concatenation) if concatenation.op == Operator::StringConcat => {
            [&mut concatenation.left, &mut concatenation.right].into_iter().for_each(|part| unpad(part, scope))
        }
        Expr::ScalarFunction(call) if scope.grammar.is_some() => {
            check_call(call, scope)?;
            if let Some(value) = scope.clock.and_then(|clock| clock.function_value(call.name(), scope.grammar)) {
                return Ok(value);
            }
            if TEXT_FUNCTIONS.split_whitespace().any(|name| name == call.name()) {
                call.args.iter_mut().for_each(|argument| unpad(argument, scope));
            }
            let propagates_null =
                scope.grammar == Some(Grammar::MySql) && matches!(call.name(), "concat" | "greatest" | "least");
            if propagates_null
                && let Some(has_no_null) = call.args.iter().cloned().map(Expr::is_not_null).reduce(Expr::and)
            {
                return when(has_no_null, expr).end();
            }
        }
        _ => {}
    }
    Ok(expr)
}

fn check_call(call: &ScalarFunction, scope: Scope) -> Result<()> {
    let is_mysql = scope.grammar == Some(Grammar::MySql);
    let is_portable = |specifier: &str| specifier.starts_with(|c| "YymdHISTjabp".contains(c));
    match (call.name(), &call.args[..]) {
        ("to_char", [_, format]) if !string_literal(format).contains('%') => {
            refuse("a format of `to_char` with no `%`", "write it as for strftime, such as '%Y-%m'")
        }
        ("to_char", [_, format]) if is_mysql && !string_literal(format).split('%').skip(1).all(is_portable) => {
            let help = "use only %Y, %m, %d, %H, %S and %T, or use `extract`";
            refuse("a date format that MySQL reads in another way", help)
        }
        ("date_part", [part, _]) if is_mysql && string_literal(part).eq_ignore_ascii_case("week") => {
            refuse("a week number", "group by `date_trunc('week', ...)`, which starts on Mondays")
        }
        ("date_part", [part, _])
            if scope.grammar == Some(Grammar::Postgres) && string_literal(part).eq_ignore_ascii_case("second") =>
        {
            let help = "extract `microsecond`, which includes the seconds";
            refuse("`extract` of a second, which loses its fraction", help)
        }
        ("date_part", [part, span])
            if !string_literal(part).eq_ignore_ascii_case("epoch")
                && matches!(span.get_type(&scope.schema()), Ok(arrow::datatypes::DataType::Duration(_))) =>
        {
            refuse("`extract` of a part of a difference between two times", "extract its `epoch`, which is in seconds")
        }
        ("substr", [_, start, ..])
            if (is_mysql || scope.grammar == Some(Grammar::Sqlite))
                && start.as_literal().is_some_and(|start| *start < ScalarValue::Int64(Some(1))) =>
        {
            refuse("a substring that starts before the first character", "write `right` to count from the end")
        }
        _ => Ok(()),
    }
}
