//! Checks that a plan can be replicated.

use veilflow_connectors::Diagnostic;
use veilflow_connectors::tokens::{BACKTICKED, Token, following, tokens};

use crate::Plan;

/// Whether a condition can change its answer for a row that stays the same.
fn is_volatile(sql: &str) -> bool {
    const KEYWORDS: &str = "current_date current_time current_timestamp localtime localtimestamp utc_date utc_time \
                            utc_timestamp 'now' 'today' 'yesterday' 'tomorrow'";
    const FUNCTIONS: &str = "now age curdate curtime sysdate clock_timestamp statement_timestamp transaction_timestamp \
                             timeofday random rand";
    let is_among = |list: &str, word: &Token| list.split_whitespace().any(|name| word.text.eq_ignore_ascii_case(name));
    let words = tokens(&BACKTICKED, sql);
    words.iter().any(|word| is_among(KEYWORDS, word))
        || words.windows(2).any(|call| is_among(FUNCTIONS, &call[0]) && call[1].is("("))
        || following(&words, "unix_timestamp ( )").is_some()
}

impl Plan {
    /// Lists the features that make a row's output depend on other rows. Replication cannot support them, because it
    /// reads only the rows that changed.
    pub fn obstacles_to_replication(&self) -> Vec<Diagnostic> {
        let subset = &self.subset;
        let mut obstacles = Vec::new();
        let mut refuse = |what: String| {
            obstacles.push(Diagnostic::error(
                format!("{what}, and so cannot be replicated"),
                "remove that from the flow, or use `run`",
            ))
        };
        if subset.has_start() {
            refuse("`start` picks rows based on other rows".into());
        }
        for (table_plan, table_subset) in self.tables.iter().zip(&subset.tables) {
            if table_plan.layout_hash().is_none() {
                refuse(format!("a rule of {} takes its values from other rows", table_plan.table.name));
            }
            let has_subquery = |sql: &String| {
                sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word.eq_ignore_ascii_case("select"))
            };
            if table_subset.filters.iter().any(has_subquery) {
                refuse(format!("a filter of {} reads other rows", table_plan.table.name));
            }
            if table_subset.filters.iter().any(|sql| is_volatile(sql)) {
                refuse(format!("a filter of {} depends on the time or on chance", table_plan.table.name));
            }
        }
        for edge in &subset.edges {
            let child = &subset.tables[edge.child];
            let parent = edge.parent.map(|table| &subset.tables[table]);
            let has_stricter_filters = |parent_subset: &crate::TableSubset| {
                parent_subset.is_emptied || parent_subset.filters.iter().any(|filter| !child.filters.contains(filter))
            };
            if edge.sets_null || edge.removes_orphans || !child.is_emptied && parent.is_some_and(has_stricter_filters) {
                refuse(format!("rows are removed or changed with their parents along {}", edge.label));
            }
        }
        obstacles
    }
}
