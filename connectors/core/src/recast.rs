//! Converts columns to the types that a target supports.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use futures::StreamExt;

use crate::render::{exact_cast, texts};
use crate::{Batches, Column, ConnectorOption, Error, Load, OptionValueKind, Result, Type, Unit, ValueForm};

/// `target_type` returns the type in which the target stores a column's values.
pub fn recast_load(load: &Load, target_type: impl Fn(&Column) -> Type) -> Load {
    let mut load = load.clone();
    for carried in load.columns.iter().filter(|carried| carried.form == ValueForm::Neutral) {
        let column = &mut load.table.columns[carried.column];
        let ty = target_type(column);
        if ty != column.ty {
            if matches!((&ty, &column.ty), (Type::Timestamp { .. }, Type::Timestamp { .. })) {
                // A timestamp that only changes its unit keeps its native type and its default, but truncation can make
                // distinct timestamps equal.
                column.may_collide = true;
            } else {
                (column.native, column.default) = (None, None);
            }
            column.ty = ty;
        }
    }
    load
}

/// How to handle finer timestamps in a target that stores milliseconds.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum FineTimes {
    #[default]
    Fail,
    Truncate,
    Text,
}

impl FineTimes {
    pub const OPTION: ConnectorOption = ConnectorOption::of_target(
        "fine_times",
        OptionValueKind::Choice(&["fail", "truncate", "text"]),
        "What to do with a time that is finer than a millisecond.",
    );

    pub fn named(word: &str) -> Self {
        match word {
            "truncate" => Self::Truncate,
            "text" => Self::Text,
            _ => Self::Fail,
        }
    }

    /// Returns the type in which such a target stores a column. Nested values are stored as JSON.
    pub fn storage_type(self, ty: &Type) -> Type {
        match ty {
            Type::Timestamp { unit: Unit::Microsecond | Unit::Nanosecond, .. } if self == Self::Text => Type::TEXT,
            Type::Timestamp { zone, .. } => Type::Timestamp { unit: Unit::Millisecond, zone: zone.clone() },
            _ if ty.is_nested() => Type::Json,
            _ => ty.clone(),
        }
    }
}

/// Converts batches from the column types of `from` to those of `to`.
pub fn recast(batches: Batches, from: &Load, to: &Load, fine_times: FineTimes) -> Batches {
    let pairs = from
        .carried()
        .zip(to.carried())
        .map(|(old, new)| (old.ty.clone(), new.ty.clone(), from.table.name.label(&old.name)));
    let pairs: Vec<_> = pairs.collect();
    if pairs.iter().all(|(from, to, _)| from.arrow() == to.arrow()) {
        return batches;
    }
    let recast = move |batch: RecordBatch| {
        let mut columns = Vec::new();
        for ((values, field), (from, to, label)) in batch.columns().iter().zip(batch.schema_ref().fields()).zip(&pairs)
        {
            let values = recast_column(values, from, to, fine_times).map_err(|error| error.within(label))?;
            columns.push((field.name(), values, true));
        }
        RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)
    };
    batches.map(move |batch| recast(batch?)).boxed()
}

fn recast_column(values: &ArrayRef, from: &Type, to: &Type, fine_times: FineTimes) -> Result<ArrayRef> {
    let (&Type::Timestamp { unit: from_unit, .. }, &Type::Timestamp { unit, .. }) = (from, to) else {
        return match to.arrow() {
            arrow_type if arrow_type == from.arrow() => Ok(values.clone()),
            DataType::Utf8 => Ok(Arc::new(texts(values, from)?)),
            arrow_type => exact_cast(values, &arrow_type),
        };
    };
    let ticks = exact_cast(values, &DataType::Int64)?;
    let divisor = from_unit.per_second() / unit.per_second();
    let ticks = ticks.as_primitive::<Int64Type>();
    let is_infinite = |time: i64| time.saturating_abs() == i64::MAX;
    match fine_times != FineTimes::Truncate
        && divisor > 1
        && ticks.iter().flatten().any(|time| time % divisor != 0 && !is_infinite(time))
    {
        true if matches!(to, Type::Timestamp { unit: Unit::Millisecond, .. }) => Err(Error::new(
            "a time is finer than the target's milliseconds",
            "set `target.fine_times` to `truncate`, or to `text` to keep every digit",
        )),
        true => Err(Error::new(format!("a time is too fine for the type {to}"), "mask or exclude the column")),
        false => {
            let scale = |time: i64| match divisor {
                _ if is_infinite(time) => time,
                0 => time.saturating_mul(unit.per_second() / from_unit.per_second()),
                _ => time.div_euclid(divisor),
            };
            exact_cast(&(Arc::new(ticks.unary::<_, Int64Type>(scale)) as ArrayRef), &to.arrow())
        }
    }
}
