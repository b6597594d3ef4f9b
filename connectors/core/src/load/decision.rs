//! Decides what a load does to one table, from the load mode and the state of that table in the target.

use std::fmt::Display;

use crate::{Diagnostic, Load, Mode, RunStamp, TargetWork};

pub enum TableState {
    Missing,
    View,
    Empty,
    /// `mask_record` is the [`RunStamp::mask_record`] that the target has stored for the table.
    HoldsRows {
        mask_record: Option<String>,
    },
}

impl TableState {
    pub fn of_table(holds_rows: bool, mask_record: Option<String>) -> Self {
        if holds_rows { Self::HoldsRows { mask_record } } else { Self::Empty }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Creates the table. This fails if someone else has created one with that name.
    Create,
    /// The new rows replace all existing rows.
    Replace,
    /// The new rows are added to the existing rows, or update them. This also applies to an empty table, because other
    /// sessions may be about to write to it.
    Add,
}

pub struct Decision {
    pub action: Action,
    /// The mask record that the target must store for the table.
    pub mask_record: Option<String>,
    pub diagnostics: Vec<Diagnostic>,
}

/// `name` is the table's name in the target.
pub fn decide(work: &TargetWork, load: &Load, name: impl Display, state: TableState) -> Decision {
    let mode = work.options.mode;
    let action = match state {
        TableState::Missing => Action::Create,
        _ if mode.adds() => Action::Add,
        _ => Action::Replace,
    };
    let mut mask_record = work.stamp.mask_record();
    let diagnostic = match state {
        TableState::View => Some(Diagnostic::error(
            format!("the target has a view named {name}"),
            "drop it, or give the table another name in `target.map`",
        )),
        TableState::HoldsRows { .. } if mode == Mode::Create => Some(Diagnostic::holds_rows(name)),
        TableState::HoldsRows { mask_record: Some(recorded) } if action == Action::Add => {
            let conflict = mask_conflict(work, load, &format!("the target's table {name}"), &recorded);
            mask_record.get_or_insert(recorded);
            conflict
        }
        TableState::Missing | TableState::Empty | TableState::HoldsRows { .. } => None,
    };
    Decision { action, mask_record, diagnostics: Vec::from_iter(diagnostic) }
}

/// Refuses to add rows to `subject` that are masked differently from its existing rows.
fn mask_conflict(work: &TargetWork, load: &Load, subject: &str, mask_record: &str) -> Option<Diagnostic> {
    let recorded = RunStamp::of_mask_record(Some(mask_record));
    let recorded_version = recorded.mask_version.unwrap_or(1);
    let Some(current_version) = work.stamp.mask_version else {
        // The rows of a masked archive need no mask.
        return (!load.table.columns.iter().any(|column| column.is_masked)).then(|| {
            let message = format!("{subject} was masked, and this flow has no `mask`");
            Diagnostic::error(message, "add the rules that it was made with, or use mode `replace`")
        });
    };
    work.key_conflict(subject, recorded.key_fingerprint.as_deref()).or_else(|| {
        let help = "reload it once with mode `replace`";
        if recorded_version > current_version {
            return Some(Diagnostic::error(format!("{subject} was masked by a later release"), help));
        }
        let column = load.table.columns.iter().find(|column| column.mask_version > recorded_version)?;
        Some(Diagnostic::error(
            format!("{subject} was masked by a release in which the rule of {} gave other values", column.name),
            help,
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Column, LoadOptions, Table, Type};

    /// The run masks with the key `ours`, in version 2, and its one column's rule last changed in `rule_version`.
    fn decision(mode: Mode, state: TableState, rule_version: u32) -> Decision {
        let stamp = RunStamp { key_fingerprint: Some("ours".into()), mask_version: Some(2), ..RunStamp::default() };
        let work =
            TargetWork { options: LoadOptions { mode, ..LoadOptions::default() }, stamp, ..TargetWork::default() };
        let column = Column { is_masked: true, mask_version: rule_version, ..Column::new("email", Type::TEXT) };
        decide(&work, &Load::of(Table { columns: vec![column], ..Table::default() }), "t", state)
    }

    fn masked_with(record: &str) -> TableState {
        TableState::of_table(true, Some(record.into()))
    }

    #[test]
    fn only_create_and_replace_ever_remove_rows() {
        for mode in Mode::ALL {
            let expected = if mode.adds() { Action::Add } else { Action::Replace };
            let missing = decision(mode, TableState::Missing, 1);
            let empty = decision(mode, TableState::Empty, 1);
            assert_eq!((missing.action, empty.action), (Action::Create, expected), "{mode:?}");
            assert!(missing.diagnostics.is_empty() && empty.diagnostics.is_empty(), "{mode:?}");
            let filled = decision(mode, TableState::of_table(true, None), 1);
            assert_eq!((filled.action, filled.diagnostics.len()), (expected, usize::from(mode == Mode::Create)));
            assert!(decision(mode, TableState::View, 1).diagnostics[0].message.contains("view named t"));
        }
    }

    #[test]
    fn rows_are_added_only_to_a_table_that_was_masked_the_same_way() {
        for (record, rule_version, expected_error) in [
            ("ours/2", 2, None),
            ("ours", 1, None),
            ("ours", 2, Some("the rule of email gave other values")),
            ("ours/3", 1, Some("a later release")),
            ("theirs/2", 1, Some("another key")),
        ] {
            let diagnostics = decision(Mode::Merge, masked_with(record), rule_version).diagnostics;
            let is_expected_error = diagnostics
                .first()
                .map(|diagnostic| expected_error.is_some_and(|words| diagnostic.message.contains(words)));
            assert_eq!(is_expected_error, expected_error.map(|_| true), "{record}");
            let replaced = decision(Mode::Replace, masked_with(record), rule_version);
            assert!(replaced.diagnostics.is_empty() && replaced.mask_record.as_deref() == Some("ours/2"));
        }
    }

    #[test]
    fn a_flow_with_no_mask_adds_to_a_masked_table_only_rows_that_are_masked_already() {
        let work = TargetWork {
            options: LoadOptions { mode: Mode::Append, ..LoadOptions::default() },
            ..TargetWork::default()
        };
        for is_masked in [true, false] {
            let column = Column { is_masked, ..Column::new("email", Type::TEXT) };
            let load = Load::of(Table { columns: vec![column], ..Table::default() });
            let decision = decide(&work, &load, "t", masked_with("theirs/2"));
            assert_eq!(
                (decision.diagnostics.is_empty(), decision.mask_record.as_deref()),
                (is_masked, Some("theirs/2"))
            );
        }
    }
}
