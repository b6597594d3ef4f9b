//! Finds rows with SQL, and identifies them by numeric ids that are valid for one snapshot. The source itself compares
//! the keys, so its collations and indexes apply, and no key value has to leave it.

use std::sync::Arc;

use arrow::array::AsArray;
use async_trait::async_trait;
use futures::TryStreamExt;

use crate::sql::{Joined, name_list, quote};
use crate::{Batches, Chunk, ChunkRange, Column, Error, Result, Scan, Table, Type};

/// A set of row ids. Arrow holds them as `Int64`, and this set holds the same bits as `u64`.
pub type RowSet = roaring::RoaringTreemap;

/// The name of the column of row ids.
pub const ROW_ID: &str = "_veilflow_row";

/// [`ROW_ID`] in quotes, because some systems reject an unquoted name that starts with an underscore.
const QUOTED_ROW_ID: &str = r#""_veilflow_row""#;

/// The number of row ids in one chunk of a subset.
const IDS_PER_CHUNK: usize = 1 << 16;

/// A foreign key, or a relationship that a flow adds.
#[derive(Clone, Debug)]
pub struct Link {
    pub child: Arc<Table>,
    pub child_columns: Vec<usize>,
    pub parent: Arc<Table>,
    pub parent_columns: Vec<usize>,
    /// An SQL condition on the child. A row that does not meet it refers to no parent.
    pub when: Option<String>,
    /// Whether the source guarantees that every child row has a parent.
    pub enforced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LinkDirection {
    Children,
    Parents,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order<'a> {
    Any,
    /// By these columns, and then by key.
    Sorted(&'a [SortKey<usize>]),
    /// Sorted, and at most this many rows, which lets the source stop an index scan early.
    First(&'a [SortKey<usize>], u64),
}

/// A column to sort by. NULLs come last in either direction. `C` identifies the column.
#[derive(Clone, Debug, PartialEq)]
pub struct SortKey<C> {
    pub column: C,
    pub is_descending: bool,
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

/// How a database compares the values of a column that is read as text.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Comparison {
    ByBytes,
    /// Values are equal only if their bytes are, but sort in another order.
    Collated,
    /// Values with different bytes may be equal.
    Lax,
}

/// Runs the queries that find row ids. A query names a column that is marked `absent` only where the flow itself names
/// it.
#[async_trait]
pub trait RowFinder: Send + Sync {
    fn grammar(&self) -> Grammar;

    /// Whether the table's rows can be fetched by id without a full scan. [`Self::select`] gets `among` only if so.
    async fn supports_id_lookup(&self, table: &Table) -> Result<bool>;

    /// Returns a SELECT of `list` and then the row id, as [`ROW_ID`]. `list` is empty or ends in a comma. Both `list`
    /// and `condition` refer to the table by its own name.
    async fn select(&self, table: &Table, list: &str, among: Option<&RowSet>, condition: &str) -> Result<String>;

    /// Wraps a key column in an expression that compares equal exactly when the source's keys do.
    fn comparable(&self, column: String, _source_column: &Column, _parent: &Column) -> String {
        column
    }

    fn comparison(&self, column: &Column) -> Comparison {
        // These systems ignore trailing spaces under nearly every collation.
        let pads_with_spaces = matches!(self.grammar(), Grammar::MySql | Grammar::SqlServer);
        let is_collated =
            column.native.iter().flat_map(|native| &native.collation).any(|name| !name.eq_ignore_ascii_case("binary"));
        match column.ty {
            Type::Text { padded: false, .. } if !pads_with_spaces && !is_collated => Comparison::ByBytes,
            _ => Comparison::Lax,
        }
    }

    /// Casts a column to text, keeping distinct values distinct.
    fn text(&self, column: String, _source_column: &Column) -> String {
        format!("CAST({column} AS TEXT)")
    }

    fn count_as_text(&self) -> &'static str {
        "CAST(count(*) AS TEXT)"
    }

    /// Returns a SELECT that is limited to `rows` rows.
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
    /// Returns the columns of the result. Fails if the database rejects the query, or if one of the `functions` that
    /// the query calls could have side effects.
    async fn describe(&self, sql: &str, functions: &[String]) -> Result<Vec<Column>>;

    /// The scan's table has the columns that [`Self::describe`] gave, or wider ones.
    async fn run(&self, sql: &str, scan: Scan) -> Result<Batches>;
}

/// The error that [`QueryRunner::describe`] returns for a function that may have side effects.
pub fn side_effects_error(function: &str) -> Error {
    Error::new(format!("the function {function} may change something or read a file"), "leave it out of the query")
}

/// Wraps a query in a SELECT that applies `value` to each result column.
pub fn select_from_query(sql: &str, scan: &Scan, value: impl Fn(&str, &Column) -> String) -> String {
    let names: Vec<String> = (0..scan.table.columns.len()).map(|index| format!("veilflow{index}")).collect();
    let values = names.iter().zip(&scan.table.columns).map(|(name, column)| value(name, column)).joined(", ");
    format!("WITH veilflow_result ({}) AS ({sql}) SELECT {values} FROM veilflow_result", names.join(", "))
}

const ALWAYS: &str = "1 = 1";
const NEVER: &str = "1 = 0";

/// `column AS prefix0, column AS prefix1, `.
fn aliased(columns: impl IntoIterator<Item = String>, prefix: &str) -> String {
    columns.into_iter().enumerate().map(|(index, column)| format!("{column} AS {prefix}{index}, ")).collect()
}

fn quoted_names<'a>(table: &'a Table, columns: &'a [usize]) -> impl Iterator<Item = String> + 'a {
    columns.iter().map(|&column| quote(&table.columns[column].name))
}

/// Returns the ORDER BY clause for a subquery named `alias` that has the key's columns as `o0`, `o1` and so on.
fn key_order(alias: &str, key: &[usize]) -> String {
    let columns: String = (0..key.len()).map(|index| format!("{alias}.o{index}, ")).collect();
    format!("{columns}{alias}.{QUOTED_ROW_ID}")
}

impl dyn RowFinder + '_ {
    /// Fails if the source cannot use the condition.
    pub async fn check(&self, table: &Table, condition: &str) -> Result<()> {
        let select = self.select(table, "", None, condition).await?;
        let rows = self.query(&format!("SELECT {QUOTED_ROW_ID} FROM ({select}) t WHERE {NEVER}"), &[table], 0).await?;
        rows.try_for_each(|_| async { Ok(()) }).await
    }

    /// Fails if the source cannot compare the link's columns.
    pub async fn check_link(&self, link: &Link) -> Result<()> {
        let (sql, tables) = self.join(link, LinkDirection::Children, None, false).await?;
        self.query(&format!("{sql} WHERE {NEVER}"), &tables, 0).await?.try_for_each(|_| async { Ok(()) }).await
    }

    pub async fn count(&self, table: &Table) -> Result<u64> {
        let select = self.select(table, "", None, ALWAYS).await?;
        let batches = self.query(&format!("SELECT {} FROM ({select}) t", self.count_as_text()), &[], 1).await?;
        let batches: Vec<_> = batches.try_collect().await?;
        let mut texts = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten();
        texts.next().unwrap_or_default().parse().map_err(Error::internal)
    }

    /// Returns the id of each child whose parent does not exist, paired with NULL. An enforced link yields no rows.
    pub async fn orphans(&self, link: &Link) -> Result<Batches> {
        let (sql, tables) = self.join(link, LinkDirection::Parents, None, false).await?;
        self.query(&(sql + " WHERE p.k0 IS NULL"), &tables, 0).await
    }

    /// Returns the id of each row that meets the condition, followed by its `columns` as text.
    pub async fn pick(
        &self,
        table: &Table,
        condition: Option<&str>,
        columns: &[usize],
        order: Order<'_>,
    ) -> Result<Batches> {
        let key = table.row_key().filter(|_| order != Order::Any).unwrap_or_default();
        let sort_keys = if let Order::Sorted(keys) | Order::First(keys, _) = order { keys } else { &[] };
        let sort_columns: Vec<usize> = sort_keys.iter().map(|key| key.column).collect();
        let list = aliased(quoted_names(table, columns), "v")
            + &aliased(quoted_names(table, &key), "o")
            + &aliased(quoted_names(table, &sort_columns), "s");
        let select = self.select(table, &list, None, condition.unwrap_or(ALWAYS)).await?;
        let text = |index: usize| self.text(format!("t.v{index}"), &table.columns[columns[index]]);
        let texts: String = (0..columns.len()).map(|index| format!(", {} AS text{index}", text(index))).collect();
        let term = |(index, key): (usize, &SortKey<usize>)| {
            let nulls_last =
                table.columns[key.column].nullable.then(|| format!("CASE WHEN t.s{index} IS NULL THEN 1 ELSE 0 END, "));
            format!("{}t.s{index}{}, ", nulls_last.unwrap_or_default(), if key.is_descending { " DESC" } else { "" })
        };
        let terms: String = sort_keys.iter().enumerate().map(term).collect();
        let sorting =
            if order == Order::Any { String::new() } else { format!(" ORDER BY {terms}{}", key_order("t", &key)) };
        let rest = format!("t.{QUOTED_ROW_ID}{texts} FROM ({select}) t{sorting}");
        let sql = match order {
            Order::First(_, rows) => self.first(&rest, rows.min(1 << 62)),
            _ => format!("SELECT {rest}"),
        };
        self.query(&sql, &[table], columns.len()).await
    }

    /// Returns pairs of ids: each row of `among` (or of the whole table), and a row that the link leads to from it.
    /// Toward parents, an orphan is paired with NULL. `in_key_order` sorts the pairs by the child's key.
    pub async fn follow(
        &self,
        link: &Link,
        toward: LinkDirection,
        among: Option<&RowSet>,
        in_key_order: bool,
    ) -> Result<Batches> {
        let (sql, tables) = self.join(link, toward, among, in_key_order).await?;
        self.query(&sql, &tables, 0).await
    }

    async fn join<'a>(
        &self,
        link: &'a Link,
        toward: LinkDirection,
        among: Option<&RowSet>,
        in_key_order: bool,
    ) -> Result<(String, [&'a Table; 2])> {
        let Link { child, parent, .. } = link;
        let keys = |table, columns| self.comparable_keys(table, columns, parent, &link.parent_columns);
        let order = child.row_key().filter(|_| in_key_order).unwrap_or_default();
        let list = keys(child, &link.child_columns) + &aliased(quoted_names(child, &order), "o");
        let among = |side| among.filter(|_| toward == side);
        let children = self.select(child, &list, among(LinkDirection::Parents), &link.refers()).await?;
        let parents =
            self.select(parent, &keys(parent, &link.parent_columns), among(LinkDirection::Children), ALWAYS).await?;
        // The parent goes on the left: SQLite compares with the left side's collation, and a foreign key uses the
        // parent's.
        let on = (0..link.child_columns.len()).map(|index| format!("p.k{index} = c.k{index}")).joined(" AND ");
        let order = if in_key_order { format!(" ORDER BY {}", key_order("c", &order)) } else { String::new() };
        let (from, to, join, tables) = match toward {
            LinkDirection::Children => ("p", "c", "JOIN", [&**parent, child]),
            LinkDirection::Parents => ("c", "p", if link.enforced { "JOIN" } else { "LEFT JOIN" }, [&**child, parent]),
        };
        let [first, second] = if toward == LinkDirection::Children { [parents, children] } else { [children, parents] };
        let sql = format!(
            "SELECT {from}.{QUOTED_ROW_ID} AS own_id, {to}.{QUOTED_ROW_ID} AS other_id FROM ({first}) {from} {join} ({second}) {to} ON {on}{order}"
        );
        Ok((sql, tables))
    }

    /// Returns a select list of the columns as `k0`, `k1` and so on, in a form that compares as the parent's `key` does.
    fn comparable_keys(&self, table: &Table, columns: &[usize], parent: &Table, key: &[usize]) -> String {
        let pairs = columns.iter().zip(key).map(|(&column, &key)| (&table.columns[column], &parent.columns[key]));
        aliased(pairs.map(|(column, key)| self.comparable(quote(&column.name), column, key)), "k")
    }

    /// Returns one row for each value of these columns that occurs more than once.
    pub async fn duplicates(&self, table: &Table, columns: &[usize]) -> Result<Batches> {
        let keys = self.comparable_keys(table, columns, table, columns);
        let select = self.select(table, &keys, None, &all_not_null(table, columns)).await?;
        let group = (0..columns.len()).map(|index| format!("k{index}")).joined(", ");
        let sql = format!("SELECT {} FROM ({select}) t GROUP BY {group} HAVING count(*) > 1", self.count_as_text());
        self.query(&sql, &[], 1).await
    }
}

fn all_not_null(table: &Table, columns: &[usize]) -> String {
    quoted_names(table, columns).map(|name| format!("{name} IS NOT NULL")).joined(" AND ")
}

impl Link {
    /// Returns the SQL condition that a child row must meet to refer to a parent.
    pub fn refers(&self) -> String {
        all_not_null(&self.child, &self.child_columns)
            + &self.when.iter().map(|when| format!(" AND ({when})")).collect::<String>()
    }
}

/// Returns the row key if it is a single integer column, which can then serve as the row id.
pub fn integer_key(table: &Table) -> Option<&Column> {
    let [column] = table.row_key()?[..] else { return None };
    Some(&table.columns[column]).filter(|column| matches!(column.ty, Type::Integer { .. }) && !column.nullable)
}

/// Returns a subquery that numbers the rows of a table that has no row ids. Rows that tie in the sort are identical in
/// every column that is read. An absent column is included only if the `outer_sql` names it.
pub fn numbered(
    table: &Table,
    from: &str,
    sortable: impl Fn(&Column) -> Option<String>,
    outer_sql: [&str; 2],
) -> String {
    let is_named = |column: &&Column| column.absent && outer_sql.iter().any(|sql| sql.contains(&quote(&column.name)));
    let named = table.columns.iter().filter(is_named).map(|column| &column.name);
    let readable = table.columns.iter().filter(|column| !column.absent && column.unreadable_reason.is_none());
    let order = match table.row_key() {
        Some(key) => quoted_names(table, &key).collect::<Vec<_>>(),
        None => readable.clone().filter_map(sortable).collect(),
    };
    format!(
        "(SELECT {}, row_number() OVER (ORDER BY {}) AS {QUOTED_ROW_ID} FROM {from})",
        name_list(readable.map(|column| &column.name).chain(named)),
        order.join(", ")
    )
}

/// Sorts any column by its text, byte for byte.
pub fn by_text(binary_collation: &str) -> impl Fn(&Column) -> Option<String> {
    move |column| Some(format!("CAST({} AS TEXT) COLLATE {binary_collation}", quote(&column.name)))
}

/// Derives a row id from the row's key, for sources that may change between two reads.
pub fn id_of_key(key: &[u8]) -> i64 {
    blake3::hash(key).as_bytes().first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes) & i64::MAX)
}

pub fn id_list(ids: &RowSet) -> String {
    ids.iter().map(|id| id as i64).joined(",")
}

/// Returns the chunks for a source that looks rows up by id, or `None` if it is cheaper to scan and filter the table.
pub fn id_chunks(rows: &RowSet, whole: &[Chunk]) -> Option<Vec<Chunk>> {
    let estimated: u64 = whole.iter().map(|chunk| chunk.estimated_rows).sum();
    let firsts = rows.iter().step_by(IDS_PER_CHUNK).zip((0..).step_by(IDS_PER_CHUNK));
    let chunks = firsts.map(|(first, rank): (u64, u64)| {
        let count = (rows.len() - rank).min(IDS_PER_CHUNK as u64);
        Chunk { part: ChunkRange::Ids { first, count }, estimated_rows: count }
    });
    (rows.len() * 2 < estimated).then(|| chunks.collect())
}
