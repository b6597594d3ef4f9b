//! Imports Optim's compare node.

use veilflow_connectors::{Environment, TableName};

use super::{OptimTranslator, has_op, table_name, url_of};
use crate::Findings;
use crate::document::{Node, read_document};

pub struct ComparedTables {
    /// The two tables, each with the URL of its database.
    pub sides: [(String, TableName); 2],
    /// The columns to match rows on. Empty to use the tables' keys.
    pub key: Vec<String>,
}

/// Returns the pairs of tables that an Optim flow compares. All rows are compared, because Optim's ordering and paging
/// affect only its display.
pub fn import_comparison(text: &str, environment: &Environment) -> Result<Vec<ComparedTables>, Findings> {
    let mut findings = Findings::default();
    let mut pairs = Vec::new();
    let Some(root) = read_document(text, &mut findings) else { return Err(findings) };
    let nodes = root.list("pipelines").first().map_or(&[][..], |pipeline| pipeline.list("nodes"));
    let url = |profile: &Node, findings: &mut Findings| url_of(profile, environment, findings);
    let mut translator =
        OptimTranslator { nodes, place: root.place, url: &url, tables: Vec::new(), findings: &mut findings };
    translator.tables = translator.items("access_definition", "source_tables");
    for item in translator.items("compare_definition", "compare_tables") {
        let mut side = |key: &str| {
            let id = item.get("tables").and_then(|tables| tables.word(key));
            let Some(table) = translator.tables.iter().copied().find(|table| id.is_some() && table.word("id") == id)
            else {
                let message = format!("this `{key}` names no table of the access definition");
                translator.findings.error(item.place, message, "add the table to `source_tables`");
                return None;
            };
            let url = translator.connection(table.word("connection_profile"), "source", table.place)?;
            Some((url.as_text()?.to_owned(), table_name(table)))
        };
        let keys = item.get("properties").map_or(&[][..], |properties| properties.list("matchKeys"));
        let key = keys.iter().filter_map(|column| column.as_text().map(String::from)).collect();
        pairs.extend(
            side("original_id").zip(side("target_id")).map(|sides| ComparedTables { sides: sides.into(), key }),
        );
    }
    if !nodes.iter().any(|node| has_op(node, "compare_definition")) {
        findings.error(root.place, "this is not an Optim flow with a compare node", "name two sources instead");
    }
    if findings.has_errors() { Err(findings.sorted()) } else { Ok(pairs) }
}
