//! Decides whether each column is copied, masked or left out, and builds its masks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use veilflow_connectors::{Grammar, Table, TargetCapabilities, Type};
use veilflow_udfs::{ColumnSpec, Key, Kind, Mask, PolicyTrait, Rule};

use crate::constraints::{ColumnConstraints, Violation, is_masked_as_text, masked_slot, slot_for};
use crate::expression::{CompiledExpr, ExprCompiler};
use crate::flow::PlacedRule;
use crate::keys::{ColumnRules, KeyLinks};
use crate::names::{ColumnId, find_column};
use crate::pools::{Lookups, empty_pool};
use crate::relationships::Relationship;
use crate::selection::Selection;
use crate::{Findings, sql_text};

#[derive(Clone, Debug)]
pub enum Treatment {
    /// No rule covers the column.
    Copied,
    /// The column's rule is `keep`.
    Kept,
    Masked {
        /// Each row gets the first step whose `when` is true. The last step has no `when`.
        steps: Vec<RuleStep>,
        /// The column from which the rule was propagated along a relationship, if any.
        follows: Option<String>,
    },
    Excluded,
    /// A generated column that the target computes.
    Recomputed,
    /// A generated column that would reveal a masked or excluded column.
    Omitted,
}

#[derive(Clone, Debug)]
pub struct RuleStep {
    pub rule: Rule,
    pub when: Option<CompiledExpr>,
    pub action: ColumnAction,
}

#[derive(Clone, Debug)]
pub enum ColumnAction {
    Keep,
    /// The mask, and the other columns of the row that it reads.
    Mask(Arc<Mask>, Vec<usize>),
    Shuffle(Arc<Mask>),
    Sql(CompiledExpr),
}

impl RuleStep {
    /// Whether the same key gives the same values again.
    pub fn is_repeatable(&self) -> bool {
        let sql = if let ColumnAction::Sql(sql) = &self.action { Some(sql) } else { None };
        self.rule.is_repeatable() && self.when.iter().chain(sql).all(|sql| sql.is_repeatable)
    }

    pub fn mask(&self) -> Option<&Arc<Mask>> {
        match &self.action {
            ColumnAction::Mask(mask, _) | ColumnAction::Shuffle(mask) => Some(mask),
            ColumnAction::Keep | ColumnAction::Sql(_) => None,
        }
    }
}

impl Treatment {
    pub fn name(&self) -> &'static str {
        // A `json` rule that masks no path only checks its column.
        let only_checks = |step: &RuleStep| {
            step.rule.has(PolicyTrait::MasksPaths) && step.rule.nested_rules().all(|part| part.is_keep())
        };
        match self {
            Self::Masked { steps, .. } if steps.iter().all(only_checks) => "copied",
            Self::Copied => "copied",
            Self::Kept => "kept",
            Self::Masked { .. } => "masked",
            Self::Excluded => "excluded",
            Self::Recomputed => "recomputed",
            Self::Omitted => "omitted",
        }
    }

    /// Whether the column's values are sent to the target.
    pub fn is_carried(&self) -> bool {
        matches!(self, Self::Copied | Self::Kept | Self::Masked { .. })
    }

    pub fn is_left_out(&self) -> bool {
        matches!(self, Self::Excluded | Self::Omitted)
    }

    pub fn is_masked(&self) -> bool {
        !self.steps().is_empty()
    }

    pub fn is_shuffled(&self) -> bool {
        self.steps().iter().any(|step| matches!(step.action, ColumnAction::Shuffle(_)))
    }

    /// Empty unless the column is masked.
    pub fn steps(&self) -> &[RuleStep] {
        if let Self::Masked { steps, .. } = self { steps } else { &[] }
    }
}

/// Decides treatments from the flow's selection and rules.
pub(crate) struct ColumnPlanner<'a> {
    pub selection: &'a Selection,
    pub key: &'a Key,
    rules_by_column: &'a HashMap<ColumnId, ColumnRules>,
    lookups: &'a Lookups,
    compiler: ExprCompiler<'a>,
    target: TargetCapabilities,
    /// Columns in a relationship that the copy will have.
    linked: HashSet<ColumnId>,
    /// Columns that are linked to a case-insensitive column.
    case_insensitive: HashSet<ColumnId>,
}

impl<'a> ColumnPlanner<'a> {
    pub fn new(
        selection: &'a Selection,
        rules_by_column: &'a HashMap<ColumnId, ColumnRules>,
        links: &KeyLinks,
        lookups: &'a Lookups,
        key: &'a Key,
        target: TargetCapabilities,
        budget: veilflow_connectors::Budget,
    ) -> Self {
        let linked = links.copied(selection).flat_map(|(child, parent)| [child, parent]).collect();
        let case_insensitive_groups =
            links.groups.iter().filter(|group| group.iter().any(|&id| selection.column(id).ignores_case));
        Self {
            selection,
            key,
            rules_by_column,
            lookups,
            compiler: ExprCompiler::new(key, budget),
            target,
            linked,
            case_insensitive: case_insensitive_groups.flatten().copied().collect(),
        }
    }

    /// The column's rules, or `None` if they do not change its values or the column is left out.
    pub fn masking(&self, id: ColumnId) -> Option<&'a ColumnRules> {
        self.rules_by_column.get(&id).filter(|column_rules| {
            column_rules.rules.iter().any(|placed| !placed.rule.is_keep()) && !self.selection.is_left_out(id)
        })
    }

    /// The rules of a column that is [masked](Self::masking). Empty for any other column.
    pub fn rules(&self, id: ColumnId) -> &'a [PlacedRule] {
        self.masking(id).map_or(&[], |column_rules| &column_rules.rules)
    }

    pub fn constraints(&self, id: ColumnId) -> ColumnConstraints {
        ColumnConstraints::of(&self.selection.catalog.tables[id.0], id.1, self.linked.contains(&id))
    }

    /// Refuses a column that refers to one that is generated from a masked column. It would keep the real values, from
    /// which no rule gives those that the target computes.
    pub fn check_references_to_generated(&self, relationships: &[Relationship], findings: &mut Findings) {
        for (child, parent) in relationships.iter().flat_map(Relationship::pairs) {
            let table = &self.selection.catalog.tables[parent.0];
            let mut inputs = self
                .selection
                .column(parent)
                .generated_from
                .iter()
                .flatten()
                .filter_map(|name| table.column_index(name));
            let has_values =
                !self.selection.is_left_out(child) && self.selection.column(child).generated_from.is_none();
            if has_values
                && !self.rules_by_column.contains_key(&child)
                && let Some(input) = inputs.find(|&input| self.masking((parent.0, input)).is_some())
            {
                let [child, parent, input] = [child, parent, (parent.0, input)].map(|id| self.selection.label(id));
                let message = format!("{child} refers to {parent}, which is generated from the masked column {input}");
                findings.error(None, message, format!("give {parent} a rule of its own, which {child} then follows"));
            }
        }
    }

    /// The treatment of a column that is not masked.
    pub fn unmasked(&self, id: ColumnId) -> Treatment {
        let table = &self.selection.catalog.tables[id.0];
        let column = self.selection.column(id);
        let sources: Vec<ColumnId> =
            column.generated_from.iter().flatten().filter_map(|name| Some((id.0, table.column_index(name)?))).collect();
        let has_expression = column.native_in(self.target.system).is_some_and(|native| native.generated.is_some());
        let is_excluded = |id: &ColumnId| self.selection.excluded.contains(id);
        if is_excluded(&id) {
            Treatment::Excluded
        } else if has_expression && !(self.selection.drops_excluded.contains(&id.0) && sources.iter().any(is_excluded))
        {
            Treatment::Recomputed
        } else if column.absent && column.generated_from.is_none() {
            Treatment::Excluded
        } else if column.absent || sources.iter().any(|source| is_excluded(source) || self.masking(*source).is_some()) {
            Treatment::Omitted
        } else if self.rules_by_column.contains_key(&id) {
            Treatment::Kept
        } else {
            Treatment::Copied
        }
    }

    /// The columns whose source values this column's rules read in SQL, through an option or in a shuffle. Errors are
    /// ignored here, because [`Self::treatment`] reports them.
    pub fn inputs(&self, id: ColumnId) -> Vec<usize> {
        let table = &self.selection.catalog.tables[id.0];
        let mut inputs = Vec::new();
        for placed in self.rules(id) {
            let texts = placed.when.iter().map(|when| when.value.as_str()).chain(placed.rule.text("expression"));
            for parsed in texts.filter_map(|text| sql_text::parse(text, table, Grammar::DataFusion).ok()) {
                inputs.extend(parsed.columns.into_iter().chain([id.1]));
            }
            inputs.extend(placed.rule.row_columns().filter_map(|(_, name)| find_column(table, name)));
            inputs.extend((placed.rule.has(PolicyTrait::Shuffles)).then_some(id.1));
        }
        inputs
    }

    /// `table` is the catalog's table, with its final column types.
    pub fn treatment(&self, id: ColumnId, table: &Table, loose_types: bool, findings: &mut Findings) -> Treatment {
        let Some(column_rules) = self.masking(id) else { return self.unmasked(id) };
        let column = &table.columns[id.1];
        let label = table.label(id.1);
        let base_slot = masked_slot(self.selection.column(id), column, loose_types);
        let column_spec =
            ColumnSpec { ignores_case: column.ignores_case || self.case_insensitive.contains(&id), ..base_slot };
        let steps: Vec<Option<RuleStep>> =
            column_rules.rules.iter().map(|placed| self.step(id, table, &column_spec, placed, findings)).collect();
        let Some(steps) = steps.into_iter().collect::<Option<Vec<_>>>() else { return Treatment::Kept };
        let place = column_rules.rules[0].place;
        if let Some(unread) = self.inputs(id).into_iter().find(|&input| self.selection.is_left_out((id.0, input))) {
            findings.error(
                place,
                format!("the rule of {label} reads {}, which is excluded and so is never read", table.label(unread)),
                "name a column that is copied",
            );
        }
        if steps.len() > 1 && steps.iter().any(|step| matches!(step.action, ColumnAction::Shuffle(_))) {
            findings.error(
                place,
                format!("{label}: `shuffle` moves values among all rows, and takes no `when`"),
                "make it the column's only rule",
            );
        }
        if column.ty != Type::Null {
            self.check_constraints(id, column_rules, &steps, &column_spec, findings);
        }
        Treatment::Masked { steps, follows: column_rules.follows.map(|origin| self.selection.label(origin)) }
    }

    fn step(
        &self,
        id: ColumnId,
        table: &Table,
        column_spec: &ColumnSpec,
        placed: &PlacedRule,
        findings: &mut Findings,
    ) -> Option<RuleStep> {
        let column = &table.columns[id.1];
        let when = placed.when.as_ref().map(|when| {
            self.compiler
                .condition(&when.value, table, column)
                .map_err(|diagnostic| findings.add(when.place, diagnostic))
        });
        let rule = self.with_shared_lookup_row(id, &placed.rule);
        let column_spec = if is_masked_as_text(&rule, column) && column_spec.kind != Kind::Text {
            &slot_for(&rule, column)
        } else {
            column_spec
        };
        let mut refuse = |option: Option<&str>, message: String, help: String| {
            findings.error(placed.place_of(option), format!("{} ({}): {message}", table.label(id.1), column.ty), help);
        };
        let action = match rule.text("expression") {
            _ if rule.is_keep() => ColumnAction::Keep,
            Some(text) => ColumnAction::Sql(
                self.compiler
                    .value(text, table, column)
                    .map_err(|diagnostic| refuse(Some("expression"), diagnostic.message, diagnostic.help))
                    .ok()?,
            ),
            None if rule.option("expression").is_ok() => {
                refuse(None, "`sql` needs an `expression`".into(), "write {policy: sql, expression: ...}".into());
                return None;
            }
            // A column without a type has contained only NULLs, which every rule leaves as NULL.
            _ if column.ty == Type::Null => ColumnAction::Mask(
                Mask::new(&Rule::named("set_null").ok()?, column_spec, self.key).ok()?.into(),
                Vec::new(),
            ),
            None => {
                let pool = if rule.has(PolicyTrait::Shuffles) {
                    Some(empty_pool(&column_spec.data_type))
                } else {
                    self.lookups.pool(&rule, &column.name)?
                };
                let mask = Mask::with_pool(&rule, column_spec, self.key, pool.as_ref());
                let mask = Arc::new(
                    mask.map_err(|refusal| refuse(refusal.option.as_deref(), refusal.message, refusal.help)).ok()?,
                );
                let inputs = rule.row_columns().map(|(option, name)| {
                    find_column(table, name).ok_or_else(|| {
                        refuse(
                            Some(option),
                            format!("`{option}: {name}` is not a column"),
                            "name a column of the same table".into(),
                        )
                    })
                });
                let inputs = inputs.collect::<Result<_, _>>().ok()?;
                if rule.has(PolicyTrait::Shuffles) {
                    ColumnAction::Shuffle(mask)
                } else {
                    ColumnAction::Mask(mask, inputs)
                }
            }
        };
        Some(RuleStep { rule, when: when.transpose().ok()?, action })
    }

    /// Makes a table's columns with the same lookup `from` use the same lookup row, chosen by the first such column.
    fn with_shared_lookup_row(&self, id: ColumnId, rule: &Rule) -> Rule {
        let columns = &self.selection.catalog.tables[id.0].columns;
        let mut rule = rule.clone();
        let Some(from) = rule.text("from").filter(|_| rule.text("by").is_none()) else { return rule };
        let has_same_from =
            |&column: &usize| self.rules((id.0, column)).iter().any(|placed| placed.rule.text("from") == Some(from));
        if let [first, _, ..] = (0..columns.len()).filter(has_same_from).collect::<Vec<_>>()[..] {
            let _ = rule.set("by", columns[first].name.as_str().into());
        }
        rule
    }

    fn check_constraints(
        &self,
        id: ColumnId,
        column_rules: &ColumnRules,
        steps: &[RuleStep],
        column_spec: &ColumnSpec,
        findings: &mut Findings,
    ) {
        let constraints = self.constraints(id);
        let label = self.selection.label(id);
        // Two rules can map different values to the same result, even if each rule is one-to-one.
        let is_list = steps.len() > 1 && !column_rules.is_polymorphic;
        let accepts_collisions = column_rules.rules.iter().any(|placed| placed.accepts_collisions);
        for (step, placed) in steps.iter().zip(&column_rules.rules) {
            let what = if is_list { "a list of rules with `when`".into() } else { format!("`{}`", step.rule) };
            let is_one_to_one = !is_list && step.mask().map_or(step.rule.is_keep(), |mask| mask.is_one_to_one());
            let place = if is_list { column_rules.rules[0].place } else { placed.place };
            match constraints.violation(&label, &step.rule, &what, is_one_to_one, column_spec.kind) {
                Some(Violation::Collisions(diagnostic)) if accepts_collisions && !self.target.is_database => {
                    let help = "this target does not check keys, so a collision shows only when it is loaded";
                    findings.warning(place, diagnostic.message, help);
                }
                Some(Violation::Collisions(_)) if accepts_collisions => {}
                Some(Violation::Refusal(diagnostic) | Violation::Collisions(diagnostic)) => {
                    findings.add(place, diagnostic)
                }
                None => {}
            }
        }
        if self.selection.column(id).ignores_accents && (constraints.linked || constraints.unique) {
            let message = format!(
                "{label} is a key whose collation ignores accents, but masking treats accented letters as different"
            );
            findings.warning(
                column_rules.rules[0].place,
                message,
                "keys that differ only in accents will not join in the copy",
            );
        }
    }
}
