//! A database's clock and time zone. DataFusion's are those of this machine, in UTC.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType as Micros};
use arrow::temporal_conversions::{MICROSECONDS_IN_DAY, as_datetime_with_timezone};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::functions::datetime;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use veilflow_connectors::{Error, Grammar, Result, RowFinder};

#[derive(Clone, Copy)]
pub struct Clock {
    /// What the database's wall clock shows, in microseconds.
    local: i64,
    pub is_in_utc: bool,
}

impl Clock {
    /// `None` for a system whose sessions have no zone, or that is not asked.
    pub async fn of(finder: &dyn RowFinder) -> Result<Option<Self>> {
        let sql = match finder.grammar() {
            Grammar::Postgres => {
                "SELECT (extract(epoch FROM localtimestamp) * 1000000)::int8::text,
                 ('2024-01-01'::timestamptz = '2024-01-01 00:00Z' AND '2024-07-01'::timestamptz = '2024-07-01 00:00Z')::int::text"
            }
            Grammar::MySql => {
                "SELECT CAST(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', NOW(6)) AS CHAR),
                 CAST(UNIX_TIMESTAMP('2024-01-01') = 1704067200 AND UNIX_TIMESTAMP('2024-07-01') = 1719792000 AS CHAR)"
            }
            _ => return Ok(None),
        };
        let rows: Vec<_> = finder.query(sql, &[], 2).await?.try_collect().await?;
        let number = |column: usize| {
            let text = rows.iter().find_map(|batch| batch.column(column).as_string::<i32>().iter().next()?);
            text.and_then(|text| text.parse::<i64>().ok()).ok_or_else(|| Error::internal("the database told no time"))
        };
        Ok(Some(Self { local: number(0)?, is_in_utc: number(1)? == 1 }))
    }

    /// The value of a function that reads the wall clock.
    pub fn reading(self, function: &str, grammar: Option<Grammar>) -> Option<Expr> {
        let day = self.local.div_euclid(MICROSECONDS_IN_DAY);
        let time = self.local.rem_euclid(MICROSECONDS_IN_DAY);
        Some(lit(match function {
            "current_date" => ScalarValue::Date32(Some(day as i32)),
            "current_time" => ScalarValue::Time64Nanosecond(Some(time * 1000)),
            "now" if grammar == Some(Grammar::MySql) => ScalarValue::TimestampNanosecond(Some(self.local * 1000), None),
            _ => return None,
        }))
    }
}

/// Adds the function that `AT TIME ZONE` stands for, and PostgreSQL's `now`, which has a zone.
pub fn register_functions(context: &SessionContext, grammar: Option<Grammar>) {
    context.register_udf(ScalarUDF::from(Timezone(Signature::any(2, Volatility::Immutable))));
    if grammar == Some(Grammar::Postgres) {
        let mut in_utc = ConfigOptions::default();
        in_utc.execution.time_zone = Some(UTC.into());
        context.register_udf(Arc::unwrap_or_clone(datetime::now(&in_utc)));
    }
}

const UTC: &str = "+00:00";

/// Of a zone and a time: an instant becomes what that zone's clocks show, and the other way round.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Timezone(Signature);

impl ScalarUDFImpl for Timezone {
    fn name(&self) -> &str {
        "timezone"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion::common::Result<DataType> {
        match &arguments[1] {
            DataType::Timestamp(_, zone) => {
                Ok(DataType::Timestamp(TimeUnit::Microsecond, zone.is_none().then(|| UTC.into())))
            }
            _ => plan_err!("AT TIME ZONE takes a timestamp, so cast the value to one"),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let name = match &call.args[0] {
            ColumnarValue::Scalar(ScalarValue::Utf8(Some(name))) if name.eq_ignore_ascii_case("utc") => UTC,
            // PostgreSQL counts an offset westwards.
            ColumnarValue::Scalar(ScalarValue::Utf8(Some(name))) if name.contains('/') => name.as_str(),
            _ => return plan_err!("AT TIME ZONE takes a constant such as 'UTC' or 'Europe/Berlin'"),
        };
        let zone: Tz = name.parse()?;
        let times = call.args[1].to_array(call.number_rows)?;
        let exactly = CastOptions { safe: false, ..CastOptions::default() };
        let zoned =
            cast_with_options(&times, &DataType::Timestamp(TimeUnit::Microsecond, Some(name.into())), &exactly)?;
        let instants = zoned.as_primitive::<Micros>();
        // Infinity is the same everywhere.
        let local = |instant| {
            as_datetime_with_timezone::<Micros>(instant, zone)
                .map_or(instant, |time| time.naive_local().and_utc().timestamp_micros())
        };
        let converted: ArrayRef = match times.data_type() {
            DataType::Timestamp(_, None) => Arc::new(instants.clone().with_timezone(UTC)),
            _ => Arc::new(instants.unary::<_, Micros>(local)),
        };
        Ok(ColumnarValue::Array(converted))
    }
}
