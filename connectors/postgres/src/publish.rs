//! Commits a run in one transaction, which fills the existing tables and moves the new ones into place.

use std::collections::HashSet;

use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{CommitOutcome, Definition, DefinitionKind, Diagnostic, Mode, Result};

use crate::connect::{RESET_TO_CLIENT_DEFAULTS, Session, Steps, steps_for};
use crate::create::{self, ADD_EXTENSION_SCHEMAS, try_in_savepoint};
use crate::fill::TableFiller;
use crate::load_plan::PostgresLoadPlan;
use crate::names::{has_text_body, quoted, with_search_path};
use crate::rebuild::Rebuild;
use crate::schema_plan::{Phase, SchemaPlan, target_name};
use crate::{STAGING, additions, bookkeeping, large_objects, schema_record, sequences};

/// The schema in which a table is renamed, where its new name cannot clash with another table's.
const RENAME_SCHEMA: &str = "_veilflow_staging_0";

/// The settings under which the server prints a definition the same way each time.
const PRINTING_SETTINGS: &str = "SET search_path = ''; SET timezone = 'UTC'; SET datestyle = 'ISO, YMD'";

/// `rows` has the row count of each load.
pub async fn publish(
    session: &Session,
    inbox_reader: &Session,
    load_plan: &PostgresLoadPlan,
    rows: &[u64],
    is_resumed: bool,
) -> Result<CommitOutcome> {
    let schema_plan = &load_plan.schema_plan;
    let mut failed = HashSet::new();
    let work = &schema_plan.work;
    session.run(&format!("SET search_path = {}''; {ADD_EXTENSION_SCHEMAS}", schema_plan.search_path())).await?;
    let mut warnings = create::create_in_commit(session, schema_plan, Phase::Commit, &mut failed).await?;

    let filler = TableFiller::new(load_plan, inbox_reader, rows);
    filler.lock_and_disable_triggers(session).await?;
    additions::add_columns_and_partitions(session, &load_plan.migration, &schema_plan.staged).await?;
    large_objects::publish(session, load_plan).await?;
    let rebuild = Rebuild::drop_old_objects(session, &load_plan.migration).await?;
    let mut tallies: Vec<_> = rows.iter().map(|&rows| work.options.mode.count_outcome(rows, 0)).collect();
    filler.fill(session, &mut tallies).await?;
    warnings.extend(create::create_in_commit(session, schema_plan, Phase::Filled, &mut failed).await?);
    warnings.extend(inherit_from_existing(session, schema_plan).await?);

    session.run("SET search_path = ''").await?;
    move_into_place(session, schema_plan, &mut warnings).await?;
    let functions = schema_plan.created().filter(|definition| has_text_body(definition));
    session.run_all(published_steps(schema_plan, functions)).await?;
    session.run_all(statistics_updates(schema_plan)).await?;
    warnings.extend(sequences::advance(session, load_plan, is_resumed).await?);
    warnings.extend(rebuild.restore(session, load_plan).await?);
    // An unqualified name must resolve to the copied table, not to a table in another schema of the target.
    let schema_prefix =
        work.options.schema.iter().map(|schema| literal(&(quote(schema) + ",")) + " || ").collect::<String>();
    let set_search_path =
        format!("SELECT set_config('search_path', rtrim({schema_prefix}current_setting('search_path'), ','), false)");
    let client_settings = format!("{RESET_TO_CLIENT_DEFAULTS}; {set_search_path}; {ADD_EXTENSION_SCHEMAS}");
    session.run(&client_settings).await?;
    warnings.extend(refresh_views(session, schema_plan, &failed).await?);
    session.run_all(rebuild.refreshes()).await?;
    filler.restore_triggers(session).await?;
    additions::enable_partition_triggers(session, &load_plan.migration).await?;
    let row_security =
        schema_plan.in_phase(Phase::Filled).filter(|definition| definition.kind == DefinitionKind::RowSecurity);
    session.run_all(published_steps(schema_plan, row_security)).await?;
    bookkeeping::record_fingerprint(session, work).await?;
    // The record is written before `after` runs, so that what `after` makes counts as made by others.
    session.run(PRINTING_SETTINGS).await?;
    schema_record::write(session, load_plan, &failed).await?;
    if !work.options.after.is_empty() {
        session.run(&client_settings).await?;
        session.run("RESET lc_monetary; RESET intervalstyle; RESET row_security; RESET check_function_bodies").await?;
        let numbered = work.options.after.iter().zip(1..);
        session
            .run_all(numbered.map(|(sql, n)| (format!("run statement {n} of `after`"), sql.clone())).collect())
            .await?;
        session.run(PRINTING_SETTINGS).await?;
    }
    Ok(CommitOutcome { load_counts: tallies, warnings })
}

/// A refilled table keeps its statistics, whose samples may be real values from before a column had its rule.
fn statistics_updates(schema_plan: &SchemaPlan) -> Steps {
    let loads = schema_plan.work.loads.iter().enumerate().filter(|_| schema_plan.work.options.mode == Mode::Replace);
    let refilled = loads.filter(|(index, _)| !schema_plan.is_new(*index)).map(|(_, load)| &load.table);
    let masked = refilled.filter(|table| table.columns.iter().any(|column| column.is_masked || column.absent));
    masked
        .map(|table| (format!("analyze {}", table.name), format!("ANALYZE {}", quoted(&target_name(table)))))
        .collect()
}

/// The statements of definitions, with the names that apply after all objects have been moved.
fn published_steps<'a>(schema_plan: &SchemaPlan, definitions: impl Iterator<Item = &'a Definition>) -> Steps {
    let path: String = schema_plan.work.options.schema.iter().map(|schema| literal(schema) + ", ").collect();
    let steps_of = |definition: &'a Definition| {
        let rewrite = |sql: &String| schema_plan.published.rewrite(Some(definition), &with_search_path(sql, &path));
        steps_for(&format!("create the {definition}"), definition.statements.iter().map(rewrite))
    };
    definitions.flat_map(steps_of).collect()
}

async fn inherit_from_existing(session: &Session, schema_plan: &SchemaPlan) -> Result<Vec<Diagnostic>> {
    let mut warnings = Vec::new();
    for load in schema_plan.new_loads() {
        let child = schema_plan.table(load);
        for parent in schema_plan.parents(child, false) {
            let parent_name = schema_plan.staged.name_of(&parent.id).cloned().unwrap_or_default();
            let inherit =
                format!("ALTER TABLE {} INHERIT {}", quoted(&schema_plan.staged_table(load)), quoted(&parent_name));
            let outcome =
                try_in_savepoint(session, vec![(format!("make the {child} inherit from the {parent}"), inherit)])
                    .await?;
            warnings.extend(outcome.err().map(|error| Diagnostic::warning(error.message, error.help)));
        }
    }
    Ok(warnings)
}

async fn move_into_place(session: &Session, schema_plan: &SchemaPlan, warnings: &mut Vec<Diagnostic>) -> Result<()> {
    let work = &schema_plan.work;
    let schemas: Vec<&Definition> =
        schema_plan.in_phase(Phase::Filled).filter(|definition| definition.kind == DefinitionKind::Schema).collect();
    let wanted = (schema_plan.new_loads().map(|load| target_name(&work.loads[load].table).0))
        .chain(schema_plan.staging_schemas.iter().map(|(_, destination)| destination.clone()))
        .chain(schemas.iter().map(|schema| schema.name.clone()));
    let wanted: Vec<String> = wanted.collect::<HashSet<_>>().iter().map(|name| literal(name)).collect();
    let missing = format!(
        "SELECT to_json(array(SELECT format('CREATE SCHEMA %I', name) FROM unnest(ARRAY[{}]::text[]) name
                              WHERE NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = name)))",
        wanted.join(", ")
    );
    let missing: Vec<String> = session.json(&missing).await?;
    session.run(&format!("{}; CREATE SCHEMA {RENAME_SCHEMA}", missing.join(";"))).await?;
    session.run_all(published_steps(schema_plan, schemas.into_iter())).await?;

    // Parents are renamed first, because a column's new name propagates to the tables that inherit it.
    let mut loads: Vec<usize> = schema_plan.new_loads().collect();
    loads.sort_by_key(|&load| schema_plan.tables[load]);
    session.run_all(rename_columns(schema_plan, &loads)).await?;
    for load in loads {
        let staged = schema_plan.staged_table(load);
        let published = target_name(&work.loads[load].table);
        if staged.1 != published.1 || !schema_plan.staging_schemas.contains(&(staged.0.clone(), published.0.clone())) {
            let rename = format!("ALTER TABLE {RENAME_SCHEMA}.{} RENAME TO {}", quote(&staged.1), quote(&published.1));
            let rename = if staged.1 == published.1 { "" } else { &rename };
            session.run(&format!("ALTER TABLE {} SET SCHEMA {RENAME_SCHEMA}; {rename}", quoted(&staged))).await?;
            move_schema_contents(session, RENAME_SCHEMA, &published.0, warnings).await?;
        }
    }
    for (staging, destination) in &schema_plan.staging_schemas {
        move_schema_contents(session, staging, destination, warnings).await?;
    }
    Ok(())
}

/// Renames columns through temporary names, because two columns may swap names.
pub fn rename_columns(schema_plan: &SchemaPlan, loads: &[usize]) -> Steps {
    let mut to_temporary = Steps::new();
    let mut to_final = Steps::new();
    for &load in loads {
        let Some(shape) = &schema_plan.table(load).shape else { continue };
        let table = &schema_plan.work.loads[load].table;
        let staged = quoted(&schema_plan.staged_table(load));
        let parents = schema_plan.parents(schema_plan.table(load), true);
        let inherited = || parents.iter().flat_map(|parent| &parent.shape).flat_map(|shape| &shape.members);
        let is_inherited = |name: &str| inherited().any(|member| member.name == name);
        let renamed = shape.members.iter().filter_map(|member| table.defined_as(&member.name));
        for column in renamed.filter(|column| column.renamed_from.is_some() && !is_inherited(column.defined_name())) {
            let purpose = format!("name the column {}", table.name.label(&column.name));
            let temporary = format!("{STAGING}_{}", to_temporary.len());
            let rename =
                |from: &str, to: &str| (purpose.clone(), format!("ALTER TABLE {staged} RENAME {from} TO {to}"));
            to_temporary.push(rename(&quote(column.defined_name()), &temporary));
            to_final.push(rename(&temporary, &quote(&column.name)));
        }
    }
    [to_temporary, to_final].concat()
}

/// Moves all objects of a schema. An index, a partition or a table's sequence whose name is taken gets a numeric
/// suffix.
async fn move_schema_contents(session: &Session, from: &str, to: &str, warnings: &mut Vec<Diagnostic>) -> Result<()> {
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
        warnings.push(Diagnostic::warning(message, "no action is needed"));
    }
    // A function is identified by the types of its arguments, so types and tables are moved last.
    let move_statements = format!(
        "SELECT to_json(array(
            SELECT json_build_array('move the ' || type || ' ' || identity, format('ALTER %s %s SET SCHEMA %I',
                CASE WHEN classid = 'pg_proc'::regclass THEN 'ROUTINE' WHEN type = 'statistics object' THEN 'STATISTICS' ELSE type END, identity, {to}))
            FROM pg_depend d, pg_identify_object(classid, objid, 0)
            WHERE refclassid = 'pg_namespace'::regclass AND refobjid = '{from}'::regnamespace
              AND NOT (type = 'sequence' AND EXISTS (
                  SELECT FROM pg_depend WHERE classid = d.classid AND objid = d.objid AND refobjsubid > 0 AND deptype IN ('a', 'i')))
            ORDER BY classid IN ('pg_type'::regclass, 'pg_class'::regclass), objid))"
    );
    session.run_all(session.json(&move_statements).await?).await
}

/// Existing materialized views are refreshed too, because they would otherwise show the rows of an earlier run.
async fn refresh_views(
    session: &Session,
    schema_plan: &SchemaPlan,
    failed: &HashSet<String>,
) -> Result<Vec<Diagnostic>> {
    let mut warnings = Vec::new();
    let views = schema_plan.definitions.of_kind(DefinitionKind::MaterializedView);
    for view in views.filter(|view| !view.is_unpopulated && !failed.contains(&view.id)) {
        let name = schema_plan.published.name_of(&view.id).map(quoted).unwrap_or_default();
        let refresh = vec![(format!("refresh the {view}"), format!("REFRESH MATERIALIZED VIEW {name}"))];
        if schema_plan.creates(&view.id) {
            session.run_all(refresh).await?;
        } else {
            let exists = format!(
                "SELECT to_json(EXISTS (SELECT FROM pg_class WHERE oid = to_regclass({}) AND relkind = 'm'))",
                literal(&name)
            );
            if session.json(&exists).await? {
                let outcome = try_in_savepoint(session, refresh).await?;
                warnings.extend(outcome.err().map(|error| {
                    Diagnostic::warning(error.message, "the view keeps the rows that it had before this run")
                }));
            }
        }
    }
    Ok(warnings)
}
