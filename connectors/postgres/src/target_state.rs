//! The tables that a target has already, and whether they can take their loads.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use veilflow_connectors::load::{TableState, decide};
use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{
    Column, Concern, Definition, Kind, Load, Mode, Precondition, Result, Table, TableName, Test, Type, Verdict,
};

use crate::blueprint::Blueprint;
use crate::catalog::{
    Relation, {self},
};
use crate::connect::Session;
use crate::moves::{
    Move, {self},
};
use crate::names::{canonical, quoted};
use crate::{ledger, qualified, schema_of};

/// Beyond so many, the keys that other tables refer to are checked in the commit alone.
const MOST_KEYS_TO_LOOK_FOR: usize = 100_000;

/// A statement, and the one that undoes it.
pub type Toggle = (String, String);

#[derive(Deserialize)]
pub struct TableProperties {
    pub is_owned: bool,
    /// Whether row security binds this role.
    is_forced: bool,
    pub rights: Vec<String>,
    pub bytes: u64,
    /// An estimate.
    pub rows: u64,
    /// Whether ON CONFLICT works on it, and no other key can make the order of rows matter.
    pub takes_upserts: bool,
    /// The names of its indexes, constraints, partitions and the like.
    parts: Vec<String>,
    stored_views: Vec<String>,
    pub mutes: Vec<Toggle>,
    /// NOT VALID constraints, which new rows would have to meet all the same.
    unchecked: Vec<Toggle>,
    pub indexes: Vec<Toggle>,
}

/// A foreign key to one of the tables.
#[derive(Deserialize)]
pub struct Inbound {
    name: String,
    pub child: u32,
    pub parent: u32,
    pub child_name: String,
    may_read_child: bool,
    columns: Vec<String>,
    parent_columns: Vec<String>,
    pub remake: Option<Toggle>,
}

pub struct Existing {
    pub load: usize,
    pub relation: Relation,
    pub table: Table,
    pub facts: TableProperties,
    /// The columns that get values.
    pub moves: Vec<Move>,
    /// The key by which `replace` must match rows, as a table outside the flow refers to it.
    pub referred_key: Option<Vec<String>>,
}

#[derive(Default)]
pub struct TargetState {
    pub tables: Vec<Existing>,
    pub keys: Vec<Inbound>,
}

impl Existing {
    /// Its own rows: with its partitions', but not those of tables that inherit.
    pub fn rows(&self) -> String {
        format!("{}{}", if self.relation.kind == 'p' { "" } else { "ONLY " }, qualified(&self.table.name))
    }
}

/// An SQL set of the schemas and names of tables.
fn places<'a>(tables: impl Iterator<Item = &'a TableName>) -> String {
    let (schemas, names): (Vec<_>, Vec<_>) =
        tables.map(|table| (literal(schema_of(table)), literal(&table.name))).unzip();
    format!("(SELECT * FROM unnest(ARRAY[{}]::text[], ARRAY[{}]::text[]))", schemas.join(","), names.join(","))
}

impl TargetState {
    pub async fn read(session: &Session, blueprint: &Blueprint, verdict: &mut Verdict) -> Result<Self> {
        #[derive(Deserialize)]
        struct Found {
            tables: Option<HashMap<u32, TableProperties>>,
            keys: Vec<Inbound>,
        }
        let loads = &blueprint.work.loads;
        let taken: Vec<usize> = (0..loads.len()).filter(|&load| !blueprint.is_new(load)).collect();
        if taken.is_empty() {
            return Ok(Self::default());
        }
        let names = places(taken.iter().map(|&load| &loads[load].table.name));
        let (relations, types) = catalog::read(session, &format!("(nspname::text, relname::text) IN {names}")).await?;
        let tables = relations.into_iter().filter(|relation| matches!(relation.kind, 'r' | 'p'));
        let mut relations: HashMap<TableName, Relation> =
            tables.map(|relation| (relation.name.clone(), relation)).collect();
        let oids: Vec<String> = relations.values().map(|relation| relation.oid.to_string()).collect();
        let query = include_str!("target_state.sql").replace("$TABLES", &format!("'{{{}}}'", oids.join(",")));
        let Found { tables, keys } = session.json(&query).await?;
        let mut facts = tables.unwrap_or_default();
        let mut target_state = Self { tables: Vec::new(), keys };
        let unchecked = blueprint.definitions.iter().filter(|definition| definition.is_unchecked);
        let may_break_constraints: HashSet<usize> =
            unchecked.filter_map(|definition| blueprint.load_of(&definition.id)).collect();
        let mut parts: HashMap<&String, Vec<&Definition>> = HashMap::new();
        for part in blueprint.definitions.iter().filter(|definition| {
            definition.kind.constrains()
                || matches!(definition.kind, Kind::Partition | Kind::Index | Kind::Trigger | Kind::Rule | Kind::Policy)
        }) {
            part.owner.iter().for_each(|owner| parts.entry(owner).or_default().push(part));
        }
        for load in taken {
            let name = &loads[load].table.name;
            let Some((facts, relation)) =
                relations.remove(name).and_then(|relation| Some((facts.remove(&relation.oid)?, relation)))
            else {
                let message = format!("the target has something named {name} that is not a table of its own");
                verdict
                    .concerns
                    .push(Concern::error(message, "drop it, or give the table another name in `target.map`"));
                continue;
            };
            let mut existing = Existing {
                load,
                table: relation.table(&types),
                relation,
                facts,
                moves: Vec::new(),
                referred_key: None,
            };
            // An earlier run leaves a foreign key so, if the source has orphans under it.
            let has_loose_key = existing.facts.unchecked.iter().any(|(_, add)| add.contains(" FOREIGN KEY ("));
            if existing.facts.is_owned && (may_break_constraints.contains(&load) || has_loose_key) {
                existing.facts.mutes.append(&mut existing.facts.unchecked);
            }
            existing.moves = moves::plan(&existing, &types, blueprint, verdict);
            verdict
                .concerns
                .extend(existing.drift(blueprint, parts.get(&blueprint.table(load).id).map_or(&[], Vec::as_slice)));
            target_state.tables.push(existing);
        }
        let outside = target_state.outside_keys().filter(|_| blueprint.work.options.mode == Mode::Replace);
        let mut referred: HashMap<u32, Vec<String>> =
            outside.map(|key| (key.parent, key.parent_columns.clone())).collect();
        target_state
            .tables
            .iter_mut()
            .for_each(|existing| existing.referred_key = referred.remove(&existing.relation.oid));
        target_state.check(session, blueprint, verdict).await?;
        Ok(target_state)
    }

    /// The keys that come from tables which this run does not fill.
    pub fn outside_keys(&self) -> impl Iterator<Item = &Inbound> {
        let inside: HashSet<u32> = self.tables.iter().map(|existing| existing.relation.oid).collect();
        self.keys.iter().filter(move |key| !inside.contains(&key.child))
    }

    /// For each table, whether it has rows, or may have.
    pub async fn hold_rows(&self, session: &Session) -> Result<Vec<bool>> {
        let mut all = Vec::new();
        for some in self.tables.chunks(200) {
            let test = |existing: &Existing| match existing.facts.rights.iter().any(|right| right == "SELECT")
                && !existing.facts.is_forced
            {
                true => format!("EXISTS (SELECT FROM {})", existing.rows()),
                false => (existing.facts.bytes > 0).to_string(),
            };
            let tests = some.iter().map(test).collect::<Vec<_>>().join(", ");
            all.extend(session.json::<Vec<bool>>(&format!("SELECT to_json(ARRAY[{tests}])")).await?);
        }
        Ok(all)
    }

    async fn check(&self, session: &Session, blueprint: &Blueprint, verdict: &mut Verdict) -> Result<()> {
        let work = &blueprint.work;
        let mode = blueprint.work.options.mode;
        let fingerprints = if mode.adds() { ledger::fingerprints(session).await? } else { HashMap::new() };
        for (existing, holds_rows) in self.tables.iter().zip(self.hold_rows(session).await?) {
            let load = &work.loads[existing.load];
            let name = &existing.table.name;
            let fills_itself = |column: &Column| {
                existing.relation.attribute(&column.name).is_some_and(|attribute| attribute.fills_itself)
            };
            let conflicts = load
                .conflicts_with(&existing.table, mode, holds_rows, |column| !column.nullable && !fills_itself(column));
            let state = TableState::of_table(holds_rows, fingerprints.get(&qualified(name)).cloned());
            verdict.concerns.extend(decide(work, load, name, state).concerns);
            verdict.concerns.extend(conflicts.into_iter().chain(existing.missing_rights(mode)));
        }
        for key in self.outside_keys().filter(|_| mode == Mode::Replace) {
            if let Some(parent) = self.tables.iter().find(|existing| existing.relation.oid == key.parent) {
                check_outside_key(session, key, parent, &work.loads[parent.load], verdict).await?;
            }
        }
        Ok(())
    }
}

impl Existing {
    fn missing_rights(&self, mode: Mode) -> Option<Concern> {
        let name = &self.table.name;
        let facts = &self.facts;
        let needed: &[&str] = match mode {
            Mode::Create | Mode::Append => &["SELECT", "INSERT"],
            Mode::Replace => &["SELECT", "INSERT", "DELETE"],
            Mode::Merge => &["SELECT", "INSERT", "UPDATE"],
            Mode::Update => &["SELECT", "UPDATE"],
        };
        let missing: Vec<&str> =
            needed.iter().copied().filter(|right| facts.rights.iter().all(|granted| granted != right)).collect();
        if !missing.is_empty() {
            let message = format!("this role lacks {} on the target's table {name}", missing.join(" and "));
            return Some(Concern::error(message, "grant it that, and USAGE on the schema"));
        }
        (!facts.is_owned && (facts.is_forced || !facts.mutes.is_empty())).then(|| {
            let message = format!(
                "the target's table {name} has triggers, rules or row security, which only its owner can suspend"
            );
            Concern::error(message, "run as a member of the role that owns it")
        })
    }

    /// The table stays as it is, so what it lacks of the source's, and what is kept of its old rows, is told of.
    fn drift(&self, blueprint: &Blueprint, parts: &[&Definition]) -> Vec<Concern> {
        let name = &self.table.name;
        let source_table = blueprint.table(self.load);
        let is_like_source =
            source_table.shape.is_some() && source_table.name == name.name && !blueprint.work.options.mode.adds();
        let lacking = parts.iter().filter(|part| is_like_source && !self.facts.parts.contains(&part.name));
        let lacking = lacking.map(|part| part.to_string()).reduce(|all, one| format!("{all}, {one}")).map(|all| {
            Concern::warning(
                format!("the target's table {name} stays as it is, without the source's {all}"),
                "add them there, or drop the table",
            )
        });
        let is_refreshed = |view: &String| {
            let mut views = blueprint.definitions.iter().filter(|definition| definition.kind == Kind::MaterializedView);
            views.any(|definition| {
                blueprint
                    .published
                    .place_of(&definition.id)
                    .is_some_and(|place| canonical(&quoted(place)) == canonical(view))
            })
        };
        let stale = self.facts.stored_views.iter().filter(|view| !is_refreshed(view)).map(|view| {
            let message = format!("the target's materialized view {view} keeps the earlier rows of {name}");
            Concern::warning(message, "refresh it in `target.after`")
        });
        lacking.into_iter().chain(stale).collect()
    }
}

/// The rows that a table outside the flow refers to must be among those that replace them.
async fn check_outside_key(
    session: &Session,
    key: &Inbound,
    existing: &Existing,
    load: &Load,
    verdict: &mut Verdict,
) -> Result<()> {
    let subject = format!(
        "{} is outside the flow, and refers to {} by {}",
        key.child_name,
        existing.table.name,
        quote(&key.name)
    );
    let help = "add that table to the flow, empty it, or use mode `merge`";
    let columns: Option<Vec<usize>> = key.parent_columns.iter().map(|name| load.position(name)).collect();
    let Some(columns) = columns.filter(|_| existing.facts.rights.iter().any(|right| right == "UPDATE")) else {
        let message =
            format!("{subject}, which `replace` can keep only if that key is copied and this role may UPDATE");
        verdict.concerns.push(Concern::error(message, help));
        return Ok(());
    };
    // Only these types are sure to have one spelling for each value, here and in the source.
    let is_plain = |table: &Table, name: &String| {
        let column = table.column_index(name).map(|index| &table.columns[index]);
        column.is_some_and(|column| {
            matches!(column.ty, Type::Integer { .. } | Type::Uuid | Type::Text { padded: false, .. })
                && !column.ignores_case
        })
    };
    if key.may_read_child
        && key.parent_columns.iter().all(|name| is_plain(&existing.table, name) && is_plain(&load.table, name))
    {
        let list = |end: &str| key.columns.iter().map(|name| quote(name) + end).collect::<Vec<_>>().join(", ");
        let query = format!(
            "SELECT to_json(array(SELECT DISTINCT jsonb_build_array({}) FROM {} WHERE num_nulls({}) = 0 LIMIT {MOST_KEYS_TO_LOOK_FOR}))",
            list("::text"),
            key.child_name,
            list("")
        );
        let keys: HashSet<Vec<String>> = session.json(&query).await?;
        let otherwise = Concern::error(format!("{subject}, and `replace` would remove rows that it refers to"), help);
        verdict.preconditions.extend((!keys.is_empty()).then_some(Precondition {
            load: existing.load,
            columns,
            test: Test::Include(keys),
            otherwise,
        }));
    } else {
        let message = format!("{subject}; the run fails at its end if it would remove a row that is referred to");
        verdict.concerns.push(Concern::warning(message, help));
    }
    Ok(())
}
