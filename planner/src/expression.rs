//! The DataFusion expressions of `when` and of the policy `sql`.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::functions::unicode::expr_fn::left;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, ScalarUDF, Volatility, create_udf, ident, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use veilflow_connectors::{Budget, Column, Concern, Dialect, Table, Type};
use veilflow_udfs::{Key, mask_functions};

use crate::error::from_evaluation;
use crate::sql_limits::{UNBOUNDED_FUNCTIONS, bounded_functions};
use crate::{sql_text, to_datafusion};

#[derive(Clone, Debug)]
pub struct Compiled {
    pub expr: Expr,
    /// Whether it gives the same result in another run, as `random()` and `now()` do not.
    pub is_repeatable: bool,
}

pub struct Compiler<'a> {
    key: &'a Key,
    budget: Budget,
    /// Made only for a flow that has expressions, as it takes some milliseconds.
    session: OnceLock<SessionState>,
}

impl<'a> Compiler<'a> {
    pub fn new(key: &'a Key, budget: Budget) -> Self {
        Self { key, budget, session: OnceLock::new() }
    }

    pub fn condition(&self, text: &str, table: &Table, column: &Column) -> Result<Compiled, Concern> {
        self.compile(text, table, column, |expr, schema| match expr.get_type(schema)? {
            DataType::Boolean => Ok(expr),
            other => datafusion::common::plan_err!("it gives {other}, and not true or false"),
        })
    }

    /// The results of a condition on some rows of a table. `None` if DataFusion cannot work it out.
    pub fn evaluate(&self, text: &str, table: &Table, rows: &RecordBatch) -> Option<ArrayRef> {
        let condition = self.condition(text, table, table.columns.first()?).ok()?;
        let physical =
            self.session.get()?.create_physical_expr(condition.expr, &DFSchema::try_from(rows.schema()).ok()?);
        physical.ok()?.evaluate(rows).ok()?.into_array(rows.num_rows()).ok()
    }

    /// An expression whose result fits `column`.
    pub fn value(&self, text: &str, table: &Table, column: &Column) -> Result<Compiled, Concern> {
        self.compile(text, table, column, |expr, schema| {
            let expr = match column.ty {
                Type::Text { max_chars: Some(max), .. } => {
                    left(expr.cast_to(&DataType::Utf8, schema)?, lit(i64::from(max)))
                }
                _ => expr,
            };
            expr.cast_to(&column.ty.arrow(), schema)
        })
    }

    fn compile(
        &self,
        text: &str,
        table: &Table,
        column: &Column,
        finish: impl Fn(Expr, &DFSchema) -> Result<Expr, DataFusionError>,
    ) -> Result<Compiled, Concern> {
        let sql = sql_text::parse(text, table, Dialect::DataFusion)?.sql;
        let session = self.session.get_or_init(|| {
            let mut builder = SessionStateBuilder::new().with_default_features();
            builder
                .scalar_functions()
                .get_or_insert_default()
                .retain(|function| !UNBOUNDED_FUNCTIONS.contains(&function.name()));
            builder
                .scalar_functions()
                .get_or_insert_default()
                .extend(mask_functions(self.key).chain(bounded_functions(self.budget)).map(Arc::new));
            builder.build()
        });
        let compiled = || {
            let fields: Vec<_> = table.columns.iter().map(|column| column.ty.field(&column.name)).collect();
            let schema = Arc::new(DFSchema::try_from(Schema::new(fields))?);
            let simplifier =
                ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).with_current_time().build());
            let expr = simplifier.coerce(session.create_logical_expr(&sql, &schema)?, &schema)?;
            let varies = |udf: &ScalarUDF| {
                udf.signature().volatility != Volatility::Immutable
                    && (!udf.name().starts_with("mask_") || sql.contains("repeatable"))
            };
            let is_repeatable =
                !expr.exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if varies(&call.func))))?;
            let expr = simplifier.simplify(simplifier.coerce(finish(expr, &schema)?, &schema)?)?;
            let expr = naming_failures(expr, table.name.label(&column.name), &schema, session)?;
            Ok(Compiled { expr, is_repeatable })
        };
        compiled().map_err(|error: DataFusionError| {
            let cause = error.find_root().message().lines().next().unwrap_or_default().to_owned();
            Concern::error(
                format!("this SQL cannot be used on {}: {cause}", table.name),
                "under `mask`, and in the `when` of a masked key, SQL is DataFusion's",
            )
        })
    }
}

/// The expression as a function of the columns that it reads, whose failures name the column that it masks.
fn naming_failures(expr: Expr, label: String, all: &DFSchema, session: &SessionState) -> Result<Expr, DataFusionError> {
    let is_read = |field: &&FieldRef| expr.column_refs().iter().any(|column| column.name == *field.name());
    let read = Arc::new(Schema::new(all.fields().iter().filter(is_read).cloned().collect::<Vec<_>>()));
    let physical = session.create_physical_expr(expr.clone(), &DFSchema::try_from(read.clone())?)?;
    let (types, arguments): (Vec<DataType>, Vec<Expr>) =
        read.fields().iter().map(|field| (field.data_type().clone(), ident(field.name()))).unzip();
    let evaluate = move |columns: Vec<ArrayRef>| {
        let rows = RecordBatchOptions::new().with_row_count(Some(columns.first().map_or(1, |values| values.len())));
        physical.evaluate(&RecordBatch::try_new_with_options(read.clone(), columns, &rows)?)
    };
    // A masking function checks its options when it is first called.
    let result_type = evaluate(types.iter().map(|ty| new_null_array(ty, 1)).collect())?.data_type();
    if arguments.is_empty() {
        return Ok(expr);
    }
    let call = move |columns: &[ColumnarValue]| {
        evaluate(ColumnarValue::values_to_arrays(columns)?)
            .map_err(|error| to_datafusion(from_evaluation(error).within(&label)))
    };
    Ok(create_udf(&format!("[{expr}]"), types, result_type, Volatility::Volatile, Arc::new(call)).call(arguments))
}
