//! Recognises the tables that an application needs whole, and those of logins, which a copy must not have.

use std::collections::{BTreeMap, HashSet};

use veilflow_connectors::{Result, Source, Table, Type};
use veilflow_udfs::{ColumnClassification, PolicyTrait, Rule};

use crate::discovery::Verdicts;
use crate::naming::words;
use crate::relationships::Relationship;

/// The size up to which a table that is not about people counts as a lookup list.
const MAX_LOOKUP_ROWS: u64 = 10_000;

/// The endings of the names of migration ledgers, without separators.
const LEDGERS: &str = "migration migrations migrationshistory migrationhistory migrationslock migrationversions \
    schemahistory schemaversion schemaversions schemainfo databasechangelog databasechangeloglock alembicversion \
    arinternalmetadata goosedbversion sequelizemeta phinxlog updatelog atlasschemarevisions";

/// The beginnings of the names of tables that frameworks need whole, although some of them refer to a user.
const FRAMEWORK_TABLES: &str = "django_content_type django_site django_flatpage auth_permission auth_group \
    wagtailcore_page wagtailcore_site wagtailcore_collection wagtailcore_locale wagtailcore_group wagtailcore_workflow \
    wagtailcore_task";

/// The endings of the names of those among them that only record what users did.
const ACTIVITY: &str = "logentry subscription state";

const CONFIGURATION: &str = "setting settings options config configs configuration permission permissions role roles";
const PEOPLE: &str = "user users account accounts customer customers person people member members employee employees";

/// The words that may stand before `session` or `token` in the name of a table of logins.
const LOGIN_WORDS: &str = "django auth authtoken user users usersessions login access refresh api oauth oauth2 provider reset \
    password remember woocommerce spring http web ci bearer verification confirmation blacklist";

fn is_among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|other| other == word)
}

/// Whether a table holds login sessions or tokens. Its name is not enough: a conference has sessions too.
fn holds_logins(table: &Table) -> bool {
    let name = words(&table.name.name);
    let Some((last, qualifiers)) = name.split_last() else { return false };
    let is_named = is_among(
        "session sessions token tokens accesstoken refreshtoken outstandingtoken resets usersession cookie",
        last,
    ) && qualifiers.last().is_none_or(|word| is_among(LOGIN_WORDS, word));
    let has = |names: &str| table.columns.iter().any(|column| is_among(names, &words(&column.name).concat()));
    let has_secret = has("token tokenhash tokendigest hashedtoken accesstoken refreshtoken sessiontoken secret")
        || last.starts_with("token") && has("key value");
    let has_owner = has("userid accountid resourceownerid tokenableid email expires expiresat expiry expiredate");
    let has_state = has("sessionkey sessiondata sessionvalue sess sessdata cookie")
        || has("sessionid lastactivity") && has("data payload");
    is_named && (has_state || has_secret && has_owner)
}

/// The tables of logins, except those that other tables refer to, whose rows would go with theirs.
pub fn to_empty(tables: &[(usize, &Table)], relationships: &[Relationship]) -> HashSet<usize> {
    let mut emptied: HashSet<usize> =
        tables.iter().filter(|(_, table)| holds_logins(table)).map(|(index, _)| *index).collect();
    while let Some(link) =
        relationships.iter().find(|link| emptied.contains(&link.parent.table) && !emptied.contains(&link.child.table))
    {
        emptied.remove(&link.parent.table);
    }
    emptied
}

fn is_personal(verdict: &ColumnClassification) -> bool {
    let ColumnClassification::SensitiveColumn(sensitive_data) = verdict else { return false };
    let identifies = |rule: Rule| rule.hides_identifiers() || rule.has(PolicyTrait::LastName);
    // An application's own settings have secrets too.
    let is_secret = sensitive_data.rules[0] == "hash";
    sensitive_data.is_high_confidence && !is_secret && Rule::from_value(&sensitive_data.rules[0]).is_ok_and(identifies)
}

fn reason_by_name(table: &Table) -> Option<&'static str> {
    let name = table.name.name.to_lowercase();
    let joined = words(&name).concat();
    let ends_with_any = |endings: &str| endings.split_whitespace().any(|ending| joined.ends_with(ending));
    if ends_with_any(LEDGERS) && table.foreign_keys.is_empty() {
        return Some("a ledger of migrations");
    }
    let is_of_framework =
        FRAMEWORK_TABLES.split_whitespace().any(|start| name.starts_with(start)) && !ends_with_any(ACTIVITY);
    is_of_framework.then_some("its framework needs it whole")
}

/// The tables to copy whole in a subset, each with the reason. `excepted` are the start tables and the emptied ones.
pub async fn for_reference(
    source: &dyn Source,
    tables: &[(usize, &Table)],
    relationships: &[Relationship],
    verdicts: &Verdicts,
    excepted: &HashSet<usize>,
) -> Result<BTreeMap<usize, &'static str>> {
    let mut reasons = BTreeMap::new();
    let mut named = HashSet::new();
    for &(index, table) in tables.iter().filter(|(index, _)| !excepted.contains(index)) {
        let last_word = words(&table.name.name).pop().unwrap_or_default();
        let has_people = is_among(PEOPLE, &last_word)
            || (0..table.columns.len()).filter_map(|column| verdicts.get(&(index, column))).any(is_personal);
        let has_labels = table.columns.iter().any(|column| matches!(column.ty, Type::Text { .. } | Type::Enum));
        if let Some(reason) = reason_by_name(table) {
            named.insert(index);
            reasons.insert(index, reason);
        } else if is_among(CONFIGURATION, &last_word) {
            reasons.insert(index, "settings or permissions");
        } else if !has_people
            && (has_labels || relationships.iter().any(|link| link.child.table == index))
            && source.chunks(table).await?.iter().map(|chunk| chunk.estimated_rows).sum::<u64>() <= MAX_LOOKUP_ROWS
        {
            reasons.insert(index, "small, and not about people");
        }
    }
    // A table that is copied whole brings the parents of all its rows, which would undo the subset.
    let needs_more = |link: &&Relationship, reasons: &BTreeMap<usize, _>| {
        reasons.contains_key(&link.child.table)
            && !named.contains(&link.child.table)
            && !reasons.contains_key(&link.parent.table)
    };
    while let Some(link) = relationships.iter().find(|link| needs_more(link, &reasons)) {
        reasons.remove(&link.child.table);
    }
    Ok(reasons)
}
