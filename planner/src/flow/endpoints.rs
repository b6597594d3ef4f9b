//! Reads a flow's `source` and `target`.

use std::sync::Arc;
use std::time::Duration;

use veilflow_connectors::{Connector, Endpoint, Environment, FollowSchema, LoadOptions, Mode, Side, TableName};

use crate::document::{Fields, Node, Value};
use crate::finding::Placed;
use crate::names::{Name, new_name};
use crate::rate_limit::Rate;
use crate::{Findings, Place};

#[derive(Clone)]
pub struct SourceSpec {
    pub endpoint: Placed<Arc<dyn Endpoint>>,
    pub connections: Option<u64>,
    pub max_rate: Option<Rate>,
}

#[derive(Clone)]
pub struct TargetSpec {
    pub endpoint: Placed<Arc<dyn Endpoint>>,
    /// The compression is not set here, because it can be validated only once the target is open.
    pub options: LoadOptions,
    pub map: Vec<(Name, TableName)>,
    pub column_map: Vec<(Name, String)>,
    /// The names of the tables, columns or other schema objects to leave out.
    pub exclude: Vec<Placed<String>>,
    pub partition_by: Vec<Placed<String>>,
    pub compression: Option<Node>,
    pub after_place: Option<Place>,
}

/// Reads a URL, or a map with a `url` key. Returns the endpoint, and the map's entries if there is a map.
fn endpoint<'a>(
    node: &'a Node,
    what: &str,
    keys: &[&str],
    side: Side,
    environment: &Environment,
    findings: &mut Findings,
) -> (Option<Placed<Arc<dyn Endpoint>>>, Fields<'a>) {
    let options: Vec<&str> = Connector::options_for(side).iter().map(|option| option.name).collect();
    let is_map = matches!(node.value, Value::Map(_));
    let fields = if is_map { node.fields(what, &[keys, &options].concat(), findings) } else { Fields::default() };
    let url = if is_map { fields.get("url") } else { Some(node) };
    if url.is_none() {
        findings.error(node.place, format!("{what} has no `url`"), "add `url:` with a URL or a path");
    }
    let parsed = url.and_then(|url| url.text(what, findings)).and_then(|Placed { value, place }| {
        let parsed = Connector::resolve(&value, environment).map_err(|error| findings.add(place, error));
        let (connector, mut endpoint) = parsed.ok()?;
        for (key, node) in options.iter().filter_map(|key| Some((key, fields.get(key)?))) {
            let values =
                node.items().iter().map(|item| item.text(&format!("`{key}`"), findings).map(|text| text.value));
            if let Some(Err(error)) =
                values.collect::<Option<Vec<_>>>().map(|values| connector.set(&mut *endpoint, key, &values))
            {
                findings.add(node.place, error);
            }
        }
        Some(Placed { value: endpoint.into(), place })
    });
    (parsed, fields)
}

/// Parses a positive number with a unit, and multiplies it by the unit's factor.
fn parse_quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (_, factor) = units.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(&text[number.len()..]))?;
    Some(number.trim().replace('_', "").parse::<f64>().ok()? * factor).filter(|amount| (1e-3..1e15).contains(amount))
}

impl SourceSpec {
    pub fn read(node: &Node, environment: &Environment, findings: &mut Findings) -> Option<Self> {
        let (endpoint, fields) =
            endpoint(node, "`source`", &["url", "connections", "max_rate"], Side::Source, environment, findings);
        let max_rate = fields.text("max_rate", findings).and_then(|Placed { value, place }| {
            let [k, m, g] = [1, 2, 3].map(|power| 1024f64.powi(power));
            let sizes = [
                ("B", 1.0),
                ("K", k),
                ("KB", k),
                ("KiB", k),
                ("M", m),
                ("MB", m),
                ("MiB", m),
                ("G", g),
                ("GB", g),
                ("GiB", g),
            ];
            let amount = value.strip_suffix("/s").unwrap_or(&value);
            let rate = parse_quantity(amount, &[("", 1.0), ("rows", 1.0)]).filter(|rows| *rows >= 1.0).map(Rate::Rows);
            let rate = rate.or_else(|| parse_quantity(amount, &sizes).filter(|bytes| *bytes >= 1.0).map(Rate::Bytes));
            if rate.is_none() {
                findings.error(
                    place,
                    "`max_rate` must be rows or bytes a second",
                    "write a rate such as 50000 or 20MB/s",
                );
            }
            rate
        });
        let connections = fields.count("connections", 1, findings);
        Some(Self { endpoint: endpoint?, connections, max_rate })
    }
}

impl TargetSpec {
    pub fn read(node: &Node, environment: &Environment, findings: &mut Findings) -> Option<Self> {
        const KEYS: [&str; 12] = [
            "url",
            "mode",
            "schema",
            "create_schema",
            "follow_schema",
            "map",
            "column_map",
            "exclude",
            "compression",
            "partition_by",
            "lock_timeout",
            "after",
        ];
        let (endpoint, fields) = endpoint(node, "`target`", &KEYS, Side::Target, environment, findings);
        let mode = fields.choice("mode", &Mode::NAMES, findings);
        let texts = |key: &str, findings: &mut Findings| -> Vec<Placed<String>> {
            fields.items(key).iter().filter_map(|item| item.text(&format!("each item of `{key}`"), findings)).collect()
        };
        let options = LoadOptions {
            mode: Mode::ALL.into_iter().find(|known_mode| Some(known_mode.name()) == mode).unwrap_or_default(),
            schema: fields.text("schema", findings).map(|schema| schema.value),
            create_schema: fields.choice("create_schema", &["true", "false"], findings) == Some("true"),
            follow_schema: match fields.choice("follow_schema", &["true", "false"], findings) {
                Some("true") => FollowSchema::All,
                Some(_) => FollowSchema::Never,
                None => FollowSchema::Recorded,
            },
            lock_timeout: duration(&fields, "lock_timeout", findings),
            after: texts("after", findings).into_iter().filter_map(|text| after_statement(text, findings)).collect(),
            compression: None,
        };
        let map = fields.entries("map", findings).iter().filter_map(|(from, to)| {
            Name::of_table(from, findings)
                .zip(to.text("a table's new name", findings).and_then(|to| new_name(&to, findings)))
        });
        let map = map.collect();
        let mut column_map = Vec::new();
        for (from, to) in fields.entries("column_map", findings) {
            let pairs: Vec<(Placed<String>, &Node)> = match &to.value {
                Value::Map(columns) => columns
                    .iter()
                    .map(|(column, to)| {
                        (Placed { value: format!("{}.{}", from.value, column.value), place: column.place }, to)
                    })
                    .collect(),
                _ => vec![(from.clone(), to)],
            };
            for (from, to) in pairs {
                column_map.extend(
                    Name::of_column(&from, findings)
                        .zip(to.text("a column's new name", findings).map(|new_name| new_name.value)),
                );
            }
        }
        let exclude = texts("exclude", findings);
        let partition_by = texts("partition_by", findings);
        Some(Self {
            endpoint: endpoint?,
            options,
            map,
            column_map,
            exclude,
            partition_by,
            compression: fields.get("compression").cloned(),
            after_place: fields.place_of("after"),
        })
    }
}

pub fn duration(fields: &Fields, key: &str, findings: &mut Findings) -> Option<Duration> {
    let Placed { value, place } = fields.text(key, findings)?;
    let seconds =
        parse_quantity(&value, &[("", 1.0), ("ms", 0.001), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)]);
    if seconds.is_none() {
        findings.error(
            place,
            format!("`{key}` must be a length of time"),
            "write a duration such as 500ms, 30s or 5min",
        );
    }
    seconds.map(Duration::from_secs_f64)
}

/// Refuses transaction control statements, because `after` runs inside the load's transaction.
fn after_statement(Placed { value, place }: Placed<String>, findings: &mut Findings) -> Option<String> {
    let word = veilflow_connectors::first_word(&value);
    if ["begin", "start", "commit", "end", "rollback", "abort", "prepare"].contains(&word.as_str()) {
        let message = format!("`after` runs inside the transaction that commits, and cannot {}", word.to_uppercase());
        findings.error(place, message, "remove it, and list each other statement as a separate item");
        return None;
    }
    Some(value)
}
