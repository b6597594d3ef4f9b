//! Inspects a target database, plans the load, and reports the problems that would prevent the run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use veilflow_connectors::schema::{Migration, Part};
use veilflow_connectors::sql::{Joined, literal, quote};
use veilflow_connectors::{
    Definition, DefinitionKind, Definitions, Diagnostic, Result, TargetCheck, TargetWork, left_out_warnings,
};

use crate::connect::Session;
use crate::ddl::{self, TargetGaps};
use crate::names::{NameMap, QualifiedName, canonical, has_text_body};
use crate::outlines::{Translation, key_of, outlines, units};
use crate::rebuild::Rebuild;
use crate::schema_plan::{SchemaPlan, published_names, target_schema};
use crate::target_state::TargetState;
use crate::{STAGING, definitions, schema_of, schema_record};

#[derive(Deserialize)]
struct DatabaseInfo {
    snapshot: String,
    is_superuser: bool,
    may_create_schemas: bool,
    #[serde(rename = "may_keep_ledger")]
    may_use_veilflow_schemas: bool,
    /// Each schema, and whether this role may create objects in it.
    schemas: HashMap<String, bool>,
    /// Each available extension, its schema if it is installed, and whether installing it requires a superuser.
    extensions: HashMap<String, (Option<String>, bool)>,
    /// The extension and the name of each object of the installed extensions that are in another schema in the source.
    extension_members: Vec<(String, String)>,
    missing_collations: HashSet<String>,
    roles: HashSet<String>,
}

pub struct PostgresLoadPlan {
    pub schema_plan: SchemaPlan,
    pub target_state: TargetState,
    pub migration: Migration,
    pub rebuild: Rebuild,
    /// The key in the target of each top-level definition, by its id.
    pub keys: HashMap<String, String>,
    /// The schemas that the target has.
    pub schemas: HashSet<String>,
    /// The snapshot at the time of planning. The plan is current as long as the server's snapshot is the same.
    pub snapshot: String,
}

async fn read_database_info(session: &Session, work: &TargetWork) -> Result<DatabaseInfo> {
    let columns = work.loads.iter().flat_map(|load| &load.table.columns);
    let collations: BTreeSet<&str> =
        columns.filter_map(ddl::collation).filter(|collation| canonical(collation).len() == 1).collect();
    let extensions = || work.definitions.of_kind(DefinitionKind::Extension);
    let query = format!(
        "SELECT json_build_object(
            'snapshot', pg_current_snapshot()::text,
            'is_superuser', current_setting('is_superuser')::bool,
            'may_create_schemas', has_database_privilege(current_database(), 'CREATE'),
            'may_keep_ledger', NOT EXISTS (SELECT FROM pg_namespace WHERE nspname ~ '^_veilflow(_staging.*)?$' AND NOT has_schema_privilege(oid, 'USAGE')),
            'schemas', (SELECT json_object_agg(nspname, has_schema_privilege(oid, 'CREATE')) FROM pg_namespace),
            'extensions', {extensions},
            'extension_members', array(
                SELECT json_build_array(extname, name) FROM pg_extension e
                JOIN pg_depend ON refclassid = 'pg_extension'::regclass AND refobjid = e.oid AND deptype = 'e',
                     pg_identify_object_as_address(classid, objid, 0), LATERAL (SELECT CASE classid
                         WHEN 'pg_type'::regclass THEN (SELECT typname::text FROM pg_type WHERE oid = objid)
                         ELSE object_names[cardinality(object_names)] END) member(name)
                WHERE extname::text = ANY (ARRAY[{extension_names}]::text[]) AND name IS NOT NULL
                  AND (extname || ' ' || (SELECT nspname FROM pg_namespace WHERE oid = extnamespace)) <> ALL (ARRAY[{extension_places}]::text[])),
            'missing_collations', array(SELECT name FROM unnest(ARRAY[{collations}]::text[]) name WHERE to_regcollation(name) IS NULL),
            'roles', array(SELECT rolname FROM pg_roles))",
        // Listing the available extensions reads a file for each.
        extensions = match extensions().next().is_some() {
            true => "(SELECT json_object_agg(name, json_build_array(
                        (SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = name),
                        superuser AND NOT trusted))
                     FROM pg_available_extensions JOIN pg_available_extension_versions USING (name) WHERE version = default_version)",
            false => "'{}'::json",
        },
        extension_names = extensions().map(|extension| literal(&extension.name)).joined(","),
        extension_places = extensions().filter_map(|extension| Some(literal(&format!("{} {}", extension.name, extension.other_name.as_ref()?)))).joined(","),
        collations = collations.iter().map(|name| literal(name)).joined(","),
    );
    session.json(&query).await
}

impl DatabaseInfo {
    /// Why a definition that the target lacks cannot be created there.
    fn obstacle(&self, work: &TargetWork, definition: &Definition) -> Option<String> {
        let extension = (definition.kind == DefinitionKind::Extension).then(|| self.extensions.get(&definition.name));
        let schema = definition
            .schema
            .as_deref()
            .filter(|_| definition.owner.is_none() && definition.kind != DefinitionKind::Table);
        let forbidden_schema =
            schema.map(|schema| target_schema(work, schema)).filter(|schema| self.schemas.get(*schema) == Some(&false));
        if definition.kind == DefinitionKind::Other {
            Some("the settings of a database are not copied, and the target's has no such setting".into())
        } else if let Some(None) = extension {
            Some(format!("the target's server does not have the {definition}"))
        } else if !self.is_superuser && (definition.needs_superuser || matches!(extension, Some(Some((None, true))))) {
            Some(format!("only a superuser can create the {definition}"))
        } else if let Some(role) = definition.roles.iter().find(|role| !self.roles.contains(*role)) {
            Some(format!("the target's server has no role {}", quote(role)))
        } else {
            forbidden_schema.map(|schema| format!("this role may not create in the target's schema {}", quote(schema)))
        }
    }

    /// The source's and the target's name for each object of an extension that the two have in different schemas.
    fn relocated_names(&self, definitions: &Definitions) -> Vec<(QualifiedName, QualifiedName)> {
        let source_schemas: HashMap<&String, &String> = definitions
            .of_kind(DefinitionKind::Extension)
            .filter_map(|extension| Some((&extension.name, extension.other_name.as_ref()?)))
            .collect();
        let names = |(extension, name): &(String, String)| {
            let from = (*source_schemas.get(extension)?).clone();
            Some(((from, name.clone()), (self.extensions.get(extension)?.0.clone()?, name.clone())))
        };
        self.extension_members.iter().filter_map(names).collect()
    }
}

/// Which of a run's definitions the target has already.
struct ExistingObjects<'a> {
    work: &'a TargetWork,
    loads: HashMap<String, usize>,
    published: NameMap,
    /// The existing objects, by their source id. A type has the statement that would create the target's version.
    by_id: HashMap<String, Option<String>>,
    /// The key in the target of each top-level definition, by its id.
    keys: HashMap<String, String>,
}

impl<'a> ExistingObjects<'a> {
    fn new(
        work: &'a TargetWork,
        definitions: &Definitions,
        ids: Vec<String>,
        present: Vec<(String, Option<String>)>,
        gaps: &TargetGaps,
    ) -> Self {
        let loads: HashMap<String, usize> = ids.into_iter().zip(0..).collect();
        let published = published_names(work, definitions, &loads, gaps);
        let mut existing = Self { work, published, loads, by_id: HashMap::new(), keys: HashMap::new() };
        let present: HashMap<_, _> = present.into_iter().map(|(id, sql)| (key_of(&id), sql)).collect();
        let top_level = definitions.iter().filter(|definition| definition.owner.is_none());
        existing.keys =
            top_level.map(|definition| (definition.id.clone(), key_of(&existing.id_in_target(definition)))).collect();
        existing.by_id =
            existing.keys.iter().filter_map(|(id, key)| Some((id.clone(), present.get(key)?.clone()))).collect();
        existing
    }

    /// Compares the schemas. Afterwards, the objects that the migration removes no longer count as existing.
    async fn migrate(
        &mut self,
        session: &Session,
        definitions: &Definitions,
        gaps: &TargetGaps,
    ) -> Result<(Migration, Rebuild)> {
        let work = self.work;
        let loads = self.loads.iter().map(|(id, &load)| (id.as_str(), &work.loads[load])).collect();
        let translation =
            Translation { names: &self.published, keys: &self.keys, loads, gaps, existing_types: &self.by_id };
        let mut wanted = outlines(definitions, Some(&translation));
        wanted.retain(|outline| {
            outline.kind != DefinitionKind::Other
                && (outline.kind != DefinitionKind::Schema || work.options.schema.is_none())
        });
        let record = schema_record::read(session).await?;
        let keys: Vec<String> = self.by_id.keys().map(|id| &self.keys[id]).chain(record.keys()).cloned().collect();
        let actual = if keys.is_empty() {
            Vec::new()
        } else {
            schema_record::read_outlines(session, keys.iter(), false).await?
        };
        let migration = Migration::plan(work, wanted.clone(), actual, record.clone());
        if !migration.removes_anything() {
            return Ok((migration, Rebuild::default()));
        }
        // Anything in the target may depend on what is removed.
        let target = definitions::read_target(session, "true", false).await?;
        let mut migration = Migration::plan(work, wanted, outlines(&target, None), record);
        let (rebuild, obstacles) = Rebuild::plan(session, &migration, &target).await?;
        if migration.diagnostics.iter().all(|diagnostic| !diagnostic.blocks_run) {
            migration.diagnostics.extend(obstacles);
        }
        let removed: HashSet<String> = units(&target)
            .into_iter()
            .filter(|(_, unit)| migration.removes(&key_of(&unit.id)))
            .map(|(id, _)| key_of(id))
            .collect();
        self.by_id.retain(|id, _| !removed.contains(&self.keys[id]));
        Ok((migration, rebuild))
    }

    fn id_in_target(&self, definition: &Definition) -> String {
        match definition.kind {
            DefinitionKind::Schema => format!("schema {}", quote(target_schema(self.work, &definition.name))),
            _ => self.published.rewrite(Some(definition), &definition.id),
        }
    }

    fn has(&self, definition: &Definition) -> bool {
        self.by_id.contains_key(&definition.id)
            || definition.kind == DefinitionKind::Schema && self.work.options.schema.is_some()
    }

    /// Whether the target has the object with this id, or the top-level object that it belongs to.
    fn has_root(&self, all: &Definitions, id: &str) -> bool {
        all.find(all.root(id)).is_some_and(|root| self.has(root))
    }

    /// Whether the target has this table under another name, or with renamed columns. SQL that names the source's
    /// columns cannot be applied to such a table.
    fn has_renamed(&self, definition: &Definition) -> bool {
        let table =
            self.loads.get(&definition.id).filter(|_| self.has(definition)).map(|&load| &self.work.loads[load].table);
        table.is_some_and(|table| table.columns.iter().any(|column| column.renamed_from.is_some()))
    }

    /// Whether the target has a type with this name and a different definition.
    fn has_different_type(&self, definition: &Definition) -> bool {
        let (DefinitionKind::Type | DefinitionKind::Domain, Some(Some(target_sql))) =
            (definition.kind, self.by_id.get(&definition.id))
        else {
            return false;
        };
        // A type that refers to a staging schema was left by a killed run, and is about to be dropped.
        !target_sql.contains(STAGING)
            && canonical(target_sql)
                != canonical(&self.published.rewrite(Some(definition), &definition.statements.concat()))
    }

    /// Removes the definitions that cannot be created in this target.
    fn leave_out(&self, definitions: &mut Definitions, database: &DatabaseInfo) -> Vec<Diagnostic> {
        let mut left_out = definitions.leave_out(|all, definition| match self.has_root(all, &definition.id) {
            true => None,
            false => database.obstacle(self.work, definition).or_else(|| {
                if definition.kind <= DefinitionKind::ForeignKey {
                    return None;
                }
                let mut needed = definition.needs.iter().filter_map(|need| all.find(&need.on));
                needed
                    .find(|table| self.has_renamed(table))
                    .map(|table| format!("the target has the columns of the {table} under other names"))
            }),
        });
        let unmet = definitions.missing_dependencies().map(|(table, need)| {
            let reason = left_out
                .iter()
                .find(|(definition, _)| definition.id == need.on)
                .map_or("it is left out", |(_, reason)| reason);
            Diagnostic::error(
                format!("the {table} needs the {}, but {reason}", need.on),
                "create it in the target, or exclude the columns that use it with `exclude_columns_on_create: true`",
            )
        });
        let unmet: Vec<Diagnostic> = unmet.collect();
        left_out.retain(|(definition, _)| {
            !self.has(definition) && !definition.owner.iter().any(|id| self.has_root(definitions, id))
        });
        [unmet, left_out_warnings(&left_out)].concat()
    }

    /// Reports new objects that would have the same name, and existing types that differ from what the tables need.
    fn clashes(&self, schema_plan: &SchemaPlan) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        let mut ids = HashMap::new();
        for definition in schema_plan.created().filter(|definition| {
            definition.owner.is_none() && !definition.is_auxiliary && definition.kind != DefinitionKind::Schema
        }) {
            diagnostics.extend(ids.insert(&self.keys[&definition.id], definition).map(|other| {
                let message = format!("the {other} and the {definition} would have the same name in the target");
                Diagnostic::error(message, "leave one out with `target.exclude`, or remove `target.schema`")
            }));
        }
        // A composite type's fields are matched by position, so it must always be identical. For other types, it is
        // enough that the new values fit the existing table.
        let is_composite = |definition: &Definition| {
            definition.kind == DefinitionKind::Type && !definition.statements.concat().contains(" AS ENUM (")
        };
        let mut is_needed: Vec<bool> =
            schema_plan.definitions.iter().map(|definition| definition.kind == DefinitionKind::Table).collect();
        schema_plan.definitions.mark_dependencies(&mut is_needed, |_| true);
        let needed_by_new_tables: HashSet<&String> = schema_plan
            .created()
            .filter(|definition| definition.kind == DefinitionKind::Table)
            .flat_map(|table| &table.needs)
            .map(|need| &need.on)
            .collect();
        for (definition, is_needed) in schema_plan.definitions.iter().zip(is_needed) {
            let must_match = needed_by_new_tables.contains(&definition.id) || is_needed && is_composite(definition);
            if must_match && schema_plan.gaps.differing_types.contains(&definition.id) {
                let message = format!("the target's {definition} differs from the source's");
                diagnostics.push(Diagnostic::error(message, "drop it from the target, or alter it to match"));
            }
        }
        diagnostics
    }
}

impl PostgresLoadPlan {
    pub async fn of(session: &Session, work: &Arc<TargetWork>) -> Result<(Self, TargetCheck)> {
        let (database, present) = futures::try_join!(
            read_database_info(session, work),
            definitions::existing_objects(session, &work.definitions)
        )?;
        let (mut definitions, ids) = ddl::with_portable_tables(work);
        let mut gaps = TargetGaps {
            missing_collations: database.missing_collations.clone(),
            lacks_virtual_columns: session.info.version < 18,
            lacks_superuser: !database.is_superuser,
            relocated_names: [database.relocated_names(&definitions), names_of_kept_tables(work)].concat(),
            differing_types: HashSet::new(),
        };
        let mut existing = ExistingObjects::new(work, &definitions, ids, present, &gaps);
        // What a first run would make does not depend on what the target has, apart from its extensions.
        let mut of_first_run = definitions.clone();
        of_first_run
            .leave_out(|_, definition| database.obstacle(work, definition).filter(|_| !existing.has(definition)));
        let (mut migration, rebuild) = existing.migrate(session, &of_first_run, &gaps).await?;
        let mut diagnostics = existing.leave_out(&mut definitions, &database);
        diagnostics.append(&mut migration.diagnostics);
        for (load, column) in work.loads.iter().flat_map(|load| load.carried().map(move |column| (load, column))) {
            let money = column.native_in(crate::SYSTEM).filter(|native| native.type_name.starts_with("money"));
            if money.is_some_and(|native| native.money_digits.unwrap_or(2) != session.info.money_digits) {
                let label = load.table.name.label(&column.name);
                let message = format!("{label} is `money`, which has a different number of digits in the target");
                diagnostics.push(Diagnostic::error(message, "give the target's database the source's `lc_monetary`"));
            }
        }
        let unread = definitions.iter().filter(|definition| {
            matches!(definition.kind, DefinitionKind::Sequence | DefinitionKind::Identity)
                && definition.position.is_none()
        });
        if let Some(first) = unread.clone().next() {
            let message = format!(
                "the source's role may not read the positions of {} sequences, such as {}",
                unread.count(),
                first.name
            );
            diagnostics.push(Diagnostic::warning(
                message,
                "grant it SELECT on them; until then, each continues from its column's largest value",
            ));
        }
        diagnostics.extend(database.missing_collations.iter().map(|name| {
            Diagnostic::warning(format!("the target has no collation {name}"), "its columns get the database's default")
        }));
        let differs = |definition: &&Definition| {
            existing.has_different_type(definition) && !migration.additions.contains_key(&existing.keys[&definition.id])
        };
        gaps.differing_types = definitions.iter().filter(differs).map(|definition| definition.id.clone()).collect();
        let schema_plan = SchemaPlan::new(work.clone(), definitions, existing.loads.clone(), gaps, &|definition| {
            existing.has(definition)
        });
        diagnostics.extend(existing.clashes(&schema_plan));
        diagnostics.extend(stale_bodies(&schema_plan));
        diagnostics.extend(missing_rights(session, &schema_plan, &database));
        let mut verdict =
            TargetCheck { diagnostics, schema_changes: migration.changes.clone(), ..TargetCheck::default() };
        let added_parts = |load: usize| {
            migration.additions.get(&existing.keys[&schema_plan.table(load).id]).map_or(&[][..], Vec::as_slice)
        };
        let added_parts: Vec<&[Part]> = (0..work.loads.len()).map(added_parts).collect();
        let target_state = TargetState::read(session, &schema_plan, &rebuild, &added_parts, &mut verdict).await?;
        let DatabaseInfo { schemas, snapshot, .. } = database;
        let schemas = schemas.into_keys().collect();
        Ok((Self { schema_plan, target_state, migration, rebuild, keys: existing.keys, schemas, snapshot }, verdict))
    }
}

/// The name in the source and in the target of each table that a replica keeps in another schema.
fn names_of_kept_tables(work: &TargetWork) -> Vec<(QualifiedName, QualifiedName)> {
    let names = |table: &veilflow_connectors::TableName| {
        Some(((schema_of(table).into(), table.name.clone()), (work.options.schema.clone()?, table.name.clone())))
    };
    work.kept_tables.iter().filter_map(names).collect()
}

/// Warns about function bodies that may use an old name. Only schema-qualified table names in a body are rewritten.
fn stale_bodies(schema_plan: &SchemaPlan) -> Vec<Diagnostic> {
    let mut old_names = HashSet::new();
    for (index, table) in schema_plan.work.loads.iter().map(|load| &load.table).enumerate() {
        old_names.extend(table.columns.iter().filter_map(|column| column.renamed_from.as_ref()));
        old_names.extend(Some(&schema_plan.table(index).name).filter(|name| **name != table.name.name));
    }
    let functions = schema_plan.created().filter(|definition| !old_names.is_empty() && has_text_body(definition));
    let warn = |function: &Definition| {
        let text = schema_plan.published.rewrite(Some(function), &function.statements.concat());
        let word = canonical(text.split_once("\nAS ")?.1).into_iter().find(|word| old_names.contains(word))?;
        let message = format!("the {function} may name {word}, which has another name in the target");
        Some(Diagnostic::warning(message, "replace the function in `target.after`"))
    };
    functions.filter_map(warn).collect()
}

fn missing_rights(session: &Session, schema_plan: &SchemaPlan, database: &DatabaseInfo) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    let work = &schema_plan.work;
    if session.info.read_only {
        diagnostics
            .push(Diagnostic::error("the target database is read-only", "connect to a primary that accepts writes"));
    } else if !database.may_create_schemas {
        let message = "this role may not create the staging schema in the target";
        diagnostics.push(Diagnostic::error(message, "grant it CREATE on the database"));
    } else if !database.may_use_veilflow_schemas {
        let message = "the target has `_veilflow` schemas that another role made, and this role may not use them";
        diagnostics
            .push(Diagnostic::error(message, "run as that role, or give those schemas and their tables to this one"));
    }
    if let Some(schema) = &work.options.schema
        && !work.options.create_schema
        && !database.schemas.contains_key(schema)
    {
        let message = format!("the target has no schema {}", quote(schema));
        diagnostics.push(Diagnostic::error(message, "create it, or add `create_schema: true`"));
    }
    let schemas: BTreeSet<&str> = schema_plan.new_loads().map(|load| schema_of(&work.loads[load].table.name)).collect();
    for schema in schemas.into_iter().filter(|schema| database.schemas.get(*schema) == Some(&false)) {
        let message = format!("this role may not create tables in the target's schema {}", quote(schema));
        diagnostics.push(Diagnostic::error(message, "grant it CREATE on the schema"));
    }
    diagnostics
}
