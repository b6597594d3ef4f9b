//! Flows in the JSON of IBM Optim: imported, and run as they are.

mod filters;
mod nodes;

use serde_json::{Value, json};

use crate::support::{Folder, Outcome};

/// A flow from the profile `Shop` to `Test Bed`. A table's id is its name in capitals.
pub struct Optim {
    nodes: Vec<Value>,
}

impl Optim {
    pub fn copying(tables: &[&str]) -> Self {
        let profile = |role: &str, name: &str| {
            json!({"id": format!("{role} node"), "op": "connection_profile", "type": "binding",
                   "connection": {"ref": role, "name": name}, "parameters": {"connection_type": role}})
        };
        let table = |name: &str, role: &str| json!({"connection_profile": role, "database": "shop", "schema": "public", "table_name": name});
        let source = |name: &&str| with(table(name, "source"), "id", name.to_uppercase());
        let mapping = |name: &&str| json!({"source": with(table(name, "source"), "source_table_id", name.to_uppercase()), "target": table(name, "target")});
        Self { nodes: vec![profile("source", "Shop"), profile("target", "Test Bed")] }
            .and("access_definition", json!({"source_tables": tables.iter().map(source).collect::<Value>()}))
            .and("insert_definition", json!({"table_map": tables.iter().map(mapping).collect::<Value>()}))
    }

    fn and(mut self, op: &str, data: Value) -> Self {
        self.nodes.push(json!({"id": op, "op": op, "type": "execution_node", "app_data": data}));
        self
    }

    /// Sets one field in the data of the first node of a kind.
    pub fn set(mut self, op: &str, path: &str, value: impl Into<Value>) -> Self {
        let data = &mut self.nodes.iter_mut().find(|node| node["op"] == op).unwrap()["app_data"];
        *path.split('/').fold(data, |part, key| match key.parse::<usize>() {
            Ok(index) => &mut part[index],
            Err(_) => &mut part[key],
        }) = value.into();
        self
    }

    fn filtering(self, table: &str, conditions: Value) -> Self {
        let parameter = json!({"type": "where_clause", "structured_conditions": conditions});
        let item =
            json!({"source_table_id": table.to_uppercase(), "table_name": table, "subset_parameters": [parameter]});
        self.and("subset_definition", json!({"subset_tables": [item]}))
    }

    pub fn masking(self, table: &str, column: &str, format: &str, processor: &str) -> Self {
        let function = json!({"name": format, "type": processor, "config": {}});
        let column = json!({"column_name_source": column, "column_name_target": column,
                            "masking_properties": {"masking_definition_id": "1", "magen_function": function}});
        self.and(
            "transform_definition",
            json!({"mask_tables": [{"source_table_id": table.to_uppercase(), "columns": [column]}]}),
        )
    }

    pub fn text(&self) -> String {
        let pipeline = json!({"id": "1", "name": "Nightly", "runtime_ref": "optim-runtime:1.2.0", "nodes": self.nodes});
        format!(
            "{:#}",
            json!({"doc_type": "pipeline", "version": "3.0", "primary_pipeline": "1", "pipelines": [pipeline]})
        )
    }

    fn import(&self) -> Outcome {
        import(&self.text())
    }

    /// Into a new `out.db`.
    fn run(&self, folder: &Folder, source: &str) -> Outcome {
        let _ = std::fs::remove_file(folder.path("out.db"));
        folder.write("optim.json", self.text());
        let source = format!("Shop={source}");
        folder.veilflow(&["run", "optim.json", "--connection", &source, "--connection", "test bed=sqlite:out.db"])
    }
}

fn import(text: &str) -> Outcome {
    let folder = Folder::new();
    folder.write("optim.json", text);
    folder.veilflow(&["import", "optim.json"])
}

fn with(mut object: Value, key: &str, value: String) -> Value {
    object[key] = value.into();
    object
}

fn clause(column: &str, operator: &str, value: impl Into<Value>) -> Value {
    json!({"column_name": column, "operator": operator, "value": value.into(), "table_alias": "t"})
}

fn only(clause: Value) -> Value {
    json!({"condition": "and", "clauses": [clause]})
}

#[test]
fn a_flow_that_masks_is_checked_unless_told_to_do_as_optim_does() {
    let folder = Folder::with_database(
        "CREATE TABLE t (email TEXT, ssn TEXT); INSERT INTO t VALUES ('a@example.org', '219-09-9999')",
    );
    Optim::copying(&["t"])
        .masking("t", "email", "Email", "RedactProcessor")
        .run(&folder, "in.db")
        .exits(2)
        .says("t.ssn has no rule");
    let ends = ["--connection", "Shop=in.db", "--connection", "test bed=sqlite:out.db"];
    folder.veilflow(&[&["run", "optim.json", "--unlisted", "keep"], &ends[..]].concat()).exits(0);
    assert_eq!(folder.select("out.db", "SELECT ssn FROM t"), "219-09-9999");
}

#[test]
fn a_mask_node_with_no_columns_is_checked() {
    let folder = Folder::with_database("CREATE TABLE t (ssn TEXT); INSERT INTO t VALUES ('219-09-9999')");
    let flow = Optim::copying(&["t"]).and("transform_definition", json!({"mask_tables": []}));
    flow.run(&folder, "in.db").exits(2).says("t.ssn has no rule");
    Optim::copying(&["t"]).run(&folder, "in.db").exits(0);
}

#[test]
fn a_compare_node_is_run_and_dropping_rows_is_imported() {
    let flow = Optim::copying(&["one", "other"]);
    let item = json!({"tables": {"original_id": "ONE", "target_id": "OTHER"}, "properties": {"matchKeys": ["k"]}});
    let folder = Folder::with_database(
        "CREATE TABLE one (k int, v int); CREATE TABLE other (k int, v int); INSERT INTO one VALUES (1, 1); INSERT INTO other VALUES (1, 2)",
    );
    folder.write("flow.json", flow.and("compare_definition", json!({"compare_tables": [item]})).text());
    let found =
        folder.veilflow(&["compare", "--optim", "flow.json", "--connection", "Shop=in.db", "--json"]).exits(3).json();
    assert_eq!(found["tables"][0]["changed"], 1);
    folder.veilflow(&["import", "flow.json"]).exits(2).says("compare --optim");
    let dropping = Optim::copying(&["one"]).set("insert_definition", "drop_rows_post_archive", "true");
    assert!(dropping.import().exits(0).stdout.contains("after_archive: delete"));
}
