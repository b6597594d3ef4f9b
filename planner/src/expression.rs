//! Compiles `when` conditions and the expressions of the `sql` policy to DataFusion expressions.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{DFSchema, DataFusionError};
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{ColumnarValue, Expr, ExprSchemable, ScalarUDF, Volatility, create_udf, ident, lit};
use datafusion_functions::unicode::expr_fn::left;
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use veilflow_connectors::{Budget, Column, Diagnostic, Grammar, Table, Type};
use veilflow_udfs::Key;

use crate::error::from_evaluation;
use crate::functions::Functions;
use crate::{sql_text, to_datafusion};

#[derive(Clone, Debug)]
pub struct CompiledExpr {
    pub expr: Expr,
    /// Whether the expression gives the same result in every run. `random()` and `now()` do not.
    pub is_repeatable: bool,
}

pub struct ExprCompiler<'a> {
    key: &'a Key,
    budget: Budget,
    /// Built on first use, because that takes several milliseconds and most flows have no expressions.
    functions: OnceLock<Functions>,
}

impl<'a> ExprCompiler<'a> {
    pub fn new(key: &'a Key, budget: Budget) -> Self {
        Self { key, budget, functions: OnceLock::new() }
    }

    pub fn condition(&self, text: &str, table: &Table, column: &Column) -> Result<CompiledExpr, Diagnostic> {
        self.compile(text, table, column, |expr, schema| match expr.get_type(schema)? {
            DataType::Boolean => Ok(expr),
            other => datafusion_common::plan_err!("it gives {other}, and not true or false"),
        })
    }

    /// Evaluates a condition on rows of a table. Returns `None` if DataFusion cannot evaluate it.
    pub fn evaluate(&self, text: &str, table: &Table, rows: &RecordBatch) -> Option<ArrayRef> {
        let condition = self.condition(text, table, table.columns.first()?).ok()?;
        let physical = physical_expr(condition.expr, rows.schema());
        physical.ok()?.evaluate(rows).ok()?.into_array(rows.num_rows()).ok()
    }

    /// Compiles an expression, and casts or truncates its result to fit `column`.
    pub fn value(&self, text: &str, table: &Table, column: &Column) -> Result<CompiledExpr, Diagnostic> {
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
    ) -> Result<CompiledExpr, Diagnostic> {
        let sql = sql_text::parse(text, table, Grammar::DataFusion)?.sql;
        let functions = self.functions.get_or_init(|| Functions::new(self.key, self.budget));
        let compiled = || {
            let fields: Vec<_> = table.columns.iter().map(|column| column.ty.field(&column.name)).collect();
            let schema = Arc::new(DFSchema::try_from(Schema::new(fields))?);
            let simplifier = simplifier(&schema);
            let expr = simplifier.coerce(functions.parse(&sql, &schema)?, &schema)?;
            let is_volatile = |udf: &ScalarUDF| {
                udf.signature().volatility != Volatility::Immutable
                    && (!udf.name().starts_with("mask_") || sql.contains("repeatable"))
            };
            let is_repeatable =
                !expr.exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if is_volatile(&call.func))))?;
            let expr = simplifier.simplify(simplifier.coerce(finish(expr, &schema)?, &schema)?)?;
            let expr = with_labelled_errors(expr, table.name.label(&column.name), &schema)?;
            Ok(CompiledExpr { expr, is_repeatable })
        };
        compiled().map_err(|error: DataFusionError| {
            let cause = error.find_root().message().lines().next().unwrap_or_default().to_owned();
            Diagnostic::error(
                format!("this SQL cannot be used on {}: {cause}", table.name),
                "use DataFusion's SQL dialect under `mask`, and in the `when` of a masked key",
            )
        })
    }
}

fn simplifier(schema: &Arc<DFSchema>) -> ExprSimplifier {
    ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).with_current_time().build())
}

fn physical_expr(expr: Expr, schema: Arc<Schema>) -> Result<Arc<dyn PhysicalExpr>, DataFusionError> {
    let schema = Arc::new(DFSchema::try_from(schema)?);
    create_physical_expr(&simplifier(&schema).coerce(expr, &schema)?, &schema, &Default::default(), &Default::default())
}

/// Wraps the expression in a UDF over the columns that it reads, so that its errors name the masked column.
fn with_labelled_errors(expr: Expr, label: String, schema: &DFSchema) -> Result<Expr, DataFusionError> {
    let is_read = |field: &&FieldRef| expr.column_refs().iter().any(|column| column.name == *field.name());
    let input_schema = Arc::new(Schema::new(schema.fields().iter().filter(is_read).cloned().collect::<Vec<_>>()));
    let physical = physical_expr(expr.clone(), input_schema.clone())?;
    let (types, arguments): (Vec<DataType>, Vec<Expr>) =
        input_schema.fields().iter().map(|field| (field.data_type().clone(), ident(field.name()))).unzip();
    let evaluate = move |columns: Vec<ArrayRef>| {
        let rows = RecordBatchOptions::new().with_row_count(Some(columns.first().map_or(1, |values| values.len())));
        physical.evaluate(&RecordBatch::try_new_with_options(input_schema.clone(), columns, &rows)?)
    };
    // A masking function checks its options on the first call, so this call reports bad options during planning.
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
