//! Translates an IBM Optim flow into a Veilflow document. Errors point to positions in the Optim file.

mod compare;
mod filter;
mod masks;
mod targets;
mod tree;

use std::collections::HashSet;
use std::path::Path;

use filter::Filters;
use tree::{Entries, entry, list, map, normalize, not_understood, text};
use veilflow_connectors::{Environment, Error, ErrorKind, TableName, quote};

use crate::document::{Node, Value, read_document, read_file};
use crate::{Findings, Formats, Place, yaml};

pub fn is_flow(root: &Node) -> bool {
    root.get("pipelines").is_some()
}

pub fn translate(root: &Node, environment: &Environment, formats: &Formats, findings: &mut Findings) -> Option<Node> {
    let url = |profile: &Node, findings: &mut Findings| url_of(profile, environment, findings);
    OptimTranslator::run(root, &url, formats, environment.optim_unlisted.as_deref(), findings)
}

/// Finds the URL of a connection profile by its `name` or its `ref`.
fn url_of(profile: &Node, environment: &Environment, findings: &mut Findings) -> Value {
    let names = [profile.word("name"), profile.word("ref")];
    let connections = &environment.connections;
    if let Some(name) = names.into_iter().flatten().next().filter(|_| environment.directory.is_some()) {
        return Value::Text(name.into());
    }
    let find_connection = |is_same: fn(&str, &str) -> bool| {
        connections.iter().find(|(name, _)| names.iter().flatten().any(|profile_name| is_same(profile_name, name)))
    };
    let url = find_connection(|profile_name, name| profile_name == name).or(find_connection(str::eq_ignore_ascii_case));
    url.map(|(_, url)| Value::Text(url.clone())).unwrap_or_else(|| {
        let name = names.into_iter().flatten().next().unwrap_or_default();
        let error = Error::new(format!("the connection `{name}` has no URL"), format!("add `--connection {name}=URL`"));
        findings.add(profile.place, error.of_kind(ErrorKind::MissingConnection));
        Value::Invalid
    })
}

/// Converts an Optim flow to the text of a flow file, with a variable for each connection.
pub fn import_flow(path: &Path) -> Result<String, Findings> {
    let mut findings = Findings::default();
    let root = read_file(path, &mut findings).and_then(|text| read_document(&text, &mut findings));
    let url = |profile: &Node, _: &mut Findings| {
        let name = profile.word("name").or(profile.word("ref")).unwrap_or_default();
        Value::Text(format!("${{{}_URL}}", name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")))
    };
    match root.and_then(|root| OptimTranslator::run(&root, &url, &Formats::new(), None, &mut findings)?.json()) {
        Some(flow) if !findings.has_errors() => Ok(yaml::document(&flow)),
        _ => Err(findings.sorted()),
    }
}

pub use compare::{ComparedTables, import_comparison};
pub use filter::import_filter;
pub use masks::{OPTIM_FORMATS, OPTIM_PROCESSORS, import_rule};

type UrlResolver<'a> = &'a dyn Fn(&Node, &mut Findings) -> Value;

struct OptimTranslator<'a> {
    nodes: &'a [Node],
    place: Place,
    url: UrlResolver<'a>,
    /// The entries of `source_tables`.
    tables: Vec<&'a Node>,
    findings: &'a mut Findings,
}

const SUPPORTED_OPS: [&str; 6] = [
    "connection_profile",
    "access_definition",
    "subset_definition",
    "relationship_definition",
    "transform_definition",
    "insert_definition",
];

fn table_name(table: &Node) -> TableName {
    let schema = table.word("schema").or(table.word("schema_name")).filter(|schema| !schema.is_empty());
    TableName { schema: schema.map(String::from), name: table.word("table_name").unwrap_or_default().into() }
}

fn has_op(node: &Node, op: &str) -> bool {
    node.word("op").is_some_and(|node_op| normalize(node_op) == normalize(op))
}

/// The `app_data` of all nodes of type `op`.
fn app_data<'a>(nodes: &'a [Node], op: &str) -> impl Iterator<Item = &'a Node> {
    nodes.iter().filter(move |node| has_op(node, op)).filter_map(|node| node.get("app_data"))
}

impl<'a> OptimTranslator<'a> {
    fn run(
        root: &'a Node,
        url: UrlResolver<'a>,
        formats: &Formats,
        unlisted: Option<&str>,
        findings: &'a mut Findings,
    ) -> Option<Node> {
        let [pipeline] = root.list("pipelines") else {
            findings.error(
                root.place,
                "this is not an Optim flow of one pipeline",
                "use the JSON that Optim exports for a single flow",
            );
            return None;
        };
        let nodes = pipeline.list("nodes");
        let place = pipeline.place;
        if let Some(node) = nodes.iter().find(|node| has_op(node, "compare_definition")) {
            let help = "run it with `veilflow compare --optim FILE`";
            findings.error(node.place, "the node `compare_definition` makes this a comparison, not a copy", help);
            return None;
        }
        for node in nodes.iter().filter(|node| !SUPPORTED_OPS.iter().any(|op| has_op(node, op))) {
            not_understood(node.place, format_args!("node `{}`", node.word("op").unwrap_or_default()), findings);
        }
        for node in nodes.iter().filter(|node| !has_op(node, "connection_profile")) {
            node.allow_only("op type inputs outputs runtime_ref app_data parameters", findings);
            node.section("parameters", "", findings);
        }
        let sections = [root, pipeline].into_iter().flat_map(|part| [Some(part), part.get("app_data")]);
        for policies in sections.filter_map(|part| part?.get("mask_policies")).filter(|policies| !policies.is_blank()) {
            not_understood(policies.place, "field `mask_policies`", findings);
        }
        let mut translator = Self { nodes, place, url, tables: Vec::new(), findings };
        translator.tables = translator.items("access_definition", "source_tables");
        let access = translator.access();
        let (mask, renamed) = translator.masks(formats);
        let name = pipeline.word("name").or(root.word("name")).map(|name| entry("name", text(place, name)));
        // A Mask node with no columns is checked too. Otherwise, removing its last column would make an unmasked copy.
        let has_mask_node = nodes.iter().any(|node| has_op(node, "transform_definition"));
        let unlisted = unlisted.or(mask.is_empty().then_some("check")).filter(|_| has_mask_node);
        let unlisted = unlisted.map(|word| entry("unlisted", text(place, word)));
        // A flow with only an access definition can still be previewed.
        let has_target = nodes.iter().any(|node| has_op(node, "insert_definition"));
        let source = translator.source();
        let target = if has_target { Some(entry("target", translator.targets(&renamed)?)) } else { None };
        let parts = [entry("source", source?), entry("access", access), entry("mask", map(place, mask))];
        let mut drop_flags =
            app_data(nodes, "insert_definition").filter_map(|data| data.word("drop_rows_post_archive"));
        let drops = drop_flags.any(|flag| normalize(flag) == "true");
        let after = drops.then(|| entry("after_archive", text(place, "delete")));
        Some(map(place, name.into_iter().chain(parts).chain(unlisted).chain(target).chain(after)))
    }

    /// Collects the items of the list `key` from the `app_data` of all nodes of type `op`.
    fn items(&mut self, op: &str, key: &str) -> Vec<&'a Node> {
        let data = app_data(self.nodes, op);
        data.inspect(|data| data.allow_only(key, self.findings)).flat_map(|data| data.list(key)).collect()
    }

    /// The source table that an item names by its id, or else by its name.
    fn table(&mut self, item: &Node, id_key: &str) -> Option<TableName> {
        let by_id = item.word(id_key).and_then(|id| self.tables.iter().find(|table| table.word("id") == Some(id)));
        let matched = by_id.or_else(|| {
            self.tables.iter().find(|table| item.word(id_key).is_none() && table_name(table) == table_name(item))
        });
        if matched.is_none() {
            self.findings.error(
                item.place,
                format!("this `{id_key}` names no table of the access definition"),
                "add the table to `source_tables`",
            );
        }
        matched.map(|table| table_name(table))
    }

    /// The URL of the profile with this ref, or of the only one with this role.
    fn connection(&mut self, reference: Option<&str>, role: &str, place: Place) -> Option<Node> {
        let has_role = |node: &Node| {
            node.get("parameters")
                .and_then(|parameters| parameters.word("connection_type"))
                .is_some_and(|connection_type| normalize(connection_type) == role)
        };
        let profiles = self
            .nodes
            .iter()
            .filter(|node| has_op(node, "connection_profile"))
            .filter_map(|node| Some((node, node.get("connection")?)));
        let mut named = profiles.filter(|(node, profile)| match reference {
            Some(reference) => [profile.word("ref"), profile.word("name"), node.word("id")].contains(&Some(reference)),
            None => has_role(node),
        });
        match named.next().filter(|_| reference.is_some() || named.next().is_none()) {
            Some((_, profile)) => {
                return Some(Node { value: (self.url)(profile, self.findings), place: profile.place });
            }
            None => self.findings.error(
                place,
                format!("the flow does not have exactly one connection profile for this {role}"),
                "add its `connection_profile` node",
            ),
        }
        None
    }

    fn source(&mut self) -> Option<Node> {
        let Some(first) = self.tables.first().copied() else {
            self.findings.error(self.place, "the Optim flow has no source tables", "add an access definition");
            return None;
        };
        if let Some(other) =
            self.tables.iter().find(|table| table.word("connection_profile") != first.word("connection_profile"))
        {
            self.findings.error(
                other.place,
                "the tables come from more than one connection",
                "make a flow for each source",
            );
        }
        self.connection(first.word("connection_profile"), "source", first.place)
    }

    fn access(&mut self) -> Node {
        let mut tables = Vec::new();
        let mut columns = Entries::new();
        let mut dropping = Vec::new();
        for table in &self.tables {
            table.allow_only("columns exclude_columns_on_create", self.findings);
            let name = text(table.place, table_name(table).to_string());
            let listed = table
                .list("columns")
                .iter()
                .map(|column| text(column.place, column.as_text().or(column.word("name")).unwrap_or_default()));
            columns.push(entry(table_name(table).to_string(), list(table.place, listed.collect())));
            dropping
                .extend(table.get("exclude_columns_on_create").filter(|flag| !flag.is_blank()).map(|_| name.clone()));
            tables.push(name);
        }
        let place = self.place;
        let mut filters = self.filters();
        let relationships = self
            .items("relationship_definition", "relationships")
            .into_iter()
            .filter_map(|item| self.relationship(item, &mut filters))
            .collect();
        map(
            place,
            [
                entry("tables", list(place, tables)),
                entry("columns", map(place, columns)),
                entry("exclude_columns_on_create", list(place, dropping)),
                entry("filter", map(place, filters.into_entries())),
                entry("relationships", list(place, relationships)),
            ],
        )
    }

    fn filters(&mut self) -> Filters {
        let mut filters = Filters::default();
        for item in self.items("subset_definition", "subset_tables") {
            item.allow_only("source_table_id subset_parameters", self.findings);
            let Some(table) = self.table(item, "source_table_id") else { continue };
            for parameter in item.list("subset_parameters") {
                if let Some(sql) = filter::parameter_to_sql(parameter, &table.name, self.findings) {
                    filters.add(&table, item.place, sql);
                }
            }
        }
        filters
    }

    /// Optim keeps only the child rows that match a parent, so rows with a NULL key are removed too.
    fn relationship(&mut self, item: &Node, filters: &mut Filters) -> Option<Node> {
        item.allow_only("parent_table_id child_table_id relationship_conditions", self.findings);
        let [child, parent] = ["child", "parent"].map(|end| {
            let table = self.table(item, &format!("{end}_table_id"))?;
            let columns = item.list("relationship_conditions").iter().map(|condition| {
                condition.allow_only("parent_conditions child_conditions", self.findings);
                let side = condition.get(&format!("{end}_conditions")).unwrap_or(condition);
                side.allow_only("column_name", self.findings);
                let column = side.required("column_name", self.findings)?;
                // In a self-referencing table, removing the root rows would remove all other rows too.
                if end == "child" && item.word("child_table_id") != item.word("parent_table_id") {
                    filters.add(&table, item.place, format!("{} IS NOT NULL", quote(column)));
                }
                Some(table.label(column)[table.to_string().len() + 1..].to_owned())
            });
            let columns: Vec<String> = columns.collect::<Option<_>>()?;
            let key = if let [only] = &columns[..] { only.clone() } else { format!("({})", columns.join(", ")) };
            Some(entry(end, text(item.place, format!("{table}.{key}"))))
        });
        Some(map(item.place, [child?, parent?, entry("orphans", text(item.place, "remove"))]))
    }

    /// Returns the lines of `mask`, and the renamed columns.
    fn masks(&mut self, formats: &Formats) -> (Entries, Entries) {
        let mut lines = Entries::new();
        let mut renamed = Entries::new();
        let mut seen = HashSet::new();
        for item in self.items("transform_definition", "mask_tables") {
            item.allow_only("source_table_id columns", self.findings);
            let Some(table) = self.table(item, "source_table_id") else { continue };
            for column in item.list("columns") {
                let Some(name) = column.required("column_name_source", self.findings) else { continue };
                if !seen.insert(table.label(name)) {
                    not_understood(column.place, format_args!("second mask of {}", table.label(name)), self.findings);
                    continue;
                }
                lines.extend(masks::rule(column, formats, self.findings).map(|rule| entry(table.label(name), rule)));
                let other = column.word("column_name_target").filter(|other| !other.is_empty() && *other != name);
                renamed.extend(other.map(|other| entry(table.label(name), text(column.place, other))));
            }
        }
        (lines, renamed)
    }
}
