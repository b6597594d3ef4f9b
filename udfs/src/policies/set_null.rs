use arrow::array::{ArrayRef, new_null_array};

use crate::policy::{Example, Kernel, Masked, Policy};
use crate::{MaskError, PolicyTrait};

pub static POLICY: Policy = Policy {
    name: "set_null",
    summary: "Replaces every value with NULL. The column must be nullable.",
    kinds: &[],
    one_to_one: false,
    traits: &[PolicyTrait::GivesOnlyNulls],
    options: &[],
    example: Example::of("anything"),
    build: |_| Ok(Box::new(SetNull)),
};

struct SetNull;

impl Kernel for SetNull {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        Ok(Masked::all_valid(new_null_array(values.data_type(), values.len())))
    }

    fn takes_any_layout(&self) -> bool {
        true
    }
}
