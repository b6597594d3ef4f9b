//! Reads the privileges of the session's user. The server's catalog hides objects on which the user has none.

use veilflow_connectors::tokens::{BACKTICKED, Token, tokens};
use veilflow_connectors::{Catalog, Diagnostic, Result};
use veilflow_sql::Session;

pub struct Grants {
    database: String,
    grants: Vec<Grant>,
}

struct Grant {
    /// The privileges, in upper case. Column privileges are ignored.
    privileges: Vec<String>,
    /// `None` for a global grant. In a database-level grant, this is a LIKE pattern.
    database: Option<String>,
    table: Option<String>,
    /// Whether this is a partial revoke, which withdraws a global privilege for one database.
    is_revoke: bool,
}

impl Grant {
    fn parse(line: &str) -> Option<Self> {
        let words = tokens(&BACKTICKED, line);
        let (privileges, object) = words.split_at(words.iter().position(|word| word.is("ON"))?);
        let ([verb, privileges @ ..], [_, database, dot, table, ..]) = (privileges, object) else { return None };
        let name = |word: &Token| (!word.is("*")).then(|| word.value());
        let join_words = |privilege: &[Token]| privilege.iter().map(|word| word.text).collect::<Vec<_>>().join(" ");
        let privileges = privileges.split(|word| word.is(",")).map(join_words).collect();
        let is_revoke = verb.is("REVOKE");
        dot.is(".").then(|| Self { privileges, database: name(database), table: name(table), is_revoke })
    }

    fn has(&self, privilege: &str) -> bool {
        self.privileges.iter().any(|granted| granted == privilege || granted == "ALL PRIVILEGES")
    }

    fn covers(&self, database: &str, table: Option<&str>) -> bool {
        match (&self.database, &self.table) {
            (None, _) => true,
            (Some(pattern), None) => is_like(database.as_bytes(), pattern.as_bytes()),
            (Some(name), Some(granted_table)) => name == database && Some(granted_table.as_str()) == table,
        }
    }
}

fn is_like(name: &[u8], pattern: &[u8]) -> bool {
    match (name, pattern) {
        (_, [b'%', rest @ ..]) => (0..=name.len()).any(|skipped| is_like(&name[skipped..], rest)),
        ([_, name @ ..], [b'_', rest @ ..]) => is_like(name, rest),
        ([first, name @ ..], [b'\\', expected, rest @ ..] | [expected, rest @ ..]) => {
            first.eq_ignore_ascii_case(expected) && is_like(name, rest)
        }
        _ => name.is_empty() && pattern.is_empty(),
    }
}

impl Grants {
    /// Reads the user's privileges, including those of the active roles.
    pub fn of(session: &mut dyn Session) -> Result<Self> {
        let lines = match session.texts("SHOW GRANTS", 1) {
            Err(error) if error.message.contains("--skip-grant-tables") => vec!["GRANT ALL PRIVILEGES ON *.*".into()],
            rows => rows?.concat(),
        };
        Ok(Self::parse(session.texts("SELECT DATABASE()", 1)?.concat().concat(), &lines))
    }

    fn parse(database: String, lines: &[String]) -> Self {
        Self { database, grants: lines.iter().filter_map(|line| Grant::parse(line)).collect() }
    }

    /// Whether the user has a privilege on a table, or on the whole database if `table` is `None`.
    pub fn allow(&self, privilege: &str, table: Option<&str>) -> bool {
        // If several patterns match the database, the server applies only the most specific one.
        let specificity = |grant: &Grant| {
            let pattern = grant.database.as_ref().filter(|_| grant.table.is_none() && !grant.is_revoke)?;
            Some(pattern.find('%').unwrap_or(usize::MAX))
        };
        let covering = || self.grants.iter().filter(|grant| grant.covers(&self.database, table));
        let max_specificity = covering().filter_map(specificity).max();
        let matching = || {
            covering().filter(|grant| {
                grant.has(privilege) && (specificity(grant).is_none() || specificity(grant) == max_specificity)
            })
        };
        let is_revoked = matching().any(|grant| grant.is_revoke);
        matching().any(|grant| !grant.is_revoke && (grant.database.is_some() || !is_revoked))
    }

    pub fn allow_everywhere(&self, privilege: &str) -> bool {
        let matching = || self.grants.iter().filter(|grant| grant.has(privilege));
        matching().any(|grant| grant.database.is_none()) && !matching().any(|grant| grant.is_revoke)
    }

    pub fn note_unseen(&self, catalog: &mut Catalog) {
        for table in &mut catalog.tables {
            let privileges = ["SELECT", "INSERT", "UPDATE", "REFERENCES"];
            table.hidden_columns_reason =
                (!privileges.iter().any(|privilege| self.allow(privilege, Some(&table.name.name)))).then(|| {
                    let message = format!(
                        "the source's user has only column privileges on {}, \
                                       and cannot see its other columns or its full definition",
                        table.name
                    );
                    Diagnostic::warning(message, "grant it SELECT on the table, and exclude columns in the flow")
                });
        }
        catalog.hidden_keys_reason =
            (!["SELECT", "REFERENCES"].iter().any(|privilege| self.allow_everywhere(privilege))).then(|| {
                let message =
                    "the source's user cannot see the foreign keys of other databases, which may refer to these rows";
                Diagnostic::error(
                    message,
                    "grant it `REFERENCES ON *.*`, which makes those keys visible, \
                 and SELECT on each table that has such a key",
                )
            });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn privileges_are_found_at_each_level() {
        let lines = [
            "GRANT SELECT, CREATE VIEW ON *.* TO `u`@`%`",
            r"GRANT TRIGGER ON `sho%\_eu`.* TO `u`@`%`",
            "GRANT ALL PRIVILEGES ON `shopxeu`.* TO `u`@`%`",
            "GRANT UPDATE (`a`, `b`), INSERT ON `shop_eu`.`t` TO `u`@`%`",
            "GRANT EXECUTE ON PROCEDURE `shop_eu`.`p` TO `u`@`%`",
            "REVOKE SELECT ON `shop_eu`.* FROM `u`@`%`",
            "GRANT `role`@`%` TO `u`@`%`",
        ];
        let grants = Grants::parse("shop_eu".into(), &lines.map(String::from));
        let privileges = ["SELECT", "CREATE", "CREATE VIEW", "TRIGGER", "UPDATE", "INSERT", "EXECUTE"];
        let allowed =
            |table| privileges.into_iter().filter(|privilege| grants.allow(privilege, table)).collect::<Vec<_>>();
        assert_eq!(allowed(None), ["CREATE VIEW", "TRIGGER"]);
        assert_eq!(allowed(Some("t")), ["CREATE VIEW", "TRIGGER", "INSERT"]);
        assert!(grants.allow_everywhere("CREATE VIEW") && !grants.allow_everywhere("SELECT"));
    }
}
