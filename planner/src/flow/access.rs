//! Reads `access`, which selects the tables, rows and columns to copy.

use veilflow_connectors::SortKey;

use crate::document::{Fields, Node, Value};
use crate::finding::Placed;
use crate::names::Name;
use crate::{Findings, Place};

const KEYS: [&str; 10] = [
    "tables",
    "skip",
    "empty",
    "filter",
    "start",
    "reference",
    "relationships",
    "columns",
    "exclude",
    "exclude_columns_on_create",
];

#[derive(Clone, Default)]
pub(crate) struct Access {
    /// `None` selects all tables.
    pub tables: Option<Vec<Name>>,
    pub skip: Vec<Name>,
    pub empty: Vec<Name>,
    pub filter: Vec<(Name, Placed<String>)>,
    pub start: Vec<StartSpec>,
    pub reference: Vec<Name>,
    pub relationships: Vec<RelationshipSpec>,
    /// For each of these tables, only the listed columns are read.
    pub columns: Vec<(Name, Vec<Placed<String>>)>,
    pub exclude: Vec<Name>,
    /// The tables that are created without their excluded columns.
    pub exclude_columns_on_create: Vec<Name>,
}

#[derive(Clone)]
pub(crate) struct StartSpec {
    pub tables: Name,
    pub condition: Option<Placed<String>>,
    pub sampling: Sampling<Placed<String>>,
}

/// Reduces the start rows. The options are applied in the order of these fields. `C` identifies a column.
#[derive(Clone, Debug)]
pub struct Sampling<C> {
    pub percent: Option<f64>,
    pub seed: String,
    pub order_by: Vec<SortKey<C>>,
    pub every: Option<u64>,
    pub group: Option<Group<C>>,
    pub limit: Option<u64>,
}

/// The first `rows` rows for each of the first `groups` values of a column.
#[derive(Clone, Debug)]
pub struct Group<C> {
    pub by: C,
    pub groups: Option<u64>,
    pub rows: Option<u64>,
}

/// Which parent rows add their child rows to the subset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Children {
    Never,
    Selected,
    Always,
}

/// A key written as `table.column` or `table.(one, two)`, with one name for each column.
pub(crate) type KeyName = Vec<Name>;

#[derive(Clone)]
pub(crate) struct RelationshipSpec {
    pub place: Place,
    pub child: KeyName,
    pub parent: Option<KeyName>,
    pub when: Option<Placed<String>>,
    pub children: Option<Children>,
    pub sets_null: Option<bool>,
    pub removes_orphans: Option<bool>,
    pub limit: Option<u64>,
}

impl Access {
    pub fn read(node: &Node, findings: &mut Findings) -> Self {
        let fields = node.fields("`access`", &KEYS, findings);
        let mut names = |key: &str, parse: fn(&Placed<String>, &mut Findings) -> Option<Name>| {
            let node = fields.get(key)?;
            if key == "exclude_columns_on_create" && matches!(node.value, Value::Text(_)) {
                return every_table_or_none(node, findings).map(|name| vec![name]);
            }
            let name = |item: &Node| parse(&item.text(&format!("each item of `{key}`"), findings)?, findings);
            Some(node.items().iter().filter_map(name).collect())
        };
        let mut access = Self {
            tables: names("tables", Name::of_table),
            skip: names("skip", Name::of_table).unwrap_or_default(),
            empty: names("empty", Name::of_table).unwrap_or_default(),
            reference: names("reference", Name::of_table).unwrap_or_default(),
            exclude: names("exclude", Name::of_column).unwrap_or_default(),
            exclude_columns_on_create: names("exclude_columns_on_create", Name::of_table).unwrap_or_default(),
            ..Self::default()
        };
        for (tables, node) in by_table(&fields, "filter", findings) {
            access.filter.extend(node.text("a filter", findings).map(|condition| (tables, condition)));
        }
        for (tables, node) in by_table(&fields, "columns", findings) {
            let columns = node.items().iter().filter_map(|item| item.text("a column", findings));
            access.columns.push((tables, columns.collect()));
        }
        for (tables, node) in by_table(&fields, "start", findings) {
            access.start.push(read_start(tables, node, findings));
        }
        // Otherwise, commenting out the entries of `start` would silently copy every row.
        if let Some(place) = fields.place_of("start").filter(|_| access.start.is_empty()) {
            findings.error(place, "`start` names no table", "name one, or remove `start` to copy every row");
        }
        let items = fields.items("relationships");
        access.relationships = items.iter().filter_map(|node| read_relationship(node, findings)).collect();
        access
    }
}

/// `true` means every table. Table names must be in a list, so that a misspelt boolean is not read as a table name.
fn every_table_or_none(flag: &Node, findings: &mut Findings) -> Option<Name> {
    let word = flag.choice("`exclude_columns_on_create`, unless it is a list of tables,", &["true", "false"], findings);
    word.filter(|word| *word == "true")?;
    Name::of_table(&Placed { value: "*".into(), place: flag.place }, findings)
}

fn by_table<'a>(fields: &Fields<'a>, key: &str, findings: &mut Findings) -> Vec<(Name, &'a Node)> {
    let entries = fields.entries(key, findings);
    entries.iter().filter_map(|(name, node)| Some((Name::of_table(name, findings)?, node))).collect()
}

fn read_start(tables: Name, node: &Node, findings: &mut Findings) -> StartSpec {
    let fields = match node.value {
        Value::Null => Fields::default(),
        _ => node.fields("a start", &["where", "percent", "limit", "order_by", "every", "group", "seed"], findings),
    };
    let percent = fields.get("percent").and_then(|node| {
        let text = node.text("`percent`", findings)?.value;
        let percent = text.trim_end_matches('%').parse().ok().filter(|n| (0.0..=100.0).contains(n));
        if percent.is_none() {
            findings.error(node.place, "`percent` must be a number from 0 to 100", "write a number such as 10 or 0.5");
        }
        percent
    });
    let group = fields.get("group").and_then(|node| {
        let fields = node.fields("`group`", &["by", "groups", "rows"], findings);
        let groups = fields.count("groups", 1, findings);
        let rows = fields.count("rows", 1, findings);
        if fields.get("by").is_none() || fields.get("groups").or(fields.get("rows")).is_none() {
            findings.error(
                node.place,
                "`group` needs `by`, and `groups` or `rows`",
                "write {by: country, groups: 5, rows: 10}",
            );
        }
        Some(Group { by: fields.text("by", findings)?, groups, rows })
    });
    let seed = fields.text("seed", findings).map(|seed| seed.value).unwrap_or_default();
    let every = fields.count("every", 1, findings);
    let limit = fields.count("limit", 0, findings);
    let terms = fields.items("order_by").iter().filter_map(|item| item.text("`order_by`", findings));
    let order_by = terms.flat_map(|text| sort_keys(&text)).collect();
    if let Some(place) =
        fields.place_of("order_by").filter(|_| ["limit", "every", "group"].iter().all(|key| fields.get(key).is_none()))
    {
        findings.error(place, "`order_by` selects nothing by itself", "add a `limit`, or remove `order_by`");
    }
    StartSpec {
        tables,
        condition: fields.text("where", findings),
        sampling: Sampling { percent, seed, order_by, every, group, limit },
    }
}

/// Reads a list such as `placed_at desc, id`.
fn sort_keys(text: &Placed<String>) -> Vec<SortKey<Placed<String>>> {
    let unquoted = |name: &str| {
        name.strip_prefix('"')
            .and_then(|name| name.strip_suffix('"'))
            .map_or(name.into(), |name| name.replace("\"\"", "\""))
    };
    let sort_key = |term: &str| {
        let is_direction = |word: &str| ["asc", "desc"].iter().any(|direction| word.eq_ignore_ascii_case(direction));
        let (column, direction) =
            term.trim().rsplit_once(' ').filter(|(_, word)| is_direction(word)).unwrap_or((term, ""));
        SortKey {
            column: Placed { value: unquoted(column.trim()), place: text.place },
            is_descending: direction.eq_ignore_ascii_case("desc"),
        }
    };
    split_names(&text.value).map(sort_key).collect()
}

/// Splits at the commas that are not inside a quoted name.
fn split_names(list: &str) -> impl Iterator<Item = &str> {
    let mut in_quotes = false;
    list.split(move |character| {
        in_quotes ^= character == '"';
        character == ',' && !in_quotes
    })
}

fn read_relationship(node: &Node, findings: &mut Findings) -> Option<RelationshipSpec> {
    let fields = node.fields(
        "a relationship",
        &["child", "parent", "when", "children", "parents", "orphans", "limit"],
        findings,
    );
    if fields.get("child").is_none() && matches!(node.value, Value::Map(_)) {
        findings.error(
            node.place,
            "this relationship has no `child`",
            "write {child: orders.customer_id, parent: customer.id}",
        );
    }
    let children = fields.choice("children", &["selected", "always", "never"], findings).map(|word| match word {
        "always" => Children::Always,
        "never" => Children::Never,
        _ => Children::Selected,
    });
    let sets_null = fields.choice("parents", &["required", "set_null"], findings).map(|word| word == "set_null");
    let removes_orphans = fields.choice("orphans", &["keep", "remove"], findings).map(|word| word == "remove");
    let when = fields.text("when", findings);
    let limit = fields.count("limit", 0, findings);
    let [child, parent] =
        ["child", "parent"].map(|key| fields.text(key, findings).map(|text| key_name(&text, findings)));
    let parent = match parent {
        Some(None) => return None,
        parent => parent.flatten(),
    };
    Some(RelationshipSpec {
        place: node.place,
        child: child??,
        parent,
        when,
        children,
        sets_null,
        removes_orphans,
        limit,
    })
}

fn key_name(text: &Placed<String>, findings: &mut Findings) -> Option<KeyName> {
    let Some((table, columns)) = text.value.strip_suffix(')').and_then(|rest| rest.rsplit_once(".(")) else {
        return Some(vec![Name::of_column(text, findings)?]);
    };
    split_names(columns)
        .map(|column| {
            Name::of_column(&Placed { value: format!("{table}.{}", column.trim()), place: text.place }, findings)
        })
        .collect()
}
