//! Finds where each statement of a dump ends, by the rules of `psql`.

#[derive(Default)]
pub struct StatementSplitter {
    pub statement: String,
    /// The text that closes the string, quoted name or comment that the last line left open.
    closer: Option<String>,
    /// Whether that string is one in which a backslash escapes.
    has_escapes: bool,
    parentheses: i32,
    /// How many BEGIN and CASE of a function's body are open.
    blocks: u32,
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$' || !character.is_ascii()
}

impl StatementSplitter {
    /// Adds a line. Returns the statement, without its semicolon, if it ends there, and what follows it in that line.
    pub fn push<'a>(&mut self, line: &'a str) -> Option<(String, &'a str)> {
        let mut rest = line;
        while let Some(first) = rest.chars().next() {
            let length = match (self.closer.take(), first) {
                (Some(closer), _) => self.skip_quoted(rest, closer),
                (_, ';') if self.parentheses <= 0 && self.blocks == 0 => {
                    let statement = std::mem::take(self).statement + &line[..line.len() - rest.len()];
                    return Some((statement, &rest[1..]));
                }
                _ if rest.starts_with("--") => rest.len(),
                _ => self.skip_token(rest, first, &line[..line.len() - rest.len()]),
            };
            rest = &rest[length..];
        }
        self.statement.extend([line, "\n"]);
        None
    }

    fn skip_quoted(&mut self, text: &str, closer: String) -> usize {
        let escape = text.find('\\').filter(|_| self.has_escapes);
        match text.find(&closer) {
            Some(end) if escape.is_none_or(|escape| end < escape) => end + closer.len(),
            _ => {
                self.closer = Some(closer);
                escape.map_or(text.len(), |escape| text.ceil_char_boundary((escape + 2).min(text.len())))
            }
        }
    }

    /// `before` is the part of the line that precedes `text`.
    fn skip_token(&mut self, text: &str, first: char, before: &str) -> usize {
        let word_length = |text: &str| text.find(|character| !is_word_character(character)).unwrap_or(text.len());
        let dollar_quote = text.strip_prefix('$').and_then(|rest| rest[..word_length(rest)].find('$'));
        let (closer, length) = match first {
            '\'' | '"' => (&text[..1], 1),
            '/' if text.starts_with("/*") => ("*/", 2),
            _ if let Some(tag_length) = dollar_quote => (&text[..tag_length + 2], tag_length + 2),
            _ if is_word_character(first) => {
                let word = &text[..word_length(text)];
                self.count_block(word, before);
                return word.len();
            }
            _ => {
                self.parentheses += i32::from(first == '(') - i32::from(first == ')');
                return first.len_utf8();
            }
        };
        self.has_escapes =
            first == '\'' && before.strip_suffix('E').is_some_and(|rest| !rest.ends_with(is_word_character));
        self.closer = Some(closer.into());
        length
    }

    /// A body that starts with BEGIN ATOMIC has semicolons outside any quotes.
    fn count_block(&mut self, word: &str, before: &str) {
        match word {
            "ATOMIC" if before.ends_with("BEGIN ") => self.blocks += 1,
            "CASE" if self.blocks > 0 => self.blocks += 1,
            "END" => self.blocks = self.blocks.saturating_sub(1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_semicolon_ends_a_statement_only_outside_quotes_comments_and_bodies() {
        for statement in [
            "SELECT 'a;''b', \"c;\", E'\\';' /* ; */ -- ;\n1",
            "CREATE FUNCTION f(a$b int) AS $x$\n ; $$ ; $1\n$x$",
            "CREATE FUNCTION f()\n BEGIN ATOMIC\n SELECT CASE WHEN a THEN 1 END;\nEND",
            "CREATE RULE r DO (a; b)",
        ] {
            let mut splitter = StatementSplitter::default();
            let text = format!("{statement}; rest");
            let ended: Vec<_> = text.lines().filter_map(|line| splitter.push(line)).collect();
            assert_eq!(ended, [(statement.to_owned(), " rest")]);
        }
    }
}
