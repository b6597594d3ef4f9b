//! Reads a database's definitions, and turns the rows of `pg_depend` into dependencies between them.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Deserialize;
use veilflow_connectors::sql::{Joined, quote};
use veilflow_connectors::{Definition, DefinitionKind, Definitions, Dependency, Result, SequencePosition};

use crate::SYSTEM;
use crate::connect::Session;
use crate::locks::{MAX_LOCK_WAIT, RELEASE_LOCKS, query_with_lock_retry};
use crate::names::{canonical, has_text_body};

/// Identifies a catalog row by the name of its catalog table and its OID.
type ObjectAddress = (String, u32);

#[derive(Deserialize)]
struct CatalogDump {
    entries: Vec<Entry>,
    #[serde(rename = "ties")]
    dependencies: Vec<PgDepend>,
    comments: Vec<Comment>,
}

/// The object, its column, a description of the object, and the COMMENT statement.
type Comment = (ObjectAddress, Option<String>, String, String);

/// A row of `pg_depend`: the dependent object and its column, the referenced object and its column, and `deptype`.
#[derive(Deserialize)]
struct PgDepend(ObjectAddress, Option<String>, ObjectAddress, Option<String>, char);

#[derive(Deserialize)]
struct Entry {
    object: Option<ObjectAddress>,
    owner: Option<u32>,
    kind: DefinitionKind,
    id: String,
    schema: Option<String>,
    name: String,
    statements: Vec<String>,
    #[serde(rename = "more")]
    extras: Option<EntryExtras>,
}

#[derive(Default, Deserialize)]
struct EntryExtras {
    /// The OID of the constraint that an index implements.
    #[serde(rename = "twin")]
    constraint_oid: Option<u32>,
    /// The column of the owning table that the definition applies to.
    column: Option<String>,
    /// A sequence's increment. It is set only if this role may read the sequence's position.
    step: Option<i64>,
    #[serde(flatten)]
    rest: Definition,
}

/// The query that returns a [`CatalogDump`]. `target_relations` is the condition on a target's tables and views.
async fn query(session: &Session, with_details: bool, target_relations: Option<&str>) -> Result<String> {
    let in_use = "SELECT to_json(array(SELECT DISTINCT classid::regclass FROM pg_depend WHERE objid >= 16384 AND deptype <> 'i'))";
    let in_use: Vec<String> = session.json(in_use).await?;
    let is_wanted = |paragraph: &&str| {
        let catalog = paragraph.strip_prefix("    -- If any ").and_then(|rest| rest.lines().next());
        catalog.is_none_or(|catalog| in_use.iter().any(|used_catalog| used_catalog == catalog))
    };
    let paragraphs: Vec<&str> = include_str!("definitions.sql").split("\n\n").filter(is_wanted).collect();
    let query = paragraphs.join("\n").replace("$WHOLE", &with_details.to_string());
    Ok(query
        .replace("$IS_TARGET", &target_relations.is_some().to_string())
        .replace("$RELATIONS", target_relations.unwrap_or("true")))
}

/// The ids of the database's top-level objects. For a type, the statement that would create it is returned too.
pub async fn existing_objects(session: &Session, wanted: &Definitions) -> Result<Vec<(String, Option<String>)>> {
    let is_uncommon =
        |kind| (DefinitionKind::Extension..DefinitionKind::Sequence).contains(&kind) || kind == DefinitionKind::Other;
    if !wanted.iter().any(|definition| is_uncommon(definition.kind)) {
        let query = "SELECT to_json(array(
            SELECT json_build_array('relation ' || oid::regclass, NULL) FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
            UNION ALL SELECT json_build_array('schema ' || quote_ident(nspname), NULL) FROM pg_namespace))";
        return session.json(query).await;
    }
    let entries = session.json::<CatalogDump>(&query(session, false, None).await?).await?.entries.into_iter();
    Ok(entries.map(|entry| (entry.id, entry.statements.into_iter().next())).collect())
}

/// The server prints definitions from its current catalog, not from the snapshot, and fails if a table is dropped at
/// that moment. A retry skips the dropped table.
pub async fn read(session: &Session) -> Result<Definitions> {
    let mut tries = 0..5;
    loop {
        match read_once(session).await {
            Err(error) if error.outage.is_none() && tries.next().is_some() => session.run(RELEASE_LOCKS).await?,
            outcome => return outcome,
        }
    }
}

/// Rows that users have added to an extension's tables, which are not copied.
async fn extension_rows(session: &Session) -> Result<Vec<Definition>> {
    const TABLES: &str = "SELECT to_json(array(
        SELECT json_build_array(c.oid::regclass, condition, has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'))
        FROM pg_extension, unnest(extconfig, extcondition) config(member, condition) JOIN pg_class c ON c.oid = member WHERE relkind <> 'S'))";
    let mut definitions = Vec::new();
    for (name, condition, is_readable) in session.json::<Vec<(String, String, bool)>>(TABLES).await? {
        let has_rows = format!("SELECT to_json(EXISTS (SELECT FROM {name} {condition})); {RELEASE_LOCKS}");
        if !is_readable || query_with_lock_retry(session, &has_rows, MAX_LOCK_WAIT).await.unwrap_or(true) {
            let obstacle = Some("an extension's table is copied only through a view that `access.tables` names".into());
            let id = format!("{} that were added to {name}", if is_readable { "the rows" } else { "any rows" });
            definitions.push(Definition { system: SYSTEM.into(), id, obstacle, ..Definition::default() });
        }
    }
    Ok(definitions)
}

/// Reads a target's definitions, with only the tables and views that meet a condition on `pg_class c`. In a
/// transaction, `releases_locks` gives back the locks that printing them takes.
pub async fn read_target(session: &Session, relations: &str, releases_locks: bool) -> Result<Definitions> {
    let mut query = query(session, true, Some(relations)).await?;
    if releases_locks {
        query = format!("SAVEPOINT reading; {query}\n; ROLLBACK TO reading; RELEASE reading");
    }
    let CatalogDump { entries, dependencies, comments } = session.json(&query).await?;
    Ok(DependencyGraph::new(entries, &dependencies, comments).0.definitions.into())
}

async fn read_once(session: &Session) -> Result<Definitions> {
    let query = query(session, true, None).await?;
    let CatalogDump { entries, dependencies, comments } =
        query_with_lock_retry(session, &format!("{query}\n; {RELEASE_LOCKS}"), MAX_LOCK_WAIT).await?;
    let (mut graph, sequences) = DependencyGraph::new(entries, &dependencies, comments);
    add_calls(&mut graph.definitions);
    for batch in sequences.chunks(200) {
        let read = |&(index, step): &(usize, i64)| {
            let Definition { schema, name, .. } = &graph.definitions[index];
            let from = format!("{}.{}", quote(schema.as_deref().unwrap_or_default()), quote(name));
            format!("(SELECT json_build_object('value', last_value, 'is_used', is_called, 'step', {step}) FROM {from})")
        };
        let query = format!("SELECT to_json(ARRAY[{}]); {RELEASE_LOCKS}", batch.iter().map(read).joined(", "));
        let positions: Vec<SequencePosition> = query_with_lock_retry(session, &query, MAX_LOCK_WAIT).await?;
        for (&(index, _), position) in batch.iter().zip(positions) {
            graph.definitions[index].position = Some(position);
        }
    }
    graph.definitions.extend(extension_rows(session).await?);
    Ok(graph.definitions.into())
}

#[derive(Default)]
struct DependencyGraph<'a> {
    definitions: Vec<Definition>,
    indexes: HashMap<ObjectAddress, usize>,
    /// Maps an object that is created implicitly, such as an array type or an extension's function, to the object and
    /// the column that it belongs to.
    containers: HashMap<&'a ObjectAddress, (&'a ObjectAddress, &'a Option<String>)>,
}

impl<'a> DependencyGraph<'a> {
    /// Also returns the result of [`Self::add_entries`].
    fn new(entries: Vec<Entry>, dependencies: &'a [PgDepend], comments: Vec<Comment>) -> (Self, Vec<(usize, i64)>) {
        let mut graph = Self::default();
        let sequences = graph.add_entries(entries, dependencies);
        graph.add_needs(dependencies);
        graph.add_comments(comments);
        (graph, sequences)
    }

    /// Returns the index and the increment of each sequence.
    fn add_entries(&mut self, entries: Vec<Entry>, dependencies: &'a [PgDepend]) -> Vec<(usize, i64)> {
        // `P` links a partition's trigger or foreign key to its parent's. `e` is last so that it overrides the others.
        for kinds in ["P", "i", "e"] {
            let parts =
                dependencies.iter().filter(|PgDepend(from, _, to, _, kind)| kinds.contains(*kind) && from != to);
            self.containers.extend(parts.map(|PgDepend(from, _, to, column, _)| (from, (to, column))));
        }
        let extension_members: HashSet<&ObjectAddress> =
            dependencies.iter().filter(|dependency| dependency.4 == 'e').map(|dependency| &dependency.0).collect();
        let is_implicit = |entry: &Entry| {
            let may_be_part =
                !entry.kind.is_index() && !matches!(entry.kind, DefinitionKind::Identity | DefinitionKind::Partition);
            let Some(object) = &entry.object else { return false };
            extension_members.contains(object) || may_be_part && self.containers.contains_key(object)
        };
        let entries: Vec<Entry> = entries.into_iter().filter(|entry| !is_implicit(entry)).collect();
        let as_owner = |entry: &Entry| {
            let (class, oid) = entry.object.as_ref()?;
            (class == "pg_class" || class == "pg_type").then(|| (*oid, entry.id.clone()))
        };
        let owners: HashMap<u32, String> = entries.iter().filter_map(as_owner).collect();
        let mut sequences = Vec::new();
        for Entry { object, owner, kind, id, schema, name, statements, extras } in entries {
            let EntryExtras { constraint_oid, column, step, mut rest } = extras.unwrap_or_default();
            let owner = match owner.map(|oid| owners.get(&oid)) {
                Some(None) => continue,
                owner => owner.flatten().cloned(),
            };
            if let (Some(owner), Some(_)) = (&owner, &column) {
                rest.needs.push(Dependency { column, ..Dependency::on(owner) });
            }
            let objects = object.into_iter().chain(constraint_oid.map(|oid| ("pg_constraint".into(), oid)));
            self.indexes.extend(objects.map(|object| (object, self.definitions.len())));
            sequences.extend(step.map(|step| (self.definitions.len(), step)));
            let system = SYSTEM.into();
            self.definitions.push(Definition { system, id, kind, schema, name, owner, statements, ..rest });
        }
        sequences
    }

    /// The index of the definition that creates an object, and the column of that definition that the object belongs
    /// to.
    fn creator_of(&self, object: &ObjectAddress) -> Option<(usize, Option<String>)> {
        let mut object = object;
        let mut column = None;
        for _ in 0..8 {
            if let Some(&index) = self.indexes.get(object) {
                return Some((index, column));
            }
            let (container, container_column) = self.containers.get(object)?;
            (object, column) = (container, (*container_column).clone());
        }
        None
    }

    fn add_needs(&mut self, dependencies: &[PgDepend]) {
        for PgDepend(from, for_column, to, column, kind) in dependencies {
            let (Some((index, implied_column)), Some((needed, _))) = (self.creator_of(from), self.creator_of(to))
            else {
                continue;
            };
            let dependent = &self.definitions[index];
            let other = &self.definitions[needed];
            let is_other_extension =
                dependent.kind == DefinitionKind::Extension && other.kind != DefinitionKind::Extension;
            // A column's ownership of a sequence is a separate definition.
            if index != needed && !is_other_extension && !(dependent.kind == DefinitionKind::Sequence && *kind == 'a') {
                let for_column = for_column
                    .clone()
                    .or(implied_column)
                    .filter(|_| dependent.owner.is_none() || dependent.kind == DefinitionKind::Partition);
                let need = Dependency { on: other.id.clone(), column: column.clone(), for_column };
                self.definitions[index].needs.push(need);
            }
        }
        for definition in &mut self.definitions {
            definition.needs.sort();
            definition.needs.dedup();
        }
    }

    fn add_comments(&mut self, comments: Vec<Comment>) {
        for (object, column, subject, statement) in comments {
            let Some(owner) = self.creator_of(&object).map(|(index, _)| &self.definitions[index]) else { continue };
            if owner.kind != DefinitionKind::Extension {
                self.definitions.push(Definition {
                    system: SYSTEM.into(),
                    id: format!("comment on {subject}"),
                    kind: DefinitionKind::Setting,
                    name: "comment".into(),
                    owner: Some(owner.id.clone()),
                    statements: vec![statement],
                    needs: vec![Dependency { column, ..Dependency::on(&owner.id) }],
                    ..Definition::default()
                });
            }
        }
    }
}

/// The server records no dependencies for a function body that is stored as text, so calls are found by name.
pub fn add_calls(definitions: &mut [Definition]) {
    let mut routines: HashMap<String, Vec<String>> = HashMap::new();
    for routine in definitions.iter().filter(|definition| definition.kind.is_routine()) {
        routines.entry(routine.name.clone()).or_default().push(routine.id.clone());
    }
    for function in definitions.iter_mut().filter(|definition| has_text_body(definition)) {
        let words = canonical(&function.statements.concat());
        let called = words.windows(2).filter(|pair| pair[1] == "(").filter_map(|pair| routines.get(&pair[0])).flatten();
        let called: BTreeSet<&String> = called.filter(|id| **id != function.id).collect();
        function.calls = called.into_iter().cloned().collect();
    }
}
