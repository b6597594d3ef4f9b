//! Parses one SQL expression over a table, checks its columns, and prints it with safe quoting.

use std::ops::ControlFlow;

use sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, Ident, Query, UnaryOperator, Value, ValueWithSpan, VisitMut, VisitorMut,
};
use sqlparser::dialect::{GenericDialect, HiveDialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use veilflow_connectors::tokens::{BACKTICKED, tokens};
use veilflow_connectors::{Diagnostic, Grammar, Table, Type, literal, quote};

use crate::finding::suggest;
use crate::names::find_column;
use crate::sql_limits;

pub struct SqlText {
    /// The expression, with each column name quoted and in the catalog's case.
    pub sql: String,
    pub columns: Vec<usize>,
}

pub enum SqlError {
    UnknownColumn(Diagnostic),
    Other(Diagnostic),
}

impl From<SqlError> for Diagnostic {
    fn from(error: SqlError) -> Self {
        let (SqlError::UnknownColumn(diagnostic) | SqlError::Other(diagnostic)) = error;
        diagnostic
    }
}

/// A parser for SQL that will be printed again and sent to a database. It keeps numbers such as `0x04` and `0b101` as
/// they are written. sqlparser would take the first for the bytes `X'04'`, and the second for `0 AS b101`.
pub fn sql_parser<'a>(dialect: &'a dyn sqlparser::dialect::Dialect, sql: &str) -> Result<Parser<'a>, ParserError> {
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    for TokenWithSpan { token, span } in Tokenizer::new(dialect, sql).tokenize_with_location()? {
        match (tokens.last_mut().map(|last| &mut last.token), token) {
            (Some(Token::Number(number, _)), Token::Word(word)) if word.quote_style.is_none() => *number += &word.value,
            (_, Token::HexStringLiteral(digits)) if span.end.column == span.start.column + digits.len() as u64 + 2 => {
                tokens.push(TokenWithSpan::new(Token::Number(format!("0x{digits}"), false), span))
            }
            (_, token) => tokens.push(TokenWithSpan::new(token, span)),
        }
    }
    Ok(Parser::new(dialect).with_tokens_with_locations(tokens))
}

pub fn parse(text: &str, table: &Table, grammar: Grammar) -> Result<SqlText, SqlError> {
    let invalid = |message: String| {
        SqlError::Other(Diagnostic::error(message, "write one SQL expression, such as `country = 'PT'`"))
    };
    let parser_dialect: &dyn sqlparser::dialect::Dialect = match grammar {
        Grammar::Postgres => &PostgreSqlDialect {},
        Grammar::Sqlite => &SQLiteDialect {},
        Grammar::MySql => &MySqlDialect {},
        Grammar::SqlServer => &MsSqlDialect {},
        Grammar::Hive => &HiveDialect {},
        Grammar::Standard | Grammar::DataFusion => &GenericDialect,
    };
    sql_limits::check_size(text).map_err(SqlError::Other)?;
    if grammar != Grammar::Sqlite && has_binary_operator(text) {
        let message = "this SQL has the operator BINARY, which is not supported";
        return Err(SqlError::Other(Diagnostic::error(message, "write `CAST(name AS BINARY)`")));
    }
    let parsed =
        sql_parser(parser_dialect, text).and_then(|mut parser| Ok((parser.parse_expr()?, parser.peek_token().token)));
    let mut expr = match parsed {
        Ok((expr, Token::EOF)) => expr,
        Ok((_, Token::SemiColon)) => {
            return Err(invalid("this SQL has a `;`, and may not hold a second statement".into()));
        }
        Ok(_) => return Err(invalid("this SQL does not parse: it goes on after the end of the expression".into())),
        Err(error) => {
            return Err(invalid(format!(
                "this SQL does not parse: {}",
                error.to_string().replace("sql parser error: ", "")
            )));
        }
    };
    if let Some(column) = column_written_as_text(&expr, table).filter(|_| grammar == Grammar::MySql) {
        let message = format!("MySQL reads \"{column}\" as text, and not as the column of that name");
        return Err(SqlError::Other(Diagnostic::error(
            message,
            "put a column's name in backticks, and text in single quotes",
        )));
    }
    let mut binder = ColumnBinder { table, grammar, subqueries: 0, columns: Vec::new() };
    if let ControlFlow::Break(name) = expr.visit(&mut binder) {
        let names = table.columns.iter().map(|column| column.name.as_str());
        let help = suggest(&name, names, "check the spelling; text goes in single quotes");
        return Err(SqlError::UnknownColumn(Diagnostic::error(format!("{} has no column `{name}`", table.name), help)));
    }
    if grammar == Grammar::DataFusion {
        sql_limits::keep_cases_linear(&mut expr);
    }
    if expr.visit(&mut Escaper).is_break() {
        return Err(invalid("this SQL has a parameter, and parameters are not supported".into()));
    }
    Ok(SqlText { sql: expr.to_string(), columns: binder.columns })
}

/// Finds a string in double quotes that is also the name of a column. `"land" <> 'DE'` would be true of every row.
fn column_written_as_text<'a>(expr: &Expr, table: &'a Table) -> Option<&'a str> {
    let found = sqlparser::ast::visit_expressions(expr, |expr| match expr {
        Expr::Value(literal) if let Value::DoubleQuotedString(text) = &literal.value => {
            find_column(table, text).map_or(ControlFlow::Continue(()), ControlFlow::Break)
        }
        _ => ControlFlow::Continue(()),
    });
    found.break_value().map(|column| table.columns[column].name.as_str())
}

/// Finds MySQL's `BINARY a = b`, which sqlparser would take for a cast of the whole comparison.
fn has_binary_operator(sql: &str) -> bool {
    let words = tokens(&BACKTICKED, sql);
    (1..words.len()).any(|next| {
        let is_type = next > 1 && ["as", ",", "using", "set", "collate"].iter().any(|word| words[next - 2].is(word));
        let is_operator = ["and", "or", "is", "in", "not", "like", "between"].iter().any(|word| words[next].is(word));
        let is_operand = words[next].text.starts_with(|c: char| c.is_alphanumeric() || "_(`\"".contains(c));
        words[next - 1].text.eq_ignore_ascii_case("binary") && is_operand && !is_operator && !is_type
    })
}

/// Works around sqlparser's printer, which does not escape a quote after a backslash or beside another quote, and joins
/// two minus signs into a comment. Breaks at a query parameter.
struct Escaper;

impl VisitorMut for Escaper {
    type Break = ();

    fn post_visit_value(&mut self, value: &mut ValueWithSpan) -> ControlFlow<()> {
        match &value.value {
            Value::Placeholder(_) => return ControlFlow::Break(()),
            Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) | Value::NationalStringLiteral(text) => {
                value.value = Value::Placeholder(literal(text))
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(name) if name.quote_style.is_some() => *name = Ident::new(quote(&name.value)),
            Expr::UnaryOp { expr, .. } if matches!(**expr, Expr::UnaryOp { .. }) => **expr = Expr::Nested(expr.clone()),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// Resolves column names. Subqueries are skipped, and left for the source to check.
struct ColumnBinder<'a> {
    table: &'a Table,
    grammar: Grammar,
    subqueries: usize,
    columns: Vec<usize>,
}

fn text_of(constant: &Expr) -> Option<String> {
    match constant {
        Expr::Value(literal) if let Value::Number(text, _) | Value::SingleQuotedString(text) = &literal.value => {
            Some(text.clone())
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(**expr, Expr::Value(_)) => {
            Some(format!("-{expr}"))
        }
        _ => None,
    }
}

fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok() && text.ends_with(|c: char| c.is_ascii_digit())
}

/// Casts to a wide decimal. Values that no decimal can hold, such as NaN, become NULL.
fn as_decimal(expr: Expr) -> Expr {
    let data_type = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(76, 38));
    Expr::Cast { kind: CastKind::TryCast, expr: expr.into(), data_type, array: false, format: None }
}

impl ColumnBinder<'_> {
    /// Whether one of the operands is a number without quotes, in MySQL.
    fn is_mysql_number(&self, operands: &[&Expr]) -> bool {
        let is_unquoted = |operand: &&Expr| text_of(operand).is_some() && is_number(&operand.to_string());
        self.grammar == Grammar::MySql && operands.iter().any(is_unquoted)
    }

    /// Gives constants the type of the column that they are compared with, whether or not they were quoted.
    fn coerce_constants(&self, column: &mut Expr, others: Vec<&mut Expr>) {
        let Expr::Identifier(name) = &*column else { return };
        let Some(ty) = self.table.column_index(&name.value).map(|column| &self.table.columns[column].ty) else {
            return;
        };
        // DataFusion sees an unbounded numeric column as text.
        let needs_cast = *ty == Type::Numeric
            && self.grammar == Grammar::DataFusion
            && others.iter().all(|other| text_of(other).is_some_and(|text| is_number(&text)));
        if needs_cast {
            *column = as_decimal(column.clone());
        }
        for (text, constant) in others.into_iter().filter_map(|other| Some((text_of(other)?, other))) {
            let flag = ["0", "1", "false", "true"].iter().position(|word| text.eq_ignore_ascii_case(word));
            *constant = match (ty, flag) {
                _ if needs_cast => as_decimal(Expr::value(Value::SingleQuotedString(text))),
                // Without a cast, DataFusion would read the constant as a float.
                (Type::Integer { .. } | Type::Decimal { .. }, _)
                    if self.grammar == Grammar::DataFusion
                        && let Some((whole, fraction @ 1..)) = count_digits(&text) =>
                {
                    let data_type = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(
                        (whole + fraction) as u64,
                        fraction as i64,
                    ));
                    let expr = Expr::value(Value::SingleQuotedString(text)).into();
                    Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None }
                }
                (Type::Integer { .. } | Type::Float { .. } | Type::Decimal { .. }, _) if is_number(&text) => {
                    Expr::value(Value::Number(text, false))
                }
                (Type::Text { .. } | Type::Enum, _) => Expr::value(Value::SingleQuotedString(text)),
                (Type::Boolean, Some(at)) => Expr::value(Value::Boolean(at % 2 == 1)),
                _ => continue,
            };
        }
    }
}

impl VisitorMut for ColumnBinder<'_> {
    /// The name of a column that the table lacks.
    type Break = String;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<String> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<String> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        use sqlparser::ast::BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        if self.subqueries > 0 {
            return ControlFlow::Continue(());
        }
        if let Expr::CompoundIdentifier(parts) = expr
            && let [.., table, column] = &parts[..]
            && table.value.eq_ignore_ascii_case(&self.table.name.name)
        {
            *expr = Expr::Identifier(column.clone());
        }
        match expr {
            // MySQL orders text against a number by its numeric value, so the constant must stay a number.
            Expr::BinaryOp { left, op: Lt | LtEq | Gt | GtEq, right } if self.is_mysql_number(&[left, right]) => {}
            Expr::Between { low, high, .. } if self.is_mysql_number(&[low, high]) => {}
            Expr::Identifier(name) => {
                let Some(column) = find_column(self.table, &name.value) else {
                    return ControlFlow::Break(name.value.clone());
                };
                *name = Ident::with_quote('"', &self.table.columns[column].name);
                self.columns.push(column);
            }
            // A field of a struct.
            Expr::CompoundIdentifier(parts) => self.columns.extend(find_column(self.table, &parts[0].value)),
            Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } => {
                self.coerce_constants(left, vec![right]);
                self.coerce_constants(right, vec![left]);
            }
            Expr::Between { expr, low, high, .. } => self.coerce_constants(expr, vec![low, high]),
            Expr::InList { expr, list, .. } => self.coerce_constants(expr, list.iter_mut().collect()),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// Counts the digits before and after the decimal point. `None` unless the text is a plain decimal number.
pub fn count_digits(text: &str) -> Option<(usize, usize)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole = whole.strip_prefix('-').unwrap_or(whole);
    let is_plain = !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_plain.then_some((whole.len(), fraction.len()))
}
