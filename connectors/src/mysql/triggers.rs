//! A trigger cannot be disabled, and others may write to its table during a load. So for that time it gives way to
//! one that does the same in every session but the load's.

use std::collections::HashSet;

use super::definitions;
use super::grants::Grants;
use crate::database::{Session, Toggle};
use crate::tokens::{BACKTICKED_COMMENTED, BACKTICKED_ESCAPED, tokens};
use crate::{Error, Result, TableName};

/// One for each of these tables that has triggers.
pub fn toggles(session: &mut dyn Session, tables: &HashSet<&TableName>) -> Result<Vec<Toggle>> {
    let (facts, grants, mut toggles) = (session.facts(), Grants::of(session)?, Vec::new());
    if let Some(table) = tables.iter().filter(|table| !grants.allow("TRIGGER", Some(&table.name))).min() {
        let message =
            format!("the target's user may not see whether {table} has triggers, which would change its rows");
        return Err(Error::new(message, "grant it TRIGGER on the database"));
    }
    let all = definitions::triggers(session)?;
    let by_table = all.chunk_by(|one, other| one[0] == other[0]);
    for triggers in by_table.filter(|rows| tables.contains(&TableName::bare(&rows[0][0]))) {
        // Without the lock, a write could come between a trigger and its replacement.
        let may_lock = grants.allow("LOCK TABLES", None);
        let lock = may_lock.then(|| format!("LOCK TABLES {} WRITE", facts.quote(&triggers[0][0])));
        let drops = triggers.iter().map(|row| format!("DROP TRIGGER IF EXISTS {}", facts.quote(&row[1])));
        let mut off: Vec<String> = lock.into_iter().chain(drops).collect();
        let mut on = off.clone();
        for name in triggers.iter().map(|row| &row[1]) {
            check_definer(session, name)?;
            let [mode, create] = definitions::source_of(session, "trigger", name)?;
            let guarded = guarded(&create, &mode).ok_or_else(|| Error::internal("a trigger has no body"))?;
            off.extend([mode.clone(), guarded, facts.writing.settings.concat()]);
            on.extend([mode, create, facts.writing.settings.concat()]);
        }
        off.extend(["UNLOCK TABLES".into(), "SET @veilflow_loads = 1".into()]);
        on.extend(["UNLOCK TABLES".into(), "SET @veilflow_loads = NULL".into()]);
        toggles.push(Toggle { off, on });
    }
    Ok(toggles)
}

fn guarded(create: &str, mode: &str) -> Option<String> {
    let lexer = if mode.contains("NO_BACKSLASH_ESCAPES") { &BACKTICKED_COMMENTED } else { &BACKTICKED_ESCAPED };
    let words = tokens(lexer, create);
    let head = words.windows(3).position(|three| three[0].is("FOR") && three[1].is("EACH") && three[2].is("ROW"))? + 3;
    let is_ordered = words.get(head).is_some_and(|word| word.is("FOLLOWS") || word.is("PRECEDES"));
    let (first, last) = (words.get(head + 2 * usize::from(is_ordered))?, words.iter().rfind(|word| !word.is(";"))?);
    let (head, body) = (&create[..words[head - 1].end()], create.get(first.start..last.end())?);
    Some(format!("{head} IF @veilflow_loads IS NULL THEN {body}\n; END IF"))
}

/// Fails if this user could drop a trigger, but not make it again.
fn check_definer(session: &mut dyn Session, trigger: &str) -> Result<()> {
    let from = format!(
        "information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE() AND TRIGGER_NAME = {}
         AND NOT EXISTS (SELECT 1 FROM information_schema.USER_PRIVILEGES WHERE PRIVILEGE_TYPE = 'SUPER'
                         AND REPLACE(GRANTEE, '''', '') = CURRENT_USER())
         AND (DEFINER <> CURRENT_USER() OR @@log_bin AND NOT @@log_bin_trust_function_creators)",
        session.facts().literal(trigger)
    );
    let message =
        format!("the target's trigger {trigger} must be replaced for the load, and this user could not make it again");
    let help = "connect as its definer, with `log_bin_trust_function_creators` on, or as a user with SUPER";
    if session.finds(&from)? { Err(Error::new(message, help)) } else { Ok(()) }
}
