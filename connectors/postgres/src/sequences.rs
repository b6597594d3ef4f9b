//! Advances sequences past the values that their columns now contain.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use veilflow_connectors::sql::{Joined, literal, quote};
use veilflow_connectors::{DefinitionKind, Diagnostic, Result};

use crate::connect::Session;
use crate::load_plan::PostgresLoadPlan;
use crate::names::quoted;
use crate::qualified;

#[derive(Deserialize)]
struct Sequence {
    /// The index of the request that this sequence was found for.
    #[serde(rename = "place")]
    request_index: usize,
    name: String,
    step: i64,
    #[serde(rename = "least")]
    min_value: i64,
    #[serde(rename = "most")]
    max_value: i64,
    may_set: bool,
    /// Whether this role owns the sequence, and only this column uses it.
    is_private: bool,
}

/// A sequence to advance, identified by its name or by the table and the column that it fills.
struct SequenceRequest {
    relation: String,
    column: Option<String>,
    /// The last value that the source's sequence generated.
    last: Option<i64>,
    /// Whether the sequence may be moved back to the source's position.
    may_restart: bool,
    /// Whether the source's position suits the column's values, as it does unless they are masked.
    is_exact: bool,
}

fn requests(load_plan: &PostgresLoadPlan, is_resumed: bool) -> Vec<SequenceRequest> {
    let schema_plan = &load_plan.schema_plan;
    let mut requests = Vec::new();
    let existing: HashMap<usize, _> =
        load_plan.target_state.tables.iter().map(|existing| (existing.load, &existing.table)).collect();
    for (index, load) in schema_plan.work.loads.iter().enumerate() {
        let table = existing.get(&index).copied();
        for column in
            table.unwrap_or(&load.table).columns.iter().filter(|column| column.counts_up && column.ty.is_exact_number())
        {
            let last = load.table.column(&column.name).and_then(|column| column.last_sequence_value);
            let is_already_set =
                schema_plan.table(index).shape.is_some() && last.is_some() && !column.is_masked && !is_resumed;
            if table.is_some() || !is_already_set {
                let relation = qualified(&load.table.name);
                let may_restart = table.is_some() && !schema_plan.work.options.mode.adds() && last.is_some();
                requests.push(SequenceRequest {
                    relation,
                    column: Some(column.name.clone()),
                    last,
                    may_restart,
                    is_exact: is_already_set,
                });
            }
        }
    }
    let defaults = schema_plan.definitions.of_kind(DefinitionKind::Default);
    let defaults = defaults.filter(|default| !default.statements.concat().contains(" SET DEFAULT nextval("));
    let in_expressions: HashSet<&String> = defaults.flat_map(|default| &default.needs).map(|need| &need.on).collect();
    for sequence in schema_plan.definitions.of_kind(DefinitionKind::Sequence) {
        let is_standalone = !sequence.is_auxiliary || in_expressions.contains(&sequence.id);
        if is_standalone
            && (is_resumed || !schema_plan.creates(&sequence.id))
            && let Some((name, position)) = schema_plan.published.name_of(&sequence.id).zip(sequence.position)
        {
            let last = Some(position.last());
            requests.push(SequenceRequest {
                relation: quoted(name),
                column: None,
                last,
                may_restart: false,
                is_exact: false,
            });
        }
    }
    requests
}

pub async fn advance(session: &Session, load_plan: &PostgresLoadPlan, is_resumed: bool) -> Result<Vec<Diagnostic>> {
    let requests = requests(load_plan, is_resumed);
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let row = |(request, request_index): (&SequenceRequest, usize)| {
        let column = request.column.as_deref().map_or("NULL".into(), literal);
        format!("({request_index}, to_regclass({}), {column}::name)", literal(&request.relation))
    };
    let query = format!(
        "SELECT to_json(array(
            SELECT json_build_object(
                'place', place, 'name', seqrelid::regclass, 'step', seqincrement, 'least', seqmin, 'most', seqmax,
                'may_set', has_sequence_privilege(seqrelid, 'SELECT') AND has_sequence_privilege(seqrelid, 'UPDATE'),
                'is_private', (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = seqrelid)
                    AND EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = seqrelid AND refobjid = relation)
                    AND (SELECT count(*) < 2 FROM pg_depend LEFT JOIN pg_attrdef d ON classid = 'pg_attrdef'::regclass AND objid = d.oid
                         WHERE refclassid = 'pg_class'::regclass AND refobjid = seqrelid
                           AND (adrelid = relation OR pg_partition_root(adrelid) IS DISTINCT FROM relation)))
            FROM (VALUES {}) asked(place, relation, name) LEFT JOIN pg_attribute ON attrelid = relation AND attname = name, LATERAL (
                SELECT relation::oid WHERE name IS NULL
                UNION SELECT objid FROM pg_depend
                      WHERE refclassid = 'pg_class'::regclass AND refobjid = relation AND refobjsubid = attnum AND deptype = 'i'
                UNION SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
                      WHERE adrelid = relation AND adnum = attnum) used(oid)
            JOIN pg_sequence ON seqrelid = used.oid ORDER BY place))",
        requests.iter().zip(0..).map(row).joined(", ")
    );
    let mut steps = Vec::new();
    let mut warnings = Vec::new();
    for Sequence { request_index, name, step, min_value, max_value, may_set, is_private } in
        session.json::<Vec<Sequence>>(&query).await?
    {
        let request = &requests[request_index];
        let purpose = format!("set the sequence {name}");
        if !may_set {
            let message = format!(
                "this role may not set the target's sequence {name}, \
                 which may now generate keys that are already in use"
            );
            warnings.push(Diagnostic::warning(message, "grant it SELECT and UPDATE on the sequence"));
            continue;
        }
        // RESTART is rolled back with the transaction. `setval` is not, but it only moves the sequence forward, which
        // is harmless.
        steps.extend(
            (request.may_restart && is_private).then(|| (purpose.clone(), format!("ALTER SEQUENCE {name} RESTART"))),
        );
        let [furthest, extreme, beyond] = if step > 0 { ["greatest", "max", ">"] } else { ["least", "min", "<"] };
        let column_extreme = request
            .column
            .as_ref()
            .filter(|_| !(request.is_exact && request.may_restart && is_private))
            .map_or("NULL".into(), |column| format!("(SELECT {extreme}({}) FROM {})", quote(column), request.relation));
        let last = request.last.map_or("NULL".into(), |last| last.to_string());
        steps.push((
            purpose,
            format!(
                "SELECT setval({}, greatest({min_value}, least({max_value}, wanted))::int8) \
             FROM {name}, {furthest}({last}::numeric, {column_extreme}) wanted
             WHERE wanted {beyond} last_value::numeric - CASE WHEN is_called THEN 0 ELSE {step} END",
                literal(&name)
            ),
        ));
    }
    session.run_all(steps).await.map(|()| warnings)
}

/// The statement that moves the ascending sequence of a column past `last`, or else past the column's values.
pub fn advance_statement(table: &str, column: &str, last: Option<i64>) -> String {
    let last = last.map_or(format!("(SELECT max({}) FROM {table})", quote(column)), |last| last.to_string());
    format!(
        "SELECT setval(seqrelid::regclass, least(seqmax, last)::int8) FROM pg_attribute, pg_sequence, (SELECT {last}) used(last)
         WHERE attrelid = {}::regclass AND attname = {} AND seqincrement > 0 AND seqrelid IN (
             SELECT objid FROM pg_depend WHERE refobjid = attrelid AND refobjsubid = attnum AND deptype = 'i'
             UNION SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
                   WHERE adrelid = attrelid AND adnum = attnum)
           AND CASE WHEN has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT')
                    THEN coalesce(last > pg_sequence_last_value(seqrelid), last >= seqstart) END",
        literal(table),
        literal(column)
    )
}
