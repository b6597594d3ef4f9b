//! Writes a first flow for a source: a rule for each column that discovery finds, with the reason.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

use arrow::array::ArrayRef;
use veilflow_connectors::{Budget, Endpoint, Environment, Error, Result, Source, Table};
use veilflow_udfs::{Key, Sighting, recognise};

use crate::demands::{Demands, slot};
use crate::keys::Links;
use crate::names::ColumnId;
use crate::selection::Selection;
use crate::suggest::rule_for;
use crate::survey::Sample;
use crate::{Findings, relationships, yaml};

/// The flow's text. `source` and `target` are as the user wrote them.
pub async fn draft_flow(source: &str, target: &str, environment: &Environment) -> Result<String> {
    let (source_url, target_url) = (spelled(source, "SOURCE", environment)?, spelled(target, "TARGET", environment)?);
    let endpoint = <dyn Endpoint>::parse(source, environment)?;
    let source = endpoint.open_source(Budget::new(Budget::DEFAULT_MEMORY, 1)).await?;
    let selection = Selection::all(source.catalog());
    if selection.tables().next().is_none() {
        return Err(Error::new(format!("{endpoint} has no tables"), "check the database's name, or the path"));
    }
    let declared = relationships::resolve(&[], &selection, &mut Findings::default());
    let links = Links::new(&declared, &BTreeMap::new());
    let mut draft = Draft {
        selection: &selection,
        links: &links,
        key: Key::random().map_err(Error::internal)?,
        covered: HashSet::new(),
        lines: Lines::default(),
    };
    for index in selection.tables() {
        draft.add_table(&*source, index).await?;
    }
    let Lines { skip, exclude, mask } = draft.lines;
    let suggested = likely_relationships(&selection);
    let mut flow = String::from(
        "# Discovery reads names and a sample, so it can miss things: check every table before you rely on this.\n",
    );
    if [&source_url, &target_url].iter().any(|url| url.contains("_PASSWORD}")) {
        flow += "# Set each ..._PASSWORD variable to the password as the URL spelled it.\n";
    }
    let _ =
        writeln!(flow, "source: {}\ntarget: {}", yaml::with_variables(&source_url), yaml::with_variables(&target_url));
    let section = |heading: &str, lines: &[String]| {
        if lines.is_empty() { String::new() } else { format!("  {heading}\n{}", lines.concat()) }
    };
    let heading = "# Likely, by their names, and not declared. Uncomment those that are real, so that subsets and masked keys follow them.\n  # relationships:";
    let access = [section("skip:", &skip), section("exclude:", &exclude), section(heading, &suggested)].concat();
    if !access.is_empty() {
        let _ = write!(flow, "\naccess:\n{access}");
    }
    let _ = write!(
        flow,
        "\nmask:\n{}\n# A column with no rule stops the run if it comes to look personal or secret.\nunlisted: check\n",
        mask.concat()
    );
    Ok(flow)
}

/// A URL for the flow file, which may be saved anywhere, with any password as a variable.
fn spelled(url: &str, role: &str, environment: &Environment) -> Result<String> {
    if environment.directory.is_some() {
        return Ok(url.replace("${", "$${"));
    }
    let endpoint = <dyn Endpoint>::parse(url, environment)?;
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| !["file", "sqlite"].contains(scheme)) else {
        let text = if role == "SOURCE" { endpoint.to_string() } else { url.into() };
        return Ok(text.replace("${", "$${"));
    };
    let variable = format!("${{{role}_PASSWORD}}");
    let login =
        rest.rsplit_once('@').filter(|(login, _)| !login.contains("?password=") && !login.contains("&password="));
    let rest = match login.and_then(|(login, host)| Some((login.split_once(':')?.0, host))) {
        Some((user, host)) => format!("{user}:{variable}@{host}"),
        None => rest.into(),
    };
    let parameter = |part: &str| match part.starts_with("password=") {
        true => format!("password={variable}{}", if part.ends_with('&') { "&" } else { "" }),
        false => part.into(),
    };
    Ok(format!("{scheme}://{}", rest.split_inclusive(['?', '&']).map(parameter).collect::<String>()))
}

#[derive(Default)]
struct Lines {
    skip: Vec<String>,
    exclude: Vec<String>,
    mask: Vec<String>,
}

struct Draft<'a> {
    selection: &'a Selection<'a>,
    links: &'a Links,
    key: Key,
    /// Columns that have a rule, or that one will reach along a relationship.
    covered: HashSet<ColumnId>,
    lines: Lines,
}

fn item(name: &str, reason: &str) -> String {
    format!("    - {}  # {}\n", yaml::scalar(name), yaml::comment(reason))
}

impl Draft<'_> {
    async fn add_table(&mut self, source: &dyn Source, index: usize) -> Result<()> {
        let table = &self.selection.catalog.tables[index];
        let (readable, others): (Vec<usize>, _) = (0..table.columns.len())
            .filter(|&column| !table.columns[column].absent)
            .partition(|&column| table.columns[column].obstacle.is_none());
        if table.obstacle.is_some() || readable.is_empty() {
            let reason =
                table.obstacle.as_ref().map_or("it has no column that may be read", |obstacle| &obstacle.message);
            self.lines.skip.push(item(&full_name(self.selection, table), reason));
            return Ok(());
        }
        for column in others {
            self.lines.exclude.extend(
                table.columns[column]
                    .obstacle
                    .iter()
                    .map(|obstacle| item(&self.label((index, column)), &obstacle.message))
                    .collect::<Vec<_>>(),
            );
        }
        let sample = Sample::read(source, table, readable.iter().copied()).await?;
        let seen = readable.into_iter().filter_map(|column| {
            let own = &sample.table.columns[column];
            Some((
                column,
                recognise(&table.name.name, &own.name, &crate::demands::slot_to_judge(own), &sample.values(column))?,
            ))
        });
        let seen: Vec<(usize, Sighting)> = seen.collect();
        let is_seen = |name: &String| {
            seen.iter().any(|(column, _)| {
                table.columns[*column].name == *name && table.columns[*column].generated_from.is_none()
            })
        };
        // A column that is generated from a masked one is recomputed or omitted by itself.
        for (column, sighting) in
            seen.iter().filter(|(column, _)| !table.columns[*column].generated_from.iter().flatten().any(is_seen))
        {
            self.add_column((index, *column), &sample.table, sighting, &sample.values(*column));
        }
        Ok(())
    }

    fn add_column(&mut self, id: ColumnId, sampled: &Table, sighting: &Sighting, values: &ArrayRef) {
        if self.covered.contains(&id) {
            return;
        }
        let group = self.links.groups.iter().find(|group| group.contains(&id));
        let others: Vec<ColumnId> = group
            .into_iter()
            .flatten()
            .copied()
            .filter(|&other| other != id)
            .chain(self.selection.inherited(id))
            .collect();
        let demands =
            |(table, column): ColumnId| Demands::of(&self.selection.catalog.tables[table], column, group.is_some());
        let mut columns = vec![(slot(&sampled.columns[id.1]), demands(id))];
        columns.extend(others.iter().map(|&other| (slot(self.selection.column(other)), demands(other))));
        match rule_for(sighting, &columns, Some(values), &self.key) {
            Some(rule) => {
                let note = if sighting.rules.first().is_some_and(|best| *best == rule || best == "json") {
                    ""
                } else {
                    "; the usual policy does not suit its type, width or keys"
                };
                self.lines.mask.push(format!("  {}  # {sighting}{note}\n", yaml::line(&self.label(id), &rule)));
                // A table that inherits a document can have paths of its own.
                self.covered.extend(others.into_iter().filter(|_| rule != "json" && rule["policy"] != "json"));
            }
            None => self.lines.exclude.push(item(&self.label(id), &format!("{sighting}, and no policy suits it"))),
        }
    }

    fn label(&self, (table, column): ColumnId) -> String {
        let table = &self.selection.catalog.tables[table];
        full_name(self.selection, table) + &table.label(column)[table.name.to_string().len()..]
    }
}

/// With its schema, if another table has the same name.
fn full_name(selection: &Selection, table: &Table) -> String {
    let catalog = selection.catalog;
    let mut others =
        selection.tables_like(&table.name.name.to_lowercase()).iter().map(|&own| &catalog.tables[own].name);
    let is_shared = table.name.schema.is_none() && others.any(|own| own.name == table.name.name && *own != table.name);
    match catalog.default_schema.as_ref().filter(|_| is_shared) {
        Some(schema) => format!("{schema}.{}", table.name),
        None => table.name.to_string(),
    }
}

/// Columns that are in no foreign key, and are named after a table and its primary key.
fn likely_relationships(selection: &Selection) -> Vec<String> {
    let plain = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let tables = &selection.catalog.tables;
    let mut keys: HashMap<String, Vec<ColumnId>> = HashMap::new();
    for index in selection.tables() {
        let Some(&[column]) = tables[index].row_key().as_deref() else { continue };
        let (table, key) = (plain(&tables[index].name.name), plain(&tables[index].columns[column].name));
        let stems = [
            Some(table.clone()),
            table.strip_suffix('s').map(String::from),
            table.strip_suffix("es").map(String::from),
            table.strip_suffix("ies").map(|stem| format!("{stem}y")),
        ];
        let names: HashSet<String> = stems
            .into_iter()
            .flatten()
            .map(|stem| if key.contains(&stem) { key.clone() } else { stem + &key })
            .collect();
        names.into_iter().for_each(|name| keys.entry(name).or_default().push((index, column)));
    }
    let ids = selection.tables().flat_map(|table| (0..tables[table].columns.len()).map(move |column| (table, column)));
    let lines = ids.filter_map(|id| {
        let (own, name) = (selection.column(id), plain(&selection.column(id).name));
        // The longest ending that names a key: `manager_staff_id` refers to `staff`.
        let parents = name
            .char_indices()
            .filter(|(at, _)| *at == 0 || name.len() - at > 5)
            .find_map(|(at, _)| keys.get(&name[at..]))?;
        let suits = |parent: &&ColumnId| **parent != id && slot(selection.column(**parent)).kind == slot(own).kind;
        let parent = *parents
            .iter()
            .filter(suits)
            .max_by_key(|parent| tables[parent.0].name.schema == tables[id.0].name.schema)?;
        let is_declared = tables[id.0].foreign_keys.iter().any(|key| key.columns.contains(&own.name));
        let line = serde_json::json!({"child": selection.label(id), "parent": selection.label(parent)});
        (!is_declared && !parents.contains(&id)).then(|| format!("  #   - {}\n", yaml::comment(&yaml::inline(&line))))
    });
    lines.collect()
}
