use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, take};
use arrow::datatypes::UInt64Type;

use crate::cipher::{Point, Prf, below};
use crate::number::exact_cast;
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, SCOPE, Scrambler};
use crate::text::{exact_text, unpadded};
use crate::{MaskError, PolicyTrait, RuleError, ValuePool};

pub static POLICY: Policy = Policy {
    name: "shuffle",
    summary: "Shuffles the column's values among its rows, so each value occurs as often as before. It reads the \
              column twice, and holds its distinct values in memory.",
    kinds: &[],
    one_to_one: false,
    traits: &[PolicyTrait::KeepsRange, PolicyTrait::Shuffles],
    options: &[
        PolicyOption::new(
            "nulls",
            Accepts::Choice(&["stay", "move"]),
            "`move` also shuffles NULL and empty values, which hides which rows have a value.",
        ),
        PolicyOption::new(
            "within",
            Accepts::Column,
            "Another column in the same unique key as this one. Rows with the same value in that column keep distinct \
             values in this one. All values become equally frequent.",
        ),
        SCOPE,
    ],
    example: Example::RULE_ONLY,
    build: |setup| {
        let pool = setup.pool.ok_or_else(|| {
            RuleError::new("`shuffle` needs a whole column", "use it as a column's own rule in a flow")
        })?;
        // Each column needs a different permutation, or the values of a row would stay together.
        let purpose = format!("shuffle {}", pool.name);
        if setup.rule.text("within").is_none() {
            return Ok(Box::new(Shuffle { pool: pool.clone(), scrambler: setup.scrambler(&purpose)? }));
        }
        let texts =
            exact_text(&pool.values).map_err(|error| RuleError::new(error.to_string(), "leave out `within`"))?;
        let indexes = texts.iter().zip(0..).map(|(text, index)| (text.map(String::from), index)).collect();
        Ok(Box::new(Rotate { values: pool.values.clone(), indexes, prf: setup.prf(&purpose)? }))
    },
};

struct Shuffle {
    pool: ValuePool,
    scrambler: Scrambler,
}

impl Kernel for Shuffle {
    /// `row` holds each value's position among all the shuffled values, or NULL for a value that stays in its row.
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let size = u128::from(self.pool.cumulative_counts.last().copied().unwrap_or(0));
        let positions = row
            .first()
            .and_then(|positions| positions.as_primitive_opt::<UInt64Type>())
            .ok_or(MaskError::OutOfRange)?;
        let mut points: Vec<Point> =
            positions.iter().flatten().map(|position| Point { value: position.into(), size, tweak: 0 }).collect();
        if points.iter().any(|point| point.value >= size) {
            return Err(MaskError::OutOfRange);
        }
        self.scrambler.points(&mut points);
        let mut pool_indexes = points
            .iter()
            .map(|point| self.pool.cumulative_counts.partition_point(|&end| u128::from(end) <= point.value) as u32);
        let picks: UInt32Array = positions.iter().map(|position| position.and_then(|_| pool_indexes.next())).collect();
        let shuffled = exact_cast(&take(&self.pool.values, &picks, None)?, values.data_type())?;
        Ok(Masked::all_valid(if positions.null_count() == 0 || positions.null_count() == values.null_count() {
            shuffled
        } else {
            zip(&is_null(positions)?, values, &shuffled)?
        }))
    }

    fn takes_any_layout(&self) -> bool {
        true
    }
}

/// Rotates each value through the list of distinct values, by an offset derived from the `within` column.
struct Rotate {
    values: ArrayRef,
    indexes: HashMap<Option<String>, u64>,
    prf: Prf,
}

impl Kernel for Rotate {
    /// `row` holds the positions, as for [`Shuffle`], and then the `within` column.
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let [positions, groups] = row else { return Err(MaskError::OutOfRange) };
        let count = self.values.len() as u64;
        let mut folded = String::new();
        let groups = exact_text(groups)?;
        let blocks = groups.iter().map(|group| self.prf.folded_block(unpadded(group.unwrap_or_default()), &mut folded));
        let pick = |(text, draw): (Option<&str>, u128)| {
            self.indexes.get(&text.map(String::from)).map(|index| ((index + below(draw, count)) % count) as u32)
        };
        let picks: UInt32Array = exact_text(values)?.iter().zip(self.prf.draw(blocks.collect())).map(pick).collect();
        let shuffled = exact_cast(&take(&self.values, &picks, None)?, values.data_type())?;
        Ok(Masked::all_valid(zip(&is_null(positions)?, values, &shuffled)?))
    }

    fn takes_any_layout(&self) -> bool {
        true
    }
}
