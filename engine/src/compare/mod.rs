//! Compares two sources, row by row.

mod hash_pass;
mod pair;
mod value_pass;

use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use pair::TablePair;
use serde::Serialize;
use veilflow_connectors::sql::Joined;
use veilflow_connectors::{
    Batches, Budget, Environment, Error, Receipt, Result, Source, Staging, Table, Target, TargetWork, best_match,
    in_parallel, match_table_names,
};
use veilflow_planner::{TypeCheckDepth, import_comparison};

use crate::{Options, Progress, RunError, open_source};

/// The differences to ignore. They apply only to non-key columns, in tables that have a key.
#[derive(Clone, Default)]
pub struct Tolerance {
    pub number: f64,
    pub seconds: f64,
    pub ignores_trailing_spaces: bool,
    pub ignores_case: bool,
}

#[derive(Clone, Default)]
pub struct CompareOptions {
    pub tolerance: Tolerance,
    /// The number of example differences to show for each table, with their values.
    pub examples: usize,
    /// The target that receives all differing rows.
    pub differences_target: Option<Arc<dyn Target>>,
    /// Whether differences in types, nullability and keys make tables unequal. They are reported either way.
    pub compares_schema: bool,
}

/// Two tables to compare, of which one may be missing.
pub struct TableMatch {
    pub sides: [Option<(Arc<dyn Source>, Table)>; 2],
    /// The columns to match rows by. If it is empty, the tables' own key is used.
    pub key: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub format_version: u32,
    pub is_equal: bool,
    pub tables: Vec<TableComparison>,
}

#[derive(Debug, Default, Serialize)]
pub struct TableComparison {
    pub name: String,
    pub is_equal: bool,
    /// Empty if the rows were compared as multisets.
    pub key: Vec<String>,
    pub rows_in_a: u64,
    pub rows_in_b: u64,
    pub equal: u64,
    pub changed: u64,
    pub only_in_a: u64,
    pub only_in_b: u64,
    /// The number of keys that occur in several rows on one side. Those rows are left out of the other counts.
    pub duplicate_keys: u64,
    /// Each changed column, with the number of rows in which it changed.
    pub changed_columns: Vec<(String, u64)>,
    pub schema_differences: Vec<String>,
    pub examples: Vec<Difference>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub kind: &'static str,
    pub key: Vec<(String, Option<String>)>,
    /// Each column that differs, with its values in A and in B.
    pub cells: Vec<(String, Option<String>, Option<String>)>,
}

/// Pairs tables by name: those in `wanted`, or all if it is empty. Two sources with one table each form a pair. Each
/// entry of `keys` has a table's name, or `None` for all tables, and the key columns.
pub fn match_tables(
    a: &Arc<dyn Source>,
    b: &Arc<dyn Source>,
    wanted: &[String],
    keys: &[(Option<String>, Vec<String>)],
) -> Result<Vec<TableMatch>> {
    let tables = |source: &Arc<dyn Source>| -> Vec<Table> {
        let is_named = |table: &Table| wanted.iter().any(|name| name.eq_ignore_ascii_case(&table.name.to_string()));
        let is_compared = |table: &&Table| if wanted.is_empty() { !table.is_view } else { is_named(table) };
        source.catalog().tables.iter().filter(is_compared).cloned().collect()
    };
    let tables_a = tables(a);
    let tables_b = tables(b);
    let claimed = match (&tables_a[..], &tables_b[..]) {
        ([_], [only]) if wanted.is_empty() => vec![Some(only)],
        _ => match_table_names(&tables_a.iter().map(|table| table.name.clone()).collect::<Vec<_>>(), &tables_b),
    };
    let matched_names: std::collections::HashSet<_> = claimed.iter().flatten().map(|table| &table.name).collect();
    let only_in_b_tables =
        tables_b.iter().filter(|table| !matched_names.contains(&table.name)).map(|table| [None, Some(table)]);
    let pairs: Vec<_> =
        tables_a.iter().zip(&claimed).map(|(table_a, other)| [Some(table_a), *other]).chain(only_in_b_tables).collect();
    let names: Vec<String> = tables_a.iter().chain(&tables_b).map(|table| table.name.to_string()).collect();
    let mut named = wanted.iter().chain(keys.iter().flat_map(|(table, _)| table));
    if let Some(name) = named.find(|name| !names.iter().any(|known_name| known_name.eq_ignore_ascii_case(name))) {
        return Err(Error::new(format!("neither source has a table {name} to compare"), "check its spelling"));
    }
    let to_match = |[one, other]: [Option<&Table>; 2]| {
        let name = one.or(other).map(|table| table.name.to_string()).unwrap_or_default();
        let table_key =
            best_match(&name, keys.iter().filter_map(|(table, key)| Some((table.as_ref()?, key))), |(table, _)| *table);
        let key = table_key.map(|(_, key)| key).or(keys.iter().find(|(table, _)| table.is_none()).map(|(_, key)| key));
        let sides = [(a, one), (b, other)].map(|(source, table)| Some((source.clone(), table?.clone())));
        TableMatch { sides, key: key.cloned().unwrap_or_default() }
    };
    let matches: Vec<TableMatch> = pairs.into_iter().map(to_match).collect();
    for TableMatch { sides, key } in matches.iter().filter(|matched| matched.sides.iter().all(Option::is_some)) {
        for (_, table) in sides.iter().flatten().filter(|(_, table)| table.unreadable_reason.is_none()) {
            let lacks = |name: &&String| best_match(name, table.columns.iter(), |column| &column.name).is_none();
            if let Some(name) = key.iter().find(lacks) {
                let message = format!("{}: the key column {name} is not in both tables", table.name);
                return Err(Error::new(message, "check `--key`"));
            }
        }
    }
    Ok(matches)
}

/// Returns the pairs of tables in an Optim flow's compare node.
pub async fn match_optim_tables(
    flow: &str,
    environment: &Environment,
    options: &Options,
) -> Result<Vec<TableMatch>, RunError> {
    let mut sources = std::collections::HashMap::new();
    let mut matches = Vec::new();
    for pair in import_comparison(flow, environment)? {
        let mut sides = [None, None];
        for (side, (url, mut name)) in sides.iter_mut().zip(pair.sides) {
            if !sources.contains_key(&url) {
                sources.insert(url.clone(), open_source(&url, environment, options).await.map_err(RunError::refused)?);
            }
            let source = &sources[&url];
            let catalog = source.catalog();
            name.schema.take_if(|schema| {
                let is_same = |other: &String| other.eq_ignore_ascii_case(schema);
                let is_default = catalog.default_schema.as_ref().is_none_or(is_same) || schema == "public";
                is_default && !catalog.tables.iter().flat_map(|table| &table.name.schema).any(is_same)
            });
            let missing = || RunError::refusal(format!("there is no table {name} to compare"), "check the flow");
            let table = match_table_names(std::slice::from_ref(&name), &catalog.tables)[0].ok_or_else(missing)?;
            *side = Some((source.clone(), table.clone()));
        }
        matches.push(TableMatch { sides, key: pair.key });
    }
    Ok(matches)
}

struct PassContext<'a> {
    budget: Budget,
    temp_dir: &'a Path,
    progress: &'a dyn Progress,
    table: usize,
}

impl PassContext<'_> {
    async fn drain_with_progress(&self, chunks: Vec<Batches>) -> Result<()> {
        let batches = in_parallel(chunks, self.budget.workers());
        batches.map_ok(|batch| self.progress.advanced(self.table, batch.num_rows() as u64)).try_collect().await
    }
}

/// Runs `work` in parallel for each index below `count`, and passes the results to `consume` in order.
async fn for_each_in_parallel<T: Send + 'static>(
    count: usize,
    budget: Budget,
    work: impl Fn(usize) -> Result<T> + Send + Sync + 'static,
    mut consume: impl AsyncFnMut(T) -> Result<()>,
) -> Result<()> {
    let work = Arc::new(work);
    let start = |index| {
        let work = work.clone();
        tokio::task::spawn_blocking(move || work(index))
    };
    let mut results = stream::iter(0..count).map(start).buffered(budget.workers());
    while let Some(result) = results.next().await {
        consume(result??).await?;
    }
    Ok(())
}

pub async fn compare(
    matches: &[TableMatch],
    compare_options: &CompareOptions,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Comparison> {
    let budget = options.budget();
    let mut pairs = Vec::new();
    let open = async |matched: &TableMatch, depth| match &matched.sides {
        [Some((a, one)), Some((b, other))] => {
            let pair = TablePair::open([(a, one), (b, other)], &matched.key, depth, budget).await;
            pair.map(|pair| Some(Arc::new(pair))).map_err(|error| error.within(&one.name))
        }
        _ => Ok(None),
    };
    for matched in matches {
        pairs.push(open(matched, options.depth()).await?);
    }
    let name = |matched: &TableMatch| {
        matched.sides.iter().flatten().next().map(|(_, table)| table.name.to_string()).unwrap_or_default()
    };
    let sizes = pairs.iter().map(|pair| pair.as_ref().map_or(0, |pair| pair.estimated_rows()));
    progress.started(&matches.iter().map(name).zip(sizes).collect::<Vec<_>>());
    let staging = match &compare_options.differences_target {
        Some(target) => {
            let loads = pairs.iter().flatten().map(|pair| pair.listing()).collect();
            Some(target.prepare(&TargetWork { loads, ..TargetWork::default() }.into()).await?)
        }
        None => None,
    };
    let compared = async {
        let mut tables = Vec::new();
        let mut receipts = Vec::new();
        for (table, (matched, pair)) in matches.iter().zip(pairs).enumerate() {
            let Some(mut pair) = pair else {
                let schema_differences =
                    vec![format!("the table is only in {}", if matched.sides[0].is_some() { "A" } else { "B" })];
                tables.push(TableComparison { name: name(matched), schema_differences, ..TableComparison::default() });
                continue;
            };
            let context = PassContext { budget, temp_dir: &options.temp_dir, progress, table };
            let hashed = match hash_pass::find_suspects(&pair, &context).await {
                Err(Error { misfit: Some(_), .. }) => {
                    pair = open(matched, TypeCheckDepth::Thorough).await?.unwrap_or(pair);
                    hash_pass::find_suspects(&pair, &context).await
                }
                hashed => hashed,
            };
            let listing = staging.as_deref().map(|staging| (staging, receipts.len()));
            let (compared, written) = compare_values(&pair, hashed?, compare_options, listing, &context).await?;
            tables.push(TableComparison { name: name(matched), ..compared });
            receipts.push(written);
            progress.written(table);
        }
        if let Some(staging) = &staging {
            staging.commit(&receipts).await?;
        }
        Ok(Comparison { format_version: 1, is_equal: tables.iter().all(|table| table.is_equal), tables })
    };
    let compared = compared.await;
    if compared.is_err()
        && let Some(staging) = staging
    {
        staging.abort(false).await.ok();
    }
    compared
}

/// Completes the comparison of one table. `listing` is the staging area and the load that receive differing rows.
async fn compare_values(
    pair: &Arc<TablePair>,
    hashed: hash_pass::HashPassResult,
    compare_options: &CompareOptions,
    listing: Option<(&dyn Staging, usize)>,
    context: &PassContext<'_>,
) -> Result<(TableComparison, Vec<Receipt>)> {
    let [rows_in_a, rows_in_b] = hashed.rows;
    let mut receipts = Vec::new();
    let mut total = TableComparison { rows_in_a, rows_in_b, equal: rows_in_a, ..TableComparison::default() };
    let mut changed = vec![0; pair.columns.len()];
    if let Some(suspects) = hashed.suspects {
        let buckets = value_pass::collect_suspect_rows(pair, suspects, hashed.suspect_bytes, context).await?;
        let count = buckets.count();
        let shared_pair = pair.clone();
        let options = compare_options.clone();
        let compare_bucket = move |bucket| value_pass::compare_bucket(&shared_pair, &buckets.take(bucket)?, &options);
        let add = async |bucket_result: value_pass::BucketResult| {
            let bucket_counts = bucket_result.counts;
            total.equal = total.equal + bucket_counts.equal - bucket_result.rows_from_a;
            total.changed += bucket_counts.changed;
            total.only_in_a += bucket_counts.only_in_a;
            total.only_in_b += bucket_counts.only_in_b;
            total.duplicate_keys += bucket_counts.duplicate_keys;
            total.examples.extend(bucket_counts.examples);
            total.examples.truncate(compare_options.examples);
            changed.iter_mut().zip(bucket_result.changed).for_each(|(sum, rows)| *sum += rows);
            if let Some(((staging, load), rows)) = listing.zip(bucket_result.rows) {
                receipts.push(staging.write_chunk(load, receipts.len(), "", stream::iter([Ok(rows)]).boxed()).await?);
            }
            Ok(())
        };
        for_each_in_parallel(count, context.budget, compare_bucket, add).await?;
    }
    let names = || pair.columns.iter().map(|column| column.name.clone());
    if pair.is_keyed {
        total.key = names().take(pair.key_width).collect();
    }
    total.changed_columns = names().zip(changed).filter(|(_, rows)| *rows > 0).collect();
    total.schema_differences.clone_from(&pair.schema_differences);
    // A column that is missing or unreadable on one side was not compared, so the tables cannot be called equal.
    let is_ignored = |difference: &String| !compare_options.compares_schema && !difference.starts_with("the column ");
    let is_schema_equal = total.schema_differences.iter().all(is_ignored);
    total.is_equal = is_schema_equal && total.equal == rows_in_a && total.equal == rows_in_b;
    Ok((total, receipts))
}

impl TableComparison {
    pub const HEADINGS: [&str; 7] =
        ["table", "key", ">equal", ">changed", ">only in A", ">only in B", ">duplicate keys"];

    /// Returns the cells of this table's row, in the order of [`Self::HEADINGS`].
    pub fn cells(&self) -> Vec<String> {
        let counts = [self.equal, self.changed, self.only_in_a, self.only_in_b, self.duplicate_keys];
        [self.name.clone(), self.key.join(", ")].into_iter().chain(counts.map(|count| count.to_string())).collect()
    }

    /// Describes the differences that the counts do not show.
    pub fn difference_details(&self) -> Vec<String> {
        let text = |cell: &Option<String>| cell.as_ref().map_or("NULL".into(), |text| format!("{text:?}"));
        let columns =
            self.changed_columns.iter().map(|(name, rows)| format!("{name} has changed in {rows} of the rows"));
        let examples = self.examples.iter().map(|example| {
            let key = example.key.iter().map(|(name, value)| format!("{name} = {}", text(value))).joined(", ");
            let cells =
                example.cells.iter().map(|(name, a, b)| format!("; {name} is {} in A and {} in B", text(a), text(b)));
            format!("{}: {key}{}", example.kind.replace('_', " "), cells.collect::<String>())
        });
        self.schema_differences.iter().cloned().chain(columns).chain(examples).collect()
    }
}
