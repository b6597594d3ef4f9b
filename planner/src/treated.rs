//! Settles each table's types and chunks, and gives its columns their treatments.

use std::collections::BTreeMap;
use std::sync::Arc;

use veilflow_connectors::{Carried, Chunk, Form, Source, Table, Type};
use veilflow_udfs::{Kind, Trait};

use crate::flow::{Masking, Unlisted};
use crate::keys::Links;
use crate::preconditions::{is_masked_as_text, slot};
use crate::survey::{self, Depth, Sample};
use crate::treatment::Treater;
use crate::{Findings, Place, Treatment, row_order, unlisted};

pub struct Treated {
    /// With its types settled, and the columns that are never read marked as absent.
    pub table: Arc<Table>,
    pub treatments: Vec<Treatment>,
    /// The form in which each column would be read.
    pub forms: Vec<Carried>,
    /// Columns that rules read other than through a mask of their own.
    pub inputs: Vec<usize>,
    pub chunks: Vec<Chunk>,
    /// Whether its rows can be read.
    pub is_readable: bool,
    /// Whether the order of its rows would give a masked serial number back.
    pub needs_mixing: bool,
}

pub struct Surveyor<'a> {
    pub source: &'a dyn Source,
    pub place: Place,
    pub treater: &'a Treater<'a>,
    pub masking: Option<&'a Masking>,
    pub depth: Depth,
    /// Whether values that no mask reads can go to the target undecoded.
    pub may_pass_verbatim: bool,
    /// Whether such values are to be read just as they are stored, for an archive or to compare them with the copy's.
    pub keeps_spelling: bool,
}

impl Surveyor<'_> {
    /// `None` if the table cannot be read. `is_loaded` says whether all its rows are to be written.
    pub async fn treat(&self, index: usize, is_loaded: bool, findings: &mut Findings) -> Option<Treated> {
        let treater = self.treater;
        let declared = &self.treater.selection.catalog.tables[index];
        let ids = || (0..declared.columns.len()).map(|column| (index, column));
        let inputs: Vec<usize> = ids().flat_map(|id| treater.inputs(id)).collect();
        let read: Vec<usize> = ids()
            .filter(|&id| treater.masking(id).is_some() || treater.unmasked(id).is_carried())
            .map(|id| id.1)
            .collect();
        let obstacles = read.iter().map(|&column| &declared.columns[column].obstacle).chain([&declared.obstacle]);
        let obstacles: Vec<_> = obstacles.flatten().collect();
        obstacles.iter().for_each(|&obstacle| findings.add(self.place, obstacle.clone()));
        if declared.obstacle.is_some() {
            return None;
        }
        declared.unseen_columns.iter().for_each(|warning| findings.add(None, warning.clone()));
        if declared.has_history {
            let message = format!("{} is system-versioned, and its history is not copied", declared.name);
            findings.warning(None, message, "to copy its earlier rows, name a view of it `FOR SYSTEM_TIME ALL`");
        }
        if read.is_empty() {
            findings.error(
                self.place,
                format!("{} has no columns to copy", declared.name),
                "add the table to `access.skip`",
            );
        }
        let has_serial_rule = |id: &(usize, usize)| {
            treater
                .masking(*id)
                .is_some_and(|ruling| ruling.rules.iter().any(|placed| placed.rule.has(Trait::HidesSerials)))
        };
        let serials: Vec<usize> =
            ids().filter(has_serial_rule).map(|id| id.1).filter(|_| is_loaded && obstacles.is_empty()).collect();
        // A fault in reading is reported below.
        let sample = if serials.is_empty() { None } else { Sample::read(self.source, declared, &serials).await.ok() };
        let needs_mixing =
            sample.is_some_and(|sample| serials.iter().any(|&column| row_order::counts_up(&sample.values(column))));
        let form = |id: (usize, usize)| {
            let is_watched = self.masking.is_some_and(|masking| masking.unlisted == Unlisted::Check)
                && matches!(treater.unmasked(id), Treatment::Copied)
                && unlisted::is_watched(&declared.columns[id.1]);
            let can = self.may_pass_verbatim
                && self.source.travels_verbatim(declared, id.1)
                && !((is_watched || needs_mixing) && self.source.abilities().verbatim_in_blocks);
            let is_verbatim = can && treater.masking(id).is_none() && !inputs.contains(&id.1);
            Carried { column: id.1, form: if is_verbatim { Form::Verbatim } else { Form::Neutral } }
        };
        let forms: Vec<Carried> = ids().map(form).collect();

        let mut table = declared.clone();
        let mut inspected = declared.clone();
        let mut chunks = Vec::new();
        let mut told = Vec::new();
        for (column, id) in table.columns.iter_mut().zip(ids()).filter(|(column, _)| column.is_guessed) {
            // Digits in a text file are a number, unless their rule is for text, as one for cards is.
            let mut rules = treater.masking(id).into_iter().flat_map(|ruling| &ruling.rules);
            if matches!(column.ty, Type::Integer { .. }) && rules.any(|placed| is_masked_as_text(&placed.rule, column))
            {
                column.ty = Type::TEXT;
            }
        }
        let settled = async {
            if !obstacles.is_empty() {
                return Ok(());
            }
            let decoded: Vec<usize> = read.into_iter().filter(|&column| forms[column].form == Form::Neutral).collect();
            let is_verbatim = |column: &usize| {
                self.keeps_spelling && treater.masking((index, *column)).is_none() && !inputs.contains(column)
            };
            let (verbatim, others): (Vec<usize>, Vec<usize>) = decoded.iter().copied().partition(is_verbatim);
            self.source.spell_out(&mut table, &verbatim).await?;
            told = self.source.inspect(&mut table, &others).await?;
            inspected = table.clone();
            chunks = self.source.chunks(declared).await?;
            survey::widen(self.source, &mut table, decoded, &chunks, self.depth).await
        };
        let is_readable =
            settled.await.map_err(|error| findings.add(self.place, error)).is_ok() && obstacles.is_empty();
        told.into_iter().for_each(|concern| findings.add(None, concern));
        warn_of_widening(&inspected, &table, findings);
        let loose_types = self.source.abilities().loose_types;
        let treatments: Vec<Treatment> = ids().map(|id| treater.treat(id, &table, loose_types, findings)).collect();
        ids().for_each(|id| table.columns[id.1].absent = treater.selection.is_left_out(id));
        Some(Treated { table: Arc::new(table), treatments, forms, inputs, chunks, is_readable, needs_mixing })
    }
}

fn warn_of_widening(declared: &Table, settled: &Table, findings: &mut Findings) {
    for (declared_column, wider) in
        declared.columns.iter().zip(&settled.columns).filter(|(declared_column, wider)| declared_column.ty != wider.ty)
    {
        let label = declared.name.label(&declared_column.name);
        let message = match declared_column.ty {
            Type::Null if matches!(wider.ty, Type::Integer { .. }) => continue,
            Type::Null => format!("{label} has no declared type, so all its values are read as {}", wider.ty),
            _ => format!("{label} holds values that {} cannot, so it is read as {}", declared_column.ty, wider.ty),
        };
        let help = "each value keeps its digits or bytes, but an archive or another system gets them all in that one type; \
                    correct those values in the source to get the usual type";
        findings.warning(None, message, help);
    }
}

/// A number masks differently from its text, so a join between the two would not survive.
pub fn check_linked_types(
    links: &Links,
    treater: &Treater,
    tables: &BTreeMap<usize, Treated>,
    findings: &mut Findings,
) {
    let masked_kind = |(table, column): (usize, usize)| {
        let treated = tables.get(&table)?;
        let step =
            treated.treatments[column].steps().first().filter(|_| treated.table.columns[column].ty != Type::Null)?;
        Some(match slot(&treated.table.columns[column]).kind {
            Kind::Decimal => Kind::Integer,
            Kind::Uuid if step.rule.has(Trait::MasksUuidAsText) => Kind::Text,
            Kind::IpAddress | Kind::MacAddress => Kind::Text,
            kind => kind,
        })
    };
    for (child, parent) in links.copied(treater.selection) {
        if masked_kind(child).zip(masked_kind(parent)).is_some_and(|(child, parent)| child != parent) {
            let [child_label, other] = [child, parent].map(|id| treater.selection.label(id));
            let message =
                format!("{child_label} refers to {other}, but their types differ, and would mask differently");
            let place = treater.masking(child).map(|ruling| ruling.rules[0].place);
            findings.error(place, message, "give both the same type in the source, or use `keep`");
        }
    }
}
