//! What keeps users' SQL within the stack and the memory.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::functions::{regex, string, unicode};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::sql::sqlparser::ast::{self, CastKind, Expr, Value, VisitMut, visit_expressions_mut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use veilflow_connectors::{Budget, Concern, Error, format_bytes};

use crate::to_datafusion;

const MOST_BYTES: usize = 1 << 20;
/// A chain of operators nests, and everything that walks it recurses.
const MOST_DEPTH: usize = 500;

/// What lies between a pair of brackets.
#[derive(Default)]
struct Level {
    /// The queries and tables that are joined.
    tables: usize,
    /// The ANDs and ORs of the present item of a list, the other operators of their present operand, and the
    /// deepest operand so far.
    links: usize,
    operators: usize,
    operand: usize,
    /// The deepest bracket in the present operand.
    inner: usize,
    deepest: usize,
}

impl Level {
    fn end_operand(&mut self) {
        self.operand = self.operand.max(std::mem::take(&mut self.operators) + std::mem::take(&mut self.inner));
    }

    fn end_item(&mut self) -> usize {
        self.end_operand();
        self.deepest = self.deepest.max(std::mem::take(&mut self.links) + std::mem::take(&mut self.operand));
        self.tables + self.deepest
    }
}

/// About how deep the tree of some SQL is, without building it.
fn depth(tokens: &[Token]) -> usize {
    use Keyword::{
        AND, AT, BETWEEN, COLLATE, DIV, ELSE, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, OR, THEN, UNION, WHEN, XOR,
    };
    let (mut level, mut outer) = (Level::default(), Vec::new());
    for token in tokens {
        match token {
            Token::LParen => outer.push(std::mem::take(&mut level)),
            Token::RParen if let Some(around) = outer.pop() => {
                let inside = std::mem::replace(&mut level, around).end_item();
                level.inner = level.inner.max(inside + 1);
            }
            Token::Comma => _ = level.end_item(),
            Token::Word(word) => match word.keyword {
                UNION | INTERSECT | EXCEPT | JOIN => level.tables += 1,
                WHEN | THEN | ELSE => _ = level.end_item(),
                AND | OR | XOR => {
                    level.end_operand();
                    level.links += 1;
                }
                IS | IN | LIKE | ILIKE | BETWEEN | COLLATE | AT | DIV => level.operators += 1,
                _ => {}
            },
            Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) => {}
            _ => level.operators += 1,
        }
    }
    outer.iter_mut().map(|level| level.end_item() + 1).sum::<usize>() + level.end_item()
}

pub fn check_size(sql: &str) -> Result<(), Concern> {
    // What cannot be split into tokens is left for the parser to refuse.
    let mut tokens = Vec::new();
    let is_too_deep = sql.len() <= MOST_BYTES && {
        _ = Tokenizer::new(&GenericDialect, sql).tokenize_with_location_into_buf(&mut tokens);
        depth(&tokens.into_iter().map(|token| token.token).collect::<Vec<_>>()) > MOST_DEPTH + 8
    };
    match sql.len() > MOST_BYTES || is_too_deep {
        true => Err(Concern::error(
            format!("this SQL is over 1 MiB, or has a chain of over {MOST_DEPTH} operators"),
            "a list of values goes in IN (...)",
        )),
        false => Ok(()),
    }
}

/// DataFusion turns a CASE of true and false into ANDs and ORs that repeat all earlier conditions in each branch.
pub fn keep_cases_linear(sql: &mut impl VisitMut) {
    const FEW_BRANCHES: usize = 8;
    let flag = |result: &Expr| match result {
        Expr::Value(constant) if let Value::Boolean(flag) = constant.value => Some(flag),
        _ => None,
    };
    let cast = |expr: &mut Expr, data_type| {
        let inner = std::mem::replace(expr, Expr::value(Value::Null));
        *expr = Expr::Cast { kind: CastKind::Cast, expr: inner.into(), data_type, array: false, format: None };
    };
    _ = visit_expressions_mut(sql, |expr| {
        if let Expr::Case { conditions, else_result, .. } = expr
            && conditions.len() > FEW_BRANCHES
            && conditions.iter().any(|branch| flag(&branch.result).is_some())
        {
            let results = conditions.iter_mut().map(|branch| &mut branch.result).chain(else_result.as_deref_mut());
            results.for_each(|result| cast(result, ast::DataType::Int(None)));
            cast(expr, ast::DataType::Boolean);
        }
        ControlFlow::<()>::Continue(())
    });
}

/// The functions that can make much of little, in versions that refuse to fill the memory.
pub fn bounded_functions(budget: Budget) -> impl Iterator<Item = ScalarUDF> {
    let all = [string::repeat(), string::replace(), unicode::lpad(), unicode::rpad(), regex::regexp_replace()];
    all.into_iter().map(move |inner| Bounded { inner, most_bytes: budget.working_bytes() }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    inner: Arc<ScalarUDF>,
    most_bytes: usize,
}

impl Bounded {
    /// The least that the results will take. That of a pattern is known only afterwards.
    fn size(&self, arguments: &[ArrayRef]) -> Result<usize> {
        let text = |at: usize| cast(&arguments[at], &DataType::Utf8);
        let numbers = || -> Result<Vec<usize>> {
            let numbers = cast(&arguments[1], &DataType::Int64)?;
            Ok(numbers.as_primitive::<Int64Type>().iter().map(|number| number.unwrap_or(0).max(0) as usize).collect())
        };
        let sizes: Vec<usize> = match self.name() {
            "lpad" | "rpad" => numbers()?,
            "repeat" => text(0)?
                .as_string::<i32>()
                .iter()
                .zip(numbers()?)
                .map(|(text, times)| text.map_or(0, str::len).saturating_mul(times))
                .collect(),
            "replace" => {
                let all = [text(0)?, text(1)?, text(2)?];
                let [whole, from, to] = all.each_ref().map(|values| values.as_string::<i32>());
                (0..whole.len())
                    .map(|row| whole.value(row).matches(from.value(row)).count() * to.value(row).len())
                    .collect()
            }
            _ => Vec::new(),
        };
        Ok(sizes.into_iter().fold(0, usize::saturating_add))
    }

    fn admit(&self, bytes: usize) -> Result<()> {
        let message = || {
            format!(
                "`{}` gives {} of text at once, which is too much for the memory budget",
                self.name(),
                format_bytes(bytes as u64)
            )
        };
        if bytes <= self.most_bytes {
            Ok(())
        } else {
            Err(to_datafusion(Error::new(message(), "make shorter values, or raise `--memory`")))
        }
    }
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.admit(self.size(&ColumnarValue::values_to_arrays(&call.args)?)?)?;
        let results = self.inner.invoke_with_args(call)?;
        self.admit(results.to_array(1)?.get_buffer_memory_size()).map(|()| results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chains_are_limited_and_lists_are_not() {
        let chain = |term: &str, between: &str, count: usize| vec![term; count].join(between);
        for (term, between) in
            [("a = 1", " OR "), ("a", " - "), ("a", "::int / "), ("SELECT 1, 2", " UNION "), ("a", " IS NULL = ")]
        {
            assert!(check_size(&chain(term, between, 200)).is_ok(), "{between}");
            assert!(check_size(&chain(term, between, 2000)).is_err(), "{between}");
        }
        assert!(check_size(&"(".repeat(2000)).is_err());
        assert!(check_size(&format!("a IN ({})", chain("-1", ", ", 50_000))).is_ok());
        assert!(check_size(&format!("CASE {} END", chain("WHEN a = 1 AND b = 'x + y' THEN 1", " ", 5000))).is_ok());
    }
}
