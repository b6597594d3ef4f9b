//! Translates Optim's insert nodes to targets.

use veilflow_connectors::TableName;

use super::tree::{Entries, entry, list, map, normalize, not_understood, text};
use super::{OptimTranslator, app_data, table_name};
use crate::document::Node;

impl<'a> OptimTranslator<'a> {
    /// One target for each connection of each insert node.
    pub(super) fn targets(&mut self, renamed: &Entries) -> Option<Node> {
        let mut targets = Vec::new();
        let mut mapped = Vec::new();
        for data in app_data(self.nodes, "insert_definition") {
            data.allow_only("table_map insert_parameters drop_rows_post_archive", self.findings);
            let profile = |item: &'a Node| item.get("target").and_then(|target| target.word("connection_profile"));
            let mut items: Vec<&Node> = data.list("table_map").iter().collect();
            items.sort_by_key(|item| profile(item));
            for items in items.chunk_by(|one, other| profile(one) == profile(other)) {
                let url = self.connection(profile(items[0]), "target", items[0].place);
                let settings = self.table_map(items, renamed.clone(), &mut mapped).into_iter().chain(self.mode(data));
                targets.push(url.map(|url| map(data.place, [entry("url", url)].into_iter().chain(settings))));
            }
        }
        for table in self.tables.iter().filter(|table| !mapped.contains(&table_name(table))) {
            let message = format!("the source table {} is missing from the table map", table_name(table));
            self.findings.error(
                table.place,
                message,
                "add it to `table_map` in the insert node, or remove it from `source_tables`",
            );
        }
        let mut targets: Vec<Node> = targets.into_iter().collect::<Option<_>>()?;
        if targets.len() > 1 { Some(list(self.place, targets)) } else { targets.pop() }
    }

    fn table_map(&mut self, items: &[&Node], mut columns: Entries, mapped: &mut Vec<TableName>) -> Entries {
        let place = items[0].place;
        let mut names = Entries::new();
        let mut mapped_here = Vec::new();
        for item in items {
            item.allow_only("source target column_map", self.findings);
            let Some(table) = self.table(item.get("source").unwrap_or(item), "source_table_id") else { continue };
            if mapped_here.contains(&table) {
                not_understood(item.place, format_args!("second mapping of {table} in one target"), self.findings);
            }
            let target = item.get("target").unwrap_or(item);
            if target.required("table_name", self.findings).is_some() && table_name(target) != table {
                names.push(entry(table.to_string(), text(target.place, table_name(target).to_string())));
            }
            for pair in item.list("column_map") {
                let [from, to] = ["source_column", "target_column"].map(|key| pair.required(key, self.findings));
                if let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) {
                    columns.push(entry(table.label(from), text(pair.place, to)));
                }
            }
            mapped_here.push(table);
        }
        let others = self
            .tables
            .iter()
            .filter(|table| !mapped_here.contains(&table_name(table)))
            .map(|table| text(table.place, table_name(table).to_string()));
        let settings = vec![
            entry("map", map(place, names)),
            entry("column_map", map(place, columns)),
            entry("exclude", list(place, others.collect())),
        ];
        mapped.extend(mapped_here);
        settings
    }

    fn mode(&mut self, data: &Node) -> Option<(crate::finding::Placed<String>, Node)> {
        let parameters = data.section("insert_parameters", "relational_integrity", self.findings)?;
        let integrity = parameters.section("relational_integrity", "conflict_resolution", self.findings)?;
        let node = integrity.get("conflict_resolution")?;
        let mode = match normalize(node.as_text().unwrap_or_default()).as_str() {
            "merge" | "upsert" => "merge",
            "append" => "append",
            "update" => "update",
            "replace" | "truncate" => "replace",
            other => {
                not_understood(node.place, format_args!("conflict resolution `{other}`"), self.findings);
                return None;
            }
        };
        Some(entry("mode", text(node.place, mode)))
    }
}
