//! Runs the statements of a schema plan.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use veilflow_connectors::sql::quote;
use veilflow_connectors::{Definition, DefinitionKind, Diagnostic, Result};

use crate::bookkeeping::Journal;
use crate::connect::{Session, Steps, steps_for};
use crate::load_plan::PostgresLoadPlan;
use crate::names::quoted;
use crate::schema_plan::{Phase, SchemaPlan};

/// Adds the schemas of extensions to the search path, so that the `=` of a type such as citext is found.
pub const ADD_EXTENSION_SCHEMAS: &str = "
    SELECT pg_catalog.set_config('search_path', pg_catalog.concat_ws(',', nullif(pg_catalog.current_setting('search_path'), ''),
        (SELECT pg_catalog.string_agg(DISTINCT extnamespace::regnamespace::text, ',') FROM pg_catalog.pg_extension
         WHERE extname <> 'plpgsql')), false)";

/// The steps that create a definition in the staging schemas.
pub fn steps(schema_plan: &SchemaPlan, definition: &Definition) -> Steps {
    steps_for(&format!("create the {definition}"), schema_plan.statements(definition))
}

pub fn is_partitioned(table: &Definition) -> bool {
    table.shape.as_ref().is_some_and(|shape| shape.tail.starts_with(" PARTITION BY"))
}

/// Splits definitions into `count` lists with no dependencies between them, using union-find.
fn independent_lists(schema_plan: &SchemaPlan, members: &[usize], count: usize) -> Vec<Steps> {
    let mut parents: HashMap<usize, usize> = members.iter().map(|&member| (member, member)).collect();
    let find_root = |parents: &HashMap<usize, usize>, member: usize| {
        std::iter::successors(Some(member), |node| parents.get(node).copied().filter(|next| next != node))
            .last()
            .unwrap_or(member)
    };
    for &member in members {
        for needed in schema_plan.definitions.dependencies_of(member) {
            if parents.contains_key(&needed) {
                let [one, other] = [member, needed].map(|index| find_root(&parents, index));
                parents.insert(one.max(other), one.min(other));
            }
        }
    }
    let mut lists = vec![Steps::new(); count];
    for &member in members {
        lists[find_root(&parents, member) % count].extend(steps(schema_plan, &schema_plan.definitions[member]));
    }
    lists
}

/// Creates the objects that must exist before rows are loaded. If `sessions` is not 0, the statements for the tables
/// are returned instead, as one list for each session.
pub async fn start(session: &Session, load_plan: &PostgresLoadPlan, sessions: usize) -> Result<Vec<Steps>> {
    let schema_plan = &load_plan.schema_plan;
    let mut existing_schemas = load_plan.schemas.clone();
    let schemas: String =
        schema_plan.staging_schemas.iter().map(|(staging, _)| format!("CREATE SCHEMA {staging};")).collect();
    session.run(&schemas).await?;
    let mut serial_steps = Steps::new();
    let definitions = &schema_plan.definitions;
    let is_in_start = |index: usize| schema_plan.phases[index] == Some(Phase::Start);
    let mut is_serial: Vec<bool> = (0..definitions.len())
        .map(|index| is_in_start(index) && (sessions == 0 || definitions[index].kind < DefinitionKind::Sequence))
        .collect();
    definitions.mark_dependencies(&mut is_serial, is_in_start);
    let (serial, parallel): (Vec<usize>, Vec<usize>) =
        (0..definitions.len()).filter(|&index| is_in_start(index)).partition(|&index| is_serial[index]);
    for definition in serial.into_iter().map(|index| &definitions[index]) {
        let mut statements = schema_plan.statements(definition);
        if schema_plan.gaps.is_unmovable(definition) {
            let (schema, undo) = match schema_plan.published.name_of(&definition.id) {
                Some(name) => (&name.0, format!("DROP TYPE {}", quoted(name))),
                None => (
                    definition.other_name.as_ref().unwrap_or(&definition.name),
                    format!("DROP EXTENSION {}", quote(&definition.name)),
                ),
            };
            let mut transaction = vec!["BEGIN".into()];
            if existing_schemas.insert(schema.clone()) {
                transaction.push(format!("CREATE SCHEMA {}", quote(schema)));
                transaction.extend(Journal::record_undo(&format!("DROP SCHEMA {}", quote(schema))));
            }
            transaction.extend(statements);
            transaction.extend(Journal::record_undo(&undo));
            transaction.extend(["COMMIT".into(), ADD_EXTENSION_SCHEMAS.into()]);
            statements = transaction;
        }
        serial_steps.extend(steps_for(&format!("create the {definition}"), statements));
    }
    session.run(ADD_EXTENSION_SCHEMAS).await?;
    session.run_all(serial_steps).await?;
    session.run("SET search_path = ''").await.map(|()| independent_lists(schema_plan, &parallel, sessions))
}

pub fn inboxes(load_plan: &PostgresLoadPlan) -> Steps {
    let tables = load_plan.target_state.tables.iter();
    tables
        .map(|existing| (format!("stage {}", existing.table.name), load_plan.schema_plan.create_inbox(existing.load)))
        .collect()
}

/// The foreign keys between new tables.
#[derive(Default)]
pub struct ForeignKeySteps {
    pub warnings: Vec<Diagnostic>,
    /// One transaction for each key. The keys of large tables are added as NOT VALID, which is instant.
    pub additions: Vec<Steps>,
    /// The statements that validate those keys, by load. Validating takes a weaker lock than adding a key.
    pub validations: BTreeMap<usize, Steps>,
}

/// Tries to add the foreign keys that may fail, and returns the statements for the others.
pub async fn link(
    session: &Session,
    schema_plan: &SchemaPlan,
    is_large: &(dyn Fn(usize) -> bool + Sync),
) -> Result<ForeignKeySteps> {
    let mut foreign_keys = ForeignKeySteps::default();
    for foreign_key in schema_plan.in_phase(Phase::Link) {
        if is_unenforced_key(foreign_key) {
            session.run("BEGIN").await?;
            foreign_keys.warnings.extend(try_foreign_key(session, schema_plan, foreign_key).await?);
            session.run("COMMIT").await?;
            continue;
        }
        let mut statements = schema_plan.statements(foreign_key);
        let purpose = format!("create the {foreign_key}");
        let linked_tables = || foreign_key.needed_ids().filter_map(|id| schema_plan.definitions.find(id));
        let can_validate_later =
            !linked_tables().any(is_partitioned) && !foreign_key.is_unchecked && foreign_key.portable.is_some();
        let table = foreign_key.owner.as_ref().and_then(|id| schema_plan.staged.name_of(id));
        let large_load = schema_plan.load_of(&foreign_key.id).filter(|&load| can_validate_later && is_large(load));
        if let (Some(load), Some(table), [sql]) = (large_load, table, &mut statements[..]) {
            sql.push_str(" NOT VALID");
            let validate = format!("ALTER TABLE {} VALIDATE CONSTRAINT {}", quoted(table), quote(&foreign_key.name));
            foreign_keys.validations.entry(load).or_default().push((purpose.clone(), validate));
        }
        // Locking the tables in a fixed order prevents a deadlock between two keys.
        let loads: BTreeSet<usize> =
            linked_tables().filter_map(|linked_table| schema_plan.load_of(&linked_table.id)).collect();
        let tables: Vec<String> = loads.into_iter().map(|load| quoted(&schema_plan.staged_table(load))).collect();
        let begin = ["BEGIN".into(), format!("LOCK {} IN SHARE ROW EXCLUSIVE MODE", tables.join(", "))];
        foreign_keys.additions.push(steps_for(&purpose, begin.into_iter().chain(statements).chain(["COMMIT".into()])));
    }
    Ok(foreign_keys)
}

/// Whether this is a foreign key that the source declares but does not enforce. Adding it may fail although the rows
/// are a faithful copy.
pub fn is_unenforced_key(definition: &Definition) -> bool {
    definition.kind == DefinitionKind::ForeignKey
        && definition.is_unchecked
        && !definition.statements.iter().any(|sql| sql.ends_with("NOT VALID"))
}

/// Runs statements under a savepoint. The inner error leaves the transaction usable, and the outer error does not.
pub async fn try_in_savepoint(session: &Session, steps: Steps) -> Result<Result<()>> {
    session.run("SAVEPOINT attempt").await?;
    let outcome = session.run_all(steps).await;
    session.run(if outcome.is_ok() { "RELEASE attempt" } else { "ROLLBACK TO attempt; RELEASE attempt" }).await?;
    Ok(outcome)
}

pub async fn try_foreign_key(
    session: &Session,
    schema_plan: &SchemaPlan,
    foreign_key: &Definition,
) -> Result<Option<Diagnostic>> {
    let steps = steps(schema_plan, foreign_key);
    let Err(error) = try_in_savepoint(session, steps.clone()).await? else { return Ok(None) };
    let unchecked = steps.into_iter().map(|(purpose, sql)| (purpose, sql + " NOT VALID"));
    Ok(Some(match try_in_savepoint(session, unchecked.collect()).await? {
        Ok(()) => Diagnostic::warning(
            format!("the {foreign_key} is NOT VALID: some rows have no parent"),
            "correct those rows in the source",
        ),
        Err(_) => Diagnostic::warning(format!("{error}; it is left out"), error.help),
    }))
}

/// Creates the definitions of a phase inside the commit. A view that reads an existing table may not match that table,
/// and is then skipped with a warning.
pub async fn create_in_commit(
    session: &Session,
    schema_plan: &SchemaPlan,
    phase: Phase,
    failed: &mut HashSet<String>,
) -> Result<Vec<Diagnostic>> {
    let mut batch = Steps::new();
    let mut warnings = Vec::new();
    for definition in schema_plan
        .in_phase(phase)
        .filter(|definition| !matches!(definition.kind, DefinitionKind::Schema | DefinitionKind::RowSecurity))
    {
        let is_existing_object = |id: &String| {
            !schema_plan.creates(id)
                && schema_plan.definitions.find(id).is_some_and(|needed| needed.kind >= DefinitionKind::Table)
        };
        if definition.needed_ids().any(|id| failed.contains(id)) {
            failed.insert(definition.id.clone());
            if definition.owner.is_none() {
                let message = format!("the {definition} is left out too");
                warnings.push(Diagnostic::warning(message, "it depends on an object that could not be created"));
            }
        } else if is_unenforced_key(definition) {
            session.run_all(std::mem::take(&mut batch)).await?;
            warnings.extend(try_foreign_key(session, schema_plan, definition).await?);
        } else if matches!(definition.kind, DefinitionKind::View | DefinitionKind::MaterializedView)
            && definition.needed_ids().any(is_existing_object)
        {
            session.run_all(std::mem::take(&mut batch)).await?;
            if let Err(error) = try_in_savepoint(session, steps(schema_plan, definition)).await? {
                failed.insert(definition.id.clone());
                warnings.push(Diagnostic::warning(format!("{error}; it is left out"), error.help));
            }
        } else {
            batch.extend(steps(schema_plan, definition));
        }
    }
    session.run_all(batch).await.map(|()| warnings)
}
