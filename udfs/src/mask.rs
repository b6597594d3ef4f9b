//! A rule bound to a column. It converts any Arrow layout to the kernel's data type and back, and applies the rule's
//! `invalid` option.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, GenericListArray, OffsetSizeTrait, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{nullif, take};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;

use crate::cipher::Direction;
use crate::number::exact_cast;
use crate::policy::{Kernel, Masked, Setup};
use crate::{ColumnSpec, Key, POLICIES, PathContext, Rule, RuleError, UnlistedPath, ValuePool};

/// The number of masked dictionaries to cache. Each reader thread reuses one dictionary across many batches.
const MAX_CACHED_DICTIONARIES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum MaskError {
    #[error("a value does not fit the format of `{0}`, and the rule says `invalid: fail`")]
    Invalid(&'static str),
    #[error("a value is outside the range of the column's type")]
    OutOfRange,
    #[error("the masked text of one batch is over 2 GiB")]
    TooLong,
    #[error(
        "the {} `{}` has no rule{}",
        if .0[0].is_in_keys { "key" } else { "path" },
        .0[0].path,
        .0[0].sensitive_data.iter().map(|seen| format!(", and {seen}")).collect::<String>()
    )]
    Unlisted(Vec<UnlistedPath>),
    /// Arrow's error message is dropped, because it may quote a value.
    #[error("the masked values do not make a valid column")]
    Arrow,
}

impl From<ArrowError> for MaskError {
    fn from(_: ArrowError) -> Self {
        Self::Arrow
    }
}

pub struct Mask {
    rule: Rule,
    kernel_type: DataType,
    kernel: Box<dyn Kernel>,
    direction: Direction,
    invalid_count: AtomicU64,
    dictionaries: Mutex<VecDeque<(ArrayRef, Arc<Masked>)>>,
}

impl Mask {
    pub fn new(rule: &Rule, column_spec: &ColumnSpec, key: &Key) -> Result<Self, RuleError> {
        Self::with_pool(rule, column_spec, key, None)
    }

    /// Builds a mask that uses values from the source, as `shuffle` does, and `lookup` with `from`.
    pub fn with_pool(
        rule: &Rule,
        column_spec: &ColumnSpec,
        key: &Key,
        pool: Option<&ValuePool>,
    ) -> Result<Self, RuleError> {
        Self::build(&Setup { rule, column_spec, key, direction: Direction::Mask, pool })
    }

    /// Builds the mask that reverses a one-to-one rule.
    pub fn inverse(rule: &Rule, column_spec: &ColumnSpec, key: &Key) -> Result<Self, RuleError> {
        let mask = Self::build(&Setup { rule, column_spec, key, direction: Direction::Unmask, pool: None })?;
        if !rule.policy().one_to_one || !mask.is_one_to_one() || rule.text("domain") == Some("reserved") {
            return Err(RuleError::new(format!("`{rule}` cannot be undone"), "only one-to-one policies can"));
        }
        Ok(mask)
    }

    pub(crate) fn build(setup: &Setup) -> Result<Self, RuleError> {
        let policy = setup.rule.policy();
        let kind = setup.column_spec.kind;
        if !policy.kinds.is_empty() && !policy.kinds.contains(&kind) {
            let compatible = POLICIES.iter().filter(|other| other.kinds.is_empty() || other.kinds.contains(&kind));
            let kinds: Vec<_> = policy.kinds.iter().map(|kind| kind.name()).collect();
            return Err(RuleError::new(
                format!("`{}` masks only {} columns", policy.name, kinds.join(", ")),
                format!("this column can take {}", compatible.map(|other| other.name).collect::<Vec<_>>().join(", ")),
            ));
        }
        Ok(Self {
            rule: setup.rule.clone(),
            kernel_type: setup.column_spec.data_type.clone(),
            kernel: (policy.build)(setup)?,
            direction: setup.direction,
            invalid_count: AtomicU64::new(0),
            dictionaries: Mutex::default(),
        })
    }

    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    /// Returns the name of the SQL function, such as `mask_email`, or `unmask_email` for an inverse.
    pub fn function_name(&self) -> String {
        format!("{}mask_{}", if self.direction == Direction::Unmask { "un" } else { "" }, self.rule.policy().name)
    }

    /// Whether distinct values stay distinct, so that keys and unique indexes remain valid.
    pub fn is_one_to_one(&self) -> bool {
        let is_injective = self.kernel.one_to_one().unwrap_or(self.rule.policy().one_to_one);
        is_injective && self.rule.is_repeatable() && !self.rule.makes_nulls()
    }

    /// Returns the number of values so far that did not fit the policy's format.
    pub fn invalid_count(&self) -> u64 {
        self.invalid_count.load(Ordering::Relaxed)
    }

    /// Masks a sample to detect errors before a run, then resets the count of invalid values.
    pub fn check_sample(&self, sample: &ArrayRef, row: &[ArrayRef]) -> Result<(), MaskError> {
        let outcome = self.apply(sample, row);
        self.invalid_count.store(0, Ordering::Relaxed);
        outcome.map(drop)
    }

    /// Passes discovery's findings about the column's paths to a `json` rule.
    pub fn set_path_context(&self, path_context: PathContext) {
        self.kernel.unlisted_path_check().into_iter().for_each(|watch| watch.set_clearance(path_context.clone()));
    }

    /// Returns the parts of `values` that a `json` rule replaces, each with its rule.
    pub fn masked_parts(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Vec<(&Rule, ArrayRef)>, MaskError> {
        match values.data_type() {
            _ if self.kernel.takes_any_layout() => self.kernel.parts(values, row),
            DataType::List(_) => self.masked_parts(&crate::text::elements(values), &[]),
            _ => self.kernel.parts(&self.to_kernel_type(values)?, row),
        }
    }

    /// Masks a column, keeping its type. `row` holds the columns listed by [`Rule::row_columns`].
    pub fn apply(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<ArrayRef, MaskError> {
        if self.kernel.takes_any_layout() {
            return Ok(self.kernel.mask(values, row)?.values);
        }
        match values.data_type() {
            DataType::List(item) => self.apply_to_list(item, values.as_list::<i32>(), row),
            DataType::LargeList(item) => self.apply_to_list(item, values.as_list::<i64>(), row),
            DataType::FixedSizeList(item, _) => {
                let masked = self.apply(&exact_cast(values, &DataType::List(item.clone()))?, row)?;
                exact_cast(&masked, values.data_type())
            }
            DataType::Dictionary(..)
                if row.is_empty() && self.rule.is_repeatable() && !self.kernel.replaces_nulls() =>
            {
                self.apply_to_dictionary(values)
            }
            _ => {
                let masked = self.mask_flat(values, row)?;
                self.count_invalid(masked.invalid.len())?;
                exact_cast(&masked.values, values.data_type())
            }
        }
    }

    fn to_kernel_type(&self, values: &ArrayRef) -> Result<ArrayRef, MaskError> {
        match values.data_type() {
            same if *same == self.kernel_type => Ok(values.clone()),
            DataType::Binary if self.kernel_type == DataType::Utf8 => Ok(crate::text::decode(values.as_binary())),
            _ => exact_cast(values, &self.kernel_type),
        }
    }

    fn mask_flat(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        if *values.data_type() == DataType::Utf8 && self.kernel_type.is_decimal() {
            return self.mask_around_nans(values, row);
        }
        let flat = self.to_kernel_type(values)?;
        let mut masked = self.kernel.mask(&flat, row)?;
        if !masked.invalid.is_empty() {
            let invalid = || BooleanArray::from(flags(&masked.invalid, flat.len()));
            masked.values = match self.rule.text("invalid") {
                Some("keep") => zip(&invalid(), &flat, &masked.values)?,
                Some("set_null") => nullif(&masked.values, &invalid())?,
                _ => masked.values,
            };
        }
        Ok(masked)
    }

    /// Masks decimals that arrive as text because Arrow's decimal types cannot hold NaN. NaN is left unchanged.
    fn mask_around_nans(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let is_nan = BooleanArray::from_unary(values.as_string::<i32>(), |text| text == "NaN");
        let masked = self.mask_flat(&exact_cast(&nullif(values, &is_nan)?, &self.kernel_type)?, row)?;
        Ok(Masked { values: zip(&is_nan, values, &exact_cast(&masked.values, &DataType::Utf8)?)?, ..masked })
    }

    fn count_invalid(&self, count: usize) -> Result<(), MaskError> {
        self.invalid_count.fetch_add(count as u64, Ordering::Relaxed);
        match self.rule.text("invalid") {
            Some("fail") if count > 0 => Err(MaskError::Invalid(self.rule.policy().name)),
            _ => Ok(()),
        }
    }

    fn apply_to_dictionary(&self, values: &ArrayRef) -> Result<ArrayRef, MaskError> {
        let dictionary = values.as_any_dictionary();
        let entries = dictionary.values();
        let masked = self.mask_entries(entries)?;
        if !masked.invalid.is_empty() {
            let invalid = BooleanArray::from(flags(&masked.invalid, entries.len()));
            self.count_invalid(take(&invalid, dictionary.keys(), None)?.as_boolean().true_count())?;
        }
        let masked_entries = exact_cast(&masked.values, entries.data_type())?;
        if masked_entries.null_count() > 0 {
            // Not every consumer looks for NULLs among a dictionary's entries.
            return exact_cast(&take(&masked_entries, dictionary.keys(), None)?, values.data_type());
        }
        Ok(dictionary.with_values(masked_entries))
    }

    fn mask_entries(&self, entries: &ArrayRef) -> Result<Arc<Masked>, MaskError> {
        let cache = || self.dictionaries.lock().unwrap_or_else(PoisonError::into_inner);
        let data = entries.to_data();
        if let Some((_, masked)) = cache().iter().find(|(seen, _)| seen.to_data().ptr_eq(&data)) {
            return Ok(masked.clone());
        }
        let masked = Arc::new(self.mask_flat(entries, &[])?);
        let mut cache = cache();
        cache.truncate(MAX_CACHED_DICTIONARIES - 1);
        cache.push_front((entries.clone(), masked.clone()));
        Ok(masked)
    }

    fn apply_to_list<O: OffsetSizeTrait>(
        &self,
        item: &FieldRef,
        lists: &GenericListArray<O>,
        row: &[ArrayRef],
    ) -> Result<ArrayRef, MaskError> {
        let offsets = lists.offsets();
        let first = offsets[0].as_usize();
        let last = offsets[lists.len()].as_usize();
        let owners = || offsets.lengths().zip(0u32..).flat_map(|(len, owner)| std::iter::repeat_n(owner, len));
        let row: Result<Vec<_>, _> =
            row.iter().map(|column| take(column, &UInt32Array::from_iter_values(owners()), None)).collect();
        let items = self.apply(&lists.values().slice(first, last - first), &row?)?;
        let offsets = OffsetBuffer::from_lengths(offsets.lengths());
        Ok(Arc::new(GenericListArray::<O>::try_new(item.clone(), offsets, items, lists.nulls().cloned())?))
    }
}

fn flags(rows: &[u32], len: usize) -> Vec<bool> {
    let mut flags = vec![false; len];
    rows.iter().for_each(|&row| flags[row as usize] = true);
    flags
}

impl std::fmt::Debug for Mask {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Mask({})", self.rule)
    }
}
