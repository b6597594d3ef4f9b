//! Masks batches that the caller already has.

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use serde_json::Value;
use veilflow_connectors::{Error, Result, Type};
use veilflow_planner::suggest;
use veilflow_udfs::{ColumnSpec, Key, Kind, Mask, Rule, RuleError};

/// Masks some columns of batches that all have the same schema.
///
/// ```
/// use std::sync::Arc;
/// use veilflow_engine::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
/// use veilflow_engine::{Key, Masker};
///
/// let key = Key::from_secret("0123456789abcdef0123456789abcdef")?;
/// let emails: ArrayRef = Arc::new(StringArray::from(vec!["ana@example.org"]));
/// let batch = RecordBatch::try_from_iter([("email", emails)])?;
/// let masker = Masker::new(&batch.schema(), &serde_json::json!({"email": "email"}), &key)?;
/// assert_ne!(masker.mask(&batch)?.column(0).as_string::<i32>().value(0), "ana@example.org");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Masker {
    schema: SchemaRef,
    /// Each mask, with the index of its column and the indexes of the other columns that it reads.
    masks: Vec<(usize, Mask, Vec<usize>)>,
}

impl Masker {
    /// `rules` maps column names to rules. A rule is a policy's name, or an object with `policy` and options.
    pub fn new(schema: &Schema, rules: &Value, key: &Key) -> Result<Self> {
        let column_index = |name: &str| {
            let names = || schema.fields().iter().map(|field| field.name().as_str());
            match names().filter(|field_name| *field_name == name).count() {
                1 => schema.index_of(name).map_err(Error::internal),
                0 => {
                    Err(Error::new(format!("there is no column {name}"), suggest(name, names(), "check its spelling")))
                }
                _ => Err(Error::new(format!("two columns are named {name}"), "rename one of them")),
            }
        };
        let rules = rules.as_object().ok_or_else(|| {
            Error::new("the rules must be a map from column names to rules", r#"write {"email": "email"}"#)
        })?;
        let mut fields = schema.fields().to_vec();
        let mut masks = Vec::new();
        for (name, rule) in rules {
            let refused = |refusal: RuleError| Error::new(refusal.message, refusal.help).within(name);
            let column = column_index(name)?;
            let rule = Rule::from_value(rule).map_err(refused)?;
            let mut slot = ColumnSpec::of(fields[column].data_type());
            if Type::of(&fields[column]) == Some(Type::Json) {
                slot.kind = Kind::Json;
            }
            if rule.makes_nulls() {
                fields[column] = fields[column].as_ref().clone().with_nullable(true).into();
            }
            let inputs = rule.row_columns().map(|(_, other)| column_index(other)).collect::<Result<_>>()?;
            masks.push((column, Mask::new(&rule, &slot, key).map_err(refused)?, inputs));
        }
        // A `text` rule needs the results of the other rules, so it runs last.
        masks.sort_by_key(|(_, mask, _)| mask.rule().reads_masked_columns());
        Ok(Self { schema: Schema::new_with_metadata(fields, schema.metadata().clone()).into(), masks })
    }

    /// Returns the schema of the masked batches.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Masks a batch. Columns that have no rule are passed through without being copied.
    pub fn mask(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let schema_mismatch = || {
            Error::new("the batch's columns differ from the masker's schema", "create a masker for this batch's schema")
        };
        let pairs = batch.schema_ref().fields().iter().zip(self.schema.fields());
        if batch.num_columns() != self.schema.fields().len()
            || pairs.into_iter().any(|(batch_field, field)| batch_field.name() != field.name())
        {
            return Err(schema_mismatch());
        }
        let mut columns = batch.columns().to_vec();
        let mut row_values = Vec::new();
        for (column, mask, inputs) in &self.masks {
            let inputs = match mask.rule().reads_masked_columns() {
                true => row_values.clone(),
                false => inputs.iter().map(|&other| batch.column(other).clone()).collect(),
            };
            columns[*column] = mask.apply(batch.column(*column), &inputs).map_err(|cause| {
                Error::new(cause.to_string(), "correct the value, or change the rule")
                    .within(self.schema.field(*column).name())
            })?;
            let data_type = columns[*column].data_type();
            if !mask.rule().masks_text_or_documents()
                && !data_type.is_nested()
                && !matches!(ColumnSpec::of(data_type).kind, Kind::Bytes | Kind::Uuid | Kind::Boolean)
            {
                row_values.extend([batch.column(*column).clone(), columns[*column].clone()]);
            }
        }
        RecordBatch::try_new(self.schema(), columns).map_err(|_| schema_mismatch())
    }
}
