//! The response envelopes for results and errors, in Optim's format.

mod error;
mod page;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
pub use error::{ApiError, Problem};
pub use page::{Page, Paging};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const MAX_BODY_BYTES: usize = 10 << 20;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, Serialize, ToSchema)]
pub struct Envelope {
    #[serde(rename = "_statusCode_")]
    status: u16,
    pub message: String,
    #[serde(rename = "messageID")]
    message_id: &'static str,
}

impl Envelope {
    fn with<T: Serialize>(status: u16, body: T) -> Response {
        (StatusCode::from_u16(status).unwrap_or(StatusCode::OK), Json(body)).into_response()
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
    /// The id of the item that was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<serde_json::Value>,
    /// The items that could not be deleted. This is present only with status 207.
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
            return Err(ApiError::bad_request("there are over 10,000 ids", "send them in parts"));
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

/// A JSON request body. Any media type is accepted, because Optim uses a custom one.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let bytes = Bytes::from_request(request, state).await.map_err(IntoResponse::into_response)?;
        let help = "send JSON in UTF-8, nested less than 128 deep, as /optim/docs/ describes it";
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map(Self).map_err(|cause| {
            ApiError::bad_request(format!("the body is not understood: {cause}"), help).into_response()
        })
    }
}
