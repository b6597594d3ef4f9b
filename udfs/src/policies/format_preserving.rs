use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Float64Type};

use crate::alphabet::is_symbol;
use crate::format::{FormatKernel, Span, walk};
use crate::number::{NumberPermutation, exact_cast};
use crate::policy::{Accepts, Example, Kernel, Masked, Policy, PolicyOption, REPEATABLE, SCOPE, Setup};
use crate::text::{Overwrite, fold_case, rewrite, unpadded};
use crate::{Kind, MaskError, PolicyTrait, Rule, RuleError};

pub static POLICY: Policy = Policy {
    name: "format_preserving",
    summary: "Replaces each letter or digit in text with one from the same script, and keeps the length, punctuation \
              and case. Numbers keep their sign and number of digits, and get the same result in every numeric type. 0 \
              stays 0.",
    kinds: &[Kind::Text, Kind::Integer, Kind::Decimal, Kind::Float],
    one_to_one: true,
    traits: &[PolicyTrait::HidesSerials, PolicyTrait::MasksIntegers],
    options: &[
        KEEP_FIRST,
        KEEP_LAST,
        PolicyOption::new(
            "except",
            Accepts::TextList,
            "Values to leave unchanged. Case is ignored. No other value is masked to one of these.",
        ),
        PolicyOption::new(
            "length",
            Accepts::Integer { min: 1, max: 1000 },
            "Truncates or extends text to this many characters. Masked values may then collide.",
        ),
        SCOPE,
        REPEATABLE,
    ],
    example: Example::of("AB-1042-xq"),
    build,
};

const COUNT: Accepts = Accepts::Integer { min: 0, max: 1000 };
pub const KEEP_FIRST: PolicyOption = PolicyOption::new(
    "keep_first",
    COUNT,
    "The number of letters and digits to keep at the start of text. It is ignored for a value that would have nothing \
     left to mask.",
);
pub const KEEP_LAST: PolicyOption = PolicyOption::new(
    "keep_last",
    COUNT,
    "The number of letters and digits to keep at the end of text. It is ignored for a value that would have nothing \
     left to mask.",
);

fn build(setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
    let rule = setup.rule;
    if setup.column_spec.kind != Kind::Text {
        if let Some(option) = ["keep_first", "keep_last", "length"].into_iter().find(|name| rule.count(name).is_some())
        {
            return Err(RuleError::new(format!("`{option}` is for text, not numbers"), "leave it out").at(option));
        }
        let numbers = NumberPermutation::new(setup.scrambler("format_preserving number")?, rule.texts("except"));
        let refusal = || RuleError::new("`except` must list numbers for this column", "write them as in 12 or -0.5");
        let numbers = numbers.ok_or_else(|| refusal().at("except"))?;
        return Ok(if setup.column_spec.kind == Kind::Float { Box::new(Floats(numbers)) } else { Box::new(numbers) });
    }
    let length = rule.count("length");
    setup.require_width(length.unwrap_or(0), "give a smaller `length`")?;
    let except = rule.texts("except").map(|value| fold_case(unpadded(value), &mut String::new()).to_owned()).collect();
    Ok(Box::new(Text { kernel: FormatKernel::new(Middle::of(rule), setup)?, except, length }))
}

impl Kernel for NumberPermutation {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        self.mask(values).map(Masked::all_valid)
    }
}

/// Masks floats through their shortest decimal form. This is not one-to-one: two results can round to the same float.
struct Floats(NumberPermutation);

impl Kernel for Floats {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let floats = exact_cast(values, &DataType::Float64)?;
        let digits = floats.as_primitive::<Float64Type>().iter().map(|float| float.map(|float| float.to_string()));
        let digits: ArrayRef = Arc::new(digits.collect::<StringArray>());
        exact_cast(&self.0.mask(&digits)?, values.data_type()).map(Masked::all_valid)
    }

    fn one_to_one(&self) -> Option<bool> {
        Some(false)
    }
}

/// Finds the part of a value to mask, between the letters and digits that are kept at each end.
pub struct Middle {
    keep_first: usize,
    keep_last: usize,
}

impl Middle {
    pub fn of(rule: &Rule) -> Self {
        Self { keep_first: rule.count("keep_first").unwrap_or(0), keep_last: rule.count("keep_last").unwrap_or(0) }
    }

    #[inline(always)]
    pub fn find(&self, value: &str) -> Range<usize> {
        if self.keep_first + self.keep_last == 0 {
            return 0..value.len();
        }
        let symbols = || value.char_indices().filter(|(_, character)| is_symbol(*character));
        match (symbols().nth(self.keep_first), symbols().nth_back(self.keep_last)) {
            (Some((start, _)), Some((end, last))) if start <= end => {
                let start = if self.keep_first == 0 { 0 } else { start };
                start..if self.keep_last == 0 { value.len() } else { end + last.len_utf8() }
            }
            _ => 0..value.len(),
        }
    }
}

impl Span for Middle {
    #[inline(always)]
    fn span(&self, value: &str) -> Option<Range<usize>> {
        Some(self.find(value))
    }
}

struct Text {
    kernel: FormatKernel<Middle>,
    except: HashSet<String>,
    length: Option<usize>,
}

impl Text {
    fn is_excepted(&self, value: &str, folded: &mut String) -> bool {
        !self.except.is_empty() && self.except.contains(fold_case(unpadded(value), folded))
    }

    fn permute(&self, values: &StringArray) -> Result<StringArray, MaskError> {
        let step = |values: &StringArray| Ok(self.kernel.mask_text(values)?.0);
        if self.except.is_empty() {
            return step(values);
        }
        let mut folded = String::new();
        let to_mask = |&row: &usize| values.is_valid(row) && !self.is_excepted(values.value(row), &mut folded);
        let rows: Vec<u32> = (0..values.len()).filter(to_mask).map(|row| row as u32).collect();
        let mut masked = Overwrite::new(values);
        walk(values, &rows, step, |value| !self.is_excepted(value, &mut folded), &mut masked)?;
        masked.finish()
    }

    /// Truncates or repeats each value that is not in `except`. `length` maps the current length to the new one.
    fn resize(&self, values: &StringArray, length: impl Fn(usize) -> usize) -> Result<ArrayRef, MaskError> {
        let mut folded = String::new();
        rewrite(values, |_, value, text| match self.is_excepted(value, &mut folded) {
            true => text.push_str(value),
            false => text.extend(value.chars().cycle().take(length(value.chars().count()))),
        })
    }
}

impl Kernel for Text {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let Some(length) = self.length else {
            return Ok(Masked::all_valid(Arc::new(self.permute(values.as_string())?)));
        };
        // Extend before masking, so that the added characters are masked too. Truncate after masking, so that the
        // result depends on the whole value.
        let extended = self.resize(values.as_string(), |value_length| value_length.max(length))?;
        self.resize(&self.permute(extended.as_string())?, |_| length).map(Masked::all_valid)
    }

    fn one_to_one(&self) -> Option<bool> {
        Some(self.length.is_none())
    }
}
