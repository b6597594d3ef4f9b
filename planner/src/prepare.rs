//! Prepares each table for planning: determines its column types, its chunks and its columns' treatments.

use std::collections::BTreeMap;
use std::sync::Arc;

use veilflow_connectors::{Carried, Chunk, Source, Table, Type, ValueForm};
use veilflow_udfs::{Kind, PolicyTrait};

use crate::constraints::{column_spec, is_masked_as_text};
use crate::flow::{Masking, Unlisted};
use crate::keys::KeyLinks;
use crate::names::ColumnId;
use crate::sampling::{self, Sample, TypeCheckDepth};
use crate::treatment::ColumnPlanner;
use crate::{Findings, Place, Treatment, row_order, unlisted};

pub struct PreparedTable {
    /// The table with its final column types. Columns that are never read are marked as absent.
    pub table: Arc<Table>,
    pub treatments: Vec<Treatment>,
    /// The form, verbatim or decoded, in which each column would be read.
    pub forms: Vec<Carried>,
    /// The columns whose source values rules read in SQL, through an option or in a shuffle.
    pub inputs: Vec<usize>,
    pub chunks: Vec<Chunk>,
    /// Whether the table's rows can be read.
    pub is_readable: bool,
    /// Whether the row order would reveal the real values of a masked serial number.
    pub needs_reordering: bool,
}

pub struct TablePreparer<'a> {
    pub source: &'a dyn Source,
    pub place: Place,
    pub column_planner: &'a ColumnPlanner<'a>,
    pub masking: Option<&'a Masking>,
    pub depth: TypeCheckDepth,
    /// Whether values that no mask reads can go to the target undecoded.
    pub may_pass_verbatim: bool,
    /// Whether unmasked values must be read exactly as stored, for an archive or for comparison with the copy.
    pub keeps_stored_form: bool,
}

impl TablePreparer<'_> {
    /// Returns `None` if the table cannot be read. `is_loaded` is true if all its rows will be written.
    pub async fn prepare(&self, index: usize, is_loaded: bool, findings: &mut Findings) -> Option<PreparedTable> {
        let column_planner = self.column_planner;
        let declared = &self.column_planner.selection.catalog.tables[index];
        let ids = || (0..declared.columns.len()).map(|column| (index, column));
        let inputs: Vec<usize> = ids().flat_map(|id| column_planner.inputs(id)).collect();
        let read: Vec<usize> = ids()
            .filter(|&id| column_planner.masking(id).is_some() || column_planner.unmasked(id).is_carried())
            .map(|id| id.1)
            .collect();
        let obstacles =
            read.iter().map(|&column| &declared.columns[column].unreadable_reason).chain([&declared.unreadable_reason]);
        let obstacles: Vec<_> = obstacles.flatten().collect();
        findings.add_all(self.place, obstacles.iter().copied().cloned());
        if declared.unreadable_reason.is_some() {
            return None;
        }
        findings.add_all(None, declared.hidden_columns_reason.clone());
        if declared.has_history {
            let message = format!("{} is system-versioned, and its history is not copied", declared.name);
            findings.warning(
                None,
                message,
                "to copy its history, copy a view that selects from it `FOR SYSTEM_TIME ALL`",
            );
        }
        if read.is_empty() {
            findings.error(
                self.place,
                format!("{} has no columns to copy", declared.name),
                "add the table to `access.skip`",
            );
        }
        let has_serial_rule =
            |id: &ColumnId| column_planner.rules(*id).iter().any(|placed| placed.rule.has(PolicyTrait::HidesSerials));
        let serials: Vec<usize> = if is_loaded && obstacles.is_empty() {
            ids().filter(has_serial_rule).map(|id| id.1).collect()
        } else {
            Vec::new()
        };
        // A read error is ignored here, because it is reported below.
        let sample = if serials.is_empty() { None } else { Sample::read(self.source, declared, &serials).await.ok() };
        let needs_reordering =
            sample.is_some_and(|sample| serials.iter().any(|&column| row_order::is_ascending(&sample.values(column))));
        let form = |id: (usize, usize)| {
            let is_screened = self.masking.is_some_and(|masking| masking.unlisted == Unlisted::Check)
                && matches!(column_planner.unmasked(id), Treatment::Copied)
                && unlisted::is_screened(&declared.columns[id.1]);
            let may_be_verbatim = self.may_pass_verbatim
                && self.source.supports_verbatim(declared, id.1)
                && !((is_screened || needs_reordering) && self.source.capabilities().verbatim_in_blocks);
            let is_verbatim = may_be_verbatim && column_planner.masking(id).is_none() && !inputs.contains(&id.1);
            Carried { column: id.1, form: if is_verbatim { ValueForm::Verbatim } else { ValueForm::Neutral } }
        };
        let forms: Vec<Carried> = ids().map(form).collect();

        let mut table = declared.clone();
        let mut inspected = declared.clone();
        let mut chunks = Vec::new();
        let mut diagnostics = Vec::new();
        for (column, id) in table.columns.iter_mut().zip(ids()).filter(|(column, _)| column.is_guessed) {
            // Digits in a text file are read as a number, unless the column's rule is for text, such as `credit_card`.
            let mut rules = column_planner.rules(id).iter();
            if matches!(column.ty, Type::Integer { .. }) && rules.any(|placed| is_masked_as_text(&placed.rule, column))
            {
                column.ty = Type::TEXT;
            }
        }
        let resolve_types = async {
            if !obstacles.is_empty() {
                return Ok(());
            }
            let decoded: Vec<usize> =
                read.into_iter().filter(|&column| forms[column].form == ValueForm::Neutral).collect();
            let is_verbatim = |column: &usize| {
                self.keeps_stored_form && column_planner.masking((index, *column)).is_none() && !inputs.contains(column)
            };
            let (verbatim, others): (Vec<usize>, Vec<usize>) = decoded.iter().copied().partition(is_verbatim);
            self.source.widen_lossy_to_text(&mut table, &verbatim).await?;
            diagnostics = self.source.inspect(&mut table, &others).await?;
            inspected = table.clone();
            chunks = self.source.chunks(declared).await?;
            sampling::widen(self.source, &mut table, decoded, &chunks, self.depth).await
        };
        let is_readable =
            resolve_types.await.map_err(|error| findings.add(self.place, error)).is_ok() && obstacles.is_empty();
        findings.add_all(None, diagnostics);
        warn_about_widening(&inspected, &table, findings);
        let loose_types = self.source.capabilities().loose_types;
        let treatments: Vec<Treatment> =
            ids().map(|id| column_planner.treatment(id, &table, loose_types, findings)).collect();
        ids().for_each(|id| table.columns[id.1].absent = column_planner.selection.is_left_out(id));
        Some(PreparedTable { table: Arc::new(table), treatments, forms, inputs, chunks, is_readable, needs_reordering })
    }
}

fn warn_about_widening(declared: &Table, widened: &Table, findings: &mut Findings) {
    for (declared_column, wider) in
        declared.columns.iter().zip(&widened.columns).filter(|(declared_column, wider)| declared_column.ty != wider.ty)
    {
        let label = declared.name.label(&declared_column.name);
        let message = match declared_column.ty {
            Type::Null if matches!(wider.ty, Type::Integer { .. }) => continue,
            Type::Null => format!("{label} has no declared type, so all its values are read as {}", wider.ty),
            _ => format!("{label} holds values that {} cannot, so it is read as {}", declared_column.ty, wider.ty),
        };
        let help = "each value keeps its digits or bytes, but an archive or another system gets them all \
                    in that one type; correct those values in the source to get the usual type";
        findings.warning(None, message, help);
    }
}

/// Reports linked columns of different types. A number and its text are masked differently, which would break the join.
pub fn check_linked_types(
    links: &KeyLinks,
    column_planner: &ColumnPlanner,
    tables: &BTreeMap<usize, PreparedTable>,
    findings: &mut Findings,
) {
    let masked_kind = |(table, column): (usize, usize)| {
        let prepared = tables.get(&table)?;
        let step =
            prepared.treatments[column].steps().first().filter(|_| prepared.table.columns[column].ty != Type::Null)?;
        Some(match column_spec(&prepared.table.columns[column]).kind {
            Kind::Decimal => Kind::Integer,
            Kind::Uuid if step.rule.has(PolicyTrait::MasksUuidAsText) => Kind::Text,
            Kind::IpAddress | Kind::MacAddress => Kind::Text,
            kind => kind,
        })
    };
    for (child, parent) in links.copied(column_planner.selection) {
        if masked_kind(child).zip(masked_kind(parent)).is_some_and(|(child, parent)| child != parent) {
            let [child_label, parent_label] = [child, parent].map(|id| column_planner.selection.label(id));
            let message =
                format!("{child_label} refers to {parent_label}, but their types differ, and would mask differently");
            let place = column_planner.rules(child).first().map(|placed| placed.place);
            findings.error(place, message, "give both the same type in the source, or use `keep`");
        }
    }
}
