//! Parses SQLite's stored CREATE statements, which are its only record of checks and generated columns.

use veilflow_connectors::tokens::{SQLITE, Token, tokens};

/// The tokens from the opening parenthesis at the start to the matching closing one, inclusive.
fn parenthesized<'a, 'b>(words: &'b [Token<'a>]) -> &'b [Token<'a>] {
    let mut depth = 0;
    let end = words.iter().position(|token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth == 0
    });
    &words[..end.map_or(words.len(), |end| end + 1)]
}

fn source_text<'a>(sql: &'a str, words: &[Token]) -> &'a str {
    words.first().zip(words.last()).map_or("", |(first, last)| &sql[first.start..last.end()])
}

pub fn has_word(sql: &str, word: &str) -> bool {
    tokens(&SQLITE, sql).iter().any(|token| token.is(word))
}

/// The value of the option `name = value` in a statement.
pub fn option(sql: &str, name: &str) -> Option<String> {
    tokens(&SQLITE, sql)
        .windows(3)
        .find(|window| window[0].is(name) && window[1].is("="))
        .map(|window| window[2].value())
}

/// The words and names in a statement, in lower case.
pub fn mentioned_names(sql: &str) -> std::collections::HashSet<String> {
    let words = tokens(&SQLITE, sql).into_iter();
    words.filter(|token| !token.is_string()).map(|token| token.value().to_ascii_lowercase()).collect()
}

/// The name, if any, and the parenthesized condition of each check constraint.
pub fn checks(sql: &str) -> Vec<(Option<String>, &str)> {
    let words = tokens(&SQLITE, sql);
    let check = |at: usize| {
        let is_named = at > 1 && words[at - 2].is("CONSTRAINT");
        (is_named.then(|| words[at - 1].value()), source_text(sql, parenthesized(&words[at + 1..])))
    };
    (0..words.len()).filter(|&at| words[at].is("CHECK")).map(check).collect()
}

/// The expression of each generated column, by column index.
pub fn generated_expressions(sql: &str) -> std::collections::HashMap<usize, &str> {
    let words = tokens(&SQLITE, sql);
    let mut expressions = std::collections::HashMap::new();
    let mut column = 0;
    let mut rest = words.iter().position(|token| token.is("(")).map_or(&[][..], |open| &words[open + 1..]);
    while let [first, after @ ..] = rest {
        column += usize::from(first.is(","));
        expressions.extend(first.is("AS").then(|| (column, source_text(sql, parenthesized(after)))));
        rest = &rest[if first.is("(") { parenthesized(rest).len() } else { 1 }..];
    }
    expressions
}
