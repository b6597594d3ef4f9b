//! Saved flows, and parsing a flow with the connections that a user may access.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use veilflow_engine::{Flow, Formats, RunError};

use crate::access::Right;
use crate::connections::{UserScope, split_location};
use crate::reply::{ApiError, Result};
use crate::store::{Kind, Store};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SavedFlow {
    /// The flow in Veilflow's YAML or JSON format, or in Optim's JSON format.
    pub text: String,
    pub is_optim: bool,
    /// The ids of the stored nodes that the flow was built from.
    pub node_ids: Vec<String>,
    #[serde(flatten)]
    pub outline: Outline,
}

impl Kind for SavedFlow {
    const KIND: &'static str = "flow";
    const HAS_UNIQUE_NAME: bool = true;
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Outline {
    pub worksheet_type: Option<String>,
    pub access_definition_id: Option<String>,
    pub access_definition_name: Option<String>,
    pub source_connection_name: Option<String>,
    pub target_connection_names: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CustomFormat {
    /// The definition, written as in a flow's `formats` or as Optim's `{format: {type, configuration}}`.
    pub value: Value,
}

impl Kind for CustomFormat {
    const KIND: &'static str = "format";
    const HAS_UNIQUE_NAME: bool = true;
}

impl CustomFormat {
    /// Returns the definition in Veilflow's format, converting it from Optim's if necessary.
    pub fn definition(&self) -> Result<Value> {
        let value = match &self.value {
            Value::String(text) if text.starts_with('{') => {
                serde_json::from_str(text).unwrap_or_else(|_| self.value.clone())
            }
            value => value.clone(),
        };
        match value["format"]["type"].as_str() {
            None => Ok(value),
            Some("FixedLengthString") => Ok(value["format"]["configuration"].clone()),
            Some(other) => Err(ApiError::bad_request(
                format!("Optim's type of format `{other}` is not understood"),
                "write {\"regex\": ...} as the value",
            )),
        }
    }
}

pub fn formats(store: &Store) -> Result<Formats> {
    store.all::<CustomFormat>(None)?.into_iter().map(|format| Ok((format.name, format.body.definition()?))).collect()
}

/// The source and the targets that a flow names.
#[derive(Default)]
pub struct FlowEndpoints {
    pub source: Option<String>,
    pub targets: Vec<String>,
    runs_sql: bool,
}

impl FlowEndpoints {
    pub fn of(flow: &Flow) -> Self {
        let document = flow.document().unwrap_or_default();
        let location = |end: &Value| end.get("url").unwrap_or(end).as_str().map(String::from);
        let targets = document["target"].as_array().map_or(std::slice::from_ref(&document["target"]), Vec::as_slice);
        let runs_sql = targets.iter().any(|target| !target["after"].is_null());
        Self { source: location(&document["source"]), targets: targets.iter().filter_map(location).collect(), runs_sql }
    }

    pub fn between(source: String, target: String) -> Self {
        Self { source: Some(source), targets: vec![target], runs_sql: false }
    }

    pub fn outline(&self) -> Outline {
        let name = |location: &String| split_location(location).0.to_owned();
        let source_connection_name = self.source.as_ref().map(name);
        let target_connection_names = self.targets.iter().map(name).collect();
        Outline { source_connection_name, target_connection_names, ..Outline::default() }
    }
}

/// An option of the source that decides which of a file's text is its header.
fn header_option(flow: &Flow) -> Option<&'static str> {
    let source = &flow.document()?["source"];
    ["header_row", "quote", "escape", "encoding"]
        .into_iter()
        .find(|option| !source[option].is_null() && source[option] != 0)
}

impl UserScope {
    /// Parses a flow without registering its targets. This is enough for a preview, or to find what the flow names.
    pub fn parse_flow(&self, text: &str) -> Result<Flow> {
        Ok(Flow::parse_with_formats(text, &self.environment(), &formats(&self.app.store)?))
    }

    /// Parses a flow and registers its targets in this scope, so that every connection that the flow reads is checked
    /// against them.
    pub fn parse_flow_with_targets(&mut self, text: &str) -> Result<(Flow, FlowEndpoints)> {
        let parsed = self.parse_flow(text)?;
        if parsed.document().is_none() {
            return Err(RunError::Refused(parsed.findings().clone()).into());
        }
        let endpoints = FlowEndpoints::of(&parsed);
        if endpoints.runs_sql && !self.user.is_admin() {
            return Err(ApiError::forbidden(
                "`after` runs any SQL, so only an admin's flow may have it",
                "remove it, or ask an admin",
            ));
        }
        if let Some(option) = header_option(&parsed).filter(|_| !self.user.has(Right::ReadSource)) {
            let message = format!(
                "`{option}` can turn a file's cells into names of columns, so it needs the right `read_source`"
            );
            return Err(ApiError::forbidden(message, "remove it, or ask an admin for the right"));
        }
        self.targets.clone_from(&endpoints.targets);
        Ok((self.parse_flow(text)?, endpoints))
    }
}
