//! What the session's user may do. The server's catalog shows nothing of what it has no right to.

use veilflow_connectors::tokens::{BACKTICKED, Token, tokens};
use veilflow_connectors::{Catalog, Concern, Result};
use veilflow_sql::Session;

pub struct Grants {
    database: String,
    all: Vec<Grant>,
}

struct Grant {
    /// In upper case. Rights to some columns alone are left out.
    rights: Vec<String>,
    /// `None` for all. A grant on a whole database has a pattern, as LIKE does.
    database: Option<String>,
    table: Option<String>,
    /// It takes a global right back for one database.
    revokes: bool,
}

impl Grant {
    fn parse(line: &str) -> Option<Self> {
        let words = tokens(&BACKTICKED, line);
        let (rights, place) = words.split_at(words.iter().position(|word| word.is("ON"))?);
        let ([verb, rights @ ..], [_, database, dot, table, ..]) = (rights, place) else { return None };
        let name = |word: &Token| (!word.is("*")).then(|| word.value());
        let spelled = |right: &[Token]| right.iter().map(|word| word.text).collect::<Vec<_>>().join(" ");
        let rights = rights.split(|word| word.is(",")).map(spelled).collect();
        dot.is(".").then(|| Self { rights, database: name(database), table: name(table), revokes: verb.is("REVOKE") })
    }

    fn has(&self, right: &str) -> bool {
        self.rights.iter().any(|held| held == right || held == "ALL PRIVILEGES")
    }

    fn covers(&self, database: &str, table: Option<&str>) -> bool {
        match (&self.database, &self.table) {
            (None, _) => true,
            (Some(pattern), None) => is_like(database.as_bytes(), pattern.as_bytes()),
            (Some(name), Some(only)) => name == database && Some(only.as_str()) == table,
        }
    }
}

fn is_like(name: &[u8], pattern: &[u8]) -> bool {
    match (name, pattern) {
        (_, [b'%', rest @ ..]) => (0..=name.len()).any(|skipped| is_like(&name[skipped..], rest)),
        ([_, name @ ..], [b'_', rest @ ..]) => is_like(name, rest),
        ([first, name @ ..], [b'\\', wanted, rest @ ..] | [wanted, rest @ ..]) => {
            first.eq_ignore_ascii_case(wanted) && is_like(name, rest)
        }
        _ => name.is_empty() && pattern.is_empty(),
    }
}

impl Grants {
    /// With those of its active roles.
    pub fn of(session: &mut dyn Session) -> Result<Self> {
        let lines = match session.texts("SHOW GRANTS", 1) {
            Err(error) if error.message.contains("--skip-grant-tables") => vec!["GRANT ALL PRIVILEGES ON *.*".into()],
            rows => rows?.concat(),
        };
        Ok(Self::parse(session.texts("SELECT DATABASE()", 1)?.concat().concat(), &lines))
    }

    fn parse(database: String, lines: &[String]) -> Self {
        Self { database, all: lines.iter().filter_map(|line| Grant::parse(line)).collect() }
    }

    /// On a table, or on the whole database.
    pub fn allow(&self, right: &str, table: Option<&str>) -> bool {
        // Of several patterns that match the database, the server applies only the most exact.
        let exactness = |grant: &Grant| {
            Some(
                grant
                    .database
                    .as_ref()
                    .filter(|_| grant.table.is_none() && !grant.revokes)?
                    .find('%')
                    .unwrap_or(usize::MAX),
            )
        };
        let covering = || self.all.iter().filter(|grant| grant.covers(&self.database, table));
        let most = covering().filter_map(exactness).max();
        let held =
            || covering().filter(|grant| grant.has(right) && (exactness(grant).is_none() || exactness(grant) == most));
        let is_revoked = held().any(|grant| grant.revokes);
        held().any(|grant| !grant.revokes && (grant.database.is_some() || !is_revoked))
    }

    pub fn allow_everywhere(&self, right: &str) -> bool {
        let held = || self.all.iter().filter(|grant| grant.has(right));
        held().any(|grant| grant.database.is_none()) && !held().any(|grant| grant.revokes)
    }

    pub fn note_unseen(&self, catalog: &mut Catalog) {
        for table in &mut catalog.tables {
            let rights = ["SELECT", "INSERT", "UPDATE", "REFERENCES"];
            table.unseen_columns = (!rights.iter().any(|right| self.allow(right, Some(&table.name.name)))).then(|| {
                let message = format!("the source's user has rights to some columns of {} alone, and cannot see its other columns, nor all of its definition", table.name);
                Concern::warning(message, "grant it SELECT on the table, and exclude columns in the flow")
            });
        }
        catalog.unseen_keys = (!["SELECT", "REFERENCES"].iter().any(|right| self.allow_everywhere(right))).then(|| {
            let message =
                "the source's user cannot see the foreign keys of other databases, which may refer to these rows";
            Concern::error(
                message,
                "grant it `REFERENCES ON *.*`, which shows it their keys, and SELECT on each table that has such a key",
            )
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rights_are_found_at_each_level() {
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
        let rights = ["SELECT", "CREATE", "CREATE VIEW", "TRIGGER", "UPDATE", "INSERT", "EXECUTE"];
        let allowed = |table| rights.into_iter().filter(|right| grants.allow(right, table)).collect::<Vec<_>>();
        assert_eq!(allowed(None), ["CREATE VIEW", "TRIGGER"]);
        assert_eq!(allowed(Some("t")), ["CREATE VIEW", "TRIGGER", "INSERT"]);
        assert!(grants.allow_everywhere("CREATE VIEW") && !grants.allow_everywhere("SELECT"));
    }
}
