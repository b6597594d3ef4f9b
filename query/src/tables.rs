//! Exposes a source's tables to DataFusion, and pushes filters down to the database.

use std::fmt;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, Session, TableProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlanBuilder, Operator, TableProviderFilterPushDown, TableType, cast, ident,
};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use veilflow_connectors::{
    Budget, Column, Error, Grammar, Order, RowSet, Source, Table, Type, best_match, literal, quote,
};
use veilflow_planner::{ChunkedTable, TypeCheckDepth, count_digits, to_datafusion};

/// One schema across several sources. Tables with the same name are read as one table.
pub struct SourceSchemaProvider {
    pub sources: Vec<Arc<dyn Source>>,
    /// `None` for the default schema.
    pub schema: Option<String>,
    /// The query that will be run, in lower case, or an empty string. It is searched for the names of the columns in
    /// use.
    pub query: String,
    pub depth: TypeCheckDepth,
    pub budget: Budget,
}

impl SourceSchemaProvider {
    fn tables<'a>(&'a self, source: &'a Arc<dyn Source>) -> impl Iterator<Item = &'a Table> {
        source.catalog().tables.iter().filter(|table| table.name.schema == self.schema)
    }

    fn find<'a>(&'a self, name: &str) -> Vec<(&'a Arc<dyn Source>, &'a Table)> {
        let find = |source| Some((source, best_match(name, self.tables(source), |table| &table.name.name)?));
        self.sources.iter().filter_map(find).collect()
    }
}

impl fmt::Debug for SourceSchemaProvider {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SourceTables({:?})", self.schema)
    }
}

#[async_trait]
impl SchemaProvider for SourceSchemaProvider {
    fn table_names(&self) -> Vec<String> {
        let names = self.sources.iter().flat_map(|source| self.tables(source)).map(|table| table.name.name.clone());
        names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        !self.find(name).is_empty()
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self.table_exist(name).then_some(TableType::Base))
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let mut providers = Vec::<Arc<dyn TableProvider>>::new();
        for (source, table) in self.find(name) {
            let mut table = table.clone();
            let has_zero_dates = source.finder().is_some_and(|finder| finder.grammar() == Grammar::MySql);
            if has_zero_dates && matches!(self.depth, TypeCheckDepth::Thorough) {
                let columns: Vec<usize> = (0..table.columns.len()).collect();
                source.widen_lossy_to_text(&mut table, &columns).await.map_err(to_datafusion)?;
            }
            let table = ChunkedTable::open(source, &table, self.depth, self.budget).await.map_err(to_datafusion)?;
            let is_used = |name: &str| self.query.contains(&name.to_lowercase());
            let decimals = decimal_projection(&table, is_used).await.map_err(to_datafusion)?;
            let provider: Arc<dyn TableProvider> = Arc::new(PushdownTable(table));
            providers.push(match decimals {
                Some(columns) => {
                    let scan = LogicalPlanBuilder::scan(name, provider_as_source(provider), None)?;
                    Arc::new(ViewTable::new(scan.project(columns)?.build()?, None))
                }
                None => provider,
            });
        }
        let [first, others @ ..] = &providers[..] else { return Ok(None) };
        let scan = |provider: &Arc<dyn TableProvider>| {
            LogicalPlanBuilder::scan(name, provider_as_source(provider.clone()), None)
        };
        let union =
            others.iter().try_fold(scan(first)?, |union, provider| union.union_by_name(scan(provider)?.build()?))?;
        Ok(Some(if others.is_empty() { first.clone() } else { Arc::new(ViewTable::new(union.build()?, None)) }))
    }
}

/// Numbers without a declared precision are read as text. If the query uses such columns, returns a projection of all
/// columns that casts each of those to the narrowest decimal that holds its values.
async fn decimal_projection(
    chunked: &ChunkedTable,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Option<Vec<Expr>>, Error> {
    let table = Arc::new(chunked.clone());
    let mut columns = Vec::new();
    let mut casts_any = false;
    for (position, carried) in chunked.base_scan.columns.iter().enumerate() {
        let column = &chunked.base_scan.table.columns[carried.column];
        let mut widest = (column.ty == Type::Numeric && is_wanted(&column.name)).then_some((1, 0));
        let mut batches = stream::iter(0..chunked.chunks.len()).flat_map(|chunk| table.read(vec![position], chunk));
        while widest.is_some()
            && let Some(batch) = batches.try_next().await?
        {
            for text in batch.column(0).as_string::<i32>().iter().flatten() {
                widest = widest.zip(count_digits(text)).map(|(max, size)| (size.0.max(max.0), size.1.max(max.1)));
            }
        }
        let ty = widest.map(|(whole, fraction)| Type::exact(whole, fraction)).filter(|ty| *ty != Type::Numeric);
        casts_any |= ty.is_some();
        let value = || ident(&column.name);
        columns.push(ty.map_or_else(value, |ty| cast(value(), ty.arrow()).alias(&column.name)));
    }
    Ok(casts_any.then_some(columns))
}

/// A table that pushes a filter down to its database if the filter has the same meaning there.
#[derive(Debug)]
pub(crate) struct PushdownTable(pub ChunkedTable);

impl PushdownTable {
    fn column(&self, expr: &Expr) -> Option<&Column> {
        self.0.base_scan.table.column(&expr.try_as_col()?.name)
    }

    /// An SQL condition that matches every row that the filter matches. It may match more, as under a lax collation.
    fn condition(&self, filter: &Expr) -> Option<String> {
        let grammar = self.0.source.finder()?.grammar();
        let value = |column: &Column, expr: &Expr, is_equality: bool| match (&column.ty, expr.as_literal()?) {
            (_, value) if value.is_null() => None,
            // SQLite compares values by their storage class, which is certain only for an integer column.
            (Type::Integer { .. }, value) if value.data_type().is_integer() => Some(value.to_string()),
            (Type::Text { padded: false, .. }, ScalarValue::Utf8(Some(text)))
                if is_equality
                    && grammar != Grammar::Sqlite
                    && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) =>
            {
                Some(literal(text)).filter(|_| grammar == Grammar::Postgres || !text.contains('\\'))
            }
            (Type::Date, value @ ScalarValue::Date32(Some(0..=2_000_000))) if grammar == Grammar::Postgres => {
                Some(literal(&value.to_string()))
            }
            _ => None,
        };
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                Some(format!("({} {op} {})", self.condition(left)?, self.condition(right)?))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                use Operator::{Eq, Gt, GtEq, Lt, LtEq};
                let column = self.column(left).filter(|_| matches!(op, Eq | Lt | LtEq | Gt | GtEq))?;
                Some(format!("{} {op} {}", quote(&column.name), value(column, right, *op == Eq)?))
            }
            Expr::InList(in_list) if !in_list.negated && (1..=1000).contains(&in_list.list.len()) => {
                let column = self.column(&in_list.expr)?;
                let list: Vec<_> = in_list.list.iter().map(|item| value(column, item, true)).collect::<Option<_>>()?;
                Some(format!("{} IN ({})", quote(&column.name), list.join(", ")))
            }
            _ => None,
        }
    }

    async fn filtered(&self, conditions: &[String]) -> Result<ChunkedTable, Error> {
        let mut table = self.0.clone();
        let mut ids = RowSet::new();
        let Some(finder) = self.0.source.finder().filter(|_| !conditions.is_empty()) else { return Ok(table) };
        if !finder.supports_id_lookup(&table.base_scan.table).await? {
            return Ok(table);
        }
        let mut batches = finder.pick(&table.base_scan.table, Some(&conditions.join(" AND ")), &[], Order::Any).await?;
        while let Some(batch) = batches.try_next().await? {
            ids.extend(batch.column(0).as_primitive::<Int64Type>().values().iter().map(|&id| id as u64));
        }
        (table.chunks, table.base_scan.rows) = (table.chunks_of(Some(&ids)).await?, Some(ids.into()));
        Ok(table)
    }
}

#[async_trait]
impl TableProvider for PushdownTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|filter| self.condition(filter).map_or(Unsupported, |_| Inexact)).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let conditions: Vec<String> = filters.iter().filter_map(|filter| self.condition(filter)).collect();
        let table = self.filtered(&conditions).await.map_err(to_datafusion)?;
        table.plan(projection, session.config().target_partitions().min(table.budget.workers()), limit)
    }
}
