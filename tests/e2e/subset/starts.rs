//! The ways to thin out start rows.

use super::{Kind, Source, series};

from_each_source!(every_group_and_limit_go_in_key_order, percent_draws_the_same_rows_as_the_table_changes);

/// Stored in falling key order.
fn people(count: usize) -> String {
    let rows = series("person", count, &format!("{count} + 1 - n, nullif(({count} + 1 - n) % 3, 0)"));
    format!("CREATE TABLE person (id int PRIMARY KEY, team int); {rows} ANALYZE")
}

fn every_group_and_limit_go_in_key_order(kind: Kind) {
    let source = Source::new(kind, &people(20));
    for (start, ids) in [
        ("limit: 3", "1 2 3"),
        ("limit: 0", ""),
        ("every: 7", "1 8 15"),
        ("where: id > 4, every: 3, limit: 3", "5 8 11"),
        ("group: {by: team, rows: 2}", "1 2 3 4 5 6"),
        ("group: {by: team, groups: 2, rows: 2}", "1 2 4 5"),
        ("where: id > 11, group: {by: team, groups: 1}, limit: 2", "12 15"),
    ] {
        source.subset(&format!("start: {{person: {{{start}}}}}")).has("id FROM person", ids);
    }
    source.subset("filter: {person: id > 5}, start: {person: {every: 2, limit: 3}}").has("id FROM person", "6 8 10");
    let refused = source.refuses("start: {person: {percent: 101, every: 0, group: {by: teem, rows: 1}}}");
    refused.says("from 0 to 100").says("`every` must be").says("did you mean `team`");
}

fn percent_draws_the_same_rows_as_the_table_changes(kind: Kind) {
    let draw = |source: &Source, start: &str| -> Vec<u32> {
        source.subset(&format!("start: {{person: {{{start}}}}}"));
        source
            .folder
            .select("out.db", "SELECT id FROM person ORDER BY 1")
            .lines()
            .map(|id| id.parse().unwrap())
            .collect()
    };
    let source = Source::new(kind, &people(2000));
    let grown = Source::new(kind, &people(3000));
    let tenth = draw(&source, "percent: 10");
    assert!((160..240).contains(&tenth.len()), "{}", tenth.len());
    // The same from every source, and in every release.
    assert_eq!(tenth[..5], [4, 19, 20, 23, 30]);
    assert_eq!(draw(&grown, "percent: 10, where: id <= 2000"), tenth);
    assert_eq!(draw(&source, "percent: 10, limit: 4"), tenth[..4]);
    let fifth = draw(&source, "percent: 20");
    let reseeded = draw(&source, "percent: 10, seed: other");
    assert!(tenth.iter().all(|id| fifth.contains(id)) && (340..460).contains(&fifth.len()));
    assert!((5..50).contains(&reseeded.iter().filter(|id| tenth.contains(id)).count()));
    assert_eq!([draw(&source, "percent: 0").len(), draw(&source, "percent: 100").len()], [0, 2000]);
}
