//! Keeps the target's triggers from firing for the rows of a load.
//!
//! MySQL cannot disable a trigger, and other sessions may write to its table during the load. Each trigger is therefore
//! replaced temporarily by one that does the same in every session except the load's.

use std::collections::HashSet;

use veilflow_connectors::{Error, Result, TableName};
use veilflow_sql::{Session, Toggle};

use crate::definitions;
use crate::grants::Grants;
use crate::names::tokenize_in_mode;

/// Returns a toggle for each of these tables that has triggers.
pub fn toggles(session: &mut dyn Session, tables: &HashSet<&TableName>) -> Result<Vec<Toggle>> {
    let dialect = session.dialect();
    let grants = Grants::of(session)?;
    let mut toggles = Vec::new();
    if let Some(table) = tables.iter().filter(|table| !grants.allow("TRIGGER", Some(&table.name))).min() {
        let message =
            format!("the target's user may not see whether {table} has triggers, which would change its rows");
        return Err(Error::new(message, "grant it TRIGGER on the database"));
    }
    let all_triggers = definitions::triggers(session)?;
    let by_table = all_triggers.chunk_by(|one, other| one[0] == other[0]);
    for triggers in by_table.filter(|rows| tables.contains(&TableName::bare(&rows[0][0]))) {
        // Without the lock, a write could occur between dropping a trigger and creating its replacement.
        let table = &triggers[0][0];
        if !grants.allow("LOCK TABLES", None) {
            let message =
                format!("the target's user may not lock {table} while its triggers are replaced for the load");
            return Err(Error::new(message, "grant it LOCK TABLES on the database"));
        }
        let mut off = vec![format!("LOCK TABLES {} WRITE", dialect.quote(table))];
        off.extend(triggers.iter().map(|row| format!("DROP TRIGGER IF EXISTS {}", dialect.quote(&row[1]))));
        let mut on = off.clone();
        for name in triggers.iter().map(|row| &row[1]) {
            check_definer(session, name)?;
            let [settings, create] = definition(session, name)?;
            let guarded =
                with_load_guard(&create, &settings).ok_or_else(|| Error::internal("a trigger has no body"))?;
            for (statements, create) in [(&mut off, guarded), (&mut on, create)] {
                statements.extend([
                    settings.clone(),
                    create,
                    "SET NAMES utf8mb4".into(),
                    dialect.write_dialect.settings.concat(),
                ]);
            }
        }
        off.extend(["UNLOCK TABLES".into(), "SET @veilflow_loads = 1".into()]);
        on.extend(["UNLOCK TABLES".into(), "SET @veilflow_loads = NULL".into()]);
        toggles.push(Toggle { off, on, redefined: Some(redefined_triggers(session, table)?) });
    }
    Ok(toggles)
}

/// A FROM clause for the table's triggers that keep a present name, and have neither the present body nor the guard.
fn redefined_triggers(session: &mut dyn Session, table: &str) -> Result<String> {
    const NAME: &str = "SHA2(TRIGGER_NAME, 224)";
    const BODY: &str = "SHA2(ACTION_STATEMENT, 224)";
    let of_table = format!(
        "information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE() AND EVENT_OBJECT_TABLE = {}",
        session.dialect().literal(table)
    );
    let hashes = session.texts(&format!("SELECT {NAME}, {BODY} FROM {of_table}"), 2)?.concat().join(",");
    Ok(format!(
        "{of_table} AND FIND_IN_SET({NAME}, '{hashes}') AND NOT FIND_IN_SET({BODY}, '{hashes}') \
         AND ACTION_STATEMENT NOT LIKE '%@veilflow_loads%'"
    ))
}

/// Returns two statements: one restores the settings under which a trigger was created, and the other creates it.
pub fn definition(session: &mut dyn Session, trigger: &str) -> Result<[String; 2]> {
    let dialect = session.dialect();
    let unreadable = |error: Error| match error.is_transient {
        true => error,
        false => Error::new(
            format!("the definition of the target's trigger {trigger} cannot be read as text"),
            "write any bytes in it as hexadecimal literals",
        ),
    };
    let row =
        session.texts(&format!("SHOW CREATE TRIGGER {}", dialect.quote(trigger)), 6).map_err(unreadable)?.concat();
    let [_, mode, create, client, collation, database_collation] = &row[..] else {
        return Err(Error::altered_during_run());
    };
    let has_variables = veilflow_connectors::words_of(create).iter().any(|word| word == "declare");
    if has_variables && session.texts("SELECT @@collation_database", 1)?.concat() != [database_collation.as_str()] {
        let message = format!(
            "the target's trigger {trigger} was created when the database's collation was {database_collation}, \
             and its variables would change if it were recreated"
        );
        return Err(Error::new(message, "drop and recreate the trigger yourself, and check that it still works"));
    }
    // The statement is sent as UTF-8, and its string literals are converted to the connection's character set.
    let client = if create.is_ascii() || client.starts_with("utf8") { client } else { "utf8mb4" };
    let [mode, client, collation] = [mode.as_str(), client, collation.as_str()].map(|value| dialect.literal(value));
    Ok([
        format!("SET sql_mode = {mode}, character_set_client = {client}, collation_connection = {collation}"),
        create.clone(),
    ])
}

/// Adds the guard to the statement, among these, that creates a trigger. The statements before it set the SQL mode.
pub fn guard(statements: &mut [String]) {
    let Some(at) = statements.iter().position(|sql| sql.starts_with("CREATE")) else { return };
    if let Some(guarded) = with_load_guard(&statements[at], &statements[..at].concat()) {
        statements[at] = guarded;
    }
}

fn with_load_guard(create: &str, settings: &str) -> Option<String> {
    let words = tokenize_in_mode(settings, create);
    let head =
        words.windows(3).position(|window| window[0].is("FOR") && window[1].is("EACH") && window[2].is("ROW"))? + 3;
    let is_ordered = words.get(head).is_some_and(|word| word.is("FOLLOWS") || word.is("PRECEDES"));
    let first = words.get(head + 2 * usize::from(is_ordered))?;
    let last = words.iter().rfind(|word| !word.is(";"))?;
    let head = &create[..words[head - 1].end()];
    let body = create.get(first.start..last.end())?;
    Some(format!("{head} IF @veilflow_loads IS NULL THEN {body}\n; END IF"))
}

/// Fails if the user could drop a trigger but not recreate it.
pub fn check_definer(session: &mut dyn Session, trigger: &str) -> Result<()> {
    let from = format!(
        "information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE() AND TRIGGER_NAME = {}
         AND NOT EXISTS (SELECT 1 FROM information_schema.USER_PRIVILEGES WHERE PRIVILEGE_TYPE = 'SUPER'
                         AND REPLACE(GRANTEE, '''', '') = CURRENT_USER())
         AND (DEFINER <> CURRENT_USER() OR @@log_bin AND NOT @@log_bin_trust_function_creators)",
        session.dialect().literal(trigger)
    );
    let message =
        format!("the target's trigger {trigger} must be replaced for the load, and this user may not recreate it");
    let help = "connect as its definer, with `log_bin_trust_function_creators` on, or as a user with SUPER";
    if session.has_any_row(&from)? { Err(Error::new(message, help)) } else { Ok(()) }
}
