//! Reads a document into a typed flow. Reading continues after an error, so that all errors are reported together.

mod access;
mod endpoints;
mod include;
mod mask;
mod replication;

use std::path::Path;
use std::sync::Arc;

pub(crate) use access::{Access, KeyName, RelationshipSpec, StartSpec};
pub use access::{Children, Group, Sampling};
pub(crate) use endpoints::{SourceSpec, TargetSpec};
pub(crate) use mask::{MaskLine, Masking, PASSWORD_VARIABLE, PlacedRule, Unlisted};
pub use replication::{OnSchemaChange, Replication};
use veilflow_connectors::Environment;

use crate::document::{Formats, Node, read_document, read_file};
use crate::{Findings, Place, optim};

#[derive(Clone, Default)]
pub struct Flow {
    pub name: Option<String>,
    /// The hash of the flow's text, before variables are substituted.
    pub hash: String,
    text: Arc<str>,
    root: Option<Arc<Node>>,
    pub is_optim: bool,
    /// Whether `archive` deletes the selected rows from the source afterwards.
    pub deletes_after_archive: bool,
    pub replication: Option<Replication>,
    pub(crate) source: Option<SourceSpec>,
    pub(crate) targets: Vec<TargetSpec>,
    /// Where to report a missing `target`. It is not an error yet, because a preview needs no target.
    pub(crate) missing_target: Option<Place>,
    pub(crate) access: Access,
    /// `None` for a plain copy.
    pub(crate) masking: Option<Masking>,
    pub(crate) environment: Environment,
    /// The errors and warnings about the document itself.
    pub(crate) findings: Findings,
}

impl Flow {
    /// Reads a flow file. Relative paths in the flow are resolved against the file's folder.
    pub fn load(path: &Path, environment: &Environment) -> Self {
        let mut empty_flow = Self::default();
        let folder = environment.folder.join(path.parent().unwrap_or(path));
        let text = read_file(path, &mut empty_flow.findings);
        text.map_or(empty_flow, |text| Self::parse(&text, &Environment { folder, ..environment.clone() }))
    }

    /// Parses Veilflow's YAML or JSON, or Optim's JSON. Never fails: errors are reported when the flow is planned.
    pub fn parse(text: &str, environment: &Environment) -> Self {
        Self::parse_with_formats(text, environment, &Formats::new())
    }

    /// Like [`Self::parse`], with shared formats that the flow may use in addition to those it defines.
    pub fn parse_with_formats(text: &str, environment: &Environment, formats: &Formats) -> Self {
        let mut flow = Self { text: text.into(), environment: environment.clone(), ..Self::default() };
        let root = read_document(text, &mut flow.findings).and_then(|mut root| match optim::is_flow(&root) {
            true => {
                flow.is_optim = true;
                optim::translate(&root, environment, formats, &mut flow.findings)
            }
            false => {
                if include::expand(&mut root, environment, &mut flow.findings) {
                    flow.text = format!("{:#}", root.json().unwrap_or_default()).into();
                }
                root.substitute_variables(environment, &mut flow.findings);
                Some(root)
            }
        });
        root.iter().for_each(|root| flow.read(root, formats));
        let hash = blake3::hash(flow.text.as_bytes()).to_hex()[..32].into();
        Self { hash, root: root.map(Arc::new), ..flow }
    }

    /// Creates a flow from a JSON value, such as one built with `serde_json::json!`.
    pub fn build(document: &serde_json::Value, environment: &Environment) -> Self {
        Self::parse(&format!("{document:#}"), environment)
    }

    /// The text with the files that it includes, before variables are substituted.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The flow as JSON, with variables substituted, an Optim flow translated, and every scalar as a string. `None` if
    /// any of those steps failed.
    pub fn document(&self) -> Option<serde_json::Value> {
        self.root.as_ref()?.json()
    }

    /// [`Self::document`] as the text of a flow file.
    pub fn yaml(&self) -> Option<String> {
        self.document().map(|root| crate::yaml::document(&root))
    }

    /// The errors and warnings that can be detected without opening the source or the targets.
    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    fn read(&mut self, root: &Node, formats: &Formats) {
        let findings = &mut self.findings;
        let environment = &self.environment;
        let fields = root.fields(
            "a flow",
            &[
                "name",
                "include",
                "source",
                "access",
                "formats",
                "mask",
                "unlisted",
                "target",
                "after_archive",
                "replicate",
            ],
            findings,
        );
        let source = fields.get("source");
        let target = fields.get("target");
        if source.is_none() {
            let help = "add a line such as `source: postgres://user@host/shop`";
            findings.error(root.place, "the flow has no `source`", help);
        }
        self.missing_target = target.is_none().then_some(root.place);
        self.name = fields.text("name", findings).map(|name| name.value);
        self.source = source.and_then(|node| SourceSpec::read(node, environment, findings));
        if let Some(node) = target.filter(|node| node.items().is_empty()) {
            findings.error(node.place, "the list of targets is empty", "name a URL or a path");
        }
        let targets = fields.items("target").iter();
        self.targets = targets.filter_map(|node| TargetSpec::read(node, environment, findings)).collect();
        self.access = fields.get("access").map(|node| Access::read(node, findings)).unwrap_or_default();
        self.deletes_after_archive = fields.choice("after_archive", &["keep", "delete"], findings) == Some("delete");
        self.replication = fields.get("replicate").map(|node| Replication::read(node, findings));
        self.masking = Masking::read(&fields, formats, environment, findings);
    }

    pub fn source(&self) -> Option<Arc<dyn veilflow_connectors::Endpoint>> {
        self.source.as_ref().map(|source| source.endpoint.value.clone())
    }

    pub fn writes_standard_output(&self) -> bool {
        self.targets.iter().any(|target| target.endpoint.value.is_standard_stream())
    }

    pub fn masks(&self) -> bool {
        self.masking.is_some()
    }

    /// Whether columns without a rule are copied unchanged and unchecked.
    pub fn keeps_unlisted(&self) -> bool {
        self.masking.as_ref().is_none_or(|masking| masking.unlisted == Unlisted::Keep)
    }

    /// Sets every target's mode to `replace`, and removes its `after` statements.
    pub fn with_replace_mode(mut self) -> Self {
        self.targets.iter_mut().for_each(|target| {
            target.options.mode = veilflow_connectors::Mode::Replace;
            target.options.after = Vec::new();
        });
        self
    }

    pub fn replaces(&self) -> bool {
        self.targets.iter().all(|target| target.options.mode == veilflow_connectors::Mode::Replace)
    }

    pub fn only_target(&self) -> Option<Arc<dyn veilflow_connectors::Endpoint>> {
        self.targets.first().filter(|_| self.targets.len() == 1).map(|target| target.endpoint.value.clone())
    }
}
