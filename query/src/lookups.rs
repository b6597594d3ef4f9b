//! Asks the source database to compare values that DataFusion cannot compare correctly.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::AsArray;
use futures::TryStreamExt;
use veilflow_connectors::sql::Joined;
use veilflow_connectors::{Budget, Column, Error, Grammar, Result, RowFinder, Type, literal, quote};

use crate::origin::Origin;

/// Maps each value to a number, whose meaning depends on the [`Lookup`].
pub type LookupResult = Arc<HashMap<String, i64>>;

#[derive(Clone)]
pub enum Lookup {
    /// The values of a column that meet a condition. The condition is the SQL that follows the column's name.
    Matches(Origin, String),
    /// The values of some columns, each with its rank in their combined sort order. Equal values have the same rank.
    Ranks(Vec<Origin>),
    /// The instant, in microseconds, that a literal without a time zone means when compared with a column that has one.
    Instant(Origin, String),
}

#[derive(Default)]
pub struct Lookups {
    pending: HashMap<String, Lookup>,
    results: HashMap<String, LookupResult>,
}

impl Lookups {
    /// Returns the result of a lookup. If it has not run yet, queues it and returns an empty result.
    pub fn get_or_queue(&mut self, lookup: Lookup) -> LookupResult {
        let key = match &lookup {
            Lookup::Matches(origin, text) => format!("{} {text}", origin.label()),
            Lookup::Ranks(origins) => origins.iter().map(Origin::label).joined(" and "),
            Lookup::Instant(_, text) => literal(text),
        };
        // Two sources can have the same table, and differ in collation or time zone.
        let key = format!("{} {key}", lookup.origin().source.identity());
        self.results.get(&key).cloned().unwrap_or_else(|| {
            self.pending.insert(key, lookup);
            LookupResult::default()
        })
    }

    pub async fn run_pending(&mut self, budget: Budget) -> Result<()> {
        let mut bytes = 0;
        for (key, lookup) in std::mem::take(&mut self.pending) {
            let origin = lookup.origin();
            let finder = origin.source.finder().ok_or_else(|| Error::internal("there is no database to ask"))?;
            let mut rows = finder.query(&lookup.sql(finder).await?, &[], 2).await?;
            let mut result = HashMap::new();
            while let Some(batch) = rows.try_next().await? {
                let pairs = batch.column(0).as_string::<i32>().iter().zip(batch.column(1).as_string::<i32>());
                for (value, number) in pairs.filter_map(|(value, number)| Some((value?, number?.parse().ok()?))) {
                    if !result.contains_key(value) {
                        bytes += value.len() + 64;
                        result.insert(value.to_owned(), number);
                    }
                }
                let what = || format!("the values of {}, which its database must compare,", origin.label());
                budget.check_working_size(bytes, what).map_err(|error| Error {
                    help: format!("{}, or compare its bytes, with `CAST(... AS BYTEA)`", error.help),
                    ..error
                })?;
            }
            self.results.insert(key, result.into());
        }
        Ok(())
    }
}

/// Whether any values with different bytes have the same rank.
pub fn has_ties(ranks: &LookupResult) -> bool {
    ranks.values().collect::<HashSet<_>>().len() < ranks.len()
}

impl Lookup {
    fn origin(&self) -> &Origin {
        match self {
            Self::Matches(origin, _) | Self::Instant(origin, _) => origin,
            Self::Ranks(origins) => &origins[0],
        }
    }

    async fn sql(&self, finder: &dyn RowFinder) -> Result<String> {
        let is_postgres = finder.grammar() == Grammar::Postgres;
        let number = |sql: &str| finder.text(sql.into(), &Column::new("", Type::signed(64)));
        // `concat` gives the same text as a scan. A cast would strip padding, and add a prefix length to an IP address.
        let value = if is_postgres { "concat(v)".into() } else { finder.text("v".into(), self.origin().column()) };
        let select_values = async |origin: &Origin, condition: &str| {
            let name = quote(&origin.column().name);
            let rows =
                finder.select(&origin.table, &format!("{name} AS v,"), None, &format!("{name} {condition}")).await?;
            Ok::<_, Error>(format!("SELECT v FROM ({rows}) found"))
        };
        Ok(match self {
            Self::Matches(origin, condition) => {
                format!("SELECT {value}, {} FROM ({}) t", number("1"), select_values(origin, condition).await?)
            }
            Self::Ranks(origins) => {
                let mut selects = Vec::new();
                for origin in origins {
                    selects.push(select_values(origin, "IS NOT NULL").await?);
                }
                let rank = number("dense_rank() OVER (ORDER BY v)");
                format!("SELECT {value}, {rank} FROM ({}) t", selects.join(" UNION ALL "))
            }
            Self::Instant(_, text) if is_postgres => {
                format!("SELECT ''::text, (extract(epoch FROM {}::timestamptz) * 1000000)::int8::text", literal(text))
            }
            Self::Instant(_, text) => {
                format!("SELECT '', CAST(nullif(UNIX_TIMESTAMP({}), 0) * 1000000 AS SIGNED)", literal(text))
            }
        })
    }
}
