//! `init` and then `run` on Pagila and Chinook, and discovery's verdicts against the labels.

use std::collections::BTreeSet;

use crate::init::init_and_run;
use crate::postgres::samples::pagila;
use crate::postgres::{Database, KEYS};
use crate::support::{Folder, sample};

const LABELS: &str = include_str!("model-labelled.txt");

/// A sample's columns that are labelled personal or secret.
fn personal(sample: &str) -> BTreeSet<String> {
    let lines = LABELS.lines().filter_map(|line| line.strip_prefix(sample)?.trim().split_once(' '));
    let columns = |(table, columns): (&'static str, &'static str)| {
        columns.split(' ').filter_map(move |column| Some(format!("{table}.{}", column.strip_prefix('+')?)))
    };
    lines.flat_map(columns).collect()
}

/// The columns rightly found, those wrongly found, and those missed.
fn score(sample: &str, flow: &str) -> (usize, String, String) {
    let rules = flow.lines().skip_while(|line| *line != "mask:").filter_map(|line| line.strip_prefix("  "));
    let found: BTreeSet<String> = rules.map(|rule| rule.split(':').next().unwrap().into()).collect();
    let personal = personal(sample);
    let only_in = |one: &BTreeSet<String>, other| one.difference(other).cloned().collect::<Vec<_>>().join(" ");
    (found.intersection(&personal).count(), only_in(&found, &personal), only_in(&personal, &found))
}

/// No row has its own value in a labelled column that the flow masks. `rows` gives a column in the order of its key.
#[track_caller]
fn assert_all_changed(sample: &str, flow: &str, rows: impl Fn(&str, &str) -> [String; 2]) {
    for label in personal(sample).iter().filter(|label| flow.contains(&format!("  {label}:"))) {
        // An invented town can lie in the real region.
        let percent_by_chance =
            if flow.lines().any(|line| line.contains(label) && line.contains("part: region")) { 20 } else { 0 };
        let (table, column) = label.split_once('.').unwrap();
        let [before, after] = rows(table, column);
        let unchanged = before
            .lines()
            .zip(after.lines())
            .filter(|(old, new)| old.len() > 1 && old.to_lowercase() == new.to_lowercase());
        assert!(
            100 * unchanged.count() <= percent_by_chance * before.lines().count()
                && before.lines().count() == after.lines().count(),
            "{label}"
        );
    }
}

#[test]
fn pagila_needs_no_edit() {
    let source = pagila();
    let target = Database::new();
    let flow = init_and_run(&Folder::new(), &source.url(), &target.url());
    assert_all_changed("pagila", &flow, |table, column| {
        [&source, &target]
            .map(|database| database.sql(&format!("SELECT concat('=', {column}) FROM {table} ORDER BY {table}_id")))
    });
    let keys = target.sql(KEYS);
    assert!(source.sql(KEYS).lines().all(|key| keys.lines().any(|target_key| target_key == key)), "{keys}");
    assert_eq!(score("pagila", &flow), (16, "".into(), "".into()), "{flow}");
}

#[test]
fn chinook_needs_no_edit() {
    let folder = Folder::new();
    folder.copy_in(&sample("chinook/Chinook_Sqlite.sqlite"), "in.db");
    let flow = init_and_run(&folder, "in.db", "out.db");
    assert_all_changed("chinook", &flow, |table, column| {
        let query = format!("SELECT concat('=', {column}) FROM main.{table} ORDER BY {table}Id");
        ["in.db", "out.db"].map(|database| folder.select(database, &query))
    });
    assert_eq!(folder.select("out.db", "PRAGMA main.foreign_key_check"), "");
    let missed =
        "Artist.Name Customer.Country Employee.Country Employee.HireDate Employee.Title Invoice.BillingCountry";
    assert_eq!(score("chinook", &flow), (25, "".into(), missed.into()), "{flow}");
}
