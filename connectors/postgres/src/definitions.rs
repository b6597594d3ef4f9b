//! Reads what a database defines, and turns the server's ties between catalog rows into needs between definitions.

use std::collections::HashMap;

use serde::Deserialize;
use veilflow_connectors::sql::quote;
use veilflow_connectors::{Definition, Definitions, Kind, Need, Position, Result};

use crate::SYSTEM;
use crate::connect::Session;
use crate::locks::{PATIENCE, UNLOCK, giving_way};
use crate::names::{canonical, has_text_body};

/// A row of the catalog: its table and its OID.
type Object = (String, u32);

#[derive(Deserialize)]
struct Found {
    entries: Vec<Entry>,
    ties: Vec<Tie>,
    /// The object, its column, what it is, and the statement.
    comments: Vec<(Object, Option<String>, String, String)>,
}

/// A row of `pg_depend`, with the names of its columns.
#[derive(Deserialize)]
struct Tie(Object, Option<String>, Object, Option<String>, char);

#[derive(Deserialize)]
struct Entry {
    object: Option<Object>,
    owner: Option<u32>,
    kind: Kind,
    id: String,
    schema: Option<String>,
    name: String,
    statements: Vec<String>,
    more: Option<More>,
}

#[derive(Default, Deserialize)]
struct More {
    /// The constraint that an index stands for.
    twin: Option<u32>,
    /// The owner's column that it is on.
    column: Option<String>,
    /// Set for a sequence whose position we may read.
    step: Option<i64>,
    #[serde(flatten)]
    rest: Definition,
}

/// The query for [`Found`].
async fn query(session: &Session, is_whole: bool) -> Result<String> {
    let in_use = "SELECT to_json(array(SELECT DISTINCT classid::regclass FROM pg_depend WHERE objid >= 16384 AND deptype <> 'i'))";
    let in_use: Vec<String> = session.json(in_use).await?;
    let is_wanted = |paragraph: &&str| {
        let catalog = paragraph.strip_prefix("    -- If any ").and_then(|rest| rest.lines().next());
        catalog.is_none_or(|catalog| in_use.iter().any(|used_catalog| used_catalog == catalog))
    };
    let paragraphs: Vec<&str> = include_str!("definitions.sql").split("\n\n").filter(is_wanted).collect();
    Ok(paragraphs.join("\n").replace("$WHOLE", &is_whole.to_string()))
}

/// The ids of all that has a name in a schema, with the statement that would make it if it is a type.
pub async fn present(session: &Session, wanted: &Definitions) -> Result<Vec<(String, Option<String>)>> {
    if !wanted.iter().any(|definition| (Kind::Extension..Kind::Sequence).contains(&definition.kind)) {
        let query = "SELECT to_json(array(
            SELECT json_build_array('relation ' || oid::regclass, NULL) FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
            UNION ALL SELECT json_build_array('schema ' || quote_ident(nspname), NULL) FROM pg_namespace))";
        return session.json(query).await;
    }
    let entries = session.json::<Found>(&query(session, false).await?).await?.entries.into_iter();
    Ok(entries.map(|entry| (entry.id, entry.statements.into_iter().next())).collect())
}

/// The server prints a definition from its newest catalog, and fails on a table that is dropped just then. The next
/// try passes over that table.
pub async fn read(session: &Session) -> Result<Definitions> {
    let mut tries = 0..5;
    loop {
        match read_once(session).await {
            Err(error) if error.outage.is_none() && tries.next().is_some() => session.run(UNLOCK).await?,
            outcome => return outcome,
        }
    }
}

/// Rows that users have added to an extension's tables, which are not copied.
async fn added_rows(session: &Session) -> Result<Vec<Definition>> {
    const TABLES: &str = "SELECT to_json(array(
        SELECT json_build_array(c.oid::regclass, condition, has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'))
        FROM pg_extension, unnest(extconfig, extcondition) config(member, condition) JOIN pg_class c ON c.oid = member WHERE relkind <> 'S'))";
    let mut all = Vec::new();
    for (name, condition, is_readable) in session.json::<Vec<(String, String, bool)>>(TABLES).await? {
        let has_some = format!("SELECT to_json(EXISTS (SELECT FROM {name} {condition})); {UNLOCK}");
        if !is_readable || giving_way(session, &has_some, PATIENCE).await.unwrap_or(true) {
            let obstacle = Some("an extension's table is copied only through a view that `access.tables` names".into());
            let id = format!("{} that were added to {name}", if is_readable { "the rows" } else { "any rows" });
            all.push(Definition { system: SYSTEM.into(), id, obstacle, ..Definition::default() });
        }
    }
    Ok(all)
}

async fn read_once(session: &Session) -> Result<Definitions> {
    let mut graph = Graph::default();
    let query = query(session, true).await?;
    let Found { entries, ties, comments } = giving_way(session, &format!("{query}\n; {UNLOCK}"), PATIENCE).await?;
    let sequences = graph.add_entries(entries, &ties);
    graph.add_needs(&ties);
    graph.add_calls();
    graph.add_comments(comments);
    for some in sequences.chunks(200) {
        let read = |&(index, step): &(usize, i64)| {
            let Definition { schema, name, .. } = &graph.all[index];
            let from = format!("{}.{}", quote(schema.as_deref().unwrap_or_default()), quote(name));
            format!("(SELECT json_build_object('value', last_value, 'is_used', is_called, 'step', {step}) FROM {from})")
        };
        let reads = some.iter().map(read).collect::<Vec<_>>().join(", ");
        let positions: Vec<Position> =
            giving_way(session, &format!("SELECT to_json(ARRAY[{reads}]); {UNLOCK}"), PATIENCE).await?;
        some.iter().zip(positions).for_each(|(&(index, _), position)| graph.all[index].position = Some(position));
    }
    graph.all.extend(added_rows(session).await?);
    Ok(graph.all.into())
}

#[derive(Default)]
struct Graph<'a> {
    all: Vec<Definition>,
    indexes: HashMap<Object, usize>,
    /// For an object that comes with another, such as an array type or an extension's function: that, and its column.
    wholes: HashMap<&'a Object, (&'a Object, &'a Option<String>)>,
}

impl<'a> Graph<'a> {
    /// Returns the sequences, with their steps.
    fn add_entries(&mut self, entries: Vec<Entry>, ties: &'a [Tie]) -> Vec<(usize, i64)> {
        // `P` ties a partition's trigger or foreign key to its parent's, and `e` outranks the others.
        for kinds in ["P", "i", "e"] {
            let parts = ties.iter().filter(|Tie(from, _, to, _, kind)| kinds.contains(*kind) && from != to);
            self.wholes.extend(parts.map(|Tie(from, _, to, column, _)| (from, (to, column))));
        }
        let members: std::collections::HashSet<&Object> =
            ties.iter().filter(|tie| tie.4 == 'e').map(|tie| &tie.0).collect();
        let comes_with_another = |entry: &Entry| {
            let may_be_part = !entry.kind.is_index() && !matches!(entry.kind, Kind::Identity | Kind::Partition);
            entry
                .object
                .iter()
                .any(|object| members.contains(object) || may_be_part && self.wholes.contains_key(object))
        };
        let entries: Vec<Entry> = entries.into_iter().filter(|entry| !comes_with_another(entry)).collect();
        let may_own = |entry: &&Entry| entry.object.iter().any(|(class, _)| class == "pg_class" || class == "pg_type");
        let owners: HashMap<u32, String> = entries
            .iter()
            .filter(may_own)
            .filter_map(|entry| Some((entry.object.as_ref()?.1, entry.id.clone())))
            .collect();
        let mut sequences = Vec::new();
        for Entry { object, owner, kind, id, schema, name, statements, more } in entries {
            let More { twin, column, step, mut rest } = more.unwrap_or_default();
            let owner = match owner.map(|oid| owners.get(&oid)) {
                Some(None) => continue,
                owner => owner.flatten().cloned(),
            };
            rest.needs.extend(
                owner.iter().filter(|_| column.is_some()).map(|on| Need { column: column.clone(), ..Need::on(on) }),
            );
            let objects = object.into_iter().chain(twin.map(|oid| ("pg_constraint".into(), oid)));
            self.indexes.extend(objects.map(|object| (object, self.all.len())));
            sequences.extend(step.map(|step| (self.all.len(), step)));
            self.all.push(Definition { system: SYSTEM.into(), id, kind, schema, name, owner, statements, ..rest });
        }
        sequences
    }

    /// The definition that makes an object, and the column of it that the object is for.
    fn maker(&self, object: &Object) -> Option<(usize, Option<String>)> {
        let (mut object, mut column) = (object, None);
        for _ in 0..8 {
            if let Some(&index) = self.indexes.get(object) {
                return Some((index, column));
            }
            let (whole, its_column) = self.wholes.get(object)?;
            (object, column) = (whole, (*its_column).clone());
        }
        None
    }

    fn add_needs(&mut self, ties: &[Tie]) {
        for Tie(from, for_column, to, column, kind) in ties {
            let (Some((index, through)), Some((needed, _))) = (self.maker(from), self.maker(to)) else { continue };
            let (dependent, other) = (&self.all[index], &self.all[needed]);
            let is_other_extension = dependent.kind == Kind::Extension && other.kind != Kind::Extension;
            // A sequence's tie to its column is a definition of its own.
            if index != needed && !is_other_extension && !(dependent.kind == Kind::Sequence && *kind == 'a') {
                let for_column = for_column
                    .clone()
                    .or(through)
                    .filter(|_| dependent.owner.is_none() || dependent.kind == Kind::Partition);
                let need = Need { on: other.id.clone(), column: column.clone(), for_column };
                self.all[index].needs.push(need);
            }
        }
        for definition in &mut self.all {
            definition.needs.sort();
            definition.needs.dedup();
        }
    }

    /// The server records nothing of a body that it keeps as text.
    fn add_calls(&mut self) {
        let mut routines: HashMap<String, Vec<String>> = HashMap::new();
        for routine in self.all.iter().filter(|definition| definition.kind.is_routine()) {
            routines.entry(routine.name.clone()).or_default().push(routine.id.clone());
        }
        for function in self.all.iter_mut().filter(|definition| has_text_body(definition)) {
            let words = canonical(&function.statements.concat());
            let called =
                words.windows(2).filter(|pair| pair[1] == "(").filter_map(|pair| routines.get(&pair[0])).flatten();
            function.calls = called
                .filter(|id| **id != function.id)
                .cloned()
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect();
        }
    }

    fn add_comments(&mut self, comments: Vec<(Object, Option<String>, String, String)>) {
        for (object, column, subject, statement) in comments {
            let Some(owner) = self.maker(&object).map(|(index, _)| &self.all[index]) else { continue };
            if owner.kind != Kind::Extension {
                self.all.push(Definition {
                    system: SYSTEM.into(),
                    id: format!("comment on {subject}"),
                    kind: Kind::Setting,
                    name: "comment".into(),
                    owner: Some(owner.id.clone()),
                    statements: vec![statement],
                    needs: vec![Need { column, ..Need::on(&owner.id) }],
                    ..Definition::default()
                });
            }
        }
    }
}
