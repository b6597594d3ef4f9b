//! The names of databases in definitions. One that reached a target would lead the copy back to the source.

use std::collections::HashSet;

use veilflow_connectors::tokens::{MYSQL, MYSQL_UNESCAPED, Token, splice, tokens};

pub fn words(sql: &str) -> Vec<Token<'_>> {
    tokens(&MYSQL, sql)
}

/// `mode` is the statement that sets the mode in which `sql` was written.
fn words_in<'a>(mode: &str, sql: &'a str) -> Vec<Token<'a>> {
    if mode.contains("NO_BACKSLASH_ESCAPES") { tokens(&MYSQL_UNESCAPED, sql) } else { words(sql) }
}

fn lower(word: &Token) -> String {
    word.value().to_lowercase()
}

/// The places of the words that start a name of several parts.
fn qualifiers<'a>(words: &'a [Token]) -> impl Iterator<Item = usize> + 'a {
    let is_name = |word: &Token| word.text.contains(|c: char| c.is_alphabetic() || c == '`') && !word.is_string();
    (0..words.len().saturating_sub(2)).filter(move |&at| {
        let continues = at > 0 && (words[at - 1].is(".") || words[at - 1].text.ends_with('@'));
        !continues && is_name(&words[at]) && words[at + 1].is(".") && is_name(&words[at + 2])
    })
}

/// Whether a name is ever the last of its parts, as that of a table, an alias or a variable is.
fn stands_alone(words: &[Token], name: &str) -> bool {
    (0..words.len()).any(|at| lower(&words[at]) == name && !words.get(at + 1).is_some_and(|next| next.is(".")))
}

/// All in lower case.
pub struct Names {
    pub database: String,
    /// Those that the user can see.
    pub databases: HashSet<String>,
    /// The database's tables, views, sequences, routines and triggers.
    pub objects: HashSet<String>,
}

impl Names {
    /// Without its definer, and without the name of its database.
    pub fn detached(&self, mode: &str, sql: &str) -> String {
        let words = words_in(mode, sql);
        let mut edits = Vec::new();
        if let Some(at) = words.iter().take(6).position(|word| word.is("DEFINER")) {
            let last = if words.get(at + 3).is_some_and(|word| word.is("@")) { at + 4 } else { at + 2 };
            edits.extend(words.get(last).map(|last| (words[at].start..last.end(), String::new())));
        }
        let is_also_a_table = stands_alone(&words, &self.database);
        for at in qualifiers(&words).filter(|&at| lower(&words[at]) == self.database) {
            if !is_also_a_table || self.objects.contains(&lower(&words[at + 2])) {
                edits.push((words[at].start..words[at + 2].start, String::new()));
            }
        }
        splice(sql, edits)
    }

    /// Why a detached statement would still reach out of the copy.
    pub fn obstacle(&self, mode: &str, sql: &str) -> Option<String> {
        let all = words_in(mode, sql);
        let is_elsewhere = |at: usize| {
            let name = lower(&all[at]);
            let follows_verb =
                at > 0 && ["join", "into", "update", "call", "from"].iter().any(|verb| all[at - 1].is(verb));
            !["new", "old", "information_schema", "performance_schema", "mariadb_schema"].contains(&name.as_str())
                && (!self.objects.contains(&name) || self.databases.contains(&name))
                && (!stands_alone(&all, &name)
                    || follows_verb && name != self.database && self.databases.contains(&name))
        };
        let builds_statements = all.iter().any(|word| word.is("PREPARE") || word.is("EXECUTE"));
        let names_database = |text: &Token| {
            let text = text.value();
            let inner = words(&text);
            let word = |at: usize| inner.get(at).map(lower).unwrap_or_default();
            (0..inner.len()).any(|at| match (word(at) == self.database, word(at + 1).as_str()) {
                (true, ".") if self.objects.contains(&word(at + 2)) => true,
                (true, "." | "") => builds_statements,
                (false, ".") => {
                    builds_statements && self.databases.contains(&word(at)) && !word(at).ends_with("_schema")
                }
                _ => false,
            })
        };
        if qualifiers(&all).any(is_elsewhere) {
            Some("it reaches into another database".into())
        } else if all.iter().filter(|word| word.text.starts_with(['\'', '"'])).any(names_database) {
            Some("it may build a statement that names a database of the source's server".into())
        } else {
            None
        }
    }
}

/// Each call of a sequence in a column's clause: where it is, and the words in its brackets.
pub fn sequence_calls<'a, 'b>(words: &'a [Token<'b>]) -> impl Iterator<Item = (usize, &'a [Token<'b>])> {
    let calls = (1..words.len())
        .filter(|&at| words[at].is("(") && (words[at - 1].is("nextval") || words[at - 1].is("lastval")));
    calls.filter_map(|at| Some((at - 1, words[at + 1..].split(|word| word.is(")")).next()?)))
}

/// A CREATE TABLE without the defaults that draw on another database's sequence, or on any if the server has none.
pub fn without_foreign_sequences(sql: &str, has_sequences: bool) -> String {
    let all = words(sql);
    let foreign = sequence_calls(&all).filter(|(_, name)| !has_sequences || name.len() > 1);
    let mut defaults: Vec<usize> =
        foreign.filter_map(|(at, _)| all[..at].iter().rposition(|word| word.is("DEFAULT"))).collect();
    defaults.dedup();
    let edits = defaults.into_iter().filter_map(|start| {
        let mut depth = 0;
        let last = all[start..].iter().find(|word| {
            depth += i32::from(word.is("(")) - i32::from(word.is(")"));
            depth == 0 && word.is(")")
        })?;
        Some((all[start].start..last.end(), String::new()))
    });
    splice(sql, edits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> Names {
        let set = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
        Names { database: "shop".into(), databases: set(&["shop"]), objects: set(&["t", "shop", "noted"]) }
    }

    #[test]
    fn the_database_is_taken_out_of_every_name() {
        let trigger = "CREATE DEFINER=`a`@`%` TRIGGER Shop.noted AFTER INSERT ON `shop` . t # don't\n SET @a = 1--1, @b = shop.later()";
        assert_eq!(
            names().detached("", trigger),
            "CREATE  TRIGGER noted AFTER INSERT ON t # don't\n SET @a = 1--1, @b = later()"
        );
        assert_eq!(names().detached("NO_BACKSLASH_ESCAPES", r"DO 'c:\', shop.f(), 'x'"), r"DO 'c:\', f(), 'x'");
        let view = "select `shop`.`shop`.`id`, shop.name from `shop`.`shop`";
        assert_eq!(names().detached("", view), "select `shop`.`id`, shop.name from `shop`");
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
