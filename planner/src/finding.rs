//! Collects errors and warnings, so that the user sees all problems at once.

use serde::Serialize;
use veilflow_connectors::{Diagnostic, ErrorKind, Outage};

/// A line and a column of the flow file, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place {
    /// The path of the file, if it is one that the flow includes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<&'static str>,
    pub line: u64,
    pub column: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub message: String,
    pub help: String,
    #[serde(flatten)]
    pub place: Option<Place>,
    #[serde(skip)]
    pub outage: Option<Outage>,
    #[serde(skip)]
    pub kind: ErrorKind,
}

impl<C: Into<Diagnostic>> From<C> for Finding {
    fn from(diagnostic: C) -> Self {
        let Diagnostic { kind, blocks_run, message, help, outage } = diagnostic.into();
        let severity = if blocks_run { Severity::Error } else { Severity::Warning };
        Self { severity, message, help, place: None, outage, kind }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn add(&mut self, place: impl Into<Option<Place>>, finding: impl Into<Finding>) {
        self.0.push(Finding { place: place.into(), ..finding.into() });
    }

    pub fn add_all(&mut self, place: impl Into<Option<Place>>, findings: impl IntoIterator<Item: Into<Finding>>) {
        let place = place.into();
        findings.into_iter().for_each(|finding| self.add(place, finding));
    }

    pub fn error(&mut self, place: impl Into<Option<Place>>, message: impl Into<String>, help: impl Into<String>) {
        self.add(place, Diagnostic::error(message, help));
    }

    pub fn warning(&mut self, place: impl Into<Option<Place>>, message: impl Into<String>, help: impl Into<String>) {
        self.add(place, Diagnostic::warning(message, help));
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|finding| finding.severity == Severity::Error)
    }

    /// Fails with all the findings if any of them is an error. Otherwise returns the warnings.
    pub fn into_result(self) -> Result<Self, Self> {
        if self.has_errors() { Err(self) } else { Ok(self) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter()
    }

    /// Removes duplicates, and sorts warnings before errors, each in file order.
    pub(crate) fn sorted(mut self) -> Self {
        let mut seen = std::collections::HashSet::new();
        self.0.retain(|finding| seen.insert(finding.clone()));
        self.0.sort_by_key(|finding| (finding.severity, finding.place));
        self
    }
}

/// A value with its position in the flow file.
#[derive(Clone, Debug)]
pub(crate) struct Placed<T> {
    pub value: T,
    pub place: Place,
}

/// Returns `did you mean ...?` if a candidate is close to `word`, and `otherwise` if none is.
pub fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>, otherwise: impl Into<String>) -> String {
    veilflow_udfs::closest(word, candidates)
        .map_or_else(|| otherwise.into(), |closest_word| format!("did you mean `{closest_word}`?"))
}
