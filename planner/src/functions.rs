//! Provides the functions that the SQL in a masking rule may call.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DFSchema, Result, TableReference, plan_err};
use datafusion_expr::planner::{ContextProvider, ExprPlanner};
use datafusion_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions::datetime::planner::DatetimeFunctionPlanner;
use datafusion_functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion_sql::parser::DFParserBuilder;
use datafusion_sql::planner::{PlannerContext, SqlToRel};
use veilflow_connectors::Budget;
use veilflow_udfs::{Key, mask_functions};

use crate::sql_limits::{UNBOUNDED_FUNCTIONS, bounded_functions};

/// A rule sees one row at a time, so there are scalar functions only, and no tables.
pub struct Functions {
    by_name: HashMap<String, Arc<ScalarUDF>>,
    planners: [Arc<dyn ExprPlanner>; 3],
    options: ConfigOptions,
}

impl Functions {
    pub fn new(key: &Key, budget: Budget) -> Self {
        let mut functions = datafusion_functions::all_default_functions();
        functions.retain(|function| !UNBOUNDED_FUNCTIONS.contains(&function.name()));
        functions.extend(mask_functions(key).chain(bounded_functions(budget)).map(Arc::new));
        let mut by_name = HashMap::new();
        for function in functions {
            let names = function.aliases().iter().cloned().chain([function.name().into()]);
            by_name.extend(names.map(|name| (name, function.clone())));
        }
        Self {
            by_name,
            planners: [
                Arc::new(CoreFunctionPlanner::default()),
                Arc::new(DatetimeFunctionPlanner),
                Arc::new(UnicodeFunctionPlanner),
            ],
            options: ConfigOptions::default(),
        }
    }

    pub fn parse(&self, sql: &str, schema: &DFSchema) -> Result<Expr> {
        let parsed = DFParserBuilder::new(sql).build()?.parse_into_expr()?;
        SqlToRel::new(self).sql_to_expr_with_alias(parsed, schema, &mut PlannerContext::new())
    }
}

impl ContextProvider for Functions {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        plan_err!("it reads the table {name}")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.by_name.get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, _: &str) -> Option<Arc<AggregateUDF>> {
        None
    }

    fn get_window_meta(&self, _: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.options
    }

    fn udf_names(&self) -> Vec<String> {
        self.by_name.keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
