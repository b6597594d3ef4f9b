//! Checks the columns that have no rule, and the paths of documents that have none.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use tokio::sync::OnceCell;
use veilflow_connectors::{Column, Error, ErrorKind, Source, Table, Type};
use veilflow_udfs::{Clearance, Kind, Mask, MaskError, Rule, Screen, Trait, UnlistedPath, Verdict};

use crate::discovery::{Discoverer, Verdicts};
use crate::flow::{Masking, Unlisted};
use crate::names::ColumnId;
use crate::preconditions::slot;
use crate::suggest::{document_rule, entry_for, rule_for};
use crate::survey::Sample;
use crate::treated::Treated;
use crate::treatment::{Action, Treater};
use crate::{Findings, Place, Purpose, Treatment, to_datafusion, yaml};

/// The masks of a column's `json` rules, each with the other columns that it reads.
fn document_masks(treatment: &Treatment) -> impl Iterator<Item = (&Mask, &[usize])> {
    treatment.steps().iter().filter_map(|step| match &step.action {
        Action::Mask(mask, inputs) if step.rule.has(Trait::MasksPaths) => Some((&**mask, &inputs[..])),
        _ => None,
    })
}

pub struct Checker<'a> {
    pub masking: &'a Masking,
    pub treater: &'a Treater<'a>,
    pub discoverer: Discoverer<'a>,
    pub treated: &'a BTreeMap<usize, Treated>,
    /// The tables to check. A replica's others have been checked before.
    pub unchecked: Vec<usize>,
    pub verdicts: &'a OnceCell<Verdicts>,
}

impl Checker<'_> {
    /// Adds to the findings of each table, and tells the `json` rules which paths they may pass.
    pub async fn check(&self, purpose: Purpose, findings: &mut BTreeMap<usize, Findings>) -> Result<(), Error> {
        let is_checked = self.masking.unlisted == Unlisted::Check;
        let verdicts = match is_checked && !self.unchecked.is_empty() {
            true => self.verdicts.get_or_try_init(|| self.discover()).await?,
            false => &Verdicts::new(),
        };
        for (&index, treated) in self.treated {
            let is_unchecked = self.unchecked.binary_search(&index).is_ok();
            for (column, treatment) in treated.treatments.iter().enumerate() {
                document_masks(treatment).for_each(|(mask, _)| match verdicts.get(&(index, column)) {
                    Some(Verdict::Parts(parts)) => mask.set_clearance(parts.clearance.clone()),
                    _ if purpose == Purpose::Verify => mask.set_clearance(Clearance::all()),
                    _ if !is_unchecked => mask.set_clearance(Clearance::of_checked_table()),
                    _ => {}
                });
            }
            if is_unchecked && treated.is_readable {
                let mut reporter = Reporter {
                    treater: self.treater,
                    place: self.masking.place,
                    findings: findings.entry(index).or_default(),
                };
                match self.masking.unlisted {
                    Unlisted::Check => reporter.report(index, treated, verdicts),
                    Unlisted::Fail => reporter.demand_rules(treated),
                    Unlisted::Keep => {}
                }
                // Discovery has spoken for the rules that check as the flow does.
                let is_unheard = |mask: &Mask| match mask.rule().text("unlisted") {
                    Some("keep") => false,
                    word => word == Some("fail") || !is_checked,
                };
                reporter.try_documents(self.discoverer.source, index, treated, is_unheard).await;
            }
        }
        Ok(())
    }

    async fn discover(&self) -> Result<Verdicts, Error> {
        let readable = self.treated.iter().filter(|(_, treated)| treated.is_readable);
        let tables: Vec<(usize, &Table)> = readable.map(|(&index, treated)| (index, &*treated.table)).collect();
        let rule_of = |(table, column): ColumnId| match &self.treated[&table].treatments[column] {
            Treatment::Masked { steps, .. } => steps.iter().map(|step| step.rule.clone()).rfind(|rule| !rule.is_keep()),
            Treatment::Copied => None,
            _ => Rule::named("keep").ok(),
        };
        self.discoverer.discover(&tables, &rule_of).await
    }
}

/// Reports on one table.
struct Reporter<'a> {
    treater: &'a Treater<'a>,
    /// Of the flow's `mask`.
    place: Place,
    findings: &'a mut Findings,
}

impl Reporter<'_> {
    /// Under `unlisted: fail`.
    fn demand_rules(&mut self, treated: &Treated) {
        let unlisted =
            treated.treatments.iter().enumerate().filter(|(_, treatment)| matches!(treatment, Treatment::Copied));
        for label in unlisted.map(|(column, _)| treated.table.label(column)) {
            let help = format!(
                "add `{}` or a policy under `mask`, or set `unlisted: keep`",
                yaml::line(&label, &"keep".into())
            );
            self.findings
                .add(self.place, Error::new(format!("{label} has no rule"), help).of_kind(ErrorKind::MissingRule));
        }
    }

    /// Under `unlisted: check`.
    fn report(&mut self, index: usize, treated: &Treated, verdicts: &Verdicts) {
        let table = &treated.table;
        let key = self.treater.key;
        for (place, (column, treatment)) in table.columns.iter().zip(&treated.treatments).enumerate() {
            let id = (index, place);
            let label = table.label(place);
            let (rule, why) = match (verdicts.get(&id), treatment) {
                (Some(Verdict::Whole(sighting)), Treatment::Copied) => {
                    (rule_for(sighting, column, self.treater.preconditions(id), key), sighting.to_string())
                }
                (Some(Verdict::Parts(parts)), Treatment::Copied) if !parts.unlisted.is_empty() => {
                    (Some(document_rule(parts, column, key)), "holds documents, which can hide personal data".into())
                }
                (Some(Verdict::Parts(parts)), _) => {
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
                format!("{label} has no rule, and {why}"),
                format!("{help}, or `{keep}` if it is safe to copy"),
            );
            self.findings.add(self.place, error.of_kind(ErrorKind::MissingRule));
        }
    }

    /// Tries the `json` rules that `is_wanted` on a sample, which shows the paths that they would stop the run at.
    async fn try_documents(
        &mut self,
        source: &dyn Source,
        index: usize,
        treated: &Treated,
        is_wanted: impl Fn(&Mask) -> bool,
    ) {
        let only = |(column, treatment): (usize, &'_ Treatment)| {
            treatment.steps().len() == 1
                && document_masks(treatment).any(|(mask, _)| is_wanted(mask))
                && !treated.table.columns[column].absent
        };
        let columns: Vec<usize> =
            treated.treatments.iter().enumerate().filter(|&pair| only(pair)).map(|(column, _)| column).collect();
        if columns.is_empty() {
            return;
        }
        let mut read = [&columns[..], &treated.inputs].concat();
        read.sort_unstable();
        read.dedup();
        let sample = match Sample::read(source, &treated.table, &read).await {
            Ok(sample) => sample,
            Err(error) => return self.findings.add(self.place, error),
        };
        for column in
            columns.into_iter().filter(|&column| sample.table.columns[column].ty == treated.table.columns[column].ty)
        {
            for (mask, inputs) in document_masks(&treated.treatments[column]) {
                let row: Vec<ArrayRef> = inputs.iter().map(|&input| sample.values(input)).collect();
                if let Err(MaskError::Unlisted(paths)) = mask.try_on(&sample.values(column), &row) {
                    self.report_paths((index, column), &treated.table, &paths);
                }
            }
        }
    }

    fn report_paths(&mut self, id: ColumnId, table: &Table, paths: &[UnlistedPath]) {
        let place = self.treater.masking(id).map(|ruling| ruling.rules[0].place);
        for found in paths {
            let (option, path, rule) = entry_for(found, &table.columns[id.1], self.treater.key);
            let message = format!("{}: {}", table.label(id.1), MaskError::Unlisted(vec![found.clone()]));
            self.findings.error(place, message, format!("add `{}` to its `{option}`", yaml::line(&path, &rule)));
        }
    }
}

/// Whether a run screens every value of an unlisted column, as the sample can have missed what it holds.
pub fn is_watched(column: &Column) -> bool {
    let is_text = matches!(slot(column).kind, Kind::Text | Kind::Json | Kind::Markup | Kind::Nested);
    is_text || matches!(column.ty, Type::Null | Type::Bytes { length: None }) && column.meaning.is_none()
}

/// Passes a column on as it is, and fails on a value that is personal or secret beyond doubt.
pub fn watch_udf(label: String, data_type: arrow::datatypes::DataType) -> ScalarUDF {
    let screen = Screen::default();
    let watch = move |arguments: &[ColumnarValue]| {
        let Some((_, sighting)) = screen.check(&arguments[0].to_array(1)?) else { return Ok(arguments[0].clone()) };
        let help = format!(
            "give {label} a rule under `mask`: `prose` for text, `json` for documents, or `keep` if it is safe to copy"
        );
        Err(to_datafusion(Error::new(format!("{label} has no rule, and {sighting}"), help)))
    };
    create_udf("check_unlisted", vec![data_type.clone()], data_type, Volatility::Volatile, Arc::new(watch))
}
