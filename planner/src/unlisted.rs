//! Checks the columns that have no rule, and the paths of documents that have none.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use tokio::sync::OnceCell;
use veilflow_connectors::{Column, Error, ErrorKind, Source, Table, Type};
use veilflow_udfs::{
    ColumnClassification, DiscoveryPurpose, Kind, Mask, MaskError, PathContext, PolicyTrait, Rule, UnlistedPath,
    ValueScreen,
};

use crate::constraints::column_spec;
use crate::discovery::{Discoverer, Verdicts};
use crate::flow::{Masking, Unlisted};
use crate::names::ColumnId;
use crate::prepare::PreparedTable;
use crate::sampling::Sample;
use crate::suggest::{document_rule, entry_for, rule_for};
use crate::treatment::{ColumnAction, ColumnPlanner};
use crate::{Findings, Place, Purpose, Treatment, to_datafusion, yaml};

/// The masks of a column's `json` rules, each with the other columns that it reads.
fn document_masks(treatment: &Treatment) -> impl Iterator<Item = (&Mask, &[usize])> {
    treatment.steps().iter().filter_map(|step| match &step.action {
        ColumnAction::Mask(mask, inputs) if step.rule.has(PolicyTrait::MasksPaths) => Some((&**mask, &inputs[..])),
        _ => None,
    })
}

pub struct UnlistedChecker<'a> {
    pub masking: &'a Masking,
    pub column_planner: &'a ColumnPlanner<'a>,
    pub discoverer: Discoverer<'a>,
    pub prepared_tables: &'a BTreeMap<usize, PreparedTable>,
    /// The tables to check. In a replica, the other tables have already been checked.
    pub unchecked: Vec<usize>,
    pub verdicts: &'a OnceCell<Verdicts>,
}

impl UnlistedChecker<'_> {
    /// Adds to each table's findings, and tells the `json` rules which unlisted paths they may copy.
    pub async fn check(&self, purpose: Purpose, findings: &mut BTreeMap<usize, Findings>) -> Result<(), Error> {
        let is_checked = self.masking.unlisted == Unlisted::Check;
        let verdicts = match is_checked && !self.unchecked.is_empty() {
            true => self.verdicts.get_or_try_init(|| self.discover()).await?,
            false => &Verdicts::new(),
        };
        for (&index, prepared) in self.prepared_tables {
            let is_unchecked = self.unchecked.binary_search(&index).is_ok();
            for (column, treatment) in prepared.treatments.iter().enumerate() {
                document_masks(treatment).for_each(|(mask, _)| match verdicts.get(&(index, column)) {
                    Some(ColumnClassification::PerPath(parts)) => mask.set_path_context(parts.path_context.clone()),
                    _ if purpose == Purpose::Verify => mask.set_path_context(PathContext::all()),
                    _ if !is_unchecked => mask.set_path_context(PathContext::of_checked_table()),
                    _ => {}
                });
            }
            if is_unchecked && prepared.is_readable {
                let mut reporter = Reporter {
                    column_planner: self.column_planner,
                    place: self.masking.place,
                    findings: findings.entry(index).or_default(),
                };
                match self.masking.unlisted {
                    Unlisted::Check => reporter.report(index, prepared, verdicts),
                    Unlisted::Fail => reporter.require_rules(prepared),
                    Unlisted::Keep => {}
                }
                // If the flow and a rule both have `unlisted: check`, discovery has already covered the rule.
                let needs_sampling = |mask: &Mask| match mask.rule().text("unlisted") {
                    Some("keep") => false,
                    word => word == Some("fail") || !is_checked,
                };
                reporter.check_documents(self.discoverer.source, index, prepared, needs_sampling).await;
            }
        }
        Ok(())
    }

    async fn discover(&self) -> Result<Verdicts, Error> {
        let readable = self.prepared_tables.iter().filter(|(_, prepared)| prepared.is_readable);
        let tables: Vec<(usize, &Table)> = readable.map(|(&index, prepared)| (index, &*prepared.table)).collect();
        let rule_of = |(table, column): ColumnId| match &self.prepared_tables[&table].treatments[column] {
            Treatment::Masked { steps, .. } => steps.iter().map(|step| step.rule.clone()).rfind(|rule| !rule.is_keep()),
            Treatment::Copied => None,
            _ => Rule::named("keep").ok(),
        };
        self.discoverer.discover(&tables, &rule_of, DiscoveryPurpose::Check).await
    }
}

/// Reports on one table.
struct Reporter<'a> {
    column_planner: &'a ColumnPlanner<'a>,
    /// The position of the flow's `mask`.
    place: Place,
    findings: &'a mut Findings,
}

impl Reporter<'_> {
    /// Reports every column without a rule, for `unlisted: fail`.
    fn require_rules(&mut self, prepared: &PreparedTable) {
        let unlisted =
            prepared.treatments.iter().enumerate().filter(|(_, treatment)| matches!(treatment, Treatment::Copied));
        for label in unlisted.map(|(column, _)| prepared.table.label(column)) {
            let help = format!(
                "add `{}` or a policy under `mask`, or set `unlisted: keep`",
                yaml::line(&label, &"keep".into())
            );
            self.findings
                .add(self.place, Error::new(format!("{label} has no rule"), help).of_kind(ErrorKind::MissingRule));
        }
    }

    /// Reports the columns and paths without a rule that discovery has flagged, for `unlisted: check`.
    fn report(&mut self, index: usize, prepared: &PreparedTable, verdicts: &Verdicts) {
        let table = &prepared.table;
        let key = self.column_planner.key;
        for (position, (column, treatment)) in table.columns.iter().zip(&prepared.treatments).enumerate() {
            let id = (index, position);
            let label = table.label(position);
            let (rule, reason) = match (verdicts.get(&id), treatment) {
                (Some(ColumnClassification::SensitiveColumn(sensitive_data)), Treatment::Copied) => (
                    rule_for(sensitive_data, column, self.column_planner.constraints(id), key),
                    sensitive_data.to_string(),
                ),
                (Some(ColumnClassification::PerPath(parts)), Treatment::Copied) if !parts.unlisted.is_empty() => {
                    (Some(document_rule(parts, column, key)), "holds documents, which can hide personal data".into())
                }
                (Some(ColumnClassification::PerPath(parts)), _) => {
                    if document_masks(treatment)
                        .any(|(mask, _)| mask.rule().text("unlisted").is_none_or(|word| word == "check"))
                    {
                        self.report_paths(id, table, &parts.unlisted);
                    }
                    continue;
                }
                _ => continue,
            };
            let help = match rule {
                Some(rule) => format!("add `{}` under `mask`", yaml::line(&label, &rule)),
                None => format!("add `{}` to `access.exclude`", yaml::scalar(&label)),
            };
            let keep = yaml::line(&label, &"keep".into());
            let error = Error::new(
                format!("{label} has no rule, and {reason}"),
                format!("{help}, or `{keep}` if it is safe to copy"),
            );
            self.findings.add(self.place, error.of_kind(ErrorKind::MissingRule));
        }
    }

    /// Runs the `json` rules that `is_wanted` selects on a sample, and reports the paths that would stop the run.
    async fn check_documents(
        &mut self,
        source: &dyn Source,
        index: usize,
        prepared: &PreparedTable,
        is_wanted: impl Fn(&Mask) -> bool,
    ) {
        let has_single_json_rule = |&column: &usize| {
            let treatment = &prepared.treatments[column];
            treatment.steps().len() == 1
                && document_masks(treatment).any(|(mask, _)| is_wanted(mask))
                && !prepared.table.columns[column].absent
        };
        let columns: Vec<usize> = (0..prepared.treatments.len()).filter(has_single_json_rule).collect();
        if columns.is_empty() {
            return;
        }
        let mut read = [&columns[..], &prepared.inputs].concat();
        read.sort_unstable();
        read.dedup();
        let sample = match Sample::read(source, &prepared.table, &read).await {
            Ok(sample) => sample,
            Err(error) => return self.findings.add(self.place, error),
        };
        for column in
            columns.into_iter().filter(|&column| sample.table.columns[column].ty == prepared.table.columns[column].ty)
        {
            for (mask, inputs) in document_masks(&prepared.treatments[column]) {
                let row: Vec<ArrayRef> = inputs.iter().map(|&input| sample.values(input)).collect();
                if let Err(MaskError::Unlisted(paths)) = mask.check_sample(&sample.values(column), &row) {
                    self.report_paths((index, column), &prepared.table, &paths);
                }
            }
        }
    }

    fn report_paths(&mut self, id: ColumnId, table: &Table, paths: &[UnlistedPath]) {
        let place = self.column_planner.rules(id).first().map(|placed| placed.place);
        for unlisted in paths {
            let (option, path, rule) = entry_for(unlisted, &table.columns[id.1], self.column_planner.key);
            let message = format!("{}: {}", table.label(id.1), MaskError::Unlisted(vec![unlisted.clone()]));
            self.findings.error(place, message, format!("add `{}` to its `{option}`", yaml::line(&path, &rule)));
        }
    }
}

/// Whether a run screens every value of this column if it is unlisted, because the sample may miss personal data.
pub fn is_screened(column: &Column) -> bool {
    let is_text = matches!(column_spec(column).kind, Kind::Text | Kind::Json | Kind::Markup | Kind::Nested);
    is_text || matches!(column.ty, Type::Null | Type::Bytes { length: None }) && column.meaning.is_none()
}

/// A UDF that returns its input unchanged, and fails on a value that is certainly personal or secret.
pub fn screen_udf(label: String, data_type: arrow::datatypes::DataType) -> ScalarUDF {
    let screen = ValueScreen::default();
    let check = move |arguments: &[ColumnarValue]| {
        let Some((_, sensitive_data)) = screen.check(&arguments[0].to_array(1)?) else {
            return Ok(arguments[0].clone());
        };
        let help = format!(
            "give {label} a rule under `mask`: `prose` for text, `json` for documents, or `keep` if it is safe to copy"
        );
        Err(to_datafusion(Error::new(format!("{label} has no rule, and {sensitive_data}"), help)))
    };
    create_udf("check_unlisted", vec![data_type.clone()], data_type, Volatility::Volatile, Arc::new(check))
}
