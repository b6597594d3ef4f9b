use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, StringArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;

use super::ip_address;
use super::mac_address::Mac;
use crate::format::Format;
use crate::number::exact_cast;
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, Setup};
use crate::text::{rewrite, without_trailing_zeros};
use crate::{ColumnSpec, Kind, MaskError, RuleError};

pub static POLICY: Policy = Policy {
    name: "constant",
    summary: "Replaces every value that is not NULL or empty with a constant.",
    kinds: &[],
    one_to_one: false,
    traits: &[],
    options: &[
        PolicyOption::new("value", Accepts::Text, "The constant, which must fit the column's type. Required."),
        PolicyOption::new("fill_nulls", Accepts::Flag, "Also replaces NULL and empty values."),
    ],
    example: Example { value: "hunter2", options: r#"{"value": "changeme"}"# },
    build,
};

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let Some(text) = setup.rule.text("value") else {
        return Err(RuleError::new("`constant` needs a `value`", "write {policy: constant, value: ...}"));
    };
    setup.require_width(text.chars().count(), "give a shorter `value`").map_err(|refusal| refusal.at("value"))?;
    let value = parse(text, setup.column_spec).ok_or_else(|| {
        RuleError::new("the column's type cannot hold this `value`", "write a value of that type, or use `set_null`")
            .at("value")
    })?;
    Ok(Box::new(Constant { value, fill_nulls: setup.rule.flag("fill_nulls") == Some(true) }))
}

/// Parses `text` into a one-row column. Returns `None` if the slot's type cannot hold the value exactly.
pub fn parse(text: &str, column_spec: &ColumnSpec) -> Option<ArrayRef> {
    let decimals = || without_trailing_zeros(text).split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let fits = match (column_spec.kind, &column_spec.data_type) {
        (Kind::Uuid, _) => {
            let bytes = hex::decode(text.replace('-', "")).ok().filter(|bytes| bytes.len() == 16)?;
            return Some(Arc::new(FixedSizeBinaryArray::try_from_iter([bytes].iter()).ok()?));
        }
        (Kind::IpAddress, _) => ip_address::is_address(text),
        (Kind::MacAddress, _) => Mac.fits(text),
        (Kind::Json, _) => serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok(),
        (Kind::Decimal, DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) => {
            decimals() as i64 <= (*scale).into()
        }
        (Kind::Decimal, _) => text.parse::<f64>().is_ok() && !text.contains(['e', 'E', '+']),
        _ => true,
    };
    fits.then(|| exact_cast(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), &column_spec.data_type).ok())?
}

struct Constant {
    value: ArrayRef,
    fill_nulls: bool,
}

impl Kernel for Constant {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        if let (Some(constant), false) = (self.value.as_string_opt::<i32>(), self.fill_nulls) {
            return rewrite(values.as_string(), |_, _, text| text.push_str(constant.value(0))).map(Masked::all_valid);
        }
        let nulls = values.nulls().filter(|_| !self.fill_nulls).cloned();
        Ok(Masked::all_valid(take(&self.value, &UInt32Array::new(vec![0; values.len()].into(), nulls), None)?))
    }

    fn replaces_nulls(&self) -> bool {
        self.fill_nulls
    }
}
