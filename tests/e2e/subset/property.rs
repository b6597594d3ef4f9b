//! Random subsets equal those of the model. `VEILFLOW_TEST_SEEDS=FROM..TO` tries other seeds.

use crate::support::seeds;

use serde_json::{Value, json};

use super::model::{Access, Below, Column, Link, Row, Schema, Table, TableTerms};
use super::random::{ORPHAN, Random};
use crate::fixtures::named;
use crate::support::Folder;

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Sqlite,
    Postgres,
}

impl Column {
    fn text(&self, value: i64) -> String {
        if self.is_text { format!("k{value:05}") } else { value.to_string() }
    }

    fn literal(&self, value: i64) -> String {
        if self.is_text { format!("'{}'", self.text(value)) } else { self.text(value) }
    }
}

impl Table {
    fn names(&self, columns: &[usize]) -> String {
        columns.iter().map(|&column| self.columns[column].name.as_str()).collect::<Vec<_>>().join(", ")
    }

    fn cells(&self, row: &Row, show: fn(&Column, i64) -> String, null: &str) -> Vec<String> {
        self.columns
            .iter()
            .zip(row)
            .map(|(column, cell)| cell.map_or(null.into(), |value| show(column, value)))
            .collect()
    }
}

/// A schema with its data, and the source of the access definitions to try on it.
struct Case {
    seed: u64,
    schema: Schema,
    random: Random,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        Self { seed, schema: random.schema(), random }
    }

    /// The statements that make the source, with random choices of storage and indexes.
    fn sql(&mut self, dialect: Dialect) -> String {
        let (mut tables, mut rest) = (Vec::new(), Vec::new());
        let Schema { tables: all, links } = &self.schema;
        let foreign_key = |link: &Link| {
            let from = all[link.child].names(&link.from);
            let to = all[link.parent].names(&link.to);
            format!("FOREIGN KEY ({from}) REFERENCES t{} ({to}) DEFERRABLE INITIALLY DEFERRED", link.parent)
        };
        for (index, table) in all.iter().enumerate() {
            let define = |column: &Column| {
                let ty = if column.is_text { "text" } else { "integer" };
                format!("{} {ty}{}", column.name, if column.not_null { " NOT NULL" } else { "" })
            };
            let mut parts: Vec<String> = table.columns.iter().map(define).collect();
            parts.extend((!table.key.is_empty()).then(|| format!("PRIMARY KEY ({})", table.names(&table.key))));
            parts.extend(table.unique.map(|column| format!("UNIQUE ({})", table.names(&[column]))));
            if dialect == Dialect::Sqlite {
                parts.extend(links.iter().filter(|link| link.child == index && link.is_declared).map(foreign_key));
            }
            let create = format!("CREATE TABLE t{index} ({})", parts.join(", "));
            let is_unusual = self.random.chance(25) && !table.key.is_empty();
            match dialect {
                Dialect::Sqlite if is_unusual => tables.push(format!("{create} WITHOUT ROWID")),
                Dialect::Postgres if is_unusual && table.unique.is_none() => {
                    tables.push(format!("{create} PARTITION BY HASH ({})", table.names(&table.key)));
                    tables.extend((0..2).map(|part| {
                        format!("CREATE TABLE t{index}_{part} PARTITION OF t{index} FOR VALUES WITH (MODULUS 2, REMAINDER {part})")
                    }));
                }
                _ => tables.push(create),
            }
            let rows: Vec<String> =
                table.rows.iter().map(|row| table.cells(row, Column::literal, "NULL").join(",")).collect();
            rest.extend((!rows.is_empty()).then(|| format!("INSERT INTO t{index} VALUES ({})", rows.join("),("))));
        }
        for (number, link) in links.iter().enumerate() {
            if dialect == Dialect::Postgres && link.is_declared {
                rest.push(format!("ALTER TABLE t{} ADD {}", link.child, foreign_key(link)));
            }
            if self.random.chance(60) {
                rest.push(format!("CREATE INDEX i{number} ON t{} ({})", link.child, all[link.child].names(&link.from)));
            }
        }
        rest.extend(self.random.chance(70).then(|| "ANALYZE".into()));
        [tables, rest].concat().join(";\n")
    }

    fn definition(&self, access: &Access) -> Value {
        let mut definition = json!({});
        let condition = |Below(bound)| format!("v < {bound}");
        let names = |chosen: fn(&TableTerms) -> bool| -> Vec<String> {
            (0..access.tables.len())
                .filter(|&index| chosen(&access.tables[index]))
                .map(|index| format!("t{index}"))
                .collect()
        };
        definition["empty"] = names(|terms| terms.is_empty).into();
        definition["reference"] = names(|terms| terms.is_reference).into();
        for (index, terms) in access.tables.iter().enumerate() {
            if let Some(filter) = terms.filter {
                definition["filter"][format!("t{index}")] = condition(filter).into();
            }
            if let Some(start) = &terms.start {
                let start = json!({"where": start.condition.map(condition), "limit": start.limit});
                definition["start"][format!("t{index}")] = without_nulls(start);
            }
        }
        let key = |table: usize, columns: &[usize]| match self.schema.tables[table].names(columns) {
            name if columns.len() == 1 => format!("t{table}.{name}"),
            names => format!("t{table}.({names})"),
        };
        let lines = self.schema.links.iter().zip(&access.links).filter_map(|(link, terms)| {
            let line = without_nulls(json!({
                "child": key(link.child, &link.from),
                "parent": key(link.parent, &link.to),
                "when": self.when(link),
                "children": terms.children,
                "parents": terms.sets_null.then_some("set_null"),
                "orphans": terms.removes_orphans.then_some("remove"),
                "limit": terms.limit,
            }));
            (!link.is_declared || line.as_object().unwrap().len() > 2).then_some(line)
        });
        definition["relationships"] = lines.collect();
        definition
    }

    fn when(&self, link: &Link) -> Option<String> {
        link.when.map(|(column, value)| format!("{} = {value}", self.schema.tables[link.child].names(&[column])))
    }

    /// Counts the rows that have lost their parent.
    fn broken_references(&self, link: &Link) -> String {
        let [child, parent] = [link.child, link.parent].map(|table| &self.schema.tables[table]);
        let first = &child.columns[link.from[0]];
        let mut conditions = vec![format!("c.{} < {}", first.name, first.literal(ORPHAN))];
        conditions.extend(self.when(link));
        let mut equal = Vec::new();
        for (&from, &to) in link.from.iter().zip(&link.to) {
            conditions.push(format!("c.{} IS NOT NULL", child.columns[from].name));
            equal.push(format!("c.{} = p.{}", child.columns[from].name, parent.columns[to].name));
        }
        let (conditions, equal) = (conditions.join(" AND "), equal.join(" AND "));
        let has_parent = format!("EXISTS (SELECT 1 FROM t{} p WHERE {equal})", link.parent);
        format!("(SELECT count(*) FROM t{} c WHERE {conditions} AND NOT {has_parent})", link.child)
    }

    /// Copies by a new random definition. `select` queries the target.
    fn check(&mut self, folder: &Folder, source: &str, target: &str, select: impl Fn(&str) -> String) {
        let access = self.random.access(&self.schema);
        let flow = json!({"source": source, "access": self.definition(&access), "target": target}).to_string();
        let context = format!("seed {}, flow {flow}", self.seed);
        folder.write("flow.json", &flow);
        let outcome = folder.veilflow(&["run", "flow.json", "--json"]);
        assert_eq!(outcome.code, Some(0), "{context}\n{}", outcome.stderr);
        let report = outcome.json();

        for (index, (table, expected)) in self.schema.tables.iter().zip(self.schema.subset(&access)).enumerate() {
            let found = select(&format!("SELECT 'row', * FROM t{index}"));
            let mut extra: Vec<&str> = found.lines().collect();
            let mut missing: Vec<String> = expected
                .rows
                .iter()
                .map(|row| format!("row|{}", table.cells(row, Column::text, "").join("|")))
                .collect();
            missing.retain(|row| {
                extra.iter().position(|extra_row| extra_row == row).map(|at| extra.swap_remove(at)).is_none()
            });
            missing.truncate(5);
            extra.truncate(5);
            assert!(missing.is_empty() && extra.is_empty(), "t{index} lacks {missing:?} and has {extra:?}: {context}");

            if report["is_subset"] == true {
                let counts = named(&report["counts"]["tables"], &format!("t{index}"));
                let counts = ["selected", "required", "removed"].map(|name| counts[name].as_u64().unwrap() as usize);
                assert_eq!(counts, expected.counts, "the counts of t{index}: {context}");
            }
        }
        let broken: String =
            self.schema.links.iter().map(|link| format!(" + {}", self.broken_references(link))).collect();
        assert_eq!(select(&format!("SELECT 0{broken}")), "0", "{context}");
    }

    /// The same, into a new SQLite file, whose declared keys must hold too.
    fn check_into_sqlite(&mut self, folder: &Folder, source: &str) {
        self.check(folder, source, "sqlite:out.db", |sql| folder.select("out.db", sql));
        assert_eq!(folder.select("out.db", "PRAGMA main.foreign_key_check"), "", "seed {}", self.seed);
        std::fs::remove_file(folder.path("out.db")).unwrap();
    }
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    object
}

#[test]
fn from_sqlite() {
    for mut case in seeds(0..15).map(Case::new) {
        let folder = Folder::with_database(&case.sql(Dialect::Sqlite));
        (0..2).for_each(|_| case.check_into_sqlite(&folder, "sqlite:in.db"));
    }
}

#[test]
fn from_parquet() {
    for mut case in seeds(100..106).map(Case::new) {
        let folder = Folder::with_database(&case.sql(Dialect::Sqlite));
        folder.copy("sqlite:in.db", "files", "");
        (0..2).for_each(|_| case.check_into_sqlite(&folder, "files"));
    }
}

mod postgres {
    use super::{Case, Dialect, seeds};
    use crate::postgres::Database;
    use crate::support::Folder;

    #[test]
    fn from_postgres() {
        for mut case in seeds(200..208).map(Case::new) {
            let folder = Folder::new();
            let source = Database::with(&case.sql(Dialect::Postgres));
            let target = Database::new();
            case.check_into_sqlite(&folder, &source.url());
            case.check(&folder, &source.url(), &target.url(), |sql| target.sql(sql));
            assert_eq!(
                target.sql("SELECT conname FROM pg_constraint WHERE NOT convalidated"),
                "",
                "seed {}",
                case.seed
            );
        }
    }
}
