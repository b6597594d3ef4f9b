//! Splits SQL from a catalog into tokens, so that names in it can be found and replaced.

use std::ops::Range;

use sqlparser::dialect::{Dialect, MySqlDialect};
use sqlparser::tokenizer::{self, Location, TokenWithSpan, Tokenizer};

/// The lexical rules of a system. Unlike sqlparser's own dialects, a `Lexer` tokenizes the inside of PostgreSQL's `$$`
/// bodies, and treats MySQL's `/*! */` as a comment.
#[derive(Debug)]
pub struct Lexer {
    name_quotes: &'static str,
    /// Whether `#` starts a comment, and `--` starts one only before a space.
    has_mysql_comments: bool,
    has_backslash_escapes: bool,
}

pub const STANDARD: Lexer = Lexer { name_quotes: "\"", has_mysql_comments: false, has_backslash_escapes: false };
pub const SQLITE: Lexer = Lexer { name_quotes: "\"`[", ..STANDARD };
pub const BACKTICKED: Lexer = Lexer { name_quotes: "\"`", ..STANDARD };
pub const MYSQL: Lexer = Lexer { name_quotes: "`", has_mysql_comments: true, has_backslash_escapes: true };
/// MySQL in the mode `NO_BACKSLASH_ESCAPES`.
pub const MYSQL_UNESCAPED: Lexer = Lexer { has_backslash_escapes: false, ..MYSQL };

impl Dialect for Lexer {
    fn dialect(&self) -> std::any::TypeId {
        if self.has_mysql_comments { MySqlDialect {}.dialect() } else { std::any::TypeId::of::<Self>() }
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_ascii_alphabetic() || "_$".contains(c) || !c.is_ascii()
    }

    fn is_identifier_part(&self, c: char) -> bool {
        self.is_identifier_start(c) || c.is_ascii_digit()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        self.name_quotes.contains(c)
    }

    fn supports_numeric_prefix(&self) -> bool {
        true
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        self.has_mysql_comments
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.has_backslash_escapes
    }
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
}

/// Splits SQL into tokens, skipping comments. It never fails: a character that starts no token, such as a lone quote,
/// becomes a token of its own.
pub fn tokens<'a>(lexer: &Lexer, sql: &'a str) -> Vec<Token<'a>> {
    let mut result = Vec::new();
    let mut start = 0;
    while start < sql.len() {
        let mut parsed = Vec::new();
        let _ = Tokenizer::new(lexer, &sql[start..]).with_unescape(false).tokenize_with_location_into_buf(&mut parsed);
        for TokenWithSpan { token, span } in parsed {
            let text = text_between(&sql[start..], span.start, span.end);
            // The letter in front of `N'text'` or `X'0a'` becomes a token of its own.
            let prefix = usize::from(text.starts_with(char::is_alphabetic) && text.ends_with(['\'', '"']));
            if !matches!(token, tokenizer::Token::Whitespace(_)) {
                let parts =
                    [Token { text: &text[..prefix], start }, Token { text: &text[prefix..], start: start + prefix }];
                result.extend(parts.into_iter().filter(|part| !part.text.is_empty()));
            }
            start += text.len();
        }
        if let Some(stray) = sql[start..].chars().next() {
            result.push(Token { text: &sql[start..start + stray.len_utf8()], start });
            start += stray.len_utf8();
        }
    }
    result
}

/// Converts sqlparser's line and character positions to a slice. `rest` is the text from `start` onwards.
fn text_between(rest: &str, start: Location, end: Location) -> &str {
    let lines = (end.line - start.line) as usize;
    let last_line: usize = rest.split_inclusive('\n').take(lines).map(str::len).sum();
    let chars = (end.column - if lines == 0 { start.column } else { 1 }) as usize;
    &rest[..last_line + rest[last_line..].chars().take(chars).map(char::len_utf8).sum::<usize>()]
}

/// Returns the first word of a statement, in lower case.
pub fn first_word(sql: &str) -> String {
    tokens(&STANDARD, sql).into_iter().find(|token| !token.is(";")).map(Token::value).unwrap_or_default()
}

/// Returns all tokens, unquoted and in lower case.
pub fn words_of(sql: &str) -> Vec<String> {
    tokens(&BACKTICKED, sql).into_iter().map(|token| token.value().to_lowercase()).collect()
}

impl Token<'_> {
    pub fn end(self) -> usize {
        self.start + self.text.len()
    }

    pub fn is(self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_string(self) -> bool {
        self.text.starts_with('\'')
    }

    /// Returns the text inside the quotes, or the lowercased text of an unquoted token.
    pub fn value(self) -> String {
        let inside = self.text.get(1..self.text.len() - 1);
        match (self.text.get(..1), inside) {
            (Some(quote @ ("'" | "\"" | "`")), Some(inside)) => inside.replace(&quote.repeat(2), quote),
            (Some("["), Some(inside)) => inside.into(),
            _ => self.text.to_ascii_lowercase(),
        }
    }
}

/// Splits the parenthesized list at the start of `words` at its commas. Also returns the tokens after the list.
pub fn split_list<'a, 'b>(words: &'a [Token<'b>]) -> Option<(Vec<&'a [Token<'b>]>, &'a [Token<'b>])> {
    words.first().filter(|word| word.is("("))?;
    let mut items = Vec::new();
    let mut start = 1;
    let mut depth = 0;
    for (at, word) in words.iter().enumerate() {
        depth += i32::from(word.is("(") || word.is("[")) - i32::from(word.is(")") || word.is("]"));
        if depth == 0 || depth == 1 && word.is(",") {
            items.extend((at > start).then(|| &words[start..at]));
            start = at + 1;
        }
        if depth == 0 {
            return Some((items, &words[start..]));
        }
    }
    None
}

/// Returns the tokens after `phrase`, if `words` starts with it.
pub fn after<'a, 'b>(words: &'a [Token<'b>], phrase: &str) -> Option<&'a [Token<'b>]> {
    phrase.split(' ').try_fold(words, |rest, expected| {
        rest.split_first().filter(|(word, _)| word.is(expected)).map(|(_, rest)| rest)
    })
}

/// Returns the position of the first `phrase` that is outside all parentheses.
fn find_outside_parentheses(words: &[Token], phrase: &str) -> Option<usize> {
    let mut depth = 0;
    (0..words.len()).find(|&at| {
        let is_match = depth == 0 && after(&words[at..], phrase).is_some();
        depth += i32::from(words[at].is("(")) - i32::from(words[at].is(")"));
        is_match
    })
}

/// Returns the tokens after the first `phrase` that is outside all parentheses.
pub fn following<'a, 'b>(words: &'a [Token<'b>], phrase: &str) -> Option<&'a [Token<'b>]> {
    after(&words[find_outside_parentheses(words, phrase)?..], phrase)
}

/// Returns the tokens up to the first of these phrases that is outside all parentheses.
pub fn before<'a, 'b>(words: &'a [Token<'b>], phrases: &[&str]) -> &'a [Token<'b>] {
    &words[..phrases.iter().filter_map(|phrase| find_outside_parentheses(words, phrase)).min().unwrap_or(words.len())]
}

/// The part of `sql` that its tokens `words` cover.
pub fn span<'a>(sql: &'a str, words: &[Token]) -> &'a str {
    words.first().zip(words.last()).map_or("", |(first, last)| &sql[first.start..last.end()])
}

/// Replaces ranges of `sql`. The `edits` must be in order, and must not overlap.
pub fn splice(sql: &str, edits: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let mut result = String::new();
    let mut next = 0;
    for (span, text) in edits {
        result.extend([&sql[next..span.start], &text]);
        next = span.end;
    }
    result + &sql[next..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(lexer: &Lexer, sql: &str) -> String {
        let tokens = tokens(lexer, sql);
        assert!(tokens.iter().all(|token| &sql[token.start..token.end()] == token.text));
        tokens.iter().map(|token| token.text).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn each_system_has_its_own_quotes_and_comments() {
        assert_eq!(
            split(&STANDARD, "$$ é.\"a\"\"b\" -- c\r\n'x\ny'::t /* d */ $$"),
            "$$|é|.|\"a\"\"b\"|'x\ny'|::|t|$$"
        );
        assert_eq!(split(&SQLITE, "[a b].`c` N'd'"), "[a b]|.|`c`|N|'d'");
        assert_eq!(split(&MYSQL, "2db.1t--1 'a\\'b' # c\n/*!5 d */ e"), "2db|.|1t|-|-|1|'a\\'b'|e");
        assert_eq!(split(&MYSQL_UNESCAPED, "'a\\' b"), "'a\\'|b");
    }

    #[test]
    fn the_text_after_a_lone_quote_is_still_read() {
        assert_eq!(split(&STANDARD, "it's (a)._b source.t"), "it|'|s|(|a|)|.|_b|source|.|t");
    }
}
