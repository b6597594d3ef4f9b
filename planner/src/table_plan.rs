//! The plan of one table: a scan with a projection, masking functions, and a write.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion_catalog::default_table_source::provider_as_source;
use datafusion_common::{Result, ScalarValue, TableReference};
use datafusion_expr::{Case, Expr, Extension, LogicalPlan, LogicalPlanBuilder, ident, lit};
use veilflow_connectors::{Chunk, Error, RowSet, Table, Type};
use veilflow_udfs::{Key, Mask, mask_udf};

use crate::names::find_column;
use crate::preconditions::slot;
use crate::scan::{ChunkedTable, Extra};
use crate::treatment::{Action, RuleStep};
use crate::unlisted::watch_udf;
use crate::{Treatment, WriteNode, pools};

#[derive(Clone)]
pub struct TablePlan {
    /// As the source has it, with the columns that are never read marked as absent.
    pub table: Arc<Table>,
    /// One for each of its columns.
    pub treatments: Vec<Treatment>,
    /// Unlisted columns whose every value the run screens.
    pub(crate) watched: Vec<usize>,
    pub(crate) has_text_rule: bool,
    pub(crate) chunked: Arc<ChunkedTable>,
}

/// The rows of a table that a subset takes.
#[derive(Clone, Default)]
pub struct Rows {
    /// `None` for all.
    pub ids: Option<Arc<RowSet>>,
    /// Those of `ids` that are to have chunks of their own, before the others.
    pub apart: Option<Arc<RowSet>>,
    /// Columns that become NULL, each with the rows in which it does.
    pub nulled: Vec<(usize, Arc<RowSet>)>,
}

impl TablePlan {
    pub fn chunks(&self) -> &[Chunk] {
        &self.chunked.chunks
    }

    pub fn estimated_rows(&self) -> u64 {
        let of_chunks = || self.chunks().iter().map(|chunk| chunk.estimated_rows).sum();
        self.chunked.whole.rows.as_ref().map_or_else(of_chunks, |rows| rows.len())
    }

    /// Narrows the plan to some rows, and then reads the values that its shuffles deal out.
    pub async fn bind(&mut self, rows: Rows, key: &Key) -> Result<(), Error> {
        let Some((all, first)) = rows.ids.as_ref().zip(rows.apart.clone()).filter(|(_, first)| !first.is_empty())
        else {
            return self.bind_to(self.chunked.chunks_of(rows.ids.as_deref()).await?, rows, key).await;
        };
        let mut chunks = self.chunked.chunks_of(Some(&first)).await?;
        let others = Arc::new(&**all - &*first);
        let count = chunks.len();
        if !others.is_empty() {
            chunks.extend(self.chunked.chunks_of(Some(&others)).await?);
        }
        Arc::make_mut(&mut self.chunked).divided = Some((count, [first, others]));
        self.bind_to(chunks, rows, key).await
    }

    /// How many chunks hold the rows that were set apart, and how many those are.
    pub fn apart(&self) -> (usize, u64) {
        self.chunked.divided.as_ref().map_or((0, 0), |(chunks, [rows, _])| (*chunks, rows.len()))
    }

    pub fn rows(&self) -> Rows {
        Rows { ids: self.chunked.whole.rows.clone(), apart: None, nulled: self.chunked.nulled.clone() }
    }

    /// The same, with the chunks that another plan of this snapshot has found.
    pub async fn bind_to(&mut self, chunks: Vec<Chunk>, rows: Rows, key: &Key) -> Result<(), Error> {
        let chunked = Arc::make_mut(&mut self.chunked);
        (chunked.chunks, chunked.whole.rows, chunked.nulled) = (chunks, rows.ids, rows.nulled);
        for extra in 0..self.chunked.extras.len() {
            let Extra::Place { column, deals_nulls, .. } = self.chunked.extras[extra] else { continue };
            let (pool, starts) = pools::deck(&self.chunked, column, deals_nulls).await?;
            Arc::make_mut(&mut self.chunked).extras[extra] = Extra::Place { column, deals_nulls, starts };
            if let Treatment::Masked { steps, .. } = &mut self.treatments[column] {
                let mask = Mask::with_pool(&steps[0].rule, &slot(&self.table.columns[column]), key, Some(&pool));
                steps[0].action = Action::Shuffle(mask.map_err(Error::internal)?.into());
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
            Action::Keep => self.column(column),
            Action::Mask(mask, _) if step.rule.reads_masked_columns() => {
                let pair = |other: usize| {
                    [
                        self.column(other),
                        if self.is_echoed(other) { self.output(other).unalias() } else { lit(ScalarValue::Utf8(None)) },
                    ]
                };
                call(mask, self.facts().flat_map(pair).collect())
            }
            Action::Mask(mask, inputs) => call(mask, inputs.iter().map(|&input| self.column(input)).collect()),
            Action::Shuffle(mask) => {
                let within = step.rule.row_columns().filter_map(|(_, name)| find_column(&self.table, name));
                call(
                    mask,
                    [ident(Extra::name_of_place(column))]
                        .into_iter()
                        .chain(within.map(|other| self.column(other)))
                        .collect(),
                )
            }
            Action::Sql(sql) => sql.expr.clone(),
        }
    }

    /// The masked columns whose values the row's prose could repeat.
    fn facts(&self) -> impl Iterator<Item = usize> {
        (0..self.treatments.len()).filter(|&column| {
            let steps = self.treatments[column].steps();
            let ty = &self.table.columns[column].ty;
            let is_plain = !ty.is_nested()
                && !matches!(ty, Type::Null | Type::Json | Type::Bytes { .. } | Type::Boolean | Type::Uuid);
            is_plain && !steps.is_empty() && !steps.iter().any(|step| step.rule.is_for_containers())
        })
    }

    /// Whether a `text` rule is given this column's masked values. Those that are not the row's own, it leaves out.
    fn is_echoed(&self, column: usize) -> bool {
        let is_of_row = |step: &RuleStep| step.is_repeatable() && !matches!(step.action, Action::Shuffle(_));
        self.has_text_rule
            && self.treatments[column].steps().iter().all(is_of_row)
            && self.facts().any(|fact| fact == column)
    }

    fn name_of_masked(column: usize) -> String {
        format!("_veilflow_masked_{column}")
    }

    /// A column as the target gets it. One that is needed twice is masked once, in a step before.
    fn output(&self, column: usize) -> Expr {
        match self.is_echoed(column) {
            true => ident(Self::name_of_masked(column)).alias(&self.table.columns[column].name),
            false => self.masked(column),
        }
    }

    fn masked(&self, column: usize) -> Expr {
        let output = match self.treatments[column].steps() {
            [] if self.watched.contains(&column) => {
                let data_type = self.chunked.whole.schema.field(column).data_type().clone();
                watch_udf(self.table.label(column), data_type).call(vec![self.column(column)])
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

    /// Reads no more columns than `outputs` need.
    fn select(&self, outputs: Vec<Expr>) -> Result<LogicalPlan> {
        let schema = datafusion_catalog::TableProvider::schema(&*self.chunked);
        let mut names: BTreeSet<&str> =
            outputs.iter().flat_map(Expr::column_refs).map(|column| column.name.as_str()).collect();
        let echoed = (0..self.treatments.len())
            .filter(|&column| self.has_text_rule && names.remove(Self::name_of_masked(column).as_str()));
        let masked: Vec<Expr> =
            echoed.map(|column| self.masked(column).unalias().alias(Self::name_of_masked(column))).collect();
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

    /// The columns that the target is sent, by their indexes in the source's table.
    pub fn carried(&self) -> impl Iterator<Item = usize> {
        (0..self.treatments.len()).filter(|&column| self.treatments[column].is_carried())
    }

    /// The places of some of those columns in the masked rows.
    pub fn places(&self, columns: &[usize]) -> Vec<usize> {
        let carried: Vec<usize> = self.carried().collect();
        columns.iter().map(|column| carried.partition_point(|carried_column| carried_column < column)).collect()
    }

    /// The same for two plans whose chunks hold the same rows of an unchanged table; `None` if a chunk's masked values
    /// depend on other rows too.
    pub fn layout(&self) -> Option<String> {
        let mut steps = self.treatments.iter().flat_map(Treatment::steps);
        if steps.any(|step| matches!(step.action, Action::Shuffle(_)) || step.rule.text("from").is_some()) {
            return None;
        }
        let chunked = &self.chunked;
        let mut hasher = blake3::Hasher::new();
        self.chunks().iter().for_each(|chunk| _ = hasher.update(format!("{:?}", chunk.part).as_bytes()));
        for rows in chunked.whole.rows.iter().chain(chunked.nulled.iter().map(|(_, rows)| rows)) {
            rows.serialize_into(&mut hasher).ok()?;
        }
        Some(hasher.finalize().to_hex()[..32].into())
    }

    pub fn takes_all_rows(&self) -> bool {
        self.chunked.whole.rows.is_none()
    }

    /// Scans and masks: the rows as the target gets them.
    pub fn masked_rows(&self) -> Result<LogicalPlan> {
        self.select(self.carried().map(|column| self.output(column)).collect())
    }

    /// The same for some columns alone, any of them more than once.
    pub fn masked_columns(&self, columns: &[usize]) -> Result<LogicalPlan> {
        self.select(
            columns
                .iter()
                .zip(0..)
                .map(|(&column, place)| self.output(column).unalias().alias(format!("{place}")))
                .collect(),
        )
    }

    /// Some columns as they are read, any of them more than once.
    pub fn real_columns(&self, columns: &[usize]) -> Result<LogicalPlan> {
        self.select(
            columns.iter().zip(0..).map(|(&column, place)| self.column(column).alias(format!("{place}"))).collect(),
        )
    }

    /// Two columns for each of `columns`: as it is read, and as the target gets it.
    pub fn before_and_after(&self, columns: &[usize]) -> Result<LogicalPlan> {
        let pair = |&column: &usize| {
            [
                self.column(column).alias(format!("before {column}")),
                self.output(column).unalias().alias(format!("after {column}")),
            ]
        };
        self.select(columns.iter().flat_map(pair).collect())
    }

    /// The whole plan, as the `table`th of its run.
    pub fn logical_plan(&self, table: usize, destination: String) -> Result<LogicalPlan> {
        let node = WriteNode::new(self.masked_rows()?, table, destination, self.chunks().len());
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }
}
