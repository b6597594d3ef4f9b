//! Finds the parts of the statements that SQLite keeps, which are all that it tells of checks and expressions.

use veilflow_connectors::tokens::{SQLITE, Token, tokens};

/// The tokens up to the bracket that closes the first of these, with it.
fn bracketed<'a, 'b>(all: &'b [Token<'a>]) -> &'b [Token<'a>] {
    let mut depth = 0;
    let end = all.iter().position(|token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth == 0
    });
    &all[..end.map_or(all.len(), |end| end + 1)]
}

fn text<'a>(sql: &'a str, some: &[Token]) -> &'a str {
    some.first().zip(some.last()).map_or("", |(first, last)| &sql[first.start..last.end()])
}

pub fn has_word(sql: &str, word: &str) -> bool {
    tokens(&SQLITE, sql).iter().any(|token| token.is(word))
}

/// What follows `name =`.
pub fn option(sql: &str, name: &str) -> Option<String> {
    tokens(&SQLITE, sql)
        .windows(3)
        .find(|window| window[0].is(name) && window[1].is("="))
        .map(|window| window[2].value())
}

/// The words and names in a statement, in lower case.
pub fn mentions(sql: &str) -> std::collections::HashSet<String> {
    let all = tokens(&SQLITE, sql).into_iter();
    all.filter(|token| !token.is_string()).map(|token| token.value().to_ascii_lowercase()).collect()
}

/// Each check's name, if it has one, and its condition in brackets.
pub fn checks(sql: &str) -> Vec<(Option<String>, &str)> {
    let all = tokens(&SQLITE, sql);
    let check = |at: usize| {
        let is_named = at > 1 && all[at - 2].is("CONSTRAINT");
        (is_named.then(|| all[at - 1].value()), text(sql, bracketed(&all[at + 1..])))
    };
    (0..all.len()).filter(|&at| all[at].is("CHECK")).map(check).collect()
}

/// The expression of each generated column, by the column's place.
pub fn expressions(sql: &str) -> std::collections::HashMap<usize, &str> {
    let all = tokens(&SQLITE, sql);
    let mut found = std::collections::HashMap::new();
    let mut column = 0;
    let mut rest = all.iter().position(|token| token.is("(")).map_or(&[][..], |open| &all[open + 1..]);
    while let [first, after @ ..] = rest {
        column += usize::from(first.is(","));
        found.extend(first.is("AS").then(|| (column, text(sql, bracketed(after)))));
        rest = &rest[if first.is("(") { bracketed(rest).len() } else { 1 }..];
    }
    found
}
