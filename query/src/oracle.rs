//! What a query asks its database about values that only the database can compare.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::AsArray;
use futures::TryStreamExt;
use veilflow_connectors::{Budget, Column, Error, Grammar, Result, RowFinder, Type, literal, quote};

use crate::origin::Origin;

/// Values, each with a number.
pub type Answer = Arc<HashMap<String, i64>>;

#[derive(Clone)]
pub enum Question {
    /// The values of a column that meet a condition, which follows its name.
    Matches(Origin, String),
    /// The values of some columns, each with its place in their order. Equal values share one.
    Ranks(Vec<Origin>),
    /// The microsecond that a time without a zone stands for, beside a column that has one.
    Instant(Origin, String),
}

#[derive(Default)]
pub struct Oracle {
    open: HashMap<String, Question>,
    answers: HashMap<String, Answer>,
}

impl Oracle {
    /// It is empty until the database has been asked.
    pub fn answer(&mut self, question: Question) -> Answer {
        let key = match &question {
            Question::Matches(origin, text) => format!("{} {text}", origin.label()),
            Question::Ranks(origins) => origins.iter().map(Origin::label).collect::<Vec<_>>().join(" and "),
            Question::Instant(_, text) => literal(text),
        };
        self.answers.get(&key).cloned().unwrap_or_else(|| {
            self.open.insert(key, question);
            Answer::default()
        })
    }

    pub async fn ask(&mut self, budget: Budget) -> Result<()> {
        let mut bytes = 0;
        for (key, question) in std::mem::take(&mut self.open) {
            let origin = question.origin();
            let finder = origin.source.finder().ok_or_else(|| Error::internal("there is no database to ask"))?;
            let mut rows = finder.query(&question.sql(finder).await?, &[], 2).await?;
            let mut answer = HashMap::new();
            while let Some(batch) = rows.try_next().await? {
                let pairs = batch.column(0).as_string::<i32>().iter().zip(batch.column(1).as_string::<i32>());
                for (value, number) in pairs.filter_map(|(value, number)| Some((value?, number?.parse().ok()?))) {
                    if !answer.contains_key(value) {
                        bytes += value.len() + 64;
                        answer.insert(value.to_owned(), number);
                    }
                }
                budget
                    .admit_working(bytes, || {
                        format!("the values of {}, which its database must compare,", origin.label())
                    })
                    .map_err(|error| Error {
                        help: format!("{}, or compare its bytes, with `CAST(... AS BYTEA)`", error.help),
                        ..error
                    })?;
            }
            self.answers.insert(key, answer.into());
        }
        Ok(())
    }
}

/// Whether some values that differ in their bytes have one rank.
pub fn has_ties(ranks: &Answer) -> bool {
    ranks.values().collect::<HashSet<_>>().len() < ranks.len()
}

impl Question {
    fn origin(&self) -> &Origin {
        match self {
            Self::Matches(origin, _) | Self::Instant(origin, _) => origin,
            Self::Ranks(origins) => &origins[0],
        }
    }

    async fn sql(&self, finder: &dyn RowFinder) -> Result<String> {
        let is_postgres = finder.grammar() == Grammar::Postgres;
        let number = |sql: &str| finder.text(sql.into(), &Column::new("", Type::signed(64)));
        // As the rows are read: a cast would drop the padding of text, and add the length of an address.
        let value = if is_postgres { "concat(v)".into() } else { finder.text("v".into(), self.origin().column()) };
        let values = async |origin: &Origin, condition: &str| {
            let name = quote(&origin.column().name);
            let rows =
                finder.select(&origin.table, &format!("{name} AS v,"), None, &format!("{name} {condition}")).await?;
            Ok::<_, Error>(format!("SELECT v FROM ({rows}) found"))
        };
        Ok(match self {
            Self::Matches(origin, condition) => {
                format!("SELECT {value}, {} FROM ({}) t", number("1"), values(origin, condition).await?)
            }
            Self::Ranks(origins) => {
                let mut all = Vec::new();
                for origin in origins {
                    all.push(values(origin, "IS NOT NULL").await?);
                }
                format!(
                    "SELECT {value}, {} FROM ({}) t",
                    number("dense_rank() OVER (ORDER BY v)"),
                    all.join(" UNION ALL ")
                )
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
