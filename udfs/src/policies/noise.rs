use arrow::array::ArrayRef;

use crate::amounts::{Amount, change_amounts};
use crate::cipher::Prf;
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Setup};
use crate::{Kind, MaskError, PolicyTrait, RuleError};

pub static POLICY: Policy = Policy {
    name: "noise",
    summary: "Increases or decreases a number, by at least one unit in its last digit. Numbers that are close together \
              get similar noise, so averaging them does not reveal the real value. NaN and the infinities are not \
              changed.",
    kinds: &[Kind::Integer, Kind::Decimal, Kind::Float],
    one_to_one: false,
    traits: &[PolicyTrait::KeepsRange],
    options: &[
        PolicyOption::new(
            "percent",
            Accepts::Number,
            "The maximum change, as a percentage of the value. The default is 10.",
        ),
        PolicyOption::new(
            "amount",
            Accepts::Number,
            "The maximum change, as an absolute amount. Use it instead of `percent`.",
        ),
        PolicyOption::new("min", Accepts::Number, "The minimum result."),
        PolicyOption::new("max", Accepts::Number, "The maximum result."),
        SCOPE,
        REPEATABLE,
    ],
    example: Example { value: "52000.00", options: r#"{"percent": 5}"# },
    build,
};

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let [percent, amount, min, max] = ["percent", "amount", "min", "max"].map(|name| setup.rule.number(name));
    let (min, max) = (min.unwrap_or(f64::MIN), max.unwrap_or(f64::MAX));
    if percent.is_some() && amount.is_some() {
        return Err(RuleError::new("`noise` takes `percent` or `amount`, not both", "leave one out").at("amount"));
    } else if percent.or(amount).is_some_and(|size| size <= 0.0) {
        return Err(RuleError::new("`noise` would change nothing", "give a `percent` or an `amount` above 0"));
    } else if min >= max {
        return Err(RuleError::new("`min` must be below `max`", "correct one of them").at("min"));
    }
    let share = percent.unwrap_or(10.0) / 100.0;
    // The size is part of the purpose: two sizes of noise from the same draw would together reveal the real value.
    let purpose = amount.map_or_else(|| format!("noise share {share}"), |amount| format!("noise amount {amount}"));
    let phase = f64::from(setup.subkey().derive(&purpose).bytes()[0]) / 256.0;
    Ok(Box::new(Noise { share, amount, min, max, phase, prf: setup.prf(&purpose)? }))
}

struct Noise {
    share: f64,
    amount: Option<f64>,
    min: f64,
    max: f64,
    /// The keyed offset of the cell boundaries, as a fraction of a cell. A known boundary would reveal the values that
    /// lie on either side of it.
    phase: f64,
    prf: Prf,
}

/// Scales a draw to a fraction from 0 to 1.
fn fraction(draw: u128) -> f64 {
    ((draw >> 75) + 1) as f64 / (1u64 << 53) as f64
}

impl Noise {
    /// Returns the cell that contains `value`. A cell is about as wide as the maximum change, and the numbers in it
    /// share most of their noise.
    fn cell(&self, value: f64) -> u128 {
        // A float's bit pattern approximates its logarithm, and is the same on every machine.
        let octaves = || value.abs().to_bits() as f64 / (1u64 << 52) as f64;
        let position = self.amount.map_or_else(|| (octaves() / self.share).copysign(value), |amount| value / amount);
        u128::from((position + self.phase).floor().to_bits()) | 1 << 64
    }

    /// If a change would exceed the bounds, the value moves the other way, or to a bound that it is not already at.
    /// Zero always increases, because it is often the minimum allowed value.
    fn perturb(&self, amount: &mut Amount, cell_draw: u128, value_draw: u128) {
        let original = amount.value();
        let max_change = self.amount.unwrap_or(original.abs() * self.share);
        let size = max_change * (0.1 + 0.7 * fraction(cell_draw) + 0.2 * fraction(value_draw));
        let goes_up = cell_draw & 1 == 1 || original == 0.0;
        match amount {
            Amount::Exact { units, scale, range } => {
                let in_units = |value: f64| value * 10f64.powi(*scale);
                let bound = |units: f64| (units as i128).clamp(*range.start(), *range.end());
                let lower = bound(in_units(self.min).ceil());
                let upper = bound(in_units(self.max).floor());
                let size = (in_units(size) as i128).max(1);
                let (up, down) = (units.saturating_add(size), units.saturating_sub(size));
                let moved = if goes_up && up <= upper || down < lower { up } else { down }.min(upper).max(lower);
                *units = if moved == *units { lower } else { moved };
            }
            Amount::Float { value, largest } => {
                let lower = self.min.clamp(-*largest, *largest);
                let upper = self.max.clamp(-*largest, *largest);
                let moved = if goes_up && original + size <= upper || original - size < lower {
                    original + size
                } else {
                    original - size
                }
                .clamp(lower, upper);
                *value = if moved == original && original - size < lower { lower } else { moved };
            }
        }
    }
}

impl Kernel for Noise {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let perturbed = change_amounts(values, |amounts| {
            let blocks = amounts.iter().map(Amount::value).flat_map(|value| [self.cell(value), value.to_bits().into()]);
            let draws = self.prf.draw(blocks.map(u128::to_le_bytes).collect());
            for (amount, &[cell_draw, value_draw]) in amounts.iter_mut().zip(draws.as_chunks().0) {
                self.perturb(amount, cell_draw, value_draw);
            }
        });
        perturbed.map(Masked::all_valid)
    }
}
