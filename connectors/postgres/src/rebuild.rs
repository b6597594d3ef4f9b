//! Drops the objects that a migration removes, and restores what others have built on them.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::schema::{Migration, Outline, Part};
use veilflow_connectors::sql::quote;
use veilflow_connectors::{Definition, DefinitionKind, Definitions, Diagnostic, Error, Result, TableName};

use crate::connect::{Session, Steps, steps_for};
use crate::create::try_in_savepoint;
use crate::load_plan::PostgresLoadPlan;
use crate::outlines::{key_of, outlines, units};
use crate::privileges::{self, Privileges, has_privileges};
use crate::{definitions, qualified, schema_record};

#[derive(Default)]
pub struct Rebuild {
    /// The top-level objects to drop, each after those that depend on it.
    removed: Vec<Definition>,
    /// Others' views and functions, which go with the removed objects and are created again.
    detached: Vec<Definition>,
    /// The statements that create those again, and the parts that others have added to or built on rebuilt objects.
    restorations: Steps,
    /// The privileges of the removed and the detached objects, by key.
    privileges: HashMap<String, Privileges>,
}

fn identity(definition: &Definition) -> &str {
    definition.id.split_once(' ').map_or("", |(_, identity)| identity)
}

/// Whether an object holds no data, and so can be dropped and created again from its definition.
fn is_stateless(kind: DefinitionKind) -> bool {
    use DefinitionKind::*;
    matches!(kind, View | MaterializedView | Function | Aggregate | Operator | Cast)
}

/// Whether the object is dropped with CASCADE. A schema or an extension stays for as long as something uses it.
fn is_cascading(migration: &Migration, key: &str) -> bool {
    migration.removes(key) && !matches!(key.split(' ').next(), Some("schema" | "extension"))
}

/// Returns the keys of the objects that DROP ... CASCADE removes too.
fn detached_keys<'a>(migration: &Migration, actual: &'a [Outline]) -> HashSet<&'a str> {
    let mut detached = HashSet::new();
    loop {
        let is_detached = |outline: &&Outline| {
            let mut needs = outline.part(Part::DEFINITION).into_iter().flat_map(|part| &part.needs);
            !migration.removes(&outline.key)
                && needs.any(|need| is_cascading(migration, &need.on) || detached.contains(need.on.as_str()))
        };
        let found: HashSet<&str> = actual.iter().filter(is_detached).map(|outline| outline.key.as_str()).collect();
        if found.len() == detached.len() {
            return found;
        }
        detached = found;
    }
}

impl Rebuild {
    /// `target` has all the definitions of the target. Also returns the reasons why the migration cannot be done.
    pub async fn plan(
        session: &Session,
        migration: &Migration,
        target: &Definitions,
    ) -> Result<(Self, Vec<Diagnostic>)> {
        let actual = outlines(target, None);
        let detached = detached_keys(migration, &actual);
        let is_gone = |key: &str| migration.removes(key) || detached.contains(key);
        let units = units(target);
        let unit_keys: HashMap<&str, String> = units.iter().map(|(id, unit)| (*id, key_of(&unit.id))).collect();
        let gone =
            || target.iter().filter(|definition| unit_keys.get(definition.id.as_str()).is_some_and(|key| is_gone(key)));
        let ids = gone().filter(|definition| has_privileges(definition)).map(|definition| definition.id.clone());
        let privileges = privileges::read(session, ids).await?.into_iter().map(|object| (key_of(&object.id), object));
        let top_level = gone().filter(|definition| units[definition.id.as_str()].id == definition.id).cloned();
        let (mut removed, others): (Vec<_>, Vec<_>) = top_level.partition(|unit| migration.removes(&key_of(&unit.id)));
        removed.reverse();
        let mut rebuild =
            Self { removed, detached: others, restorations: Steps::new(), privileges: privileges.collect() };
        let mut diagnostics = rebuild.obstacles();

        // Parts that hold no query come first, because a view may rely on a key, and a policy may read a view.
        let mut parts: Vec<(&Outline, &Part)> = Vec::new();
        for outline in actual.iter().filter(|outline| !detached.contains(outline.key.as_str())) {
            let is_cascaded = |part: &&Part| {
                part.needs.iter().any(|need| is_cascading(migration, &need.on) || detached.contains(need.on.as_str()))
            };
            let restored = if migration.removes(&outline.key) {
                migration.parts_to_restore(outline)
            } else {
                outline.parts.iter().filter(is_cascaded).collect()
            };
            parts.extend(restored.into_iter().map(|part| (outline, part)));
        }
        parts.sort_by_key(|(_, part)| part.kind);
        for (outline, part) in parts.iter().filter(|(_, part)| part.statements.is_empty()) {
            diagnostics.push(cannot_keep(&outline.describe(part)));
        }
        let steps = |(outline, part): &(&Outline, &Part)| {
            steps_for(&format!("keep the target's {}", outline.describe(part)), part.statements.clone())
        };
        let reads_detached =
            |(_, part): &&(&Outline, &Part)| part.needs.iter().any(|need| detached.contains(need.on.as_str()));
        let (late, early): (Vec<_>, Vec<_>) = parts.iter().partition(reads_detached);
        let of_detached = gone().filter(|definition| detached.contains(unit_keys[definition.id.as_str()].as_str()));
        let of_detached = of_detached.flat_map(|definition| {
            steps_for(&format!("keep the target's {definition}"), definition.statements.clone())
        });
        rebuild.restorations =
            early.into_iter().flat_map(steps).chain(of_detached).chain(late.into_iter().flat_map(steps)).collect();
        for (outline, part) in parts.iter().filter(|(_, part)| part.kind == DefinitionKind::Sequence) {
            let is_restored = |sequence: &&Definition| {
                unit_keys[sequence.id.as_str()] == outline.key && part.label == format!("sequence {}", sequence.name)
            };
            for sequence in target.of_kind(DefinitionKind::Sequence).filter(is_restored) {
                let name = identity(sequence);
                let query = format!(
                    "SELECT to_json(format('SELECT setval(%L, %s, %L)', {}, last_value, is_called)) FROM {name}",
                    veilflow_connectors::literal(name)
                );
                rebuild
                    .restorations
                    .push((format!("keep the position of the {sequence}"), session.json(&query).await?));
            }
        }
        Ok((rebuild, diagnostics))
    }

    fn obstacles(&self) -> Vec<Diagnostic> {
        let mut diagnostics: Vec<Diagnostic> = self
            .detached
            .iter()
            .filter(|object| !is_stateless(object.kind))
            .map(|object| cannot_keep(&object.to_string()))
            .collect();
        for object in self.removed.iter().chain(self.detached.iter().filter(|object| is_stateless(object.kind))) {
            let Some(privileges) = self.privileges.get(&key_of(&object.id)) else { continue };
            let subject = format!("following the source's schema rebuilds or drops the target's {object}");
            if !privileges.is_owned {
                let help = "run as a member of that role, or keep the target's schema with `follow_schema: false`";
                diagnostics.push(Diagnostic::error(
                    format!("{subject}, which belongs to the role {}", privileges.owner),
                    help,
                ));
            } else if let Some(publication) = &privileges.publication {
                let help = "take it out of the publication, or keep the target's schema with `follow_schema: false`";
                diagnostics
                    .push(Diagnostic::error(format!("{subject}, which the publication {publication} lists"), help));
            }
        }
        diagnostics
    }

    /// The statements that lock the tables and views that will be dropped. LOCK on a view would lock its tables too.
    pub fn locks(&self) -> Steps {
        let lock = |relation: &Definition| {
            let sql = match relation.kind {
                DefinitionKind::Table => format!("LOCK {} IN ACCESS EXCLUSIVE MODE", identity(relation)),
                DefinitionKind::View | DefinitionKind::MaterializedView => {
                    format!("ALTER TABLE {} SET SCHEMA {}", identity(relation), quote(relation.schema.as_ref()?))
                }
                _ => return None,
            };
            Some((format!("lock the {relation}"), sql))
        };
        self.detached.iter().chain(&self.removed).filter_map(lock).collect()
    }

    /// Drops the removed objects, which must be locked. Others may have built on them since the run was planned, so
    /// what to restore is decided again.
    pub async fn drop_old_objects(session: &Session, migration: &Migration) -> Result<Self> {
        if !migration.removes_anything() {
            return Ok(Self::default());
        }
        let search_path: String = session.json("SELECT to_json(current_setting('search_path'))").await?;
        session.run("SET search_path = ''").await?;
        let target = definitions::read_target(session, "true", true).await?;
        let (rebuild, diagnostics) = Self::plan(session, migration, &target).await?;
        fail_on_blocking([migration.conflicts(outlines(&target, None).iter()), diagnostics].concat())?;
        let drop = |object: &Definition| {
            let keyword = match object.kind {
                DefinitionKind::Schema | DefinitionKind::Extension => return None,
                kind if kind.is_routine() => "routine".into(),
                kind => kind.to_string(),
            };
            Some((format!("drop the {object}"), format!("DROP {keyword} IF EXISTS {} CASCADE", identity(object))))
        };
        session.run_all(rebuild.removed.iter().filter_map(drop).collect()).await?;
        session
            .run(&format!("SELECT set_config('search_path', {}, false)", veilflow_connectors::literal(&search_path)))
            .await?;
        Ok(rebuild)
    }

    /// Runs once the new objects have their names.
    pub async fn restore(&self, session: &Session, load_plan: &PostgresLoadPlan) -> Result<Vec<Diagnostic>> {
        let outcome = session.run_all(self.restorations.clone()).await;
        outcome.map_err(|error| match error.outage {
            Some(_) => error,
            None => Error::new(
                error.message,
                "nothing was changed: change it or drop it, or keep the target's schema with `follow_schema: false`",
            ),
        })?;
        self.grant_privileges(session, load_plan).await?;
        let mut warnings = Vec::new();
        let is_container =
            |object: &&Definition| matches!(object.kind, DefinitionKind::Schema | DefinitionKind::Extension);
        for object in self.removed.iter().filter(is_container) {
            if try_in_savepoint(session, steps_for("drop it", [format!("DROP {}", object.id)])).await?.is_err() {
                let message = format!("the source no longer has the {object}, but the target still uses it");
                warnings.push(Diagnostic::warning(message, "drop it when nothing needs it any more"));
            }
        }
        Ok(warnings)
    }

    async fn grant_privileges(&self, session: &Session, load_plan: &PostgresLoadPlan) -> Result<()> {
        let PostgresLoadPlan { schema_plan, migration, .. } = load_plan;
        let is_added = |partition: &&Definition| {
            let added = load_plan
                .keys
                .get(schema_plan.definitions.root(&partition.id))
                .and_then(|key| migration.additions.get(key));
            added.into_iter().flatten().any(|part| part.label == format!("partition {}", partition.name))
        };
        let new =
            schema_plan.created().chain(schema_plan.definitions.of_kind(DefinitionKind::Partition).filter(is_added));
        let new = new.filter(|definition| has_privileges(definition));
        let ids: Vec<String> = new
            .map(|definition| schema_plan.published.rewrite(Some(definition), &definition.id))
            .chain(self.detached.iter().map(|object| object.id.clone()))
            .collect();
        if ids.is_empty() || self.privileges.is_empty() && !privileges::any_schema_has_defaults(session).await? {
            return Ok(());
        }
        let mut statements = Vec::new();
        for object in privileges::read(session, ids.into_iter()).await? {
            let key = key_of(&object.id);
            statements.extend(object.statements(self.privileges.get(migration.predecessor(&key).unwrap_or(&key))));
        }
        session.run_for("keep the owners and the grants", statements).await
    }

    /// The statements that fill the materialized views that were created again.
    pub fn refreshes(&self) -> Steps {
        let views =
            self.detached.iter().filter(|view| view.kind == DefinitionKind::MaterializedView && !view.is_unpopulated);
        views
            .map(|view| {
                (format!("refresh the target's {view}"), format!("REFRESH MATERIALIZED VIEW {}", identity(view)))
            })
            .collect()
    }

    /// The tables that are dropped.
    pub fn removed_tables(&self) -> impl Iterator<Item = &Definition> {
        self.removed.iter().filter(|object| object.kind == DefinitionKind::Table)
    }
}

/// Drops one of a replica's tables with the views and functions that Veilflow has built on it. Fails if others have
/// built on it too. The session must be in a transaction.
pub async fn drop_replica_table(session: &Session, table: &TableName) -> Result<()> {
    let before = outlines(&definitions::read_target(session, "true", true).await?, None);
    crate::large_objects::release(session, table).await?;
    session.run(&format!("DROP TABLE IF EXISTS {} CASCADE", qualified(table))).await?;
    let after = outlines(&definitions::read_target(session, "true", true).await?, None);
    let after: HashMap<&String, &Outline> = after.iter().map(|outline| (&outline.key, outline)).collect();
    let record = schema_record::read(session).await?;
    let made: HashSet<&String> = record.keys().collect();
    let is_harmed = |old: &&Outline| {
        let has_lost_parts = after.get(&old.key).map(|new| new.parts.len() < old.parts.len());
        !made.contains(&old.key) && has_lost_parts.unwrap_or(old.kind != DefinitionKind::Table)
    };
    match before.iter().find(is_harmed) {
        Some(object) => {
            let message = format!("{table} must be dropped, and the target's {object} depends on it");
            Err(Error::new(message, "drop that object from the target, or its dependency on the table"))
        }
        None => Ok(()),
    }
}

fn cannot_keep(object: &str) -> Diagnostic {
    Diagnostic::error(
        format!("the target's {object} is not from this flow, and depends on an object that has changed in the source"),
        "change it or drop it, or keep the target's schema with `follow_schema: false`",
    )
}
