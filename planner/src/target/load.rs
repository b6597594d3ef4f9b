//! Builds the definition of a table in the target.

use std::collections::HashMap;

use veilflow_connectors::{Carried, Load, Table, TableName, TargetCapabilities};
use veilflow_udfs::{PolicyTrait, Rule};

use crate::constraints::is_masked_as_text;
use crate::{Findings, Treatment};

/// A table that the target receives, and that foreign keys may refer to.
pub struct Parent<'a> {
    pub table: &'a Table,
    pub treatments: &'a [Treatment],
}

impl Parent<'_> {
    /// Whether the target will have a unique key on exactly these columns, with none of them left out.
    fn has_key(&self, columns: &[String]) -> bool {
        let has_values =
            |name: &String| self.table.column_index(name).is_some_and(|column| !self.treatments[column].is_left_out());
        let has_same_columns = |key_columns: &[String]| {
            key_columns.len() == columns.len() && key_columns.iter().all(|name| columns.contains(name))
        };
        columns.iter().all(has_values) && self.table.keys().any(|key| !key.indirect && has_same_columns(&key.columns))
    }
}

pub struct LoadBuilder<'a> {
    pub target: TargetCapabilities,
    pub drops_excluded: bool,
    pub parents: &'a HashMap<&'a TableName, Parent<'a>>,
}

impl LoadBuilder<'_> {
    /// `carried` lists the columns that are sent, by their index in `source`.
    pub fn build(
        &self,
        source: &Table,
        treatments: &[Treatment],
        carried: &[Carried],
        findings: &mut Findings,
    ) -> Load {
        let mut table = source.clone();
        let is_left_out =
            |name: &String| source.column_index(name).is_some_and(|column| treatments[column].is_left_out());
        let reads_left_out: Vec<bool> =
            source.columns.iter().map(|column| column.generated_from.iter().flatten().any(is_left_out)).collect();
        for ((column, treatment), reads_left_out) in table.columns.iter_mut().zip(treatments).zip(reads_left_out) {
            let label = source.name.label(&column.name);
            let lacks_values = std::mem::replace(&mut column.absent, treatment.is_left_out());
            column.was_generated = column.generated_from.is_some();
            column.is_masked |= treatment.is_masked();
            let rules = || treatment.steps().iter().map(|step| &step.rule);
            if treatment.is_masked() {
                column.partial_rules = digest_if_partial(treatment.steps());
            }
            column.mask_version = rules().map(Rule::version).max().unwrap_or(0);
            column.hides_labels =
                rules().any(|rule| is_masked_as_text(rule, column) || rule.has(PolicyTrait::GivesOnlyNulls));
            column.hides_value_range = !rules().all(|rule| rule.has(PolicyTrait::KeepsRange));
            column.may_collide =
                !treatment.steps().iter().all(|step| step.mask().is_some_and(|mask| mask.is_one_to_one()))
                    || treatment.steps().len() > 1;
            if self.target.is_database && column.generated_from.is_some() && treatment.is_carried() {
                findings.warning(
                    None,
                    format!("{label} is generated, and becomes an ordinary column"),
                    "its values are copied",
                );
            }
            column.nullable |= reads_left_out && matches!(treatment, Treatment::Recomputed);
            let stays_generated = match treatment {
                Treatment::Recomputed => true,
                Treatment::Masked { .. } | Treatment::Excluded => false,
                _ => !(self.target.is_database || reads_left_out && self.drops_excluded),
            };
            if !stays_generated {
                column.generated_from = None;
                column.native.iter_mut().for_each(|native| native.generated = None);
            }
            if matches!(treatment, Treatment::Omitted) && lacks_values {
                let message =
                    format!("{label} is generated, and the source does not store its values, so they are left out");
                findings.warning(
                    None,
                    message,
                    "a database of the source's system computes them when it gets the rows",
                );
            } else if matches!(treatment, Treatment::Omitted) {
                let message =
                    format!("{label} is generated from a masked or excluded column, so its values are left out");
                findings.warning(None, message, "give it a rule of its own to copy it masked");
            }
            let has_default = column.default.is_some()
                || column.counts_up && self.target.has_sequences
                || column.native_in(self.target.system).is_some_and(|native| native.default.is_some());
            if column.absent && !column.nullable && !has_default && self.target.is_database && !self.drops(treatment) {
                column.nullable = true;
                let message = format!("{label} is NOT NULL and gets no values, so it is created nullable");
                findings.warning(None, message, "mask it with `constant` to keep it NOT NULL");
            }
        }
        self.prune_keys(&mut table, is_left_out, findings);
        let mut kept = treatments.iter().map(|treatment| !self.drops(treatment));
        table.columns.retain(|_| kept.next().unwrap_or(true));
        let position = |column: usize| treatments[..column].iter().filter(|treatment| !self.drops(treatment)).count();
        let outline = |table: &Table| {
            let columns: Vec<_> =
                table.columns.iter().map(|column| (column.nullable, column.generated_from.is_some())).collect();
            (columns, table.keys().count(), table.foreign_keys.len())
        };
        Load {
            is_reshaped: outline(&table) != outline(source),
            partition_by: Vec::new(),
            source_id: source.source_id(),
            table,
            columns: carried.iter().map(|&carried| Carried { column: position(carried.column), ..carried }).collect(),
        }
    }

    fn drops(&self, treatment: &Treatment) -> bool {
        self.drops_excluded && matches!(treatment, Treatment::Excluded)
    }

    fn prune_keys(&self, table: &mut Table, is_left_out: impl Fn(&String) -> bool, findings: &mut Findings) {
        let name = table.name.clone();
        if table.primary_key.take_if(|key| key.columns.iter().any(&is_left_out)).is_some() {
            findings.warning(
                None,
                format!("{name} gets no primary key, because a column of it is left out"),
                "mask the column instead",
            );
        }
        table.unique_keys.retain(|key| !key.columns.iter().any(&is_left_out));
        for parent in table.inherits.extract_if(.., |parent| !self.parents.contains_key(parent)) {
            let message = format!("{name} does not inherit from {parent}, which is not in the flow");
            findings.warning(
                None,
                message,
                "it gets the inherited columns as ordinary columns, without that table's checks",
            );
        }
        table.foreign_keys.retain(|key| {
            let (reason, help) = if !self.parents.contains_key(&key.parent) {
                ("that table is not in the flow", "copy that table too")
            } else if key.columns.iter().any(&is_left_out) || !self.parents[&key.parent].has_key(&key.parent_columns) {
                ("it needs a column or a unique key that the copy lacks", "mask key columns instead of excluding them")
            } else {
                return true;
            };
            let message = format!(
                "the foreign key from {name} ({}) to {} is left out: {reason}",
                key.columns.join(", "),
                key.parent
            );
            findings.warning(None, message, format!("to keep it, {help}"));
            false
        });
    }
}

/// See [`veilflow_connectors::Column::partial_rules`].
fn digest_if_partial(steps: &[crate::RuleStep]) -> Option<String> {
    let rules: Vec<_> = steps.iter().map(|step| step.rule.to_value()).collect();
    let is_partial = rules.len() > 1
        || rules.iter().any(|rule| !rule["paths"].is_null() || *rule == "text" || rule["policy"] == "text");
    let conditions: Vec<_> = steps.iter().flat_map(|step| &step.when).map(|when| when.expr.to_string()).collect();
    is_partial
        .then(|| blake3::hash(serde_json::json!([rules, conditions]).to_string().as_bytes()).to_hex()[..16].into())
}
