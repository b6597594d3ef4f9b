//! Optim's envelopes, for results and for errors.

use std::fmt::Display;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use veilflow_engine::udfs::Refusal;
use veilflow_engine::{Error, Finding, Findings, RunError, Severity};

pub const MOST_BODY_BYTES: usize = 10 << 20;
const MOST_PAGE_ITEMS: u32 = 100_000;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Debug, Serialize, ToSchema)]
pub struct Envelope {
    #[serde(rename = "_statusCode_")]
    status: u16,
    pub message: String,
    #[serde(rename = "messageID")]
    message_id: &'static str,
}

impl Envelope {
    fn with<T: Serialize>(status: u16, whole: T) -> Response {
        (StatusCode::from_u16(status).unwrap_or(StatusCode::OK), Json(whole)).into_response()
    }

    fn ok() -> Self {
        Self { status: 200, message: "OK".into(), message_id: "OPTTC0001I" }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Reply<T> {
    #[serde(flatten)]
    envelope: Envelope,
    #[serde(rename = "requestObj")]
    result: T,
}

pub fn reply<T>(result: T) -> Result<Reply<T>> {
    Ok(Reply { envelope: Envelope::ok(), result })
}

impl<T> Reply<T> {
    pub fn created(self, message_id: &'static str) -> Self {
        Self { envelope: Envelope { status: 201, message: "Created".into(), message_id }, ..self }
    }

    pub fn accepted(self) -> Self {
        Self { envelope: Envelope { status: 202, message: "Accepted".into(), ..self.envelope }, ..self }
    }
}

impl<T: Serialize> IntoResponse for Reply<T> {
    fn into_response(self) -> Response {
        Envelope::with(self.envelope.status, self)
    }
}

/// A reply that has no `requestObj`.
#[derive(Serialize, ToSchema)]
pub struct Done {
    #[serde(flatten)]
    envelope: Envelope,
    /// Of what was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<serde_json::Value>,
    /// With status 207, those of several items that could not be deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    errors: Option<Vec<Undeleted>>,
}

#[derive(Serialize, ToSchema)]
struct Undeleted {
    id: String,
    reason: String,
    status: &'static str,
}

#[derive(Deserialize, ToSchema)]
pub struct Ids {
    #[schema(max_items = 10000)]
    ids: Vec<String>,
}

pub fn done() -> Result<Done> {
    Ok(Done { envelope: Envelope::ok(), id: None, summary: None, errors: None })
}

pub fn created(id: String, message_id: &'static str) -> Result<Done> {
    Ok(Done { envelope: Envelope { status: 201, message: "Created".into(), message_id }, id: Some(id), ..done()? })
}

impl Ids {
    pub fn delete_each(self, delete: impl Fn(&str) -> Result<()>) -> Result<Done> {
        if self.ids.len() > 10_000 {
            return Err(Fault::bad("there are over 10,000 ids", "send them in parts"));
        }
        let failed = |id: String| {
            Some(Undeleted { reason: delete(&id).err()?.envelope.message, id, status: "failed_to_delete" })
        };
        let errors: Vec<Undeleted> = self.ids.into_iter().filter_map(failed).collect();
        if errors.is_empty() {
            return done();
        }
        let envelope = Envelope { status: 207, message: "Some were not deleted".into(), message_id: "OPTTC0002W" };
        Ok(Done { envelope, errors: Some(errors), ..done()? })
    }
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        Envelope::with(self.envelope.status, self)
    }
}

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub resources: Vec<T>,
    pub total_count: u64,
}

impl<T> Page<T> {
    pub fn try_map<U>(self, change: impl FnMut(T) -> Result<U>) -> Result<Page<U>> {
        Ok(Page {
            resources: self.resources.into_iter().map(change).collect::<Result<_>>()?,
            total_count: self.total_count,
        })
    }
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    pub offset: Option<u32>,
    /// 100 by default, and 100,000 at most.
    pub limit: Option<u32>,
    /// Keeps those that have this text, in any case.
    pub search_name: Option<String>,
}

impl Paging {
    pub const ALL: Self = Self { offset: None, limit: Some(MOST_PAGE_ITEMS), search_name: None };

    pub fn offset(&self) -> u32 {
        self.offset.unwrap_or(0)
    }

    pub fn limit(&self) -> u32 {
        self.limit.unwrap_or(100).min(MOST_PAGE_ITEMS)
    }

    pub fn cut<T>(&self, mut all: Vec<T>, name: impl Fn(&T) -> &str) -> Page<T> {
        let sought = self.search_name.as_deref().unwrap_or_default().to_lowercase();
        all.retain(|own| name(own).to_lowercase().contains(&sought));
        let total_count = all.len() as u64;
        Page {
            resources: all.into_iter().skip(self.offset() as usize).take(self.limit() as usize).collect(),
            total_count,
        }
    }
}

/// A finding. Its line and column are in the flow's text.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub is_error: bool,
    pub message: String,
    /// What to do about it.
    pub help: String,
    pub line: Option<u64>,
    pub column: Option<u64>,
}

impl Problem {
    pub fn all(findings: &Findings) -> Vec<Self> {
        let of = |Finding { severity, message, help, place }| Self {
            is_error: severity == Severity::Error,
            message,
            help,
            line: place.map(|own| own.line),
            column: place.map(|own| own.column),
        };
        findings.iter().cloned().map(of).collect()
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Fault {
    #[serde(flatten)]
    pub envelope: Envelope,
    exception: &'static str,
    pub errors: Vec<Problem>,
}

impl Fault {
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

    pub fn bad(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message, help)
    }

    pub fn forbidden(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message, help)
    }

    pub fn conflict(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message, help)
    }

    pub fn missing(kind: &str, name: &str) -> Self {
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

    /// Puts an answer that the framework made, as for a path that is not there, into the envelope.
    pub async fn dress(response: Response) -> Response {
        let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
        if status.as_u16() < 400 || kind.is_some_and(|own| own == "application/json") {
            return response;
        }
        let (parts, body) = response.into_parts();
        let text = axum::body::to_bytes(body, 4096).await.ok().filter(|own| !own.is_empty());
        let text = text.map_or(status.to_string(), |own| String::from_utf8_lossy(&own).into());
        let status = if status == StatusCode::UNPROCESSABLE_ENTITY { StatusCode::BAD_REQUEST } else { status };
        let fault = match status {
            StatusCode::PAYLOAD_TOO_LARGE => Self::new(status, "the body is over 10 MiB", "send it in parts"),
            _ => Self::new(status, text, "the API is described at /optim/docs/"),
        };
        let mut dressed = fault.into_response();
        dressed.headers_mut().extend(parts.headers.get(header::ALLOW).map(|own| (header::ALLOW, own.clone())));
        dressed
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        Envelope::with(self.envelope.status, self)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let is_ours = error.message.starts_with("internal error");
        Self::new(
            if is_ours { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::BAD_REQUEST },
            error.message,
            error.help,
        )
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::new(
            fault.envelope.message,
            fault.errors.into_iter().find(|own| own.is_error).map(|own| own.help).unwrap_or_default(),
        )
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::bad(refusal.message, refusal.help)
    }
}

impl From<RunError> for Fault {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Refused(ref findings) => {
                Self { errors: Problem::all(findings), ..Self::bad(error.to_string(), "") }
            }
            RunError::Failed(error) | RunError::Partial { error, .. } => error.into(),
            RunError::Cancelled => Self::conflict(error.to_string(), "submit it again"),
        }
    }
}

impl From<rusqlite::Error> for Fault {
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

/// JSON under any media type, as Optim has one of its own.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let bytes = Bytes::from_request(request, state).await.map_err(IntoResponse::into_response)?;
        let help = "send JSON in UTF-8, nested less than 128 deep, as /optim/docs/ describes it";
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
            .map(Self)
            .map_err(|cause| Fault::bad(format!("the body is not understood: {cause}"), help).into_response())
    }
}
