//! Limits users' SQL, so that it cannot exhaust the stack or the memory.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion_common::Result;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion_functions::{regex, string, unicode};
use sqlparser::ast::{Expr, VisitMut, visit_expressions_mut};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};
use veilflow_connectors::{Budget, Diagnostic, Error, format_bytes};

use crate::to_datafusion;

const MAX_SQL_BYTES: usize = 1 << 20;
/// A chain of operators parses to a nested tree, and all code that walks the tree is recursive.
const MAX_DEPTH: usize = 500;
const MAX_BRACKETS: usize = 48;
/// Each nesting level of these doubles the work: the parser tries a cast in two ways, and DataFusion's planner
/// duplicates the arguments of the others.
const DOUBLING_KEYWORDS: [&str; 7] = ["cast", "try_cast", "coalesce", "nvl", "ifnull", "nullif", "between"];
const MAX_DOUBLINGS: usize = 12;

/// The counters for the tokens between one pair of brackets.
#[derive(Default)]
struct BracketLevel {
    /// The number of joins and set operations.
    joins: usize,
    /// The number of ANDs and ORs in the current list item.
    connectives: usize,
    /// The number of other operators in the current operand of an AND or OR.
    operators: usize,
    /// The depth of the deepest operand so far in the current list item.
    operand_depth: usize,
    /// The depth of the deepest bracket in the current operand.
    inner: usize,
    deepest: usize,
}

impl BracketLevel {
    fn end_operand(&mut self) {
        self.operand_depth =
            self.operand_depth.max(std::mem::take(&mut self.operators) + std::mem::take(&mut self.inner));
    }

    fn end_item(&mut self) -> usize {
        self.end_operand();
        self.deepest =
            self.deepest.max(std::mem::take(&mut self.connectives) + std::mem::take(&mut self.operand_depth));
        self.joins + self.deepest
    }
}

/// Estimates the depth of the syntax tree without building it.
fn depth(tokens: &[Token]) -> usize {
    use Keyword::{
        AND, AT, BETWEEN, COLLATE, DIV, ELSE, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, OR, THEN, UNION, WHEN, XOR,
    };
    let mut level = BracketLevel::default();
    let mut outer = Vec::new();
    for token in tokens {
        match token {
            Token::LParen => outer.push(std::mem::take(&mut level)),
            Token::RParen if let Some(enclosing) = outer.pop() => {
                let inside = std::mem::replace(&mut level, enclosing).end_item();
                level.inner = level.inner.max(inside + 1);
            }
            Token::Comma => _ = level.end_item(),
            Token::Word(word) => match word.keyword {
                UNION | INTERSECT | EXCEPT | JOIN => level.joins += 1,
                WHEN | THEN | ELSE => _ = level.end_item(),
                AND | OR | XOR => {
                    level.end_operand();
                    level.connectives += 1;
                }
                IS | IN | LIKE | ILIKE | BETWEEN | COLLATE | AT | DIV => level.operators += 1,
                _ => {}
            },
            Token::Number(..) | Token::SingleQuotedString(_) => {}
            _ => level.operators += 1,
        }
    }
    outer.iter_mut().map(|level| level.end_item() + 1).sum::<usize>() + level.end_item()
}

/// Returns the maximum nesting of all brackets, and of the brackets that double the work.
fn nesting(tokens: &[Token]) -> (usize, usize) {
    let is_doubling_keyword = |word: &str| DOUBLING_KEYWORDS.iter().any(|name| word.eq_ignore_ascii_case(name));
    let doubles = |token: &Token| matches!(token, Token::Word(word) if is_doubling_keyword(&word.value));
    // For each open bracket: whether it doubles the work, and the deepest nesting of such brackets inside it.
    let mut open = Vec::<(bool, usize)>::new();
    let mut deepest = 0;
    let mut max_doublings = 0;
    for (at, token) in tokens.iter().enumerate() {
        match (token, open.last_mut()) {
            (Token::LParen, _) => open.push((at > 0 && doubles(&tokens[at - 1]), 0)),
            (Token::RParen, Some(&mut (is_doubling, inside))) => {
                open.pop();
                let total = inside + usize::from(is_doubling);
                open.last_mut().into_iter().for_each(|outer| outer.1 = outer.1.max(total));
                max_doublings = max_doublings.max(total);
            }
            (Token::Word(word), Some(innermost)) if word.keyword == Keyword::BETWEEN => innermost.0 = true,
            _ => {}
        }
        deepest = deepest.max(open.len());
    }
    (deepest, max_doublings.max(open.iter().filter(|(is_doubling, _)| *is_doubling).count()))
}

pub fn check_size(sql: &str) -> Result<(), Diagnostic> {
    let refusal = |what: String| {
        Err(Diagnostic::error(format!("this SQL {what}"), "split it up; a list of values goes in IN (...)"))
    };
    if sql.len() > MAX_SQL_BYTES {
        return refusal("is over 1 MiB".into());
    }
    // A tokenizer error is ignored here, because the parser reports it.
    let mut tokens = Vec::new();
    _ = Tokenizer::new(&GenericDialect, sql).tokenize_with_location_into_buf(&mut tokens);
    let tokens: Vec<Token> =
        tokens.into_iter().map(|token| token.token).filter(|token| !matches!(token, Token::Whitespace(_))).collect();
    match nesting(&tokens) {
        _ if depth(&tokens) > MAX_DEPTH + 8 => refusal(format!("has a chain of over {MAX_DEPTH} operators")),
        (brackets, _) if brackets > MAX_BRACKETS => refusal(format!("nests over {MAX_BRACKETS} brackets")),
        (_, doublings) if doublings > MAX_DOUBLINGS => {
            refusal(format!("nests over {MAX_DOUBLINGS} of {}", DOUBLING_KEYWORDS.join(", ")))
        }
        _ => Ok(()),
    }
}

/// Prevents quadratic growth. DataFusion rewrites a CASE of constants into ANDs and ORs that repeat all earlier
/// conditions in each branch. Wrapping one result in another CASE disables that rewrite.
pub fn keep_cases_linear(sql: &mut impl VisitMut) {
    const MAX_UNCHANGED_BRANCHES: usize = 8;
    _ = visit_expressions_mut(sql, |expr| {
        if let Expr::Case { conditions, case_token, end_token, operand, .. } = expr
            && conditions.len() > MAX_UNCHANGED_BRANCHES
            && conditions.iter().all(|branch| matches!(branch.result, Expr::Value(_) | Expr::UnaryOp { .. }))
        {
            let case_token = case_token.clone();
            let end_token = end_token.clone();
            let operand = operand.clone();
            conditions[0].result =
                Expr::Case { case_token, end_token, operand, conditions: conditions[..1].to_vec(), else_result: None };
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Wraps the functions whose output can be far larger than their input, so that they respect the memory budget.
pub fn bounded_functions(budget: Budget) -> impl Iterator<Item = ScalarUDF> {
    let all = [string::repeat(), string::replace(), unicode::lpad(), unicode::rpad(), regex::regexp_replace()];
    all.into_iter().map(move |inner| BoundedUdf { inner, max_bytes: budget.working_bytes() }.into())
}

/// These functions build lists of any length. They exist only if another Cargo feature has enabled them.
pub const UNBOUNDED_FUNCTIONS: [&str; 6] =
    ["array_repeat", "list_repeat", "array_resize", "list_resize", "range", "generate_series"];
const LONG_CONSTANT_BYTES: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq, Hash)]
struct BoundedUdf {
    inner: Arc<ScalarUDF>,
    max_bytes: usize,
}

impl BoundedUdf {
    /// A lower bound on the size of the results. The size for `regexp_replace` is known only after the call.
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

    fn check_budget(&self, bytes: usize) -> Result<()> {
        if bytes <= self.max_bytes {
            return Ok(());
        }
        let size = format_bytes(bytes as u64);
        let message =
            format!("`{}` gives {size} of text at once, which is too much for the memory budget", self.name());
        Err(to_datafusion(Error::new(message, "make shorter values, or raise `--memory`")))
    }
}

impl ScalarUDFImpl for BoundedUdf {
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
        // A constant result is later copied into every row of a batch.
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let size = self.size(&ColumnarValue::values_to_arrays(&call.args)?)?;
        self.check_budget(if is_constant && size > LONG_CONSTANT_BYTES {
            size.saturating_mul(Budget::BATCH_ROWS)
        } else {
            size
        })?;
        let results = self.inner.invoke_with_args(call)?;
        self.check_budget(results.to_array(1)?.get_buffer_memory_size()).map(|()| results)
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
        let nest = |call: &str, depth: usize| format!("{}a{}", call.repeat(depth), ", 1)".repeat(depth));
        assert!(check_size(&nest("coalesce(", 20)).is_err() && check_size(&nest("round(", 20)).is_ok());
        assert!(check_size(&format!("a IN ({})", chain("-1", ", ", 50_000))).is_ok());
        assert!(check_size(&format!("CASE {} END", chain("WHEN a = 1 AND b = 'x + y' THEN 1", " ", 5000))).is_ok());
    }
}
