//! The API's error type, and the HTTP status that each kind of error maps to.

use std::fmt::Display;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use veilflow_engine::udfs::RuleError;
use veilflow_engine::{Error, Finding, Findings, RunError, Severity};

use super::Envelope;

/// An error or a warning. Its line and column refer to the flow's text.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub is_error: bool,
    pub message: String,
    /// A suggestion for fixing the problem.
    pub help: String,
    pub line: Option<u64>,
    pub column: Option<u64>,
}

impl Problem {
    pub fn all(findings: &Findings) -> Vec<Self> {
        let to_problem = |Finding { severity, message, help, place, .. }| Self {
            is_error: severity == Severity::Error,
            message,
            help,
            line: place.map(|place| place.line),
            column: place.map(|place| place.column),
        };
        findings.iter().cloned().map(to_problem).collect()
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Fault)]
pub struct ApiError {
    #[serde(flatten)]
    pub envelope: Envelope,
    exception: &'static str,
    pub errors: Vec<Problem>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>, help: impl Into<String>) -> Self {
        let message_id = match status.as_u16() {
            401 => "OPTTC0503E",
            403 => "OPTTC0514E",
            404 => "OPTTC0213E",
            409 => "OPTTC0309E",
            500.. => "OPTTC0005E",
            _ => "OPTTC0009E",
        };
        let envelope = Envelope { status: status.as_u16(), message: message.into(), message_id };
        let problem =
            Problem { is_error: true, message: envelope.message.clone(), help: help.into(), line: None, column: None };
        Self { envelope, exception: status.canonical_reason().unwrap_or_default(), errors: vec![problem] }
    }

    pub fn bad_request(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message, help)
    }

    pub fn forbidden(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message, help)
    }

    pub fn conflict(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message, help)
    }

    pub fn not_found(kind: &str, name: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            format!("there is no {kind} `{name}`"),
            "check its name or id against the list",
        )
    }

    pub fn internal(cause: impl Display) -> Self {
        let Error { message, help, .. } = Error::internal(cause);
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message, help)
    }

    pub fn with_id(mut self, message_id: &'static str) -> Self {
        self.envelope.message_id = message_id;
        self
    }

    /// Wraps an error response from the framework, such as a 404 for an unknown path, in the API's envelope.
    pub async fn wrap_response(response: Response) -> Response {
        let status = response.status();
        let kind = response.headers().get(header::CONTENT_TYPE);
        if status.as_u16() < 400 || kind.is_some_and(|content_type| content_type == "application/json") {
            return response;
        }
        let (parts, body) = response.into_parts();
        let text = axum::body::to_bytes(body, 4096).await.ok().filter(|bytes| !bytes.is_empty());
        let text = text.map_or(status.to_string(), |bytes| String::from_utf8_lossy(&bytes).into());
        let status = if status == StatusCode::UNPROCESSABLE_ENTITY { StatusCode::BAD_REQUEST } else { status };
        let error = match status {
            StatusCode::PAYLOAD_TOO_LARGE => Self::new(status, "the body is over 10 MiB", "send it in parts"),
            _ => Self::new(status, text, "the API is described at /optim/docs/"),
        };
        let mut wrapped = error.into_response();
        wrapped.headers_mut().extend(parts.headers.get(header::ALLOW).map(|methods| (header::ALLOW, methods.clone())));
        wrapped
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        Envelope::with(self.envelope.status, self)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let is_internal = error.kind == veilflow_engine::ErrorKind::Internal;
        Self::new(
            if is_internal { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::BAD_REQUEST },
            error.message,
            error.help,
        )
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::new(
            error.envelope.message,
            error.errors.into_iter().find(|problem| problem.is_error).map(|problem| problem.help).unwrap_or_default(),
        )
    }
}

impl From<RuleError> for ApiError {
    fn from(refusal: RuleError) -> Self {
        Self::bad_request(refusal.message, refusal.help)
    }
}

impl From<RunError> for ApiError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Refused(ref findings) => {
                Self { errors: Problem::all(findings), ..Self::bad_request(error.to_string(), "") }
            }
            RunError::Failed(error) | RunError::Partial { error, .. } => error.into(),
            RunError::Cancelled => Self::conflict(error.to_string(), "submit it again"),
        }
    }
}

impl From<rusqlite::Error> for ApiError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => {
                Self::new(StatusCode::INSUFFICIENT_STORAGE, "the disk of the server's state is full", "free some space")
            }
            _ => Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("cannot use the server's state: {error}"),
                "check the data folder and its disk",
            ),
        }
    }
}
