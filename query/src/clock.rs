//! Reads a database's clock and time zone. By default, DataFusion uses this machine's clock, in UTC.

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
    /// The database's local time, in microseconds.
    local_micros: i64,
    pub is_in_utc: bool,
}

impl Clock {
    /// Returns `None` except for PostgreSQL and MySQL. Other systems have no session time zone, or are not queried.
    pub async fn of(finder: &dyn RowFinder) -> Result<Option<Self>> {
        let sql = match finder.grammar() {
            Grammar::Postgres => {
                "SELECT (extract(epoch FROM localtimestamp) * 1000000)::int8::text,
                 ('2024-01-01'::timestamptz = '2024-01-01 00:00Z' \
                 AND '2024-07-01'::timestamptz = '2024-07-01 00:00Z')::int::text"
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
            text.and_then(|text| text.parse::<i64>().ok())
                .ok_or_else(|| Error::internal("the database did not return its current time"))
        };
        Ok(Some(Self { local_micros: number(0)?, is_in_utc: number(1)? == 1 }))
    }

    /// The value of `function` by the database's clock, if it is a function that returns the local date or time.
    pub fn function_value(self, function: &str, grammar: Option<Grammar>) -> Option<Expr> {
        let day = self.local_micros.div_euclid(MICROSECONDS_IN_DAY);
        let time = self.local_micros.rem_euclid(MICROSECONDS_IN_DAY);
        Some(lit(match function {
            "current_date" => ScalarValue::Date32(Some(day as i32)),
            "current_time" => ScalarValue::Time64Nanosecond(Some(time * 1000)),
            "now" if grammar == Some(Grammar::MySql) => {
                ScalarValue::TimestampNanosecond(Some(self.local_micros * 1000), None)
            }
            _ => return None,
        }))
    }
}

/// Registers the function behind `AT TIME ZONE`, and PostgreSQL's `now`, whose result has a time zone.
pub fn register_functions(context: &SessionContext, grammar: Option<Grammar>) {
    context.register_udf(ScalarUDF::from(TimezoneUdf(Signature::any(2, Volatility::Immutable))));
    if grammar == Some(Grammar::Postgres) {
        let mut in_utc = ConfigOptions::default();
        in_utc.execution.time_zone = Some(UTC.into());
        context.register_udf(Arc::unwrap_or_clone(datetime::now(&in_utc)));
    }
}

const UTC: &str = "+00:00";

/// `timezone(zone, time)` converts an instant to the local time in that zone, or a local time to an instant.
#[derive(Debug, PartialEq, Eq, Hash)]
struct TimezoneUdf(Signature);

impl ScalarUDFImpl for TimezoneUdf {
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
            // Numeric offsets are refused, because PostgreSQL counts them as positive west of UTC.
            ColumnarValue::Scalar(ScalarValue::Utf8(Some(name))) if name.contains('/') => name.as_str(),
            _ => return plan_err!("AT TIME ZONE takes a constant such as 'UTC' or 'Europe/Berlin'"),
        };
        let zone: Tz = name.parse()?;
        let times = call.args[1].to_array(call.number_rows)?;
        let fail_on_overflow = CastOptions { safe: false, ..CastOptions::default() };
        let zoned_type = DataType::Timestamp(TimeUnit::Microsecond, Some(name.into()));
        let zoned = cast_with_options(&times, &zoned_type, &fail_on_overflow)?;
        let instants = zoned.as_primitive::<Micros>();
        // Infinity is the same in every time zone.
        let to_local = |instant| {
            as_datetime_with_timezone::<Micros>(instant, zone)
                .map_or(instant, |time| time.naive_local().and_utc().timestamp_micros())
        };
        let converted: ArrayRef = match times.data_type() {
            DataType::Timestamp(_, None) => Arc::new(instants.clone().with_timezone(UTC)),
            _ => Arc::new(instants.unary::<_, Micros>(to_local)),
        };
        Ok(ColumnarValue::Array(converted))
    }
}
