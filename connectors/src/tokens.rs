//! Splits the SQL that a catalog gives into tokens, to find and change the names in it.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// `others` has the comments and quotes that standard SQL lacks, or reads in another way.
fn lexer(others: &str) -> Regex {
    let pattern = format!(
        r#"(?s){others}--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*"|[0-9A-Za-z_$\x{{80}}-\x{{10FFFF}}]+|[-+*/<>=~!@#%^&|?]+|[^ \t\r\n]"#
    );
    Regex::new(&pattern).expect("the pattern is fixed")
}

pub static STANDARD: LazyLock<Regex> = LazyLock::new(|| lexer(""));
pub static SQLITE: LazyLock<Regex> = LazyLock::new(|| lexer(r"`(?:[^`]|``)*`|\[[^\]]*\]|"));
pub static BACKTICKED: LazyLock<Regex> = LazyLock::new(|| lexer("`(?:[^`]|``)*`|"));
/// MySQL's, in the mode `NO_BACKSLASH_ESCAPES`.
pub static BACKTICKED_COMMENTED: LazyLock<Regex> = LazyLock::new(|| lexer(r"`(?:[^`]|``)*`|#[^\n]*\n|"));
/// MySQL's, in which a backslash escapes, `#` starts a comment, and `--` starts one only before a space.
pub static BACKTICKED_ESCAPED: LazyLock<Regex> =
    LazyLock::new(|| lexer(r#"`(?:[^`]|``)*`|'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*"|#[^\n]*\n|--+[^\s'"`-]|"#));

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
}

/// Without comments.
pub fn tokens<'a>(lexer: &Regex, sql: &'a str) -> Vec<Token<'a>> {
    let found = lexer.find_iter(sql).map(|found| Token { text: found.as_str(), start: found.start() });
    let is_comment = |text: &str| text.starts_with("--") || text.starts_with("/*") || text.ends_with('\n');
    found.filter(|token| !is_comment(token.text)).collect()
}

/// In lower case.
pub fn first_word(sql: &str) -> String {
    tokens(&STANDARD, sql).into_iter().find(|token| !token.is(";")).map(Token::value).unwrap_or_default()
}

/// Without quotes, and in lower case.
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

    /// What is inside its quotes, or else itself in lower case.
    pub fn value(self) -> String {
        let inside = self.text.get(1..self.text.len() - 1);
        match (self.text.get(..1), inside) {
            (Some(quote @ ("'" | "\"" | "`")), Some(inside)) => inside.replace(&quote.repeat(2), quote),
            (Some("["), Some(inside)) => inside.into(),
            _ => self.text.to_ascii_lowercase(),
        }
    }
}

/// `edits` are in order, and do not overlap.
pub fn splice(sql: &str, edits: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let mut done = String::new();
    let mut next = 0;
    for (span, text) in edits {
        done.extend([&sql[next..span.start], &text]);
        next = span.end;
    }
    done + &sql[next..]
}
