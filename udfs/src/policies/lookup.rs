use arrow::array::{Array, ArrayRef, AsArray, StringArray, UInt32Array};
use arrow::compute::{concat, take};

use super::constant;
use crate::cipher::{Prf, below};
use crate::number::exact_cast;
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Setup};
use crate::text::{exact_text, rewrite, unpadded};
use crate::{MaskError, RuleError};

pub static POLICY: Policy = Policy {
    name: "lookup",
    summary: "Replaces the value with one from your own list or table, chosen using the key. Columns of a table that \
              have the same `from` are filled from the same lookup row.",
    kinds: &[],
    one_to_one: false,
    traits: &[],
    options: &[
        PolicyOption::new("values", Accepts::TextList, "The values to pick from."),
        PolicyOption::new("from", Accepts::Name, "A source table or a Parquet file to pick from, instead of `values`."),
        PolicyOption::new(
            "column",
            Accepts::Name,
            "The column of `from` to use. The default is the one with the same name as the masked column.",
        ),
        PolicyOption::new(
            "by",
            Accepts::Column,
            "The column whose value determines the pick. The default is the masked column.",
        ),
        SCOPE,
        REPEATABLE,
    ],
    example: Example { value: "Cardiology", options: r#"{"values": ["Ward A", "Ward B", "Ward C"]}"# },
    build,
};

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let type_mismatch =
        || RuleError::new("the column's type cannot hold every value of the list", "correct or remove that value");
    let listed: Vec<ArrayRef> = setup
        .rule
        .texts("values")
        .map(|text| constant::parse(text, setup.column_spec).ok_or_else(type_mismatch))
        .collect::<Result<_, _>>()?;
    let choices = match (setup.pool, &listed[..]) {
        (Some(pool), []) if !pool.values.is_empty() => {
            exact_cast(&pool.values, &setup.column_spec.data_type).map_err(|_| type_mismatch())?
        }
        (None, [_, ..]) => {
            concat(&listed.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(|_| type_mismatch())?
        }
        _ => {
            return Err(RuleError::new(
                "`lookup` needs one list to pick from",
                "give either `values`, or a `from` that has rows",
            ));
        }
    };
    let texts = exact_text(&choices).map_err(|_| type_mismatch())?;
    let longest = texts.iter().flatten().map(|text| unpadded(text).chars().count()).max();
    setup.require_width(longest.unwrap_or(0), "remove the longer values from the list")?;
    Ok(Box::new(Lookup { choices, texts, prf: setup.prf("lookup")? }))
}

struct Lookup {
    choices: ArrayRef,
    texts: StringArray,
    prf: Prf,
}

impl Kernel for Lookup {
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let seeds = exact_text(row.first().unwrap_or(values))?;
        let mut folded = String::new();
        let seeds = seeds.iter().map(|seed| unpadded(seed.unwrap_or_default()));
        let blocks = seeds.clone().map(|seed| self.prf.folded_block(seed, &mut folded)).collect();
        let picks = self.prf.draw(blocks).into_iter().zip(seeds).map(|(draw, seed)| {
            let pick = below(draw, self.choices.len() as u64) as usize;
            // Columns that share a `by` must share the row, even where it has one's own value.
            let is_original = row.is_empty() && unpadded(self.texts.value(pick)).eq_ignore_ascii_case(seed);
            ((pick + usize::from(is_original)) % self.choices.len()) as u32
        });
        let picks = UInt32Array::new(picks.collect(), values.nulls().cloned());
        Ok(Masked::all_valid(match values.as_string_opt::<i32>() {
            Some(texts) => {
                rewrite(texts, |row, _, text| text.push_str(unpadded(self.texts.value(picks.value(row) as usize))))?
            }
            None => take(&self.choices, &picks, None)?,
        }))
    }
}
