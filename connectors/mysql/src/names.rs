//! Finds and removes database names in definitions. A name left in would make the copy refer to the source.

use std::collections::HashSet;

use veilflow_connectors::tokens::{MYSQL, MYSQL_UNESCAPED, Token, splice, tokens};

pub fn tokenize(sql: &str) -> Vec<Token<'_>> {
    tokens(&MYSQL, sql)
}

/// `mode` is the statement that sets the `sql_mode` under which `sql` was written.
pub fn tokenize_in_mode<'a>(mode: &str, sql: &'a str) -> Vec<Token<'a>> {
    if mode.contains("NO_BACKSLASH_ESCAPES") { tokens(&MYSQL_UNESCAPED, sql) } else { tokenize(sql) }
}

fn lower(word: &Token) -> String {
    word.value().to_lowercase()
}

/// The indexes of the tokens that start a qualified name.
fn qualifiers<'a>(words: &'a [Token]) -> impl Iterator<Item = usize> + 'a {
    let is_name = |word: &Token| word.text.contains(|c: char| c.is_alphabetic() || c == '`') && !word.is_string();
    (0..words.len().saturating_sub(2)).filter(move |&at| {
        let continues = at > 0 && (words[at - 1].is(".") || words[at - 1].text.ends_with('@'));
        !continues && is_name(&words[at]) && words[at + 1].is(".") && is_name(&words[at + 2])
    })
}

/// Whether `name` occurs anywhere without a dot after it, as a table, an alias or a variable does.
fn occurs_as_last_part(words: &[Token], name: &str) -> bool {
    (0..words.len()).any(|at| lower(&words[at]) == name && !words.get(at + 1).is_some_and(|next| next.is(".")))
}

/// The names that a definition may refer to, all in lower case.
pub struct NameScope {
    pub database: String,
    /// The databases that the user can see.
    pub databases: HashSet<String>,
    /// The database's tables, views, sequences, routines and triggers.
    pub objects: HashSet<String>,
}

impl NameScope {
    /// Removes the DEFINER clause and the source database's name from a statement.
    pub fn unqualified(&self, mode: &str, sql: &str) -> String {
        let words = tokenize_in_mode(mode, sql);
        let mut edits = Vec::new();
        if let Some(at) = words.iter().take(6).position(|word| word.is("DEFINER")) {
            let last = if words.get(at + 3).is_some_and(|word| word.is("@")) { at + 4 } else { at + 2 };
            edits.extend(words.get(last).map(|last| (words[at].start..last.end(), String::new())));
        }
        let is_also_a_table = occurs_as_last_part(&words, &self.database);
        for at in qualifiers(&words).filter(|&at| lower(&words[at]) == self.database) {
            if !is_also_a_table || self.objects.contains(&lower(&words[at + 2])) {
                edits.push((words[at].start..words[at + 2].start, String::new()));
            }
        }
        splice(sql, edits)
    }

    /// Explains why an unqualified statement may still refer to something outside the copy, if it may.
    pub fn obstacle(&self, mode: &str, sql: &str) -> Option<String> {
        let words = tokenize_in_mode(mode, sql);
        let is_other_database = |at: usize| {
            let name = lower(&words[at]);
            let follows_verb =
                at > 0 && ["join", "into", "update", "call", "from"].iter().any(|verb| words[at - 1].is(verb));
            !["new", "old", "information_schema", "performance_schema", "mariadb_schema"].contains(&name.as_str())
                && (!self.objects.contains(&name) || self.databases.contains(&name))
                && (!occurs_as_last_part(&words, &name)
                    || follows_verb && name != self.database && self.databases.contains(&name))
        };
        let has_dynamic_sql = words.iter().any(|word| word.is("PREPARE") || word.is("EXECUTE"));
        let mentions_database = |text: &Token| {
            let text = text.value();
            let inner = tokenize(&text);
            let word = |at: usize| inner.get(at).map(lower).unwrap_or_default();
            (0..inner.len()).any(|at| match (word(at) == self.database, word(at + 1).as_str()) {
                (true, ".") if self.objects.contains(&word(at + 2)) => true,
                (true, "." | "") => has_dynamic_sql,
                (false, ".") => has_dynamic_sql && self.databases.contains(&word(at)) && !word(at).ends_with("_schema"),
                _ => false,
            })
        };
        if qualifiers(&words).any(is_other_database) {
            Some("it reaches into another database".into())
        } else if words.iter().filter(|word| word.text.starts_with(['\'', '"'])).any(mentions_database) {
            Some("it may build a statement that names a database of the source's server".into())
        } else {
            None
        }
    }
}

/// Finds the sequence calls in a column's clause. Yields the index of each call and the tokens of its argument.
pub fn sequence_calls<'a, 'b>(words: &'a [Token<'b>]) -> impl Iterator<Item = (usize, &'a [Token<'b>])> {
    let calls = (1..words.len())
        .filter(|&at| words[at].is("(") && (words[at - 1].is("nextval") || words[at - 1].is("lastval")));
    calls.filter_map(|at| Some((at - 1, words[at + 1..].split(|word| word.is(")")).next()?)))
}

/// Removes from a CREATE TABLE the defaults that use another database's sequence, or any sequence if the target server
/// does not support sequences.
pub fn without_foreign_sequences(sql: &str, has_sequences: bool) -> String {
    let words = tokenize(sql);
    let foreign = sequence_calls(&words).filter(|(_, name)| !has_sequences || name.len() > 1);
    let mut defaults: Vec<usize> =
        foreign.filter_map(|(at, _)| words[..at].iter().rposition(|word| word.is("DEFAULT"))).collect();
    defaults.dedup();
    let edits = defaults.into_iter().filter_map(|start| {
        let mut depth = 0;
        let last = words[start..].iter().find(|word| {
            depth += i32::from(word.is("(")) - i32::from(word.is(")"));
            depth == 0 && word.is(")")
        })?;
        Some((words[start].start..last.end(), String::new()))
    });
    splice(sql, edits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> NameScope {
        let set = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
        NameScope { database: "shop".into(), databases: set(&["shop"]), objects: set(&["t", "shop", "noted"]) }
    }

    #[test]
    fn the_database_is_taken_out_of_every_name() {
        let trigger = "CREATE DEFINER=`a`@`%` TRIGGER Shop.noted AFTER INSERT \
                       ON `shop` . t # don't\n SET @a = 1--1, @b = shop.later()";
        assert_eq!(
            names().unqualified("", trigger),
            "CREATE  TRIGGER noted AFTER INSERT ON t # don't\n SET @a = 1--1, @b = later()"
        );
        assert_eq!(names().unqualified("NO_BACKSLASH_ESCAPES", r"DO 'c:\', shop.f(), 'x'"), r"DO 'c:\', f(), 'x'");
        let view = "select `shop`.`shop`.`id`, shop.name from `shop`.`shop`";
        assert_eq!(names().unqualified("", view), "select `shop`.`id`, shop.name from `shop`");
    }

    #[test]
    fn what_reaches_out_of_the_copy_is_an_obstacle() {
        for sql in [
            "INSERT INTO audit.log VALUES (1)",
            "SELECT 1 FROM t, audit.log",
            "CALL run('DELETE FROM shop.t')",
            "EXECUTE IMMEDIATE CONCAT(\"DROP TABLE `shop`.\", name)",
        ] {
            assert!(names().obstacle("", sql).is_some(), "{sql}");
        }
        for sql in [
            "SELECT x.a, 1.5, .5, @@session.sql_mode, NEW.b FROM t x",
            "SELECT 'shop.example.org', t.nextval",
            "SELECT 1 FROM information_schema.TABLES",
        ] {
            assert_eq!(names().obstacle("", sql), None, "{sql}");
        }
    }

    #[test]
    fn a_default_keeps_only_a_sequence_of_the_copy() {
        let sql = "(`a` int DEFAULT nextval(`s`), `b` int DEFAULT (nextval(`shop`.`s`) + 1) COMMENT 'b')";
        assert_eq!(without_foreign_sequences(sql, true), "(`a` int DEFAULT nextval(`s`), `b` int  COMMENT 'b')");
        assert_eq!(without_foreign_sequences(sql, false), "(`a` int , `b` int  COMMENT 'b')");
    }
}
