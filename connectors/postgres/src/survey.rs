//! Looks at what a target database has, and says what stands in the way of a run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{Concern, Definition, Definitions, Kind, Result, Verdict, Work, warn_of};

use crate::blueprint::{Blueprint, destination, published_names};
use crate::connect::Session;
use crate::ddl::{
    Gaps, {self},
};
use crate::names::{Names, canonical, has_text_body};
use crate::target_state::TargetState;
use crate::{STAGING, definitions, schema_of};

#[derive(Deserialize)]
struct Holdings {
    snapshot: String,
    is_superuser: bool,
    may_create_schemas: bool,
    may_keep_ledger: bool,
    /// Each schema, and whether we may create in it.
    schemas: HashMap<String, bool>,
    /// Each extension that the server has, its schema if it is installed, and whether it takes a superuser.
    extensions: HashMap<String, (Option<String>, bool)>,
    missing_collations: HashSet<String>,
    roles: HashSet<String>,
}

pub struct PostgresLoadPlan {
    pub blueprint: Blueprint,
    pub target_state: TargetState,
    /// The schemas that the target has.
    pub schemas: HashSet<String>,
    /// While the server's is the same, nothing has changed.
    pub snapshot: String,
}

async fn holdings(session: &Session, work: &Work) -> Result<Holdings> {
    let columns = work.loads.iter().flat_map(|load| &load.table.columns);
    let collations: BTreeSet<&str> =
        columns.filter_map(ddl::collation).filter(|collation| canonical(collation).len() == 1).collect();
    let query = format!(
        "SELECT json_build_object(
            'snapshot', pg_current_snapshot()::text,
            'is_superuser', current_setting('is_superuser')::bool,
            'may_create_schemas', has_database_privilege(current_database(), 'CREATE'),
            'may_keep_ledger', NOT EXISTS (SELECT FROM pg_namespace WHERE nspname ~ '^_veilflow(_staging.*)?$' AND NOT has_schema_privilege(oid, 'USAGE')),
            'schemas', (SELECT json_object_agg(nspname, has_schema_privilege(oid, 'CREATE')) FROM pg_namespace),
            'extensions', {extensions},
            'missing_collations', array(SELECT name FROM unnest(ARRAY[{collations}]::text[]) name WHERE to_regcollation(name) IS NULL),
            'roles', array(SELECT rolname FROM pg_roles))",
        // Listing the available extensions reads a file for each.
        extensions = match work.definitions.iter().any(|definition| definition.kind == Kind::Extension) {
            true => "(SELECT json_object_agg(name, json_build_array(
                        (SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = name),
                        superuser AND NOT trusted))
                     FROM pg_available_extensions JOIN pg_available_extension_versions USING (name) WHERE version = default_version)",
            false => "'{}'::json",
        },
        collations = collations.iter().map(|name| literal(name)).collect::<Vec<_>>().join(","),
    );
    session.json(&query).await
}

impl Holdings {
    /// Why something that the target lacks cannot be made there.
    fn obstacle(&self, work: &Work, definition: &Definition) -> Option<String> {
        let extension = (definition.kind == Kind::Extension).then(|| self.extensions.get(&definition.name));
        let schema =
            definition.schema.as_deref().filter(|_| definition.owner.is_none() && definition.kind != Kind::Table);
        let closed =
            schema.map(|schema| destination(work, schema)).filter(|schema| self.schemas.get(*schema) == Some(&false));
        if let Some(None) = extension {
            Some(format!("the target's server does not have the {definition}"))
        } else if !self.is_superuser && (definition.needs_superuser || matches!(extension, Some(Some((None, true))))) {
            Some(format!("only a superuser can create the {definition}"))
        } else if let Some(role) = definition.roles.iter().find(|role| !self.roles.contains(*role)) {
            Some(format!("the target's server has no role {}", quote(role)))
        } else {
            closed.map(|schema| format!("this role may not create in the target's schema {}", quote(schema)))
        }
    }

    /// Why an extension that the target has is of no use.
    fn misplacement(&self, definition: &Definition) -> Option<String> {
        let schema =
            self.extensions.get(&definition.name).filter(|_| definition.kind == Kind::Extension)?.0.as_ref()?;
        (Some(schema) != definition.other_name.as_ref()).then(|| {
            format!("the target has the {definition} in the schema {}, and the source in another", quote(schema))
        })
    }
}

/// Which of a run's definitions the target has already.
struct Presence<'a> {
    work: &'a Work,
    loads: HashMap<String, usize>,
    published: Names,
    /// By the source's id, each with the statement that would make it, if it is a type.
    found: HashMap<String, Option<String>>,
}

impl<'a> Presence<'a> {
    fn new(
        work: &'a Work,
        definitions: &Definitions,
        ids: Vec<String>,
        present: Vec<(String, Option<String>)>,
    ) -> Self {
        let loads: HashMap<String, usize> = ids.into_iter().zip(0..).collect();
        let mut presence =
            Self { work, published: published_names(work, definitions, &loads), loads, found: HashMap::new() };
        let present: HashMap<_, _> = present.into_iter().map(|(id, sql)| (canonical(&id), sql)).collect();
        let free = definitions.iter().filter(|free| free.owner.is_none());
        presence.found = free
            .filter_map(|free| Some((free.id.clone(), present.get(&presence.id_in_target(free))?.clone())))
            .collect();
        presence
    }

    fn id_in_target(&self, definition: &Definition) -> Vec<String> {
        match definition.kind {
            Kind::Schema => canonical(&format!("schema {}", quote(destination(self.work, &definition.name)))),
            _ => canonical(&self.published.rewrite(Some(definition), &definition.id)),
        }
    }

    fn has(&self, definition: &Definition) -> bool {
        self.found.contains_key(&definition.id) || definition.kind == Kind::Schema && self.work.options.schema.is_some()
    }

    /// Whether it has the thing with this id, or what that is part of.
    fn has_root(&self, all: &Definitions, id: &str) -> bool {
        all.find(all.root(id)).is_some_and(|root| self.has(root))
    }

    /// SQL that names a table's columns cannot follow the table to one that is there under other names.
    fn has_renamed(&self, definition: &Definition) -> bool {
        let table =
            self.loads.get(&definition.id).filter(|_| self.has(definition)).map(|&load| &self.work.loads[load].table);
        table.is_some_and(|table| {
            definition.name != table.name.name || table.columns.iter().any(|column| column.renamed_from.is_some())
        })
    }

    /// Whether it has a type of this name that is defined otherwise.
    fn has_another(&self, definition: &Definition) -> bool {
        let (Kind::Type | Kind::Domain, Some(Some(theirs))) = (definition.kind, self.found.get(&definition.id)) else {
            return false;
        };
        // One that refers to a staging schema was left by a killed run, and is about to be cleared.
        !theirs.contains(STAGING)
            && canonical(theirs)
                != canonical(&self.published.rewrite(Some(definition), &definition.statements.concat()))
    }

    /// Removes what this target cannot be given.
    fn leave_out(&self, definitions: &mut Definitions, holdings: &Holdings) -> Vec<Concern> {
        let mut left_out = definitions.leave_out(|all, definition| match self.has_root(all, &definition.id) {
            true => holdings.misplacement(definition),
            false => holdings.obstacle(self.work, definition).or_else(|| {
                let mut needed = definition
                    .needs
                    .iter()
                    .filter(|_| definition.kind > Kind::ForeignKey)
                    .filter_map(|need| all.find(&need.on));
                needed
                    .find(|table| self.has_renamed(table))
                    .map(|table| format!("the target has the {table} under other names"))
            }),
        });
        let unmet = definitions.unmet_needs().map(|(table, need)| {
            let reason = left_out
                .iter()
                .find(|(definition, _)| definition.id == need.on)
                .map_or("it is left out", |(_, why)| why);
            Concern::error(
                format!("the {table} needs the {}, but {reason}", need.on),
                "create it in the target, or exclude the columns that use it with `exclude_columns_on_create: true`",
            )
        });
        let unmet: Vec<Concern> = unmet.collect();
        left_out.retain(|(definition, _)| {
            !self.has(definition) && !definition.owner.iter().any(|id| self.has_root(definitions, id))
        });
        [unmet, warn_of(&left_out)].concat()
    }

    /// New things that would have one name, and types of the target's that are not what new tables need.
    fn clashes(&self, blueprint: &Blueprint) -> Vec<Concern> {
        let (mut concerns, mut ids) = (Vec::new(), HashMap::new());
        let created = || blueprint.definitions.iter().filter(|definition| blueprint.creates(&definition.id));
        for definition in created().filter(|definition| {
            definition.owner.is_none() && !definition.is_auxiliary && definition.kind != Kind::Schema
        }) {
            concerns.extend(ids.insert(self.id_in_target(definition), definition).map(|other| {
                let message = format!("the {other} and the {definition} would have one name in the target");
                Concern::error(message, "leave one out with `target.exclude`, or do without `target.schema`")
            }));
        }
        // A record's fields go by their places. Of other types, a table that is there is judged by its new values.
        let is_record = |definition: &Definition| {
            definition.kind == Kind::Type && !definition.statements.concat().contains(" AS ENUM (")
        };
        let mut is_needed: Vec<bool> =
            blueprint.definitions.iter().map(|definition| definition.kind == Kind::Table).collect();
        blueprint.definitions.add_needed(&mut is_needed, |_| true);
        let for_new: HashSet<&String> = created()
            .filter(|definition| definition.kind == Kind::Table)
            .flat_map(|table| &table.needs)
            .map(|need| &need.on)
            .collect();
        for (definition, is_needed) in blueprint
            .definitions
            .iter()
            .zip(is_needed)
            .filter(|(definition, _)| blueprint.gaps.types.contains(&definition.id))
        {
            if for_new.contains(&definition.id) || is_needed && is_record(definition) {
                let message = format!("the target's {definition} differs from the source's");
                concerns.push(Concern::error(message, "drop it from the target, or alter it to match"));
            }
        }
        concerns
    }
}

impl PostgresLoadPlan {
    pub async fn of(session: &Session, work: &Arc<Work>) -> Result<(Self, Verdict)> {
        let (holdings, present) =
            futures::try_join!(holdings(session, work), definitions::present(session, &work.definitions))?;
        let (mut definitions, ids) = ddl::with_portable_tables(work);
        let presence = Presence::new(work, &definitions, ids, present);
        let mut concerns = presence.leave_out(&mut definitions, &holdings);
        for (load, column) in work.loads.iter().flat_map(|load| load.carried().map(move |column| (load, column))) {
            let money = column.native_in(crate::SYSTEM).filter(|native| native.type_name.starts_with("money"));
            if money.is_some_and(|native| native.money_digits.unwrap_or(2) != session.facts.money_digits) {
                let message = format!(
                    "{} is `money`, which has another number of digits in the target",
                    load.table.name.label(&column.name)
                );
                concerns.push(Concern::error(message, "give the target's database the source's `lc_monetary`"));
            }
        }
        let unread = definitions.iter().filter(|definition| {
            matches!(definition.kind, Kind::Sequence | Kind::Identity) && definition.position.is_none()
        });
        if let Some(first) = unread.clone().next() {
            let message = format!(
                "the source's role may not read the positions of {} sequences, such as {}",
                unread.count(),
                first.name
            );
            concerns.push(Concern::warning(
                message,
                "grant it SELECT on them; until then, each only passes its column's largest value",
            ));
        }
        concerns.extend(holdings.missing_collations.iter().map(|name| {
            Concern::warning(format!("the target has no collation {name}"), "its columns get the database's default")
        }));
        let gaps = Gaps {
            collations: holdings.missing_collations.clone(),
            virtual_columns: session.facts.version < 18,
            superuser: !holdings.is_superuser,
            types: definitions
                .iter()
                .filter(|definition| presence.has_another(definition))
                .map(|definition| definition.id.clone())
                .collect(),
        };
        let blueprint = Blueprint::new(work.clone(), definitions, presence.loads.clone(), gaps, &|definition| {
            presence.has(definition)
        });
        concerns.extend(
            [presence.clashes(&blueprint), stale_bodies(&blueprint), missing_rights(session, &blueprint, &holdings)]
                .concat(),
        );
        let mut verdict = Verdict { concerns, preconditions: Vec::new() };
        let target_state = TargetState::read(session, &blueprint, &mut verdict).await?;
        let Holdings { schemas, snapshot, .. } = holdings;
        Ok((Self { blueprint, target_state, schemas: schemas.into_keys().collect(), snapshot }, verdict))
    }
}

/// Of the names in a function's body, only those of tables with their schemas are changed.
fn stale_bodies(blueprint: &Blueprint) -> Vec<Concern> {
    let mut old_names = HashSet::new();
    for (index, table) in blueprint.work.loads.iter().map(|load| &load.table).enumerate() {
        old_names.extend(table.columns.iter().filter_map(|column| column.renamed_from.as_ref()));
        old_names.extend(Some(&blueprint.table(index).name).filter(|name| **name != table.name.name));
    }
    let functions = blueprint
        .definitions
        .iter()
        .filter(|definition| !old_names.is_empty() && has_text_body(definition) && blueprint.creates(&definition.id));
    let warn = |function: &Definition| {
        let text = blueprint.published.rewrite(Some(function), &function.statements.concat());
        let word = canonical(text.split_once("\nAS ")?.1).into_iter().find(|word| old_names.contains(word))?;
        let message = format!("the {function} may name {word}, which has another name in the target");
        Some(Concern::warning(message, "replace the function in `target.after`"))
    };
    functions.filter_map(warn).collect()
}

fn missing_rights(session: &Session, blueprint: &Blueprint, holdings: &Holdings) -> Vec<Concern> {
    let mut concerns = Vec::new();
    let work = &blueprint.work;
    if session.facts.read_only {
        concerns.push(Concern::error("the target database is read-only", "name a primary that takes writes"));
    } else if !holdings.may_create_schemas {
        let message = "this role may not create the staging schema in the target";
        concerns.push(Concern::error(message, "grant it CREATE on the database"));
    } else if !holdings.may_keep_ledger {
        let message = "the target has `_veilflow` schemas that another role made, and this role may not use them";
        concerns.push(Concern::error(message, "run as that role, or give those schemas and their tables to this one"));
    }
    let asked = work
        .options
        .schema
        .as_ref()
        .filter(|schema| !work.options.create_schema && !holdings.schemas.contains_key(*schema));
    concerns.extend(asked.map(|schema| {
        Concern::error(format!("the target has no schema {}", quote(schema)), "create it, or add `create_schema: true`")
    }));
    let new = (0..work.loads.len()).filter(|&load| blueprint.is_new(load));
    let schemas: BTreeSet<&str> = new.map(|load| schema_of(&work.loads[load].table.name)).collect();
    concerns.extend(schemas.into_iter().filter(|schema| holdings.schemas.get(*schema) == Some(&false)).map(|schema| {
        let message = format!("this role may not create tables in the target's schema {}", quote(schema));
        Concern::error(message, "grant it CREATE on the schema")
    }));
    concerns
}
