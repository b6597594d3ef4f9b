//! Defines the logical plan node that writes a table.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::{DFSchema, DFSchemaRef, Result};
use datafusion_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

/// Writes each input partition independently, and outputs one row for each, with the targets' receipts as JSON.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct WriteNode {
    pub(crate) input: LogicalPlan,
    /// The table's index in the run.
    pub table: usize,
    pub(crate) destination: String,
    pub(crate) chunks: usize,
}

static RECEIPTS: LazyLock<DFSchemaRef> = LazyLock::new(|| {
    let schema = Schema::new(vec![Field::new("receipt", DataType::Utf8, false)]);
    Arc::new(DFSchema::try_from(schema).unwrap_or_else(|_| DFSchema::empty()))
});

impl UserDefinedLogicalNodeCore for WriteNode {
    fn name(&self) -> &str {
        "Write"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &RECEIPTS
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Write: {} partitions={}", self.destination, self.chunks)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.swap_remove(0), destination: self.destination.clone(), ..*self })
    }
}
