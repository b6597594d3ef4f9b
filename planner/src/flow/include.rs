//! Merges the files that a flow lists under `include` into it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use veilflow_connectors::Environment;

use crate::document::{Node, Value, read_document, read_file};
use crate::{Finding, Findings, Place};

const SHARED_KEYS: [&str; 5] = ["include", "access", "formats", "mask", "unlisted"];
const MAX_FILES: usize = 100;

/// Returns whether the flow includes anything.
pub fn expand(root: &mut Node, environment: &Environment, findings: &mut Findings) -> bool {
    let mut reader = Reader { environment, findings, seen: Vec::new() };
    reader.expand(root, &environment.folder);
    !reader.seen.is_empty()
}

struct Reader<'a> {
    environment: &'a Environment,
    findings: &'a mut Findings,
    /// Each file is merged once, however often it is included.
    seen: Vec<PathBuf>,
}

impl Reader<'_> {
    fn expand(&mut self, root: &mut Node, folder: &Path) {
        let Value::Map(entries) = &mut root.value else { return };
        let Some((_, mut list)) = entries.extract_if(.., |(key, _)| key.value == "include").last() else { return };
        if self.environment.directory.is_some() {
            return self.findings.error(
                list.place,
                "a flow on the server cannot include files",
                "write their rules into the flow",
            );
        }
        list.substitute_variables(self.environment, self.findings);
        // What is merged first takes precedence, so a later file overrides an earlier one.
        for item in list.items().iter().rev() {
            let Some(path) = item.text("each item of `include`", self.findings).map(|name| folder.join(name.value))
            else {
                continue;
            };
            if let Some(mut shared) = self.read(&path, item.place) {
                self.expand(&mut shared, path.parent().unwrap_or(folder));
                merge(root, shared, None);
            }
        }
    }

    fn read(&mut self, path: &Path, place: Place) -> Option<Node> {
        let identity = path.canonicalize().unwrap_or_else(|_| path.into());
        if self.seen.contains(&identity) {
            return None;
        } else if self.seen.len() == MAX_FILES {
            self.findings.error(place, format!("the flow includes more than {MAX_FILES} files"), "join some of them");
            return None;
        }
        self.seen.push(identity);
        let file = intern(&path.display().to_string());
        let mut findings = Findings::default();
        let document = read_file(path, &mut findings).and_then(|text| read_document(&text, &mut findings));
        for finding in findings.iter() {
            let in_file = finding.place.map(|place| Place { file: Some(file), ..place });
            self.findings.add(in_file.unwrap_or(place), Finding::clone(finding));
        }
        let mut document = document.filter(|document| !matches!(document.value, Value::Null))?;
        document.set_file(file);
        document.fields("an included file", &SHARED_KEYS, self.findings);
        let Value::Map(entries) = &mut document.value else { return None };
        entries.retain(|(key, _)| SHARED_KEYS.contains(&key.value.as_str()));
        Some(document)
    }
}

/// Adds what `node` lacks. `key` is the key whose value both are.
fn merge(node: &mut Node, shared: Node, key: Option<&str>) {
    match (&mut node.value, shared.value) {
        (Value::Null, value) => node.value = value,
        (Value::Map(entries), Value::Map(shared)) if key != Some("relationships") => {
            for (name, value) in shared {
                match entries.iter_mut().find(|(other, _)| other.value == name.value) {
                    Some((_, node)) if matches!(key, None | Some("access")) => merge(node, value, Some(&name.value)),
                    Some(_) => {}
                    None => entries.push((name, value)),
                }
            }
        }
        (_, Value::Null) => {}
        (_, value) if matches!(key, Some("tables" | "skip" | "empty" | "reference" | "relationships" | "exclude")) => {
            node.value = Value::List([Node { value, place: shared.place }.items(), node.items()].concat());
        }
        _ => {}
    }
}

/// Lets a [`Place`] name its file and still be copied freely. Each path is stored once.
fn intern(path: &str) -> &'static str {
    static PATHS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut paths = PATHS.lock().unwrap_or_else(PoisonError::into_inner);
    let path = paths.get(path).copied().unwrap_or_else(|| String::from(path).leak());
    paths.insert(path);
    path
}
