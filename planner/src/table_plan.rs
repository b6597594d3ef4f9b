//! Builds the plan of one table: a scan, a projection that calls the masks, and a write.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion_catalog::default_table_source::provider_as_source;
use datafusion_common::{Result, ScalarValue, TableReference};
use datafusion_expr::{Case, Expr, Extension, LogicalPlan, LogicalPlanBuilder, ident, lit};
use veilflow_connectors::{Chunk, Error, RowSet, Table, Type};
use veilflow_udfs::{Key, Mask, mask_udf};

use crate::constraints::column_spec;
use crate::names::find_column;
use crate::scan::{ChunkedTable, ExtraColumn};
use crate::treatment::{ColumnAction, RuleStep};
use crate::unlisted::screen_udf;
use crate::{Treatment, WriteNode, pools};

#[derive(Clone)]
pub struct TablePlan {
    /// The source's table. Columns that are never read are marked as absent.
    pub table: Arc<Table>,
    /// The treatment of each column.
    pub treatments: Vec<Treatment>,
    /// The unlisted columns in which every value is screened during the run.
    pub(crate) screened: Vec<usize>,
    pub(crate) has_text_rule: bool,
    pub(crate) chunked: Arc<ChunkedTable>,
}

/// The rows of a table that are in a subset.
#[derive(Clone, Default)]
pub struct SubsetRows {
    /// `None` selects all rows.
    pub ids: Option<Arc<RowSet>>,
    /// The rows among `ids` that get separate chunks, which come before the other chunks.
    pub separate_ids: Option<Arc<RowSet>>,
    /// The columns to set to NULL, each with the affected rows.
    pub nulled: Vec<(usize, Arc<RowSet>)>,
}

impl TablePlan {
    pub fn chunks(&self) -> &[Chunk] {
        &self.chunked.chunks
    }

    /// The rule steps of all columns.
    pub fn steps(&self) -> impl Iterator<Item = &RuleStep> {
        self.treatments.iter().flat_map(Treatment::steps)
    }

    pub fn estimated_rows(&self) -> u64 {
        let sum_of_chunks = || self.chunks().iter().map(|chunk| chunk.estimated_rows).sum();
        self.chunked.base_scan.rows.as_ref().map_or_else(sum_of_chunks, |rows| rows.len())
    }

    /// Restricts the plan to `rows`, and then reads the values of the shuffled columns.
    pub async fn bind(&mut self, rows: SubsetRows, key: &Key) -> Result<(), Error> {
        let Some((all, separate)) =
            rows.ids.as_ref().zip(rows.separate_ids.clone()).filter(|(_, separate)| !separate.is_empty())
        else {
            return self.bind_with_chunks(self.chunked.chunks_of(rows.ids.as_deref()).await?, rows, key).await;
        };
        let mut chunks = self.chunked.chunks_of(Some(&separate)).await?;
        let others = Arc::new(&**all - &*separate);
        let count = chunks.len();
        if !others.is_empty() {
            chunks.extend(self.chunked.chunks_of(Some(&others)).await?);
        }
        Arc::make_mut(&mut self.chunked).archive_split = Some((count, [separate, others]));
        self.bind_with_chunks(chunks, rows, key).await
    }

    /// The number of chunks that hold the separate rows of [`SubsetRows`], and the number of those rows.
    pub fn separate_counts(&self) -> (usize, u64) {
        self.chunked.archive_split.as_ref().map_or((0, 0), |(chunks, [rows, _])| (*chunks, rows.len()))
    }

    pub fn rows(&self) -> SubsetRows {
        SubsetRows { ids: self.chunked.base_scan.rows.clone(), separate_ids: None, nulled: self.chunked.nulled.clone() }
    }

    /// Like [`Self::bind`], but uses the chunks that another plan of the same snapshot has computed.
    pub async fn bind_with_chunks(&mut self, chunks: Vec<Chunk>, rows: SubsetRows, key: &Key) -> Result<(), Error> {
        let chunked = Arc::make_mut(&mut self.chunked);
        (chunked.chunks, chunked.base_scan.rows, chunked.nulled) = (chunks, rows.ids, rows.nulled);
        for extra in 0..self.chunked.extras.len() {
            let ExtraColumn::ShufflePosition { column, moves_nulls, .. } = self.chunked.extras[extra] else { continue };
            let (pool, starts) = pools::shuffle_pool(&self.chunked, column, moves_nulls).await?;
            Arc::make_mut(&mut self.chunked).extras[extra] =
                ExtraColumn::ShufflePosition { column, moves_nulls, starts };
            if let Treatment::Masked { steps, .. } = &mut self.treatments[column] {
                let mask = Mask::with_pool(&steps[0].rule, &column_spec(&self.table.columns[column]), key, Some(&pool));
                steps[0].action = ColumnAction::Shuffle(mask.map_err(Error::internal)?.into());
            }
        }
        Ok(())
    }

    fn column(&self, column: usize) -> Expr {
        ident(&self.table.columns[column].name)
    }

    fn step(&self, column: usize, step: &RuleStep) -> Expr {
        let call = |mask: &Arc<Mask>, row: Vec<Expr>| {
            mask_udf(mask.clone(), self.table.label(column)).call([vec![self.column(column)], row].concat())
        };
        match &step.action {
            ColumnAction::Keep => self.column(column),
            ColumnAction::Mask(mask, _) if step.rule.reads_masked_columns() => {
                let masked = |other: usize| match self.feeds_text_rule(other) {
                    true => self.output(other).unalias(),
                    false => lit(ScalarValue::Utf8(None)),
                };
                call(mask, self.quotable_columns().flat_map(|other| [self.column(other), masked(other)]).collect())
            }
            ColumnAction::Mask(mask, inputs) => call(mask, inputs.iter().map(|&input| self.column(input)).collect()),
            ColumnAction::Shuffle(mask) => {
                let within = step.rule.row_columns().filter_map(|(_, name)| find_column(&self.table, name));
                let position = ident(ExtraColumn::position_column_name(column));
                call(mask, [position].into_iter().chain(within.map(|other| self.column(other))).collect())
            }
            ColumnAction::Sql(sql) => sql.expr.clone(),
        }
    }

    /// The masked columns whose values could also appear in the row's free text.
    fn quotable_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.treatments.len()).filter(|&column| {
            let steps = self.treatments[column].steps();
            let ty = &self.table.columns[column].ty;
            let is_plain = !ty.is_nested()
                && !matches!(ty, Type::Null | Type::Json | Type::Bytes { .. } | Type::Boolean | Type::Uuid);
            is_plain && !steps.is_empty() && !steps.iter().any(|step| step.rule.masks_text_or_documents())
        })
    }

    /// Whether a `text` rule receives this column's masked values. It does not receive shuffled or random values, which
    /// are not determined by the row.
    fn feeds_text_rule(&self, column: usize) -> bool {
        let depends_only_on_row =
            |step: &RuleStep| step.is_repeatable() && !matches!(step.action, ColumnAction::Shuffle(_));
        self.has_text_rule
            && self.treatments[column].steps().iter().all(depends_only_on_row)
            && self.quotable_columns().any(|quotable| quotable == column)
    }

    fn masked_column_name(column: usize) -> String {
        format!("_veilflow_masked_{column}")
    }

    /// The expression for a column's output. A column that is needed twice is masked once, in an earlier projection.
    fn output(&self, column: usize) -> Expr {
        match self.feeds_text_rule(column) {
            true => ident(Self::masked_column_name(column)).alias(&self.table.columns[column].name),
            false => self.masked(column),
        }
    }

    fn masked(&self, column: usize) -> Expr {
        let output = match self.treatments[column].steps() {
            [] if self.screened.contains(&column) => {
                let data_type = self.chunked.base_scan.schema.field(column).data_type().clone();
                screen_udf(self.table.label(column), data_type).call(vec![self.column(column)])
            }
            [] => return self.column(column),
            [only] => self.step(column, only),
            [others @ .., last] => {
                let branches = others
                    .iter()
                    .filter_map(|step| Some((step.when.clone()?.expr.into(), self.step(column, step).into())));
                Expr::Case(Case::new(None, branches.collect(), Some(self.step(column, last).into())))
            }
        };
        output.alias(&self.table.columns[column].name)
    }

    /// Builds a plan that reads only the columns that `outputs` need.
    fn select(&self, outputs: Vec<Expr>) -> Result<LogicalPlan> {
        let schema = datafusion_catalog::TableProvider::schema(&*self.chunked);
        let mut names: BTreeSet<&str> =
            outputs.iter().flat_map(Expr::column_refs).map(|column| column.name.as_str()).collect();
        let reused = (0..self.treatments.len())
            .filter(|&column| self.has_text_rule && names.remove(Self::masked_column_name(column).as_str()));
        let masked: Vec<Expr> =
            reused.map(|column| self.masked(column).unalias().alias(Self::masked_column_name(column))).collect();
        let read =
            masked.iter().flat_map(Expr::column_refs).map(|column| column.name.as_str()).chain(names.iter().copied());
        let read: BTreeSet<usize> = read.map(|name| schema.index_of(name)).collect::<Result<_, _>>()?;
        let name = TableReference::bare(self.table.name.to_string());
        let source = provider_as_source(self.chunked.clone());
        let mut plan = LogicalPlanBuilder::scan(name, source, Some(read.into_iter().collect()))?;
        if !masked.is_empty() {
            plan = plan.project(names.into_iter().map(ident).chain(masked))?;
        }
        plan.project(outputs)?.build()
    }

    /// Like [`Self::select`], but names each output after its position, so that outputs may be repeated.
    fn select_numbered(&self, outputs: impl Iterator<Item = Expr>) -> Result<LogicalPlan> {
        self.select(outputs.enumerate().map(|(position, output)| output.alias(position.to_string())).collect())
    }

    /// The columns that are sent to the target, as indexes into the source's table.
    pub fn carried(&self) -> impl Iterator<Item = usize> {
        (0..self.treatments.len()).filter(|&column| self.treatments[column].is_carried())
    }

    /// Converts indexes into the source's table to positions in the masked rows.
    pub fn output_positions(&self, columns: &[usize]) -> Vec<usize> {
        let carried: Vec<usize> = self.carried().collect();
        columns.iter().map(|column| carried.partition_point(|carried_column| carried_column < column)).collect()
    }

    /// A hash that is equal for two plans whose chunks hold the same rows of an unchanged table. `None` if a chunk's
    /// masked values also depend on other rows.
    pub fn layout_hash(&self) -> Option<String> {
        if self.steps().any(|step| matches!(step.action, ColumnAction::Shuffle(_)) || step.rule.text("from").is_some())
        {
            return None;
        }
        let chunked = &self.chunked;
        let mut hasher = blake3::Hasher::new();
        self.chunks().iter().for_each(|chunk| _ = hasher.update(format!("{:?}", chunk.part).as_bytes()));
        for rows in chunked.base_scan.rows.iter().chain(chunked.nulled.iter().map(|(_, rows)| rows)) {
            rows.serialize_into(&mut hasher).ok()?;
        }
        Some(hasher.finalize().to_hex()[..32].into())
    }

    pub fn selects_all_rows(&self) -> bool {
        self.chunked.base_scan.rows.is_none()
    }

    /// A plan for the masked rows, as the target receives them.
    pub fn masked_rows(&self) -> Result<LogicalPlan> {
        self.select(self.carried().map(|column| self.output(column)).collect())
    }

    /// A plan for the masked values of `columns`, which may contain duplicates.
    pub fn masked_columns(&self, columns: &[usize]) -> Result<LogicalPlan> {
        self.select_numbered(columns.iter().map(|&column| self.output(column).unalias()))
    }

    /// A plan for the unmasked values of `columns`, which may contain duplicates.
    pub fn real_columns(&self, columns: &[usize]) -> Result<LogicalPlan> {
        self.select_numbered(columns.iter().map(|&column| self.column(column)))
    }

    /// A plan with two outputs for each of `columns`: the source value and the masked value.
    pub fn before_and_after(&self, columns: &[usize]) -> Result<LogicalPlan> {
        let pair = |&column: &usize| {
            [
                self.column(column).alias(format!("before {column}")),
                self.output(column).unalias().alias(format!("after {column}")),
            ]
        };
        self.select(columns.iter().flat_map(pair).collect())
    }

    /// The complete plan, including the write. `table` is the table's index in the run.
    pub fn logical_plan(&self, table: usize, destination: String) -> Result<LogicalPlan> {
        let node = WriteNode { input: self.masked_rows()?, table, destination, chunks: self.chunks().len() };
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }
}
