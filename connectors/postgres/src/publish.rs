//! The one transaction that commits a run: it fills the target's own tables, and moves the new ones into place.

use std::collections::HashSet;

use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{Committed, Concern, Definition, Kind, Result};

use crate::blueprint::{Blueprint, Phase, place_of};
use crate::connect::{AS_A_CLIENT, Session};
use crate::create::{
    FIND_EXTENSIONS, Steps, attempt, {self},
};
use crate::fill::Filler;
use crate::names::{has_text_body, quoted, with_search_path};
use crate::survey::PostgresLoadPlan;
use crate::{STAGING, large_objects, ledger, sequences};

/// Holds a table while it gets a new name, where no other is in its way.
const TRANSIT: &str = "_veilflow_staging_0";

/// `rows` has the number of each load.
pub async fn publish(
    session: &Session,
    spare: &Session,
    survey: &PostgresLoadPlan,
    rows: &[u64],
    is_resumed: bool,
) -> Result<Committed> {
    let blueprint = &survey.blueprint;
    let mut failed = HashSet::new();
    let work = &blueprint.work;
    session.run(&format!("SET search_path = {}''; {FIND_EXTENSIONS}", blueprint.search_path())).await?;
    let mut warnings = create::in_commit(session, blueprint, Phase::Commit, &mut failed).await?;

    let filler = Filler::new(survey, spare, rows);
    filler.take_hold(session).await?;
    large_objects::publish(session, survey).await?;
    let mut tallies: Vec<_> = rows.iter().map(|&rows| work.options.mode.tally(rows, 0)).collect();
    filler.fill(session, &mut tallies).await?;
    warnings.extend(create::in_commit(session, blueprint, Phase::Filled, &mut failed).await?);
    warnings.extend(inherit_from_existing(session, blueprint).await?);

    session.run("SET search_path = ''").await?;
    move_into_place(session, blueprint, &mut warnings).await?;
    let functions = blueprint
        .definitions
        .iter()
        .filter(|definition| has_text_body(definition) && blueprint.creates(&definition.id));
    session.run_all(published_steps(blueprint, functions)).await?;
    warnings.extend(sequences::settle(session, survey, is_resumed).await?);
    // A name with no schema must mean our table, and not one that the target has elsewhere.
    let own_schema =
        work.options.schema.iter().map(|schema| literal(&(quote(schema) + ",")) + " || ").collect::<String>();
    let usual_path =
        format!("SELECT set_config('search_path', rtrim({own_schema}current_setting('search_path'), ','), false)");
    session.run(&format!("{AS_A_CLIENT}; {usual_path}; {FIND_EXTENSIONS}")).await?;
    warnings.extend(refresh_views(session, blueprint, &failed).await?);
    filler.let_go(session).await?;
    session
        .run_all(published_steps(
            blueprint,
            blueprint.of_phase(Phase::Filled).filter(|definition| definition.kind == Kind::RowSecurity),
        ))
        .await?;
    ledger::record_fingerprint(session, work).await?;
    if !work.options.after.is_empty() {
        session.run("RESET lc_monetary; RESET intervalstyle; RESET row_security; RESET check_function_bodies").await?;
        let numbered = work.options.after.iter().zip(1..);
        session
            .run_all(numbered.map(|(sql, n)| (format!("run statement {n} of `after`"), sql.clone())).collect())
            .await?;
    }
    session.run("SET search_path = ''; SET timezone = 'UTC'; SET datestyle = 'ISO, YMD'").await?;
    Ok(Committed { tallies, warnings })
}

/// The statements of definitions, for when all has its place.
fn published_steps<'a>(blueprint: &Blueprint, definitions: impl Iterator<Item = &'a Definition>) -> Steps {
    let path: String = blueprint.work.options.schema.iter().map(|schema| literal(schema) + ", ").collect();
    let of_one = |definition: &'a Definition| {
        let path = &path;
        definition.statements.iter().map(move |sql| {
            (
                format!("create the {definition}"),
                blueprint.published.rewrite(Some(definition), &with_search_path(sql, path)),
            )
        })
    };
    definitions.flat_map(of_one).collect()
}

async fn inherit_from_existing(session: &Session, blueprint: &Blueprint) -> Result<Vec<Concern>> {
    let mut warnings = Vec::new();
    for load in (0..blueprint.tables.len()).filter(|&load| blueprint.is_new(load)) {
        let child = blueprint.table(load);
        for parent in blueprint.parents(child, false) {
            let place = blueprint.staged.place_of(&parent.id).cloned().unwrap_or_default();
            let inherit = format!("ALTER TABLE {} INHERIT {}", quoted(&blueprint.holder(load)), quoted(&place));
            let outcome =
                attempt(session, vec![(format!("make the {child} inherit from the {parent}"), inherit)]).await?;
            warnings.extend(outcome.err().map(|error| Concern::warning(error.message, error.help)));
        }
    }
    Ok(warnings)
}

async fn move_into_place(session: &Session, blueprint: &Blueprint, warnings: &mut Vec<Concern>) -> Result<()> {
    let work = &blueprint.work;
    let new = || (0..work.loads.len()).filter(|&load| blueprint.is_new(load));
    let schemas: Vec<&Definition> =
        blueprint.of_phase(Phase::Filled).filter(|definition| definition.kind == Kind::Schema).collect();
    let wanted = (new().map(|load| place_of(&work.loads[load].table).0))
        .chain(blueprint.homes.iter().map(|(_, destination)| destination.clone()))
        .chain(schemas.iter().map(|schema| schema.name.clone()));
    let wanted: Vec<String> = wanted.collect::<HashSet<_>>().iter().map(|name| literal(name)).collect();
    let missing = format!(
        "SELECT to_json(array(SELECT format('CREATE SCHEMA %I', name) FROM unnest(ARRAY[{}]::text[]) name
                              WHERE NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = name)))",
        wanted.join(", ")
    );
    let missing: Vec<String> = session.json(&missing).await?;
    session.run(&format!("{}; CREATE SCHEMA {TRANSIT}", missing.join(";"))).await?;
    session.run_all(published_steps(blueprint, schemas.into_iter())).await?;

    // Parents come first, and give their columns' new names to the tables that inherit them.
    let mut loads: Vec<usize> = new().collect();
    loads.sort_by_key(|&load| blueprint.tables[load]);
    session.run_all(rename_columns(blueprint, &loads)).await?;
    for load in loads {
        let held = blueprint.holder(load);
        let place = place_of(&work.loads[load].table);
        if held.1 != place.1 || !blueprint.homes.contains(&(held.0.clone(), place.0.clone())) {
            let rename = format!("ALTER TABLE {TRANSIT}.{} RENAME TO {}", quote(&held.1), quote(&place.1));
            let rename = if held.1 == place.1 { "" } else { &rename };
            session.run(&format!("ALTER TABLE {} SET SCHEMA {TRANSIT}; {rename}", quoted(&held))).await?;
            empty_schema(session, TRANSIT, &place.0, warnings).await?;
        }
    }
    for (staging, destination) in &blueprint.homes {
        empty_schema(session, staging, destination, warnings).await?;
    }
    Ok(())
}

/// By way of other names, as two columns may swap theirs.
fn rename_columns(blueprint: &Blueprint, loads: &[usize]) -> Steps {
    let (mut first, mut second) = (Steps::new(), Steps::new());
    for &load in loads {
        let Some(shape) = &blueprint.table(load).shape else { continue };
        let table = &blueprint.work.loads[load].table;
        let held = quoted(&blueprint.holder(load));
        let parents = blueprint.parents(blueprint.table(load), true);
        let is_inherited = |name: &str| {
            parents
                .iter()
                .flat_map(|parent| &parent.shape)
                .flat_map(|shape| &shape.members)
                .any(|member| member.name == name)
        };
        let renamed = shape.members.iter().filter_map(|member| table.defined_as(&member.name));
        for column in renamed.filter(|column| column.renamed_from.is_some() && !is_inherited(column.defined_name())) {
            let purpose = format!("name the column {}", table.name.label(&column.name));
            let between = format!("{STAGING}_{}", first.len());
            first.push((
                purpose.clone(),
                format!("ALTER TABLE {held} RENAME {} TO {between}", quote(column.defined_name())),
            ));
            second.push((purpose, format!("ALTER TABLE {held} RENAME {between} TO {}", quote(&column.name))));
        }
    }
    [first, second].concat()
}

/// Moves all that a schema holds. An index, a partition or a table's sequence whose name is taken gets a number.
async fn empty_schema(session: &Session, from: &str, to: &str, warnings: &mut Vec<Concern>) -> Result<()> {
    let to = literal(to);
    let clashes = format!(
        "WITH there AS (SELECT oid FROM pg_namespace WHERE nspname = {to})
         SELECT to_json(array(
            SELECT json_build_array(c.relname, name, format('ALTER TABLE %s RENAME TO %I', c.oid::regclass, name))
            FROM pg_class c, LATERAL (
                SELECT name FROM generate_series(1, 9999) n, concat(left(c.relname, CASE WHEN octet_length(c.relname) > 58 THEN 14 ELSE 58 END), '_', n) name
                WHERE NOT EXISTS (SELECT FROM pg_class WHERE relname = name::name AND relnamespace IN (c.relnamespace, (TABLE there))) LIMIT 1) free
            WHERE relnamespace = '{from}'::regnamespace AND (relkind IN ('i', 'I', 'S') OR relispartition)
              AND EXISTS (SELECT FROM pg_class WHERE relname = c.relname AND relnamespace = (TABLE there))
            LIMIT 1))"
    );
    while let Some([old, new, rename]) = session.json::<Vec<[String; 3]>>(&clashes).await?.pop() {
        session.run_one(&rename).await?;
        let message =
            format!("the target has something named {} already, so the new one is {}", quote(&old), quote(&new));
        warnings.push(Concern::warning(message, "nothing need be done"));
    }
    // A function is named by the types of its arguments, so types and tables go last.
    let moves = format!(
        "SELECT to_json(array(
            SELECT json_build_array('move the ' || type || ' ' || identity, format('ALTER %s %s SET SCHEMA %I',
                CASE WHEN classid = 'pg_proc'::regclass THEN 'ROUTINE' WHEN type = 'statistics object' THEN 'STATISTICS' ELSE type END, identity, {to}))
            FROM pg_depend d, pg_identify_object(classid, objid, 0)
            WHERE refclassid = 'pg_namespace'::regclass AND refobjid = '{from}'::regnamespace
              AND NOT (type = 'sequence' AND EXISTS (
                  SELECT FROM pg_depend WHERE classid = d.classid AND objid = d.objid AND refobjsubid > 0 AND deptype IN ('a', 'i')))
            ORDER BY classid IN ('pg_type'::regclass, 'pg_class'::regclass), objid))"
    );
    session.run_all(session.json(&moves).await?).await
}

/// Those that the target has already are refreshed too, as they would show the rows of an earlier run.
async fn refresh_views(session: &Session, blueprint: &Blueprint, failed: &HashSet<String>) -> Result<Vec<Concern>> {
    let mut warnings = Vec::new();
    for view in blueprint.definitions.iter().filter(|definition| {
        definition.kind == Kind::MaterializedView && !definition.is_unpopulated && !failed.contains(&definition.id)
    }) {
        let name = blueprint.published.place_of(&view.id).map(quoted).unwrap_or_default();
        let refresh = vec![(format!("refresh the {view}"), format!("REFRESH MATERIALIZED VIEW {name}"))];
        if blueprint.creates(&view.id) {
            session.run_all(refresh).await?;
        } else {
            let is_there = format!(
                "SELECT to_json(EXISTS (SELECT FROM pg_class WHERE oid = to_regclass({}) AND relkind = 'm'))",
                literal(&name)
            );
            if session.json(&is_there).await? {
                let outcome = attempt(session, refresh).await?;
                warnings.extend(
                    outcome.err().map(|error| Concern::warning(error.message, "it shows what it did before this run")),
                );
            }
        }
    }
    Ok(warnings)
}
