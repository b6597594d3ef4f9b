use arrow::array::ArrayRef;

use crate::policy::{Example, Kernel, Masked, Policy};
use crate::{MaskError, PolicyTrait};

pub static POLICY: Policy = Policy {
    name: "keep",
    summary: "Copies the value unchanged, and records that this is intentional.",
    kinds: &[],
    one_to_one: true,
    traits: &[PolicyTrait::KeepsRange],
    options: &[],
    example: Example::of("Lisbon"),
    build: |_| Ok(Box::new(Keep)),
};

struct Keep;

impl Kernel for Keep {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        Ok(Masked::all_valid(values.clone()))
    }

    fn takes_any_layout(&self) -> bool {
        true
    }
}
