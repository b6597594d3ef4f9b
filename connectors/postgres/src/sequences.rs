//! Moves sequences past the values that their columns now hold.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{Concern, Kind, Result};

use crate::connect::Session;
use crate::names::quoted;
use crate::qualified;
use crate::survey::PostgresLoadPlan;

#[derive(Deserialize)]
struct Sequence {
    /// The place of the question that it answers.
    place: usize,
    name: String,
    step: i64,
    least: i64,
    most: i64,
    may_set: bool,
    /// Whether it is this role's, and nothing but this column draws on it.
    is_private: bool,
}

/// A sequence, or the one that fills a column of a table.
struct Question {
    relation: String,
    column: Option<String>,
    /// The last value that the source gave out.
    last: Option<i64>,
    /// Whether it may go back to where the source is.
    may_restart: bool,
}

fn questions(survey: &PostgresLoadPlan, is_resumed: bool) -> Vec<Question> {
    let blueprint = &survey.blueprint;
    let mut all = Vec::new();
    let existing: HashMap<usize, _> =
        survey.target_state.tables.iter().map(|existing| (existing.load, &existing.table)).collect();
    for (index, load) in blueprint.work.loads.iter().enumerate() {
        let table = existing.get(&index).copied();
        for column in
            table.unwrap_or(&load.table).columns.iter().filter(|column| column.counts_up && column.ty.is_exact_number())
        {
            let last =
                load.table.column_index(&column.name).and_then(|position| load.table.columns[position].last_count);
            let is_in_place =
                blueprint.table(index).shape.is_some() && last.is_some() && !column.is_masked && !is_resumed;
            if table.is_some() || !is_in_place {
                let relation = qualified(&load.table.name);
                let may_restart = table.is_some() && !blueprint.work.options.mode.adds();
                all.push(Question {
                    relation,
                    column: Some(column.name.clone()),
                    last,
                    may_restart: may_restart && last.is_some(),
                });
            }
        }
    }
    let defaults = blueprint.definitions.iter().filter(|definition| definition.kind == Kind::Default);
    let defaults = defaults.filter(|default| !default.statements.concat().contains(" SET DEFAULT nextval("));
    let in_expressions: HashSet<&String> = defaults.flat_map(|default| &default.needs).map(|need| &need.on).collect();
    let free = blueprint.definitions.iter().filter(|definition| {
        definition.kind == Kind::Sequence && (!definition.is_auxiliary || in_expressions.contains(&definition.id))
    });
    all.extend(free.filter(|sequence| is_resumed || !blueprint.creates(&sequence.id)).filter_map(|sequence| {
        let relation = quoted(blueprint.published.place_of(&sequence.id)?);
        Some(Question { relation, column: None, last: Some(sequence.position?.last()), may_restart: false })
    }));
    all
}

pub async fn settle(session: &Session, survey: &PostgresLoadPlan, is_resumed: bool) -> Result<Vec<Concern>> {
    let questions = questions(survey, is_resumed);
    if questions.is_empty() {
        return Ok(Vec::new());
    }
    let row = |(question, place): (&Question, usize)| {
        format!(
            "({place}, to_regclass({}), {}::name)",
            literal(&question.relation),
            question.column.as_deref().map_or("NULL".into(), literal)
        )
    };
    let query = format!(
        "SELECT to_json(array(
            SELECT json_build_object(
                'place', place, 'name', seqrelid::regclass, 'step', seqincrement, 'least', seqmin, 'most', seqmax,
                'may_set', has_sequence_privilege(seqrelid, 'SELECT') AND has_sequence_privilege(seqrelid, 'UPDATE'),
                'is_private', (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = seqrelid)
                    AND EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = seqrelid AND refobjid = relation)
                    AND (SELECT count(*) < 2 FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = seqrelid))
            FROM (VALUES {}) asked(place, relation, name) LEFT JOIN pg_attribute ON attrelid = relation AND attname = name, LATERAL (
                SELECT relation::oid WHERE name IS NULL
                UNION SELECT objid FROM pg_depend
                      WHERE refclassid = 'pg_class'::regclass AND refobjid = relation AND refobjsubid = attnum AND deptype = 'i'
                UNION SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
                      WHERE adrelid = relation AND adnum = attnum) used(oid)
            JOIN pg_sequence ON seqrelid = used.oid ORDER BY place))",
        questions.iter().zip(0..).map(row).collect::<Vec<_>>().join(", ")
    );
    let (mut steps, mut warnings) = (Vec::new(), Vec::new());
    for Sequence { place, name, step, least, most, may_set, is_private } in
        session.json::<Vec<Sequence>>(&query).await?
    {
        let asked = &questions[place];
        let purpose = format!("set the sequence {name}");
        if !may_set {
            let message = format!(
                "this role may not set the target's sequence {name}, which may now give out keys that are taken"
            );
            warnings.push(Concern::warning(message, "grant it SELECT and UPDATE on the sequence"));
            continue;
        }
        // A restart is undone with the transaction. A step forward is not, and does no harm.
        steps.extend(
            (asked.may_restart && is_private).then(|| (purpose.clone(), format!("ALTER SEQUENCE {name} RESTART"))),
        );
        let [furthest, extreme, beyond] = if step > 0 { ["greatest", "max", ">"] } else { ["least", "min", "<"] };
        let held = asked
            .column
            .as_ref()
            .map_or("NULL".into(), |column| format!("(SELECT {extreme}({}) FROM {})", quote(column), asked.relation));
        let last = asked.last.map_or("NULL".into(), |last| last.to_string());
        steps.push((purpose, format!(
            "SELECT setval({}, greatest({least}, least({most}, wanted))::int8) FROM {name}, {furthest}({last}::numeric, {held}) wanted
             WHERE wanted {beyond} last_value::numeric - CASE WHEN is_called THEN 0 ELSE {step} END",
            literal(&name)
        )));
    }
    session.run_all(steps).await.map(|()| warnings)
}
