//! Finds rows by SQL, and names them by numbers that hold for one snapshot. The source itself compares the keys,
//! so its collations and indexes apply, and no key needs to leave it.

use std::sync::Arc;

use arrow::array::AsArray;
use async_trait::async_trait;
use futures::TryStreamExt;

use crate::sql::{name_list, quote};
use crate::{Batches, Chunk, Column, Error, Part, Result, Scan, Table, Type};

/// Row ids are `Int64` in Arrow, and the same bits here.
pub type RowSet = roaring::RoaringTreemap;

/// The name of the column of row ids.
pub const ROW_ID: &str = "_veilflow_row";

/// The same in quotes, without which some systems take no name that starts so.
const ID: &str = r#""_veilflow_row""#;

/// The ids in one chunk of a subset.
const CHUNK_IDS: usize = 1 << 16;

/// A foreign key, or a relationship that a flow adds.
#[derive(Clone, Debug)]
pub struct Link {
    pub child: Arc<Table>,
    pub child_columns: Vec<usize>,
    pub parent: Arc<Table>,
    pub parent_columns: Vec<usize>,
    /// An SQL condition on the child, without which a row refers to nothing.
    pub when: Option<String>,
    /// Whether the source vouches that every row has its parent.
    pub enforced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Toward {
    Children,
    Parents,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Any,
    ByKey,
    /// No more than so many rows, which lets the source stop early in an index.
    FirstByKey(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grammar {
    Postgres,
    Sqlite,
    MySql,
    SqlServer,
    Hive,
    Standard,
    DataFusion,
}

/// How a database compares the values of a column that come as text.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Comparison {
    ByBytes,
    /// Values are equal only if their bytes are, but sort in another order.
    Collated,
    /// Values of other bytes may be equal.
    Lax,
}

/// Columns marked `absent` in the tables that it is given are named in a query only where the flow itself does.
#[async_trait]
pub trait RowFinder: Send + Sync {
    fn grammar(&self) -> Grammar;

    /// Whether it can fetch rows of the table by id without reading the others. Only then is `among` given.
    async fn looks_up(&self, table: &Table) -> Result<bool>;

    /// A SELECT of `list` and then the id, as [`ROW_ID`]. `list` is empty or ends in a comma. In it and in
    /// `condition`, the table goes by its own name.
    async fn select(&self, table: &Table, list: &str, among: Option<&RowSet>, condition: &str) -> Result<String>;

    /// A key's column in a form that is equal exactly where the source's keys are.
    fn comparable(&self, column: String, _own: &Column, _parent: &Column) -> String {
        column
    }

    fn comparison(&self, column: &Column) -> Comparison {
        // These pad with spaces under nearly every collation.
        let pads = matches!(self.grammar(), Grammar::MySql | Grammar::SqlServer);
        let is_collated =
            column.native.iter().flat_map(|native| &native.collation).any(|name| !name.eq_ignore_ascii_case("binary"));
        match column.ty {
            Type::Text { padded: false, .. } if !pads && !is_collated => Comparison::ByBytes,
            _ => Comparison::Lax,
        }
    }

    /// A column as text that tells its values apart.
    fn text(&self, column: String, _own: &Column) -> String {
        format!("CAST({column} AS TEXT)")
    }

    fn count_as_text(&self) -> &'static str {
        "CAST(count(*) AS TEXT)"
    }

    /// A SELECT that gives no more than so many rows.
    fn first(&self, after_select: &str, rows: u64) -> String {
        format!("SELECT {after_select} LIMIT {rows}")
    }

    /// Runs a query whose columns are ids of rows of these tables, and then `texts` columns of text.
    async fn query(&self, sql: &str, ids_of: &[&Table], texts: usize) -> Result<Batches>;

    /// `None` if the database cannot be given a user's whole query.
    fn query_runner(&self) -> Option<&dyn QueryRunner> {
        None
    }
}

/// Runs a user's SELECT in the source's snapshot.
#[async_trait]
pub trait QueryRunner: Send + Sync {
    /// The columns of the result. It fails if the database rejects the query, or if one of the `functions` that the
    /// query calls could have an effect.
    async fn describe(&self, sql: &str, functions: &[String]) -> Result<Vec<Column>>;

    /// The scan's table has the columns that [`Self::describe`] gave, or wider ones.
    async fn run(&self, sql: &str, scan: Scan) -> Result<Batches>;
}

/// For [`QueryRunner::describe`].
pub fn has_effects(function: &str) -> Error {
    Error::new(format!("the function {function} may change something or read a file"), "leave it out of the query")
}

/// Selects what `value` makes of each column of a query's result.
pub fn select_from_query(sql: &str, scan: &Scan, value: impl Fn(&str, &Column) -> String) -> String {
    let names: Vec<String> = (0..scan.table.columns.len()).map(|index| format!("veilflow{index}")).collect();
    let values: Vec<String> = names.iter().zip(&scan.table.columns).map(|(name, column)| value(name, column)).collect();
    format!("WITH veilflow_result ({}) AS ({sql}) SELECT {} FROM veilflow_result", names.join(", "), values.join(", "))
}

const ALWAYS: &str = "1 = 1";
const NEVER: &str = "1 = 0";

/// `column AS prefix0, column AS prefix1, `.
fn aliased(columns: impl IntoIterator<Item = String>, prefix: &str) -> String {
    columns.into_iter().enumerate().map(|(index, column)| format!("{column} AS {prefix}{index}, ")).collect()
}

fn names<'a>(table: &'a Table, columns: &'a [usize]) -> impl Iterator<Item = String> + 'a {
    columns.iter().map(|&column| quote(&table.columns[column].name))
}

/// Key order, for a subquery named `alias` that has the key's columns as `o0`, `o1` and so on.
fn key_order(alias: &str, key: &[usize]) -> String {
    format!(" ORDER BY {}{alias}.{ID}", (0..key.len()).map(|index| format!("{alias}.o{index}, ")).collect::<String>())
}

impl dyn RowFinder + '_ {
    /// Fails if the source cannot use the condition.
    pub async fn check(&self, table: &Table, condition: &str) -> Result<()> {
        let select = self.select(table, "", None, condition).await?;
        let rows = self.query(&format!("SELECT {ID} FROM ({select}) t WHERE {NEVER}"), &[table], 0).await?;
        rows.try_for_each(|_| async { Ok(()) }).await
    }

    /// Fails if the source cannot compare the link's columns.
    pub async fn check_link(&self, link: &Link) -> Result<()> {
        let (sql, tables) = self.join(link, Toward::Children, None, false).await?;
        self.query(&format!("{sql} WHERE {NEVER}"), &tables, 0).await?.try_for_each(|_| async { Ok(()) }).await
    }

    pub async fn count(&self, table: &Table) -> Result<u64> {
        let select = self.select(table, "", None, ALWAYS).await?;
        let batches = self.query(&format!("SELECT {} FROM ({select}) t", self.count_as_text()), &[], 1).await?;
        let batches: Vec<_> = batches.try_collect().await?;
        let mut texts = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten();
        texts.next().unwrap_or_default().parse().map_err(Error::internal)
    }

    /// The id of each child whose parent does not exist, and then NULL. None is found for an enforced link.
    pub async fn orphans(&self, link: &Link) -> Result<Batches> {
        let (sql, tables) = self.join(link, Toward::Parents, None, false).await?;
        self.query(&(sql + " WHERE p.k0 IS NULL"), &tables, 0).await
    }

    /// The id of each row that meets a condition, and then the text of its `columns`.
    pub async fn pick(
        &self,
        table: &Table,
        condition: Option<&str>,
        columns: &[usize],
        order: Order,
    ) -> Result<Batches> {
        let key = table.row_key().filter(|_| order != Order::Any).unwrap_or_default();
        let list = aliased(names(table, columns), "v") + &aliased(names(table, &key), "o");
        let select = self.select(table, &list, None, condition.unwrap_or(ALWAYS)).await?;
        let texts: String = (0..columns.len())
            .map(|index| {
                format!(", {} AS text{index}", self.text(format!("t.v{index}"), &table.columns[columns[index]]))
            })
            .collect();
        let sorting = if order == Order::Any { String::new() } else { key_order("t", &key) };
        let rest = format!("t.{ID}{texts} FROM ({select}) t{sorting}");
        let sql = match order {
            Order::FirstByKey(rows) => self.first(&rest, rows.min(1 << 62)),
            _ => format!("SELECT {rest}"),
        };
        self.query(&sql, &[table], columns.len()).await
    }

    /// Pairs of ids: a row of `among`, or any row, and a row that the link leads to from it. Toward parents, a row
    /// whose parent does not exist is paired with NULL. `in_key_order` is that of the children.
    pub async fn follow(
        &self,
        link: &Link,
        toward: Toward,
        among: Option<&RowSet>,
        in_key_order: bool,
    ) -> Result<Batches> {
        let (sql, tables) = self.join(link, toward, among, in_key_order).await?;
        self.query(&sql, &tables, 0).await
    }

    async fn join<'a>(
        &self,
        link: &'a Link,
        toward: Toward,
        among: Option<&RowSet>,
        in_key_order: bool,
    ) -> Result<(String, [&'a Table; 2])> {
        let Link { child, parent, .. } = link;
        let keys = |table: &Table, columns: &[usize]| {
            let keys = names(table, columns).zip(columns).zip(&link.parent_columns);
            aliased(
                keys.map(|((name, &column), &key)| self.comparable(name, &table.columns[column], &parent.columns[key])),
                "k",
            )
        };
        let order = child.row_key().filter(|_| in_key_order).unwrap_or_default();
        let list = keys(child, &link.child_columns) + &aliased(names(child, &order), "o");
        let among = |side| among.filter(|_| toward == side);
        let children = self.select(child, &list, among(Toward::Parents), &link.refers()).await?;
        let parents = self.select(parent, &keys(parent, &link.parent_columns), among(Toward::Children), ALWAYS).await?;
        // SQLite takes the collation of the left side, and a foreign key that of the parent.
        let on = (0..link.child_columns.len())
            .map(|index| format!("p.k{index} = c.k{index}"))
            .collect::<Vec<_>>()
            .join(" AND ");
        let order = if in_key_order { key_order("c", &order) } else { String::new() };
        let (from, to, join, tables) = match toward {
            Toward::Children => ("p", "c", "JOIN", [&**parent, child]),
            Toward::Parents => ("c", "p", if link.enforced { "JOIN" } else { "LEFT JOIN" }, [&**child, parent]),
        };
        let [first, second] = if toward == Toward::Children { [parents, children] } else { [children, parents] };
        let sql = format!(
            "SELECT {from}.{ID} AS own_id, {to}.{ID} AS other_id FROM ({first}) {from} {join} ({second}) {to} ON {on}{order}"
        );
        Ok((sql, tables))
    }

    /// One row for each value of these columns that several rows have.
    pub async fn duplicates(&self, table: &Table, columns: &[usize]) -> Result<Batches> {
        let keys = names(table, columns)
            .zip(columns)
            .map(|(name, &column)| self.comparable(name, &table.columns[column], &table.columns[column]));
        let select = self.select(table, &aliased(keys, "k"), None, &all_filled(table, columns)).await?;
        let group = (0..columns.len()).map(|index| format!("k{index}")).collect::<Vec<_>>().join(", ");
        self.query(
            &format!("SELECT {} FROM ({select}) t GROUP BY {group} HAVING count(*) > 1", self.count_as_text()),
            &[],
            1,
        )
        .await
    }
}

fn all_filled(table: &Table, columns: &[usize]) -> String {
    names(table, columns).map(|name| format!("{name} IS NOT NULL")).collect::<Vec<_>>().join(" AND ")
}

impl Link {
    /// The condition under which a child refers to something.
    pub fn refers(&self) -> String {
        all_filled(&self.child, &self.child_columns)
            + &self.when.iter().map(|when| format!(" AND ({when})")).collect::<String>()
    }
}

/// The primary key, if it is one integer, which can then serve as the id.
pub fn integer_key(table: &Table) -> Option<&Column> {
    let [column] = table.row_key()?[..] else { return None };
    Some(&table.columns[column]).filter(|column| matches!(column.ty, Type::Integer { .. }) && !column.nullable)
}

/// For a table whose rows have no ids: a subquery that numbers them. Rows that tie are alike in all that is read.
/// It has an absent column only if the SQL `around` it names that.
pub fn numbered(table: &Table, from: &str, sortable: impl Fn(&Column) -> Option<String>, around: [&str; 2]) -> String {
    let is_named = |column: &&Column| column.absent && around.iter().any(|sql| sql.contains(&quote(&column.name)));
    let named = table.columns.iter().filter(is_named).map(|column| &column.name);
    let readable = table.columns.iter().filter(|column| !column.absent && column.obstacle.is_none());
    let order = match table.row_key() {
        Some(key) => names(table, &key).collect::<Vec<_>>(),
        None => readable.clone().filter_map(sortable).collect(),
    };
    format!(
        "(SELECT {}, row_number() OVER (ORDER BY {}) AS {ID} FROM {from})",
        name_list(readable.map(|column| &column.name).chain(named)),
        order.join(", ")
    )
}

/// Sorts any column by its text, byte for byte.
pub fn by_text(binary_collation: &str) -> impl Fn(&Column) -> Option<String> {
    move |column| Some(format!("CAST({} AS TEXT) COLLATE {binary_collation}", quote(&column.name)))
}

/// An id for a row of a source that may change between two reads of it, made from the row's key.
pub fn id_of_key(key: &[u8]) -> i64 {
    blake3::hash(key).as_bytes().first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes) & i64::MAX)
}

pub fn id_list(ids: &RowSet) -> String {
    ids.iter().map(|id| (id as i64).to_string()).collect::<Vec<_>>().join(",")
}

/// Chunks for a source that looks rows up by id. `None` if reading them all and dropping some costs less.
pub fn id_chunks(rows: &RowSet, whole: &[Chunk]) -> Option<Vec<Chunk>> {
    let estimated: u64 = whole.iter().map(|chunk| chunk.estimated_rows).sum();
    let firsts = rows.iter().step_by(CHUNK_IDS).zip((0..).step_by(CHUNK_IDS));
    let chunks = firsts.map(|(first, rank): (u64, u64)| {
        let count = (rows.len() - rank).min(CHUNK_IDS as u64);
        Chunk { part: Part::Ids { first, count }, estimated_rows: count }
    });
    (rows.len() * 2 < estimated).then(|| chunks.collect())
}
