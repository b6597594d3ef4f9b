//! Finds the tables that a delete may change and the references to them, and checks that the delete is safe.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::{StreamExt, TryStreamExt, stream};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use veilflow_connectors::{
    ArchivedTable, Batches, Budget, Catalog, ChunkRange, Column, Diagnostic, Error, Link, Load, ROW_ID, Result, RowSet,
    Source, Table, Type, in_parallel,
};
use veilflow_planner::{ChunkedTable, Findings, Plan, TypeCheckDepth};

use super::restore_rules::RestoreRules;

/// The most rows that one transaction deletes, unless their references form a cycle.
pub const MAX_TRANSACTION_ROWS: usize = 100_000;

pub struct DeleteScope {
    pub tables: Vec<SelectedTable>,
}

/// A table that has selected rows.
pub struct SelectedTable {
    /// The table's current definition in the source.
    pub table: Table,
    /// The archived columns, followed by the row's number.
    pub load: Load,
    pub key: Vec<String>,
    pub rows: u64,
    pub references: Vec<ChildReference>,
    pub restore_rules: RestoreRules,
    /// The number of the table's first row. The selected rows of all tables are numbered consecutively.
    first_number: u64,
    archived: Arc<ChunkedTable>,
}

/// A foreign key, or a relationship in the flow, that refers to a table with selected rows.
pub struct ChildReference {
    pub child: Table,
    /// The child's index in [`DeleteScope`], if the child has selected rows too.
    pub child_index: Option<usize>,
    /// Pairs of a child column and the parent column that it refers to.
    pub columns: Vec<(String, String)>,
    pub when: Option<String>,
}

pub fn number_column() -> Column {
    Column { nullable: false, ..Column::new(ROW_ID, Type::signed(64)) }
}

fn numbered(batch: Option<&RecordBatch>, numbers: impl Iterator<Item = u64>) -> Result<RecordBatch> {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers.map(|number| number as i64)));
    let columns = batch.into_iter().flat_map(|batch| batch.schema_ref().fields().iter().zip(batch.columns()));
    let columns = columns.map(|(field, values)| (field.name().as_str(), values.clone())).chain([(ROW_ID, numbers)]);
    RecordBatch::try_from_iter(columns).map_err(Error::internal)
}

pub fn numbers_as_batches(numbers: RowSet) -> Batches {
    stream::iter(numbers).chunks(Budget::BATCH_ROWS).map(|numbers| numbered(None, numbers.into_iter())).boxed()
}

/// The rows for one transaction.
pub struct TransactionRows(Vec<RecordBatch>);

impl TransactionRows {
    /// Returns `None` when no rows are left.
    pub async fn next(batches: &mut Batches, budget: Budget) -> Result<Option<Self>> {
        let mut collected = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        while rows < MAX_TRANSACTION_ROWS
            && bytes < budget.working_bytes()
            && let Some(batch) = batches.try_next().await?
        {
            rows += batch.num_rows();
            bytes += batch.get_array_memory_size();
            collected.push(batch);
        }
        Ok((rows > 0).then_some(Self(collected)))
    }

    pub fn batches(&self) -> Batches {
        stream::iter(self.0.clone()).map(Ok).boxed()
    }
}

impl SelectedTable {
    async fn open(
        source: &dyn Source,
        archive: &Arc<dyn Source>,
        recorded: &ArchivedTable,
        first_number: u64,
        budget: Budget,
    ) -> Result<Self, Diagnostic> {
        let find =
            |source: &dyn Source| source.catalog().tables.iter().find(|table| table.name == recorded.name).cloned();
        let missing_table =
            || Diagnostic::error(format!("the source has no table {}", recorded.name), "make a new archive");
        let (table, archived) = find(source).zip(find(&**archive)).ok_or_else(missing_table)?;
        let key = check_table(&table, &archived)?;
        let mut archived = ChunkedTable::open(archive, &archived, TypeCheckDepth::Quick, budget).await?;
        archived
            .chunks
            .retain(|chunk| matches!(chunk.part, ChunkRange::Pieces { file, .. } if file < recorded.selected_files));
        let mut staged = (*archived.base_scan.table).clone();
        staged.columns.push(number_column());
        let load = Load::of(staged);
        let rows = recorded.selected_rows;
        Ok(Self {
            table,
            load,
            key,
            rows,
            references: Vec::new(),
            restore_rules: RestoreRules::default(),
            first_number,
            archived: archived.into(),
        })
    }

    pub fn numbers(&self) -> std::ops::Range<u64> {
        self.first_number..self.first_number + self.rows
    }

    /// Reads the selected rows whose numbers `is_wanted` accepts, and appends each row's number.
    pub fn read(&self, is_wanted: impl Fn(u64) -> bool + Send + 'static) -> Batches {
        let table = self.archived.clone();
        let columns = (0..self.table.columns.len()).collect::<Vec<_>>();
        let batches = stream::iter(0..table.chunks.len()).flat_map(move |chunk| table.read(columns.clone(), chunk));
        let mut next = self.first_number;
        let batches = batches.map(move |batch| {
            let batch = batch?;
            let first = next;
            next += batch.num_rows() as u64;
            let wanted: BooleanArray = (first..next).map(|number| Some(is_wanted(number))).collect();
            filter_record_batch(&numbered(Some(&batch), first..next)?, &wanted).map_err(Error::internal)
        });
        // The next rows are decoded while the database works on these.
        stream::once(async { in_parallel(vec![batches.boxed()], 1) }).flatten().fuse().boxed()
    }
}

impl DeleteScope {
    pub async fn new(plan: &Plan, archive: &Arc<dyn Source>, budget: Budget) -> Result<Self, Findings> {
        let mut findings = Findings::default();
        let record = archive.archive().cloned().unwrap_or_default();
        if !plan.source.is_origin(&record.source_lineage) {
            let message = format!("the archive came from {}, and the flow's source is another database", record.source);
            findings.error(None, message, "use the flow whose source this archive was made from");
            return Err(findings);
        } else if !record.has_start {
            let help = "give the flow `access.start`, and make a new archive";
            findings.error(None, "the archive's flow had no `start`, so none of its rows is selected", help);
        }
        let is_incomplete = |table: &&Table| table.columns.iter().any(|column| column.is_masked || column.absent);
        for table in archive.catalog().tables.iter().filter(is_incomplete) {
            let message = format!(
                "the archive has masked or excluded columns of {}, and so could not restore its rows",
                table.name
            );
            findings.error(None, message, "make an archive with no `mask` and no `exclude`");
        }
        findings.add_all(None, plan.source.catalog().hidden_keys_reason.clone());
        let has_selected_rows =
            |table: &&Table| record.tables.iter().any(|other| other.name == table.name && other.selected_rows > 0);
        for table in plan.source.catalog().tables.iter().filter(has_selected_rows) {
            if let Some(column) = table.columns.iter().position(Column::copies_large_objects) {
                let message =
                    format!("{} refers to large objects, which an archive does not hold", table.label(column));
                findings.error(None, message, "convert the column to `bytea` with `lo_get`, and archive again");
            }
        }
        let links: Vec<Link> = plan.subset.edges.iter().map(|edge| edge.link.clone()).collect();
        let (mut scope, obstacles) = Self::of_selected_rows(&*plan.source, archive, &links, budget).await;
        findings.add_all(None, obstacles);
        let definitions =
            plan.source.definitions().await.map_err(|error| findings.add(None, error)).unwrap_or_default();
        for selected in &mut scope.tables {
            selected.restore_rules = RestoreRules::of(&selected.table, &definitions);
        }
        findings.add_all(None, super::triggers::check_triggers(&scope, &definitions));
        findings.into_result().map(|_| scope)
    }

    /// Also returns the reason for each table that is left out. `links` are relationships to add to the foreign keys.
    pub async fn of_selected_rows(
        source: &dyn Source,
        archive: &Arc<dyn Source>,
        links: &[Link],
        budget: Budget,
    ) -> (Self, Vec<Diagnostic>) {
        let mut scope = Self { tables: Vec::new() };
        let mut obstacles = Vec::new();
        let recorded_tables = archive.archive().map(|record| &record.tables[..]).unwrap_or_default();
        for recorded in recorded_tables.iter().filter(|recorded| recorded.selected_rows > 0) {
            let first_number = scope.tables.last().map_or(0, |last| last.numbers().end);
            match SelectedTable::open(source, archive, recorded, first_number, budget).await {
                Ok(table) => scope.tables.push(table),
                Err(obstacle) => obstacles.push(obstacle),
            }
        }
        scope.find_references(source.catalog(), links);
        (scope, obstacles)
    }

    fn find_references(&mut self, catalog: &Catalog, links: &[Link]) {
        let indexes: std::collections::HashMap<_, _> =
            self.tables.iter().map(|selected| selected.table.name.clone()).zip(0..).collect();
        let names = |table: &Table, columns: &[usize]| {
            columns.iter().map(|&column| table.columns[column].name.clone()).collect()
        };
        let declared = (catalog.tables.iter().chain(&catalog.external_children))
            .flat_map(|child| child.foreign_keys.iter().map(move |key| (child, key)))
            .map(|(child, key)| (child, key.columns.clone(), &key.parent, key.parent_columns.clone(), None));
        let added = links.iter().map(|link| {
            let columns = names(&link.child, &link.child_columns);
            let parent_names = names(&link.parent, &link.parent_columns);
            (&*link.child, columns, &link.parent.name, parent_names, link.when.clone())
        });
        for (child, columns, parent, parent_names, when) in declared.chain(added) {
            let Some(&parent) = indexes.get(parent) else { continue };
            let references: &mut Vec<ChildReference> = &mut self.tables[parent].references;
            let columns: Vec<_> = columns.into_iter().zip(parent_names).collect();
            let is_same = |known: &ChildReference| known.child.name == child.name && known.columns == columns;
            if !references.iter().any(|known| is_same(known) && known.when.is_none()) {
                let child_index = indexes.get(&child.name).copied();
                references.push(ChildReference { child: child.clone(), child_index, columns, when });
            }
        }
    }

    pub fn is_child(&self, child: usize, parent: usize) -> bool {
        self.tables[parent].references.iter().any(|reference| reference.child_index == Some(child))
    }

    /// Whether a table with selected rows refers to this one.
    pub fn has_children(&self, table: usize) -> bool {
        self.tables[table].references.iter().any(|reference| reference.child_index.is_some())
    }

    /// Returns the strongly connected groups of tables, children first, each with whether it contains a cycle.
    pub fn children_first(&self) -> Vec<(Vec<usize>, bool)> {
        let mut graph = DiGraph::<(), (), usize>::default();
        let nodes: Vec<_> = self.tables.iter().map(|_| graph.add_node(())).collect();
        for (table, &parent) in self.tables.iter().zip(&nodes) {
            for child in table.references.iter().filter_map(|reference| reference.child_index) {
                graph.add_edge(parent, nodes[child], ());
            }
        }
        let group = |group: Vec<petgraph::graph::NodeIndex<usize>>| {
            let is_cycle = group.len() > 1 || graph.contains_edge(group[0], group[0]);
            (group.iter().map(|node| node.index()).collect(), is_cycle)
        };
        kosaraju_scc(&graph).into_iter().map(group).collect()
    }
}

/// Checks that a table still matches its archive, and returns the key that identifies its rows.
fn check_table(table: &Table, archived: &Table) -> Result<Vec<String>, Diagnostic> {
    if let Some(unseen) = &table.hidden_columns_reason {
        let help = "grant the database user SELECT on the table, and make a new archive";
        return Err(Diagnostic::error(&unseen.message, help));
    }
    let missing_column = |table: &Table, other: &Table| {
        other.columns.iter().find(|column| table.column_index(&column.name).is_none()).map(|column| column.name.clone())
    };
    if let Some(column) = missing_column(archived, table).or_else(|| missing_column(table, archived)) {
        let message = format!("the column {} is in only one of the source and the archive", table.name.label(&column));
        return Err(Diagnostic::error(message, "make a new archive, with no column excluded"));
    }
    let type_of = |table: &Table, name: &str| Some(table.column(name)?.native.as_ref()?.type_name.clone());
    // With a narrower type, an archived value could be rounded so that it equals a value that has changed.
    let has_new_type = |column: &&Column| type_of(table, &column.name) != type_of(archived, &column.name);
    if let Some(column) = table.columns.iter().find(has_new_type) {
        let message = format!("{} has changed its type since it was archived", table.name.label(&column.name));
        return Err(Diagnostic::error(message, "make a new archive"));
    }
    let no_key =
        || Diagnostic::error(format!("{} has no key to identify its rows", table.name), "give it a primary key");
    Ok(table.row_key().ok_or_else(no_key)?.into_iter().map(|column| table.columns[column].name.clone()).collect())
}
