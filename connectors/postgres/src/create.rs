//! Runs a blueprint's statements.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use veilflow_connectors::sql::quote;
use veilflow_connectors::{Concern, Definition, Kind, Result};

use crate::blueprint::{Blueprint, Phase};
use crate::connect::Session;
use crate::ledger::Journal;
use crate::names::quoted;
use crate::survey::PostgresLoadPlan;

/// Adds the schemas of extensions to the search path, so that the `=` of a type such as citext is found.
pub const FIND_EXTENSIONS: &str = "
    SELECT pg_catalog.set_config('search_path', pg_catalog.concat_ws(',', nullif(pg_catalog.current_setting('search_path'), ''),
        (SELECT pg_catalog.string_agg(DISTINCT extnamespace::regnamespace::text, ',') FROM pg_catalog.pg_extension
         WHERE extname <> 'plpgsql')), false)";

/// What each statement is for, and the statement.
pub type Steps = Vec<(String, String)>;

pub fn steps<'a>(blueprint: &Blueprint, definitions: impl Iterator<Item = &'a Definition>) -> Steps {
    let of_one = |definition| {
        blueprint.statements(definition).into_iter().map(move |sql| (format!("create the {definition}"), sql))
    };
    definitions.flat_map(of_one).collect()
}

pub fn is_partitioned(table: &Definition) -> bool {
    table.shape.as_ref().is_some_and(|shape| shape.tail.starts_with(" PARTITION BY"))
}

/// Splits definitions into so many lists, none of which needs anything of another's.
fn independent_lists(blueprint: &Blueprint, members: &[usize], count: usize) -> Vec<Steps> {
    let mut leaders: HashMap<usize, usize> = members.iter().map(|&member| (member, member)).collect();
    let leader = |leaders: &HashMap<usize, usize>, member: usize| {
        std::iter::successors(Some(member), |follower| leaders.get(follower).copied().filter(|next| next != follower))
            .last()
            .unwrap_or(member)
    };
    for &member in members {
        for needed in
            blueprint.definitions.needed_by(member).filter(|needed| leaders.contains_key(needed)).collect::<Vec<_>>()
        {
            let [one, other] = [member, needed].map(|index| leader(&leaders, index));
            leaders.insert(one.max(other), one.min(other));
        }
    }
    let mut lists = vec![Steps::new(); count];
    for &member in members {
        lists[leader(&leaders, member) % count].extend(steps(blueprint, [&blueprint.definitions[member]].into_iter()));
    }
    lists
}

/// Makes all that must be there before the rows. With `sessions` to spare, returns the tables for them to make.
pub async fn start(session: &Session, survey: &PostgresLoadPlan, sessions: usize) -> Result<Vec<Steps>> {
    let blueprint = &survey.blueprint;
    let mut present = survey.schemas.clone();
    let schemas: String = blueprint.homes.iter().map(|(staging, _)| format!("CREATE SCHEMA {staging};")).collect();
    session.run(&schemas).await?;
    let mut all = Steps::new();
    let definitions = &blueprint.definitions;
    let starts = |index: usize| blueprint.phases[index] == Some(Phase::Start);
    let mut is_first: Vec<bool> = (0..definitions.len())
        .map(|index| starts(index) && (sessions == 0 || definitions[index].kind < Kind::Sequence))
        .collect();
    definitions.add_needed(&mut is_first, starts);
    let (first, others): (Vec<usize>, Vec<usize>) =
        (0..definitions.len()).filter(|&index| starts(index)).partition(|&index| is_first[index]);
    for definition in first.into_iter().map(|index| &definitions[index]) {
        let mut statements = blueprint.statements(definition);
        if blueprint.gaps.pins(definition) {
            let (schema, undo) = match blueprint.published.place_of(&definition.id) {
                Some(place) => (&place.0, format!("DROP TYPE {}", quoted(place))),
                None => (
                    definition.other_name.as_ref().unwrap_or(&definition.name),
                    format!("DROP EXTENSION {}", quote(&definition.name)),
                ),
            };
            let schema = present.insert(schema.clone()).then(|| quote(schema));
            let create = |name: &String| {
                [format!("CREATE SCHEMA {name}")].into_iter().chain(Journal::undo_by(&format!("DROP SCHEMA {name}")))
            };
            let ending = Journal::undo_by(&undo).into_iter().chain(["COMMIT".into(), FIND_EXTENSIONS.into()]);
            statements = ["BEGIN".into()]
                .into_iter()
                .chain(schema.iter().flat_map(create))
                .chain(statements)
                .chain(ending)
                .collect();
        }
        all.extend(statements.into_iter().map(|sql| (format!("create the {definition}"), sql)));
    }
    session.run(FIND_EXTENSIONS).await?;
    session.run_all(all).await?;
    session.run("SET search_path = ''").await.map(|()| independent_lists(blueprint, &others, sessions))
}

pub fn inboxes(survey: &PostgresLoadPlan) -> Steps {
    let tables = survey.target_state.tables.iter();
    tables
        .map(|existing| (format!("stage {}", existing.table.name), survey.blueprint.create_inbox(existing.load)))
        .collect()
}

/// The foreign keys between new tables.
#[derive(Default)]
pub struct Links {
    pub warnings: Vec<Concern>,
    /// A transaction for each key. Those of large tables are added unchecked, which takes no time.
    pub additions: Vec<Steps>,
    /// By load, the checks of those, which lock out less.
    pub validations: BTreeMap<usize, Steps>,
}

/// Tries the keys that may fail, and returns the others.
pub async fn link(
    session: &Session,
    blueprint: &Blueprint,
    is_large: &(dyn Fn(usize) -> bool + Sync),
) -> Result<Links> {
    let mut links = Links::default();
    for foreign_key in blueprint.of_phase(Phase::Link) {
        if is_tentative(foreign_key) {
            session.run("BEGIN").await?;
            links.warnings.extend(try_foreign_key(session, blueprint, foreign_key).await?);
            session.run("COMMIT").await?;
            continue;
        }
        let mut statements = blueprint.statements(foreign_key);
        let purpose = format!("create the {foreign_key}");
        let ends = || {
            foreign_key
                .needs
                .iter()
                .map(|need| &need.on)
                .chain(&foreign_key.owner)
                .filter_map(|id| blueprint.definitions.find(id))
        };
        let is_plain = !ends().any(is_partitioned) && !foreign_key.is_unchecked && foreign_key.portable.is_some();
        let table = foreign_key.owner.as_ref().and_then(|id| blueprint.staged.place_of(id));
        if let (Some(load), Some(table), [sql]) =
            (blueprint.load_of(&foreign_key.id).filter(|&load| is_plain && is_large(load)), table, &mut statements[..])
        {
            sql.push_str(" NOT VALID");
            let validate = format!("ALTER TABLE {} VALIDATE CONSTRAINT {}", quoted(table), quote(&foreign_key.name));
            links.validations.entry(load).or_default().push((purpose.clone(), validate));
        }
        // Taking the locks in one order keeps two keys from waiting for each other.
        let loads: BTreeSet<usize> = ends().filter_map(|end| blueprint.load_of(&end.id)).collect();
        let tables: Vec<String> = loads.into_iter().map(|load| quoted(&blueprint.holder(load))).collect();
        let begin = ["BEGIN".into(), format!("LOCK {} IN SHARE ROW EXCLUSIVE MODE", tables.join(", "))];
        links.additions.push(
            begin.into_iter().chain(statements).chain(["COMMIT".into()]).map(|sql| (purpose.clone(), sql)).collect(),
        );
    }
    Ok(links)
}

/// A key that the source declares but does not vouch for may fail here. The rows are then still a true copy.
fn is_tentative(definition: &Definition) -> bool {
    definition.kind == Kind::ForeignKey
        && definition.is_unchecked
        && !definition.statements.iter().any(|sql| sql.ends_with("NOT VALID"))
}

/// Runs statements whose failure need not end the transaction. The outer error is one that does.
pub async fn attempt(session: &Session, steps: Steps) -> Result<Result<()>> {
    session.run("SAVEPOINT attempt").await?;
    let outcome = session.run_all(steps).await;
    session.run(if outcome.is_ok() { "RELEASE attempt" } else { "ROLLBACK TO attempt; RELEASE attempt" }).await?;
    Ok(outcome)
}

pub async fn try_foreign_key(
    session: &Session,
    blueprint: &Blueprint,
    foreign_key: &Definition,
) -> Result<Option<Concern>> {
    let steps = steps(blueprint, [foreign_key].into_iter());
    let Err(error) = attempt(session, steps.clone()).await? else { return Ok(None) };
    let unchecked = steps.into_iter().map(|(purpose, sql)| (purpose, sql + " NOT VALID"));
    Ok(Some(match attempt(session, unchecked.collect()).await? {
        Ok(()) => Concern::warning(
            format!("the {foreign_key} is NOT VALID: some rows have no parent"),
            "correct those rows in the source",
        ),
        Err(_) => Concern::warning(format!("{error}; it is left out"), error.help),
    }))
}

/// Makes the definitions of a phase inside the commit. One that reads a table of the target's own may not suit it.
pub async fn in_commit(
    session: &Session,
    blueprint: &Blueprint,
    phase: Phase,
    failed: &mut HashSet<String>,
) -> Result<Vec<Concern>> {
    let (mut batch, mut warnings) = (Steps::new(), Vec::new());
    for definition in
        blueprint.of_phase(phase).filter(|definition| !matches!(definition.kind, Kind::Schema | Kind::RowSecurity))
    {
        let needs = || definition.needs.iter().map(|need| &need.on).chain(&definition.owner);
        let is_foreign = |id: &String| {
            !blueprint.creates(id) && blueprint.definitions.find(id).is_some_and(|needed| needed.kind >= Kind::Table)
        };
        if needs().any(|id| failed.contains(id)) {
            failed.insert(definition.id.clone());
            let message = format!("the {definition} is left out too");
            warnings.extend(
                definition.owner.is_none().then(|| Concern::warning(message, "it needs what could not be created")),
            );
        } else if is_tentative(definition) {
            session.run_all(std::mem::take(&mut batch)).await?;
            warnings.extend(try_foreign_key(session, blueprint, definition).await?);
        } else if matches!(definition.kind, Kind::View | Kind::MaterializedView) && needs().any(is_foreign) {
            session.run_all(std::mem::take(&mut batch)).await?;
            if let Err(error) = attempt(session, steps(blueprint, [definition].into_iter())).await? {
                failed.insert(definition.id.clone());
                warnings.push(Concern::warning(format!("{error}; it is left out"), error.help));
            }
        } else {
            batch.extend(steps(blueprint, [definition].into_iter()));
        }
    }
    session.run_all(batch).await.map(|()| warnings)
}
